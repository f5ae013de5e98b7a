"""The schema: what a log's columns and actions are called, and the names of the roles."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from ope.data.labels import need
from ope.errors import InputError, listing

# Columns with a role. All others keep the names that they came with.
ROW = "ope:row"  # Int64, place in the source, from 0 and rising
ACTION = "ope:action"  # the label as text, or a Float64 when actions are continuous
REWARD = "ope:reward"  # Float64
PROPENSITY = "ope:propensity"  # Float64
TIME = "ope:time"  # optional, as are those below; a number or a Datetime
POSITION = "ope:position"  # Int64: the slot of a slate, or the step of an episode
USER = "ope:user"  # a hash of the id, whose text stays under its own name
REQUEST = "ope:request"  # likewise
DOMAIN = "ope:domain"  # text
EPISODE = "ope:episode"  # text: the slate or episode that the row belongs to
AVAILABLE = "ope:available"  # a list of labels
COUNT = "ope:count"  # Float64: how many events the row stands for, in a thinned log
LOGGING = "ope:logging"  # a list: the logger's probability of each available action, in that order
CHOSEN = "ope:chosen"  # Int32: the action's place among the available ones
SLATE = "ope:slate"  # in a ranked log, a list: each shown item's place among the available ones
SLOT_REWARDS = "ope:slot rewards"  # and each one's reward, in the order of the slots
ON = "ope:on"  # a hash of the key that events are matched by, if that isn't the request
SLOT_KEYS = "ope:slot keys"  # in a ranked log, a list: that hash for each item shown
KEY = "ope:key:"  # before a column's name: the hash of its values
HASHED = (REQUEST, USER)


if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Schema:
    """A log without its rows. Models and policies keep one, to speak in the user's own names."""

    columns: tuple[str, ...]  # all of them, read yet or not
    context: tuple[str, ...] = ()  # what models and policies may look at, position included
    names: Mapping[str, str] = field(default_factory=dict)  # role column -> the source's name
    labels: tuple[str, ...] = ()  # empty when actions are continuous
    extra_labels: tuple[str, ...] = ()  # actions that only a candidate takes
    source: str = "the log"
    locate: Callable[[int], str] = "row {}".format  # a row's place as the user would find it
    index: pd.Index | None = None  # a pandas source's own row labels
    lower_is_better: bool = False  # the reward is a cost, such as churn
    denied: tuple[str, ...] = ()  # the roles that no column has, as `user=False` says
    assumed: tuple[str, ...] = ()  # context that only its usual name made so
    ambiguous: tuple[str, ...] = ()  # columns that both the decisions and the events have
    outcomes: tuple[str, ...] = ()  # the columns of an events table
    users: tuple[str, ...] = ()  # the columns that together name a user
    click_model: str | None = None  # what the user assumes about clicks in a ranked log
    examination: tuple[float, ...] = ()  # for the position-based model: how often a slot is seen

    @property
    def unit(self) -> str:
        """The column that marks the independent unit: the user, else the episode, else the row."""
        return next((role for role in (USER, EPISODE) if role in self.columns), ROW)

    @property
    def actions(self) -> list[Any]:
        """The labels as the user wrote them: whole numbers, if all of them are."""
        whole = all(re.fullmatch(r"0|-?[1-9]\d*", text) for text in self.labels)
        return [int(text) if whole else text for text in self.labels]

    @property
    def shown(self) -> tuple[str, ...]:
        """The columns that a user would recognise: neither hashes nor places."""
        hidden = {ROW, CHOSEN, SLATE, SLOT_REWARDS, *self.names.keys() & HASHED}
        return tuple(column for column in self.columns if column not in hidden)

    @property
    def aliases(self) -> dict[str, str]:
        """The roles that are known before acting, by their source's names, for a policy to read."""
        return {self.name(r): r for r in (TIME, POSITION, DOMAIN, EPISODE) if r in self.columns}

    def name(self, column: str) -> str:
        """The user's name for a stored column. A column with two roles names the first."""
        name = self.names.get(column)
        rivals = (r for r, its in self.names.items() if its == name and r not in HASHED)
        if name is not None and (column in HASHED or next(rivals) == column):
            return name
        short = column.removeprefix("ope:")
        return column if short in self._stored or short in self.names.values() else short

    def column(self, name: str) -> str:
        """The stored column that the user names. `Log.column` also has it read."""
        if name in self._stored:
            return name
        stored = {self.name(column): column for column in (*self.shown, *self.outcomes)}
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
        hidden = {ROW, *self.columns} - set(self.shown)
        frame = frame.drop([c for c in frame.columns if c in hidden or c.startswith(KEY)])
        return frame.with_columns(wide).rename(self.name).to_pandas()

    @cached_property
    def _stored(self) -> frozenset[str]:
        return frozenset(self.columns)  # a log of words may have thousands

    def check_known_beforehand(self, columns: Sequence[str], what: str) -> None:
        """Refuse inputs that exist only once the logger has acted."""
        outcomes = (ACTION, REWARD, PROPENSITY, CHOSEN, *self.outcomes)
        if later := [self.name(c) for c in columns if c in outcomes]:
            raise InputError(f"{what} reads {listing(later)}, unknown until the action is taken.")


def in_both(name: str) -> InputError:
    """The error for an outcome that could come from either of two tables."""
    return InputError(
        f"Column {name!r} is in both the decisions and the events, so either could be meant. "
        "Drop or rename the one that isn't."
    )
