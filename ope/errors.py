"""The one exception that bad input raises, and the checks that many doors share."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real


class InputError(ValueError):
    """A log, candidate or setting that can't be used. The message says what to change."""


def listing(names: Iterable[object], most: int = 40) -> str:
    """Names as they appear in a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def check_choice(kind: str, name: object, choices: Iterable[object]) -> None:
    """Refuse a name that isn't among the choices, and list them."""
    choices = list(choices)
    if name not in choices:
        close = get_close_matches(str(name), list(map(str, choices)), 1) if choices[40:] else []
        guess = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"Unknown {kind} {name!r}.{guess} Choose from {listing(choices)}.")


def check_between(name: str, value: object, low: float, high: float, *, ends: bool = True) -> None:
    """Refuse a setting outside a range; `ends` says whether the limits themselves may be used."""
    number = float(value) if isinstance(value, Real) else float("nan")
    if not (low <= number <= high if ends else low < number < high):
        span = f"from {low:g} to {high:g}" if ends else f"above {low:g} and below {high:g}"
        raise InputError(f"{name} must be a number {span}, not {value!r}.")
