"""The columns that have a role, each read and checked as its role demands."""

from collections.abc import Mapping, Sequence
from math import inf

import numpy as np
import polars as pl

from ope.data import values
from ope.data.roles import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    HASHED,
    POSITION,
    PROPENSITY,
    REWARD,
    TIME,
    USER,
)
from ope.data.times import times
from ope.errors import Option
from ope.read import offers
from ope.read.cells import Cells
from ope.read.roles import option_of


def decisions(cells: Cells, **done: pl.Series) -> pl.DataFrame:
    """A batch's roles as a log stores them. Some may be `done` already."""
    names = cells.rules.roles.names
    listed = AVAILABLE in names and values.holds_lists(cells[names.get(PROPENSITY, "")])
    own = {r: cells[name] for r, name in names.items() if r not in (CHOSEN, *HASHED, *done)}
    chances = own.pop(PROPENSITY) if listed else None
    for role in own.keys() & {REWARD, PROPENSITY}:
        cells.notice_commas(own[role], surely_numbers=True)
    done |= {role: _READERS.get(role, _labels)(cells, own[role], role) for role in own}
    for role, columns in cells.rules.roles.keys.items():
        done[role] = done[role] if role in done else ids(cells, role, columns)
    if AVAILABLE in done:
        done |= offers.checked(cells, done[ACTION], done[AVAILABLE], chances)
    if PROPENSITY not in done:
        done[PROPENSITY] = _constant(cells, done[ACTION])
    return pl.DataFrame(done)


def ids(cells: Cells, role: str, columns: Sequence[str]) -> pl.Series:
    """A hash of some columns. Only the user may be unknown."""
    found = cells.key(columns)
    if role != USER and found.has_nulls():
        for name in columns:
            cells.refuse(cells[name], cells.key([name]).is_null(), "every row needs its key.")
    return found


def actions(cells: Cells, column: pl.Series, role: str = ACTION) -> pl.Series:
    """Labels as categories, or amounts."""
    if cells.rules.continuous:
        return cells.within(column, -inf, inf, "a continuous action must be a number.")
    clean = column.dtype == pl.Categorical and not (column.has_nulls() or cells.seen.faults)
    if clean and cells.rules.actions is None and cells.seen.actions >= set(values.distinct(column)):
        return column  # earlier batches have checked all of these
    found = _labels(cells, column, role, categories=True)
    taken = values.distinct(found)
    cells.seen.meet(set(taken))
    if len(rounded := taken.filter(taken.str.contains(values.ROUNDED))):
        rule = "a spreadsheet has rounded this id. Export the column again, as text."
        cells.refuse(column, found.cast(pl.String).is_in(rounded.implode()), rule)
    listed = cells.rules.actions
    if listed is not None and not taken.is_in(listed.implode()).all():
        rule = "it isn't among the actions or items that were given."
        cells.refuse(column, ~found.cast(pl.String).is_in(listed.implode()), rule)
    return found


def _labels(cells: Cells, column: pl.Series, role: str, *, categories: bool = False) -> pl.Series:
    found = values.labels(column, categories=categories)
    if found.has_nulls():
        cells.refuse(column, found.is_null(), f"every row needs its {option_of(role)}.")
    return found


def _reward(cells: Cells, column: pl.Series, _: str) -> pl.Series:
    low, high = cells.rules.reward_range or (-inf, inf)
    span = f" from {low:g} to {high:g}, as stated" if cells.rules.reward_range else ""
    return cells.within(values.yes_no(column), low, high, f"a reward must be a number{span}.")


def _propensity(cells: Cells, column: pl.Series, _: str) -> pl.Series:
    if cells.rules.continuous:
        return cells.within(column, 1e-100, inf, "a density must be a number above 0.")
    return cells.within(column, 1e-100, 1 + 1e-9, offers.PROPENSITY_RULE)


def _constant(cells: Cells, action: pl.Series) -> pl.Series:
    """The propensities that an option gives. Those to be estimated are 1 until then."""
    given = cells.rules.constant
    if not isinstance(given, Mapping):
        return pl.Series(np.full(len(cells), given or 1.0))
    found = action.cast(pl.String).replace_strict(given, default=None, return_dtype=pl.Float64)
    column = cells[cells.rules.roles.names[ACTION]]
    cells.refuse(column, found.is_null(), "it has no share in ", Option("propensity"), ".")
    return found


def _weight(cells: Cells, column: pl.Series, _: str) -> pl.Series:
    return cells.within(column, 1e-100, inf, "a weight must be a number above 0.")


def _position(cells: Cells, column: pl.Series, _: str) -> pl.Series:
    found = cells.numbers(column)
    whole = found.cast(pl.Int64, strict=False)
    cells.refuse(column, (whole != found).fill_null(True), "a position must be a whole number.")
    return whole


def instants(cells: Cells, column: pl.Series, _: str = TIME) -> pl.Series:
    """Times, as instants or as numbers."""
    found = times(column, cells.rules.time_format, cells.seen.habits)
    cells.refuse(column, found.is_null(), "a time must be a date or a number.")
    kind = "number" if found.dtype.is_numeric() else "date"
    cells.seen.kinds.setdefault(column.name, set()).add(kind)
    return found


def _available(cells: Cells, column: pl.Series, _: str) -> pl.Series:
    lists = values.lists(column)
    if cells.rules.offers:  # in Vowpal Wabbit's text, no list means every action
        cells.refuse(column, lists.is_null(), "every row needs a list of its available actions.")
    cells.seen.meet(set(values.distinct(lists.explode())))
    return lists


_READERS = {
    ACTION: actions,
    REWARD: _reward,
    PROPENSITY: _propensity,
    COUNT: _weight,
    POSITION: _position,
    TIME: instants,
    AVAILABLE: _available,
}
