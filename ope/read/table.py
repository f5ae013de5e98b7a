"""A table: any source as one lazy frame of cells, and the pass that reads and checks some of them.

A column is read by an expression, which is chosen from a sample of its cells. A check is an
expression too. A row that fails a check joins the sample, in case it shows that the column is
written in another way. If it fails again, the table is refused.
"""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import polars as pl

from ope.data import values
from ope.data.frames import batches, each, hstack, keep, stored
from ope.data.labels import find, need
from ope.data.rows import Reader
from ope.data.schema import ON
from ope.errors import InputError, Option, listing
from ope.read.formats import PLACE, RAGGED, Format
from ope.read.formats.files import explained, read_files
from ope.read.formats.frames import from_table
from ope.read.formats.paths import File, find_files

ORIGIN = "ope:origin"  # a row's place in its table, from 0
LOOKED_UP = "ope:looked up"
SCRATCH = "ope:scratch "  # before a name: a step towards that column, which is not kept
SAMPLE_ROWS = 1000


class Check(NamedTuple):
    """Rows for which `bad` is true break a rule. The message shows their cell in `column`."""

    column: str
    bad: pl.Expr
    rule: str


T = TypeVar("T")
Reading = Iterable[pl.Expr | Check]  # the columns to keep, each under its name, and their checks
Fault = tuple[int, int, int]  # in one batch: a check's place, its first bad row, and how many
Keep = Callable[[Iterator[pl.DataFrame]], pl.LazyFrame]
Decisions = tuple[pl.LazyFrame, Reader]  # checked rows, and the way to read more columns for them


@dataclass(eq=False)
class Table:
    """A source's unchecked cells."""

    source: pl.LazyFrame
    name: str
    how: Format
    files: Sequence[File] = ()
    index: Any = None  # a pandas source's own row labels
    lazy: bool = False  # it is the user's own query, which may change from one run to the next
    condition: pl.Expr | None = None  # which of its rows count
    witnessed: set[int] = field(default_factory=set, init=False)

    @classmethod
    def open(cls, source: Any, what: str, how: Format) -> Table:
        """Look at a source. Messages call it `what`, unless it has a path."""
        paths = source if isinstance(source, list | tuple) else [source]
        files, index, how = [], None, replace(how)
        if paths and all(isinstance(path, str | os.PathLike | zipfile.Path) for path in paths):
            files, what = find_files(source), ", ".join(map(str, paths))
            cells = read_files(files, how)
        else:
            with explained(what):
                cells, index = from_table(source, how)
        table = cls(cells, what, how, files, index, lazy=isinstance(source, pl.LazyFrame))
        if not (table.columns and table._retried(lambda: table.sample).height):
            raise InputError(f"There are no rows in {what}: it is empty.")
        return table

    @cached_property
    def columns(self) -> list[str]:
        """The source's own columns."""
        return [c for c in self.source.collect_schema() if c not in (PLACE, RAGGED)]

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows, and any later one that has failed a check."""
        return self.ask(self.cells(SAMPLE_ROWS).select(ORIGIN, *self.columns))

    def cells(self, head: int | None = None) -> pl.LazyFrame:
        """The cells with ORIGIN and PLACE: all of them, or those among the source's first rows."""
        rows = self.source.slice(0, head).with_row_index(ORIGIN)
        return rows if self.condition is None else rows.filter(self.condition)

    def ask(self, query: pl.LazyFrame) -> pl.DataFrame:
        """The answer to a query on the cells."""
        with self._reading():
            return query.collect(engine="streaming" if self.files or self.lazy else "in-memory")

    def read(self, plan: Callable[[], Reading], store: Keep = stored) -> pl.LazyFrame:
        """One pass, whose checked result is kept. `plan` says how to read rows like the sample.

        A check may use the columns that the plan keeps under the name of a role. The checked rows,
        with their ORIGIN, go to `store` a batch at a time.
        """
        return self._retried(lambda: self._read(plan, store))

    def check(self, frame: pl.LazyFrame, checks: Sequence[Check], unit: str = "") -> None:
        """Check rows that have been read, whose ORIGIN is in this table."""
        flags = batches(frame.select(ORIGIN, *_flags(checks)))
        self._refuse(checks, [fault for batch in flags for fault in _faults(batch)], frame, unit)

    def locate(self, row: int) -> str:
        """A row's place, as the user would find it."""
        if self.index is not None:
            return f"row {self.index[row]}"
        return str(self._cell(PLACE, row))

    def describe(self, names: Sequence[str], row: int) -> str:
        """Some cells of a row, and where it is."""
        shown = ", ".join(f"{name} {self._cell(name, row)!r}" for name in names)
        return f"{shown} ({self.locate(row)})"

    def number(self, name: str, *, words: bool = False) -> pl.Expr:
        """A column as floats. The reward's and propensity's decimal commas speak for all."""
        return values.number(self.sample[name], self.how.decimal, commas=self._commas, words=words)

    def key(self, names: Sequence[str]) -> pl.Expr:
        """A hash of these columns' labels, which is null if any is empty."""
        found = (need(name, self.columns, self.name) for name in names)
        return combined(*(values.by_batch(name, values.keys, pl.UInt64) for name in found))

    def keyed(self, stored: str, names: Sequence[str], *, needed: bool = True) -> Reading:
        """`key` as a role, for matching one table with another."""
        names = [need(name, self.columns, self.name) for name in names]
        yield self.key(names).alias(stored)
        for cells in self.sample.select(names).select(pl.selectors.float()):
            exact = 2**53 if cells.dtype == pl.Float64 else 2**24
            rule = "an id this long has lost digits as a float. Export it as text or integers."
            yield Check(cells.name, pl.col(cells.name).abs() >= exact, rule)
        if needed:
            yield Check(", ".join(names), pl.col(stored).is_null(), "every row needs its key.")

    def joined(self, other: Table, on: Sequence[str]) -> Table:
        """With the columns of a second table, in which each row's key stands once."""
        added, key = [c for c in other.columns if not find(c, on)], ", ".join(on)
        if twice := [name for name in added if find(name, self.columns)]:
            both = f"{self.name} and {other.name} both have {listing(twice)}"
            raise InputError(f"{both}: rename, or add to {Option('on')}.")
        theirs = other.read(lambda: [*other.keyed(ON, on), *map(pl.col, added)])
        rule = (
            "it repeats an earlier key, and each row needs its own. If the table has a row for "
            "each user and item, pivot it to a column for each item, such as score_hat, and name "
            f"those as 'score_*'. In a long log, give both columns in {Option('on')}."
        )
        other.check(theirs, [Check(key, ~pl.col(ON).is_first_distinct(), rule)])
        ours, theirs = self.read(lambda: self.keyed(ON, on)), theirs.rename({ORIGIN: LOOKED_UP})
        found = keep(ours.join(theirs, ON, "left", maintain_order="left"))
        lost = Check(key, pl.col(LOOKED_UP).is_null(), f"{other.name} has no row with this key.")
        self.check(found, [lost])
        return replace(self, source=hstack(self.source, found.select(added)))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        for file in self.files:
            file.check_unchanged()
        with explained(self.name):
            yield

    def _retried(self, work: Callable[[], T]) -> T:
        """If work fails on the quick scan of a CSV file, a careful scan takes its place."""
        try:
            return work()
        except (InputError, pl.exceptions.PolarsError):
            if RAGGED not in self.source.collect_schema():
                raise
        self.source = read_files(self.files, replace(self.how, careful=True))
        return work()

    @cached_property
    def _outcomes(self) -> list[str]:
        """The columns of the reward and the propensity."""
        return [column for column in self.columns if find(column, self.how.wanted[1:3])]

    @cached_property
    def _commas(self) -> bool:
        texts = self.sample.select(self._outcomes).select(pl.selectors.string())
        return any(text.str.contains(values.COMMA).any() for text in texts)

    def _read(self, plan: Callable[[], Reading], store: Keep) -> pl.LazyFrame:
        while True:
            reading = list(plan())
            columns = {e.meta.output_name(): e for e in reading if isinstance(e, pl.Expr)}
            checks = [each for each in reading if isinstance(each, Check)]
            kept, faults = self._pass(columns, checks, store)
            self.source = self.source.drop(RAGGED, strict=False)  # every row has now been seen
            firsts = {check: row for check, row, _ in sorted(faults, reverse=True)}
            if not (new := {*firsts.values()} - {*self.sample[ORIGIN]}):
                self._refuse(checks, faults, pl.LazyFrame())
                return kept
            more = self.cells().filter(pl.col(ORIGIN).is_in(new)).select(self.sample.columns)
            self.sample = pl.concat([self.sample, self.ask(more)])

    def _pass(
        self, columns: Mapping[str, pl.Expr], checks: Sequence[Check], store: Keep
    ) -> tuple[pl.LazyFrame, list[Fault]]:
        """Polars scans the cells and parses numbers, and threads do the rest in long batches."""
        early = {name: e for name, e in columns.items() if name.startswith(SCRATCH)}
        roles = {n: e for n, e in columns.items() if n.startswith("ope:") and n not in early}
        kept = {n: pl.col(n) if n in roles else e for n, e in columns.items() if n not in early}
        for name in _inputs(columns.values()) & {*self.how.clashes}:
            raise InputError(
                f"The types of column {name!r} differ between the files of {self.name}, which "
                f"hold {self.how.clashes[name]}. Export them all in one way."
            )
        flags, faults, hashes = _flags(checks), list[Fault](), list[int]()
        watched = [ORIGIN, *self._outcomes] if self.lazy else []  # the rows, and their order
        needed = {ORIGIN, RAGGED, *watched} | _inputs([*roles.values(), *kept.values(), *flags])
        cells = self.cells().with_columns(**early)
        cells = cells.select(pl.selectors.by_name(needed, require_all=False))

        def look(batch: pl.DataFrame) -> pl.DataFrame:
            if RAGGED in batch and batch[RAGGED].any():
                raise InputError(f"A row of {self.name} has too few cells, or too many.")
            if watched:
                hashes.append(int(batch.select(watched).hash_rows().sum()))
            # A text file comes in many short pieces, and each would cost a call of every function.
            rows = (batch.rechunk() if batch.n_chunks() > 3 else batch).with_columns(**roles)
            faults.extend(_faults(rows.select(ORIGIN, *flags)))
            return rows.select(ORIGIN, **kept)

        with self._reading():
            rows = store(each(look, batches(cells)))
        self.witnessed.add(sum(hashes) % 2**64)
        if len(self.witnessed) > 1:
            raise InputError(
                "The lazy frame has given other rows than it did at first, or in another order. "
                "Read the log again, or collect the frame first."
            )
        return rows, faults

    def _cell(self, name: str, row: int) -> Any:
        """A cell as it is written. The name may also list several columns."""
        names = [name] if name in self.source.collect_schema() else name.split(", ")
        names = [find(each, self.columns) or each for each in names]
        cells = self.ask(self.source.select(names).slice(row, 1)).row(0)
        return None if None in cells else cells if cells[1:] else cells[0]

    def _refuse(
        self, checks: Sequence[Check], faults: list[Fault], frame: pl.LazyFrame, unit: str = ""
    ) -> None:
        """Name the column, the first row that breaks a rule, and how many do."""
        if not faults:
            return
        place, row, _ = min(faults)
        column, bad, rule = checks[place]
        count = sum(rows for check, _, rows in faults if check == place)
        if column in frame.collect_schema():
            value = frame.filter(bad, pl.col(ORIGIN) == row).select(column).collect().row(0)[0]
        else:
            value = self._cell(column, row)
        case = "is empty" if value is None else f"holds {value!r:.60}"
        if values.spells_number(value):
            marks = f"{Option('decimal', '.')} or {Option('decimal', ',')}"
            case += f", which needs {marks}, and the same mark in every row,"
        where = f"{unit}{self.locate(row)} ({count:,} such row{'s' * (count > 1)})"
        raise InputError(f"Column {column!r} {case} in {where}: ", rule)


def combined(first: pl.Expr, *others: pl.Expr) -> pl.Expr:
    """One hash of several, which is null if any is."""
    for other in others:
        first = pl.when(first.is_not_null()).then(first.hash()) ^ other
    return first


def _inputs(expressions: Iterable[pl.Expr]) -> set[str]:
    return {name for expression in expressions for name in expression.meta.root_names()}


def _flags(checks: Sequence[Check]) -> list[pl.Expr]:
    return [check.bad.alias(str(place)) for place, check in enumerate(checks)]


def _faults(flags: pl.DataFrame) -> list[Fault]:
    """Those of a batch that has ORIGIN and the `_flags`."""
    raised = (flag for flag in flags.drop(ORIGIN) if flag.any())
    return [(int(flag.name), flags[ORIGIN].filter(flag)[0], int(flag.sum())) for flag in raised]
