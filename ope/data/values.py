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
UNTIDY = r"^$|^\s|\s$|\.0+$|^\\N$|[^[:ascii:]]"
EMPTY = ["", r"\N"]  # the second is how databases write a null
LIST = r"^\s*[\[({]|[;|]|\.\d*\s*,"  # several numbers in one cell
YES_NO = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(
    ["false", "f", "no", "n"], "0"
)


def labels(column: pl.Series, *, categories: bool = False) -> pl.Series:
    """Trimmed text, in which 7.0 is 7. Values that repeat are stored once, as categories."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        column = pl.Series(column.name, [v if v is None else str(v) for v in column.to_list()])
    text = column if column.dtype == pl.Categorical else as_labels(no_nan(column))
    if not categories and column.dtype != pl.Categorical and text.head(4000).n_unique() > 2000:
        return text if _is_tidy(text) else tidy(text)
    text = text.cast(pl.Categorical)
    found = distinct(text)
    if not found.str.contains(UNTIDY).any():
        return text
    return text.cast(pl.String).replace(found, tidy(found)).cast(pl.Categorical)


def distinct(categories: pl.Series) -> pl.Series:
    """The labels that occur."""
    categories = categories.drop_nulls()
    codes = categories.to_physical().to_numpy().astype(np.intp)
    row = np.full(int(codes.max(initial=0)) + 1, -1)  # several times as fast as hashing them
    row[codes] = np.arange(len(codes))
    return categories.gather(row[row >= 0]).cast(pl.String)


def marked(flags: pl.Series) -> pl.Series:
    """The places of the true flags. This is several times as fast as `arg_true`."""
    return pl.Series(np.arange(len(flags), dtype=np.uint32)).filter(flags)


def tidy(text: Any) -> Any:
    """One spelling of a Series or expression of labels."""
    text = text.str.strip_chars().str.normalize("NFC").replace(EMPTY, None)
    return text.str.replace(WHOLE, "$1")


def keys(column: pl.Series) -> pl.Series:
    """A hash of each of `labels`, or null. It is much cheaper than keeping millions of ids."""
    if column.dtype.is_integer() or (column.dtype == pl.String and _is_tidy(column)):
        text = column.cast(pl.String)
    else:
        text = labels(column).cast(pl.String)
    return text.hash().set(text.is_null(), None) if text.has_nulls() else text.hash()


def _is_tidy(text: pl.Series) -> bool:
    """A quick way to be sure that `tidy` would change nothing."""
    every = text.str.join("").cast(pl.Binary).item()
    lowest = np.frombuffer(every, np.int8).min(initial=127)  # beyond ASCII, bytes are negative
    if lowest <= ord(" ") or b"\\" in every or text.str.len_bytes().min() == 0:
        return False
    return not (b"." in every and text.str.contains(WHOLE).any())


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
    unsure = column.dtype.is_float() and np.isnan(column.to_numpy().min(initial=0))
    return column.fill_nan(None) if unsure else column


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
    found = _split(column).cast(pl.List(pl.String)).cast(pl.List(pl.Categorical))
    flat = found.explode()
    if not (flat.has_nulls() or distinct(flat).str.contains(UNTIDY + """|^['"]|['"]$""").any()):
        return found
    item = tidy(pl.element().cast(pl.String).str.strip_chars(" '\""))
    return found.list.eval(item.drop_nulls()).cast(pl.List(pl.Categorical))


def number_lists(column: pl.Series) -> pl.Series:
    """Lists of floats, from real lists or from text such as 0.2;0.8 or [0.2, 0.8]."""
    found = _split(column)
    if not found.dtype.inner.is_numeric():  # type: ignore[attr-defined]
        found = found.list.eval(pl.element().cast(pl.String).str.strip_chars(" '\""))
    return found.cast(pl.List(pl.Float64), strict=False)


def holds_lists(column: pl.Series) -> bool:
    """Whether a column has several numbers in a cell."""
    if column.dtype in (pl.String, pl.Categorical):
        return bool(column.head(1000).cast(pl.String).str.contains(LIST).any())
    return column.dtype in (pl.List, pl.Array)


def _split(column: pl.Series) -> pl.Series:
    """A column as flat lists. Lists of lists or of records can't be read."""
    if column.dtype in (pl.List, pl.Array):
        if column.dtype.inner.is_nested():  # type: ignore[attr-defined]
            return pl.Series(column.name, dtype=pl.List(pl.String)).clear(len(column))
        return column.arr.to_list() if column.dtype == pl.Array else column
    bare = column.cast(pl.String).str.strip_chars(" [](){}")
    return bare.str.extract_all(r"""\s*("[^"]*"|'[^']*'|[^,;|]+)""")
