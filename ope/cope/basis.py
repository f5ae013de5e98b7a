"""The features of a context, and models that are linear in them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ope.cope.links import Link
from ope.core import Array
from ope.data.chunk import Chunk
from ope.models.base import RewardModel, Source
from ope.models.encoding import Encoder

MOST_LINES, MOST_CURVES, MOST_CELLS = 32, 20, 2**23  # the cells are those of `ridge.moments`
KNOTS, SLANTS = np.linspace(-1.2, 1.2, 5), 48  # kinks on each axis, and in random directions


class Basis:
    """A constant, then lines, then curves. The variances in each block add up to 1.

    The lines are the context's columns or, if those are many, its principal components. The
    curves are the leading components of many kinks |u'x - b|, less what lines explain of them.

    Attributes:
        kinks: (1 + lines) x kinks: each one's -b and u.
        curves: (1 + lines + kinks) x curves.
    """

    def __init__(self, rows: pl.DataFrame, context: list[str], cells: int) -> None:
        """Learn the features from all domains' contexts: fewer, if sums are kept for many cells."""
        self.encoder = Encoder.fit(rows, context)
        x = self.encoder.transform(rows.gather_every(1 + rows.height // 20_000))
        most = max(int(np.sqrt(MOST_CELLS / cells)) - 2, 1)
        self.centre, axes = np.asarray(x.mean(axis=0)), _axes(x, min(most, MOST_LINES))
        self.axes = axes / (np.sqrt((x @ axes).var(axis=0).sum()) or 1)
        lines = np.column_stack([np.ones(x.shape[0]), x @ self.axes - self.centre @ self.axes])
        self.kinks = _kinks(lines[:, 1:])
        most_curves = min(most - axes.shape[1], MOST_CURVES)
        self.curves = _curves(lines, abs(lines @ self.kinks), most_curves)

    @property
    def blocks(self) -> Array:
        """Each feature's block: 0 for the constant, 1 for a line and 2 for a curve."""
        return np.repeat([0, 1, 2], [1, self.axes.shape[1], self.curves.shape[1]])

    def lines(self, frame: pl.DataFrame) -> Array:
        """Rows x the constant and the lines."""
        components = self.encoder.transform(frame) @ self.axes - self.centre @ self.axes
        return np.column_stack([np.ones(frame.height), components])

    def transform(self, frame: pl.DataFrame) -> Array:
        """Rows x features."""
        lines = self.lines(frame)
        straight, bent = np.split(self.curves, [lines.shape[1]])
        return np.hstack([lines, lines @ straight + abs(lines @ self.kinks) @ bent])


@dataclass(frozen=True, eq=False)
class Linear(RewardModel):
    """Features times an action's weights: the link of the mean reward."""

    basis: Basis
    weights: Array  # 1 x actions x features, as saved policies hold them
    labels: tuple[str, ...] = ()
    link: Link = field(default_factory=Link)

    def bind(self, source: Source) -> RewardModel:
        for column in self.basis.encoder.columns:
            source.column(column)
        return self

    def rewards(self, chunk: Chunk) -> Array:
        scores = self.basis.transform(chunk.frame) @ self.weights[0].T
        scores = np.c_[scores, scores.mean(axis=1)]  # the last is for an action that no log knows
        return self.link.mean(np.take_along_axis(scores, chunk.places_among(self.labels), axis=1))


def _axes(x: Array, most: int) -> Array:
    if x.shape[1] <= most:
        return np.eye(x.shape[1])
    from sklearn.decomposition import PCA

    solver = "covariance_eigh" if x.shape[1] <= 1000 else "arpack"
    pca = PCA(min(most, x.shape[0] - 1), svd_solver=solver, random_state=0)
    return np.asarray(pca.fit(x).components_.T)


def _kinks(lines: Array) -> Array:
    rng, width = np.random.default_rng(0), lines.shape[1]
    directions = np.hstack([np.tile(np.eye(width), len(KNOTS)), rng.normal(size=(width, SLANTS))])
    knots = np.r_[KNOTS.repeat(width), rng.normal(scale=0.8, size=SLANTS)]
    return np.vstack([-knots, directions / (lines @ directions).std(axis=0).clip(1e-3)])


def _curves(lines: Array, bent: Array, most: int) -> Array:
    explained = np.linalg.lstsq(lines.T @ lines, lines.T @ bent, rcond=1e-10)[0]
    left = bent - lines @ explained
    variances, directions = np.linalg.eigh(left.T @ left / len(left))
    kept = np.flatnonzero(variances > 1e-6)[::-1][:most]
    directions = directions[:, kept] / np.sqrt(variances[kept].sum())
    return np.vstack([-explained @ directions, directions])
