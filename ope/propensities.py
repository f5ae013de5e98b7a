"""Propensities that weren't logged, estimated by cross-fitting a model of the logger."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import places_in
from ope.data.log import Log
from ope.data.roles import ACTION, AVAILABLE, CODE, PROPENSITY, ROW
from ope.data.sampling import scatter
from ope.errors import InputError
from ope.models.crossfit import Folds
from ope.models.encoding import Encoder, dense
from ope.policies.builtin import Policy

MOST_ACTIONS = 1_000
MOST_CELLS = 5_000_000  # rows x actions in one fit: a longer log is sampled, to 20 rows an action


def fit_logger(log: Log, estimator: Any = None, *, folds: int = 3) -> Policy:
    """A policy that imitates the logger: any scikit-learn classifier, from context to action.

    Each row is predicted by a model that was fitted on the other folds; with `folds=1`, one model
    is fitted on all rows. The default is multinomial logistic regression.

    >>> import ope
    >>> from ope.propensities import fit_logger
    >>> log = ope.Simulator(actions=3, seed=0).log(600, seed=1)
    >>> fit_logger(log).predict(log).shape
    (600, 3)
    """
    if not 0 < len(log.labels) <= MOST_ACTIONS:
        raise InputError(
            f"Propensities can be estimated for 1 to {MOST_ACTIONS:,} discrete actions."
        )
    imitators = Folds.fit(log, lambda rows: _Imitator.fit(rows, estimator), folds)
    return _CrossFitted(imitators, log.labels)


def estimate_propensities(log: Log, estimator: Any = None, *, folds: int = 3) -> Log:
    """The same log with the propensities of `fit_logger`, marked as estimated.

    They are right only if the context holds everything that the logger looked at.

    >>> import ope
    >>> from ope.propensities import estimate_propensities
    >>> estimate_propensities(ope.Simulator(seed=0).log(600, seed=1)).estimated
    True
    """
    logger = fit_logger(log, estimator, folds=folds)
    found = np.zeros(log.source_rows)
    for rows, chances in log.reduce(lambda chunk: [(chunk[ROW], logger.logged(chunk))]):
        found[rows] = chances
    column = pl.lit(pl.Series(found)).gather(pl.col(ROW)).alias(PROPENSITY)
    steps = (*log.steps, lambda rows: rows.with_columns(column))
    return replace(log, steps=steps, estimated=True, fixed_logger=None, logger=logger)


@dataclass(frozen=True, eq=False)
class _Imitator:
    classifier: Any
    encoder: Encoder
    labels: tuple[str, ...]
    rows: int
    sparse: bool  # whether the classifier takes sparse input

    @classmethod
    def fit(cls, log: Log, estimator: Any) -> _Imitator:
        from sklearn.base import clone
        from sklearn.dummy import DummyClassifier
        from sklearn.linear_model import LogisticRegression

        rows = max(MOST_CELLS / max(len(log.labels), len(log.context), 20), 20 * len(log.labels))
        share = rows / len(log)
        sample = log.where(scatter(pl.col(ROW) + log.source_rows) < share)
        columns = [ACTION, *log.context, *({AVAILABLE} & set(log.columns))]
        frame = sample.query(lambda rows: rows.select(columns))
        code = pl.Series(CODE, places_in(frame[ACTION], log.labels))
        chunk = Chunk(frame.with_columns(code), log.labels, len(log.labels))
        classifier = LogisticRegression(max_iter=500) if estimator is None else clone(estimator)
        if len(columns) == 1 or np.ptp(chunk.action) == 0:
            classifier = DummyClassifier()
        encoder = Encoder.fit(frame, log.context)
        model = cls(classifier, encoder, log.labels, len(chunk), estimator is None)
        classifier.fit(model.inputs(chunk), chunk.action)
        return model

    def inputs(self, chunk: Chunk) -> Any:
        """The context, and which actions were on offer, since the choice depends on its rivals."""
        from scipy import sparse

        matrix = self.encoder.transform(chunk.frame)
        if AVAILABLE in chunk.frame:
            offered = chunk.available[:, chunk.codes(pl.Series(self.labels))]
            matrix = sparse.hstack([sparse.csr_array(matrix), sparse.csr_array(offered)]).tocsr()
        return matrix if self.sparse else dense(matrix)

    def probabilities(self, chunk: Chunk) -> Array:
        # As if each action had been seen once more, so that no weight is infinite.
        chances = np.full((len(chunk), len(self.labels)), 1 / self.rows)
        chances[:, self.classifier.classes_] += self.classifier.predict_proba(self.inputs(chunk))
        chances = chunk.align(chances, self.labels) * chunk.offered(self.labels)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class _CrossFitted(Policy):
    folds: Folds[_Imitator]
    labels: tuple[str, ...] = ()

    def probabilities(self, chunk: Chunk) -> Array:
        return self.folds.predict(chunk, _Imitator.probabilities)
