"""Checked rows become parts: in memory up to a budget, and beyond it in temporary files."""

from __future__ import annotations

import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from pathlib import Path
from threading import Lock
from typing import Any

import polars as pl

from ope.data.facts import Facts
from ope.data.parts import Stored, changed
from ope.data.roles import REWARD
from ope.errors import InputError
from ope.read.formats.batch import BATCH_ROWS, Places

PART_BYTES = 6 * 2**20
MEMORY_BYTES = 2**24


class Shelf:
    """Keeps frames. Its temporary folder lasts as long as any part that is in it."""

    def __init__(self, shares: float) -> None:
        """It may hold so many times `MEMORY_BYTES` in memory."""
        self.shares, self.used, self.files, self.lock = shares, 0.0, 0, Lock()
        self.folder: tempfile.TemporaryDirectory[str] | None = None

    def has_room(self, frame: pl.DataFrame) -> bool:
        """Whether the frame can stay in memory."""
        return (
            self.shares == inf or self.used + frame.estimated_size() <= self.shares * MEMORY_BYTES
        )

    def keep(self, frame: pl.DataFrame) -> Any:
        """The frame as a part. Several threads may call this at once."""
        labels = _decoders(frame.schema)
        try:
            with self.lock:
                if self.has_room(frame):
                    self.used += frame.estimated_size()
                    return frame
                self.folder = self.folder or tempfile.TemporaryDirectory(prefix="ope-")
                self.files += 1
                path = Path(self.folder.name, f"{self.files}.arrow")
            frame.with_columns(pl.selectors.by_name(labels).to_physical()).write_ipc(path)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"The log doesn't fit in the temporary folder {tempfile.gettempdir()} ({error}). "
                "Make room there, or set the environment variable TMPDIR to a larger one."
            ) from error
        return Stored(pl.scan_ipc(path, glob=False).with_columns(**labels), (self.guard,))

    def guard(self) -> None:
        """Refuse to go on if something has emptied the temporary folder."""
        if self.folder and not Path(self.folder.name).is_dir():
            raise InputError(f"{self.folder.name} held the log and is gone. Read the log again.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (self.shares,)


def _decoders(schema: pl.Schema) -> dict[str, pl.Expr]:
    """How each column of categories comes back from its codes, which are far quicker to write.

    Polars remembers what the codes mean while these expressions exist.
    """
    found = {}
    for name, kind in schema.items():
        if kind == pl.Categorical:
            found[name] = pl.col(name).cat.to(kind)
        elif isinstance(kind, pl.List) and kind.inner == pl.Categorical:
            found[name] = pl.col(name).list.eval(pl.element().cat.to(kind.inner))
    return found


@dataclass(frozen=True, eq=False)
class Piece:
    """What is known of a part without loading it."""

    shape: pl.DataFrame  # its columns, with no rows
    rows: int
    facts: Facts | None

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Piece:
        """Look at a part while it is at hand."""
        return cls(frame.clear(), frame.height, Facts.of(frame) if REWARD in frame else None)


@dataclass
class Pile:
    """The parts of one pass over a source."""

    parts: list[Any] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)

    def add(self, frame: pl.DataFrame, part: Any) -> None:
        """One more frame, and the part that it has become."""
        self.parts.append(part)
        self.pieces.append(Piece.of(frame))

    @property
    def sizes(self) -> list[int]:
        """How many rows each part has."""
        return [piece.rows for piece in self.pieces]

    @property
    def schema(self) -> pl.Schema:
        """The columns of all parts, in types that hold every part's values."""
        types = stack([piece.shape for piece in self.pieces]).schema
        return pl.Schema(
            {name: pl.Int8 if kind == pl.Null else kind for name, kind in types.items()}
        )

    def conformed(self, *, sparse: bool = False) -> list[Any]:
        """The parts, all with the same columns and types. If `sparse`, an absent number is 0."""
        schema = self.schema
        return [
            part
            if piece.shape.schema == schema and not sparse
            else changed(part, partial(_conform, piece.shape.schema, schema, sparse))
            for part, piece in zip(self.parts, self.pieces, strict=True)
        ]


def _conform(has: pl.Schema, schema: pl.Schema, sparse: bool, rows: pl.LazyFrame) -> pl.LazyFrame:
    rows = rows.with_columns(**{name: None for name in schema if name not in has})
    rows = rows.cast({name: kind for name, kind in schema.items() if has.get(name) != kind})
    rows = rows.with_columns(pl.selectors.numeric().fill_null(0)) if sparse else rows
    return rows.select(pl.selectors.by_name(*schema))


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames below one another, whatever columns and widths of number each has."""
    if len(frames) == 1:
        return frames[0]
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True)


def gathered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows, in frames that are long enough to be worth a task each."""
    waiting: list[pl.DataFrame] = []
    rows, size = 0, 0.0
    for frame in frames:
        waiting.append(frame)
        rows, size = rows + frame.height, size + frame.estimated_size()
        if 2 * rows > BATCH_ROWS or size >= PART_BYTES:
            yield stack(waiting)
            waiting, rows, size = [], 0, 0.0
    if rows:
        yield stack(waiting)


def recut(frames: Iterable[pl.DataFrame], sizes: Iterable[int]) -> Iterator[pl.DataFrame]:
    """The same rows, in frames of these sizes."""
    sizes = iter(sizes)
    waiting: list[pl.DataFrame] = []
    lacking = next(sizes, 0)
    for frame in frames:
        while 0 < lacking <= frame.height:
            yield stack([*waiting, frame[:lacking]])
            waiting, frame, lacking = [], frame[lacking:], next(sizes, 0)
        if frame.height:
            waiting.append(frame)
            lacking -= frame.height


@dataclass
class Locator:
    """From a row's number to its place as the user would find it."""

    starts: list[int] = field(default_factory=lambda: [0])
    places: list[Places] = field(default_factory=list)

    def add(self, places: Places) -> None:
        """The places of the next rows."""
        self.starts.append(self.starts[-1] + len(places.rows))
        self.places.append(places)

    def __call__(self, row: int) -> str:
        at = bisect_right(self.starts, row) - 1
        return self.places[at][row - self.starts[at]]
