"""The answer to "is it safe to ship?", as numbers and as a sentence."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import Any

from ope.errors import check_between
from ope.planning import TRIAL_BUDGET


@dataclass(frozen=True, repr=False)
class Certificate:
    """What `certify` found. Lifts and values are in reward per row.

    >>> import ope
    >>> log = ope.Simulator.from_rates([0.10, 0.11]).log(2000, seed=1)
    >>> result = ope.certify(log, ope.Fixed({1: 1}))
    >>> result.certified, result.alpha, result.share(0.02) > 0.02
    (False, 0.0, True)
    """

    candidate: str
    baseline: str
    lift: float
    lower_bound: float  # NaN when the log can give no guarantee
    baseline_value: float
    baseline_lower_bound: float
    reward_range: tuple[float, float]
    budget: float
    rows: int
    method: str  # "gaffke" or "betting"
    diagnostics: dict[str, Any]
    notes: tuple[str, ...]
    delta: float = 0.05
    looks: int | None = None  # None: any number
    tried: int = 1
    rows_needed: int | None = None  # in all, for an 80% chance if the lift is as estimated
    trial_share: float | None = None  # the candidate's share of traffic in a suggested trial
    rows_needed_in_trial: int | None = None
    candidates: tuple[Certificate, ...] = field(default=())  # each one's, if several were given

    @property
    def certified(self) -> bool:
        """Whether the lift is shown to be above zero."""
        return self.lower_bound > 0

    @property
    def alpha(self) -> float:
        """The largest share of traffic that keeps the loss within `budget`."""
        return self.share(self.budget)

    def share(self, budget: float) -> float:
        """The largest share of traffic that loses at most `budget` of the baseline's reward."""
        check_between("budget", budget, 0, 1)
        if self.certified:
            return 1.0
        certain = budget if self.reward_range[0] >= 0 else 0.0  # even if it earns nothing
        if math.isnan(self.lower_bound):
            return certain
        affordable = budget * max(self.baseline_lower_bound, 0) / max(-self.lower_bound, 1e-300)
        return min(1.0, max(certain, affordable))

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        confidence = f"{100 * (1 - self.delta):g}% confidence"
        who = repr(self.candidate) if self.candidate != "candidate" else "the candidate"
        who += f", the best of {self.tried}," if self.tried > 1 else ""
        estimate = f"the estimated lift is {self.lift:+.3g} on a reward of {self.baseline_value:.3g} per row"
        if self.certified:
            return f"Certified: with {confidence}, {who} beats {self.baseline} by at least {self.lower_bound:.3g}; {estimate}."
        if math.isnan(self.lower_bound):
            return (
                f"Not certified: this log can give no guarantee for {who.rstrip(',')}; {estimate}."
            )
        return f"Not certified: at {confidence}, {who} could be worse than {self.baseline} by {abs(self.lower_bound):.3g}; {estimate}."

    @property
    def advice(self) -> list[str]:
        """What can be done next, a sentence each."""
        lines = []
        if self.budget and not self.certified:
            lines.append(
                f"It can take {self.alpha:.1%} of the traffic and lose at most {100 * self.budget:g}% of today's reward."
            )
        if self.rows_needed is not None:
            lines.append(
                f"If the lift holds, about {_round(self.rows_needed)} rows in all would certify it four times in five."
            )
        if (
            self.rows_needed_in_trial is not None
            and self.trial_share
            and self.rows_needed_in_trial < 0.95 * (self.rows_needed or 0)
        ):
            lines.append(
                f"So would about {_round(self.rows_needed_in_trial)} rows logged with it on {self.trial_share:.1%} of "
                f"the traffic, which risks at most {100 * (self.budget or TRIAL_BUDGET):g}% of the reward."
            )
        if self.lift <= 0 and self.rows_needed is None and not math.isnan(self.lower_bound):
            lines.append("The estimate is no better than the baseline, so more rows may not help.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        plain = {"certified": self.certified, "alpha": self.alpha, "verdict": self.verdict}
        plain |= {item.name: getattr(self, item.name) for item in fields(self)}
        return plain | {"advice": self.advice, "candidates": [c.to_dict() for c in self.candidates]}

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.notes, *self.advice])

    def __bool__(self) -> bool:
        return self.certified


def _round(rows: int) -> str:
    return f"{float(f'{rows:.2g}'):,.0f}"
