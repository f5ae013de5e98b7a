"""The order of a log's rows: which came first, or a fixed shuffle where that can't be known."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ope.chunks import ACTION, EPISODE, PROPENSITY, REWARD, ROW, TIME

if TYPE_CHECKING:
    from ope.log import Log


def scatter(number: pl.Expr) -> pl.Expr:
    """A number in [0, 1) that looks random, and is the same on every machine and in any chunk."""
    golden = number.cast(pl.Float64) * 0.6180339887498949 % 1
    return (golden * golden * 7919 * 104729) % 1


def earliest(log: Log, count: int, *, at_random: bool = False) -> pl.Expr:
    """The condition that picks the `count` earliest rows; ties keep their source order."""
    time = pl.col(TIME if TIME in log.columns else ROW).to_physical()
    time = scatter(pl.col(ROW) + 2**21) if at_random else time
    if EPISODE in log.columns:  # whole episodes only, in the order that they began
        episode = pl.col(EPISODE).cast(pl.String)
        steps = log.query(lambda rows: rows.select(episode, time=time))
        sizes = steps.sort("time", maintain_order=True).group_by(EPISODE, maintain_order=True).len()
        kept = max(1, int((sizes["len"].cum_sum() <= count).sum()))
        return episode.is_in(sizes[EPISODE].head(kept).implode())
    order = log.query(lambda rows: rows.select(ROW, time=time))
    times = order["time"].to_numpy()
    cut = np.partition(times, count - 1)[count - 1].item()
    tied = order[ROW].filter(times == cut)
    last = tied[count - 1 - int((times < cut).sum())]
    return (time < cut) | ((time == cut) & (pl.col(ROW) <= last))


def sorted_by(log: Log) -> str | None:
    """The outcome that a log without times was sorted by, which would bias any part of it."""
    if TIME in log.columns:
        return None
    for column in (REWARD, ACTION, PROPENSITY):
        values = log.query(lambda rows, name=column: rows.select(name)).to_series()  # type: ignore[misc]
        ranks = values.rank("dense").to_numpy().astype(np.int64)
        steps, shares = np.diff(ranks), np.bincount(ranks) / len(ranks)
        shuffled = len(ranks) * (1 - shares @ shares) / 2  # how often it would rise, and fall
        turns = min((steps > 0).sum(), (steps < 0).sum())
        grouped = np.count_nonzero(steps) == ranks.max() - 1 and ranks.max() < shuffled / 5
        if shuffled >= 10 and (grouped or turns < shuffled / 20):
            return log.names.get(column, column.removeprefix("ope:"))
    return None
