"""Which domains to borrow from: how their rewards differ, against what their rows would add."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.cope import ridge
from ope.cope.domains import places
from ope.cope.weights import Pool
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.policies.builtin import Policy

PENALTY = 3.0  # steadies each domain's own fit; the distances are unbiased whatever it is
SURVIVING = 0.5  # the share of a squared difference in rewards taken to survive averaging


@dataclass(frozen=True, eq=False)
class Differences:
    """How each domain's rewards depart from one model of all domains, target first.

    A departure is a level, the same for every context and action, plus a pattern.
    """

    products: Array  # domains x domains: the mean product of two patterns
    errors: Array  # their standard errors, were there no patterns
    gaps: Array  # each domain's level less the target's
    gap_errors: Array
    rows: Array
    noise: float  # the variance of rewards that the common model leaves
    signal: float  # and the variance that it explains

    @classmethod
    def of(cls, sums: Array) -> Differences:
        """Compare the domains' own ridge fits. Multiplying only across folds cancels the noise."""
        levels, covariance = _levels(sums.sum(axis=0))
        levelled = ridge.residual(sums, levels[:, None, None] * np.eye(1, sums.shape[-1] - 1))
        by_fold = ridge.residual(levelled, ridge.fit(levelled.sum(axis=(0, 1))))
        left, gram = by_fold.sum(axis=0), by_fold[..., :-1, :-1]
        count, squares = left[..., 0, 0], left[..., -1, -1].clip(0)
        inverse = np.linalg.inv(gram + PENALTY * np.eye(gram.shape[-1]))
        solved = inverse @ by_fold[..., :-1, :]
        products, overlap = _across_folds(solved[..., -1]), _across_folds(solved[..., :-1])
        rows, noise = count.sum(axis=1), max(squares.sum() / count.sum(), 1e-100)
        variance = ((squares + noise) / (count + 1))[..., None, None]
        wobble = (variance * solved[..., :-1] @ inverse).sum(axis=0).reshape(len(rows), -1)
        errors = np.sqrt((wobble @ wobble.T).clip(1e-300) * (1 + np.eye(len(rows)) / 3))
        own = np.sqrt(np.diag(overlap).clip(1e-9))
        # Domains with few actions in common can hardly be compared: lean towards "unrelated".
        scale = min(2, gram.shape[-1]) / np.maximum(overlap, 0.3 * np.outer(own, own))
        total = sums.sum(axis=(0, 1, 2))
        signal = total[-1, -1] / total[0, 0] - (total[0, -1] / total[0, 0]) ** 2 - noise
        spread = (squares.sum(axis=1) + noise) / (rows + 1)
        gap_errors = np.sqrt(_from_target(covariance).clip(0) * np.maximum(spread, spread[0]))
        gaps = levels - levels[0], gap_errors
        return cls(products * scale, errors * scale, *gaps, rows, noise, max(signal, 0))

    def bias(self) -> Array:
        """B such that a mix of domains m, less the target, has squared bias of about m'Bm.

        Only what stands out from the noise counts: patterns that domains share (the large
        eigenvalues), then what is left to each one alone, then gaps in level.
        """
        centring = np.eye(len(self.rows)) - self.rows / self.rows.sum()
        products = centring @ self.products @ centring.T
        scale = np.outer(*[self.errors.mean(axis=0)] * 2)
        edge = 2 * np.linalg.norm(self.errors / scale, axis=0).max()  # of a matrix of pure noise
        values, vectors = np.linalg.eigh(products / scale)
        shared = (vectors * np.where(values > edge, values, 0)) @ vectors.T * scale
        alone = (np.diag(products - shared) - np.diag(self.errors)).clip(0)
        gaps = self.gaps * (1 - (2.5 * self.gap_errors) ** 2 / (self.gaps**2).clip(1e-100)).clip(0)
        return np.asarray(SURVIVING * (shared + np.diag(alone)) + np.outer(gaps, gaps))

    def squared_pattern(self, mix: Array) -> tuple[float, float]:
        """The mean square of a mix of patterns, as estimated, and its standard error."""
        squares, variances = mix**2, self.errors**2
        variance = 2 * squares @ variances @ squares - squares**2 @ np.diag(variances)
        return float(mix @ self.products @ mix), float(np.sqrt(variance))

    def room(self, mix: Array) -> float:
        """The squared bias that the rows leave room for, in a mix of domains less the target.

        A candidate may favour just those actions where the rewards differ, so all of their mean
        squared difference counts: as estimated, plus its standard error.
        """
        squared, error = self.squared_pattern(mix)
        return max(squared, 0) + error + float(mix @ self.gaps) ** 2

    def ranking(self) -> Array:
        """The domains' places, from the target to the one least like it."""
        return np.argsort(_from_target(self.bias()).clip(0), kind="stable")


def evidence(sums: Array) -> dict[str, Array]:
    """Each domain against the target: the root mean squared and mean gaps, and the larger z.

    Each pair gets a model of its own, so that only the actions that both took can differ.
    """
    found = [(0.0, 0.0, 0.0)]
    for k in range(1, sums.shape[1]):
        pair = Differences.of(sums[:, [0, k]])
        squared, error = pair.squared_pattern(np.array([-1, 1]))
        gap = pair.gaps[1]
        z = max(squared / error, abs(gap) / pair.gap_errors[1])
        found.append((np.sqrt(max(squared, 0) + gap**2), gap, z))
    return dict(zip(["distance", "gap", "z"], np.transpose(found), strict=True))


def risks(log: Log, pool: Pool, policy: Policy, differences: Differences, *, sharp: bool) -> Array:
    """The estimated squared error of COPE with the 1, 2, ... domains most like the target.

    `sharp` prices the variance as if the policy always took one action, as a learned one may.
    """
    order = differences.ranking()

    def summarise(chunk: Chunk) -> Array:
        counts, chance = pool.counts(chunk)[:, order], policy.logged(chunk)[:, None]
        covered = counts.cumsum(axis=1)
        mass, stake = chance / covered[:, -1:], 1.0 if sharp else chance
        enough = covered > stake  # else one row would outweigh the whole estimate
        share = mass * enough / covered.clip(1e-100)
        member = order.argsort()[places(chunk.frame, pool.sizes), None] <= np.arange(len(order))
        squares = (member * chance / covered.clip(1e-100)) ** 2
        by_size = [(share * stake).sum(0), squares.sum(0), (mass * ~enough).sum(0)]
        return np.vstack([*by_size, counts.T @ share])

    sums = log.reduce(summarise, by_action=any(p.whole for p in (policy, *pool.loggers.values())))
    # Squared weights as expected or, if one of the members' rows is an outlier, as they came out.
    variance, uncovered, mix = sums[:2].max(axis=0), sums[2], np.triu(sums[3:])
    mix[0] -= mix.sum(axis=0)
    bias = differences.bias()[np.ix_(order, order)]
    # Candidates pick actions for being unusual, so a guess may be two deviations out.
    guessing = (2 * uncovered) ** 2 * (differences.signal + bias[0, 0])
    return np.asarray(differences.noise * variance + np.vecdot(mix.T, mix.T @ bias) + guessing)


def _levels(sums: Array) -> tuple[Array, Array]:
    """Each domain's level, and their covariance for noise of variance 1.

    Domains see different contexts and take different actions, so the levels are fitted jointly
    with a line for each action, which is then eliminated.
    """
    pooled, totals = sums.sum(axis=0), sums[..., 0, :]
    penalties = np.diag(np.r_[1e-6, np.ones(sums.shape[-1] - 2)])  # on the slopes
    inverse = np.linalg.inv(pooled[:, :-1, :-1] + penalties)
    absorbed = np.vecdot(inverse, totals[..., None, :-1])  # domains x actions x features
    overlap = np.tensordot(absorbed, totals[..., :-1], axes=((1, 2), (1, 2)))
    covariance = np.linalg.inv(np.diag(totals[..., 0].sum(axis=1) + 1) - overlap)
    left = totals[..., -1].sum(axis=1) - np.tensordot(absorbed, pooled[:, :-1, -1])
    return covariance @ left, covariance


def _across_folds(values: Array) -> Array:
    """Inner products of the domains' totals, leaving out each fold's product with itself."""
    flat = values.reshape(*values.shape[:2], -1)
    return np.asarray(flat.sum(0) @ flat.sum(0).T - np.diag((flat**2).sum(axis=(0, 2))))


def _from_target(products: Array) -> Array:
    """Squared distances from the first domain."""
    return np.asarray(np.diag(products) + products[0, 0] - 2 * products[0])
