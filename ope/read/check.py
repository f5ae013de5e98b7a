"""A batch of raw cells becomes typed, checked rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

import polars as pl

from ope.data import values
from ope.data.names import find, matches
from ope.data.roles import ACTION, AVAILABLE, POSITION, PROPENSITY, REWARD, TIME, USER
from ope.data.times import times
from ope.read.findings import GAPS, Findings
from ope.read.formats.batch import Batch, Places, check_width
from ope.read.join import Lookup
from ope.read.roles import Roles

DECIMAL_COMMA = "decimal comma"


@dataclass(frozen=True)
class Rules:
    """What the user said about the columns and their values."""

    roles: Roles
    decimal: str | None = None
    categories: Sequence[str] = ()
    time_format: str | None = None
    actions: pl.Series | None = None
    reward_range: tuple[float, float] | None = None
    continuous: bool = False
    lookup: Lookup | None = None


def check(batch: Batch, rules: Rules, seen: Findings) -> pl.DataFrame:
    """The batch's rows as a log stores them. Faults are counted in `seen`, and raised later."""
    checker, frame, names = _Checker(rules, seen, batch.places), batch.frame, rules.roles.names
    if rules.lookup:
        frame, keys, lost = rules.lookup.extend(frame, batch.places.file or "the log")
        checker.refuse(keys, lost, f"{rules.lookup.source} has no row with this key.")
    # Files of one log may spell a name differently, and records may lack a key.
    elsewhere = {*seen.kinds, *names.values()} - set(frame.columns)
    columns = {find(column.name, elsewhere) or column.name: column for column in frame}
    for name in set(names.values()) - set(columns):
        columns[name] = pl.Series(dtype=pl.String).clear(frame.height)
    columns = {name: column.alias(name) for name, column in columns.items()}
    seen.kinds |= {name: set() for name in columns if name not in seen.kinds}
    check_width(len(seen.kinds))

    for name, column in columns.items():
        outcome = name in (names.get(REWARD), names.get(PROPENSITY))
        if column.dtype == pl.String and (outcome or rules.roles.is_context(name)):
            commas = (column if outcome else column.head(200)).str.contains(values.COMMA)
            if commas.sum() > (0 if outcome else commas.count() / 2):
                seen.habits.add(DECIMAL_COMMA)
    done = {role: checker.role(role, columns[name]) for role, name in names.items()}
    if AVAILABLE in done:
        offered = pl.select(pl.lit(done[AVAILABLE]).list.contains(done[ACTION].cast(pl.String)))
        rule = "it isn't among the row's available actions."
        checker.refuse(columns[names[ACTION]], ~offered.to_series(), rule)
    rest = {name: checker.other(c) for name, c in columns.items() if name not in names.values()}
    return pl.DataFrame(done | rest)


@dataclass
class _Checker:
    """Reads one batch's columns, each as its role demands."""

    rules: Rules
    seen: Findings
    places: Places
    spelled: list[str] = field(default_factory=list)  # actions that a number would respell

    def refuse(self, column: pl.Series, bad: pl.Series, rule: str) -> None:
        if not bad.any():
            return
        row = bad.arg_true()[0]
        value, roles = column[row : row + 1].to_list()[0], self.rules.roles
        shown = "is empty" if value is None else f"holds {value!r:.60}"
        case = f"Column {column.name!r} {shown}"
        if isinstance(value, str) and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", value):
            case += ', which needs decimal="." or decimal="," to be read,'
        for option in (
            r.removeprefix("ope:") for r in roles.assumed if roles.names[r] == column.name
        ):
            rule += f" If this isn't the {option}, give {option}=False."
        self.seen.fault(rule, f"{case} in {self.places[row]}", int(bad.sum()))

    def numbers(self, column: pl.Series) -> pl.Series:
        mark = self.rules.decimal or ("," if DECIMAL_COMMA in self.seen.habits else ".")
        return values.numbers(column, comma=mark == ",", sure=bool(self.rules.decimal))

    def within(self, column: pl.Series, low: float, high: float, rule: str) -> pl.Series:
        found = self.numbers(column)
        self.refuse(
            column, ~(found.is_between(low, high) & found.is_finite()).fill_null(False), rule
        )
        return found

    def role(self, role: str, column: pl.Series) -> pl.Series:
        if role == REWARD:
            low, high = self.rules.reward_range or (-inf, inf)
            span = f" from {low:g} to {high:g}, as stated" if self.rules.reward_range else ""
            return self.within(
                values.yes_no(column), low, high, f"a reward must be a number{span}."
            )
        if role == PROPENSITY and self.rules.continuous:
            return self.within(column, 1e-100, inf, "a density must be a number above 0.")
        if role == PROPENSITY:
            rule = "a propensity must be above 0 and at most 1, and all written in the same way."
            return self.within(column, 1e-100, 1 + 1e-9, rule)
        if role == ACTION and self.rules.continuous:
            return self.within(column, -inf, inf, "a continuous action must be a number.")
        if role == AVAILABLE:
            return self.available(column)
        if role == POSITION:
            found = self.numbers(column)
            found = found.set((found % 1 != 0).fill_null(False), None).cast(pl.Int64, strict=False)
            self.refuse(column, found.is_null(), "a position must be a whole number.")
        elif role == TIME:
            found = times(column, self.rules.time_format, self.seen.habits)
            self.refuse(column, found.is_null(), "a time must be a date or a number.")
            self.seen.kinds[column.name].add("number" if found.dtype.is_numeric() else "date")
        else:
            found = values.labels(column)
            if role != USER:
                rule = f"every row needs its {role.removeprefix('ope:')}."
                self.refuse(column, found.is_null(), rule)
        return self.actions(column, found.cast(pl.Categorical)) if role == ACTION else found

    def actions(self, column: pl.Series, actions: pl.Series) -> pl.Series:
        taken = actions.unique().drop_nulls().cast(pl.String)
        self.seen.meet(set(taken))
        self.spelled = taken.filter(~taken.str.contains(values.PLAIN)).to_list()
        if rounded := taken.filter(taken.str.contains(values.ROUNDED)).to_list():
            rule = "a spreadsheet has rounded this id. Export the column again, as text."
            self.refuse(column, actions.cast(pl.String).is_in(rounded), rule)
        if self.rules.actions is not None:
            listed = actions.cast(pl.String).is_in(self.rules.actions.implode())
            self.refuse(column, ~listed, "it isn't among the actions or items that were given.")
        return actions

    def available(self, column: pl.Series) -> pl.Series:
        lists = values.lists(column)
        if column.name != AVAILABLE:  # in Vowpal Wabbit's text, no list means every action
            self.refuse(column, lists.is_null(), "every row needs its available actions.")
        self.seen.meet(set(lists.explode().drop_nulls().unique()))
        return lists

    def other(self, column: pl.Series) -> pl.Series:
        """Numbers if every value is one, and otherwise text. Only context can be at fault."""
        kinds, context = self.seen.kinds[column.name], self.rules.roles.is_context(column.name)
        dtype, found = column.dtype, None
        if column.null_count() == len(column):
            return pl.Series().clear(len(column))
        if context and dtype.is_nested():
            self.refuse(column, column.is_not_null(), "context needs one value in each cell.")
        if "text" not in kinds and not matches(column.name, *self.rules.categories):
            if dtype.is_nested() or dtype == pl.Boolean:
                kinds.add(str(dtype))
                return column
            if dtype.is_numeric() and not (dtype == pl.UInt64 and (column >= 2**63).any()):
                found = column.cast(pl.Float64) if dtype.is_decimal() else column
            elif dtype == pl.String:
                found = self.all_numbers(column, context)
        if found is None:
            kinds.add("text")
            return values.labels(column)
        if found.null_count() == len(found):
            kinds.add(GAPS)
            return pl.Series().clear(len(found))
        kinds.add("number")
        found = values.narrow(found)
        if context and found.dtype.is_float():
            self.refuse(column, found.is_infinite(), "a number in the context must be finite.")
        return found

    def all_numbers(self, text: pl.Series, context: bool) -> pl.Series | None:
        found = text.cast(pl.Int64, strict=False)
        if found.null_count() == text.null_count():
            padded = text.str.len_bytes().max() != 1 and text.str.contains(r"^-?0\d").any()
            return None if padded else found
        if text.str.contains(values.ID).any():
            return None
        # A candidate's choices keep the spelling of actions such as "1.10" or "NA".
        if self.spelled and not context and text.str.strip_chars().is_in(self.spelled).any():
            return None
        found = self.numbers(text)
        bad = found.is_null() & ~text.str.contains(values.MISSING)
        if not bad.any():
            return found
        if context and text.str.contains(r"^\W*\d[\d.,\s]*\W*$").sum() > text.count() / 2:
            rule = "the rest of this context is numbers. Mend it, or list it in categories=."
            self.refuse(text, bad, rule)
        return None
