"""A chunk: a few thousand checked rows, small enough that rows x actions fits in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.labels import places_in
from ope.data.roles import AVAILABLE, CODE, COUNT, ROW

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows of a log as arrays. Matrices have one column per label, and one row or `len(chunk)`."""

    frame: pl.DataFrame
    labels: tuple[str, ...]
    own: int  # the first `own` labels are the log's; a candidate brought the rest
    _memo: dict[object, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.frame.height

    def __getitem__(self, column: str) -> Array:
        return self.frame[column].to_numpy()

    @property
    def count(self) -> Array | None:
        """How many decisions each row stands for, if the log was sampled."""
        return self[COUNT] if COUNT in self.frame else None

    @cached_property
    def action(self) -> Array:
        """Each row's action, as its place in `labels`."""
        return self[CODE].astype(np.intp)

    @cached_property
    def available(self) -> Array:
        """Which actions each row could take."""
        if AVAILABLE not in self.frame:
            return np.arange(len(self.labels))[None, :] < self.own
        offered = self.frame[AVAILABLE]
        mask = np.zeros((len(self), len(self.labels)), dtype=bool)
        rows = np.repeat(np.arange(len(self)), offered.list.len().to_numpy())
        mask[rows, self.codes(offered.explode())] = True
        return mask

    def offered(self, labels: Sequence[str]) -> Array:
        """Which of these actions each row could take; with none given, which of the log's."""
        if not labels:
            return self.available
        among = self.align(np.ones((1, len(labels))), labels) > 0
        return among & self.available if AVAILABLE in self.frame else among

    def codes(self, labels: pl.Series) -> Array:
        """The places of these labels among the chunk's."""
        return places_in(labels, self.labels)

    def where(self, keep: Array) -> "Chunk":
        """Some of the rows."""
        return Chunk(self.frame.filter(keep), self.labels, self.own)

    def distinct(self, columns: Sequence[str]) -> tuple[pl.DataFrame, Array]:
        """One row for each combination of these columns' values, and each row's place in that."""
        first = pl.col(ROW).first().over(columns or pl.lit(0))
        firsts = self.frame.select(first).to_series().to_numpy()
        _, kept, places = np.unique(firsts, return_index=True, return_inverse=True)
        return self.frame.select(ROW, *columns)[kept], places

    def logged(self, matrix: Array) -> Array:
        """Each row's entry for the action that was taken."""
        return matrix[np.arange(len(self)) if len(matrix) > 1 else 0, self.action]

    def expect(self, probabilities: Array, values: Array) -> Array:
        """Each row's sum over actions of probability times value."""
        return np.broadcast_to(np.vecdot(probabilities, values), len(self))

    def align(self, matrix: Array, labels: Sequence[str]) -> Array:
        """Put columns that follow `labels` in the chunk's order, with zeros for the others."""
        if tuple(labels) == self.labels:
            return matrix
        places = _places(tuple(labels), self.labels)
        aligned = matrix[:, places]
        aligned[:, places < 0] = 0
        return aligned

    def once(self, key: object, compute: Callable[["Chunk"], T]) -> T:
        """Share one result, such as a model's predictions, among all who need it."""
        if key not in self._memo:
            self._memo[key] = compute(self)
        result: T = self._memo[key]
        return result


@lru_cache(maxsize=64)
def _places(given: tuple[str, ...], wanted: tuple[str, ...]) -> Array:
    place = {text: i for i, text in enumerate(given)}
    return np.array([place.get(text, -1) for text in wanted])
