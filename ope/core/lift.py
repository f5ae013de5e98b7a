"""The score of a requirement, how far it can stray, and the share of traffic that a bound allows.

w is the candidate's importance weight and v the baseline's, which is 1 when the baseline is the
logger. r is the reward, with its sign turned if it is a cost, and g is a control variate.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ope.core import Array
from ope.core.sums import Extent


def requirement_score(value: Array, baseline_value: Array, margin: float = 0.0) -> Array:
    """(w - v) (r - g) + margin (g + v (r - g)), from the values g + w (r - g) and g + v (r - g).

    Its mean is the lift plus the loss that the margin tolerates, so it must be above zero.

    The plain score takes the lowest possible reward as the candidate's g and the highest as the
    baseline's. For clicks, against the logger, that is (w - 1) r. It has a floor however large the
    weights are, and an action that the logger never takes can only lower its mean.
    """
    return np.asarray(value - (1 - margin) * baseline_value)


def residuals(reward: Extent, control: Extent) -> Extent:
    """The least and the most that r - g can be."""
    return Extent(reward.low - control.high, reward.high - control.low)


def score_floor(difference: Extent, residual: Extent) -> float:
    """The least that (w - v) (r - g) can be, from the extents of its two factors."""
    return min(residual.moved(difference.low).low, residual.moved(difference.high).low)


def unsupported_allowance(mass: float, baseline_mass: float, residual: Extent) -> float:
    """The most that the mean score overstates the lift, for each policy's unsupported mass.

    The score credits those actions with g, whereas the candidate's may earn the lowest reward and
    the baseline's the highest.
    """
    return -mass * residual.low + baseline_mass * residual.high


def safe_share(worst_loss: float, tolerated_loss: float) -> float:
    """alpha = tolerated loss / worst loss, since a share alpha of the traffic loses alpha of it."""
    return 1.0 if worst_loss <= tolerated_loss else tolerated_loss / worst_loss


def repeat_weights(action: Array, propensity: Array, lags: int) -> Array:
    """The weights of the policy "do as in one of the last `lags` rows", in the rows after those.

    If each action is drawn afresh they average at most 1. If actions stick, more.
    """
    repeats = sum(action[lags:] == action[lags - lag : -lag] for lag in range(1, lags + 1))
    return np.asarray(repeats / lags / propensity[lags:])


def carryover_scores(user: Array, difference: Array, residual: Array, lags: int) -> Array:
    """(r - g) times the sum of w - v over the user's last rows, for rows sorted by user and time.

    The mean is the candidate's effect on its users' later rows. If there is none it is 0, since
    each action is drawn afresh.
    """
    earlier = np.zeros(len(user))
    for lag in range(1, lags + 1):
        earlier[lag:] += difference[:-lag] * (user[lag:] == user[:-lag])
    return np.asarray(earlier * residual)


def ridge(x: Any, y: Array, weight: Array) -> Array:
    """The intercept and slopes of a ridge regression, for a centred y and weights that average 1.

    slopes = (X' X + penalty I)^-1 X' y, where X is x less its mean. x may be a sparse matrix.
    """
    centre, penalty = weight @ x / len(y), 2 + x.shape[1] ** 0.5
    gram = (x.T * weight) @ x - len(y) * np.outer(centre, centre)
    slopes = np.linalg.solve(gram + penalty * np.eye(len(centre)), (weight * y) @ x)
    return np.asarray(np.r_[-centre @ slopes, slopes])


def shrinkage(prediction: Array, y: Array, weight: Array) -> float:
    """How much of a prediction of a centred y to keep: y's slope on it, from 0 to 1."""
    earned, promised = (weight * prediction) @ np.c_[y, prediction]
    return float(np.clip(earned / promised, 0, 1)) if promised else 1.0
