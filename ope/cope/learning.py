"""COPE-PG: a softmax policy that climbs the gradient of the COPE estimate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import optimize

from ope.cope.basis import Linear
from ope.cope.cluster import Cluster
from ope.cope.domains import domain_codes, in_domain
from ope.core import Array
from ope.core.cope import gradient
from ope.core.policies import softmax
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import DOMAIN, REWARD
from ope.errors import check_between
from ope.models.base import RewardModel, Source, roles_of
from ope.models.boosting import Boosted
from ope.models.crossfit import sample
from ope.models.leaks import Fingerprint
from ope.models.reward import fit_reward_model
from ope.policies.base import Policy

MOST_CELLS = 2**21  # rows x actions to climb on; a longer log is sampled
TEMPERATURE = 0.03  # of the first policy, in standard deviations of the reward
FEWEST_TREE_ROWS, MOST_TREE_ROWS = 1000, 200_000
STOP = {"maxiter": 30}

Scorers = tuple[tuple[float, RewardModel], ...]  # models, each with a multiplier


def learn_across(
    logs: Log | Mapping[Any, Log],
    *,
    target: object,
    loggers: Any = None,
    cluster: str | Sequence[object] = "auto",
    size: int | None = None,
    form: str = "adaptive",
    reward_model: Any = None,
    ratios: str | Mapping[Any, Any] = "estimate",
    ratio_cap: float | None = 5.0,
    penalty: float | None = None,
) -> LearnedPolicy:
    """Learn a policy for the target, among the actions that the cluster's domains have tried.

    It starts from a softmax of the reward model: by default that of `evaluate_across`, blended
    with boosted trees as far as they predict held-out rows better. It then climbs the gradient of
    the COPE estimate. Judge the policy on rows that it hasn't seen.

    Args:
        logs: One log read with `domain=`, or a dict of one log per domain.
        target: The domain in which the policy will run.
        loggers: Each domain's logger, as in `evaluate_across`.
        cluster: The sources that may be used, as in `evaluate_across`.
        size: How many domains "auto" or "mean_reward" takes, the target included.
        form: "adaptive", "printed" or "own_domain": the model behind the estimate that is climbed.
        reward_model: A model to use in place of the default, or a dict of them by domain.
        ratios: The density ratios, as in `evaluate_across`.
        ratio_cap: The most that these may multiply a source row's weight by; None for no limit.
        penalty: The ridge penalty on moving from the start, which keeps the policy from chasing
            noise. It is 100 with the default model, which leaves little to correct, and 1 with any
            other.

    Returns:
        A policy that can be evaluated, certified, pickled and served like any other.

    Raises:
        InputError: For the logs, loggers and options that `evaluate_across` refuses, or a penalty
            that isn't positive.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.3])
    >>> logs = {"old": world.log(500, ope.Fixed({0: 1})), "new": world.log(5000, seed=1)}
    >>> round(world.value(ope.learn_across(logs, target="old")), 1)
    0.3
    """
    if penalty is None:
        penalty = 100.0 if reward_model is None else 1.0
    check_between("penalty", penalty, 0, np.inf, ends=False)
    members = Cluster.of_all(logs, target, loggers, ratios, ratio_cap).choose(cluster, size, form)
    domains, log, borrow = members.domains, members.domains.log, form == "adaptive"
    model = members.model(reward_model, own_domain=form != "printed", borrow=borrow)
    if reward_model is None:
        start = _blend(members, model, members.linear(None, borrow=borrow)[0])
    else:
        start = _imitation(members, model)
    sign = -1 if log.schema.lower_is_better else 1
    own = domains.sample.filter(pl.col(DOMAIN) == domains.target)  # a source may count in yen
    unit = sign * (own[REWARD].to_numpy().std() or domains.sample[REWARD].to_numpy().std() or 1.0)
    start = tuple((share / (TEMPERATURE * unit), each) for share, each in start)
    objective = Objective(members, model, start)
    shape, stiffness = (len(domains.basis.blocks), len(objective.labels)), penalty / objective.rows

    def loss(step: Array) -> tuple[float, Array]:
        value, slope = objective(step.reshape(shape))
        cost = float(stiffness * step @ step / 2 - value / unit)
        return cost, stiffness * step - slope.ravel() / unit

    first = np.zeros(shape).ravel()
    best = optimize.minimize(loss, first, jac=True, method="L-BFGS-B", options=STOP)
    step = Linear(domains.basis, best.x.reshape(shape).T[None], objective.labels)
    seen = tuple(map(Fingerprint.of, domains.originals))
    scorers, roles = (*start, (1.0, step)), roles_of(log.schema)
    return LearnedPolicy(scorers, objective.labels, tuple(members.names), seen, roles)


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPolicy(Policy):
    """Choose in proportion to exp(a weighted sum of some models' scores)."""

    scorers: Scorers
    labels: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()  # the domains that it learned from, the target first
    seen: tuple[Fingerprint, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)

    def bind(self, source: Source) -> Policy:
        return replace(self, scorers=tuple((w, model.bind(source)) for w, model in self.scorers))

    def probabilities(self, chunk: Chunk) -> Array:
        return softmax(np.where(chunk.offered(self.labels), _logits(self.scorers, chunk), -np.inf))


class Objective:
    """COPE's estimate of softmax(first logits + features x weights): chances times payoffs.

    Attributes:
        batches: The features, first logits and payoffs of each chunk.
    """

    def __init__(self, members: Cluster, model: RewardModel, start: Scorers) -> None:
        """A residual pays the logged action, and in target rows the model pays every action."""
        logger, basis, taken = members.logger, members.domains.basis, set(members.log.taken())
        log = sample(members.log, MOST_CELLS // len(taken)).widen(model.labels)
        traits, rows = members.domains.traits[members.domains.target], len(log)

        def summarise(chunk: Chunk) -> list[tuple[Array, Array, Array]]:
            rewards, kept = model.rewards(chunk), chunk.places_among((*taken,))[0] >= 0
            payoffs = logger.direct_weight(chunk)[:, None] * rewards
            residual = chunk[REWARD] - chunk.logged(rewards)
            payoffs[np.arange(len(chunk)), chunk.action] += residual / logger.propensity(chunk)
            logits = _logits(start, in_domain(chunk, traits))
            features = basis.transform(chunk.frame)
            return [(features, logits[:, kept], payoffs[:, kept] / rows)]

        self.batches, self.rows = log.reduce(summarise), rows
        self.labels = tuple(a for a in log.labels if a in taken)

    def __call__(self, weights: Array) -> tuple[float, Array]:
        """The estimate and its gradient."""
        parts = [gradient(z, softmax(first + z @ weights), pay) for z, first, pay in self.batches]
        values, slopes = zip(*parts, strict=True)
        return sum(values), np.sum(slopes, axis=0)


def _logits(scorers: Scorers, chunk: Chunk) -> Array:
    nothing = np.zeros((len(chunk), chunk.width))
    return sum((share * model.rewards(chunk) for share, model in scorers), nothing)


def _blend(members: Cluster, model: RewardModel, linear: Linear) -> Scorers:
    """The default model and boosted trees, in the shares that predict one fold's rows best."""
    fold, logger, kept = members.domains.fold, members.logger, members.nearest()
    for k, name in enumerate(members.names[1:], 1):  # trees need rows: keep any that may be alike
        (distance, _), (error, _) = members.effects.compare(k)
        kept = kept if name in kept or distance > 2 * error else [*kept, name]
    near = sample(members.domains.rows(kept), MOST_TREE_ROWS)
    held_out = near.where(fold == 0)
    if min(len(near) - len(held_out), 2 * len(held_out)) < FEWEST_TREE_ROWS:
        return ((1.0, linear),)
    learner = Boosted(classify=near.binary, max_leaf_nodes=31)
    trees = fit_reward_model(near.where(fold > 0), learner).bind(held_out)

    def products(chunk: Chunk) -> Array:
        first = chunk.logged(model.rewards(chunk))
        change = chunk.logged(trees.rewards(chunk)) - first
        domain = domain_codes(chunk.frame, logger.names)  # intercepts don't matter to a policy
        change = change - np.bincount(domain, change)[domain] / np.bincount(domain)[domain]
        weight = 1 + logger.direct_weight(chunk)  # the target counts as much as all sources
        return np.asarray((weight * change) @ np.c_[chunk[REWARD] - first, change])

    agreement, size = held_out.reduce(products)
    if agreement <= 0:
        return ((1.0, linear),)
    share = min(agreement / size, 1.0)
    return (1 - share, linear), (share, fit_reward_model(near, learner))


def _imitation(members: Cluster, model: RewardModel) -> Scorers:
    """The linear model closest to the user's for the target: theirs may be a mere table."""
    log, basis = members.log.widen(model.labels), members.domains.basis
    traits = members.domains.traits[members.domains.target]

    def products(chunk: Chunk) -> Array:
        features = basis.transform(chunk.frame)
        rewards = model.rewards(in_domain(chunk, traits))
        return np.asarray(features.T @ np.hstack([features, chunk.by_label(rewards)]))

    gram, cross = np.hsplit(log.reduce(products), [len(basis.blocks)])
    weights = np.linalg.lstsq(gram, cross, rcond=1e-9)[0]
    return ((1.0, Linear(basis, weights.T[None], log.labels + log.schema.extra_labels)),)
