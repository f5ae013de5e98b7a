"""From what `evaluate` was asked to the jobs that answer it, in as few passes as they allow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ope.data.log import Log
from ope.errors import InputError, listing
from ope.estimators import PLAIN, ByEvidence, Estimator, Weighting, find
from ope.evaluation import bids, sequences, weights
from ope.evaluation.episodes import Episodes, has_steps
from ope.evaluation.job import Job
from ope.evaluation.tuning import Notes, tuned
from ope.models.reward import CrossFitted
from ope.models.training import sample
from ope.policies.base import Policy
from ope.policies.candidates import as_policies, named

# A model that nobody asked for may cost a second or so: this many rows x actions, and rows to fit.
AUTO_CELLS, AUTO_TRAINING_ROWS = 20_000_000, 100_000

Groups = dict[Weighting, dict[str, Estimator]]


@dataclass(frozen=True)
class Structure:
    """What a user knows beyond the rows: the options of `evaluate` that some estimators need."""

    loggers: Mapping[Any, Any] | None = None
    embedding: str | None = None
    marginals: Any = None
    logger_marginals: str | None = None
    bandwidth: float | None = None


@dataclass(frozen=True)
class Plan:
    """A table's rows, the jobs that fill them, and what tuning chose."""

    rows: list[tuple[str, str]]
    jobs: list[Job]
    notes: Notes


def plan(
    log: Log, candidates: Any, asked: str | Sequence[str] | None, model: Any, structure: Structure
) -> Plan:
    """Check a question, and settle all that it leaves to the data."""
    as_policies(log, {})  # refuses anything but a log
    candidates = _by_name(log, candidates)
    estimators = {name: find(name) for name in ([asked] if isinstance(asked, str) else asked or ())}
    bidding = bids.candidates_are_bids(log, candidates, estimators.values(), structure.bandwidth)
    stepped = has_steps(log)
    natural = Weighting.WHOLE if stepped else Weighting.KERNEL if bidding else Weighting.ROW
    if not estimators:
        estimators = {name: find(name) for name in _defaults(natural, model is not None, structure)}
    weightings = {
        name: _weighting(name, estimators[name], natural, structure) for name in estimators
    }

    if bidding:
        log, candidates = bids.smoothed(log, candidates, model, structure.bandwidth)
    _, policies = as_policies(log, candidates)
    fixed = [name for name in estimators if estimators[name].tuning != ByEvidence()]
    if model is None and len(fixed) < len(estimators):
        needed = any(estimators[name].uses_model for name in fixed)
        job = Job.prepare(log, policies, fixed, None if needed else _model_for_auto(log, policies))
    else:
        job = Job.prepare(log, policies, fixed, model)

    groups: Groups = {weighting: {} for weighting in weightings.values()}
    for name, weighting in weightings.items():
        groups[weighting][name] = estimators[name]
    by_step = {
        weighting: groups.pop(weighting) for weighting in sequences.AIMS if weighting in groups
    }
    jobs = _by_episode(job, by_step, structure) if by_step else []
    notes: Notes = {}
    for weighting, group in groups.items():
        for reweighted in _reweighted(replace(job, estimators=group), weighting, model, structure):
            settled, chosen = tuned(reweighted)
            jobs.append(settled)
            notes |= chosen
    return Plan([(policy, name) for policy in policies for name in estimators], jobs, notes)


def _by_name(log: Log, candidates: Any) -> dict[str, Any]:
    """Continuous actions have no table of probabilities, so a dict of numbers holds bids."""
    if not log.labels and isinstance(candidates, Mapping) and candidates:
        return {str(name): candidate for name, candidate in candidates.items()}
    return named(candidates)


def _defaults(natural: Weighting, model: bool, structure: Structure) -> list[str]:
    """`auto`, and then the standard estimators that the log and the options allow."""
    if natural is Weighting.WHOLE:
        by_slot = structure.marginals is not None
        allowed = {"sips": True, "rips": True, "cascade_dr": model, "iips": by_slot}
    elif natural is Weighting.KERNEL:
        allowed = {"kernel_ips": True, "kernel_snips": True, "kernel_dr": model}
    else:
        allowed = {"ips": True, "snips": True, "dm": model, "dr": model}
        allowed |= {"balanced_ips": bool(structure.loggers), "mips": bool(structure.embedding)}
    return ["auto", *(name for name in allowed if allowed[name])]


def _weighting(
    name: str, estimator: Estimator, natural: Weighting, structure: Structure
) -> Weighting:
    """How an estimator is weighed on this kind of log. One that would misread it is refused."""
    own = estimator.weighting
    if estimator.tuning == ByEvidence():
        return Weighting.BALANCED if natural is Weighting.ROW and structure.loggers else natural
    if natural is Weighting.WHOLE and own not in sequences.AIMS:
        fitting = [known for known in PLAIN if PLAIN[known].weighting in sequences.AIMS]
        raise InputError(
            f"Estimator {name!r} takes each row as a decision of its own, but this log's rows "
            f"are steps of slates or episodes. Choose from {listing(['auto', *fitting])}."
        )
    if natural is Weighting.KERNEL and own not in (Weighting.ROW, Weighting.KERNEL):
        raise InputError(f"Estimator {name!r} needs discrete actions. Use 'kernel_dr'.")
    return natural if own is Weighting.ROW else own


def _model_for_auto(log: Log, policies: Mapping[str, Policy]) -> CrossFitted | None:
    """The default model, if it is quick, has features to learn from and can value every policy."""
    if len(log) * len(log.labels) > AUTO_CELLS:
        return None
    has_features = bool(log.context) or log.items is not None
    whole = bool(log.labels) and all(policy.whole for policy in policies.values())
    if (has_features and whole) or all(isinstance(p, bids.Blurred) for p in policies.values()):
        with suppress(InputError):  # too few rows or users to cross-fit
            return CrossFitted.fit(sample(log, AUTO_TRAINING_ROWS))
    return None


def _by_episode(job: Job, groups: Groups, structure: Structure) -> list[Job]:
    """The jobs that weigh steps. The rows are arranged once, and scored once for each policy."""
    given = structure.marginals, structure.logger_marginals
    marginals = sequences.marginals_of(job, list(groups), *given)
    episodes, jobs = Episodes.of(job.log), []
    for name, policy in job.policies.items():
        one = replace(job, policies={name: policy})
        jobs += sequences.by_episode(one, episodes, groups, marginals.get(name))
    return list(map(bids.described, jobs))


def _reweighted(job: Job, weighting: Weighting, model: Any, structure: Structure) -> list[Job]:
    """Policies share a job where rows keep their weights. Otherwise each has one of its own."""
    if weighting is Weighting.ROW:
        return [job]
    jobs = []
    for name, policy in job.policies.items():
        one = replace(job, policies={name: policy})
        if weighting is Weighting.BALANCED:
            one = weights.balanced(one, structure.loggers)
        elif weighting is Weighting.EMBEDDED:
            one = weights.embedded(one, structure.embedding, structure.loggers)
        elif weighting is Weighting.REFITTED:
            one = weights.more_robust(one, model)
        jobs.append(bids.described(one))
    return jobs
