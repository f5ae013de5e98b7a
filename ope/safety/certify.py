"""`certify`: is the candidate better than the baseline, at a stated error rate?"""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import AVAILABLE, REWARD, TIME
from ope.data.sampling import fold_of
from ope.data.tally import Scores, tally
from ope.errors import InputError, check_between, check_choice
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS
from ope.evaluation.scorer import Scorer
from ope.evaluation.sequences import has_steps, whole_episodes
from ope.models.reward import CrossFitted, as_model, fit_reward_model, needs_fitting, refuse_leaks
from ope.policies.builtin import Fixed, Policy, Uniform
from ope.policies.candidates import Probability, as_policies, as_policy, named
from ope.safety.certificate import Certificate
from ope.safety.lift import LiftScore
from ope.safety.trial import ASIDE, BASELINE, Trial

LOOKS = 4  # each further look that is covered costs rows; `looks=None` covers any number
MODEL_FOLDS = 4  # a reward model that comes unfitted takes one row in this many
GRID = np.sin(np.linspace(0, np.pi / 2, 33)) ** 2  # typical rewards, finest near 0 and 1
UNKNOWN_TYPICAL = 0.125  # sets a model's leverage when the mean reward may not be consulted
UNUSED = (
    "The reward model wasn't used: that takes the probability of every action, under the logger "
    "and both policies."
)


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
        reward_model: Narrows the bound. An unfitted one takes a quarter of the log. A number is
            a guess at the mean reward, made before seeing the log.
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
    check_between("looks (or None, for any number)", LOOKS if looks is None else looks, 1, 1e6)
    check_between("tried", tried, 1, 1e9)
    check_choice("adaptive", adaptive, [True, False, None])
    given = named(candidate)
    rows, policies = as_policies(log, given)
    _check_densities(log, [*given.values(), *([] if baseline is None else [baseline])])
    rewards, least = _reward_range(log, reward_range), _least_propensity(log, min_propensity)
    rival = None if baseline is None else as_policy(log, baseline, "The baseline")
    rows = rows.widen(rival.labels if rival else ())
    refuse_leaks(
        log, [*((f"Policy {n!r}", p) for n, p in policies.items()), ("The baseline", rival)]
    )
    assumed = adaptive is None and not _evidently_fixed(log)
    if has_steps(log):
        if reward_model is not None or min_propensity is not None:
            raise InputError("On whole episodes, reward_model= and min_propensity= can't be used.")
        log, policies, rival = _by_episode(replace(rows, stated_range=rewards), policies, rival)
        rows, rewards, least = log, log.stated_range or rewards, 0.0
    if expected_lift is not None:
        span = rewards[1] - rewards[0]
        check_between("expected_lift, in reward per row,", expected_lift, 0, span, ends=False)
    scorer, heaviest = Scorer.of(log, None), _heaviest(rows, rival)
    rival = None if heaviest < 1 + 1e-4 else rival  # it is the logger
    lifts = {
        name: LiftScore(policy, rival, scorer, rewards, least, min_propensity is not None, heaviest)
        for name, policy in policies.items()
    }

    adaptive = adaptive or assumed
    betting, typical = adaptive or looks is None, None
    any_looks = betting
    if isinstance(reward_model, Real):
        check_between("A guess at the mean reward", reward_model, *rewards)
        typical = (float(reward_model) - rewards[0]) / (rewards[1] - rewards[0])
    elif reward_model is not None and any(lift.by_action for lift in lifts.values()):
        if needs_fitting(reward_model):
            rows, reward_model = _fit_on_a_part(rows, reward_model, adaptive, looks)
            any_looks = False  # the next look would fit another model
        model = as_model(log, reward_model)
        if isinstance(model, CrossFitted):
            raise InputError(
                "A certificate needs a model fitted on other rows, or an unfitted one."
            )
        refuse_leaks(rows, [("The reward model", model)])
        rows, scorer = rows.widen(model.labels), replace(scorer, model=model)
        lifts = {n: replace(s, scorer=scorer) if s.by_action else s for n, s in lifts.items()}

    looks, tried = None if any_looks else looks, max(int(tried), len(lifts))
    level = delta / tried / (looks or 1)
    likely: tuple[float, ...] = (0.0,)
    if typical is not None:
        likely = (typical,)
    elif not adaptive and any(lift.can_guess for lift in lifts.values()):
        likely = _typical_rewards(rows, rewards, level * ASIDE, betting)
    results, mean = [], (rows.mean_reward - rewards[0]) / (rewards[1] - rewards[0])
    for name, lift in lifts.items():
        guesses = (UNKNOWN_TYPICAL,) if adaptive and lift.uses_model else likely
        trial = Trial(rows, name, lift, guesses if lift.can_guess else (0.0,), level, betting, mean)
        result = trial.run(budget, expected_lift)
        used = lift.uses_model if typical is None else lift.can_guess or not typical
        if reward_model is not None and not used:
            result = replace(result, notes=(*result.notes, UNUSED))
        hints = _hints(result, lift, assumed and not looks)
        results.append(replace(result, delta=delta, looks=looks, hints=hints))
    best = max(results, key=lambda one: (np.nan_to_num(one.lower_bound, nan=-np.inf), one.lift))
    return replace(best, tried=tried, candidates=tuple(results) if results[1:] else ())


def _by_episode(
    log: Log, policies: dict[str, Policy], rival: Policy | None
) -> tuple[Log, dict[str, Policy], Policy | None]:
    """The same question with each episode as one row, since a step may affect later ones."""
    log, columns = whole_episodes(log, policies | ({BASELINE: rival} if rival else {}))
    log, policies = as_policies(log, columns)
    return log, policies, policies.pop(BASELINE, None)


def _check_densities(log: Log, policies: list[Any]) -> None:
    """Refuse a column of bids, which would be mistaken for densities."""
    if not (log.labels or all(isinstance(policy, Probability) for policy in policies)):
        raise InputError(
            "With continuous actions, a certificate needs the policy's density at each logged "
            "action: ope.Probability(column)."
        )


def _evidently_fixed(log: Log) -> bool:
    """Whether the propensities come from one rule that sees only the context."""
    rule = isinstance(log.logger, Policy) and log.logger.whole
    return rule or callable(log.logger) or log.fixed_logger is not None


def _reward_range(log: Log, stated: tuple[float, float] | None) -> tuple[float, float]:
    """The range, which must be known beforehand: the largest reward so far isn't the largest."""
    rewards, (lowest, highest) = log.reward_range if stated is None else stated, log.observed_range
    if rewards is None:
        raise InputError(
            f"The rewards aren't all 0 or 1 (they run from {lowest:g} to {highest:g}), so a "
            "certificate needs the lowest and highest that are possible: reward_range=(low, high)."
        )
    if np.shape(rewards) != (2,) or not all(
        isinstance(e, Real) and np.isfinite(e) for e in rewards
    ):
        raise InputError(f"reward_range must be two finite numbers, low and high, not {rewards!r}.")
    low, high = map(float, rewards)
    if not (low <= lowest and highest <= high and low < high):
        raise InputError(
            f"The rewards run from {lowest:g} to {highest:g}, which doesn't fit the range "
            f"{low:g} to {high:g}."
        )
    return low, high


def _least_propensity(log: Log, stated: float | None) -> float:
    """The logger's smallest probability that is known beforehand, or 0."""
    if stated is not None:
        smallest = log.smallest_propensity()
        check_between("min_propensity", stated, 1e-12, smallest * (1 + 1e-3))
        return min(stated, smallest)
    return 0.0 if log.fixed_logger is None else float(log.fixed_logger[log.fixed_logger > 0].min())


def _heaviest(log: Log, policy: Policy | None) -> float:
    """A policy's largest possible weight, if neither it nor the logger looks at the context."""
    fixed = log.fixed_logger
    if fixed is None or type(policy) not in (Fixed, Uniform) or AVAILABLE in log.columns:
        return np.inf
    assert policy is not None
    row = policy.on(Chunk(pl.DataFrame(), log.labels + log.schema.extra_labels, len(log.labels)))[0]
    return float((row / np.maximum(np.pad(fixed, (0, len(log.schema.extra_labels))), 1e-300)).max())


def _fit_on_a_part(log: Log, model: Any, adaptive: bool, looks: int | None) -> tuple[Log, Any]:
    """The rows that are left, and the model. A file may be sorted by anything, so its first rows
    are taken only if a time column says that they came first."""
    if looks is None:
        raise InputError("With looks=None the reward model must be fitted once, on other rows.")
    if adaptive and TIME in log.columns:
        part, rest = log.split(1 / MODEL_FOLDS)
    else:
        chosen = fold_of(log.schema, MODEL_FOLDS) == 0
        part, rest = log.where(chosen), log.where(~chosen)
    if not (len(part) and len(rest)):
        raise InputError("The log is too small to set rows aside for a reward model.")
    return rest, fit_reward_model(part, model)


def _typical_rewards(
    log: Log, rewards: tuple[float, float], level: float, anytime: bool
) -> tuple[float, ...]:
    """Every point of the grid that could be the nearest to the true mean reward.

    That point is a fair guess, since no row picks it. It isn't known, so the bound must hold at
    each of these (Berger and Boos's way with a nuisance parameter).
    """
    low, high = rewards

    def score(chunk: Chunk) -> Scores:
        return Scores(None, bounded={"reward": (chunk[REWARD] - low) / (high - low)})

    scaled = tally(log, score, by_action=False).histogram("reward")
    ends = scaled.lower(0, level, anytime=anytime), scaled.upper(1, level, anytime=anytime)
    first, last = (abs(GRID - end).argmin() for end in ends)
    return tuple(GRID[first : last + 1].tolist())


def _hints(result: Certificate, lift: LiftScore, assumed_adaptive: bool) -> tuple[str, ...]:
    """What the user may know, and the log can't show, that would narrow a promising bound."""
    if result.certified or not result.lift > 0 or np.isnan(result.lower_bound):
        return ()
    if result.diagnostics["ess"] < FEWEST_EFFECTIVE_ROWS:
        return ()
    hints = []
    if assumed_adaptive:
        hints.append("If the logger didn't learn as it ran, adaptive=False narrows the bound.")
    low, high = lift.rewards
    worthwhile = lift.baseline is not None or (result.baseline_value - low) / (high - low) > 0.15
    if (
        worthwhile
        and lift.scorer.schema.labels
        and not (lift.can_guess or result.diagnostics["unsupported"])
    ):
        hints.append(
            "If the logger could always take any action that the policies do, its least "
            "probability (min_propensity=) may narrow the bound."
        )
    return tuple(hints)
