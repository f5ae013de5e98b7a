"""The door: a batch of raw cells becomes typed, checked rows."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ope import chunks
from ope.chunks import ACTION, AVAILABLE, COUNT, POSITION, PROPENSITY, REWARD, TIME, USER, label
from ope.errors import InputError
from ope.read import values
from ope.read.batch import Batch, Places, check_width
from ope.read.join import Lookup
from ope.read.roles import Roles, find, matches

MOST_ACTIONS = 1_000_000


@dataclass(frozen=True)
class Rules:
    """What the user said about the values."""

    roles: Roles
    categories: list[str] = field(default_factory=list)
    actions: pl.Series | None = None
    reward_range: tuple[float, float] | None = None
    continuous: bool = False
    decimal: str | None = None
    time_format: str | None = None
    lookup: Lookup | None = None


@dataclass
class Findings:
    """What the batches have shown so far."""

    faults: dict[str, tuple[str, int]] = field(default_factory=dict)  # rule -> first case, count
    kinds: dict[str, set[str]] = field(default_factory=dict)  # what each column has held
    notes: set[str] = field(default_factory=set)  # "comma", "day first", "month first", "unsure"
    actions: set[str] = field(default_factory=set)

    def add(self, other: Findings) -> None:
        for rule, (case, count) in other.faults.items():
            self.fault(rule, case, count)
        for column, kinds in other.kinds.items():
            self.kinds.setdefault(column, set()).update(kinds)
        self.notes |= other.notes
        self.actions |= other.actions

    def fault(self, rule: str, case: str, count: int) -> None:
        first, before = self.faults.get(rule, (case, 0))
        self.faults[rule] = first, before + count

    @property
    def mixed(self) -> list[str]:
        """The columns that looked like numbers in one batch and turned out to be text."""
        return [column for column, kinds in self.kinds.items() if len(kinds) > 1]

    def settle(self, rules: Rules) -> bool:
        """Raise the first fault. Otherwise, say whether the rows must be read once more."""
        for rule, (case, count) in self.faults.items():
            raise InputError(f"{case} ({count:,} such row{'s' * (count > 1)}): {rule}")
        order, time = self.notes & {"day first", "month first"}, rules.roles.names.get(TIME)
        if len(order) > 1 or ("unsure" in self.notes and not order) or time in self.mixed:
            raise InputError(
                f"The dates in column {time!r} can be read in more than one way. Give their "
                'spelling, such as time_format="%d/%m/%Y %H:%M" (--time-format in the command).'
            )
        again = bool(self.mixed) or {"unsure", "day first"} <= self.notes
        self.kinds |= {column: {"text"} for column in self.mixed}
        self.notes.discard("unsure")
        return again


@dataclass
class Check:
    """The checking of one batch. Faults are counted in `seen`, so that all can be reported."""

    rules: Rules
    seen: Findings
    places: Places

    @classmethod
    def run(cls, batch: Batch, rules: Rules, seen: Findings) -> pl.DataFrame:
        check, frame, names = cls(rules, seen, batch.places), batch.frame, rules.roles.names
        if rules.lookup:
            frame, keys, lost = rules.lookup.extend(frame, batch.places.file or "the log")
            check.refuse(keys, lost, f"{rules.lookup.source} has no row with this key.")
        if new := [column for column in frame.columns if column not in seen.kinds]:
            known = [column for column in {*seen.kinds, *names.values()} if column not in frame]
            frame = frame.rename({column: find(column, known) or column for column in new})
        absent = [name for name in names.values() if name not in frame]
        frame = frame.with_columns(**dict.fromkeys(absent, pl.lit(None, pl.String)))
        for column in frame.columns:
            seen.kinds.setdefault(column, set())
        check_width(len(seen.kinds))
        for column in frame:
            measured = column.name in (names.get(REWARD), names.get(PROPENSITY))
            if column.dtype == pl.String and (measured or rules.roles.is_context(column.name)):
                top = column.head(1000)
                if top.str.contains(values.COMMA).sum() > (0 if measured else len(top) / 2):
                    seen.notes.add("comma")
        done = {role: check.role(role, frame[name]).alias(role) for role, name in names.items()}
        if AVAILABLE in done:
            pairs = pl.DataFrame([done[AVAILABLE], done[ACTION].cast(pl.String)])
            inside = pairs.select(pl.col(AVAILABLE).list.contains(pl.col(ACTION))).to_series()
            check.refuse(
                frame[names[ACTION]], ~inside, "it isn't among the row's available actions."
            )
        played = [done[role] for role in done]
        return pl.DataFrame(
            played + [check.other(c) for c in frame if c.name not in names.values()]
        )

    def refuse(self, column: pl.Series, bad: pl.Series, rule: str) -> None:
        if bad.any():
            row = bad.arg_true()[0]
            held = "is empty" if column[row] is None else f"holds {column[row]!r:.60}"
            case = f"Column {column.name!r} {held} in {self.places[row]}"
            if any(self.rules.roles.names[r] == column.name for r in self.rules.roles.assumed):
                option = next(
                    r for r in self.rules.roles.assumed if self.rules.roles.names[r] == column.name
                )[4:]
                rule += f" If this isn't the {option}, give {option}=False."
            self.seen.fault(rule, case, int(bad.sum()))

    def numbers(self, column: pl.Series) -> pl.Series:
        mark = self.rules.decimal or ("," if "comma" in self.seen.notes else ".")
        return values.numbers(column, comma=mark == ",", sure=bool(self.rules.decimal))

    def within(self, column: pl.Series, low: float, high: float, rule: str) -> pl.Series:
        found = self.numbers(column)
        bad = ~(found.is_between(low, high) & found.is_finite()).fill_null(False)
        if (
            bad.any()
            and column.dtype == pl.String
            and column.filter(bad).str.contains(r"\d[.,]\d{3}$").all()
        ):
            rule += ' Give decimal="." or decimal="," if it could be read either way.'
        self.refuse(column, bad, rule)
        return found

    def role(self, role: str, column: pl.Series) -> pl.Series:
        if role == REWARD:
            if column.dtype == pl.String and column.str.contains(r"(?i)^\s*[tfyn]").any():
                words = column.str.strip_chars().str.to_lowercase()
                column = words.replace_strict(values.YES_NO, default=column)
            low, high = self.rules.reward_range or (-np.inf, np.inf)
            span = f" from {low:g} to {high:g}, as stated" if self.rules.reward_range else ""
            return self.within(column, low, high, f"a reward must be a number{span}.")
        if role == PROPENSITY and self.rules.continuous:
            return self.within(column, 1e-100, np.inf, "a density must be a number above 0.")
        if role == PROPENSITY:
            rule = "a propensity must be a number above 0 and at most 1, written one way."
            return self.within(column, 1e-100, 1 + 1e-9, rule)
        if role == ACTION and self.rules.continuous:
            return self.within(column, -np.inf, np.inf, "a continuous action must be a number.")
        if role == POSITION:
            found = self.numbers(column)
            whole = found.cast(pl.Int64, strict=False)
            self.refuse(
                column,
                ~found.eq_missing(whole) | whole.is_null(),
                "a position must be a whole number.",
            )
            return whole
        if role == TIME:
            return self.time(column)
        if role == AVAILABLE:
            return self.available(column)
        text = values.labels(column)
        if role != USER:
            self.refuse(column, text.is_null(), f"every row needs its {role.removeprefix('ope:')}.")
        return self.known(column, text.cast(pl.Categorical)) if role == ACTION else text

    def known(self, column: pl.Series, actions: pl.Series) -> pl.Series:
        self.seen.actions.update(actions.drop_nulls().unique())
        if len(self.seen.actions) > MOST_ACTIONS:
            raise InputError(
                f"Column {column.name!r} has over {MOST_ACTIONS:,} actions, which is the limit. "
                "If the action is an amount, give continuous=True."
            )
        if self.rules.actions is not None and len(column) == len(actions):
            listed = actions.cast(pl.String).is_in(self.rules.actions.implode())
            self.refuse(column, ~listed, "it isn't among the actions that were given.")
        return actions

    def available(self, column: pl.Series) -> pl.Series:
        if column.dtype.is_nested():
            lists = column.cast(pl.List(pl.String))
        else:
            lists = column.cast(pl.String).str.replace_all(
                r"""^\s*[\[({]|[\])}]\s*$|["']\s*[,;|]\s*["']""", "|"
            )
            lists = lists.str.extract_all(r"[^,;|]*[^,;|\s][^,;|]*")
        lists = lists.list.eval(values.tidy(pl.element().str.strip_chars(" '\"")).drop_nulls())
        if column.name != AVAILABLE:  # in Vowpal Wabbit's text, no list means every action
            self.refuse(column, lists.is_null(), "every row needs its available actions.")
        self.seen.actions.update(lists.explode().drop_nulls().unique())
        return lists

    def time(self, column: pl.Series) -> pl.Series:
        notes, found = self.seen.notes, column
        if column.dtype in (pl.Date, pl.Datetime):
            found = (
                column.dt.cast_time_unit("us")
                if column.dtype == pl.Datetime
                else column.cast(pl.Datetime("us"))
            )
            found = found.dt.convert_time_zone("UTC")
        elif column.dtype.is_numeric() and not self.rules.time_format:
            found = column.cast(pl.Int64) if column.dtype.is_integer() else self.numbers(column)
        else:
            text = chunks.as_labels(column).str.strip_chars()
            if not self.rules.time_format and re.fullmatch(values.NUMBER, text[0] or ""):
                whole = text.cast(pl.Int64, strict=False)
                found = self.numbers(text) if whole.has_nulls() else whole
            else:
                if not self.rules.time_format and text.str.contains(values.SHORT_DATE).any():
                    one, two = (text.str.extract(values.SHORT_DATE, k).cast(int) for k in (1, 2))
                    notes |= {
                        n
                        for n, part in (("day first", one), ("month first", two))
                        if (part > 12).any()
                    }
                    if not notes & {"day first", "month first"} and (one != two).any():
                        notes.add("unsure")
                found = values.times(
                    text, pattern=self.rules.time_format, dayfirst="day first" in notes
                )
        self.refuse(column, found.is_null(), "a time must be a date or a number.")
        self.seen.kinds[column.name].add("number" if found.dtype.is_numeric() else "date")
        return found

    def other(self, column: pl.Series) -> pl.Series:
        """Numbers if every value is one, and otherwise text. Only context can be at fault."""
        kinds, context = self.seen.kinds[column.name], self.rules.roles.is_context(column.name)
        if column.null_count() == len(column):
            return pl.repeat(None, len(column), eager=True).alias(column.name)
        dtype = column.dtype
        if dtype.is_decimal():
            column = column.cast(pl.Float64)
        if context and dtype.is_nested():
            self.refuse(column, column.is_not_null(), "context needs one value in each cell.")
        found = None
        if "text" not in kinds and not matches(column.name, *self.rules.categories):
            if dtype.is_nested() or dtype == pl.Boolean:
                kinds.add(str(column.dtype))
                return column
            found = self.as_numbers(column, context)
        kinds.add("text" if found is None else "number")
        if found is None:
            return values.labels(column)
        found = found if column.name == COUNT else values.narrow(found)
        if context and found.dtype.is_float():
            self.refuse(column, found.is_infinite(), "a number in the context must be finite.")
        return found

    def as_numbers(self, column: pl.Series, context: bool) -> pl.Series | None:
        if column.dtype != pl.String:
            return column if column.dtype.is_numeric() else None
        found = column.cast(pl.Int64, strict=False)
        if found.null_count() == column.null_count():
            padded = column.str.len_bytes().max() != 1 and column.str.contains(r"^-?0\d").any()
            return None if padded else found
        if column.str.contains(values.ID).any():
            return None
        found = self.numbers(column)
        bad = (
            found.is_null() & ~column.str.contains(values.MISSING)
            if found.has_nulls()
            else found.is_null()
        )
        if bad.any():
            if context and column.str.contains(r"^\W*\d[\d.,\s]*\W*$").sum() > column.count() / 2:
                rule = "the rest of this context is numbers. Mend it, or list it in categories=."
                self.refuse(column, bad, rule)
            return None
        # A candidate's choices must keep the spelling of actions such as "1.10" or "NA".
        spelled = [] if context else [a for a in self.seen.actions if not _plain(a)]
        return None if spelled and column.str.strip_chars().is_in(spelled).any() else found


def _plain(action: str) -> bool:
    with suppress(ValueError):
        return action != "nan" and label(float(action)) == action
    return False
