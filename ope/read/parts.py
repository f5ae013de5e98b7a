"""Checked batches become a log's parts: in memory, in temporary files or on Dask's workers."""

from __future__ import annotations

import copy
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from ope.data.progress import track
from ope.data.roles import AVAILABLE, COUNT, PROPENSITY, ROW, USER
from ope.read.check import Rules, check
from ope.read.findings import Findings
from ope.read.formats.batch import BATCH_ROWS, Batch, Places
from ope.read.formats.sources import from_frame

PART_BYTES = 6 * 2**20
MEMORY_BYTES = 2**24  # beyond this, a file's parts go to disk


class Parts(list[Any]):
    """A list that keeps its temporary files for as long as any log holds it."""

    folder: tempfile.TemporaryDirectory[str] | None = None

    def spill(self, frame: pl.DataFrame) -> None:
        self.folder = self.folder or tempfile.TemporaryDirectory(prefix="ope-")
        path = Path(self.folder.name, f"{len(self)}.arrow")
        frame.write_ipc(path)
        self.append(pl.scan_ipc(path, glob=False))


@dataclass
class Locator:
    """From a row's number to its place as the user would find it."""

    starts: list[int] = field(default_factory=lambda: [0])
    places: list[Places] = field(default_factory=list)

    def add(self, places: Places) -> None:
        self.starts.append(self.starts[-1] + len(places.rows))
        self.places.append(places)

    def __call__(self, row: int) -> str:
        at = bisect_right(self.starts, row) - 1
        return self.places[at][row - self.starts[at]]


@dataclass
class Stored:
    """The parts of one pass over a source, before they are given one set of columns."""

    parts: Parts = field(default_factory=Parts)
    shapes: list[pl.DataFrame] = field(default_factory=list)  # each part's columns, with no rows
    sizes: list[int] = field(default_factory=list)
    locate: Locator = field(default_factory=Locator)

    def finish(self, actions: Sequence[str], *, sparse: bool) -> tuple[Parts, tuple[str, ...]]:
        """Number the rows, and give every part the same columns and types."""
        schema = _stack(self.shapes).schema
        start = 0
        for i, (part, size) in enumerate(zip(self.parts, self.sizes, strict=True)):
            if isinstance(part, pl.DataFrame | pl.LazyFrame):
                self.parts[i] = _conform(part, schema, start, actions, sparse)
            else:
                import dask

                self.parts[i] = dask.delayed(_conform)(part, schema, start, actions, sparse)
            start += size
        return self.parts, tuple(
            _conform(pl.DataFrame(schema=schema), schema, 0, (), sparse).columns
        )


def store(batches: Iterable[Batch], rules: Rules, seen: Findings, *, spill: bool) -> Stored:
    """Check every batch, and gather them into parts."""
    stored, used = Stored(), 0.0
    waiting: list[pl.DataFrame] = []

    def flush() -> None:
        nonlocal used
        part = _stack(waiting).rechunk()
        waiting.clear()
        used += part.estimated_size()
        (stored.parts.spill if spill and used > MEMORY_BYTES else stored.parts.append)(part)
        stored.shapes.append(part.clear())
        stored.sizes.append(part.height)

    for batch in track(batches, "Reading"):
        waiting.append(check(batch, rules, seen))
        stored.locate.add(batch.places)
        if seen.faults or seen.mixed:  # these rows won't be used: only count and learn
            waiting.clear()
        rows, size = sum(map(len, waiting)), sum(frame.estimated_size() for frame in waiting)
        if rows >= BATCH_ROWS or size >= PART_BYTES:
            flush()
    if waiting:
        flush()
    return stored


def store_on_dask(source: Any, rules: Rules, seen: Findings) -> Stored:
    """Check each partition where it lives, and keep it there."""
    import dask

    given = [dask.delayed(value, traverse=False) for value in (rules, copy.deepcopy(seen))]
    task = dask.delayed(_check_partition)
    done = dask.persist(*(task(rows, k, *given) for k, rows in enumerate(source.to_delayed())))
    stored = Stored()
    for k, (shape, size, found) in enumerate(dask.compute(*(result[1] for result in done))):
        seen.add(found)
        if size:
            stored.parts.append(done[k][0])
            stored.shapes.append(shape)
            stored.sizes.append(size)
            stored.locate.add(Places(range(size), f"partition {k}"))
    return stored


def _check_partition(rows: Any, k: int, rules: Rules, before: Findings) -> tuple[Any, Any]:
    seen, places = copy.deepcopy(before), Places(range(len(rows)), f"partition {k}")
    frame = (
        check(Batch(from_frame(rows).frame, places), rules, seen) if len(rows) else pl.DataFrame()
    )
    return frame, (frame.clear(), frame.height, seen)


def _stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed")


def _conform(part: Any, schema: pl.Schema, start: int, actions: Sequence[str], sparse: bool) -> Any:
    has = part.collect_schema()
    types = {name: pl.Int8 if dtype == pl.Null else dtype for name, dtype in schema.items()}
    rows = part.lazy().with_columns(**{name: None for name in schema if name not in has})
    rows = rows.cast({name: dtype for name, dtype in types.items() if has.get(name) != dtype})
    rows = rows.with_row_index(ROW).with_columns(pl.col(ROW).cast(pl.Int64) + start)
    if PROPENSITY not in schema:  # until they are estimated
        rows = rows.with_columns(pl.lit(1.0).alias(PROPENSITY))
    if USER in schema:  # a row without a user is a user of its own
        alone = pl.format("(row {})", pl.when(pl.col(USER).is_null()).then(ROW))
        rows = rows.with_columns(pl.col(USER).fill_null(alone.cast(types[USER])))
    if COUNT in schema:
        rows = rows.with_columns(pl.col(COUNT).cast(pl.Float64).fill_null(1.0))
    if AVAILABLE in schema:
        rows = rows.with_columns(
            pl.col(AVAILABLE).fill_null(pl.lit(list(actions), pl.List(pl.String)))
        )
    if sparse:
        rows = rows.with_columns(pl.selectors.numeric().fill_null(0))
    rows = rows.select(pl.selectors.by_name(*dict.fromkeys([ROW, *schema, PROPENSITY])))
    return rows.collect() if isinstance(part, pl.DataFrame) else rows
