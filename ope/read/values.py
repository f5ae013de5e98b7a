"""Cells as people write them, as labels, numbers and times. What can't be read becomes null."""

from typing import Any

import numpy as np
import polars as pl

from ope.chunks import as_labels

# A decimal mark that can't be a mark between thousands, as that of 1,234 could.
POINT, COMMA = (rf"^\W*(0{m}\d+|[\d.,\s]+{m}(\d\d?|\d{{4,}}))\W*$" for m in (r"\.", ","))
MISSING = r"(?i)^\s*(|-|na|n/a|nan|null|none|<na>|\\n|#[a-z/0]+[!?]?)\s*$"
NUMBER = r"-?\d+([.,]\d+)?([eE][+-]?\d+)?"
ID = r"^\s*-?(0\d+|\d{16,})\s*$"  # as a float it would lose a digit
SHORT_DATE = r"^(?:[A-Za-z]+,? )?(\d\d?)[/-](\d\d?)[/-]\d\d"
YES_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}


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
    return text.str.replace(r"^(0|-?[1-9]\d*)\.0+$", "$1")


def numbers(column: pl.Series, *, comma: bool = False, sure: bool = False) -> pl.Series:
    """Floats. `comma` is for a decimal comma; only when that is `sure` is 1,234 or 1.234 read."""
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


def times(text: pl.Series, *, pattern: str | None, dayfirst: bool) -> pl.Series:
    """Instants in UTC, which is also the zone of a time that names none."""
    options: dict[str, Any] = {"time_unit": "us", "time_zone": "UTC", "strict": False}
    if pattern:
        return text.str.to_datetime(pattern, **options)
    found = text.str.to_datetime("%+", cache=False, **options)
    for plain in ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d"):
        if found.null_count() > text.null_count():
            found = found.fill_null(text.str.to_datetime(plain, **options))
    if found.null_count() == text.null_count():
        return found
    rest = text.filter(found.is_null() & text.str.contains(r"\d\D+\d")).unique()
    import pandas as pd

    dotted = rest.str.contains(r"^\d\d?\.\d\d?\.")
    day_leads = dotted | (rest.str.contains(SHORT_DATE) & dayfirst)
    for leads in day_leads.unique():
        some = rest.filter(day_leads == leads)
        read = pd.to_datetime(
            some.to_list(), format="mixed", dayfirst=leads, utc=True, errors="coerce"
        )
        found = found.fill_null(
            text.replace_strict(some, pl.Series(read.as_unit("us")), default=None)
        )
    return found
