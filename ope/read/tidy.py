"""A source with one row for each decision."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import polars as pl

from ope.data import values
from ope.data.parts import IDS
from ope.data.roles import AVAILABLE, COUNT, KEY
from ope.read.cells import Cells
from ope.read.columns import others
from ope.read.decisions import decisions
from ope.read.formats.sources import is_dask, own_index
from ope.read.offers import check_lengths
from ope.read.store import Pile, Shelf, gathered, recut, stack
from ope.read.table import Table, Wanted, dask_index

SAMPLE_ROWS = 200
LONGEST_ID = 100  # bytes


@dataclass(eq=False)
class Tidy:
    """Reads the roles and the context first, and any other column when it is asked for."""

    table: Table
    sizes: list[int] = field(default_factory=list)  # of the log's parts

    @cached_property
    def shelf(self) -> Shelf:
        """Where the log's parts are kept."""
        return self.table.shelf(roomy=bool(self.table.scans))  # Parquet is dear to go back to

    def first(self) -> Pile:
        """The roles and the context."""
        if is_dask(self.table.source):
            pile = self.table.pile_on_dask(self._roles, _with_context)
        else:
            pile = self.table.pile(self._roles, _with_context, gathered, self.shelf)
        self.sizes = pile.sizes
        return pile

    def read(self, columns: Sequence[str]) -> list[Any]:
        """These columns, for each part."""
        wanted, work = plan(columns)
        if is_dask(self.table.source):
            return self.table.pile_on_dask(wanted, work).conformed()
        pile = self.table.pile(wanted, work, partial(recut, sizes=self.sizes), self.shelf)
        return pile.conformed(sparse=self.table.sparse)

    def ids(self, columns: Collection[str], rows: int) -> pl.DataFrame:
        """The first rows of those among these columns that could be ids."""
        sample = next(self._decided(columns, SAMPLE_ROWS))
        names = [name for name in self.table.all_columns if name in columns]
        if not (names := [name for name in names if _could_be_id(sample[name][:SAMPLE_ROWS])]):
            return pl.DataFrame()
        frames, found = [], 0
        for cells in self._decided(names, rows):
            frames.append(pl.DataFrame([_as_id(cells[name][: rows - found]) for name in names]))
            if (found := found + frames[-1].height) == rows:
                break
        return stack(frames).select(IDS)

    def locator(self) -> Callable[[int], str]:
        """From a decision's number to its place. Models keep this, so it holds no rows."""
        return self.table.locate

    def source_row(self, row: Any) -> Any:
        """The places of decisions among the source's rows."""
        return row

    def row_labels(self) -> Any:
        """A frame's labels of the decisions, unless they merely count them."""
        source = self.table.source
        return dask_index(source) if is_dask(source) else own_index(source)

    def _decided(self, columns: Collection[str], rows: int) -> Iterator[Cells]:
        return self.table.cells(Wanted.of(columns), head=rows)

    @property
    def _roles(self) -> Wanted:
        roles = self.table.rules.roles
        return Wanted.of([*roles.names.values(), *roles.on], roles)


def plan(columns: Sequence[str]) -> tuple[Wanted, Any]:
    """What a pass for these stored columns reads, and does with it."""
    return Wanted.of(c.removeprefix(KEY) for c in columns), partial(others, names=columns)


def _with_context(cells: Cells) -> pl.DataFrame:
    roles, rows = cells.rules.roles, decisions(cells)
    stored = roles.stored
    names = [n for n in cells.columns if n not in stored and (roles.is_context(n) or n == COUNT)]
    context = others(cells, names)
    for column in context if cells.rules.offers else ():
        if column.dtype == pl.List:
            check_lengths(cells, column, rows[AVAILABLE])
    return rows.hstack(context.get_columns())


def _could_be_id(sample: pl.Series) -> bool:
    if sample.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = sample.cast(pl.String)
        fractions = text.str.contains(r"^\s*-?\d*[.,]\d*[1-9]").any()
        return not fractions and (text.str.len_bytes() <= LONGEST_ID).all()
    return sample.dtype.is_integer() or (sample.dtype.is_float() and not (sample % 1).sum())


def _as_id(column: pl.Series) -> pl.Series:
    """Whole numbers if the cells are, as a log would store them; otherwise text."""
    if column.dtype.is_integer():
        return column
    text = column if column.dtype == pl.String else values.labels(column).cast(pl.String)
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == text.null_count() else text
