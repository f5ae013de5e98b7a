"""The answer to "is it safe to ship?": one decision, and the numbers that it follows from."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from ope.errors import check_between
from ope.safety.outcome import Outcome

TRIAL_BUDGET = 0.02  # the loss that a suggested trial may risk, when no budget is given
LARGEST_TRIAL = 0.5  # an even split tells two policies apart soonest


@dataclass(frozen=True, repr=False)
class Finding:
    """What `certify` found, without the words for it."""

    candidate: str
    baseline: str
    goal: Outcome
    guardrails: tuple[Outcome, ...]
    faults: tuple[str, ...]  # why the log can give no guarantee, and what to mend
    notes: tuple[str, ...]
    diagnostics: dict[str, Any]
    rows: int
    unit: str  # what a row is: "row" or "episode"
    users: Literal["none", "fresh", "sticky"]  # if there are users, how their actions were drawn
    delta: float
    looks: int | None  # None: any number
    tried: int
    budget: float
    identical: bool  # the candidate and the baseline agree on every row
    expected_lift: float | None = None  # the gain that was planned for, if not the estimate
    rows_needed: int | None = None
    trial_share: float | None = None
    rows_needed_in_trial: int | None = None
    hints: tuple[str, ...] = ()  # facts that would narrow the bound, if they are true

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """The goal, then the guardrails."""
        return self.goal, *self.guardrails

    @property
    def decision(self) -> Literal["ship", "reject", "wait", "unusable"]:
        """Ship if the goal and every guardrail pass, reject if any is broken, and otherwise wait.

        It is "unusable" if the log can give no guarantee; `faults` then says what to mend.
        """
        statuses = {outcome.status for outcome in self.outcomes}
        if self.faults:
            return "unusable"
        if statuses == {"passed"}:
            return "ship"
        return "reject" if "broken" in statuses else "wait"

    @property
    def certified(self) -> bool:
        """Whether the decision is to ship."""
        return self.decision == "ship"

    def share(self, budget: float) -> float:
        """The share of traffic that loses at most `budget` of the goal and keeps every guardrail.

        The goal's margin counts instead if it is larger. The share is all of the traffic to ship,
        at most half while waiting, and otherwise none.
        """
        check_between("budget", budget, 0, 1)
        if self.decision != "wait":
            return float(self.certified)
        shares = (guardrail.share(guardrail.margin) for guardrail in self.guardrails)
        return min(LARGEST_TRIAL, self.goal.share(max(budget, self.goal.margin)), *shares)

    @property
    def alpha(self) -> float:
        """The share of traffic that keeps the loss within `budget`."""
        return self.share(self.budget)

    @property
    def lift(self) -> float:
        """The estimate of the candidate's mean reward less the baseline's."""
        return self.goal.lift

    @property
    def relative_lift(self) -> float:
        """The lift as a share of the baseline's estimated value; NaN if that means nothing."""
        return self.goal.relative(self.lift)

    @property
    def interval(self) -> tuple[float, float]:
        """An approximate two-sided interval on the lift, at confidence 1 - delta and one look."""
        return self.goal.interval

    @property
    def lower_bound(self) -> float:
        """The true lift is at least this; NaN if the log can give no guarantee."""
        return -math.inf if self.goal.lower_is_better and not self.faults else self.goal.bound

    @property
    def upper_bound(self) -> float:
        """The true lift is at most this. It is finite only where lower is better."""
        return self.goal.bound if self.goal.lower_is_better or self.faults else math.inf

    @property
    def baseline_value(self) -> float:
        return self.goal.baseline_value

    @property
    def baseline_lower_bound(self) -> float:
        return self.goal.baseline_lower_bound

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.goal.range

    @property
    def method(self) -> str:
        """The bound that was used."""
        return "betting" if self.looks is None else "gaffke"

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        derived = ["decision", "certified", "alpha", "lift", "relative_lift", "interval"]
        derived += ["lower_bound", "upper_bound", "baseline_value", "baseline_lower_bound"]
        names = [*derived, "reward_range", "method", *(field.name for field in fields(Finding))]
        goal, *guardrails = (asdict(each) | {"status": each.status} for each in self.outcomes)
        return {name: getattr(self, name) for name in names} | {
            "goal": goal,
            "guardrails": guardrails,
        }
