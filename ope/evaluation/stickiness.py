"""Whether actions were drawn afresh for each row, or stick to a user as in an A/B test."""

import polars as pl

from ope.core import Array
from ope.core.histogram import Histogram, bin_scores
from ope.core.lift import repeat_weights
from ope.data.log import Log
from ope.data.roles import ACTION, PROPENSITY, ROW, TIME
from ope.data.sampling import scatter, unit_key
from ope.evaluation.evidence import Evidence

SAMPLE_ROWS = 100_000
FALSE_ALARMS = 1e-4


def sticks(ids: Array, actions: Array, propensities: Array) -> bool:
    """Whether an id's actions repeat more often than their propensities allow."""
    weights = repeat_weights(ids, actions, propensities)
    if not len(weights) or weights.mean() <= 1:
        return False
    evidence = Evidence(Histogram.from_bins(bin_scores(weights)), floor=0)
    return evidence.lower(FALSE_ALARMS, anytime=True) > 1.005  # propensities may be rounded


def sticks_to_users(log: Log) -> bool:
    """`sticks`, for all the rows of a sample of the log's users."""
    if log.schema.unit == ROW or not log.labels:
        return False
    user = unit_key(log.schema)
    # A file without times may be sorted by anything, even by the action.
    order = pl.col(TIME) if TIME in log.columns else scatter(pl.col(ROW))
    sampled = user % max(1, len(log) // SAMPLE_ROWS) == 0
    columns = {"user": user, "order": order, "action": pl.col(ACTION).cast(pl.String).hash()}
    rows = log.query(lambda rows: rows.filter(sampled).select(PROPENSITY, **columns)).sort("order")
    return sticks(*(rows[column].to_numpy() for column in ("user", "action", PROPENSITY)))
