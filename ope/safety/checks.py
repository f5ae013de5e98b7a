"""Signs in a log that a bound answers the wrong question.

Each check has a score whose mean is zero in a sound log. A candidate that has passed is held back
only if that mean is clearly off, and if its gain doesn't survive the correction.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ope.core.lift import carryover_scores
from ope.errors import Option
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, FEWEST_REWARDS
from ope.evaluation.evidence import z_score
from ope.safety.advice import ASK_OVERLAP, ask, ask_range, together
from ope.safety.certificate import Certificate
from ope.safety.judging import Judge
from ope.safety.outcome import Outcome, digits, percent

ONE_SIDED, TWO_SIDED = 2.326, 2.576  # standard errors that chance passes in 1 log of 100
LATER_ROWS = 5  # over which an action's carryover is added up
VOID: Any = {"bound": math.nan, "baseline_lower_bound": math.nan, "exact": False, "broken": False}


def checked(result: Certificate, judges: Sequence[Judge]) -> Certificate:
    """The certificate, less whatever the log can't support."""
    pairs, found = list(zip(judges, result.outcomes, strict=True)), result.diagnostics
    asked: list[str] = [ask_range(judge.need) for judge in judges if not judge.need.known]
    if asked and not (result.faults or any(o.broken and j.need.known for j, o in pairs)):
        # Ask now for all that may be wanted later.
        asked += [text for judge in judges for text in _rounding(judge, judge.estimate / 10)]
        noisy = (j.bound.errors[0] > 1.2 * j.sums.histogram(j.key).standard_error for j in judges)
        if judges[0].largest_weight is None and result.unit != "request" and any(noisy):
            asked.append(ASK_OVERLAP)
        result = replace(result, faults=(together(asked),))
    if result.certified:
        holds = [*_sample_ratio(judges[0]), *(hold for pair in pairs for hold in _holds(*pair))]
        result = replace(result, holds=tuple(holds))
    outcomes = [replace(o, **VOID) if result.faults or not j.need.known else o for j, o in pairs]
    thin = found["rewarded_rows"] < FEWEST_REWARDS or found["ess"] < FEWEST_EFFECTIVE_ROWS
    unclear = found["unsupported"] > 0.5 or (thin and result.decision != "reject")
    if unclear and not result.certified:
        outcomes = [replace(o, lift=math.nan, interval=(math.nan, math.nan)) for o in outcomes]
    notes = [_without_cap(*pair) for pair in pairs if pair[0].need.uncapped and not result.holds]
    notes = [*result.faults, *result.holds, *result.notes, *notes]
    return replace(result, goal=outcomes[0], guardrails=tuple(outcomes[1:]), notes=tuple(notes))


def both_ways(by_row: Certificate, by_user: Certificate) -> Certificate:
    """The certificate by row, held back if that by user would decide otherwise."""
    pairs = list(zip(by_row.outcomes, by_user.outcomes, strict=True))
    row, user = max(pairs, key=lambda pair: pair[0].status != pair[1].status)
    note = f"Users have more rows in one arm than in the other, so the change in {row.name!r} is "
    note += f"{row.written(row.lift)} for each row but {user.written(user.lift)} for each user."
    if not by_row.faults and by_row.decision != by_user.decision:
        note = ask(f"{note} Say which is meant", Option("per", "row"), Option("per", "user"))
        by_row = replace(by_row, holds=(note, *by_row.holds))
    return replace(by_row, notes=(*by_row.notes, note))


def _sample_ratio(judge: Judge) -> Iterator[str]:
    """Weights that don't average 1, by enough to explain the gain."""
    excess, z = judge.sums.mean((judge.name, "ratio")), z_score(judge.sums, (judge.name, "ratio"))
    # Heavy weights usually average under 1, and so do those of a candidate with a gap in support.
    light = all(r.heaviest**2 < judge.sums.units / 100 and not r.beyond for r in judge.overlap)
    off = abs(z) > TWO_SIDED if light and judge.largest_weight is not None else z > ONE_SIDED
    if off and judge.bound.value < abs(excess) * judge.range.span:
        yield (
            f"The log has {percent(abs(excess))} {'more' if excess > 0 else 'fewer'} "
            f"{'users' if judge.arms else 'rows'} with the candidate's actions than the "
            f"propensities imply ({abs(z):.1f} standard errors), which could explain the result. "
            "This is a sample ratio mismatch. Look for rows that were lost from one arm, or for a "
            "rule that overrides the draw, and log the probability that each action really had."
        )


def _holds(judge: Judge, outcome: Outcome) -> Iterator[str]:
    """Why a requirement that has passed can't be trusted yet."""
    sums, key = judge.sums, judge.key
    what = f"The change in {outcome.name!r} is {outcome.written(outcome.lift)}"

    def change(score: float) -> str:
        return outcome.written(judge.need.sign * (score * judge.unit - outcome.allowance))

    if z_score(sums, (*key, "trend")) < -2 and z_score(sums, (*key, "late")) < 1:
        late = f"{change(3 * sums.mean((*key, 'late')))} in the log's last third"
        yield f"{what}, but {late}, as with a novelty effect. Keep logging, and judge later rows."
    if z_score(sums, (*key, "cut")) < -1 and z_score(sums, key, (*key, "cut")) < 1:
        mend = "The cap may hide a loss, so raise it, or keep logging until the two agree."
        yield f"{_without_cap(judge, outcome)} {mend}"
    if later := _carryover(judge):
        harm = f"about {change(judge.estimate + later)} with its harm to the same user's later rows"
        mend = "Run an A/B test in which each user keeps one policy."
        yield f"{what}, but {harm} (a carryover effect). {mend}"
    share = sums.by_unit.largest_share if sums.by_unit else 0
    fragile = judge.estimate * judge.unit < share / 2 * abs(outcome.baseline_value)
    if fragile and share > max(0.1, 10 / sums.units):
        undo = f"one user has {percent(share)} of the rows, and another such user could undo it"
        yield f"{what}, but {undo}. Leave out robots and shared ids, or else keep logging."
    yield from _rounding(judge, judge.bound.value)


def _rounding(judge: Judge, tolerance: float) -> Iterator[str]:
    """The question to ask if rounded propensities could move the score by more than `tolerance`."""
    key = *judge.key, "rounding"
    if key in judge.sums.columns and (error := judge.sums.mean(key)) > tolerance:
        text = "The propensities have so few digits that rounding could move the change in "
        text += f"{judge.need.name!r} by {digits(error * judge.unit, 2)}. Log them with more digits"
        yield ask(f"{text} or, if they are exact, say so", Option("exact_propensities", True))


def _without_cap(judge: Judge, outcome: Outcome) -> str:
    """The estimate that there would be with no cap."""
    need, unit = judge.need, judge.unit * judge.need.sign
    score, cut = (unit * judge.sums.mean((*judge.key, it)) for it in ("cut", "baseline cut"))
    lift = outcome.lift + score - (1 - need.slope) * cut
    whole = replace(outcome, baseline_value=outcome.baseline_value + cut)
    capped = f"The change in {need.name!r} is {outcome.written(outcome.lift)}. With no cap, the"
    return f"{capped} estimated change is {whole.written(lift)}, which has no guarantee."


def _carryover(judge: Judge) -> float:
    """The candidate's effect on its users' later rows, if that is a harm that may undo its gain."""
    rows = np.hstack(judge.sums.facts.get((*judge.key, "sample"), [np.zeros((4, 0))]))
    by_user_and_time = pl.DataFrame(list(rows)).sort(pl.nth(0, 1), maintain_order=True)
    user, _, difference, residual = by_user_and_time.to_numpy().T
    soon, later = (carryover_scores(user, difference, residual, lags) for lags in (1, LATER_ROWS))
    if soon.sum() >= -TWO_SIDED * np.linalg.norm(soon):
        return 0.0
    error = math.hypot(np.linalg.norm(later) / len(later), judge.bound.errors[1])
    return 0.0 if judge.estimate + later.mean() > 1.645 * error else float(later.mean())
