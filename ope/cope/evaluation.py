"""`evaluate_across`: the COPE estimate, what it borrowed, and the usual estimators beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ope.cope.diagnostics import describe
from ope.cope.domains import Moved
from ope.cope.estimate import estimate
from ope.cope.result import CopeResult
from ope.cope.study import Cluster, Study
from ope.data.log import Log
from ope.errors import InputError, check_between
from ope.estimators import PLAIN
from ope.evaluation.diagnostics import diagnostics
from ope.evaluation.job import Job
from ope.evaluation.scorer import Scorer
from ope.policies.base import Policy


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
        form: "adaptive" borrows tastes from the sources that are most like the target, leaves their
            base rates behind, and gives way to the target's own rows where they can speak.
            "printed" is the authors' estimator, with the target's model on every row.
            "own_domain" is that with each row's own domain's model.
        reward_model: As in `evaluate`, or a dict by domain. The default is a ridge model with
            curves and with a level and tastes for each domain. It is logistic for 0/1 rewards, and
            multiplies effects for other rewards that are never negative. The adaptive form always
            fits that one, and takes your model's predictions for the target as one more feature.
        ratios: p^k(x) / p^T(x): "estimate", "same", or a column or function for each source.
        ratio_cap: The most that these may multiply a source row's weight by; None for no limit.
        baselines: Add DM, IPS and DR on the target, the cluster and all domains to the table.
        confidence: The level of the approximate intervals. The baselines' allow only for noise.
            COPE's also allows for actions that nobody covers, and for differences between its
            members that the logs can't rule out.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.3])
    >>> logs = {"old": world.log(2000, ope.Fixed({0: 1})), "new": world.log(5000, seed=1)}
    >>> result = ope.evaluate_across(logs, ope.Fixed({1: 1}), target="old")
    >>> result.cluster, round(result.value, 1), result.source_only
    (('old', 'new'), 0.3, 1.0)
    """
    check_between("confidence", confidence, 0.5, 1, ends=False)
    study = Study(logs, target, loggers, ratios, ratio_cap)
    policy = checked_candidate(study, candidate)
    members = study.choose(cluster, size, form)
    found = estimate(members, policy, reward_model, form, confidence)
    first = {"estimator": "cope", "rows": "cluster", "value": found.value}
    records = [first | {"standard_error": found.standard_error}]
    if baselines:
        groups = {"target": members.names[:1], "cluster": members.names}
        groups["all"] = study.everyone.names
        usual_of = cache(lambda *names: usual(study, policy, names, reward_model))
        for rows, names in groups.items():
            records += [{"rows": rows} | record for record in usual_of(*names)]
    table = pd.DataFrame(records, columns=list(records[0]))
    return describe(members, found, table, form, confidence)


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


def usual(study: Study, policy: Policy, names: Sequence[str], model: Any) -> list[dict[str, Any]]:
    """DM, IPS and DR on these domains' rows, as if they were one domain."""
    pooled = Cluster(study, list(names), pooled=True)
    log, model = pooled.log, pooled.model(model, own_domain=False)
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
