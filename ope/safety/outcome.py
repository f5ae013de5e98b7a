"""What is known of the goal, or of one guardrail."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ope.core.lift import safe_share


class Cause(StrEnum):
    """What makes a bound much wider than the noise in the rows would."""

    UNSUPPORTED = "unsupported"  # actions that the logger never or hardly ever takes
    ONE_USER = "one user"
    OVERLAP = "thin overlap"  # a few rows carry very large weights
    BASELINE = "baseline"  # it is known only by its probability of the logged action
    RANGE = "range"  # the highest possible value is far above the usual ones


@dataclass(frozen=True)
class Outcome:
    """The change in one column's mean, in its own units and with its own sign.

    Attributes:
        name: The column.
        margin: The change for the worse that is tolerated, as a share of the baseline's value.
        lift: The estimate of the candidate's value less the baseline's.
        interval: An approximate two-sided interval on the lift, for one look.
        bound: The worst that the lift can be: its lowest or, where lower is better, its highest.
            NaN if the log can give no guarantee.
        exact: Whether the bound holds for the logged requests at any size, or is approximate.
        broken: Whether the change is shown to be worse than the margin allows.
        cause: Why the bound is wide, if there is a reason besides the number of rows.
        rows_needed: The size of log in which it would pass, if it hasn't yet.
    """

    name: str
    lower_is_better: bool
    margin: float
    range: tuple[float, float]
    baseline_value: float
    baseline_lower_bound: float
    lift: float
    interval: tuple[float, float]
    bound: float
    exact: bool
    broken: bool
    cause: Cause | None = None
    rows_needed: int | None = None
    baseline_upper_bound: float = math.inf  # found only where that value may be negative

    @property
    def gain(self) -> float:
        """The lift, with the sign that makes more of it better."""
        return -self.lift if self.lower_is_better else self.lift

    @property
    def worst_loss(self) -> float:
        """The most that the candidate can lose. It is negative if a gain is sure."""
        return self.bound if self.lower_is_better else -self.bound

    @property
    def status(self) -> Literal["passed", "broken", "open"]:
        """Shown to be good enough, shown not to be, or neither yet."""
        if self.worst_loss < self.tolerated(self.margin):
            return "passed"
        return "broken" if self.broken else "open"

    def tolerated(self, share: float) -> float:
        """A loss that is sure to be within this share of the size of the baseline's value."""
        return share * max(self.baseline_lower_bound, -self.baseline_upper_bound, 0)

    @property
    def allowance(self) -> float:
        """The loss that the margin allows, as estimated."""
        return self.margin * abs(self.baseline_value)

    def relative(self, change: float) -> float:
        """A change as a share of the baseline's estimated value; NaN if that means nothing."""
        return (
            change / self.baseline_value if self.baseline_value > 0 <= self.range[0] else math.nan
        )

    @property
    def relative_bound(self) -> float:
        """The bound as a share of the baseline's value or, for a loss, of the least it can be."""
        share, least = self.relative(self.bound), self.baseline_lower_bound
        if self.worst_loss <= 0 or math.isnan(share):
            return share
        if least > 0:
            return self.bound / least
        return math.nan if self.lower_is_better else -1.0  # no more than all of it can be lost

    def share(self, budget: float) -> float:
        """The largest share of traffic that loses at most `budget` of the baseline's value."""
        # Even a candidate that earned nothing would lose no more than its own share.
        certain = budget if self.range[0] >= 0 and not self.lower_is_better else 0.0
        return max(certain, safe_share(self.worst_loss, self.tolerated(budget)))
