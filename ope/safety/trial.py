"""One candidate's pass over the log, and the certificate that is read off its sums."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ope.core.bounds import Histogram
from ope.core.sums import Extent
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import REWARD
from ope.data.tally import Scores, Sums, tally
from ope.evaluation.diagnostics import cautions, diagnostics, impossible_weights
from ope.safety.certificate import Certificate
from ope.safety.lift import LiftScore
from ope.safety.planning import (
    MOST_GROWTH,
    TRIAL_BUDGET,
    best_trial,
    growth_needed,
    noise_under_mixtures,
    with_rewards,
)

ASIDE = 0.005  # the share of the error rate for each of three bounds that the main one leans on
BASELINE = "ope:baseline"


@dataclass(frozen=True)
class Trial:
    """A candidate, and its share of the error rate."""

    log: Log
    name: str
    lift: LiftScore
    typical: tuple[float, ...]  # the bound must hold for each of these guesses at the mean reward
    level: float
    betting: bool
    mean_reward: float  # on the scale from 0 to 1

    def run(self, budget: float, expected_lift: float | None) -> Certificate:
        """Score the rows and read off the certificate."""
        by_action = self.lift.candidate.whole or self.lift.baseline is not None
        by_action = by_action or self.lift.scorer.logger is not None
        sums = tally(self.log, self._score, by_action=by_action)
        low, high = self.lift.rewards
        lower = min(
            self._bound(sums.histogram(("lift", c), centred=False), c) for c in self.typical
        )
        if self._unconfirmed:
            centred = sums.histogram("centred", centred=False)
            lower = min(
                lower, centred.average - 1.645 * centred.deviation / centred.count.sum() ** 0.5
            )
        # Without a guess, the score that has a floor can be far noisier than the plain estimate.
        lift = sums.mean(("lift", self._middle) if self.lift.can_guess else "plain")
        identical = sums.facts["ope:difference"].high < 1e-6
        base = sums.histogram(BASELINE, centred=False)
        least_base = base.lower(0, self.level * ASIDE, anytime=self.betting)
        found, faults = diagnostics(sums, self.name), self._faults(sums)
        void = bool(faults) or impossible_weights(sums, self.name)
        result = Certificate(
            candidate=self.name,
            baseline="the logger" if self.lift.baseline is None else "the baseline",
            lift=0.0 if identical else max(lift, lower) * (high - low),
            lower_bound=np.nan if void else (min(lower, 0) if identical else lower) * (high - low),
            baseline_value=low + base.average * (high - low),
            baseline_lower_bound=np.nan if faults else low + least_base * (high - low),
            reward_range=(low, high),
            budget=budget,
            rows=len(self.log),
            method="betting" if self.betting else "gaffke",
            diagnostics=found,
            notes=(*faults, *cautions(sums, self.name, found), *self._notes(sums, found)),
            expected_lift=expected_lift,
            identical=bool(identical),
        )
        return result if result.certified or void or identical else self._plan(result, sums)

    @property
    def _middle(self) -> float:
        return self.typical[len(self.typical) // 2]

    @property
    def _unconfirmed(self) -> bool:
        """Whether nothing shows that the propensities add up to 1.

        Rounded down, they would lift every candidate. That cancels about the mean reward, so the
        bound is also held under a normal bound on the lift of centred rewards.
        """
        return (
            self.lift.baseline is None
            and self.lift.scorer.logger is None
            and not self.lift.can_guess
        )

    def _bound(self, scores: Histogram, typical: float) -> float:
        level = self.level * (1 - 3 * ASIDE)
        return scores.lower(self.lift.floor(typical), level, anytime=self.betting)

    def _score(self, chunk: Chunk) -> Scores:
        lift, scorer = self.lift, self.lift.scorer
        scorer.logging(chunk)  # checks a logger that was given against the propensities
        reward, gain = lift.scaled(chunk[REWARD]), lift.gain(chunk)
        scores: Scores[dict[str, Any]] = Scores({}, {"plain": gain * reward})
        scores.bounded.update({("lift", c): lift.scores(chunk, c) for c in self.typical})
        if self._unconfirmed:
            scores.bounded["centred"] = gain * (reward - self.mean_reward)
        scores.bounded[BASELINE] = lift.baseline_weight(chunk) * reward
        terms = scorer.terms(chunk, lift.candidate)
        scores.facts[self.name] = scorer.diagnose(self.name, terms)
        scores.bounded[self.name, "weight"] = terms.weight
        if lift.baseline is not None:
            rival = scorer.terms(chunk, lift.baseline)
            scores.facts[BASELINE] = scorer.diagnose(BASELINE, rival)
            scores.bounded[BASELINE, "weight"] = rival.weight
        noise = noise_under_mixtures(scores.bounded["lift", self._middle], terms.weight)
        scores.facts["ope:noise"], scores.facts["ope:difference"] = noise, Extent.of(abs(gain))
        gained = np.maximum(gain, 0)
        scores.facts["ope:gained"] = np.array([gained.sum(), gained @ gained])
        return scores

    def _faults(self, sums: Sums) -> list[str]:
        """What voids the guarantee for any candidate."""
        faults = []
        if self.log.estimated:
            faults.append("The propensities are estimated, and that voids any guarantee.")
        if self.lift.baseline is not None and impossible_weights(sums, BASELINE):
            faults.append(
                f"The baseline's weights average {sums.mean((BASELINE, 'weight')):.3g}, not 1: "
                "the propensities or its probabilities are wrong."
            )
        return faults

    def _notes(self, sums: Sums, found: dict[str, Any]) -> list[str]:
        """Why the result may be lower than the reader expects."""
        notes = []
        gap = 0.0 if self.lift.baseline is None else diagnostics(sums, BASELINE)["unsupported"]
        if gap >= 0.0005:
            notes.append(f"{gap:.1%} of the baseline is on actions that the log doesn't cover.")
        if max(gap, found["unsupported"]) >= 0.0005:
            notes.append("The worst is assumed for those actions, so the true lift may be higher.")
        return notes

    def _plan(self, result: Certificate, sums: Sums) -> Certificate:
        """Add the rows that a certificate would take, under this logger and in a trial."""
        scores, (low, high) = (
            sums.histogram(("lift", self._middle), centred=False),
            result.reward_range,
        )
        hoped = min(scores.average, result.lift / (high - low))
        if result.expected_lift is not None:
            if result.diagnostics["unsupported"] > 0.01:  # the lift may be where no row can show it
                return result
            hoped = result.expected_lift / (high - low)
        elif result.diagnostics["ess"] < 10:  # the estimate is a row or two
            return result
        if hoped <= 1e-12:
            return result
        noise, (gained, squares) = sums.facts["ope:noise"], sums.facts["ope:gained"]
        if hoped > scores.average and gained:
            # A larger lift would come as more rewards on the candidate's actions, and their noise.
            gain = np.array([squares / gained])
            missing = (hoped - scores.average) / gain[0]
            scores = with_rewards(scores, gain[0], missing * scores.count.sum())
            noise = noise + missing * len(self.log) * noise_under_mixtures(gain, gain + 1)
        growth = growth_needed(scores, lambda grown: self._bound(grown, self._middle), hoped)
        if growth > MOST_GROWTH:
            return result
        rows = len(self.log) * growth
        result = replace(result, rows_needed=int(np.ceil(rows)))
        if self.lift.baseline is not None:  # a trial would replace the logger, not the baseline
            return result
        share, left = best_trial(noise, result.share(result.budget or TRIAL_BUDGET))
        return replace(result, trial_share=share, rows_needed_in_trial=int(np.ceil(rows * left)))
