"""Ridge regression on sums: Z'Z and Z'y, held as one matrix [Z y]'[Z y].

Rows are scaled so that their noise has variance 1. A weight's penalty is then 1 / its prior
variance, and the inverse of the penalised Z'Z is the weights' posterior covariance.
"""

from __future__ import annotations

from dataclasses import dataclass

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
    """y = the domain's level + z'(weights that all actions share + the action's own)."""

    levels: Array
    level_covariance: Array
    weights: Array  # domains x actions x features, with each domain's level in the constant
    prior: Array  # for the next fit: the shared weights' variances, and those of an action's own

    @classmethod
    def fit(cls, sums: Array, prior: Array, blocks: Array) -> Common:
        """Solve for all weights at once, from the sums of each domain and action.

        Domains see different contexts and take different actions, so a level can't be read off a
        mean. Each action's own weights are eliminated (a Schur complement), which leaves a small
        system for the levels and the shared weights.
        """
        domains, by_action, by_domain = len(sums), sums.sum(axis=0), sums[..., 0, :].sum(axis=1)
        total, rows = by_action.sum(axis=0), by_domain[:, 0]
        levels = np.diag(rows + FLAT * rows.max() + 1e-12)
        shared = total[:-1, :-1] + np.diag(1 / prior[0])
        system = np.block([[levels, by_domain[:, :-1]], [by_domain[:, :-1].T, shared]])
        ties = np.dstack([sums[..., :-1, 0].transpose(1, 2, 0), by_action[:, :-1, :-1]])
        inverse, right = covariance(by_action, prior[1]), by_action[:, :-1, -1]
        absorbed = inverse @ ties
        small = np.linalg.inv(system - np.tensordot(ties, absorbed, axes=((0, 1), (0, 1))))
        found = small @ (np.r_[by_domain[:, -1], total[:-1, -1]] - np.tensordot(right, absorbed))
        own = solve(inverse, right - ties @ found)

        own_variance = np.einsum("aii->ai", inverse) + np.vecdot(absorbed @ small, absorbed)
        prior = np.array(
            [
                likelier(prior[0], found[domains:], np.diag(small)[domains:], blocks),
                likelier(prior[1], own, own_variance, blocks),
            ]
        )
        weights = found[domains:] + own + found[:domains, None, None] * (blocks == 0)
        return cls(found[:domains], small[:domains, :domains], weights, prior)
