"""`evaluate_across`: the COPE estimate, what it borrowed, and the usual estimators beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ope.cope.diagnostics import describe
from ope.cope.domains import Moved, places
from ope.cope.result import CopeResult
from ope.cope.study import Cope, Study
from ope.core.sums import Extent
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.tally import Scores, Sums, tally
from ope.errors import InputError, check_between
from ope.estimators import PLAIN
from ope.evaluation.diagnostics import diagnostics
from ope.evaluation.job import Job
from ope.evaluation.scorer import Scorer
from ope.policies.builtin import Policy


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
            COPE's also allows for actions that nobody covers, and for differences between its
            members: those that the logs can't rule out or, if you name the members, that they show.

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
    return describe(study, cope, sums, table, form, confidence, named=not isinstance(cluster, str))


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
        scores: Scores[dict[str, Any]] = Scores({}, bounded={("cope", "weight"): weight})
        scores.means["cope"], scores.means["stand in"] = PLAIN["dr"].scores(terms)[0], stand_in
        scores.means["new"] = weight * (chunk.once(cope, cope.pool.counts)[:, 0] == 0)
        totals = scores.facts
        totals["borrowed"] = np.bincount(domain, weight, len(cope.pool.sizes))
        totals["squares"] = weight @ weight
        totals["rewarded"] = np.count_nonzero(weight * terms.reward)
        totals["possible weights"] = Extent.of(1 / cope.propensity(chunk))
        if stand_in.any():
            own = chunk.where(stand_in > 0)
            beyond = [own.expect(policy.on(own), ~takes).sum() for takes in cope.pool.support(own)]
            totals["beyond"] = np.array(beyond) / next(iter(cope.pool.sizes.values()))
        return scores

    return tally(cope.log.widen(policy.labels), score, products=True)


def usual(study: Study, policy: Policy, names: Sequence[str], model: Any) -> list[dict[str, Any]]:
    """DM, IPS and DR on these domains' rows, as if they were one domain."""
    log, model = study.domains.rows(names), study.model(names, model, None)
    scorer = Scorer(log.schema, model, None, log.taken())
    estimators = {name: PLAIN[name] for name in ("dm", "ips", "dr")}
    job = Job(log.widen([*policy.labels, *model.labels]), {"": policy}, estimators, scorer)
    sums = job.tally(products=True)
    # Beside a model's error, or actions that these rows don't cover, noise would say nothing.
    covered = diagnostics(sums, "")["unsupported"] == 0
    return [
        {
            "estimator": e,
            "value": job.value(sums, "", e),
            "standard_error": job.standard_error(sums, "", e) if covered and e != "dm" else np.nan,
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
