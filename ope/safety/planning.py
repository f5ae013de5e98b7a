"""How many rows a certificate would take."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ope.core import Array
from ope.core.bounds import Histogram

POWER_Z = 0.8416  # the normal quantile for an 80% chance
TRIAL_BUDGET = 0.02  # the loss that a suggested trial may risk, when no budget is given
MOST_GROWTH = 1e9  # no plan is made for a log that would have to grow more than this
SHARES = np.array([0, 0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5])  # of traffic, in a trial


def growth_needed(scores: Histogram, bound: Callable[[Histogram], float], lift: float) -> float:
    """How many times these rows it takes to certify a true `lift` four times in five."""
    factor = 1.0
    for _ in range(12):  # the bound's distance shrinks as the rows, or as their square root
        grown = replace(scores, count=scores.count * factor)
        luck = POWER_Z * scores.deviation / np.sqrt(grown.count.sum())
        step = float(np.clip((scores.average - bound(grown) + luck) / lift, 0.1, 100)) ** 1.6
        factor *= step
        if abs(step - 1) < 0.01 or factor > MOST_GROWTH:
            break
    return factor


def with_rewards(scores: Histogram, score: float, count: float) -> Histogram:
    """The scores, had `count` more rows each earned `score`."""
    low, high, mean = (np.append(old, score) for old in (scores.low, scores.high, scores.mean))
    return replace(scores, low=low, high=high, mean=mean, count=np.append(scores.count, count))


def noise_under_mixtures(scores: Array, weight: Array) -> Array:
    """The lift score's sum of squares, had the candidate taken each of `SHARES` of the traffic."""
    used = scores != 0
    squares, excess = scores[used] ** 2, weight[used] - 1
    return np.array([squares @ (1 / (1 + share * excess)) for share in SHARES])


def best_trial(noise: Array, allowed: float) -> tuple[float, float]:
    """The most informative share up to `allowed`, and the part of the noise that it leaves."""
    share = min(allowed, float(SHARES[noise.argmin()]))
    precision = noise[0] / noise if noise[0] else np.ones(len(SHARES))  # nearly linear in share
    return share, float(1 / np.interp(share, SHARES, precision))
