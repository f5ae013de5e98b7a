"""What to do next, and what the user may know that the log can't show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from math import inf, prod

import numpy as np

from ope.errors import Message, Option
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, FEWEST_REWARDS
from ope.safety.certificate import TRIAL_BUDGET, Certificate
from ope.safety.judging import Judge
from ope.safety.outcome import digits, percent, stated
from ope.safety.planning import planned
from ope.safety.requirements import Requirement


def ask(text: str, *options: Option, joiner: str = " or ") -> Message:
    """A sentence that ends with the options by which to answer it."""
    return Message(f"{text} ({joiner.join(map(format, options))}).")


def together(questions: Sequence[str]) -> Message:
    """Several questions as one message, so that one more run can settle them all."""
    return Message(*[part for each in dict.fromkeys(questions) for part in (" ", each)][1:])


ASK_OVERLAP = ask(
    "The log can't show whether the logger could take every action that the policies do "
    "(positivity). If it could, state its least such probability, or the largest possible weight",
    Option("min_propensity", blank="X"),
    Option("max_weight", blank="X"),
)


def ask_range(need: Requirement) -> Message:
    """The question about a column whose range is unknown, or far wider than its usual values."""
    blank, python = ("LOW HIGH", "cap=(low, high)") if need.seen[0] < 0 else ("X", "cap=X")
    limits = Option("reward_range", blank="LOW HIGH", python="reward_range=(low, high)")
    cap = Option("cap", blank=blank, python=python)
    options = [cap] if need.known else [limits, cap]
    if need.guardrail:
        given = asdict(need.guardrail) | {"cap": blank.replace(" ", ",")}
        given = {key: value for key, value in given.items() if value is not None}
        options = [Option("guardrails", [given], python=f"{python} in its Guardrail")]
    low, high = need.known or need.seen
    name, span = repr(need.name), f"from {low:,g} to {high:,g}"
    if need.known:
        text = f"The bound must allow for {name} anywhere {span}, far beyond its usual values."
        return ask(f"{text} Choose where it should stop counting", *options)
    text = f"A guarantee needs to know how far {name} could go: it has run {span}, but a rare row "
    return ask(f"{text}may be far beyond. State its limits, or where it stops counting", *options)


def advised(result: Certificate, judges: Sequence[Judge], adaptive: bool | None) -> Certificate:
    """The certificate with its next step and, if it is too early to tell, its plan and hints.

    Any hint that `result` has already is a smaller step that is worth trying first.
    """
    if result.decision != "wait" or result.holds or result.identical:
        return replace(result, next_step=_settled(result), hints=())
    outcomes, asked = list(result.outcomes), list(result.hints)
    for place, judge in enumerate(judges):
        if outcomes[place].status == "open" and (causes := _causes(judge)):
            outcomes[place] = replace(outcomes[place], cause=causes[0])
            if judge.estimate <= 0:  # no statement can turn a loss into a gain
                continue
            if "unknown overlap" in causes and result.unit != "request":
                asked.append(ASK_OVERLAP)
            if "range" in causes:
                asked.append(ask_range(judge.need))
    result = planned(replace(result, goal=outcomes[0], guardrails=tuple(outcomes[1:])), judges)
    step, hopeful = (together(asked), False) if asked else _while_waiting(result)
    quicker = (result.rows_needed_in_trial or inf) < 0.9 * (result.rows_needed or 0)
    hints = [_trial(result, quicker)] if hopeful and (quicker or result.alpha) else []
    if hopeful and result.rows_needed and not result.expected_lift and prod(result.interval) < 0:
        doubt = "The estimate may be mostly noise, so plan for the smallest gain that matters"
        hints.append(ask(doubt, Option("expected_lift", blank="X")))
    once = (replace(judge, anytime=False).bound.value > 0 for judge in judges)
    if not (result.looks or adaptive) and all(once):
        hints.append(_one_look(adaptive))
    return replace(result, next_step=step, hints=tuple(hints))


def _one_look(adaptive: bool | None) -> Message:
    """The hint for a candidate that would ship if it were judged only once."""
    text = "The bound allows for asking again and again. If you chose beforehand to decide once, "
    if adaptive is False:
        return ask(f"{text}on these rows, it would ship", Option("looks", 1))
    text += "on these rows, and the logger did not learn as it ran, it would ship"
    return ask(text, Option("looks", 1), Option("adaptive", False), joiner=" and ")


def _settled(result: Certificate) -> str:
    if result.faults or result.holds:
        return (*result.faults, *result.holds)[0]
    if result.certified:
        return "Switch to it, and keep logging, so that the next change can be judged too."
    if broken := [each.name for each in result.guardrails if each.broken > result.goal.broken]:
        return f"Change the candidate so that it protects {broken[0]!r}, then check again."
    return "Drop it, and try another candidate."


def _while_waiting(result: Certificate) -> tuple[str, bool]:
    """The next step, and whether this candidate is still worth pursuing."""
    found, pending = result.diagnostics, [o for o in result.outcomes if o.status == "open"]
    if result.rows_needed:
        gain = result.expected_lift and f"the gain is {digits(result.expected_lift)}"
        # If this was the only look, its rows can't be asked again.
        step = "Check a new log of" if result.looks == 1 else "Keep logging, and check again at"
        chance = f"If {gain or 'the estimates are right'}, it then ships four times in five."
        return f"{step} about {_size(result, result.rows_needed)}. {chance}", True
    if found["unsupported"] > 0.01:
        why = f"the log has no evidence on {percent(found['unsupported'])} of its choices"
        return f"Let the logger try the candidate's actions, then check again: {why}.", True
    enough = found["ess"] >= FEWEST_EFFECTIVE_ROWS and found["rewarded_rows"] >= FEWEST_REWARDS
    if enough and (never := [o.name for o in pending if o.margin and not o.baseline_value]):
        return f"Judge {never[0]!r} in another way: its mean is 0, so any share of it is 0.", False
    # A rare outcome's estimate says little while its likely range is wider than its whole value.
    known = [o for o in pending if o.range[0] < 0 or np.ptp(o.interval) <= o.baseline_value]
    if enough and (short := [each for each in known if each.gain + each.allowance <= 0]):
        what = "no gain" if short[0] is result.goal else f"too much harm to {short[0].name!r}"
        return f"Look for a better candidate: the estimate shows {what}.", False
    return "Gather a much larger log: too few rows bear on this candidate to say how large.", True


def _trial(result: Certificate, quicker: bool) -> str:
    """The share that a trial may have, and the rows that it would take."""
    goal, budget = result.goal, result.budget if result.alpha else result.budget or TRIAL_BUDGET
    text = f"a trial can have up to {percent(result.share(budget), ROUND_FLOOR)} of the traffic, "
    text += f"which {'raises' if goal.lower_is_better else 'lowers'} {goal.name!r} by at most "
    text += stated(max(budget, goal.margin))
    if result.guardrails:
        text += ", within every guardrail"
    if quicker and result.trial_share == result.share(budget):
        text += f". Such a trial would need about {_size(result, result.rows_needed_in_trial)}"
    accept = f"If you accept a small loss ({Option('budget', budget)})"
    return Message("Meanwhile" if result.alpha else accept, f", {text}.")


def _size(result: Certificate, rows: int | None) -> str:
    return f"{digits(rows or 0, 2, ROUND_CEILING)} {result.unit}s"


def _causes(judge: Judge) -> list[str]:
    """What keeps the bound far from the estimate, found by trying each statement in turn."""
    bound, gain, told = judge.bound, judge.estimate, judge.largest_weight
    if judge.allowance([each.beyond for each in judge.overlap]) > 1.5 * bound.errors[1]:
        return ["unsupported"]
    ranges = judge.range, judge.range if judge.need.binary else judge.plausible
    now, capped, stating, both = (
        gain - replace(judge, largest_weight=largest, range=ends).bound.value
        for largest in (told, told or 0)
        for ends in ranges
    )
    # A statement must ship the candidate or halve the rows. A cap changes the question, so it
    # must do more.
    if both < 0.5 * min(stating, now) and stating > gain:
        return ["unknown overlap", "range"] if both < 0.8 * capped else ["range"]
    return ["unknown overlap"] if stating < min(gain, now) or stating < 0.7 * now else []
