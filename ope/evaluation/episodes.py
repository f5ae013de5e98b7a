"""From a row for each step to a row for each slate or episode, with its steps' numbers as lists."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.scores import Steps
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
from ope.evaluation import checks
from ope.evaluation.frequencies import sampled
from ope.evaluation.job import Job
from ope.policies.base import BoundPolicy, Policy

LENGTH = "ope:length"  # an episode's number of steps
ABOVE = "ope:above"  # in a ranking, a list of the actions of the earlier steps
ORDER, ODD = "ope:order", "ope:odd"  # what steps are sorted by; whether a position is amiss
EACH = "ope:each"  # starts the name of a list with a number for each step
SLATE_NAME = r".*(req|request|impression|slate|page|query|search|list)_?(id|uuid|key)?|(uu)?id"
SLOT_NAME = r"(slot|rank|pos|position)(_?(id|index|number))?"
SAMPLE_ROWS = 200_000
PERIODS = 200  # a slate's rows mostly fall in the same one of so many parts of the log's time
COPIES = 2  # of a bucket's rows, that sorting and grouping them may hold at once

Columns = dict[str, Array]


def has_steps(log: Log) -> bool:
    """Whether the log is ranked, or some slate or episode of it has more than one row.

    Raises:
        InputError: Its rows look like the slots of slates, and no column is named as the slate.
    """
    if EPISODE not in log.columns:
        return SLATE in log.columns or _refuse_unnamed_slates(log)
    return _any_alike(log, EPISODE)


def are_rankings(log: Log) -> bool:
    """Whether each step seems to have chosen among the actions left: no episode repeats one."""
    may_be = bool(log.labels) and log.fixed_logger is None
    return may_be and _any_alike(log, EPISODE) and not _any_alike(log, EPISODE, ACTION)


def _any_alike(log: Log, *columns: str) -> bool:
    """Whether two rows agree in these columns. If any do, the first rows nearly always show it."""
    keys, key = log.frame.select(key=pl.struct(columns).hash()), pl.col("key")
    alike = key.n_unique() < pl.len()
    if keys.head(SAMPLE_ROWS).select(alike).collect().item():
        return True
    return bool(by_key(keys, key, lambda rows: rows.select(alike), len(log)).max().collect().item())


def _refuse_unnamed_slates(log: Log) -> bool:
    """Rows that share an id and differ in position were shown together, and affect each other."""
    lists = log.rows.nested()  # a list describes the offers, and is no row's slot or id
    own = [c for c in log.columns if not c.startswith("ope:") and c not in lists]
    slots = [c for c in own if re.fullmatch(SLOT_NAME, plain_name(c))]
    slot = POSITION if POSITION in log.columns else next(iter(slots), None)
    if slot is None or POSITION in log.schema.denied:
        return False
    top, place = log.peek(), log.key(slot).alias("slot")
    repeated = [c for c in top.columns if 1.5 < top.height / top[c].n_unique() < 100]
    ids = [c for c in own if c in repeated or re.fullmatch(SLATE_NAME, plain_name(c))]
    keys = {c: log.key(c) for c in [REQUEST, *ids] if c in log.columns and c != slot}
    time = (pl.col(TIME) if TIME in log.columns else pl.col(ROW) * 0).to_physical().cast(float)
    period = (PERIODS * (time - time.min()) / (time.max() - time.min())).floor().alias("period")
    for column, key in keys.items():
        rows = sampled(log, key, SAMPLE_ROWS, place, period).drop_nulls().collect()
        # A user's or a segment's rows often share a position, and a slate's never do. A user's
        # numbered visits don't either, but they lie apart in time.
        later = rows.height - rows["key"].n_unique()
        clashes, together = (rows.height - rows.n_unique(["key", c]) for c in ("slot", "period"))
        at_once = together >= later / 4 or re.fullmatch(SLATE_NAME, plain_name(column))
        if later >= (1 if column == REQUEST else 20) and at_once and clashes <= later / 100:
            name = log.schema.name(column)
            raise InputError(
                f"Rows with the same {name!r} differ in {log.schema.name(slot)!r}, so they look "
                "like the slots of one slate. Items that are shown together affect each other's "
                "rewards, and judging them one by one can ship a worse ranker. Give "
                f"{Option('episode', name)}, with each propensity the item's probability given the "
                f"slots above it. If they are separate decisions, give {Option('position', False)}."
            )
    return False


def by_episode(
    job: Job, score: Callable[[Chunk], Columns], totals: Iterable[str], *, above: bool
) -> pl.LazyFrame:
    """A row for each episode, in the order that they began in the source.

    An episode is ordered by position, or else by `_order`, or else as in the source. Each of
    `score`'s columns becomes a list, and the log's columns in `totals` are added up. With `above`,
    the chunks that are scored have the column ABOVE.
    """
    log = job.log
    order, odd = _order(log), pl.lit(False)
    if POSITION in log.columns:  # the steps must be the log's first positions, each once
        positions = log.select(pl.col(POSITION).unique().sort()).to_series()
        order = pl.lit(positions).search_sorted(pl.col(POSITION))
        odd = (pl.col(ORDER).n_unique() < pl.len()) | (pl.col(ORDER).max() >= pl.len())
    first, summed, key = inherited(log), pl.col(*totals), pl.col(EPISODE)

    def steps(chunk: Chunk) -> pl.DataFrame:
        return chunk.frame.select(key.hash(), ORDER, first, summed).with_columns(**score(chunk))

    def gather(rows: pl.LazyFrame) -> pl.LazyFrame:
        if above:
            actions = pl.col(ACTION).sort_by(ORDER, ROW).implode().over(key)
            step = pl.col(ORDER).rank("ordinal").over(key) - 1
            rows = rows.with_columns(actions.list.head(step).alias(ABOVE))
        scores = kept_scores(replace(job, log=log.with_frame(rows)), steps)
        parts = first.first(), summed.sum(), pl.len().alias(LENGTH), pl.selectors.starts_with(EACH)
        return scores.sort(ORDER, maintain_order=True).group_by(key).agg(*parts, odd.alias(ODD))

    episodes = by_key(log.frame.with_columns(order.alias(ORDER)), key, gather, COPIES * len(log))
    if (row := episodes.filter(ODD).select(pl.min(ROW)).collect().item()) is not None:
        episode = log.where(pl.col(ROW) == row).select(EPISODE).item()
        raise InputError(
            f"Episode {episode!r} skips or repeats a position, near "
            f"{log.schema.row_name(row)}. Each needs all of its steps, once."
        )
    place = pl.col(ROW) / (log.select(pl.max(ROW)).item() + 1)
    return by_share(episodes.drop(EPISODE, ODD), place, lambda rows: rows.sort(ROW), len(log))


def _order(log: Log) -> pl.Expr:
    """Without a position, steps follow their times, and then any numbers in a column like step."""
    unnamed = () if POSITION in (*log.columns, *log.schema.denied) else log.columns
    steps = [log.column(c) for c in unnamed if re.fullmatch(checks.SLOT_NAME, plain_name(c))]
    keys = [*{TIME} & {*log.columns}, *(c for c in steps if log.dtype(c).is_numeric())]
    return pl.struct(keys) if keys[1:] else pl.col(keys or ROW)


def inherited(log: Log) -> pl.Expr:
    """The columns that an episode takes from its first step."""
    return pl.col(*{ROW, USER, TIME, COUNT} & {*log.columns})


def kept_scores(job: Job, score: Callable[[Chunk], pl.DataFrame]) -> pl.LazyFrame:
    """Every chunk's frame of scores, one after another, on disk if they are many."""
    batches = job.log.summaries(lambda chunk: [score(chunk)], by_action=job.needs_tables())
    return stored(map(pl.concat, batches))


def total_range(episodes: Log, low: float, high: float) -> tuple[float, float]:
    """The range of an episode's total, from that of a step. None is longer than those seen."""
    lengths = episodes.select(least=pl.col(LENGTH).min(), most=pl.col(LENGTH).max()).row(0)
    # Where lengths vary, the steps that never happened count as rewards of 0.
    totals = np.outer([low, high], [lengths[1] * (lengths[0] == lengths[1]), lengths[1]])
    return float(totals.min()), float(totals.max())


def step_name(term: str, policy: str = "") -> str:
    """The column of a log of episodes that lists some number of each step."""
    return f"{EACH} {term}:{policy}"


def layout(chunk: Chunk) -> Steps:
    """Where each episode's steps lie in the arrays of `per_step`."""
    return chunk.once(LENGTH, lambda _: Steps(chunk[LENGTH].astype(np.intp)))


def per_step(chunk: Chunk, term: str, policy: str = "") -> Array:
    """A column that `step_name` names, as one array. If it is absent, zeros."""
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
        for place in range(chunk.frame.select(pl.col(ABOVE).list.len().max()).item()):
            shown = chunk.codes(chunk.frame[ABOVE].list.get(place, null_on_oob=True))
            unused &= chunk.places != shown[:, None]
        narrowed = _Narrowed(chunk.frame, chunk.labels, chunk.own, chunk.slots, unused=unused)
        given = np.broadcast_to(self.policy.on(narrowed), unused.shape)
        left = given * unused
        total = left.sum(axis=1, keepdims=True)
        # A policy with nothing left repeats itself, and shows up as one that the log doesn't cover.
        return np.divide(left, total, out=given.copy(), where=total > 0)
