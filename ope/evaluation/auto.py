"""`auto` for single decisions: DM, plus as much of DR's correction as the log supports.

DM's bias is the candidate's average of the model's error e = r - q. DR estimates that average with
the raw weights, which is noisy. `auto` estimates it by a regression.

1. Suppose that e = f'b + noise, for a few centred features f of the row. Then the bias is t'b,
   where t is the candidate's average of f.
2. Give b a normal prior with covariance noise * P. With G = sum of f f' and g = sum of f e, its
   posterior mean is S g, where S = (I + P G)^-1 P. That is ridge regression.
3. Nobody knows how large the errors are, so P is tried at several sizes. Each counts by its
   evidence, the likelihood of the errors under it: log = (g'S g / noise - log det(I + P G)) / 2.
4. The estimate of the bias, t'S g, is the mean of (n t'S f) e. So the result is DR with the
   smooth weight n t'S f in the place of w.

Since w is one of the features, a flat prior gives SNDR. A prior of zero gives DM.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ope.core import Array
from ope.core.sums import Mergeable
from ope.data.roles import PROPENSITY
from ope.estimators import DR, Base, Estimator, Terms

# The sizes of prior: how far each feature may move the estimate, in standard deviations of noise.
ERROR_SIZES = np.geomspace(0.02, 0.3, 8)
# The features' shares of that. The weight gets less, since it is the one with a heavy tail.
SHARES = {"constant": 1.0, "probability": 1.0, "log propensity": 1.0, "weight": 0.3}
FLAT = 1e9  # the constant's share where there is no model, and so no guess at the rewards' level
STILL = 1e-6  # a feature whose variance is below this share of its mean square is only rounding


def features(terms: Terms) -> Array:
    """Features x rows: what a model's errors may follow, where that would bias DM."""
    weight, propensity = terms.weight, terms.chunk[PROPENSITY]
    return np.stack([np.ones(len(weight)), weight * propensity, np.log(propensity), weight])


@dataclass(frozen=True)
class Regression(Mergeable):
    """The sums over rows that the regression needs. Features aren't centred yet."""

    logged: Array  # of f f'; since f starts with 1, its first row holds the sums of f
    weighted: Array  # of w f f'
    fit: Array  # of f e
    direct: float
    squared_error: float
    squared_error_recounted: float  # as above, with each row's count applied twice

    @classmethod
    def of(cls, terms: Terms) -> Regression:
        count, error, plain = terms.chunk.count, terms.residual, features(terms)
        counted = plain if count is None else plain * count
        counted_error = counted[0] * error
        return cls(
            logged=counted @ plain.T,
            weighted=counted * terms.weight @ plain.T,
            fit=counted @ error,
            direct=float(counted[0] @ terms.direct),
            squared_error=float(counted_error @ error),
            squared_error_recounted=float(counted_error @ counted_error),
        )


def auto(sums: Regression, *, modelled: bool) -> Estimator:
    """The estimator that the module's derivation ends in."""
    rows, total_weight = sums.logged[0, 0], sums.weighted[0, 0]
    under_logger = sums.logged / rows
    under_policy = sums.weighted / total_weight if total_weight else under_logger
    mean_error, mean_square = sums.fit[0] / rows, sums.squared_error / rows
    noise = max(mean_square - mean_error**2, 1e-9 * mean_square, 1e-100)
    # A row that stands for several is only one draw, so the log is worth fewer rows than it counts.
    worth = sums.squared_error / sums.squared_error_recounted if sums.squared_error else 1.0

    centring = np.eye(len(SHARES))  # takes its mean off each feature but the constant
    centring[1:, 0] = -under_logger[0, 1:]
    gram = worth * centring @ sums.logged @ centring.T
    fit = worth * centring @ sums.fit
    target = centring @ under_policy[0]

    # Dividing by a feature's mean square under the policy puts its prior in units of the estimate.
    mean_squares = np.diag(centring @ under_policy @ centring.T)
    mean_squares = mean_squares + STILL * (np.diag(under_logger) + 1 / rows)
    shares = SHARES | {"constant": mean_square / noise if modelled else FLAT}
    priors = ERROR_SIZES[:, None, None] ** 2 * np.diag([*shares.values()] / mean_squares)

    growth = np.eye(len(SHARES)) + priors @ gram
    smoothers = np.linalg.solve(growth, priors)
    evidence = (smoothers @ fit @ fit / noise - np.linalg.slogdet(growth).logabsdet) / 2
    smoother = np.average(smoothers, axis=0, weights=np.exp(evidence - evidence.max()))
    coefficients = worth * rows * (smoother @ target) @ centring

    direct = sums.direct / rows
    start = direct if modelled else mean_error
    smoothed = direct + coefficients @ sums.fit / rows
    raw = direct + (sums.fit[-1] / total_weight if total_weight else mean_error)
    raw_variance = noise * under_policy[0, -1] / (worth * rows)
    variance = noise * max(coefficients @ under_logger @ coefficients, 0) / (worth * rows)
    note = (
        f"Auto picked {'DM' if modelled else 'the mean reward'} ({start:.3g}) plus a smoothed "
        f"correction ({smoothed - start:+.2g}). {'SNDR' if modelled else 'SNIPS'}'s raw "
        f"correction ({raw - start:+.2g}) has a standard error of about {raw_variance**0.5:.2g}; "
        f"smoothing leaves {variance**0.5:.2g}."
    )
    return Estimator(
        lambda t: DR.scores(replace(t, weight=coefficients @ features(t))),
        base=Base.DR if modelled else Base.SNIPS,
        biased=True,
        note=note,
    )
