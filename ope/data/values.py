"""Cells as people write them, as labels, numbers, times and lists.

What can't be read is null or NaN. Some functions take a whole batch of cells, so that a batch which
is tidy already costs little. The others take a sample of a column, and give the expression that
reads it.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from ope.data.labels import WHOLE, as_labels
from ope.errors import InputError, Option

# A decimal comma that can't be a mark between thousands, as that of 1,234 could.
COMMA = r"^\W*(0,\d+|[\d.,\s]+,(\d\d?|\d{4,}))\W*$"
GROUPED = r"^\W*[1-9]\d{0,2}([.,]\d{3})+\W*$"  # its marks may all stand between thousands
MISSING = r"(?i)^\s*(|-|na|n/a|nan|null|none|<na>|\\n|#[a-z/0]+[!?]?)\s*$"
UNTIDY = r"^$|^\s|\s$|\.0+$|^\\N$|[^[:ascii:]]"
EMPTY = ["", r"\N"]  # the second is how databases write a null
YES_NO = dict.fromkeys(("true", "t", "yes", "y"), "1")
YES_NO |= dict.fromkeys(("false", "f", "no", "n"), "0")
LABELS = pl.List(pl.Categorical)


def by_batch(name: str, read: Callable[[pl.Series], pl.Series], dtype: Any) -> pl.Expr:
    """The expression that reads a column with one of the functions of a batch."""
    return pl.col(name).map_batches(lambda cells: read(cells), dtype, is_elementwise=True)


def labels(cells: pl.Series) -> pl.Series:
    """Trimmed text, in which 7.0 is 7."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        cells = pl.Series(cells.name, map(_as_text, cells.to_list()), pl.String)
    text = as_labels(cells.fill_nan(None) if cells.dtype.is_float() else cells)
    if cells.dtype.is_integer() or _is_tidy(text):
        return text
    text = text.str.strip_chars().str.normalize("NFC").replace(EMPTY, None)
    return text.str.replace(WHOLE, "$1")


def categories(cells: pl.Series) -> pl.Series:
    """`labels`, with each stored once. Only the distinct ones need looking at."""
    if cells.dtype in (pl.String, pl.Categorical) or cells.dtype.is_integer():
        found = cells if cells.dtype == pl.Categorical else cells.cast(pl.String)
        found = found.cast(pl.Categorical)
        if not found.unique().cast(pl.String).str.contains(UNTIDY).any():
            return found
    return labels(cells).cast(pl.Categorical)


def keys(cells: pl.Series) -> pl.Series:
    """A hash of each of `labels`, or null. It is much cheaper than keeping millions of ids."""
    if cells.dtype in (pl.String, pl.Int64) and cells.head(100).rle().len() < len(cells[:100]) / 2:
        runs = cells.rle().struct.unnest()  # in a long log, each request's id comes many times
        return keys(runs["value"]).gather(np.repeat(np.arange(runs.height), runs["len"]))
    text = labels(cells)
    return text.hash().set(text.is_null(), None) if text.has_nulls() else text.hash()


def _as_text(cell: Any) -> str | None:
    """Warehouses store both text and UUIDs as bytes."""
    if not isinstance(cell, bytes):
        return None if cell is None else str(cell)
    text = cell.decode(errors="surrogateescape")
    return text if text.isprintable() else str(UUID(bytes=cell)) if len(cell) == 16 else cell.hex()


def _is_tidy(text: pl.Series) -> bool:
    """A quick way to be sure that `labels` would change nothing."""
    every = text.str.join("").cast(pl.Binary).item()
    lowest = np.frombuffer(every, np.int8).min(initial=127)  # beyond ASCII, bytes are negative
    plain = lowest > ord(" ") and b"\\" not in every and b"." not in every
    return bool(text.str.len_bytes().min() != 0 if plain else not text.str.contains(UNTIDY).any())


def filled(sample: pl.Series) -> pl.Series:
    """The cells that hold something, as text."""
    text = labels(sample) if sample.dtype != pl.String else sample
    return text.filter(~text.str.contains(MISSING))


def yes_no(text: pl.Expr) -> pl.Expr:
    """TRUE and yes as 1, FALSE and no as 0."""
    return text.str.strip_chars().str.to_lowercase().replace_strict(YES_NO, default=text)


def number(
    sample: pl.Series, decimal: str | None = None, *, commas: bool = False, words: bool = False
) -> pl.Expr:
    """The expression that reads a column as floats, if it is written as this sample of it is.

    Args:
        sample: Some of the column's cells.
        decimal: The decimal mark, if the user gave it. Only then is 1,234 or 1.234 thousands.
        commas: Whether the file has decimal commas elsewhere.
        words: Whether yes and no count as 1 and 0.
    """
    if sample.dtype.is_numeric() or sample.dtype == pl.Boolean:
        return pl.col(sample.name).cast(pl.Float64)
    is_text = sample.dtype == pl.String
    text = pl.col(sample.name) if is_text else by_batch(sample.name, labels, pl.String)
    cells = filled(sample)
    dotted = cells.filter(cells.str.contains(r"\.\d+\W*$"))
    points = not dotted.str.contains(GROUPED).all()  # some cell surely has a decimal point
    # 1.472 may be over a thousand if it stands beside 950, or is in euros.
    amounts = len(dotted) and not points and cells.str.contains(r"^\W*[1-9]\d\d?\W*$|€").any()
    comma = decimal == "," if decimal else commas or amounts or cells.str.contains(COMMA).any()
    if not (comma or cells.cast(pl.Float64, strict=False).has_nulls()):
        return text.cast(pl.Float64, strict=False)
    text = (yes_no(text) if words else text).str.normalize("NFKC").str.replace("−", "-")
    text, units = text.str.strip_chars(), cells.str.extract(r"([%$€£¥])").unique().to_list()
    if len(units) == 1 and units[0]:  # a cell without the sign is then written in another way
        sign = rf"\s*[{units[0]}]\s*"
        text = pl.when(text.str.contains(sign)).then(text.str.replace(sign, ""))
    mark, group = (",", r"\.") if comma else (r"\.", ",")
    grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}([{group} '’]\d{{3}})+({mark}\d*)?$")
    sure = bool(decimal) or cells.str.contains(rf"\d{group}\d{{3}}{mark}").any()
    sure = sure and not (comma and points)  # as when the files of one log differ in their marks
    unclear = text.str.contains(rf"^-?[1-9]\d{{0,2}}{group}\d{{3}}$") & (not sure)
    text = pl.when(grouped).then(text.str.replace_all(rf"[{group} '’]", "")).otherwise(text)
    found = text.str.replace(mark, ".").cast(pl.Float64, strict=False)
    return (pl.when(~unclear).then(found) / (100 if units == ["%"] else 1)).alias(sample.name)


def numbers(cells: pl.Series, *, words: bool = False) -> pl.Series:
    """`number`, for cells that are their own sample."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    if cells.dtype == pl.String and not (plain := cells.cast(pl.Float64, strict=False)).has_nulls():
        return plain  # which spares a served request the building of an expression
    return cells.to_frame("cells").select(number(cells.alias("cells"), words=words)).to_series()


def holds_lists(sample: pl.Series) -> bool:
    """Whether a column has several values in a cell."""
    if sample.dtype in (pl.String, pl.Categorical):
        return bool(sample.cast(pl.String).str.contains(r"^\s*[\[({]|[;|]|\.\d*\s*,").any())
    return sample.dtype in (pl.List, pl.Array) and not sample.dtype.inner.is_nested()  # type: ignore[attr-defined]


def lists(cells: pl.Series) -> pl.Series:
    """Lists of labels, from real lists or from text such as a|b, "a, b" or ["a", "b"]."""
    return _each_item(cells, categories, LABELS).list.drop_nulls()


def number_lists(cells: pl.Series) -> pl.Series:
    """Lists of floats, from real lists or from text such as 0.2;0.8 or [true, false]."""
    return _each_item(cells, lambda items: numbers(items, words=True), pl.List(pl.Float64))


def _each_item(cells: pl.Series, read: Callable[[pl.Series], pl.Series], kind: Any) -> pl.Series:
    """A column as flat lists, with their items read. Lists of lists can't be read."""
    if cells.dtype.is_nested() and not holds_lists(cells):
        return pl.Series(cells.name, dtype=kind).clear(len(cells))
    if cells.dtype == pl.Array:
        cells = cells.arr.to_list()
    elif cells.dtype != pl.List:
        bare = cells.cast(pl.String).str.strip_chars(" [](){}")
        found = bare.str.extract_all(r"""\s*("([^"\\]|\\.)*"|'[^']*'|[^,;|]+)""")
        cells = found.list.eval(pl.element().map_batches(_unquoted, pl.String, is_elementwise=True))
    return cells.list.eval(pl.element().map_batches(read, kind.inner, is_elementwise=True))


def _unquoted(items: pl.Series) -> pl.Series:
    """Items without the quotation marks around them, and with JSON's escapes undone."""
    items = items.str.strip_chars()
    escaped = items.set(~items.str.contains(r'^".*\\.*"$'), None)
    bare = items.str.replace(r"""^"(.*)"$|^'(.*)'$""", "$1$2")
    return escaped.str.json_path_match("$").fill_null(bare)  # a backslash may be only a backslash


def spells_number(text: Any) -> bool:
    """Whether a value is like 1,234 or 1.234, which is a number in two ways."""
    return isinstance(text, str) and bool(re.search(GROUPED, text))


INSTANT = pl.Datetime("us", "UTC")
ISO = ["%+", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d"]
SHORT_DATE = r"^\s*(?:[A-Za-z]+,? )?(\d\d?)[/-](\d\d?)[/-]\d\d"
YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d$"  # 05012024 would be out of order as a number


def time(sample: pl.Series, whole: pl.LazyFrame, pattern: str | None, source: str) -> pl.Expr:
    """The expression that reads a column of times. One without a zone is in UTC.

    Args:
        sample: Some of the column's cells.
        whole: A frame with all of them, in case only a late date shows whether the day is first.
        pattern: Their spelling, if the user gave it.
        source: What a message calls the table.
    """
    cell, text = pl.col(sample.name), filled(sample)
    if sample.dtype in (pl.Date, pl.Datetime):
        return cell.cast(INSTANT)
    if pattern:
        return _parsed(by_batch(sample.name, labels, pl.String), pattern)
    if sample.dtype.is_numeric():
        return cell.cast(pl.Int64 if sample.dtype.is_integer() else pl.Float64).fill_nan(None)
    cell, day_first = cell.cast(pl.String).str.strip_chars(), None
    if len(text) and re.fullmatch(r"\s*-?\d+([.,]\d+)?([eE][+-]?\d+)?\s*", text[0]):
        if text.str.contains(YEAR_LAST).all():
            raise _unclear(sample.name, source)
        fractions = text.str.strip_chars().cast(pl.Int64, strict=False).has_nulls()
        return cell.str.replace(",", ".").cast(pl.Float64 if fractions else pl.Int64, strict=False)
    if text.str.contains(SHORT_DATE).any():
        first, second = (cell.str.extract(SHORT_DATE, k).cast(pl.Int8) for k in (1, 2))
        shown = whole.select(a=(first > 12).any(), b=(second > 12).any(), c=(first != second).any())
        day_first, month_first, matters = shown.collect().row(0)
        if matters and day_first == month_first:
            raise _unclear(sample.name, source)
    return by_batch(sample.name, partial(_instants, day_first=day_first), INSTANT)


def _unclear(column: str, source: str) -> InputError:
    return InputError(
        f"The dates in column {column!r} of {source} can be read in more than one way, as "
        f"01/02/2024 can. Give their spelling, such as {Option('time_format', '%d/%m/%Y %H:%M')}."
    )


def _instants(cells: pl.Series, day_first: bool | None) -> pl.Series:
    """Polars reads the ISO spellings, and pandas the rest."""
    text = cells.cast(pl.String)
    # Failing is as slow as parsing, so the first cell's exact spelling goes first.
    spellings = [*_fixed_width(text.first() or ""), *ISO]
    readers = [partial(_parsed, spelling=each) for each in spellings]
    found = readers[0](text)
    for read in (*readers[1:], partial(_freely, day_first)):
        if found.null_count() > text.null_count():
            found = found.fill_null(read(text.set(found.is_not_null(), None).str.strip_chars()))
    return found


def _fixed_width(cell: object) -> list[str]:
    """This cell's exact spelling, if it has one in UTC. Polars parses that five times as fast."""
    shape = r"[\d-]{10}([ T])[\d:]{8}(?:\.((?:\d{3}){1,3}))?(Z|\+00:00| UTC|)"
    if not (match := re.fullmatch(shape, str(cell))):
        return []
    between, fraction, zone = match.groups()
    return [f"%Y-%m-%d{between}%H:%M:%S{f'.%{len(fraction)}f' if fraction else ''}{zone}"]


def _parsed(text: Any, spelling: str) -> Any:
    return text.str.to_datetime(spelling, time_unit="us", time_zone="UTC", strict=False)


def _freely(day_first: bool | None, text: pl.Series) -> pl.Series:
    import pandas as pd

    # JavaScript's GMT+0900 means +0900, whereas pandas would take it for the opposite.
    text = text.str.replace(r"(?i)\s*(GMT|UTC)\s*([+-]\d[\d:]*)(\s*\(.*\))?$", " $2")
    named_zone = text.str.contains(r"\d\s*([AP]M\s+)?[A-Z]{3,5}\b(\s+\d{4})?$")
    named_zone &= ~text.str.contains("UTC|GMT")  # CST is three zones, and pandas may drop it
    short, dated = text.str.contains(SHORT_DATE), text.str.contains(r"^[^:]*\d[^\d:]+\d")
    dates = text.filter(dated & ~named_zone & ~(short & (day_first is None))).unique()
    day_leads = dates.str.contains(r"^\d\d?\.\d\d?\." + f"|{SHORT_DATE}" * bool(day_first))
    read = partial(pd.to_datetime, format="mixed", utc=True, errors="coerce")
    groups = {leads: dates.filter(day_leads == leads) for leads in (False, True)}
    times = (read(some.to_list(), dayfirst=leads) for leads, some in groups.items())
    instants = pl.concat(pl.Series(some.as_unit("us")) for some in times)
    return text.replace_strict(pl.concat(groups.values()), instants, default=None)
