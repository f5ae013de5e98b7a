"""Context columns as a matrix of numbers, encoded the same way on every log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import values as cells
from ope.data.chunk import Chunk, codes_in
from ope.data.labels import as_labels, need
from ope.data.schema import ACTION, AVAILABLE, POSITION
from ope.errors import InputError

MOST_LEVELS = 100_000  # in one column of categories
FEW_CELLS = 2**12  # a matrix this small is quicker dense


@dataclass(frozen=True, eq=False)
class Encoder:
    """Numbers, shifted and scaled, then one indicator per category seen in training.

    An unseen category lights no indicator, and a missing number counts as the shift.
    """

    numeric: list[str]
    shift: Array
    scale: Array
    levels: dict[str, tuple[str, ...]]
    one_hot: bool = True

    @classmethod
    def fit(
        cls,
        frame: pl.DataFrame,
        columns: Sequence[str],
        *,
        rescale: bool = True,
        numbers: pl.DataFrame | None = None,
    ) -> Encoder:
        """Learn the levels, and the scales (from `numbers`, if that is given).

        Columns with many zeros aren't shifted, so that they stay sparse.
        """
        numbers = frame if numbers is None else numbers
        numeric = [c for c in columns if is_number(numbers[c])]
        categories = [frame[c].drop_nulls().unique() for c in columns if c not in numeric]
        levels = {found.name: tuple(as_labels(found).sort()) for found in categories}
        for column, found in levels.items():
            if len(found) > MOST_LEVELS and column != ACTION:
                raise InputError(
                    f"Context column {column!r} has {len(found):,} categories; the limit is "
                    f"{MOST_LEVELS:,}. It looks like an id: leave it out of the context."
                )
        shift, scale = np.zeros(len(numeric)), np.ones(len(numeric))
        for j, column in enumerate(numeric if rescale else []):
            values = numbers[column].to_numpy().astype(float)
            values = values[~np.isnan(values)]
            if np.count_nonzero(values) > len(values) / 2:
                shift[j], scale[j] = values.mean(), values.std() if np.ptp(values) else 1.0
            if not shift[j]:  # a rare count must not turn into a huge feature
                scale[j] = np.abs(values).max(initial=0) or 1.0
        return cls(numeric, shift, scale, levels)

    def ranked(self, frame: pl.DataFrame, by: str) -> Encoder:
        """For trees: each category becomes one number, its rank by the mean of column `by`.

        An unseen category falls between the two in the middle.
        """
        levels = {}
        for column in self.levels:
            means = frame.drop_nulls(column).group_by(column).agg(pl.col(by).mean().round(12))
            means = means.with_columns(as_labels(means[column])).sort(by, column)
            levels[column] = tuple(means[column])
        return replace(self, levels=levels, one_hot=False)

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return [*self.numeric, *self.levels]

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return len(self.numeric) + sum(len(v) if self.one_hot else 1 for v in self.levels.values())

    def transform(self, frame: pl.DataFrame) -> Any:
        """The matrix: a SciPy sparse array when it is mostly zeros, else a NumPy array."""
        if lacking := {*self.columns} - {*frame.columns}:  # another log may spell them its own way
            found = [frame[need(name, frame.columns, "this log")].alias(name) for name in lacking]
            frame = frame.with_columns(found)
        raw = _numbers(frame[self.numeric]) if self.numeric else np.empty((frame.height, 0))
        if self.one_hot and frame.height * self.width > FEW_CELLS:
            filled = raw != 0
            filled[:, self.shift != 0] = True
            if self.width > 4 * (np.count_nonzero(filled) / frame.height + len(self.levels)):
                return self._sparse(frame, raw, filled)
        matrix = np.zeros((frame.height, self.width), order="F")
        scaled = np.subtract(raw, self.shift, out=matrix[:, : len(self.numeric)])
        scaled /= self.scale
        scaled[~np.isfinite(scaled)] = 0
        for at, place, value in self._categories(frame):
            matrix[at, place] = value
        return matrix

    def _sparse(self, frame: pl.DataFrame, raw: Array, filled: Array) -> Any:
        from scipy import sparse

        column, row = np.divmod(np.flatnonzero(filled.T), frame.height)
        scaled = (raw[row, column] - self.shift[column]) / self.scale[column]
        numbers = row, column, np.where(np.isfinite(scaled), scaled, 0)
        row, column, data = map(np.concatenate, zip(numbers, *self._categories(frame), strict=True))
        places = row.astype(np.int32), column.astype(np.int32)
        return sparse.csr_array((data, places), (frame.height, self.width))

    def _categories(self, frame: pl.DataFrame) -> Iterator[Any]:
        """Rows, matrix columns and values, for one column of categories after another."""
        start = len(self.numeric)
        for column, levels in self.levels.items():
            codes = _codes(frame.get_column(column), levels)
            if self.one_hot:
                at = np.flatnonzero(codes >= 0)
                yield at, start + codes[at], np.ones(len(at))
            else:
                yield slice(None), start, np.where(codes < 0, len(levels) // 2 - 0.5, codes)
            start += len(levels) if self.one_hot else 1


def is_number(column: pl.Series) -> bool:
    """Whether a context column is a quantity. A position is a category."""
    return column.dtype.is_numeric() and column.name != POSITION


def _numbers(frame: pl.DataFrame) -> Array:
    """Columns that were numbers in training, in one type as narrow as theirs. A gap is NaN."""
    others = {kind for kind in {*frame.dtypes} if not (kind.is_integer() or kind.is_float())}
    if others:
        frame = pl.DataFrame([_as_numbers(c) if c.dtype in others else c for c in frame])
    # One request's cells are much quicker to fetch as a row.
    return np.array(frame.rows(), float) if frame.height == 1 else frame.to_numpy()


def _as_numbers(column: pl.Series) -> pl.Series:
    found = cells.numbers(column)
    lost = found.null_count() > column.null_count()
    if column.dtype.is_nested() or (lost and len(cells.filled(column)) > found.count()):
        raise InputError(f"The model needs numbers, but {column.name!r} holds text or lists.")
    return found.alias(column.name)


def _codes(column: pl.Series, levels: tuple[str, ...]) -> Array:
    """Each value's place among the levels, or -1. True is also a text file's TRUE or true."""
    if column.dtype.is_nested():
        raise InputError(f"The model was fitted on one {column.name!r} in each row, not on lists.")
    if column.dtype == pl.Boolean:
        levels = tuple(dict.fromkeys(level.capitalize() for level in levels))
    return codes_in(column, levels)


def exploded(chunk: Chunk, columns: list[str]) -> pl.DataFrame:
    """Some list columns, with a row for each offer."""
    columns = [need(name, chunk.frame.columns, "this log") for name in columns]
    for column in columns:
        if AVAILABLE not in chunk.frame or chunk.uneven(column).any():
            raise InputError(f"Column {column!r} must list one value for each item on offer.")
    return pl.DataFrame([chunk.exploded(column) for column in columns])


def dense(matrix: Any) -> Array:
    """A matrix from `Encoder.transform` as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def row_dots(left: Any, right: Array, rows: Array) -> Array:
    """Each row of `left` times the row of `right` that `rows` names for it."""
    if isinstance(left, np.ndarray):
        return np.asarray(np.vecdot(left, right[rows]))
    found = left.tocoo()
    return np.bincount(found.row, found.data * right[rows[found.row], found.col], len(rows))


def row_products(left: Any, right: Any) -> Any:
    """Each row's products of every left column with every right column."""
    from scipy import sparse

    counts = np.diff(left.indptr)
    repeated = right[np.repeat(np.arange(left.shape[0]), counts)]  # once for each left entry
    lengths = np.diff(repeated.indptr)
    data = repeated.data * np.repeat(left.data, lengths)
    columns = repeated.indices + np.repeat(left.indices * right.shape[1], lengths)
    shape = (left.shape[0], left.shape[1] * right.shape[1])
    return sparse.csr_array((data, columns, repeated.indptr[left.indptr]), shape=shape)
