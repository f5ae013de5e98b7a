"""Labels: the text by which actions and categories are matched."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from ope.core import Array

WHOLE = r"^(0|-?[1-9]\d*)\.0+$"  # a whole number written with a decimal point


def label(value: object) -> str:
    """The text by which an action is matched: 7, 7.0 and "7" are one action, "007" is another."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return re.sub(WHOLE, r"\1", unicodedata.normalize("NFC", str(value).strip()))


def in_order(labels: Collection[str]) -> list[str]:
    """Labels sorted as numbers if all of them are numbers, and otherwise as text."""
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in labels)
    return sorted(labels, key=(lambda text: (float(text), text)) if numeric else None)


def as_labels(column: pl.Series) -> pl.Series:
    """`label` for a whole column."""
    if column.dtype.is_float() or column.dtype == pl.Boolean:
        values = column.drop_nulls().unique()
        return column.replace_strict(values, [label(v) for v in values], return_dtype=pl.String)
    return column.cast(pl.String)


def places_in(column: pl.Series, labels: Sequence[str]) -> Array:
    """Each value's place among the labels, or -1."""
    if column.dtype != pl.Categorical:
        found = as_labels(column).cast(_enum(tuple(labels)), strict=False)
        return found.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    # Categories are numbers already, so a table of those spares looking at each row's text.
    known = pl.Series(labels, dtype=column.dtype).to_physical().to_numpy()
    table = np.full(int(known.max(initial=0)) + 2, -1, dtype=np.int32)
    table[known] = np.arange(len(known))
    numbers = (
        column.to_physical().fill_null(len(table) - 1)
        if column.has_nulls()
        else column.to_physical()
    )
    return table.take(numbers.to_numpy(), mode="clip")


def repeats(owner: Array, codes: Array) -> Array:
    """The places of the codes that their owner has had before. Owners are in rising order."""
    size = int(codes.max(initial=0)) + 1
    pairs = owner * size + codes
    ordered = pairs.astype(np.min_scalar_type(pairs.max(initial=2**16)))  # fewer bits sort faster
    ordered.sort()
    if not (ordered[1:] == ordered[:-1]).any():
        return owner[:0]
    return np.delete(np.arange(len(pairs)), np.unique(pairs, return_index=True)[1])


_enum = lru_cache(maxsize=16)(pl.Enum)
