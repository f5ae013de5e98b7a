"""A source with one row for each request and item on offer, in any order.

Its chosen rows are a tidy log. The other rows are gathered around them, as lists.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import values
from ope.data.parallel import each_part
from ope.data.parts import load
from ope.data.roles import ACTION, AVAILABLE, CHOSEN, KEY, LOGGING, PROPENSITY, REQUEST
from ope.errors import InputError
from ope.read import offers
from ope.read.cells import Cells
from ope.read.decisions import actions, decisions, ids
from ope.read.findings import Findings
from ope.read.formats.batch import Places
from ope.read.formats.sources import is_path
from ope.read.keys import KeyIndex
from ope.read.store import Piece, Pile, Shelf, recut
from ope.read.table import Wanted
from ope.read.tidy import Tidy, plan

T = TypeVar("T")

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
    places: list[Array] = field(default_factory=list)  # each part's CHOSEN

    @cached_property
    def shelf(self) -> Shelf:
        """Memory is better spent on the source's rows, while they wait to be gathered."""
        return self.table.shelf()

    def first(self) -> Pile:
        """The roles. The context is read like any other column."""
        read = self.table.settled(self._first_pass)
        if not read.offers.parts:
            return Pile()
        self.chosen_rows, self.batch_sizes = np.concatenate(read.rows), read.offers.sizes
        self._assign(read)
        ends = np.cumsum(self.counts) // PART_OFFERS
        self.sizes = np.unique(ends, return_counts=True)[1].tolist()
        requests = list(recut(map(load, read.chosen.conformed()), self.sizes))
        offered = self._by_request(read.offers.conformed())
        logged_all = LOGGING in read.offers.schema and self._logs_all(read.offers)
        listed = [AVAILABLE, LOGGING] if logged_all else [AVAILABLE]

        def join(k: int) -> tuple[Any, Piece, Array, Findings]:
            seen, lists = Findings(), _lists(offered(k)[listed], self._counts(k))
            rows = self._with_offers(requests[k], lists, self._bounds[k], seen)
            return self.shelf.keep(rows), Piece.of(rows), rows[CHOSEN].to_numpy(), seen

        parts, pieces, self.places, findings = map(list, zip(*self._each(join), strict=True))
        for seen in findings:
            self.table.seen.add(seen)
        self.table.seen.raise_fault()
        return Pile(parts, pieces)

    def read(self, columns: Sequence[str]) -> list[Any]:
        """Each column as lists, or as one value if no request has a second."""
        cut = partial(recut, sizes=self.batch_sizes)
        pile = self.table.pile(*plan(columns), cut, self.table.shelf(roomy=True))
        offered = self._by_request(pile.conformed())
        named = single = {c for c in columns if not c.startswith(KEY)}
        for k in range(len(self.sizes)):
            flat, counts, chosen = offered(k), self._counts(k), self._chosen(k)
            if not (single := {c for c in single if _one_value(flat[c], counts, chosen)}):
                break
        listed = [c for c in columns if c in named - single]

        def join(k: int) -> Any:
            flat = offered(k)
            lists: Any = _lists(flat[listed], self._counts(k)) if listed else []
            return self.shelf.keep(flat[self._chosen(k)].with_columns(lists))

        return list(self._each(join))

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
        read, shelf, start, keys = (
            _Read(),
            self.table.shelf(roomy=True),
            0,
            [pl.Series(dtype=pl.UInt64)],
        )
        names = self.table.rules.roles.names
        roles = replace(self.table.rules.roles, context=())
        for cells in self.table.cells(replace(self._roles, context=roles)):
            chosen, runs = _chosen(cells), _runs(cells, names[REQUEST])
            taken_at = values.marked(chosen).to_numpy()
            request = runs["key"].gather(np.repeat(np.arange(runs.height), runs["len"])[taken_at])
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
            owner = read.index.places(key, near=last)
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
        counted = (load(part.lazy().select(pl.col(LOGGING).count())) for part in pile.parts)
        return bool(sum(count.item() for count in counted) > len(self.counts))

    def _with_offers(
        self, rows: pl.DataFrame, lists: pl.DataFrame, start: int, seen: Findings
    ) -> pl.DataFrame:
        names = self.table.rules.roles.names
        places = _Requests(range(start, start + rows.height), self.locator())
        cells = Cells({}, places, self.table.rules, seen)
        chances = lists[LOGGING].alias(names[PROPENSITY]) if LOGGING in lists else None
        done = offers.checked(cells, rows[ACTION], lists[AVAILABLE], chances)
        return rows.with_columns(lists[AVAILABLE], **done)

    def _by_request(self, parts: list[Any]) -> Callable[[int], pl.DataFrame]:
        """From the source's batches, a way to get the rows of each of the log's parts."""
        shelf, batches = self.table.shelf(roomy=True), []
        for runs in map(load, self.runs):
            rows, owner, lengths = parts.pop(0), runs[OWNER].to_numpy(), runs["len"].to_numpy()
            if not self.grouped:  # each batch is sorted once
                owners, order = np.repeat(owner, lengths), _stable_order(owner)
                rows = load(rows).with_columns(pl.Series(OWNER, owners))[_stable_order(owners)]
                rows, owner, lengths = shelf.keep(rows), owner[order], lengths[order]
            starts = np.append(0, lengths.cumsum(dtype=int))
            batches.append((rows, starts[owner.searchsorted(self._bounds)].tolist()))

        def gather(k: int) -> pl.DataFrame:
            """A part takes one stretch from each batch."""
            some = [(rows, at[k], at[k + 1] - at[k]) for rows, at in batches if at[k + 1] > at[k]]
            rows = load(pl.concat(rows.lazy().slice(*at) for rows, *at in some)).rechunk()
            return rows if self.grouped else rows.drop(OWNER)[_stable_order(rows[OWNER].to_numpy())]

        return gather

    def _each(self, work: Callable[[int], T]) -> Iterator[T]:
        return each_part(work, range(len(self.sizes)))

    @cached_property
    def _bounds(self) -> list[int]:
        """Each part's first request, and the end."""
        return list(accumulate(self.sizes, initial=0))

    def _counts(self, k: int) -> Array:
        return self.counts[self._bounds[k] : self._bounds[k + 1]]

    def _chosen(self, k: int) -> Array:
        """Where the chosen rows are among a part's."""
        counts = self._counts(k)
        return np.asarray(counts.cumsum() - counts + self.places[k])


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
        return column.fill_null(False) if column.has_nulls() else column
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
    starts = np.append(0, values.marked(column[1:].ne_missing(column[:-1])).to_numpy() + 1)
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
