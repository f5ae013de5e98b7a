"""Scores in narrow bins: a mergeable sum that is enough for a bound."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.core import Array

_SHIFT = 18  # a bin is a float32's sign, exponent and first five bits: 32 bins to each doubling
BINS = 2 ** (32 - _SHIFT)


def bin_of(values: Array) -> Array:
    """Each value's bin. Among positive values, a larger one never has an earlier bin."""
    single = np.clip(values, -1e37, 1e37).astype(np.float32)
    return np.asarray(single.view(np.uint32) >> _SHIFT, dtype=np.intp)


def bin_scores(scores: Array) -> Array:
    """The count and the total of the scores in each bin. These merge by adding."""
    bins = bin_of(scores)
    return np.stack([np.bincount(bins, weights, BINS) for weights in (None, scores)])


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
        used = np.flatnonzero(bins[0])
        edges = (np.array([used, used + 1], dtype=np.uint32) << _SHIFT).view(np.float32)
        count, total = bins[:, used]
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
