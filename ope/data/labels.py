"""Text by which things are matched: the labels of actions and categories, and columns' names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np
import polars as pl

from ope.core import Array
from ope.errors import InputError, Option, listing

WHOLE = r"^(0|-?[1-9]\d*)\.0+$"  # a whole number written with a decimal point


def label(value: object) -> str:
    """The text by which an action is matched: 7, 7.0 and "7" are one action, "007" is another."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = unicodedata.normalize("NFC", str(value).strip())
    return re.sub(WHOLE, r"\1", text) if "." in text else text


def in_order(labels: Collection[str]) -> list[str]:
    """Labels sorted as numbers if all of them are numbers, and otherwise as text."""
    numeric = all(map(re.compile(r"-?\d+(\.\d+)?").fullmatch, labels))
    return sorted(sorted(labels), key=float) if numeric else sorted(labels)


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
    table = _by_category(tuple(labels), column.dtype)[0]
    return table.take(column.to_physical().fill_null(len(table) - 1).to_numpy(), mode="clip")


@lru_cache(maxsize=16)
def _by_category(labels: tuple[str, ...], dtype: pl.DataType) -> tuple[Array, pl.Series]:
    """Each category's place, by its number. Those numbers hold for as long as the series lives."""
    known = pl.Series(labels, dtype=dtype)
    numbers = known.to_physical().to_numpy()
    table = np.full(int(numbers.max(initial=0)) + 2, -1, dtype=np.int32)
    table[numbers] = np.arange(len(labels))
    return table, known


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


@lru_cache(maxsize=2**14)
def plain_name(name: str) -> str:
    """A column's name without the differences that people don't mean: "User ID" is user_id."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def find(name: str, columns: Iterable[str]) -> str | None:
    """The column of that name: exactly, or else the only one that differs in case or spacing."""
    alike = [column for column in columns if plain_name(column) == plain_name(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def need(name: str, columns: Sequence[str], source: str, *advice: str | Option) -> str:
    """`find`, for a column that must be there."""
    found = find(name, columns)
    if found is None:
        raise InputError(f"No column {name!r} in {source}, which has {listing(columns)}.", *advice)
    return found


@lru_cache(maxsize=2**16)
def matches(column: str, *patterns: str) -> bool:
    """Whether a column has one of these names, or fits one as a pattern."""
    name = plain_name(column)
    return any(name == each or fnmatchcase(name, each) for each in map(plain_name, patterns))


def is_request_id(column: str) -> bool:
    """Whether a column is named like the id of a decision."""
    kinds = "req|request|impression|decision|event|auction"
    return bool(re.fullmatch(rf"({kinds})_?(id|uuid|key)|request|uuid|id", plain_name(column)))
