"""Contexts that no one has acted on yet, as a chunk whose cells read as a log's would."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ope.data import values
from ope.data.chunk import Chunk, chunks
from ope.data.labels import find, label, need
from ope.data.schema import ACTION, AVAILABLE, POSITION, ROW, TIME, Schema
from ope.data.values import time
from ope.errors import InputError, Option

CELLS = 2**19  # the most rows x actions that exist at once


class Contexts:
    """A pandas or Polars frame with a row for each request, or one request as a dict.

    Like a log, it reads a column only when `column` asks for it.
    """

    def __init__(self, table: Any, roles: Mapping[str, str], labels: tuple[str, ...]) -> None:
        self.schema = Schema((), index=getattr(table, "index", None))  # which names the rows
        if hasattr(table, "iloc") and table.ndim == 2 and len(table) == 1:  # quicker in one piece
            table = dict(zip(table.columns.tolist(), table.to_numpy(object)[0], strict=True))
        if isinstance(table, Mapping):
            table, self.height, names = {name: [cell] for name, cell in table.items()}, 1, [*table]
        elif hasattr(table, "columns") and len(table):
            self.height, names = len(table), list(table.columns)
        else:
            raise InputError(
                "Expected a log, a DataFrame with a row for each request, or one request as a dict."
            )
        self.table, self.keys = table, {str(name): name for name in names}
        self.roles, self.labels = {POSITION: "position", **roles}, labels
        self.cells: dict[str, Any] = {}  # each column that has been read, as a Series or a list
        if AVAILABLE in roles:
            self.cells[AVAILABLE] = self._offers(roles[AVAILABLE])

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns, read or not."""
        return tuple(dict.fromkeys([*self.keys, *self.cells]))

    def column(self, name: str) -> str:
        """Read a column, which is named as a log would store it."""
        if name not in self.cells:
            given = self.roles.get(name, name)
            found = given if given in self.keys else need(given, [*self.keys], "the contexts")
            cells = self._read(found)
            if name == TIME:
                frame = pl.Series(found, cells, strict=False).to_frame()
                cells = frame.select(time(frame[found], frame.lazy(), None, "the contexts"))[found]
            self.cells[name] = cells
        return name

    def read_all(self) -> None:
        """Read every column, for code that doesn't say which it needs."""
        for name in [*self.keys, *(r for r, given in self.roles.items() if find(given, self.keys))]:
            self.column(name)

    def chunks(self, labels: Sequence[str]) -> list[Chunk]:
        """What has been read, with room for these actions and any others on offer."""
        labels, offered = tuple(labels), self.cells.get(AVAILABLE, ())
        labels += tuple(sorted({item for row in offered for item in row}.difference(labels)))
        table: Any = {ROW: range(self.height), **self.cells}
        if self.height == 1:  # Polars takes a row at once, but columns one by one
            table = [{name: cells[0] for name, cells in table.items()}]
        frame = pl.DataFrame(table, strict=False)
        return list(chunks(Chunk(frame, labels, len(labels)), CELLS))

    def _read(self, name: str) -> pl.Series | list[Any]:
        column = self.table[self.keys[name]]
        dtype = getattr(column, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind in "biufM":
            return pl.Series(name, column.to_numpy())
        if isinstance(dtype, pl.DataType) and (dtype.is_numeric() or dtype.is_temporal()):
            return pl.Series(column)
        return [_plain(cell) for cell in column]

    def _offers(self, name: str) -> list[list[str]]:
        found = name if name in self.keys else find(name, self.keys)
        rows = [] if found is None else [_plain(cell) for cell in self.table[self.keys[found]]]
        listed = any(isinstance(row, list) for row in rows)
        # In a long log the items were one a row. Here that would make each a request of its own.
        if found is None or (name == self.roles.get(ACTION) and not listed):
            raise InputError(
                "The policy chooses among what is on offer, so each request needs a list of items "
                f"in column {name!r}, or in the one named by {Option('available', blank='COLUMN')}."
            )
        rows = rows if listed else values.lists(pl.Series(rows)).to_list()
        for place, row in enumerate(rows):
            if not (isinstance(row, list) and row) or None in row:
                raise InputError(f"Column {name!r} lacks an item in {self.schema.row_name(place)}.")
        return [[label(item) for item in row] for row in rows]


def _plain(cell: Any) -> Any:
    """A cell in Python's own types, with text in one spelling and None for a gap."""
    if isinstance(cell, str):
        return label(cell) or None
    if isinstance(cell, np.number | np.bool):
        cell = cell.item()
    if isinstance(cell, int | float):
        return None if math.isnan(cell) else cell
    if isinstance(cell, list | tuple | np.ndarray | pl.Series):
        return [_plain(item) for item in cell]
    import pandas as pd

    return None if pd.isna(cell) else cell
