"""Cells as people write them, as labels and numbers. What can't be read becomes null."""

from typing import Any

import numpy as np
import polars as pl

from ope.data.labels import WHOLE, as_labels

# A decimal mark that can't be a mark between thousands, as that of 1,234 could.
POINT, COMMA = (rf"^\W*(0{m}\d+|[\d.,\s]+{m}(\d\d?|\d{{4,}}))\W*$" for m in (r"\.", ","))
MISSING = r"(?i)^\s*(|-|na|n/a|nan|null|none|<na>|\\n|#[a-z/0]+[!?]?)\s*$"
PLAIN = r"^-?(0|[1-9]\d*)(\.\d*[1-9])?$"  # a number that is written as it would be printed
ID = r"^\s*-?(0\d+|\d{16,})\s*$"  # as a float it would lose a digit
ROUNDED = r"^\d[.,]\d{1,5}E\+[12]\d$"  # what a spreadsheet leaves of a long id
YES_NO = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(
    ["false", "f", "no", "n"], "0"
)


def labels(column: pl.Series) -> pl.Series:
    """Trimmed text, in which 7.0 is 7. Values that repeat are stored once, as categories."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        column = pl.Series(column.name, [v if v is None else str(v) for v in column.to_list()])
    text = as_labels(no_nan(column))
    if column.dtype != pl.Categorical and text.head(4000).n_unique() > 2000:
        return tidy(text)
    text = text.cast(pl.Categorical)
    found = text.unique().cast(pl.String)
    if not found.str.contains(r"^$|^\s|\s$|\.0+$|[^[:ascii:]]").any():
        return text
    return text.cast(pl.String).replace(found, tidy(found)).cast(pl.Categorical)


def tidy(text: Any) -> Any:
    """One spelling of a Series or expression of labels."""
    text = text.str.strip_chars().str.normalize("NFC").replace("", None)
    return text.str.replace(WHOLE, "$1")


def numbers(column: pl.Series, *, comma: bool = False, sure: bool = False) -> pl.Series:
    """Floats. `comma` is for a decimal comma; 1,234 or 1.234 is thousands only if that is sure."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return no_nan(column.cast(pl.Float64))
    text = column.cast(pl.String) if column.dtype == pl.String else labels(column).cast(pl.String)
    plain = text.cast(pl.Float64, strict=False)
    if not comma and plain.null_count() == text.null_count():
        return no_nan(plain)
    text = text.str.normalize("NFKC").str.replace("−", "-").str.strip_chars()
    units = text.filter(~text.str.contains(MISSING)).str.extract(r"([%$€£¥])").unique().to_list()
    if len(units) == 1 and units[0]:
        text = text.str.replace(rf"\s*[{units[0]}]\s*", "")
    mark, group = (",", r"\.") if comma else (r"\.", ",")
    grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}([{group} '’]\d{{3}})+({mark}\d*)?$")
    sure = sure or (grouped & text.str.contains(rf"{group}.*{mark}")).any()
    unclear = text.str.contains(rf"^-?[1-9]\d{{0,2}}{group}\d{{3}}$") & (not sure)
    text = text.str.replace_all(rf"[{group} '’]", "").zip_with(grouped.fill_null(False), text)
    found = text.str.replace(mark, ".").cast(pl.Float64, strict=False).fill_nan(None)
    return found.set(unclear.fill_null(False), None) / (100 if units == ["%"] else 1)


def narrow(column: pl.Series) -> pl.Series:
    """Whole numbers in as few bits as hold them."""
    gaps = column.has_nulls()
    values = (column.drop_nulls() if gaps else column).to_numpy()
    with np.errstate(invalid="ignore"):
        for bits in (np.int8, np.int16, np.int32):
            if ((small := values.astype(bits)) == values).all():
                narrowed = pl.Series(column.name, small)
                return column.cast(narrowed.dtype) if gaps else narrowed
            if values[0] % 1:
                break
    return no_nan(column)


def no_nan(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() and column.is_nan().any() else column


def yes_no(column: pl.Series) -> pl.Series:
    """TRUE and yes as 1, FALSE and no as 0."""
    if column.dtype.is_numeric() or column.dtype.is_nested():
        return column
    text = column.cast(pl.String)
    if not text.str.contains(r"(?i)^\s*[tfyn]").any():
        return text
    return text.str.strip_chars().str.to_lowercase().replace_strict(YES_NO, default=text)


def lists(column: pl.Series) -> pl.Series:
    """Lists of labels, from real lists or from text such as a|b, "a, b" or ["a", "b"]."""
    if not column.dtype.is_nested():
        bare = column.cast(pl.String).str.strip_chars(" [](){}")
        column = bare.str.extract_all(r"""\s*("[^"]*"|'[^']*'|[^,;|]+)""")
    item = tidy(pl.element().str.strip_chars(" '\""))
    return column.cast(pl.List(pl.String)).list.eval(item.drop_nulls())
