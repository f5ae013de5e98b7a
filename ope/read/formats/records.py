"""JSON, and batches made from records."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl
import polars.selectors as cs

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

BATCH_CELLS = 2_000_000


def read_json(text: Iterator[bytes], file: str, how: Format) -> Iterator[Batch]:
    first = next(text)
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
    records: Iterable[tuple[int, dict[str, Any]]], file: str, how: Format, *, sparse: bool = False
) -> Iterator[Batch]:
    """Batches from records and their line numbers."""
    records = iter(records)
    while True:
        lines, rows, names = [], [], {}
        for line, record in records:
            lines.append(line)
            rows.append(record if sparse else dict(flatten(record)))
            names.update(rows[-1])
            check_width(len(names))
            if len(rows) * max(len(names), 64) > BATCH_CELLS:
                break
        if not rows:
            return
        keys = dict(zip(distinct(names), names, strict=True))
        columns = [as_series(n, [row.get(keys[n]) for row in rows]) for n in how.kept(keys)]
        batch = Batch.of(columns, Places(pl.Series(lines), file, "line"), keys)
        frame = batch.frame
        if sparse:  # a feature that is given as text is a category, even "7"
            frame = frame.cast({cs.string() & cs.starts_with("c."): pl.Categorical})
        yield replace(batch, frame=frame, sparse=sparse)
