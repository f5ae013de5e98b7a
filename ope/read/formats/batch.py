"""What every format gives: batches of unchecked rows that remember where they came from."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ope.data.labels import label
from ope.data.roles import ROW
from ope.errors import InputError, Option

BATCH_ROWS = 2**18
MOST_COLUMNS = 10_000


@dataclass(frozen=True)
class Places:
    """Where a batch's rows are, as the user would find them."""

    rows: Any  # a number or an index label for each row
    file: str = ""
    unit: str = "row"

    def __getitem__(self, row: int) -> str:
        return f"{self.unit} {self.rows[row]}" + (f" of {self.file}" if self.file else "")


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame  # the columns that were asked for; it has its height even with none
    places: Places
    sparse: bool = False  # Vowpal Wabbit's features: an absent number is 0
    names: Sequence[str] | None = None  # all columns, if the frame lacks some
    skipped: int = 0  # lines of a Vowpal Wabbit log that weren't decisions

    @property
    def columns(self) -> Sequence[str]:
        """The source's columns, whether or not they were read."""
        return self.frame.columns if self.names is None else self.names

    @classmethod
    def of(cls, columns: list[pl.Series], places: Places, names: Iterable[str]) -> "Batch":
        """Some of the columns that `names` lists."""
        frame = pl.DataFrame(columns) if columns else pl.DataFrame(height=len(places.rows))
        return cls(frame, places, names=list(names))


@dataclass(frozen=True)
class Format:
    """How to read a file. What is left as None is worked out from the file."""

    kind: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    wanted: Sequence[str] = ()  # the header is the row that has most of these names
    text: Collection[str] | None = ()  # folded names of columns to leave as written; None for all
    labels: Collection[str] = ()  # folded names of columns with few distinct values
    features: bool = True
    keep: Callable[[str], bool] | None = None  # which columns to read; None for all
    head: int | None = None  # a hint that only this many rows are wanted

    def kept(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.keep, names) if self.keep else names)

    def __post_init__(self) -> None:
        if self.separator and len(self.separator.encode()) != 1:
            raise InputError(
                Option("separator"), f" must be one plain character, not {self.separator!r}."
            )


def distinct(names: Iterable[object]) -> list[str]:
    """Trimmed column names. Twins are both numbered, so that neither is taken for the other."""
    trimmed = [str(name).strip() for name in names]
    check_width(len(trimmed))
    counts = Counter(trimmed)
    unfit = rf"|{ROW}|\*|\^.*\$"  # Polars would take the last two for patterns
    return [
        f"{name} (column {j})" if counts[name] > 1 or re.fullmatch(unfit, name) else name
        for j, name in enumerate(trimmed, 1)
    ]


def flat_columns(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """A frame's columns by name. Nested records become columns with dotted names."""
    while nested := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    frame = frame.cast({pl.Int128: pl.String})  # numbers this long are ids
    return {n: c.alias(n) for n, c in zip(distinct(frame.columns), frame, strict=True)}


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"A log may have {MOST_COLUMNS:,} columns or features, and this one has more. "
            "To ignore the features of a Vowpal Wabbit log, give ",
            Option("context", ""),
            ".",
        )


def as_series(name: str, values: list[Any]) -> pl.Series:
    """Python values as a column: numbers or lists if all of them are, and otherwise text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str} or kinds == {bool} or kinds == {float}:
        return pl.Series(name, values)
    if kinds == {int} and max(abs(v or 0) for v in values) < 2**63:
        return pl.Series(name, values, dtype=pl.Int64)
    if kinds <= {list, tuple, set, np.ndarray}:
        import pyarrow as pa

        with suppress(pa.ArrowException, OverflowError):  # lists of one type stay as they are
            return pl.Series(name, pa.array(values, from_pandas=True))
        lists = [None if v is None else list(map(label, v)) for v in values]
        return pl.Series(name, lists, dtype=pl.List(pl.String))
    return pl.Series(name, [None if v is None else label(v) for v in values], dtype=pl.String)
