"""Between the command's words and the library's values, in both directions.

A value with parts is one word. `a=0.9,b=0.1` is a mapping, and keywords follow a name after colons,
as in the guardrail `delay:rise=5%:cap=200` and the policy `softmax:score:temperature=1`.
"""

from __future__ import annotations

import inspect
import math
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import click

import ope
from ope.errors import InputError, Message, Option
from ope.settings.options import EVERY, PLURALS, numbers, share

SCORED = {"greedy": "epsilon", "softmax": "temperature"}  # policies on scores, and their keyword
LIMITS = {"fall": share, "rise": share, "cap": numbers}
LIMITS |= {"range": lambda text: tuple(map(float, text.split(",")))}
CLUSTERS = ("auto", "mean_reward", "all", "target")

# From words to values


def many(value: Any) -> list[Any]:
    """The values of a setting that may be repeated."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def keywords_for(function: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a function has a keyword for, in the form that it takes them.

    >>> keywords_for(ope.certify, {"looks": 0, "delta": 0.1, "action": "item"})
    {'delta': 0.1, 'looks': None}
    """
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and PLURALS.get(name, name) in settings:
            value = settings[PLURALS.get(name, name)]
            found[name] = FORMS[name](value) if name in FORMS else value
    return found


def guardrail(text: str) -> ope.Guardrail:
    """The guardrail that a word describes.

    >>> guardrail("shop:refund:rise=5%:range=0,200")
    Guardrail(column='shop:refund', fall=None, rise=0.05, range=(0.0, 200.0)...)
    """
    column, limits = _with_keywords(text, LIMITS)
    if not limits.keys() & {"fall", "rise"}:
        raise InputError(
            f"{text!r} isn't a guardrail. Give a column and the change that you would tolerate: "
            f"{Option('guardrails', ['COLUMN:fall=0.01'])}. If it isn't 0 or 1, add its range or a "
            "cap, as :range=0,200 or :cap=200."
        )
    return ope.Guardrail(column, **limits)


def policy(text: str, settings: Mapping[str, Any]) -> tuple[Any, list[str]]:
    """The policy that a word describes, and the columns or patterns that it reads.

    A policy on scores that takes from `settings` each keyword that the word doesn't give.
    """
    kind, _, rest = text.partition(":")
    if not (rest and kind in SCORED):
        return text, [text]
    make: Any = ope.Greedy if kind == "greedy" else ope.Softmax
    name, own = _with_keywords(rest, {SCORED[kind]: float})
    scores, options = _mapping(name), keywords_for(make, settings) | own
    if kind == "softmax" and "temperature" not in options:
        how = Option("temperature", blank="X") if kind in settings else "its own :temperature=X"
        why = "the gap in scores that makes one item e times as likely as another"
        raise InputError(f"{text!r} needs {how}: {why}.")
    return make(scores, **options), [scores] if isinstance(scores, str) else list(scores)


def _with_keywords(text: str, readers: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A name, which may hold a colon, and the keywords that follow it."""
    name, found = text, {}
    while match := re.fullmatch(rf"(.+): *({'|'.join(readers)}) *=([^:]*)", name):
        if match[2] in found:
            raise InputError(f"{text!r} gives its {match[2]} twice.")
        try:
            name, found[match[2]] = match[1], readers[match[2]](match[3].strip())
        except ValueError as error:
            raise InputError(f"Can't read the {match[2]} in {text!r}: {error}") from None
    return name, found


def _mapping(text: Any) -> Any:
    """NAME=NUMBER,NAME=NUMBER as a mapping, such as each action's probability. Other text stays."""
    pairs = [pair.rpartition("=")[::2] for pair in str(text).split(",")]
    if pairs[1:] and all(name and re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", x) for name, x in pairs):
        return {name.strip(): float(x) for name, x in pairs}
    return text


def _loggers(texts: Any) -> str | dict[str, str]:
    """DOMAIN=COLUMN for each logger, or one word or pattern for them all."""
    loggers = many(texts)
    if all("=" in text for text in loggers):
        return dict(text.split("=", 1) for text in loggers)
    if len(loggers) > 1:
        raise InputError(f"Give each of {Option('loggers')} in the form DOMAIN=COLUMN.")
    return str(loggers[0])


def _names(texts: Any) -> Any:
    """One name, several, or False for the empty text that says "none"."""
    names = [text for text in many(texts) if text not in ("", False)]
    return names if names[1:] else names[0] if names else False


def _with_commas(texts: Any) -> list[str]:
    return [name.strip() for text in many(texts) for name in text.split(",")]


FORMS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["time", "position", "user", "available", "weight", "event_time"], _names),
    "window": lambda text: False if text == "" else text,
    "propensity": _mapping,
    "examination": many,
    "cap": lambda ends: tuple(ends) if isinstance(ends, list) else ends,
    "guardrails": lambda texts: [guardrail(text) for text in many(texts)],
    "loggers": _loggers,
    "estimators": _with_commas,
    "cluster": lambda text: text if text in CLUSTERS else _with_commas(text),
    "interval": lambda text: None if text == "none" else text,
    "looks": lambda count: count or None,
}

# From values to words


def as_word(name: str, value: Any) -> str:
    """One value of a setting as text, be it a number, a mapping or a guardrail."""
    value = asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
    if not isinstance(value, Mapping):
        return ",".join(map(str, many(value)))
    pairs = {key: f"{key}={as_word('', each)}" for key, each in value.items() if each is not None}
    if name != "guardrail":
        return ",".join(pairs.values())
    return ":".join([str(value.get("column", "")), *(pairs[k] for k in pairs if k != "column")])


def in_options(text: str) -> str:
    """A message with its options as flags. The rest, and so any name of the user's, stays as it is.

    >>> in_options(Message("Give ", Option("user", False), " or ", Option("looks", 1), "."))
    "Give --user '' or --looks 1."
    """
    parts = text.parts if isinstance(text, Message) else [text]
    return "".join(spelled(part) if isinstance(part, Option) else part for part in parts)


def spelled(option: Option) -> str:
    """One option, ready to paste. One that only Python has keeps Python's spelling."""
    if (name := PLURALS.get(option.name, option.name)) not in EVERY:
        return str(option)
    if option.value is not ...:
        return shlex.join(_words(name, option.value))
    return f"{EVERY[name].opts[0]} {option.blank}".strip()


def as_command(settings: Mapping[str, Any]) -> str:
    """The `ope report` command that has these settings."""
    words = [word for name in settings if name in EVERY for word in _words(name, settings[name])]
    return shlex.join(["ope", "report", *many(settings.get("log")), *words])


def _words(name: str, value: Any) -> list[str]:
    """What gives an option this value on a command line."""
    option = EVERY[name]
    if option.is_flag:
        return option.opts if value else option.secondary_opts
    # Python says "none" with None, False or an empty list, and the command with one of these.
    none = "" if option.type is click.STRING else "0" if option.type is click.INT else "none"
    texts = [as_word(name, each) for each in many(value) if each is not False] or [none]
    if option.multiple:
        return [word for text in texts for word in (*option.opts, text)]
    return [*option.opts, *texts]


def plain(value: Any, word: Callable[[str], str] = str) -> Any:
    """Data that JSON can hold, with `word` applied to its text. NaN and infinity become None."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(each, word) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, word) for each in value]
    if value is None or isinstance(value, int | float):
        return None if isinstance(value, float) and not math.isfinite(value) else value
    text = value.message if isinstance(value, InputError) else value
    return word(text if isinstance(text, str) else str(text))
