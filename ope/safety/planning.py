"""How many rows a certificate would take, under today's logger and in a trial."""

from __future__ import annotations

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from ope.core import Array
from ope.core.histogram import Histogram
from ope.core.sums import Mergeable
from ope.evaluation.evidence import Evidence
from ope.safety.bound import Bound

POWER = 0.85  # a plan is noisy itself, so it aims a little above four times in five
MOST_GROWTH = 1e9  # no plan is made for a log that would have to grow more than this
SHARES = np.array([0, 0.02, 0.1, 0.25, 0.5])  # of the traffic, in a trial
SAMPLE_ROWS = 8000  # of each chunk's rewarded rows are enough for a plan


@dataclass(frozen=True)
class TrialSums(Mergeable):
    """What a plan needs to know of the rows, besides their scores."""

    noise: Array  # the lift's sum of squares, had the candidate taken each of `SHARES`
    gain: Array  # the sum and the sum of squares of the weight that the candidate adds
    reward: Array  # and of the rewards

    @classmethod
    def of(cls, weight: Array, baseline_weight: Array, reward: Array) -> TrialSums:
        """A share alpha makes a row 1 + alpha (w - 1) times as likely, and divides its score."""
        gain, rewarded = weight - baseline_weight, np.flatnonzero(reward)
        step = 1 + len(rewarded) // SAMPLE_ROWS
        rows = rewarded[::step]
        likelier = 1 + np.outer(SHARES, weight[rows] - 1)
        added = np.maximum(gain, 0)
        noise = step * (1 / likelier) @ (gain[rows] * reward[rows]) ** 2
        return cls(noise, *(np.array([each.sum(), each @ each]) for each in (added, reward)))

    @property
    def reward_score(self) -> float:
        """The score of one more typical reward on the actions that the candidate favours."""
        gain, reward = (
            square / total if total else 1.0 for total, square in (self.gain, self.reward)
        )
        return float(gain * reward)

    def noise_left(self, share: float) -> float:
        """The part of the noise that a trial leaves. Precision is nearly linear in the share."""
        return (
            float(1 / np.interp(share, SHARES, self.noise[0] / self.noise))
            if self.noise[0]
            else 1.0
        )


def with_gain(bound: Bound, gain: float, reward_score: float, rows: int) -> Bound:
    """The bound, had the true gain been this. A larger gain would come as more rewards, each with
    a score of `reward_score`, and so with more noise."""

    def change(evidence: Evidence) -> Evidence:
        scores, missing = evidence.scores, gain + evidence.charge - evidence.scores.average
        if missing > 0 and reward_score > 0:
            score = np.array(
                [reward_score * scores.count.sum() / rows]
            )  # a user's is over their rows
            extra = score, score, score, missing * rows / np.array([reward_score])
            old = scores.low, scores.high, scores.mean, scores.count
            scores = Histogram(*map(np.concatenate, zip(old, extra, strict=True)))
        return _moved(evidence, scores, 1, gain + evidence.charge)

    return bound.changed(change)


def in_trial(bound: Bound, share: float, noise_left: float, *, sticky: bool) -> Bound:
    """The bound in a log where the candidate has this share, rescaled to the lift over the rest.

    Against the mixture the lift is 1 - share times as large, and the floor is the same. Of the
    users' noise, only the rows' part shrinks, unless the trial too is by user.
    """
    by_rows = bound.rows_error

    def change(evidence: Evidence) -> Evidence:
        noise = evidence.scores.standard_error
        part = 1.0 if sticky or noise <= by_rows else (by_rows / noise) ** 2
        scale = (1 - part * (1 - noise_left)) ** 0.5
        deeper = replace(evidence, floor=evidence.floor / (1 - share))
        return _moved(deeper, evidence.scores, scale, evidence.scores.average)

    return bound.changed(change)


def growth_needed(bound: Bound, gain: float, tolerated: float, power: float) -> float:
    """How many times these rows it takes, with this chance, for the bound to clear -`tolerated`."""
    factor, luck = 1.0, NormalDist().inv_cdf(power)
    for _ in range(10):  # the bound's distance shrinks as the rows, or as their square root
        grown = _grown(bound, factor)
        distance = gain - grown.value + luck * grown.standard_error
        step = float(np.clip(distance / (gain + tolerated), 0.1, 100)) ** 1.7
        factor *= step
        if abs(step - 1) < 0.03 or factor > MOST_GROWTH:
            break
    return factor


def _grown(bound: Bound, factor: float) -> Bound:
    """The bound from this many times the rows.

    A longer log has heavier users. The more of the noise that one user makes today, the more slowly
    it is taken to shrink, up to twice what it would otherwise be.
    """

    def heavier(users: Evidence) -> Evidence:
        scores, mean = users.scores, users.scores.average
        squares = (scores.mean - mean) ** 2
        largest_part = squares.max() / max(scores.count @ squares, 1e-300)
        users_part = 1 - (bound.rows_error / max(scores.standard_error, 1e-300)) ** 2
        scale = float(np.clip(factor ** (max(min(largest_part, users_part), 0) / 2), 1, 2))
        return _moved(users.deepened(scale), scores, scale, mean)

    bound = replace(bound, by_users=list(map(heavier, bound.by_users)))
    return bound.changed(lambda evidence: evidence.grown(factor))


def _moved(evidence: Evidence, scores: Histogram, scale: float, mean: float) -> Evidence:
    """Evidence with these scores, spread out by `scale` about a new mean."""
    moved = scores.moved(scale, mean - scale * scores.average)
    lowest = moved.mean.min() / evidence.depth
    return replace(evidence, scores=moved, floor=min(evidence.floor, lowest))
