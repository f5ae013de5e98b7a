"""The schema: what a log's columns and actions are called, apart from its rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from ope.data.names import need
from ope.data.roles import ACTION, CODE, EPISODE, PROPENSITY, REWARD, ROW, USER
from ope.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Schema:
    """A log without its rows. Models and policies keep one, to speak in the user's own names."""

    columns: tuple[str, ...]
    context: tuple[str, ...] = ()  # what models and policies may look at, position included
    names: Mapping[str, str] = field(default_factory=dict)  # role column -> the source's name
    labels: tuple[str, ...] = ()  # empty when actions are continuous
    extra_labels: tuple[str, ...] = ()  # actions that only a candidate takes
    source: str = "the log"
    locate: Callable[[int], str] = "row {}".format  # a row's place as the user would find it
    index: pd.Index | None = None  # a pandas source's own row labels
    lower_is_better: bool = False  # the reward is a cost, such as churn

    @property
    def unit(self) -> str:
        """The column that marks the independent unit: the user, else the episode, else the row."""
        return next((role for role in (USER, EPISODE) if role in self.columns), ROW)

    @property
    def actions(self) -> list[Any]:
        """The labels as the user wrote them: whole numbers, if all of them are."""
        whole = all(re.fullmatch(r"0|-?[1-9]\d*", text) for text in self.labels)
        return [int(text) if whole else text for text in self.labels]

    def name(self, column: str) -> str:
        """The user's name for a stored column."""
        return self.names.get(column, column.removeprefix("ope:"))

    def column(self, name: str) -> str:
        """The stored column that the user names."""
        if name in self.columns:
            return name
        stored = {self.name(column): column for column in self.columns if column != ROW}
        return stored[need(name, list(stored), self.source)]

    def row_name(self, row: int) -> str:
        """A row as a message names it."""
        return self.locate(int(row)) if self.index is None else f"row {self.index[row]}"

    def select(self, columns: Sequence[str]) -> Schema:
        """The schema of some of the columns."""
        return replace(self, columns=tuple(columns))

    def to_source(self, frame: pl.DataFrame) -> pd.DataFrame:
        """Stored rows as the user knows them."""
        if ACTION in frame and self.labels and isinstance(self.actions[0], int):
            frame = frame.with_columns(pl.col(ACTION).cast(pl.String).cast(pl.Int64, strict=False))
        wide = pl.selectors.integer().cast(pl.Int64)  # storage may be narrow enough to overflow
        return frame.drop(ROW, CODE, strict=False).with_columns(wide).rename(self.name).to_pandas()

    def check_known_beforehand(self, columns: Sequence[str], what: str) -> None:
        """Refuse inputs that exist only once the logger has acted."""
        if later := [self.name(c) for c in columns if c in (ACTION, REWARD, PROPENSITY)]:
            raise InputError(f"{what} reads {listing(later)}, unknown until the action is taken.")
