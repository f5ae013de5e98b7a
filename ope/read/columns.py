"""The columns without a role: context, candidates, segments. Only context can be at fault."""

from collections.abc import Iterable

import polars as pl

from ope.data import values
from ope.data.names import matches
from ope.data.roles import KEY
from ope.errors import Option
from ope.read.cells import Cells
from ope.read.findings import GAPS


def others(cells: Cells, names: Iterable[str]) -> pl.DataFrame:
    """These columns, or the hashes of those whose names are marked with KEY."""
    return pl.DataFrame(
        {
            n: cells.key([n.removeprefix(KEY)]) if n.startswith(KEY) else other(cells, n)
            for n in names
        }
    )


def other(cells: Cells, name: str) -> pl.Series:
    """Numbers if every value is one, and otherwise text."""
    column, rules = cells[name], cells.rules
    kinds, context = cells.seen.kinds.setdefault(name, set()), rules.roles.is_context(name)
    as_text = matches(name, *rules.categories) or rules.roles.is_id(name)
    if cells.sparse and column.dtype.is_numeric() and not as_text and "text" not in kinds:
        kinds.add("number")
        return column
    if column.null_count() == len(column):
        return pl.Series(name).clear(len(column))
    if rules.offers and "text" not in kinds and (lists := _lists(column, as_text)) is not None:
        kinds.add("list")
        return lists
    dtype, found = column.dtype, None
    if context and dtype.is_nested():
        cells.refuse(column, column.is_not_null(), "context needs one value in each cell.")
    if "text" not in kinds and not as_text:
        if dtype.is_nested() or dtype == pl.Boolean:
            kinds.add(str(dtype))
            return column
        if dtype.is_numeric() and not (dtype == pl.UInt64 and (column >= 2**63).any()):
            found = column.cast(pl.Float64) if dtype.is_decimal() else column
        elif dtype == pl.String:
            found = _all_numbers(cells, column, context)
    if found is None:
        kinds.add("text")
        return values.labels(column)
    if found.null_count() == len(found):
        kinds.add(GAPS)
        return pl.Series(name).clear(len(found))
    kinds.add("number")
    found = values.narrow(found)
    if context and found.dtype.is_float():
        cells.refuse(column, found.is_infinite(), "a number in the context must be finite.")
    return found


def _lists(column: pl.Series, as_text: bool) -> pl.Series | None:
    """A value for each offer. Text counts as lists if it has brackets, or holds only numbers."""
    if not values.holds_lists(column):
        return None
    numbers = values.number_lists(column)
    unread = numbers.list.drop_nulls().list.len().sum() < numbers.list.len().sum()
    if column.dtype.is_nested():
        if numbers.null_count() > column.null_count():
            return None
        unread = unread and not column.dtype.inner.is_numeric()  # type: ignore[attr-defined]
    elif unread and not column.cast(pl.String).str.contains(r"^\s*\[.*\]\s*$").all():
        return None
    return values.lists(column).cast(pl.List(pl.String)) if unread or as_text else numbers


def _all_numbers(cells: Cells, text: pl.Series, context: bool) -> pl.Series | None:
    found = text.cast(pl.Int64, strict=False)
    if found.null_count() == text.null_count():
        padded = text.str.len_bytes().max() != 1 and text.str.contains(r"^-?0\d").any()
        return None if padded else found
    if text.str.contains(values.ID).any():
        return None
    if not context and _has_respelled_actions(cells, text):
        return None
    if context:
        cells.notice_commas(text, surely_numbers=False)
    found = cells.numbers(text)
    bad = found.is_null() & ~text.str.contains(values.MISSING)
    if not bad.any():
        return found
    if context and text.str.contains(r"^\W*\d[\d.,\s]*\W*$").sum() > text.count() / 2:
        rule = "the rest of this context is numbers. Mend it, or list it in "
        cells.refuse(text, bad, rule, Option("categories"), ".")
    return None


def _has_respelled_actions(cells: Cells, text: pl.Series) -> bool:
    """A candidate's choices keep the spelling of actions such as "1.10" or "NA"."""
    actions = pl.Series(list(cells.seen.actions), dtype=pl.String)
    spelled = actions.filter(~actions.str.contains(values.PLAIN))
    return bool(len(spelled) and text.str.strip_chars().is_in(spelled.implode()).any())
