"""The log: checked decisions, what is known of them, and the one loop that runs over them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.sums import merge
from ope.data import frames, sampling, values
from ope.data.chunk import Chunk, chunks
from ope.data.frames import connect
from ope.data.labels import label
from ope.data.rows import Rows
from ope.data.schema import (
    ACTION,
    CHOSEN,
    EPISODE,
    HASHED,
    KEY,
    ROW,
    SLATE,
    USER,
    Schema,
    in_both,
)
from ope.errors import InputError, Message, Option, check_between

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

CHUNK_CELLS = 2**19  # the most rows x actions that exist at once


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Logged decisions: a context, an action, its propensity and a reward in each row.

    Make one with `read_log` or `load_obd`. It is a schema and one lazy Polars frame, whose rows
    stay in the order of their source.

    >>> import ope
    >>> log = ope.Simulator(seed=0).log(1000, seed=1)
    >>> [len(part) for part in log.split(0.7)]
    [700, 300]
    """

    rows: Rows
    schema: Schema
    source_rows: int = 0
    stated_range: tuple[float, float] | None = None
    estimated: bool = False  # the propensities come from a model
    fixed_logger: Array | None = None  # the logger's probabilities, if they never vary
    logger: Any = None  # the logging policy in any candidate form, if it was given
    items: pl.DataFrame | None = None  # features of the actions: ACTION, then a column each
    notes: tuple[Message, ...] = ()  # what reading left out, for every result to pass on
    client: Any = None  # of the Dask cluster that scores the rows

    @classmethod
    def of(
        cls, rows: Rows | pl.LazyFrame, schema: Schema, actions: Iterable[object], **more: Any
    ) -> Log:
        """Wrap checked rows, and see whether their logger is fixed."""
        rows = rows if isinstance(rows, Rows) else Rows([rows])
        labels = tuple(map(label, actions))
        fixed = _fixed(rows.propensities, labels) if labels else None
        schema = replace(schema, labels=labels)
        return cls(rows, schema, rows.facts["rows"], fixed_logger=fixed, **more)

    def __len__(self) -> int:
        return int(self.rows.facts["rows"])

    def __repr__(self) -> str:
        actions = f"{len(self.labels):,}" if self.labels else "continuous"
        note = ", estimated propensities" if self.estimated else ""
        reward = f"mean reward {self.mean_reward:.4g}"
        return f"Log({len(self):,} rows, {actions} actions, {reward}{note})"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the rows themselves, since temporary files end with this process."""
        self.read_all()
        rows = self.frame.collect()
        for outcome in self.schema.outcomes:
            with suppress(InputError):  # a column of the events that isn't an amount
                rows = rows.with_columns(self.select(self.column(outcome)))
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"rows": Rows([rows.lazy()]), "client": None}

    @property
    def frame(self) -> pl.LazyFrame:
        """The rows, with every column that has been named so far."""
        return self.rows.frame

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns, read yet or not, under the names that they are stored by."""
        return self.schema.columns

    @property
    def labels(self) -> tuple[str, ...]:
        """The actions as text; empty when they are continuous."""
        return self.schema.labels

    @property
    def actions(self) -> list[Any]:
        """The action labels, in the order that an array's columns must follow."""
        return self.schema.actions

    @property
    def context(self) -> tuple[str, ...]:
        """The columns that models and policies may look at."""
        return self.schema.context

    @property
    def mean_reward(self) -> float:
        """The average reward of the decisions that the rows stand for."""
        return float(self.rows.facts["total"] / self.rows.facts["decisions"])

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return bool(self.rows.facts["binary"])

    @property
    def observed_range(self) -> tuple[float, float]:
        """The smallest and largest reward in the rows."""
        return self.rows.facts["low"], self.rows.facts["high"]

    @property
    def reward_range(self) -> tuple[float, float] | None:
        """The range that rewards are known to stay in: as stated, or 0 to 1 for clicks."""
        return self.stated_range or ((0.0, 1.0) if self.binary else None)

    @cached_property
    def sorted_by(self) -> str | None:
        """The outcome that the rows were sorted by, if no time column can undo that."""
        return sampling.sorted_by(self.frame, self.schema)

    def split(self, fraction: float = 0.7, *, at_random: bool = False) -> tuple[Log, Log]:
        """Cut the log in two: by time, or else in the order of its source.

        Args:
            fraction: The share of the rows that goes to the first log.
            at_random: Let a fixed shuffle pick those rows, instead of their order.

        Returns:
            The earliest rows, and the rest. An episode is never cut.

        Raises:
            InputError: The first log would be empty, or the rows have no times and are sorted by
                an outcome.
        """
        check_between("fraction", fraction, 0, 1, ends=False)
        rows = int(len(self) * fraction + 1e-9)
        if rows == 0:
            raise InputError(f"The log has too few rows ({len(self)}) to split at {fraction:g}.")
        if not at_random and (column := self.sorted_by):
            raise InputError(
                f"{self.schema.source} has no time column and is sorted by {column!r}, so its "
                "first rows aren't its earliest. Name the time column with "
                f"{Option('time', blank='COLUMN')}, or split with at_random=True."
            )
        early = sampling.earliest(self.frame, rows, at_random=at_random)
        return self.where(early), self.where(~early)

    def head(self, rows: int) -> Log:
        """The start of the log.

        Args:
            rows: How many rows to keep.

        Returns:
            A log of the earliest rows, or this one if it has no more.

        Raises:
            InputError: `rows` is below 1.
        """
        check_between("rows", rows, 1, np.inf)
        return self.where(sampling.earliest(self.frame, rows)) if rows < len(self) else self

    def groups(self, column: str) -> dict[str, Log]:
        """One log for each value of a column, such as a segment or a domain.

        Args:
            column: The column's name.

        Returns:
            The logs by that value as text, in sorted order. Empty cells are under "(empty)".

        Raises:
            InputError: There is no such column, it holds lists, or it changes within an episode.
        """
        stored = self.column(column)
        if self.dtype(stored).is_nested():
            raise InputError(f"Column {column!r} has several values a row, so it can't group rows.")
        text = pl.col(stored).cast(pl.String).fill_null("(empty)")
        if EPISODE in self.columns and self.select(text.n_unique().over(EPISODE).max()).item() > 1:
            raise InputError(f"Column {column!r} changes within an episode, so it is no segment.")
        found = self.select(text.unique().sort())[stored]
        return {value: self.where(text == value) for value in found}

    def to_pandas(self) -> pd.DataFrame:
        """All rows in memory.

        Returns:
            A frame with the source's column names and row labels, and its cells as they were read.

        Raises:
            InputError: A file of the log has changed since it was read.
        """
        self.read_all()
        return self.schema.to_source(self.select(self.schema.shown)).set_axis(self.row_labels())

    def distribute(self, address: str) -> Log:
        """Have a Dask cluster score the rows. This process still reads them, and sends batches.

        Args:
            address: The address of the cluster's scheduler.

        Returns:
            The same log. Its connection closes once no log uses it.

        Raises:
            InputError: Dask isn't installed, no scheduler answers, or a worker has another Polars.
        """
        client = connect(address)
        weakref.finalize(handle := _Connection(client), client.close)
        return replace(self, client=handle)

    def column(self, name: str) -> str:
        """The stored name of a column that the user names. From now on it is in the frame."""
        stored = self.schema.column(name)
        self.rows.want([stored])
        return stored

    def read_all(self) -> None:
        """Have every column in the frame, for code that doesn't say which it reads."""
        self.rows.want(self.columns)

    def key(self, name: str) -> pl.Expr:
        """A 64-bit hash of a column of ids, which spares reading them as text."""
        stored = self.schema.column(name)
        for role in HASHED:
            if self.schema.names.get(role) == self.schema.name(stored) and role in self.columns:
                return pl.col(role)
        if stored in self.rows.unread and stored not in self.schema.outcomes:
            self.rows.want([KEY + stored])
            return pl.col(KEY + stored)
        ids = pl.col(self.column(stored))
        numeric = stored.startswith("ope:") and stored not in (ACTION, EPISODE)
        as_is = numeric or stored in self.rows.nested()
        return pl.when(ids.is_not_null()).then((ids if as_is else ids.cast(pl.String)).hash())

    def unit_text(self) -> pl.Expr:
        """The id of each row's user or episode, as text. It is null where a row has none."""
        names = self.schema.users or [self.schema.unit]
        return pl.concat_str([self.column(name) for name in names], separator="|").alias(USER)

    def outcome(self, name: str) -> pl.Expr:
        """A column's number for each decision. Of several offers, those that were shown count."""
        if self.schema.column(name) in self.schema.ambiguous:
            raise in_both(name)
        cell = pl.col(stored := self.column(name))
        if self.dtype(stored) == pl.List and SLATE in self.columns:
            return self.by_slot(stored).list.eval(pl.element().fill_null(np.nan)).list.sum()
        if self.dtype(stored) == pl.List and CHOSEN in self.columns:
            cell = cell.list.get(pl.col(CHOSEN), null_on_oob=True)
        if (kind := self.dtype(cell)).is_numeric() or kind == pl.Boolean:
            return cell.cast(pl.Float64)
        text = values.yes_no(cell.cast(pl.String))  # 1.472 is still text only if it was unclear
        numbers = pl.when(~text.str.contains(values.GROUPED)).then(text.cast(float, strict=False))
        if kind.is_nested() or self.select(cell.count() - numbers.count()).item():
            mend = f"If they are like 1.234 or 1,234, give {Option('decimal', blank='MARK')}."
            raise InputError(f"Column {name!r} of {self.schema.source} must hold numbers. {mend}")
        return numbers

    def by_slot(self, stored: str) -> pl.Expr:
        """In a ranked log, a list column's number for each slot. The events' are so already."""
        amounts = values.by_batch(stored, values.number_lists, pl.List(pl.Float64))
        places = pl.col(SLATE)
        return (
            amounts
            if stored in self.schema.outcomes
            else amounts.list.gather(places, null_on_oob=True)
        )

    def dtype(self, column: str | pl.Expr) -> pl.DataType:
        """The type of a column in the frame."""
        return self.frame.select(column).collect_schema().dtypes()[0]

    def select(self, *columns: Any, **named: Any) -> pl.DataFrame:
        """Some columns or aggregates of all the rows, in memory."""
        return self.rows.collect(self.frame.select(*columns, **named))

    def peek(self) -> pl.DataFrame:
        """The source's first rows: ROW, ACTION, PROPENSITY, and its text and whole numbers."""
        return self.rows.peek()

    def row_numbers(self) -> Array:
        """The rows' places in the source."""
        return self.select(ROW)[ROW].to_numpy()

    def row_labels(self) -> pd.Index:
        """The rows' labels in a pandas source, or else their places in the source."""
        import pandas as pd

        rows = self.row_numbers()
        return pd.Index(rows) if self.schema.index is None else self.schema.index[rows]

    def with_schema(self, **changes: Any) -> Log:
        """The same rows, described differently."""
        return replace(self, schema=replace(self.schema, **changes))

    def with_stated_context(self) -> Log:
        """The same rows, with only the context that someone has said was known before acting.

        A column that is merely called "position" may be the slot that was clicked. A prediction
        from that would absorb the very lift that is being estimated.
        """
        stated = (column for column in self.context if column not in self.schema.assumed)
        return self.with_schema(context=tuple(stated))

    def with_columns(self, *columns: pl.Expr) -> Log:
        """The same rows, with these columns added or replaced."""
        return replace(self, rows=self.rows.then(lambda rows: rows.with_columns(*columns)))

    def with_frame(self, frame: pl.LazyFrame, **changes: Any) -> Log:
        """A log that is described like this one, with other rows and just their columns."""
        schema = replace(self.schema, columns=tuple(frame.collect_schema()), outcomes=())
        return replace(replace(self, rows=Rows([frame]), schema=schema), **changes)

    def where(self, keep: pl.Expr) -> Log:
        """The rows that meet a condition."""
        return replace(self, rows=self.rows.then(lambda rows: rows.filter(keep)))

    def widen(self, labels: Iterable[str]) -> Log:
        """The same rows, with room for actions that the log doesn't know."""
        known = {*self.labels, *self.schema.extra_labels}
        new = [text for text in dict.fromkeys(labels) if text not in known]
        return self.with_schema(extra_labels=(*self.schema.extra_labels, *new)) if new else self

    def taken(self) -> tuple[str, ...]:
        """The actions that some row took."""
        return tuple(self.rows.propensities[ACTION].to_list())

    def smallest_propensity(self) -> float:
        """The lowest propensity in the rows."""
        return float(self.rows.facts["smallest_propensity"])

    def fixed_table(self, column: pl.Expr, *, short: bool = False) -> Array | None:
        """The whole distribution behind a column of probabilities, if it never varies.

        A `short` one may sum to less than 1.
        """
        value = column.cast(pl.Float64, strict=False)
        top = self.rows.then(lambda rows: rows.head(1000)).ranges(value)  # most vary at once
        return None if _varies(top) else _fixed(self.rows.ranges(value), self.labels, short=short)

    def reduce(self, summarise: Callable[[Chunk], T], *, by_action: bool = True) -> T:
        """Summarise every chunk, and merge the summaries with `+`.

        `by_action=False` promises that no rows x actions matrix is made, so chunks can be longer.
        """
        return reduce(merge, self.summaries(summarise, by_action=by_action))

    def summaries(self, summarise: Callable[[Chunk], T], *, by_action: bool) -> Iterator[T]:
        """`reduce`, for one batch after another. This is the one loop over a log's rows."""
        labels = self.labels + self.schema.extra_labels
        empty = Chunk(pl.DataFrame(), labels, len(self.labels), names=self.schema.aliases)
        work = partial(_summary, summarise, empty, by_action)
        # With many actions a row takes long, and short batches keep the run open to Ctrl-C.
        most = max(2**12, 2**25 // max(len(labels) * by_action, 1))
        return frames.each(work, frames.batches(self.frame, most), self.client and self.client.to)


@dataclass(frozen=True, eq=False)
class _Connection:
    """A Dask client that closes when the last log lets go of this."""

    to: Any


def _summary(
    summarise: Callable[[Chunk], T], like: Chunk, by_action: bool, batch: pl.DataFrame
) -> T:
    pieces = chunks(replace(like, frame=batch.rechunk()), CHUNK_CELLS, by_action=by_action)
    return reduce(merge, map(summarise, pieces))


def _fixed(ranges: pl.DataFrame, labels: Sequence[str], *, short: bool = False) -> Array | None:
    """Each label's probability, if each action always has the same one and they add up to 1.

    Nothing is then left for a context to change or for an unseen action to take.
    """
    high = ranges["high"].to_numpy()
    if _varies(ranges) or not (0 if short else 1 - 1e-4) <= high.sum() < 1 + 1e-4:
        return None
    table = dict(zip(ranges[ACTION].to_list(), high.tolist(), strict=True))
    return np.array([table.get(text, 0.0) for text in labels])


def _varies(ranges: pl.DataFrame) -> bool:
    return not np.allclose(ranges["low"].to_numpy(), ranges["high"].to_numpy(), rtol=1e-6, atol=0)


def stack(logs: Sequence[Log], source: str) -> Log:
    """One log after another, in memory, and described as the last one is.

    A role is kept only if every log has it. Any other column is empty where a log lacks it.
    """
    shared = set.intersection(*(set(log.columns) for log in logs)) - {ROW}
    frames = []
    for log in logs:
        log.read_all()
        frames.append(log.select(c for c in log.columns if c in shared or not c.startswith("ope:")))
    rows = pl.concat(frames, how="diagonal_relaxed").with_columns(pl.int_range(pl.len()).alias(ROW))
    schema = replace(logs[-1].schema, columns=tuple(rows.columns), source=source, outcomes=())
    return Log.of(
        rows.rechunk().lazy(),
        replace(schema, locate=f"row {{}} of {source}".format, index=None, extra_labels=()),
        dict.fromkeys(label for log in logs for label in log.labels),
        stated_range=logs[-1].stated_range,
        estimated=any(log.estimated for log in logs),
        items=logs[-1].items,
        notes=tuple(note for log in logs for note in log.notes),
    )
