"""`evaluate`: the value of each policy under each estimator, with intervals and diagnostics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ope.data.log import Log
from ope.data.tally import checked_resamples
from ope.errors import InputError, check_between, check_choice, listing
from ope.estimators import PLAIN, find
from ope.evaluation import bids, sequences, weights
from ope.evaluation.job import Job
from ope.evaluation.tuning import tuned
from ope.policies.candidates import as_policies, named

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    log: Log,
    candidates: Any,
    *,
    estimators: str | Sequence[str] | None = None,
    reward_model: Any = None,
    loggers: Mapping[Any, Any] | None = None,
    embedding: str | None = None,
    marginals: Any = None,
    logger_marginals: str | None = None,
    bandwidth: float | None = None,
    interval: str | None = "safe",
    confidence: float = 0.95,
    resamples: int = 200,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate each candidate's value: one row for each policy and estimator.

    Args:
        log: The logged decisions. If it names episodes, a value is an episode's total reward.
        candidates: A policy in any form, or a dict of them. For continuous actions, the column
            of the actions that it would take.
        estimators: Names from `ope.estimators.NAMES`. The default suits the log: IPS and SNIPS,
            and also DM and DR when there is a `reward_model`. "auto" aims at the least error.
            "dros:50" fixes a setting, while "dros" and "dros:10/50/200" tune it.
        reward_model: A model or its predictions. An unfitted one is cross-fitted.
        loggers: For balanced estimators, the policy behind each value of the log's domain column.
        embedding: For MIPS, the column of the log or its items that holds each action's category.
        marginals: For IIPS and the pseudo-inverse, the column of the candidate's chance of showing
            the logged item in its slot, or a dict of them by candidate.
        logger_marginals: The same column for the logger.
        bandwidth: For kernel estimators, how far a bid is blurred to each side. Tuned if not given.
        interval: "safe" holds in small samples, and covers the policy's value even beside a biased
            estimator. "bootstrap" and "normal" are approximate. The `covers` column says what each
            interval aims at, and on what assumption.
        confidence: The interval's level.
        resamples: How many the bootstrap draws.
        seed: The bootstrap's seed.

    >>> import ope
    >>> world = ope.Simulator(actions=3, seed=0)
    >>> table = ope.evaluate(world.log(5000, seed=1), {"first": ope.Fixed({0: 1})})
    >>> bool(table.ci_low[0] < world.value(ope.Fixed({0: 1})) < table.ci_high[0])
    True
    """
    import pandas as pd

    check_choice("interval", interval, ["safe", "bootstrap", "normal", None])
    check_between("confidence", confidence, 0.5, 1, ends=False)
    resamples = checked_resamples(resamples, seed) if interval == "bootstrap" else 0
    extras = weights.Extras(loggers, embedding, marginals, logger_marginals, bandwidth)
    pairs, jobs = _plan(log, candidates, estimators, reward_model, extras)
    found = {
        (record["policy"], record["estimator"]): record
        for job in jobs
        for record in job.records(interval, (1 - confidence) / 2, resamples, seed)
    }
    return pd.DataFrame([found[pair] for pair in pairs])


def bootstrap(
    log: Log,
    candidates: Any,
    *,
    estimators: str | Sequence[str] | None = None,
    reward_model: Any = None,
    resamples: int = 200,
    seed: int = 0,
    **extras: Any,
) -> pd.DataFrame:
    """Every estimate in each resample of the rows. Columns are (policy, estimator).

    All share the same resamples, so the difference of two columns is a paired difference. Models
    and tuned settings are held fixed. It takes `evaluate`'s options from `loggers` to `bandwidth`.

    >>> import ope
    >>> ope.bootstrap(ope.Simulator().log(500), {"uniform": ope.Uniform()}, resamples=50).shape
    (50, 2)
    """
    import pandas as pd

    resamples = checked_resamples(resamples, seed)
    found: dict[tuple[str, str], Any] = {}
    pairs, jobs = _plan(log, candidates, estimators, reward_model, weights.Extras(**extras))
    for job in jobs:
        sums = job.tally(resamples=resamples, seed=seed)
        found |= {(p, e): job.replicates(sums, p, e) for p in job.policies for e in job.estimators}
    table = pd.DataFrame({pair: found[pair] for pair in pairs})
    return table.rename_axis(index="resample", columns=["policy", "estimator"])


def _plan(
    log: Log, candidates: Any, asked: str | Sequence[str] | None, model: Any, extras: weights.Extras
) -> tuple[list[tuple[str, str]], list[Job]]:
    """The table's rows and the jobs that fill them. All that needs nothing special shares one."""
    as_policies(log, {})  # refuses anything but a log
    candidates, names = named(candidates), [asked] if isinstance(asked, str) else list(asked or ())
    bidding = bids.are_meant(log, candidates, names, extras.bandwidth)
    usual = "whole" if sequences.has_steps(log) else "kernel" if bidding else ""
    names = list(dict.fromkeys(names or _defaults(usual, model is not None, extras)))
    _check_fit(names, usual)
    if bidding:
        log, candidates = bids.smoothed(log, candidates, model, extras.bandwidth)
    _, policies = as_policies(log, candidates)
    # Auto fits a model where one can help, and otherwise does without.
    helps = bidding or (
        usual == "" and bool(log.labels) and all(p.whole for p in policies.values())
    )
    needed = [name for name in names if helps or find(name).tuning != "auto"]
    job = Job.prepare(log, policies, needed, model)

    groups: dict[tuple[str, bool], dict[str, Any]] = {}
    for name in names:
        estimator = find(name)
        auto = "balanced" if extras.loggers and estimator.tuning == "auto" else ""
        key = estimator.weighting or usual or auto, bool(estimator.tuning)
        groups.setdefault(key, {})[name] = estimator
    jobs = [replace(job, estimators=groups.pop(("", False)))] if ("", False) in groups else []
    for (weighting, _), estimators in groups.items():
        for name, policy in policies.items():
            single = replace(job, policies={name: policy}, estimators=estimators)
            jobs.append(tuned(bids.described(_reweighted(single, weighting, model, extras))))
    return [(policy, name) for policy in policies for name in names], jobs


def _reweighted(job: Job, weighting: str, model: Any, extras: weights.Extras) -> Job:
    if weighting in sequences.AIMS:
        return sequences.by_episode(job, weighting, extras)
    if weighting == "balanced":
        return weights.balanced(job, extras.loggers)
    if weighting == "embedded":
        return weights.embedded(job, extras)
    return weights.more_robust(job, model) if weighting == "mrdr" else job


def _defaults(usual: str, model: bool, extras: weights.Extras) -> list[str]:
    if usual == "whole":
        return ["sips", "rips", *["cascade_dr"] * model, *["iips"] * (extras.marginals is not None)]
    if usual == "kernel":
        return ["kernel_ips", "kernel_snips", *["kernel_dr"] * model]
    more = {"balanced_ips": extras.loggers, "mips": extras.embedding}
    return ["ips", "snips", *["dm", "dr"] * model, *(name for name in more if more[name])]


def _check_fit(names: list[str], usual: str) -> None:
    """Refuse estimators that would misread this kind of log."""
    for name in names:
        estimator = find(name)
        if usual == "whole" and not (
            estimator.weighting in sequences.AIMS or estimator.tuning == "auto"
        ):
            fit = [known for known, e in PLAIN.items() if e.weighting in sequences.AIMS]
            raise InputError(
                f"Estimator {name!r} takes each row as a decision of its own, but this log's rows "
                f"are steps of slates or episodes. Choose from {listing([*fit, 'auto'])}."
            )
        if usual == "kernel" and estimator.weighting not in ("", "kernel"):
            raise InputError(f"Estimator {name!r} needs discrete actions. Use 'kernel_dr'.")
