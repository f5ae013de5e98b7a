"""The context-action effects that domains share, and how far each domain deviates from them.

    link(q^k(x, a)) = intercept_k + f(x, a) + d_k(x, a)

Intercepts are never shrunk towards each other, so no base rate is borrowed. The deviations d_k are
random effects. Their covariance is estimated by the method of moments: S_jk is the mean of d_j d_k
over contexts and actions, so domains j and k are S_jj + S_kk - 2 S_jk apart, as a mean square.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np
import polars as pl

from ope.cope import ridge
from ope.cope.basis import Basis
from ope.cope.domains import FOLD
from ope.cope.links import link_of
from ope.core import Array
from ope.data.labels import places_in
from ope.data.log import Log
from ope.data.schema import ACTION, REWARD
from ope.models.crossfit import FOLDS

STEPS = 3  # of each iteration; the fit need not be exact, since COPE corrects it
MOST_FACTORS = 6


class Effects:
    """The intercepts and the shared effects f, and the sums from which deviations are fitted.

    Attributes:
        sums: Folds x domains x actions, of the features and the link less `start`.
        start: The link of each domain's mean reward.
        common: The fit of the intercepts and f.
        prior: That fit's prior.
        scale: A generous guess at the link's variance: the reward's own, or 1 for a logarithm.
        dispersions: A reward's variance over the link's slope, in each domain. 1 for clicks.
        noise: The variance of one row of each domain, on the link's scale.
        slopes: The reward that a unit of the link is worth, at each domain's intercept.
    """

    def __init__(self, log: Log, rows: pl.DataFrame, domain: Array, basis: Basis) -> None:
        """Iteratively reweighted least squares on some of a log's rows. It learns the penalties."""
        link, features, counts = link_of(log), basis.transform(rows), np.bincount(domain)
        action, reward = places_in(rows[ACTION], log.labels), rows[REWARD].to_numpy().astype(float)
        shape = FOLDS, len(counts), len(log.labels)
        cell = np.ravel_multi_index((rows[FOLD].to_numpy(), domain, action), shape)
        self.basis, self.link = basis, link
        self.start = link.start(np.bincount(domain, reward), counts)
        self.scale = 1.0 if link.unitless else reward.var() or 1.0
        self.prior: Array = np.full((2, 1, len(basis.blocks)), self.scale / 5)
        fitted, self.dispersions = np.zeros(len(reward)), np.ones(len(counts))
        for _ in range(STEPS):
            mean = link.mean(self.start[domain] + fitted)
            residual, slope = reward - mean, link.slope(mean)
            if not log.binary:  # each domain's mean square, steadied by ten average rows
                squares = residual**2 / slope
                average = max(squares.mean(), 1e-6 * self.scale * slope.mean())
                self.dispersions = (np.bincount(domain, squares) + 10 * average) / (counts + 10)
            precision = slope / self.dispersions[domain]
            values = np.column_stack([features, fitted + residual / slope])
            self.sums = ridge.moments(values * np.sqrt(precision)[:, None], cell, shape)
            for _ in range(STEPS):
                self.common = ridge.MixedModel(self.sums.sum(axis=0), self.prior)
                self.prior = self.common.updated_prior(self.prior, basis.blocks)
            step = np.vecdot(features, self.common.weights[domain, action]) - fitted
            fitted = fitted + step.clip(-link.stride, link.stride)
        shared = (fitted - self.common.intercepts[domain])[domain == 0]
        links = (self.start + self.common.intercepts)[:, None] + shared
        self.slopes = link.slope(link.mean(links)).mean(axis=1)
        self.noise = counts / np.bincount(domain, precision)
        self._fit_deviation_prior()

    def _fit_deviation_prior(self) -> None:
        """The variance of each of a deviation's weights, as all domains together show it.

        A tenth is spread evenly over the blocks, so that no kind of difference is ruled out.
        `deviation_shape` is that prior, scaled to a deviation whose mean square is 1.
        """
        sums, prior = self.sums.sum(axis=0), self.prior[1, 0] / 2 + self.noise.min() / 1000
        residuals = ridge.residual_sums(sums, self.common.weights)
        for _ in range(STEPS):
            inverse = ridge.covariance(sums, prior)
            weights, posterior = ridge.matvec(inverse, residuals), np.einsum("kaii->kai", inverse)
            prior = ridge.updated_prior(prior, weights, posterior, self.basis.blocks)
        self.deviation_prior = 0.9 * prior + 0.1 * self.by_block(prior).mean()
        self.deviation_shape = self.deviation_prior / self.by_block(self.deviation_prior).sum()

    @cached_property
    def factors(self) -> Factors:
        """How the sources' effects differ."""
        return Factors(self)

    def by_block(self, prior: Array) -> Array:
        """The mean square that each block of features adds under a prior."""
        return np.asarray(prior[np.unique(self.basis.blocks, return_index=True)[1]])

    def without(self, fold: int | None) -> Array:
        """The sums of each domain and action, less one fold's."""
        return np.asarray(self.sums.sum(axis=0) - (0 if fold is None else self.sums[fold]))

    def weights(self, fold: int | None) -> Array:
        """Domains x actions x features, less `start`: each deviates as far as its own rows show."""
        sums = self.without(fold)
        weights = ridge.MixedModel(sums, self.prior).weights
        if len(sums) == 1:
            return weights
        inverse = ridge.covariance(sums, self.deviation_prior)
        return np.asarray(weights + ridge.matvec(inverse, ridge.residual_sums(sums, weights)))

    def covariance(self) -> tuple[Array, Array]:
        """S, and its standard errors were there no deviations.

        Each domain gets a ridge fit to what the shared effects leave. In units where a deviation's
        weights are uncorrelated, a fit is M_k d_k plus noise, with M_k = (Z'Z + penalty)^-1 Z'Z.
        So the product of two fits has mean S_jk <M_j, M_k>, and dividing undoes the shrinkage. A
        fit's noise would add to its own square, so that product is taken only across folds, which
        costs a third of its pairs of rows.
        """
        sums, unit = self.sums, np.sqrt(self.deviation_shape)
        inverse = ridge.covariance(sums.sum(axis=0), self.deviation_prior)
        fits = ridge.matvec(inverse, ridge.residual_sums(sums, self.common.weights)) / unit
        smoothers = inverse @ sums[..., :-1, :-1]
        overlap = _across_folds(smoothers * unit / unit[:, None]).clip(1e-12)
        noise = (smoothers.sum(axis=0) @ inverse / np.outer(unit, unit)).reshape(len(inverse), -1)
        errors = np.sqrt((noise @ noise.T).clip(0) * (1 + np.eye(len(noise)) / 3)) / overlap
        # With no action in common, or hardly a row, all that is known is the rewards' scale.
        known = (errors > 0) & (errors < self.noise.max())
        return known * _across_folds(fits) / overlap, np.where(known, errors, self.noise.max())

    def compare(self, source: int) -> tuple[Array, Array]:
        """A source's squared distance from the target and its gap in intercept, and their errors.

        The two domains are fitted alone, so that only actions that both took can differ.
        """
        both, contrast, pair = [0, source], np.array([-1, 1]), copy(self)
        pair.sums, pair.noise = self.sums[:, both], self.noise[both]
        pair.common = common = ridge.MixedModel(pair.sums.sum(axis=0), self.prior)
        pair._fit_deviation_prior()
        products, errors = pair.covariance()
        found = contrast @ products @ contrast, contrast @ (self.start[both] + common.intercepts)
        variance = 2 * (errors**2).sum() - (np.diag(errors) ** 2).sum()
        return np.array(found), np.sqrt([variance, ((contrast @ common.root[:2]) ** 2).sum()])


class Factors:
    """The main ways in which sources differ: the principal components of their deviations.

    Attributes:
        weights: Of the sources. The better known count for more.
        loadings: Sources x factors. Under those weights they have mean 0 and variance 1.
        variances: Each factor's mean square.
        unique: The mean square that a typical source shares with no other.
    """

    def __init__(self, effects: Effects) -> None:
        products, errors = (each[1:, 1:] for each in effects.covariance())
        weights = 1 / (np.diag(errors) + max(np.median(np.diag(products)), 0))
        self.weights = weights = weights / weights.sum()
        scaled = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - weights)
        variances, vectors = np.linalg.eigh(scaled @ products @ scaled.T)
        kept = np.flatnonzero(variances > 1e-6 * np.diag(errors).min())[::-1][:MOST_FACTORS]
        others = np.delete(variances, abs(variances).argmin())  # centring leaves one at zero
        self.unique = max(np.median(others), 0) / (weights @ weights) if len(others) else 0.0
        self.loadings = vectors[:, kept] / np.sqrt(weights)[:, None]
        self.variances = variances[kept]

    def mix(self, loadings: Array) -> Array:
        """The shares of the sources, adding up to 1, that have these loadings as their mean."""
        return np.asarray(self.weights * (1 + self.loadings @ loadings))


def _across_folds(values: Array) -> Array:
    """Inner products of the domains' totals, leaving out each fold's product with itself."""
    flat = values.reshape(*values.shape[:2], -1)
    return np.asarray(flat.sum(0) @ flat.sum(0).T - np.diag((flat**2).sum(axis=(0, 2))))
