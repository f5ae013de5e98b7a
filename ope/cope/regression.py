"""One pass over the log, for the sums from which the default estimate is computed.

The link is taken as straight around the shared tastes. The direct term and both corrections are
then linear in the model's weights, so no second pass is needed once those are known.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ope.cope import ridge
from ope.cope.domains import places
from ope.cope.study import Cluster
from ope.cope.tastes import STEPS
from ope.cope.weights import variance
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.roles import REWARD
from ope.data.tally import Scores, tally
from ope.models.base import RewardModel
from ope.policies.base import Policy


@dataclass(frozen=True, eq=False)
class Regression:
    """The features end with hints, of which the first is the candidate's probability."""

    sums: Array  # domains x actions, as in `ridge`
    intercept: float
    question: Array  # the direct term is intercept + sum(question * the target's weights)
    weighted: Array  # domains x actions x the two corrections: their sums of features and link
    variances: Array  # of COPE's correction, and of the one that uses the target's rows alone
    context_variance: float  # of the direct term, since the target's contexts are a sample
    inflation: float  # how much repeated users or uneven noise add to the regression's variances

    @classmethod
    def of(cls, cluster: Cluster, policy: Policy, models: list[RewardModel]) -> Regression:
        """Sum all of the cluster's rows."""
        log = cluster.log.widen(label for each in (policy, *models) for label in each.labels)
        sums = tally(log, partial(_score, cluster, policy, models), products=True)
        facts, shape = sums.facts, cluster.tastes.departure_shape
        change = _hints(facts["question"], shape, np.sqrt(facts["hints"]))
        whole = np.array([block_diag(each, np.eye(3)) for each in change])
        moments = whole.mT @ facts["moments"] @ whole
        seen = np.array([sums.covariance(key, key) for key in ("level", "chosen")]) * sums.rows**2
        return cls(
            moments[..., :-2, :-2],
            facts["intercept"],
            ridge.solve(change.mT, facts["question"]),
            moments[..., -2:, :-2],
            np.einsum("kacc->c", moments[..., -2:, -2:]),
            variance(sums, "direct"),
            max((seen / facts["expected"]).mean(), 1),
        )

    def corrections(self, weights: Array) -> Array:
        """The two weighted means of the residuals, under these weights for each domain."""
        predicted = np.einsum("kaci,kai->c", self.weighted[..., :-1], weights)
        return np.asarray(self.weighted[..., -1].sum(axis=(0, 1)) - predicted)


def _hints(question: Array, shape: Array, lengths: Array) -> Array:
    """For each action, a change of features that scales the hints and adds one.

    A hint's squares then add up to 1 over the actions. The new one is the candidate as the other
    features can draw it: the departure that would do most to its value.
    """
    unit, plain = (lengths > 1e-9) / lengths.clip(1e-9), len(shape)
    drawn = (question - question.mean(axis=0)) * np.r_[shape, 0 * unit]
    drawn *= unit[0] * question[:, plain].sum() / (np.vdot(question, drawn) or 1)
    return np.dstack([np.tile(np.diag(np.r_[np.ones(plain), unit]), (len(drawn), 1, 1)), drawn])


def _score(
    cluster: Cluster, policy: Policy, models: list[RewardModel], chunk: Chunk
) -> Scores[dict[str, Any]]:
    tastes, pool, link = cluster.tastes, cluster.pool, cluster.study.link
    shared, rows, actions = tastes.common.weights, pool.rows, len(cluster.log.labels)
    domain, features = places(chunk.frame, pool.sizes), cluster.study.basis.transform(chunk.frame)
    here, chance = domain == 0, policy.logged(chunk)
    known, unknown = np.hsplit(chunk.by_label(policy.on(chunk)), [actions])
    chances = known + unknown.sum(axis=1, keepdims=True) / actions  # as if they were average
    tables = [chances, *(chunk.by_label(model.rewards(chunk))[:, :actions] for model in models)]
    hints = np.array([table - table.mean(axis=1, keepdims=True) for table in tables])

    far = STEPS * link.stride  # as far as the fit has felt its way
    fitted = np.vecdot(features, shared[domain, chunk.action]).clip(-far, far)
    mean, dispersion = link.mean(tastes.start[domain] + fitted), tastes.dispersions[domain]
    residual, slope = chunk[REWARD] - mean, link.slope(mean)
    # A source's residual is worth what the same change of the link would be in the target.
    worth = tastes.slopes[0] / tastes.slopes[domain]
    pooled = worth * chance / pool.propensity(chunk) / rows.sum()
    own = here * pool.own_weight(chunk, chance)[0] / rows[0]
    last = fitted + residual / slope, pooled * dispersion, own * dispersion
    values = np.column_stack([features, *map(chunk.logged, hints), *last])
    values *= np.sqrt(slope / dispersion)[:, None]

    links = (features[here] @ shared[0].T).clip(-far, far)
    chances, hints = chances[here], hints[:, here]
    means, direct = link.mean(tastes.start[0] + links), np.zeros(len(chunk))
    direct[here] = np.vecdot(chances, means)
    gains, checks = chances * link.slope(means) / rows[0], np.array([here, chance])
    facts = {
        "moments": ridge.moments(values, domain * actions + chunk.action, shared.shape[:2]),
        "intercept": direct.sum() / rows[0] - np.vdot(gains, links),
        "question": np.c_[gains.T @ features[here], (gains * hints).sum(axis=1).T],
        "hints": (hints**2).sum(axis=(1, 2)) / rows[0],
        "expected": checks**2 @ (slope / dispersion),
    }
    level, chosen = checks * residual / dispersion
    stand_in = pool.stand_in(chunk)
    return Scores(
        facts, {"level": level, "chosen": chosen, "direct": stand_in * direct, "stand in": stand_in}
    )
