"""What every format gives: a lazy frame of unchecked cells, whose rows say where they came from."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from ope.data.labels import find, label
from ope.data.schema import ROW
from ope.data.values import INSTANT
from ope.errors import InputError, Option

PLACE = "ope:place"  # as the user would find the row. It is worked out only for a message.
LINE = "ope:line"
RAGGED = "ope:ragged"  # true where a row of a CSV file may have too few cells, or too many
MOST_COLUMNS = 10_000


@dataclass(frozen=True)
class Format:
    """How to read a source, and what reading it found. None is worked out from the file."""

    kind: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    wanted: Sequence[str] = ()  # the header is the row that has most of these names
    features: bool = True  # of Vowpal Wabbit's logs
    careful: bool = False  # look at every line of a CSV file before Polars does
    skipped: list[int] = field(default_factory=list, init=False)  # lines that weren't decisions
    clashes: dict[str, str] = field(default_factory=dict, init=False)  # columns of unlike types


def placed(frame: pl.LazyFrame, file: str, first: int | None, unit: str = "row") -> pl.LazyFrame:
    """The frame with PLACE. Its rows count from `first`, or else it has their LINE."""
    frame = frame if first is None else frame.with_row_index(LINE, first)
    place = pl.format(unit + " {}{}", LINE, pl.lit(f" of {file}" if file else ""))
    return frame.with_columns(place.alias(PLACE)).drop(LINE)


def distinct(names: Iterable[object]) -> list[str]:
    """Trimmed column names. Twins are both numbered, so that neither is taken for the other."""
    trimmed = [str(name).strip() for name in names]
    if len(trimmed) > MOST_COLUMNS:
        raise InputError(
            f"A log may have {MOST_COLUMNS:,} columns or features, and this one has more. To "
            f"ignore the features of a Vowpal Wabbit log, give {Option('context', '')}."
        )
    counts = Counter(trimmed)
    unfit = rf"|{ROW}|\*|\^.*\$"  # Polars would take the last two for patterns
    return [
        f"{name} (column {j})" if counts[name] > 1 or re.fullmatch(unfit, name) else name
        for j, name in enumerate(trimmed, 1)
    ]


def flat(frame: pl.LazyFrame) -> pl.LazyFrame:
    """A frame of plain types and `distinct` names. Nested records get dotted names."""
    while nested := [name for name, kind in frame.collect_schema().items() if kind == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    schema = frame.collect_schema()
    frame = frame.rename(dict(zip(schema, distinct(schema), strict=True)))
    if any(isinstance(kind, pl.BaseExtension) for kind in schema.values()):
        frame = frame.with_columns(pl.all().ext.storage())
    return frame.cast({pl.Int128: pl.String})  # numbers this long are ids


def stack(how: Format, parts: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Parts of one table below one another. Each may order, spell and type its columns its way."""
    if len(parts) <= 1:
        return parts[0] if parts else pl.LazyFrame(schema={LINE: pl.Int64})
    kinds: dict[str, set[pl.DataType]] = defaultdict(set)
    for k, part in enumerate(parts):
        schema = part.collect_schema()
        lacking = kinds.keys() - set(schema)
        spelled = {name: find(name, lacking) or name for name in schema}
        parts[k] = part.rename(spelled)
        for name, kind in schema.items():
            kinds[spelled[name]] |= {kind} - {pl.Null()}
    distinct(kinds)
    casts = []  # where Polars has no common type, or would make numbers of dates
    for name, found in kinds.items():
        families, column = set(map(_family, found)), pl.selectors.by_name(name, require_all=False)
        if families >= {"dates", "numbers"} or families > {"lists"}:
            how.clashes[name] = " and ".join(sorted(families))
            casts.append(pl.lit(None).alias(name))
        elif len(found) > 1 and (families == {"dates"} or "text" in families):
            casts.append(column.cast(pl.String if "text" in families else INSTANT))
    return pl.concat([part.with_columns(casts) for part in parts], how="diagonal_relaxed")


def _family(kind: pl.DataType) -> str:
    if kind.is_numeric() or kind == pl.Boolean:
        return "numbers"
    return "lists" if kind.is_nested() else "dates" if kind.is_temporal() else "text"


def as_series(name: str, values: list[Any]) -> pl.Series:
    """Python values as a column: numbers or lists if all of them are, and otherwise text."""
    kinds = set(map(type, values)) - {type(None)}
    integers = kinds == {int} and max(abs(v or 0) for v in values) < 2**63
    if integers or kinds <= {str} or kinds in ({bool}, {float}, {bytes}):
        return pl.Series(name, values)
    if kinds <= {list, tuple, set, np.ndarray}:
        import pyarrow as pa

        with suppress(pa.ArrowException, OverflowError):  # lists of one type stay as they are
            return pl.Series(name, pa.array(values, from_pandas=True))
        lists = [None if v is None else list(map(label, v)) for v in values]
        return pl.Series(name, lists, dtype=pl.List(pl.String))
    return pl.Series(name, [None if v is None else label(v) for v in values], dtype=pl.String)
