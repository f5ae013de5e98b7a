"""Outcomes from a table of events: none means zero, several add up, and a window limits them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import values
from ope.data.frames import keep
from ope.data.labels import find, need
from ope.data.schema import AVAILABLE, ON, REQUEST, REWARD, ROW, SLATE, SLOT_REWARDS, TIME, in_both
from ope.errors import InputError, Message, Option, listing
from ope.read import record
from ope.read.columns import role, together
from ope.read.roles import USUAL, Roles, as_list
from ope.read.table import ORIGIN, Check, Decisions, Reading, Table, combined

DATE = r"^\s*(\d{4}-\d\d-\d\d|\d\d?[/.-]\d\d?[/.-]\d{4})"
TIMELIKE = r"(?i)(^|[ _.])(ts|time|timestamp|date|datetime)$|[ _]at$"
FEW = 0.01  # a larger share of events that are copies, or just too early, is a fault


@dataclass(eq=False)
class Events:
    """A table of events, and once they are attributed, the decision that each counts for."""

    table: Table
    on: list[str]
    window: Any
    event_time: Any
    reward: str | None = None  # the column whose sums are the rewards; None counts the events
    owner: Array = field(default_factory=lambda: np.empty(0))  # each event's decision, or -1
    decisions: int = 0
    notes: list[Message] = field(default_factory=list)
    unknown: dict[str, pl.Expr] = field(default_factory=dict)  # decisions to leave out, by reason

    @property
    def columns(self) -> list[str]:
        """The table's columns, less its key."""
        return [column for column in self.table.columns if not find(column, self.on)]

    def key_roles(self, request: str | None, item: str | None) -> dict[str, list[str]]:
        """The decisions' role for the key. In a ranked log, events may also name the `item`."""
        on = [name for name in self.on if not (item and find(name, [item]))]
        named = item and find(item, self.table.columns)
        self.on = [need(name, self.table.columns, self.table.name) for name in on] + as_list(
            named or None
        )
        return {REQUEST if on == [request or ""] or not request else ON: on}

    def take_reward(self, name: str, decisions: Sequence[str]) -> bool:
        """Whether the rewards come from the events, and not from a column of the decisions."""
        self.reward = find(name, self.columns)
        if self.reward and find(name, decisions):
            raise in_both(name)
        if self.reward or find(name, decisions):
            return bool(self.reward)
        if name != "reward":
            need(name, self.columns, self.table.name)
        note = f"Each event counts as 1, since {self.table.name} has no column 'reward'."
        self.notes.append(
            Message(note, " To add up a column, name it with ", Option("reward"), ".")
        )
        return True

    def added_to(self, rows: pl.LazyFrame, source: Table, roles: Roles) -> Decisions:
        """The decisions with their rewards, and a way to add up the other columns."""
        key = ON if ON in roles.keys else REQUEST
        timed = pl.selectors.by_name(TIME, require_all=False)
        targets = rows.select(ORIGIN, timed, pl.col(key).alias(ON)).with_row_index(ROW)
        keys = np.sort(targets.select(ON).collect()[ON].to_numpy())
        if (keys[1:] == keys[:-1]).any():
            twice = targets.filter(pl.col(ON).is_duplicated()).collect()[ORIGIN]
            raise InputError(
                f"{len(twice):,} decisions in {source.name} share their key with another, first "
                f"{source.describe(roles.keys[key], twice[0])}, so an event would count twice. In "
                "an A/B test, keep each user's first exposure. Otherwise remove the repeats or, "
                f"for the slots of one request, add the item to {Option('on')}."
            )
        if by_slot := len(self.on) > len(roles.keys[key]):  # each shown item has its own events
            shown = rows.select(pl.col(AVAILABLE).list.gather(SLATE).cast(pl.List(pl.String)))
            targets = pl.concat([targets, shown], how="horizontal").explode(AVAILABLE)
            targets = keep(targets.with_columns(combined(pl.col(ON), pl.col(AVAILABLE).hash())))
        self._attribute(targets, source, roles.names.get(TIME))

        def totals(sums: dict[str, Array], *more: pl.Expr) -> pl.LazyFrame:
            each = pl.concat([targets.select(ROW), pl.LazyFrame(sums)], how="horizontal")
            by_request = each.group_by(ROW, maintain_order=True).agg(pl.col(*sums).sum(), *more)
            return keep(by_request.drop(ROW)) if by_slot else pl.LazyFrame(sums)

        if REWARD not in roles.names:
            total, (low, high) = self._sums([self.reward])[0], roles.reward_range or (-inf, inf)
            if (bad := (total < low - 1e-12 * abs(low)) | (total > high + 1e-12 * abs(high))).any():
                first = source.locate(targets.slice(int(bad.argmax()), 1).collect()[ORIGIN].item())
                raise InputError(
                    f"The events of {first} add up to {total[bad.argmax()]:g} ({bad.sum():,} such "
                    f"rows): a reward must be from {low:g} to {high:g}, as stated."
                )
            rewards = totals({REWARD: total.clip(low, high)}, pl.col(REWARD).alias(SLOT_REWARDS))
            rows = pl.concat([rows, rewards], how="horizontal")
        return rows, lambda names: totals(dict(zip(names, self._sums(names), strict=True)))

    def _attribute(self, rows: pl.LazyFrame, source: Table, usual: str | None) -> None:
        """Find each event's decision among rows with ON and perhaps TIME, named `usual`."""
        kind = rows.collect_schema().get(TIME)
        time = self._time_column(usual) if kind or self.window is not False else None
        window = record.window_of(self.window, kind, time)
        events = self._read(time)
        rows = rows.select(ON, start=pl.col(TIME).to_physical() if kind else 0).with_row_index(ROW)
        pairs = rows.join(events.lazy().select(ON, ORIGIN), ON).collect()
        decided = rows.select(pl.col("start").sort()).collect().to_series().to_numpy()
        self.decisions, self.owner = len(decided), np.full(events.height, -1)
        self.owner[pairs[ORIGIN]], start = pairs[ROW], np.full(events.height, decided[0])
        start[pairs[ORIGIN]] = pairs["start"]
        if time and kind and events[TIME].dtype.is_numeric() != kind.is_numeric():
            raise InputError(
                f"The times of the log and of {self.table.name} aren't alike: one has dates and "
                "the other numbers. Write them the same way in both."
            )
        happened = events[TIME].to_physical().to_numpy() if time else start
        self._check_keys(source, (happened >= decided[0]) & (happened <= decided[-1]))
        self._check_clocks(happened, start, window, time)
        if kind and not time and window < inf:
            note = f"Events count however late: {self.table.name} has no times."
            self.notes.append(Message(note))
        if kind:
            self.unknown = self._unknown(decided, happened, happened - start, window, kind)

    def _sums(self, names: Sequence[str | None]) -> list[Array]:
        """Each decision's total of each column. None counts the events."""

        def plan(sample: pl.DataFrame) -> Reading:
            found = {name: self.table.number(sample[name], words=True) for name in names if name}
            rule = "an event's amount must be a number, and 0 if it has none."
            return found, [
                Check(n, ~e.is_finite().fill_null(False), rule) for n, e in found.items()
            ]

        counted, totals = self.owner >= 0, []
        amounts = self.table.read(plan).collect().filter(counted)
        for name in names:
            amount = amounts[name].to_numpy() if name else np.ones(amounts.height)
            total, size = (
                np.bincount(self.owner[counted], a, self.decisions) for a in (amount, abs(amount))
            )
            # A full refund leaves nothing, though 19.99 + 9.99 - 29.98 is -4e-15 in floating point.
            totals.append(np.where(abs(total) < 1e-12 * size, 0, total))
        return totals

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

        def plan(sample: pl.DataFrame) -> Reading:
            timed = [role(self.table, Roles({}), TIME, sample[time])] if time else []
            whole: Reading = {ROW: pl.struct(self.table.columns).hash()}, []
            return together([self.table.keyed(ON, self.on, needed=False), whole, *timed])

        events = self.table.read(plan).collect()
        copies = events.filter(~pl.col(ROW).is_first_distinct() & pl.col(ON).is_not_null())
        # Rows with neither a time nor an id may well be equal, but not every one of them.
        told_apart = any(self._holds_times(c) or re.search("(?i)id$", c) for c in self.columns)
        doubled = (
            events.height >= 20
            and 2 * copies.height >= events.height
            and events[ROW].is_duplicated().all()
        )
        if doubled or (told_apart and copies.height > FEW * events.height):
            raise InputError(
                f"{copies.height:,} of the {events.height:,} events repeat an earlier one in every "
                f"column, first {self.table.describe(self.on, copies[ORIGIN][0])}. Was part of "
                f"{self.table.name} loaded twice? Remove the copies or, if each is an event of its "
                "own, add a column that tells them apart."
            )
        return events

    def _check_keys(self, source: Table, in_period: Array) -> None:
        """Refuse a join that mostly fails, or fails because the tables spell their keys apart."""
        lost, cause = self.owner < 0, ""
        if lost.mean() > FEW:
            keys = self.table.ask(self.table.source.select(_loosely(self.table, self.on)))
            theirs = keys.to_series().filter(lost)
            ours = source.source.select(_loosely(source, self.on).alias(ON))
            alike = source.ask(ours.filter(pl.col(ON).is_in(theirs.implode()))).to_series()
            if theirs.is_in(alike.implode()).sum() > len(theirs) / 10:
                cause = (
                    "They would but for leading zeros or letter case, as with 001 and 1, so the "
                    "key's type differs between the tables. Export it as text in both."
                )
        if lost.all() or (lost & in_period).sum() > max(in_period.sum() / 2, 2):
            cause = cause or (
                "Do both tables spell their keys alike, and in one type? Long ids lose digits as "
                "floats. If the log has only some of the decisions, keep only their events."
            )
        if cause:
            raise InputError(
                f"{lost.sum():,} of the {len(lost):,} events in {self.table.name} match no "
                f"decision, first {self.table.describe(self.on, int(lost.argmax()))}. {cause}"
            )
        self._leave_out(lost, "match no decision")

    def _check_clocks(self, happened: Array, start: Array, window: float, time: str | None) -> None:
        """Refuse times that miss every window, or that pile up just before their decisions."""
        matched, lag = self.owner >= 0, happened - start
        early, late = matched & (lag < 0), matched & (lag > window)
        fault = "miss their decision's window" * bool((early | late)[matched].all())
        if early.sum() > FEW * matched.sum():
            # Orders that really were earlier would come just as near to a stranger's decision.
            starts, times = np.sort(start[matched]), happened[matched]
            near = starts.searchsorted([times, times - np.median(lag[early])], "right")
            if early.sum() / 2 > 2 * np.diff(near, axis=0).mean() + 3:
                fault, late = "came just before their decision", early
        if fault:
            raise InputError(
                f"By {time!r}, {(early | late).sum():,} of the {matched.sum():,} events that match "
                f"a decision {fault} (first: {self.table.locate(int((early | late).argmax()))}). "
                "The tables' clocks seem to disagree: dates without hours do that, and so do "
                "another time zone and other units, such as seconds against milliseconds. Write "
                "the times alike in both tables, and check the "
                f"{Option('window', python='window')}."
            )
        self._leave_out(early, "came before their decision")
        self._leave_out(late, "came after their decision's window")

    def _unknown(
        self, decided: Array, happened: Array, lag: Array, window: float, kind: pl.DataType
    ) -> dict[str, pl.Expr]:
        """The decisions whose window doesn't lie within the record."""
        counted, time = self.owner >= 0, pl.col(TIME).to_physical()
        lags = lag[counted]
        first, last = record.span(
            np.sort(np.concatenate([decided, np.sort(happened)]), kind="stable"), lags
        )
        ticks = np.sort(np.concatenate([[first], happened[counted].clip(first, last), [last]]))
        reach = window if window < inf and lags.any() else lags.max().item()
        unknown = {"their times lie far before all the others": time < first}
        for start, end in record.gaps(
            decided, ticks, lags, pl.Series(self.owner[counted]).n_unique()
        ):
            ends = pl.Series([start, end]).cast(kind)
            since, until = ends if kind.is_numeric() else ends.dt.to_string("%F %R UTC")
            why = f"no event is recorded for them from {since} to {until}, which suggests "
            before_end = time < (end if end < last else inf)
            unknown[f"{why}a gap in the export"] = (time + reach > start) & before_end
        if window < inf:
            why = f"their window of {self.window} hadn't closed by the latest time in the data"
            unknown[why] = time > last - window
        return unknown

    def _leave_out(self, some: Array, why: str) -> None:
        if count := int(some.sum()):
            self.owner[some] = -1
            first = self.table.locate(int(some.argmax()))
            text = f"{count:,} of the {len(some):,} events {why}, and don't count (first: {first})."
            self.notes.append(Message(text))


def _loosely(table: Table, names: Sequence[str]) -> pl.Expr:
    """A key without its leading zeros or its letter case."""
    found = (need(name, table.columns, table.name) for name in names)
    texts = (values.by_batch(name, values.labels, pl.String) for name in found)
    return pl.concat_str(
        [t.str.to_lowercase().str.strip_chars_start("0") for t in texts], separator="|"
    )
