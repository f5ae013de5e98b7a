"""JSON, and batches made from records."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from math import inf
from typing import Any

import numpy as np
import polars as pl

from ope.errors import InputError
from ope.read.formats.batch import (
    Batch,
    Format,
    Places,
    as_series,
    check_width,
    distinct,
    flat_columns,
)

Record = dict[str, Any]

BATCH_CELLS, SPARSE_CELLS = 2**21, 2**25


def read_json(text: Iterator[bytes], file: str, how: Format) -> Iterator[Batch]:
    first = next(text)
    if re.search(rb'"type":\s*"(Sample|MultiAgent)Batch"', first):
        raise InputError(
            f"{file} holds RLlib's batches, which aren't read. Save a table with a row for each "
            "step, with its eps_id, t, actions, rewards and action_prob."
        )
    if first.lstrip().startswith(b"["):
        items = enumerate(json.loads(b"".join([first, *text])), 1)
        records = ((n, _object(item, f"record {n} of {file}")) for n, item in items)
        for batch in from_records(records, file, how):
            yield replace(batch, places=replace(batch.places, unit="record"))
        return
    if re.match(rb'{\s*"[^"]*":\s*{\s*"0":', first):
        raise InputError(f'{file} has an object for each column. Save it with orient="records".')
    start = 1
    for block in chain([first], text):
        lines, frame = block.splitlines(), pl.DataFrame()
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            frame = pl.read_ndjson(block, infer_schema_length=None)
        if frame.height == len(lines):
            columns = flat_columns(frame)
            places = Places(range(start, start + len(lines)), file, "line")
            yield Batch.of([columns[name] for name in how.kept(columns)], places, columns)
        else:
            # Python's parser also takes blank lines and mixed types, and names a faulty line.
            objects = json_lines(enumerate(map(bytes.decode, lines), start), file)
            yield from from_records(objects, file, how)
        start += len(lines)


def json_lines(lines: Iterable[tuple[int, str]], file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The object on each line that isn't blank."""
    for number, line in lines:
        try:
            if line.strip():
                yield number, _object(json.loads(line), f"line {number} of {file}")
        except json.JSONDecodeError as error:
            raise InputError(f"Can't read line {number} of {file} as JSON: {error.msg}.") from error


def _object(item: Any, place: str) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise InputError(f"Can't read {place}: it must be a JSON object, with a key per column.")
    return item


def flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested record's values under dotted names."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def from_records(
    records: Iterable[tuple[int, Record | None]], file: str, how: Format, *, sparse: bool = False
) -> Iterator[Batch]:
    """Batches from records and their line numbers. None stands for a line that is left out."""
    records, most = iter(records), SPARSE_CELLS if sparse else BATCH_CELLS
    enough = max(how.head or inf, 1000)  # even a glance needs enough rows to show the columns
    while True:
        lines: list[int] = []
        cells: dict[str, dict[int, Any]] = defaultdict(dict)  # column -> row -> value
        skipped = filled = 0
        for line, record in records:
            if record is None:
                skipped += 1
                continue
            row = len(lines)
            lines.append(line)
            for name, value in record.items() if sparse else flatten(record):
                cells[name][row] = value
            check_width(len(cells))
            filled += len(record)
            if row * max(len(cells), 64) > most or filled > BATCH_CELLS / 4 or row > enough:
                break
        if not (lines or skipped):
            return
        named = dict(zip(distinct(cells), cells.values(), strict=True))
        columns = [_column(name, named[name], len(lines), sparse) for name in how.kept(named)]
        batch = Batch.of(columns, Places(pl.Series(lines), file, "line"), named)
        yield replace(batch, sparse=sparse, skipped=skipped)


def _column(name: str, cells: dict[int, Any], rows: int, sparse: bool) -> pl.Series:
    feature = sparse and name.startswith("c.")
    if feature and str not in set(map(type, cells.values())):
        values = np.array(list(cells.values()), dtype=float)
        small = (np.abs(values) < 128).all() and not (values % 1).any()  # as counts of words are
        column = np.zeros(rows, np.int8 if small else float)
        column[list(cells)] = values
        return pl.Series(name, column)
    found = as_series(name, list(map(cells.get, range(rows))))
    return found.cast(pl.Categorical) if feature else found  # a feature given as text, even "7"
