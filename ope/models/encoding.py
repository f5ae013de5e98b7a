"""Context columns as a matrix of numbers, encoded the same way on every log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.labels import as_labels, places_in
from ope.data.names import plain_name
from ope.data.roles import ACTION, POSITION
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
            values = numbers[column].cast(pl.Float64).drop_nulls().drop_nans().to_numpy()
            if np.count_nonzero(values) > len(values) / 2:
                shift[j] = values.mean()
            scale[j] = values.std() if len(values) and np.ptp(values) else 1.0
            if not shift[j]:  # a rare count must not turn into a huge feature
                scale[j] = np.abs(values).max(initial=0) or 1.0
        return cls(numeric, shift, scale, levels)

    def ranked(self, frame: pl.DataFrame, by: str) -> Encoder:
        """For trees: each category becomes one number, its rank by the mean of column `by`."""
        levels = {}
        for column in self.levels:
            means = frame.drop_nulls(column).group_by(column).agg(pl.col(by).mean().round(12))
            means = means.with_columns(as_labels(means[column])).sort(by, column)
            levels[column] = means[column].to_list()
        return replace(self, levels=levels, one_hot=False)

    @property
    def names(self) -> list[str]:
        """One name for each column of the matrix."""
        indicators = [f"{c}={level}" for c, levels in self.levels.items() for level in levels]
        names = [*self.numeric, *(indicators if self.one_hot else self.levels)]
        return [name.removeprefix("ope:") for name in names]

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return len(self.numeric) + sum(len(v) if self.one_hot else 1 for v in self.levels.values())

    def transform(self, frame: pl.DataFrame) -> Any:
        """The matrix: a SciPy sparse array when it is mostly zeros, else a NumPy array."""
        from scipy import sparse

        frame = self.named(frame)
        rows, numbers = frame.height, self._numbers(frame)
        filled = rows * len(self.levels) + sum(
            rows if shift else np.count_nonzero(v)
            for v, shift in zip(numbers, self.shift, strict=True)
        )
        full = not self.one_hot or int(filled) >= 0.25 * rows * self.width
        entries = self._entries(frame, numbers, full)
        if full:
            matrix = np.zeros((rows, self.width), order="F")
            for at, place, value in entries:
                matrix[at, place] = value
            return matrix
        row, column, data = np.empty(filled, np.int32), np.empty(filled, np.int32), np.empty(filled)
        end = 0
        for at, place, value in entries:
            span = slice(end, end := end + len(at))
            row[span], column[span], data[span] = at, place, value
        return sparse.csr_array((data[:end], (row[:end], column[:end])), shape=(rows, self.width))

    def named(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with the columns that were fitted on, however another log spells them."""
        lacking = {*self.numeric, *self.levels} - set(frame.columns)
        spelled = {plain_name(name): name for name in frame.columns} if lacking else {}
        if missing := sorted(
            name.removeprefix("ope:") for name in lacking if plain_name(name) not in spelled
        ):
            raise InputError(f"The model needs columns that this log lacks: {listing(missing)}.")
        return (
            frame.with_columns(frame[spelled[plain_name(name)]].alias(name) for name in lacking)
            if lacking
            else frame
        )

    def _numbers(self, frame: pl.DataFrame) -> list[Array]:
        columns = [frame[name] for name in self.numeric]
        if text := [column.name for column in columns if not column.dtype.is_numeric()]:
            raise InputError(f"The model was fitted on numbers, but {listing(text)} hold text.")
        return [column.to_numpy() for column in columns]

    def _entries(self, frame: pl.DataFrame, numbers: list[Array], full: bool) -> Iterator[Any]:
        """Rows, matrix columns and values, for one context column after another."""
        for j, raw in enumerate(numbers):
            at: Any = slice(None) if full else np.flatnonzero(raw != (self.shift[j] or 0))
            values = (raw[at] - self.shift[j]) / self.scale[j]
            values[~np.isfinite(values)] = 0
            yield at, j, values
        start = len(numbers)
        for column, levels in self.levels.items():
            codes = places_in(frame[column], levels)
            if self.one_hot:
                at = np.flatnonzero(codes >= 0)
                yield at, start + codes[at], 1.0
            else:
                yield slice(None), start, np.where(codes < 0, len(levels) / 2, codes)
            start += len(levels) if self.one_hot else 1


def is_number(column: pl.Series) -> bool:
    """Whether a context column is a quantity. A position is a category."""
    return column.dtype.is_numeric() and column.name != POSITION


def dense(matrix: Any) -> Array:
    """A matrix from `Encoder.transform` as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())
