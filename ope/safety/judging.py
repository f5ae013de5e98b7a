"""From a candidate's sums to what is known of one requirement: its estimate, interval and bound.

Where `delta` goes. It is divided equally among the candidates that were tried (Bonferroni), and
then among the looks, unless the bound holds at any time. Of what is left, 0.5% bounds the
baseline's value, which a trial's loss budget is a share of, and the rest bounds the score.

The goal and each guardrail get the whole of it. A candidate ships only if all of them pass, so a
wrong "ship" needs the one that is really at fault to pass. Any one of them can reject, so for
"reject" they share a second `delta`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

from ope.core.lift import residuals, score_floor, unsupported_allowance
from ope.core.sums import Extent, Histogram, Tails
from ope.data.tally import Sums
from ope.evaluation.diagnostics import Overlap
from ope.evaluation.evidence import Evidence, LowerBound, lower
from ope.evaluation.frequencies import Arms
from ope.safety.outcome import Outcome
from ope.safety.requirements import Requirement
from ope.safety.scoring import BASELINE

BASELINE_PART = 0.005
PLAIN_PART = 0.25  # where overlap is known. For a sparse reward it wins if weights can be huge.


@dataclass(frozen=True)
class Judge:
    """One candidate on one requirement. A cost's sign is turned here, so more is always better."""

    need: Requirement
    range: Extent  # of the reward
    sums: Sums[Any]
    name: str
    largest_weight: float | None  # None if overlap is unknown; 0 to go by the log's own weights
    level: float  # this candidate's error rate, at one look
    anytime: bool
    arms: Arms | None  # in an A/B test split by user

    @property
    def key(self) -> tuple[str, Requirement]:
        return self.name, self.need

    @property
    def unit(self) -> float:
        """What turns a mean of the rows into the outcome's units."""
        return self.arms.visits if self.need.per_user and self.arms else 1

    @property
    def identical(self) -> bool:
        """Whether the two policies agree on every row."""
        difference = self.sums.facts[self.name, "difference"]
        return bool(difference.above[1] + difference.below[1] < 1e-12 * self.sums.rows)

    @property
    def plausible(self) -> Extent:
        """The rewards that a row not yet seen may well have."""
        tails: Tails = self.sums.facts[self.need]
        return tails.plausible(self.need.sign * self.need.mean, self.range)

    @cached_property
    def overlap(self) -> list[Overlap]:
        """How far the log overlaps the candidate and, unless that is the logger, the baseline."""
        names = [name for name in (self.name, BASELINE) if name in self.sums.facts]
        return [Overlap(self.sums, name, self.level) for name in names]

    @cached_property
    def estimate(self) -> float:
        """The mean score. It assumes the worst for actions that the log doesn't cover."""
        gaps = [each.estimated for each in self.overlap]
        return self.sums.mean(self.key) - self.allowance(gaps)

    @cached_property
    def bound(self) -> LowerBound:
        """The bound on the mean score that a launch rests on."""
        sums, level = self.sums, self.level * (1 - BASELINE_PART)
        stated = sums.facts[self.name].mass_by_weight is None and self.largest_weight
        # Only betting needs a control variate that was fixed beforehand.
        kind = "adjusted" if self.anytime and (*self.key, "adjusted") in sums.facts else "estimate"
        floor = self._floor(kind, [max(r.heaviest, stated or 0) for r in self.overlap], self.range)
        control = sums.facts[*self.key, kind, "control"]
        beyond = self.allowance([each.beyond for each in self.overlap], control)
        # For a cost, the heaviest weight can meet the whole range, so bolder stakes are no use.
        adjusted = self._rows(kind, floor, beyond, (stated or 1) if self.need.sign < 0 else 1)
        gap = self.allowance([each.unsupported for each in self.overlap])
        users = [replace(e, allowance=gap) for e in Evidence.of_users(sums, self.key, 1, mirror=1)]
        if self.arms:  # a user keeps one arm, so only users are a fair bet, but a row can be bad
            worst = adjusted.floor * adjusted.depth * sums.units / sums.rows
            users = [replace(e, floor=min(e.floor, e.scores.average + worst)) for e in users]
            return LowerBound([], users, level, self.anytime)
        plain = self._rows("plain", self.range.low - self.need.slope * self.range.high, 0, 1)
        part = 1 if self.largest_weight is None else PLAIN_PART * (self.need.sign > 0)
        rows = [(e, share) for e, share in [(adjusted, 1 - part), (plain, part)] if share]
        return LowerBound(rows, users, level, self.anytime)

    def allowance(self, masses: list[float], control: Extent | None = None, sign: int = 1) -> float:
        """What is taken off a score for the policies' mass on actions that the log doesn't show."""
        residual = residuals(self.range, control or Extent.of(self.need.sign * self.need.mean))
        rival = self.need.slope * sum(masses[1:])
        return unsupported_allowance(masses[0], rival, residual.moved(sign))

    def approximate(self, need: Requirement, sign: int, level: float, anytime: bool) -> float:
        """A bound on `sign` times a mean score, for any plausible row but not any possible one."""
        weights = [max(each.heaviest, each.unseen) for each in self.overlap]
        floor = None if need.per_user else self._floor("estimate", weights, self.plausible, sign)
        bound = lower(self.sums, (self.name, need), floor, level, sign=sign, anytime=anytime)
        return bound - self.allowance([r.unsupported for r in self.overlap], None, sign)

    def outcome(self, delta: float, outcomes: int, provable: bool) -> Outcome:
        """The findings in the column's own units."""
        need, sums, unit, bare = self.need, self.sums, self.unit, replace(self.need, margin=0)
        weight = sums.mean((BASELINE, need, "v")) if (BASELINE, need, "v") in sums.columns else 1
        size = need.least + sums.mean((BASELINE, need)) / (weight or 1)  # of the baseline's value
        sure = lower(sums, (BASELINE, need), 0, self.level * BASELINE_PART, anytime=self.anytime)
        sure, positive = unit * min(need.least + sure, size), need.mean >= 0
        gain = self.estimate - sums.mean(self.key) + sums.mean((self.name, bare))
        gain, worst = 0 if self.identical else gain, -self.range.span
        ends = {s: min(self.approximate(bare, s, delta / 2, False), s * gain) for s in (1, -1)}
        # Propensities that are all a little low lift the plain score, but not the estimate. So the
        # bound is never above the usual normal one.
        scores = sums.histogram(self.key)
        normal = scores.average + NormalDist().inv_cdf(self.level) * scores.standard_error
        value = min(self.bound.value, math.inf if self.arms else normal)
        proved = self.anytime or (self.largest_weight is None and sums.by_unit is None)
        losing = self.estimate < 0 and not self.identical
        return Outcome(
            name=need.name,
            lower_is_better=need.sign < 0,
            margin=need.margin,
            range=(need.range.low, need.range.high),
            baseline_value=unit * (size if positive else -size),
            lift=unit * need.sign * gain,
            interval=(unit * max(ends[need.sign], worst), -unit * max(ends[-need.sign], worst)),
            baseline_lower_bound=sure if positive else unit * need.range.low,
            baseline_upper_bound=math.inf if positive else -sure,
            bound=unit * need.sign * max(worst, min(value - need.margin * abs(size), gain)),
            exact=provable and proved and not self.arms,
            broken=losing and self.approximate(need, -1, self.level / outcomes, self.anytime) > 0,
        )

    def _floor(self, kind: str, weights: list[float], reward: Extent, sign: int = 1) -> float:
        """The least that `sign` times a score can be, for weights and rewards within these."""
        rival = (Extent(0, weights[1]) if weights[1:] else Extent(1, 1)).moved(self.need.slope)
        control, offset = (self.sums.facts[*self.key, kind, it] for it in ("control", "offset"))
        difference = Extent(-rival.high, weights[0] - rival.low).moved(sign)
        floor = score_floor(difference, residuals(reward, control))
        return float(floor + min(offset.moved(sign).low, 0))

    def _rows(self, kind: str, floor: float, allowance: float, ranges: float) -> Evidence:
        """A score's rows. Stakes can't depend on the rows, so a stake is so many `ranges`."""
        sums, stake = self.sums, -self.range.span * self.sums.heaviest_row
        scores = sums.histogram(self.key)
        if kind != "estimate":
            scores = Histogram.from_bins(sums.facts[*self.key, kind])
            scores = scores.moved(sums.heaviest_row / sums.row_weights.high)
        floor = min(floor * sums.heaviest_row, scores.mean.min(), 1e-9 * stake)
        return Evidence(scores, stake * ranges, allowance, depth=floor / stake / ranges)
