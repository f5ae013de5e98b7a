"""A finding in one sentence, and what it rests on."""

from dataclasses import replace
from decimal import ROUND_CEILING

from ope.errors import listing
from ope.safety import amounts
from ope.safety.finding import Finding

PLAIN_NAMES = {"the logger": "today's policy"}


def in_plain_words(result: Finding) -> Finding:
    """The same finding, with its baseline called what a launch meeting would call it."""
    return replace(result, baseline=PLAIN_NAMES.get(result.baseline, result.baseline))


def verdict(result: Finding) -> str:
    """The result in one sentence."""
    who = repr(result.candidate) if result.candidate != "candidate" else "the candidate"
    who += f" (the best of {result.tried:,})" if result.tried > 1 else ""
    estimate, sure = _estimate(result), f"{confidence(result)} confidence"
    if result.decision == "unusable":
        return f"Not certified: this log can give no guarantee for {who}; {estimate}."
    if result.decision == "ship":
        kept = ", and keeps every guardrail" if result.guardrails else ""
        return f"Certified: with {sure}, {who} {_at_worst(result)}{kept}; {estimate}."
    if result.identical:
        return f"Not certified: {who} acts just like {result.baseline} in every row of the log."
    if result.decision == "reject":
        return f"Not certified: {who} {harm(result)}; {estimate}."
    if result.goal.status == "passed":
        doubt = f"but may break {guardrails_on(result, 'open')}"
        return f"Not certified: at {sure}, {who} {_at_worst(result)}, {doubt}; {estimate}."
    return f"Not certified: at {sure}, {who} {_at_worst(result)}; {estimate}."


def basis(result: Finding) -> str:
    """What the bound rests on, and which part of it is approximate."""
    bound = "a betting bound" if result.looks is None else "Gaffke's bound"
    looks = "any number of looks" if result.looks is None else f"up to {result.looks:g} looks"
    line = f"{result.rows:,} {result.unit}s, {bound}, valid for "
    line += "one look." if result.looks == 1 else f"{looks}."
    if result.users == "sticky":
        return f"{line} It is approximate, since actions stick to users."
    if result.users == "fresh":
        line += " Carrying it over from these users to others is approximate."
    if approximate := dict.fromkeys(each.name for each in result.outcomes if not each.exact):
        line += f" For {listing(approximate)} it is approximate"
        costs = any(each.lower_is_better and not each.exact for each in result.outcomes)
        line += (
            ", and assumes that the logger could take all the candidate's actions."
            if costs
            else "."
        )
    return line


def confidence(result: Finding) -> str:
    """One minus the error rate, which is rounded up."""
    return amounts.stated(1 - float(amounts.digits(result.delta, 3, ROUND_CEILING)))


def harm(result: Finding) -> str:
    """What a rejected candidate is shown to do."""
    if result.goal.status != "broken":
        return f"breaks {guardrails_on(result, 'broken')}"
    beyond = " by more than the margin" if result.goal.margin else ""
    return f"is worse than {result.baseline}{beyond}"


def guardrails_on(result: Finding, status: str) -> str:
    """The guardrails that have this status."""
    names = dict.fromkeys(each.name for each in result.guardrails if each.status == status)
    return f"the guardrail{'s' * (len(names) > 1)} on {listing(names)}"


def _at_worst(result: Finding) -> str:
    """What the bound on the goal says of the candidate."""
    goal = result.goal
    share = amounts.worst_percent(goal)
    size = amounts.worst_amount(goal) + (f" ({share})" if share else "")
    if goal.worst_loss < 0:
        return f"beats {result.baseline} by at least {size}"
    if goal.status == "passed":
        margin = amounts.stated(goal.margin)
        return f"is worse than {result.baseline} by at most {size}, within the margin of {margin}"
    if share and not goal.lower_is_better and goal.worst_loss >= goal.baseline_value:
        return f"could lose all that {result.baseline} earns"
    return f"could be worse than {result.baseline} by up to {size}"


def _estimate(result: Finding) -> str:
    goal = result.goal
    lift = amounts.signed(amounts.digits(goal.lift), goal.lift)
    beside = f"{amounts.change(goal, goal.lift)} on" if amounts.in_percent(goal) else "from"
    what = "change" if goal.lower_is_better else "lift"
    today = amounts.digits(goal.baseline_value)
    return f"the estimated {what} is {lift} per {result.unit} ({beside} {today})"
