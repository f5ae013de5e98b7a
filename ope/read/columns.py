"""How each column is read and checked: those with a role, and then any other."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

import polars as pl

from ope.data import values
from ope.data.labels import matches
from ope.data.schema import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    KEY,
    LOGGING,
    POSITION,
    PROPENSITY,
    REWARD,
    SLATE,
    TIME,
    USER,
)
from ope.data.values import by_batch, time
from ope.errors import Option
from ope.read.roles import REPEATS, Roles, option_of
from ope.read.table import SCRATCH, Check, Reading, Table

TINY, HUGE = 1e-100, 1.7e308
ID = r"^\s*-?(0\d+|\d{16,})\s*$"  # as a float it would lose a digit
PLAIN = r"^-?(0|[1-9]\d*)(\.\d*[1-9])?$"  # a number that is written as it would be printed
SMALL = 16  # a column whose sample stays below this is kept in one byte, as long as the rest fits


def decisions(table: Table, roles: Roles) -> Reading:
    """Every role of a row that is one decision."""
    for stored in roles.names:
        if stored not in (CHOSEN, SLATE):
            yield from role(table, roles, stored)
    for stored, names in roles.keys.items():  # only the user may be unknown
        yield from [table.key(names).alias(USER)] if stored == USER else table.keyed(stored, names)
    if COUNT in table.columns:  # Vowpal Wabbit gives it only for the events that it thinned
        yield pl.col(COUNT).cast(pl.Float64).fill_null(1)
    if isinstance(shares := roles.constant, Mapping):
        action = by_batch(roles.names[ACTION], values.labels, pl.String)
        yield action.replace_strict(shares, default=None, return_dtype=pl.Float64).alias(PROPENSITY)
        rule = f"it has no share in {Option('propensity')}."
        yield Check(roles.names[ACTION], pl.col(PROPENSITY).is_null(), rule)
    elif PROPENSITY not in roles.names:  # those to be estimated are 1 until then
        yield pl.lit(shares or 1.0, pl.Float64).alias(PROPENSITY)


def role(table: Table, roles: Roles, stored: str) -> list[Any]:
    """One column as its role demands, and then its check."""
    name, option = roles.names[stored], option_of(stored)
    sample, good = table.sample[name], pl.col(stored).is_not_null()
    if stored == PROPENSITY and AVAILABLE in roles.names and values.holds_lists(sample):
        return [by_batch(name, values.number_lists, pl.List(pl.Float64)).alias(LOGGING)]
    if limits := _limits(roles).get(stored):
        low, high, rule = limits
        column = table.number(name, words=stored == REWARD)
        good &= pl.col(stored).is_between(max(low, -HUGE), min(high, HUGE))
        if stored in (POSITION, REPEATS):
            column = pl.when(column % 1 == 0).then(column).cast(pl.Int64, strict=False)
    elif stored == TIME:
        column = time(sample, table.source, table.how.time_format, table.name)
        rule = "a time must be a date or a number, alike in all files, with any zone as an offset."
    elif stored == AVAILABLE:
        column = by_batch(name, values.lists, values.LABELS)
        good |= not roles.offers  # in Vowpal Wabbit's text, no list means every action
        rule = "every row needs a list of its available actions."
    else:
        column, rule = _text(sample, few=stored == ACTION), f"every row needs its {option}."
    if stored in roles.assumed:
        rule += f" If this isn't the {option}, give {Option(option, False)}."
    return [column.alias(stored), Check(name, ~good, rule)]


def _limits(roles: Roles) -> dict[str, tuple[float, float, str]]:
    """The roles that are numbers: the lowest, the highest, and the rule in words."""
    low, high = roles.reward_range or (-inf, inf)
    span = f" from {low:g} to {high:g}, as stated" if roles.reward_range else ""
    chance = "a propensity must be above 0 and at most 1, and all written in the same way."
    limits = {
        REWARD: (low, high, f"a reward must be a number{span}."),
        PROPENSITY: (TINY, 1 + 1e-9, chance),
        COUNT: (TINY, inf, "a weight must be a number above 0."),
        REPEATS: (0, inf, "a count must be a whole number, 0 or more."),
        POSITION: (-inf, inf, "a position must be a whole number."),
    }
    if roles.continuous:
        limits[ACTION] = -inf, inf, "a continuous action must be a number."
        limits[PROPENSITY] = TINY, inf, "a density must be a number above 0."
    return limits


def others(table: Table, roles: Roles, names: Iterable[str]) -> Reading:
    """Columns without a role, or the hashes of those whose names start with KEY.

    A column is numbers if every value is one, and otherwise text. Only context can be at fault: a
    check with no rule only brings a row to the sample, where it changes how the column is read.
    """
    for name in names:
        if name.startswith(KEY):
            yield table.key([name.removeprefix(KEY)]).alias(name)
            continue
        cells, cell = table.sample[name], pl.col(name)
        as_text = matches(name, *roles.categories) or roles.is_id(name)
        if roles.offers and (lists := _lists(cells, as_text)) is not None:
            yield lists
        elif as_text:
            yield _text(cells, few=False if roles.is_id(name) else None)
        elif cells.dtype.is_nested() or cells.dtype == pl.Boolean:
            yield cell
            if name in roles.context and cells.dtype.is_nested():
                yield Check(name, cell.is_not_null(), "context needs one value in each cell.")
        elif _holds_numbers(table, roles, name):
            yield from _numbers(table, name, context=name in roles.context)
        else:
            yield _text(cells, few=None)
            if cells.dtype == pl.String and values.filled(cells).is_empty():
                # Words such as NA are text among text, but gaps once a number turns up.
                yield Check(name, ~cell.str.contains(values.MISSING), "")


def _numbers(table: Table, name: str, *, context: bool) -> Reading:
    """Whole numbers in the narrowest type that the sample suggests, and any others as floats."""
    cells, cell, number = table.sample[name], pl.col(name), table.number(name)
    if cells.dtype.is_integer():
        return [cell, Check(name, cell >= 2**63, "")] if cells.dtype == pl.UInt64 else [cell]
    if cells.dtype == pl.String and cells.count() and _are_whole(values.filled(cells)):
        number = cell.cast(pl.Int64, strict=False)  # with every digit, unless 007 turns up
        number = pl.when((cell == "0") | ~cell.str.starts_with("0")).then(number)
    found, value = table.sample.select(number).to_series().fill_nan(None), pl.col(SCRATCH + name)
    kept, good = value.fill_nan(None), value.is_finite() | (not context)
    if found.cast(pl.Int64, strict=False).eq_missing(found).all():
        kept = value.cast(pl.Int8 if (found.abs() < SMALL).all() else pl.Int64, strict=False)
        good = kept == value
    bad = good.ne_missing(True)
    if found.has_nulls():  # until the sample has a gap, one may as well count as a fault
        bad &= ~(cell.cast(pl.String).str.contains(values.MISSING) | cell.is_null())
    mend = f"Mend it, or list the column in {Option('categories')}."
    check = Check(name, bad, f"a number in the context must be finite. {mend}")
    return [number.alias(SCRATCH + name), kept.alias(name), check]


def _are_whole(text: pl.Series) -> bool:
    return not text.cast(pl.Int64, strict=False).has_nulls()


def _text(sample: pl.Series, *, few: bool | None) -> pl.Expr:
    """Labels. If there are `few`, or the sample suggests it, each is stored once."""
    if sample.n_unique() <= 500 if few is None or sample.dtype == pl.Categorical else few:
        return by_batch(sample.name, values.categories, pl.Categorical)
    return by_batch(sample.name, values.labels, pl.String)


def _holds_numbers(table: Table, roles: Roles, name: str) -> bool:
    cells = table.sample[name]
    if cells.dtype != pl.String:
        hashes = cells.dtype == pl.UInt64 and (cells >= 2**63).any()
        return (cells.dtype.is_numeric() and not hashes) or cells.dtype == pl.Null
    text = values.filled(cells)
    if text.is_empty():
        return cells.count() == 0
    if text.str.contains(r"^-?0\d" if _are_whole(text) else ID).any():
        return False
    if name in roles.context:  # a few words among its numbers are a slip, to be refused
        if text.str.contains(r"^\W*\d[\d.,\s]*\W*$").sum() > len(text) / 2:
            return True
    else:  # a candidate's choices keep the spelling of actions such as "1.10" or "NA"
        actions = values.labels(table.sample[roles.names[ACTION]])
        spelled = actions.filter(~actions.str.contains(PLAIN) & (not roles.continuous))
        if cells.str.strip_chars().is_in(spelled.implode()).any():
            return False
    return table.sample.select(table.number(name)).to_series().count() == len(text)


def _lists(cells: pl.Series, as_text: bool) -> pl.Expr | None:
    """A value for each offer. Text counts as lists if it has brackets, or holds only numbers."""
    if not values.holds_lists(cells):
        return None
    read = values.number_lists(cells).explode().count()
    words = read < values.filled(values.lists(cells).explode()).len()
    bracketed = cells.dtype.is_nested() or values.labels(cells).str.contains(r"^\[.*\]$").all()
    if words and not bracketed:
        return None
    if words or as_text:
        return by_batch(cells.name, values.lists, values.LABELS).cast(pl.List(pl.String))
    return by_batch(cells.name, values.number_lists, pl.List(pl.Float64))
