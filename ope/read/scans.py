"""Numbers in Parquet files stay where they lie, once a log has outgrown its share of memory."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import polars as pl

from ope.data.parts import Stored, beside, changed
from ope.read.formats.columnar import scan_parquet
from ope.read.formats.paths import File
from ope.read.formats.sources import Files


@dataclass(frozen=True, eq=False)
class Scans:
    files: list[File]
    scans: list[pl.LazyFrame]
    starts: list[int]  # each file's first row in the source, and the end

    @classmethod
    def of(cls, source: Any) -> Scans | None:
        """None, unless the source is plain Parquet files."""
        if not isinstance(source, Files) or any(file.member for file in source.files):
            return None
        scans, sizes = [], []
        for file in source.files:
            if (found := scan_parquet(file.path)) is None:
                return None
            scans.append(found[0])
            sizes.append(found[1])
        return cls(source.files, scans, list(accumulate(sizes, initial=0)))

    def part(self, rows: pl.DataFrame, start: int, names: Mapping[str, str], keep: Any) -> Any:
        """Checked rows as a part. `names` maps a stored column to the source's, if they differ.

        Columns that checking has only cast are scanned. The others go to `keep`.
        """
        end = start + rows.height
        span = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, end - 1))
        schemas = [self.scans[k].collect_schema() for k in span]
        lying = {
            stored: kind
            for stored, kind in rows.schema.items()
            if all(_only_cast(schema.get(names.get(stored, stored)), kind) for schema in schemas)
        }
        if not lying:
            return keep(rows)
        pieces = []
        for k, schema in zip(span, schemas, strict=True):
            first = max(start, self.starts[k])
            some = self.scans[k].slice(first - self.starts[k], min(end, self.starts[k + 1]) - first)
            columns = {c: _cast(names.get(c, c), schema, kind) for c, kind in lying.items()}
            pieces.append(some.select(**columns))
        part = Stored(pl.concat(pieces), tuple(self.files[k].check_unchanged for k in span))
        if len(lying) == rows.width:
            return part
        order = pl.selectors.by_name(rows.columns)
        return changed(beside(part, keep(rows.drop(list(lying)))), lambda both: both.select(order))


def _only_cast(source: pl.DataType | None, stored: pl.DataType) -> bool:
    if source is None:
        return False
    numbers = source.is_integer() or source.is_float() or source == pl.Boolean
    return stored.is_numeric() if numbers else source == pl.Datetime and stored == pl.Datetime


def _cast(name: str, schema: pl.Schema, kind: pl.DataType) -> pl.Expr:
    return (pl.col(name).fill_nan(None) if schema[name].is_float() else pl.col(name)).cast(kind)
