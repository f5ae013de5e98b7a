"""What the sources and the target's own rows together say of the target's tastes.

The sources are fitted jointly, as shared tastes f plus factors g_r that they hold in different
amounts. The target is one more such domain, with a departure d that is all its own:

    link(q^T) = level + f + sum over r of place_r g_r + d

Its place is unknown, and at first spread like those of the sources. Given the size of d this is a
Bayesian linear regression on the target's rows, and those rows then weigh a range of sizes.

The features may end with hints, such as the candidate's probability of the action. A hint has one
weight for all actions. A candidate picks the actions that it believes to be good, so whatever the
other features miss tends to line up with it, and wouldn't average out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax, stdtr

from ope.cope import ridge
from ope.cope.differences import Factors
from ope.cope.tastes import Tastes
from ope.core import Array

# These are judgements, chosen on simulated worlds.
ALIGNED = 0.2  # the variance of a departure's weight on a hint, over the departure's mean square
ROOM = 2.5  # the variance of the target's place, over that of a source's
TYPICAL = 0.02  # d's mean square exceeds a source's by about this share of that of all tastes,
SIZES = np.geomspace(0.03, 300, 9)  # times one of these, whose root is half-Cauchy
STRETCHES = {1: 0.85, 6: 0.11, 50: 0.04}  # multiples of ALIGNED for d, and their chances
FREEDOM = 20  # of the answer's t distribution: the variances behind it are estimates too


class Belief(NamedTuple):
    """The regression's result for one size of d."""

    evidence: float  # the log of the marginal likelihood
    weights: Array  # actions x features
    place: Array
    variance: float  # of the question's answer
    missed: float  # what that answer misses, for each unit of d's weight on the first hint


@dataclass(frozen=True, eq=False)
class Posterior:
    """The target's weights, and how sure the answer to one linear question about them is."""

    weights: Array
    place: Array
    chances: Array  # of each size of d
    offsets: Array  # the answer with that size, less the mean answer
    variances: Array  # and its variance
    borrowed: float | None  # the share of d along the first hint that the answer would miss
    surprise: float  # the evidence for a departure of the target's own, like a z score
    sources: Array  # their weights

    @classmethod
    def fit(
        cls, tastes: Tastes, factors: Factors, sums: Array, question: Array | None = None
    ) -> Posterior:
        """From the sums of each domain and action. The answer is sum(question * weights)."""
        hints = sums.shape[-1] - 1 - len(tastes.blocks)
        sources = _fit_sources(tastes, factors, sums[1:], hints)
        question = np.zeros(sources.weights.shape[1:]) if question is None else question
        typical = TYPICAL * (tastes.spread + factors.variances.sum() + tastes.noise[0] / 1000)
        sizes = factors.private / 2 + typical * SIZES  # the factors carry the other half
        # How well the sources know the target's tastes depends on its place, so find that first.
        anywhere = _Target.of(tastes, sources, sums[0], np.zeros(len(factors.variances)))
        place = anywhere.given(np.median(sizes), 1, question).place
        target = _Target.of(tastes, sources, sums[0], place)

        stretches = STRETCHES if hints else {1: 1.0}
        beliefs = [target.given(size, s, question) for s in stretches for size in sizes]
        evidence, weights, places, variances, missed = map(np.array, zip(*beliefs, strict=True))
        prior = np.outer(list(stretches.values()), np.sqrt(SIZES) / (1 + SIZES)).ravel()
        chances = softmax(evidence + np.log(prior))
        answers = np.tensordot(weights, question)
        odds = logsumexp(evidence, b=prior / prior.sum()) - evidence[0]
        effect = question[:, len(tastes.blocks) :][:, :1].sum()
        return cls(
            np.tensordot(chances, weights, axes=1),
            chances @ places,
            chances,
            answers - chances @ answers,
            variances,
            float(np.clip(chances @ missed / effect, 0, 1)) if effect else None,
            float(np.sqrt(2 * max(odds, 0))),
            sources.weights,
        )

    def reach(self, inflation: float, extra: float, confidence: float) -> float:
        """Half the answer's interval, once its variances are multiplied and added to."""
        errors = np.sqrt(inflation * self.variances + extra).clip(1e-100)

        def excess(reach: float) -> float:
            above, below = stdtr(FREEDOM, ([[reach], [-reach]] - self.offsets) / errors)
            return float(self.chances @ (above - below) - confidence)

        widest = (abs(self.offsets) + 1e4 * errors).max()
        return float(brentq(excess, 0, widest, xtol=1e-60, maxiter=500))


def _fit_sources(tastes: Tastes, factors: Factors, sums: Array, hints: int) -> ridge.Common:
    plain = len(tastes.blocks)
    prior = np.zeros((2, 1 + len(factors.variances), plain + hints))
    prior[:, :1, :plain] = tastes.prior
    prior[1, 1:, :plain] = np.outer(factors.variances, tastes.departure_shape)
    prior[0, :, plain:] = np.r_[tastes.scale / 2, ALIGNED * factors.variances][:, None]
    prior[1, :, plain:] = 1e-12 * tastes.scale
    return ridge.Common.fit(sums, prior, np.c_[np.ones(len(sums)), factors.loadings])


@dataclass(frozen=True, eq=False)
class _Target:
    """Its weights = mean + design x standard normal noise + each action's own noise."""

    sums: Array
    mean: Array
    design: Array  # actions x features x (its place, its level, what the sources leave open)
    covariance: Array  # of each action's own noise, before d is added
    shape: Array  # d's variances, for a mean square of 1
    factors: int

    @classmethod
    def of(cls, tastes: Tastes, sources: ridge.Common, sums: Array, place: Array) -> _Target:
        mean, *factors = (sources.shared + sources.own).swapaxes(0, 1)
        covariance, root = sources.doubts(np.r_[1, place])
        level = np.zeros(mean.shape)
        level[:, 0] = np.sqrt(tastes.noise[0] / ridge.FLAT)
        design = np.dstack([*(np.sqrt(ROOM) * factor for factor in factors), level, root])
        return cls(sums, mean, design, covariance, tastes.departure_shape, len(factors))

    def given(self, size: float, stretch: float, question: Array) -> Belief:
        """As in `ridge.Common.fit`, each action's own noise is eliminated first."""
        plain, identity = len(self.shape), np.eye(self.mean.shape[1])
        along = np.sqrt(ALIGNED * size * stretch)
        hints = np.tile(along * identity[:, plain:], (len(self.mean), 1, 1))
        design = np.dstack([self.design, hints])
        prior = self.covariance + size * (identity[:, :plain] * self.shape) @ identity[:plain]
        squares, pull = self.sums[:, :-1, :-1], ridge.pull(self.sums, self.mean)

        growth = identity + prior @ squares
        inverse, ties = np.linalg.solve(growth, prior), squares @ design
        effect, own = design - inverse @ ties, ridge.solve(inverse, pull)
        system = np.eye(design.shape[-1]) + np.tensordot(effect, ties, axes=((0, 1), (0, 1)))
        right, asked = np.tensordot(pull, effect), np.tensordot(question, effect)
        noise, doubt = np.linalg.solve(system, np.c_[right, asked]).T
        volume = np.linalg.slogdet(growth)[1].sum() + np.linalg.slogdet(system)[1]
        return Belief(
            (np.vdot(pull, own) + right @ noise - volume) / 2,
            self.mean + own + effect @ noise,
            np.sqrt(ROOM) * noise[: self.factors],
            np.vdot(question, ridge.solve(inverse, question)) + asked @ doubt,
            doubt[self.design.shape[-1] :][:1].sum() / along,
        )
