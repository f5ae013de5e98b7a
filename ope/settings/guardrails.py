"""A guardrail as one word of a command line: COLUMN:fall=0.01, or COLUMN:rise=5%:range=0,200."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from ope.errors import InputError, Option

LIMITS = ("fall", "rise", "range")


def from_text(text: str) -> tuple[str, dict[str, Any]]:
    """The column, and the keywords of `ope.Guardrail`. A column's name may hold a colon.

    >>> from_text("shop:refund:rise=5%:range=0,200")
    ('shop:refund', {'range': (0.0, 200.0), 'rise': 0.05})
    """
    pieces, limits = text.split(":"), {}
    while pieces[1:] and "=" in pieces[-1]:
        name, _, value = (word.strip() for word in pieces.pop().partition("="))
        if name not in LIMITS or name in limits:
            raise _malformed(text)
        try:
            limits[name] = tuple(map(float, value.split(","))) if name == "range" else share(value)
        except ValueError:
            raise _malformed(text) from None
    if not limits.keys() - {"range"}:
        raise _malformed(text)
    return ":".join(pieces), limits


def as_text(guardrail: Any) -> str:
    """The word for an `ope.Guardrail`, or for a mapping with the same fields."""
    if is_dataclass(guardrail) and not isinstance(guardrail, type):
        guardrail = asdict(guardrail)
    if not isinstance(guardrail, Mapping):
        return str(guardrail)
    pieces = [str(guardrail.get("column", ""))]
    for name, value in guardrail.items():
        if name != "column" and value is not None:
            values = value if isinstance(value, list | tuple) else [value]
            pieces.append(f"{name}={','.join(map(str, values))}")
    return ":".join(pieces)


def share(given: str | float) -> float:
    """A share, written as 0.05 or as 5%."""
    text = str(given)
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _malformed(text: str) -> InputError:
    return InputError(
        f"{text!r} isn't a guardrail. Give a column and the change that you would tolerate: ",
        Option("guardrails", ["COLUMN:fall=0.01"]),
        ", or for one that isn't 0 or 1, ",
        Option("guardrails", ["COLUMN:rise=0.05:range=0,200"]),
        ".",
    )
