"""Several logs as one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from ope.core import Array
from ope.data.log import Log
from ope.data.roles import ROW

PART_ROWS = 2**17


def stack(logs: Sequence[Log], source: str) -> Log:
    """One log after another, in memory, and described as the last one is.

    A role is kept only if every log has it. Any other column is empty where a log lacks it.
    """
    shared = set.intersection(*(set(log.columns) for log in logs)) - {ROW}
    frames = []
    for log in logs:
        log.read_all()
        kept = [c for c in log.columns if c in shared or not c.startswith("ope:")]
        frames.append(log.query(partial(_select, kept)))
    rows = pl.concat(frames, how="diagonal_relaxed").with_columns(pl.int_range(pl.len()).alias(ROW))
    places = [(log.schema.row_name, log.row_numbers()) for log in logs]
    schema = replace(logs[-1].schema, columns=tuple(rows.columns), source=source, outcomes=())
    return Log.from_parts(
        [part.rechunk() for part in rows.iter_slices(PART_ROWS)],
        replace(schema, locate=partial(_locate, places), index=None, extra_labels=()),
        actions=dict.fromkeys(label for log in logs for label in log.labels),
        stated_range=logs[-1].stated_range,
        estimated=any(log.estimated for log in logs),
        items=logs[-1].items,
        notes=tuple(note for log in logs for note in log.notes),
    )


def _select(columns: list[str], rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.select(columns)


def _locate(places: Sequence[tuple[Callable[[int], str], Array]], row: int) -> str:
    for number, (name, rows) in enumerate(places, 1):
        if row < len(rows):
            return f"{name(rows[row])} of log {number}"
        row -= len(rows)
    raise IndexError(row)
