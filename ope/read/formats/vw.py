"""Vowpal Wabbit's logs: text, cb_adf and dsjson. Reward is minus cost; features are `c.*`."""

import re
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

from ope.data.roles import AVAILABLE, COUNT
from ope.errors import InputError
from ope.read.formats.batch import Batch, Format
from ope.read.formats.records import flatten, from_records, json_lines
from ope.read.formats.text import numbered_lines

Record = dict[str, Any]
Lines = list[tuple[int, str]]

LABEL = r"(\d+):([^:\s|]+):([^:\s|]+)"  # action:cost:probability


def looks_like_dsjson(text: str) -> bool:
    return bool(re.search(r'(?mi)^\s*\{.*"(_label_cost|_multi|_label_ca)"', text))


def looks_like_vw(text: str) -> bool:
    line = text.partition("\n")[0]
    return bool(re.match(rf"(shared\s+|(\d+ +)*{LABEL}( +[^\s|]*)*|)\|[^|]*(\|\S[^|]*)*$", line))


def read_vw(text: Iterator[bytes], file: str, how: Format) -> Iterator[Batch]:
    first = next(text)
    lines = numbered_lines(chain([first], text))
    unlabelled = re.search(rb"(?m)^[ \t]*(shared\s[^|]*|[^:|\n]*)\|", first)
    if unlabelled or how.kind == "cb_adf":
        runs = groupby(lines, lambda line: bool(line[1]))
        parse, events = _event, (list(run) for filled, run in runs if filled)
    else:
        parse, events = _example, ([line] for line in lines if line[1])

    def records() -> Iterator[tuple[int, Record]]:
        for event in events:
            try:
                record, features = parse(event)
                yield event[0][0], record | (_features(features) if how.features else {})
            except ValueError as error:
                raise InputError(f"Can't read line {event[0][0]} of {file}: {error}.") from error

    return from_records(records(), file, how, sparse=True)


def _words(head: str) -> list[str]:
    """What stands before the first bar, less the tag: a last word that touches the bar."""
    words = head.split()
    return words[:-1] if len(words) > 1 and not head[-1].isspace() else words


def _outcome(heads: list[str]) -> tuple[int, str, Record]:
    """Which line has the label, its action number, and the outcome."""
    words = (
        (i, re.fullmatch(LABEL, word)) for i, head in enumerate(heads) for word in _words(head)
    )
    found = [(i, label.groups()) for i, label in words if label]
    if len(found) != 1:
        raise ValueError(f"an event needs one action:cost:probability, and it has {len(found)}")
    line, (action, cost, probability) = found[0]
    return line, action, {"reward": 0 - float(cost), "propensity": float(probability)}


def _example(event: Lines) -> tuple[Record, str]:
    head, _, features = event[0][1].partition("|")
    _, action, record = _outcome([head])
    others = [word for word in _words(head) if word.isdigit()]
    offered = list(dict.fromkeys([action, *others])) if others else None
    return {"action": action, **record, AVAILABLE: offered}, features


def _event(event: Lines) -> tuple[Record, str]:
    lines = [line.partition("|") for _, line in event]
    shared = lines.pop(0)[2] if lines[0][0].split()[:1] == ["shared"] else ""
    place, _, record = _outcome([head for head, _, _ in lines])
    return {"action": place, **record, AVAILABLE: list(range(len(lines)))}, shared


def _features(text: str) -> Record:
    """`name=level` is a category; other features are numbers, and add up when repeated."""
    found: Record = {}
    for section in text.split("|"):
        space, *words = re.split(r"\s+", section.rstrip())
        space, _, scale = space.partition(":")
        for word in words:
            name, _, value = f"c.{space}{'.' * bool(space)}{word}".partition(":")
            column, _, level = name.partition("=")
            if level and not value and column not in found:
                found[column] = level
            else:
                name = f"{name}:" if isinstance(found.get(name), str) else name
                found[name] = found.get(name, 0) + float(value or 1) * float(scale or 1)
    return found


def read_dsjson(text: Iterator[bytes], file: str, how: Format) -> Iterator[Batch]:
    def records() -> Iterator[tuple[int, Record]]:
        for number, event in json_lines(numbered_lines(text), file):
            try:
                if not event.get("_skipLearn"):
                    yield number, _decision(event, how.features)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                fault = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(f"Can't read line {number} of {file}: {fault}.") from error

    return from_records(records(), file, how, sparse=True)


def _decision(event: Record, features: bool) -> Record:
    context = event.get("c", {})
    places = range(1, 1 + len(context.get("_multi") or event["a"]))
    offered = event.get("a") or list(places)
    if not all(action in places for action in offered):  # ids of the logger's own
        action = offered[0]
    elif "_labelIndex" in event:
        action = event["_labelIndex"] + 1
    else:
        action = event.get("_label_Action", offered[0])
    dropped = float(event.get("pdrop", 0))
    if not 0 <= dropped < 1:
        raise ValueError("pdrop must be at least 0 and below 1")
    record = {"action": action, "reward": 0 - float(event["_label_cost"])}
    record |= {"propensity": event["_label_probability"], AVAILABLE: offered}
    record |= {COUNT: 1 / (1 - dropped)} if dropped else {}
    record |= {key: event[key] for key in ("Timestamp", "EventId") if key in event}
    for name, value in flatten(context if features else {}, "c."):
        if "._" not in name:  # as in Vowpal Wabbit, an underscore marks what is not a feature
            record |= _listed(name, value)
    return record


def _listed(name: str, value: Any) -> Record:
    if isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in inner for k, v in _listed(f"{name}.{key}", item).items()}
    return {name: value if isinstance(value, str) else float(value or 0)}
