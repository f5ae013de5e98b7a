"""A log's rows in parts, which gain columns as they are asked for.

A part is a frame in memory, `Stored` rows on disk, or a Dask task that gives one of those.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import methodcaller
from typing import Any, Protocol

import polars as pl

from ope.data.facts import Facts
from ope.data.parallel import connect, each_part, on_dask, send
from ope.data.roles import ACTION, KEY, PROPENSITY, ROW

PEEK_ROWS = 50_000
IDS = pl.selectors.string(include_categorical=True) | pl.selectors.integer()


@dataclass(frozen=True, eq=False)
class Stored:
    """Rows in files. They are pickled by value, since temporary files end with this process."""

    rows: pl.LazyFrame
    guards: tuple[Callable[[], None], ...]  # each keeps a file alive, or raises if it has changed

    def lazy(self) -> pl.LazyFrame:
        for guard in self.guards:
            guard()
        return self.rows

    def __reduce__(self) -> tuple[Any, ...]:
        return pl.DataFrame, (load(self),)


def load(part: Any) -> pl.DataFrame:
    """A part of this process, or a query on one, in memory."""
    # A part is small already. The streaming engine would only cut it up, for NumPy to rejoin.
    return part if isinstance(part, pl.DataFrame) else part.lazy().collect(engine="in-memory")


def changed(part: Any, change: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Any:
    """A part after a change, in the place where it was."""
    if on_dask(part):
        import dask

        return dask.delayed(changed)(part, dask.delayed(change, traverse=False))
    if isinstance(part, Stored):
        return replace(part, rows=change(part.rows))
    return load(change(part.lazy()))


def beside(left: Any, right: Any) -> Any:
    """The columns of two parts that hold the same rows."""
    if on_dask(left):
        import dask

        return dask.delayed(beside)(left, right)
    if isinstance(left, pl.DataFrame) and isinstance(right, pl.DataFrame):
        return left.hstack(right)
    guards = [guard for part in (left, right) if isinstance(part, Stored) for guard in part.guards]
    both = pl.concat([left.lazy(), right.lazy()], how="horizontal")
    return Stored(both, tuple(dict.fromkeys(guards)))


class Source(Protocol):
    """Where the columns that haven't been read are."""

    def read(self, columns: Sequence[str]) -> list[Any]:
        """These columns, for each part."""

    def ids(self, columns: Collection[str], rows: int) -> pl.DataFrame:
        """The first rows of those among these columns that could be ids."""


@dataclass(eq=False)
class Parts(Sequence[Any]):
    """The parts, which all logs that come from one reading share."""

    held: list[Any]
    source: Source | None = None
    unread: set[str] = field(default_factory=set)
    facts: Facts | None = None
    client: Any = None  # the Dask client, if it isn't the default one
    wanted: dict[str, None] = field(default_factory=dict)  # asked for, and read on the next use
    keys: set[str] = field(default_factory=set)  # the hashes that have been read

    def __len__(self) -> int:
        return len(self.held)

    def __getitem__(self, place: Any) -> Any:
        if self.wanted and self.source:
            columns, self.wanted = list(self.wanted), {}
            self.held = list(map(beside, self.held, self.source.read(columns)))
            self.unread -= set(columns)
            self.keys |= {column for column in columns if column.startswith(KEY)}
        return self.held[place]

    def __getstate__(self) -> dict[str, Any]:
        # A task may refer to its log, but a connection to the cluster can't travel.
        return vars(self) | ({"client": None, "source": None} if self.client else {})

    def want(self, columns: Iterable[str]) -> None:
        """Have these columns in the parts from now on."""
        lacking = (c for c in columns if c.removeprefix(KEY) in self.unread and c not in self.keys)
        self.wanted |= dict.fromkeys(lacking)

    @cached_property
    def peek(self) -> pl.DataFrame:
        """The first rows' decisions, and every column of theirs that could be an id."""
        shown = pl.selectors.by_name(ROW, ACTION, PROPENSITY) | IDS
        shown -= pl.selectors.starts_with(KEY)
        first = pl.DataFrame()
        for part in self.held:
            (rows,) = each_part(
                lambda part: load(part.lazy().select(shown).head(PEEK_ROWS)),
                [part],
                self.client,
            )
            first = pl.concat([first, rows], how="diagonal_relaxed").head(PEEK_ROWS)
            if first.height == PEEK_ROWS:
                break
        if not (self.source and self.unread):
            return first
        return first.hstack(self.source.ids(self.unread, first.height))


def sent(parts: Parts, address: str) -> Parts:
    """The same parts on a Dask cluster. Our client closes once no log uses them."""
    client = connect(address)
    held = [part if on_dask(part) else send(load(part), client) for part in parts]
    sender = _Sender(parts, client)
    there = Parts(held, sender, set(parts.unread), parts.facts, client, keys=set(parts.keys))
    weakref.finalize(there, client.close)
    return there


@dataclass(frozen=True)
class _Sender:
    """Reads further columns in this process, and passes them on to the cluster."""

    parts: Parts
    client: Any

    def read(self, columns: Sequence[str]) -> list[Any]:
        self.parts.want(columns)
        some = (changed(part, methodcaller("select", columns)) for part in self.parts)
        return [part if on_dask(part) else send(load(part), self.client) for part in some]

    def ids(self, columns: Collection[str], rows: int) -> pl.DataFrame:
        return self.parts.peek.select(pl.selectors.by_name(columns, require_all=False))
