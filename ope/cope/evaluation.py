"""`evaluate_across`: the COPE estimate, what it borrowed, and the usual estimators beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from ope.chunks import Chunk
from ope.cope.domains import Moved, places
from ope.cope.result import CopeResult
from ope.cope.study import Cope, Study
from ope.errors import InputError, check_between, listing
from ope.estimators import PLAIN
from ope.job import Job
from ope.log import Log
from ope.policies import Policy
from ope.sums import Scores, Sums, tally
from ope.terms import FEWEST_EFFECTIVE_ROWS, Scorer, weight_limits

CLEAR = 3.0  # standard errors, for a difference between domains to be reported


def evaluate_across(
    logs: Log | Mapping[Any, Log],
    candidate: Any,
    *,
    target: object,
    loggers: Any = None,
    cluster: str | Sequence[object] = "auto",
    size: int | None = None,
    form: str = "printed",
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
        cluster: The sources to use. "auto" weighs their differences from the target against the
            rows that they add; "mean_reward" is the paper's rule; also "all" and "target".
        size: How many domains "auto" or "mean_reward" takes, the target included. By default the
            first chooses, and the second takes a third of them.
        form: "printed" uses the target's model on every row, "own_domain" each row's own.
        reward_model: As in `evaluate`, or a dict by domain. The default is a cross-fitted ridge
            model of the cluster, with a correction for each domain.
        ratios: p^k(x) / p^T(x): "estimate", "same", or a column or function for each source.
        ratio_cap: The most that these may multiply a source row's weight by; None for no limit.
        baselines: Add DM, IPS and DR on the target, the cluster and all domains to the table.
        confidence: The level of the approximate intervals. The baselines' allow only for noise.
            COPE's also allows for those differences between its members that the logs reveal.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.3])
    >>> logs = {"old": world.log(500, ope.Fixed({0: 1})), "new": world.log(5000, seed=1)}
    >>> result = ope.evaluate_across(logs, ope.Fixed({1: 1}), target="old")
    >>> result.cluster, round(result.value, 1), result.source_only
    (('old', 'new'), 0.3, 1.0)
    """
    check_between("confidence", confidence, 0.5, 1, ends=False)
    study = Study(logs, target, loggers, ratios, ratio_cap)
    policy = checked_candidate(study, candidate)
    members = study.choose(policy, cluster, size)
    cope = study.cope(members, reward_model, form)
    sums = estimate(cope, policy)
    records = [_record(sums)]
    if baselines:
        groups = {"target": members[:1], "cluster": members, "all": list(study.domains.sizes)}
        for rows, names in groups.items():
            records += [{"rows": rows} | r for r in usual(study, policy, names, reward_model)]
    table = pd.DataFrame(records, columns=list(records[0]))
    table.loc[table["estimator"] == "dm", "standard_error"] = np.nan  # its error is the model's
    return _result(study, cope, sums, table, form, confidence)


def checked_candidate(study: Study, candidate: Any) -> Policy:
    """The candidate as it would act in the target."""
    domains = study.domains
    policy = domains.policy(domains.log, candidate, "The candidate")
    if not policy.whole:
        raise InputError(
            "COPE needs the candidate's probability of every action: give a policy, a table or a "
            "column of the actions that it would choose."
        )
    study.refuse_leaks("The candidate", policy)
    return Moved(policy, domains.traits[domains.target])


def estimate(cope: Cope, policy: Policy) -> Sums:
    """One pass over the cluster's rows. The estimate is the mean of "cope"."""

    def score(chunk: Chunk) -> Scores:
        terms, stand_in = cope.terms(chunk, policy), cope.stand_in(chunk)
        weight, domain = terms.weight, places(chunk.frame, cope.pool.sizes)
        scores = Scores(bounded={("cope", "weight"): weight})
        scores.means["cope"], scores.means["stand in"] = PLAIN["dr"].scores(terms)[0], stand_in
        scores.means["new"] = weight * (chunk.once(cope, cope.pool.counts)[:, 0] == 0)
        totals = scores.facts.totals
        totals["borrowed"] = np.bincount(domain, weight, len(cope.pool.sizes))
        totals["squares"] = weight @ weight
        totals["rewarded"] = np.count_nonzero(weight * terms.reward)
        scores.facts.peaks["cope", "possible weight"] = 1 / cope.propensity(chunk).min()
        if stand_in.any():
            own = chunk.where(stand_in > 0)
            beyond = [own.expect(policy.on(own), ~takes).sum() for takes in cope.pool.support(own)]
            totals["beyond"] = np.array(beyond) / next(iter(cope.pool.sizes.values()))
        return scores

    return tally(cope.log.widen(policy.labels), score, products=True)


def usual(study: Study, policy: Policy, names: Sequence[str], model: Any) -> list[dict[str, Any]]:
    """DM, IPS and DR on these domains' rows, as if they were one domain."""
    log, model = study.domains.rows(names), study.model(names, model, None)
    scorer = Scorer(log.outline([]), model, None, log.labels)
    estimators = {name: PLAIN[name] for name in ("dm", "ips", "dr")}
    job = Job(log.widen([*policy.labels, *model.labels]), {"": policy}, estimators, scorer)
    sums = job.tally(products=True)
    return [
        {
            "estimator": e,
            "value": job.value(sums, "", e),
            "standard_error": job.standard_error(sums, "", e),
        }
        for e in estimators
    ]


def _record(sums: Sums) -> dict[str, Any]:
    """COPE's row of the table. Each domain's size is fixed, so its share adds no variance."""
    variance, shares = sums.covariance("cope", "cope"), sums.covariance("stand in", "stand in")
    if shares > 1e-14:
        variance -= sums.covariance("cope", "stand in") ** 2 / shares
    record = {"estimator": "cope", "rows": "cluster", "value": sums.mean("cope")}
    return record | {"standard_error": max(variance, 0) ** 0.5}


def _result(
    study: Study, cope: Cope, sums: Sums, table: pd.DataFrame, form: str, confidence: float
) -> CopeResult:
    """Add intervals and diagnostics, and say in words what a reader must know."""
    sizes, members, weights = study.domains.sizes, list(cope.pool.sizes), sums.totals["borrowed"]
    domains = pd.DataFrame({"domain": list(sizes), "rows": list(sizes.values())})
    domains["member"] = domains["domain"].isin(members)
    shares = dict(zip(members, weights / (weights.sum() or 1), strict=True))
    domains["weight_share"] = [shares.get(name, 0.0) for name in sizes]
    domains = domains.assign(**study.differences.evidence())
    domains["differs"] = domains["z"] > CLEAR

    mix = domains["weight_share"].to_numpy(copy=True)
    mix[0] -= mix.sum()
    error = table["standard_error"].to_numpy(copy=True)
    error[0] = np.sqrt(error[0] ** 2 + max(mix @ study.differences.bias() @ mix, 0))
    reach = NormalDist().inv_cdf((1 + confidence) / 2) * error
    table = table.assign(ci_low=table["value"] - reach, ci_high=table["value"] + reach)

    new, unsupported = sums.totals["beyond"]
    mean_weight = sums.mean(("cope", "weight"))
    if (
        mean_weight < 0.9 - unsupported
        and weight_limits(sums, "cope", 0.001)[1] < 0.9 - unsupported
    ):
        unsupported = 1 - mean_weight
    source_only = max(new - unsupported, 0)
    if not cope.pool.loggers[members[0]].whole:  # then `new` counts only actions never taken
        source_only = max(source_only, min(sums.mean("new"), 1 - unsupported))
    ess = weights.sum() ** 2 / (sums.totals["squares"] or 1)

    notes = []
    if differing := list(domains.loc[domains["member"] & domains["differs"], "domain"]):
        notes.append(f"Rewards in {listing(differing)} differ from the target's: expect some bias.")
    if unsupported >= 0.0005:
        notes.append(
            f"{unsupported:.1%} of the candidate is on actions that nobody in the cluster covers. "
            "That part is the model's guess, and the interval doesn't allow for it."
        )
    if cope.pool.estimated or study.domains.log.estimated:
        notes.append(f"The loggers of {listing(cope.pool.estimated or members)} are estimated.")
    if ess < FEWEST_EFFECTIVE_ROWS or sums.totals["rewarded"] < 20:
        few = f"{sums.totals['rewarded']} rewarded rows"
        few = f"{ess:.0f} effective rows" if ess < FEWEST_EFFECTIVE_ROWS else few
        notes.append(f"The interval is rough: it rests on only {few}.")
    facts = float(source_only), float(unsupported), float(ess), mean_weight
    return CopeResult(tuple(members), form, confidence, *facts, tuple(notes), table, domains)
