"""JSON, and frames made from records."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ope.data.frames import keep, stored
from ope.data.schema import AVAILABLE
from ope.errors import InputError
from ope.read.formats import LINE, Format, as_series, distinct, flat, placed, stack

Record = dict[str, Any]
Parser = Callable[[Any], Record | None]

BATCH_VALUES, BATCH_CELLS = 2**19, 2**25  # in one frame of records: those given, and with the gaps
FAULTS: dict[type, str] = {KeyError: "it has no {}", json.JSONDecodeError: "it isn't JSON"}
FAULTS |= dict.fromkeys((TypeError, AttributeError), "it must be a JSON object of the usual shape")


def read_json(path: Path, file: str, how: Format, _: str) -> pl.LazyFrame:
    """One array of objects, or an object on each line."""
    with path.open("rb") as raw:
        head = raw.read(2**16).lstrip()
    if re.search(rb'"type":\s*"(Sample|MultiAgent)Batch"', head):
        raise InputError(
            f"{file} holds RLlib's batches, which aren't read. Save a table with a row for each "
            "step, with its eps_id, t, actions, rewards and action_prob."
        )
    if re.match(rb'{\s*"[^"]*":\s*{\s*"0":', head):
        raise InputError(f'{file} has an object for each column. Save it with orient="records".')
    if head.startswith(b"["):
        items = enumerate(json.loads(path.read_bytes()), 1)
        return from_records(items, _flatten, file, how, unit="record")
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
        filled = pl.scan_lines(path, glob=False).with_row_index(LINE, 1)
        filled = filled.filter(pl.col("line").str.strip_chars() != "").select(LINE)
        frame = flat(pl.scan_ndjson(path, infer_schema_length=None))
        return placed(keep(pl.concat([frame, filled], how="horizontal")), file, None, "line")
    # Python's parser also takes mixed types, and names a faulty line.
    lines = filter(itemgetter(1), numbered_lines(path))
    return from_records(lines, lambda line: _flatten(json.loads(line)), file, how)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line, trimmed, with its number."""
    with path.open(encoding="utf-8") as text:
        yield from enumerate(map(str.strip, text), 1)


def _flatten(item: Any, prefix: str = "") -> Record:
    """A nested object's values under dotted names."""
    found: Record = {}
    for key, value in item.items():
        name = prefix + key
        found |= _flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return found


def from_records(
    items: Iterable[tuple[int, Any]], parse: Parser, file: str, how: Format, unit: str = "line"
) -> pl.LazyFrame:
    """A row for each numbered item. Those of which `parse` makes no record are skipped."""

    def records() -> Iterator[Record]:
        for number, item in items:
            try:
                record = parse(item)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                why = FAULTS.get(type(error), "{}").format(error)
                raise InputError(f"Can't read {unit} {number} of {file}: {why}.") from error
            if record is None:
                how.skipped.append(number)
            else:
                yield record | {LINE: number}

    return placed(stored(_frames(records()), partial(stack, how)), file, None, unit)


def _frames(records: Iterator[Record]) -> Iterator[pl.DataFrame]:
    """Records in batches. Only the values given are held, since most features are absent."""
    for first in records:
        cells: dict[str, dict[int, Any]] = defaultdict(dict)  # column -> row -> value
        given = 0
        for row, record in enumerate(chain([first], records)):
            for name, value in record.items():
                cells[name][row] = value
            given += len(record)
            if given > BATCH_VALUES or row * len(cells) > BATCH_CELLS:
                break
        named = zip(distinct(cells), cells.values(), strict=True)
        # Only Vowpal Wabbit's records have AVAILABLE.
        yield pl.DataFrame([_column(*each, row + 1, AVAILABLE in cells) for each in named])


def _column(name: str, cells: dict[int, Any], rows: int, vowpal_wabbit: bool) -> pl.Series:
    feature = vowpal_wabbit and name.startswith("c.")
    if feature and str not in set(map(type, cells.values())):
        values = np.array(list(cells.values()), dtype=float)
        small = (np.abs(values) < 128).all() and not (values % 1).any()  # as counts of words are
        column = np.zeros(rows, np.int8 if small else float)
        column[list(cells)] = values
        return pl.Series(name, column)
    found = as_series(name, list(map(cells.get, range(rows))))
    return found.cast(pl.Categorical) if feature else found  # a feature given as text, even "7"
