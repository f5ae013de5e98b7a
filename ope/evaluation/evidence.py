"""Evidence: a histogram of scores with all that a bound on their mean needs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

from ope.core.bounds import betting, gaffke
from ope.core.histogram import Histogram
from ope.data.tally import Sums

FEWEST_USERS = 5  # fewer say nothing of any other user


@dataclass(frozen=True)
class Evidence:
    """Scores, the lowest that one could be, and a charge for actions out of their reach."""

    scores: Histogram
    floor: float
    charge: float = 0.0
    depth: float = 1.0  # rows may fall to this many times `floor`, which stakes are measured by

    @classmethod
    def of_rows(
        cls, sums: Sums[Any], key: Hashable, floor: float, *, sign: int = 1, charge: float = 0.0
    ) -> Evidence:
        """A column's rows times `sign`, and the worst row that is not yet seen."""
        scores = sums.histogram(key).moved(sign)
        return cls(scores, min(floor * sums.heaviest_row, scores.mean.min()), charge)

    @classmethod
    def of_users(
        cls,
        sums: Sums[Any],
        key: Hashable,
        *,
        sign: int = 1,
        charge: float = 0.0,
        mirror: float = 0.5,
    ) -> list[Evidence]:
        """A column's totals by user, if rows belong to users.

        Totals have no true floor. The worst user not yet seen is taken to pull the mean down as
        far as any has, or by `mirror` times as far as any has pulled it up.
        """
        if sums.by_unit is None:
            return []
        scores = sums.unit_histogram(key).moved(sign)
        pulls = scores.mean - scores.average
        worst = max(-pulls.min(), mirror * pulls.max()) if sums.units >= FEWEST_USERS else 1e30
        return [cls(scores, scores.average - worst, charge)]

    def lower(self, level: float, *, anytime: bool = False) -> float:
        """A number that exceeds the true mean with probability at most `level`."""
        scores, count = self.scores.at_edges(self.depth * self.floor)
        if anytime:
            return float(betting(scores, count, self.floor, level, self.depth) - self.charge)
        return float(gaffke(scores, count, self.depth * self.floor, level) - self.charge)

    def normal_lower(self, level: float) -> float:
        """The usual normal bound, which promises nothing."""
        reach = -NormalDist().inv_cdf(level) * self.scores.standard_error
        return float(self.scores.average - reach - self.charge)

    def deepened(self, factor: float) -> Evidence:
        """The same scores, with a floor this many times as far below their mean."""
        mean = self.scores.average
        return replace(self, floor=mean + factor * (self.floor - mean))

    def grown(self, factor: float) -> Evidence:
        """The evidence from this many times the rows."""
        return replace(self, scores=replace(self.scores, count=self.scores.count * factor))


def lower(
    sums: Sums[Any],
    key: Hashable,
    floor: float,
    level: float,
    *,
    sign: int = 1,
    anytime: bool = False,
    mirror: float = 0.5,
) -> float:
    """A lower bound on a column's mean, times `sign`: the lower of those by rows and by users."""
    both = [
        Evidence.of_rows(sums, key, floor, sign=sign),
        *Evidence.of_users(sums, key, sign=sign, mirror=mirror),
    ]
    return min(evidence.lower(level, anytime=anytime) for evidence in both)
