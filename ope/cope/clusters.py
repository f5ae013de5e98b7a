"""Whom to borrow from: the mix of sources whose tastes come closest to the target's.

Let d_k be domain k's departure from the shared tastes, and S_jk the mean of d_j d_k over contexts
and actions. A mix b of the sources, adding up to 1, misses the target by a mean square of

    distance = (-1, b)' S (-1, b).

Part of that survives the average over the candidate's choices, as a squared bias. If source k
alone would give an estimate of variance v_k, the best mix minimises

    SURVIVING distance + sum of b_k^2 v_k.

Shares may be negative, which reaches a target that lies beyond its sources.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.cope import ridge
from ope.cope.tastes import Tastes
from ope.core import Array

# It is 1 for a candidate that picks just the actions on which the target gains, and near 0 for
# one that knows nothing of them. The logs can't tell which, so this is a judgement.
SURVIVING = 0.35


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

    def mix(self, variances: Array) -> tuple[Array, float]:
        """Each source's share, and the distance that remains because the target's place is unsure.

        The target's row of S is the noisiest, since its log is short. So take the target to be
        some mix m of the sources, at first as far from their mean as any of them: m has
        covariance P. Its row, c = S m + noise, updates that as in a Kalman filter.
        """
        count = len(variances)
        centring, between = self._between_sources()
        means = np.eye(count)[0] - centring[0]
        observed = centring @ (self.products[1:, 0] - self.products[1:, 1:] @ means)
        noise = self.errors[0, 1:] ** 2 + (self.errors[1:, 1:] ** 2).mean(axis=1) / count
        even, prior = np.full(count, 1 / count), (np.eye(count) - 1 / count) / count
        surprise = between @ prior @ between + (centring * noise) @ centring.T
        gain = prior @ between @ np.linalg.pinv(surprise, rcond=1e-10, hermitian=True)
        place = even + gain @ (observed - between @ even)

        # At the minimum, the cost's slope is the same for every share.
        costs = SURVIVING * between + np.diag(variances)
        free, slack = np.linalg.solve(costs, np.c_[SURVIVING * between @ place, even]).T
        shares = free + slack * (1 - free.sum()) / slack.sum()
        unsure = np.trace(between @ (prior - gain @ between @ prior))
        return shares, float(unsure + (place - shares) @ between @ (place - shares))

    def distance(self, shares: Array) -> tuple[float, float]:
        """The distance from a mix of the sources to the target, and its standard error."""
        contrast, variances = np.r_[-1, shares], self.errors**2
        squares = contrast**2
        variance = 2 * squares @ variances @ squares - squares**2 @ np.diag(variances)
        return float(contrast @ self.products @ contrast), float(np.sqrt(variance))

    def plausible_distance(self, shares: Array) -> float:
        """Its posterior mean, for a flat prior on its root: a short log rules little out.

        It is at least what a typical source has to itself (their median eigenvalue), since the
        target may differ as much on actions that it never took.
        """
        distance, error = self.distance(shares)
        distance = max(distance, -3 * error)
        grid = np.linspace(0, 1, 200)[1:] ** 2 * (max(distance, 0) + 6 * error)
        misfit = ((grid - distance) / error) ** 2
        centring, _ = self._between_sources()
        spread = np.linalg.eigvalsh(centring @ self.products[1:, 1:] @ centring.T)
        spread = np.delete(spread, abs(spread).argmin())  # centring leaves one at zero
        typical = np.median(spread) if len(spread) else 0.0
        return float(max(np.average(grid, weights=np.exp((misfit.min() - misfit) / 2)), typical))

    def _between_sources(self) -> tuple[Array, Array]:
        """A centring on the best-known sources, and their S with no negative eigenvalue."""
        variances = (self.errors[1:, 1:] ** 2).mean(axis=1)
        centring = np.eye(len(variances)) - 1 / variances / (1 / variances).sum()
        scale = np.sqrt(np.outer(variances, variances))
        values, vectors = np.linalg.eigh(centring @ self.products[1:, 1:] @ centring.T / scale)
        return centring, centring @ ((vectors * values.clip(0)) @ vectors.T * scale) @ centring.T


def _across_folds(values: Array) -> Array:
    """Inner products of the domains' totals, leaving out each fold's product with itself."""
    flat = values.reshape(*values.shape[:2], -1)
    return np.asarray(flat.sum(0) @ flat.sum(0).T - np.diag((flat**2).sum(axis=(0, 2))))
