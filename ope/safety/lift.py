"""The per-row score whose mean is at most the lift, and which never falls below a known floor.

Rewards are rescaled to run from 0 to 1. Whatever the log can't speak for counts against the
candidate: its own unsupported actions earn 0, and the baseline's earn 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.roles import PROPENSITY, REWARD
from ope.evaluation.scorer import Scorer
from ope.policies.builtin import Policy

# A guess at the reward removes noise, but lowers the floor by the guess times the weight. Past
# these weights it is shrunk, which brings back some noise and no bias.
CANDIDATE_WEIGHT, BASELINE_WEIGHT = 32.0, 16.0


@dataclass(frozen=True)
class LiftScore:
    """(candidate's weight - baseline's weight) * (reward - guess) + the guess's own lift.

    The guess is a reward model's, or else `typical`, a constant near the mean reward. It cancels
    on average, so a good one only removes noise; but it is used just where the logger is known
    to take the action.
    """

    candidate: Policy
    baseline: Policy | None  # None is the logger
    scorer: Scorer
    rewards: tuple[float, float]
    least: float  # no action that the logger takes is rarer than this; 0 if that isn't known
    vouched: bool  # the logger takes every action that either policy does
    heaviest: float = np.inf  # the baseline's largest possible weight, if known besides `least`

    @property
    def by_action(self) -> bool:
        """Whether both policies, and what the logger covers, are known action by action."""
        baseline = self.baseline or self.scorer.logger
        covered = self.vouched or self.scorer.logger is not None
        return covered and self.candidate.whole and baseline is not None and baseline.whole

    @property
    def can_guess(self) -> bool:
        """Whether a guess at the reward can be used."""
        return self.by_action or self.vouched

    @property
    def uses_model(self) -> bool:
        """Whether the guess is the reward model's."""
        return self.by_action and self.scorer.model is not None

    def floor(self, typical: float) -> float:
        """The lowest score that any row could get."""
        if not self.can_guess:
            return -1.0
        guess = 1.0 if self.uses_model else typical
        missed = min(self._leverage(typical), guess / max(self.least, 1e-300))
        if self.baseline is None:
            return -max(1.0, missed) - guess * self.by_action
        return -max(self._baseline_leverage, missed) - self.by_action

    def scores(self, chunk: Chunk, typical: float) -> Array:
        """The chunk's scores."""
        reward, gain = self.scaled(chunk[REWARD]), self.gain(chunk)
        if self.by_action and (typical or self.uses_model or self.baseline):
            credit = self._credit(chunk, typical)
            paid_back = chunk.logged(credit) / chunk[PROPENSITY]
            return np.asarray(gain * reward - paid_back + credit.sum(axis=1))
        if self.vouched:
            return np.asarray(gain * (reward - min(typical, self._leverage(typical) * self.least)))
        if self.baseline is None:
            return np.asarray(gain * reward)
        # Nothing limits the baseline's weight, so count the rewards that it misses instead.
        if not (self.candidate.whole and self.baseline.whole):
            return np.asarray(gain * reward + self.baseline_weight(chunk) - 1)
        moved = np.maximum(self.baseline.on(chunk) - self.candidate.on(chunk), 0).sum(axis=1)
        return np.asarray(gain * reward + np.maximum(-gain, 0) - moved)

    def gain(self, chunk: Chunk) -> Array:
        """The candidate's importance weights less the baseline's."""
        weight = self.candidate.logged(chunk) / chunk[PROPENSITY]
        return np.asarray(weight - self.baseline_weight(chunk))

    def baseline_weight(self, chunk: Chunk) -> Array:
        """The baseline's importance weights."""
        if self.baseline is None:
            return np.ones(len(chunk))
        return np.asarray(self.baseline.logged(chunk) / chunk[PROPENSITY])

    def scaled(self, rewards: Array) -> Array:
        """Rewards on the scale from 0 to 1."""
        low, high = self.rewards
        return (rewards - low) / (high - low)

    def _leverage(self, typical: float) -> float:
        """The most that a wrong guess, times its weight, may cost in one row."""
        return max(self._baseline_leverage, CANDIDATE_WEIGHT * typical)

    @property
    def _baseline_leverage(self) -> float:
        if self.baseline is None:
            return 1.0
        return min(self.heaviest, 1 / self.least) if self.least else BASELINE_WEIGHT

    def _credit(self, chunk: Chunk, typical: float) -> Array:
        """The change in each action's probability times its guess, held to the leverage."""
        baseline, model = self.baseline or self.scorer.logger, self.scorer.model
        assert baseline is not None
        change = chunk.once(self, lambda _: self.candidate.on(chunk) - baseline.on(chunk))
        logging = self.scorer.logging(chunk)
        rarest = self.least if logging is None else logging
        guess = typical if model is None else self.scaled(model.rewards(chunk)).clip(0, 1)
        credit = np.minimum(change * guess, self._leverage(typical) * rarest)
        if self.baseline is not None:
            credit = np.minimum(credit, change + self._baseline_leverage * rarest)
        return np.asarray(credit)
