"""The answer to "is it safe to ship?": one decision, the numbers behind it, and their words."""

from __future__ import annotations

import html
import math
from dataclasses import asdict, dataclass, fields
from decimal import ROUND_CEILING
from typing import Any, Literal

from ope.errors import check_between, listing
from ope.safety.outcome import Outcome, digits, stated

TRIAL_BUDGET = 0.02  # the loss that a trial is planned for, when no budget is given
LARGEST_TRIAL = 0.5  # an even split tells two policies apart soonest
HEADLINES = {"ship": "Ship it", "reject": "Reject it", "wait": "Wait", "unusable": "Unusable"}
COLORS = {"ship": "#009E73", "reject": "#D55E00", "wait": "#E69F00", "unusable": "#767676"}
READINGS = {"passed": "met", "broken": "failed", "open": "unclear"}


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The part of a `Certificate` that is known before any row is scored."""

    baseline: str
    unit: str
    users: Literal["none", "fresh", "sticky"]
    delta: float
    looks: int | None
    tried: int
    budget: float
    expected_lift: float | None
    assumptions: str = ""
    faults: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Certificate(Setup):
    """What `certify` found. Lifts and values are means per row, request, episode or user.

    Attributes:
        candidate: The candidate's name; of several, the best one's.
        baseline: "the logger" or "the baseline".
        goal: The reward's `Outcome`.
        guardrails: An `Outcome` for each side of each guardrail.
        diagnostics: The effective sample size and the rest, as in `evaluate`'s table.
        rows: The size of the log.
        unit: What `rows` counts: "row", "request" or "episode".
        per: What the means are taken over: the `unit`, or "user".
        users: "none" if the log names no users, "fresh" if each row has its own draw, and "sticky"
            if each user keeps one action.
        delta: The error rate.
        looks: How often the question may be asked. None is any number of times.
        tried: How many candidates share the error rate.
        budget: The share of the baseline's reward that a trial may lose.
        identical: Whether the candidate and the baseline agree on every row.
        expected_lift: The gain that was planned for, if not the estimate.
        assumptions: What the result rests on that no log can show, in a sentence.
        faults: Why the log can give no guarantee, and what to mend or state.
        holds: Why the decision is to wait although the bounds alone would settle it.
        notes: The faults, and all else to know before trusting the result.
        next_step: The one thing to do next.
        hints: What else bears on a decision to wait.
        rows_needed: The size of log in which the candidate would ship four times in five.
        rows_needed_in_trial: The same, in a trial that gives it the share `trial_share`.
        candidates: Each one's own certificate, if several were given.

    >>> import ope
    >>> log = ope.Simulator.from_rates([0.10, 0.11]).log(2000, seed=1)
    >>> result = ope.certify(log, ope.Fixed({1: 1}))
    >>> result.decision, result.alpha, result.share(0.02) > 0.02
    ('wait', 0.0, True)
    """

    candidate: str
    goal: Outcome
    guardrails: tuple[Outcome, ...]
    diagnostics: dict[str, Any]
    rows: int
    per: str
    identical: bool
    next_step: str = ""
    rows_needed: int | None = None
    trial_share: float | None = None
    rows_needed_in_trial: int | None = None
    candidates: tuple[Certificate, ...] = ()

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """The goal, then the guardrails."""
        return self.goal, *self.guardrails

    @property
    def decision(self) -> Literal["ship", "reject", "wait", "unusable"]:
        """Ship if the goal and every guardrail pass, reject if any is broken, and otherwise wait.

        It is "unusable" if there are `faults`, and "wait" if there are `holds`.
        """
        statuses = {outcome.status for outcome in self.outcomes}
        if self.faults or self.holds:
            return "unusable" if self.faults else "wait"
        return "ship" if statuses == {"passed"} else "reject" if "broken" in statuses else "wait"

    @property
    def certified(self) -> bool:
        """Whether the decision is to ship."""
        return self.decision == "ship"

    def share(self, budget: float) -> float:
        """The share of the traffic that the candidate can take and still keep every guardrail.

        Args:
            budget: The share of the goal that may be lost. The margin counts if it is larger.

        Returns:
            All of the traffic to ship, at most half for a trial while waiting, and otherwise none.

        Raises:
            InputError: If the budget isn't from 0 to 1.
        """
        check_between("budget", budget, 0, 1)
        if self.decision != "wait" or self.holds:
            return float(self.certified)
        shares = (guardrail.share(guardrail.margin) for guardrail in self.guardrails)
        return min(LARGEST_TRIAL, self.goal.share(max(budget, self.goal.margin)), *shares)

    @property
    def alpha(self) -> float:
        """The share of traffic that keeps the loss within `budget`."""
        return self.share(self.budget)

    @property
    def relative_lift(self) -> float:
        """The lift as a share of the baseline's estimated value; NaN if that means nothing."""
        return self.goal.relative(self.lift)

    @property
    def lower_bound(self) -> float:
        """The true lift is at least this; NaN if the log can give no guarantee."""
        return -math.inf if self.goal.lower_is_better and not self.faults else self.goal.bound

    @property
    def upper_bound(self) -> float:
        """The true lift is at most this. It is finite only where lower is better."""
        return self.goal.bound if self.goal.lower_is_better or self.faults else math.inf

    lift = property(lambda self: self.goal.lift, doc="The goal's estimated change.")
    interval = property(lambda self: self.goal.interval, doc="The goal's approximate interval.")
    baseline_value = property(lambda self: self.goal.baseline_value)
    baseline_lower_bound = property(lambda self: self.goal.baseline_lower_bound)
    reward_range = property(lambda self: self.goal.range)
    method = property(lambda self: "betting" if self.looks is None else "gaffke")

    @property
    def confidence(self) -> str:
        """One minus the error rate, as a percentage that is rounded down."""
        return stated(1 - float(digits(self.delta, 3, ROUND_CEILING)))

    @property
    def verdict(self) -> str:
        """The result in one sentence. Bounds are rounded to the safe side."""
        who = repr(self.candidate) if self.candidate != "candidate" else "the candidate"
        who += f" (one of {self.tried:,} tried)" if self.tried > 1 else ""
        goal, status = self.goal, "broken" if self.decision == "reject" else "open"
        names = dict.fromkeys(each.name for each in self.guardrails if each.status == status)
        guardrails = f"the guardrail{'s' * (len(names) > 1)} on {listing(names)}"
        claim = f"{self.confidence} confidence, {who} {goal.against(self.baseline)}"
        if self.certified:
            kept = ", and keeps every guardrail" if self.guardrails else ""
            return f"Certified: with {claim}{kept}; {goal.estimated(self.per)}."
        if self.faults:
            claim = f"this log can give no guarantee for {who}"
        elif self.holds:
            claim = f"a check of the log holds back the decision on {who}"
        elif self.identical:
            claim = f"{who} acts just like {self.baseline} in every row of the log"
        elif status == "broken":
            worse = f"is worse than {self.baseline}{' by more than the margin' * (goal.margin > 0)}"
            claim = f"{who} {worse if goal.broken else f'breaks {guardrails}'}"
        else:
            doubt = f", but may break {guardrails}" if goal.status == "passed" else ""
            claim = f"at {claim}{doubt}"
        return f"Not certified: {claim}; {goal.estimated(self.per)}."

    @property
    def advice(self) -> list[str]:
        """The next step, and then what else could help."""
        return [self.next_step, *self.hints]

    @property
    def basis(self) -> str:
        """The bound that was used, and which part of it is approximate."""
        bound = "an anytime-valid betting bound, which allows any number of looks"
        if self.looks:
            bound = f"Gaffke's bound, which allows {self.looks:g} look{'s' * (self.looks > 1)}"
        rough = ""
        if not all(each.exact for each in self.outcomes):
            rough = " For this kind of log the bound is approximate, and was checked by simulation."
        elif self.users == "fresh":
            rough = " It is exact for the logged requests, and approximate for new users."
        return f"This uses {self.rows:,} {self.unit}s and {bound}.{rough}"

    @property
    def table(self) -> list[tuple[str, ...]]:
        """Each outcome's name, what it must do, its estimate, its bound, and the result."""
        cells = [(o.name, o.must, o.written(o.lift), o.at_worst, o.status) for o in self.outcomes]
        return [(*row, "no guarantee" if self.faults else READINGS[it]) for *row, it in cells]

    @property
    def lines(self) -> list[str]:
        """All that the terminal shows."""
        cells = [("", "must", "estimate", "at worst", ""), *self.table]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]
        return [self.verdict, f"Decision: {self.decision}.", *table, *self._sentences]

    def to_dict(self) -> dict[str, Any]:
        """Every field and property as plain data. `traffic` is another name for `alpha`."""
        names = [name for name, it in vars(Certificate).items() if isinstance(it, property)]
        names = [n for n in names if n[0] != "_" and n not in ("outcomes", "table", "lines")]
        found = {name: getattr(self, name) for name in (*names, *(f.name for f in fields(self)))}
        goal, *guardrails = (asdict(each) | {"status": each.status} for each in self.outcomes)
        found |= {"goal": goal, "guardrails": guardrails, "traffic": self.alpha}
        return found | {"candidates": [each.to_dict() for each in self.candidates]}

    @property
    def _sentences(self) -> list[str]:
        """The advice, then the notes. The fault to mend is among both, and is said once."""
        basis = [self.basis, self.assumptions] if self.alpha > 0 else [self.basis]
        return list(dict.fromkeys([*self.advice, *self.notes, *([] if self.faults else basis)]))

    def __repr__(self) -> str:
        return "\n".join(self.lines)

    def _repr_html_(self) -> str:
        style = f"border-left:4px solid {COLORS[self.decision]};"
        style += "padding:.4em .9em;margin:.4em 0;background:#8881;overflow-wrap:anywhere"
        row = "{} must {}: the estimated change is {}, and at worst it is {} ({}).".format
        lines = [*(row(*cells) for cells in self.table if self.guardrails), *self._sentences]
        items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
        body = f"<b>{HEADLINES[self.decision]}.</b> {html.escape(self.verdict)}"
        body += f'<ul style="margin:.4em 0">{items}</ul>'
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'

    def __bool__(self) -> bool:
        return self.certified
