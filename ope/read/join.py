"""A second table, looked up by a key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ope.data.names import need, plain_name
from ope.data.values import labels
from ope.errors import InputError, Option, listing
from ope.read.formats.batch import Format
from ope.read.formats.sources import batches, is_path, name_of


@dataclass(frozen=True)
class Lookup:
    source: str
    on: Sequence[str]
    keys: pl.Series  # sorted
    table: pl.DataFrame  # the other columns, in the order of `keys`
    order: pl.Series  # each key's place in the source

    @classmethod
    def read(cls, source: Any, on: Sequence[str], how: Format, what: str) -> Lookup:
        """Read the whole table. Every row needs a key of its own."""
        if not on:
            raise InputError("Name the key to join with ", Option("on", blank="COLUMN"), ".")
        name = name_of(source) if is_path(source) else what
        found = list(batches(source, Format(encoding=how.encoding, wanted=on, text=None)))
        if not found:
            raise InputError(f"{name} has no rows.")
        table = pl.concat([batch.frame for batch in found], how="diagonal_relaxed")
        keys = _keys(table, on, name)
        bad = keys.is_null() | ~keys.is_first_distinct()
        if bad.any():
            row = bad.arg_true()[0]
            fault = "is empty" if keys[row] is None else f"repeats {keys[row]!r}"
            places = (batch.places for batch in found)
            while row >= len((here := next(places)).rows):
                row -= len(here.rows)
            raise InputError(
                f"The key {listing(on)} {fault} in {replace(here, file=here.file or name)[row]} "
                f"({bad.sum():,} in all): each row needs a key of its own."
            )
        rest, order = (
            [c for c in table if plain_name(c.name) not in map(plain_name, on)],
            keys.arg_sort(),
        )
        return cls(name, on, keys[order], pl.DataFrame([column[order] for column in rest]), order)

    def columns_for(self, columns: Sequence[str], source: str) -> list[str]:
        """The columns that this table adds to a source's. None may be in both."""
        theirs = set(map(plain_name, columns))
        if twice := [c for c in self.table.columns if plain_name(c) in theirs]:
            raise InputError(
                f"{source} and {self.source} both have {listing(twice)}: rename, or add to ",
                Option("on"),
                ".",
            )
        return self.table.columns

    def find(self, frame: pl.DataFrame, source: str) -> tuple[pl.Series, pl.Series, pl.Series]:
        """The frame's keys, their places in the table, and which of them the table lacks."""
        keys = _keys(frame, self.on, source)
        at = self.keys.search_sorted(keys.fill_null("")).clip(upper_bound=len(self.keys) - 1)
        return keys, at, self.keys[at].ne_missing(keys)


def _keys(frame: pl.DataFrame, on: Sequence[str], source: str) -> pl.Series:
    columns = [labels(frame[need(name, frame.columns, source)]).cast(pl.String) for name in on]
    if len(columns) > 1:
        columns = [column.str.replace_all("|", "||", literal=True) for column in columns]
    return pl.select(pl.concat_str(columns, separator=" | ")).to_series().alias(", ".join(on))
