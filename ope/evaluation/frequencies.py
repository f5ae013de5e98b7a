"""Whether the actions were logged as often as their propensities say, and each drawn afresh.

Every test here is of a sum that can't be above 0 on average. Actions that were out of reach in
some rows only lower these sums, so missing support and a changing catalogue pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.bounds import betting
from ope.core.lift import repeat_weights
from ope.data.chunk import Chunk
from ope.data.frames import by_key
from ope.data.labels import places_in
from ope.data.log import Log
from ope.data.rounding import rounding
from ope.data.sampling import scatter, unit_key
from ope.data.schema import ACTION, COUNT, PROPENSITY, ROW, SLATE, TIME, USER
from ope.errors import Message, Option

LEVEL = 1e-4  # the chance that one test fails a sound log
SLACK = 1.05  # propensities may be this far out, as those from a simulation are
SAMPLE = 2**17  # more rows would add little, given that slack
NEIGHBOURS = 32  # the earlier rows whose actions a row's is compared with
CUTS = np.array([0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9])


def is_positive(scores: Array, tests: int = 1) -> bool:
    """Whether scores of at least -1 surely have a mean above 0, however they depend on the past."""
    if scores.sum() <= 2 * np.sqrt(np.square(scores).sum()):  # too weak to be worth the work
        return False
    levels, counts = np.unique(scores.clip(max=1e4).astype(np.float16), return_counts=True)
    return betting(levels.astype(float), counts, -1.0, LEVEL / tests) > 0


def shares(rows: pl.DataFrame) -> Array:
    """Row weights, scaled so that the largest is 1."""
    counts = rows[COUNT].to_numpy() if COUNT in rows else np.ones(rows.height)
    return np.asarray(counts / counts.max(initial=1e-300))


def times_and_rounding(log: Log, exact: bool) -> tuple[Array, float]:
    """Quantiles of a log's times, if they vary, and how far its propensities may be rounded.

    Rounding leaves values that are one step apart, or crowds small ones into the lowest step.
    Even splits, strata and epsilon-greedy among several actions do neither, and count as exact.
    """
    rows = _sample(log, pl.col(ROW).hash(), SAMPLE // 8)
    times = rows[TIME].to_physical().to_numpy() if TIME in rows else np.zeros(1)
    times = times[(np.arange(0.5, 60) / 60 * len(times)).astype(int)]
    error = rounding(rows.sort("draw")[PROPENSITY].to_numpy())
    steps = np.unique((rows[PROPENSITY].to_numpy() / (2 * error)).round())
    greedy = len(steps) == 2 and 0.25 < steps[1] * error < 0.5 - 1.5 * error
    coarse = error > 1e-6 and steps[0] and ((steps[0] == 1 and not greedy) or 1 in np.diff(steps))
    exact = exact or not (coarse and log.labels) or log.logger is not None
    return times[: 60 * (np.ptp(times) > 0)], 0.0 if exact else error


def least_of_two(log: Log, policies: Iterable[Any]) -> float | None:
    """The logger's least probability, if there are two actions: each row then shows both."""
    if len(log.labels) != 2 or log.schema.extra_labels or not all(p.whole for p in policies):
        return None
    return min(log.smallest_propensity(), 1 - log.select(pl.max(PROPENSITY)).item()) or None


def sticks(rows: pl.DataFrame, usual: float, lags: int = 1) -> bool:
    """Whether a "key" repeats its actions over `usual` times as often as the propensities allow.

    The rows are in the order in which they were taken. Several `lags` need a single key.
    """
    weights, share = repeats(rows, lags)
    return is_positive(share * (weights / usual - 1))


def repeats(rows: pl.DataFrame, lags: int = 1) -> tuple[Array, Array]:
    """The weights of "do as in one of this key's last rows", and what each row counts for."""
    rows = rows.select("key", pl.col(ACTION).hash(), PROPENSITY, share=shares(rows))
    key, action, stated, share = map(pl.Series.to_numpy, rows.sort("key", maintain_order=True))
    same = key[lags:] == key[:-lags]
    return repeat_weights(action, stated, lags)[same], share[lags:][same]


def sticks_to_users(log: Log) -> bool:
    """Whether each user keeps an action, as in an A/B test, and doesn't get a draw for each row."""
    possible = log.schema.unit != ROW and bool(log.labels) and SLATE not in log.columns
    return possible and sticks(_sample(log, unit_key(log.schema)), 1.005)  # rounding is allowed


class Arms:
    """An A/B test split by user. An arm whose users come back more often rightly has more rows."""

    def __init__(self, log: Log) -> None:
        self.first, self.visits = _first_rows(log)

    def by_user(self, chunk: Chunk) -> Any:
        """What turns a mean over the rows into a mean over the users, each taken at one row."""
        return 1.0 if self.first is None else self.visits * self.first.take(chunk[ROW], mode="clip")


def _first_rows(log: Log) -> tuple[Array | None, float]:
    """By row number, whether it is its user's earliest or, in a log without times, a random one.

    It is None for a sample of single rows, which has lost some users altogether. The number that
    comes with it is the decisions for each user.
    """
    count = pl.col(COUNT) if COUNT in log.columns else pl.lit(1.0).alias(COUNT)
    by = TIME if TIME in log.columns else scatter(pl.col(ROW))
    frame = log.frame.select(USER, ROW, count, by=by)
    first = pl.col(ROW).min_by("by"), pl.min(COUNT), pl.max(COUNT).alias("most")
    users = by_key(frame, pl.col(USER), lambda rows: rows.group_by(USER).agg(first), len(log))
    rows, least, most = users.select(ROW, COUNT, "most").collect()
    if (least < most).any():
        return None, 1.0
    marked = np.zeros(rows.to_numpy().max() + 2, bool)
    marked[rows] = True
    return marked, log.rows.facts["decisions"] / least.sum()


def contradiction(log: Log) -> Message | None:
    """The message for a log whose actions contradict its propensities."""
    # With one draw for each user, heavy users skew the rows' frequencies: only the users' count.
    for unit in dict.fromkeys([ROW, log.schema.unit]):
        rows = arrivals = _sample(log, pl.col(unit).hash())
        if unit != ROW:  # how long a user stays may depend on their action, so go by their arrival
            arrivals = rows.unique("key", keep="first", maintain_order=True)
            arrivals = arrivals.clear() if _one_arm_comes_more_often(rows) else arrivals
            rows = rows.sort("draw").unique("key", keep="first")
        if not ((found := _first_contradiction(log, rows)) or _sticks_to_times(arrivals)):
            return None
    if not found:
        return Message(
            "Rows that are near in time have the same action more often than their propensities "
            "allow. If the split changed, as in a ramp, the propensity must be a column that holds "
            "the share in force when each action was drawn. If one draw serves a block of time, as "
            "in a switchback test, name the columns that make a block "
            f"({Option('user', blank='COLUMNS', python='user=[COLUMN, COLUMN]')})."
        )
    start = f"The actions contradict the propensities in {log.schema.name(PROPENSITY)!r}: {found}. "
    taken = rows[ACTION].unique().cast(pl.String).sort().to_list()
    chance = pl.col(PROPENSITY)
    for treated, control in (taken, taken[::-1]) if len(taken) == 2 else ():
        mended = pl.when(pl.col(ACTION) == control).then(1 - chance).otherwise(chance)
        if not _first_contradiction(log, rows.with_columns(mended.clip(1e-9).alias(PROPENSITY))):
            return Message(
                f"{start}They look like the probability of {treated!r} in every row, as in "
                "P(treated). A propensity is the probability of the row's own action: "
                f"use 1 minus it in the rows of {control!r}."
            )
    return Message(
        f"{start}A propensity must be the probability with which the row's own action was taken, "
        "after any rule that overrode the draw. If rows were sampled by their outcome, give "
        f"{Option('weight', blank='COLUMN')}."
    )


def sampled(log: Log, key: pl.Expr, size: int, *columns: str | pl.Expr) -> pl.LazyFrame:
    """About `size` rows: all those of some values of a 64-bit hash, which comes as "key"."""
    highest = pl.lit((2**64 - 1) // math.ceil(len(log) / size), pl.UInt64)
    return log.frame.select(*columns, key=key).filter(pl.col("key") <= highest)


def _sample(log: Log, key: pl.Expr, size: int = SAMPLE) -> pl.DataFrame:
    """Sampled rows in order of time and then shuffled, since a file may be sorted."""
    facts = [ACTION, PROPENSITY, *{COUNT, TIME} & set(log.columns)]
    rows = sampled(log, key, size, ROW, *facts).collect(engine="streaming")
    return rows.with_columns(draw=scatter(pl.col(ROW))).sort(*{TIME} & set(facts), "draw")


def _one_arm_comes_more_often(rows: pl.DataFrame) -> bool:
    """Whether the users of an action are first seen clearly sooner, and last seen as much later.

    That is how more visits look. The users who came before a ramp don't also leave later.
    """
    ends = {"first": pl.min("index").cast(float), "last": pl.max("index").cast(float)}
    users = rows.with_row_index().group_by("key").agg(pl.first(ACTION), **ends)
    first, last = (pl.mean(end).over(ACTION) - pl.mean(end) for end in ends)
    sooner, later = first.dot(first), -last.dot(first)
    return bool(users.select((later > sooner / 2) & (sooner > 20 * pl.var("first"))).item())


def _sticks_to_times(rows: pl.DataFrame) -> bool:
    """Whether neighbours in time share an action more often than any two rows do."""
    if TIME not in rows or rows.height < 3 * NEIGHBOURS:
        return False
    rows = rows.gather_every(1 + rows.height // 100_000).with_columns(key=0)
    weights, share = repeats(rows.sort("draw"), 4)
    return sticks(rows, 1.01 * max(1, np.average(weights, weights=share)), NEIGHBOURS)


def _first_contradiction(log: Log, rows: pl.DataFrame) -> str | None:
    if rows.height < 20:
        return None
    actions, share = places_in(rows[ACTION], log.labels), shares(rows)
    stated = rows[PROPENSITY].to_numpy()
    error = rounding(stated)
    weights, taken = 1 / (SLACK * (stated + error)), np.unique(actions)

    # "Always this action" has weights that average at most 1. Try the one that stands out most.
    excess = np.bincount(actions, share * weights) - share.sum()
    spread = np.bincount(actions, (share * weights) ** 2) + 1e-300
    worst = int(np.argmax(np.maximum(excess, 0) / np.sqrt(spread)))
    own = actions == worst
    if is_positive(share * (own * weights - 1), len(taken)):
        times = np.average(own / stated, weights=share)
        return f"{log.labels[worst]!r} was taken {times:.3g} times as often as they allow"
    if is_positive(share * (weights / len(log.labels) - 1)):
        total = np.average(1 / stated, weights=share)
        return f"they imply {total:,.0f} actions, and there are {len(log.labels):,}"

    # Where one action is likely, the chance that it leaves must show up as rows of unlikely ones.
    left = np.maximum(1 - stated - error, 0) * weights
    sides = [actions == a for a in taken] if len(taken) == 2 else []
    for likely, unlikely in [(True, True), *zip(sides, sides[::-1], strict=True)]:
        for cut in CUTS:
            owed = left * (likely & (stated - error > cut))
            if is_positive(share * (owed - (unlikely & (stated - error < 1 - cut))), 3 * len(CUTS)):
                few = f"too few rows of other actions are below {1 - cut:g}"
                return f"beside the rows above {cut:g}, {few}"
    return None
