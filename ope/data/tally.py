"""The one pass over a log: from per-row scores to sums over its independent units."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from ope.core import Array
from ope.core.bootstrap import resampled_totals
from ope.core.bounds import Histogram, bin_scores
from ope.core.sums import Mergeable, Moments, UnitTotals
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import ROW
from ope.data.sampling import unit_key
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
    """What `tally` keeps of a log."""

    facts: Facts
    columns: _Places
    bins: dict[Hashable, Array]
    moments: Moments | None = None
    resampled: Array | None = None  # scores, then sizes, x resamples
    by_unit: UnitTotals | None = None  # only where rows belong to users or episodes

    @property
    def units(self) -> int:
        """How many independent units there are."""
        assert self.moments
        return self.moments.units

    def mean(self, key: Hashable) -> float:
        """The average of a column of scores."""
        assert self.moments
        return float(self.moments.means[self.columns[key]])

    def covariance(self, first: Hashable, second: Hashable) -> float:
        """The covariance of two averages. It needs a tally with `products`."""
        return float(self._covariance[self.columns[first], self.columns[second]])

    def replicates(self, key: Hashable) -> Array:
        """An average in each bootstrap resample."""
        assert self.resampled is not None
        return np.asarray(self.resampled[self.columns[key]] / self.resampled[-1])

    def histogram(self, key: Hashable, *, centred: bool = True) -> Histogram:
        """The distribution of a bounded column."""
        if self.by_unit is None:
            return Histogram.from_bins(self.bins[key])
        table = self.by_unit.table
        total, size = table[self.columns[key]], table[-1]
        centre = self.mean(key) if centred else 0.0
        scores = centre + (total - size * centre) / size.mean()
        return Histogram.from_bins(bin_scores(scores), size.max() / size.mean(), centre)

    @cached_property
    def _covariance(self) -> Array:
        assert self.moments
        return self.moments.covariance


class _Places:
    """Each score's place in a table. It is the same in every chunk."""

    def __init__(self, keys: list[Hashable]) -> None:
        self.places = {key: place for place, key in enumerate(keys)}

    def __getitem__(self, key: Hashable) -> int:
        return self.places[key]

    def __contains__(self, key: Hashable) -> bool:
        return key in self.places

    def __add__(self, other: _Places) -> _Places:
        return self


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

    def over_units(table: Array, places: Array) -> dict[str, Any]:
        resampled = resampled_totals(table, places, resamples, seed) if resamples else None
        return {"moments": Moments.of(table, products=products), "resampled": resampled}

    def summarise(chunk: Chunk) -> Sums[Facts]:
        scores = score(chunk)
        columns = scores.means | scores.bounded
        table = np.stack([*columns.values(), np.ones(len(chunk))])
        if chunk.count is not None:
            table *= chunk.count
        order = _Places(list(columns))
        sums = Sums(scores.facts, order, {k: bin_scores(table[order[k]]) for k in scores.bounded})
        if schema.unit == ROW and chunk.count is None:
            return replace(sums, **over_units(table, chunk[ROW]))
        keys = chunk.frame.select(unit_key(schema)).to_series().to_numpy()
        return replace(sums, by_unit=UnitTotals(((keys, table),)))

    sums = log.reduce(summarise, by_action=by_action)
    if sums.by_unit is None:
        return sums
    by_unit = sums.by_unit.added_up()
    table = by_unit.table
    return replace(sums, by_unit=by_unit, **over_units(table, np.arange(table.shape[1])))


def checked_resamples(resamples: int, seed: int) -> int:
    """The number of resamples, once it and the seed are known to be usable."""
    check_between("resamples", resamples, 2, 1_000_000)
    check_between("seed", seed, 0, 2**63)
    return int(resamples)
