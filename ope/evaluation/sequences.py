"""Estimates on slates and episodes. Each becomes one row, to which the usual estimators apply.

The weightings differ only in the weight that a step's reward gets: see `ope.core.scores`. An
episode's weight is the mean of its steps', and its reward the number that makes weight * reward =
the sum of their products.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
import polars as pl

from ope.core import Array, auto
from ope.core.scores import importance_weight, one_reward, one_weight
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import ACTION, EPISODE, PROPENSITY, REWARD, SLATE
from ope.data.tally import Scores, tally
from ope.errors import InputError, Message, Option
from ope.estimators import IPS, Estimator, Terms, Weighting
from ope.evaluation import rankings
from ope.evaluation.episodes import (
    LENGTH,
    Columns,
    WithoutReplacement,
    are_rankings,
    by_episode,
    layout,
    per_step,
    step_name,
    total_range,
)
from ope.evaluation.job import Job
from ope.evaluation.tuning import auto_note
from ope.policies.base import Policy
from ope.policies.builtin import Greedy
from ope.policies.candidates import Probability, as_policy

AIMS: dict[Weighting, str] = {
    "whole": "policy value",
    "cascade": "policy value, if no step changes an earlier step's reward",
    "item_position": "policy value, if no slot changes another slot's reward",
    "additive": "policy value, if a slate's reward is a sum of one term for each slot",
    "position": "policy value, if a slot only changes how often its item is seen",
}


def weighting_of(log: Log) -> Weighting:
    """That of the log's click model. With none, slates and episodes are weighed whole."""
    return cast(Weighting, log.schema.click_model or "whole")


def jobs(
    job: Job, groups: Mapping[Weighting, Mapping[str, Estimator]], known: Mapping[str, Any]
) -> list[Job]:
    """A job for each policy and weighting, on a log with a row for each slate or episode."""
    (steps, ranks), found = scored(job, groups, known), []
    longest = steps.log.select(pl.col(LENGTH).max()).item()
    for (name, policy), (weighting, estimators) in product(job.policies.items(), groups.items()):
        reweigh = partial(terms_of, name, policy, weighting, longest, REWARD)
        one = replace(steps, policies={name: policy}, reweigh=reweigh, aim=AIMS[weighting])
        autos = [key for key, estimator in estimators.items() if estimator.tuning == "auto"]
        settled = {**estimators, **{key: _auto(one, weighting, longest) for key in autos}}
        if ranks and (fault := unmatched(one, weighting, [policy, job.logger])):
            for key, estimator in settled.items():
                settled[key] = replace(estimator, combine=lambda *means: means[0] * np.nan)
            one = replace(one, faults=(fault, *one.faults))
        found.append(replace(one, estimators=settled, model=None))
    return found


def scored(
    job: Job, weightings: Collection[Weighting], known: Mapping[str, Any], outcomes: Any = None
) -> tuple[Job, bool]:
    """The job on a log with a row for each slate or episode, and lists of its steps' numbers.

    With it comes whether they are rankings, in which no action repeats.
    `outcomes` maps each column to add up, besides the reward, to the column that it came from.
    """
    log, outcomes = job.log, {REWARD: REWARD, **(outcomes or {})}
    ranks, notes = SLATE in log.columns, []
    if ranks:
        rows = rankings.by_request(job, weightings, outcomes)
    elif EPISODE not in log.columns:
        raise InputError(f"Name each row's slate: {Option('episode', blank='COLUMN')}.")
    else:
        marginals = {name: _marginals(log, name, weightings, known) for name in job.policies}
        ranks, among_left = are_rankings(log), job
        if above := ranks and any(policy.whole for policy in job.policies.values()):
            policies = {n: WithoutReplacement(p) if p.whole else p for n, p in job.policies.items()}
            logger = job.logger and WithoutReplacement(job.logger)
            among_left = replace(job, policies=policies, logger=logger)
            notes = ["None repeats an action, so the policy is taken to choose among those left."]
        score = partial(_step_scores, among_left, marginals, "additive" in weightings)
        rows = by_episode(among_left, score, outcomes, above=above)
    rows = rows.with_columns(pl.lit(0.0).alias(ACTION), pl.lit(1.0).alias(PROPENSITY))
    whole = log.with_frame(rows, logger=None, fixed_logger=None, items=None)
    whole = whole.with_schema(context=(), labels=(), extra_labels=())
    totals = total_range(whole, *(log.reward_range or log.observed_range))
    whole = replace(whole, stated_range=totals)
    note = f"Values are totals over a slate or episode, of which there are {len(whole):,}."
    faults = rankings.logger_faults(job, whole) if SLATE in log.columns else job.faults
    return replace(job, log=whole, notes=(note, *notes), faults=faults), ranks


def _marginals(
    log: Log, name: str, weightings: Collection[Weighting], known: Mapping[str, Any]
) -> list[Policy]:
    """A candidate's chance of each logged item in its slot, and the logger's, if they are given."""
    own, logger = known.get("marginals"), known.get("logger_marginals")
    both = [own.get(name) if isinstance(own, Mapping) else own, logger]
    if "position" in weightings:
        raise InputError(f"The position-based model needs a ranked log: {Option('rank')}.")
    if all(given is not None for given in both):
        return [as_policy(log, Probability(c) if isinstance(c, str) else c) for c in both]
    if {"item_position", "additive"} & {*weightings}:
        raise InputError(
            f"Weighing by slot needs the chance of each logged item in its slot, for {name!r} and "
            f"for the logger: {Option('marginals', blank='COLUMN')} and "
            f"{Option('logger_marginals', blank='COLUMN')}."
        )
    return []


def _step_scores(
    job: Job, marginals: Mapping[str, list[Policy]], independent: bool, chunk: Chunk
) -> Columns:
    """Score each row as if it were a decision of its own."""
    found = {step_name(REWARD): chunk[REWARD]}
    for name, policy in job.policies.items():
        terms = job.terms(chunk, policy)
        own = {"ratio": terms.weight}
        if policy.whole:
            own["unsupported"] = job.coverage(name, terms)[0]
        if job.model is not None:
            own |= {"predicted": terms.predicted, "direct": terms.direct}
        if marginals[name]:
            wanted, offered = (given.logged(chunk) for given in marginals[name])
            _check_marginals(offered, chunk[PROPENSITY] if independent else offered)
            own["marginal"] = importance_weight(wanted, offered)
        found |= {step_name(term, name): values for term, values in own.items()}
    return found


def _check_marginals(offered: Array, needed: Array) -> None:
    if not offered.all():
        raise InputError(f"{Option('logger_marginals')} is 0 for an item that the logger showed.")
    if not np.allclose(offered, needed, rtol=1e-3):
        raise InputError(
            "The pseudo-inverse here needs a logger that fills each slot independently, but "
            f"{Option('logger_marginals')} differs from the propensities. Use 'rips' or 'iips'."
        )


def terms_of(
    name: str, policy: Policy, weighting: Weighting, longest: int, outcome: str, chunk: Chunk
) -> Terms:
    """One policy's terms for each slate or episode of a `scored` log."""
    steps, own = layout(chunk), partial(per_step, chunk, policy=name)
    zeros, before = np.zeros(len(chunk)), steps.before(np.multiply, own("ratio"))
    unsupported = steps.total(before * own("unsupported"))
    weights, reward = before * own("ratio"), chunk[outcome]
    weight, predicted, direct = weights[steps.last], zeros, zeros
    if weighting == "cascade":
        weight = one_weight(steps, weights, weight, longest)
        predicted = one_reward(steps, weights, weight, own("predicted"))
        direct = steps.total(before * own("direct"))
    elif weighting == "position":  # these average 1 if each slot counts by its examination
        weights, seen = own("exposure"), per_step(chunk, "examination")
        weight = steps.total(weights * seen) / steps.total(seen)
    elif weighting != "whole":
        weights, unsupported = own("marginal"), steps.total(own("unsupported")) / longest
        weight = one_weight(steps, weights, zeros + 1, longest)
    if weighting == "additive":  # regrouped for the bounds: see `ope.core.scores`
        predicted = direct = (1 - longest) * reward
    elif weighting != "whole":
        reward = one_reward(steps, weights, weight, per_step(chunk, outcome))
    return Terms(reward, weight, predicted, direct, chunk, policy, (unsupported, 0))


def unmatched(job: Job, weighting: Weighting, rankers: Iterable[Any]) -> Message | None:
    """Why there is no estimate, if a sorted ranker's slates all but never turn up in the log."""
    if weighting not in ("whole", "cascade") or len(job.log) < 100:
        return None
    ((name, sums),) = job.gather(lambda t: np.array([t.weight.sum(), np.sum(t.weight > 0)])).items()
    mean, matched = sums / len(job.log)
    sorts = matched < 0.5 or any(isinstance(p, Greedy) for p in rankers)
    if not sorts or 0.5 < mean < 2:
        return None
    return Message(
        f"There is no estimate for {name.removeprefix('ope:')!r} without an assumption: the logger "
        "all but never makes the same choices from first to last. To judge a ranker that sorts by "
        "its score, read a ranked log with a click model, such as the position-based one."
    )


def _auto(job: Job, weighting: Weighting, longest: int) -> Estimator:
    """The start plus a share of each reading, or else the estimator of the user's click model."""
    if weighting not in ("whole", "cascade"):
        return replace(IPS, note="This estimate rests on the log's click model.")
    (name,), log = job.policies, job.log
    by_slot = step_name("marginal", name) in log.columns
    effects = auto.EFFECTS if weighting == "whole" else auto.FORWARD
    names = [*effects, *auto.CONTROLS] + ([auto.BY_SLOT] if by_slot else [])

    def terms(chunk: Chunk) -> list[Array]:
        ratio, *model = (per_step(chunk, term, name) for term in ("ratio", "predicted", "direct"))
        return [ratio, per_step(chunk, REWARD), *model]

    def profile_sums(chunk: Chunk) -> Array:
        count = np.ones(len(chunk)) if chunk.count is None else chunk.count
        return auto.Profile.sums(layout(chunk), terms(chunk), count, longest)

    def readings(chunk: Chunk) -> Columns:
        marginal = per_step(chunk, "marginal", name)
        return auto.readings(layout(chunk), terms(chunk), marginal, profile)

    with np.errstate(all="ignore"):
        profile = auto.Profile(log.reduce(profile_sums))
        shares, correction = _shares(log, readings, names, profile.independent_variances())

    def scores(given: Terms) -> tuple[Array]:
        found = readings(given.chunk)
        return (sum((share * found[n] for n, share in shares.items()), found[auto.START]),)

    note = auto_note(correction, modelled=job.model is not None)
    return Estimator(scores, base="snips", biased=True, note=note)


def _shares(
    log: Log, readings: Callable[[Chunk], Columns], names: list[str], floors: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """Each reading's share in `auto`, and what they add to the start."""

    def score(chunk: Chunk) -> Scores[None]:
        found: dict[Any, Array] = readings(chunk) | {REWARD: chunk[REWARD]}
        found |= {(name, 2): found[name] ** 2 for name in (REWARD, *auto.CONTROLS)}
        return Scores(None, found | {(name, 4): found[name, 2] ** 2 for name in auto.CONTROLS})

    sums = tally(log, score, products=True)
    variances = {n: np.maximum(sums.covariance(n, n), floors.get(n, 0) / sums.units) for n in names}
    for name in auto.CONTROLS:
        square, fourth = np.array([sums.mean((name, 2)), sums.mean((name, 4))])
        variances[name] = variances[name] * (1 + 2 * fourth / square**2 / sums.rows) + auto.STILL**2
    names = [name for name in names if np.isfinite(variances[name])]  # weights can overflow
    noise = sums.covariances([auto.START, *names])[:, 1:]
    np.fill_diagonal(noise[1:], [(1 + auto.STILL) * variances[name] for name in names])
    means, square = np.array([*map(sums.mean, names)]), sums.mean((REWARD, 2))
    unit = max(square - sums.mean(REWARD) ** 2, auto.STILL**2 * square, 1e-100)
    shares = auto.reading_shares(names, means, noise[1:], noise[0], unit)
    return dict(zip(names, shares, strict=True)), float(shares @ means)
