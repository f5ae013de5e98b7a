"""A column of times as numbers, or as instants in UTC. What can't be read becomes null."""

import re
from functools import partial

import polars as pl

from ope.data.labels import as_labels
from ope.data.values import numbers

DAY_FIRST, MONTH_FIRST, UNSURE = "day first", "month first", "unsure"
ISO = ["%+", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d"]
SHORT_DATE = r"^(?:[A-Za-z]+,? )?(\d\d?)[/-](\d\d?)[/-]\d\d"
YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d$"  # 05012024 would be out of order as a number


def times(column: pl.Series, pattern: str | None, habits: set[str]) -> pl.Series:
    """A time without a zone is in UTC. `habits` learns whether the day or the month is first."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us", "UTC"))
    if column.dtype.is_numeric() and not pattern:
        return column.cast(pl.Int64) if column.dtype.is_integer() else numbers(column)
    text = as_labels(column).str.strip_chars()
    if not pattern and re.fullmatch(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", text[0] or ""):
        if text.str.contains(YEAR_LAST).all():
            habits.add(UNSURE)
        whole = text.cast(pl.Int64, strict=False)
        return numbers(text.str.replace(",", ".")) if whole.has_nulls() else whole
    if pattern:
        return _parsed(text, pattern)
    # Failing is as slow as parsing, so the first cell's spelling goes first.
    spellings = [*_fixed_width(text[0] or ""), *ISO]
    first = next((s for s in spellings if _parsed(text[:1], s).count()), ISO[0])
    found, others = _parsed(text, first), [partial(_parsed, spelling=s) for s in ISO if s != first]
    for read in (*others, partial(_freely, habits=habits)):
        if found.null_count() > text.null_count():
            found = found.fill_null(read(text.set(found.is_not_null(), None)))
    return found


def _fixed_width(cell: str) -> list[str]:
    """This cell's exact spelling, if it has one in UTC. Polars parses that five times as fast."""
    match = re.fullmatch(r"[\d-]{10}([ T])[\d:]{8}(?:\.((?:\d{3}){1,3}))?(Z|\+00:00| UTC|)", cell)
    if not match:
        return []
    between, fraction, zone = match.groups()
    return [f"%Y-%m-%d{between}%H:%M:%S{f'.%{len(fraction)}f' if fraction else ''}{zone}"]


def _parsed(text: pl.Series, spelling: str) -> pl.Series:
    return text.str.to_datetime(spelling, time_unit="us", time_zone="UTC", strict=False)


def _freely(text: pl.Series, habits: set[str]) -> pl.Series:
    import pandas as pd

    dates = text.filter(text.str.contains(r"^[^:]*\d[^\d:]+\d")).unique()  # not a bare clock
    first, second = (dates.str.extract(SHORT_DATE, k).cast(pl.Int8) for k in (1, 2))
    habits |= {habit for habit, n in [(DAY_FIRST, first), (MONTH_FIRST, second)] if (n > 12).any()}
    if (first != second).any() and not habits & {DAY_FIRST, MONTH_FIRST}:
        habits.add(UNSURE)
    dotted = dates.str.contains(r"^\d\d?\.\d\d?\.")
    day_leads = dotted | (first.is_not_null() & (DAY_FIRST in habits))
    groups = {leads: dates.filter(day_leads == leads) for leads in (False, True)}
    read = [
        pd.to_datetime(some.to_list(), format="mixed", dayfirst=leads, utc=True, errors="coerce")
        for leads, some in groups.items()
    ]
    instants = pl.concat([pl.Series(some.as_unit("us")) for some in read])
    return text.replace_strict(pl.concat(groups.values()), instants, default=None)
