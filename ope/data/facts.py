"""What is known of a log's rows as a whole. Reading gathers it, so it costs no pass of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.data.roles import ACTION, COUNT, PROPENSITY, REWARD


@dataclass(frozen=True, eq=False)
class Facts:
    COLUMNS = pl.selectors.by_name(ACTION, REWARD, PROPENSITY, COUNT, require_all=False)

    rows: int
    decisions: float  # how many the rows stand for
    total: float  # of those decisions' rewards
    low: float
    high: float
    binary: bool
    smallest_propensity: float
    propensities: pl.DataFrame  # each action that was taken, with its "low" and "high"

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Facts:
        """The facts of one part."""
        reward = rows[REWARD].to_numpy()
        count = rows[COUNT].fill_null(1).to_numpy() if COUNT in rows else None
        propensity = rows[PROPENSITY] if PROPENSITY in rows else pl.Series(np.ones(rows.height))
        action = rows.get_column(ACTION, default=propensity)
        discrete = 0 if action.dtype.is_float() else rows.height
        return cls(
            rows=rows.height,
            decisions=float(rows.height if count is None else count.sum()),
            total=float((reward if count is None else count * reward).sum()),
            low=float(reward.min(initial=np.inf)),
            high=float(reward.max(initial=-np.inf)),
            binary=bool(((reward == 0) | (reward == 1)).all()),
            smallest_propensity=float(propensity.to_numpy().min(initial=np.inf)),
            propensities=ranges_by_action(action[:discrete], propensity[:discrete]),
        )

    @classmethod
    def merged(cls, parts: Sequence[Facts]) -> Facts:
        """The facts of several parts together."""
        return cls(
            rows=sum(part.rows for part in parts),
            decisions=sum(part.decisions for part in parts),
            total=sum(part.total for part in parts),
            low=min(part.low for part in parts),
            high=max(part.high for part in parts),
            binary=all(part.binary for part in parts),
            smallest_propensity=min(part.smallest_propensity for part in parts),
            propensities=merge_ranges([part.propensities for part in parts]),
        )


def ranges_by_action(action: pl.Series, values: pl.Series) -> pl.DataFrame:
    """The lowest and highest of the values under each action."""
    if action.dtype not in (pl.Categorical, pl.Enum):
        action = action.cast(pl.String).cast(pl.Categorical)
    codes, numbers = action.to_physical().to_numpy().astype(np.intp), values.to_numpy()
    size = int(codes.max(initial=0)) + 1
    low, high, row = np.full(size, np.inf), np.full(size, -np.inf), np.full(size, -1)
    with np.errstate(invalid="ignore"):
        np.minimum.at(low, codes, numbers)
        np.maximum.at(high, codes, numbers)
    row[codes] = np.arange(len(codes))
    taken = row >= 0
    labels = action.gather(row[taken]).cast(pl.String)
    return pl.DataFrame({ACTION: labels, "low": low[taken], "high": high[taken]})


def merge_ranges(ranges: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """`ranges_by_action` over several parts."""
    if len(ranges) == 1:
        return ranges[0]
    by_action = pl.concat(ranges).group_by(ACTION, maintain_order=True)
    return by_action.agg(pl.col("low").min(), pl.col("high").max())
