"""From files, frames and dicts to a checked `Log`.

A source gives batches of raw cells (`sources`, `files`, `tables`, `vw`). Its columns get their
`roles`, each batch goes through `check`, and the rows are kept in `parts`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import polars as pl

from ope import chunks
from ope.chunks import ACTION, AVAILABLE, PROPENSITY
from ope.errors import InputError, check_choice, listing
from ope.log import Log
from ope.read.batch import Batch, Format, Places, as_series, fold
from ope.read.check import Check, Findings, Rules
from ope.read.files import KINDS
from ope.read.join import Lookup
from ope.read.parts import store, store_on_dask
from ope.read.roles import OBD, Roles, as_list
from ope.read.sources import batches, from_frame, from_obp, is_path
from ope.read.values import labels

Names = str | Sequence[str] | None
Usual = str | Literal[False] | None


def read_log(
    source: Any,
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str = "propensity",
    time: Usual = None,
    position: Usual = None,
    user: Usual = None,
    domain: str | None = None,
    episode: str | None = None,
    available: Usual = None,
    context: Names = None,
    categories: Names = None,
    actions: Iterable[object] | None = None,
    reward_range: tuple[float, float] | None = None,
    logger: Any = None,
    items: Any = None,
    continuous: bool = False,
    join: Any = None,
    on: Names = None,
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    time_format: str | None = None,
) -> Log:
    """Read and check logged decisions, from a file, folder, pattern, frame or dict.

    `action` to `available` name columns. `time`, `position` and `user` take a column of their
    usual name unless they are False. `context` lists what models may look at, by name or pattern.
    `propensity="estimate"` fits the propensities from it. `join` adds a second table's columns
    by the key `on`. The manual's page on formats describes every option.

    >>> import ope
    >>> rows = {"item": ["hat", "coat"], "click": [1, 0], "p": [0.8, 0.2]}
    >>> ope.read_log(rows, action="item", reward="click", propensity="p")
    Log(2 rows, 2 actions, mean reward 0.5)
    """
    check_choice("format", format, [None, *KINDS])
    check_choice("decimal mark", decimal, [None, ".", ","])
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator and len(separator.encode()) != 1:
        raise InputError(f"The separator must be one plain character, not {separator!r}.")
    if isinstance(source, Mapping) and {"n_rounds", "n_actions", "pscore"} & set(source):
        source, implied = from_obp(source)
        given = {"context": context, "actions": actions, "items": items, "logger": logger}
        context, actions, items, logger = (
            implied.get(k) if v is None else v for k, v in given.items()
        )
        propensity = "propensity" if propensity == "pscore" else propensity
    asked = {ACTION: action, chunks.REWARD: reward, PROPENSITY: propensity, chunks.TIME: time}
    asked |= {chunks.POSITION: position, chunks.USER: user, chunks.DOMAIN: domain}
    asked |= {chunks.EPISODE: episode, AVAILABLE: available}
    name = _name(source)
    as_written = {
        action,
        time,
        user,
        domain,
        episode,
        available,
        *as_list(on),
        *as_list(categories),
    }
    how = Format(format, separator, encoding, sheet, [action, reward, propensity, *OBD.values()])
    how = replace(
        how, text={fold(str(c)) for c in as_written}, features=context is None or len(context) > 0
    )
    on_dask = hasattr(source, "to_delayed")
    rest = iter([from_frame(source.head(0))]) if on_dask else batches(source, how)
    first = next(rest, None)
    if first is None:
        raise InputError(f"There are no rows in {name}.")

    lookup = None if join is None else Lookup.read(join, as_list(on), how, "the joined table")
    joined = lookup.table.columns if lookup else []
    roles = Roles.assign([*first.frame.columns, *joined], name, asked, context, joined)
    if first.sparse and context is None:
        roles = replace(roles, context=["c.*"])
    features = None if items is None else _items(items, roles.names[ACTION], how, decimal)
    listed = _actions(features[ACTION] if actions is None and features is not None else actions)
    rules = Rules(
        roles,
        as_list(categories),
        listed,
        _range(reward_range),
        continuous,
        decimal,
        time_format,
        lookup,
    )

    seen, spill = Findings(), is_path(source)
    stored = (
        store_on_dask(source, rules, seen)
        if on_dask
        else store(chain([first], rest), rules, seen, spill=spill)
    )
    while seen.settle(rules):  # a late row changed the meaning of earlier ones
        rest = batches(source, replace(how, text=None))
        stored = (
            store_on_dask(source, rules, seen) if on_dask else store(rest, rules, seen, spill=spill)
        )
    if not stored.sizes:
        raise InputError(f"There are no rows in {name}.")
    if first.sparse and context is None and not any(c.startswith("c.") for c in seen.kinds):
        roles = replace(roles, context=[])
    known = [] if listed is None else listed.to_list()
    found = [] if continuous else known + _sorted(seen.actions - set(known))
    parts, columns = stored.finish(found, sparse=first.sparse)
    log = Log.from_parts(
        parts,
        actions=found,
        columns=columns,
        context=roles.stored_context(list(seen.kinds), name),
        names={r: c for c, r in {c: r for r, c in reversed(roles.names.items()) if c != r}.items()},
        source=name,
        locate=stored.locate,
        index=None if on_dask else _index(source),
        stated_range=rules.reward_range,
        logger=logger,
        items=features,
    )
    if AVAILABLE in columns:
        fewest = log.query(lambda rows: rows.select(pl.col(AVAILABLE).list.n_unique().min()))
        if fewest.min().item() < len(found):
            log = replace(log, fixed_logger=None)
    if PROPENSITY in roles.names:
        return log
    from ope.propensities import estimate_propensities

    return estimate_propensities(log)


def _name(source: Any) -> str:
    if not is_path(source):
        return "the log"
    return ", ".join(map(str, source)) if isinstance(source, list | tuple) else str(source)


def _index(source: Any) -> Any:
    """A pandas frame's row labels, unless they are the default ones."""
    if not hasattr(source, "iloc"):
        return None
    return None if np.array_equal(source.index, np.arange(len(source))) else source.index


def _range(given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    ends = pl.Series(np.ravel(given).astype(str)).cast(pl.Float64, strict=False).to_numpy()
    if not (len(ends) == 2 and np.isfinite(ends).all() and ends[0] < ends[1]):
        raise InputError(f"reward_range must be a lowest and a higher highest, not {given!r}.")
    return float(ends[0]), float(ends[1])


def _actions(given: Any) -> pl.Series | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"actions must list the labels, such as range(10), not {given!r}.")
    listed = labels(as_series(ACTION, list(given))).cast(pl.String)
    if listed.has_nulls() or listed.is_duplicated().any():
        raise InputError(f"actions must name each action once: {listing(listed)}.")
    return listed if len(listed) else None


def _sorted(actions: set[str]) -> list[str]:
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in actions)
    return sorted(actions, key=(lambda text: (float(text), text)) if numeric else None)


def _items(source: Any, action: str, how: Format, decimal: str | None) -> pl.DataFrame:
    """Features of the actions, from a table with the log's action column or a pandas index."""
    if hasattr(source, "iloc") and action not in source:
        source = (
            source.rename(columns={ACTION: action})
            if ACTION in source
            else source.rename_axis(action)
        )
    elif isinstance(source, pl.DataFrame):
        source = source.rename({ACTION: action}, strict=False)
    found = Lookup.read(source, [action], how, "the items")
    frame = pl.DataFrame([found.keys.alias(action), *found.table])[found.order.arg_sort()]
    rules, seen = Rules(Roles({ACTION: action}, set(), [], ()), decimal=decimal), Findings()
    checked = Check.run(Batch(frame, Places(range(frame.height), found.source)), rules, seen)
    return checked.cast({ACTION: pl.String})
