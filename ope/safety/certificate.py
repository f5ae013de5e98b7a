"""The answer to "is it safe to ship?", as numbers and as a sentence."""

from __future__ import annotations

import html
import math
from dataclasses import dataclass, field, fields
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from typing import Any

from ope.errors import check_between
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS
from ope.safety.planning import TRIAL_BUDGET


@dataclass(frozen=True, repr=False)
class Certificate:
    """What `certify` found. Lifts and values are in reward per row.

    Attributes:
        lift: The estimate of the candidate's value less the baseline's.
        lower_bound: The true lift is at least this; NaN if the log can give no guarantee.
        baseline_value: The baseline's estimated value, and `baseline_lower_bound` its bound.
        diagnostics: The effective sample size and the rest, as in `evaluate`'s table.
        notes: What to know before trusting the result.
        rows_needed: The size of log that would certify the lift four times in five.
        rows_needed_in_trial: The same, with the candidate on `trial_share` of the traffic.
        candidates: Each one's own certificate, if several were given.

    >>> import ope
    >>> log = ope.Simulator.from_rates([0.10, 0.11]).log(2000, seed=1)
    >>> result = ope.certify(log, ope.Fixed({1: 1}))
    >>> result.certified, result.alpha, result.share(0.02) > 0.02
    (False, 0.0, True)
    """

    candidate: str
    baseline: str
    lift: float
    lower_bound: float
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
    rows_needed: int | None = None
    trial_share: float | None = None
    rows_needed_in_trial: int | None = None
    candidates: tuple[Certificate, ...] = field(default=())
    expected_lift: float | None = None  # the lift that was planned for, if not the estimate
    identical: bool = False  # the candidate and the baseline agree on every row
    hints: tuple[str, ...] = ()  # facts that would narrow the bound, if they are true

    @property
    def certified(self) -> bool:
        """Whether the lift is shown to be above zero."""
        return bool(self.lower_bound > 0)

    @property
    def relative_lift(self) -> float:
        """The lift as a share of the baseline's estimated value; NaN if that means nothing."""
        return self.lift / self._scale

    @property
    def alpha(self) -> float:
        """The largest share of traffic that keeps the loss within `budget`."""
        return self.share(self.budget)

    def share(self, budget: float) -> float:
        """The largest share of traffic that loses at most `budget` of the baseline's reward."""
        check_between("budget", budget, 0, 1)
        if self.certified:
            return 1.0
        certain = float(budget) if self.reward_range[0] >= 0 else 0.0  # even if it earns nothing
        if math.isnan(self.lower_bound):
            return certain
        affordable = budget * max(self.baseline_lower_bound, 0) / max(-self.lower_bound, 1e-300)
        return min(1.0, max(certain, affordable))

    @property
    def verdict(self) -> str:
        """The result in one sentence. Bounds are rounded to the safe side."""
        confidence = f"{100 - Decimal(_percent(self.delta, ROUND_CEILING)[:-1])}% confidence"
        who = repr(self.candidate) if self.candidate != "candidate" else "the candidate"
        who += f" (the best of {self.tried:,})" if self.tried > 1 else ""
        sign, known = "+" * (self.lift > 0), not math.isnan(self._scale)
        estimate = f"the estimated lift is {sign}{_digits(self.lift)} per row"
        beside = f"{sign}{_percent(self.relative_lift)} on" if known else f"{self.baseline} earns"
        estimate += f" ({beside} {_digits(self.baseline_value)})"
        if math.isnan(self.lower_bound):
            return f"Not certified: this log can give no guarantee for {who}; {estimate}."
        if self.identical:
            return f"Not certified: {who} acts just like {self.baseline} in every row of the log."
        rounding, size = ROUND_FLOOR if self.certified else ROUND_CEILING, abs(self.lower_bound)
        margin = _digits(size, 3, rounding)
        margin += f" ({_percent(size / self._scale, rounding)})" if known else ""
        if self.certified:
            claim = f"{who} beats {self.baseline} by at least {margin}"
            return f"Certified: with {confidence}, {claim}; {estimate}."
        if size >= self._scale:
            risk = f"the log can't rule out that {who} loses all that {self.baseline} earns"
        else:
            risk = f"{who} could be worse than {self.baseline} by up to {margin}"
        start = "Not certified, narrowly" if size < 0.1 * self.lift else "Not certified"
        return f"{start}: at {confidence}, {risk}; {estimate}."

    @property
    def advice(self) -> list[str]:
        """What can be done next, a sentence each."""
        lines, budget = [], f"{100 * (self.budget or TRIAL_BUDGET):g}% of {self.baseline}'s reward"
        if self.certified or self.identical:
            return []
        if self.budget and self.alpha:
            share = _percent(self.alpha, ROUND_FLOOR)
            lines.append(f"It can take {share} of the traffic and lose at most {budget}.")
        elif self.budget:
            lines.append(f"No share of the traffic is sure to lose less than {budget}.")
        if self.rows_needed is not None:
            lift = (
                f"{_digits(self.expected_lift)} per row" if self.expected_lift else "as estimated"
            )
            lines.append(
                f"If the lift is {lift}, a log of about {_digits(self.rows_needed, 2)} rows would "
                "certify it four times in five."
            )
            in_trial = self.rows_needed_in_trial
            if self.trial_share and in_trial and in_trial < 0.9 * self.rows_needed:
                lines.append(
                    f"So would about {_digits(in_trial, 2)} rows logged with it on "
                    f"{_percent(self.trial_share, ROUND_FLOOR)} of the traffic, which risks at "
                    f"most {budget}."
                )
            if self.expected_lift is None and -self.lower_bound > self.lift:
                lines.append(
                    "That estimate may be mostly noise: to plan, give the smallest lift that "
                    "matters (expected_lift=)."
                )
        elif self.lift <= 0 and self._informative:
            lines.append("The estimate shows no gain, so more rows may not help.")
        return [*lines, *self.hints]

    @property
    def basis(self) -> str:
        """What the bound rests on, in a line."""
        bound = "Gaffke's bound" if self.method == "gaffke" else "a betting bound"
        looks = "any number of looks" if self.looks is None else f"up to {self.looks:g} looks"
        return f"{self.rows:,} rows, {bound}, valid for {'one look' if self.looks == 1 else looks}."

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        plain = {"certified": self.certified, "alpha": self.alpha, "verdict": self.verdict}
        plain |= {item.name: getattr(self, item.name) for item in fields(self)}
        plain |= {"relative_lift": self.relative_lift, "advice": self.advice}
        return plain | {"candidates": [each.to_dict() for each in self.candidates]}

    @property
    def _informative(self) -> bool:
        """Whether the estimate rests on rows, rather than on a few or on assuming the worst."""
        covered = not (math.isnan(self.lower_bound) or self.diagnostics["unsupported"])
        return covered and self.diagnostics["ess"] >= FEWEST_EFFECTIVE_ROWS

    @property
    def _scale(self) -> float:
        """The baseline's value, where a percentage of it makes sense."""
        return self.baseline_value if self.baseline_value > 0 <= self.reward_range[0] else math.nan

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.notes, *self.advice])

    def _repr_html_(self) -> str:
        head, _, rest = html.escape(self.verdict).partition(":")
        items = "".join(f"<li>{html.escape(line)}</li>" for line in (*self.notes, *self.advice))
        style = f"border-left:4px solid {'#009E73' if self.certified else '#E69F00'};"
        style += "padding:.4em .9em;margin:.4em 0;background:#8881;overflow-wrap:anywhere"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="{style}"><b>{head}:</b>{rest}'
            + (f'<ul style="margin:.4em 0">{items}</ul>' if items else "")
            + ("" if math.isnan(self.lower_bound) else f"<div><small>{self.basis}</small></div>")
            + "</div>"
        )

    def __bool__(self) -> bool:
        return self.certified


def _digits(value: float, digits: int = 3, rounding: str = ROUND_HALF_EVEN) -> str:
    """A few significant digits, without an exponent."""
    rounded = Context(digits, rounding).plus(Decimal(f"{value:.12g}"))
    return f"{rounded.normalize():,f}"


def _percent(share: float, rounding: str = ROUND_HALF_EVEN) -> str:
    return _digits(100 * share, 2 if abs(share) < 1 else 3, rounding) + "%"
