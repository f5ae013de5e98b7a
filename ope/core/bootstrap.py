"""The bootstrap as a mergeable sum: a unit appears in a resample a Poisson(1) number of times."""

from functools import cache
from math import exp, factorial

import numpy as np

from ope.core import Array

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
