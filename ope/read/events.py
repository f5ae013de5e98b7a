"""Outcomes from a table of events: none means zero, several add up, and a window limits them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data import values
from ope.data.names import find, need
from ope.data.roles import ON, TIME
from ope.data.schema import in_both
from ope.errors import InputError, Message, Option, listing
from ope.read.cells import Cells, Rules
from ope.read.decisions import instants
from ope.read.formats.batch import Format
from ope.read.keys import KeyIndex
from ope.read.roles import USUAL, Roles
from ope.read.store import Shelf, gathered, stack
from ope.read.table import Table, Wanted

DATE = r"^\s*(\d{4}-\d\d-\d\d|\d\d?[/.-]\d\d?[/.-]\d{4})"
SILENCE = 20  # steady events all but never pause for as long as their last 20 took
FARTHEST = 100  # windows after the last decision: a later date, such as 9999-12-31, is a slip
MOST_EARLY = 0.1  # with a larger share of events before their decision, the clocks disagree
TIMELIKE = r"(?i)(^|[ _.])(ts|time|timestamp|date|datetime)$|[ _]at$"


@dataclass(eq=False)
class Events:
    table: Table
    on: list[str]
    window: Any
    event_time: Any
    reward: str | None = None  # the column whose sums are the rewards; None counts the events
    owner: Array = field(default_factory=lambda: np.empty(0))  # each event's decision, or -1
    decisions: int = 0
    notes: list[Message] = field(default_factory=list)

    @classmethod
    def open(
        cls, source: Any, on: Sequence[str], how: Format, rules: Rules, **timing: Any
    ) -> Events:
        """Look at the table's columns."""
        if not on:
            raise InputError(
                "Name the key that ties events to decisions with ",
                Option("on", blank="COLUMN"),
                ".",
            )
        how = Format(encoding=how.encoding, wanted=[*on, *how.wanted], text=how.text)
        table = Table.open(source, "the events", how, rules)
        return cls(table, [need(key, table.columns, table.name) for key in on], **timing)

    @property
    def columns(self) -> list[str]:
        """The table's columns, less its key."""
        return [column for column in self.table.seen.columns if column not in self.on]

    def take_reward(self, name: str, decisions: Sequence[str]) -> bool:
        """Whether the rewards come from the events, and not from a column of the decisions."""
        self.reward = find(str(name), self.columns)
        if self.reward and find(str(name), decisions):
            raise in_both(name)
        if self.reward or find(str(name), decisions):
            return bool(self.reward)
        if name != "reward":
            need(str(name), self.columns, self.table.name)
        note = f"Each event counts as 1, since {self.table.name} has no column 'reward'."
        self.notes.append(
            Message(note, " To add up a column, name it with ", Option("reward"), ".")
        )
        return True

    def _time_column(self, usual: str | None) -> str | None:
        """The column that says when an event happened: as given, by its name, or by its dates."""
        if (given := self.event_time) is not None:
            return None if given is False else need(given, self.columns, self.table.name)
        for name in filter(None, [usual, *USUAL[TIME]]):
            if found := find(name, self.columns):
                return found
        sample = next(self.table.cells(Wanted.of(self.columns), head=100), None)
        dated = [name for name in self.columns if sample and _holds_times(sample[name][:100])]
        if len(dated) > 1:
            raise InputError(
                f"{listing(dated)} in {self.table.name} could each be the time of an event. "
                "Choose with ",
                Option("event_time", dated[0]),
                ".",
            )
        return dated[0] if dated else None

    def attribute(self, index: KeyIndex, when: pl.Series | None, usual: str | None) -> Any:
        """Find each event's decision. Return the last time whose window has closed, if any.

        `when` holds the decisions' times, from the column `usual`.
        """
        time = None if self.window is False else self._time_column(usual)
        span = _span(self.window, when, time, self.table.name)
        events = self._read(time if span is not None else None)
        self.decisions, self.owner = (
            len(index.keys),
            index.places(events[ON].fill_null(0).to_numpy()),
        )
        self._leave_out(self.owner < 0, "match no decision")
        if events.height and (self.owner < 0).all():
            first = self.table.describe(self.on, 0)
            raise InputError(
                f"None of the {events.height:,} events in {self.table.name} matches a decision. "
                f"The first has {first}. Do both tables spell their keys alike?"
            )
        if span is None or when is None:
            return None
        start = when.to_physical().to_numpy()
        latest = start.max()
        if TIME in events:
            if events[TIME].dtype.is_numeric() != when.dtype.is_numeric():
                raise InputError(
                    f"The times of the log and of {self.table.name} aren't alike: one has dates "
                    "and the other numbers. Write them the same way in both."
                )
            happened = events[TIME].to_physical().to_numpy()
            lag, matched = happened - start[self.owner], self.owner >= 0
            self._refuse_early(matched & (lag < 0), matched.sum(), time)
            self._leave_out(matched & (lag < 0), "came before their decision")
            self._leave_out(matched & (lag > span), "came after their decision's window")
            latest = self._end(happened[happened - latest <= FARTHEST * span], latest)
        elif events.height:
            self.notes.append(
                Message(f"Events count however late: {self.table.name} has no times.")
            )
        return (latest - span).item()

    def sums(self, columns: Sequence[str | None]) -> list[Array]:
        """Each decision's total of each column. None counts the events."""
        named = [name for name in columns if name is not None]

        def amounts(cells: Cells) -> pl.DataFrame:
            rule = "an event's amount must be a number, and 0 if it has none."
            for name in named:
                cells.notice_commas(cells[name], surely_numbers=True)
            found = {n: cells.within(values.yes_no(cells[n]), -inf, inf, rule) for n in named}
            return pl.DataFrame(found)

        counted = self.owner >= 0
        rows = self._pass(named, amounts) if named and len(counted) else None
        weights = (
            None if rows is None or n is None else rows[n].to_numpy()[counted] for n in columns
        )
        return [np.bincount(self.owner[counted], w, self.decisions).astype(float) for w in weights]

    def _end(self, happened: Array, last_decision: Any) -> Any:
        """The time up to which all events are known. A long silence means that the table ends."""
        last = np.sort(happened)[-SILENCE - 1 :]
        if len(last) <= SILENCE or last_decision - last[-1] <= last[-1] - last[0]:
            return np.append(last, last_decision).max()
        ends = f"The events in {self.table.name} stop well before the last decision, "
        self.notes.append(Message(ends, "so the data is taken to end with them."))
        return last[-1]

    def _read(self, time: str | None) -> pl.DataFrame:
        def keyed(cells: Cells) -> pl.DataFrame:
            times = {TIME: instants(cells, cells[time])} if time else {}
            return pl.DataFrame({ON: cells.key(self.on), **times})

        self.table.rules = replace(self.table.rules, roles=Roles({TIME: time} if time else {}))
        rows = self._pass([*self.on, *filter(None, [time])], keyed)
        return pl.DataFrame(schema={ON: pl.UInt64}) if rows is None else rows

    def _pass(self, names: Sequence[str], work: Any) -> pl.DataFrame | None:
        pile = self.table.pile(Wanted.of(names), work, gathered, Shelf(np.inf))
        return stack(pile.parts) if pile.parts else None

    def _refuse_early(self, early: Array, matched: int, time: str | None) -> None:
        if early.sum() > max(MOST_EARLY * matched, 2):
            raise InputError(
                f"By {time!r}, {early.sum():,} of the {matched:,} events that match a decision "
                f"came before it (first: {self.table.locate(int(early.argmax()))}). Dates without "
                "hours do that, and so does another time zone. Give both tables the same clock, "
                "remove events that really were earlier or, if every outcome is already in "
                f"{self.table.name}, give ",
                Option("window", False),
                ".",
            )

    def _leave_out(self, some: Array, why: str) -> None:
        if count := int(some.sum()):
            self.owner[some] = -1
            first = self.table.locate(int(some.argmax()))
            text = f"{count:,} of the {len(some):,} events {why}, and don't count (first: {first})."
            self.notes.append(Message(text))


def _holds_times(sample: pl.Series) -> bool:
    if sample.dtype in (pl.Date, pl.Datetime):
        return True
    if sample.dtype.is_nested() or not sample.count():
        return False
    named = pl.Series([sample.name]).str.contains(TIMELIKE).item()
    return bool(named or values.labels(sample).cast(pl.String).str.contains(DATE).all())


def _span(window: Any, when: pl.Series | None, time: str | None, events: str) -> float | None:
    """The window in the units that the log's times are stored in."""
    if window is False or (window is None and when is None and time is None):
        return None
    if when is None:
        raise InputError(
            "A window needs the time of each decision. Name its column with ",
            Option("time", blank="COLUMN"),
            f" or, if every outcome is already in {events}, give ",
            Option("window", False),
            ".",
        )
    example = Option("window", 3600 if when.dtype.is_numeric() else "7d")
    if window is None:
        raise InputError(
            "Outcomes take time, so the latest decisions would look worse than they are. Say how "
            "long after a decision an event counts, such as ",
            example,
            f" or, if every outcome is already in {events}, give ",
            Option("window", False),
            ".",
        )
    span = _number(window) if when.dtype.is_numeric() else _microseconds(window)
    if span is None or not 0 <= span < inf:
        kind = "a number in their units" if when.dtype.is_numeric() else "a length of time"
        raise InputError(
            f"For the log's times, the window must be {kind}, such as ",
            example,
            f", not {window!r}.",
        )
    return span


def _number(window: Any) -> float | None:
    if isinstance(window, bool) or not isinstance(window, Real | str):
        return None
    number = pl.Series([str(window)]).cast(pl.Float64, strict=False).item()
    return int(number) if number is not None and number.is_integer() else number


def _microseconds(window: Any) -> int | None:
    if isinstance(window, np.timedelta64):
        window = window.astype("m8[us]").item()
    if isinstance(window, str):
        start = datetime(2001, 1, 1)
        try:
            window = pl.Series([start]).dt.offset_by(window.strip().lower()).item() - start
        except pl.exceptions.PolarsError:
            return None
    return window // timedelta(microseconds=1) if isinstance(window, timedelta) else None
