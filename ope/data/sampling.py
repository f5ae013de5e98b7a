"""Which rows to take: the earliest, a sample or a fold. Each is the same on every machine."""

from typing import Any
from zlib import crc32

import numpy as np
import polars as pl

from ope.data.schema import ACTION, EPISODE, PROPENSITY, REWARD, ROW, TIME, Schema


def scatter(number: pl.Expr) -> pl.Expr:
    """A number in [0, 1) that looks random, and is the same on every machine and in any chunk."""
    golden = number.cast(pl.Float64) * 0.6180339887498949 % 1
    return (golden * golden * 7919 * 104729) % 1


def fold_of(log: Any, folds: int) -> pl.Expr:
    """Each row's fold, for cross-fitting. The rows of a user or an episode share one.

    A row with no user is a unit of its own, as are new contexts, for which `log` is None.
    """
    by_row = (scatter(pl.col(ROW)) * folds).cast(pl.Int64)
    if log is None or log.schema.unit == ROW:
        return by_row
    return (stable_hash(log.unit_text()) % folds).cast(pl.Int64).fill_null(by_row)


def unit_key(schema: Schema) -> pl.Expr:
    """A 64-bit number for each row's independent unit. It is quick, and holds in one process."""
    unit = pl.col(schema.unit)
    return (unit.cast(pl.String) if schema.unit == EPISODE else unit).hash()


def stable_hash(values: pl.Expr) -> pl.Expr:
    """A 64-bit hash of each number, of any width, or of each text. A null stays null."""
    hashed = values.map_batches(_hash, pl.UInt64, is_elementwise=True)
    return pl.when(values.is_not_null()).then(hashed)


def _hash(values: pl.Series) -> pl.Series:
    """SplitMix64's finaliser, on a number's bits or on a text's CRC-32 forwards and backwards."""
    if values.dtype.is_numeric():
        bits = (values.cast(pl.Float64).to_numpy() + 0.0).view(np.uint64)  # -0.0 becomes 0.0
    else:
        texts = values.cast(pl.String).fill_null("").cast(pl.Binary).to_list()
        bits = np.fromiter((crc32(text) << 32 | crc32(text[::-1]) for text in texts), np.uint64)
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return pl.Series(bits ^ bits >> 31)


def earliest(frame: pl.LazyFrame, count: int, *, at_random: bool = False) -> pl.Expr:
    """The condition that picks a log's `count` earliest rows; ties keep their source order."""
    columns = frame.collect_schema()
    # Any one row stands for an episode. In a shuffled file, a long one's first row comes sooner.
    row = pl.col(ROW)
    row = row.min_by(scatter(row)).over(EPISODE) if EPISODE in columns else row
    time = pl.col(TIME).to_physical() if TIME in columns else row
    time = scatter(row + 2**21) if at_random else time
    if EPISODE in columns:  # whole episodes only, in the order that they began
        episode = pl.col(EPISODE).cast(pl.String).hash()
        steps = frame.select(episode, time=time).sort("time", maintain_order=True)
        sizes = steps.group_by(EPISODE, maintain_order=True).len().collect()
        kept = max(1, int((sizes["len"].cum_sum() <= count).sum()))
        return episode.is_in(sizes[EPISODE].head(kept).implode())
    order = frame.select(ROW, time=time).collect()
    times = order["time"].to_numpy()
    cut = np.partition(times, count - 1)[count - 1].item()
    tied = order[ROW].filter(times == cut)
    last = tied[count - 1 - int((times < cut).sum())]
    return (time < cut) | ((time == cut) & (pl.col(ROW) <= last))


def sorted_by(frame: pl.LazyFrame, schema: Schema) -> str | None:
    """The outcome that a log without times was sorted by, which would bias any part of it."""
    if TIME in schema.columns:
        return None
    for column in (REWARD, ACTION, PROPENSITY):
        ranks = frame.select(pl.col(column).rank("dense")).collect()[column].to_numpy().astype(int)
        steps, shares = np.diff(ranks), np.bincount(ranks) / len(ranks)
        shuffled = len(ranks) * (1 - shares @ shares) / 2  # how often it would rise, and fall
        turns = min((steps > 0).sum(), (steps < 0).sum())
        grouped = np.count_nonzero(steps) == ranks.max() - 1 and ranks.max() < shuffled / 5
        if shuffled >= 10 and (grouped or turns < shuffled / 20):
            return schema.name(column)
    return None
