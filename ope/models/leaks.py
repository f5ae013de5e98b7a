"""How to tell that a policy or model was fitted on the rows that are to judge it."""

from __future__ import annotations

from dataclasses import dataclass
from operator import methodcaller

import numpy as np
import polars as pl

from ope.data.log import Log
from ope.data.roles import ACTION, PROPENSITY, REWARD, ROW
from ope.models.training import sample

_HAPPENED = pl.col(ACTION).cast(pl.String), REWARD, pl.col(PROPENSITY).round(6)
OUTCOME = pl.struct(*_HAPPENED).hash().alias("outcome")


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Hashes of some rows that were fitted on: what names each row, and what happened in it.

    A row is named by its place, and by any column that tells rows apart, such as an id or a time.
    """

    by_key: dict[str, pl.DataFrame]
    ids: tuple[str, ...]  # the keys that weren't read, and are known only by their hashes

    @classmethod
    def of(cls, log: Log) -> Fingerprint:
        """Remember about 2,000 of the log's rows."""
        some = sample(log, 2000)
        rows = some.query(lambda rows: rows)
        keys = _keys(rows.select(c for c in rows.columns if c in log.columns))
        found = {key: rows.select(_name(key, rows.schema), OUTCOME) for key in [ROW, *keys]}
        # Reading an id takes another pass over the source, so it is the last resort.
        ids = [] if keys else _keys(log.peek().head(2000))[:2]
        names = {key: log.key(key).alias("key") for key in ids}
        for key, name in names.items():
            found[key] = some.query(methodcaller("select", name, OUTCOME))
        return cls({key: both.unique("key", keep="none") for key, both in found.items()}, (*ids,))

    def found_in(self, log: Log) -> bool:
        """Whether the log has rows of the same names, and too alike for that to be chance."""
        return any(self._found_by(key, log) for key in self.by_key if key in log.columns)

    def _found_by(self, key: str, log: Log) -> bool:
        known = self.by_key[key]
        hashed = log.key(key).alias("key") if key in self.ids else None
        if hashed is None:
            log.column(key)

        def named(rows: pl.LazyFrame) -> pl.LazyFrame:
            name = _name(key, rows.collect_schema()) if hashed is None else hashed
            return rows.filter(name.is_in(known["key"].implode())).select(name, OUTCOME)

        there = log.query(named).unique()
        same = there.join(known, on=["key", "outcome"], how="semi").height
        shares = known["outcome"].value_counts(normalize=True)["proportion"].to_numpy()
        return bool(
            same == there["key"].n_unique() and same * np.log(shares @ shares + 1e-9) < np.log(1e-4)
        )


def _keys(rows: pl.DataFrame) -> list[str]:
    """A few of the columns that tell these rows apart."""
    plain = (c for c in rows if not c.dtype.is_nested())
    likely = (c for c in plain if c.head(50).n_unique() == min(50, len(c)))
    unique = (c for c in likely if c.n_unique() > 0.99 * len(c))
    return [c.name for c in unique if c.name not in (ROW, ACTION, REWARD, PROPENSITY)][:3]


def _name(key: str, schema: pl.Schema) -> pl.Expr:
    number = schema[key].is_numeric() or schema[key].is_temporal()
    name = pl.col(key).to_physical().cast(pl.Float64) if number else pl.col(key).cast(pl.String)
    return name.hash().alias("key")
