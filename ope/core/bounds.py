"""Finite-sample lower bounds on the mean of scores that can't fall below a known floor.

Both bounds read only a histogram, so they don't depend on the order of the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from ope.core import Array

_SHIFT = 18  # a bin is a float32's sign, exponent and first five bits: 32 bins to each doubling
_BINS = 2 ** (32 - _SHIFT)
STAKES = 0.75 / 2.0 ** np.arange(22)  # the shares of wealth that the bettors put on each row
# Their starting wealth. Stakes below 1 in 1,000 only matter past ten million rows, and get less.
FUNDS = STAKES**0.5 / (STAKES + 0.002) ** 0.5


def bin_scores(scores: Array) -> Array:
    """The count and the total of the scores in each bin."""
    bins = (scores.clip(-1e37, 1e37).astype(np.float32).view(np.uint32) >> _SHIFT).astype(np.intp)
    return np.stack([np.bincount(bins, weights, _BINS) for weights in (None, scores)])


@dataclass(frozen=True)
class Histogram:
    """Scores, each known to lie between `low` and `high`, with that bin's `mean` and `count`."""

    low: Array
    high: Array
    mean: Array
    count: Array
    stretch: float = 1.0  # how far the largest user's rows carry a worst case from `centre`
    centre: float = 0.0

    @classmethod
    def from_bins(cls, bins: Array, stretch: float = 1.0, centre: float = 0.0) -> Histogram:
        """Unpack merged results of `bin_scores`."""
        used = np.flatnonzero(bins[0])
        edges = (
            (np.array([used, used + 1], dtype=np.uint32) << _SHIFT).view(np.float32).astype(float)
        )
        count, total = bins[:, used]
        return cls(edges.min(axis=0), edges.max(axis=0), total / count, count, stretch, centre)

    def __neg__(self) -> Histogram:
        return replace(self, low=-self.high, high=-self.low, mean=-self.mean, centre=-self.centre)

    @property
    def average(self) -> float:
        """The mean score."""
        return float(np.average(self.mean, weights=self.count))

    @property
    def deviation(self) -> float:
        """The scores' standard deviation."""
        return float(np.average((self.mean - self.average) ** 2, weights=self.count) ** 0.5)

    def lower(self, floor: float, level: float, *, anytime: bool = False) -> float:
        """A number that exceeds the true mean with probability at most `level`."""
        worst = self.centre + self.stretch * (floor - self.centre)
        # Moving each bin's scores out to its edges keeps the mean and only adds spread.
        low, high = np.maximum(self.low, worst), np.maximum(self.high, worst)
        up = ((self.mean - low) / np.maximum(high - low, 1e-300)).clip(0, 1)
        count = np.concatenate([self.count * (1 - up), self.count * up])
        above = np.concatenate([low, high])[count > 0] - worst
        if above.max() <= 1e-12 * abs(worst) + 1e-30:
            return floor
        bound = (betting if anytime else gaffke)(above, count[count > 0], level)
        return max(floor, worst + bound)

    def upper(self, ceiling: float, level: float, *, anytime: bool = False) -> float:
        """`lower`, from the other side."""
        return -(-self).lower(-ceiling, level, anytime=anytime)


def betting(scores: Array, count: Array, level: float) -> float:
    """The largest mean that betting on non-negative scores rules out.

    Each bettor stakes a fixed share of their wealth on every score beating that mean. If the mean
    is right, their joint wealth ever grows 1 / level times with probability at most `level`
    (Ville's inequality), however the logger adapts and however often anyone looks.
    """

    def ruled_out(log_mean: float) -> bool:
        wealth = np.log1p(np.outer(STAKES, scores / np.exp(log_mean) - 1)) @ count
        return bool(np.logaddexp.reduce(wealth + np.log(FUNDS)) >= np.log(FUNDS.sum() / level))

    top = np.log(np.average(scores, weights=count))
    return float(np.exp(_last(ruled_out, top - 40, top, 1e-9)))


def gaffke(scores: Array, count: Array, level: float) -> float:
    """Gaffke's bound for independent, non-negative scores, at one look.

    Add one score of zero, the worst row that might not have turned up yet, and average all under
    flat Dirichlet weights. The bound is that average's `level` quantile, found by a saddlepoint
    approximation. On 0/1 scores it is the Clopper-Pearson bound.
    """
    scores, count = np.append(scores, 0.0), np.append(count, 1.0)
    z = -NormalDist().inv_cdf(level)

    def tilted_mean(log_offset: float) -> float:
        weights = count / (scores + np.exp(log_offset))
        return float(weights @ scores / weights.sum())

    def ruled_out(log_offset: float) -> bool:
        mean = tilted_mean(log_offset)
        growth = (scores + np.exp(log_offset)) / (mean + np.exp(log_offset))  # of the best bet
        r = np.sqrt(max(2 * count @ np.log(growth), 0))
        u = np.sqrt(count @ (1 - 1 / growth) ** 2)
        return bool(r > 0.01 and r + np.log(u / r) / r >= z)

    scale = np.log(scores.max())
    return tilted_mean(_last(ruled_out, scale - 60, scale + 15, 1e-4))


def _last(holds: Callable[[float], bool], low: float, high: float, within: float) -> float:
    """Where a condition that holds at `low` stops holding, by bisection."""
    while high - low > within:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
