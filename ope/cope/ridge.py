"""Ridge regression on sums: Z'Z and Z'y, held as one matrix [Z y]'[Z y].

Rows are scaled so that their noise has variance 1. A weight's penalty is then 1 / its prior
variance, and the inverse of the penalised Z'Z is the weights' posterior covariance.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ope.core import Array

FLAT = 1e-6  # the penalty on a level, as a share of the longest log


def moments(values: Array, cell: Array, shape: tuple[int, ...]) -> Array:
    """The sum of values' values over the rows of each cell."""
    ends = np.bincount(cell, minlength=np.prod(shape)).cumsum()
    pieces = np.split(values[np.argsort(cell, kind="stable")], ends[:-1])
    return np.array([rows.T @ rows for rows in pieces]).reshape(*shape, values.shape[1], -1)


def pull(sums: Array, weights: Array) -> Array:
    """Z'(y - Z weights)"""
    return np.asarray(sums[..., :-1, -1] - np.vecdot(sums[..., :-1, :-1], weights[..., None, :]))


def covariance(sums: Array, prior: Array) -> Array:
    """(Z'Z + 1 / prior)^-1"""
    return np.linalg.inv(sums[..., :-1, :-1] + np.diag(1 / prior))


def solve(inverse: Array, right: Array) -> Array:
    """Each matrix times its vector."""
    return np.asarray(np.vecdot(inverse, right[..., None, :]))


def likelier(prior: Array, weights: Array, posterior: Array, blocks: Array) -> Array:
    """One of MacKay's steps towards the prior variances of highest marginal likelihood.

    A block's variance = its weights' sum of squares / how many of them the rows determine.
    """
    squares = (weights**2).reshape(-1, len(blocks)).sum(axis=0)
    determined = (1 - posterior / prior).reshape(-1, len(blocks)).sum(axis=0)
    found = np.bincount(blocks, squares) / np.bincount(blocks, determined).clip(1e-9)
    return np.asarray(found[blocks].clip(prior / 100, prior * 100))


@dataclass(frozen=True, eq=False)
class Common:
    """y = the domain's level + z'(weights that all actions share + the action's own).

    Those weights are a sum of factors, each times the domain's loading on it. With one factor and
    loadings of 1, all domains have the same tastes.
    """

    loadings: Array  # domains x factors
    levels: Array
    shared: Array  # factors x features
    own: Array  # actions x factors x features
    root: Array  # the levels and shared weights are off by this times standard normal noise
    moved: Array  # actions x factors x features x noise: how that noise moves `own`
    own_covariance: Array  # actions x (factors x features) twice: what is left besides

    @classmethod
    def fit(cls, sums: Array, prior: Array, loadings: Array | None = None) -> Common:
        """Solve for all weights at once, from the sums of each domain and action.

        `prior` has the variances of the shared weights and of an action's own, as 2 x factors x
        features. Domains see different contexts and take different actions, so a level can't be
        read off a mean. Each action's own weights are eliminated (a Schur complement), which
        leaves a small system for the levels and the shared weights.
        """
        (domains, actions), free = sums.shape[:2], np.flatnonzero(prior[0])
        loadings = np.ones((domains, 1)) if loadings is None else loadings
        squares = np.tensordot(
            loadings[:, :, None] * loadings[:, None], sums[..., :-1, :-1], (0, 0)
        )
        squares = squares.transpose(2, 0, 3, 1, 4).reshape(actions, prior[1].size, -1)
        right = np.einsum("kr,kai->ari", loadings, sums[..., :-1, -1]).reshape(actions, -1)
        firsts = np.einsum("kr,kai->arik", loadings, sums[..., :-1, 0]).reshape(
            actions, -1, domains
        )
        ties, rows = np.dstack([firsts, squares[..., free]]), sums[..., 0, 0].sum(axis=1)
        below = ties[:, free].sum(axis=0)
        system = np.block([[np.diag(rows), below[:, :domains].T], [below]])
        system += np.diag(np.r_[[FLAT * rows.max() or 1] * domains, 1 / prior[0].flat[free]])

        inverse = np.linalg.inv(squares + np.diag(1 / prior[1].ravel()))
        absorbed = inverse @ ties
        system -= np.tensordot(ties, absorbed, axes=((0, 1), (0, 1)))
        root = np.linalg.inv(np.linalg.cholesky(system)).T
        totals = np.r_[sums[..., 0, -1].sum(axis=1), right[:, free].sum(axis=0)]
        found = root @ (root.T @ (totals - np.tensordot(right, absorbed)))
        own = solve(inverse, right - ties @ found).reshape(actions, *prior[1].shape)
        whole = np.eye(domains + prior[0].size)[:, np.r_[:domains, domains + free]]
        shared = (whole @ found)[domains:].reshape(prior[0].shape)
        moved = -(absorbed @ root).reshape(*own.shape, -1)
        return cls(loadings, found[:domains], shared, own, whole @ root, moved, inverse)

    @cached_property
    def weights(self) -> Array:
        """Domains x actions x features, with each domain's level in the constant."""
        weights = np.tensordot(self.loadings, self.shared + self.own, (1, 1))
        weights[..., 0] += self.levels[:, None]
        return weights

    def doubts(self, loading: Array) -> tuple[Array, Array]:
        """Of the weights at some loading: each action's own covariance, and a root of the rest."""
        factors, features = self.shared.shape
        pick = np.kron(loading, np.eye(features))
        shared = self.root[len(self.levels) :].reshape(factors, features, -1)
        return pick @ self.own_covariance @ pick.T, np.tensordot(
            shared + self.moved, loading, (1, 0)
        )

    def likelier(self, prior: Array, blocks: Array) -> Array:
        """A better prior for the next fit of one factor."""
        shared = (self.root[len(self.levels) :] ** 2).sum(axis=1)
        own = np.einsum("aii->ai", self.own_covariance) + (self.moved[:, 0] ** 2).sum(axis=-1)
        parts = zip(prior[:, 0], (self.shared, self.own), (shared, own), strict=True)
        return np.array([[likelier(*part, blocks)] for part in parts])
