"""COPE's reward model: a level for each domain, tastes that all share, and each one's departure.

    link(q^k(x, a)) = level_k + f(x, a) + d_k(x, a)

Levels are never shrunk towards each other, so no base rate is borrowed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ope.cope import ridge
from ope.cope.links import Link
from ope.core import Array
from ope.models.crossfit import FOLDS

STEPS = 3  # of each iteration; the fit need not be exact, since COPE corrects it


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that the model learns from."""

    features: Array
    domain: Array
    action: Array
    fold: Array
    reward: Array

    def of(self, domains: Array) -> Rows:
        """The rows whose domain has a new place in `domains`, and not -1."""
        kept = domains[self.domain] >= 0
        place, fold = domains[self.domain[kept]], self.fold[kept]
        return Rows(self.features[kept], place, self.action[kept], fold, self.reward[kept])


@dataclass(frozen=True, eq=False)
class Tastes:
    """The levels and the shared tastes, and the sums from which departures are fitted."""

    sums: Array  # folds x domains x actions, of the features and the link less `start`
    start: Array  # the link of each domain's mean reward
    common: ridge.Common
    prior: Array  # of `common`
    blocks: Array
    scale: float  # a generous guess at the link's variance: the reward's own, or 1 for a logarithm
    dispersions: Array  # a reward's variance over the link's slope, in each domain
    noise: Array  # the variance of one row of each domain, on the link's scale
    slopes: Array  # the reward that a unit of the link is worth, at each domain's level

    @classmethod
    def fit(cls, rows: Rows, actions: int, blocks: Array, link: Link) -> Tastes:
        """Iteratively reweighted least squares, which also learns the penalties."""
        domain, reward, counts = rows.domain, rows.reward, np.bincount(rows.domain)
        totals, shape = np.bincount(domain, reward), (FOLDS, len(counts), actions)
        start = link.start(totals, counts)
        cell = np.ravel_multi_index((rows.fold, domain, rows.action), shape)
        scale, dispersions = 1.0 if link.unitless else reward.var() or 1.0, np.ones(len(counts))
        fitted, prior = np.zeros(len(reward)), np.full((2, 1, len(blocks)), scale / 5)
        for _ in range(STEPS):
            mean = link.mean(start[domain] + fitted)
            residual, slope = reward - mean, link.slope(mean)
            if not link.known_noise:
                dispersions = _dispersions(residual**2 / slope, domain, scale * slope.mean())
            precision = slope / dispersions[domain]
            values = np.column_stack([rows.features, fitted + residual / slope])
            sums = ridge.moments(values * np.sqrt(precision)[:, None], cell, shape)
            for _ in range(STEPS):
                common = ridge.Common.fit(sums.sum(axis=0), prior)
                prior = common.likelier(prior, blocks)
            step = np.vecdot(rows.features, common.weights[domain, rows.action]) - fitted
            fitted = fitted + step.clip(-link.stride, link.stride)
        levels, shared = start + common.levels, (fitted - common.levels[domain])[domain == 0]
        slopes = np.array([link.slope(link.mean(level + shared)).mean() for level in levels])
        noise = counts / np.bincount(domain, precision)
        return cls(sums, start, common, prior, blocks, scale, dispersions, noise, slopes)

    @cached_property
    def departure_prior(self) -> Array:
        """The variance of each of a departure's weights, as all domains together show it.

        A tenth is spread evenly over the blocks, so that no kind of difference is ruled out.
        """
        sums, prior = self.sums.sum(axis=0), self.prior[1, 0] / 2 + self.noise.min() / 1000
        pull = ridge.pull(sums, self.common.weights)
        for _ in range(STEPS):
            inverse = ridge.covariance(sums, prior)
            posterior = np.einsum("kaii->kai", inverse)
            prior = ridge.likelier(prior, ridge.solve(inverse, pull), posterior, self.blocks)
        return np.asarray(0.9 * prior + 0.1 * self._by_block(prior).mean())

    @property
    def departure_shape(self) -> Array:
        """That prior, scaled to a departure whose mean square is 1."""
        return np.asarray(self.departure_prior / self._by_block(self.departure_prior).sum())

    @property
    def spread(self) -> float:
        """The mean square of the shared tastes, as far as they set actions apart."""
        return float(self._by_block(self.prior[1, 0]).sum())

    def without(self, fold: int | None) -> Array:
        """The sums of each domain and action, less one fold's."""
        return np.asarray(self.sums.sum(axis=0) - (0 if fold is None else self.sums[fold]))

    def weights(self, fold: int | None) -> Array:
        """Domains x actions x features, less `start`: each departs as far as its own rows show."""
        sums = self.without(fold)
        weights = ridge.Common.fit(sums, self.prior).weights
        if len(sums) == 1:
            return weights
        inverse = ridge.covariance(sums, self.departure_prior)
        return np.asarray(weights + ridge.solve(inverse, ridge.pull(sums, weights)))

    def pair(self, source: int) -> Tastes:
        """The target and one source alone, so that only actions that both took can differ."""
        both = [0, source]
        sums = self.sums[:, both]
        common = ridge.Common.fit(sums.sum(axis=0), self.prior)
        return replace(
            self, sums=sums, common=common, start=self.start[both], noise=self.noise[both]
        )

    def _by_block(self, prior: Array) -> Array:
        return np.asarray(prior[np.unique(self.blocks, return_index=True)[1]])


def _dispersions(squares: Array, domain: Array, scale: float) -> Array:
    """The mean square in each domain, steadied by ten rows of the average one."""
    average = max(squares.mean(), 1e-6 * scale)
    return np.asarray((np.bincount(domain, squares) + 10 * average) / (np.bincount(domain) + 10))
