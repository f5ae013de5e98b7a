"""The default interval on a policy's value, whichever estimator is shown.

Each end is Gaffke's bound, with one imaginary row as bad as is plausible: the heaviest weight with
the most extreme plausible reward. Where a model's errors are all small beside the rewards' range,
that row's error is smaller too. Where rows belong to users, each end is the wider of that and the
same bound on the users' totals.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core import scores as formulas
from ope.core.sums import Extent, Tails
from ope.data.log import Log
from ope.data.sampling import scatter
from ope.data.schema import ROW, USER
from ope.data.tally import Scores, Sums
from ope.estimators import MODEL_BASED, PLAIN, SELF_NORMALISED, Terms
from ope.evaluation.diagnostics import Overlap, diagnostics
from ope.evaluation.episodes import LENGTH
from ope.evaluation.evidence import lower
from ope.evaluation.frequencies import Arms, sticks_to_users
from ope.evaluation.job import Job, Pair, score_keys

PILOT_ROWS = 20_000

Ends = tuple[float, float]


class Intervals:
    """What one kind of interval adds to a job's pass over the log, and its ends from the sums."""

    def __init__(self, job: Job, kind: str | None, tail: float) -> None:
        self.kind, self.tail, self.stepwise = kind, tail, LENGTH in job.log.columns
        self.scores = _value_scores(job) if kind == "safe" else {}
        self.by_user = USER in job.log.columns and sticks_to_users(job.log)
        bases = {base: PLAIN[base] for _, base in self.scores}
        arms = Arms(job.log) if self.by_user and not job.densities else None
        self.job = replace(job, estimators=bases | {**job.estimators}, arms=arms)
        self.products = kind == "normal" or self.stepwise

    def ends(self, sums: Sums, policy: str, name: str) -> Any:
        """The interval of one policy under one estimator."""
        job, tail, z = self.job, self.tail, -NormalDist().inv_cdf(self.tail)
        value, estimator = job.value(sums, policy, name), job.pairs[policy, name]
        if self.kind == "safe":
            auto, base = self.stepwise and estimator.biased, estimator.base
            if auto and (span := _auto_span(job, sums, policy, name, z)):
                return span
            centre, score = job.value(sums, policy, base), self.scores[policy, base]
            low, high = score.interval(sums, centre, job.log, tail, by_user=self.by_user)
            return np.fmin(low, value), np.fmax(high, value)
        if self.kind == "normal":
            return _normal(job, sums, policy, name, z)
        if self.kind == "bootstrap" and np.isfinite(value):
            return np.nanquantile(job.replicates(sums, policy, name), [tail, 1 - tail])
        return np.nan, np.nan


def _normal(job: Job, sums: Sums, policy: str, name: str, z: float) -> Array:
    """An estimate, less and plus `z` standard errors."""
    return job.value(sums, policy, name) + job.standard_error(sums, policy, name) * np.r_[-z, z]


def _auto_span(job: Job, sums: Sums, policy: str, name: str, z: float) -> Ends | None:
    """The default interval of `auto` on slates or episodes, if there are enough for normal ones.

    Its own normal interval leaves out its bias, and that of the self-normalised estimate leaves out
    the heavy rows that didn't turn up. They seldom fail together, so it spans both.
    """
    found, normalised = diagnostics(sums, policy), _normal(job, sums, policy, "snips", z)
    few = min(found["ess"] * 3, found["rewarded_rows"], sums.units) < 30
    if few or found["unsupported"] or not np.ptp(normalised) > 1e-6 * abs(job.log.mean_reward):
        return None
    ends = [*_normal(job, sums, policy, name, 1.25 * z), *normalised]
    span = np.clip(ends, *(job.log.reward_range or job.log.observed_range))
    return span.min(), span.max()


def _value_scores(job: Job) -> dict[Pair, ValueScore]:
    """The scores behind safe intervals. A small first pass finds where to expand ratios."""
    shifts = {(policy, estimator.base): 0.0 for (policy, _), estimator in job.pairs.items()}
    if ratios := {base: PLAIN[base] for _, base in shifts if base in SELF_NORMALISED}:
        pilot = job.log.where(scatter(pl.col(ROW)) < PILOT_ROWS / len(job.log))
        sums = replace(job, log=pilot, estimators=ratios).tally(diagnose=False)
        for pair in product(job.policies, ratios):
            *_, correction, weight = map(sums.mean, score_keys(sums, *pair))
            shifts[pair] = correction / weight if weight else 0.0
    rewards = job.log.mean_reward, job.log.observed_range
    return {pair: ValueScore(*pair, shift, *rewards) for pair, shift in shifts.items()}


@dataclass(frozen=True)
class ValueScore:
    """DR's score with the model's predictions moved by `shift`. Its mean is a policy's value.

    IPS and SNIPS have no model. SNIPS and SNDR shift by their own correction, which makes this
    their first-order expansion. The mean reward is taken off, so that the histogram's bins are
    finest where the scores are.
    """

    policy: str
    base: str
    shift: float
    mean_reward: float
    observed: Ends  # the lowest and highest reward

    def add(self, terms: Terms, scores: Scores[dict[Any, Any]]) -> None:
        """Add a chunk's scores, and the extremes that an unseen row could reach."""
        model: Any = (terms.predicted, terms.direct) if self.base in MODEL_BASED else (0, 0)
        predicted, direct = model[0] + self.shift, model[1] + self.shift - self.mean_reward
        scores.bounded[self] = formulas.dr(terms.weight, terms.reward, predicted, direct)
        reward = np.clip(terms.reward, *self.observed)  # an episode's weighted total may exceed it
        start = np.clip(model[0], *self.observed) if self.base in MODEL_BASED else reward
        largest = abs(np.where(reward < start, *self.observed) - start).clip(1e-300)
        scores.facts[self, "predicted"] = Extent.of(predicted)
        scores.facts[self, "direct"] = Extent.of(direct)
        scores.facts[self, "rewards"] = Tails(terms.reward - self.mean_reward)
        # The model's errors, each as a share of the largest that its row could have had.
        scores.facts[self, "errors"] = Tails((reward - start) / largest)

    def interval(self, sums: Sums, value: float, log: Log, tail: float, *, by_user: bool) -> Ends:
        """The interval around the base estimator's `value`. Actions may be drawn `by_user`."""
        predicted, direct = sums.facts[self, "predicted"], sums.facts[self, "direct"]
        possible = possible_rewards(log.reward_range, log.observed_range)
        *_, weight = score_keys(sums, self.policy, self.base)
        normaliser = sums.mean(weight) if self.base in SELF_NORMALISED else 1.0
        if not normaliser:
            return possible.low, possible.high
        overlap = Overlap(sums, self.policy, tail)
        errors = sums.facts[self, "errors"].plausible(0, Extent(-1, 1))
        rewards = sums.facts[self, "rewards"].plausible(self.mean_reward, possible)
        # Unsupported actions were credited with the prediction, and may earn either extreme.
        # A model's prediction there never shows in a row, so it may be anywhere in the range.
        known = Extent(*(log.reward_range or log.observed_range))
        credited = predicted + known.moved(self.base in MODEL_BASED, self.shift)

        def lower_end(sign: int) -> float:
            """With a sign of -1, it is minus the upper end."""
            highest, usual = predicted.moved(sign).high, sign * self.mean_reward
            miss = min(rewards.moved(sign).low - highest, 0)
            # A click that fails is a share of 1, which leaves that miss as it is. Small errors
            # shrink it, but not for weights beyond those seen, where the model is untested.
            share, lowest = -errors.moved(sign).low, (rewards + Extent(*self.observed)).moved(sign)
            tested = np.clip(share * (lowest.low - usual - share * (highest - usual)), miss, 0)
            floor = direct.moved(sign).low + min(overlap.heaviest * tested, overlap.unseen * miss)
            mean, mirror = sign * sums.mean(self), 1.0 if by_user else 0.5
            if by_user and sign < 0 and self.base not in SELF_NORMALISED:
                # A user who lowers the mean by being in the other arm would have raised it
                # this many times as far from this one.
                mirror = max(1.0, overlap.heaviest - 1)
            bound = lower(sums, self, floor, tail, sign=sign, mirror=mirror)
            overrated = max(credited.moved(sign).high - known.moved(sign).low, 0)
            centre = min(sign * value, mean + usual)
            return centre - (mean - bound) / min(normaliser, 1) - overlap.unsupported * overrated

        low, high = np.clip([lower_end(1), -lower_end(-1)], possible.low, possible.high)
        return float(low), float(high)


def possible_rewards(known: Ends | None, seen: Ends) -> Extent:
    """The range if it is known. If not, a reward may be twice as far from 0 as any so far."""
    return Extent(*known) if known else Extent(*seen) + Extent(*seen).moved(2)
