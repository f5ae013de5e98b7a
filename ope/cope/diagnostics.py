"""How far a COPE estimate can be trusted: its interval, what it borrowed, and notes."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np
import pandas as pd

from ope.cope.differences import Differences
from ope.cope.estimate import Estimate
from ope.cope.result import CopeResult
from ope.cope.study import Cluster
from ope.errors import listing
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS

CLEAR = 3.0  # standard errors, for a difference between domains to be reported
FEWEST_REWARDED_ROWS = 20


def describe(
    cluster: Cluster, found: Estimate, table: pd.DataFrame, form: str, confidence: float
) -> CopeResult:
    """The result for a table of estimates, COPE first."""
    log, coverage, tail = cluster.study.domains.log, found.coverage, (1 - confidence) / 2
    reach = -NormalDist().inv_cdf(tail) * table["standard_error"].to_numpy()
    reach[0] = found.reach
    if log.reward_range:  # a reward may be too rare to have shown up at all
        rows = np.clip(coverage.ess, 1, cluster.pool.rows[0])
        reach[0] = max(reach[0], -np.log(tail) * np.ptp(log.reward_range) / rows)
    reach[0] += coverage.unsupported * np.ptp(log.reward_range or log.observed_range)
    low, high = log.reward_range or (-np.inf, np.inf)
    value = table["value"]
    table = table.assign(
        ci_low=(value - reach).clip(lower=value.clip(upper=low)),
        ci_high=(value + reach).clip(upper=value.clip(lower=high)),
    )
    domains = _domains(cluster, found)
    facts = coverage.source_only, coverage.unsupported, coverage.ess, coverage.mean_weight
    notes = _notes(cluster, found, domains, form)
    return CopeResult(tuple(cluster.names), form, confidence, *facts, notes, table, domains)


def _domains(cluster: Cluster, found: Estimate) -> pd.DataFrame:
    """Each domain's share of the weight, and the evidence that its rewards differ."""
    sizes, shares = cluster.study.domains.sizes, dict(zip(cluster.names, found.shares, strict=True))
    evidence = [(0.0, 0.0, 0.0)]
    for pair in map(cluster.study.everyone.tastes.pair, range(1, len(sizes))):
        distance, error = Differences.of(pair).distance()
        gap = np.diff(pair.start + pair.common.levels)[0]
        gap_error = np.linalg.norm(pair.common.root[1] - pair.common.root[0])
        evidence.append((max(distance, 0) ** 0.5, gap, max(distance / error, abs(gap) / gap_error)))
    domains = pd.DataFrame({"domain": list(sizes), "rows": list(sizes.values())})
    domains["member"] = [name in shares for name in sizes]
    domains["weight_share"] = [shares.get(name, 0.0) for name in sizes]
    domains[["distance", "gap", "z"]] = evidence
    return domains.assign(differs=domains["z"] > CLEAR)


def _notes(cluster: Cluster, found: Estimate, domains: pd.DataFrame, form: str) -> tuple[str, ...]:
    notes, coverage = [], found.coverage
    unsupported, ess, rewarded = coverage.unsupported, coverage.ess, coverage.rewarded
    differing = list(domains.loc[domains["member"] & domains["differs"], "domain"])
    if differing and form != "adaptive":
        notes.append(f"Rewards in {listing(differing)} differ from the target's: expect some bias.")
    elif found.surprise > CLEAR:
        notes.append("The target's rewards differ from every mix of its sources'.")
    if unsupported >= 0.0005:
        notes.append(
            f"{unsupported:.1%} of the candidate is on actions that nobody in the cluster covers. "
            "That part is the model's guess, and the interval allows for any reward there."
        )
    if estimated := cluster.pool.estimated or (cluster.names if cluster.log.estimated else []):
        notes.append(f"The loggers of {listing(estimated)} are estimated.")
    if ess < FEWEST_EFFECTIVE_ROWS:
        notes.append(f"The interval is rough: it rests on only {ess:.0f} effective rows.")
    elif rewarded < FEWEST_REWARDED_ROWS:
        notes.append(f"The interval is rough: it rests on only {rewarded} rewarded rows.")
    return tuple(notes)
