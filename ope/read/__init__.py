"""From files, frames and dicts to a checked `Log`.

A source gives batches of raw cells (`sources`, `files`, `tables`, `records`, `vw`). Its columns get
their `roles`, each batch goes through `check`, and the rows are kept in `parts`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import polars as pl

from ope.data.log import Log
from ope.data.names import plain_name
from ope.data.roles import (
    ACTION,
    AVAILABLE,
    DOMAIN,
    EPISODE,
    POSITION,
    PROPENSITY,
    REWARD,
    TIME,
    USER,
)
from ope.data.schema import Schema
from ope.errors import InputError, check_choice
from ope.propensities import estimate_propensities
from ope.read.check import Rules
from ope.read.findings import Findings
from ope.read.formats.batch import Batch, Format
from ope.read.formats.files import KINDS
from ope.read.formats.obp import from_feedback, is_feedback
from ope.read.formats.sources import batches, from_frame, is_dask, is_path, name_of, own_index
from ope.read.join import Lookup
from ope.read.options import all_actions, read_actions, read_items, read_range
from ope.read.parts import Stored, store, store_on_dask
from ope.read.roles import OBD, Roles, as_list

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
    lower_is_better: bool = False,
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
    if is_feedback(source):
        source, implied = from_feedback(source)
        context = implied["context"] if context is None else context
        actions = implied.get("actions") if actions is None else actions
        items = implied.get("items") if items is None else items
        logger = implied.get("logger") if logger is None else logger
        propensity = "propensity" if propensity == "pscore" else propensity
    context = None if context is None else [name for name in as_list(context) if name]
    asked = {ACTION: action, REWARD: reward, PROPENSITY: propensity, TIME: time, POSITION: position}
    asked |= {USER: user, DOMAIN: domain, EPISODE: episode, AVAILABLE: available}
    as_written = [action, user, domain, episode, available, *as_list(on), *as_list(categories)]
    how = Format(
        kind=format,
        separator="\t" if separator in ("tab", r"\t") else separator,
        encoding=encoding,
        sheet=sheet,
        wanted=[*map(str, (action, reward, propensity)), *OBD.values()],
        text={plain_name(str(column)) for column in as_written},
        features=context is None or len(context) > 0,
    )

    # The first batch shows the columns.
    name = name_of(source)
    rows = iter([from_frame(source.head(0))]) if is_dask(source) else batches(source, how)
    if (first := next(rows, None)) is None:
        raise InputError(f"There are no rows in {name}.")
    lookup = None if join is None else Lookup.read(join, as_list(on), how, "the joined table")
    joined = lookup.table.columns if lookup else []
    roles = Roles.assign([*first.frame.columns, *joined], name, asked, context, joined)
    if first.places.unit == "row":  # a table has no more columns later, so a slip shows at once
        roles.stored_context([*first.frame.columns, *joined], name)
    features = None if items is None else read_items(items, roles.names[ACTION], how, decimal)
    listed = read_actions(features[ACTION] if actions is None and features is not None else actions)
    rules = Rules(
        roles=roles,
        decimal=decimal,
        categories=as_list(categories),
        time_format=time_format,
        actions=listed,
        reward_range=read_range(reward_range),
        continuous=continuous,
        lookup=lookup,
    )

    stored, seen = _check_all(source, chain([first], rows), how, rules)
    if listed is None:
        seen.refuse_twins(name)
    if first.sparse and context is None and any(c.startswith("c.") for c in seen.kinds):
        roles = replace(roles, context=["c.*"])

    labels = [] if continuous else all_actions(seen.actions, listed)
    parts, columns = stored.finish(labels, sparse=first.sparse)
    schema = Schema(
        columns=columns,
        context=roles.stored_context(list(seen.kinds), name),
        names=roles.source_names,
        source=name,
        locate=stored.locate,
        index=own_index(source),
        lower_is_better=lower_is_better,
    )
    log = Log.from_parts(
        parts,
        schema,
        actions=labels,
        stated_range=rules.reward_range,
        logger=logger,
        items=features,
    )
    if AVAILABLE in columns:
        log = _with_offers(log, named=bool(available))
    if PROPENSITY in roles.names:
        return log
    if context is None and not roles.context:
        raise InputError(
            "Estimated propensities need context=: all that the logger looked at. If it treated "
            "every row alike, say so with an empty one."
        )
    return estimate_propensities(log)


def _check_all(
    source: Any, rows: Iterable[Batch], how: Format, rules: Rules
) -> tuple[Stored, Findings]:
    """One pass, and another only if a late row changes the meaning of earlier ones."""
    seen, again = Findings(), True
    while again:
        if is_dask(source):
            stored = store_on_dask(source, rules, seen)
        else:
            stored = store(rows, rules, seen, spill=is_path(source))
        again = seen.settle(name_of(source), rules.roles.names.get(TIME))
        rows = batches(source, replace(how, text=None))
    if not stored.sizes:
        raise InputError(f"There are no rows in {name_of(source)}.")
    return stored, seen


def _with_offers(log: Log, *, named: bool) -> Log:
    """A logger whose offers vary isn't fixed. A format's own lists matter only if they vary."""
    fewest = log.query(lambda rows: rows.select(pl.col(AVAILABLE).list.n_unique().min()))
    if fewest.min().item() < len(log.labels):
        return replace(log, fixed_logger=None)
    if named:
        return log
    columns = tuple(column for column in log.columns if column != AVAILABLE)
    return replace(log.with_schema(columns=columns), steps=(lambda rows: rows.drop(AVAILABLE),))
