"""Ridge models of any set of domains, in closed form, from sums made in one pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ope.cope.domains import Domains, places
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.roles import DOMAIN, REWARD, ROW
from ope.data.sampling import fold_of
from ope.models.encoding import Encoder
from ope.models.reward import RewardModel

FOLDS = 3
MOST_FEATURES, MOST_CELLS = 32, 2**23  # beyond these, only the leading directions are kept
PENALTIES = 2.0 ** np.arange(-3, 21)


@dataclass(frozen=True, eq=False)
class Basis:
    """A constant, then the context's principal components, whose variances add up to 1."""

    encoder: Encoder
    centre: Array
    axes: Array

    @classmethod
    def fit(cls, domains: Domains) -> Basis:
        """Learn the components from all domains' contexts."""
        encoder = Encoder.fit(domains.sample, domains.sample.drop(ROW, DOMAIN).columns)
        x = encoder.transform(domains.sample)
        cells = FOLDS * len(domains.sizes) * len(domains.log.labels)
        most = int(np.clip(np.sqrt(MOST_CELLS / cells) - 2, 1, MOST_FEATURES))
        centre = np.asarray(x.mean(axis=0))
        if encoder.width <= most:
            axes = np.eye(encoder.width)
        else:
            from sklearn.decomposition import PCA

            solver = "covariance_eigh" if encoder.width <= 1000 else "arpack"
            pca = PCA(min(most, x.shape[0] - 1), svd_solver=solver, random_state=0)
            axes = pca.fit(x).components_.T
        return cls(encoder, centre, axes / (np.sqrt((x @ axes).var(axis=0).sum()) or 1))

    def transform(self, frame: pl.DataFrame) -> Array:
        """Rows x features."""
        components = self.encoder.transform(frame) @ self.axes - self.centre @ self.axes
        return np.column_stack([np.ones(frame.height), components])


def moments(domains: Domains, basis: Basis) -> Array:
    """The sum of [features, reward]' [features, reward] for each fold, domain and action."""
    which, shape = (
        fold_of(domains.log.schema, FOLDS),
        (FOLDS, len(domains.sizes), len(domains.log.labels)),
    )

    def summarise(chunk: Chunk) -> Array:
        values = np.column_stack([basis.transform(chunk.frame), chunk[REWARD]])
        folds, width = chunk.frame.select(which).to_series().to_numpy(), values.shape[1]
        cell = np.ravel_multi_index(
            (folds, places(chunk.frame, domains.sizes), chunk.action), shape
        )
        columns = cell[:, None] * width + np.arange(width)
        blocks = sparse.csr_array(
            (values.ravel(), columns.ravel(), np.arange(len(chunk) + 1) * width),
            shape=(len(chunk), np.prod(shape) * width),
        )
        return np.asarray(blocks.T @ values).reshape(*shape, width, width)

    return domains.log.reduce(summarise, by_action=False)


def residual(sums: Array, weights: Array) -> Array:
    """The same sums, with the reward replaced by what these weights fail to predict."""
    result, before = sums.copy(), sums[..., :-1, -1]
    after = before - np.vecdot(sums[..., :-1, :-1], weights[..., None, :])
    result[..., :-1, -1] = result[..., -1, :-1] = after
    result[..., -1, -1] -= np.vecdot(before + after, weights)
    return result


def fit(sums: Array, start: Array | None = None) -> Array:
    """Each action's weights, shrunk towards `start` (by default, the mean reward).

    Four corrections follow one another: a level and slopes that all actions share, then each
    action's own level, then its own slopes. Each is as large as the evidence for it.
    """
    weights, pooled = np.zeros(sums.shape[:-1])[..., :-1], sums.sum(axis=-3, keepdims=True)
    if start is None:
        weights[..., 0] = pooled[..., 0, -1] / np.maximum(pooled[..., 0, 0], 1)
    else:
        weights += start
    for shared, width in [
        (True, 1),
        (True, weights.shape[-1]),
        (False, 1),
        (False, weights.shape[-1]),
    ]:
        left = residual(sums, weights)
        weights[..., :width] += _correction(left.sum(-3, keepdims=True) if shared else left, width)
    return weights


def _correction(sums: Array, width: int) -> Array:
    """Ridge regression on the first features, with the penalty of highest marginal likelihood."""
    rows, squares = (sums[..., i, i].sum(axis=-1)[..., None] for i in (0, -1))
    spread, axes = np.linalg.eigh(sums[..., :width, :width])
    spread, pull = spread.clip(0), np.vecdot(axes.mT, sums[..., None, :width, -1])
    stiffness = spread[..., None] + PENALTIES
    error = squares - (pull[..., None] ** 2 / stiffness).sum(axis=(-3, -2))
    cost = rows * np.log(error.clip(1e-300)) + np.log(stiffness / PENALTIES).sum(axis=(-3, -2))
    penalty = PENALTIES[cost.argmin(axis=-1)][..., None, None]
    return np.asarray(np.vecdot(axes, (pull / (spread + penalty))[..., None, :]))


class Ridge(RewardModel):
    """One cross-fitted model of a cluster, plus a correction for each of the domains in `own`."""

    def __init__(self, domains: Domains, basis: Basis, sums: Array, members: Any, own: Any) -> None:
        names = list(domains.sizes)
        others = sums.sum(axis=0) - sums  # each fold's model learns from the other folds
        common = fit(others[:, [names.index(k) for k in members]].sum(axis=1))
        self.weights = {k: fit(others[:, names.index(k)], common) for k in own} | {None: common}
        self.basis, self.fold, self.labels = (
            basis,
            fold_of(domains.log.schema, FOLDS),
            domains.log.labels,
        )
        self.limits = domains.log.reward_range

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(self, self._predict)

    def _predict(self, chunk: Chunk) -> Array:
        features = self.basis.transform(chunk.frame)
        own = pl.col(DOMAIN).cast(pl.Enum([k for k in self.weights if k is not None]), strict=False)
        model = (
            own.to_physical().cast(pl.Int64).fill_null(len(self.weights) - 1) * FOLDS + self.fold
        )
        which = chunk.frame.select(model).to_series().to_numpy()
        weights = np.concatenate(list(self.weights.values()))
        predicted = np.empty((len(chunk), len(chunk.labels)))
        for k in np.unique(which):
            # An action that only the candidate knows gets the average action's prediction.
            padded = np.pad(weights[k], ((0, len(chunk.labels) - chunk.own), (0, 0)), mode="mean")
            predicted[which == k] = features[which == k] @ padded.T
        return predicted if self.limits is None else predicted.clip(*self.limits)
