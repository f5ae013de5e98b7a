"""`evaluate_across`: the COPE estimate, what it borrowed, and the usual estimators beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ope.cope.cluster import Cluster
from ope.cope.domains import Domains
from ope.cope.estimate import CopeEstimate, estimate
from ope.cope.result import CopeResult
from ope.data.log import Log
from ope.errors import InputError, check_between, listing
from ope.estimators import PLAIN
from ope.evaluation.checks import faults
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, diagnostics
from ope.evaluation.job import Job
from ope.policies.base import Policy

CLEAR = 3.0  # standard errors, for a difference between domains to be reported
FEWEST_REWARDED_ROWS = 20


def evaluate_across(
    logs: Log | Mapping[Any, Log],
    candidate: Any,
    *,
    target: object,
    loggers: Any = None,
    cluster: str | Sequence[object] = "auto",
    size: int | None = None,
    form: str = "adaptive",
    reward_model: Any = None,
    ratios: str | Mapping[Any, Any] = "estimate",
    ratio_cap: float | None = 5.0,
    baselines: bool = True,
    confidence: float = 0.95,
) -> CopeResult:
    """Estimate a candidate's value in the target domain, borrowing rows from similar domains.

    Args:
        logs: One log read with `domain=`, or a dict of one log per domain.
        candidate: The policy as it would act in the target, for the rows of every domain. With a
            dict of logs, it may be a dict of tables.
        target: The domain in which it would run.
        loggers: For each domain a policy, a table, "estimate", or the column that holds its
            probability of every row's logged action. "estimate" or a pattern such as "p_{domain}"
            serves for all. A logger that never varies, and took all its actions, can be left out.
        cluster: The sources that may be used: their names, "all" or "target". "auto" lets the
            adaptive form weigh them all, and gives the other forms those with most weight.
            "mean_reward" takes those nearest in mean reward.
        size: How many domains "auto" or "mean_reward" takes, the target included. By default the
            first chooses, and the second takes a third of them.
        form: "adaptive" fits a hierarchical model, which borrows context-action effects from the
            sources that are most like the target and never their base rates, and adds weighted
            corrections as far as they stand out from noise. "printed" is the published estimator,
            with the target's model on every row. "own_domain" is that with each row's own domain's
            model.
        reward_model: As in `evaluate`, or a dict by domain. The default is a ridge model with
            curves, and with an intercept and effects for each domain. It is logistic for 0/1
            rewards, and multiplies effects for other rewards that are never negative. The adaptive
            form always fits that one, and takes your model's predictions for the target as one
            more regressor.
        ratios: p^k(x) / p^T(x): "estimate", "same", or a column or function for each source.
        ratio_cap: The most that these may multiply a source row's weight by; None for no limit.
        baselines: Add DM, IPS and DR on the target, the cluster and all domains to the table.
        confidence: The level of the approximate intervals. The baselines' allow only for noise.
            COPE's also allows for actions that nobody covers, and for differences between its
            members that the logs can't rule out.

    Returns:
        A `CopeResult`: the estimate, its interval, the baselines and each domain's share.

    Raises:
        InputError: If a named domain has no rows, a logger's probability is missing or disagrees
            with the logged propensity, the candidate doesn't give every action's probability or
            was fitted on these rows, or the log has offers, episodes, weights or bids.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.3])
    >>> logs = {"old": world.log(2000, ope.Fixed({0: 1})), "new": world.log(5000, seed=1)}
    >>> result = ope.evaluate_across(logs, ope.Fixed({1: 1}), target="old")
    >>> result.cluster, round(result.value, 1), result.source_only
    (('old', 'new'), 0.3, 1.0)
    """
    check_between("confidence", confidence, 0.5, 1, ends=False)
    everyone = Cluster.of_all(logs, target, loggers, ratios, ratio_cap)
    policy = checked_candidate(everyone.domains, candidate)
    members = everyone.choose(cluster, size, form)
    found = estimate(members, policy, reward_model, form, confidence)
    records = [("cope", "cluster", found.value, found.standard_error)]
    if baselines:
        groups = {"target": members.names[:1], "cluster": members.names, "all": everyone.names}
        once = cache(lambda *names: pooled_estimates(everyone, names, policy, reward_model))
        records += [(e, rows, *v) for rows in groups for e, v in once(*groups[rows]).items()]
    table = pd.DataFrame(records, columns=["estimator", "rows", "value", "standard_error"])
    table = _with_intervals(table, members, found, confidence)
    domains = _compare_domains(everyone, members, found)
    return CopeResult(
        value=found.value,
        ci_low=float(table["ci_low"][0]),
        ci_high=float(table["ci_high"][0]),
        cluster=tuple(members.names),
        form=form,
        confidence=confidence,
        source_only=found.positivity.source_only,
        unsupported=found.positivity.unsupported,
        ess=found.positivity.ess,
        mean_weight=found.positivity.mean_weight,
        notes=tuple(_notes(members, found, domains, form)),
        table=table,
        domains=domains,
    )


def checked_candidate(domains: Domains, candidate: Any) -> Policy:
    """The candidate as it would act in the target."""
    policy = domains.policy(domains.sizes, candidate, "The candidate", acting_in=domains.target)
    if not policy.whole:
        raise InputError(
            "COPE needs the candidate's probability of every action: give a policy, a table or a "
            "column of the actions that it would choose."
        )
    domains.refuse_leaks("The candidate", policy)
    return policy


def pooled_estimates(
    everyone: Cluster, names: Sequence[str], policy: Policy, model: Any
) -> dict[str, tuple[float, float]]:
    """DM, IPS and DR with their standard errors, on some domains' rows as if they were one."""
    pooled = replace(everyone, names=list(names), pooled=True)
    log, model = pooled.log, pooled.model(model, own_domain=False)
    estimators = {name: PLAIN[name] for name in ("dm", "ips", "dr")}
    job = Job(log.widen([*policy.labels, *model.labels]), {"": policy}, estimators, model)
    sums = job.tally(products=True)
    # Beside a model's error, or actions that these rows don't support, noise would say nothing.
    unbiased = ("ips", "dr") if diagnostics(sums, "")["unsupported"] == 0 else ()
    errors = {name: job.standard_error(sums, "", name) for name in unbiased}
    return {name: (job.value(sums, "", name), errors.get(name, np.nan)) for name in estimators}


def _with_intervals(
    table: pd.DataFrame, members: Cluster, found: CopeEstimate, confidence: float
) -> pd.DataFrame:
    """Normal intervals for the baselines. COPE's, in the first row, also allows for bias."""
    log, value, tail = members.domains.log, table["value"], (1 - confidence) / 2
    width = np.r_[found.half_width, -ndtri(tail) * table["standard_error"][1:]]
    if log.reward_range:  # a reward may be too rare to have shown up at all
        rows = np.clip(found.positivity.ess, 1, members.logger.rows[0])
        width[0] = max(width[0], -np.log(tail) * np.ptp(log.reward_range) / rows)
    width[0] += found.positivity.unsupported * np.ptp(log.reward_range or log.observed_range)
    low, high = log.reward_range or (-np.inf, np.inf)
    return table.assign(
        ci_low=(value - width).clip(lower=value.clip(upper=low)),
        ci_high=(value + width).clip(upper=value.clip(lower=high)),
    )


def _compare_domains(everyone: Cluster, members: Cluster, found: CopeEstimate) -> pd.DataFrame:
    """Each domain's share of the weight, and the evidence that its rewards differ."""
    shares, records = dict(zip(members.names, found.shares, strict=True)), []
    for k, (name, rows) in enumerate(everyone.domains.sizes.items()):
        (square, gap), errors = everyone.effects.compare(k) if k else (np.zeros(2), np.ones(2))
        z = max(square / errors[0], abs(gap) / errors[1])
        share, distance = shares.get(name, 0.0), max(square, 0.0) ** 0.5
        records.append((name, rows, name in shares, share, distance, gap, z, z > CLEAR))
    columns = ["domain", "rows", "member", "weight_share", "distance", "gap", "z", "differs"]
    return pd.DataFrame(records, columns=columns)


def _notes(members: Cluster, found: CopeEstimate, table: pd.DataFrame, form: str) -> Iterator[str]:
    seen, differing = found.positivity, list(table["domain"][table["member"] & table["differs"]])
    for log in members.domains.originals:
        yield from (*faults(log), *log.notes)
    if differing and form != "adaptive":
        yield f"Rewards in {listing(differing)} differ from the target's: expect some bias."
    elif found.surprise > CLEAR:
        yield "The target's rewards differ from every mix of its sources'."
    if seen.unsupported >= 0.0005:
        yield (
            f"{seen.unsupported:.1%} of the candidate is on actions that nobody in the cluster "
            "takes. That part is the model's guess, and the interval allows for any reward there."
        )
    if members.logger.estimated:
        yield f"The loggers of {listing(members.logger.estimated)} are estimated."
    if seen.ess < FEWEST_EFFECTIVE_ROWS:
        yield f"The interval is rough: it rests on only {seen.ess:.0f} effective rows."
    elif seen.rewarded < FEWEST_REWARDED_ROWS:
        yield f"The interval is rough: it rests on only {seen.rewarded} rewarded rows."
