"""The log: checked rows, held in parts, and the one loop that runs over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.sums import merge
from ope.data import order
from ope.data.chunk import Chunk
from ope.data.labels import in_order, label, places_in
from ope.data.parallel import each_part, send
from ope.data.progress import track
from ope.data.roles import ACTION, CODE, PROPENSITY, REWARD, ROW
from ope.data.schema import Schema
from ope.errors import InputError, check_between

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

CHUNK_CELLS = 2**19  # the most rows x actions that exist at once


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Logged decisions: a context, an action, its propensity and a reward in each row.

    Make one with `read_log` or `load_obd`. Rows stay in the order of their source.

    >>> import ope
    >>> log = ope.Simulator(seed=0).log(1000, seed=1)
    >>> [len(part) for part in log.split(0.7)]
    [700, 300]
    """

    parts: Sequence[Any]  # Polars frames or scans, or Dask tasks that give frames
    schema: Schema
    source_rows: int = 0
    stated_range: tuple[float, float] | None = None
    estimated: bool = False  # the propensities come from a model
    fixed_logger: Array | None = None  # the logger's probabilities, if they never vary
    logger: Any = None  # the logging policy in any candidate form, if it was given
    items: pl.DataFrame | None = None  # features of the actions: ACTION, then a column each
    steps: tuple[Callable[[pl.LazyFrame], pl.LazyFrame], ...] = ()  # applied to each part

    @classmethod
    def from_parts(
        cls,
        parts: Sequence[Any],
        schema: Schema,
        *,
        actions: Iterable[object] | None = None,
        **fields: Any,
    ) -> Log:
        """Wrap checked parts, and see whether their logger is fixed."""
        log = cls(parts, schema, **fields)
        labels = in_order(log.taken()) if actions is None else map(label, actions)
        log = log.with_schema(labels=tuple(labels))
        table = log.fixed_table(pl.col(PROPENSITY)) if log.labels else None
        return replace(log, source_rows=len(log), fixed_logger=table)

    def __len__(self) -> int:
        return int(self._rewards["rows"].sum())

    def __repr__(self) -> str:
        actions = f"{len(self.labels):,}" if self.labels else "continuous"
        note = ", estimated propensities" if self.estimated else ""
        return (
            f"Log({len(self):,} rows, {actions} actions, mean reward {self.mean_reward:.4g}{note})"
        )

    @property
    def actions(self) -> list[Any]:
        """The action labels, in the order that an array's columns must follow."""
        return self.schema.actions

    @property
    def labels(self) -> tuple[str, ...]:
        """The actions as text; empty when they are continuous."""
        return self.schema.labels

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns, under the names that they are stored by."""
        return self.schema.columns

    @property
    def context(self) -> tuple[str, ...]:
        """The columns that models and policies may look at."""
        return self.schema.context

    @property
    def mean_reward(self) -> float:
        """The average reward of the rows."""
        return float(self._rewards["total"].sum()) / len(self)

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return bool(self._rewards["binary"].all())

    @property
    def observed_range(self) -> tuple[float, float]:
        """The smallest and largest reward in the rows."""
        return min(self._rewards["low"]), max(self._rewards["high"])

    @property
    def reward_range(self) -> tuple[float, float] | None:
        """The range that rewards are known to stay in: as stated, or 0 to 1 for clicks."""
        return self.stated_range or ((0.0, 1.0) if self.binary else None)

    @cached_property
    def sorted_by(self) -> str | None:
        """The outcome that the rows were sorted by, if no time column can undo that."""
        return order.sorted_by(self.query, self.schema)

    def split(self, fraction: float = 0.7, *, at_random: bool = False) -> tuple[Log, Log]:
        """The earliest `fraction` of the rows and the rest: by time, or else in source order.

        With `at_random`, a fixed shuffle picks the rows instead.
        """
        check_between("fraction", fraction, 0, 1, ends=False)
        rows = int(len(self) * fraction + 1e-9)
        if rows == 0:
            raise InputError(f"The log has too few rows ({len(self)}) to split at {fraction:g}.")
        if not at_random and (column := self.sorted_by):
            raise InputError(
                f"{self.schema.source} has no time column and is sorted by {column!r}, so its "
                "first rows aren't its earliest. "
                "Name the time column, or split with at_random=True."
            )
        early = order.earliest(self.query, self.schema, rows, at_random=at_random)
        return self.where(early), self.where(~early)

    def head(self, rows: int) -> Log:
        """The earliest rows."""
        check_between("rows", rows, 1, np.inf)
        return (
            self.where(order.earliest(self.query, self.schema, rows)) if rows < len(self) else self
        )

    def groups(self, column: str) -> dict[str, Log]:
        """One log for each value of a column, such as a segment or a domain."""
        text = pl.col(self.column(column)).cast(pl.String).fill_null("(empty)")
        values = self.query(lambda rows: rows.select(text.unique())).to_series().unique().sort()
        return {value: self.where(text == value) for value in values}

    def to_pandas(self) -> pd.DataFrame:
        """All rows in memory, under the source's column names and row labels."""
        frame = self.schema.to_source(self.query(lambda rows: rows.select(self.columns)))
        return frame.set_axis(self.row_labels())

    def row_numbers(self) -> Array:
        """The rows' places in the source."""
        return self.query(lambda rows: rows.select(ROW))[ROW].to_numpy()

    def row_labels(self) -> pd.Index:
        """The rows' labels in a pandas source, or else their places in the source."""
        import pandas as pd

        rows = self.row_numbers()
        return pd.Index(rows) if self.schema.index is None else self.schema.index[rows]

    def column(self, name: str) -> str:
        """The stored name of a column that the user names. From now on it is in the rows."""
        return self.schema.column(name)

    def read_all(self) -> None:
        """Have every column in the rows, for code that doesn't say which it reads."""
        for name in self.columns:
            self.column(name)

    def peek(self) -> pl.DataFrame:
        """The source's first rows: ROW, ACTION, PROPENSITY, and its text and whole numbers."""
        ids = pl.selectors.string(include_categorical=True) | pl.selectors.integer()
        first = pl.selectors.by_name(ROW, ACTION, PROPENSITY)
        whole = replace(self, parts=self.parts[:1], steps=())
        return whole.query(lambda rows: rows.head(50_000).select(first | ids))

    def with_schema(self, **changes: Any) -> Log:
        """The same rows, described differently."""
        return replace(self, schema=replace(self.schema, **changes))

    def distribute(self, address: str) -> Log:
        """The same log, scored by the Dask cluster whose scheduler is at `address`."""
        return replace(self, parts=send(self.parts, address))

    def where(self, keep: pl.Expr) -> Log:
        """The rows that meet a condition."""
        return replace(self, steps=(*self.steps, lambda rows: rows.filter(keep)))

    def widen(self, labels: Iterable[str]) -> Log:
        """The same rows, with room for actions that the log doesn't know."""
        known = {*self.labels, *self.schema.extra_labels}
        new = [text for text in dict.fromkeys(labels) if text not in known]
        return self.with_schema(extra_labels=(*self.schema.extra_labels, *new)) if new else self

    def per_action(self, column: pl.Expr) -> pl.DataFrame:
        """The lowest and highest value that a column takes under each logged action."""
        value = column.cast(pl.Float64, strict=False)
        limits = {"low": pl.col("value").min(), "high": pl.col("value").max()}
        ranges = self.query(
            lambda rows: rows.select(ACTION, value=value).group_by(ACTION).agg(**limits)
        )
        merged = ranges.group_by(pl.col(ACTION).cast(pl.String))
        return merged.agg(pl.col("low").min(), pl.col("high").max())

    def taken(self) -> tuple[str, ...]:
        """The actions that some row took."""
        return tuple(self.per_action(pl.col(PROPENSITY))[ACTION])

    def smallest_propensity(self) -> float:
        """The lowest propensity in the rows."""
        return float(self.query(lambda rows: rows.select(pl.col(PROPENSITY).min())).min().item())

    def fixed_table(self, column: pl.Expr, *, short: bool = False) -> Array | None:
        """The whole distribution behind a column of probabilities, if it never varies.

        When each action always has the same probability and these add up to 1, nothing is left
        for a context to change or for an unseen action to take. A `short` one may sum to less.
        """
        ranges = self.per_action(column)
        low, high = ranges["low"].to_numpy(), ranges["high"].to_numpy()
        least = 0 if short else 1 - 1e-4
        if not (np.allclose(low, high, rtol=1e-6, atol=0) and least <= high.sum() < 1 + 1e-4):
            return None
        table = dict(zip(ranges[ACTION], high, strict=True))
        return np.array([table.get(text, 0.0) for text in self.labels])

    def query(self, ask: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        """Ask each part a Polars question, and stack the answers."""
        answers = self._each_part(lambda rows: ask(rows).collect())
        return pl.concat(answers, how="vertical_relaxed", rechunk=False)

    def reduce(self, summarise: Callable[[Chunk], T], *, by_action: bool = True) -> T:
        """Summarise every chunk, and merge the summaries with `+`.

        `by_action=False` promises that no rows x actions matrix is made, so chunks can be longer.
        """
        return reduce(merge, self.summaries(summarise, by_action=by_action))

    def summaries(self, summarise: Callable[[Chunk], T], *, by_action: bool) -> Iterator[T]:
        """`reduce`, for one part after another."""
        labels, own = self.labels + self.schema.extra_labels, len(self.labels)
        size = max(1, CHUNK_CELLS // max(len(labels) if by_action else 0, 32))

        def summarise_part(rows: pl.LazyFrame) -> list[T]:
            frame = rows.collect()
            if labels:
                frame = frame.with_columns(pl.Series(CODE, places_in(frame[ACTION], labels)))
            summaries = (summarise(Chunk(piece, labels, own)) for piece in frame.iter_slices(size))
            return [reduce(merge, summaries)] if frame.height else []

        found = track(self._each_part(summarise_part), "Scoring", total=len(self.parts))
        return (summary for some in found for summary in some)

    def _each_part(self, work: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
        return each_part(partial(_run, self.steps, work), self.parts)

    @cached_property
    def _rewards(self) -> pl.DataFrame:
        reward = pl.col(REWARD)
        facts = {"rows": pl.len().cast(pl.Int64), "total": reward.sum(), "low": reward.min()}
        facts |= {"high": reward.max(), "binary": ((reward == 0) | (reward == 1)).all()}
        return self.query(lambda rows: rows.select(**facts)).filter(pl.col("rows") > 0)


def _run(steps: Sequence[Any], work: Callable[[pl.LazyFrame], T], part: Any) -> T:
    return work(reduce(lambda rows, step: step(rows), steps, part.lazy()))
