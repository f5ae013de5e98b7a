"""A finding for someone who knows no statistics. The page, its index and the terminal show this."""

from __future__ import annotations

from dataclasses import dataclass

from ope.safety import advice, amounts, sentences
from ope.safety.finding import Finding
from ope.safety.outcome import Outcome

HEADLINES = {
    "ship": "Ship it",
    "reject": "Reject it",
    "wait": "Wait: too early to tell",
    "unusable": "Unusable: no answer yet",
}
READINGS = {"passed": "Met", "broken": "Failed", "open": "Unclear"}


@dataclass(frozen=True)
class Row:
    """The goal or a guardrail, in the user's own name and in percentages."""

    name: str
    role: str
    needs: str
    estimate: str
    worst: str
    status: str
    reading: str


@dataclass(frozen=True)
class Brief:
    """The decision, why, one share of the traffic, one next step, and a row for each outcome."""

    baseline: str
    decision: str
    headline: str
    reason: str
    share: str
    share_terms: str
    step: str
    rows: tuple[Row, ...]
    confidence: str

    @classmethod
    def of(cls, result: Finding) -> Brief:
        exact = result.users == "none" and all(outcome.exact for outcome in result.outcomes)
        result = sentences.in_plain_words(result)
        return cls(
            baseline=result.baseline,
            decision=result.decision,
            headline=HEADLINES[result.decision],
            reason=_reason(result),
            share=advice.traffic_text(result),
            share_terms=advice.traffic_terms(result),
            step=advice.next_step(result),
            rows=tuple(_row(result, outcome) for outcome in result.outcomes),
            confidence="about " * (not exact) + sentences.confidence(result),
        )

    def table(self) -> list[str]:
        """The rows as lines of text."""
        cells = [("", "must", "estimate", "at worst", "")]
        cells += [(r.name, r.needs, r.estimate, r.worst, r.reading.lower()) for r in self.rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def _reason(result: Finding) -> str:
    who, goal, today = repr(result.candidate), result.goal, result.baseline
    if result.decision == "unusable":
        return f"As it stands, this log can't show whether {who} is safe to ship."
    if result.decision == "reject":
        despite = f"meets the goal on {goal.name!r}, but " if goal.status == "passed" else ""
        return f"{who} {despite}{sentences.harm(result)}."
    if result.identical:
        return f"{who} acts just like {today} throughout this log."
    if goal.status != "passed":
        aim = "close enough to" if goal.margin else "better than"
        return f"The log doesn't yet show that {who} is {aim} {today} on {goal.name!r}."
    met = f"{who} {'beats' if goal.worst_loss < 0 else 'is close enough to'} {today}"
    met += f" on {goal.name!r}"
    if result.decision == "wait":
        return f"{met}, but may break {sentences.guardrails_on(result, 'open')}."
    return f"{met}, and keeps every guardrail." if result.guardrails else f"{met}."


def _row(result: Finding, outcome: Outcome) -> Row:
    better, worse = ("fall", "rise") if outcome.lower_is_better else ("rise", "fall")
    needs = f"not {worse} by over {amounts.stated(outcome.margin)}" if outcome.margin else better
    return Row(
        name=outcome.name,
        role="goal" if outcome is result.goal else "guardrail",
        needs=needs,
        estimate=amounts.change(outcome, outcome.lift),
        worst=amounts.worst(outcome),
        status=outcome.status,
        reading="No guarantee" if result.faults else READINGS[outcome.status],
    )
