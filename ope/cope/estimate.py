"""COPE's estimate: as printed, or on a model that borrows and with corrections that must earn it.

    adaptive = direct term + g (COPE's correction) + g' (the target's own correction)

A weighted correction is unbiased but noisy, and a good model leaves it little to find. So each
counts by the share `trust`, which is 0 for one that looks like noise and near 1 for a clear one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from ope.cope.posterior import Posterior
from ope.cope.regression import Regression
from ope.cope.study import Cluster
from ope.cope.weights import Coverage, variance
from ope.core import Array, cope
from ope.data.chunk import Chunk
from ope.data.roles import REWARD
from ope.data.tally import Scores, tally
from ope.models.base import RewardModel
from ope.policies.base import Policy

# The variances that the target's own correction must outweigh: where its rows speak for all of
# the candidate, and for none. The first keeps the estimate within 0.7 standard errors of theirs.
HURDLES = 0.5, 5.5


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value, and what lies behind it."""

    value: float
    standard_error: float
    reach: float  # half the interval's width
    shares: Array  # each member's say in the value
    coverage: Coverage
    surprise: float = 0.0  # the evidence that no mix of sources matches the target, like a z score


def estimate(
    cluster: Cluster, policy: Policy, given: Any, form: str, confidence: float = 0.95
) -> Estimate:
    """Any form of COPE. With no source that can speak for the candidate, the default is DR."""
    coverage = cluster.pool.coverage(cluster.log.widen(policy.labels), policy)
    if form == "adaptive" and coverage.shares[1:].any():
        models = [] if given is None else [cluster.model(given, own_domain=False)]
        return _adaptive(cluster, policy, models, coverage, confidence)
    value, error = weighted(cluster, policy, cluster.model(given, own_domain=form != "printed"))
    reach = ndtri((1 + confidence) / 2) * error
    if coverage.shares[1:].any():  # borrowing has a bias, which the default can judge
        default = _adaptive(cluster, policy, [], coverage, confidence)
        reach = max(reach, np.hypot(default.reach, 2 * (value - default.value)))
    return Estimate(value, error, reach, coverage.shares, coverage)


def weighted(cluster: Cluster, policy: Policy, model: RewardModel) -> tuple[float, float]:
    """COPE with its correction in full, and the standard error."""

    def score(chunk: Chunk) -> Scores[dict[str, Any]]:
        weight = policy.logged(chunk) / cluster.pool.propensity(chunk)
        residual = chunk[REWARD] - chunk.logged(model.rewards(chunk))
        stand_in = cluster.pool.stand_in(chunk)
        scores = cope.score(weight, residual, policy.expect(chunk, model), stand_in)
        return Scores({}, {"cope": scores, "stand in": stand_in})

    sums = tally(cluster.log.widen([*policy.labels, *model.labels]), score, products=True)
    return sums.mean("cope"), variance(sums, "cope") ** 0.5


def trust(correction: float, noise: float) -> float:
    """The share of a correction's square that noise of this variance doesn't explain."""
    return 1 - noise / correction**2 if correction**2 > noise else 0.0


def _adaptive(
    cluster: Cluster,
    policy: Policy,
    models: list[RewardModel],
    coverage: Coverage,
    confidence: float,
) -> Estimate:
    tastes, heard = cluster.tastes, coverage.heard
    sums = Regression.of(cluster, policy, models)
    posterior = Posterior.fit(tastes, cluster.factors, sums.sums, sums.question)
    pooled, own = sums.corrections(np.concatenate([[posterior.weights], posterior.sources]))
    # A short log may hold none of its large weights, and so look steadier than it is.
    expected = coverage.own_square * tastes.noise[0] * tastes.slopes[0] ** 2 / cluster.pool.rows[0]
    noise = np.maximum(sums.variances, [0, expected])
    first = trust(pooled, noise[0])
    own -= heard * first * pooled
    second = trust(own, np.interp(1 - heard, (0, 1), HURDLES) * noise[1])
    direct = sums.intercept + np.vdot(sums.question, posterior.weights)
    limits = cluster.log.reward_range or (-np.inf, np.inf)
    value = float(np.clip(direct + first * pooled + second * own, *limits))

    # Where the target's rows can speak, what they asked for and didn't get may be a bias.
    extra = (heard**2 * (1 - second) * own) ** 2
    extra += sums.context_variance + sums.inflation * noise @ [first, second]
    reach = posterior.reach(sums.inflation, extra, confidence)
    error = posterior.reach(sums.inflation, extra, 0.6827)  # one standard deviation's worth
    borrowed = 1 - coverage.shares[0] if posterior.borrowed is None else posterior.borrowed
    borrowed = max(borrowed * (1 - heard * second), coverage.source_only)
    shares = np.r_[1 - borrowed, borrowed * cluster.factors.mix(posterior.place)]
    surprise = max(posterior.surprise, abs(own) / (np.sqrt(noise[1]) or np.inf))
    return Estimate(value, error, reach, shares, coverage, surprise)
