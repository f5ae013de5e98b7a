"""Scores for the lift, their floors, and the share of traffic that a bound allows.

Rewards r run from 0 to 1 here. w is the candidate's importance weight and v the baseline's, which
is 1 when the baseline is the logger.
"""

from __future__ import annotations

import numpy as np

from ope.core import Array
from ope.core.sums import Extent

PLAIN_FLOOR = -1.0


def plain_score(weight: Array, baseline_weight: Array, reward: Array) -> Array:
    """w r + v (1 - r) - 1, which is (w - 1) r against the logger.

    It adds what the candidate earns to what the baseline misses. Neither can be negative, so the
    floor is -1 however large the weights. An action that the logger never takes earns 0 for the
    candidate and 1 for the baseline, so the mean is never above the lift.
    """
    return np.asarray(weight * reward + baseline_weight * (1 - reward) - 1)


def guided_score(
    weight: Array,
    baseline_weight: Array,
    reward: Array,
    guess: Array | float,
    guessed_lift: float | Array = 0.0,
) -> Array:
    """(w - v) (r - guess) + the lift that the guess predicts, which is 0 for a constant.

    The guess is a control variate: it cancels on average, and a good one removes noise.
    """
    return np.asarray((weight - baseline_weight) * (reward - guess) + guessed_lift)


def guided_floor(heaviest: float, baseline_heaviest: float, guess: Extent, reward: Extent) -> float:
    """The least that (w - v) (r - guess) can be, among actions with weights up to these."""
    overrated, underrated = guess.high - reward.low, reward.high - guess.low
    return -max(heaviest * overrated, baseline_heaviest * underrated, 0.0)


def unseen_cost(mass: float, baseline_mass: float, guess: Extent) -> float:
    """The most that the guided score's mean can overstate the lift, for actions out of its reach.

    It credits them with the guess, whereas the candidate's may earn 0 and the baseline's 1.
    """
    return mass * guess.high + baseline_mass * (1 - guess.low)


def safe_share(worst_loss: float, tolerated_loss: float) -> float:
    """alpha = tolerated loss / worst loss, since a share alpha of the traffic loses alpha of it."""
    return 1.0 if worst_loss <= tolerated_loss else tolerated_loss / worst_loss


def repeat_weights(user: Array, action: Array, propensity: Array) -> Array:
    """The weights of the policy "do what this user got last time", for rows in the order taken.

    If each action is drawn afresh they average at most 1. If actions stick to users, more.
    """
    order = np.argsort(user, kind="stable")
    user, action, propensity = user[order], action[order], propensity[order]
    weights = (action[1:] == action[:-1]) / propensity[1:]
    return np.asarray(weights[user[1:] == user[:-1]])
