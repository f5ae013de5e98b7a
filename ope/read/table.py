"""A source that can be passed over again and again, for some of its columns each time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ope.data.names import plain_name
from ope.data.progress import track
from ope.data.roles import COUNT, HASHED, TIME
from ope.errors import InputError
from ope.read.cells import Cells, Rules
from ope.read.findings import Findings
from ope.read.formats.batch import Batch, Format, Places
from ope.read.formats.sources import (
    batches,
    columns_of,
    from_frame,
    is_dask,
    is_path,
    name_of,
    rereadable,
)
from ope.read.roles import Roles
from ope.read.scans import Scans
from ope.read.store import Locator, Piece, Pile, Shelf

T = TypeVar("T")
Work = Callable[[Cells], pl.DataFrame]
Cut = Callable[[Iterable[pl.DataFrame]], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class Wanted:
    """The columns of one pass, however a file spells them."""

    names: frozenset[str]
    context: Roles | None = None

    @classmethod
    def of(cls, names: Iterable[str], context: Roles | None = None) -> Wanted:
        """These columns, and all that the roles take for context."""
        return cls(frozenset(map(plain_name, names)), context)

    def __call__(self, column: str) -> bool:
        if plain_name(column) in self.names:
            return True
        return self.context is not None and (column == COUNT or self.context.is_context(column))


@dataclass(eq=False)
class Table:
    source: Any  # as `rereadable` gives it
    name: str
    how: Format
    rules: Rules
    seen: Findings  # of the passes so far
    locate: Locator = field(default_factory=Locator)
    sparse: bool = False
    skipped: int = 0  # lines that the format found not to be decisions

    @classmethod
    def open(cls, source: Any, what: str, how: Format, rules: Rules) -> Table:
        """Look at a source's columns. Messages call it `what`, unless it has a path."""
        name = name_of(source) if is_path(source) else what
        source = source.persist() if is_dask(source) else rereadable(source)
        if not (columns := columns_of(source, how)):
            raise InputError(f"There are no rows in {name}.")
        return cls(source, name, how, rules, Findings(columns=dict.fromkeys(columns)))

    @property
    def columns(self) -> list[str]:
        """The source's own columns, as far as they have been seen."""
        return list(self.seen.columns)

    @property
    def all_columns(self) -> list[str]:
        """With those of a joined table."""
        return [*self.seen.columns, *self.rules.roles.joined]

    def shelf(self, *, roomy: bool = False) -> Shelf:
        """A place for this source's rows. A frame's are in memory, as the frame is."""
        if not (is_path(self.source) or is_dask(self.source)):
            return Shelf(np.inf)
        return Shelf(16 if roomy else 1)

    def settled(self, run: Callable[[], T]) -> T:
        """One pass, and another only if a late row changes the meaning of earlier ones."""
        self.seen = replace(self.seen, faults={}, kinds={})
        while True:
            result = run()
            if not self.seen.settle(self.name, self.rules.roles.names.get(TIME)):
                return result
            self.how = replace(self.how, text=None)

    def cells(self, wanted: Wanted, *, head: int | None = None) -> Iterator[Cells]:
        """Every batch, in this process. With `head`, the caller will stop after so many rows."""
        how = replace(self.how, keep=self._with_join(wanted), head=head)
        found = _partitions(self.source, how) if is_dask(self.source) else batches(self.source, how)
        locate, skipped = Locator(), 0
        for batch in track(found, "Reading"):
            locate.add(batch.places)
            self.sparse, skipped = self.sparse or batch.sparse, skipped + batch.skipped
            yield _cells(batch, wanted, self.rules, self.seen)
        self.locate, self.skipped = locate, skipped

    def pile(self, wanted: Wanted, work: Work, cut: Cut, shelf: Shelf) -> Pile:
        """The result of `work` on every batch, cut into parts."""

        names = {role: name for role, name in self.rules.roles.names.items() if role not in HASHED}

        def run() -> Pile:
            pile, start = Pile(), 0
            for rows in cut(r for r in map(work, self.cells(wanted)) if not self.seen.spoiled):
                if shelf.has_room(rows) or not self.scans:
                    pile.add(rows, shelf.keep(rows))
                else:
                    pile.add(rows, self.scans.part(rows, start, names, shelf.keep))
                start += rows.height
            return pile

        return self.settled(run)

    @cached_property
    def scans(self) -> Scans | None:
        """The source's files, if they can be scanned where they lie."""
        return Scans.of(self.source)

    def pile_on_dask(self, wanted: Wanted, work: Work) -> Pile:
        """The result of `work` on every partition, found and kept where the partition lives."""
        import dask

        def run() -> Pile:
            keep, before = self._with_join(wanted), copy.deepcopy(self.seen)
            check = partial(_check_partition, keep, wanted, work, self.rules, before)
            task = dask.delayed(check, traverse=False, pure=False)
            done = dask.persist(*(task(rows, k) for k, rows in enumerate(self.source.to_delayed())))
            pile, self.locate = Pile(), Locator()
            for k, (piece, seen) in enumerate(dask.compute(*(result[1] for result in done))):
                self.seen.add(seen)
                if piece:
                    pile.parts.append(done[k][0])
                    pile.pieces.append(piece)
                    self.locate.add(Places(range(piece.rows), f"partition {k}"))
            return pile

        return self.settled(run)

    def describe(self, names: Collection[str], row: int) -> str:
        """Some cells of a row, and where it is, for a message."""
        for cells in self.cells(Wanted.of(names)):
            if row < len(cells):
                shown = ", ".join(f"{name} {cells[name][int(row)]!r}" for name in names)
                return f"{shown} ({cells.places[int(row)]})"
            row -= len(cells)
        raise IndexError(row)

    def _with_join(self, wanted: Wanted) -> Wanted:
        on = self.rules.lookup.on if _joined(wanted, self.rules) is not None else ()  # type: ignore[union-attr]
        return replace(wanted, names=wanted.names | set(map(plain_name, on)))


def dask_index(source: Any) -> Any:
    """A Dask frame's row labels, unless they merely count the rows, or each partition's."""
    import dask

    labels = dask.compute(*(rows.index for rows in source.to_delayed()))
    whole = labels[0].append(list(labels[1:]))
    if all(np.array_equal(index, np.arange(len(index))) for index in labels):
        return None
    return None if np.array_equal(whole, np.arange(len(whole))) else whole


def _joined(wanted: Wanted, rules: Rules) -> list[str] | None:
    """The second table's columns that a pass needs. The first pass checks its keys regardless."""
    names = [name for name in rules.roles.joined if wanted(name)]
    return names if rules.lookup and (names or wanted.context) else None


def _cells(batch: Batch, wanted: Wanted, rules: Rules, seen: Findings) -> Cells:
    cells, joined = Cells.of(batch, rules, seen), _joined(wanted, rules)
    return cells if joined is None else cells.joined(joined)


def _partition(rows: Any, k: int, keep: Callable[[str], bool] | None) -> Batch:
    return replace(from_frame(rows, keep), places=Places(range(len(rows)), f"partition {k}"))


def _partitions(source: Any, how: Format) -> Iterator[Batch]:
    import dask

    for k, rows in enumerate(source.to_delayed()):
        batch = dask.delayed(partial(_partition, k=k, keep=how.keep), pure=False)(rows).compute()
        if batch.frame.height:
            yield batch


def _check_partition(
    keep: Wanted, wanted: Wanted, work: Work, rules: Rules, before: Findings, rows: Any, k: int
) -> tuple[Any, Any]:
    seen = copy.deepcopy(before)
    if not len(rows):
        return None, (None, seen)
    frame = work(_cells(_partition(rows, k, keep), wanted, rules, seen))
    return frame, (None if seen.faults else Piece.of(frame), seen)
