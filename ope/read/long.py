"""A source with one row for each request and item on offer, in any order.

Its chosen rows are a tidy log. The other rows are gathered around them, as lists.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import values
from ope.data.parts import load
from ope.data.roles import ACTION, AVAILABLE, CHOSEN, KEY, LOGGING, PROPENSITY, REQUEST
from ope.errors import InputError
from ope.read import offers
from ope.read.cells import Cells
from ope.read.decisions import actions, decisions, ids
from ope.read.formats.batch import Places
from ope.read.formats.sources import is_path
from ope.read.keys import KeyIndex
from ope.read.store import Pile, recut
from ope.read.table import Wanted
from ope.read.tidy import Tidy, plan

PART_OFFERS = 2**19
OWNER = "ope:owner"


@dataclass
class _Read:
    """What the first pass keeps of each batch."""

    chosen: Pile = field(default_factory=Pile)
    offers: Pile = field(default_factory=Pile)
    runs: list[Any] = field(default_factory=list)  # of rows with one request: its "key", and "len"
    rows: list[Array] = field(default_factory=list)  # where the chosen ones are in the source
    index: KeyIndex = field(init=False)  # of their requests


@dataclass(eq=False)
class Long(Tidy):
    """Requests are numbered in the order of their chosen rows."""

    runs: list[Any] = field(default_factory=list)  # for each batch: OWNER and "len"
    batch_sizes: list[int] = field(default_factory=list)
    grouped: bool = True  # each request's rows are together, so nothing needs sorting
    counts: Array = field(default_factory=lambda: np.empty(0))  # each request's offers
    chosen_rows: Array = field(default_factory=lambda: np.empty(0))
    places: Array = field(default_factory=lambda: np.empty(0))  # CHOSEN

    def first(self) -> Pile:
        """The roles. The context is read like any other column."""
        read = self.table.settled(self._first_pass)
        if not read.offers.parts:
            return Pile()
        self.chosen_rows, self.batch_sizes = np.concatenate(read.rows), read.offers.sizes
        self._assign(read)
        ends = np.cumsum(self.counts) // PART_OFFERS
        self.sizes = np.unique(ends, return_counts=True)[1].tolist()
        requests = recut(map(load, read.chosen.conformed()), self.sizes)
        by_request = self._by_request(read.offers.conformed())
        logged_all = LOGGING in read.offers.schema and self._logs_all(read.offers)
        pile, start, places = Pile(), 0, []
        for rows, (flat, counts) in zip(requests, by_request(), strict=True):
            lists = _lists(flat if logged_all else flat.select(AVAILABLE), counts)
            rows = self._with_offers(rows, lists, start)
            pile.add(rows, self.shelf.keep(rows))
            places.append(rows[CHOSEN].to_numpy())
            start += rows.height
        self.table.seen.raise_fault()
        self.places = np.concatenate(places)
        return pile

    def read(self, columns: Sequence[str]) -> list[Any]:
        """Each column as lists, or as one value if no request has a second."""
        cut = partial(recut, sizes=self.batch_sizes)
        pile = self.table.pile(*plan(columns), cut, self.table.shelf())
        by_request = self._by_request(pile.conformed())
        single = {c for c in columns if not c.startswith(KEY)}
        for flat, counts, chosen in self._with_chosen(by_request()):
            if not (single := {c for c in single if _one_value(flat[c], counts, chosen)}):
                break
        listed = [c for c in columns if c not in single and not c.startswith(KEY)]
        frames = (
            flat[chosen].with_columns(_lists(flat[listed], counts) if listed else [])
            for flat, counts, chosen in self._with_chosen(by_request())
        )
        return list(map(self.shelf.keep, frames))

    def locator(self) -> Callable[[int], str]:
        """From a request's number to the place of its chosen row."""
        return partial(_locate, self.table.locate, self.chosen_rows)

    def source_row(self, row: Any) -> Any:
        """The places of requests' chosen rows among the source's rows."""
        return self.chosen_rows[row]

    def row_labels(self) -> Any:
        """A frame's labels of the chosen rows, so that a Series of all its rows lines up."""
        if is_path(self.table.source):
            return None
        import pandas as pd

        labels = super().row_labels()
        return pd.Index(self.chosen_rows) if labels is None else labels[self.chosen_rows]

    def _decided(self, columns: Collection[str], rows: int) -> Iterator[Cells]:
        wanted = Wanted.of([*columns, self.table.rules.roles.names[CHOSEN]])
        head = int(self.chosen_rows[min(rows, len(self.chosen_rows)) - 1]) + 1
        return (cells.where(_chosen(cells)) for cells in self.table.cells(wanted, head=head))

    def _first_pass(self) -> _Read:
        read, shelf, start, keys = _Read(), self.table.shelf(), 0, [pl.Series(dtype=pl.UInt64)]
        names = self.table.rules.roles.names
        roles = replace(self.table.rules.roles, context=())
        for cells in self.table.cells(replace(self._roles, context=roles)):
            chosen, runs = _chosen(cells), _runs(cells, names[REQUEST])
            taken_at = chosen.arg_true().to_numpy()
            request = runs["key"].gather(np.searchsorted(runs["len"].cum_sum(), taken_at, "right"))
            offered = {AVAILABLE: actions(cells, cells[names[ACTION]])}
            done = {ACTION: offered[AVAILABLE].filter(chosen), REQUEST: request}
            taken = decisions(cells.where(chosen), **done) if chosen.any() else None
            if PROPENSITY in names:
                offered[LOGGING] = cells.numbers(cells[names[PROPENSITY]])
            if not cells.seen.spoiled:
                read.offers.add(rows := pl.DataFrame(offered), shelf.keep(rows))
                read.runs.append(shelf.keep(runs))
                if taken is not None:
                    read.chosen.add(taken, shelf.keep(taken))
            keys.append(request.drop_nulls())
            read.rows.append(taken_at[request.is_not_null().to_numpy()].astype(np.int64) + start)
            start += len(cells)
        # A second chosen row tends to lack a reward too, so this comes before the cells' faults.
        read.index = KeyIndex(pl.concat(keys).to_numpy())
        if len(twice := read.index.repeats()):
            first = self.table.describe([names[REQUEST]], np.concatenate(read.rows)[twice[0]])
            count = len(np.unique(read.index.keys[twice]))
            raise self._not_one(f"{first} has more than one", count)
        return read

    def _assign(self, read: _Read) -> None:
        """Find each row's request, which needs exactly one chosen row."""
        names = self.table.rules.roles.names
        self.counts = np.zeros(len(self.chosen_rows), np.int64)
        orphans, first, last, start = [], None, 0, 0
        for runs in map(load, read.runs):
            key, lengths = runs["key"].to_numpy(), runs["len"].to_numpy().astype(np.int64)
            owner = read.index.places(key)
            if (lost := owner < 0).any():
                first = start + lengths[: lost.argmax()].sum() if first is None else first
                orphans.append(np.unique(key[lost]))
            elif first is None:
                np.add.at(self.counts, owner, lengths)
                self.grouped &= bool((np.diff(owner, prepend=last) >= 0).all())
                owners = {OWNER: owner.astype(np.uint32), "len": runs["len"]}
                self.runs.append(self.shelf.keep(pl.DataFrame(owners)))
            last, start = owner[-1], start + lengths.sum()
        if first is not None:
            request = self.table.describe([names[REQUEST]], first)
            raise self._not_one(f"{request} has none", len(np.unique(np.concatenate(orphans))))

    def _not_one(self, case: str, count: int) -> InputError:
        return InputError(
            f"Each request needs exactly one chosen row, marked in column "
            f"{self.table.rules.roles.names[CHOSEN]!r}, but {case} ({count:,} such "
            f"request{'s' * (count > 1)}). If showing nothing is a choice, give it a row."
        )

    def _logs_all(self, pile: Pile) -> bool:
        """Whether any offer that wasn't chosen has a probability."""
        counted = (part.lazy().select(pl.col(LOGGING).count()).collect() for part in pile.parts)
        return bool(sum(count.item() for count in counted) > len(self.counts))

    def _with_offers(self, rows: pl.DataFrame, lists: pl.DataFrame, start: int) -> pl.DataFrame:
        names = self.table.rules.roles.names
        places = _Requests(range(start, start + rows.height), self.locator())
        cells = Cells({}, places, self.table.rules, self.table.seen)
        chances = lists[LOGGING].alias(names[PROPENSITY]) if LOGGING in lists else None
        done = offers.checked(cells, rows[ACTION], lists[AVAILABLE], chances)
        return rows.with_columns(lists[AVAILABLE], **done)

    def _by_request(self, parts: list[Any]) -> Callable[[], Iterator[tuple[pl.DataFrame, Array]]]:
        """A way to go through the rows of each of the log's parts, with each request's count."""
        bounds = np.cumsum([0, *self.sizes])
        counts = [self.counts[start:end] for start, end in pairwise(bounds)]
        if self.grouped:
            sizes = [int(count.sum()) for count in counts]
            return lambda: zip(recut(map(load, parts), sizes), counts, strict=True)
        # Each batch is sorted once. A part then takes one stretch from each.
        shelf, batches = self.table.shelf(), []
        for runs in map(load, self.runs):
            owner = np.repeat(runs[OWNER].to_numpy(), runs["len"].to_numpy())
            order = _stable_order(owner)
            rows = load(parts.pop(0)).with_columns(pl.Series(OWNER, owner))[order]
            batches.append((shelf.keep(rows), np.searchsorted(owner[order], bounds).tolist()))

        def gather(k: int) -> pl.DataFrame:
            slices = [part.lazy().slice(at[k], at[k + 1] - at[k]) for part, at in batches]
            rows = pl.concat(slices).collect().rechunk()
            return rows.drop(OWNER)[_stable_order(rows[OWNER].to_numpy())]

        return lambda: zip(map(gather, range(len(counts))), counts, strict=True)

    def _with_chosen(
        self, parts: Iterator[tuple[pl.DataFrame, Array]]
    ) -> Iterator[tuple[pl.DataFrame, Array, Array]]:
        """Also each request's chosen row among its part's."""
        start = 0
        for flat, counts in parts:
            yield flat, counts, np.cumsum(counts) - counts + self.places[start:][: len(counts)]
            start += len(counts)


@dataclass(frozen=True)
class _Requests(Places):
    """Requests, each placed at its chosen row."""

    file: Any = None  # what finds that row

    def __getitem__(self, row: int) -> str:
        return f"the request of {self.file(self.rows[row])}"


def _locate(locate: Callable[[int], str], chosen_rows: Array, request: int) -> str:
    return locate(int(chosen_rows[request]))


def _chosen(cells: Cells) -> pl.Series:
    column = cells[cells.rules.roles.names[CHOSEN]]
    if column.dtype == pl.Boolean:
        return column.fill_null(False)
    flags = cells.numbers(values.yes_no(column))
    unread = flags.is_null() & values.labels(column).is_not_null() if flags.has_nulls() else False
    bad = ((flags != 0) & (flags != 1)).fill_null(False) | unread
    cells.refuse(
        column, bad, "a row is chosen (1, true or yes) or it isn't (0, false, no or empty)."
    )
    return (flags == 1).fill_null(False)


def _runs(cells: Cells, name: str) -> pl.DataFrame:
    """Each run of rows with one request: its key and its length. Only its first id is hashed."""
    column = cells[name]
    starts = np.flatnonzero(np.append(True, column[1:].ne_missing(column[:-1]).to_numpy()))
    if (key := values.keys(column.gather(starts))).has_nulls():
        ids(cells, REQUEST, [name])  # counts the rows at fault
    return pl.DataFrame({"key": key, "len": np.diff(starts, append=len(column)).astype(np.uint32)})


def _stable_order(owner: Array) -> Array:
    """A stable argsort, by way of the much quicker sort of plain numbers."""
    both = owner.astype(np.uint64) << 32 | np.arange(len(owner), dtype=np.uint64)
    both.sort()
    return both.astype(np.uint32)


def _lists(flat: pl.DataFrame, counts: Array) -> pl.DataFrame:
    owner = pl.Series(OWNER, np.repeat(np.arange(len(counts), dtype=np.uint32), counts))
    by_request = flat.with_columns(owner.set_sorted()).group_by(OWNER, maintain_order=True)
    return by_request.all().drop(OWNER)


def _one_value(column: pl.Series, counts: Array, chosen: Array) -> bool:
    """Whether each request repeats its chosen row's value, or has none in its other rows."""
    own = column[chosen]
    return own.count() == column.count() or column.equals(column[np.repeat(chosen, counts)])
