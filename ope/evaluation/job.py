"""A job: policies and estimators on one log, from the pass over its rows to a table's records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import ROW
from ope.data.sampling import scatter
from ope.data.tally import Scores, Sums, tally
from ope.estimators import PLAIN, Base, Estimator, Terms, find
from ope.evaluation import checks
from ope.evaluation.diagnostics import (
    FEWEST_EFFECTIVE_ROWS,
    cautions,
    diagnostics,
    too_few_rows,
    weight_faults,
)
from ope.evaluation.intervals import ValueScore
from ope.evaluation.scorer import Scorer
from ope.evaluation.stickiness import sticks_to_users
from ope.models.reward import CrossFitted, as_model, refuse_leaks
from ope.policies.builtin import Policy
from ope.policies.candidates import as_policies, named

T = TypeVar("T")

PILOT_ROWS = 20_000
HIDDEN_GAPS = ", over the actions that the logger could take"


@dataclass(frozen=True)
class Job:
    """Checked policies and estimators, and the passes over the log that they need."""

    log: Log
    policies: Mapping[str, Policy]
    estimators: Mapping[str, Estimator]
    scorer: Scorer
    aim: str = "policy value"  # what an interval covers, with any assumption behind that
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()  # of the log itself
    tried: int = 1  # how many such jobs this one was picked from; they share the error rate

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
        refuse_leaks(
            log, [*((f"Policy {n!r}", p) for n, p in policies.items()), ("The reward model", model)]
        )
        return cls(wide, policies, estimators, Scorer.of(log, model), faults=checks.faults(log))

    @property
    def policy(self) -> Policy:
        """The policy of a job that has only one."""
        (policy,) = self.policies.values()
        return policy

    def gather(self, summarise: Callable[[Terms], T]) -> T:
        """One pass over that policy's terms, whose summaries merge with `+`."""
        scorer, policy = self.scorer, self.policy
        return self.log.reduce(lambda chunk: summarise(scorer.terms(chunk, policy)))

    def tally(
        self, values: Sequence[ValueScore] = (), *, diagnose: bool = True, **options: Any
    ) -> Sums:
        """One pass over the log."""
        policies, estimators, scorer = self.policies, self.estimators, self.scorer

        def score(chunk: Chunk) -> Scores:
            scores: Scores[dict[Any, Any]] = Scores({})
            for policy in policies:
                terms = scorer.terms(chunk, policies[policy])
                if diagnose:
                    scorer.diagnose(policy, terms, scores, by_weight=bool(values))
                for name, estimator in estimators.items():
                    for place, column in enumerate(estimator.scores(terms)):
                        scores.means[policy, name, place] = column
                for value in values:
                    if value.policy == policy:
                        value.add(terms, scores)
            return scores

        by_action = scorer.model is not None or any(p.whole for p in policies.values())
        return tally(self.log, score, by_action=by_action, **options)

    def value(self, sums: Sums, policy: str, name: str) -> float:
        """One estimate."""
        return float(self._combine(name, [sums.mean(key) for key in _keys(sums, policy, name)]))

    def replicates(self, sums: Sums, policy: str, name: str) -> Array:
        """That estimate in each resample."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self._combine(name, [sums.replicates(key) for key in _keys(sums, policy, name)])

    def standard_error(self, sums: Sums, policy: str, name: str) -> float:
        """That estimate's standard error, by the delta method."""
        keys = _keys(sums, policy, name)
        nudged = np.array([sums.mean(key) for key in keys])[:, None] + 1e-20j * np.eye(len(keys))
        slopes = self._combine(name, list(nudged)).imag * 1e20  # complex-step derivatives
        covariance = np.array([[sums.covariance(a, b) for a in keys] for b in keys])
        with np.errstate(invalid="ignore"):  # an undefined ratio has an undefined error
            return float(np.sqrt(np.maximum(slopes @ covariance @ slopes, 0)))

    def records(
        self, interval: str | None, tail: float, resamples: int, seed: int
    ) -> list[dict[str, Any]]:
        """The rows of `evaluate`'s table."""
        values = self._value_scores() if interval == "safe" else {}
        bases: dict[str, Estimator] = {base: PLAIN[base] for _, base in values}
        job = replace(self, estimators={**bases, **self.estimators})
        resamples, tail = resamples * (interval == "bootstrap"), tail / self.tried
        sums = job.tally(
            list(values.values()), resamples=resamples, seed=seed, products=interval == "normal"
        )
        rewards = self.log.reward_range or self.log.observed_range
        sticky = bool(values) and sticks_to_users(self.log)
        records = []
        for policy in self.policies:
            found = diagnostics(sums, policy)
            notes = [
                *(self.faults or weight_faults(sums, policy)),
                *self.log.notes,
                *["The propensities are estimated."] * self.log.estimated,
            ]
            notes += [*cautions(sums, policy, found), *self.notes]
            if found["ess"] < FEWEST_EFFECTIVE_ROWS:
                notes.append(too_few_rows(found["ess"]))
            aim = self.aim
            if not (self.scorer.knows_support(self.policies[policy]) or found["unsupported"]):
                aim += HIDDEN_GAPS
            for name, estimator in self.estimators.items():
                value, low, high = job.value(sums, policy, name), np.nan, np.nan
                covers = "estimator's own mean" if estimator.biased else aim
                if interval == "safe":
                    base = job.value(sums, policy, estimator.base)
                    low, high = values[policy, estimator.base].interval(
                        sums, base, self.log, tail, sticky=sticky
                    )
                    low, high, covers = np.fmin(low, value), np.fmax(high, value), aim
                elif interval == "normal":
                    reach = -NormalDist().inv_cdf(tail) * job.standard_error(sums, policy, name)
                    low, high = value - reach, value + reach
                elif interval == "bootstrap" and np.isfinite(value):
                    low, high = np.nanquantile(job.replicates(sums, policy, name), [tail, 1 - tail])
                record = {"policy": policy, "estimator": name, "value": value}
                record |= {
                    "ci_low": float(low),
                    "ci_high": float(high),
                    "covers": covers if interval else "",
                }
                note = " ".join([*notes, *_oddity(value, rewards), estimator.note]).strip()
                records.append(record | found | {"note": note})
        return records

    def _value_scores(self) -> dict[tuple[str, Base], ValueScore]:
        """The scores behind safe intervals. A small first pass finds where to expand ratios."""
        bases = dict.fromkeys(estimator.base for estimator in self.estimators.values())
        shifts = dict.fromkeys(((policy, base) for policy in self.policies for base in bases), 0.0)
        ratios: dict[str, Estimator] = {b: PLAIN[b] for b in bases if b.self_normalised}
        if ratios:
            pilot = self.log.where(scatter(pl.col(ROW)) < PILOT_ROWS / len(self.log))
            sums = replace(self, log=pilot, estimators=ratios).tally()
            for policy, base in shifts:
                if base in ratios:
                    *_, correction, weight = map(sums.mean, _keys(sums, policy, base))
                    shifts[policy, base] = correction / weight if weight else 0.0
        origin = self.log.mean_reward
        return {pair: ValueScore(*pair, shift, origin) for pair, shift in shifts.items()}

    def _combine(self, name: str, means: list[Any]) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(self.estimators[name].combine(*means))


def _keys(sums: Sums, policy: str, name: str) -> list[tuple[str, str, int]]:
    """The keys of an estimator's score columns."""
    keys: list[tuple[str, str, int]] = []
    while (policy, name, len(keys)) in sums.columns:
        keys.append((policy, name, len(keys)))
    return keys


def _oddity(value: float, rewards: tuple[float, float]) -> list[str]:
    """Why an estimate that looks impossible is shown all the same."""
    if np.isnan(value):
        return ["The policy takes none of the logged actions, so this ratio is undefined."]
    if rewards[0] - 1e-9 <= value <= rewards[1] + 1e-9:
        return []
    return ["The estimate is outside the rewards' range: a few large weights outweigh the rest."]
