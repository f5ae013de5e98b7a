"""COPE's estimate: as published, or on the hierarchical model with shrunken corrections.

    adaptive = direct term + s (COPE's correction) + s' (the target's own correction)

A weighted correction is unbiased but noisy, and a good model leaves it little to find. So each is
multiplied by a shrinkage factor, which is 0 for one that looks like noise and near 1 for a clear
one.

The link is taken as straight around the shared effects. The direct term and both corrections are
then linear in the model's weights, so one pass over the log gives all the sums that they need.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from ope.cope import ridge
from ope.cope.cluster import Cluster
from ope.cope.domains import domain_codes
from ope.cope.effects import STEPS, Effects
from ope.cope.posterior import Posterior
from ope.cope.weights import ClusterLogger, Positivity
from ope.core import Array, cope
from ope.core.scores import importance_weight
from ope.data.chunk import Chunk
from ope.data.schema import REWARD
from ope.data.tally import Scores, Sums, tally
from ope.models.base import RewardModel
from ope.policies.base import Policy

# The variances that the target's own correction must outweigh: where its logger supports all of
# the candidate, and none. The first keeps the estimate within 0.7 standard errors of its own rows'.
HURDLES = 0.5, 5.5


@dataclass(frozen=True, eq=False)
class CopeEstimate:
    """A value, and what lies behind it."""

    value: float
    standard_error: float
    half_width: float
    shares: Array  # each member's share in the value
    positivity: Positivity
    surprise: float = 0.0  # the evidence that no mix of sources matches the target, like a z score


def estimate(
    cluster: Cluster, policy: Policy, given: Any, form: str, confidence: float = 0.95
) -> CopeEstimate:
    """Any form of COPE. With no source that supports the candidate, the default is DR."""
    positivity = Positivity(cluster.log.widen(policy.labels), cluster.logger, policy)
    if form == "adaptive" and positivity.shares[1:].any():
        return _adaptive(cluster, policy, given, positivity, confidence)
    value, error = weighted(cluster, policy, cluster.model(given, own_domain=form != "printed"))
    width = ndtri((1 + confidence) / 2) * error
    if positivity.shares[1:].any():  # borrowing has a bias, which the default can judge
        default = _adaptive(cluster, policy, None, positivity, confidence)
        width = max(width, np.hypot(default.half_width, 2 * (value - default.value)))
    return CopeEstimate(value, error, width, positivity.shares, positivity)


def weighted(cluster: Cluster, policy: Policy, model: RewardModel) -> tuple[float, float]:
    """COPE with its correction in full, and the standard error."""
    logger = cluster.logger

    def score(chunk: Chunk) -> Scores[dict[str, Any]]:
        weight = importance_weight(policy.logged(chunk), logger.propensity(chunk))
        stratum = logger.direct_weight(chunk)
        residual = chunk[REWARD] - chunk.logged(model.rewards(chunk))
        scores = cope.score(weight, residual, policy.expect(chunk, model), stratum)
        return Scores({}, {"cope": scores, "stratum": stratum})

    sums = tally(cluster.log.widen([*policy.labels, *model.labels]), score, products=True)
    return sums.mean("cope"), _stratified_variance(sums, "cope") ** 0.5


def _stratified_variance(sums: Sums[Any], key: str) -> float:
    """Of a mean. Each domain's size is fixed, so the target's share of the rows adds nothing."""
    cross, shares = sums.covariance(key, "stratum"), sums.covariance("stratum", "stratum")
    return max(sums.covariance(key, key) - (cross**2 / shares if shares > 1e-14 else 0), 0)


def _adaptive(
    cluster: Cluster, policy: Policy, given: Any, found: Positivity, confidence: float
) -> CopeEstimate:
    effects, supported = cluster.effects, found.supported
    models = [] if given is None else [cluster.model(given, own_domain=False)]
    log = cluster.log.widen(label for each in (policy, *models) for label in each.labels)
    sums = tally(log, partial(_score, effects, cluster.logger, policy, models), products=True)
    moments, contrast = _with_projection(sums.facts, effects.deviation_shape)
    posterior = Posterior(effects, moments[..., :-2, :-2], contrast)
    direct = sums.facts["offset"] + np.vdot(contrast, posterior.weights)

    # The two weighted means of the residuals: COPE's, and that of the target's rows alone.
    weights = np.concatenate([[posterior.weights], posterior.sources])
    predicted = np.einsum("kaci,kai->c", moments[..., -2:, :-3], weights)
    pooled, own = moments[..., -2:, -3].sum(axis=(0, 1)) - predicted
    # A short log may hold none of its large weights, and so look steadier than it is.
    least = found.target_square * effects.noise[0] * effects.slopes[0] ** 2 / cluster.logger.rows[0]
    noise = np.maximum(np.einsum("kacc->c", moments[..., -2:, -2:]), [0, least])
    first = cope.shrinkage_factor(pooled, noise[0])
    own -= supported * first * pooled
    second = cope.shrinkage_factor(own, np.interp(1 - supported, (0, 1), HURDLES) * noise[1])
    value = np.clip(direct + first * pooled + second * own, *log.reward_range or (-np.inf, np.inf))

    # The design effect: how much repeated users or uneven noise add to the model's variances.
    seen = np.array([sums.covariance(key, key) for key in ("level", "chosen")]) * sums.rows**2
    inflation = max((seen / sums.facts["expected"]).mean(), 1)
    # Where the target has support, the part of its correction that was dropped may be a bias.
    extra = (supported**2 * (1 - second) * own) ** 2
    extra += _stratified_variance(sums, "direct") + inflation * noise @ [first, second]
    error, width = (posterior.half_width(inflation, extra, c) for c in (0.6827, confidence))
    borrowed = 1 - found.shares[0] if posterior.borrowed is None else posterior.borrowed
    borrowed = max(borrowed * (1 - supported * second), found.source_only)
    shares = np.r_[1 - borrowed, borrowed * effects.factors.mix(posterior.loadings)]
    surprise = max(posterior.surprise, abs(own) / (np.sqrt(noise[1]) or np.inf))
    return CopeEstimate(float(value), error, width, shares, found, surprise)


def _with_projection(facts: dict[str, Array], shape: Array) -> tuple[Array, Array]:
    """The moments and the contrast, with the extra regressors scaled and one more added.

    An extra regressor's squares then add up to 1 over the actions. The new one is the candidate's
    projection on the other features: the deviation that would do most to its value.
    """
    contrast, lengths, plain = facts["contrast"], np.sqrt(facts["extras"]), len(shape)
    unit = (lengths > 1e-9) / lengths.clip(1e-9)
    drawn = (contrast - contrast.mean(axis=0)) * np.r_[shape, 0 * unit]
    drawn *= unit[0] * contrast[:, plain].sum() / (np.vdot(contrast, drawn) or 1)
    change = np.dstack([np.tile(np.diag(np.r_[np.ones(plain), unit]), (len(drawn), 1, 1)), drawn])
    padded = np.array([block_diag(each, np.eye(3)) for each in change])
    return padded.mT @ facts["moments"] @ padded, ridge.matvec(change.mT, contrast)


def _score(
    effects: Effects, logger: ClusterLogger, policy: Policy, models: list[RewardModel], chunk: Chunk
) -> Scores[dict[str, Any]]:
    """One chunk's sums. The direct term is offset + sum(contrast * the target's weights).

    The columns of `moments` are the features, the extra regressors (the candidate's probability,
    then each model's prediction), the working response, and the weights of the two corrections.
    """
    link, shared, rows = effects.link, effects.common.weights, logger.rows
    domain, features = domain_codes(chunk.frame, logger.names), effects.basis.transform(chunk.frame)
    here, chance, actions = domain == 0, policy.logged(chunk), shared.shape[1]
    known, unknown = np.hsplit(chunk.by_label(policy.on(chunk)), [actions])
    chances = known + unknown.sum(axis=1, keepdims=True) / actions  # as if they were average
    tables = [chances, *(chunk.by_label(model.rewards(chunk))[:, :actions] for model in models)]
    extras = np.array([table - table.mean(axis=1, keepdims=True) for table in tables])

    far = STEPS * link.stride  # as far as the fit can have moved from its start
    fitted = np.vecdot(features, shared[domain, chunk.action]).clip(-far, far)
    mean, dispersion = link.mean(effects.start[domain] + fitted), effects.dispersions[domain]
    residual, slope = chunk[REWARD] - mean, link.slope(mean)
    # A source's residual is worth what the same change of the link would be in the target.
    worth = effects.slopes[0] / effects.slopes[domain]
    pooled = worth * importance_weight(chance, logger.propensity(chunk)) / rows.sum()
    own = here * logger.target_weight(chunk, chance)[0] / rows[0]
    last = fitted + residual / slope, pooled * dispersion, own * dispersion
    values = np.column_stack([features, *map(chunk.logged, extras), *last])
    values *= np.sqrt(slope / dispersion)[:, None]

    links = (features[here] @ shared[0].T).clip(-far, far)
    chances, extras = chances[here], extras[:, here]
    means, direct = link.mean(effects.start[0] + links), np.zeros(len(chunk))
    direct[here] = np.vecdot(chances, means)
    gains, checks = chances * link.slope(means) / rows[0], np.array([here, chance])
    facts = {
        "moments": ridge.moments(values, domain * actions + chunk.action, shared.shape[:2]),
        "offset": direct.sum() / rows[0] - np.vdot(gains, links),
        "contrast": np.c_[gains.T @ features[here], (gains * extras).sum(axis=1).T],
        "extras": (extras**2).sum(axis=(1, 2)) / rows[0],
        "expected": checks**2 @ (slope / dispersion),
    }
    (level, chosen), stratum = checks * residual / dispersion, logger.direct_weight(chunk)
    return Scores(
        facts, {"level": level, "chosen": chosen, "direct": stratum * direct, "stratum": stratum}
    )
