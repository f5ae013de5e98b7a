"""`evaluate`: the value of each policy under each estimator, with intervals and diagnostics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import signature
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from ope.data.log import Log
from ope.data.schema import SLATE
from ope.data.tally import checked_resamples
from ope.errors import InputError, Option, check_between, check_choice, listing
from ope.estimators import PLAIN, Estimator, Weighting, find
from ope.evaluation import bids, sequences, weights
from ope.evaluation.checks import faults
from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, cautions, diagnostics, weight_faults
from ope.evaluation.episodes import has_steps
from ope.evaluation.evidence import z_score
from ope.evaluation.intervals import Intervals
from ope.evaluation.job import Job, Pair
from ope.evaluation.tuning import tuned
from ope.models.crossfit import sample
from ope.models.reward import CrossFitted
from ope.policies.base import Policy
from ope.policies.candidates import as_policies, named

if TYPE_CHECKING:
    import pandas as pd

# A model that nobody asked for may cost a second or so: this many rows x actions, and rows to fit.
AUTO_CELLS, AUTO_TRAINING_ROWS = 20_000_000, 100_000
HIDDEN_GAPS = ", over the actions that the logger could take"
UNDEFINED = "The policy takes too few of the logged actions, so this estimate is undefined."
TOO_FEW = "The effective sample size ({:.0f}) is too small to conclude anything."
OUT_OF_RANGE = "The estimate is outside the rewards' range: a few large weights outweigh the rest."
EXTRA_ROWS = "Users have more rows in one arm than in the other, which biases IPS but not SNIPS."

Known = Mapping[str, Any]  # `evaluate`'s options from `loggers` to `bandwidth`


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
        log: The logged decisions. If it is ranked or names episodes, a value is the total reward
            of a request or an episode.
        candidates: A policy in any form, or a dict of them. For continuous actions, the column
            of the actions that it would take.
        estimators: Names from `ope.estimators.NAMES`. By default "auto" comes first: it aims at
            the least error, and is the one to quote. IPS and SNIPS follow, or their forms for this
            kind of log, and DM and DR when there is a `reward_model`.
            "dros:50" fixes a setting, while "dros" and "dros:10/50/200" tune it.
        reward_model: A model or its predictions. An unfitted one is cross-fitted.
        loggers: For balanced estimators, the policy behind each value of the log's domain column.
        embedding: For MIPS, the column of the log or its items that holds each action's category.
        marginals: For a log with a row for each slot, the column of the candidate's chance of
            showing the logged item in its slot, or a dict of them by candidate. IIPS and the
            pseudo-inverse need it, and "auto" gains from it. A ranked log needs none.
        logger_marginals: The same column for the logger.
        bandwidth: For kernel estimators, how far a bid is blurred to each side. Tuned if not given.
        interval: "safe" allows for heavy rows that didn't turn up, and is for the policy's value
            even beside a biased estimator. "bootstrap" and "normal" do neither. The `covers` column
            says what each interval aims at, and on what assumption.
        confidence: The interval's level.
        resamples: How many the bootstrap draws.
        seed: The bootstrap's seed.

    Returns:
        A table with the `policy`, the `estimator`, its `value`, the interval (`ci_low`, `ci_high`
        and what it `covers`), diagnostics such as the effective sample size `ess`, and a `note`.

    Raises:
        InputError: A candidate, an estimator or an option doesn't suit the log, or a policy or
            model was fitted on the log's own rows.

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
    known = {"loggers": loggers, "embedding": embedding, "bandwidth": bandwidth}
    known |= {"marginals": marginals, "logger_marginals": logger_marginals}
    pairs, jobs = _jobs(log, candidates, estimators, reward_model, known)
    found: dict[Pair, Any] = {}
    for job in jobs:
        found |= _records(job, interval, (1 - confidence) / 2 / job.tried, resamples, seed)
    return pd.DataFrame([found[pair] for pair in pairs])


def bootstrap(
    log: Log,
    candidates: Any,
    *,
    estimators: str | Sequence[str] | None = None,
    reward_model: Any = None,
    resamples: int = 200,
    seed: int = 0,
    **known: Any,
) -> pd.DataFrame:
    """Every estimate in each resample of the rows.

    All share the same resamples, so the difference of two columns is a paired difference. Models
    and tuned settings are held fixed.

    Args:
        log: As for `evaluate`.
        candidates: As for `evaluate`.
        estimators: As for `evaluate`.
        reward_model: As for `evaluate`.
        resamples: How many to draw.
        seed: The seed of the draws.
        **known: `evaluate`'s options from `loggers` to `bandwidth`.

    Returns:
        A table with a row for each resample, and a column for each (policy, estimator).

    Raises:
        InputError: As for `evaluate`.
        TypeError: An option isn't one of `evaluate`'s.

    >>> import ope
    >>> ope.bootstrap(ope.Simulator().log(500), {"uniform": ope.Uniform()}, resamples=50).shape
    (50, 3)
    """
    import pandas as pd

    resamples = checked_resamples(resamples, seed)
    found: dict[Pair, Any] = {}
    signature(evaluate).bind(log, candidates, **known)  # refuses a mistyped option
    pairs, jobs = _jobs(log, candidates, estimators, reward_model, known)
    for job in jobs:
        sums = job.tally(resamples=resamples, seed=seed)
        found |= {pair: job.replicates(sums, *pair) for pair in job.pairs}
    table = pd.DataFrame({pair: found[pair] for pair in pairs})
    return table.rename_axis(index="resample", columns=["policy", "estimator"])


def _jobs(
    log: Log, candidates: Any, asked: str | Sequence[str] | None, model: Any, known: Known
) -> tuple[list[Pair], list[Job]]:
    """The table's rows, and the jobs that fill them in as few passes as their weights allow."""
    as_policies(log, {})  # refuses anything but a log
    # Continuous actions have no table of probabilities, so a dict of numbers holds bids.
    by_name = not log.labels and isinstance(candidates, Mapping) and candidates
    candidates = {str(n): c for n, c in candidates.items()} if by_name else named(candidates)
    estimators = {name: find(name) for name in ([asked] if isinstance(asked, str) else asked or ())}
    bandwidth, as_logged = known.get("bandwidth"), log
    natural: Weighting = "row"
    bidding = bids.candidates_are_bids(log, candidates, estimators.values(), bandwidth)
    if bidding:
        log, candidates = bids.smoothed(log, candidates, model, bandwidth)
        natural = "kernel"
    if has_steps(log):
        natural = sequences.weighting_of(log)
    estimators = estimators or {n: find(n) for n in _defaults(natural, model is not None, known)}
    groups: dict[Weighting, dict[str, Estimator]] = {}
    for name, estimator in estimators.items():
        groups.setdefault(_weighting(name, estimator, natural, known), {})[name] = estimator

    _, policies = as_policies(log, candidates)
    fixed = [name for name in estimators if estimators[name].tuning != "auto"]
    modelled = model is not None or any(estimators[name].uses_model for name in fixed)
    if SLATE in log.columns and (modelled or any(value is not None for value in known.values())):
        reason = "its weights are worked out from the rankers' scores"
        raise InputError(f"A ranked log takes no {Option('reward_model')} or marginals: {reason}.")
    unasked = None if modelled or len(fixed) == len(estimators) else _model_for_auto(log, policies)
    job = replace(Job.prepare(log, policies, fixed, unasked or model), faults=faults(as_logged))

    by_step = {w: groups.pop(w) for w in sequences.AIMS if w in groups}
    jobs = sequences.jobs(job, by_step, known) if by_step else []
    for weighting, group in groups.items():
        jobs += _reweighted(replace(job, estimators=group), weighting, model, known)
    pairs = list(product(policies, estimators))
    return pairs, [tuned(bids.described(one) if bidding else one) for one in jobs]


def _defaults(natural: Weighting, model: bool, known: Known) -> list[str]:
    """`auto`, and then the standard estimators that the log and the options allow."""
    if natural == "position":
        allowed: dict[str, Any] = {"pbm": True}
    elif natural in sequences.AIMS:
        by_slot = natural == "item_position" or known.get("marginals") is not None
        allowed = {"sips": True, "rips": True, "cascade_dr": model, "iips": by_slot}
    elif natural == "kernel":
        allowed = {"kernel_ips": True, "kernel_snips": True, "kernel_dr": model}
    else:
        allowed = {"ips": True, "snips": True, "dm": model, "dr": model}
        allowed |= {"balanced_ips": known.get("loggers"), "mips": known.get("embedding")}
    return ["auto", *(name for name in allowed if allowed[name])]


def _weighting(name: str, estimator: Estimator, natural: Weighting, known: Known) -> Weighting:
    """How an estimator is weighed on this kind of log. One that would misread it is refused."""
    own = estimator.weighting
    if estimator.tuning == "auto":
        return "balanced" if natural == "row" and known.get("loggers") else natural
    if natural in sequences.AIMS and own not in sequences.AIMS:
        fitting = [other for other in PLAIN if PLAIN[other].weighting in sequences.AIMS]
        raise InputError(
            f"Estimator {name!r} takes each row as a decision of its own, but this log's rows "
            f"are steps of slates or episodes. Choose from {listing(['auto', *fitting])}."
        )
    if natural == "kernel" and own not in ("row", "kernel"):
        raise InputError(f"Estimator {name!r} needs discrete actions. Use 'kernel_dr'.")
    return natural if own == "row" else own


def _model_for_auto(log: Log, policies: Mapping[str, Policy]) -> CrossFitted | None:
    """The default model, if it is quick, has features to learn from and can value every policy."""
    if len(log) * len(log.labels) > AUTO_CELLS or SLATE in log.columns:
        return None
    has_features = bool(log.with_stated_context().context) or log.items is not None
    whole = bool(log.labels) and all(policy.whole for policy in policies.values())
    if (has_features and whole) or all(isinstance(p, bids.Blurred) for p in policies.values()):
        with suppress(InputError):  # too few rows or users to cross-fit
            return CrossFitted.fit(sample(log, AUTO_TRAINING_ROWS))
    return None


def _reweighted(job: Job, weighting: Weighting, model: Any, known: Known) -> list[Job]:
    """Policies share a job where rows keep their weights. Otherwise each has one of its own."""
    alone, loggers = job.alone().values(), known.get("loggers")
    if weighting == "balanced":
        return [weights.balanced(one, loggers) for one in alone]
    if weighting == "embedded":
        return [weights.embedded(one, known.get("embedding"), loggers) for one in alone]
    if weighting == "refitted":
        return [weights.more_robust(one, model) for one in alone]
    return [job] if weighting == "row" else list(alone)


def _records(
    job: Job, interval: str | None, tail: float, resamples: int, seed: int
) -> dict[Pair, dict[str, Any]]:
    """A job's rows of the table, by policy and estimator."""
    intervals = Intervals(job, interval, tail)
    scores, products = [*intervals.scores.values()], intervals.products
    sums = intervals.job.tally(scores, resamples=resamples, seed=seed, products=products)
    lowest, highest = job.log.reward_range or job.log.observed_range
    records = {}
    for policy in job.policies:
        found = diagnostics(sums, policy)
        notes = [*(job.faults or weight_faults(sums, policy)), *job.log.notes]
        if job.log.estimated:
            notes.append("The propensities are estimated.")
        if abs(z_score(sums, (policy, "extra rows"))) > 4:
            notes.append(EXTRA_ROWS)
        notes += [*cautions(sums, policy, found), *job.notes]
        if found["ess"] < FEWEST_EFFECTIVE_ROWS:
            notes.append(TOO_FEW.format(found["ess"]))
        gaps_known = found["unsupported"] or (job.logger and job.policies[policy].whole)
        aim = job.aim if gaps_known else job.aim + HIDDEN_GAPS
        for name in job.estimators:
            estimator, value = job.pairs[policy, name], job.value(sums, policy, name)
            low, high = map(float, intervals.ends(sums, policy, name))
            covers = "estimator's own mean" if estimator.biased and interval != "safe" else aim
            own = [estimator.note]
            if np.isnan(value):
                own = [UNDEFINED]
            elif not lowest - 1e-9 <= value <= highest + 1e-9:
                own.insert(0, OUT_OF_RANGE)
            record = {"policy": policy, "estimator": name, "value": value, "ci_low": low}
            record |= {"ci_high": high, "covers": covers if interval else "", **found}
            records[policy, name] = record | {"note": " ".join(filter(None, notes + own))}
    return records
