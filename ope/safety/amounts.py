"""Numbers as every output writes them. A guarantee is rounded to the safe side."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from ope.safety.outcome import Outcome

UNKNOWN = "unknown"


def digits(value: float, count: int = 3, rounding: str = ROUND_HALF_EVEN) -> str:
    """A few significant digits, without an exponent.

    >>> digits(0.00012345), digits(123456, 2), digits(0.1239, rounding=ROUND_FLOOR)
    ('0.000123', '120,000', '0.123')
    """
    if not math.isfinite(value):
        return UNKNOWN
    rounded = Context(count, rounding).plus(Decimal(f"{value:.12g}"))
    return f"{rounded.normalize():,f}"


def percent(share: float, rounding: str = ROUND_HALF_EVEN) -> str:
    """A share to two digits, or three from 100%."""
    return digits(100 * share, 2 if abs(share) < 1 else 3, rounding) + "%"


def stated(share: float) -> str:
    """A share that the user chose, with all its digits."""
    return digits(100 * share, 10) + "%"


def signed(text: str, value: float) -> str:
    """A number's text, with a plus if it is above zero."""
    return f"+{text}" if value > 0 else text


def in_percent(outcome: Outcome) -> bool:
    """Whether a percentage of the baseline's value means anything."""
    return not math.isnan(outcome.relative(1))


def change(outcome: Outcome, value: float) -> str:
    """An estimated change: in percent, or else in the column's own units."""
    if not math.isfinite(value):
        return UNKNOWN
    return signed(percent(outcome.relative(value)) if in_percent(outcome) else digits(value), value)


def worst_amount(outcome: Outcome) -> str:
    """The size of the bound in the column's own units: the most loss, or else the least gain."""
    return digits(abs(outcome.bound), 3, ROUND_CEILING if outcome.worst_loss > 0 else ROUND_FLOOR)


def worst_percent(outcome: Outcome) -> str | None:
    """The size of the bound in percent, if it has one. It is within the margin only if passed."""
    share = outcome.relative_bound * (1 if outcome.lower_is_better else -1)  # of loss
    if not math.isfinite(share):
        return None
    if share <= 0:
        return percent(abs(share), ROUND_FLOOR)
    text = percent(share if outcome.lower_is_better else min(share, 1), ROUND_CEILING)
    rounded_past = float(text[:-1].replace(",", "")) > 100 * outcome.margin
    return stated(outcome.margin) if outcome.status == "passed" and rounded_past else text


def worst(outcome: Outcome) -> str:
    """The bound as a change, in the same form as `change`."""
    if not math.isfinite(outcome.bound):
        return UNKNOWN
    sign = "+" if outcome.bound > 0 else "-" * (outcome.bound < 0)
    return sign + (worst_percent(outcome) or worst_amount(outcome))
