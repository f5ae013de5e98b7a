"""Context columns as a matrix of numbers, encoded the same way on every log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.chunks import ACTION, POSITION, Array, as_labels
from ope.errors import InputError, listing

MOST_LEVELS = 100_000  # in one column of categories


@dataclass(frozen=True, eq=False)
class Encoder:
    """Numbers, shifted and scaled, then one indicator per category seen in training.

    An unseen category lights no indicator, and a missing number counts as the shift.
    """

    numeric: list[str]
    shift: Array
    scale: Array
    levels: dict[str, list[str]]

    @classmethod
    def fit(cls, frame: pl.DataFrame, columns: Sequence[str], *, rescale: bool = True) -> Encoder:
        """Learn the levels and scales. Columns with many zeros aren't shifted, to stay sparse."""
        numeric = [c for c in columns if frame[c].dtype.is_numeric() and c != POSITION]
        levels = {
            c: as_labels(frame[c].drop_nulls().unique()).sort().to_list()
            for c in columns
            if c not in numeric
        }
        for column, found in levels.items():
            if len(found) > MOST_LEVELS and column != ACTION:
                raise InputError(
                    f"Context column {column!r} has {len(found):,} categories; the limit is "
                    f"{MOST_LEVELS:,}. It looks like an id: leave it out of the context."
                )
        shift, scale = np.zeros(len(numeric)), np.ones(len(numeric))
        for j, column in enumerate(numeric if rescale else []):
            values = frame[column].cast(pl.Float64).drop_nulls().drop_nans().to_numpy()
            if np.count_nonzero(values) > len(values) / 2:
                shift[j] = values.mean()
            scale[j] = values.std() if len(values) and np.ptp(values) else 1.0
            if not shift[j]:  # a rare count must not turn into a huge feature
                scale[j] = np.abs(values).max(initial=0) or 1.0
        return cls(numeric, shift, scale, levels)

    @property
    def names(self) -> list[str]:
        """One name for each column of the matrix."""
        indicators = [f"{c}={level}" for c, levels in self.levels.items() for level in levels]
        return [name.removeprefix("ope:") for name in self.numeric + indicators]

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return len(self.numeric) + sum(map(len, self.levels.values()))

    def without(self, column: str) -> Encoder:
        """The encoder of all but one column of categories."""
        return replace(self, levels={c: v for c, v in self.levels.items() if c != column})

    def transform(self, frame: pl.DataFrame) -> Any:
        """The matrix: a SciPy sparse array when it is mostly zeros, else a NumPy array."""
        from scipy import sparse

        missing = [c for c in (*self.numeric, *self.levels) if c not in frame]
        if missing:
            raise InputError(f"The model needs columns that this log lacks: {listing(missing)}.")
        rows, entries = frame.height, []  # each entry: rows, matrix columns, values
        numbers = [
            frame[c].fill_null(shift) if frame[c].has_nulls() else frame[c]
            for c, shift in zip(self.numeric, self.shift, strict=True)
        ]
        if text := [column.name for column in numbers if not column.dtype.is_numeric()]:
            raise InputError(f"The model was fitted on numbers, but {listing(text)} hold text.")
        values = [column.to_numpy() for column in numbers]
        filled = sum(
            rows if s else np.count_nonzero(v) for v, s in zip(values, self.shift, strict=True)
        )
        dense = filled + rows * len(self.levels) > 0.25 * rows * self.width
        for j, raw in enumerate(values):
            at = slice(None) if dense else np.flatnonzero(raw != self.shift[j].item())
            entries.append(
                (at, j, np.nan_to_num((raw[at] - self.shift[j]) / self.scale[j], copy=False))
            )
        start = len(self.numeric)
        for column, levels in self.levels.items():
            codes = _codes(frame[column], levels)
            at = np.flatnonzero(codes >= 0)
            entries.append((at, start + codes[at], np.ones(len(at))))
            start += len(levels)
        if dense or not entries:
            matrix = np.zeros((rows, self.width), order="F")
            for at, to, value in entries:
                matrix[at, to] = value
            return matrix
        row = np.concatenate([at for at, _, _ in entries], dtype=np.int32)
        place = np.concatenate(
            [np.broadcast_to(to, len(v)) for _, to, v in entries], dtype=np.int32
        )
        data = np.concatenate([value for _, _, value in entries])
        return sparse.csr_array((data, (row, place)), shape=(rows, self.width))


def _codes(column: pl.Series, levels: list[str]) -> Array:
    """Each value's place among the levels, or -1."""
    text = column if column.dtype == pl.Categorical else as_labels(column)
    return (
        text.cast(pl.Enum(levels), strict=False)
        .to_physical()
        .cast(pl.Int32)
        .fill_null(-1)
        .to_numpy()
    )


def dense(matrix: Any) -> Array:
    """A matrix from `Encoder.transform` as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())
