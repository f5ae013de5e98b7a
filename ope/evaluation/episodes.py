"""A log of slates or episodes, arranged so that each lies in one part and can be scored there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk, chunks
from ope.data.labels import places_in
from ope.data.log import CHUNK_CELLS, Log
from ope.data.roles import ACTION, CODE, COUNT, EPISODE, POSITION, PROPENSITY, ROW, TIME, USER
from ope.errors import InputError, Option
from ope.evaluation.regroup import PART_ROWS, mapped, regrouped
from ope.policies.base import Bound, Policy

STEP = "ope:step"  # a row's place in its episode, from 0
RANK = "ope:rank"  # its place in its part, once that is sorted by episode and then by step
INHERITED = (ROW, USER, TIME, COUNT)  # what an episode takes from its first step

Columns = dict[str, Array]
Ranked = Callable[[Policy], Policy]

_SCATTERED = pl.col(EPISODE).cast(pl.String).hash() % 2**20 / 2**20


def has_steps(log: Log) -> bool:
    """Whether some slate or episode has more than one row."""
    if EPISODE not in log.columns:
        return False
    share = PART_ROWS / len(log)  # a sample of whole episodes nearly always settles it
    sample = log.query(lambda rows: rows.select(EPISODE).filter(_SCATTERED.lt(share))).to_series()
    return sample.n_unique() < len(sample) or (share < 1 and Episodes.of(log).longest > 1)


@dataclass(frozen=True, eq=False)
class Steps:
    """Whole episodes in memory, one after another, each with its steps in order."""

    frame: pl.DataFrame

    def __getitem__(self, column: str) -> Array:
        return self.frame[column].to_numpy()

    @cached_property
    def step(self) -> Array:
        return self[STEP].astype(np.intp)

    @cached_property
    def first(self) -> Array:
        """Where each episode starts."""
        return np.flatnonzero(self.step == 0)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.first, append=len(self.step))

    @cached_property
    def last(self) -> Array:
        """Where each episode ends."""
        return np.asarray(self.first + self.lengths - 1)

    def total(self, values: Array) -> Array:
        """Each episode's sum."""
        return np.add.reduceat(values, self.first)

    def spread(self, values: Array) -> Array:
        """From a value for each episode to that value in each of its steps."""
        return np.repeat(values, self.lengths)

    def before(self, combine: np.ufunc, values: Array) -> Array:
        """The sum or product over each step's earlier steps. Each round doubles its reach."""
        result = np.where(self.step > 0, np.roll(values, 1), combine.identity)
        for power in range(int(self.step.max(initial=0)).bit_length()):
            earlier = np.roll(result, 2**power)
            combine(result, earlier, out=result, where=self.step > 2**power)
        return result

    def as_rows(self, inherited: Sequence[str], columns: Columns) -> pl.DataFrame:
        """A row of a log for each episode: some columns of its first step, and these others."""
        firsts = self.frame.select(inherited)[self.first]
        logged = {ACTION: np.zeros(len(self.first)), PROPENSITY: np.ones(len(self.first))}
        return firsts.with_columns(**logged, **columns).sort(ROW)


@dataclass(frozen=True, eq=False)
class Episodes:
    """A log whose parts hold whole episodes."""

    log: Log
    count: int
    shortest: int
    longest: int
    rankings: bool  # no episode repeats an action, so a policy chooses among those left

    @classmethod
    def of(cls, log: Log) -> Episodes:
        """Order each episode by position, or else by time, or else as in the source."""
        if EPISODE not in log.columns:
            raise InputError(
                "Name the column that says which slate each row is in: ",
                Option("episode", blank="COLUMN"),
                ".",
            )
        order = next(column for column in (POSITION, TIME, ROW) if column in log.columns)
        parts = regrouped(log, _SCATTERED, lambda rows: _numbered(rows, order))
        arranged = replace(log, parts=parts, steps=())
        if order == POSITION:
            _check_positions(arranged)
        counts = arranged.query(lambda rows: rows.group_by(STEP).len())
        reached = counts.group_by(STEP).sum().sort(STEP)["len"]
        rankings = bool(log.labels) and log.fixed_logger is None and len(reached) > 1
        if rankings:
            repeats = pl.struct(pl.col(RANK) - pl.col(STEP), ACTION).n_unique() < pl.len()
            rankings = not arranged.query(lambda rows: rows.select(repeats)).to_series().any()
        return cls(arranged, reached[0], int((reached == reached[0]).sum()), len(reached), rankings)

    def scored(self, score: Callable[[Chunk, Ranked], Columns], keep: Sequence[str] = ()) -> Log:
        """Some numbers for each step, in parts that `Steps` can hold.

        `score` is given a chunk, and a function that makes a policy choose among the actions left.
        The result's `columns` are those that an episode will inherit, with `keep` among them.
        """
        labels, own = self.log.labels + self.log.schema.extra_labels, len(self.log.labels)
        kept = [c for c in dict.fromkeys([*INHERITED, *keep]) if c in self.log.columns]
        rankings = self.rankings

        def work(rows: pl.DataFrame) -> pl.DataFrame:
            if labels:
                rows = rows.with_columns(pl.Series(CODE, places_in(rows[ACTION], labels)))
            order = rows[RANK].arg_sort()
            shown = rows[CODE][order].to_numpy() if rankings else None

            def ranked(policy: Policy) -> Policy:
                return _Remaining(policy, shown) if shown is not None and policy.whole else policy

            pieces = chunks(rows, labels, own, CHUNK_CELLS)
            found = pl.concat(pl.DataFrame(score(chunk, ranked)) for chunk in pieces)
            return rows.select(*kept, STEP).hstack(found)[order]

        return Log(mapped(self.log, work), self.log.schema.select(kept))

    def as_log(
        self, steps: Log, total: Callable[[Steps], Columns], rewards: tuple[float, float] | None
    ) -> Log:
        """A log with one row for each episode, from scored steps and the range of their rewards."""
        inherited = steps.columns

        def work(rows: pl.DataFrame) -> pl.DataFrame:
            some = Steps(rows)
            return some.as_rows(inherited, total(some))

        source = self.log
        log = Log(
            mapped(steps, work), source.schema, estimated=source.estimated, notes=source.notes
        )
        columns = tuple(log.query(lambda rows: rows.head(0)).columns)
        if rewards is not None:
            # Where lengths vary, the steps that never happened count as rewards of 0.
            lengths = [self.longest] if self.shortest == self.longest else [0, self.longest]
            totals = np.outer(rewards, lengths)
            log = replace(log, stated_range=(float(totals.min()), float(totals.max())))
        return log.with_schema(columns=columns, context=(), labels=(), extra_labels=())


def _numbered(rows: pl.DataFrame, order: str) -> pl.DataFrame:
    """The rows in their own order, with STEP and RANK."""
    episode = rows.select(pl.col(ROW).min().over(EPISODE)).to_series().to_numpy()
    places = np.lexsort([rows[order].to_physical().to_numpy(), episode])
    rank = np.empty(rows.height, np.int32)
    rank[places] = np.arange(rows.height)
    step = rank - np.searchsorted(episode[places], episode).astype(np.int32)
    return rows.with_columns(**{STEP: step, RANK: rank})


def _check_positions(log: Log) -> None:
    """Refuse an episode whose steps aren't the log's first positions, each once."""
    positions = log.query(lambda rows: rows.select(pl.col(POSITION).unique()))
    place = pl.lit(positions.to_series().unique().sort()).search_sorted(pl.col(POSITION))
    odd = log.query(lambda rows: rows.filter(pl.col(STEP) != place).select(ROW, EPISODE).head(1))
    if odd.height:
        row, episode = odd.sort(ROW).row(0)
        raise InputError(
            f"Episode {episode!r} skips or repeats a position, near "
            f"{log.schema.row_name(row)}. Each needs all of its steps, once."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Narrowed(Chunk):
    """Offers only unused actions, so that a greedy policy goes on to its next best."""

    unused: Array

    def offered(self, labels: Sequence[str]) -> Array:
        return np.asarray(super().offered(labels) & self.unused)


class _Remaining(Bound):
    """A policy that chooses among the actions which its ranking hasn't shown yet."""

    def __init__(self, policy: Policy, shown: Array) -> None:
        self.policy, self.labels = policy, policy.labels
        self.shown = shown  # the part's actions, in the order of RANK

    def probabilities(self, chunk: Chunk) -> Array:
        rank, step = chunk[RANK], chunk[STEP]
        unused = np.ones((len(chunk), chunk.width), dtype=bool)
        for back in range(1, step.max() + 1):
            rows = np.flatnonzero(step >= back)
            places = chunk.places[rows] if chunk.slots else chunk.places
            unused[rows] &= places != self.shown[rank[rows] - back, None]
        narrowed = _Narrowed(chunk.frame, chunk.labels, chunk.own, chunk.slots, unused=unused)
        given = np.broadcast_to(self.policy.on(narrowed), unused.shape)
        left = given * unused
        total = left.sum(axis=1, keepdims=True)
        # A policy with nothing left repeats itself, and shows up as one that the log doesn't cover.
        return np.divide(left, total, out=given.copy(), where=total > 0)
