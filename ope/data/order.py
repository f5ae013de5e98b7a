"""The order of a log's rows: which came first, or a fixed shuffle where that can't be known."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl

from ope.data.roles import ACTION, EPISODE, PROPENSITY, REWARD, ROW, TIME
from ope.data.sampling import scatter
from ope.data.schema import Schema

Query = Callable[[Callable[[pl.LazyFrame], pl.LazyFrame]], pl.DataFrame]  # a log's `query`


def earliest(query: Query, schema: Schema, count: int, *, at_random: bool = False) -> pl.Expr:
    """The condition that picks the `count` earliest rows; ties keep their source order."""
    time = pl.col(TIME if TIME in schema.columns else ROW).to_physical()
    time = scatter(pl.col(ROW) + 2**21) if at_random else time
    if EPISODE in schema.columns:  # whole episodes only, in the order that they began
        episode = pl.col(EPISODE).cast(pl.String).hash()

        def begun(rows: pl.LazyFrame) -> pl.LazyFrame:
            by_episode = rows.sort("time", maintain_order=True).group_by(
                EPISODE, maintain_order=True
            )
            return by_episode.agg(pl.col("time").first(), pl.col("steps").sum())

        found = query(lambda rows: begun(rows.select(episode, time=time, steps=1)))
        sizes = begun(found.lazy()).collect()
        kept = max(1, int((sizes["steps"].cum_sum() <= count).sum()))
        return episode.is_in(sizes[EPISODE].head(kept).implode())
    order = query(lambda rows: rows.select(ROW, time=time))
    times = order["time"].to_numpy()
    cut = np.partition(times, count - 1)[count - 1].item()
    tied = order[ROW].filter(times == cut)
    last = tied[count - 1 - int((times < cut).sum())]
    return (time < cut) | ((time == cut) & (pl.col(ROW) <= last))


def sorted_by(query: Query, schema: Schema) -> str | None:
    """The outcome that a log without times was sorted by, which would bias any part of it."""
    if TIME in schema.columns:
        return None
    for column in (REWARD, ACTION, PROPENSITY):
        values = query(lambda rows, name=column: rows.select(name)).to_series()  # type: ignore[misc]
        ranks = values.rank("dense").to_numpy().astype(np.int64)
        steps, shares = np.diff(ranks), np.bincount(ranks) / len(ranks)
        shuffled = len(ranks) * (1 - shares @ shares) / 2  # how often it would rise, and fall
        turns = min((steps > 0).sum(), (steps < 0).sum())
        grouped = np.count_nonzero(steps) == ranks.max() - 1 and ranks.max() < shuffled / 5
        if shuffled >= 10 and (grouped or turns < shuffled / 20):
            return schema.name(column)
    return None
