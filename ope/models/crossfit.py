"""Which rows a model learns from: a sample of a long log, and the folds of cross-fitting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.sampling import fold_of, scatter
from ope.data.schema import ACTION, COUNT, PROPENSITY, REWARD, ROW, TIME
from ope.errors import InputError

Model = TypeVar("Model")
FOLDS = 3
MOST_ROWS, MOST_CELLS = 1_000_000, 64_000_000  # a longer log is sampled for fitting


def training_log(log: Log, rows: float = MOST_ROWS) -> Log:
    """The log, or a fixed pseudo-random sample of it if it is too long to fit on."""
    share = min(rows, MOST_ROWS, MOST_CELLS / (len(log.context) + 4)) / len(log)
    return log if share >= 0.99 else log.where(scatter(pl.col(ROW) + 2**20) < share)


def training_rows(log: Log) -> pl.DataFrame:
    """Those rows in memory, in time order."""
    roles = [c for c in (TIME, ROW, ACTION, REWARD, PROPENSITY, COUNT) if c in log.columns]
    frame = training_log(log).select(*dict.fromkeys([*roles, *log.context]))
    return frame.sort(roles[0], maintain_order=True)


def sample(log: Log, rows: int) -> Log:
    """About this many rows. They are drawn apart from the folds, so one fold's rows yield some."""
    return log.where(scatter(pl.col(ROW) + 2**22) < rows / len(log))


@dataclass(frozen=True, eq=False)
class Folds(Generic[Model]):
    """Cross-fitting: each row is predicted by a model that was fitted on the other folds."""

    models: list[Model]
    which: pl.Expr  # each row's place among the models

    @classmethod
    def fit(cls, log: Log, fit: Callable[[Log], Model], folds: int = FOLDS) -> Folds[Model]:
        """Fit a model without each fold in turn. With one fold, it is fitted on every row."""
        which = fold_of(log, folds)
        # Each fit passes over the rows several times, so the users' ids are hashed once for all.
        rows, found = log.select(ROW, fold=which.cast(pl.Int16))
        last = int(rows.to_numpy().max(initial=0))  # Polars may also ask about rows filtered out
        table = pl.zeros(last + 1, pl.Int16, eager=True).scatter(rows, found)
        fold = pl.col(ROW).clip(0, last).map_batches(table.gather, pl.Int16, is_elementwise=True)
        others = [log.where(fold != k) for k in range(folds)] if folds > 1 else [log]
        if not all(map(len, others)):
            raise InputError(f"The log has too few rows ({len(log)}) or users to cross-fit.")
        return cls([fit(rows) for rows in others], which)

    def predict(self, chunk: Chunk, predict: Callable[[Model, Chunk], Array]) -> Array:
        """Rows x actions, each row from its own model."""
        places = chunk.frame.select(self.which).to_series().to_numpy()
        result = np.empty(chunk.shape)
        for place in np.unique(places):
            rows = places == place
            result[rows] = predict(self.models[place], chunk.where(rows))
        return result
