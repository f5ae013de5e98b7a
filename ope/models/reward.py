"""Reward models: the predicted reward of every action in each row's context."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.matrices import Matrix, as_table
from ope.data.roles import ACTION, REWARD
from ope.data.schema import Schema
from ope.errors import InputError, check_choice, listing
from ope.models.crossfit import Folds
from ope.models.leaks import Fingerprint
from ope.models.training import training_log

if TYPE_CHECKING:
    import pandas as pd

    from ope.models.design_matrix import Design


class RewardModel:
    """Predicted rewards. `fit_reward_model` makes one; a subclass need only write `rewards`."""

    labels: tuple[str, ...] = ()  # the actions that it knows
    seen: tuple[Fingerprint, ...] = ()  # the rows that it was fitted on

    def rewards(self, chunk: Chunk) -> Array:
        """Rows x actions, in the chunk's order of labels."""
        raise NotImplementedError

    def predict(self, rows: Log | pd.DataFrame) -> pd.DataFrame:
        """The prediction for every action in each row of a log, or of a frame of new contexts."""
        return as_table(rows, self.labels, self.rewards)

    def score(self, log: Log) -> dict[str, float]:
        """The error on a log's rows, beside that of guessing their mean reward for every row.

        `skill` is the share of the constant's squared error that the model removes.
        """
        from sklearn import metrics

        pairs = log.widen(self.labels).reduce(lambda c: [(c[REWARD], c.logged(self.rewards(c)))])
        reward, predicted = map(np.concatenate, zip(*pairs, strict=True))
        error, spread = float(np.mean((reward - predicted) ** 2)), float(reward.var())
        found = {
            "mse": error,
            "constant_mse": spread,
            "skill": 1 - error / spread if spread else np.nan,
        }
        if log.binary and spread:
            found["log_loss"] = metrics.log_loss(reward, predicted.clip(0, 1))
            found["constant_log_loss"] = metrics.log_loss(
                reward, np.full(len(reward), reward.mean())
            )
            found["roc_auc"] = float(metrics.roc_auc_score(reward, predicted))
        return found


def fit_reward_model(
    log: Log,
    estimator: Any = None,
    *,
    interactions: bool = True,
    rescale: bool = True,
    weights: Callable[[Chunk], Array] | None = None,
) -> RewardModel:
    """Fit a model that predicts the reward from the context and the action.

    Args:
        log: The rows to learn from. Beyond a million, a sample of them is used.
        estimator: "linear" (the default: logistic for clicks, else ridge), "boosted", "constant",
            or any scikit-learn estimator. A pipeline with an encoder of its own gets a DataFrame
            of the context and action columns; all others get numbers.
        interactions: Add item features and context-by-action terms. Without them a linear model
            prefers the same action in every context.
        rescale: Bring the context's numbers to a common scale.
        weights: A function from a chunk of training rows to their weights.

    >>> import ope
    >>> train, test = ope.Simulator(actions=3, seed=0).log(1000, seed=1).split(0.7)
    >>> ope.fit_reward_model(train).predict(test).shape
    (300, 3)
    """
    from sklearn.base import clone, is_classifier

    from ope.models.design_matrix import Design

    if not log.labels:
        raise InputError("The actions are continuous, so there is no table of them to predict.")
    if estimator is None or isinstance(estimator, str):
        estimator = _named(estimator or "linear", log.binary)
    if is_classifier(estimator) and not log.binary:
        raise InputError("The rewards aren't all 0 or 1, so the reward model must be a regressor.")
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise InputError("A classifier needs predict_proba: its hard labels aren't mean rewards.")
    sample = training_log(log)
    reward = sample.query(lambda rows: rows.select(REWARD))[REWARD].to_numpy()
    estimator = clone(estimator) if np.ptp(reward) else _named("constant", log.binary)
    rare = min(np.count_nonzero(reward), np.count_nonzero(reward != 1)) < 10
    if rare and getattr(estimator, "early_stopping", None) is True:
        estimator.set_params(early_stopping=False)  # too few rewards to hold any back
    schema, kind = log.schema.select([*log.context, ACTION]), type(estimator).__name__
    extra = {}
    if weights is not None:
        last = "".join(f"{name}__" for name, _ in getattr(estimator, "steps", [])[-1:])
        extra[f"{last}sample_weight"] = np.concatenate(sample.reduce(lambda c: [weights(c)]))
    if _encodes(estimator):
        design, inputs = (
            None,
            schema.to_source(sample.query(lambda rows: rows.select(schema.columns))),
        )
    else:
        design = Design.fit(sample, kind, rich=interactions, rescale=rescale)
        inputs = design.logged(sample)
    estimator.fit(inputs, reward, **extra)
    return Fitted(estimator, design, schema, log.labels, (Fingerprint.of(log),))


@dataclass(frozen=True, eq=False)
class Fitted(RewardModel):
    """A scikit-learn estimator, and the way from a chunk to its inputs."""

    estimator: Any
    design: Design | None = field(repr=False)  # None if the estimator takes a DataFrame
    schema: Schema = field(repr=False)  # no rows: only the columns that it reads, and their names
    labels: tuple[str, ...] = field(default=(), repr=False)
    seen: tuple[Fingerprint, ...] = field(default=(), repr=False)

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(
            self, self._by_sum if self.design and self.design.linear else self._by_pair
        )

    def _by_sum(self, chunk: Chunk) -> Array:
        """A linear model's score is a context term plus an action term, and perhaps others."""
        assert self.design is not None
        by_row, by_action, *others = self.design.linear_scores(
            chunk.frame, chunk.labels, np.ravel(self.estimator.coef_)
        )
        by_row = by_row + self.estimator.intercept_
        if not hasattr(self.estimator, "predict_proba"):
            return np.asarray(sum(others, by_row + by_action))
        # The odds multiply, which spares an exponential for every pair.
        odds_against = np.exp(-by_row.clip(-200, 200)) * np.exp(-by_action.clip(-200, 200))
        if others:
            odds_against *= np.exp(-np.clip(sum(others), -200, 200))
        odds_against += 1
        return np.asarray(np.reciprocal(odds_against, out=odds_against))

    def _by_pair(self, chunk: Chunk) -> Array:
        """Any other estimator is asked about each distinct context with each action."""
        distinct, places = chunk.distinct([c for c in self.schema.columns if c != ACTION])
        width = len(self.design.names if self.design else self.schema.columns)
        batches = distinct.frame.iter_slices(max(1, 2**22 // (width * len(chunk.labels))))
        predicted = np.concatenate([self._predict(rows, chunk.labels) for rows in batches])
        return predicted.reshape(-1, len(chunk.labels))[places]

    def _predict(self, rows: pl.DataFrame, labels: tuple[str, ...]) -> Array:
        if self.design is None:
            pairs = rows.join(
                pl.DataFrame({ACTION: labels}), how="cross", maintain_order="left_right"
            )
            inputs: Any = self.schema.to_source(pairs.select(self.schema.columns))
        else:
            inputs = self.design.pairs(rows, labels)
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(inputs) @ self.estimator.classes_)
        return np.asarray(self.estimator.predict(inputs), dtype=float)


@dataclass(frozen=True, eq=False)
class CrossFitted(RewardModel):
    """Each row is predicted by a model that was fitted on the other folds."""

    folds: Folds[RewardModel]

    @classmethod
    def fit(cls, log: Log, estimator: Any = None, **options: Any) -> CrossFitted:
        """Fit one model per fold. Options go to `fit_reward_model`."""
        return cls(Folds.fit(log, lambda rows: fit_reward_model(rows, estimator, **options)))

    @property
    def seen(self) -> tuple[Fingerprint, ...]:  # type: ignore[override]
        return tuple(rows for model in self.folds.models for rows in model.seen)

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(self, lambda _: self.folds.predict(chunk, lambda m, c: m.rewards(c)))


class Predictions(RewardModel):
    """Predictions made elsewhere."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.labels = matrix, matrix.labels

    def rewards(self, chunk: Chunk) -> Array:
        return self.matrix.rows_of(chunk)


def needs_fitting(model: Any) -> bool:
    """Whether this is a model's name, or a scikit-learn estimator that hasn't been fitted."""
    if isinstance(model, str):
        return True
    if not hasattr(model, "__sklearn_tags__") or isinstance(model, RewardModel):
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
        log.schema.check_known_beforehand([c for c in columns if c != ACTION], "The reward model")
        return Fitted(model, None, log.schema.select(columns))
    matrix = Matrix.check(log, model, "The reward model's predictions")
    if missing := sorted(set(log.labels) - set(matrix.labels)):
        raise InputError(f"The reward model has no predictions for actions {listing(missing)}.")
    return Predictions(matrix)


def _named(name: str, binary: bool) -> Any:
    """A ready-made estimator."""
    check_choice("reward model", name, ["linear", "logistic", "boosted", "constant"])
    if name == "constant":
        from sklearn.dummy import DummyRegressor

        return DummyRegressor()
    if name == "boosted":
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        boosting = HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor
        return boosting(
            max_leaf_nodes=15,
            min_samples_leaf=50,
            l2_regularization=10,
            n_iter_no_change=5,
            early_stopping=True,
            random_state=0,
        )
    from sklearn.linear_model import LogisticRegression, Ridge

    return LogisticRegression(max_iter=200) if binary or name == "logistic" else Ridge()


def _encodes(estimator: Any) -> bool:
    """Whether a pipeline picks or encodes columns itself."""
    steps = [type(step).__name__ for _, step in getattr(estimator, "steps", [])]
    return any(name == "ColumnTransformer" or name.endswith("Encoder") for name in steps)


def refuse_leaks(log: Log, fitted: Iterable[tuple[str, Any]]) -> None:
    """Refuse any policy or model that learned from the rows that are to judge it."""
    cleared: set[object] = set()  # policies often share a model
    for what, thing in fitted:
        witnesses = set() if isinstance(thing, CrossFitted) else set(getattr(thing, "seen", ()))
        new, cleared = witnesses - cleared, cleared | witnesses
        if any(witness.found_in(log) for witness in new):
            raise InputError(
                f"{what} was fitted on rows of this log, which would flatter it. Fit on one part "
                "and judge on the other: train, test = log.split(0.7)."
            )
