"""Whole rows x actions tables: lining up one that a user gives, and making one for a user."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import label
from ope.data.log import Log
from ope.data.names import find
from ope.data.roles import ACTION, POSITION, REWARD, ROW
from ope.data.schema import Schema
from ope.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Matrix:
    """A number for each row of a log and each action. A single row stands for all rows."""

    values: Array
    labels: tuple[str, ...]
    rows: Array  # the log rows that `values` belongs to

    @classmethod
    def check(cls, log: Log, table: Any, what: str) -> Matrix:
        """Line up a DataFrame by its index and column labels, or an array by position."""
        if isinstance(table, pl.DataFrame):
            labels = tuple(map(label, table.columns))
        elif hasattr(table, "columns"):
            labels, table = tuple(map(label, table.columns)), by_index(log, table, what)
            unnamed = type(table.columns).__name__ == "RangeIndex"
            if unnamed and set(labels) - set(log.labels) and set(log.labels) - set(labels):
                raise InputError(
                    f"{what} has columns numbered from 0, but the log's actions are "
                    f"{listing(log.labels, 8)}. Name the columns, or give a plain array."
                )
        else:
            labels = log.labels
        try:
            values = np.atleast_2d(np.asarray(table, dtype=float))
        except (TypeError, ValueError) as error:
            raise InputError(f"{what} must be a table of numbers: {error}") from error
        rows = log.row_numbers()
        if len(values) == log.source_rows > len(rows):
            values = values[rows]
        if values.ndim != 2 or len(values) not in (1, len(rows)) or values.shape[1] != len(labels):
            raise InputError(
                f"{what} has shape {values.shape}, but the log has {len(rows):,} rows and "
                f"{len(log.labels):,} actions. A DataFrame can name its actions in its columns."
            )
        if len(set(labels)) < len(labels):
            raise InputError(f"{what} names an action twice: {listing(labels)}.")
        if not set(labels) & set(log.labels):
            raise InputError(
                f"{what} has columns {listing(labels, 8)}, but the log's actions are "
                f"{listing(log.labels, 8)}."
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
        if len(self.values) == 1:
            return chunk.align(self.values, self.labels)
        places = np.searchsorted(self.rows, chunk[ROW])
        together = places[-1] - places[0] == len(places) - 1
        return chunk.align(
            self.values[slice(places[0], places[-1] + 1) if together else places], self.labels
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


def as_table(rows: Any, labels: Sequence[str], matrix: Callable[[Chunk], Array]) -> pd.DataFrame:
    """Gather a matrix from every chunk of a log, or of a frame of contexts, into one DataFrame."""
    import pandas as pd

    log = rows.widen(labels) if isinstance(rows, Log) else _without_outcomes(rows, labels)
    pieces = log.reduce(lambda c: [np.broadcast_to(matrix(c), (len(c), len(c.labels)))])
    columns = [*log.actions, *log.schema.extra_labels]
    return pd.DataFrame(np.concatenate(pieces), index=log.row_labels(), columns=columns)


def _without_outcomes(contexts: Any, labels: Sequence[str]) -> Log:
    """Contexts that no one has acted on yet, read as a log's would be."""
    import pandas as pd

    if not (labels and hasattr(contexts, "columns")):
        raise InputError("Expected a log, or for a fitted model or policy a DataFrame of contexts.")
    given = contexts.to_pandas() if isinstance(contexts, pl.DataFrame) else pd.DataFrame(contexts)
    frame = pl.from_pandas(given).rename({find("position", given) or "": POSITION}, strict=False)
    frame = frame.with_row_index(ROW).with_columns(
        **{ACTION: pl.lit(labels[0]), REWARD: pl.lit(0.0)}
    )
    known = tuple(dict.fromkeys(labels))
    return Log([frame], Schema(tuple(frame.columns), labels=known, index=given.index))
