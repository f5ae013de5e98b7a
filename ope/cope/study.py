"""What evaluating and learning share: the cluster, its weights and its reward model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ope.cope.basis import Basis, Linear
from ope.cope.differences import Differences, Factors
from ope.cope.domains import Domains, MovedModel, places
from ope.cope.links import link_of
from ope.cope.loggers import Loggers
from ope.cope.posterior import Posterior
from ope.cope.ratios import Ratios, estimate_ratios, given_ratios, same_contexts
from ope.cope.tastes import Rows, Tastes
from ope.cope.weights import Pool
from ope.data.labels import places_in
from ope.data.log import Log
from ope.data.roles import ACTION, DOMAIN, REWARD
from ope.data.sampling import fold_of
from ope.errors import InputError, Option, check_between, check_choice, listing
from ope.models.base import RewardModel
from ope.models.crossfit import FOLDS, Folds
from ope.models.reward import CrossFitted, as_model, needs_fitting, refuse_leaks

FORMS = ("adaptive", "printed", "own_domain")


class Study:
    """Checked domains and loggers, and the fits that every choice of cluster reuses."""

    def __init__(self, logs: Any, target: object, loggers: Any, ratios: Any, cap: Any) -> None:
        self.cap = np.inf if cap is None else cap
        check_between("ratio_cap", self.cap, 1, np.inf)
        if not isinstance(ratios, Mapping):
            check_choice("ratios", ratios, ["estimate", "same"])
        self.domains, self.ratio_form = Domains.of(logs, target), ratios
        self.loggers, self.basis = Loggers(self.domains, loggers), Basis.fit(self.domains)
        sample, log = self.domains.sample, self.domains.log
        self.fold, self.link = fold_of(log.schema, FOLDS), link_of(log)
        self.rows = Rows(
            self.basis.transform(sample),
            places(sample, self.domains.sizes),
            places_in(sample[ACTION], log.labels),
            sample.select(self.fold).to_series().to_numpy(),
            sample[REWARD].to_numpy().astype(float),
        )
        self.everyone = Cluster(self, list(self.domains.sizes))

    @cached_property
    def ratios(self) -> Ratios:
        """Each domain's density of contexts over the target's."""
        if isinstance(self.ratio_form, Mapping):
            return given_ratios(self.domains, self.ratio_form)
        if self.ratio_form == "same":
            return same_contexts
        return estimate_ratios(self.domains, self.basis)

    def choose(self, cluster: Any, size: int | None, form: str) -> Cluster:
        """The domains to use, the target first."""
        check_choice("form", form, FORMS)
        names, rule = self.everyone.names, cluster if isinstance(cluster, str) else None
        if size is not None:
            check_choice("size", size, range(1, len(names) + 1))
            if rule not in ("auto", "mean_reward"):
                rules = Option("cluster", "auto"), " or ", Option("cluster", "mean_reward")
                raise InputError(Option("size", blank="N"), " goes with ", *rules, ".")
        if rule is None:
            names = list(dict.fromkeys([names[0], *self.domains.named(cluster, "domain")]))
        else:
            check_choice("cluster", rule, ["auto", "mean_reward", "all", "target"])
        if rule == "mean_reward":
            means = np.bincount(self.rows.domain, self.rows.reward) / np.bincount(self.rows.domain)
            order = np.argsort(abs(means - means[0]), kind="stable")
            names = [names[k] for k in order[: int(size or max(2, len(names) // 3))]]
        elif rule == "auto" and (size or form != "adaptive"):
            names = self.everyone.nearest(size)
        elif rule == "target":
            names = names[:1]
        return self.everyone if names == self.everyone.names else Cluster(self, names)

    def refuse_leaks(self, what: str, thing: Any) -> None:
        """Refuse a policy or model that was fitted on any domain's rows."""
        for log in self.domains.given.values() or [self.domains.log]:
            refuse_leaks(log, [(what, thing)])


@dataclass(frozen=True, eq=False)
class Cluster:
    """Some of the domains, the target first. A `pooled` one treats them as a single domain."""

    study: Study
    names: list[str]
    pooled: bool = False

    @cached_property
    def log(self) -> Log:
        """Their rows."""
        return self.study.domains.rows(self.names)

    @cached_property
    def tastes(self) -> Tastes:
        """The default model of their rewards."""
        study, log = self.study, self.study.domains.log
        place = np.array(
            [self.names.index(k) if k in self.names else -1 for k in study.domains.sizes]
        )
        rows = study.rows.of(place.clip(max=0) if self.pooled else place)
        return Tastes.fit(rows, len(log.labels), study.basis.blocks, study.link)

    @cached_property
    def factors(self) -> Factors:
        """How the sources' tastes differ."""
        return Differences.of(self.tastes).factors()

    @cached_property
    def pool(self) -> Pool:
        """Their loggers and density ratios."""
        study, names = self.study, self.names
        loggers = {name: study.loggers.of(name, names) for name in names}
        return Pool(
            study.domains.log.schema,
            study.domains.log.estimated,
            {name: study.domains.sizes[name] for name in names},
            loggers,
            [name for name in names if name in study.loggers.estimated],
            study.ratios if len(names) > 1 else same_contexts,
            study.cap,
        )

    def posterior(self, fold: int | None = None) -> Posterior:
        """The target's tastes with no candidate in view, and without one fold's rows."""
        return Posterior.fit(self.tastes, self.factors, self.tastes.without(fold))

    def nearest(self, size: int | None = None) -> list[str]:
        """The target, then sources by their share: by default, those with half an even one."""
        if len(self.names) == 1:
            return self.names
        shares = self.factors.mix(self.posterior().place)
        size = size or 1 + int((shares * len(shares) >= 0.5).sum())
        order = np.r_[0, 1 + np.argsort(-shares, kind="stable")]
        return [self.names[k] for k in order[: int(size)]]

    def linear(self, fold: int | None, *, borrow: bool = False) -> Linear:
        """The default model without one fold's rows, or else the target's model from all rows.

        With `borrow`, the target also takes on the departures of the sources that it resembles.
        """
        study, weights = self.study, self.tastes.weights(fold)
        if borrow and len(self.names) > 1:
            weights[0] = self.posterior(fold).weights
        weights[..., 0] += self.tastes.start[:, None]
        names = self.names if fold is not None and not self.pooled else []
        return Linear(study.basis, weights, study.domains.log.labels, study.link, (*names,))

    def model(self, given: Any, *, own_domain: bool, borrow: bool = False) -> RewardModel:
        """A cross-fitted model of each row's own domain, or else of the target in every row."""
        domains, names = self.study.domains, self.names
        model: RewardModel
        if given is None:
            folds: list[RewardModel] = [self.linear(k, borrow=borrow) for k in range(FOLDS)]
            model = CrossFitted(Folds(folds, self.study.fold))
        elif isinstance(given, Mapping):
            own = names if own_domain else names[:1]
            models = dict(zip(domains.named(given, "domain"), given.values(), strict=True))
            if missing := [name for name in own if name not in models]:
                raise InputError(f"The reward models include no model of {listing(missing)}.")
            place = pl.col(DOMAIN).cast(pl.Enum(own)).to_physical()  # picks a model, as a fold does
            checked = [self._checked(models[k], [k], self.log.context) for k in own]
            model = CrossFitted(Folds(checked, place))
        else:
            aware = [DOMAIN] if len(names) > 1 and not self.pooled else []
            model = self._checked(given, names, (*dict.fromkeys([*self.log.context, *aware]),))
        return model if own_domain else MovedModel(model, domains.traits[domains.target])

    def _checked(self, model: Any, names: Sequence[str], context: tuple[str, ...]) -> RewardModel:
        if needs_fitting(model):
            return as_model(self.study.domains.rows(names).with_schema(context=context), model)
        self.study.refuse_leaks("The reward model", model)
        return as_model(self.log, model)
