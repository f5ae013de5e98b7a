"""How to tell that a policy or model was fitted on the rows that are to judge it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.data.log import Log
from ope.data.roles import ACTION, PROPENSITY, REWARD, ROW
from ope.models.training import sample


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Hashes of some rows that were fitted on: what names each row, and what happened in it.

    A row is named by its place, and by any column that tells rows apart, such as an id or a time.
    """

    by_key: dict[str, pl.DataFrame]

    @classmethod
    def of(cls, log: Log) -> Fingerprint:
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
