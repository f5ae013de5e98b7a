"""Vowpal Wabbit's logs: text, cb_adf and dsjson. Reward is minus cost; features are `c.*`."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice
from math import isnan
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl

from ope.data.labels import label as as_label
from ope.data.schema import AVAILABLE, COUNT
from ope.read.formats import Format
from ope.read.formats.records import Record, from_records, numbered_lines

LABEL = r"(\d+):([^:\s|]+):([^:\s|]+)"  # action:cost:probability
TAGGED = "tagged"  # in a record: its actions go by their tags, not their places
# Other kinds of log, by the first word of a line, or by a key of an event.
OTHERS = {"ccb": "multi-slot (CCB)", "slates": "slates", "ca": "continuous-action (CATS)"}
OTHER_KEYS = {"_label_ca": OTHERS["ca"], "_slots": "multi-slot (CCB) or slates"}
OTHER_KEYS["_outcomes"] = OTHER_KEYS["_slots"]


def looks_like_dsjson(text: str) -> bool:
    return bool(re.search(r'(?mi)^\s*\{.*"(_label_cost|_label_ca|_multi|_outcomes)"\s*:', text))


def looks_like_vw(text: str) -> bool:
    head = rf"(\d+ +)*(shared\s+[^\s|]*|{LABEL}( +[^\s|]*)*|[^\s|]*(?=\|[^\s|]* [^|]*$))?"
    other = r"(ccb|slates) (shared|action|slot)\b[^|]*|ca [^\s|]*\d[^|]*"
    starts = re.match(rf"({head}|{other})\|[^|]*(\|\S[^|]*)*$", text.partition("\n")[0])
    return bool(starts and re.search(rf"{LABEL}.*\||^(shared|ccb|slates) ", text))


def _refusal(kind: str) -> ValueError:
    return ValueError(
        f"it is in Vowpal Wabbit's {kind} format, which isn't read. Save a table with a row for "
        "each action taken, with its reward and propensity"
    )


def read_vw(path: Path, file: str, how: Format, kind: str) -> pl.LazyFrame:
    """A log in any of the three formats, less the events that have no label to learn from."""
    top = "\n".join(line for _, line in islice(numbered_lines(path), 2000))
    events: Iterator[tuple[int, Any]] = filter(itemgetter(1), numbered_lines(path))
    parse: Callable[..., Record | None] = _decision
    if kind == "cb_adf" or (kind == "vw" and _has_events(top)):
        runs = groupby(numbered_lines(path), lambda line: bool(line[1]))
        blocks = (zip(*run, strict=True) for filled, run in runs if filled)
        events, parse = ((numbers[0], lines) for numbers, lines in blocks), _event
    elif kind == "vw":
        # With --eval, a candidate's action comes first. Unlike an offer, it may be the label's own.
        heads = re.findall(rf"(?m)^((?:\d+ +)*){LABEL}", top)
        single = all(len(head[0].split()) == 1 for head in heads)
        parse = partial(_example, single and any(head[0].strip() == head[1] for head in heads))
    tagged = set()

    def record(event: Any) -> Record | None:
        if found := parse(event, how.features):
            tagged.add(found.pop(TAGGED, False))
        if len(tagged) > 1:
            raise ValueError("each action needs a tag of its own in all events, or in none")
        return found

    return from_records(events, record, file, how)


def _has_events(top: str) -> bool:
    """Whether there is a line for each action (cb_adf), rather than for each decision."""
    if re.search(r"(?m)^[^|\n]*\bshared\b", top):
        return True
    labels = [re.findall(rf"(?m)^[^|\n]*?{LABEL}", run) for run in re.split(r"\n\s*\n", top)]
    numbers = [label[0] for run in labels for label in run]
    alone = 2 * sum(len(run) == 1 for run in labels) > len(numbers)
    return bool(re.search(r"(?m)^[^:|\n]*\|", top)) and (alone or set(numbers) == {"0"})


def _head(line: str) -> tuple[list[str], str | None]:
    """The words before the first bar, and the tag: a last word that touches the bar."""
    head, bar, _ = line.partition("|")
    words = head.split()
    if words[1:] and words[0] in OTHERS:
        raise _refusal(OTHERS[words[0]])
    touches = words and bar and not head[-1].isspace()
    if touches and (words[1:] or not re.fullmatch(rf"{LABEL}|shared", words[0])):
        return words[:-1], words[-1].lstrip("'")
    return (words[:-1], words[-1][1:]) if words and words[-1][0] == "'" else (words, None)


def _outcome(heads: list[list[str]]) -> tuple[int, str, Record] | None:
    """Which line has the label, its action number, and the outcome."""
    found = [(i, word) for i, words in enumerate(heads) for word in words if ":" in word]
    if not found:
        return None
    if found[1:]:
        raise ValueError(f"an event needs one action:cost:probability, and it has {len(found)}")
    line, word = found[0]
    if not (label := re.fullmatch(LABEL, word)):
        raise ValueError(f"its label must be action:cost:probability, not {word!r:.40}")
    return line, label[1], {"reward": 0 - float(label[2]), "propensity": float(label[3])}


def _example(evaluated: bool, line: str, features: bool) -> Record | None:
    words, _ = _head(line)
    if not (outcome := _outcome([words])):
        return None
    _, action, record = outcome
    if evaluated:
        record["candidate"] = words.pop(0)
    others = [word for word in words if word.isdigit()]
    record[AVAILABLE] = list(dict.fromkeys([action, *others])) if others else None
    return {"action": action, **record, **(_features(line) if features else {})}


def _event(lines: tuple[str, ...], features: bool) -> Record | None:
    heads = list(map(_head, lines))
    shared = [line for line, (words, _) in zip(lines, heads, strict=True) if "shared" in words]
    heads = [head for head in heads if "shared" not in head[0]]
    if not (outcome := _outcome([words for words, _ in heads])):
        return None
    if shared[1:]:
        raise ValueError("a blank line must come before each shared line")
    place, _, record = outcome
    names = _names([tag for _, tag in heads])
    offered, record[TAGGED] = names or list(map(str, range(len(heads)))), bool(names)
    context = _features(shared[0]) if shared and features else {}
    return {"action": offered[place], **record, AVAILABLE: offered, **context}


def _names(tags: list[Any]) -> list[str]:
    """Tags name the actions if each has its own. Places may change from one event to the next."""
    return list(map(str, tags)) if all(tags) and len(set(tags)) == len(tags) else []


def _features(line: str) -> Record:
    """`name=level` and `name:level` are categories. Numbers add up when they are repeated."""
    found: Record = {}
    for section in line.split("|")[1:]:
        space, *words = re.split(r"\s+", section.rstrip())
        space, _, scale = space.partition(":")
        prefix, times = f"c.{space}{'.' * bool(space)}", float(scale or 1)
        for word in words:
            name, _, value = word.partition(":")
            try:
                number = float(value or 1)
            except ValueError:
                name, value, number = f"{name}={value}", "", 1.0
            column, _, level = (name := prefix + name).partition("=")
            if level and not value and column not in found:
                found[column] = level
            else:
                name = f"{name}:" if isinstance(found.get(name), str) else name
                found[name] = found.get(name, 0) + (0 if isnan(number) else number * times)
    return found


def _decision(line: str, features: bool) -> Record | None:
    # The service's checkpoints are lists. Like rewards that came too late, they have no label.
    event = {} if line.startswith("[") else json.loads(line)
    context = event.get("c", {})
    if other := OTHER_KEYS.keys() & {*event, *context}:
        raise _refusal(OTHER_KEYS[other.pop()])
    if "_multi" in event and "a" not in event:
        raise _refusal("plain JSON")
    label = {key.lower(): value for key, value in event.items() if key.startswith("_label_")}
    label |= {f"_label_{key.lower()}": value for key, value in event.get("_label", {}).items()}
    if not label or event.get("_skipLearn"):
        return None
    cost, probability = float(label["_label_cost"]), float(label["_label_probability"])
    entries = context.get("_multi") or [{}] * len(event["a"])
    offered = list(map(as_label, event.get("a") or range(1, 1 + len(entries))))
    first = 0 if "0" in offered else 1
    places = [str(first + k) for k in range(len(entries))]
    action, names = offered[0], []
    if set(offered) <= set(places):  # or else they are ids of the logger's own
        index, given = event.get("_labelIndex"), label.get("_label_action", action)
        action = as_label(given if index is None else float(index) + first)
        if action not in places:
            raise ValueError(f"its label is for action {action}, and it has {len(places)}")
        if names := _names([entry.get("_tag") for entry in entries]):
            action, *offered = (names[int(place) - first] for place in (action, *offered))
    dropped = float(event.get("pdrop", 0))
    if not 0 <= dropped < 1:
        raise ValueError("pdrop must be at least 0 and below 1")
    record = {"action": action, "reward": 0 - cost, "propensity": probability, AVAILABLE: offered}
    record[TAGGED] = bool(names)
    record |= {COUNT: 1 / (1 - dropped)} if dropped else {}
    record |= {key: event[key] for key in ("Timestamp", "EventId") if key in event}
    return record | (dict(_json_features("c", context)) if features else {})


def _json_features(name: str, value: Any) -> Iterator[tuple[str, str | float]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(key).startswith("_"):  # as in Vowpal Wabbit, that marks what is no feature
                yield from _json_features(f"{name}.{key}", item)
    elif value is not None:
        yield name, value if isinstance(value, str) else float(value)
