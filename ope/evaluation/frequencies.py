"""Whether the actions were logged as often as their propensities say.

Every test here is of a sum that can't be above 0 on average. Actions that were out of reach in
some rows only lower these sums, so missing support and a changing catalogue pass.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.bounds import betting
from ope.data.labels import places_in
from ope.data.log import Log
from ope.data.roles import ACTION, COUNT, PROPENSITY, ROW, TIME
from ope.data.rounding import rounding
from ope.errors import Message, Option

LEVEL = 1e-4  # the chance that one test fails a sound log
SLACK = 1.05  # propensities may be this far out, as those from a simulation are
SAMPLE = 2**17  # more rows would add little, given that slack
PERIODS = (2, 8)  # a log with times is also checked in halves and in eighths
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


def contradiction(log: Log) -> Message | None:
    """The message for a log whose actions contradict its propensities."""
    # With one draw for each user, heavy users skew the rows' frequencies: only the users' count.
    for unit in dict.fromkeys([ROW, log.schema.unit]):
        rows = _sample(log, unit)
        found = _first_contradiction(log, rows)
        at_times = (_first_contradiction(log, period) for period in _periods(rows))
        if not (once := found or next(filter(None, at_times), None)):
            return None
    if not found:
        return Message(
            f"The actions contradict the propensities for part of the log's time, when {once}. "
            "If the split changed, as in a ramp, the propensity must be a column that holds the "
            "share in force when each action was drawn."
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
        "after any rule that overrode the draw. If rows were sampled by their outcome, give ",
        Option("weight", blank="COLUMN"),
        ".",
    )


def _periods(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Stretches of time with about as many rows each. Rows of one time stay together."""
    if TIME in rows:
        place = (rows[TIME].rank("min").cast(pl.Int64) - 1).alias("period")
        for count in PERIODS:
            yield from rows.with_columns(place * count // rows.height).partition_by("period")


def _sample(log: Log, unit: str) -> pl.DataFrame:
    """One row from each of some units, picked without regard to the file's order."""
    kept = pl.col("unit") <= pl.lit((2**64 - 1) // -(-len(log) // SAMPLE), pl.UInt64)
    facts = [ACTION, PROPENSITY, *{COUNT, TIME} & set(log.columns)]
    keys = {"unit": pl.col(unit).hash(), "draw": pl.col(ROW).hash(1)}

    def one_each(rows: pl.LazyFrame) -> pl.LazyFrame:
        if unit == ROW:
            return rows
        if TIME in facts:  # how long a user stays may depend on their action; their arrival can't
            rows = rows.with_columns(pl.col(TIME).min().over("unit"))
        return rows.sort("draw").unique("unit", keep="first")

    found = log.query(lambda rows: one_each(rows.select(*facts, **keys).filter(kept)))
    return one_each(found.lazy()).collect()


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
                return (
                    f"beside the rows above {cut:g}, too few rows of other actions are below "
                    f"{1 - cut:g}"
                )
    return None
