"""`auto` for slates and episodes: the whole weight taken apart, and each part kept if it is clear.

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
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import COUNT, REWARD
from ope.data.tally import Scores, Sums, tally
from ope.estimators import Base, Estimator
from ope.evaluation.auto import STILL
from ope.evaluation.episodes import STEP, Columns, Steps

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


def readings(steps: Steps, profile: Profile) -> Columns:
    """Each episode's part in the start and in every reading."""
    step, u = steps.step, steps["ratio"] - 1
    error = steps[REWARD] - steps["predicted"]
    level, own = error + steps["direct"], u * (error - profile.error[step])
    surprise = steps[REWARD] - profile.reward[step]
    centred = level - profile.level[step], own - profile.own[step]
    # After an episode's end every value is 0, which centred is minus its step's mean.
    means = profile.level, profile.own
    after_end = [(np.append(0, mean.cumsum()) - mean.sum())[steps.lengths] for mean in means]
    return _interactions(steps, u, surprise, centred, after_end) | {
        START: steps.total(level),
        "own": steps.total(own),
        BY_SLOT: steps.total(steps[REWARD] + (steps["marginal"] - 1) * surprise - level),
    }


def _interactions(
    steps: Steps, u: Array, reward: Array, scores: Sequence[Array], after_end: Sequence[Any]
) -> Columns:
    """Each episode's controls and effects of other steps. `scores` are `level` and `own`."""

    def earlier(alone: Array, pairs: Array, product: Array, level: Array, own: Array) -> Columns:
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


def _independent_variances(profile: Profile) -> dict[str, float]:
    """Each effect's variance over episodes, if the steps were independent.

    Distinct products of u are then uncorrelated, so the variance of each sum is the same sum with
    every factor's variance in its place.
    """
    u, longest = profile.u_variance, Steps(pl.DataFrame({STEP: np.arange(len(profile.own))}))
    scores = profile.level_variance, u * profile.error_variance
    found = _interactions(longest, u, profile.reward_variance, scores, (0, 0))
    return {"own": scores[1].sum()} | {name: variance.item() for name, variance in found.items()}


def _shares(sums: Sums[None], names: list[str], floors: dict[str, float]) -> dict[str, float]:
    """The s of the module's derivation, averaged over the priors by their evidence."""
    variances = {n: np.maximum(sums.covariance(n, n), floors.get(n, 0) / sums.units) for n in names}
    for name in CONTROLS:
        square, fourth = np.array([sums.mean((name, 2)), sums.mean((name, 4))])
        variances[name] = variances[name] * (1 + 2 * fourth / square**2 / sums.rows) + STILL**2
    names = [name for name in names if np.isfinite(variances[name])]  # weights can overflow
    noise = np.array([[sums.covariance(first, second) for first in names] for second in names])
    np.fill_diagonal(noise, [(1 + STILL) * variances[name] for name in names])

    parts = np.array([*EFFECTS, BY_SLOT])
    read = np.array([np.isin(parts, [n, *FORWARD] if n == BY_SLOT else n) for n in names])
    mean_square = sums.mean("squared reward")
    unit = max(mean_square - sums.mean(REWARD) ** 2, STILL**2 * mean_square, 1e-100)
    priors = unit * SIZES**2
    wanted = (priors * (parts != BY_SLOT)) @ read.T - [sums.covariance(START, n) for n in names]
    spread = read * priors[:, None] @ read.T + noise

    # The variances are too far apart to solve as they are.
    scale = np.sqrt(np.diag(noise) + unit * read.any(axis=1))
    spread, y = spread / np.outer(scale, scale), np.array([*map(sums.mean, names)]) / scale
    inverse = np.linalg.inv(spread)
    evidence = -(inverse @ y @ y + np.linalg.slogdet(spread).logabsdet) / 2
    shares = np.vecdot(inverse, (wanted / scale)[:, None]) / scale
    average = np.average(shares, axis=0, weights=np.exp(evidence - evidence.max()))
    return dict(zip(names, average, strict=True))


def auto(episodes: Log, profile: Profile, *, modelled: bool, by_slot: bool) -> Estimator:
    """The start plus a share of each reading, for a log that has the columns of `readings`."""
    names = [*EFFECTS, *CONTROLS] + [BY_SLOT] * by_slot

    def score(chunk: Chunk) -> Scores[None]:
        scores = Scores(None, means={name: chunk[name] for name in (START, REWARD, *names)})
        scores.means["squared reward"] = chunk[REWARD] ** 2
        scores.means.update({(n, power): chunk[n] ** power for n in CONTROLS for power in (2, 4)})
        return scores

    with np.errstate(all="ignore"):
        sums = tally(episodes, score, products=True, by_action=False)
        shares = _shares(sums, names, _independent_variances(profile))

    correction = sum(share * sums.mean(name) for name, share in shares.items())
    note = (
        f"Auto picked {'DM' if modelled else 'the mean reward'} ({sums.mean(START):.3g}) plus a "
        f"smoothed correction ({correction:+.2g}) for the steps' actions, alone and together."
    )
    return Estimator(
        lambda t: (sum((share * t.chunk[n] for n, share in shares.items()), t.chunk[START]),),
        base=Base.SNIPS,
        biased=True,
        note=note + " It used the marginals too." * by_slot,
    )
