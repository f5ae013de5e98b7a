"""What the sources and the target's own rows together say of the target's mean rewards.

The sources are fitted jointly, as shared effects f plus factors v_j on which each has its own
loadings. The target is one more such domain, with a deviation d that is all its own:

    link(q^T) = intercept + f + sum over j of loading_j v_j + d

Its loadings are unknown, and their prior is spread like those of the sources. Given the variance of
d this is a Bayesian linear regression on the target's rows, which then weigh a range of variances.

The features may end with extra regressors, such as the candidate's probability of the action. Each
has one weight for all actions. A candidate picks the actions that it believes to be good, so
whatever the other features miss tends to line up with it, and wouldn't average out.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax, stdtr

from ope.cope import ridge
from ope.cope.effects import Effects
from ope.core import Array

# These priors are judgements, chosen on simulated worlds.
LOADING_VARIANCE = 2.5  # of each of the target's loadings; the sources' have a variance of 1
TYPICAL = 0.02  # d's mean square exceeds a source's by about this share of that of all effects,
SIZES = np.geomspace(0.03, 300, 9)  # times one of these, whose root is half-Cauchy
EXTRA_VARIANCE = 0.2  # of a deviation's weight on an extra regressor, over its mean square
STRETCHES = {1: 0.85, 6: 0.11, 50: 0.04}  # multiples of that for d, and their probabilities
FREEDOM = 20  # of the value's t distribution: the variances behind it are estimates too


class Posterior:
    """The target's weights, and the distribution of one contrast: sum(contrast * weights).

    Attributes:
        weights: The target's, as actions x features.
        loadings: The target's.
        sources: The sources' weights.
        chances: The posterior probability of each size of d.
        offsets: The contrast under each size, less its mean.
        variances: Its variance under each size.
        borrowed: The share of d along the first extra regressor that the contrast would miss.
        surprise: The evidence for a deviation of the target's own, on the scale of a z score.
    """

    def __init__(self, effects: Effects, sums: Array, contrast: Array | None = None) -> None:
        """Fit from the sums of each domain and action."""
        plain, factors = len(effects.basis.blocks), effects.factors
        sources = _fit_sources(effects, sums[1:])
        contrast = np.zeros(sources.weights.shape[1:]) if contrast is None else contrast
        total = effects.by_block(effects.prior[1, 0]).sum() + factors.variances.sum()
        typical = TYPICAL * (total + effects.noise[0] / 1000)
        sizes = factors.unique / 2 + typical * SIZES  # the factors carry the other half
        # How well the sources know the target depends on its loadings, so find those first.
        target = _TargetRegression(effects, sources, sums[0], np.zeros(len(factors.variances)))
        loadings = target.given(np.median(sizes), 1, contrast)[2]
        target = _TargetRegression(effects, sources, sums[0], loadings)

        stretches = STRETCHES if contrast.shape[1] > plain else {1: 1.0}
        fits = [target.given(size, s, contrast) for s in stretches for size in sizes]
        evidence, weights, loadings, self.variances, missed = map(np.array, zip(*fits, strict=True))
        prior = np.outer(list(stretches.values()), np.sqrt(SIZES) / (1 + SIZES)).ravel()
        self.chances = chances = softmax(evidence + np.log(prior))
        self.weights, self.loadings = np.tensordot(chances, weights, axes=1), chances @ loadings
        self.sources, self.offsets = sources.weights, np.tensordot(weights - self.weights, contrast)
        effect = contrast[:, plain : plain + 1].sum()
        self.borrowed = float(np.clip(chances @ missed / effect, 0, 1)) if effect else None
        log_bayes_factor = logsumexp(evidence, b=prior / prior.sum()) - evidence[0]
        self.surprise = float(np.sqrt(2 * max(log_bayes_factor, 0)))

    def half_width(self, inflation: float, extra: float, confidence: float) -> float:
        """Of the contrast's interval, once its variances are multiplied and added to."""
        errors = np.sqrt(inflation * self.variances + extra).clip(1e-100)

        def excess(width: float) -> float:
            above, below = stdtr(FREEDOM, ([[width], [-width]] - self.offsets) / errors)
            return float(self.chances @ (above - below) - confidence)

        widest = (abs(self.offsets) + 1e4 * errors).max()
        return float(brentq(excess, 0, widest, xtol=1e-60, maxiter=500))


def _fit_sources(effects: Effects, sums: Array) -> ridge.MixedModel:
    plain, factors = len(effects.basis.blocks), effects.factors
    prior = np.zeros((2, 1 + len(factors.variances), sums.shape[-1] - 1))
    prior[:, :1, :plain] = effects.prior
    prior[1, 1:, :plain] = np.outer(factors.variances, effects.deviation_shape)
    prior[0, :, plain:] = np.r_[effects.scale / 2, EXTRA_VARIANCE * factors.variances][:, None]
    prior[1, :, plain:] = 1e-12 * effects.scale
    return ridge.MixedModel(sums, prior, np.c_[np.ones(len(sums)), factors.loadings])


class _TargetRegression:
    """The target's weights = mean + design x standard normal noise + each action's own noise.

    The design's columns stand for its loadings, its intercept, and what the sources leave open.
    """

    def __init__(self, effects: Effects, sources: ridge.MixedModel, sums: Array, at: Array) -> None:
        self.sums, self.shape, self.factors = sums, effects.deviation_shape, len(at)
        self.mean, *factors = (sources.shared + sources.own).swapaxes(0, 1)
        self.covariance, root = sources.posterior_covariance(np.r_[1, at])
        intercept = np.zeros(self.mean.shape)
        intercept[:, 0] = np.sqrt(effects.noise[0] / ridge.FLAT)
        scaled = [np.sqrt(LOADING_VARIANCE) * factor for factor in factors]
        self.design = np.dstack([*scaled, intercept, root])

    def given(self, size: float, stretch: float, contrast: Array) -> tuple[Array, ...]:
        """The fit if d has a mean square of `size`. Each action's own noise is eliminated first.

        Returns:
            The log marginal likelihood, the weights, the loadings, the contrast's variance, and
            what the contrast misses for each unit of d's weight on the first extra regressor.
        """
        plain, identity = len(self.shape), np.eye(self.mean.shape[1])
        along = np.sqrt(EXTRA_VARIANCE * size * stretch)
        extras = np.tile(along * identity[:, plain:], (len(self.mean), 1, 1))
        design = np.dstack([self.design, extras])
        prior = self.covariance + size * (identity[:, :plain] * self.shape) @ identity[:plain]
        squares, residuals = self.sums[:, :-1, :-1], ridge.residual_sums(self.sums, self.mean)

        growth = identity + prior @ squares
        inverse, cross = np.linalg.solve(growth, prior), squares @ design
        effect, own = design - inverse @ cross, ridge.matvec(inverse, residuals)
        system = np.eye(design.shape[-1]) + np.tensordot(effect, cross, axes=((0, 1), (0, 1)))
        right, asked = np.tensordot(residuals, effect), np.tensordot(contrast, effect)
        noise, covariance = np.linalg.solve(system, np.c_[right, asked]).T
        volume = np.linalg.slogdet(growth)[1].sum() + np.linalg.slogdet(system)[1]
        return (
            (np.vdot(residuals, own) + right @ noise - volume) / 2,
            self.mean + own + effect @ noise,
            np.sqrt(LOADING_VARIANCE) * noise[: self.factors],
            np.vdot(contrast, ridge.matvec(inverse, contrast)) + asked @ covariance,
            covariance[self.design.shape[-1] :][:1].sum() / along,
        )
