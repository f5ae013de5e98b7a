"""What an estimator sees of a context paired with an action."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import as_labels
from ope.data.log import Log
from ope.data.roles import ACTION, REWARD, ROW
from ope.models.encoding import Encoder, dense, is_number
from ope.models.training import sample

SCALE_ROWS = 50_000
LINEAR = {"LogisticRegression", "LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet"}
TREES = ("Boost", "Forest", "Tree", "LGBM", "XGB")


@dataclass(frozen=True, eq=False)
class Design:
    """Context features, then the action's, then those of the pair.

    A pair's features are its affinities, such as `affinity_7` for action 7 where the context has
    such a column for every action. A linear model also gets each context-by-action product.
    """

    context: Encoder
    action: Encoder
    items: pl.DataFrame
    affinities: list[str]  # the columns' common prefixes
    linear: bool
    products: bool
    _described: dict[tuple[str, ...], Any] = field(default_factory=dict)

    @classmethod
    def fit(cls, log: Log, kind: str, *, rich: bool, rescale: bool) -> Design:
        """Learn the encodings for an estimator of class `kind`. Only `rich` ones pair anything."""
        # Every category must be seen, but a sample will do for the scale of a number.
        numbers = sample(log, SCALE_ROWS).query(lambda rows: rows.select(ROW, *log.context))
        numeric = {c for c in log.context if is_number(numbers[c])}
        others = [ACTION, REWARD, *(c for c in log.context if c not in numeric)]
        rows = log.query(lambda rows: rows.select(others))
        context = Encoder.fit(rows, log.context, rescale=rescale, numbers=numbers)

        items = log.items if rich and log.items is not None else pl.DataFrame({ACTION: log.labels})
        taken = pl.DataFrame({ACTION: as_labels(rows[ACTION].unique()).sort()})
        action = Encoder.fit(taken.join(items, on=ACTION, how="left"), items.columns)
        if any(word in kind for word in TREES):
            named = rows.select(as_labels(rows[ACTION]), REWARD).join(items, on=ACTION, how="left")
            context, action = context.ranked(rows, REWARD), action.ranked(named, REWARD)

        first = log.labels[0]
        prefixes = [c.removesuffix(first) for c in log.context if rich and c.endswith(first)]
        affinities = [p for p in prefixes if all(p + text in numeric for text in log.labels)]
        return cls(context, action, items, affinities, kind in LINEAR, rich and kind in LINEAR)

    @property
    def names(self) -> list[str]:
        """One name for each feature."""
        context, action = self.context.names, self.action.names
        products = [f"{c} * {a}" for c in context for a in action] if self.products else []
        return [*context, *action, *(f"{prefix}[action]" for prefix in self.affinities), *products]

    def logged(self, log: Log) -> Any:
        """The features of each row with the action that it took."""
        parts = log.summaries(lambda chunk: [self._taken(chunk)], by_action=bool(self.affinities))
        # Buffers grow in place, whereas stacking the pieces would hold the matrix twice.
        values, columns, lengths = bytearray(), bytearray(), [np.zeros(1, np.int32)]
        for piece in chain.from_iterable(parts):
            values += (piece.data if self._sparse else piece).astype(float).tobytes()
            if self._sparse:
                columns += piece.indices.astype(np.int32).tobytes()
                lengths.append(np.diff(piece.indptr))
        if not self._sparse:
            return np.frombuffer(values).reshape(len(log), -1)
        starts = np.concatenate(lengths).cumsum(dtype=np.int32)
        entries = np.frombuffer(values), np.frombuffer(columns, np.int32), starts
        return sparse.csr_array(entries, shape=(len(log), piece.shape[1]))

    @property
    def _sparse(self) -> bool:
        return self.linear and (self.products or self.context.width + self.action.width > 32)

    def _taken(self, chunk: Chunk) -> Any:
        rows, labels, taken = chunk.frame, chunk.labels, chunk.action
        context, action = self.context.transform(rows), self._actions(labels)[taken]
        own = [chunk.logged(table)[:, None] for table in self._own(rows, labels)]
        blocks = [context, action, *own]
        if self.products:
            blocks.append(_row_products(sparse.csr_array(context), sparse.csr_array(action)))
        if not self._sparse:
            return np.hstack([dense(block) for block in blocks])
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

    def pairs(self, rows: pl.DataFrame, labels: tuple[str, ...]) -> Array:
        """The features of each row with every action in turn."""
        context, action = dense(self.context.transform(rows)), dense(self._actions(labels))
        blocks = [context[:, None], action[None], *(t[..., None] for t in self._own(rows, labels))]
        spread = [np.broadcast_to(b, (rows.height, len(labels), b.shape[2])) for b in blocks]
        return np.concatenate(spread, axis=2).reshape(rows.height * len(labels), -1)

    def linear_scores(
        self, rows: pl.DataFrame, labels: tuple[str, ...], weights: Array
    ) -> list[Array]:
        """`pairs` times `weights`, as terms that add up to rows x actions, without the pairs."""
        context, action = self.context.transform(rows), self._actions(labels)
        cuts = np.cumsum([self.context.width, self.action.width, len(self.affinities)])
        by_context, by_action, by_own, by_product = np.split(weights, cuts)
        terms = [(context @ by_context)[:, None], (action @ by_action)[None]]
        terms += [w * table for w, table in zip(by_own, self._own(rows, labels), strict=True)]
        if by_product.size:
            terms.append(context @ (action @ by_product.reshape(self.context.width, -1).T).T)
        return terms

    def _actions(self, labels: tuple[str, ...]) -> Any:
        if labels not in self._described:
            frame = pl.DataFrame({ACTION: labels}).join(
                self.items, on=ACTION, how="left", maintain_order="left"
            )
            matrix = self.action.transform(frame)
            self._described[labels] = sparse.csr_array(matrix) if self.linear else matrix
        return self._described[labels]

    def _own(self, rows: pl.DataFrame, labels: Sequence[str]) -> list[Array]:
        """For each kind of affinity, its rows x actions table, on one common scale."""
        scales = dict(zip(self.context.numeric, self.context.scale, strict=True))
        rows, tables = self.context.named(rows), []
        for prefix in self.affinities:
            columns = {
                text: pl.col(prefix + text) if prefix + text in scales else 0 for text in labels
            }
            table = rows.select(**columns).fill_null(0).to_numpy()
            tables.append(table / max(s for c, s in scales.items() if c.startswith(prefix)))
        return tables


def _row_products(left: Any, right: Any) -> Any:
    """Each row's products of every left column with every right column."""
    counts = np.diff(left.indptr)
    repeated = right[np.repeat(np.arange(left.shape[0]), counts)]  # once for each left entry
    lengths = np.diff(repeated.indptr)
    data = repeated.data * np.repeat(left.data, lengths)
    columns = repeated.indices + np.repeat(left.indices * right.shape[1], lengths)
    shape = (left.shape[0], left.shape[1] * right.shape[1])
    return sparse.csr_array((data, columns, repeated.indptr[left.indptr]), shape=shape)
