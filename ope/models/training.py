"""Which rows a model learns from, and how much each counts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import ACTION, AVAILABLE, COUNT, PROPENSITY, REWARD, ROW, TIME
from ope.data.sampling import scatter

MOST_ROWS, MOST_CELLS = 1_000_000, 64_000_000  # a longer log is sampled for fitting


def training_log(log: Log, rows: float = MOST_ROWS) -> Log:
    """The log, or a fixed pseudo-random sample of it if it is too long to fit on."""
    share = min(rows, MOST_ROWS, MOST_CELLS / (len(log.context) + 4)) / len(log)
    return log if share >= 0.99 else log.where(scatter(pl.col(ROW) + 2**20) < share)


def sample(log: Log, rows: int) -> Log:
    """About this many rows. They are drawn apart from the folds, so one fold's rows yield some."""
    return log.where(scatter(pl.col(ROW) + 2**22) < rows / len(log))


def training_rows(log: Log) -> pl.DataFrame:
    """Those rows in memory, in time order."""
    order = [TIME, ROW] if TIME in log.columns else [ROW]
    columns = list(dict.fromkeys([*order, ACTION, REWARD, PROPENSITY, *log.context]))
    columns += [COUNT] if COUNT in log.columns else []
    frame = training_log(log).query(lambda rows: rows.select(columns))
    return frame if frame[order[0]].is_sorted() else frame.sort(order)


def row_weights(log: Log, weigh: Callable[[Chunk], Array] | None = None) -> Array | None:
    """The log's own row weights times any others, or None if every row counts the same."""
    if weigh is None and COUNT not in log.columns:
        return None

    def weights(chunk: Chunk) -> list[Array]:
        return [(1 if chunk.count is None else chunk.count) * (weigh or _ones)(chunk)]

    return np.concatenate(log.reduce(weights))


def listed_context(log: Log) -> list[str]:
    """The context columns that describe each item on offer."""
    if AVAILABLE not in log.columns:
        return []
    empty = log.query(lambda rows: rows.select(ROW, *log.context).head(0))
    return [column for column in log.context if empty[column].dtype.is_nested()]


def _ones(chunk: Chunk) -> Array:
    return np.ones(len(chunk))
