"""How domains' tastes differ, by the method of moments.

Let d_k be domain k's departure from the shared tastes, and S_jk the mean of d_j d_k over contexts
and actions. Domains j and k are then S_jj + S_kk - 2 S_jk apart, as a mean square.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.cope import ridge
from ope.cope.tastes import Tastes
from ope.core import Array

MOST_FACTORS = 6


@dataclass(frozen=True, eq=False)
class Differences:
    """S as the logs show it, target first, on the scale of the model's link."""

    products: Array
    errors: Array  # their standard errors, were there no departures

    @classmethod
    def of(cls, tastes: Tastes) -> Differences:
        """Estimate S from each domain's own ridge fit to what the shared tastes leave.

        In units where a departure's weights are uncorrelated, a fit is M_k d_k plus noise, with
        M_k = (Z'Z + penalty)^-1 Z'Z. So the product of two fits has mean S_jk <M_j, M_k>, and
        dividing undoes the shrinkage. A fit's noise would add to its own square, so that product
        is taken only across folds, which costs a third of its pairs of rows.
        """
        sums, unit = tastes.sums, np.sqrt(tastes.departure_shape)
        inverse = ridge.covariance(sums.sum(axis=0), tastes.departure_prior)
        fits = ridge.solve(inverse, ridge.pull(sums, tastes.common.weights)) / unit
        smoothers = inverse @ sums[..., :-1, :-1]
        overlap = _across_folds(smoothers * unit / unit[:, None]).clip(1e-12)
        noise = (smoothers.sum(axis=0) @ inverse / np.outer(unit, unit)).reshape(len(inverse), -1)
        errors = np.sqrt((noise @ noise.T).clip(0) * (1 + np.eye(len(noise)) / 3)) / overlap
        # With no action in common, or hardly a row, all that is known is the rewards' scale.
        widest = tastes.noise.max()
        known = (errors > 0) & (errors < widest)
        return cls(known * _across_folds(fits) / overlap, np.where(known, errors, widest))

    def distance(self) -> tuple[float, float]:
        """The mean square between the first two domains, and its standard error."""
        contrast, errors = np.array([-1, 1]), self.errors[:2, :2]
        variance = 2 * (errors**2).sum() - (np.diag(errors) ** 2).sum()
        return float(contrast @ self.products[:2, :2] @ contrast), float(np.sqrt(variance))

    def factors(self) -> Factors:
        """The principal components of the sources, of which the better known count for more."""
        products, errors = self.products[1:, 1:], np.diag(self.errors)[1:]
        weights = 1 / (errors + max(np.median(np.diag(products)), 0))
        weights /= weights.sum()
        scaled = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - weights)
        variances, vectors = np.linalg.eigh(scaled @ products @ scaled.T)
        kept = np.flatnonzero(variances > 1e-6 * errors.min())[::-1][:MOST_FACTORS]
        others = np.delete(variances, abs(variances).argmin())  # centring leaves one at zero
        private = max(np.median(others), 0) / (weights @ weights) if len(others) else 0.0
        loadings = vectors[:, kept] / np.sqrt(weights)[:, None]
        return Factors(weights, loadings, variances[kept], float(private))


@dataclass(frozen=True, eq=False)
class Factors:
    """The main ways in which sources differ. Loadings have mean 0 and variance 1 over them."""

    weights: Array  # of the sources, in those means
    loadings: Array  # sources x factors
    variances: Array  # each factor's mean square
    private: float  # the mean square that a typical source shares with no other

    def mix(self, place: Array) -> Array:
        """The shares of the sources, adding up to 1, whose mean loadings are `place`."""
        return np.asarray(self.weights * (1 + self.loadings @ place))


def _across_folds(values: Array) -> Array:
    """Inner products of the domains' totals, leaving out each fold's product with itself."""
    flat = values.reshape(*values.shape[:2], -1)
    return np.asarray(flat.sum(0) @ flat.sum(0).T - np.diag((flat**2).sum(axis=(0, 2))))
