"""How much of a log speaks for a policy, and what a reader must be told about that."""

from __future__ import annotations

from typing import Any

import numpy as np

from ope.core import Array
from ope.core.scores import effective_sample_size
from ope.core.sums import Extent, Mergeable, bin_of
from ope.data.schema import PROPENSITY
from ope.data.tally import Sums
from ope.estimators import Coverage, Terms
from ope.evaluation.evidence import lower

FEWEST_EFFECTIVE_ROWS = 100
FEWEST_REWARDS = 10  # an estimate that rests on fewer says nothing of the direction
SMALLEST_GAP = 0.0005  # in support, for it to be mentioned


class WeightSums(Mergeable):
    """One policy's sums. A tally holds them under its name, beside its column of weights."""

    # The policy's supported mass in each bin of weight, if the logger is known and it is needed.
    mass_by_weight: Array | None = None

    def __init__(self, terms: Terms, coverage: Coverage, *, discrete: bool, modelled: bool) -> None:
        weight, reward = terms.weight, terms.reward
        unsupported, heaviest = coverage
        self.weight, self.squared_weight = weight.sum(), float(weight @ weight)
        self.seen_weights = Extent.of(weight)
        # Those to allow for: more, if they are products or ratios of several.
        self.allowed_weights = Extent(0, max(weight.max(), heaviest if terms.coverage else 0, 1))
        # A density of 1 is no sign of a logger that never explores.
        self.propensities = Extent.of(terms.chunk[PROPENSITY] if discrete else 0)
        self.rewarded = int(np.count_nonzero(weight * reward))
        self.unsupported = float(unsupported.sum())  # on actions that the logger is known to skip
        self.reward, self.squared_reward = reward.sum(), float(reward @ reward)
        self.squared_error = float(terms.residual @ terms.residual) if modelled else np.nan


class Overlap:
    """How far a log overlaps a policy: up to what weight, and how much lies beyond.

    Attributes:
        heaviest: The largest weight that the log has shown.
        unsupported: At most this much of the policy is on actions that the logger never takes. A
            gap that only the weights show counts if it is clear.
        estimated: The estimate of that.
        beyond: That mass, and the mass on actions with larger weights, as far as is known.
        unseen: The weight of one more row that would stand for all those larger weights. A 95%
            interval lets that row count about four times.
    """

    def __init__(self, sums: Sums[Any], name: str, level: float) -> None:
        found: WeightSums = sums.facts[name]
        self.heaviest, heavier = found.allowed_weights.high, 0.0
        self.unsupported = self.estimated = gap_in_support(sums, name)
        if self.estimated > found.unsupported / sums.rows:  # as much as the weights leave room for
            self.unsupported = 1 - lower(sums, (name, "weight"), 0, level)
        if found.mass_by_weight is not None:  # a propensity may be rounded, and a bin is 3% wide
            heavier = found.mass_by_weight[bin_of(np.array(1.01 * self.heaviest)) + 1 :].sum()
            self.heaviest *= 1.05
        self.beyond = float(heavier / sums.rows) + self.unsupported
        self.unseen = float(heavier / 4)


def gap_in_support(sums: Sums[Any], name: str) -> float:
    """A policy's mass on actions that the logger never takes (a violation of positivity).

    It is the mass that is known to be there, unless the weights clearly average less than that
    can explain. Then it is 1 less their average.
    """
    found: WeightSums = sums.facts[name]
    key, known = (name, "weight"), found.unsupported / sums.rows
    if found.mass_by_weight is not None or sums.mean(key) >= 0.999 - known:
        return known
    clear = -lower(sums, key, -found.allowed_weights.high, 0.001, sign=-1) < 0.999 - known
    return 1 - sums.mean(key) if clear else known


def diagnostics(sums: Sums[Any], name: str) -> dict[str, Any]:
    """How much of the log speaks for a policy."""
    found: WeightSums = sums.facts[name]
    spread = found.squared_reward - found.reward**2 / sums.rows
    return {
        "ess": effective_sample_size(found.weight, found.squared_weight),
        "mean_weight": sums.mean((name, "weight")),
        "max_weight": found.seen_weights.high,
        "rewarded_rows": found.rewarded,
        "unsupported": gap_in_support(sums, name),
        "model_r2": float(1 - found.squared_error / spread) if spread > 0 else np.nan,
    }


def cautions(sums: Sums[Any], name: str, found: dict[str, Any], whose: str = "policy") -> list[str]:
    """What a reader must know before trusting a result for this policy."""
    notes = []
    if sums.facts[name].propensities.low >= 1 and found["mean_weight"] < 1:
        notes.append(
            "Every propensity is 1, so the log can't speak for any other action. Log with some "
            "exploration, or borrow from another domain with COPE."
        )
    elif found["unsupported"] >= SMALLEST_GAP:
        gap = found["unsupported"]
        notes.append(f"{gap:.1%} of the {whose} is on actions that the log doesn't cover.")
    if sums.units < min(sums.rows, FEWEST_EFFECTIVE_ROWS):
        notes.append(f"Each user counts once, and the log has only {sums.units}.")
    elif sums.by_unit and (share := sums.by_unit.largest_share) > max(0.1, 10 / sums.units):
        mend = "If that id is a placeholder, such as 'guest', leave it empty."
        notes.append(f"One user has {share:.0%} of the rows. {mend}")
    return notes


def weight_faults(sums: Sums[Any], name: str, whose: str = "candidate") -> list[str]:
    """Why a policy's weights can't be true, if they average clearly more than 1."""
    mean = sums.mean((name, "weight"))
    if not (mean > 1.001 and lower(sums, (name, "weight"), 0, 1e-5) > 1.001):
        return []
    return [
        f"The weights average {mean:.3g}, not 1: the propensities or the "
        f"{whose}'s probabilities are wrong, or rows were lost (a sample ratio mismatch)."
    ]
