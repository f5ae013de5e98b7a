"""Mergeable sums: all that is kept of per-row scores, and all that any result is made from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from math import exp, factorial
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.bounds import Histogram, bin_scores
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import COUNT, ROW
from ope.errors import check_between

Columns = dict[Hashable, Array]


@dataclass
class Sums:
    """Totals that merge by adding, and peaks that merge by taking the larger."""

    totals: dict[Hashable, Any] = field(default_factory=dict)
    peaks: dict[Hashable, float] = field(default_factory=dict)

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            _merge(self.totals, other.totals, operator.add), _merge(self.peaks, other.peaks, max)
        )

    def mean(self, key: Hashable) -> float:
        """The average of a column of scores."""
        return float(self.totals["mean", key] / self.totals["units"])

    def replicates(self, key: Hashable) -> Array:
        """That average in each bootstrap resample."""
        return np.asarray(self.totals["resampled", key] / self.totals["resampled units"])

    def covariance(self, first: Hashable, second: Hashable) -> float:
        """The covariance of two averages."""
        units = self.totals["units"]
        product = self.totals["products", first][self.peaks["place", second]] / units
        return float(product - self.mean(first) * self.mean(second)) / max(units - 1, 1)

    def histogram(self, key: Hashable) -> Histogram:
        """The distribution of a column of scores, for finite-sample bounds."""
        stretch, centre = self.peaks.get("stretch", 1.0), self.peaks.get(("centre", key), 0.0)
        return Histogram.from_bins(self.totals["bins", key], stretch, centre)


@dataclass
class Scores:
    """What one chunk contributes."""

    means: Columns = field(default_factory=dict)  # per-row scores to average and resample
    bounded: Columns = field(default_factory=dict)  # per-row scores to put bounds on
    facts: Sums = field(default_factory=Sums)  # anything that is already a sum or a peak


def tally(
    log: Log,
    score: Callable[[Chunk], Scores],
    *,
    resamples: int = 0,
    seed: int = 0,
    products: bool = False,
    centred: bool = True,
    by_action: bool = True,
) -> Sums:
    """Score every chunk of a log and merge the sums.

    The independent unit is the row, or the user or episode where the log names one. A unit's
    total is then rescaled to stand in for a row: about the mean if `centred`, else about zero.
    """
    unit = log.schema.unit

    def sum_units(places: Array, scores: Scores) -> Sums:
        return scores.facts + _sum(places, scores, resamples, seed, products)

    if unit == ROW and COUNT not in log.columns:
        return log.reduce(lambda chunk: sum_units(chunk[ROW], score(chunk)), by_action=by_action)
    found = log.reduce(lambda chunk: _by_unit(chunk, score(chunk), unit), by_action=by_action)
    table = pl.concat(found.totals.pop("by unit")).group_by("unit").sum().sort("unit")
    size = table["size"].to_numpy()
    scores = Scores(facts=found + Sums(peaks={"stretch": size.max() / size.mean()}))
    for place, (kind, key) in enumerate(found.totals.pop("keys")[: table.width - 2]):
        total = table[str(place)].to_numpy()
        centre = total.sum() / size.sum() if centred else 0.0
        getattr(scores, kind)[key] = centre + (total - size * centre) / size.mean()
        scores.facts.peaks["centre", key] = centre
    return sum_units(np.arange(len(size)), scores)


def checked_resamples(resamples: int, seed: int) -> int:
    """The number of resamples, once it and the seed are known to be usable."""
    check_between("resamples", resamples, 2, 1_000_000)
    check_between("seed", seed, 0, 2**63)
    return int(resamples)


def _by_unit(chunk: Chunk, scores: Scores, unit: str) -> Sums:
    """Each unit's total of each score."""
    keys = [(kind, key) for kind in ("means", "bounded") for key in getattr(scores, kind)]
    size = chunk[COUNT] if COUNT in chunk.frame else np.ones(len(chunk))
    totals = {str(i): size * getattr(scores, kind)[key] for i, (kind, key) in enumerate(keys)}
    names = chunk.frame[unit] if unit == ROW else chunk.frame[unit].cast(pl.String)
    table = pl.DataFrame({"unit": names, "size": size, **totals}).group_by("unit").sum()
    return scores.facts + Sums({"by unit": [table], "keys": keys})


def _sum(places: Array, scores: Scores, resamples: int, seed: int, products: bool) -> Sums:
    sums = Sums({"units": len(places)})
    for key, column in (scores.bounded | scores.means).items():
        sums.totals["mean", key] = column.sum()
    for key, column in scores.bounded.items():
        sums.totals["bins", key] = bin_scores(column)
    if resamples or products:
        matrix = np.stack([*scores.means.values(), np.ones(len(places))])
        keys = list(scores.means)
        if resamples:
            names = [*(("resampled", key) for key in keys), "resampled units"]
            sums.totals |= dict(zip(names, _resample(places, matrix, resamples, seed), strict=True))
        if products:
            sums.totals |= {
                ("products", k): row for k, row in zip(keys, matrix @ matrix.T, strict=False)
            }
            sums.peaks |= {("place", key): place for place, key in enumerate(keys)}
    return sums


def _resample(places: Array, matrix: Array, resamples: int, seed: int) -> Array:
    """Each score's total in every resample, where a unit appears a Poisson(1) number of times.

    Those counts depend only on the seed and the unit's place, so all scores are paired, and the
    chunks may be cut anywhere.
    """
    words = -(-resamples // 4)  # each 64-bit word gives four draws
    totals = np.zeros((len(matrix), resamples))
    cuts = np.flatnonzero(np.diff(places // max(1, 2**17 // resamples))) + 1
    stream, position = np.random.PCG64(seed), 0
    for start, stop in zip([0, *cuts], [*cuts, len(places)], strict=True):
        first, span = int(places[start]), int(places[stop - 1] - places[start]) + 1
        stream.advance((first - position) * words)
        draws = stream.random_raw((span, words)).view(np.uint16)[:, :resamples]
        position = first + span
        if span > stop - start:
            draws = draws[places[start:stop] - first]
        totals += matrix[:, start:stop] @ _poisson().take(draws)
    return totals


@cache
def _poisson() -> Array:
    """A Poisson(1) count for each 16-bit number."""
    cumulative = np.cumsum([exp(-1) / factorial(k) for k in range(10)])
    return np.searchsorted(cumulative, (np.arange(2**16) + 0.5) / 2**16).astype(float)


def _merge(a: dict[Any, Any], b: dict[Any, Any], how: Callable[..., Any]) -> dict[Any, Any]:
    return a | b | {key: how(a[key], b[key]) for key in a.keys() & b.keys()}
