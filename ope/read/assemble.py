"""From a table and its roles to a log. Each form of log is one step from frame to frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import frames, values
from ope.data.labels import find, is_request_id, matches
from ope.data.log import Log
from ope.data.rows import PEEK_ROWS, Reader, Rows
from ope.data.schema import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    EPISODE,
    KEY,
    ON,
    POSITION,
    PROPENSITY,
    REQUEST,
    REWARD,
    ROW,
    SLATE,
    SLOT_KEYS,
    SLOT_REWARDS,
    USER,
    Schema,
)
from ope.errors import InputError, Message
from ope.read import actions, record
from ope.read.columns import decisions, others
from ope.read.events import Events
from ope.read.long import read_long
from ope.read.roles import REPEATS, Roles
from ope.read.table import ORIGIN, Check, Decisions, Table


def as_log(
    table: Table, roles: Roles, events: Events | None, listed: list[str], hinted: Sequence[str]
) -> Log:
    """Read the roles, the context and the `hinted` columns now, and any other when it is named."""
    free = [c for c in table.columns if c not in roles.stored and not c.startswith("ope:")]
    free.sort(key=lambda name: name not in roles.context)
    now = [name for name in free if name in roles.context or matches(name, *hinted)]
    later = [name for name in free if name not in now]
    # The check for repeated decisions will want the request's id.
    ids = [KEY + c for c in later if is_request_id(c) and REQUEST not in roles.keys]
    frame, read = (read_long if roles.long else _read_tidy)(table, roles, now + ids)
    unread = {name: read for c in later for name in (c, KEY + c) if name not in ids}
    outcomes = [c for c in events.columns if c != events.reward] if events else []
    if events:
        frame, read = events.added_to(frame, table, roles)
        unread |= {name: read for name in outcomes if not find(name, table.columns)}
    for role in {COUNT, REPEATS} & {*roles.names} if EPISODE in roles.names else ():
        rule = "all steps of an episode need the same, since it is sampled or repeated whole."
        varies = pl.col(role) != pl.col(role).first().over(EPISODE)
        table.check(frame, [Check(roles.names[role], varies, rule)])
    if REPEATS in roles.names:
        frame, unread = _repeated(frame, unread)
    frame = frame.with_row_index(ROW).cast({ROW: pl.Int64}).drop(ON, SLOT_KEYS, strict=False)
    if USER in roles.keys:  # a row without a user is a user of its own
        frame = frame.with_columns(pl.col(USER).fill_null(pl.col(ROW).hash(1)))

    rows = Rows([frame.drop(ORIGIN)], unread, cache(partial(_ids, table, later, frame)))
    labels = [] if roles.continuous else actions.all_labels(table, roles, frame, rows, listed)
    if AVAILABLE in roles.names and not roles.offers:
        rows = actions.with_own_offers(rows, labels)
    stored = [c for c in rows.frame.collect_schema() if c not in (*now, *ids)]
    context = [roles.stored.get(name, name) for name in roles.context]
    assumed = POSITION in roles.assumed and POSITION not in context and EPISODE not in roles.names
    schema = Schema(
        columns=(*stored, *free),
        context=tuple(dict.fromkeys(context + [POSITION] * (POSITION in roles.names))),
        assumed=(POSITION,) * assumed,
        names=_names(roles, events),
        source=table.name,
        locate=Locator(table, frame.select(ORIGIN)),
        index=_index(table, frame) if roles.long or REPEATS in roles.names else table.index,
        outcomes=tuple(name for name in outcomes if not find(name, table.columns)),
        ambiguous=tuple(name for name in free if find(name, outcomes)),
        users=tuple(roles.keys.get(USER, ())),
    )
    notes = [*events.notes] if events else []
    if skipped := len(table.how.skipped):
        notes.append(Message(f"{skipped:,} lines weren't decisions, and are left out."))
    log = Log.of(rows, schema, labels, stated_range=roles.reward_range, notes=tuple(notes))
    clicks = pl.col(SLOT_REWARDS).explode().is_in([0.0, 1.0]).all()
    if SLOT_REWARDS in stored and not log.stated_range and log.select(clicks).item():
        log = replace(log, stated_range=(0.0, 1.0))  # of one slot, though a request has several
    return record.complete(actions.with_logger(log, roles), events.unknown if events else {})


@dataclass(frozen=True)
class Locator:
    """From a decision's number to its place in the source, which a pickle must leave behind."""

    table: Table
    origins: pl.LazyFrame

    def __call__(self, row: int) -> str:
        return self.table.locate(self.origins.slice(row, 1).collect().item())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, ("decision {} (counting from 0)".format,)


def _read_tidy(table: Table, roles: Roles, names: Sequence[str]) -> Decisions:
    """As `read_long`, for a source with a row for each decision."""
    rows = table.read(lambda: [*decisions(table, roles), *others(table, roles, names)])
    rows = actions.with_offers(table, roles, rows) if roles.offers else rows
    return rows, lambda more: table.read(lambda: others(table, roles, more)).drop(ORIGIN)


def _repeated(
    frame: pl.LazyFrame, unread: dict[str, Reader]
) -> tuple[pl.LazyFrame, dict[str, Reader]]:
    """Each row as many times as it counts, and likewise the columns that are read later."""
    ends, size = frame.select(pl.col(REPEATS).cum_sum()).collect()[REPEATS], frames.BATCH_ROWS
    if not 0 < (total := ends[-1]) <= 2**31:
        raise InputError(f"The counts must add up to between 1 and {2**31:,}, not {total:,}.")

    def copies(rows: pl.DataFrame, places: Array) -> pl.DataFrame:
        source = np.searchsorted(ends, places, "right")
        number = pl.lit(ends[source] - places)  # the copies of an episode are separate ones
        episode = pl.selectors.by_name(EPISODE, require_all=False).cast(pl.String)
        return rows[source].with_columns(episode + pl.format(" #{}", number))

    def repeat(frame: pl.LazyFrame) -> pl.LazyFrame:
        rows = frame.collect()
        batches = (np.arange(start, min(start + size, total)) for start in range(0, total, size))
        return frames.stored(copies(rows, places) for places in batches)

    later: dict[str, Any] = {n: lambda names, n=n: repeat(unread[n](names)) for n in unread}
    return repeat(frame.drop(REPEATS)), later


def _ids(table: Table, names: Sequence[str], rows: pl.LazyFrame) -> pl.DataFrame:
    """The first rows of those among these columns that could be ids: whole numbers, or text."""

    def could_be_id(sample: pl.Series) -> bool:
        if sample.dtype.is_numeric():
            return not (sample.cast(float) % 1).sum()
        if sample.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
            return False
        return not values.labels(sample).str.contains(r"^-?\d*[.,]\d*[1-9]|.{100}").any()

    names = [name for name in names if could_be_id(table.sample[name])]
    places = rows.select(ORIGIN).head(PEEK_ROWS).collect()[ORIGIN]
    top = table.cells(places[-1] + 1).filter(pl.col(ORIGIN).is_in(places.implode()))
    texts = (values.labels(cells)[places.rle_id()] for cells in table.ask(top.select(names)))
    pairs = ((text, text.cast(pl.Int64, strict=False)) for text in texts)
    return pl.DataFrame([whole if whole.count() == text.count() else text for text, whole in pairs])


def _names(roles: Roles, events: Events | None) -> dict[str, str]:
    """The user's name for each role. Where a column has two, the first one shows under it."""
    names = {r: name for r, name in roles.names.items() if r not in (name, CHOSEN, SLATE, REPEATS)}
    names |= {role: ", ".join(roles.keys[role]) for role in (USER, REQUEST) if role in roles.keys}
    if PROPENSITY not in names and roles.constant is None:
        names[PROPENSITY] = "estimated_propensity"
    if events and events.reward:
        names[REWARD] = events.reward
    return names | ({AVAILABLE: names[ACTION]} if roles.long else {})


def _index(table: Table, frame: pl.LazyFrame) -> Any:
    """A frame's labels of the decisions' rows, so that a Series of all its rows lines up."""
    if table.files:
        return None
    import pandas as pd

    places = frame.select(ORIGIN).collect().to_series().to_numpy().astype(np.int64)
    return pd.Index(places) if table.index is None else table.index[places]
