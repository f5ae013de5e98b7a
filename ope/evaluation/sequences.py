"""Slates and episodes. Each becomes one row, to which the usual estimators and intervals apply.

The weightings differ only in the weight W that a step's reward gets. An episode's weight is the
mean of its W, and its reward the number that makes weight * reward = the sum of W * reward.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import places_in
from ope.data.log import Log
from ope.data.roles import ACTION, COUNT, EPISODE, POSITION, PROPENSITY, REWARD, ROW, TIME, USER
from ope.errors import InputError
from ope.estimators import Terms, Weighting
from ope.evaluation.job import Job
from ope.evaluation.scorer import Reweighted, Scorer
from ope.policies.builtin import Policy
from ope.policies.candidates import Probability, as_policy

AIMS = {
    Weighting.WHOLE: "policy value",
    Weighting.PREFIX: "policy value, if no step changes an earlier step's reward",
    Weighting.SLOT: "policy value, if no slot changes another slot's reward",
    Weighting.SLOT_SUM: "policy value, if a slate's reward is a sum of one term for each slot",
}


def has_steps(log: Log) -> bool:
    """Whether some slate or episode has more than one row."""
    if EPISODE not in log.columns:
        return False
    names = log.query(lambda rows: rows.select(pl.col(EPISODE).unique()))
    return names[EPISODE].n_unique() < len(log)


@dataclass(frozen=True, eq=False)
class Steps:
    """Where each row of a log stands among its episodes. It holds a few numbers a row in memory."""

    log: Log
    rows: Array  # the log's row numbers, rising
    episode: Array  # each row's episode, counted from 0
    step: Array  # and its place in that episode
    firsts: pl.DataFrame  # what each episode keeps of its first row
    shown: Array | None  # in a log of rankings, episodes x steps: the actions' codes

    @classmethod
    def of(cls, log: Log) -> Steps:
        """Order each episode by position, or else by time, or else as in the source."""
        if EPISODE not in log.columns:
            raise InputError(
                "Name the column that says which slate each row is in: episode=COLUMN."
            )
        order = next(c for c in (POSITION, TIME, ROW) if c in log.columns)
        kept = [ROW, *(c for c in (USER, TIME, COUNT) if c in log.columns)]
        rows = log.query(lambda rows: rows.select(*{*kept, EPISODE, ACTION, order})).sort(ROW)
        step = pl.col(order).rank("ordinal").over(EPISODE) - 1
        rows = rows.with_columns(
            step=step, episode=pl.col(ROW).min().over(EPISODE).rank("dense") - 1
        )
        odd = rows.filter(pl.col("step") + 1 != pl.col(order).rank("dense"))
        if order == POSITION and odd.height:
            raise InputError(
                f"Episode {odd[EPISODE][0]!r} skips or repeats a position, near "
                f"{log.schema.row_name(odd[ROW][0])}. Each needs all of its steps, once."
            )
        firsts = rows.filter(step=0).sort("episode").select(kept)
        numbers, episodes, places = (rows[c].to_numpy() for c in (ROW, "episode", "step"))
        steps = cls(log, numbers, episodes, places, firsts, None)
        repeats = log.fixed_logger is not None or rows.select(EPISODE, ACTION).is_duplicated().any()
        if repeats or not log.labels:
            return steps
        codes = places_in(rows[ACTION], log.labels)
        return replace(steps, shown=steps.table(codes, 0).astype(np.intp))

    def table(self, values: Array | float, padding: float) -> Array:
        """One value a row, as episodes x steps. Episodes that end early are padded."""
        table = np.full((self.firsts.height, self.step.max() + 1), float(padding))
        table[self.episode, self.step] = values
        return table

    def logged(self, policy: Policy) -> Array:
        """A policy's probability of each step's action."""
        found = self.log.reduce(lambda chunk: [policy.logged(chunk)], by_action=policy.whole)
        return self.table(np.concatenate(found), 1)

    def ranked(self, policy: Policy) -> Policy:
        """Where no episode repeats an action, a policy picks among the actions still left."""
        if self.shown is None or not policy.whole or self.step.max() == 0:
            return policy
        return _Remaining(policy, replace(self, log=Log((), self.log.schema)))

    def as_log(self, rewards: tuple[float, float] | None, **columns: Array) -> Log:
        """A log with one row for each episode, given the range of a step's reward."""
        frame = self.firsts.with_columns(**{ACTION: 0.0, PROPENSITY: 1.0})
        frame = frame.with_columns(**columns).sort(ROW)
        lengths = np.bincount(self.episode)
        # Where lengths vary, the steps that never happened count as rewards of 0.
        ends = [lengths.max(), 0] if np.ptp(lengths) else lengths[:1]
        totals = None if rewards is None else np.outer(rewards, ends)
        return Log(
            [frame],
            replace(self.log.schema.select(frame.columns), context=(), labels=(), extra_labels=()),
            estimated=self.log.estimated,
            stated_range=None if totals is None else (float(totals.min()), float(totals.max())),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Narrowed(Chunk):
    """Offers only unused actions, so that a greedy policy goes on to its next best."""

    unused: Array

    def offered(self, labels: Sequence[str]) -> Array:
        return np.asarray(super().offered(labels) & self.unused)


class _Remaining(Policy):
    def __init__(self, policy: Policy, steps: Steps) -> None:
        self.policy, self.steps, self.labels = policy, steps, policy.labels

    def probabilities(self, chunk: Chunk) -> Array:
        assert self.steps.shown is not None
        at = np.searchsorted(self.steps.rows, chunk[ROW])
        shown, step = self.steps.shown[self.steps.episode[at]], self.steps.step[at]
        row, earlier = np.nonzero(np.arange(shown.shape[1]) < step[:, None])
        unused = np.ones((len(chunk), chunk.width), dtype=bool)
        places = np.broadcast_to(chunk.places, unused.shape)
        np.logical_and.at(unused, row, places[row] != shown[row, earlier, None])
        narrowed = _Narrowed(chunk.frame, chunk.labels, chunk.own, chunk.slots, unused=unused)
        given = self.policy.on(narrowed)
        given, left = np.broadcast_to(given, unused.shape), given * unused
        total = left.sum(axis=1, keepdims=True)
        # A policy with nothing left repeats itself, and shows up as one that the log doesn't cover.
        return np.divide(left, total, out=given.copy(), where=total > 0)


def by_episode(job: Job, weighting: Weighting, marginals: Any, logger_marginals: str | None) -> Job:
    """The same job on a log with one row for each episode."""
    steps, (name,), scorer = Steps.of(job.log), job.policies, job.scorer
    policy = steps.ranked(job.policy)
    scorer = replace(scorer, logger=scorer.logger and steps.ranked(scorer.logger))

    def stacked(t: Terms) -> list[Array]:
        unsupported, heaviest = scorer.coverage(name, t)
        heavy = np.full(len(t.weight), heaviest) if policy is job.policy else t.weight
        return [np.stack([t.weight, heavy, t.reward, t.predicted, t.direct, unsupported])]

    found = np.hstack(replace(job, policies={name: policy}).gather(stacked))
    ratio, heavy, reward, predicted, direct, lost = map(steps.table, found, [1, 1, 0, 0, 0, 0])
    prefix = ratio.cumprod(axis=1)
    limits = np.exp(np.log(heavy.max(axis=0).clip(1)).cumsum().clip(max=60))  # on the prefixes
    before = np.hstack([np.ones((len(ratio), 1)), prefix[:, :-1]])
    if weighting in (Weighting.WHOLE, Weighting.PREFIX):
        each = prefix if weighting == Weighting.PREFIX else prefix[:, -1:]
        heaviest, lost = (
            limits.mean() if weighting == Weighting.PREFIX else limits[-1],
            before * lost,
        )
    else:
        each = _marginal_ratios(steps, name, weighting, marginals, logger_marginals)
        heaviest, lost = each.max(), lost.mean(axis=1, keepdims=True)
    weight = each.mean(axis=1)
    shares = np.divide(each, weight[:, None], out=np.ones(each.shape), where=weight[:, None] > 0)
    reward, predicted, direct = (
        x.sum(axis=1) for x in (shares * reward, shares * predicted, before * direct)
    )
    if weighting == Weighting.SLOT_SUM:  # (the sum of the weights - slots + 1) * the slate's reward
        reward = steps.table(found[2], 0).sum(axis=1)
        predicted = direct = (1 - each.shape[1]) * reward
    elif weighting != Weighting.PREFIX:
        predicted = direct = np.zeros(len(weight))
    columns = {"weight": weight, "predicted": predicted, "direct": direct, "lost": lost.sum(axis=1)}
    columns["steps"] = np.full(len(weight), each.shape[1])
    log = steps.as_log(
        job.log.reward_range or job.log.observed_range, **{REWARD: reward}, **columns
    )

    original = job.policy

    def make(c: Chunk) -> Terms:
        return Terms(
            c[REWARD], c["weight"], c["predicted"], c["direct"], c, original, (c["lost"], heaviest)
        )

    notes = [f"Values are totals over a slate or episode, of which there are {len(log):,}."]
    if policy is not job.policy:
        notes.append("None repeats an action, so the policy is taken to choose among those left.")
    scorer = Reweighted.like(Scorer.of(log, None), make)
    return replace(job, log=log, scorer=scorer, aim=AIMS[weighting], notes=tuple(notes))


def _marginal_ratios(
    steps: Steps, name: str, weighting: Weighting, marginals: Any, logger_marginals: str | None
) -> Array:
    """The candidate's chance of each logged item in its slot, over the logger's."""
    own = marginals.get(name) if isinstance(marginals, Mapping) else marginals
    if own is None or logger_marginals is None:
        raise InputError(
            f"Weighing by slot needs the chance of each logged item in its slot, for {name!r} "
            "and for the logger: marginals=COLUMN and logger_marginals=COLUMN."
        )
    wanted, offered, propensity = (
        steps.logged(as_policy(steps.log, Probability(c) if isinstance(c, str) else c))
        for c in (own, logger_marginals, PROPENSITY)
    )
    if not offered.all():
        raise InputError("logger_marginals is 0 for an item that the logger showed.")
    if weighting == Weighting.SLOT_SUM and not np.allclose(offered, propensity, rtol=1e-3):
        raise InputError(
            "The pseudo-inverse here needs a logger that fills each slot independently, but "
            "logger_marginals differs from the propensities. Use 'rips' or 'iips'."
        )
    return np.asarray(wanted / offered)


def whole_episodes(
    log: Log, policies: Mapping[str, Policy], columns: Sequence[str] = ()
) -> tuple[Log, dict[str, Any]]:
    """One row for each episode, with its total reward and each policy's chance of all of it.

    `columns`, by their stored names, are summed over each episode too.
    """
    steps = Steps.of(log)
    summed = log.query(lambda rows: rows.select(pl.col(*{REWARD, *columns}).cast(pl.Float64)))
    totals = {c.name: steps.table(c.to_numpy(), 0).sum(axis=1) for c in summed}
    logging = steps.logged(as_policy(log, Probability(PROPENSITY)))
    # Each is over the logger's, which is left at 1: a long product would underflow.
    ratios = {
        f"policy {place}": (steps.logged(steps.ranked(policy)) / logging).prod(axis=1)
        for place, policy in enumerate(policies.values())
    }
    episodes = steps.as_log(log.reward_range, **totals, **ratios)
    return episodes, dict(zip(policies, map(Probability, ratios), strict=True))
