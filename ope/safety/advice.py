"""What to do, as it follows from the one decision: a share of the traffic, and a next step."""

from decimal import ROUND_CEILING, ROUND_FLOOR

from ope.errors import Message, Option
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, FEWEST_REWARDS
from ope.safety import amounts
from ope.safety.finding import TRIAL_BUDGET, Finding
from ope.safety.outcome import Cause, Outcome

CAUSES = {
    Cause.UNSUPPORTED: "the log seldom or never has some actions that the policies take",
    Cause.ONE_USER: "one user's rows weigh far more than any other's",
    Cause.OVERLAP: "a few rows, whose actions were unlikely, carry most of the weight",
    Cause.BASELINE: "only the baseline's probability of the logged action is known, not of each",
    Cause.RANGE: "its highest possible value is far above the usual ones",
}


def traffic(result: Finding) -> float:
    """The one share of the traffic that every output gives."""
    return result.share(result.budget or TRIAL_BUDGET)


def traffic_text(result: Finding) -> str:
    """That share, rounded down."""
    return amounts.percent(traffic(result), ROUND_FLOOR)


def traffic_terms(result: Finding) -> str:
    """What that share is safe for, in words that follow "N% of the traffic"."""
    if result.decision != "wait":
        return "from now on" if result.certified else f"and keep {result.baseline}"
    if not traffic(result):
        return "as no share is shown to be safe yet"
    if result.goal.worst_loss < 0:
        return "meanwhile, which keeps every guardrail"
    risk = amounts.stated(max(result.budget or TRIAL_BUDGET, result.goal.margin))
    moves = "raises" if result.goal.lower_is_better else "lowers"
    kept = " and keeps every guardrail" if result.guardrails else ""
    return f"meanwhile, which {moves} {result.goal.name!r} by at most {risk}{kept}"


def next_step(result: Finding) -> str:
    """The one thing to do next."""
    if result.decision == "unusable":
        return result.faults[0]
    if result.decision == "ship":
        return "Switch to it, and keep logging, so that the next change can be judged too."
    if result.decision == "reject":
        broken = next(each for each in result.outcomes if each.status == "broken")
        if broken is result.goal:
            return "Drop it, and try another candidate."
        return f"Change the candidate so that it protects {broken.name!r}, then check again."
    return _while_waiting(result)


def advice(result: Finding) -> list[str]:
    """The share, the next step, and then what else bears on a decision to wait."""
    share = "at most " * (0 < traffic(result) < 1) + traffic_text(result)
    give = f"Give it {share} of the traffic{' ' if traffic(result) else ', '}"
    return [f"{give}{traffic_terms(result)}.", next_step(result), *further_advice(result)]


def further_advice(result: Finding) -> list[str]:
    """Why a decision to wait can't be more, and what could settle it sooner."""
    if result.decision != "wait" or result.identical:
        return []
    lines = list(dict.fromkeys(_why_wide(result, each) for each in _pending(result) if each.cause))
    if _trial_is_quicker(result):
        lines.append(f"Without a trial it would take about {_size(result, result.rows_needed)}.")
    if _trial_is_next(result) and any(outcome.margin for outcome in result.outcomes):
        lines.append(
            "A trial's log is judged against the mix of the two policies, so there multiply each "
            f"tolerated fall or rise by {amounts.digits(1 - traffic(result), 3, ROUND_FLOOR)}."
        )
    if result.rows_needed and result.expected_lift is None and _mostly_noise(result.goal):
        doubt = "The rows to wait for come from an estimate that may be mostly noise. To plan for "
        option = Option("expected_lift", blank="X")
        lines.append(Message(doubt, "the smallest gain that matters, give ", option, "."))
    return [*lines, *result.hints]


def _while_waiting(result: Finding) -> str:
    if result.identical:
        return "Try another candidate: this one would change nothing."
    trial = f"Run it on {traffic_text(result)} of the traffic"
    if result.rows_needed:
        gain = result.expected_lift and f"the gain is {amounts.digits(result.expected_lift)}"
        chance = f"If {gain or 'the estimates are right'}, it then ships four times in five."
        if _trial_is_quicker(result):
            size = _size(result, result.rows_needed_in_trial)
            return f"{trial}, and check again on about {size} of that trial. {chance}"
        # If this was the only look, its rows can't be asked again.
        log = "Check a new log of" if result.looks == 1 else "Keep logging, and check again at"
        return f"{log} about {_size(result, result.rows_needed)}. {chance}"
    found = result.diagnostics
    if _has_gap(result):
        unseen = amounts.percent(found["unsupported"])
        start = trial if _trial_is_next(result) else "Let the live policy try all its actions"
        return f"{start}, then check again: the log has no evidence on {unseen} of its choices."
    if found["ess"] < FEWEST_EFFECTIVE_ROWS or found["rewarded_rows"] < FEWEST_REWARDS:
        return "Gather a much larger log: too few rows bear on this candidate to say how large."
    if never := [each for each in _pending(result) if each.margin and not each.baseline_value]:
        return (
            f"Judge {never[0].name!r} in another way: its mean is 0, so a share of it is nothing."
        )
    if adverse := [each for each in _pending(result) if _looks_short(each)]:
        what = "no gain" if adverse[0] is result.goal else f"too much harm to {adverse[0].name!r}"
        return f"Look for a better candidate: the estimate shows {what}, so more rows may not help."
    return "Gather a much larger log: the candidate is too close to its limit to say how large."


def _pending(result: Finding) -> list[Outcome]:
    return [outcome for outcome in result.outcomes if outcome.status == "open"]


def _looks_short(outcome: Outcome) -> bool:
    """Whether it would fail even if the estimate were known to be right."""
    return outcome.gain + outcome.allowance <= 0


def _mostly_noise(goal: Outcome) -> bool:
    return goal.status == "open" and goal.interval[0] < 0 < goal.interval[1]


def _has_gap(result: Finding) -> bool:
    """Whether some of the candidate's choices are beyond what more of the same rows could show."""
    return bool(result.diagnostics["unsupported"] > 0.01)


def _trial_is_next(result: Finding) -> bool:
    return _trial_is_quicker(result) or (_has_gap(result) and traffic(result) > 0)


def _trial_is_quicker(result: Finding) -> bool:
    rows, in_trial = result.rows_needed, result.rows_needed_in_trial
    return bool(
        rows and in_trial and in_trial < 0.9 * rows and result.trial_share == traffic(result)
    )


def _size(result: Finding, rows: int | None) -> str:
    return f"{amounts.digits(rows or 0, 2, ROUND_CEILING)} {result.unit}s"


def _why_wide(result: Finding, outcome: Outcome) -> str:
    assert outcome.cause
    why = f"The bound on {outcome.name!r} is wide because {CAUSES[outcome.cause]}."
    if outcome.cause is Cause.RANGE and outcome is result.goal:
        return Message(why, " To stop counting above some value, give ", Option("cap"), ".")
    return why
