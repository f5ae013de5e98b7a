"""How far a COPE estimate can be trusted: its interval, what it borrowed, and notes."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np
import pandas as pd

from ope.cope.clusters import Differences, evidence
from ope.cope.result import CopeResult
from ope.cope.study import Cope, Study
from ope.core import Array
from ope.data.tally import Sums
from ope.errors import listing
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, weight_limits

CLEAR = 3.0  # standard errors, for a difference between domains to be reported
FEWEST_REWARDED_ROWS = 20


def describe(
    study: Study,
    cope: Cope,
    sums: Sums,
    table: pd.DataFrame,
    form: str,
    confidence: float,
    *,
    named: bool,
) -> CopeResult:
    """The result for a table of estimates, COPE first. `named` members were chosen by the user."""
    domains, log = _domains(study, cope, sums), study.domains.log
    source_only, unsupported = _support(cope, sums)
    ess = float(sums.facts["borrowed"].sum() ** 2 / (sums.facts["squares"] or 1))
    tail = (1 - confidence) / 2

    shares = domains["weight_share"].to_numpy()
    squared_bias = _squared_bias(study.differences, shares, source_only, named=named)
    error = table["standard_error"].to_numpy(copy=True)
    error[0] = np.sqrt(error[0] ** 2 + squared_bias)
    reach = -NormalDist().inv_cdf(tail) * error
    if log.reward_range:  # a reward may be too rare to have shown up at all
        reach[0] = max(reach[0], -np.log(tail) * np.ptp(log.reward_range) / max(ess, 1))
    reach[0] += unsupported * np.ptp(log.reward_range or log.observed_range)
    low, high = log.reward_range or (-np.inf, np.inf)
    value = table["value"]
    table = table.assign(
        ci_low=(value - reach).clip(lower=value.clip(upper=low)),
        ci_high=(value + reach).clip(upper=value.clip(lower=high)),
    )

    notes = _notes(cope, domains, unsupported, ess, sums.facts["rewarded"])
    facts = source_only, unsupported, ess, sums.mean(("cope", "weight"))
    return CopeResult(tuple(cope.pool.sizes), form, confidence, *facts, notes, table, domains)


def _squared_bias(
    differences: Differences, shares: Array, source_only: float, *, named: bool
) -> float:
    """The estimate is for a mix of the members, where the target alone was wanted."""
    sources, shown = shares * (np.arange(len(shares)) > 0), differences.bias()
    if not sources.any():
        return 0.0
    mix = np.r_[-sources.sum(), sources[1:]]
    clear = abs(differences.gaps) > CLEAR * differences.gap_errors
    level = (mix @ (differences.gaps * clear)) ** 2  # in full, where `shown` would shrink it
    # Members that were picked for looking alike differ more than they seem to.
    hidden = 0.0 if named else differences.room(mix)
    # On actions that it never takes, the target may be like any one source, not like their mix.
    sources /= sources.sum()
    hidden += source_only**2 * (sources @ np.diag(shown) - sources @ shown @ sources)
    return float(max(mix @ shown @ mix, level, hidden, 0))


def _domains(study: Study, cope: Cope, sums: Sums) -> pd.DataFrame:
    """Each domain's share of the weight, and the evidence that its rewards differ."""
    sizes, weights = study.domains.sizes, sums.facts["borrowed"]
    shares = dict(zip(cope.pool.sizes, weights / (weights.sum() or 1), strict=True))
    domains = pd.DataFrame({"domain": list(sizes), "rows": list(sizes.values())})
    domains["member"] = [name in shares for name in sizes]
    domains["weight_share"] = [shares.get(name, 0.0) for name in sizes]
    domains = domains.assign(**evidence(study.sums))
    return domains.assign(differs=domains["z"] > CLEAR)


def _support(cope: Cope, sums: Sums) -> tuple[float, float]:
    """The candidate's mass on actions that only sources take, and on those that nobody takes."""
    new, unsupported = sums.facts["beyond"]
    mean_weight, expected = sums.mean(("cope", "weight")), 0.9 - unsupported
    heaviest = sums.facts["possible weights"].high
    if mean_weight < expected and weight_limits(sums, "cope", heaviest, 0.001)[1] < expected:
        unsupported = 1 - mean_weight
    source_only = max(new - unsupported, 0)
    target_logger = next(iter(cope.pool.loggers.values()))
    if not target_logger.whole:  # then `new` counts only actions never taken
        source_only = max(source_only, min(sums.mean("new"), 1 - unsupported))
    return float(source_only), float(unsupported)


def _notes(
    cope: Cope, domains: pd.DataFrame, unsupported: float, ess: float, rewarded: int
) -> tuple[str, ...]:
    notes = []
    if differing := list(domains.loc[domains["member"] & domains["differs"], "domain"]):
        notes.append(f"Rewards in {listing(differing)} differ from the target's: expect some bias.")
    if unsupported >= 0.0005:
        notes.append(
            f"{unsupported:.1%} of the candidate is on actions that nobody in the cluster covers. "
            "That part is the model's guess, and the interval allows for any reward there."
        )
    if estimated := cope.pool.estimated or (cope.pool.sizes if cope.log.estimated else []):
        notes.append(f"The loggers of {listing(estimated)} are estimated.")
    if ess < FEWEST_EFFECTIVE_ROWS:
        notes.append(f"The interval is rough: it rests on only {ess:.0f} effective rows.")
    elif rewarded < FEWEST_REWARDED_ROWS:
        notes.append(f"The interval is rough: it rests on only {rewarded} rewarded rows.")
    return tuple(notes)
