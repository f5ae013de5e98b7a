"""How much of a log speaks for a policy, and what a reader must be told about that."""

from typing import Any

import numpy as np

from ope.data.tally import Sums

FEWEST_EFFECTIVE_ROWS = 100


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
