"""Which rows a model learns from, and how to tell later that a log holds them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.chunks import ACTION, EPISODE, PROPENSITY, REWARD, ROW, TIME, USER
from ope.log import Log
from ope.order import scatter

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


def fold(log: Log, folds: int) -> pl.Expr:
    """Each row's fold, for cross-fitting. The rows of a user or an episode share one."""
    group = next((column for column in (USER, EPISODE) if column in log.columns), None)
    if group is None:
        return (scatter(pl.col(ROW)) * folds).cast(pl.Int64)
    return (pl.col(group).cast(pl.String).hash() % folds).cast(pl.Int64)


@dataclass(frozen=True, eq=False)
class Witness:
    """Hashes of some rows that were fitted on: what names each row, and what happened in it.

    A row is named by its place, and by any column that tells rows apart, such as an id or a time.
    """

    by_key: dict[str, pl.DataFrame]

    @classmethod
    def of(cls, log: Log) -> Witness:
        """Remember about 2,000 of the log's rows."""
        rows = sample(log, 2000).query(lambda rows: rows)
        plain = [
            c
            for c in rows
            if not c.dtype.is_nested() and c.name not in (ACTION, REWARD, PROPENSITY)
        ]
        keys = [
            c.name for c in plain if c.head(50).is_unique().all() and c.n_unique() > 0.99 * len(c)
        ]
        hashes = {
            key: rows.select(_hashes(key, rows.schema)) for key in dict.fromkeys([ROW, *keys[:4]])
        }
        return cls({key: found.unique("key", keep="none") for key, found in hashes.items()})

    def found_in(self, log: Log) -> bool:
        """Whether the log has rows of the same names, and too alike for that to be chance."""
        return any(self._found_by(key, log) for key in self.by_key if key in log.columns)

    def _found_by(self, key: str, log: Log) -> bool:
        known = self.by_key[key]

        def named(rows: pl.LazyFrame) -> pl.LazyFrame:
            name, outcome = _hashes(key, rows.collect_schema())
            return rows.filter(name.is_in(known["key"].implode())).select(name, outcome)

        there = log.query(named).unique()
        same = there.join(known, on=["key", "outcome"], how="semi").height
        shares = known["outcome"].value_counts(normalize=True)["proportion"].to_numpy()
        return bool(
            same == there["key"].n_unique() and same * np.log(shares @ shares + 1e-9) < np.log(1e-4)
        )


def _hashes(key: str, schema: pl.Schema) -> tuple[pl.Expr, pl.Expr]:
    number = schema[key].is_numeric() or schema[key].is_temporal()
    name = pl.col(key).to_physical().cast(pl.Float64) if number else pl.col(key).cast(pl.String)
    outcome = pl.struct(pl.col(ACTION).cast(pl.String), REWARD, pl.col(PROPENSITY).round(6))
    return name.hash().alias("key"), outcome.hash().alias("outcome")
