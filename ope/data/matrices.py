"""Whole rows x actions tables that a user gives, lined up with a log."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import label
from ope.data.log import Log
from ope.data.schema import POSITION, ROW
from ope.errors import InputError, Option, listing


@dataclass(frozen=True, eq=False)
class Matrix:
    """A number for each row of a log and each action. A single row stands for all rows."""

    values: Array
    labels: tuple[str, ...]
    rows: Array  # the log rows that `values` belongs to

    @classmethod
    def check(cls, log: Log, table: Any, what: str) -> Matrix:
        """Line up a DataFrame by its index and column labels, or an array by position."""
        columns = getattr(table, "columns", log.labels)
        labels, known = tuple(map(label, columns)), {*log.labels}
        if hasattr(table, "iloc") and table.ndim == 2:
            table = by_index(log, table, what)
        try:
            values = np.atleast_2d(np.asarray(table, dtype=float))
        except (TypeError, ValueError) as error:
            raise InputError(f"{what} must be a table of numbers: {error}") from error
        rows = log.row_numbers()
        if len(values) == log.source_rows > len(rows):
            values = values[rows]
        if values.ndim == 3 and len(values) == len(rows):
            values = _at_positions(log, values, what)
        if values.ndim != 2 or len(values) not in (1, len(rows)) or values.shape[1] != len(labels):
            raise InputError(
                f"{what} has shape {values.shape}, but the log has {len(rows):,} rows and "
                f"{len(log.labels):,} actions. A DataFrame can name its actions in its columns."
            )
        if len(set(labels)) < len(labels):
            raise InputError(f"{what} names an action twice: {listing(labels)}.")
        numbered = type(columns).__name__ == "RangeIndex"  # which may be no one's choice of names
        if known.isdisjoint(labels) or (numbered and known - {*labels} and {*labels} - known):
            raise InputError(
                f"{what} has columns {listing(labels, 8)}, but the log's actions are "
                f"{listing(log.labels, 8)}. Name the columns after those, or give a plain array."
            )
        matrix = cls(values, labels, rows)
        matrix.refuse(log, ~np.isfinite(values).all(axis=1), f"{what} has a missing value")
        return matrix

    def refuse(self, log: Log, bad: Array, fault: str) -> None:
        """Raise if any row is marked bad, and name the first."""
        if bad.any():
            first = log.schema.row_name(self.rows[bad.argmax()])
            raise InputError(f"{fault} in {first} (bad rows: {bad.sum():,}).")

    def rows_of(self, chunk: Chunk) -> Array:
        """The chunk's part of the table, in the chunk's order of labels."""
        places = np.searchsorted(self.rows, chunk[ROW]) if len(self.values) > 1 else [0]
        return chunk.once(self, lambda _: chunk.align(self.values[places], self.labels))


def _at_positions(log: Log, values: Array, what: str) -> Array:
    """From Open Bandit Pipeline's rounds x actions x positions, each row's own position."""
    slots = values.shape[2]
    if slots == 1:
        return values[:, :, 0]
    if POSITION in log.columns:
        position = log.select(POSITION)[POSITION].to_numpy()
        # A log may count its positions from 0, as that library does, or from 1, as OBD does.
        firsts = [k for k in (0, 1) if position.min() >= k and position.max() < slots + k]
        if firsts:
            return values[np.arange(len(values)), :, position - firsts[0]]
    raise InputError(
        f"{what} has {slots} positions, so the log needs a column of them, from 0 to {slots - 1}: "
        f"{Option('position', blank='COLUMN')}."
    )


def by_index(log: Log, table: Any, what: str) -> Any:
    """A pandas object in the order of the log's rows."""
    import pandas as pd

    wanted, given = log.row_labels(), table.index
    if given.equals(wanted) or len(given) == 1:
        return table
    numbered = given.equals(pd.RangeIndex(len(given)))
    if given.is_unique and wanted.isin(given).all():
        reordered = log.schema.index is not None and not log.schema.index.equals(given)
        if numbered and reordered and len(given) == log.source_rows:
            raise InputError(
                f"{what} is numbered 0, 1, 2, ... but the log's index is in another order, so it "
                "could follow either. If it was made before the log's frame was sorted, pass "
                "table.loc[frame.index]; if it is in the log's order, pass table.to_numpy()."
            )
        return table.loc[wanted]
    if numbered and len(given) == len(wanted):
        return table
    raise InputError(
        f"{what} doesn't line up with the log: its index of {len(given):,} rows doesn't name each "
        f"of the log's {len(wanted):,} rows once."
    )
