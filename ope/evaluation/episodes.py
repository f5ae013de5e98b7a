"""From a row for each step to a row for each slate or episode, with its steps' numbers as lists."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.frames import by_key, by_share, stored
from ope.data.labels import plain_name
from ope.data.log import Log
from ope.data.schema import (
    ACTION,
    COUNT,
    EPISODE,
    POSITION,
    REQUEST,
    ROW,
    SLATE,
    TIME,
    USER,
)
from ope.errors import InputError, Option
from ope.policies.base import BoundPolicy, Policy

STEP, AGAIN = "ope:step", "ope:again"  # a row's place in its episode; whether its action repeats
LENGTH = "ope:length"  # an episode's number of steps
FIRST = "ope:first"  # the ROW of its episode's first step
ABOVE = "ope:above {}"  # the action so many rows up
EACH = "ope:each"  # starts the name of a list with a number for each step
SLATE_NAME = r".*(req|request|impression|slate|page|query|search|list)_?(id|uuid|key)?|(uu)?id"
SLOT_NAME = r"(slot|rank|pos|position)(_?(id|index|number))?"
SAMPLE_ROWS = 200_000
COPIES = 4  # of a bucket's rows, that sorting and grouping them may hold at once

Columns = dict[str, Array]


def has_steps(log: Log) -> bool:
    """Whether the log is ranked, or some slate or episode of it has more than one row.

    Raises:
        InputError: Its rows look like the slots of slates, and no column is named as the slate.
    """
    if EPISODE not in log.columns:
        return SLATE in log.columns or _refuse_unnamed_slates(log)
    shared = pl.col(EPISODE).hash().n_unique() < pl.len()
    found = by_key(log.frame.select(EPISODE), pl.col(EPISODE), lambda f: f.select(shared), len(log))
    return bool(found.collect().to_series().any())


def _refuse_unnamed_slates(log: Log) -> bool:
    """Rows that share an id and differ in position were shown together, and affect each other."""
    own = [column for column in log.columns if not column.startswith("ope:")]
    slots = [c for c in own if re.fullmatch(SLOT_NAME, plain_name(c))]
    slot = POSITION if POSITION in log.columns else next(iter(slots), None)
    if slot is None:
        return False
    top, place = log.peek(), log.key(slot)
    repeated = [c for c in top.columns if 1.5 < top.height / top[c].n_unique() < 100]
    ids = [c for c in own if c in repeated or re.fullmatch(SLATE_NAME, plain_name(c))]
    keys = {c: log.key(c) for c in [REQUEST] * (REQUEST in log.columns) + ids if c != slot}
    for column, key in keys.items():
        sample = log.frame.select(key=key, place=place).drop_nulls()
        rows = sample.filter(pl.col("key") % (1 + len(log) // SAMPLE_ROWS) == 0).collect()
        # A user's or a segment's rows often share a position. A slate's never do.
        later, clashes = rows.height - rows["key"].n_unique(), rows.height - rows.n_unique()
        if later >= (1 if column == REQUEST else 20) and clashes <= later / 100:
            name = log.schema.name(column)
            raise InputError(
                f"Rows with the same {name!r} differ in {log.schema.name(slot)!r}, so they look "
                "like the slots of one slate. Items that are shown together affect each other's "
                "rewards, and judging them one by one can ship a worse ranker. Give "
                f"{Option('episode', name)}, with each propensity the item's probability given the "
                "slots above it. If the slots really are separate decisions, leave one of the two "
                "columns out."
            )
    return False


def numbered(log: Log) -> tuple[Log, bool]:
    """The rows with their STEP, and whether they are rankings: no episode repeats an action.

    An episode is ordered by position, or else by time, or else as in the source.
    """
    order = next(column for column in (POSITION, TIME, ROW) if column in log.columns)
    if EPISODE not in log.columns:
        raise InputError("Name each row's slate: ", Option("episode", blank="COLUMN"), ".")

    may_rank, key = bool(log.labels) and log.fixed_logger is None, pl.col(EPISODE).hash()

    def number(rows: pl.LazyFrame) -> pl.LazyFrame:
        index, starts = pl.int_range(pl.len()), key.ne_missing(key.shift())
        again = ~pl.struct(key, ACTION).hash().is_first_distinct() if may_rank else pl.lit(True)
        step = index - pl.when(starts).then(index).forward_fill()
        found = {STEP: step.cast(pl.Int32), FIRST: pl.when(starts).then(ROW).forward_fill()}
        return rows.sort(key, order, maintain_order=True).with_columns(again.alias(AGAIN), **found)

    frame = by_key(log.frame, pl.col(EPISODE), number, COPIES * len(log))
    if order == POSITION:
        _check_positions(log, frame)
    last, repeats = frame.select(pl.col(STEP).max(), pl.col(AGAIN).any()).collect().row(0)
    rankings = bool(last and not repeats)
    above = {ABOVE.format(k): pl.col(ACTION).shift(k) for k in range(1, last * rankings + 1)}
    return log.with_frame(frame.drop(AGAIN).with_columns(**above)), rankings


def _check_positions(log: Log, frame: pl.LazyFrame) -> None:
    """Refuse an episode whose steps aren't the log's first positions, each once."""
    positions = log.select(pl.col(POSITION).unique().sort()).to_series()
    place = pl.lit(positions).search_sorted(pl.col(POSITION))
    odd = frame.filter(pl.col(STEP) != place).select(ROW, EPISODE).bottom_k(1, by=ROW).collect()
    for row, episode in odd.rows():
        raise InputError(
            f"Episode {episode!r} skips or repeats a position, near "
            f"{log.schema.row_name(row)}. Each needs all of its steps, once."
        )


def by_episode(log: Log, score: Callable[[Chunk], Columns], totals: Iterable[str]) -> pl.LazyFrame:
    """A row for each episode of a `numbered` log, in the order that they began in the source.

    Each of `score`'s columns becomes a list, and the log's columns in `totals` are added up.
    """
    first, summed = inherited(log), pl.col(*totals)

    def steps(chunk: Chunk) -> pl.DataFrame:
        chunk = replace(chunk, frame=chunk.frame.sort(ROW))  # as policies expect their rows
        return chunk.frame.select(FIRST, STEP, first, summed).with_columns(**score(chunk))

    def gather(rows: pl.LazyFrame) -> pl.LazyFrame:
        parts = first.first(), summed.sum(), pl.len().alias(LENGTH), pl.selectors.starts_with(EACH)
        return rows.sort(FIRST, STEP).group_by(FIRST, maintain_order=True).agg(*parts).drop(FIRST)

    place = pl.col(FIRST) / (log.select(pl.col(ROW).max()).item() + 1)
    return by_share(kept_scores(log, steps), place, gather, COPIES * len(log))


def inherited(log: Log) -> pl.Expr:
    """The columns that an episode takes from its first step."""
    return pl.col(*{ROW, USER, TIME, COUNT} & {*log.columns})


def kept_scores(log: Log, score: Callable[[Chunk], pl.DataFrame]) -> pl.LazyFrame:
    """Every chunk's frame of scores, one after another, on disk if they are many."""
    return stored(map(pl.concat, log.summaries(lambda chunk: [score(chunk)], by_action=True)))


def total_range(episodes: Log, low: float, high: float) -> tuple[float, float]:
    """The range of an episode's total, from that of a step. None is longer than those seen."""
    lengths = episodes.select(least=pl.col(LENGTH).min(), most=pl.col(LENGTH).max()).row(0)
    # Where lengths vary, the steps that never happened count as rewards of 0.
    totals = np.outer([low, high], [lengths[1] * (lengths[0] == lengths[1]), lengths[1]])
    return float(totals.min()), float(totals.max())


def step_name(term: str, policy: str = "") -> str:
    """The column of a log of episodes that lists some number of each step."""
    return f"{EACH} {term}:{policy}"


def per_step(chunk: Chunk, term: str, policy: str = "") -> Array:
    """That column as one array, laid out as `ope.core.scores.Steps`. If it is absent, zeros."""
    column = step_name(term, policy)
    if column not in chunk.frame:
        return np.zeros(chunk[LENGTH].sum())
    return chunk.frame[column].explode().to_numpy()


@dataclass(frozen=True, eq=False, kw_only=True)
class _Narrowed(Chunk):
    """Offers only unused actions, so that a greedy policy goes on to its next best."""

    unused: Array

    def offered(self, labels: Sequence[str]) -> Array:
        return np.asarray(super().offered(labels) & self.unused)


class WithoutReplacement(BoundPolicy):
    """A policy that chooses among the actions which its ranking hasn't shown yet."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.labels = policy, policy.labels

    def probabilities(self, chunk: Chunk) -> Array:
        unused = np.ones((len(chunk), chunk.width), dtype=bool)
        for back in range(1, chunk[STEP].max() + 1):
            shown = chunk.codes(chunk.frame[ABOVE.format(back)])
            unused &= (chunk.places != shown[:, None]) | (chunk[STEP] < back)[:, None]
        narrowed = _Narrowed(chunk.frame, chunk.labels, chunk.own, chunk.slots, unused=unused)
        given = np.broadcast_to(self.policy.on(narrowed), unused.shape)
        left = given * unused
        total = left.sum(axis=1, keepdims=True)
        # A policy with nothing left repeats itself, and shows up as one that the log doesn't cover.
        return np.divide(left, total, out=given.copy(), where=total > 0)
