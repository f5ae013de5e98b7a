"""Which rows a model learns from, and how to tell later that a log holds them."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from ope.chunks import ACTION, EPISODE, PROPENSITY, REWARD, ROW, TIME, USER
from ope.log import Log

MOST_ROWS, MOST_CELLS = 1_000_000, 64_000_000  # a longer log is sampled for fitting


def training_log(log: Log) -> Log:
    """The log, or a fixed pseudo-random sample of it if it is too long to fit on."""
    share = min(MOST_ROWS, MOST_CELLS / (len(log.context) + 4)) / len(log)
    return log if share >= 0.99 else log.where(scatter(pl.col(ROW) + 2**20) < share)


def training_rows(log: Log) -> pl.DataFrame:
    """Those rows in memory, in time order."""
    order = [TIME, ROW] if TIME in log.columns else [ROW]
    columns = list(dict.fromkeys([*order, ACTION, REWARD, PROPENSITY, *log.context]))
    frame = training_log(log).query(lambda rows: rows.select(columns))
    return frame if frame[order[0]].is_sorted() else frame.sort(order)


def scatter(number: pl.Expr) -> pl.Expr:
    """A number in [0, 1) that looks random, and is the same on every machine and in any chunk."""
    golden = number.cast(pl.Float64) * 0.6180339887498949 % 1
    return (golden * golden * 7919 * 104729) % 1


def fold(log: Log, folds: int) -> pl.Expr:
    """Each row's fold, for cross-fitting. The rows of a user or an episode share one."""
    group = next((column for column in (USER, EPISODE) if column in log.columns), None)
    if group is None:
        return (scatter(pl.col(ROW)) * folds).cast(pl.Int64)
    return (pl.col(group).cast(pl.String).hash() % folds).cast(pl.Int64)


@dataclass(frozen=True, eq=False)
class Witness:
    """A sample of the rows that something was fitted on: their places and what they held."""

    rows: pl.DataFrame

    @classmethod
    def of(cls, log: Log) -> Witness:
        """Remember about 2,000 of the log's rows."""
        return cls(_outline(log.where(scatter(pl.col(ROW)) < 2000 / len(log))))

    def found_in(self, log: Log) -> bool:
        """Whether the log has the same decisions and rewards in the same places."""
        there = _outline(log.where(pl.col(ROW).is_in(self.rows[ROW].implode())))
        same = there.join(self.rows, on=there.columns, how="semi")
        return same.height == there.height >= min(20, len(log), self.rows.height)


def _outline(log: Log) -> pl.DataFrame:
    action = pl.col(ACTION).cast(pl.String)
    return log.query(lambda rows: rows.select(ROW, action, REWARD, PROPENSITY))
