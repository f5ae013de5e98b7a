"""Reward models: the predicted reward of every action in each row's context."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ope.chunks import ACTION, REWARD, Array, Chunk
from ope.errors import InputError, listing
from ope.features import Encoder, dense
from ope.log import Log
from ope.matrices import Matrix, as_table
from ope.training import Witness, fold, training_rows

if TYPE_CHECKING:
    import pandas as pd


class RewardModel:
    """Predicted rewards. `fit_reward_model` makes one; a subclass need only write `rewards`."""

    labels: tuple[str, ...] = ()  # the actions that it knows
    seen: tuple[Witness, ...] = ()  # the rows that it was fitted on

    def rewards(self, chunk: Chunk) -> Array:
        """Rows x actions, in the chunk's order of labels."""
        raise NotImplementedError

    def predict(self, log: Log) -> pd.DataFrame:
        """The prediction for every row and action of a log, in memory."""
        return as_table(log.widen(self.labels), self.rewards)


def fit_reward_model(log: Log, estimator: Any = None, *, rescale: bool = True) -> RewardModel:
    """Fit a scikit-learn estimator to predict the reward from the context and the action.

    The default is logistic regression for clicks and ridge regression otherwise. Categories and
    the action are one-hot encoded and numbers rescaled, unless the estimator is a pipeline with
    an encoder of its own: that gets a DataFrame of the context and action columns.

    >>> import ope
    >>> train, test = ope.Simulator(actions=3, seed=0).log(1000, seed=1).split(0.7)
    >>> ope.fit_reward_model(train).predict(test).shape
    (300, 3)
    """
    from sklearn.base import clone, is_classifier
    from sklearn.dummy import DummyRegressor
    from sklearn.linear_model import LogisticRegression, Ridge

    if estimator is None:
        estimator = LogisticRegression(max_iter=200) if log.binary else Ridge()
    if is_classifier(estimator) and not log.binary:
        raise InputError("The rewards aren't all 0 or 1, so the reward model must be a regressor.")
    rows = training_rows(log)
    reward = rows[REWARD].to_numpy()
    estimator = clone(estimator) if np.ptp(reward) else DummyRegressor()
    columns = [*log.context, ACTION]
    encoder = None if _encodes(estimator) else Encoder.fit(rows, columns, rescale=rescale)
    model = Fitted(estimator, encoder, log.outline(columns), log.labels, (Witness.of(log),))
    estimator.fit(model.inputs(rows), reward)
    return model


@dataclass(frozen=True, eq=False)
class Fitted(RewardModel):
    """A scikit-learn estimator, and the way from a chunk to its inputs."""

    estimator: Any
    encoder: Encoder | None
    layout: Log = field(repr=False)  # no rows: only the columns that it reads, and their names
    labels: tuple[str, ...] = field(default=(), repr=False)
    seen: tuple[Witness, ...] = field(default=(), repr=False)

    def inputs(self, frame: pl.DataFrame) -> Any:
        """What the estimator is given for these rows."""
        if self.encoder is None:
            return self.layout.to_source(frame.select(self.layout.columns))
        matrix = self.encoder.transform(frame)
        return matrix if self._linear else dense(matrix)

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(self, self._by_sum if self._linear else self._by_action)

    @property
    def _linear(self) -> bool:
        plain = {"LogisticRegression", "LinearRegression", "Ridge", "Lasso", "ElasticNet"}
        return self.encoder is not None and type(self.estimator).__name__ in plain

    def _by_sum(self, chunk: Chunk) -> Array:
        """A linear model's score is a context term plus an action term."""
        assert self.encoder is not None
        context, actions = self.encoder.without(ACTION), self.encoder.levels[ACTION]
        weights = np.ravel(self.estimator.coef_)
        by_row = (
            context.transform(chunk.frame) @ weights[: context.width] + self.estimator.intercept_
        )
        by_action = chunk.align(weights[None, context.width :], actions)
        if not hasattr(self.estimator, "predict_proba"):
            return np.asarray(by_row[:, None] + by_action)
        odds_against = np.exp(-by_row.clip(-300, 300))[:, None] * np.exp(-by_action.clip(-300, 300))
        odds_against += 1
        return np.asarray(np.reciprocal(odds_against, out=odds_against))

    def _by_action(self, chunk: Chunk) -> Array:
        """Any other estimator is asked about each distinct context with each action."""
        context = [column for column in self.layout.columns if column != ACTION]
        distinct, places = chunk.distinct(context)
        actions = pl.DataFrame({ACTION: chunk.labels})
        width = self.encoder.width if self.encoder else len(self.layout.columns)
        batches = distinct.iter_slices(max(1, 2**22 // (width * actions.height)))
        pairs = (rows.join(actions, how="cross", maintain_order="left_right") for rows in batches)
        predicted = np.concatenate([self._predict(self.inputs(frame)) for frame in pairs])
        return predicted.reshape(-1, actions.height)[places]

    def _predict(self, inputs: Any) -> Array:
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(inputs) @ self.estimator.classes_)
        return np.asarray(self.estimator.predict(inputs), dtype=float)


@dataclass(frozen=True, eq=False)
class CrossFitted(RewardModel):
    """Each row is predicted by a model that was fitted on the other folds."""

    models: list[RewardModel]
    fold: pl.Expr

    @classmethod
    def fit(cls, log: Log, estimator: Any = None, *, folds: int = 3) -> CrossFitted:
        """Fit one model per fold."""
        which = fold(log, folds)
        others = [log.where(which != k) for k in range(folds)]
        if not all(map(len, others)):
            raise InputError(f"{len(log)} rows are too few to cross-fit a reward model.")
        return cls([fit_reward_model(rows, estimator) for rows in others], which)

    @property
    def seen(self) -> tuple[Witness, ...]:  # type: ignore[override]
        return tuple(witness for model in self.models for witness in model.seen)

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(self, self._by_fold)

    def _by_fold(self, chunk: Chunk) -> Array:
        which = chunk.frame.select(self.fold).to_series().to_numpy()
        predicted = np.empty((len(chunk), len(chunk.labels)))
        for k in np.unique(which):
            predicted[which == k] = self.models[k].rewards(chunk.where(which == k))
        return predicted


class Predictions(RewardModel):
    """Predictions made elsewhere."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.labels = matrix, matrix.labels

    def rewards(self, chunk: Chunk) -> Array:
        return self.matrix.rows_of(chunk)


def needs_fitting(model: Any) -> bool:
    """Whether this is a scikit-learn estimator that hasn't been fitted."""
    if not hasattr(model, "fit") or isinstance(model, RewardModel):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        return True
    return False


def as_model(log: Log, model: Any) -> RewardModel:
    """Check a reward model in any of its forms. An unfitted estimator is cross-fitted."""
    if isinstance(model, RewardModel):
        return model
    if needs_fitting(model):
        return CrossFitted.fit(log, model)
    if hasattr(model, "predict"):
        columns = [log.column(name) for name in getattr(model, "feature_names_in_", [])]
        if ACTION not in columns:
            raise InputError(
                "A fitted reward model must have been fitted on a DataFrame with the log's action "
                "column. Otherwise pass it unfitted, or pass its predictions."
            )
        log.check_known_beforehand([c for c in columns if c != ACTION], "The reward model")
        return Fitted(model, None, log.outline(columns))
    matrix = Matrix.check(log, model, "The reward model's predictions")
    if missing := sorted(set(log.labels) - set(matrix.labels)):
        raise InputError(f"The reward model has no predictions for actions {listing(missing)}.")
    return Predictions(matrix)


def _encodes(estimator: Any) -> bool:
    """Whether a pipeline picks or encodes columns itself."""
    steps = [type(step).__name__ for _, step in getattr(estimator, "steps", [])]
    return any(name == "ColumnTransformer" or name.endswith("Encoder") for name in steps)
