"""Which rows a model learns from, and how to tell later that a log holds them."""

from __future__ import annotations

import polars as pl

from ope.data.log import Log
from ope.data.roles import ACTION, PROPENSITY, REWARD, ROW, TIME
from ope.data.sampling import scatter

MOST_ROWS, MOST_CELLS = 1_000_000, 64_000_000  # a longer log is sampled for fitting


def training_log(log: Log) -> Log:
    """The log, or a fixed pseudo-random sample of it if it is too long to fit on."""
    share = min(MOST_ROWS, MOST_CELLS / (len(log.context) + 4)) / len(log)
    return log if share >= 0.99 else log.where(scatter(pl.col(ROW) + 2**20) < share)


def sample(log: Log, rows: int) -> Log:
    """About this many rows. They are drawn apart from the folds, so one fold's rows yield some."""
    return log.where(scatter(pl.col(ROW) + 2**22) < rows / len(log))


def training_rows(log: Log) -> pl.DataFrame:
    """Those rows in memory, in time order."""
    order = [TIME, ROW] if TIME in log.columns else [ROW]
    columns = list(dict.fromkeys([*order, ACTION, REWARD, PROPENSITY, *log.context]))
    frame = training_log(log).query(lambda rows: rows.select(columns))
    return frame if frame[order[0]].is_sorted() else frame.sort(order)
