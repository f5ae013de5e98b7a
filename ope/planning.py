"""How many rows a certificate would take."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ope.bounds import Histogram
from ope.chunks import Array

POWER_Z = 0.8416  # the normal quantile for an 80% chance
TRIAL_BUDGET = 0.02  # the loss that a suggested trial may risk, when no budget is given
SHARES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.6, 0.9])


def rows_needed(scores: Histogram, bound: Callable[[Histogram], float], lift: float) -> float:
    """How many times these rows it takes to certify a true `lift` four times in five."""
    factor = 1.0
    for _ in range(6):  # the bound's distance shrinks about as the square root of the rows
        grown = replace(scores, count=scores.count * factor)
        luck = POWER_Z * scores.deviation / np.sqrt(grown.count.sum())
        factor *= min((scores.average - bound(grown) + luck) / lift, 1e4) ** 1.6
    return factor


def noise_under_mixtures(scores: Array, weight: Array) -> Array:
    """The lift score's sum of squares, had the candidate taken each of `SHARES` of the traffic."""
    used = scores != 0
    squares, excess = scores[used] ** 2, weight[used] - 1
    return np.array([squares @ (1 / (1 + share * excess)) for share in SHARES])
