"""A log's rows: one lazy frame, which gains the source's other columns as they are named."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import polars as pl

from ope.data import frames
from ope.data.schema import ACTION, COUNT, KEY, PROPENSITY, REWARD, ROW

PEEK_ROWS = 50_000
IDS = pl.selectors.string(include_categorical=True) | pl.selectors.integer()

Reader = Callable[[list[str]], pl.LazyFrame]  # from names to those columns, for every row


@dataclass(frozen=True, eq=False)
class Rows:
    """All the logs that come from one reading share `read`, `unread` and `wanted`."""

    read: list[pl.LazyFrame]  # groups of columns, to be put side by side
    unread: dict[str, Reader] = field(default_factory=dict)
    ids: Callable[[], pl.DataFrame] = pl.DataFrame  # the top of the source's columns of ids
    wanted: dict[str, None] = field(default_factory=dict)  # named, and read on the next use
    steps: tuple[frames.Work, ...] = ()  # from the source's rows to these

    @property
    def frame(self) -> pl.LazyFrame:
        """The rows. The columns that were named since the last use are read in one pass."""
        names = list(self.wanted)
        self.wanted.clear()
        for reader in dict.fromkeys(self.unread[name] for name in names):
            its = [name for name in names if self.unread.get(name) == reader]
            self.read.append(reader(its))
            for name in its:
                del self.unread[name]
        return reduce(pl.LazyFrame.pipe, self.steps, frames.hstack(*self.read))

    def want(self, names: Iterable[str]) -> None:
        """Have these columns in the frame from now on."""
        self.wanted.update((name, None) for name in names if name in self.unread)

    def nested(self) -> set[str]:
        """The columns read so far that hold several values a row. Asking reads nothing more."""
        types = frames.hstack(*self.read).collect_schema()
        return {name for name, kind in types.items() if kind.is_nested()}

    def then(self, step: frames.Work) -> Rows:
        """These rows after one more step."""
        return replace(self, steps=(*self.steps, step))

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        """A query's answer. On one batch, streaming would take longer to start than to run."""
        return query.collect(engine="streaming" if self._long else "in-memory")

    def peek(self) -> pl.DataFrame:
        """The source's first rows: their decisions, and every column that could be an id."""
        shown = pl.selectors.by_name(ROW, ACTION, PROPENSITY) | IDS
        first = frames.hstack(*self.read).select(shown - pl.selectors.starts_with(KEY))
        top = self.collect(first.head(PEEK_ROWS))
        return top.hstack([column for column in self.ids() if column.name not in top])

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The number of rows, and what their rewards and propensities come to."""
        reward, frame = pl.col(REWARD), self.frame
        count = pl.col(COUNT) if COUNT in frame.collect_schema() else None
        found = frame.select(
            rows=pl.len(),
            decisions=pl.len() if count is None else count.sum(),
            total=(reward if count is None else count * reward).sum(),
            low=reward.min(),
            high=reward.max(),
            binary=((reward == 0) | (reward == 1)).all(),
            smallest_propensity=pl.col(PROPENSITY).min(),
        )
        return self.collect(found).row(0, named=True)

    @cached_property
    def propensities(self) -> pl.DataFrame:
        """`ranges` of the propensity."""
        return self.ranges(pl.col(PROPENSITY))

    def ranges(self, value: pl.Expr) -> pl.DataFrame:
        """Each action that was taken, with the "low" and "high" of a value in its rows."""
        found = self.frame.group_by(ACTION).agg(low=value.min(), high=value.max())
        return self.collect(found).cast({ACTION: pl.String}).sort(ACTION)

    @cached_property
    def _long(self) -> bool:
        return self.read[0].select(pl.len()).collect(engine="in-memory").item() > frames.BATCH_ROWS
