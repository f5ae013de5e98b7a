"""The default estimator, `auto`: a steady start, plus as much correction as the log supports.

It is empirical Bayes shrinkage. For single decisions the start is the direct method (DM).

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

For slates and episodes, the whole weight is taken apart, and each part is kept if it is clear.

Write each step's ratio as 1 + u. Under the logger u has mean 0, whatever came before. The whole
weight is the product of the (1 + u), and multiplying that out gives

    1 + (each u alone) + (each pair of them) + ...

So the unbiased estimate for one step's reward is a sum: a start, the effect of that step's action,
the effects of the other steps one at a time, and so on. The later an effect comes in this list, the
smaller it tends to be and the noisier its estimate is. SIPS keeps every effect, RIPS all but those
of later steps, and the pseudo-inverse those of one step at a time.

1. Give the effects a normal prior about 0, with the diagonal covariance P.
2. Each reading in y estimates a sum of effects, named by a row of A. The readings' noise has the
   covariance V, and the covariance c with the start's noise. Every effect is read once. Marginals
   give one more reading, which is steady but has a bias of its own: IIPS.
3. The value's posterior mean is then the start plus s'y, for the shares
   s = (A P A' + V)^-1 (A P 1 - c). With more rows V and c fall, and every effect is kept whole.
4. As for single decisions, several P are tried, and each counts by the likelihood of y under it.

The weight's own parts are readings too, of nothing: they are known to average 0. They show whether
the log drew too many of the candidate's choices or too few, as self-normalising does.

A few huge weights carry most of V, and a log that lacks them looks steadier than it is. So a
reading's variance is taken to be at least what it would be if the steps were independent, and a
part of the weight counts for less the fewer episodes its variance comes from.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.scores import Steps
from ope.core.sums import Mergeable

# The sizes of prior: how far each feature may move the estimate, in standard deviations of noise.
ERROR_SIZES = np.geomspace(0.02, 0.3, 8)
# The features' shares of that. The weight gets less, since it is the one with a heavy tail.
SHARES = {"constant": 1.0, "probability": 1.0, "log propensity": 1.0, "weight": 0.3}
FLAT = 1e9  # the constant's share where there is no model, and so no guess at the rewards' level
STILL = 1e-6  # a feature whose variance is below this share of its mean square is only rounding


def features(weight: Array, propensity: Array) -> Array:
    """Features x rows: what a model's errors may follow, where that would bias DM."""
    return np.stack([np.ones(len(weight)), weight * propensity, np.log(propensity), weight])


class ErrorSums(Mergeable):
    """The sums over rows that the regression of the errors needs. Features aren't centred yet."""

    def __init__(self, features: Array, error: Array, count: Array | None) -> None:
        """The sums of some rows, each of which may stand for `count` decisions."""
        counted = features if count is None else features * count
        counted_error = counted[0] * error
        self.logged = counted @ features.T  # of f f'; f starts with 1, so row 0 has the sums of f
        self.weighted = counted * features[-1] @ features.T  # of w f f'
        self.fit = counted @ error  # of f e
        self.squared_error = float(counted_error @ error)
        self.squared_error_recounted = float(counted_error @ counted_error)  # counts apply twice


def smooth_weight(sums: ErrorSums, *, modelled: bool) -> Array:
    """n t'S, whose product with a row's `features` is the weight to use in DR."""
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
    return np.asarray(worth * rows * (smoother @ target) @ centring)


# Slates and episodes

START, BY_SLOT = "start", "by slot"
FORWARD = ("own", "earlier", "earlier pairs", "earlier rest")  # the effects that IIPS can show
EFFECTS = (*FORWARD, "later", "later rest")
CONTROLS = ("u", "u pairs", "u rest")
# Each prior's size for the effects, and last for IIPS's bias, in standard deviations of an
# episode's reward. An effect that takes one more step is `fade` times as large.
SIZES = np.array(
    [
        [0.5, earlier, earlier * fade, earlier * fade**2, later, later * fade, earlier / 2]
        for earlier, later, fade in itertools.product(
            np.geomspace(0.01, 1, 5), np.geomspace(0.001, 0.1, 5), [0.1, 0.3, 1]
        )
    ]
)


class Profile:
    """Means and variances over episodes, for each step. An ended episode counts as 0.

    A step's one-step DR score is `level` + `own`, where level = r + d - q and own = u (r - q - c).
    """

    def __init__(self, sums: Array) -> None:
        """The profile, from the `sums` of all episodes."""
        means, squares, (product, reached) = np.split(sums / sums[-1, 0], [4, 8])
        self.error = means[2] / reached  # c: the model's mean error, in episodes that get so far
        self.own = product - means[3] * self.error
        self.means = means[:2]  # of r and of level
        # Of r, level, r - q and u.
        self.variances = squares - means * [means[0], means[1], self.error, 0 * self.error]

    @staticmethod
    def sums(steps: Steps, terms: Sequence[Array], count: Array, longest: int) -> Array:
        """What a profile needs from some episodes. `terms` are each step's ratio, r, q and d."""
        ratio, reward, predicted, direct = terms
        plain = np.stack([reward, reward - predicted + direct, reward - predicted, ratio - 1])
        values = [*plain, *plain**2, plain[2] * plain[3], 1]
        return np.stack([np.bincount(steps.step, v * steps.spread(count), longest) for v in values])

    def independent_variances(self) -> dict[str, float]:
        """Each effect's variance over episodes, if the steps were independent.

        Distinct products of u are then uncorrelated, so the variance of each sum is the same sum
        with every factor's variance in its place.
        """
        reward, level, error, u = self.variances
        found = _interactions(Steps(np.array([len(u)])), u, reward, (level, u * error), (0, 0))
        return {"own": u @ error} | {name: variance.item() for name, variance in found.items()}


def readings(
    steps: Steps, terms: Sequence[Array], marginal_ratio: Array, profile: Profile
) -> dict[str, Array]:
    """Each episode's part in the start and in every reading. `terms` are as for `Profile.sums`."""
    ratio, reward, predicted, direct = terms
    step, u, error = steps.step, ratio - 1, reward - predicted
    level, own = error + direct, u * (error - profile.error[step])
    surprise = reward - profile.means[0, step]
    centred = level - profile.means[1, step], own - profile.own[step]
    # After an episode's end every value is 0, which centred is minus its step's mean.
    means = profile.means[1], profile.own
    after_end = [(np.append(0, mean.cumsum()) - mean.sum())[steps.lengths] for mean in means]
    return _interactions(steps, u, surprise, centred, after_end) | {
        START: steps.total(level),
        "own": steps.total(own),
        BY_SLOT: steps.total(reward + (marginal_ratio - 1) * surprise - level),
    }


def _interactions(
    steps: Steps, u: Array, reward: Array, scores: Sequence[Array], after_end: Sequence[Any]
) -> dict[str, Array]:
    """Each episode's controls and effects of other steps. `scores` are `level` and `own`."""

    def earlier(alone: Array, pairs: Array, product: Array, level: Array, own: Array) -> Any:
        return {
            "earlier": alone * level,
            "earlier pairs": alone * own + pairs * level,
            "earlier rest": (product - 1 - alone) * (level + own) - pairs * level,
        }

    alone = steps.before(np.add, u)
    pairs, product = steps.before(np.add, u * alone), steps.before(np.multiply, 1 + u)
    prefix = product * (1 + u)
    total, all_pairs, whole = (x[steps.last] for x in (alone + u, pairs + u * alone, prefix))
    during = earlier(alone, pairs, product, *scores)
    after = earlier(total, all_pairs, whole, *after_end)
    later = steps.spread(total) - alone - u
    return {name: steps.total(during[name]) + after[name] for name in during} | {
        "u": total,
        "u pairs": all_pairs,
        "u rest": whole - 1 - total - all_pairs,
        "later": steps.total(later * reward),
        "later rest": steps.total((steps.spread(whole) - prefix - later) * reward),
    }


def reading_shares(
    names: Sequence[str], means: Array, noise: Array, with_start: Array, unit: float
) -> Array:
    """The shares s, averaged over the priors by their evidence.

    `means` is y, `noise` is V and `with_start` is c. `unit` is the variance of an episode's reward.
    """
    parts = np.array([*EFFECTS, BY_SLOT])
    read = np.array([np.isin(parts, [n, *FORWARD] if n == BY_SLOT else n) for n in names])
    priors = unit * SIZES**2
    wanted = (priors * (parts != BY_SLOT)) @ read.T - with_start
    spread = read * priors[:, None] @ read.T + noise

    # The variances are too far apart to solve as they are.
    scale = np.sqrt(np.diag(noise) + unit * read.any(axis=1))
    spread, y = spread / np.outer(scale, scale), means / scale
    inverse = np.linalg.inv(spread)
    evidence = -(inverse @ y @ y + np.linalg.slogdet(spread).logabsdet) / 2
    shares = np.vecdot(inverse, (wanted / scale)[:, None]) / scale
    return np.asarray(np.average(shares, axis=0, weights=np.exp(evidence - evidence.max())))
