"""Outcomes from a table of events: none means zero, several add up, and a window limits them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import values
from ope.data.frames import hstack, keep
from ope.data.labels import find, need
from ope.data.schema import ON, REQUEST, REWARD, ROW, SLOT_KEYS, SLOT_REWARDS, TIME, in_both
from ope.errors import InputError, Message, Option, listing
from ope.read import record
from ope.read.columns import role
from ope.read.roles import USUAL, Roles
from ope.read.table import ORIGIN, Check, Decisions, Reading, Table

DATE = r"^\s*(\d{4}-\d\d-\d\d|\d\d?[/.-]\d\d?[/.-]\d{4})"
TIMELIKE = r"(?i)(^|[ _.])(ts|time|timestamp|date|datetime)$|[ _]at$"
FEW = 0.01  # a larger share of events that are copies, or just too early, is a fault


@dataclass(eq=False)
class Events:
    """A table of events, how it meets the decisions, and what was left out when it did."""

    table: Table
    on: list[str]
    window: Any
    event_time: Any
    reward: str | None = None  # the column whose sums are the rewards; None counts the events
    notes: list[Message] = field(default_factory=list)
    unknown: record.Periods = field(default_factory=dict)  # whose decisions are to be left out

    @property
    def columns(self) -> list[str]:
        """The table's columns, less its key."""
        return [column for column in self.table.columns if not find(column, self.on)]

    def key_roles(self, request: str | None, item: str | None) -> dict[str, list[str]]:
        """The decisions' role for the key. In a ranked log, events may also name the `item`."""
        on = [*self.on, item] if item and find(item, self.columns) else self.on
        self.on = [need(name, self.table.columns, self.table.name) for name in on]
        return {REQUEST if on == [request or ""] or not request else ON: on}

    def take_reward(self, name: str, decisions: Sequence[str]) -> bool:
        """Whether the rewards come from the events, and not from a column of the decisions."""
        self.reward, own = find(name, self.columns), find(name, decisions)
        if self.reward and own:
            raise in_both(name)
        if not (self.reward or own):
            if name != "reward":
                need(name, self.columns, self.table.name)
            note = f"Each event counts as 1, since {self.table.name} has no column 'reward'."
            self.notes.append(Message(note, f" To add up a column, name it with {Option(name)}."))
        return not own

    def added_to(self, rows: pl.LazyFrame, source: Table, roles: Roles) -> Decisions:
        """The decisions with their rewards, and a way to add up the other columns."""
        key = ON if ON in roles.keys else REQUEST
        timed = pl.selectors.by_name(TIME, require_all=False)
        targets = rows.select(ORIGIN, timed, pl.col(key).alias(ON)).with_row_index(ROW)
        shown = rows.select(pl.selectors.by_name(SLOT_KEYS, require_all=False))
        if by_slot := _each_has_its_own(shown):
            targets = keep(hstack(targets.drop(ON), shown.rename({SLOT_KEYS: ON})).explode(ON))
        _check_distinct(source, targets, roles.keys[key])
        counted = self._attributed(targets, source, roles.names.get(TIME))
        total_of = partial(self._totals, counted, targets.select(pl.len()).collect().item())

        def totals(sums: dict[str, Array]) -> pl.LazyFrame:
            """A number for each decision, or a list with one for each slot."""
            each = hstack(targets.select(ROW), pl.LazyFrame(sums))
            by_request = each.group_by(ROW, maintain_order=True).all()
            return keep(by_request.drop(ROW)) if by_slot else pl.LazyFrame(sums)

        if REWARD not in roles.names:
            total, (low, high) = total_of(self.reward), roles.reward_range or (-inf, inf)
            if (bad := (total < low - 1e-12 * abs(low)) | (total > high + 1e-12 * abs(high))).any():
                first = source.locate(targets.slice(int(bad.argmax()), 1).collect()[ORIGIN].item())
                raise InputError(
                    f"The events of {first} add up to {total[bad.argmax()]:g} ({bad.sum():,} such "
                    f"rows): a reward must be from {low:g} to {high:g}, as stated."
                )
            rewards, slots = totals({REWARD: total.clip(low, high)}), pl.col(REWARD)
            summed = rewards.select(slots.list.sum(), slots.alias(SLOT_REWARDS))
            rows = hstack(rows, keep(summed) if by_slot else rewards)
        return rows, lambda names: totals({name: total_of(name) for name in names})

    def _attributed(self, rows: pl.LazyFrame, source: Table, usual: str | None) -> pl.DataFrame:
        """The events that count, each with its ORIGIN and the ROW that it counts for.

        The rows have ON and perhaps TIME, whose name in the log is `usual`. An event happened "at"
        some time, with a "lag" after its row's "start". Without times, every lag is 0.
        """
        kind = rows.collect_schema().get(TIME)
        time = self._time_column(usual) if kind or self.window is not False else None
        window, events = record.window_of(self.window, kind, time), self._read(time)
        if time and kind and events[TIME].dtype.is_numeric() != kind.is_numeric():
            raise InputError(
                f"The times of the log and of {self.table.name} aren't alike: one has dates and "
                "the other numbers. Write them the same way in both."
            )
        rows = rows.select(ON, start=pl.col(TIME).to_physical() if kind else 0).with_row_index(ROW)
        decided = rows.select("start").collect().to_series().sort().to_numpy()
        at = pl.col(TIME).to_physical() if time else pl.col("start").fill_null(decided[0])
        joined = events.lazy().join(rows, ON, "left").sort(ORIGIN)
        events = joined.with_columns(at=at, lag=at - pl.col("start")).collect()
        self._check_keys(source, events[ROW].is_null(), events["at"].is_between(*decided[[0, -1]]))
        self._check_clocks(events, window, time)
        counted = events.filter(pl.col("lag").is_between(0, window))
        if kind and not time and window < inf:
            note = f"Events count however late: {self.table.name} has no times."
            self.notes.append(Message(note))
        if kind:
            self.unknown = record.unknown(decided, events["at"], counted, self.window, kind)
        return counted

    def _totals(self, counted: pl.DataFrame, rows: int, name: str | None) -> Array:
        """Each row's total of a column of its events. None counts them."""
        if name is None:
            return np.bincount(counted[ROW], minlength=rows).astype(float)

        def plan() -> Reading:
            amount = self.table.number(name, words=True)
            rule = "an event's amount must be a number, and 0 if it has none."
            return [amount, Check(name, ~amount.is_finite().fill_null(False), rule)]

        amounts, owner = self.table.read(plan).collect()[name][counted[ORIGIN]], counted[ROW]
        total, size = (np.bincount(owner, each, rows) for each in (amounts, amounts.abs()))
        # A full refund leaves nothing, though 19.99 + 9.99 - 29.98 is -4e-15 in floating point.
        total[owner.filter(abs(total[owner]) < 1e-12 * size[owner])] = 0
        return total

    def _time_column(self, usual: str | None) -> str | None:
        """The column that says when an event happened: as given, by its name, or by its dates."""
        if (given := self.event_time) is not None:
            return None if given is False else need(given, self.columns, self.table.name)
        named = (find(name, self.columns) for name in filter(None, [usual, *USUAL[TIME]]))
        dated = [*filter(None, named)][:1] or [c for c in self.columns if self._holds_times(c)]
        if dated[1:] and self.window is not False:
            raise InputError(
                f"{listing(dated)} in {self.table.name} could each be the time of an event. Choose "
                f"with {Option('event_time', dated[0])}."
            )
        return dated[0] if len(dated) == 1 else None

    def _holds_times(self, name: str) -> bool:
        sample = self.table.sample[name]
        if sample.dtype.is_nested() or not sample.count():
            return False
        return bool(re.search(TIMELIKE, name) or values.labels(sample).str.contains(DATE).all())

    def _read(self, time: str | None) -> pl.DataFrame:
        """Each event's key and time. A table that was loaded twice is refused."""

        def plan() -> Reading:
            timed = role(self.table, Roles({TIME: time}), TIME) if time else []
            whole = pl.struct(self.table.columns).hash().alias(ROW)
            return [*self.table.keyed(ON, self.on, needed=False), whole, *timed]

        events = self.table.read(plan).collect()
        copies = events.filter(~pl.col(ROW).is_first_distinct() & pl.col(ON).is_not_null())
        # Rows with neither a time nor an id may well be equal, but not every one of them.
        told_apart = any(self._holds_times(c) or re.search("(?i)id$", c) for c in self.columns)
        doubled = 2 * copies.height >= events.height >= 20 and events[ROW].is_duplicated().all()
        if (told_apart or doubled) and copies.height > FEW * events.height:
            raise InputError(
                f"{copies.height:,} of the {events.height:,} events repeat an earlier one in every "
                f"column, first {self.table.describe(self.on, copies[ORIGIN][0])}. Was part of "
                f"{self.table.name} loaded twice? Remove the copies or, if each is an event of its "
                "own, add a column that tells them apart."
            )
        return events.drop(ROW)

    def _check_keys(self, source: Table, lost: pl.Series, in_period: pl.Series) -> None:
        """Refuse a join that mostly fails, or fails because the tables spell their keys apart."""
        nearly = self._nearly_in(source)[lost].sum() if lost.sum() > FEW * len(lost) else 0
        mostly = lost.all() or (lost & in_period).sum() > max(in_period.sum() / 2, 2)
        if mostly or nearly > lost.sum() / 10:
            raise InputError(
                f"{lost.sum():,} of the {len(lost):,} events in {self.table.name} match no "
                f"decision, first {self.table.describe(self.on, lost.arg_true()[0])}, and "
                f"{nearly:,} of those would but for leading zeros or letter case. Spell the key "
                "alike in both tables, and as text: a number loses leading zeros, and a long id "
                "loses digits. If the log has only some of the decisions, keep only their events."
            )
        self._leave_out(lost, "match no decision")

    def _nearly_in(self, source: Table) -> Array:
        """Whether each event's key would be in the source but for leading zeros and letter case."""

        def keys(table: Table) -> pl.DataFrame:
            names = (need(name, table.columns, table.name) for name in self.on)
            texts = (values.by_batch(name, values.labels, pl.String) for name in names)
            loose = (text.str.to_lowercase().str.strip_chars_start("0") for text in texts)
            both = {"loose": pl.struct(loose).hash(), "exact": table.key(self.on).fill_null(0)}
            return table.ask(table.source.select(**both))

        # An exact key is also lost if its item was on offer, but wasn't shown.
        loosely, exactly = map(np.isin, keys(self.table), keys(source))
        return np.asarray(loosely & ~exactly)

    def _check_clocks(self, events: pl.DataFrame, window: float, time: str | None) -> None:
        """Refuse times that miss every window, or that pile up just before their decisions."""
        early, late = events["lag"] < 0, events["lag"] > window  # null where no decision matches
        piled_up = early.sum() > FEW * early.count() and _pile_up(events.drop_nulls("lag"))
        bad = early if piled_up else early | late
        if piled_up or bad.all():
            fault = "came just before their decision" if piled_up else "miss their window"
            raise InputError(
                f"By {time!r}, {bad.sum():,} of the {bad.count():,} events that match a decision "
                f"{fault} (first: {self.table.locate(bad.arg_true()[0])}). The tables' clocks seem "
                "to disagree: dates without hours do that, and so do another time zone and other "
                "units, such as seconds against milliseconds. Write the times alike in both "
                f"tables, and check the {Option('window', python='window')}."
            )
        self._leave_out(early, "came before their decision")
        self._leave_out(late, "came after their decision's window")

    def _leave_out(self, some: pl.Series, why: str) -> None:
        if count := some.sum():
            first = self.table.locate(some.arg_true()[0])
            text = f"{count:,} of the {len(some):,} events {why}, and don't count (first: {first})."
            self.notes.append(Message(text))


def _each_has_its_own(shown: pl.LazyFrame) -> bool:
    """Whether a ranking's items have keys of their own, such as an impression's id."""
    keys = pl.col(SLOT_KEYS).list
    own = (keys.n_unique().max() > 1) | (keys.len().max() == 1)
    return SLOT_KEYS in shown.collect_schema() and bool(shown.select(own).collect().item())


def _check_distinct(source: Table, decisions: pl.LazyFrame, on: Sequence[str]) -> None:
    """Refuse decisions that share a key. Sorting finds out in less memory than hashing would."""
    keys = decisions.select(ON).collect()[ON].to_numpy(writable=True)
    keys.sort()
    if (keys[1:] == keys[:-1]).any():
        rule = (
            "decisions share this key, so an event would count twice. In an A/B test, keep each "
            "user's first exposure. Otherwise remove the repeats or, for the slots of one request, "
            f"add the item to {Option('on')}."
        )
        source.check(decisions, [Check(", ".join(on), pl.col(ON).is_duplicated(), rule)])


def _pile_up(events: pl.DataFrame) -> bool:
    """Whether too many events come just before their own decisions.

    Orders that really were earlier would come just as near to a stranger's decision.
    """
    start, at, lag = events.select(pl.col("start").sort(), "at", "lag").to_numpy().T
    near = start.searchsorted([at, at - np.median(lag[lag < 0])], "right")
    return bool((lag < 0).sum() / 2 > 2 * np.diff(near, axis=0).mean() + 3)
