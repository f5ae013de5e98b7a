"""COPE-PG: a softmax policy that climbs the gradient of the COPE estimate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import optimize, sparse

from ope.cope.ridge import Basis
from ope.cope.study import Cope, Study
from ope.core import Array
from ope.core.policies import softmax
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import REWARD, ROW
from ope.data.sampling import scatter
from ope.errors import check_between
from ope.models.encoding import dense
from ope.models.leaks import Fingerprint
from ope.policies.builtin import Policy, Uniform

MOST_CELLS = 2**22  # rows x actions; beyond it, the direct term averages a sample of the target
TEMPERATURE = 0.03  # of the first policy, in standard deviations of the reward
STOP = {"maxiter": 100}


def learn_across(
    logs: Log | Mapping[Any, Log],
    *,
    target: object,
    loggers: Any = None,
    cluster: str | Sequence[object] = "auto",
    size: int | None = None,
    form: str = "printed",
    reward_model: Any = None,
    ratios: str | Mapping[Any, Any] = "estimate",
    ratio_cap: float | None = 5.0,
    penalty: float = 1.0,
) -> LinearSoftmax:
    """Learn a policy for the target, among the actions that the cluster's domains have tried.

    It starts from a softmax of the reward model, and maximises the COPE estimate less a ridge
    `penalty` on the distance from there, which keeps it from chasing noise. The other options are
    those of `evaluate_across`. Judge the policy on rows that it hasn't seen.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.3])
    >>> logs = {"old": world.log(500, ope.Fixed({0: 1})), "new": world.log(5000, seed=1)}
    >>> round(world.value(ope.learn_across(logs, target="old")), 1)
    0.3
    """
    check_between("penalty", penalty, 0, np.inf, ends=False)
    study = Study(logs, target, loggers, ratios, ratio_cap)
    members = study.choose(Uniform(), cluster, size, sharp=True)
    cope = study.cope(members, reward_model, form)
    objective = Objective.of(cope, study.basis)
    spread = np.sqrt(study.differences.noise + study.differences.signal)
    start, stiffness = objective.imitation / (TEMPERATURE * spread), penalty / len(cope.log)

    def loss(step: Array) -> tuple[float, Array]:
        value, gradient = objective(start + step.reshape(start.shape))
        slope = stiffness * step - gradient.ravel() / spread
        return stiffness * step @ step / 2 - value / spread, slope

    best = optimize.minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=STOP)
    seen = tuple(map(Fingerprint.of, study.domains.given.values() or [study.domains.log]))
    weights = start + best.x.reshape(start.shape)
    return LinearSoftmax(study.basis, weights, objective.labels, tuple(members), seen)


@dataclass(frozen=True, eq=False, repr=False)
class LinearSoftmax(Policy):
    """Choose in proportion to exp(features of the context x an action's weights)."""

    basis: Basis
    weights: Array  # features x actions
    labels: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()  # the domains that it learned from, the target first
    seen: tuple[Fingerprint, ...] = ()

    def probabilities(self, chunk: Chunk) -> Array:
        logits = chunk.align(self.basis.transform(chunk.frame) @ self.weights, self.labels)
        return softmax(np.where(chunk.offered(self.labels), logits, -np.inf))


@dataclass(frozen=True, eq=False)
class Objective:
    """The COPE estimate of a `LinearSoftmax`. It is a sum of probabilities times fixed payoffs."""

    batches: list[tuple[Array, Any]]  # features, and payoffs as rows x actions: sparse or short
    labels: tuple[str, ...]
    imitation: Array  # features x actions: the linear function closest to the reward model

    @classmethod
    def of(cls, cope: Cope, basis: Basis) -> Objective:
        """A residual pays the logged action, and in target rows the model pays every action."""
        log, taken = cope.log, set(cope.log.taken())
        kept = np.isin(log.labels + log.schema.extra_labels, list(taken))
        share = MOST_CELLS / len(kept) / next(iter(cope.pool.sizes.values()))

        def summarise(chunk: Chunk) -> list[tuple[Any, ...]]:
            z, shape = basis.transform(chunk.frame), (len(chunk), len(kept))
            rewards = np.broadcast_to(cope.model.rewards(chunk), shape)
            gain = (chunk[REWARD] - chunk.logged(rewards)) / cope.propensity(chunk) / len(log)
            logged = sparse.csr_array((gain, (np.arange(len(chunk)), chunk.action)), shape)
            sampled = chunk.frame.select(scatter(pl.col(ROW)) < share).to_series().to_numpy()
            own, rewards = sampled & (cope.stand_in(chunk) > 0), rewards[:, kept]
            return [((z, logged[:, kept]), z[own], rewards[own], z.T @ z, z.T @ rewards)]

        batches, contexts, predicted, gram, cross = zip(*log.reduce(summarise), strict=True)
        direct = np.concatenate(contexts), np.concatenate(predicted) / sum(map(len, contexts))
        imitation = np.linalg.lstsq(sum(gram), sum(cross), rcond=1e-9)[0]
        return cls([*batches, direct], tuple(a for a in log.labels if a in taken), imitation)

    def __call__(self, weights: Array) -> tuple[float, Array]:
        """The estimate and its gradient."""
        value, gradient = 0.0, np.zeros(weights.shape)
        for features, payoffs in self.batches:
            chances = softmax(features @ weights)
            earned = chances * dense(payoffs)
            value += earned.sum()
            gradient += features.T @ (earned - chances * earned.sum(axis=1, keepdims=True))
        return value, gradient
