"""A finding in words."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from ope.safety.finding import TRIAL_BUDGET, Finding


def verdict(result: Finding) -> str:
    """The result in one sentence. Bounds are rounded to the safe side."""
    confidence = f"{100 - Decimal(_percent(result.delta, ROUND_CEILING)[:-1])}% confidence"
    who = repr(result.candidate) if result.candidate != "candidate" else "the candidate"
    who += f" (the best of {result.tried:,})" if result.tried > 1 else ""
    sign, known = "+" * (result.lift > 0), not math.isnan(_scale(result))
    estimate = f"the estimated lift is {sign}{_digits(result.lift)} per row"
    beside = f"{sign}{_percent(result.relative_lift)} on" if known else f"{result.baseline} earns"
    estimate += f" ({beside} {_digits(result.baseline_value)})"
    if math.isnan(result.goal.bound):
        return f"Not certified: this log can give no guarantee for {who}; {estimate}."
    if result.identical:
        return f"Not certified: {who} acts just like {result.baseline} in every row of the log."
    rounding, size = ROUND_FLOOR if result.certified else ROUND_CEILING, abs(result.goal.bound)
    margin = _digits(size, 3, rounding)
    margin += f" ({_percent(size / _scale(result), rounding)})" if known else ""
    if result.certified:
        claim = f"{who} beats {result.baseline} by at least {margin}"
        return f"Certified: with {confidence}, {claim}; {estimate}."
    if size >= _scale(result):
        risk = f"the log can't rule out that {who} loses all that {result.baseline} earns"
    else:
        risk = f"{who} could be worse than {result.baseline} by up to {margin}"
    start = "Not certified, narrowly" if size < 0.1 * result.lift else "Not certified"
    return f"{start}: at {confidence}, {risk}; {estimate}."


def advice(result: Finding) -> list[str]:
    """What can be done next, a sentence each."""
    lines, budget = [], f"{100 * (result.budget or TRIAL_BUDGET):g}% of {result.baseline}'s reward"
    if result.certified or result.identical:
        return []
    if result.budget and result.alpha:
        share = _percent(result.alpha, ROUND_FLOOR)
        lines.append(f"It can take {share} of the traffic and lose at most {budget}.")
    elif result.budget:
        lines.append(f"No share of the traffic is sure to lose less than {budget}.")
    if result.rows_needed is not None:
        lift = (
            f"{_digits(result.expected_lift)} per row" if result.expected_lift else "as estimated"
        )
        lines.append(
            f"If the lift is {lift}, a log of about {_digits(result.rows_needed, 2)} rows would "
            "certify it four times in five."
        )
        in_trial = result.rows_needed_in_trial
        if result.trial_share and in_trial and in_trial < 0.9 * result.rows_needed:
            lines.append(
                f"So would about {_digits(in_trial, 2)} rows logged with it on "
                f"{_percent(result.trial_share, ROUND_FLOOR)} of the traffic, which risks at "
                f"most {budget}."
            )
        if result.expected_lift is None and -result.goal.bound > result.lift:
            lines.append(
                "That estimate may be mostly noise: to plan, give the smallest lift that "
                "matters (expected_lift=)."
            )
    elif result.lift <= 0 and not result.faults:
        lines.append("The estimate shows no gain, so more rows may not help.")
    return [*lines, *result.hints]


def basis(result: Finding) -> str:
    """What the bound rests on, in a line."""
    bound = "Gaffke's bound" if result.method == "gaffke" else "a betting bound"
    looks = "any number of looks" if result.looks is None else f"up to {result.looks:g} looks"
    return f"{result.rows:,} rows, {bound}, valid for {'one look' if result.looks == 1 else looks}."


def _scale(result: Finding) -> float:
    return 1 / result.goal.relative(1)


def _digits(value: float, digits: int = 3, rounding: str = ROUND_HALF_EVEN) -> str:
    """A few significant digits, without an exponent."""
    rounded = Context(digits, rounding).plus(Decimal(f"{value:.12g}"))
    return f"{rounded.normalize():,f}"


def _percent(share: float, rounding: str = ROUND_HALF_EVEN) -> str:
    return _digits(100 * share, 2 if abs(share) < 1 else 3, rounding) + "%"
