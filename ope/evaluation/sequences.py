"""Slates and episodes. Each becomes one row, to which the usual estimators and intervals apply.

The weightings differ only in the weight W that a step's reward gets. An episode's weight is the
mean of its W, and its reward the number that makes weight * reward = the sum of W * reward. An
episode that ends early goes on, as far as the longest, with ratios of 1 and rewards of 0.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import PROPENSITY, REWARD, ROW
from ope.errors import InputError, Option
from ope.estimators import ByEvidence, Estimator, Terms, Weighting
from ope.evaluation import auto_steps
from ope.evaluation.episodes import STEP, Columns, Episodes, Ranked, Steps
from ope.evaluation.episodes import has_steps as has_steps
from ope.evaluation.job import Job
from ope.evaluation.regroup import regrouped
from ope.evaluation.scorer import Reweighted, Scorer
from ope.policies.base import Policy
from ope.policies.candidates import Probability, as_policy

AIMS = {
    Weighting.WHOLE: "policy value",
    Weighting.PREFIX: "policy value, if no step changes an earlier step's reward",
    Weighting.SLOT: "policy value, if no slot changes another slot's reward",
    Weighting.SLOT_SUM: "policy value, if a slate's reward is a sum of one term for each slot",
}
Marginals = tuple[Policy, Policy]  # a candidate's chance of an item in its slot, and the logger's


def marginals_of(
    job: Job, weightings: Sequence[Weighting], candidates: Any, logger: str | None
) -> dict[str, Marginals]:
    """The marginals of each policy that has them. Some weightings can't do without."""
    found = {}
    for name in job.policies:
        own = candidates.get(name) if isinstance(candidates, Mapping) else candidates
        if own is not None and logger is not None:
            wanted, offered = (Probability(c) if isinstance(c, str) else c for c in (own, logger))
            found[name] = as_policy(job.log, wanted), as_policy(job.log, offered)
        elif {Weighting.SLOT, Weighting.SLOT_SUM} & {*weightings}:
            raise InputError(
                f"Weighing by slot needs the chance of each logged item in its slot, for {name!r} "
                "and for the logger: ",
                Option("marginals", blank="COLUMN"),
                " and ",
                Option("logger_marginals", blank="COLUMN"),
                ".",
            )
    return found


def by_episode(
    job: Job,
    episodes: Episodes,
    groups: Mapping[Weighting, Mapping[str, Estimator]],
    marginals: Marginals | None,
) -> list[Job]:
    """One policy's job for each weighting, on a log with one row for each episode."""
    policy, longest = job.policy, episodes.longest
    steps = episodes.scored(_step_terms(job, marginals, Weighting.SLOT_SUM in groups))
    peaks = steps.query(lambda rows: rows.group_by(STEP).agg(pl.col("heavy", "marginal").max()))
    peaks = peaks.group_by(STEP).max().sort(STEP)
    # The most that the product of the ratios can be by each step. The cap stops an overflow.
    limits = np.exp(np.log(peaks["heavy"].to_numpy().clip(1)).cumsum().clip(max=60))
    by_slot = peaks["marginal"].to_numpy().max(initial=1)
    weighings: dict[Weighting, tuple[Callable[[Steps], Columns], float]] = {
        Weighting.WHOLE: (_whole, limits[-1]),
        Weighting.PREFIX: (partial(_prefix, longest), limits.mean()),
        Weighting.SLOT: (partial(_slot, longest), by_slot),
        Weighting.SLOT_SUM: (partial(_slot_sum, longest), by_slot),
    }
    notes = [f"Values are totals over a slate or episode, of which there are {episodes.count:,}."]
    if episodes.rankings and policy.whole:
        notes.append("None repeats an action, so the policy is taken to choose among those left.")
    rewards = job.log.reward_range or job.log.observed_range

    jobs = []
    for weighting, estimators in groups.items():
        total, heaviest = weighings[weighting]
        autos = [name for name in estimators if estimators[name].tuning == ByEvidence()]
        if autos:
            profile = auto_steps.Profile.of(steps)
            log = episodes.as_log(steps, partial(_with_readings, total, profile), rewards)
            modelled = job.scorer.model is not None
            auto = auto_steps.auto(log, profile, modelled=modelled, by_slot=bool(marginals))
            estimators = {**estimators, **dict.fromkeys(autos, auto)}
        else:
            log = episodes.as_log(steps, total, rewards)
        scorer = Reweighted.like(Scorer.of(log, None), partial(_episode_terms, policy, heaviest))
        described = replace(job, aim=AIMS[weighting], notes=tuple(notes))
        jobs.append(replace(described, log=log, scorer=scorer, estimators=estimators))
    return jobs


def whole_episodes(
    log: Log, policies: Mapping[str, Policy], columns: Sequence[str] = (), keep: Sequence[str] = ()
) -> tuple[Log, dict[str, Any]]:
    """One row for each episode, with its total reward and each policy's chance of all of it.

    `columns` are summed over each episode too, and those to `keep` come from its first step, as
    its user and time do. Both go by their stored names.
    """
    summed = list(dict.fromkeys([REWARD, *columns]))
    # Each chance is over the logger's, which is left at 1: a long product would underflow.
    ratios = {f"ope:policy {place}": policy for place, policy in enumerate(policies.values())}

    def score(chunk: Chunk, ranked: Ranked) -> Columns:
        found = {key: ranked(p).logged(chunk) / chunk[PROPENSITY] for key, p in ratios.items()}
        return found | {column: chunk[column].astype(float) for column in summed}

    def total(steps: Steps) -> Columns:
        products = {key: np.multiply.reduceat(steps[key], steps.first) for key in ratios}
        return products | {column: steps.total(steps[column]) for column in summed}

    episodes = Episodes.of(log)
    steps = episodes.scored(score, [column for column in keep if column not in summed])
    whole = episodes.as_log(steps, total, log.reward_range)
    if len(whole.parts) > 1:  # a bound for a logger that adapts takes the episodes in order
        end = whole.query(lambda rows: rows.select(pl.col(ROW).max())).max().item() + 1
        parts = regrouped(whole, pl.col(ROW) / end, lambda rows: rows.sort(ROW))
        whole = replace(whole, parts=parts)
    return whole, dict(zip(policies, map(Probability, ratios), strict=True))


def _step_terms(
    job: Job, marginals: Marginals | None, independent: bool
) -> Callable[[Chunk, Ranked], Columns]:
    """The way to score each step as if it were a decision of its own."""
    (name,), policy, scorer = job.policies, job.policy, job.scorer

    def score(chunk: Chunk, ranked: Ranked) -> Columns:
        among_left = replace(scorer, logger=scorer.logger and ranked(scorer.logger))
        terms = among_left.terms(chunk, ranked(policy))
        lost, heaviest = among_left.coverage(name, terms)
        ones = np.ones(len(chunk))
        return {
            REWARD: terms.reward,
            "ratio": terms.weight,
            "predicted": terms.predicted,
            "direct": terms.direct,
            "lost": lost,
            "heavy": ones * heaviest if terms.policy is policy else terms.weight,
            "marginal": _marginal_ratio(chunk, marginals, independent) if marginals else ones,
        }

    return score


def _marginal_ratio(chunk: Chunk, marginals: Marginals, independent: bool) -> Array:
    """The candidate's chance of each logged item in its slot, over the logger's."""
    wanted, offered = (policy.logged(chunk) for policy in marginals)
    if not offered.all():
        raise InputError(Option("logger_marginals"), " is 0 for an item that the logger showed.")
    if independent and not np.allclose(offered, chunk[PROPENSITY], rtol=1e-3):
        raise InputError(
            "The pseudo-inverse here needs a logger that fills each slot independently, but ",
            Option("logger_marginals"),
            " differs from the propensities. Use 'rips' or 'iips'.",
        )
    return np.asarray(wanted / offered)


def _episode_terms(policy: Policy, heaviest: float, chunk: Chunk) -> Terms:
    predicted, direct = (
        chunk[column] if column in chunk.frame else np.zeros(len(chunk))
        for column in ("predicted", "direct")
    )
    coverage = chunk["lost"], heaviest
    return Terms(chunk[REWARD], chunk["weight"], predicted, direct, chunk, policy, coverage)


def _whole(steps: Steps) -> Columns:
    before = steps.before(np.multiply, steps["ratio"])
    return {
        "weight": (before * steps["ratio"])[steps.last],
        REWARD: steps.total(steps[REWARD]),
        "lost": steps.total(before * steps["lost"]),
    }


def _with_readings(
    total: Callable[[Steps], Columns], profile: auto_steps.Profile, steps: Steps
) -> Columns:
    return total(steps) | auto_steps.readings(steps, profile)


def _prefix(longest: int, steps: Steps) -> Columns:
    before = steps.before(np.multiply, steps["ratio"])
    prefix = before * steps["ratio"]
    weight, shares = _averaged(steps, prefix, prefix[steps.last], longest)
    return {
        "weight": weight,
        REWARD: steps.total(shares * steps[REWARD]),
        "predicted": steps.total(shares * steps["predicted"]),
        "direct": steps.total(before * steps["direct"]),
        "lost": steps.total(before * steps["lost"]),
    }


def _slot(longest: int, steps: Steps) -> Columns:
    weight, shares = _averaged(steps, steps["marginal"], 1.0, longest)
    lost = steps.total(steps["lost"]) / longest
    return {"weight": weight, REWARD: steps.total(shares * steps[REWARD]), "lost": lost}


def _slot_sum(longest: int, steps: Steps) -> Columns:
    """The pseudo-inverse, and its regrouping for the bounds: see `PSEUDO_INVERSE`."""
    reward = steps.total(steps[REWARD])
    control = (1 - longest) * reward
    slots = np.full(len(reward), longest)
    own = {REWARD: reward, "predicted": control, "direct": control, "steps": slots}
    return _slot(longest, steps) | own


def _averaged(
    steps: Steps, weights: Array, after_end: Array | float, longest: int
) -> tuple[Array, Array]:
    """Each episode's mean weight, and each step's weight as a multiple of that."""
    mean = (steps.total(weights) + (longest - steps.lengths) * after_end) / longest
    means = steps.spread(mean)
    return mean, np.divide(weights, means, out=np.ones(len(weights)), where=means > 0)
