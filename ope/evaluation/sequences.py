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
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array, auto
from ope.core.scores import Steps, importance_weight, one_reward, one_weight, prefix_weights
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import ACTION, PROPENSITY, REWARD, SLATE
from ope.data.tally import Scores, tally
from ope.errors import InputError, Message, Option
from ope.estimators import IPS, SNIPS, Base, ByEvidence, Estimator, Terms, Weighting
from ope.evaluation import rankings
from ope.evaluation.diagnostics import diagnostics
from ope.evaluation.episodes import (
    LENGTH,
    Columns,
    WithoutReplacement,
    by_episode,
    numbered,
    per_step,
    step_name,
    total_range,
)
from ope.evaluation.intervals import Intervals
from ope.evaluation.job import Job
from ope.evaluation.tuning import auto_note
from ope.policies.base import Policy
from ope.policies.builtin import Greedy
from ope.policies.candidates import Probability, as_policy

AIMS = {
    Weighting.WHOLE: "policy value",
    Weighting.PREFIX: "policy value, if no step changes an earlier step's reward",
    Weighting.SLOT: "policy value, if no slot changes another slot's reward",
    Weighting.SLOT_SUM: "policy value, if a slate's reward is a sum of one term for each slot",
    Weighting.EXPOSURE: "policy value, if a slot only changes how often its item is seen",
}
CLICK_MODELS = {
    None: Weighting.WHOLE,
    "cascade": Weighting.PREFIX,
    "item_position": Weighting.SLOT,
    "position": Weighting.EXPOSURE,
}


def jobs(
    job: Job, groups: Mapping[Weighting, Mapping[str, Estimator]], known: Mapping[str, Any]
) -> list[Job]:
    """A job for each policy and weighting, on a log with a row for each slate or episode."""
    (steps, ranks), found = scored(job, groups, known), []
    longest = steps.log.select(pl.col(LENGTH).max()).item()
    for (name, policy), (weighting, estimators) in product(job.policies.items(), groups.items()):
        reweigh = partial(terms_of, name, policy, weighting, longest, REWARD)
        one = replace(steps, policies={name: policy}, reweigh=reweigh, aim=AIMS[weighting])
        autos = [key for key, estimator in estimators.items() if estimator.tuning == ByEvidence()]
        settled = {**estimators, **{key: _auto(one, weighting, longest) for key in autos}}
        if ranks and (fault := unmatched(one, weighting, [policy, job.logger])):
            settled = {
                key: replace(e, combine=lambda *m: m[0] * np.nan) for key, e in settled.items()
            }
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
    else:
        marginals = {name: _marginals(log, name, weightings, known) for name in job.policies}
        (steps, ranks), among_left = numbered(log), job
        if ranks and any(policy.whole for policy in job.policies.values()):
            policies = {n: WithoutReplacement(p) if p.whole else p for n, p in job.policies.items()}
            logger = job.logger and WithoutReplacement(job.logger)
            among_left = replace(job, policies=policies, logger=logger)
            notes = ["None repeats an action, so the policy is taken to choose among those left."]
        score = partial(_step_scores, among_left, marginals, Weighting.SLOT_SUM in weightings)
        rows = by_episode(steps, score, outcomes)
    rows = rows.with_columns(pl.lit(0.0).alias(ACTION), pl.lit(1.0).alias(PROPENSITY))
    whole = log.with_frame(rows, logger=None, fixed_logger=None, items=None)
    whole = whole.with_schema(context=(), labels=(), extra_labels=())
    whole = replace(
        whole, stated_range=total_range(whole, *(log.reward_range or log.observed_range))
    )
    notes.insert(
        0, f"Values are totals over a slate or episode, of which there are {len(whole):,}."
    )
    faults = rankings.logger_faults(job, whole) if SLATE in log.columns else job.faults
    return replace(job, log=whole, notes=tuple(notes), faults=faults), ranks


def _marginals(
    log: Log, name: str, weightings: Collection[Weighting], known: Mapping[str, Any]
) -> list[Policy]:
    """A candidate's chance of each logged item in its slot, and the logger's, if they are given."""
    own, logger = known.get("marginals"), known.get("logger_marginals")
    both = [own.get(name) if isinstance(own, Mapping) else own, logger]
    if Weighting.EXPOSURE in weightings:
        raise InputError("The position-based model needs a ranked log: ", Option("rank"), ".")
    if all(given is not None for given in both):
        return [as_policy(log, Probability(c) if isinstance(c, str) else c) for c in both]
    if {Weighting.SLOT, Weighting.SLOT_SUM} & {*weightings}:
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
        own = {"ratio": terms.weight, "unsupported": job.coverage(name, terms)[0]}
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
        raise InputError(Option("logger_marginals"), " is 0 for an item that the logger showed.")
    if not np.allclose(offered, needed, rtol=1e-3):
        raise InputError(
            "The pseudo-inverse here needs a logger that fills each slot independently, but "
            f"{Option('logger_marginals')} differs from the propensities. Use 'rips' or 'iips'."
        )


def terms_of(
    name: str, policy: Policy, weighting: Weighting, longest: int, outcome: str, chunk: Chunk
) -> Terms:
    """One policy's terms for each slate or episode of a `scored` log."""
    steps, own = Steps(chunk[LENGTH].astype(np.intp)), partial(per_step, chunk, policy=name)
    zeros, before = np.zeros(len(chunk)), steps.before(np.multiply, own("ratio"))
    unsupported = steps.total(before * own("unsupported"))
    weights, reward = prefix_weights(steps, own("ratio")), chunk[outcome]
    weight, predicted, direct = weights[steps.last], zeros, zeros
    if weighting is Weighting.PREFIX:
        weight = one_weight(steps, weights, weight, longest)
        predicted = one_reward(steps, weights, weight, own("predicted"))
        direct = steps.total(before * own("direct"))
    elif weighting is Weighting.EXPOSURE:  # these average 1 if each slot counts by its examination
        weights, seen = own("exposure"), per_step(chunk, "examination")
        weight = steps.total(weights * seen) / steps.total(seen)
    elif weighting is not Weighting.WHOLE:
        weights, unsupported = own("marginal"), steps.total(own("unsupported")) / longest
        weight = one_weight(steps, weights, zeros + 1, longest)
    if weighting is Weighting.SLOT_SUM:  # regrouped for the bounds: see `PSEUDO_INVERSE`
        predicted = direct = (1 - longest) * reward
    elif weighting is not Weighting.WHOLE:
        reward = one_reward(steps, weights, weight, per_step(chunk, outcome))
    return Terms(reward, weight, predicted, direct, chunk, policy, (unsupported, 0), longest)


def unmatched(job: Job, weighting: Weighting, rankers: Iterable[Any]) -> Message | None:
    """Why there is no estimate, if a sorted ranker's slates all but never turn up in the log."""
    if weighting not in (Weighting.WHOLE, Weighting.PREFIX) or len(job.log) < 100:
        return None
    ((name, sums),) = job.gather(lambda t: np.array([t.weight.sum(), np.sum(t.weight > 0)])).items()
    mean, matched = sums / len(job.log)
    sorts = matched < 0.5 or any(isinstance(p, Greedy) for p in rankers)
    if not sorts or 0.5 < mean < 2:
        return None
    return Message(
        f"There is no estimate for {name!r} without an assumption: the logger all but never makes "
        "the same choices from first to last. To judge a ranker that sorts by its score, read a "
        "ranked log with a click model, such as the position-based one."
    )


def auto_intervals(job: Job, tail: float) -> Intervals:
    """The default interval of `auto`, where the log is large enough for normal intervals.

    Its own normal interval leaves out its bias, and that of the self-normalised estimate leaves out
    the heavy rows that didn't turn up. They seldom fail together, so it spans both.
    """
    autos = {name: estimator for name, estimator in job.estimators.items() if estimator.biased}
    if not autos:
        return {}
    both, (policy,) = replace(job, estimators={**autos, "": SNIPS}), job.policies
    sums, z = both.tally(products=True), -NormalDist().inv_cdf(tail)
    found = diagnostics(sums, policy)

    def ends(name: str, errors: float) -> Array:
        half_width = errors * both.standard_error(sums, policy, name)
        return both.value(sums, policy, name) + np.array([-half_width, half_width])

    few = min(found["ess"] * 3, found["rewarded_rows"], sums.units) < 30
    if few or found["unsupported"] or not np.ptp(ends("", z)) > 1e-6 * abs(job.log.mean_reward):
        return {}
    rewards = job.log.reward_range or job.log.observed_range
    spans = {name: np.clip([*ends(name, 1.25 * z), *ends("", z)], *rewards) for name in autos}
    return {(policy, name): (span.min(), span.max()) for name, span in spans.items()}


def _auto(job: Job, weighting: Weighting, longest: int) -> Estimator:
    """The start plus a share of each reading, or else the estimator of the user's click model."""
    if weighting not in (Weighting.WHOLE, Weighting.PREFIX):
        return replace(IPS, note="This estimate rests on the log's click model.")
    (name,), log = job.policies, job.log
    by_slot = step_name("marginal", name) in log.columns
    effects = auto.EFFECTS if weighting is Weighting.WHOLE else auto.FORWARD
    names = [*effects, *auto.CONTROLS] + [auto.BY_SLOT] * by_slot

    def layout(chunk: Chunk) -> tuple[Steps, list[Array]]:
        ratio, *model = (per_step(chunk, term, name) for term in ("ratio", "predicted", "direct"))
        return Steps(chunk[LENGTH].astype(np.intp)), [ratio, per_step(chunk, REWARD), *model]

    def profile_sums(chunk: Chunk) -> Array:
        count = np.ones(len(chunk)) if chunk.count is None else chunk.count
        return auto.Profile.sums(*layout(chunk), count, longest)

    def readings(chunk: Chunk) -> Columns:
        return auto.readings(*layout(chunk), per_step(chunk, "marginal", name), profile)

    with np.errstate(all="ignore"):
        profile = auto.Profile.of(log.reduce(profile_sums))
        shares, correction = _shares(log, readings, names, profile.independent_variances())

    def scores(terms: Terms) -> tuple[Array]:
        found = readings(terms.chunk)
        return (sum((share * found[n] for n, share in shares.items()), found[auto.START]),)

    note = auto_note(correction, modelled=job.model is not None)
    return Estimator(scores, base=Base.SNIPS, biased=True, note=note)


def _shares(
    log: Log, readings: Callable[[Chunk], Columns], names: list[str], floors: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """Each reading's share in `auto`, and what they add to the start."""

    def score(chunk: Chunk) -> Scores[None]:
        found: dict[Any, Array] = readings(chunk) | {REWARD: chunk[REWARD]}
        powers = {(n, k): found[n] ** k for n in (REWARD, *auto.CONTROLS) for k in (2, 4)}
        return Scores(None, means=found | powers)

    sums = tally(log, score, products=True)
    variances = {n: np.maximum(sums.covariance(n, n), floors.get(n, 0) / sums.units) for n in names}
    for name in auto.CONTROLS:
        square, fourth = np.array([sums.mean((name, 2)), sums.mean((name, 4))])
        variances[name] = variances[name] * (1 + 2 * fourth / square**2 / sums.rows) + auto.STILL**2
    names = [name for name in names if np.isfinite(variances[name])]  # weights can overflow
    noise = np.array([[sums.covariance(a, b) for a in names] for b in [auto.START, *names]])
    np.fill_diagonal(noise[1:], [(1 + auto.STILL) * variances[name] for name in names])
    means, square = np.array([*map(sums.mean, names)]), sums.mean((REWARD, 2))
    unit = max(square - sums.mean(REWARD) ** 2, auto.STILL**2 * square, 1e-100)
    shares = auto.reading_shares(names, means, noise[1:], noise[0], unit)
    return dict(zip(names, shares, strict=True)), float(shares @ means)
