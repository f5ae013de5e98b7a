"""Continuous actions. No row matches a bid exactly, so the candidate is blurred with a kernel."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

import numpy as np
import polars as pl

from ope.core import Array, scores
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import ACTION, ROW
from ope.errors import InputError, Option, check_between
from ope.estimators import Estimator
from ope.evaluation.job import Job
from ope.models.crossfit import training_log
from ope.models.reward import needs_fitting
from ope.policies.base import BoundPolicy
from ope.policies.candidates import Chooses

BID = "ope:bid"  # the logged action, once ACTION holds its bin
BINS = 16  # the reward model sees a bid as one of this many equally common ranges
WIDTHS = 2.0 ** -np.arange(1, 5.5, 0.5)  # bandwidths to try, in standard deviations of the bids


@dataclass(frozen=True, eq=False)
class Blurred(BoundPolicy):
    """A bid plus Epanechnikov noise: a density at the logged bid, and a mass in each bin."""

    bid: pl.Expr
    edges: Array
    bandwidth: float
    tried: int = 1
    whole = False  # the bins are for the model, and say nothing of the logger's support

    def probabilities(self, chunk: Chunk) -> Array:
        gaps = self.edges - self._bids(chunk)[:, None]
        return np.diff(scores.kernel_mass(gaps, self.bandwidth), axis=1)

    def logged(self, chunk: Chunk) -> Array:
        return scores.kernel_density(chunk[BID] - self._bids(chunk), self.bandwidth)

    def _bids(self, chunk: Chunk) -> Array:
        return np.broadcast_to(chunk.frame.select(self.bid).to_series().to_numpy(), len(chunk))


def candidates_are_bids(
    log: Log, candidates: Mapping[str, Any], named: Collection[Estimator], bandwidth: float | None
) -> bool:
    """Whether candidates give continuous actions. A column could also hold their densities."""
    kernel = bandwidth is not None or any(e.weighting == "kernel" for e in named)
    if kernel and log.labels:
        raise InputError(f"A kernel needs continuous actions: {Option('continuous', True)}.")
    if log.labels or kernel or any(isinstance(c, Chooses | Real) for c in candidates.values()):
        return not log.labels
    unclear = [c for c in candidates.values() if isinstance(c, str) or np.ndim(c) == 1]
    if unclear and all(e.tuning == "auto" for e in named):
        column = unclear[0] if isinstance(unclear[0], str) else "COLUMN"
        bids = Option("chooses", column, python=f"ope.Chooses({column!r})")
        density = Option("probability", column, python=f"ope.Probability({column!r})")
        doubt = "The candidate's values could be its actions or its density at the logged action."
        raise InputError(f"{doubt} Say which, of a column of the log: {bids} or {density}.")
    return False


def smoothed(
    log: Log, candidates: Mapping[str, Any], model: Any, bandwidth: float | None
) -> tuple[Log, dict[str, Any]]:
    """The log with its bids in bins, and each candidate as a `Blurred` policy."""
    if not (model is None or needs_fitting(model)):
        raise InputError("For continuous actions, give a reward model that isn't fitted yet.")
    check_between("bandwidth", 1 if bandwidth is None else bandwidth, 0, np.inf, ends=False)
    logged = training_log(log).select(ACTION)[ACTION].to_numpy()
    cuts = np.unique(np.quantile(logged, np.arange(1, BINS) / BINS))
    place = pl.lit(pl.Series(cuts)).search_sorted(pl.col(ACTION)).cast(pl.String)
    binned = log.with_columns(place.alias(ACTION), pl.col(ACTION).alias(BID))
    binned = binned.with_schema(labels=tuple(map(str, range(len(cuts) + 1))))
    edges, policies = np.array([-np.inf, *cuts, np.inf]), {}
    for name, candidate in candidates.items():
        policy = Blurred(_bid(log, name, candidate), edges, bandwidth or logged.std() or 1.0)
        policies[name] = policy if bandwidth else _tuned(binned, policy)
    return binned, policies


def _tuned(log: Log, policy: Blurred) -> Blurred:
    """The narrower kernel with the least estimated mean squared error: a plug-in rule.

    Blurring by h moves the value by about c h², so c is the slope of the estimates against h². Its
    own error counts as bias too. The variance falls as 1 / h, and one that is far below that
    pattern only shows that the kernel caught too few rows.
    """
    tried = {str(k): replace(policy, bandwidth=k * policy.bandwidth) for k in WIDTHS}
    job, best = Job.prepare(log, tried, ["snips"], None), 0
    sums, asked = job.tally(products=True, diagnose=False), (job.value, job.standard_error)
    found = np.array([WIDTHS, *([ask(sums, k, "snips") for k in tried] for ask in asked)])
    # A kernel that holds no rows, or only equal rewards, says nothing.
    widths, values, errors = found[:, found[2] > 1e-9 * abs(found[1])]
    if len(widths) > 1:
        variance = np.maximum(errors**2, np.mean(errors**2 * widths) / widths)
        (slope, _), spread = np.polyfit(widths**2, values, 1, w=variance**-0.5, cov="unscaled")
        best = int(np.argmin((slope**2 + spread[0, 0]) * widths**4 + variance))
    return replace(tried[str([*widths, WIDTHS[0]][best])], tried=len(tried))


def described(job: Job) -> Job:
    """Say that the bids were blurred: what was evaluated is not quite the candidate."""
    policy = cast(Blurred, job.policy)
    blurred = f"value of the policy with its bids blurred by up to {policy.bandwidth:.3g}"
    tuned = f"The bandwidth {policy.bandwidth:.3g} was chosen to balance bias against noise."
    aim = job.aim.replace("policy value", blurred)
    notes = (*job.notes, tuned) if policy.tried > 1 else job.notes
    return replace(job, densities=True, aim=aim, notes=notes, tried=policy.tried)


def _bid(log: Log, name: str, candidate: Any) -> pl.Expr:
    if isinstance(candidate, Real) and np.isfinite(number := float(candidate)):
        return pl.lit(number)
    if not isinstance(candidate, str | Chooses):
        raise InputError(f"For a kernel, policy {name!r} must be a column of bids, or one number.")
    column = log.column(candidate if isinstance(candidate, str) else candidate.column)
    log.schema.check_known_beforehand([column], f"Policy {name!r}")
    bid = pl.col(column).cast(pl.Float64, strict=False)
    if len(bad := log.frame.filter(~bid.is_finite().fill_null(False)).select(ROW).collect()):
        where = log.schema.row_name(bad[0, 0])
        raise InputError(f"Policy {name!r} has no bid in {where} ({len(bad):,} such rows).")
    return bid
