"""Options, messages and data, spelled as a user of the command would type or read them."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import click

from ope.errors import InputError, Message, Option
from ope.settings import guardrails
from ope.settings.options import EVERY, PLURALS


def in_options(text: str) -> str:
    """A message with its options as flags. The rest, and so any name of the user's, stays as it is.

    >>> in_options(Message("Give ", Option("user", False), " or ", Option("looks", 1), "."))
    "Give --user '' or --looks 1."
    """
    parts = text.parts if isinstance(text, Message) else [text]
    return "".join(spelled(part) if isinstance(part, Option) else part for part in parts)


def spelled(option: Option) -> str:
    """One option, ready to paste. One that only Python has keeps Python's spelling."""
    known = EVERY.get(PLURALS.get(option.name, option.name))
    if known is None:
        return str(option)
    if option.value is not ...:
        return shlex.join(_words(known, option.value))
    return f"{known.opts[0]} {option.blank}".strip()


def as_command(settings: Mapping[str, Any]) -> str:
    """The `ope report` command that has these settings."""
    log = settings.get("log", [])
    words = ["ope", "report", *(log if isinstance(log, list) else [log])]
    for name, value in settings.items():
        words += _words(EVERY[name], value) if name in EVERY else []
    return shlex.join(words)


def _words(option: click.Option, value: Any) -> list[str]:
    """What gives an option this value on a command line."""
    flag = option.opts[0]
    if option.is_flag:
        return [flag] if value else option.secondary_opts[:1]
    values = list(value) if isinstance(value, list | tuple) else [value]
    if option.nargs > 1:
        return [flag, *map(str, values)]
    return [word for each in values or [False] for word in (flag, _text(option, each))]


def _text(option: click.Option, value: Any) -> str:
    """Python says "none" with None or False, and the command with 0 or with empty text."""
    if value is None or value is False:
        return "" if option.type is click.STRING else "0" if option.type is click.INT else "none"
    if option is EVERY["guardrail"]:
        return guardrails.as_text(value)
    return pairs_as_text(value) if isinstance(value, Mapping) else str(value)


def pairs_as_text(pairs: Mapping[Any, Any]) -> str:
    """A mapping, such as each action's propensity, as one word."""
    return ",".join(f"{key}={value}" for key, value in pairs.items())


def plain(value: Any, word: Callable[[str], str] = str) -> Any:
    """Data that JSON can hold, with `word` applied to its text. NaN and infinity become None."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(each, word) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, word) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if value is None or isinstance(value, int | float):
        return value
    text = value.message if isinstance(value, InputError) else value
    return word(text if isinstance(text, str) else str(text))
