"""How to tell that a policy or model was fitted on the rows that are to judge it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.data.log import Log
from ope.data.sampling import stable_hash
from ope.data.schema import ACTION, HASHED, PROPENSITY, REWARD, ROW
from ope.models.crossfit import sample

ROWS = 2000  # that are remembered
_ROUNDED = pl.col(REWARD).cast(pl.Float32), (pl.col(PROPENSITY) * 1e6 + 0.5).floor()
OUTCOME = stable_hash(pl.concat_str(map(stable_hash, [pl.col(ACTION), *_ROUNDED])))

# The release at 6ee6bdd stored Polars' own hashes. With this seed, Polars 2 hashes numbers and
# outcomes as Polars 1 did, but not text. A known hash shows that it still does so.
POLARS_1 = 0x2FCF4C0F11D5FEA4
_KNOWN = pl.struct(pl.lit("a"), x=0.0, y=0.0).hash() ^ pl.lit("a").hash()
_AS_RELEASED = 13487200753383859076 ^ 12015426485309150842


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Hashes of some rows that were fitted on: what names each row, and what happened in it.

    A row is named by its place, and by any column that tells rows apart, such as an id or a time.
    """

    by_key: dict[str, pl.DataFrame]
    ids: tuple[str, ...] = ()  # the keys that are compared as text, even if they are numbers
    stable: bool = False  # False in a pickle that holds Polars' hashes

    @classmethod
    def of(cls, log: Log) -> Fingerprint:
        """Remember about 2,000 of the log's rows."""
        some = sample(log, ROWS)
        rows = some.frame.select(pl.selectors.by_name(log.schema.shown, require_all=False))
        # Reading an id takes another pass over the source, so it is the last resort.
        keys = _keys(rows.collect())
        ids = () if keys else tuple(map(log.column, _keys(log.peek().head(ROWS))[:2]))
        names = {key: stable_hash(_name(log, key, ids)) for key in [ROW, *keys, *ids]}
        *found, outcome = some.select(**names, **{"ope:outcome": OUTCOME})
        tables = {key.name: pl.DataFrame({"key": key, "outcome": outcome}) for key in found}
        return cls({k: both.unique("key", keep="none") for k, both in tables.items()}, ids, True)

    def found_in(self, log: Log) -> bool | None:
        """Whether the log has rows of the same names, and too alike for that to be chance.

        It is None if that can't be told, because the stored hashes can't be made again.
        """
        names = {key: _name(log, key, self.ids) for key in self.by_key if key in log.columns}
        if self.stable:
            return any(self._has(log, k, stable_hash(name), OUTCOME) for k, name in names.items())
        return self._found_by_polars(log, names)

    def _found_by_polars(self, log: Log, names: dict[str, pl.Expr]) -> bool | None:
        """The same for Polars' hashes. Those of the rows' places show which seed made them."""
        places, known = pl.Series(np.arange(2.0**22 + log.source_rows)), self.by_key[ROW]["key"]
        seed = next((s for s in (0, POLARS_1) if places.hash(s).is_in(known.implode()).any()), None)
        if seed is None or pl.select(_KNOWN).item() != _AS_RELEASED:
            return None
        for role in {*HASHED} & {*names}:  # the release stored a hash of the hash of an id's text
            if (given := log.schema.name(role)) in log.columns and given != role:
                names[role] = _name(log, given, (given,)).hash().cast(pl.Float64)
        numbers = pl.col(REWARD).cast(pl.Float64), pl.col(PROPENSITY).cast(pl.Float64).round(6)
        outcome = pl.struct(pl.col(ACTION).cast(pl.String), *numbers).hash(seed)
        if any(self._has(log, key, name.hash(seed), outcome) for key, name in names.items()):
            return True
        # Only a key can show that these aren't the same rows in other places.
        numeric = log.frame.select(**names).select(pl.selectors.float()).collect_schema()
        return None if seed and len(names) > 1 and {*numeric} <= {ROW, *HASHED} else False

    def _has(self, log: Log, key: str, name: pl.Expr, outcome: pl.Expr) -> bool:
        """Whether most of the rows with remembered names also have the remembered outcomes.

        Not all need to, since two rows may share a time. The rewarded rows must agree on their
        own, for a user who comes back and again earns nothing looks like the same row.
        """
        from scipy.special import bdtrc  # the binomial's upper tail

        known, paid = self.by_key[key], pl.col(REWARD) != 0
        named = log.frame.filter(name.is_in(known["key"].implode()))
        there = named.select(key=name, outcome=outcome, paid=paid).unique().collect()
        same = pl.col("outcome") == pl.col("key").replace_strict(*known)
        rows = there.group_by("key").agg(same.any().alias("same"), pl.col("paid").any())
        mostly = rows.group_by("paid").agg(pl.col("same").mean() > 0.8)["same"].all()
        shares = known["outcome"].value_counts(normalize=True)
        chance = there["outcome"].replace_strict(*shares, default=0).sum() / max(there.height, 1)
        return bool(mostly and bdtrc(rows["same"].sum() - 1, rows.height, chance) < 1e-4)


def _keys(rows: pl.DataFrame) -> list[str]:
    """A few of the columns that tell these rows apart."""
    plain = (c for c in rows if not c.dtype.is_nested())
    likely = (c for c in plain if c.head(50).n_unique() == min(50, len(c)))
    unique = (c for c in likely if c.n_unique() > 0.99 * len(c))
    return [c.name for c in unique if c.name not in (ROW, ACTION, REWARD, PROPENSITY)][:3]


def _name(log: Log, key: str, ids: tuple[str, ...]) -> pl.Expr:
    """A key as floats or as text, whichever width or type of text the log stores it in."""
    column = pl.col(log.column(key))
    kind = log.frame.collect_schema()[key]
    number = key not in ids and (kind.is_numeric() or kind.is_temporal())
    return column.to_physical().cast(pl.Float64) if number else column.cast(pl.String)
