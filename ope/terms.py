"""From rows x actions to the few numbers a row that estimators need, and their diagnostics."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ope.candidates import check_available, known_logger
from ope.chunks import ACTION, PROPENSITY, REWARD, ROW, Array, Chunk
from ope.errors import InputError
from ope.log import Log
from ope.models import CrossFitted, RewardModel
from ope.policies import Policy
from ope.sums import Scores, Sums

FEWEST_EFFECTIVE_ROWS = 100

# Each row's probability of an action that the logger never takes, and the largest possible weight.
Coverage = tuple[Array, float]


@dataclass(frozen=True)
class Terms:
    """One policy on one chunk."""

    reward: Array
    weight: Array  # the policy's probability of the logged action, over the logger's
    predicted: Array  # the model's reward for the logged action; zero without a model
    direct: Array  # the model's value of the policy in this context; zero without a model
    chunk: Chunk
    policy: Policy
    coverage: Coverage | None = None  # given only with weights that aren't the usual ones

    @property
    def residual(self) -> Array:
        """What the model missed."""
        return np.asarray(self.reward - self.predicted)


@dataclass(frozen=True, eq=False)
class Scorer:
    """What is the same for every chunk and policy."""

    log: Log  # without its rows
    model: RewardModel | None
    logger: Policy | None
    logged_labels: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, model: RewardModel | None) -> Scorer:
        """Prepare to score this log."""
        logger = known_logger(log)
        taken = log.taken() if logger is None and log.labels else ()
        return cls(log.outline([ACTION]), model, logger, taken)

    def terms(self, chunk: Chunk, policy: Policy) -> Terms:
        """Reduce a policy and the model to per-row numbers."""
        predicted = direct = np.zeros(len(chunk))
        if self.model is not None:
            predicted = chunk.logged(self.model.rewards(chunk))
            direct = policy.expect(chunk, self.model)
        weight = policy.logged(chunk) / chunk[PROPENSITY]
        return Terms(chunk[REWARD], weight, predicted, direct, chunk, policy)

    def logging(self, chunk: Chunk) -> Array | None:
        """The logger's probabilities where they are known, checked against the propensities."""
        if self.logger is None:
            return None
        bad = chunk.once("logger", partial(disagrees, self.logger))
        if bad.any():
            where = self.log.row_name(chunk[ROW][bad.argmax()])
            raise InputError(f"The logger's probability differs from the propensity in {where}.")
        return self.logger.on(chunk)

    def coverage(self, name: str, terms: Terms) -> Coverage:
        """How far the logger covers a policy, as far as both are known action by action."""
        chunk, unsupported, heaviest = terms.chunk, np.zeros(len(terms.chunk)), terms.weight.max()
        if not (terms.policy.whole and chunk.labels):
            return unsupported, heaviest
        probabilities, logging = terms.policy.on(chunk), self.logging(chunk)
        check_available(self.log, chunk, probabilities, name)
        if logging is None:
            never = chunk.align(np.ones((1, len(self.logged_labels))), self.logged_labels) == 0
        else:
            never = logging == 0
            most = probabilities.max(axis=0) if len(logging) == 1 else probabilities
            heaviest = (most / np.where(never, np.inf, logging)).max()
        return chunk.expect(probabilities, never) if never.any() else unsupported, heaviest

    def diagnose(self, name: str, terms: Terms, scores: Scores) -> None:
        """Add what `diagnostics` needs to a chunk's scores."""
        totals, peaks = scores.facts.totals, scores.facts.peaks
        weight, reward = terms.weight, terms.reward
        unsupported, heaviest = terms.coverage or self.coverage(name, terms)
        scores.bounded[name, "weight"] = weight
        totals[name, "weights"] = np.array([weight.sum(), weight @ weight])
        totals[name, "rewarded"] = np.count_nonzero(weight * reward)
        totals[name, "unsupported"] = unsupported.sum()
        totals["rows"], totals["rewards"] = len(reward), np.array([reward.sum(), reward @ reward])
        peaks[name, "weight"], peaks[name, "possible weight"] = weight.max(), heaviest
        # A density of 1 is no sign of a logger that never explores.
        peaks["propensity"] = -terms.chunk[PROPENSITY].min() if self.log.labels else 0.0
        if self.model is not None:
            totals["squared error"] = terms.residual @ terms.residual


@dataclass(frozen=True, eq=False)
class Reweighted(Scorer):
    """A scorer whose terms are made in another way."""

    make: Callable[[Chunk], Terms]

    @classmethod
    def like(cls, scorer: Scorer, make: Callable[[Chunk], Terms]) -> Reweighted:
        """The same scorer, but for its terms."""
        return cls(scorer.log, scorer.model, scorer.logger, scorer.logged_labels, make)

    def terms(self, chunk: Chunk, policy: Policy) -> Terms:
        return self.make(chunk)


def disagrees(logger: Policy, chunk: Chunk) -> Array:
    """The rows whose propensity isn't this policy's probability, allowing for rounding."""
    return ~np.isclose(logger.logged(chunk), chunk[PROPENSITY], rtol=1e-3, atol=1e-6)


def weight_limits(sums: Sums, name: str, level: float) -> tuple[float, float]:
    """Bounds on a policy's mean weight. It is 1 less the mass that the logger never takes."""
    weights, most = sums.histogram((name, "weight")), max(sums.peaks[name, "possible weight"], 1)
    return weights.lower(0, level), weights.upper(most, level)


def diagnostics(sums: Sums, name: str) -> dict[str, Any]:
    """How much of the log speaks for a policy."""
    totals, rows = sums.totals, sums.totals["rows"]
    total, squares = totals[name, "weights"]
    mean_weight = sums.mean((name, "weight"))
    unsupported = totals.get((name, "unsupported"), 0.0) / rows
    if mean_weight < 1 - unsupported and weight_limits(sums, name, 0.001)[1] < 0.999 - unsupported:
        unsupported = 1 - mean_weight
    spread = totals["rewards"][1] - totals["rewards"][0] ** 2 / rows
    return {
        "ess": float(total**2 / squares) if squares else 0.0,
        "mean_weight": mean_weight,
        "max_weight": float(sums.peaks[name, "weight"]),
        "rewarded_rows": int(totals[name, "rewarded"]),
        "unsupported": float(unsupported),
        "model_r2": float(1 - totals.get("squared error", np.nan) / spread)
        if spread > 0
        else np.nan,
    }


def impossible_weights(sums: Sums, name: str) -> bool:
    """Whether the weights average clearly more than 1, which true probabilities can't cause."""
    return sums.mean((name, "weight")) > 1.001 and weight_limits(sums, name, 1e-5)[0] > 1.001


def cautions(sums: Sums, name: str, found: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting a result for this policy."""
    notes = []
    if impossible_weights(sums, name):
        notes.append(
            f"The weights average {found['mean_weight']:.3g}, not 1: the propensities or the "
            "candidate's probabilities are wrong."
        )
    if sums.peaks["propensity"] <= -1 and found["mean_weight"] < 1:
        notes.append(
            "Every propensity is 1, so the log can't speak for any other action. Log with some "
            "exploration, or borrow from another domain with COPE."
        )
    elif found["unsupported"] >= 0.0005:
        notes.append(
            f"{found['unsupported']:.1%} of the policy is on actions that the log doesn't cover."
        )
    units, largest = sums.totals["units"], sums.peaks.get("stretch", 1.0)
    if units < min(sums.totals["rows"], FEWEST_EFFECTIVE_ROWS):
        notes.append(f"Each user counts once, and the log has only {units}.")
    elif largest > 10 and largest / units > 0.05:
        notes.append(
            f"One user has {largest / units:.0%} of the rows, which widens every bound. If that id "
            "is a placeholder, such as 'guest', leave it empty."
        )
    if found["ess"] < FEWEST_EFFECTIVE_ROWS:
        notes.append(
            f"The effective sample size ({found['ess']:.0f}) is too small to conclude anything."
        )
    return notes


def refuse_leaks(log: Log, fitted: Iterable[tuple[str, Any]]) -> None:
    """Refuse any policy or model that learned from the rows that are to judge it."""
    cleared: set[object] = set()  # policies often share a model
    for what, thing in fitted:
        witnesses = set() if isinstance(thing, CrossFitted) else set(getattr(thing, "seen", ()))
        new, cleared = witnesses - cleared, cleared | witnesses
        if any(witness.found_in(log) for witness in new):
            raise InputError(
                f"{what} was fitted on rows of this log, which would flatter it. Fit on one part "
                "and judge on the other: train, test = log.split(0.7)."
            )
