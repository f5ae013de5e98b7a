"""A job: policies and estimators on one log, from its rows to the sums behind each estimate."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.scores import importance_weight
from ope.core.sums import BINS, bin_of
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import ACTION, AVAILABLE, PROPENSITY, REWARD, Schema
from ope.data.tally import Scores, Sums, tally
from ope.estimators import Estimator, Terms, find
from ope.evaluation.diagnostics import WeightSums
from ope.evaluation.frequencies import Arms
from ope.models.reward import CrossFitted, RewardModel, as_model, refuse_leaks
from ope.policies.base import Policy
from ope.policies.candidates import as_policies, check_available, disagrees, known_logger, named

Pair = tuple[str, str]  # the names of a policy and an estimator


@dataclass(frozen=True, eq=False)
class Job:
    """Checked policies and estimators, and the passes over the log that they need."""

    log: Log
    policies: Mapping[str, Policy]
    estimators: Mapping[str, Estimator]
    model: RewardModel | None = None
    logger: Policy | None = None  # if its full action distribution is known
    reweigh: Callable[[Chunk], Terms] | None = None  # makes a lone policy's terms in another way
    densities: bool = False  # the actions are continuous, though they may have been put in bins
    aim: str = "policy value"  # what an interval covers, with any assumption behind that
    notes: tuple[str, ...] = ()
    tuned: Mapping[Pair, Estimator] = field(default_factory=dict)  # with each policy's own setting
    faults: tuple[str, ...] = ()  # of the log itself
    tried: int = 1  # how many such jobs this one was picked from; they share the error rate
    arms: Arms | None = None  # if each user keeps one action

    @classmethod
    def prepare(cls, log: Log, candidates: Any, names: Sequence[str], model: Any) -> Job:
        """Check the policies, estimators and model. If a model is needed, there is a default."""
        estimators = {name: find(name) for name in names}
        wide, policies = as_policies(log, named(candidates))
        if model is not None:
            model = as_model(log, model)
            wide = wide.widen(model.labels)
        elif any(estimator.uses_model for estimator in estimators.values()):
            model = CrossFitted.fit(log)
        fitted = [(f"Policy {name!r}", policy) for name, policy in policies.items()]
        refuse_leaks(log, [*fitted, ("The reward model", model)])
        # A logger that the propensities imply tells nothing more about a column of probabilities.
        useful = log.fixed_logger is None or any(policy.whole for policy in policies.values())
        logger = known_logger(log) if useful else None
        return cls(wide, policies, estimators, model, logger)

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker is sent its rows apart, and needs only two facts of the log."""
        return {**vars(self), "log": None, "schema": self.schema, "_taken": self._taken}

    @cached_property
    def schema(self) -> Schema:
        """The names of the log's actions and rows."""
        return self.log.schema.select([ACTION])

    @cached_property
    def _taken(self) -> tuple[str, ...]:
        return self.log.taken() if self.logger is None and self.log.labels else ()

    @property
    def policy(self) -> Policy:
        """The policy of a job that has only one."""
        (policy,) = self.policies.values()
        return policy

    @cached_property
    def pairs(self) -> dict[Pair, Estimator]:
        """The estimator behind each estimate."""
        every = product(self.policies, self.estimators)
        return {pair: self.tuned.get(pair, self.estimators[pair[1]]) for pair in every}

    def alone(self) -> dict[str, Job]:
        """A job for each policy."""
        return {name: replace(self, policies={name: p}) for name, p in self.policies.items()}

    # One chunk

    def terms(self, chunk: Chunk, policy: Policy) -> Terms:
        """Reduce a policy and the model to the few numbers a row that estimators need."""
        if self.reweigh:
            return self.reweigh(chunk)
        predicted = direct = np.zeros(len(chunk))
        if self.model is not None:
            predicted = chunk.logged(self.model.rewards(chunk))
            direct = policy.expect(chunk, self.model)
        weight = importance_weight(policy.logged(chunk), chunk[PROPENSITY])
        return Terms(chunk[REWARD], weight, predicted, direct, chunk, policy)

    def logging(self, chunk: Chunk) -> Array | None:
        """The logger's probabilities where they are known, checked against the propensities."""
        if self.logger is None:
            return None
        bad = chunk.once("logger", partial(disagrees, self.logger))
        chunk.refuse(self.schema, bad, "The logger's probability differs from the propensity")
        return self.logger.on(chunk)

    def coverage(self, name: str, terms: Terms) -> tuple[Array, float]:
        """Each row's probability of an action that the logger never takes, and the top weight."""
        chunk, unsupported, heaviest = terms.chunk, np.zeros(len(terms.chunk)), terms.weight.max()
        if not (terms.policy.whole and chunk.labels):
            return unsupported, heaviest
        logging = taken = self.logging(chunk)
        if taken is None:
            taken = chunk.align(np.ones((1, len(self._taken))), self._taken)
        wanted, offered = terms.policy.beside(chunk, taken)
        check_available(self.schema, chunk, wanted, name)
        if logging is not None:
            most = wanted.max(axis=0) if len(offered) == 1 else wanted
            heaviest = importance_weight(most, offered).max()
        return unsupported if offered.all() else chunk.expect(wanted, offered == 0), heaviest

    def diagnose(self, name: str, terms: Terms, scores: Scores[Any], *, by_weight: bool) -> None:
        """Add what `diagnostics` needs to a chunk's scores. Bounds also need mass `by_weight`."""
        coverage = terms.coverage or self.coverage(name, terms)
        discrete = bool(self.schema.labels) and not self.densities
        found = WeightSums(terms, coverage, discrete=discrete, modelled=self.model is not None)
        found.mass_by_weight = self._mass_by_weight(terms) if by_weight else None
        scores.facts[name] = found
        scores.bounded[name, "weight"] = terms.weight
        if self.arms:  # the weights average 1 over what was randomised
            scores.bounded[name, "weight"] = 1 + (terms.weight - 1) * self.arms.by_user(terms.chunk)
            scores.means[name, "extra rows"] = terms.weight - scores.bounded[name, "weight"]

    def _mass_by_weight(self, terms: Terms) -> Array | None:
        """The policy's probability in each bin of weight, summed over the rows' contexts."""
        logging = None if terms.coverage else self.logging(terms.chunk)
        if logging is None or not terms.policy.whole:
            return None
        wanted, offered = terms.policy.beside(terms.chunk, logging)
        mass, bins = wanted * (offered > 0), bin_of(importance_weight(wanted, offered))
        return np.bincount(bins.ravel(), mass.ravel(), BINS) * len(terms.chunk) / len(mass)

    # The whole log

    def needs_tables(self, policies: Iterable[Policy | None] = ()) -> bool:
        """Whether scoring makes a table of rows x actions, for the job's policies or for these."""
        given = [p for p in [*self.policies.values(), *policies, self.logger] if p is not None]
        offers = AVAILABLE in self.log.columns
        tables = any(policy.whole and (offers or policy.makes_tables) for policy in given)
        return tables or self.model is not None or self.reweigh is not None

    def tally(self, extra: Sequence[Any] = (), *, diagnose: bool = True, **options: Any) -> Sums:
        """One pass over the log. Each of `extra` adds scores from the terms of its `policy`."""

        def score(chunk: Chunk) -> Scores:
            scores: Scores[dict[Any, Any]] = Scores({})
            for policy in self.policies:
                terms = self.terms(chunk, self.policies[policy])
                if diagnose:
                    self.diagnose(policy, terms, scores, by_weight=bool(extra))
                for name in self.estimators:
                    for place, column in enumerate(self.pairs[policy, name].scores(terms)):
                        scores.means[policy, name, place] = column
                for more in extra:
                    if more.policy == policy:
                        more.add(terms, scores)
            return scores

        return tally(self.log, score, by_action=self.needs_tables(), **options)

    def gather(self, summarise: Callable[[Terms], Any]) -> dict[str, Any]:
        """One pass that summarises each policy's terms. The summaries merge with `+`."""
        return self.log.reduce(
            lambda chunk: {n: summarise(self.terms(chunk, p)) for n, p in self.policies.items()},
            by_action=self.needs_tables(),
        )

    def value(self, sums: Sums, policy: str, name: str) -> float:
        """One estimate."""
        return float(self._combine(name, map(sums.mean, score_keys(sums, policy, name))))

    def replicates(self, sums: Sums, policy: str, name: str) -> Array:
        """That estimate in each resample."""
        return self._combine(name, map(sums.replicates, score_keys(sums, policy, name)))

    def standard_error(self, sums: Sums, policy: str, name: str) -> float:
        """That estimate's standard error, by the delta method."""
        keys = score_keys(sums, policy, name)
        nudged = np.array([sums.mean(key) for key in keys])[:, None] + 1e-20j * np.eye(len(keys))
        slopes = self._combine(name, nudged).imag * 1e20  # complex-step derivatives
        with np.errstate(invalid="ignore"):  # an undefined ratio has an undefined error
            return float(np.sqrt(np.maximum(slopes @ sums.covariances(keys) @ slopes, 0)))

    def _combine(self, name: str, means: Iterable[Any]) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(self.estimators[name].combine(*means))


def score_keys(sums: Sums, policy: str, name: str) -> list[Hashable]:
    """The keys of an estimator's score columns."""
    return [key for key in sums.columns if isinstance(key, tuple) and key[:2] == (policy, name)]
