"""A checked question about a log, which can be put to all of its rows or to some of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.core.sums import Extent
from ope.data.log import Log
from ope.data.roles import COUNT, TIME
from ope.data.tally import Sums
from ope.errors import InputError, Message, Option, check_between, check_choice
from ope.evaluation import checks
from ope.evaluation.scorer import Scorer
from ope.evaluation.sequences import has_steps, whole_episodes
from ope.evaluation.stickiness import sticks_to_users
from ope.models.reward import CrossFitted, refuse_leaks
from ope.policies.builtin import Policy
from ope.policies.candidates import Probability, as_policies, as_policy, named
from ope.safety.answer import Setup, answer
from ope.safety.budget import ErrorBudget
from ope.safety.certificate import Certificate
from ope.safety.guide import guiding_model
from ope.safety.metrics import RANGE, Guardrail, Metric, measured, with_metrics
from ope.safety.scoring import BASELINE, LiftScorer

STEPS = "ope:steps"


@dataclass(frozen=True)
class Question:
    """Sums add up, so the answer for any period or segment takes no further checks or fits."""

    log: Log  # with a row for each episode, if it has them
    lifts: LiftScorer
    setup: Setup

    @classmethod
    def ask(
        cls,
        log: Log,
        candidate: Any,
        *,
        baseline: Any,
        guardrails: Sequence[Guardrail],
        margin: float,
        delta: float,
        budget: float,
        reward_model: Any,
        reward_range: tuple[float, float] | None,
        cap: float | None,
        looks: int | None,
        adaptive: bool | None,
        min_propensity: float | None,
        tried: int,
        expected_lift: float | None,
    ) -> Question:
        """Check the arguments of `ope.certify`."""
        check_between("delta", delta, 0, 0.5, ends=False)
        check_between("budget", budget, 0, 1)
        check_between("looks", 1 if looks is None else looks, 1, 1e6)
        check_between("tried", tried, 1, 1e9)
        check_choice("adaptive", adaptive, [True, False, None])
        wide, policies = _checked_policies(log, named(candidate), baseline)
        rows, metrics = with_metrics(
            wide, guardrails, margin=margin, reward_range=reward_range, cap=cap
        )
        in_episodes = has_steps(log)
        if in_episodes:
            if reward_model is not None or min_propensity is not None:
                raise InputError(
                    Option("reward_model"),
                    " and ",
                    Option("min_propensity"),
                    " can't be used on whole episodes.",
                )
            rows, policies, metrics = _by_episode(rows, policies, metrics)
        if expected_lift is not None:
            check_between("expected_lift", expected_lift, 0, metrics[0].span, ends=False)
        guess = float(reward_model) if isinstance(reward_model, Real) else None
        if guess is not None:
            check_between(
                "A guess at the mean reward", guess, metrics[0].range.low, metrics[0].range.high
            )

        rival = policies.pop(BASELINE, None)
        least = _least_propensity(log, min_propensity)
        scorer = Scorer.of(rows if in_episodes else log, None)
        lifts = LiftScorer(policies, rival, metrics, scorer, guess, least_propensity=least)
        notes: tuple[str, ...] = ()
        if reward_model is not None and guess is None:
            rows, model, notes = guiding_model(rows, reward_model, lifts)
            lifts = replace(lifts, model=model)
        shuffled = isinstance(lifts.model, CrossFitted) and TIME not in log.columns
        may_adapt = adaptive is None and not _evidently_fixed(log)
        setup = Setup(
            errors=ErrorBudget(
                delta, max(int(tried), len(policies)), None if adaptive or may_adapt else looks
            ),
            budget=budget,
            expected_lift=expected_lift,
            unit="episode" if in_episodes else "row",
            sticky=sticks_to_users(log),
            provable=not (in_episodes or shuffled or COUNT in log.columns),
            adaptive=adaptive or (None if may_adapt else False),
            faults=_faults(log, metrics[0]),
            notes=(*log.notes, *notes),
        )
        return cls(rows, lifts, setup)

    def tally(self, rows: Log | None = None) -> Sums[Any]:
        """The sums of this question's log, or of `rows` taken from it."""
        return self.lifts.tally(self.log if rows is None else rows)

    def answer(self, sums: Sums[Any], *, advise: bool = True, among: int = 1) -> Certificate:
        """The best candidate's certificate. Without `advise` it has no plan and no hints.

        `among` is the number of segments that share the error rate.
        """
        errors = replace(self.setup.errors, tried=self.setup.errors.tried * among)
        setup = replace(self.setup, errors=errors)
        results = [
            answer(sums, self.lifts, name, setup, advise=advise) for name in self.lifts.candidates
        ]
        return replace(max(results, key=_promise), candidates=tuple(results) if results[1:] else ())


def _promise(result: Certificate) -> tuple[int, float]:
    """Of candidates that ship, the best has the best bound. Of others, it is the one most worth
    pursuing: that with the largest gain, once each is discounted for its noise."""
    rank = ["unusable", "reject", "wait", "ship"].index(result.decision)
    if result.certified:
        return rank, -result.goal.worst_loss
    if result.identical:
        return rank, -np.inf
    gain, noise = result.goal.gain, np.ptp(result.interval) / 4
    return rank, gain**3 / (gain**2 + noise**2 + 1e-300) if gain > 0 else gain


def _checked_policies(
    log: Log, candidates: dict[str, Any], baseline: Any
) -> tuple[Log, dict[str, Policy]]:
    """The candidates and any baseline, and the log with room for their actions."""
    wide, policies = as_policies(log, candidates)
    given = [*candidates.values(), *([] if baseline is None else [baseline])]
    if not (log.labels or all(isinstance(policy, Probability) for policy in given)):
        raise InputError(
            "With continuous actions, a certificate needs the policy's density at each logged "
            "action: ",
            Option("probability", blank="COLUMN", python="ope.Probability(column)"),
            ".",
        )
    fitted = [(f"Policy {name!r}", policy) for name, policy in policies.items()]
    if baseline is not None:
        policies[BASELINE] = as_policy(log, baseline, "The baseline")
        fitted.append(("The baseline", policies[BASELINE]))
        wide = wide.widen(policies[BASELINE].labels)
    refuse_leaks(log, fitted)
    return wide, policies


def _by_episode(
    log: Log, policies: dict[str, Policy], metrics: list[Metric]
) -> tuple[Log, dict[str, Policy], list[Metric]]:
    """The same question with each episode as one row, since a step may affect later ones."""
    summed = [STEPS, *dict.fromkeys(metric.column for metric in metrics)]
    episodes, columns = whole_episodes(log.with_columns(pl.lit(1.0).alias(STEPS)), policies, summed)
    steps = episodes.reduce(lambda chunk: Extent.of(chunk[STEPS]), by_action=False)

    def totalled(metric: Metric) -> Metric:
        """No episode is taken to be longer than the longest seen."""
        totals = metric.range.moved(steps.low) + metric.range.moved(steps.high)
        known = metric.known_range and (totals.low, totals.high)
        return replace(measured(episodes, replace(metric, known_range=None)), known_range=known)

    return *as_policies(episodes, columns), list(map(totalled, metrics))


def _evidently_fixed(log: Log) -> bool:
    """Whether the propensities come from one rule that sees only the context."""
    rule = isinstance(log.logger, Policy) and log.logger.whole
    return rule or callable(log.logger) or log.fixed_logger is not None


def _least_propensity(log: Log, stated: float | None) -> float | None:
    if stated is None:
        return None
    smallest = log.smallest_propensity()
    check_between("min_propensity", stated, 1e-12, smallest * (1 + 1e-3))
    return min(stated, smallest)


def _faults(log: Log, goal: Metric) -> tuple[str, ...]:
    """What keeps this log from giving any candidate a guarantee."""
    faults: list[str] = list(checks.faults(log))
    if log.estimated:
        faults.append(
            "The propensities are estimated, and that voids any guarantee. Log the probability "
            "with which each action was taken."
        )
    if goal.known_range is None:
        low, high = goal.seen_range
        faults.append(
            Message(
                f"A guarantee needs to know how far {goal.name!r} could go: it has run from "
                f"{low:,g} to {high:,g}, but a rare row may be far beyond. Give its range, ",
                RANGE,
                ", or a value above which it stops counting, ",
                Option("cap", blank="X"),
                ".",
            )
        )
    return tuple(faults[:1])
