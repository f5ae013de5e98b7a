"""The library's messages, notes and settings, as a user of the command reads them."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING, Any

from ope.settings.options import ACROSS, BY_NAME

if TYPE_CHECKING:
    import pandas as pd

NAMES = "|".join([*BY_NAME, *(str(o.name) for o in ACROSS["Domains"]), "estimators", "out"])
QUOTED = r"(?<!\w)'[^']*'"
KEYWORD = rf"""(?<![\w/\\.-])(?P<name>{NAMES})=(?P<value>"[^"]*"|'[^']*'|\w+)?(?![\w/\\])"""
PHRASES = {
    r"ope\.Chooses.* in Python, (.*) in the command": r"\1",
    r"ope\.Chooses\(.*?\)": "--chooses",
    r"ope\.Probability\(.*?\)": "--probability",
    r"reward_range=\(low, high\)": "--reward-range LOW HIGH",
    rf"^({NAMES})(?= must be | goes with )": r"\1=",
}


def in_options(message: str) -> str:
    """A library message, with Python's keywords spelled as options. Quoted names stay as typed."""
    for phrase, replacement in PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return re.sub(f"{QUOTED}|{KEYWORD}", _respelled, message)


def _respelled(match: re.Match[str]) -> str:
    if not match["name"]:
        return match[0]
    name, value = match["name"].replace("estimators", "estimator"), match["value"] or "True"
    if value in ("True", "False"):
        return _option(name, on=value == "True")
    return f"{_option(name)} " + ("0" if value == "None" else value.strip("'\""))


def as_command(settings: dict[str, Any]) -> str:
    """The `ope report` command that has these settings."""
    log = settings.get("log", [])
    words = ["ope", "report", *(log if isinstance(log, list) else [log])]
    for name, value in settings.items():
        if isinstance(value, bool) and name in BY_NAME and BY_NAME[name].is_flag:
            if value or BY_NAME[name].secondary_opts:
                words.append(_option(name, on=value))
        elif name == "reward_range":
            words += [_option(name), *value]
        elif name != "log":
            for each in value if isinstance(value, list) and value else [value]:
                words += [_option(name), "" if each is False or each == [] else each]
    return shlex.join(map(str, words))


def _option(name: str, *, on: bool = True) -> str:
    return f"--{'' if on else 'no-'}{name.replace('_', '-')}"


def notes(table: pd.DataFrame) -> list[str]:
    """Each sentence of `evaluate`'s notes once, after the names of those that it is about."""
    usual = table["covers"].isin(["policy value", ""])
    covers = ("The interval is for the " + table["covers"] + ". ").mask(usual, "")
    sentences = (covers + table["note"]).str.strip().str.split(r"(?<=\.) (?=[A-Z\d])")
    rows, lines = table.assign(note=sentences).explode("note"), []
    for note, about in rows[rows["note"] != ""].groupby("note", sort=False):
        names = about["policy"] + " " + about["estimator"]
        for column in ("policy", "estimator"):
            if len(about) >= table[column].isin(about[column]).sum():
                names = about[column].unique()
                break
        lines.append(f"{', '.join(names)}: {note}")
    return lines
