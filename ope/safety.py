"""`certify`: is the candidate better than the baseline, at a stated error rate?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ope.bounds import Histogram
from ope.candidates import as_policies, as_policy, named
from ope.certificate import Certificate
from ope.chunks import REWARD, Chunk
from ope.errors import InputError, check_between
from ope.intervals import LOOKS
from ope.lift import LiftScore
from ope.log import Log
from ope.models import CrossFitted, as_model, fit_reward_model, needs_fitting
from ope.planning import SHARES, TRIAL_BUDGET, noise_under_mixtures, rows_needed
from ope.sums import Scores, Sums, tally
from ope.terms import Scorer, cautions, diagnostics, impossible_weights, refuse_leaks

ASIDE = 0.005  # the share of delta spent on each of three bounds that the main one leans on
MODEL_SHARE = 0.25  # the earliest rows, which fit a reward model that comes unfitted


def certify(
    log: Log,
    candidate: Any,
    *,
    baseline: Any = None,
    delta: float = 0.05,
    budget: float = 0.0,
    reward_model: Any = None,
    reward_range: tuple[float, float] | None = None,
    looks: int | None = LOOKS,
    adaptive: bool | None = None,
    min_propensity: float | None = None,
    tried: int = 1,
    expected_lift: float | None = None,
) -> Certificate:
    """Bound the candidate's lift over the baseline (the logger, by default) from below.

    Args:
        log: Rows that neither policy nor the reward model was fitted on.
        candidate: A policy in any form, or a dict of them, of which the best is returned.
        baseline: The policy to beat.
        delta: The most that the chance of a false certificate may be.
        budget: The share of the baseline's reward that a rollout may lose. It sets `alpha`.
        reward_model: Narrows the bound. An unfitted one takes the earliest quarter of the log.
        reward_range: The lowest and highest possible reward, unless rewards are 0 or 1.
        looks: How many times this question may be asked as the log grows; None for no limit.
        adaptive: Whether the logger learned as it ran. Assumed unless the log shows otherwise.
        min_propensity: Your word that the logger gave at least this probability to every action
            that either policy takes. It narrows the bound.
        tried: How many candidates were tried on these rows, if more than are given here.
        expected_lift: The lift to plan `rows_needed` for, in place of the estimate.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.2])
    >>> ope.certify(world.log(5000, seed=1), ope.Fixed({1: 1})).certified
    True
    """
    check_between("delta", delta, 0, 0.5, ends=False)
    check_between("budget", budget, 0, 1)
    check_between("looks", LOOKS if looks is None else looks, 1, 1e6)
    check_between("tried", tried, 1, 1e9)
    wide, policies = as_policies(log, named(candidate))
    rewards, least = _reward_range(log, reward_range), _least_propensity(log, min_propensity)
    rival = None if baseline is None else as_policy(log, baseline, "The baseline")
    if needs_fitting(reward_model):
        early, wide = wide.split(MODEL_SHARE)
        reward_model = fit_reward_model(early, reward_model)
    model = None if reward_model is None else as_model(log, reward_model)
    if isinstance(model, CrossFitted):
        raise InputError(
            "A certificate needs a reward model fitted on other rows, or an unfitted one."
        )
    others = {"The baseline": rival, "The reward model": model}
    refuse_leaks(wide, [*((f"Policy {n!r}", p) for n, p in policies.items()), *others.items()])
    wide = wide.widen(text for other in others.values() if other for text in other.labels)

    anytime = looks is None or (log.fixed_logger is None if adaptive is None else adaptive)
    level = delta / max(tried, len(policies)) / (1 if anytime else looks or 1)
    results = []
    for name, policy in policies.items():
        scorer = Scorer.of(log, model if policy.whole else None)
        lift = LiftScore(policy, rival, scorer, rewards, least, min_propensity is not None)
        result = Trial(wide, name, lift, level, anytime).run(budget, expected_lift)
        results.append(replace(result, delta=delta, looks=None if anytime else looks))
    best = max(
        results, key=lambda result: (np.nan_to_num(result.lower_bound, nan=-np.inf), result.lift)
    )
    return replace(
        best, tried=max(tried, len(results)), candidates=tuple(results) if results[1:] else ()
    )


@dataclass(frozen=True)
class Trial:
    """One candidate's pass over the log, at its share of the error rate."""

    log: Log
    name: str
    lift: LiftScore
    level: float
    anytime: bool

    def run(self, budget: float, expected_lift: float | None) -> Certificate:
        """Score the rows and read off the certificate."""
        constants = self._constants()
        sums = self._tally(constants)
        (low, high), level = self.lift.rewards, self.level * (1 - 3 * ASIDE)

        def bound(scores: Histogram, constant: float = max(constants)) -> float:
            return scores.lower(self.lift.floor(constant), level, anytime=self.anytime)

        lower = min(bound(sums.histogram(("lift", c)), c) for c in constants)
        lift = float(np.mean([sums.mean(("lift", c)) for c in constants]))
        base = sums.histogram("baseline")
        found = diagnostics(sums, self.name)
        notes = cautions(sums, self.name, found)
        if self.log.estimated:
            notes.insert(0, "The propensities are estimated, and that voids any guarantee.")
        void = self.log.estimated or impossible_weights(sums, self.name)
        result = Certificate(
            candidate=self.name,
            baseline="the logger" if self.lift.baseline is None else "the baseline",
            lift=lift * (high - low),
            lower_bound=np.nan if void else lower * (high - low),
            baseline_value=low + base.average * (high - low),
            baseline_lower_bound=low
            + base.lower(0, self.level * ASIDE, anytime=self.anytime) * (high - low),
            reward_range=(low, high),
            budget=budget,
            rows=len(self.log),
            method="betting" if self.anytime else "gaffke",
            diagnostics=found,
            notes=tuple(notes),
        )
        hoped = lift if expected_lift is None else expected_lift / (high - low)
        if result.certified or void or hoped <= 1e-12:
            return result
        rows = len(self.log) * rows_needed(sums.histogram(("lift", constants[0])), bound, hoped)
        share = result.share(budget or TRIAL_BUDGET)
        noise = np.interp(share, SHARES, sums.totals["noise"] + 1e-300) / (
            sums.totals["noise"][0] + 1e-300
        )
        return replace(
            result,
            rows_needed=round(rows),
            trial_share=share,
            rows_needed_in_trial=round(rows * noise),
        )

    def _constants(self) -> tuple[float, ...]:
        """Constant guesses at the reward.

        The best is the true mean reward, which the rows may not be used to pick. So the bound
        must hold at both ends of an interval that contains it.
        """
        lift = self.lift
        if self.anytime or lift.uses_model or not lift.can_guess:
            return (0.0,)
        sums = tally(
            self.log, lambda c: Scores(bounded={"r": lift.scaled(c[REWARD])}), by_action=False
        )
        rewards, level = sums.histogram("r"), self.level * ASIDE
        return rewards.lower(0, level), rewards.upper(1, level)

    def _tally(self, constants: tuple[float, ...]) -> Sums:
        lift, name = self.lift, self.name

        def score(chunk: Chunk) -> Scores:
            scores = Scores(bounded={("lift", c): lift.scores(chunk, c) for c in constants})
            scores.bounded["baseline"] = lift.baseline_weight(chunk) * lift.scaled(chunk[REWARD])
            terms = lift.scorer.terms(chunk, lift.candidate)
            lift.scorer.diagnose(name, terms, scores)
            scores.facts.totals["noise"] = noise_under_mixtures(
                scores.bounded["lift", constants[0]], terms.weight
            )
            return scores

        by_action = lift.candidate.whole or lift.baseline is not None
        return tally(self.log, score, centred=False, by_action=by_action)


def _reward_range(log: Log, stated: tuple[float, float] | None) -> tuple[float, float]:
    """The range, which must be known beforehand: the largest reward so far isn't the largest."""
    rewards, (lowest, highest) = log.reward_range if stated is None else stated, log.observed_range
    if rewards is None:
        raise InputError(
            f"The rewards aren't all 0 or 1 (they run from {lowest:g} to {highest:g}), so a "
            "certificate needs the lowest and highest that are possible: reward_range=(low, high), "
            "or --reward-range LOW HIGH."
        )
    low, high = map(float, rewards)
    if not (-np.inf < low <= lowest and highest <= high < np.inf and low < high):
        raise InputError(
            f"The rewards run from {lowest:g} to {highest:g}, which doesn't fit the range {low:g} to {high:g}."
        )
    return low, high


def _least_propensity(log: Log, stated: float | None) -> float:
    """The logger's smallest probability that is known beforehand, or 0."""
    if stated is not None:
        check_between("min_propensity", stated, 1e-12, log.smallest_propensity() * (1 + 1e-3))
        return stated
    return 0.0 if log.fixed_logger is None else float(log.fixed_logger[log.fixed_logger > 0].min())
