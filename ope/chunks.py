"""A chunk: a few thousand checked rows, small enough that rows x actions fits in memory."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")

# Columns with a role. All others keep the names that they came with.
ROW = "ope:row"  # Int64, place in the source, from 0 and rising
ACTION = "ope:action"  # the label as text, or a Float64 when actions are continuous
REWARD = "ope:reward"  # Float64
PROPENSITY = "ope:propensity"  # Float64
TIME = "ope:time"  # optional, as are those below; a number or a Datetime
POSITION = "ope:position"  # Int64: the slot of a slate, or the step of an episode
USER = "ope:user"  # text
DOMAIN = "ope:domain"  # text
EPISODE = "ope:episode"  # text: the slate or episode that the row belongs to
AVAILABLE = "ope:available"  # a list of labels as text
COUNT = "ope:count"  # Float64: how many events the row stands for, in a thinned log
CODE = "ope:code"  # the action's place among the labels; added as a part is loaded

WHOLE = r"^(0|-?[1-9]\d*)\.0+$"  # a whole number written with a decimal point


def label(value: object) -> str:
    """The text by which an action is matched: 7, 7.0 and "7" are one action, "007" is another."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return re.sub(WHOLE, r"\1", unicodedata.normalize("NFC", str(value).strip()))


@lru_cache(maxsize=2**14)
def fold(name: str) -> str:
    """A column's name without the differences that people don't mean: "User ID" is user_id."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def in_order(labels: Collection[str]) -> list[str]:
    """Labels sorted as numbers if all of them are numbers, and otherwise as text."""
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in labels)
    return sorted(labels, key=(lambda text: (float(text), text)) if numeric else None)


def as_labels(column: pl.Series) -> pl.Series:
    """`label` for a whole column."""
    if column.dtype.is_float() or column.dtype == pl.Boolean:
        values = column.drop_nulls().unique()
        return column.replace_strict(values, [label(v) for v in values], return_dtype=pl.String)
    return column.cast(pl.String)


def places_in(column: pl.Series, labels: Sequence[str]) -> Array:
    """Each value's place among the labels, or -1."""
    if column.dtype != pl.Categorical:
        found = as_labels(column).cast(_enum(tuple(labels)), strict=False)
        return found.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    # Categories are numbers already, so a table of those spares looking at each row's text.
    known = pl.Series(labels, dtype=column.dtype).to_physical().to_numpy()
    table = np.full(int(known.max(initial=0)) + 2, -1, dtype=np.int32)
    table[known] = np.arange(len(known))
    numbers = (
        column.to_physical().fill_null(len(table) - 1)
        if column.has_nulls()
        else column.to_physical()
    )
    return table.take(numbers.to_numpy(), mode="clip")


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

    def by_fold(self, fold: pl.Expr, matrices: Sequence[Callable[["Chunk"], Array]]) -> Array:
        """Rows x actions, each row from the function at the place that `fold` gives it."""
        which = self.frame.select(fold).to_series().to_numpy()
        result = np.empty((len(self), len(self.labels)))
        for k in np.unique(which):
            result[which == k] = matrices[k](self.where(which == k))
        return result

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


_enum = lru_cache(maxsize=16)(pl.Enum)


@lru_cache(maxsize=64)
def _places(given: tuple[str, ...], wanted: tuple[str, ...]) -> Array:
    place = {text: i for i, text in enumerate(given)}
    return np.array([place.get(text, -1) for text in wanted])
