"""How much of a log speaks for a policy, and what a reader must be told about that."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ope.core.sums import Extent, Mergeable
from ope.data.tally import Sums

FEWEST_EFFECTIVE_ROWS = 100


@dataclass(frozen=True)
class Overlap(Mergeable):
    """One policy's sums over a log's rows."""

    rows: int
    weight: float
    squared_weight: float
    seen_weights: Extent
    possible_weights: Extent
    propensities: Extent
    rewarded: int  # rows with a weight and a reward other than zero
    unsupported: float  # the policy's mass on actions that the logger is known not to take
    reward: float
    squared_reward: float
    squared_error: float  # of the reward model


def weight_limits(sums: Sums[Any], name: str, heaviest: float, level: float) -> tuple[float, float]:
    """Bounds on a policy's mean weight. It is 1 less the mass that the logger never takes."""
    weights = sums.histogram((name, "weight"))
    return weights.lower(0, level), weights.upper(max(heaviest, 1), level)


def diagnostics(sums: Sums[Any], name: str) -> dict[str, Any]:
    """How much of the log speaks for a policy."""
    found: Overlap = sums.facts[name]
    mean_weight, unsupported = sums.mean((name, "weight")), found.unsupported / found.rows
    heaviest, expected = found.possible_weights.high, 0.999 - unsupported
    if mean_weight < expected and weight_limits(sums, name, heaviest, 0.001)[1] < expected:
        unsupported = 1 - mean_weight
    spread = found.squared_reward - found.reward**2 / found.rows
    return {
        "ess": float(found.weight**2 / found.squared_weight) if found.squared_weight else 0.0,
        "mean_weight": mean_weight,
        "max_weight": found.seen_weights.high,
        "rewarded_rows": found.rewarded,
        "unsupported": float(unsupported),
        "model_r2": float(1 - found.squared_error / spread) if spread > 0 else np.nan,
    }


def impossible_weights(sums: Sums[Any], name: str) -> bool:
    """Whether the weights average clearly more than 1, which true probabilities can't cause."""
    key = name, "weight"
    return sums.mean(key) > 1.001 and sums.histogram(key).lower(0, 1e-5) > 1.001


def cautions(sums: Sums, name: str, found: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting a result for this policy."""
    notes = []
    if impossible_weights(sums, name):
        notes.append(
            f"The weights average {found['mean_weight']:.3g}, not 1: the propensities or the "
            "candidate's probabilities are wrong."
        )
    if sums.facts[name].propensities.low >= 1 and found["mean_weight"] < 1:
        notes.append(
            "Every propensity is 1, so the log can't speak for any other action. Log with some "
            "exploration, or borrow from another domain with COPE."
        )
    elif found["unsupported"] >= 0.0005:
        notes.append(
            f"{found['unsupported']:.1%} of the policy is on actions that the log doesn't cover."
        )
    units, largest = sums.units, sums.histogram((name, "weight")).stretch
    if units < min(sums.facts[name].rows, FEWEST_EFFECTIVE_ROWS):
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
