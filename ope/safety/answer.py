"""From one candidate's sums to its certificate: each metric's outcome, then the plan and hints."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from ope.data.tally import Sums
from ope.errors import Message, Option
from ope.evaluation.diagnostics import (
    FEWEST_EFFECTIVE_ROWS,
    FEWEST_REWARDS,
    SMALLEST_GAP,
    Reach,
    cautions,
    diagnostics,
    too_few_rows,
    weight_faults,
)
from ope.evaluation.evidence import FEWEST_USERS
from ope.safety import amounts
from ope.safety.budget import ErrorBudget
from ope.safety.certificate import Certificate
from ope.safety.finding import TRIAL_BUDGET
from ope.safety.judging import Judge
from ope.safety.metrics import Metric
from ope.safety.outcome import Outcome
from ope.safety.planning import (
    MOST_GROWTH,
    POWER,
    SHARES,
    TrialSums,
    growth_needed,
    in_trial,
    with_gain,
)
from ope.safety.scoring import BASELINE, LiftScorer


@dataclass(frozen=True)
class Setup:
    """What is settled before any row is scored."""

    errors: ErrorBudget
    budget: float
    expected_lift: float | None
    unit: str
    sticky: bool
    provable: bool  # no floor is taken from the rows seen, and no model from later ones
    adaptive: bool | None  # None if neither the user nor the log says
    faults: tuple[str, ...]
    notes: tuple[str, ...]


def answer(
    sums: Sums[Any], lifts: LiftScorer, name: str, setup: Setup, *, advise: bool
) -> Certificate:
    """One candidate's certificate."""
    errors, found = setup.errors, diagnostics(sums, name)
    baseline_gap = diagnostics(sums, BASELINE)["unsupported"] if lifts.baseline else 0.0
    faults, notes = _concerns(sums, lifts, name, setup, found, baseline_gap)
    difference = sums.facts[name, "difference"]
    identical = max(-difference.low, difference.high) < 1e-6
    baseline_reach = lifts.reach(sums, BASELINE, errors.lift) if lifts.baseline else Reach(1, 0, 0)

    def judge(metric: Metric) -> Judge:
        # A gap in support flatters a cost, so there a hint of one is enough to allow for it.
        reach = lifts.reach(sums, name, errors.lift, wary=metric.lower_is_better)
        reaches = reach, baseline_reach
        return Judge(sums, lifts, name, metric, *reaches, setup.sticky, setup.provable, identical)

    gaps = found["unsupported"], baseline_gap
    judges = [judge(metric) for metric in lifts.metrics if metric.judged]
    goal, *guardrails = (each.outcome(errors, gaps, void=bool(faults)) for each in judges)
    for metric in lifts.metrics[len(judges) :]:
        notes.append(_without_cap(goal, judge(metric).outcome(errors, gaps, void=True)))
    result = Certificate(
        candidate=name,
        baseline="the logger" if lifts.baseline is None else "the baseline",
        goal=goal,
        guardrails=tuple(guardrails),
        faults=tuple(faults),
        notes=(*faults, *notes, *setup.notes),
        diagnostics=found,
        rows=sums.rows,
        unit=setup.unit,
        users="none" if sums.by_unit is None else "sticky" if setup.sticky else "fresh",
        delta=errors.delta,
        looks=errors.looks,
        tried=errors.tried,
        budget=setup.budget,
        identical=identical,
        expected_lift=setup.expected_lift,
    )
    if found["ess"] < FEWEST_EFFECTIVE_ROWS and result.decision in ("wait", "unusable"):
        result = replace(result, notes=(*result.notes, too_few_rows(found["ess"])))
    if not advise or result.decision != "wait" or identical:
        return result
    return replace(_planned(result, judges, errors), hints=_hints(result, judges, setup))


def _concerns(
    sums: Sums[Any],
    lifts: LiftScorer,
    name: str,
    setup: Setup,
    found: dict[str, Any],
    baseline_gap: float,
) -> tuple[list[str], list[str]]:
    """The first fault, which may explain any others, and the notes."""
    notes, faults = cautions(sums, name, found), weight_faults(sums, name)
    faults += weight_faults(sums, BASELINE, "baseline") if lifts.baseline else []
    # Both tables sum to 1, so the rows are the cause.
    if faults and setup.sticky and lifts.covers(name):
        faults = []
        notes.append(
            "Users have more rows under some actions than under others. The lift is in the mean "
            "of a row; to judge totals, give each user one row."
        )
    if baseline_gap >= SMALLEST_GAP:
        notes.append(
            f"{baseline_gap:.1%} of the baseline is on actions that the log doesn't cover."
        )
    if max(baseline_gap, found["unsupported"]) >= SMALLEST_GAP:
        notes.append("The worst is assumed for those actions, so the candidate may do better.")
    return [*setup.faults, *faults][:1], notes


def _without_cap(goal: Outcome, whole: Outcome) -> str:
    cut = 1 - goal.baseline_value / whole.baseline_value if whole.baseline_value > 0 else math.nan
    low, high = (amounts.change(whole, end) for end in whole.interval)
    return (
        f"The cap leaves out {amounts.percent(cut)} of {whole.name!r}. With none, the estimated "
        f"change is {amounts.change(whole, whole.lift)} ({low} to {high}), and has no guarantee."
    )


def _planned(result: Certificate, judges: list[Judge], errors: ErrorBudget) -> Certificate:
    """Add the rows that it would take to ship, under this logger and in a trial."""
    outcomes, found = list(result.outcomes), result.diagnostics
    thin = found["ess"] < 10 or found["rewarded_rows"] < FEWEST_REWARDS
    if judges[0].sums.units < FEWEST_USERS:
        return result
    if found["unsupported"] > 0.01 or (thin and result.expected_lift is None):
        return result  # the lift may be where no row can show it, or the estimate is a row or two
    pending = [place for place, outcome in enumerate(outcomes) if outcome.status == "open"]
    power = POWER ** (1 / len(pending))  # all of them must pass
    # A trial replaces the logger, so it says nothing new of another baseline.
    share = 0.0 if judges[0].lifts.baseline else result.share(result.budget or TRIAL_BUDGET)
    goal_sums: TrialSums = judges[0].sums.facts[result.candidate, judges[0].metric]
    share = min(share, float(SHARES[goal_sums.noise.argmin()]))
    growths = []
    for place in pending:
        judge, outcome = judges[place], outcomes[place]
        hoped = result.expected_lift if place == 0 and result.expected_lift else outcome.gain
        gain, tolerated = hoped / judge.metric.span, outcome.allowance / judge.metric.span
        if gain + tolerated <= 1e-12:
            continue
        sums: TrialSums = judge.sums.facts[result.candidate, judge.metric]
        bound = with_gain(
            judge.guaranteed(errors), gain, sums.reward_score * judge.metric.sign, result.rows
        )
        bounds = [bound, in_trial(bound, share, sums.noise_left(share), sticky=judge.sticky)]
        growth = [growth_needed(each, gain, tolerated, power) for each in bounds[: 1 + (share > 0)]]
        if growth[0] < MOST_GROWTH:
            outcomes[place] = replace(
                outcome, rows_needed=math.ceil(result.rows * max(growth[0], 1.1))
            )
            growths.append(growth)
    result = replace(result, goal=outcomes[0], guardrails=tuple(outcomes[1:]))
    if len(growths) < len(pending):
        return result
    result = replace(result, rows_needed=max(outcome.rows_needed or 0 for outcome in outcomes))
    if not share:
        return result
    # A trial starts a new log, in which what has passed already must pass again.
    growth_in_trial = max(*(growth[-1] for growth in growths), len(pending) < len(outcomes))
    return replace(
        result, trial_share=share, rows_needed_in_trial=math.ceil(result.rows * growth_in_trial)
    )


def _hints(result: Certificate, judges: list[Judge], setup: Setup) -> tuple[str, ...]:
    """What the user may know, and the log can't show, that would settle a promising result."""
    if result.diagnostics["ess"] < FEWEST_EFFECTIVE_ROWS:
        return ()
    hints = []
    once = replace(setup.errors, looks=1)

    def passes_once(judge: Judge, outcome: Outcome) -> bool:
        return -judge.guaranteed(once).value * judge.metric.span < outcome.tolerated(outcome.margin)

    if (
        setup.errors.anytime
        and not setup.adaptive
        and all(map(passes_once, judges, result.outcomes))
    ):
        fixed = (" and ", Option("adaptive", False)) if setup.adaptive is None else ()
        hints.append(
            Message(
                "The bound allows for asking again and again. If you chose beforehand to decide "
                "once, on these rows",
                ", and the logger didn't learn as it ran" if fixed else "",
                ", it would ship: ",
                Option("looks", 1),
                *fixed,
                ".",
            )
        )
    lifts = judges[0].lifts
    if (
        result.goal.gain > 0
        and lifts.baseline
        and lifts.scorer.schema.labels
        and not lifts.covers(result.candidate)
    ):
        hints.append(
            Message(
                "If the logger could always take any action that the policies do, its least "
                "probability may narrow the bound: ",
                Option("min_propensity", blank="X"),
                ".",
            )
        )
    return tuple(hints)
