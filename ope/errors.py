"""The one exception that bad input raises, its message, and the checks of simple settings."""

from __future__ import annotations

import json
import math
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Real
from typing import Any

FENCE = secrets.token_hex(8)  # around an option in an f-string; random, so no user's text holds it


@dataclass(frozen=True)
class Option:
    """An option that a message names. Python spells it as a keyword, and the command as a flag.

    >>> print(Option("user"), Option("user", False), Option("domain", blank="COLUMN"))
    user= user=False domain=COLUMN
    """

    name: str
    value: Any = ...  # the value to give it, if there is one to suggest
    blank: str = ""  # or else what the user must fill in, as the command's help calls it
    python: str = ""  # Python's spelling, where that isn't name=value

    def __str__(self) -> str:
        value = self.blank if self.value is ... else repr(self.value)
        return self.python or f"{self.name}={value}"

    def __format__(self, _: str) -> str:
        """In an f-string, an option keeps its fields for the `Message` that is made from it."""
        fields = {name: value for name, value in vars(self).items() if value is not ...}
        return FENCE + json.dumps(fields | {"python": str(self)}) + FENCE


class Message(str):
    """Text in Python's words, with its options as fields for the command to spell its own way.

    >>> advice = Message(f"If it isn't the user, give {Option('user', False)}.")
    >>> advice, advice.parts[1].name
    ("If it isn't the user, give user=False.", 'user')
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Message:
        pieces = tuple(piece for part in parts for piece in _pieces(part))
        message = super().__new__(cls, "".join(map(str, pieces)))
        message.parts = pieces
        return message


def _pieces(part: str | Option) -> Iterable[str | Option]:
    if isinstance(part, Message):
        return part.parts
    pieces = enumerate(format(part).split(FENCE))
    return (Option(**json.loads(text)) if k % 2 else text for k, text in pieces)


class InputError(ValueError):
    """A log, candidate or setting that can't be used. The message says what to change."""

    def __init__(self, *parts: str | Option) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)

    @property
    def option(self) -> str | None:
        """The name of the first option that the message points to."""
        return next((part.name for part in self.message.parts if isinstance(part, Option)), None)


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
    """Refuse a setting outside a range; `ends` says whether the limits themselves may be used.

    `name` is the option's keyword, or a phrase for a setting that has none.
    """
    number = float(value) if isinstance(value, Real) else float("nan")
    if not (low <= number <= high if ends else low < number < high):
        span = f"from {low:g} to {high:g}" if ends else f"above {low:g} and below {high:g}"
        what = Option(name, python=name) if name.isidentifier() else name
        raise InputError(what, f" must be a number {span}, not {value!r}.")


def checked_range(what: str | Option, given: Any) -> tuple[float, float]:
    """The two ends of a range, once they are known to be finite numbers in order."""
    with suppress(TypeError, ValueError):
        low, high = map(float, given)
        if -math.inf < low < high < math.inf and not isinstance(given, str):
            return low, high
    raise InputError(what, f" needs two numbers, the lower one first, not {given!r}.")
