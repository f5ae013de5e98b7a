"""What evaluating and learning share: the cluster, its weights and its reward model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ope.cope import ridge
from ope.cope.clusters import Differences, risks
from ope.cope.domains import Domains, moved, places
from ope.cope.loggers import Loggers
from ope.cope.ratios import Ratios, estimate_ratios, given_ratios, same_contexts
from ope.cope.weights import Pool
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import DOMAIN, REWARD
from ope.errors import InputError, check_between, check_choice, listing
from ope.estimators import Terms
from ope.models.crossfit import Folds
from ope.models.reward import CrossFitted, RewardModel, as_model, needs_fitting, refuse_leaks
from ope.policies.builtin import Policy


class Study:
    """Checked domains and loggers, and the sums and fits that every choice of cluster reuses."""

    def __init__(
        self, logs: Any, target: object, loggers: Any, ratios: Any, ratio_cap: float | None
    ) -> None:
        self.cap = np.inf if ratio_cap is None else ratio_cap
        check_between("ratio_cap", self.cap, 1, np.inf)
        if not isinstance(ratios, Mapping):
            check_choice("ratios", ratios, ["estimate", "same"])
        self.domains, self.ratio_form = Domains.of(logs, target), ratios
        self.loggers = Loggers(self.domains, loggers)
        self.basis = ridge.Basis.fit(self.domains)
        self.sums = ridge.moments(self.domains, self.basis)
        self.differences = Differences.of(self.sums)

    @cached_property
    def ratios(self) -> Ratios:
        """Each domain's density of contexts over the target's."""
        if isinstance(self.ratio_form, Mapping):
            return given_ratios(self.domains, self.ratio_form)
        if self.ratio_form == "same":
            return same_contexts
        return estimate_ratios(self.domains, self.basis)

    def choose(
        self, policy: Policy, cluster: Any, size: int | None = None, *, sharp: bool = False
    ) -> list[str]:
        """The cluster's members, the target first."""
        domains, names = self.domains, list(self.domains.sizes)
        rule = cluster if isinstance(cluster, str) else None
        if size is not None:
            check_choice("size", size, range(1, len(names) + 1))
            if rule not in ("auto", "mean_reward"):
                raise InputError("size goes with cluster='auto' or 'mean_reward'.")
        if rule is None:
            return list(dict.fromkeys([domains.target, *domains.named(cluster, "domain")]))
        check_choice("cluster", rule, ["auto", "mean_reward", "all", "target"])
        if rule == "mean_reward":
            totals = self.sums[..., 0, :].sum(axis=(0, 2))
            means = totals[:, -1] / totals[:, 0]
            order = np.argsort(abs(means - means[0]), kind="stable")
            return [names[k] for k in order[: int(size or max(2, len(names) // 3))]]
        if rule == "auto":
            if size is None:
                log = domains.log.widen(policy.labels)
                risk = risks(log, self.pool(names), policy, self.differences, sharp=sharp)
                size = int(risk.argmin()) + 1
            return [names[k] for k in self.differences.ranking()[: int(size)]]
        return names if rule == "all" else names[:1]

    def pool(self, members: Sequence[str]) -> Pool:
        """These domains' loggers and density ratios."""
        loggers = {name: self.loggers.of(name, members) for name in members}
        return Pool(
            self.domains.log.schema,
            self.domains.log.estimated,
            {name: self.domains.sizes[name] for name in members},
            loggers,
            [name for name in members if name in self.loggers.estimated],
            self.ratios if len(members) > 1 else same_contexts,
            self.cap,
        )

    def model(self, members: Sequence[str], given: Any, form: str | None) -> RewardModel:
        """A model of the members' rewards in one of COPE's forms, or else blind to domains."""
        domains, log = self.domains, self.domains.rows(members)
        own = members if form == "own_domain" else members[:1]
        model: RewardModel
        if given is None:
            corrected = own if form and len(members) > 1 else []
            model = ridge.Ridge(domains, self.basis, self.sums, members, corrected)
        elif isinstance(given, Mapping):
            models = dict(zip(domains.named(given, "domain"), given.values(), strict=True))
            if missing := [name for name in own if name not in models]:
                raise InputError(f"reward_model has no model of {listing(missing)}.")
            place = pl.col(DOMAIN).cast(pl.Enum(own)).to_physical()  # picks a model, as a fold does
            model = CrossFitted(Folds([self._checked(log, models[k], [k]) for k in own], place))
        else:
            aware = form is not None and len(members) > 1
            log = log.with_schema(context=tuple(dict.fromkeys([*log.context, *[DOMAIN] * aware])))
            model = self._checked(log, given, members)
        return model if form == "own_domain" else _Moved(model, domains.traits[domains.target])

    def cope(self, members: Sequence[str], given: Any, form: str) -> Cope:
        """The estimator for this cluster."""
        check_choice("form", form, ["printed", "own_domain"])
        model = self.model(members, given, form)
        return Cope(self.domains.rows(members).widen(model.labels), self.pool(members), model)

    def refuse_leaks(self, what: str, thing: Any) -> None:
        """Refuse a policy or model that was fitted on any domain's rows."""
        for log in self.domains.given.values() or [self.domains.log]:
            refuse_leaks(log, [(what, thing)])

    def _checked(self, log: Log, model: Any, learn_from: Sequence[str]) -> RewardModel:
        if needs_fitting(model):
            return as_model(self.domains.rows(learn_from).with_schema(context=log.context), model)
        self.refuse_leaks("The reward model", model)
        return as_model(log, model)


@dataclass(frozen=True, eq=False)
class Cope:
    """A cluster's rows, and the terms that make DR on them into COPE."""

    log: Log
    pool: Pool
    model: RewardModel

    def terms(self, chunk: Chunk, policy: Policy) -> Terms:
        """The weight is over the whole cluster's probability, and only target rows are direct."""
        rewards = self.model.rewards(chunk)
        direct = chunk.expect(policy.on(chunk), rewards) * self.stand_in(chunk)
        weight = policy.logged(chunk) / self.propensity(chunk)
        return Terms(chunk[REWARD], weight, chunk.logged(rewards), direct, chunk, policy)

    def propensity(self, chunk: Chunk) -> Array:
        """The cluster's probability of each row's action."""
        counts = chunk.once(self, self.pool.counts)
        return np.asarray(counts.sum(axis=1) / sum(self.pool.sizes.values()))

    def stand_in(self, chunk: Chunk) -> Array:
        """For how many of the cluster's rows a row stands in the direct term: none, in a source."""
        sizes = list(self.pool.sizes.values())
        return np.asarray((places(chunk.frame, self.pool.sizes) == 0) * (sum(sizes) / sizes[0]))


class _Moved(RewardModel):
    """One domain's predictions, whichever domain the row came from."""

    def __init__(self, model: RewardModel, traits: Any) -> None:
        self.model, self.traits, self.labels = model, traits, model.labels

    def rewards(self, chunk: Chunk) -> Array:
        return self.model.rewards(moved(chunk, self.traits))
