"""Every estimator's score for one row. An estimate is the mean score, or a few means combined.

weight     w = pi(a | x) / p         the candidate's chance of the logged action, over the logger's
reward     r
predicted  q = q(x, a)               a model's reward for the logged action
direct     d = sum of pi(b | x) q(x, b) over actions b; its mean is the direct method (DM)
"""

from __future__ import annotations

import numpy as np

from ope.core import Array


def importance_weight(probability: Array, propensity: Array) -> Array:
    """w = pi(a | x) / p, and 0 where the logger never takes the action."""
    return np.asarray(probability / np.where(propensity > 0, propensity, np.inf))


def effective_sample_size(total_weight: float, total_squared_weight: float) -> float:
    """(sum of w)^2 / sum of w^2: how many unweighted rows would be as precise."""
    return float(total_weight**2 / total_squared_weight) if total_squared_weight else 0.0


def ips(weight: Array, reward: Array) -> Array:
    """Inverse propensity scoring: w r"""
    return np.asarray(weight * reward)


def dr(weight: Array, reward: Array, predicted: Array, direct: Array) -> Array:
    """Doubly robust: d + w (r - q), the model's value plus IPS of the model's error."""
    return np.asarray(direct + weight * (reward - predicted))


def log_smoothing(weight: Array, reward: Array, rate: float) -> Array:
    """log(1 + rate w r) / rate, mirrored below 0: small scores stay and large ones flatten."""
    return np.asarray(np.sign(reward) * np.log1p(rate * weight * abs(reward)) / rate)


# Ways to combine means. Each uses arithmetic alone, so that it can be differentiated.


def snips(mean_wr: Array, mean_w: Array) -> Array:
    """Self-normalised IPS: mean(w r) / mean(w)"""
    return np.asarray(np.divide(mean_wr, mean_w))


def sndr(mean_d: Array, mean_w_error: Array, mean_w: Array) -> Array:
    """Self-normalised DR: mean(d) + mean(w (r - q)) / mean(w)"""
    return np.asarray(mean_d + snips(mean_w_error, mean_w))


def beta_ips(mean_wr: Array, mean_w: Array, mean_wwr: Array, mean_ww: Array) -> Array:
    """beta + mean(w (r - beta)), where beta = Cov(w r, w) / Var(w) leaves the least variance."""
    beta = (mean_wwr - mean_wr * mean_w) / (mean_ww - mean_w**2 + 1e-12)
    return np.asarray(mean_wr + beta * (1 - mean_w))


# Tamer weights, to use in `ips` or `dr`. Each gives up some bias for less noise.


def clipped(weight: Array, cap: float) -> Array:
    """min(w, cap)"""
    return np.asarray(np.minimum(weight, cap))


def switched(weight: Array, cap: float) -> Array:
    """w up to the cap, and 0 beyond it, which leaves that row to the model."""
    return np.asarray(weight * (weight <= cap))


def shrunk(weight: Array, size: float) -> Array:
    """Optimistic shrinkage: size w / (w^2 + size)"""
    return np.asarray(weight / (1 + weight**2 / size))


def subgaussian(weight: Array, share: float) -> Array:
    """w / (1 - share + share w), a harmonic mean of w and 1 that is never above 1 / share."""
    return np.asarray(weight / (1 - share + share * weight + 1e-300))


# Continuous actions: the candidate's action is blurred, so that near misses count.


def kernel_density(gap: Array, bandwidth: float) -> Array:
    """Epanechnikov's 3/4 (1 - u^2) / bandwidth, for u = gap / bandwidth between -1 and 1."""
    return np.asarray(0.75 * (1 - (gap / bandwidth) ** 2).clip(0) / bandwidth)


def kernel_mass(gap: Array, bandwidth: float) -> Array:
    """That density's integral from 0 to the gap: 3/4 u - 1/4 u^3"""
    u = (gap / bandwidth).clip(-1, 1)
    return np.asarray(0.75 * u - 0.25 * u**3)


# Slates and episodes: the weight that each step's reward gets.
#
# Step l has the ratio w_l of the candidate's probability to the logger's, given earlier steps.
#
# whole slate (SIPS)   W_L = w_1 ... w_L for every step
# cascade (RIPS)       W_l = w_1 ... w_l. Cascade DR adds the direct term W_(l-1) d_l
# item and position    the ratio of the marginal probabilities of that item in that slot (IIPS)
# position-based       the ratio of the item's `exposure` under each ranker
#
# The pseudo-inverse is (the sum of the L marginal ratios - L + 1) r, for a whole slate's reward r.
# That weight can be negative, which the bounds don't allow. So it is regrouped as `dr`, with the
# mean ratio as the weight and the control variate (1 - L) r in the place of a model.


class Steps:
    """The layout of an array with a value for each step, one episode after another."""

    def __init__(self, lengths: Array) -> None:
        self.lengths = lengths
        self.first = lengths.cumsum() - lengths  # where each episode starts
        self.last = self.first + lengths - 1
        self.step = np.arange(lengths.sum()) - self.spread(self.first)  # in its episode, from 0

    def total(self, values: Array) -> Array:
        """Each episode's sum."""
        return np.add.reduceat(values, self.first)

    def spread(self, values: Array) -> Array:
        """From a value for each episode to that value in each of its steps."""
        return np.repeat(values, self.lengths)

    def before(self, combine: np.ufunc, values: Array) -> Array:
        """The sum or product over each step's earlier steps. Each round doubles the span."""
        result = np.where(self.step > 0, np.roll(values, 1), combine.identity)
        for power in range(int(self.step.max(initial=0)).bit_length()):
            combine(result, np.roll(result, 2**power), out=result, where=self.step > 2**power)
        return result


def one_weight(steps: Steps, weights: Array, after_end: Array, longest: int) -> Array:
    """The mean of an episode's weights, which itself averages 1 under the logger.

    An episode that ends early goes on, as far as the longest, with the weight `after_end`.
    """
    return np.asarray((steps.total(weights) + (longest - steps.lengths) * after_end) / longest)


def one_reward(steps: Steps, weights: Array, weight: Array, rewards: Array) -> Array:
    """The number r for which `weight` * r = the sum of an episode's `weights` * `rewards`."""
    plain = steps.total(rewards).astype(float)
    return np.divide(steps.total(weights * rewards), weight, out=plain, where=weight > 0)


def exposure(marginals: Array, examination: Array) -> Array:
    """An item's chance of being looked at: the sum over slots k of P(it is in k) e_k."""
    return np.asarray(np.vecdot(marginals, examination[:, None]))
