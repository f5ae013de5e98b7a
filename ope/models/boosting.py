"""The `boosted` reward model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from ope.core import Array

MOST_LEVELS = 255  # scikit-learn's limit for a category; a larger one stays a rank
FEWEST_ROUNDS, MOST_ROUNDS = 10, 400
MANY_ROWS = 100_000  # beyond this, the rows that were held out would add little


class Boosted(RegressorMixin, BaseEstimator):
    """Small boosted trees that split categories into sets, and predict the mean reward.

    Held-out rows find the number of rounds with the least loss. The trees are then grown again on
    all rows, for twice as many: the order of the actions goes on improving after the loss has
    stopped, and the loss is flat there.
    """

    def __init__(
        self,
        classify: bool = False,
        category_sizes: Mapping[int, int] | None = None,
        max_leaf_nodes: int = 15,
    ) -> None:
        self.classify, self.category_sizes = classify, category_sizes
        self.max_leaf_nodes = max_leaf_nodes

    def fit(self, inputs: Array, reward: Array, sample_weight: Array | None = None) -> Boosted:
        """Grow the trees."""
        sizes, many = self.category_sizes or {}, len(reward) > MANY_ROWS
        kind = HistGradientBoostingClassifier if self.classify else HistGradientBoostingRegressor
        self.trees_ = kind(
            categorical_features=[j for j, size in sizes.items() if size < MOST_LEVELS] or None,
            max_leaf_nodes=self.max_leaf_nodes,
            min_samples_leaf=10,
            l2_regularization=5,
            max_iter=MOST_ROUNDS,
            early_stopping=True,
            validation_fraction=0.1 if many else 0.2,
            n_iter_no_change=10 if many else 25,
            random_state=0,
        )
        rounds = FEWEST_ROUNDS
        if min(np.count_nonzero(reward), np.count_nonzero(reward != 1)) >= 10:  # enough to hold out
            self.trees_.fit(inputs, reward, sample_weight=sample_weight)
            if many:
                return self
            rounds = max(rounds, 2 * int(np.argmax(self.trees_.validation_score_)))
        self.trees_.set_params(early_stopping=False, max_iter=rounds)
        self.trees_.fit(inputs, reward, sample_weight=sample_weight)
        return self

    def predict(self, inputs: Array) -> Array:
        """The mean reward."""
        if self.classify:
            return np.asarray(self.trees_.predict_proba(inputs)[:, 1])
        return np.asarray(self.trees_.predict(inputs))
