"""Cross-fitting: each row is predicted by a model that was fitted on the other folds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.sampling import fold_of
from ope.errors import InputError

Model = TypeVar("Model")
FOLDS = 3


@dataclass(frozen=True, eq=False)
class Folds(Generic[Model]):
    """Some models, and the rule that says which of them speaks for a row."""

    models: list[Model]
    which: pl.Expr  # each row's place among the models

    @classmethod
    def fit(cls, log: Log, fit: Callable[[Log], Model], folds: int = FOLDS) -> Folds[Model]:
        """Fit a model without each fold in turn. With one fold, it is fitted on every row."""
        which = fold_of(log.schema, folds)
        others = [log.where(which != k) for k in range(folds)] if folds > 1 else [log]
        if not all(map(len, others)):
            raise InputError(
                f"The log has too few rows ({len(log)}) or users to cross-fit a model."
            )
        return cls([fit(rows) for rows in others], which)

    def predict(self, chunk: Chunk, predict: Callable[[Model, Chunk], Array]) -> Array:
        """Rows x actions, each row from its own model."""
        places = chunk.frame.select(self.which).to_series().to_numpy()
        result = np.empty((len(chunk), chunk.width))
        for place in np.unique(places):
            rows = places == place
            result[rows] = predict(self.models[place], chunk.where(rows))
        return result
