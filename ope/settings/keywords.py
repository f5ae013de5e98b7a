"""From settings, which are text and numbers, to the keywords of the library's functions."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import ope
from ope.errors import InputError, Option
from ope.settings import guardrails
from ope.settings.options import PLURALS

CLUSTERS = ("auto", "mean_reward", "all", "target")


def keywords(function: Callable[..., Any]) -> list[str]:
    """The names of a function's options."""
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def keywords_for(function: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a function has a keyword for, in the form that it takes them.

    >>> keywords_for(ope.certify, {"looks": 0, "delta": 0.1, "action": "item"})
    {'delta': 0.1, 'looks': None}
    """
    found = {}
    for name in keywords(function):
        if (setting := PLURALS.get(name, name)) in settings:
            found[name] = FORMS[name](settings[setting]) if name in FORMS else settings[setting]
    return found


def many(value: Any) -> list[Any]:
    """The values of a setting that may be repeated."""
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def _or_none(text: Any) -> Any:
    return False if text == "" else text


def _column_or_shares(text: Any) -> Any:
    """ACTION=SHARE,ACTION=SHARE gives each action's probability."""
    pairs = [pair.rpartition("=")[::2] for pair in str(text).split(",")]
    if pairs[1:] and all(action and re.fullmatch(r"\d*\.?\d+", share) for action, share in pairs):
        return {action.strip(): float(share) for action, share in pairs}
    return text


def _guardrails(texts: Any) -> list[Any]:
    parsed = map(guardrails.from_text, many(texts))
    return [ope.Guardrail(column, **limits) for column, limits in parsed]


def _loggers(texts: Any) -> str | dict[str, str]:
    """DOMAIN=COLUMN for each logger, or one word or pattern for them all."""
    loggers = many(texts)
    if all("=" in text for text in loggers):
        return dict(text.split("=", 1) for text in loggers)
    if len(loggers) > 1:
        raise InputError("Give each of ", Option("loggers"), " in the form DOMAIN=COLUMN.")
    return str(loggers[0])


def _with_commas(texts: Any) -> list[str]:
    return [name.strip() for text in many(texts) for name in text.split(",")]


FORMS: dict[str, Callable[[Any], Any]] = {
    "time": _or_none,
    "position": _or_none,
    "user": _or_none,
    "available": _or_none,
    "weight": _or_none,
    "window": _or_none,
    "event_time": _or_none,
    "propensity": _column_or_shares,
    "guardrails": _guardrails,
    "loggers": _loggers,
    "estimators": _with_commas,
    "cluster": lambda text: text if text in CLUSTERS else _with_commas(text),
    "interval": lambda text: None if text == "none" else text,
    "looks": lambda count: count or None,
}
