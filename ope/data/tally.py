"""The one pass over a log: from per-row scores to sums over its independent units."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar, cast

import numpy as np

from ope.core import Array
from ope.core.bounds import user_scores
from ope.core.sums import (
    Extent,
    Histogram,
    Mergeable,
    Moments,
    UnitTotals,
    bin_scores,
    resampled_totals,
)
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.sampling import unit_key
from ope.data.schema import ROW
from ope.errors import check_between

Columns = dict[Hashable, Array]
Facts = TypeVar("Facts")


@dataclass(frozen=True)
class Scores(Generic[Facts]):
    """What one chunk contributes."""

    facts: Facts  # anything that merges as it is: see `ope.core.sums.merge`
    means: Columns = field(default_factory=dict)  # per-row scores to average and resample
    bounded: Columns = field(default_factory=dict)  # per-row scores to put bounds on as well


@dataclass(frozen=True)
class Sums(Mergeable, Generic[Facts]):
    """What `tally` keeps of a log. The sums of two parts of a log add up to those of the whole."""

    facts: Facts
    columns: dict[Hashable, None]  # the scores' keys, in the order that every chunk has them
    bins: dict[Hashable, Array]
    rows: int
    row_weights: Extent
    by_row: Moments | None = None  # if rows are independent
    by_unit: UnitTotals | None = None  # or else, if they belong to users or episodes
    resampled: Array | None = None  # scores, then sizes, x resamples

    @property
    def units(self) -> int:
        """How many independent units there are, or groups of them if they are very many."""
        return self._moments.units

    @property
    def heaviest_row(self) -> float:
        """The most decisions that a row stands for, over the average. It is 1 unless sampled."""
        return float(self.row_weights.high * self.rows / self._moments.totals[-1])

    def mean(self, key: Hashable) -> float:
        """The average of a column of scores."""
        return float(self._moments.means[self._place(key)])

    def covariance(self, first: Hashable, second: Hashable) -> float:
        """The covariance of two averages. It needs a tally with `products`."""
        return float(self.covariances([first, second])[0, 1])

    def covariances(self, keys: Sequence[Hashable]) -> Array:
        """That of each pair of some averages."""
        return self._moments.covariance([self._place(key) for key in keys])

    def replicates(self, key: Hashable) -> Array:
        """An average in each bootstrap resample."""
        assert self.resampled is not None
        return np.asarray(self.resampled[self._place(key)] / self.resampled[-1])

    def histogram(self, key: Hashable) -> Histogram:
        """A bounded column's distribution over the rows."""
        return Histogram.from_bins(self.bins[key]).moved(self.rows / self._moments.totals[-1])

    def unit_histogram(self, key: Hashable) -> Histogram:
        """A column's distribution over the users."""
        table, mean = cast(UnitTotals, self.by_unit).table, self.mean(key)
        scores = user_scores(table[self._place(key)], table[-1])
        return Histogram.from_bins(bin_scores(scores - mean)).moved(1, mean)

    def _place(self, key: Hashable) -> int:
        return list(self.columns).index(key)

    @property
    def _moments(self) -> Moments:
        return self.by_row or cast(UnitTotals, self.by_unit).moments


def tally(
    log: Log,
    score: Callable[[Chunk], Scores[Facts]],
    *,
    resamples: int = 0,
    seed: int = 0,
    products: bool = False,
    by_action: bool = True,
) -> Sums[Facts]:
    """Score every chunk of a log and merge the sums."""
    schema = log.schema

    def resampled(table: Array, places: Array) -> Array | None:
        return resampled_totals(table, places, resamples, seed) if resamples else None

    def summarise(chunk: Chunk) -> Sums[Facts]:
        scores = score(chunk)
        columns = scores.means | scores.bounded
        table = np.stack([*columns.values(), np.ones(len(chunk))])
        if chunk.count is not None:
            table *= chunk.count
        bins = {k: bin_scores(table[i]) for i, k in enumerate(columns) if k in scores.bounded}
        sums = Sums(scores.facts, dict.fromkeys(columns), bins, len(chunk), Extent.of(table[-1]))
        if schema.unit == ROW:
            by_row = Moments(table, products=products)
            return replace(sums, by_row=by_row, resampled=resampled(table, chunk[ROW]))
        keys = chunk.frame.select(unit_key(schema)).to_series().to_numpy()
        return replace(sums, by_unit=UnitTotals.of(keys, table))

    sums = log.reduce(summarise, by_action=by_action)
    if sums.by_unit is None or not resamples:
        return sums
    table = sums.by_unit.table
    return replace(sums, resampled=resampled(table, np.arange(table.shape[1])))


def checked_resamples(resamples: int, seed: int) -> int:
    """The number of resamples, once it and the seed are known to be usable."""
    check_between("resamples", resamples, 2, 1_000_000)
    check_between("seed", seed, 0, 2**63)
    return int(resamples)
