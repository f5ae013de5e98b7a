"""Propensities that weren't logged, estimated by cross-fitting a model of the logger."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.sampling import fold_of, scatter
from ope.data.schema import ACTION, AVAILABLE, COUNT, DOMAIN, PROPENSITY, ROW, SLATE
from ope.errors import InputError, listing
from ope.models.base import Source, listed_context, roles_of, spread
from ope.models.crossfit import Folds
from ope.models.encoding import Encoder, dense
from ope.policies.base import Policy

MOST_ACTIONS = 1_000
MOST_CELLS = 5_000_000  # rows x actions in one fit: a longer log is sampled, to 20 rows an action
CONTEST_CELLS = 1_000_000  # and in the contest between logistic regression and trees
ROUNDS, MOST_ROUNDS = 10, 200  # trees are added in steps, while the held-out loss falls
MOST_INDICATORS = 200  # with more, trees get each category as one number
HELD_OUT = "ope:held out"


def fit_logger(log: Log, estimator: Any = None, *, folds: int = 3) -> Policy:
    """A policy that imitates the logger: any scikit-learn classifier, from context to action.

    Each row is predicted by a model that was fitted on the other folds; with `folds=1`, one model
    is fitted on all rows. The default is multinomial logistic regression, unless boosted trees
    have clearly the lower loss on held-out rows.

    Args:
        log: The rows to learn from. Their context must hold all that the logger looked at.
        estimator: An unfitted scikit-learn classifier with `predict_proba`, or None.
        folds: The number of folds for cross-fitting. The rows of a user share a fold.

    Returns:
        The estimated logging policy, which gives every action on offer some probability.

    Raises:
        InputError: If the actions are continuous, ranked or more than 1,000, if the context
            describes each item on offer, or if there are too few rows or users for the folds.

    >>> import ope
    >>> from ope.propensities import fit_logger
    >>> log = ope.Simulator(actions=3, seed=0).log(600, seed=1)
    >>> fit_logger(log).predict(log).shape
    (600, 3)
    """
    from sklearn.base import clone

    if not 0 < len(log.labels) <= MOST_ACTIONS or SLATE in log.columns:
        raise InputError(
            f"Propensities can be estimated for 1 to {MOST_ACTIONS:,} discrete actions, and not "
            "for rankings."
        )
    if listed := listed_context(log):
        raise InputError(
            "Propensities can't be estimated from features of the items on offer, such as "
            f"{listing(listed, 3)}. Estimate them with a choice model, and store them in the log."
        )
    classifier = _best_classifier(log) if estimator is None else estimator

    def fit(rows: Log) -> ActionClassifier:
        return ActionClassifier(_sample(rows), log.context, clone(classifier))

    return EstimatedLogger(Folds.fit(log, fit, folds).models, log)


def estimate_propensities(log: Log, estimator: Any = None, *, folds: int = 3) -> Log:
    """The same log with the propensities of `fit_logger`, marked as estimated.

    They are right only if the context holds everything that the logger looked at.

    Args:
        log: The rows, whose own propensities are ignored.
        estimator: An unfitted scikit-learn classifier with `predict_proba`, or None.
        folds: The number of folds for cross-fitting.

    Returns:
        A log that `evaluate` takes as any other. `certify` promises nothing on it.

    Raises:
        InputError: Where `fit_logger` does.

    >>> import ope
    >>> from ope.propensities import estimate_propensities
    >>> estimate_propensities(ope.Simulator(seed=0).log(600, seed=1)).estimated
    True
    """
    context = dict.fromkeys([*log.context, *{DOMAIN} & {*log.columns}])  # each has its own logger
    logger = fit_logger(log.with_schema(context=(*context,)), estimator, folds=folds)
    found, bound = np.zeros(log.source_rows), logger.bind(log)
    for rows, chances in log.reduce(lambda chunk: [(chunk[ROW], bound.logged(chunk))]):
        found[rows] = chances
    column = pl.lit(pl.Series(found)).gather(pl.col(ROW)).alias(PROPENSITY)
    return replace(log.with_columns(column), estimated=True, fixed_logger=None, logger=logger)


def _best_classifier(log: Log) -> Any:
    """Logistic regression, or trees if they beat it by two standard errors on held-out rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    logistic, rows = LogisticRegression(max_iter=500), _sample(log, CONTEST_CELLS)
    train, test = rows.where(~rows[HELD_OUT]), rows.where(rows[HELD_OUT])
    if not log.context or min(len(train), len(test)) < 30 or np.ptp(train.action) == 0:
        return logistic

    def losses(classifier: Any) -> Array:
        model = ActionClassifier(train, log.context, classifier)
        count = 1 if test.count is None else test.count
        return np.asarray(-count * np.log(test.logged(model.probabilities(test))))

    trees = HistGradientBoostingClassifier(
        max_leaf_nodes=15, l2_regularization=5, early_stopping=False, random_state=0
    )
    rounds, least = ROUNDS, losses(trees.set_params(max_iter=ROUNDS, warm_start=True))
    while rounds < MOST_ROUNDS:
        found = losses(trees.set_params(max_iter=rounds + ROUNDS))
        if found.mean() >= least.mean():
            break
        rounds, least = rounds + ROUNDS, found
    gain = losses(logistic) - least
    if gain.mean() <= 2 * gain.std() / np.sqrt(len(gain)):
        return logistic
    # At their least loss, trees still lean towards even chances, and so leave some of the bias.
    return trees.set_params(max_iter=2 * rounds, warm_start=False)


def _sample(log: Log, cells: int = MOST_CELLS) -> Chunk:
    """As many of the rows as a fit can afford, with a quarter of the units marked as held out."""
    rows = max(cells / max(len(log.labels), len(log.context), 20), 20 * len(log.labels))
    sample = log.where(scatter(pl.col(ROW) + log.source_rows) < rows / len(log))
    columns = [ACTION, *log.context, *(c for c in (AVAILABLE, COUNT) if c in log.columns)]
    frame = sample.select(*columns, (fold_of(log, 4) == 0).alias(HELD_OUT))
    return Chunk(frame, log.labels, len(log.labels))


class ActionClassifier:
    """A classifier of the action, fitted in place, and the way from a chunk to its inputs."""

    def __init__(self, chunk: Chunk, context: tuple[str, ...], classifier: Any) -> None:
        from sklearn.dummy import DummyClassifier

        from ope.models.learners import fit_weighted, grows_trees

        if not (context or AVAILABLE in chunk.frame) or np.ptp(chunk.action) == 0:
            classifier = DummyClassifier()
        self.classifier, self.labels, self.rows = classifier, chunk.labels, len(chunk)
        self.encoder = Encoder.fit(chunk.frame, context)
        if grows_trees(classifier) and self.encoder.width > MOST_INDICATORS:
            coded = chunk.frame.with_columns(pl.Series(ACTION, chunk.action))
            self.encoder = self.encoder.ranked(coded, ACTION)
        fit_weighted(classifier, self.inputs(chunk), chunk.action, chunk.count)

    def inputs(self, chunk: Chunk) -> Any:
        """The context, and which actions were on offer, since the choice depends on its rivals."""
        from scipy import sparse

        from ope.models.learners import takes_sparse

        matrix = self.encoder.transform(chunk.frame)
        if AVAILABLE in chunk.frame:
            offered = spread(chunk, chunk.available)[:, chunk.codes(pl.Series(self.labels))]
            matrix = sparse.hstack([sparse.csr_array(matrix), sparse.csr_array(offered)]).tocsr()
        return matrix if takes_sparse(self.classifier) else dense(matrix)

    def probabilities(self, chunk: Chunk) -> Array:
        # As if each action had been seen once more, so that no weight is infinite.
        chances = np.full((len(chunk), len(self.labels)), 1 / self.rows)
        chances[:, self.classifier.classes_] += self.classifier.predict_proba(self.inputs(chunk))
        chances = chunk.align(chances, self.labels) * chunk.offered(self.labels)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


class EstimatedLogger(Policy):
    """One classifier for each fold. The folds are found anew on each log, so none is stored."""

    folds: Folds[ActionClassifier] | None = None  # once it is bound

    def __init__(self, models: list[ActionClassifier], log: Log) -> None:
        self.models, self.context = models, log.context
        self.labels, self.roles = log.labels, roles_of(log.schema)

    def probabilities(self, chunk: Chunk) -> Array:
        assert self.folds, "a policy is bound before it is asked"
        return self.folds.predict(chunk, ActionClassifier.probabilities)

    def bind(self, source: Source) -> Policy:
        for column in self.context:
            source.column(column)
        bound, log = copy(self), source if isinstance(source, Log) else None
        if hasattr(self, "models"):  # one that 0.2.0 pickled has the folds that it was fitted with
            bound.folds = Folds(self.models, fold_of(log, len(self.models)))
        return bound


_CrossFitted, _Imitator = EstimatedLogger, ActionClassifier  # as earlier pickles name them
