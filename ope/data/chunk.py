"""A chunk: a few thousand checked rows, small enough that rows x actions fits in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.labels import places_in, repeats
from ope.data.schema import ACTION, AVAILABLE, COUNT, LOGGING, ROW, Schema
from ope.data.values import numbers
from ope.errors import InputError

T = TypeVar("T")

FEW_LABELS = 64  # up to here a column for each label costs little, whatever is on offer


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows of a log as arrays. Its matrices have `width` columns, and one row or `len(chunk)`.

    A matrix has a column for each label. But where each row offers a few items of a large
    catalogue, it has a column for each of the row's own offers, and zeros to fill short rows.
    Code that goes through the methods here needn't know which.
    """

    frame: pl.DataFrame
    labels: tuple[str, ...]
    own: int  # the first `own` labels are the log's; a candidate brought the rest
    slots: int = 0  # the number of columns if they are offers, or 0 if they are labels
    names: Mapping[str, str] = field(default_factory=dict)  # `Schema.aliases`
    _memo: dict[object, Any] = field(default_factory=dict, repr=False, init=False)

    def __len__(self) -> int:
        return self.frame.height

    def __getitem__(self, column: str) -> Array:
        return self.frame[self.names.get(column, column)].to_numpy()

    @property
    def count(self) -> Array | None:
        """How many decisions each row stands for, if the log was sampled."""
        return self[COUNT] if COUNT in self.frame else None

    @property
    def width(self) -> int:
        """The number of columns of a matrix."""
        return self.slots or len(self.labels)

    @property
    def shape(self) -> tuple[int, int]:
        """That of a matrix with all of its rows."""
        return len(self), self.width

    @cached_property
    def action(self) -> Array:
        """Each row's action, as its place in `labels`."""
        return self.codes(self.frame[ACTION]).astype(np.intp)

    @cached_property
    def action_column(self) -> Array:
        """Each row's action, as its column in a matrix."""
        return (self.places == self.action[:, None]).argmax(axis=1) if self.slots else self.action

    @cached_property
    def places(self) -> Array:
        """A matrix of the action that each cell stands for, as its place in `labels`, or -1."""
        return self._spread(self._offer_codes, -1) if self.slots else np.arange(self.width)[None]

    @cached_property
    def offers(self) -> Array:
        """A matrix of each cell's place in the exploded list columns, or -1 if not on offer."""
        return self._spread(np.arange(len(self._offer_codes)), -1)

    @cached_property
    def available(self) -> Array:
        """Which actions each row could take."""
        if AVAILABLE not in self.frame:
            return self.places < self.own
        return (self.places if self.slots else self.offers) >= 0

    def offered(self, labels: Sequence[str]) -> Array:
        """Which of these actions each row could take. With none of them on offer, any that is."""
        if not labels:
            return self.available
        among = self.places_among(labels) >= 0
        if AVAILABLE not in self.frame:
            return among
        among = among & self.available
        return np.where(among.any(axis=1, keepdims=True), among, self.available)

    def codes(self, labels: pl.Series) -> Array:
        """The places of these labels among the chunk's."""
        return codes_in(labels, self.labels)

    def places_among(self, labels: Sequence[str]) -> Array:
        """`places`, but among other labels."""
        return np.asarray(_places(_Key(tuple(labels)), self.labels)[self.places])

    def where(self, keep: Array) -> Chunk:
        """Some of the rows. If that is all of them, they keep what was computed `once`."""
        return self if keep.all() else replace(self, frame=self.frame.filter(keep))

    def with_columns(self, *columns: pl.Series | pl.Expr) -> Chunk:
        """The same rows, with some columns added or replaced."""
        return replace(self, frame=self.frame.with_columns(*columns))

    def distinct(self, columns: Sequence[str]) -> tuple[Chunk, Array]:
        """One row for each combination of these columns' values, and each row's place in that."""
        if len(self) == 1:
            return self, np.zeros(1, np.intp)
        first = pl.col(ROW).first().over(columns or pl.lit(0))
        firsts = self.frame.select(first).to_series().to_numpy()
        _, kept, places = np.unique(firsts, return_index=True, return_inverse=True)
        return Chunk(self.frame.select(ROW, *columns)[kept], self.labels, self.own), places

    def exploded(self, column: str) -> pl.Series:
        """A column's value for each offer. A row with one value has it for all of its offers."""
        cells = self.frame[column]
        return cells.explode() if cells.dtype.is_nested() else cells.gather(self.offer_rows)

    def uneven(self, column: str) -> Array:
        """The rows whose list isn't as long as their list of offers."""
        if not self.frame[column].dtype.is_nested():
            return np.zeros(len(self), dtype=bool)
        return np.asarray(self.frame[column].list.len().to_numpy() != self._lengths)

    def per_offer(self, column: str) -> Array:
        """A column of numbers, one for each offer, as a matrix. A gap is NaN."""
        return self._spread(numbers(self.exploded(column), words=True).to_numpy(), 0.0)

    def logged(self, matrix: Array) -> Array:
        """Each row's entry for the action that was taken."""
        return matrix[np.arange(len(self)) if len(matrix) > 1 else 0, self.action_column]

    def expect(self, probabilities: Array, values: Array) -> Array:
        """Each row's sum over actions of probability times value."""
        return np.broadcast_to(np.vecdot(probabilities, values), len(self))

    def best(self, scores: Array) -> Array:
        """Each row's column with the highest score. Of equals, the label that sorts first wins."""
        ranks = _ranks(_Key(self.labels))
        if not self.slots and (np.diff(ranks) > 0).all():
            return np.asarray(scores.argmax(axis=1))
        top = (scores == scores.max(axis=1, keepdims=True)) & (self.places >= 0)
        return np.where(top, ranks[self.places], len(self.labels)).argmin(axis=1)

    def align(self, matrix: Array, labels: Sequence[str]) -> Array:
        """Put columns that follow `labels` in the chunk's order, with zeros for the others."""
        if not self.slots and tuple(labels) == self.labels:
            return matrix
        places = self.places_among(labels)
        return np.where(places < 0, 0, np.take_along_axis(matrix, places, axis=1))

    def by_label(self, matrix: Array) -> Any:
        """A matrix as rows x labels, to be summed or multiplied. It may be a SciPy sparse array."""
        if not self.slots:
            return np.broadcast_to(matrix, self.shape)
        from scipy import sparse

        cells = matrix[self.available], (self.available.nonzero()[0], self.places[self.available])
        return sparse.csr_array(cells, shape=(len(self), len(self.labels)))

    def from_labels(self, compute: Callable[[Chunk], Array]) -> Array:
        """The matrix from code that knows only rows x labels, and so gets a few rows at a time."""
        if not self.slots:
            return compute(self)
        size, pieces = max(1, 2**21 // len(self.labels)), []
        for start in range(0, len(self), size):
            whole = compute(replace(self, frame=self.frame.slice(start, size), slots=0))
            pieces.append(np.take_along_axis(whole, self.places[start : start + size], axis=1))
        return np.where(self.available, np.concatenate(pieces), 0.0)

    def once(self, key: object, compute: Callable[[Chunk], T]) -> T:
        """Share one result, such as a model's predictions, among all who need it.

        Objects in the key count by identity, so they needn't be hashable.
        """
        parts = key if isinstance(key, tuple) else (key,)
        token = tuple(part if isinstance(part, str | int) else id(part) for part in parts)
        if token not in self._memo:
            self._memo[token] = compute(self), key  # a key that is kept alive keeps its id
        result: T = self._memo[token][0]
        return result

    def refuse(self, schema: Schema, bad: Array, fault: str) -> None:
        """Raise if any row is marked bad, and name the first."""
        if bad.any():
            raise InputError(f"{fault} in {schema.row_name(self[ROW][bad.argmax()])}.")

    def _spread(self, values: Array, fill: float) -> Array:
        """A value for each offer in the exploded list columns, as a matrix."""
        values = values[self._counted]
        if self.slots and len(values) == len(self) * self.slots:  # every row is full
            return values.reshape(self.shape)
        matrix = np.full(self.shape, fill, values.dtype)
        matrix.ravel()[self._cells[self._counted]] = values
        return matrix

    @cached_property
    def _cells(self) -> Array:
        """Where each offer goes in a flattened matrix."""
        if self.slots:
            return np.flatnonzero(np.arange(self.slots) < self._lengths[:, None])
        return np.asarray(self.offer_rows * self.width + self._offer_codes)

    @cached_property
    def _counted(self) -> Array | slice:
        """An item that a list names twice counts once. With LOGGING, reading has refused that."""
        again = () if LOGGING in self.frame else repeats(self.offer_rows, self._offer_codes)
        return np.delete(np.arange(len(self.offer_rows)), again) if len(again) else slice(None)

    @cached_property
    def _lengths(self) -> Array:
        return self.frame[AVAILABLE].list.len().to_numpy().astype(np.intp)

    @cached_property
    def offer_rows(self) -> Array:
        """The row of each offer in the exploded list columns."""
        return np.repeat(np.arange(len(self)), self._lengths)

    @cached_property
    def _offer_codes(self) -> Array:
        return self.codes(self.frame[AVAILABLE].explode())


def chunks(whole: Chunk, cells: int, *, by_action: bool = True) -> Iterator[Chunk]:
    """Cut rows into chunks whose matrices have at most this many cells."""
    frame, labels, slots = whole.frame, whole.labels, 0
    if AVAILABLE in frame and len(labels) > FEW_LABELS and frame.height:
        widest = int(frame[AVAILABLE].list.len().to_numpy().max())
        slots = widest if len(labels) > 2 * widest else 0
    least = 32 if frame.width > 32 else 8  # a wide context makes matrices of its own
    size = max(1, cells // max((slots or len(labels)) if by_action else 0, least))
    return (replace(whole, frame=piece, slots=slots) for piece in frame.iter_slices(size))


def codes_in(column: pl.Series, labels: Sequence[str]) -> Array:
    """`places_in`, which for the few values of one request is quicker without Polars."""
    as_written = column.dtype in (pl.String, pl.Categorical, pl.Int64, pl.Boolean)
    if len(column) > FEW_LABELS or not as_written:
        return places_in(column, labels)
    place = _place_of(_Key(tuple(labels)))
    return np.array([-1 if v is None else place.get(str(v), -1) for v in column.to_list()], np.intp)


class _Key(NamedTuple):
    """Labels as a cache's key. A catalogue counts by identity: hashing it outlasts a request."""

    labels: tuple[str, ...]

    def __hash__(self) -> int:
        return id(self.labels) if len(self.labels) > 1000 else hash(self.labels)


@lru_cache(maxsize=64)
def _place_of(key: _Key) -> dict[str, int]:
    return {text: place for place, text in enumerate(key.labels)}


@lru_cache(maxsize=64)
def _places(given: _Key, wanted: tuple[str, ...]) -> Array:
    """Each wanted label's place among those given, or -1. One more -1 lets -1 be looked up."""
    place = _place_of(given)
    return np.array([*(place.get(text, -1) for text in wanted), -1])


@lru_cache(maxsize=16)
def _ranks(key: _Key) -> Array:
    """Each label's place in an order that is the same in every log: whole numbers, then text."""
    keys = [(0, int(text), text) if text.isdecimal() else (1, 0, text) for text in key.labels]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
