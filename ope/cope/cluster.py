"""What evaluating and learning share: the cluster, its logger and its reward model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ope.cope.basis import Linear
from ope.cope.domains import Domains, ModelInDomain, domain_codes
from ope.cope.effects import Effects
from ope.cope.posterior import Posterior
from ope.cope.weights import ClusterLogger
from ope.data.log import Log
from ope.data.schema import DOMAIN, REWARD
from ope.errors import InputError, Option, check_choice, listing
from ope.models.base import RewardModel
from ope.models.crossfit import FOLDS, Folds
from ope.models.reward import CrossFitted, as_model, needs_fitting


@dataclass(frozen=True, eq=False)
class Cluster:
    """Some of the domains, the target first. A `pooled` one treats them as a single domain."""

    domains: Domains
    names: list[str]
    weighting: tuple[Any, ...]  # the user's loggers, density ratios and cap
    pooled: bool = False

    @classmethod
    def of_all(cls, logs: Any, target: object, loggers: Any, ratios: Any, cap: Any) -> Cluster:
        """All the domains, from the arguments of `evaluate_across`."""
        domains = Domains(logs, target)
        return cls(domains, list(domains.sizes), (loggers, ratios, cap))

    def choose(self, cluster: Any, size: int | None, form: str) -> Cluster:
        """The members that the user's options ask for."""
        check_choice("form", form, ["adaptive", "printed", "own_domain"])
        names, rule = self.names, cluster if isinstance(cluster, str) else None
        if size is not None:
            check_choice("size", size, range(1, len(names) + 1))
            if rule not in ("auto", "mean_reward"):
                rules = f"{Option('cluster', 'auto')} or {Option('cluster', 'mean_reward')}"
                raise InputError(f"{Option('size', blank='N')} goes with {rules}.")
        if rule is None:
            names = list(dict.fromkeys([names[0], *map(self.domains.checked, cluster)]))
        else:
            check_choice("cluster", rule, ["auto", "mean_reward", "all", "target"])
        if rule == "mean_reward":
            means = dict(self.domains.sample.group_by(DOMAIN).agg(pl.mean(REWARD)).rows())
            names = sorted(names, key=lambda name: abs(means[name] - means[self.names[0]]))
            names = names[: int(size or max(2, len(names) // 3))]
        elif rule == "auto" and (size or form != "adaptive"):
            names = self.nearest(size)
        elif rule == "target":
            names = names[:1]
        return self if names == self.names else replace(self, names=names)

    @cached_property
    def log(self) -> Log:
        """Their rows."""
        return self.domains.rows(self.names)

    @cached_property
    def effects(self) -> Effects:
        """The default model of their rewards."""
        rows = self.domains.sample.filter(pl.col(DOMAIN).is_in(self.names))
        domain = domain_codes(rows, self.names) * (not self.pooled)
        return Effects(self.domains.log, rows, domain, self.domains.basis)

    @cached_property
    def logger(self) -> ClusterLogger:
        """Their loggers and density ratios."""
        return ClusterLogger(self.domains, self.names, *self.weighting)

    def nearest(self, size: int | None = None) -> list[str]:
        """The target, then sources by their share: by default, those with half an even one."""
        if len(self.names) == 1:
            return self.names
        posterior = Posterior(self.effects, self.effects.without(None))
        shares = self.effects.factors.mix(posterior.loadings)
        size = size or 1 + int((shares * len(shares) >= 0.5).sum())
        order = np.r_[0, 1 + np.argsort(-shares, kind="stable")]
        return [self.names[k] for k in order[: int(size)]]

    def linear(self, fold: int | None, *, borrow: bool = False) -> list[Linear]:
        """Each member's default model, without one fold's rows or else from all of them.

        With `borrow`, the target also takes on the deviations of the sources that it resembles.
        """
        effects, weights = self.effects, self.effects.weights(fold)
        if borrow and len(self.names) > 1:
            weights[0] = Posterior(effects, effects.without(fold)).weights
        weights[..., 0] += effects.start[:, None]
        return [Linear(effects.basis, own[None], self.log.labels, effects.link) for own in weights]

    def model(self, given: Any, *, own_domain: bool, borrow: bool = False) -> RewardModel:
        """A cross-fitted model of each row's own domain, or else of the target in every row."""
        domains, names = self.domains, self.names
        own = names if own_domain else names[:1]
        model: RewardModel
        if given is None:
            folds = [_by_domain(own, self.linear(k, borrow=borrow)) for k in range(FOLDS)]
            model = CrossFitted(Folds(folds, domains.fold))
        elif isinstance(given, Mapping):
            models = domains.keyed(given)
            if missing := [name for name in own if name not in models]:
                raise InputError(f"The reward models include no model of {listing(missing)}.")
            model = _by_domain(own, [self._checked(models[k], [k], self.log.context) for k in own])
        else:
            aware = [DOMAIN] if len(names) > 1 and not self.pooled else []
            model = self._checked(given, names, (*dict.fromkeys([*self.log.context, *aware]),))
        return model if own_domain else ModelInDomain(model, domains.traits[names[0]])

    def _checked(self, model: Any, names: Sequence[str], context: tuple[str, ...]) -> RewardModel:
        if needs_fitting(model):
            return as_model(self.domains.rows(names).with_schema(context=context), model)
        self.domains.refuse_leaks("The reward model", model)
        return as_model(self.log, model)


def _by_domain(names: list[str], models: Sequence[RewardModel]) -> RewardModel:
    """A row's domain picks its model, as a fold does."""
    return CrossFitted(Folds(list(models), pl.col(DOMAIN).cast(pl.Enum(names)).to_physical()))
