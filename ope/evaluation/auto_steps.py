"""`auto` for slates and episodes: the whole weight taken apart, and each part kept if it is clear.

Write each step's ratio as 1 + u. Under the logger u has mean 0, whatever came before. The whole
weight is the product of the (1 + u), and multiplying that out gives

    1 + (each u alone) + (each pair of them) + ...

So the unbiased estimate for one step's reward is a sum: the logger's own reward, the effect of
that step's action, the effects of the earlier actions one at a time, and so on. The later an
effect comes in this list, the smaller it tends to be and the noisier its estimate is. SIPS keeps
every effect, RIPS all but those of later steps, and the pseudo-inverse those of one step at a time.

`auto` gives each effect a normal prior about 0. If its estimate T has the variance V and its prior
the variance P, its posterior mean is T P / (P + V). As for single decisions, several P are tried,
and each counts by the likelihood of T under it. With more rows V falls, and every effect is kept.

A few huge weights carry most of V, and a log that lacks them looks steadier than it is. So V is
taken to be at least what it would be if the steps were independent.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import COUNT, REWARD
from ope.data.tally import Scores, tally
from ope.estimators import Base, Estimator
from ope.evaluation.episodes import STEP, Columns, Steps

START = "start"
# Each effect's least and greatest prior size, in standard deviations of an episode's reward.
SIZES = {
    "own": (0.1, 1),
    "earlier": (0.01, 1),
    "earlier with own": (0.001, 0.1),
    "earlier pairs": (0.001, 0.1),
    "earlier rest": (0.0003, 0.03),
    "later": (0.001, 0.1),
    "later with own": (0.0003, 0.03),
    "later rest": (0.0003, 0.03),
}


@dataclass(frozen=True)
class Profile:
    """Means and variances over episodes, for each step. An ended episode counts as 0.

    A step's one-step DR score is `level` + `own`, where level = r + d - q and own = u (r - q - c).
    """

    error: Array  # c: the model's mean error, among the episodes that reach the step
    reward: Array
    level: Array
    own: Array
    reward_variance: Array
    level_variance: Array
    error_variance: Array
    u_variance: Array

    @classmethod
    def of(cls, steps: Log) -> Profile:
        reward, u = pl.col(REWARD), pl.col("ratio") - 1
        error = reward - pl.col("predicted")
        plain = {"reward": reward, "level": error + pl.col("direct"), "error": error, "u": u}
        squares = {f"{name}^2": value**2 for name, value in plain.items()}
        values = plain | squares | {"u error": u * error, "reached": pl.repeat(1.0, pl.len())}
        count = pl.col(COUNT) if COUNT in steps.columns else 1.0
        counted = {name: value * count for name, value in values.items()}
        sums = steps.query(lambda rows: rows.select(STEP, **counted).group_by(STEP).sum())
        sums = sums.group_by(STEP).sum().sort(STEP)
        mean = {name: sums[name].to_numpy() / sums["reached"][0] for name in values}
        mean_error = mean["error"] / mean["reached"]
        return cls(
            error=mean_error,
            reward=mean["reward"],
            level=mean["level"],
            own=mean["u error"] - mean["u"] * mean_error,
            reward_variance=mean["reward^2"] - mean["reward"] ** 2,
            level_variance=mean["level^2"] - mean["level"] ** 2,
            error_variance=mean["error^2"] - mean["error"] * mean_error,
            u_variance=mean["u^2"],
        )


def effects(steps: Steps, profile: Profile) -> Columns:
    """Each episode's estimate of the start and of every effect. Their means add up to the value."""
    step, ratio, u = steps.step, steps["ratio"], steps["ratio"] - 1
    error = steps[REWARD] - steps["predicted"]
    level, own = error + steps["direct"], u * (error - profile.error[step])

    alone = steps.before(np.add, u)
    pairs = steps.before(np.add, u * alone)
    before = steps.before(np.multiply, ratio)
    alone_at_end, pairs_at_end = (alone + u)[steps.last], (pairs + u * alone)[steps.last]
    whole = (before * ratio)[steps.last]

    def over_steps(factor: Array, at_end: Array, values: Array, means: Array) -> Array:
        """The sum of factor * (value - its step's mean), with values of 0 after the end."""
        to_come = np.append(means[::-1].cumsum()[::-1], 0)[steps.lengths]
        return np.asarray(steps.total(factor * (values - means[step])) - at_end * to_come)

    both = level + own, profile.level + profile.own
    rest, rest_at_end = before - 1 - alone - pairs, whole - 1 - alone_at_end - pairs_at_end
    later = steps.spread(alone_at_end) - alone - u
    later_rest = steps.spread(whole) - (before + later) * ratio
    surprise = steps[REWARD] - profile.reward[step]
    return {
        START: steps.total(level),
        "own": steps.total(own),
        "earlier": over_steps(alone, alone_at_end, level, profile.level),
        "earlier with own": over_steps(alone, alone_at_end, own, profile.own),
        "earlier pairs": over_steps(pairs, pairs_at_end, *both),
        "earlier rest": over_steps(rest, rest_at_end, *both),
        "later": steps.total(later * surprise),
        "later with own": steps.total(later * u * surprise),
        "later rest": steps.total(later_rest * surprise),
    }


def _independent_variances(profile: Profile) -> dict[str, float]:
    """Each effect's variance over episodes, if the steps were independent.

    Distinct products of u are then uncorrelated, so each sum in `effects` has as its variance the
    same sum with Var(u) in the place of u.
    """
    u = profile.u_variance
    level, own, reward = profile.level_variance, u * profile.error_variance, profile.reward_variance
    alone, prefix = u.cumsum() - u, (1 + u).cumprod()
    pairs, later = (u * alone).cumsum() - u * alone, u.sum() - u.cumsum()
    return {
        "own": own.sum(),
        "earlier": alone @ level,
        "earlier with own": alone @ own,
        "earlier pairs": pairs @ (level + own),
        "earlier rest": (prefix / (1 + u) - 1 - alone - pairs) @ (level + own),
        "later": later @ reward,
        "later with own": later * u @ reward,
        "later rest": (prefix[-1] - prefix - later * (1 + u)) @ reward,
    }


def _share_kept(estimate: float, variance: float, priors: Array) -> float:
    """P / (P + V), averaged over the priors by their evidence."""
    spread = priors + variance
    evidence = -(estimate**2 / spread + np.log(spread)) / 2
    if not np.isfinite(evidence).all():  # the weights overflowed, or nothing varies
        return 0.0
    return float(np.average(priors / spread, weights=np.exp(evidence - evidence.max())))


def auto(episodes: Log, profile: Profile, *, modelled: bool) -> Estimator:
    """The start plus a share of each effect, for a log that has the columns of `effects`."""

    def score(chunk: Chunk) -> Scores[None]:
        scores = Scores(None, means={name: chunk[name] for name in (START, REWARD, *SIZES)})
        scores.means["squared reward"] = chunk[REWARD] ** 2
        return scores

    with np.errstate(all="ignore"):
        sums = tally(episodes, score, products=True, by_action=False)
        reward_variance = max(sums.mean("squared reward") - sums.mean(REWARD) ** 2, 0)
        floors, shares = _independent_variances(profile), {}
        for name, (least, greatest) in SIZES.items():
            variance = np.maximum(sums.covariance(name, name), floors[name] / sums.units)
            priors = reward_variance * np.geomspace(least, greatest, 7) ** 2
            shares[name] = _share_kept(sums.mean(name), variance, priors)

    kept = {START: 1.0} | {name: share for name, share in shares.items() if share}
    own, earlier, later = (
        sum(kept[name] * sums.mean(name) for name in kept if name.startswith(group))
        for group in ("own", "earlier", "later")
    )
    note = (
        f"Auto picked {'DM' if modelled else 'the mean reward'} ({sums.mean(START):.3g}) plus "
        f"smoothed effects of each step's own action ({own:+.2g}), of earlier steps "
        f"({earlier:+.2g}) and of later ones ({later:+.2g})."
    )
    return Estimator(
        lambda t: (np.sum([share * t.chunk[name] for name, share in kept.items()], axis=0),),
        base=Base.SNIPS,
        biased=True,
        note=note,
    )
