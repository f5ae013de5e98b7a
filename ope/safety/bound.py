"""The bound that a launch rests on: the best one by rows, carried over to other users."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ope.evaluation.evidence import Evidence


@dataclass(frozen=True)
class Bound:
    """A lower bound on a gain: the lowest of up to three, so it is wrong only if all are."""

    by_rows: Sequence[
        tuple[Evidence, float]
    ]  # scores and their parts of the level; the best counts
    by_users: Sequence[Evidence]  # if rows belong to users
    unrounded: Sequence[Evidence]  # if nothing shows that the propensities add up to 1
    level: float
    anytime: bool

    @cached_property
    def on_rows(self) -> float:
        """The bound on the gain over the logged requests."""
        return max(rows.lower(level, anytime=self.anytime) for rows, level in self.by_rows)

    @cached_property
    def value(self) -> float:
        on_users = (users.lower(self.level, anytime=self.anytime) for users in self.by_users)
        unrounded = (rows.normal_lower(self.level) for rows in self.unrounded)
        return min([self.on_rows, *on_users, *unrounded])

    @property
    def rows_error(self) -> float:
        """The standard error that the rows would have if they were independent."""
        return min(rows.scores.standard_error for rows, _ in self.by_rows)

    @property
    def standard_error(self) -> float:
        """How much the bound moves from log to log."""
        return max([self.rows_error, *(users.scores.standard_error for users in self.by_users)])

    def changed(self, change: Callable[[Evidence], Evidence]) -> Bound:
        """The bound that other evidence would give."""
        return replace(
            self,
            by_rows=[(change(rows), level) for rows, level in self.by_rows],
            by_users=list(map(change, self.by_users)),
            unrounded=list(map(change, self.unrounded)),
        )
