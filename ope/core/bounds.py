"""Lower bounds on the mean of scores that can't fall below a floor.

A bound exceeds the true mean with probability at most `level`. It reads only a histogram, so the
order of the rows doesn't matter, and an upper bound is the lower bound of the negated scores.
"""

from __future__ import annotations

from collections.abc import Callable
from math import erfc, sqrt

import numpy as np

from ope.core import Array

# Each bettor puts one of these shares of their wealth on every row, and starts with these funds.
# Revenue is far below its cap in most rows, and calls for the boldest bet. Stakes below 1 in 250
# matter only in the longest logs.
STAKES = np.array([0.95, *(0.7 / 2 ** (np.arange(34) / 2))])
FUNDS = np.array([4, *np.minimum(1, 250 * STAKES[1:])])
FUNDS /= FUNDS.sum()


def betting(scores: Array, count: Array, floor: float, level: float, depth: float = 1) -> float:
    """The largest mean m that betting on the scores rules out.

    wealth = sum over bettors of funds * product over rows of (1 + stake (s - m) / (m - floor))

    If the true mean is at most m, the game is at best fair, and wealth ever reaches 1 / level with
    probability at most `level` (Ville's inequality). That holds however the logger adapts, however
    rows depend on one another, and however often anyone looks.

    If rows can fall to `depth` times the floor, the bettors whom that could ruin count for nothing.
    """
    mean = float(np.average(scores, weights=count))

    def ruled_out(log_distance: float) -> bool:
        m = mean - np.exp(log_distance)
        if m <= floor:
            return True
        solvent = STAKES * (m - depth * floor) < m - floor
        growth = np.log1p(np.outer(STAKES[solvent], (scores - m) / (m - floor))) @ count
        wealth = np.logaddexp.reduce(growth + np.log(FUNDS[solvent]))
        return bool(wealth >= -np.log(level))

    if mean <= floor:
        return floor
    nearest = max(sqrt(count @ (scores - mean) ** 2), mean - floor) / count.sum()
    return max(floor, mean - float(np.exp(_edge(ruled_out, np.log(mean - floor), np.log(nearest)))))


def gaffke(scores: Array, count: Array, floor: float, level: float) -> float:
    """Gaffke's bound, for independent scores and one look.

    Add one row at the floor, the worst that might not have turned up yet, and average all the rows
    with flat Dirichlet weights. The bound is that average's `level` quantile, found by a
    saddlepoint approximation. On scores of 0 and 1 it is the Clopper-Pearson bound.
    """
    above, count = np.append(scores - floor, 0.0), np.append(count, 1.0)

    def tilted_mean(log_offset: float) -> float:
        weights = count / (above + np.exp(log_offset))
        return float(weights @ above / weights.sum())

    def ruled_out(log_offset: float) -> bool:
        growth = (above + np.exp(log_offset)) / (tilted_mean(log_offset) + np.exp(log_offset))
        r = sqrt(max(2 * count @ np.log(growth), 0))  # the root of the likelihood ratio
        u = sqrt(count @ (1 - 1 / growth) ** 2)
        return r > 0.01 and erfc((r + np.log(u / r) / r) / sqrt(2)) / 2 <= level

    if above.max() <= 1e-12 * abs(floor) + 1e-30:
        return floor
    scale = np.log(above.max())
    return floor + tilted_mean(_edge(ruled_out, scale - 60, scale + 15))


def user_scores(totals: Array, sizes: Array) -> Array:
    """One score for each user, whose mean is the mean per row: the jackknife's pseudo-values.

    influence = (the user's total - their rows * mean) / (all other rows)

    is how far the mean would move if that user were left out. A bound on these scores carries a
    result over to other users.
    """
    mean, rows = totals.sum() / sizes.sum(), sizes.sum()
    influence = (totals - sizes * mean) / np.maximum(rows - sizes, 1e-9 * rows)
    return np.asarray(mean + (len(sizes) - 1) * (influence - influence.mean()))


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """The last point at which a condition holds, on the way from inside to outside."""
    while abs(outside - inside) > 1e-3:
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
