"""How many rows a certificate would take, under today's logger and in a trial."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from ope.evaluation.evidence import FEWEST_USERS, Evidence
from ope.safety.certificate import TRIAL_BUDGET, Certificate
from ope.safety.judging import Judge, LowerBound
from ope.safety.scoring import BASELINE, SHARES

POWER = 0.85  # a plan is noisy itself, so it aims a little above four times in five
MOST_GROWTH = 1e9  # no plan is made for a log that would have to grow more than this


def planned(result: Certificate, judges: Sequence[Judge]) -> Certificate:
    """The certificate with the rows that it would take to ship."""
    outcomes, found, sums = list(result.outcomes), result.diagnostics, judges[0].sums
    narrow = sums.units < FEWEST_USERS or found["unsupported"] > 0.01
    if narrow or (math.isnan(result.lift) and not result.expected_lift):
        return result  # the estimate is a row or two, or the lift may be where no row can show it
    pending = [place for place, outcome in enumerate(outcomes) if outcome.status == "open"]
    # A trial replaces the logger, so it says nothing new of another baseline.
    share = 0.0 if BASELINE in sums.facts else result.share(result.budget or TRIAL_BUDGET)
    share, sizes = min(share, float(SHARES[sums.facts[*judges[0].key, "noise"].argmin()])), []
    power = POWER ** (1 / len(pending))  # all of them must pass
    for place in pending:
        judge, hoped = judges[place], place == 0 and result.expected_lift
        mean = (hoped + result.goal.allowance) / judge.unit if hoped else judge.estimate
        if mean <= 0:
            continue
        # These rows stay in the log, so the new ones must make up for what they fell short by.
        short = 0 if result.looks == 1 else max(mean - judge.estimate, 0)
        plans = {share: 0.0, 0: short}  # by the candidate's share; a trial starts a new log
        growth = [_growth(_foreseen(judge, mean, s), mean, power, plans[s]) for s in sorted(plans)]
        if growth[0] < MOST_GROWTH:
            sizes.append((math.ceil(result.rows * max(growth[0], 1.1)), growth[-1]))
            outcomes[place] = replace(outcomes[place], rows_needed=sizes[-1][0])
    result = replace(result, goal=outcomes[0], guardrails=tuple(outcomes[1:]))
    if len(sizes) < len(pending):
        return result
    needed, in_trial = map(max, zip(*sizes, strict=True))
    # A trial starts a new log, in which what has passed already must pass again.
    in_trial = math.ceil(result.rows * max(in_trial, len(pending) < len(outcomes)))
    result = replace(result, rows_needed=needed)
    return replace(result, trial_share=share, rows_needed_in_trial=in_trial) if share else result


def _foreseen(judge: Judge, mean: float, share: float) -> LowerBound:
    """The bound if the mean score were this, in a log where the candidate has this share.

    A larger gain would come as more rewards on the candidate's actions, and so with more noise.
    Against a trial's mixture the lift is 1 - share times as large, and the floor is the same. Of
    the users' noise, a trial shrinks only the rows' part, unless it too is split by user.
    """
    total, squares = judge.sums.facts[judge.name, "difference"].above
    reward = judge.plausible.high - judge.need.sign * judge.need.mean
    added = max(mean - judge.estimate, 0) * reward * squares / (total or 1) / judge.sums.rows
    noise = judge.sums.facts[*judge.key, "noise"] + 1e-300
    saved = 1 - 1 / np.interp(share, SHARES, noise[0] / noise)  # precision is nearly linear

    def change(evidence: Evidence) -> Evidence:
        variance = evidence.scores.standard_error**2 or math.inf
        part = min(1, judge.bound.errors[0] ** 2 / variance) or 1
        scale = math.sqrt((1 + added / variance) * (1 - part * saved))
        deeper = replace(evidence, floor=evidence.floor / (1 - share))
        return deeper.recentred(mean + evidence.allowance, scale)

    return judge.bound.changed(change)


def _growth(bound: LowerBound, mean: float, power: float, short: float) -> float:
    """How many times these rows it takes, with this chance, for the bound to clear zero.

    The first of them, as many as there are now, are known to average `short` less than `mean`.
    """
    factor, luck = 1.0, NormalDist().inv_cdf(power)
    for _ in range(10):  # the bound's distance shrinks as the rows, or as their square root
        grown = bound.grown(factor)
        unseen = max(1 - 1 / factor, 0) if short else 1  # the share of the rows that chance decides
        lacking = luck * grown.errors[1] * unseen**0.5 + short / factor - grown.value
        step = float(np.clip(1 + lacking / mean, 0.1, 100)) ** 1.7
        factor *= step
        if abs(step - 1) < 0.03 or factor > MOST_GROWTH:
            break
    return factor
