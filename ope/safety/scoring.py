"""One pass over a log: each candidate's score for each requirement, and the checks' scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.lift import requirement_score
from ope.core.scores import dr
from ope.core.sums import Extent, Tails, bin_scores
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import PROPENSITY, ROW, TIME, USER
from ope.data.tally import Scores, Sums, tally
from ope.evaluation.frequencies import Arms
from ope.evaluation.job import Job
from ope.evaluation.requests import Requests
from ope.policies.base import Policy
from ope.safety.control import Control
from ope.safety.requirements import Requirement

BASELINE = "ope:baseline"
SHARES = np.array([0, 0.02, 0.1, 0.25, 0.5])  # of the traffic, in a trial


def mean_weights(job: Job, arms: Arms, policies: Mapping[str, Policy]) -> dict[Any, float]:
    """Each policy's mean weight, by row and by user. Arms are compared by their own means."""

    def weights(chunk: Chunk) -> Scores[None]:
        found = {name: job.terms(chunk, policy).weight for name, policy in policies.items()}
        scale = {False: 1, True: arms.by_user(chunk)}
        return Scores(None, {(n, by): found[n] * scale[by] for n in found for by in scale})

    sums = tally(job.log, weights, by_action=job.needs_tables(policies.values()))
    return {key: sums.mean(key) for key in sums.columns}


@dataclass(frozen=True)
class Scorer:
    """What is the same for every chunk.

    A score is kept under a candidate's name and a requirement, in up to three forms that differ
    only in the control variate. That of the "estimate" is fitted on the whole log. The "adjusted"
    one uses earlier rows alone, so that it can be bet on. The "plain" one uses the range's ends.
    """

    job: Job
    policies: Mapping[str, Policy]  # the candidates, and the baseline if it isn't the logger
    requirements: Sequence[Requirement]
    control: Control | None
    totals: dict[Any, float]  # in an A/B test split by user, the `mean_weights`
    steps: Requests | None  # under a click model, each policy weighs a column of its own
    times: Array  # quantiles of the rows' times; empty if they have none
    rounding: float  # how far a propensity may have been rounded
    every: int  # the rows of one user in so many are kept, to be put in order; 0 for none

    def tally(self, log: Log) -> Sums[dict[Any, Any]]:
        """The sums of these rows."""
        by_action = self.job.needs_tables(self.policies.values())
        by_action |= bool(self.control and any(self.control.models))
        return tally(log, self._score, products=True, by_action=by_action)

    def _score(self, chunk: Chunk) -> Scores[dict[Any, Any]]:
        scores: Scores[dict[Any, Any]] = Scores({})
        self.job.logging(chunk)  # checks a logger that was given against the propensities
        weights = {BASELINE: np.ones(len(chunk))}
        by_user = self.job.arms.by_user(chunk) if self.job.arms else 1.0
        for name, policy in self.policies.items():
            terms = self.job.terms(chunk, policy)
            self.job.diagnose(name, terms, scores, by_weight=True)
            weights[name] = terms.weight
        for name in sorted(weights.keys() - {BASELINE}):
            difference = weights[name] - weights[BASELINE]
            scores.facts[name, "difference"] = Tails(difference)
            scores.means[name, "ratio"] = difference * by_user
            if self.job.arms:
                scores.means[name, "visits"] = difference * (1 - by_user)
            for need in self.requirements:
                self._add(chunk, scores, (name, need), weights)
        return scores

    def _control_variates(self, need: Requirement, chunk: Chunk) -> tuple[Array, dict[str, Array]]:
        """What the context adds to each row's outcome, and the control variate of each kind."""
        added, earlier = self.control.predict(chunk, need.column) if self.control else ([[0]], 0)
        ends, logging, tables = need.range.moved(need.sign), self.job.logging(chunk), {}
        for kind, prediction in {"estimate": np.add(need.mean, added), "adjusted": earlier}.items():
            tables[kind] = np.atleast_2d(need.sign * prediction).clip(ends.low, ends.high)
            if tables[kind].shape[1] > 1 and logging is not None and not logging.all():
                tables[kind] = np.where(logging, tables[kind], need.sign * need.mean)
        return np.mean(added, axis=1), tables

    def _add(self, chunk: Chunk, scores: Scores[Any], key: Any, weights: dict[str, Array]) -> None:
        """One candidate's scores for one requirement."""
        (name, need), named = key, BASELINE in self.policies
        w, v = (weights[p] / (self.totals.get((p, need.per_user)) or 1) for p in (name, BASELINE))
        # A user's total has one control variate, which stands on their first row.
        scale = self.job.arms.by_user(chunk) if self.job.arms and need.per_user else 1
        own = self.steps.outcome if self.steps else lambda _, column: column
        new = need.sign * chunk[own(name, need.column)]
        old = need.sign * chunk[own(BASELINE, need.column) if named else need.column]
        margin, ends, logging = 1 - need.slope, need.range.moved(need.sign), self.job.logging(chunk)
        shift, tables = chunk.once(need, partial(self._control_variates, need))

        def values(kind: str) -> tuple[Array, Array]:
            """Each policy's doubly robust score, with this control variate."""
            table = tables[kind]
            g = direct = rival = table[:, 0] * scale
            if table.shape[1] > 1 and logging is not None:  # a model that tells actions apart
                rival = chunk.expect(self.policies[BASELINE].on(chunk) if named else logging, table)
                g, direct = chunk.logged(table), chunk.expect(self.policies[name].on(chunk), table)
            scores.facts[*key, kind, "control"] = chunk.once(table, lambda _: Extent.of(table))
            scores.facts[*key, kind, "offset"] = Extent.of(requirement_score(direct, rival, margin))
            return dr(w, new, g, direct), dr(v, old, g, rival)

        estimates = values("estimate")
        scores.bounded[name, replace(need, margin=0)] = lift = requirement_score(*estimates)
        scores.bounded[key] = score = requirement_score(*estimates, margin) if margin else lift
        scores.bounded[BASELINE, need] = v * (need.side * old - need.least)
        scores.facts[need] = Tails(old - need.sign * need.mean)
        if named and not need.per_user:  # a period may hold too few first rows to divide by
            scores.means[BASELINE, need, "v"] = v
        if not self.job.arms:
            count = 1 if chunk.count is None else chunk.count
            plain = ends.low + w * (new - ends.low), ends.high + v * (old - ends.high)
            scores.facts[*key, "plain"] = bin_scores(requirement_score(*plain, margin) * count)
            if self.control and (later := self.control.blocks(chunk) > 0).any():
                adjusted = requirement_score(*values("adjusted"), margin) * count
                scores.facts[*key, "adjusted"] = bin_scores(adjusted[later])

        # For the plan: a share alpha makes a row 1 + alpha (w - 1) times as likely in a trial.
        large = np.flatnonzero(lift**2 > lift @ lift / len(lift))
        scores.facts[*key, "noise"] = 1 / (1 + np.outer(SHARES, w[large] - 1)) @ lift[large] ** 2

        # For the checks.
        checks = {}
        residual = need.sign * (chunk[need.column] - need.mean - shift)
        time = chunk.frame[TIME if TIME in chunk.frame else ROW].to_physical().to_numpy()
        if self.every:
            user = chunk.frame[USER].hash().to_numpy() >> 11  # short enough for a float
            kept = np.flatnonzero(user < 2**53 // self.every)
            sample = [column[kept] for column in (user, time, w - v, residual)]
            scores.facts[*key, "sample"] = [np.array(sample, float)]
        if self.job.arms and self.control:
            checks["balance"] = (w - v) * shift * scale
        if len(self.times):
            ranks = (self.times.searchsorted(time, side) for side in ("left", "right"))
            age = chunk.once("age", lambda _: sum(ranks) / (2 * len(self.times)))
            checks |= {"trend": score * (age - 0.5), "late": score * (age > 2 / 3)}
        if need.uncapped:
            cut = need.sign * (chunk[need.uncapped] - chunk[need.column])
            checks |= {"cut": requirement_score(w * cut, v * cut, margin), "baseline cut": v * cut}
        if self.rounding:
            error = self.rounding / (chunk[PROPENSITY] - self.rounding)
            checks["rounding"] = error * abs((w - v if named else w) * residual)
        scores.means.update({(*key, check): column for check, column in checks.items()})
