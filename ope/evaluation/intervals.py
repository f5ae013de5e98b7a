"""The default interval: finite-sample bounds on a policy's value, whichever estimator is shown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.core.sums import Extent
from ope.data.tally import Scores, Sums
from ope.estimators import Terms
from ope.evaluation.diagnostics import weight_limits

LOOKS = 5  # the error rate is shared among this many looks at a growing log


@dataclass(frozen=True)
class ValueScore:
    """direct + weight * (reward - predicted - shift) + shift, whose mean is a policy's value.

    IPS and SNIPS have no model. SNIPS and SNDR shift by their own correction, which makes this
    their first-order expansion. `origin` is taken off so that the histogram's bins are finest
    where the scores are.
    """

    policy: str
    base: str
    shift: float
    origin: float

    def add(self, terms: Terms, scores: Scores) -> None:
        """Add a chunk's scores, and the extremes that an unseen row could reach."""
        model = self.base in ("dr", "sndr")
        predicted, direct = (terms.predicted, terms.direct) if model else (np.zeros(1),) * 2
        correction = terms.weight * (terms.reward - (predicted + self.shift))
        scores.bounded[self] = correction + (direct + self.shift - self.origin)
        for sign in (1, -1):
            scores.facts[self, "predicted", sign] = Extent.of(sign * predicted)
            scores.facts[self, "direct", sign] = Extent.of(sign * direct)

    def interval(
        self,
        sums: Sums,
        value: float,
        rewards: tuple[float, float],
        unsupported: float,
        tail: float,
    ) -> tuple[float, float]:
        """The interval around `value`, the base estimator's result."""
        peaks, level = sums.facts, tail / LOOKS
        heaviest = max(peaks[self.policy].possible_weights.high, 1)
        if unsupported:  # as much as the weights leave room for
            unsupported = max(unsupported, 1 - weight_limits(sums, self.policy, heaviest, level)[0])
        normaliser = sums.mean((self.policy, "weight")) if self.base.startswith("sn") else 1.0
        if not normaliser:
            return rewards
        ends = []
        for sign, reward in ((1, rewards[0]), (-1, rewards[1])):  # an upper end is a negated lower
            scores = sums.histogram(self) if sign == 1 else -sums.histogram(self)
            predicted, direct = (peaks[self, key, sign].high for key in ("predicted", "direct"))
            shortfall = min(0.0, sign * (reward - self.shift) - predicted)
            rest = sign * (self.shift - self.origin) - peaks[self, "direct", -sign].high
            reach = scores.average - scores.lower(heaviest * shortfall + rest, level)
            # Unsupported actions were credited with the guess, and may earn the extreme instead.
            # A model's guess there never shows in a row, so it may be anywhere in the range.
            unseen = max(sign * end for end in rewards) if self.base.endswith("dr") else 0.0
            overrated = max(0.0, max(predicted, direct, unseen) + sign * (self.shift - reward))
            centre = min(sign * value, scores.average + sign * self.origin)
            end = centre - reach / min(normaliser, 1) - unsupported * overrated
            ends.append(float(np.clip(sign * end, *rewards)))
        return ends[0], ends[1]
