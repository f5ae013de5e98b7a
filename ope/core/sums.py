"""Mergeable sums: all that is kept of per-row scores.

Each kind merges with `+`, in any order. So a log can be scored whole, a chunk at a time or on a
cluster, by the same code and with the same result.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from math import exp, factorial
from typing import Any, Self

import numpy as np

from ope.core import Array

MOST_UNITS = 2**16  # beyond this many users, they are summed in as many random groups


def merge(first: Any, second: Any) -> Any:
    """Two summaries as one. Dicts merge key by key, and None stands for no rows."""
    if first is None or second is None:
        return second if first is None else first
    if type(first) is dict:
        return {key: merge(first.get(key), second.get(key)) for key in first | second}
    return first + second


class Mergeable:
    """A summary whose attributes each merge. So it may cache nothing."""

    def __add__(self, other: Self) -> Self:
        both = copy(self)
        vars(both).update(merge(vars(self), vars(other)))
        return both


@dataclass(frozen=True)
class Extent:
    """The lowest and highest of some values."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Any) -> Extent:
        return cls(float(np.min(values)), float(np.max(values)))

    @property
    def span(self) -> float:
        return self.high - self.low

    def moved(self, scale: float, shift: float = 0.0) -> Extent:
        """The extent of scale * value + shift."""
        return Extent(*sorted([scale * self.low + shift, scale * self.high + shift]))

    def __add__(self, other: Extent) -> Extent:
        return Extent(min(self.low, other.low), max(self.high, other.high))


class Tails(Mergeable):
    """How far values stray from their mean: the sums of the strays and of their squares."""

    def __init__(self, deviations: Array) -> None:
        sides = np.maximum(deviations, 0), np.minimum(deviations, 0)
        self.above, self.below = (np.array([side.sum(), side @ side]) for side in sides)

    def plausible(self, mean: float, possible: Extent) -> Extent:
        """The values that a row not yet seen may well have. For clicks, they are 0 and 1.

        Each end is as far out as the typical stray, sum of squares / sum, in which a large
        one counts for more. With no stray on a side, anything that is possible is plausible.
        """
        low, high = (
            mean + squares / total if total else end
            for (total, squares), end in ((self.below, possible.low), (self.above, possible.high))
        )
        return Extent(max(low, possible.low), min(high, possible.high))


class Moments(Mergeable):
    """The sums behind the means of several scores, and behind those means' covariance."""

    def __init__(self, table: Array, *, products: bool) -> None:
        """From a table with a column for each unit: its total of each score, then its size."""
        self.units: int = table.shape[1]  # how many independent rows, users or episodes there are
        self.totals = table.sum(axis=1)
        self.products = table @ table.T if products else None

    @property
    def means(self) -> Array:
        """mean = sum of totals / sum of sizes"""
        return np.asarray(self.totals[:-1] / self.totals[-1])

    def covariance(self, places: list[int]) -> Array:
        """sum of d d' / (sum of sizes)^2, where d = a unit's totals - its size * the means"""
        assert self.products is not None
        centring = np.column_stack([np.eye(len(self.means))[places], -self.means[places]])
        spread = centring @ self.products @ centring.T / self.totals[-1] ** 2
        return np.asarray(spread * self.units / max(self.units - 1, 1))


@dataclass(frozen=True)
class UnitTotals:
    """Each user's total of some scores, in memory that doesn't grow with the users.

    Groups of independent users are independent too. So once there are too many users, those whose
    keys end alike are added up, and the groups stand in for them.
    """

    pieces: tuple[tuple[Array, Array], ...]  # random 64-bit keys, and a table of scores x keys
    grouped: bool = False

    @classmethod
    def of(cls, keys: Array, table: Array) -> UnitTotals:
        return cls(((keys, table),))

    def __add__(self, other: UnitTotals) -> UnitTotals:
        both = UnitTotals(self.pieces + other.pieces, self.grouped or other.grouped)
        waiting = sum(len(keys) for keys, _ in both.pieces)
        return both.added_up() if waiting > 6 * MOST_UNITS else both

    def added_up(self) -> UnitTotals:
        """The same totals as one piece, with one column for each user or group."""
        every_group = np.arange(MOST_UNITS, dtype=np.uint64)
        kept = every_group if self.grouped else _distinct([keys for keys, _ in self.pieces])
        grouped = self.grouped or len(kept) > MOST_UNITS
        totals = np.zeros((len(self.pieces[0][1]), min(len(kept), MOST_UNITS)))
        for keys, table in self.pieces:
            places = (keys & (MOST_UNITS - 1)).view(np.intp) if grouped else kept.searchsorted(keys)
            for total, row in zip(totals, table, strict=True):
                np.add.at(total, places, row)
        return UnitTotals(((every_group if grouped else kept, totals),), grouped)

    @cached_property
    def table(self) -> Array:
        """Scores x units. The last row holds their sizes."""
        ((_, table),) = self.added_up().pieces
        return np.compress(table[-1] > 0, table, axis=1)

    @cached_property
    def moments(self) -> Moments:
        return Moments(self.table, products=True)

    @property
    def largest_share(self) -> float:
        """The largest user's share of the rows."""
        return float(self.table[-1].max() / self.table[-1].sum())


def _distinct(keys: list[Array]) -> Array:
    ordered = np.sort(np.concatenate(keys))
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])])


BLOCK_CELLS = 2**17  # the most units x resamples that are drawn at once


def resampled_totals(table: Array, places: Array, resamples: int, seed: int) -> Array:
    """Scores x resamples: each score's total, from a table of scores x units.

    A unit's counts depend only on the seed and its place in the log. So all scores are paired,
    and the log may be cut anywhere.
    """
    words = -(-resamples // 4)  # each 64-bit word gives four draws
    totals = np.zeros((len(table), resamples))
    cuts = np.flatnonzero(np.diff(places // max(1, BLOCK_CELLS // resamples))) + 1
    stream, position = np.random.PCG64(seed), 0
    for start, stop in zip([0, *cuts], [*cuts, len(places)], strict=True):
        first, span = int(places[start]), int(places[stop - 1] - places[start]) + 1
        stream.advance((first - position) * words)
        draws = stream.random_raw((span, words)).view(np.uint16)[:, :resamples]
        position = first + span
        if span > stop - start:  # some places belong to rows that were filtered out
            draws = draws[places[start:stop] - first]
        totals += table[:, start:stop] @ _poisson().take(draws)
    return totals


@cache
def _poisson() -> Array:
    """A Poisson(1) count for each 16-bit number."""
    cumulative = np.cumsum([exp(-1) / factorial(k) for k in range(10)])
    return np.searchsorted(cumulative, (np.arange(2**16) + 0.5) / 2**16).astype(float)


_SHIFT = 18  # a bin is a float32's sign, exponent and first five bits: 32 bins to each doubling
BINS = 2 ** (32 - _SHIFT)


def bin_of(values: Array) -> Array:
    """Each value's bin. Among positive values, a larger one never has an earlier bin."""
    single = np.clip(values, -1e37, 1e37).astype(np.float32)
    return np.asarray(single.view(np.uint32) >> _SHIFT, dtype=np.intp)


def bin_scores(scores: Array) -> Array:
    """Each bin's total + i count, which one pass over the scores finds. These merge by adding."""
    bins = np.zeros(BINS, complex)
    np.add.at(bins, bin_of(scores), scores + 1j)
    return bins


@dataclass(frozen=True)
class Histogram:
    """Scores, each known to lie between `low` and `high`, with that bin's `mean` and `count`."""

    low: Array
    high: Array
    mean: Array
    count: Array

    @classmethod
    def from_bins(cls, bins: Array) -> Histogram:
        """Unpack merged results of `bin_scores`."""
        used = np.flatnonzero(bins.imag)
        edges = (np.array([used, used + 1], dtype=np.uint32) << _SHIFT).view(np.float32)
        count, total = bins.imag[used], bins.real[used]
        low, high = np.sort(edges.astype(float), axis=0)
        return cls(low, high, total / count, count)

    def moved(self, scale: float, shift: float = 0.0) -> Histogram:
        """The histogram of scale * score + shift."""
        low, high = np.sort([scale * self.low, scale * self.high], axis=0)
        return Histogram(low + shift, high + shift, scale * self.mean + shift, self.count)

    @property
    def average(self) -> float:
        return float(np.average(self.mean, weights=self.count))

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self.count @ (self.mean - self.average) ** 2) / self.count.sum())

    def at_edges(self, floor: float) -> tuple[Array, Array]:
        """Scores and counts, with each bin's scores moved out to its edges or to the floor.

        That keeps the mean and only adds spread, so it can only lower a bound.
        """
        low, high = np.maximum(self.low, floor), np.maximum(self.high, floor)
        up = ((self.mean - low) / np.maximum(high - low, 1e-300)).clip(0, 1)
        count = np.concatenate([self.count * (1 - up), self.count * up])
        return np.concatenate([low, high])[count > 0], count[count > 0]
