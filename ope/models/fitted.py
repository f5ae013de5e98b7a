"""A fitted scikit-learn estimator as a reward model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import plain_name
from ope.data.log import Log
from ope.data.schema import ACTION, Schema
from ope.models.base import RewardModel, Source
from ope.models.encoding import exploded
from ope.models.leaks import Fingerprint

if TYPE_CHECKING:
    import pandas as pd

    from ope.models.design_matrix import Design


@dataclass(frozen=True, eq=False)
class Frames:
    """In place of a design matrix: the context and action columns, as the user knows them."""

    schema: Schema  # no rows: only the columns that are read, and their names
    batch = 2**16

    @classmethod
    def of(cls, log: Log, columns: list[str]) -> Frames:
        """For these columns of a log."""
        return cls(Schema(tuple(columns), names=log.schema.names, labels=log.labels))

    def logged(self, log: Log) -> pd.DataFrame:
        """Each row with the action that it took."""
        pieces = log.reduce(lambda c: [self._cells(c, np.arange(len(c)), c.action_column)])
        return self.schema.to_source(pl.concat(pieces, how="vertical_relaxed"))

    def features(self, chunk: Chunk, rows: Array, columns: Array) -> pd.DataFrame:
        """A row for each of these cells of a chunk's matrix."""
        return self.schema.to_source(self._cells(chunk, rows, columns))

    def _cells(self, chunk: Chunk, rows: Array, columns: Array) -> pl.DataFrame:
        places = np.broadcast_to(chunk.places, chunk.shape)[rows, columns]

        def cells(name: str) -> pl.Series:
            if name == ACTION:
                return pl.Series(ACTION, chunk.labels).gather(places)
            if chunk.frame[name].dtype.is_nested():
                return exploded(chunk, [name])[name].gather(chunk.offers[rows, columns])
            return chunk.frame[name].gather(rows)

        return pl.DataFrame([cells(name) for name in self.schema.columns])


@dataclass(frozen=True, eq=False)
class Fitted(RewardModel):
    """A scikit-learn estimator, and the way from a chunk to its inputs."""

    estimator: Any
    design: Design | Frames = field(repr=False)
    context: tuple[str, ...] = field(repr=False)
    roles: Mapping[str, str] = field(default_factory=dict, repr=False)
    labels: tuple[str, ...] = field(default=(), repr=False)
    seen: tuple[Fingerprint, ...] = field(default=(), repr=False)
    lower_is_better: bool = field(default=False, repr=False)
    knows_new_items: bool = field(default=False, repr=False)
    link: Callable[[list[Array]], Array] | None = field(default=None, repr=False)  # if linear

    def bind(self, source: Source) -> RewardModel:
        for column in self.context:
            source.column(column)
        return self

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once(self, self._by_sum if self.link else self._by_pair)

    def _by_sum(self, chunk: Chunk) -> Array:
        """A linear model's score is a context term plus an action term, and perhaps others."""
        assert self.link and not isinstance(self.design, Frames)
        by_row, *others = self.design.linear_scores(chunk, np.ravel(self.estimator.coef_))
        return self.link([by_row + self.estimator.intercept_, *others])

    def _by_pair(self, chunk: Chunk) -> Array:
        """Any other estimator is asked about each offer, or each distinct context and action."""
        if chunk.slots or self.knows_new_items:
            return self._ask(chunk, chunk.available)
        names = {plain_name(column) for column in self.context}
        columns = [column for column in chunk.frame.columns if plain_name(column) in names]
        distinct, places = chunk.distinct(columns)
        return np.asarray(self._ask(distinct, np.ones(distinct.shape, bool))[places])

    def _ask(self, chunk: Chunk, wanted: Array) -> Array:
        (rows, columns), table = wanted.nonzero(), np.zeros(wanted.shape)
        for start in range(0, len(rows), self.design.batch):
            cells = rows[start:][: self.design.batch], columns[start:][: self.design.batch]
            table[cells] = mean_reward(self.estimator, self.design.features(chunk, *cells))
        return table


def mean_reward(estimator: Any, inputs: Any) -> Array:
    """A classifier's or a regressor's prediction of the mean."""
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(inputs) @ estimator.classes_)
    return np.asarray(estimator.predict(inputs), dtype=float)


def link_of(estimator: Any, inputs: Any) -> Callable[[list[Array]], Array] | None:
    """What turns terms of `inputs @ coef_` into this estimator's predictions, if anything does."""
    weights = getattr(estimator, "coef_", np.empty(0))
    if np.size(weights) != inputs.shape[1] or not hasattr(estimator, "intercept_"):
        return None
    terms = [(inputs @ np.ravel(weights))[:, None], np.reshape(estimator.intercept_, (1, 1))]
    predicted = mean_reward(estimator, inputs)
    links = _identity, _logistic
    return next((f for f in links if np.allclose(f(terms)[:, 0], predicted, 1e-9, 1e-12)), None)


def _identity(terms: list[Array]) -> Array:
    return np.asarray(sum(terms[1:], terms[0]))


def _logistic(terms: list[Array]) -> Array:
    # The odds multiply, which spares an exponential for every pair.
    by_row, by_action, *others = terms
    odds_against = np.exp(-by_row.clip(-200, 200)) * np.exp(-by_action.clip(-200, 200))
    if others:
        odds_against *= np.exp(-_identity(others).clip(-200, 200))
    odds_against += 1
    return np.asarray(np.reciprocal(odds_against, out=odds_against))
