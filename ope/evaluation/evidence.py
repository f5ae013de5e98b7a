"""Evidence: a histogram of scores with all that a bound on their mean needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, sqrt
from typing import Any

from ope.core.bounds import betting, gaffke
from ope.core.sums import Histogram
from ope.data.tally import Sums

FEWEST_USERS = 5  # fewer say nothing of any other user


@dataclass(frozen=True)
class Evidence:
    """Scores, the lowest that one could be, and an allowance for unsupported actions."""

    scores: Histogram
    floor: float
    allowance: float = 0.0
    depth: float = 1.0  # rows may fall to this many times `floor`, which stakes are measured by

    @classmethod
    def of_users(cls, sums: Sums[Any], key: Hashable, sign: int, mirror: float) -> list[Evidence]:
        """A column's totals by user times `sign`, if rows belong to users.

        Totals have no true floor. The worst user not yet seen is taken to move the mean down as
        far as any has, or by `mirror` times as far as any has moved it up.
        """
        if sums.by_unit is None:
            return []
        scores = sums.unit_histogram(key).moved(sign)
        influence = scores.mean - scores.average
        worst = max(-influence.min(), mirror * influence.max())
        return [cls(scores, scores.average - worst if sums.units >= FEWEST_USERS else -1e30)]

    def lower(self, level: float, *, anytime: bool = False) -> float:
        """A number that exceeds the true mean with probability at most `level`."""
        scores, count = self.scores.at_edges(self.depth * self.floor)
        if anytime:
            return float(betting(scores, count, self.floor, level, self.depth) - self.allowance)
        return float(gaffke(scores, count, self.depth * self.floor, level) - self.allowance)

    def recentred(self, mean: float, scale: float) -> Evidence:
        """The same evidence, spread out by `scale` about a new mean."""
        moved = self.scores.moved(scale, mean - scale * self.scores.average)
        return replace(self, scores=moved, floor=min(self.floor, moved.mean.min() / self.depth))

    def grown(self, factor: float, spread: float = 1) -> Evidence:
        """The evidence from this many times the rows, if they were so much more spread out."""
        mean, scores = self.scores.average, replace(self.scores, count=self.scores.count * factor)
        floor = mean + spread * (self.floor - mean)
        return replace(self, scores=scores, floor=floor).recentred(mean, spread)


@dataclass(frozen=True)
class LowerBound:
    """The best bound by rows or, if it is lower, the bound across users."""

    by_rows: Sequence[tuple[Evidence, float]]  # scores, and their parts of the level
    by_users: Sequence[Evidence]
    level: float
    anytime: bool

    @cached_property
    def value(self) -> float:
        rows = (e.lower(self.level * part, anytime=self.anytime) for e, part in self.by_rows)
        users = (e.lower(self.level, anytime=self.anytime) for e in self.by_users)
        return min([max(rows, default=inf), *users])

    @property
    def errors(self) -> tuple[float, float]:
        """The standard error if rows were independent, and that which users' totals show."""
        rows = min((e.scores.standard_error for e, _ in self.by_rows), default=0)
        return rows, max([rows, *(e.scores.standard_error for e in self.by_users)])

    def grown(self, factor: float) -> LowerBound:
        """The bound from this many times the rows. A longer log has heavier users, so the more of
        the noise that one user makes today, the more slowly it is taken to shrink."""
        users = []
        for each in self.by_users:
            squares = (each.scores.mean - each.scores.average) ** 2
            largest = squares.max() / max(each.scores.count @ squares, 1e-300)
            part = min(largest, 1 - (self.errors[0] / max(self.errors[1], 1e-300)) ** 2)
            users.append(each.grown(factor, min(max(factor ** (part / 2), 1), 2)))
        return replace(self.changed(lambda rows: rows.grown(factor)), by_users=users)

    def changed(self, change: Callable[[Evidence], Evidence]) -> LowerBound:
        """The bound that other evidence would give."""
        by_rows = [(change(rows), part) for rows, part in self.by_rows]
        return replace(self, by_rows=by_rows, by_users=list(map(change, self.by_users)))


def z_score(sums: Sums[Any], *keys: Hashable) -> float:
    """The sum of some scores' means in standard errors, clustered by user; 0 if they are absent."""
    if not all(key in sums.columns for key in keys):
        return 0.0
    return sum(map(sums.mean, keys)) / sqrt(max(sums.covariances(keys).sum(), 1e-24))


def lower(
    sums: Sums[Any],
    key: Hashable,
    floor: float | None,
    level: float,
    *,
    sign: int = 1,
    anytime: bool = False,
    mirror: float = 0.5,
) -> float:
    """A lower bound on a column's mean, times `sign`: the lower of those by rows and by users.

    `floor` is the worst row that is not yet seen. Without one, only the users count.
    """
    found = Evidence.of_users(sums, key, sign, mirror)
    if floor is not None:
        scores = sums.histogram(key).moved(sign)
        found.append(Evidence(scores, min(floor * sums.heaviest_row, scores.mean.min())))
    return min((evidence.lower(level, anytime=anytime) for evidence in found), default=inf)
