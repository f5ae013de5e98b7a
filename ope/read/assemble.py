"""From a table's checked parts to a log's: one set of columns, numbered rows, and events."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import methodcaller
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.facts import Facts
from ope.data.log import Log
from ope.data.names import find
from ope.data.parallel import each_part, on_dask, send
from ope.data.parts import Parts, beside, changed, load
from ope.data.roles import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    ON,
    PROPENSITY,
    REQUEST,
    REWARD,
    ROW,
    TIME,
    USER,
)
from ope.data.rounding import rounding
from ope.data.schema import Schema
from ope.errors import InputError, Message, Option
from ope.read.cells import Rules
from ope.read.events import Events
from ope.read.formats.sources import is_dask
from ope.read.keys import KeyIndex
from ope.read.options import all_actions, exceed_one
from ope.read.store import Pile, recut
from ope.read.tidy import Tidy


@dataclass(eq=False)
class Unread:
    """Where a log finds the columns that it hasn't read: in its source, or among its events."""

    rows: Tidy
    events: Events | None = None

    def read(self, columns: Sequence[str]) -> list[Any]:
        """These columns, for each part."""
        outcomes = [c for c in columns if self.events and c in self.outcomes]
        own = [c for c in columns if c not in outcomes]
        found = [self.placed(self.rows.read(own))] if own else []
        if self.events and outcomes:
            found.append(self.cut(dict(zip(outcomes, self.events.sums(outcomes), strict=True))))
        return found[0] if len(found) == 1 else list(map(beside, *found))

    def ids(self, columns: Collection[str], rows: int) -> pl.DataFrame:
        """The first rows of those among these columns that could be ids."""
        own = set(columns) - set(self.outcomes)
        return self.rows.ids(own, rows) if own else pl.DataFrame()

    @property
    def outcomes(self) -> list[str]:
        """The columns that only the events have."""
        own = set(self.rows.table.all_columns)
        theirs = [c for c in self.events.columns if c != self.events.reward] if self.events else []
        return [column for column in theirs if column not in own]

    def cut(self, columns: dict[str, Array]) -> list[Any]:
        """Columns of all decisions, as parts."""
        frames = recut([pl.DataFrame(columns)], self.rows.sizes)
        return self.placed(list(map(self.rows.shelf.keep, frames)))

    def placed(self, parts: list[Any]) -> list[Any]:
        """The parts of a Dask frame's log belong on the workers."""
        if not is_dask(self.rows.table.source):
            return parts
        return [part if on_dask(part) else send(load(part)) for part in parts]


def assemble(rows: Tidy, pile: Pile, events: Events | None, **fields: Any) -> Log:
    """The log of a first pass."""
    table, rules, unread = rows.table, rows.table.rules, Unread(rows, events)
    if not pile.parts:
        raise InputError(f"There are no rows in {table.name}.")
    if rules.actions is None:
        table.seen.refuse_twins(table.name)
    labels = [] if rules.continuous else all_actions(table.seen.actions, rules.actions)
    parts = _finished(pile, unread, labels)
    stored, last, notes = [ROW, *pile.schema], None, []
    if events:
        last = _attribute(parts, rows, events)
        if REWARD not in stored:
            parts.held = list(map(beside, parts.held, unread.cut(_rewards(rows, events))))
            stored.append(REWARD)
        notes += events.notes
    if table.skipped:
        notes.append(Message(f"{table.skipped:,} lines weren't decisions, and are left out."))
    others = [c for c in table.all_columns if c not in rules.roles.stored]
    parts.unread = {*others, *unread.outcomes} - set(stored)
    schema = Schema(
        columns=tuple(dict.fromkeys([*stored, *others])),
        context=rules.roles.stored_context(table.all_columns, table.name),
        names=_names(rules, events),
        source=table.name,
        locate=rows.locator(),
        index=rows.row_labels(),
        outcomes=tuple(unread.outcomes),
        ambiguous=tuple(c for c in others if events and find(c, events.columns)),
    )
    parts.want(schema.context)
    fields |= {"stated_range": rules.reward_range, "notes": tuple(notes)}
    log = Log.from_parts(parts, schema, actions=labels, **fields)
    if AVAILABLE in stored:
        log = _with_offers(log, named=rules.offers)
    elif labels:
        log = _with_even_split(log, rules.constant)
    return _closed(log, last, events.window) if events and last is not None else log


def _names(rules: Rules, events: Events | None) -> dict[str, str]:
    """The user's name for each role. Where a column has two, the first one shows under it."""
    names = {role: name for role, name in rules.roles.names.items() if role not in (name, CHOSEN)}
    if PROPENSITY not in names and rules.constant is None:
        names[PROPENSITY] = "estimated_propensity"
    if events and events.reward:
        names[REWARD] = events.reward
    if CHOSEN in rules.roles.names:
        names[AVAILABLE] = names[ACTION]
    if REQUEST in rules.roles.keys:
        names[REQUEST] = ", ".join(rules.roles.keys[REQUEST])
    return names


def _with_offers(log: Log, *, named: bool) -> Log:
    """A logger whose offers vary isn't fixed. A format's own lists matter only if they vary."""
    if named and log.fixed_logger is None:
        return log
    fewest = log.query(lambda rows: rows.select(pl.col(AVAILABLE).list.n_unique().min()))
    if fewest.min().item() < len(log.labels):
        return replace(log, fixed_logger=None)
    if named:
        return log
    columns = tuple(column for column in log.columns if column != AVAILABLE)
    return replace(log.with_schema(columns=columns), steps=(methodcaller("drop", AVAILABLE),))


def _with_even_split(log: Log, constant: Any) -> Log:
    """One propensity for all rows must fit the actions. With three, 0.333 stands for a third."""
    arms, stated = len(log.taken()), log.smallest_propensity()
    if isinstance(constant, float) and exceed_one([constant] * arms):
        raise InputError(
            Option("propensity", constant),
            f" can't be the share of each of the {arms:,} actions in {log.schema.source}. Give "
            "each action its own share or, if the shares vary from row to row, a column.",
        )
    near = round(1 / stated) == arms and abs(stated - 1 / arms) <= rounding(np.array([stated]))
    if log.fixed_logger is not None or not near:
        return log
    if log.query(lambda rows: rows.select(pl.col(PROPENSITY).max())).max().item() > stated:
        return log
    even = log.with_columns(pl.lit(1 / arms, pl.Float64).alias(PROPENSITY))
    return replace(even, fixed_logger=np.isin(log.labels, log.taken()) / arms)


def _finished(pile: Pile, unread: Unread, actions: Sequence[str]) -> Parts:
    """Number the rows, and fill in what a source may leave empty."""
    schema, starts = pile.schema, accumulate(pile.sizes, initial=0)
    fills = []
    if USER in schema:  # a row without a user is a user of its own
        fills.append(pl.col(USER).fill_null(pl.col(ROW).hash(1)))
    if COUNT in schema:
        fills.append(pl.col(COUNT).cast(pl.Float64).replace(0, 1).fill_null(1))
    if AVAILABLE in schema and not unread.rows.table.rules.offers:
        everything = pl.lit(list(actions), pl.List(pl.String)).cast(schema[AVAILABLE])
        fills.append(pl.col(AVAILABLE).fill_null(everything))
    parts = [
        changed(part, partial(_numbered, start, fills))
        for part, start in zip(
            pile.conformed(sparse=unread.rows.table.sparse), starts, strict=False
        )
    ]
    facts = [piece.facts for piece in pile.pieces if piece.facts]
    return Parts(unread.placed(parts), unread, facts=Facts.merged(facts) if facts else None)


def _numbered(start: int, fills: list[pl.Expr], rows: pl.LazyFrame) -> pl.LazyFrame:
    rows = rows.with_row_index(ROW).with_columns(pl.col(ROW).cast(pl.Int64) + start)
    return rows.with_columns(fills) if fills else rows


def _attribute(parts: Parts, decisions: Tidy, events: Events) -> Any:
    """Tie the events to the decisions. Return the last time whose window has closed, if any."""
    roles, table = decisions.table.rules.roles, decisions.table
    key = ON if ON in roles.keys else REQUEST
    needed = pl.selectors.by_name(key, TIME, require_all=False)
    rows = pl.concat(each_part(lambda part: load(part.lazy().select(needed)), parts.held))
    index = KeyIndex(rows[key].to_numpy())
    if len(twice := index.repeats()):
        first = table.describe(roles.on, decisions.source_row(twice[0]))
        raise InputError(
            f"{len(twice):,} decisions in {table.name} share their key with another, first "
            f"{first}, so an event would count more than once. Remove the repeats or, if they "
            "are the slots of one request, add the item's column to ",
            Option("on"),
            ".",
        )
    return events.attribute(index, rows.get_column(TIME, default=None), roles.names.get(TIME))


def _rewards(decisions: Tidy, events: Events) -> dict[str, Array]:
    (total,) = events.sums([events.reward])
    low, high = decisions.table.rules.reward_range or (-np.inf, np.inf)
    if (bad := (total < low) | (total > high)).any():
        first = int(bad.argmax())
        raise InputError(
            f"The events of {decisions.locator()(first)} add up to {total[first]:g} "
            f"({bad.sum():,} such rows): a reward must be from {low:g} to {high:g}, as stated."
        )
    return {REWARD: total}


def _closed(log: Log, last: Any, window: Any) -> Log:
    """The decisions whose window has closed."""
    kept = log.where(pl.col(TIME).to_physical() <= last)
    if not len(kept):
        raise InputError(
            f"No decision's window of {window} has closed by the latest time in the data. "
            "Wait for more, or shorten ",
            Option("window"),
            ".",
        )
    if len(kept) == len(log):
        return log
    note = Message(
        f"{len(log) - len(kept):,} of the {len(log):,} decisions are left out: their window of "
        f"{window} hadn't closed by the latest time in the data."
    )
    return replace(kept, notes=(note, *log.notes))
