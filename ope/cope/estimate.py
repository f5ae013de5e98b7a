"""COPE's estimate: as printed, or adapted to how much each source and the target can say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ope.cope.blend import Blend
from ope.cope.clusters import SURVIVING
from ope.cope.domains import places
from ope.cope.study import Cluster
from ope.cope.weights import Coverage
from ope.core import Array, cope
from ope.data.chunk import Chunk
from ope.data.roles import REWARD
from ope.data.tally import Scores, Sums, tally
from ope.models.base import RewardModel
from ope.policies.base import Policy


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value, and what lies behind it."""

    value: float
    blend: Blend
    shares: Array  # each member's share of the correction to the model
    coverage: Coverage
    ess: float
    rewarded: int  # rows with both a weight and a reward
    surprise: float = 0.0  # the target's own rows against the borrowed estimate, in standard errors


def estimate(
    cluster: Cluster, policy: Policy, given: Any, form: str, confidence: float = 0.95
) -> Estimate:
    """Any form of COPE. With no source that can speak for the candidate, the default is DR."""
    coverage = cluster.pool.coverage(cluster.log.widen(policy.labels), policy)
    if form == "adaptive" and coverage.lent.any():
        return _adaptive(cluster, policy, given, coverage, confidence)
    model = cluster.model(given, own_domain=form != "printed")

    def score(chunk: Chunk) -> Scores:
        weight = policy.logged(chunk) / cluster.pool.propensity(chunk)
        return _scores(cluster, chunk, policy, model, weight, {})

    sums = tally(cluster.log.widen([*policy.labels, *model.labels]), score, products=True)
    value, shares = sums.mean("cope"), coverage.weights / (coverage.weights.sum() or 1)
    squared_bias = 0.0
    if borrowed := shares[1:].sum():  # the estimate is for a mix of the members
        tastes, mix = cluster.tastes, shares[1:] / borrowed
        levels = tastes.levels * (form == "printed")
        squared_bias = SURVIVING * cluster.differences.plausible_distance(mix)
        squared_bias += (mix @ levels[1:] - levels[0]) ** 2
        squared_bias *= (borrowed * _slope(cluster, value)) ** 2
    noise = np.diag([_covariance(sums, ["cope"])[0, 0] + squared_bias, 0])
    reach = Blend.of(0, noise, (0, 0), confidence).reach
    blend = Blend(0, max(noise[0, 0] - squared_bias, 0) ** 0.5, reach)
    return Estimate(value, blend, shares, coverage, coverage.ess, sums.facts["rewarded"])


def _adaptive(
    cluster: Cluster, policy: Policy, given: Any, coverage: Coverage, confidence: float
) -> Estimate:
    """Own-domain COPE in which each source has its share of the mix, then the target's own say."""
    pool, tastes = cluster.pool, cluster.tastes
    rows, lent = pool.rows, coverage.lent.clip(1e-100)
    # A source's estimate has the variance of one row, over its effective rows.
    variances = tastes.noise[1:] * np.where(coverage.lent, coverage.lent_squares / lent**2, 1e6)
    mix, unsure = cluster.differences.mix(variances)
    model = cluster.model(given, own_domain=True, mix=mix)
    # A source's residual is worth what the same change of the link would be in the target.
    worth = mix * tastes.slopes[0] / tastes.slopes[1:]
    scales = np.r_[0, worth * min(lent.sum(), rows.sum()) / lent * (coverage.lent > 0)]
    levelling = np.r_[1, -worth] * rows.sum() / rows

    def score(chunk: Chunk) -> Scores:
        domain, chance = places(chunk.frame, pool.sizes), policy.logged(chunk)
        own, heard = pool.own_weight(chunk, chance)
        weight = scales[domain] * pool.source_weight(chunk, chance)
        others = {"own": own * pool.stand_in(chunk), "heard": weight * heard}
        return _scores(cluster, chunk, policy, model, weight, others | {"level": levelling[domain]})

    sums = tally(cluster.log.widen([*policy.labels, *model.labels]), score, products=True)
    keys, slope = ["cope", "own", "heard", "level"], _slope(cluster, sums.mean("cope"))
    means, covariance = np.array([sums.mean(key) for key in keys]), _covariance(sums, keys)
    # The target's level was fitted, so the noise of its mean residual is in the estimate. The
    # default model may have seen only a sample, and that mean then completes it.
    lift = slope / tastes.slopes[0]
    means[-1] *= given is None
    parts = np.array([[1, 0, 0, lift], [0, 1, -1, -lift * coverage.own_mean]])
    (borrowed, gap), noise = parts @ means, parts @ covariance @ parts.T
    # A short log may hold none of its large weights, and so look steadier than it is.
    variance = lift * sums.facts["squared residuals"] / rows[0]
    expected = variance * (coverage.own_square - coverage.heard**2) / rows[0] + covariance[2, 2]
    noise[1, 1] = max(noise[1, 1], expected)

    squared_bias = SURVIVING * (cluster.differences.plausible_distance(mix) + unsure) * slope**2
    unheard = max(1 - coverage.unsupported - coverage.heard, 0)
    biases = squared_bias * coverage.heard**2, squared_bias * unheard**2
    blend = Blend.of(gap, noise, biases, confidence)
    own = float(np.clip(blend.share * coverage.heard, 0, 1))
    squares = (1 - own) ** 2 * mix**2 @ (variances / tastes.noise[1:])
    ess = 1 / (squares + blend.share**2 * coverage.own_square / rows[0])
    surprise = gap / (np.sqrt(noise[1, 1]) or np.inf)
    value = np.clip(borrowed + blend.share * gap, *cluster.log.reward_range or (-np.inf, np.inf))
    shares = np.r_[own, (1 - own) * mix]
    return Estimate(float(value), blend, shares, coverage, ess, sums.facts["rewarded"], surprise)


def _scores(
    cluster: Cluster,
    chunk: Chunk,
    policy: Policy,
    model: RewardModel,
    weight: Array,
    others: dict[str, Array],
) -> Scores:
    """COPE's score with this weight, and the residual under each of some other weights."""
    residual = chunk[REWARD] - chunk.logged(model.rewards(chunk))
    stand_in = cluster.pool.stand_in(chunk)
    means: dict[Any, Array] = {key: other * residual for key, other in others.items()}
    means["cope"] = cope.score(weight, residual, policy.expect(chunk, model), stand_in)
    facts = {
        "rewarded": np.count_nonzero(policy.logged(chunk) * chunk[REWARD]),
        "squared residuals": (residual[stand_in > 0] ** 2).sum(),
    }
    return Scores(facts, means | {"stand in": stand_in})


def _covariance(sums: Sums, keys: list[str]) -> Array:
    """Of these means. Each domain's size is fixed, so the target's share of rows adds nothing."""
    keys = [*keys, "stand in"]
    whole = np.array([[sums.covariance(first, second) for second in keys] for first in keys])
    ties, shares = whole[-1, :-1], whole[-1, -1]
    return whole[:-1, :-1] - (np.outer(ties, ties) / shares if shares > 1e-14 else 0)


def _slope(cluster: Cluster, value: float) -> float:
    """The reward that a unit of the link is worth, at this value."""
    log, link = cluster.study.domains.log, cluster.study.link
    low, high = log.reward_range or log.observed_range
    margin = (high - low) / len(cluster.log)
    return float(link.slope(np.clip(value, low + margin, high - margin)))
