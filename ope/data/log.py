"""The log: checked rows, held in parts, and the one loop that runs over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.sums import merge
from ope.data import order
from ope.data.chunk import Chunk, chunks
from ope.data.facts import Facts, merge_ranges, ranges_by_action
from ope.data.labels import in_order, label, places_in
from ope.data.parallel import each_part
from ope.data.parts import Parts, sent
from ope.data.progress import track
from ope.data.roles import ACTION, CHOSEN, CODE, EPISODE, HASHED, KEY, ROW
from ope.data.schema import Schema
from ope.errors import InputError, Message, Option, check_between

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

    parts: Sequence[Any]  # Polars frames, or `Parts`, whose columns are read on demand
    schema: Schema
    source_rows: int = 0
    stated_range: tuple[float, float] | None = None
    estimated: bool = False  # the propensities come from a model
    fixed_logger: Array | None = None  # the logger's probabilities, if they never vary
    logger: Any = None  # the logging policy in any candidate form, if it was given
    items: pl.DataFrame | None = None  # features of the actions: ACTION, then a column each
    steps: tuple[Callable[[pl.LazyFrame], pl.LazyFrame], ...] = ()  # applied to each part
    notes: tuple[Message, ...] = ()  # what reading left out, for every result to pass on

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
        table = _fixed(log._facts.propensities, log.labels) if log.labels else None
        return log._same_rows(source_rows=len(log), fixed_logger=table)

    def __len__(self) -> int:
        return self._facts.rows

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
        """The columns, read yet or not, under the names that they are stored by."""
        return self.schema.columns

    @property
    def context(self) -> tuple[str, ...]:
        """The columns that models and policies may look at."""
        return self.schema.context

    @property
    def mean_reward(self) -> float:
        """The average reward of the decisions that the rows stand for."""
        return self._facts.total / self._facts.decisions

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return self._facts.binary

    @property
    def observed_range(self) -> tuple[float, float]:
        """The smallest and largest reward in the rows."""
        return self._facts.low, self._facts.high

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
                "first rows aren't its earliest. Name the time column with ",
                Option("time", blank="COLUMN"),
                ", or split with at_random=True.",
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
        stored = self.column(column)
        if self._type(stored).is_nested():
            raise InputError(f"Column {column!r} has several values a row, so it can't group rows.")
        text = pl.col(stored).cast(pl.String).fill_null("(empty)")
        values = self.query(lambda rows: rows.select(text.unique())).to_series().unique().sort()
        return {value: self.where(text == value) for value in values}

    def to_pandas(self) -> pd.DataFrame:
        """All rows in memory, under the source's column names and row labels."""
        self.read_all()
        columns = self.schema.shown
        frame = self.schema.to_source(self.query(lambda rows: rows.select(columns)))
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
        """The stored name of a column that the user names. From now on it is in the rows.

        All the columns that are named between two queries are read in one pass.
        """
        stored = self.schema.column(name)
        self._parts.want([stored])
        return stored

    def read_all(self) -> None:
        """Have every column in the rows, for code that doesn't say which it reads."""
        self._parts.want(self.columns)

    def key(self, name: str) -> pl.Expr:
        """A 64-bit hash of a column of ids, which spares reading them as text."""
        stored = self.schema.column(name)
        for role in HASHED:
            if self.schema.names.get(role) == self.schema.name(stored) and role in self.columns:
                return pl.col(role)
        if stored in self._parts.unread:
            self._parts.want([KEY + stored])
            return pl.col(KEY + stored)
        ids = pl.col(stored)
        numeric = stored.startswith("ope:") and stored not in (ACTION, EPISODE)
        return pl.when(ids.is_not_null()).then((ids if numeric else ids.cast(pl.String)).hash())

    def outcome(self, name: str) -> pl.Expr:
        """A column's number for the action that was taken, even if it has one for each offer."""
        stored = self.column(name)
        values = pl.col(stored)
        if CHOSEN in self.columns and self._type(stored) == pl.List:
            values = values.list.get(pl.col(CHOSEN), null_on_oob=True)
        elif not (self._type(stored).is_numeric() or self._type(stored) == pl.Boolean):
            raise InputError(f"Column {name!r} of {self.schema.source} must hold numbers.")
        return values.cast(pl.Float64, strict=False)

    def peek(self) -> pl.DataFrame:
        """The source's first rows: ROW, ACTION, PROPENSITY, and its text and whole numbers."""
        return self._parts.peek

    def with_schema(self, **changes: Any) -> Log:
        """The same rows, described differently."""
        return self._same_rows(schema=replace(self.schema, **changes))

    def with_columns(self, *columns: pl.Expr) -> Log:
        """The same rows, with these columns added or replaced."""
        return replace(self, steps=(*self.steps, methodcaller("with_columns", *columns)))

    def where(self, keep: pl.Expr) -> Log:
        """The rows that meet a condition."""
        return replace(self, steps=(*self.steps, methodcaller("filter", keep)))

    def distribute(self, address: str) -> Log:
        """The same log, scored by the Dask cluster whose scheduler is at `address`."""
        return self._same_rows(parts=sent(self._parts, address))

    def widen(self, labels: Iterable[str]) -> Log:
        """The same rows, with room for actions that the log doesn't know."""
        known = {*self.labels, *self.schema.extra_labels}
        new = [text for text in dict.fromkeys(labels) if text not in known]
        return self.with_schema(extra_labels=(*self.schema.extra_labels, *new)) if new else self

    def taken(self) -> tuple[str, ...]:
        """The actions that some row took."""
        return tuple(self._facts.propensities[ACTION])

    def smallest_propensity(self) -> float:
        """The lowest propensity in the rows."""
        return self._facts.smallest_propensity

    def fixed_table(self, column: pl.Expr, *, short: bool = False) -> Array | None:
        """The whole distribution behind a column of probabilities, if it never varies.

        A `short` one may sum to less than 1.
        """
        value = column.cast(pl.Float64, strict=False)

        def ranges(rows: pl.LazyFrame) -> pl.DataFrame:
            return ranges_by_action(*rows.select(ACTION, value=value).collect())

        return _fixed(merge_ranges(list(self._each_part(ranges))), self.labels, short=short)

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

        def summarise_part(rows: pl.LazyFrame) -> list[T]:
            frame = rows.collect()
            if labels:
                frame = frame.with_columns(pl.Series(CODE, places_in(frame[ACTION], labels)))
            pieces = chunks(frame, labels, own, CHUNK_CELLS, by_action=by_action)
            return [reduce(merge, map(summarise, pieces))] if frame.height else []

        found = track(self._each_part(summarise_part), "Scoring", total=len(self.parts))
        return (summary for some in found for summary in some)

    def on_part(self, work: Callable[[pl.LazyFrame], T]) -> Callable[[Any], T]:
        """`work` as a function of one of `parts`, which can be sent to a worker."""
        return partial(_run, self.steps, work)

    def _each_part(self, work: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
        return each_part(self.on_part(work), list(self._parts), self._parts.client)

    def _type(self, column: str) -> pl.DataType:
        return self.query(lambda rows: rows.select(column).head(0)).dtypes[0]

    def _same_rows(self, **changes: Any) -> Log:
        """`replace`, keeping what is known of the rows."""
        log = replace(self, **changes)
        vars(log).update({name: known for name, known in vars(self).items() if name == "_facts"})
        return log

    @cached_property
    def _parts(self) -> Parts:
        return self.parts if isinstance(self.parts, Parts) else Parts(list(self.parts))

    @cached_property
    def _facts(self) -> Facts:
        if self._parts.facts and not self.steps:
            return self._parts.facts
        return Facts.merged(list(self._each_part(Facts.of_scan)))


def _fixed(ranges: pl.DataFrame, labels: Sequence[str], *, short: bool = False) -> Array | None:
    """Each label's probability, if each action always has the same one and they add up to 1.

    Nothing is then left for a context to change or for an unseen action to take.
    """
    low, high = ranges["low"].to_numpy(), ranges["high"].to_numpy()
    least = 0 if short else 1 - 1e-4
    if not (least <= high.sum() < 1 + 1e-4 and np.allclose(low, high, rtol=1e-6, atol=0)):
        return None
    table = dict(zip(ranges[ACTION], high, strict=True))
    return np.array([table.get(text, 0.0) for text in labels])


def _run(steps: Sequence[Any], work: Callable[[pl.LazyFrame], T], part: Any) -> T:
    return work(reduce(lambda rows, step: step(rows), steps, part.lazy()))
