"""One pass over a log: each candidate's scores for the goal and for every guardrail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.lift import guided_score, plain_score
from ope.core.sums import Extent, Mergeable, Tails
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.tally import Scores, Sums, tally
from ope.evaluation.diagnostics import Reach
from ope.evaluation.scorer import Scorer
from ope.models.reward import RewardModel
from ope.policies.builtin import Policy
from ope.safety.budget import GUESSES
from ope.safety.metrics import Metric
from ope.safety.planning import TrialSums

BASELINE = "ope:baseline"


class Score(Enum):
    """The scores for the lift. A column's key is a candidate's name, a metric and one of these."""

    PLAIN = auto()  # exact with nothing but the logged action's probabilities
    GUESSED = auto()  # guided by a guess that was fixed beforehand; exact if the logger is known
    MODELLED = auto()  # guided by a reward model; likewise
    CENTRED = auto()  # guided by these rows' own mean; the estimate, and all that is approximate


@dataclass(frozen=True)
class ModelExtremes(Mergeable):
    guess: Extent
    guessed_lift: Extent


@dataclass(frozen=True)
class LiftScorer:
    """What is the same for every chunk. Scores are on each metric's scale from 0 to 1."""

    candidates: Mapping[str, Policy]
    baseline: Policy | None  # None is the logger
    metrics: Sequence[Metric]
    scorer: Scorer
    guess: float | None = None  # the user's, at the goal's mean
    model: RewardModel | None = None  # of the goal
    least_propensity: float | None = None  # the user's word that no action is rarer

    def tally(self, log: Log) -> Sums[dict[Any, Any]]:
        """The sums of these rows."""
        policies = [*self.candidates.values(), self.baseline, self.scorer.logger]
        by_action = any(policy is not None and policy.whole for policy in policies)
        return tally(log, self._score, by_action=by_action)

    def covers(self, name: str) -> bool:
        """Whether it is known how much of each policy lies on actions that the logger shuns."""
        if self.least_propensity is not None:
            return True
        return self.scorer.logger is not None and self._whole(name)

    def models(self, name: str, metric: Metric) -> bool:
        """Whether the reward model can guide this candidate's score."""
        goal = metric is self.metrics[0]
        return goal and self.model is not None and self.covers(name) and self._whole(name)

    def reach(self, sums: Sums[Any], name: str, level: float, *, wary: bool = False) -> Reach:
        """How far the log reaches into a policy: as the tables show, or by the user's word."""
        found = Reach.of(sums, name, level, wary=wary and self.least_propensity is None)
        if self.least_propensity is None or sums.facts[name].mass_by_weight is not None:
            return found
        return replace(found, possible=1 / self.least_propensity)

    def fixed_guess(self, metric: Metric) -> float:
        """The user's guess at the mean, or else the nearest of a few."""
        if self.guess is not None and metric is self.metrics[0]:
            return float(metric.scaled(self.guess))
        return min(GUESSES, key=lambda guess: abs(guess - metric.scaled(metric.mean)))

    def _whole(self, name: str) -> bool:
        baseline = self.baseline or self.scorer.logger
        return self.candidates[name].whole and baseline is not None and baseline.whole

    def _score(self, chunk: Chunk) -> Scores[dict[Any, Any]]:
        scores: Scores[dict[Any, Any]] = Scores({})
        self.scorer.logging(chunk)  # checks a logger that was given against the propensities
        old = np.ones(len(chunk))
        if self.baseline is not None:
            old = self._weights(BASELINE, self.baseline, chunk, scores)
        values = {metric: metric.scaled(chunk[metric.column]) for metric in self.metrics}
        for metric, value in values.items():
            scores.bounded[BASELINE, metric] = old * value
            scores.facts[metric] = Tails.of(value - metric.scaled(metric.mean))
        for name, policy in self.candidates.items():
            new = self._weights(name, policy, chunk, scores)
            scores.facts[name, "difference"] = Extent.of(new - old)
            for metric, value in values.items():
                self._add_lifts(name, metric, new, old, value, chunk, scores)
        return scores

    def _weights(self, name: str, policy: Policy, chunk: Chunk, scores: Scores[Any]) -> Array:
        terms = self.scorer.terms(chunk, policy)
        self.scorer.diagnose(name, terms, scores, by_weight=True)
        return terms.weight

    def _add_lifts(
        self,
        name: str,
        metric: Metric,
        new: Array,
        old: Array,
        value: Array,
        chunk: Chunk,
        scores: Scores[Any],
    ) -> None:
        columns = {Score.CENTRED: guided_score(new, old, value, metric.scaled(metric.mean))}
        if not metric.lower_is_better:
            columns[Score.PLAIN] = plain_score(new, old, value)
        if self.covers(name):
            columns[Score.GUESSED] = guided_score(new, old, value, self.fixed_guess(metric))
        if self.models(name, metric):
            baseline = self.baseline or self.scorer.logger
            assert self.model is not None and baseline is not None
            guess = metric.scaled(self.model.rewards(chunk)).clip(0, 1)
            lift = chunk.expect(self.candidates[name].on(chunk) - baseline.on(chunk), guess)
            columns[Score.MODELLED] = guided_score(new, old, value, chunk.logged(guess), lift)
            scores.facts[name, Score.MODELLED] = ModelExtremes(Extent.of(guess), Extent.of(lift))
        scores.bounded.update({(name, metric, kind): column for kind, column in columns.items()})
        scores.facts[name, metric] = TrialSums.of(new, old, value)
