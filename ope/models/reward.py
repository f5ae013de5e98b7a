"""Reward models: each form that one can take is fitted or checked here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.matrices import Matrix
from ope.data.schema import ACTION, REWARD, SLATE
from ope.errors import InputError, check_choice, listing
from ope.models.base import RewardModel, Source, listed_context, roles_of, row_weights
from ope.models.crossfit import Folds, training_log
from ope.models.fitted import Fitted, Frames, link_of
from ope.models.leaks import Fingerprint

PRESETS = ("linear", "logistic", "boosted", "constant")
MOST_DENSE_CELLS = 2**28  # in a design matrix that can't be sparse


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
            of the context and action columns; all others get numbers. A context column with a
            value for each item on offer gives the value of the item that is being scored.
        interactions: Add item features and, unless the estimator finds them itself as trees do,
            context-by-action terms. Without them a linear model prefers the same action in
            every context.
        rescale: Bring the context's numbers to a common scale.
        weights: A function from a chunk of training rows to their weights. They multiply the
            log's own row weights. The chunk is as in `Policy.probabilities`, and
            `chunk["ope:propensity"]` has the propensities.

    Returns:
        The model, for `Greedy`, `Softmax` or a `reward_model=` argument. It remembers which rows
        it was fitted on, so that they can't also judge it.

    Raises:
        InputError: If the actions are continuous or ranked, the name is unknown, a classifier is
            given for rewards other than 0 and 1 or has no `predict_proba`, a context column looks
            like an id, or the rows have weights that the estimator can't take.

    >>> import ope
    >>> train, test = ope.Simulator(actions=3, seed=0).log(1000, seed=1).split(0.7)
    >>> ope.fit_reward_model(train).predict(test).shape
    (300, 3)
    """
    from sklearn.base import clone, is_classifier

    from ope.models import learners
    from ope.models.design_matrix import Design

    if not log.labels:
        raise InputError("The actions are continuous, so there is no table of them to predict.")
    if SLATE in log.columns:
        raise InputError("A reward model predicts one action's reward, and this log has rankings.")
    if estimator is None or isinstance(estimator, str):
        check_choice("reward model", estimator or "linear", PRESETS)
        estimator = learners.preset(estimator or "linear", log.binary)
    if is_classifier(estimator) and not log.binary:
        raise InputError("The rewards aren't all 0 or 1, so the reward model must be a regressor.")
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise InputError("A classifier needs predict_proba: its hard labels aren't mean rewards.")
    sample = training_log(log)
    varies = np.ptp(sample.observed_range) > 0
    estimator = clone(estimator) if varies else learners.preset("constant", log.binary)

    design: Design | Frames
    if learners.encodes(estimator):
        design = Frames.of(log, [*log.context, ACTION])
        if interactions and learners.needs_products(estimator):
            estimator = learners.with_products(estimator, log.schema.name(ACTION))
    else:
        design = Design.fit(sample, estimator, interactions=interactions, rescale=rescale)
        if not design.sparse and len(sample) * design.width > MOST_DENSE_CELLS:
            sample = training_log(log, MOST_DENSE_CELLS / design.width)
        if hasattr(estimator, "category_sizes"):
            estimator.set_params(category_sizes=design.categories)
    inputs, reward = design.logged(sample), sample.select(REWARD)[REWARD].to_numpy()
    learners.fit_weighted(estimator, inputs, reward, row_weights(sample, weights))
    return Fitted(
        estimator,
        design,
        log.context,
        roles_of(log.schema),
        log.labels,
        (Fingerprint.of(log),),
        lower_is_better=log.schema.lower_is_better,
        knows_new_items=bool(listed_context(log)),
        link=None if isinstance(design, Frames) else link_of(estimator, inputs[:100]),
    )


class CrossFitted(RewardModel):
    """Each row is predicted by a model that was fitted on the other folds."""

    def __init__(self, folds: Folds[RewardModel]) -> None:
        self.folds, self.lower_is_better = folds, folds.models[0].lower_is_better
        self.seen = tuple(rows for model in folds.models for rows in model.seen)

    @classmethod
    def fit(cls, log: Log, estimator: Any = None, **options: Any) -> CrossFitted:
        """Fit one model per fold. Options go to `fit_reward_model`."""
        log = log.with_stated_context()
        return cls(Folds.fit(log, lambda rows: fit_reward_model(rows, estimator, **options)))

    def bind(self, source: Source) -> RewardModel:
        self.folds.models[0].bind(source)  # they all read the same columns
        return self

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(self, lambda _: self.folds.predict(chunk, lambda m, c: m.rewards(c)))


class Predictions(RewardModel):
    """Predictions made elsewhere."""

    def __init__(self, matrix: Matrix, lower_is_better: bool) -> None:
        self.matrix, self.labels, self.lower_is_better = matrix, matrix.labels, lower_is_better

    def bind(self, source: Source) -> RewardModel:
        return self

    def rewards(self, chunk: Chunk) -> Array:
        return self.matrix.rows_of(chunk)


def needs_fitting(model: Any) -> bool:
    """Whether this is a model's name, or a scikit-learn estimator that hasn't been fitted."""
    if isinstance(model, str):
        check_choice("reward model", model, PRESETS)
        return True
    if not hasattr(model, "__sklearn_tags__") or isinstance(model, RewardModel):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    with suppress(NotFittedError):
        check_is_fitted(model)
        return False
    return True


def as_model(log: Log, model: Any) -> RewardModel:
    """Check a reward model in any of its forms. An unfitted estimator is cross-fitted."""
    if isinstance(model, RewardModel):
        return model.bind(log)
    if needs_fitting(model):
        return CrossFitted.fit(log, model)
    if hasattr(model, "predict"):
        columns = [log.column(name) for name in getattr(model, "feature_names_in_", [])]
        if ACTION not in columns:
            raise InputError(
                "A fitted reward model must have been fitted on a DataFrame with the log's action "
                "column. Otherwise pass it unfitted, or pass its predictions."
            )
        context = tuple(column for column in columns if column != ACTION)
        log.schema.check_known_beforehand(context, "The reward model")
        listed = listed_context(log.with_schema(context=context))
        return Fitted(model, Frames.of(log, columns), context, knows_new_items=bool(listed))
    matrix = Matrix.check(log, model, "The reward model's predictions")
    if missing := sorted(set(log.labels) - set(matrix.labels)):
        raise InputError(f"The reward model has no predictions for actions {listing(missing)}.")
    return Predictions(matrix, log.schema.lower_is_better)


def refuse_leaks(log: Log, fitted: Iterable[tuple[str, Any]]) -> None:
    """Refuse any policy or model that learned from the rows that are to judge it."""
    found_in = cache(partial(Fingerprint.found_in, log=log))  # policies often share a model
    for what, thing in fitted:
        seen = () if isinstance(thing, CrossFitted) else getattr(thing, "seen", ())
        found = [*map(found_in, seen)]
        if any(found):
            raise InputError(
                f"{what} was fitted on rows of this log, which would flatter it. Fit on one part "
                "and judge on the other: train, test = log.split(0.7)."
            )
        if None in found:
            raise InputError(
                f"{what} was saved under another Polars, so these can't be told from its training "
                "rows. Fit it again or, if the rows are surely new, judge its .predict(log)."
            )
