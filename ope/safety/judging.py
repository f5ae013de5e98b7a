"""From a candidate's sums to what is known of one metric: its estimate, interval and bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ope.core.lift import PLAIN_FLOOR, guided_floor, unseen_cost
from ope.core.sums import Extent, Tails
from ope.data.tally import Sums
from ope.evaluation.diagnostics import Reach
from ope.evaluation.evidence import Evidence, lower
from ope.safety.bound import Bound
from ope.safety.budget import ErrorBudget
from ope.safety.metrics import Metric
from ope.safety.outcome import Cause, Outcome
from ope.safety.scoring import BASELINE, LiftScorer, ModelExtremes, Score

POSSIBLE = Extent(0, 1)


@dataclass(frozen=True)
class Judge:
    """One candidate on one metric. Everything here is on the metric's scale from 0 to 1.

    A `sign` of 1 asks for a lower bound on the lift, and -1 for one on minus the lift.
    """

    sums: Sums[Any]
    lifts: LiftScorer
    name: str
    metric: Metric
    reach: Reach  # the candidate's
    baseline_reach: Reach
    sticky: bool  # actions stick to users, so no bound on rows is exact
    provable: bool  # as in `Setup`
    identical: bool  # the two policies agree on every row

    def outcome(self, budget: ErrorBudget, gaps: tuple[float, float], *, void: bool) -> Outcome:
        """The findings in the metric's own units. A `void` log gets estimates, but no bounds.

        The estimate assumes the worst for the two policies' `gaps` in support.
        """
        metric, sign, key = self.metric, self.metric.sign, (BASELINE, self.metric)
        low, span = metric.range.low, metric.span
        gaining, losing = gaps[::sign]
        gain = sign * self.sums.mean(self._key(self._steadiest))
        gain -= unseen_cost(gaining, losing, self._guess(self._steadiest))
        ends = [side * max(self.approximate(side, budget.delta / 2), -1) for side in (1, -1)]
        outcome = Outcome(
            name=metric.name,
            lower_is_better=metric.lower_is_better,
            margin=metric.margin,
            range=(low, metric.range.high),
            baseline_value=low + span * self.sums.mean(key),
            baseline_lower_bound=math.nan,
            lift=0.0 if self.identical else sign * span * gain,
            interval=(span * min(ends[0], sign * gain), span * max(ends[1], sign * gain)),
            bound=math.nan,
            exact=False,
            broken=False,
        )
        if void:
            return outcome
        bound = self.guaranteed(budget)
        baseline = self._baseline_bounds(budget).moved(span, low)
        # A bound above the estimate would be valid, but it would only confuse.
        least_gain = max(-1, min(bound.value, 0 if self.identical else gain))
        outcome = replace(
            outcome,
            baseline_lower_bound=baseline.low,
            baseline_upper_bound=baseline.high,
            bound=sign * span * least_gain,
            exact=self._is_exact(budget),
        )
        if outcome.status == "passed":
            return outcome
        tolerated = outcome.allowance / span
        level = budget.rejection(len(self.lifts.metrics))
        if -gain > tolerated and self.approximate(-sign, level, anytime=budget.anytime) > tolerated:
            return replace(outcome, broken=not self.identical)
        return replace(outcome, cause=self._cause(bound, gain))

    def guaranteed(self, budget: ErrorBudget) -> Bound:
        """The bound on the gain that a launch rests on."""
        sign, covered = self.metric.sign, self.lifts.covers(self.name)
        plain = sign == 1 and not self.sticky
        model = self.lifts.models(self.name, self.metric)
        plain_level, guided_level, model_level = budget.by_score(
            plain=plain, guided=covered, model=model
        )
        # Only betting needs a guess that was fixed beforehand.
        fixed = covered and budget.anytime and not self.sticky
        levels = {
            Score.GUESSED if fixed else Score.CENTRED: guided_level,
            Score.MODELLED: model_level,
        }
        by_rows = [(self._guided(kind, sign), level) for kind, level in levels.items() if level]
        if plain:
            by_rows.append(
                (Evidence.of_rows(self.sums, self._key(Score.PLAIN), PLAIN_FLOOR), plain_level)
            )
        # Propensities that are all rounded down lift every candidate, but not about the mean.
        unrounded = [] if covered else [self._plausible(sign)]
        # A launch allows for a worse user than an interval does.
        by_users = self._by_users(sign, mirror=1)
        return Bound(by_rows, by_users, unrounded, budget.lift, budget.anytime)

    def approximate(self, sign: int, level: float, *, anytime: bool = False) -> float:
        """A bound that allows for any plausible row, though not for every possible one."""
        both = [self._plausible(sign), *self._by_users(sign)]
        return min(evidence.lower(level, anytime=anytime) for evidence in both)

    def _baseline_bounds(self, budget: ErrorBudget) -> Extent:
        """Margins are shares of the baseline's size, so a negative one needs an upper bound."""
        bound = partial(lower, self.sums, (BASELINE, self.metric), anytime=budget.anytime)
        if self.metric.range.low >= 0:
            return Extent(bound(0, budget.baseline), math.inf)
        level, reach = budget.baseline / 2, self.baseline_reach
        return Extent(bound(0, level), reach.beyond - bound(-reach.heaviest, level, sign=-1))

    def _is_exact(self, budget: ErrorBudget) -> bool:
        """Whether a proof covers the bound on the logged requests."""
        covered, plain = self.lifts.covers(self.name), not self.metric.lower_is_better
        if self.sticky or not self.provable or self.metric.known_range is None:
            return False
        if budget.anytime:
            return covered or plain
        return plain and not covered and self.sums.by_unit is None

    def _cause(self, bound: Bound, gain: float) -> Cause | None:
        """What sets the bound's distance from the estimate, if it isn't just the rows' noise."""
        sign, rows = self.metric.sign, self._plausible(self.metric.sign)
        usual = (3.3 if bound.anytime else 2) * rows.scores.standard_error
        by_rows = max((each for each, _ in bound.by_rows), key=lambda each: each.normal_lower(0.05))
        if max(self._gap_cost(sign), by_rows.charge) > usual / 2 > 0:
            return Cause.UNSUPPORTED
        if self.identical or gain - bound.value < 1.5 * usual:
            return None
        for users in bound.by_users:
            pull = abs(users.scores.mean - users.scores.average).max() / self.sums.units
            if bound.value < bound.on_rows and pull > users.scores.standard_error / 2:
                return Cause.ONE_USER
        if gain - bound.on_rows < 1.5 * usual:
            return None
        if by_rows.scores.standard_error > 1.5 * rows.scores.standard_error and self.lifts.baseline:
            return Cause.BASELINE
        if self._plausible_rewards.high - self._plausible_rewards.low < 0.5:
            return Cause.RANGE
        return Cause.OVERLAP if self.reach.heaviest**2 > self.sums.rows / 10 else None

    @property
    def _plausible_rewards(self) -> Extent:
        tails: Tails = self.sums.facts[self.metric]
        return tails.plausible(float(self.metric.scaled(self.metric.mean)), POSSIBLE)

    def _guided(self, kind: Score, sign: int) -> Evidence:
        """A guided score's rows. Its floor is that of the heaviest weights in the log, and
        any heavier action counts for the worst."""
        gaining, losing = (self.reach, self.baseline_reach)[::sign]
        guess = self._guess(kind)
        gaining_weight, losing_weight = (max(r.heaviest, r.possible) for r in (gaining, losing))
        floor = guided_floor(gaining_weight, losing_weight, guess, POSSIBLE)
        floor += self._guessed_lift(kind, sign)
        charge = unseen_cost(gaining.beyond, losing.beyond, guess)
        rows = Evidence.of_rows(self.sums, self._key(kind), floor, sign=sign, charge=charge)
        # Stakes can't depend on the rows, so they are measured by the plain score's floor.
        return replace(rows, floor=PLAIN_FLOOR, depth=max(1, rows.floor / PLAIN_FLOOR))

    def _plausible(self, sign: int) -> Evidence:
        kind = self._steadiest
        weights = (r.plausible_weight(self.sums.rows) for r in (self.reach, self.baseline_reach))
        gaining, losing = list(weights)[::sign]
        floor = guided_floor(gaining, losing, self._guess(kind), self._plausible_rewards)
        return Evidence.of_rows(
            self.sums, self._key(kind), floor, sign=sign, charge=self._gap_cost(sign)
        )

    def _by_users(self, sign: int, mirror: float = 0.5) -> list[Evidence]:
        key = self._key(self._steadiest)
        return Evidence.of_users(
            self.sums, key, sign=sign, charge=self._gap_cost(sign), mirror=mirror
        )

    def _gap_cost(self, sign: int) -> float:
        gaining, losing = (self.reach, self.baseline_reach)[::sign]
        return unseen_cost(gaining.unsupported, losing.unsupported, self._guess(self._steadiest))

    @cached_property
    def _steadiest(self) -> Score:
        """The score behind the estimate: the model's, if it is less noisy and support is full."""
        gap = self.reach.unsupported + self.baseline_reach.unsupported
        if gap or not self.lifts.models(self.name, self.metric):
            return Score.CENTRED
        kinds = [Score.CENTRED, Score.MODELLED]
        return min(kinds, key=lambda kind: self.sums.histogram(self._key(kind)).standard_error)

    def _guess(self, kind: Score) -> Extent:
        if kind is Score.MODELLED:
            return self._model.guess
        if kind is Score.GUESSED:
            return Extent.of(self.lifts.fixed_guess(self.metric))
        return Extent.of(self.metric.scaled(self.metric.mean))

    def _guessed_lift(self, kind: Score, sign: int) -> float:
        return min(self._model.guessed_lift.moved(sign).low, 0) if kind is Score.MODELLED else 0.0

    @property
    def _model(self) -> ModelExtremes:
        found: ModelExtremes = self.sums.facts[self.name, Score.MODELLED]
        return found

    def _key(self, kind: Score) -> tuple[str, Metric, Score]:
        return self.name, self.metric, kind
