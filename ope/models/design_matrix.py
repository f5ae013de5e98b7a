"""The design matrix: what an estimator sees of a context paired with an action."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import as_labels, places_in
from ope.data.log import Log
from ope.data.schema import ACTION, AVAILABLE, REWARD, ROW
from ope.models.crossfit import sample
from ope.models.encoding import Encoder, dense, exploded, is_number, row_dots, row_products
from ope.models.learners import grows_trees, needs_products, takes_sparse

SCALE_ROWS = 50_000
MOST_PAIRED = 256  # of a catalogue on offer, only the commonest items get terms with the context
FEWEST_ROWS = 30  # and a tree, which would learn a rare item's luck, knows only those this common


class Affinity(NamedTuple):
    """A context column for each action, such as `affinity_7` for action 7."""

    places: Array  # among the context's features
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Design:
    """Features of the context, the action and the offer, then affinities, then products.

    An offer's features come from the context's list columns. The products are those of the
    context's features with the action's and the offer's.
    """

    context: Encoder
    action: Encoder
    offer: Encoder
    labels: tuple[str, ...]
    actions: Any  # each label's features, and last those of an action that isn't known
    affinities: list[Affinity]
    paired: Array  # which features of the action and the offer enter the products
    sparse: bool

    @classmethod
    def fit(cls, log: Log, estimator: Any, *, interactions: bool, rescale: bool) -> Design:
        """Learn the encodings. Item features, affinities and products need `interactions`."""
        trees, products = grows_trees(estimator), interactions and needs_products(estimator)
        # Every category must be seen, but a sample will do for the scale of a number.
        numbers = sample(log, SCALE_ROWS).select(ROW, *log.context)
        listed = [c for c in log.context if numbers[c].dtype.is_nested()]
        plain = [c for c in log.context if c not in listed]
        numeric = {c for c in plain if is_number(numbers[c])}
        rows = log.select(ACTION, REWARD, *(c for c in plain if c not in numeric))
        context = Encoder.fit(rows, plain, rescale=rescale, numbers=numbers)
        shown = _offers_taken(log, listed) if listed else rows
        offer = Encoder.fit(shown, listed, rescale=rescale)

        items = log.items if interactions else None
        items = pl.DataFrame({ACTION: log.labels}) if items is None else items
        counts = rows[ACTION].value_counts().cast({ACTION: pl.String})
        counts = counts.sort("count", ACTION, descending=True)
        taken = counts.select(ACTION).sort(ACTION).join(items, on=ACTION, how="left")
        action, rare = Encoder.fit(taken, items.columns), counts.clear()
        if AVAILABLE in log.columns:
            rare = counts.filter(pl.col("count") < FEWEST_ROWS) if trees else counts[MOST_PAIRED:]
        if trees:
            common = pl.when(~pl.col(ACTION).is_in(rare[ACTION].implode())).then(ACTION)
            named = rows.select(as_labels(rows[ACTION]), REWARD).join(items, on=ACTION, how="left")
            context, offer = context.ranked(rows, REWARD), offer.ranked(shown, REWARD)
            action = action.ranked(named.with_columns(common), REWARD)

        affinities = _families(context.numeric, log.labels) if interactions else []
        unpaired = len(action.numeric) + places_in(rare[ACTION], action.levels[ACTION])
        paired = np.setdiff1d(np.arange(action.width + offer.width if products else 0), unpaired)
        everyone = pl.DataFrame({ACTION: [*log.labels, None]})
        everyone = everyone.join(items, on=ACTION, how="left", maintain_order="left")
        wide = products or context.width + action.width > 32
        stored_sparse = wide and not trees and takes_sparse(estimator)
        actions = action.transform(everyone)
        return cls(context, action, offer, log.labels, actions, affinities, paired, stored_sparse)

    @property
    def width(self) -> int:
        """The number of features."""
        own = self.action.width + self.offer.width + len(self.affinities)
        return own + self.context.width * (1 + len(self.paired))

    @property
    def batch(self) -> int:
        """How many pairs to hold at once."""
        return 2**16 if self.sparse else max(1, 2**22 // self.width)

    @property
    def categories(self) -> dict[int, int]:
        """For trees: the place of each feature that is a category, and its number of levels."""
        sizes: list[int] = []
        for encoder in (self.context, self.action, self.offer):
            sizes += [0 for _ in encoder.numeric] + [*map(len, encoder.levels.values())]
        return {place: size for place, size in enumerate(sizes) if size}

    def logged(self, log: Log) -> Any:
        """The features of each row with the action that it took."""
        pieces = log.reduce(
            lambda chunk: [self.features(chunk, np.arange(len(chunk)), chunk.action_column)],
            by_action=bool(self.affinities or self.offer.width),
        )
        return sparse.vstack(pieces, format="csr") if self.sparse else np.concatenate(pieces)

    def features(self, chunk: Chunk, rows: Array, columns: Array) -> Any:
        """The features of some cells of a chunk's matrix, given in the order of their rows."""
        context, places = self._context(chunk), chunk.places_among(self.labels)
        item = [self.actions[np.broadcast_to(places, chunk.shape)[rows, columns]]]
        if self.offer.width:
            item.append(self._offers(chunk)[chunk.offers[rows, columns]])
        blocks = [context[rows], *item, *(t[rows, columns, None] for t in self._affinities(chunk))]
        if len(self.paired):
            right = sparse.hstack([sparse.csr_array(block) for block in item], format="csr")
            blocks.append(row_products(sparse.csr_array(context)[rows], right[:, self.paired]))
        if self.sparse:
            return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return np.hstack([dense(block) for block in blocks])

    def linear_scores(self, chunk: Chunk, weights: Array) -> list[Array]:
        """Every cell's features times `weights`, as terms that add up to a chunk's matrix."""
        context, split = self._context(chunk), self.action.width
        cuts = np.cumsum([self.context.width, split + self.offer.width, len(self.affinities)])
        by_context, by_item, by_own, by_product = np.split(weights, cuts)
        places = chunk.places_among(self.labels)
        terms = [(context @ by_context)[:, None], (self.actions @ by_item[:split])[places]]
        terms += [w * table for w, table in zip(by_own, self._affinities(chunk), strict=True)]
        # Each paired feature's effect in a context, to be multiplied by each cell's value of it.
        effects = context @ by_product.reshape(self.context.width, len(self.paired))
        own = np.searchsorted(self.paired, split)
        if own and chunk.slots:
            rows = np.arange(places.size) // chunk.slots
            dots = row_dots(self._paired_actions[places.ravel()], effects[:, :own], rows)
            terms.append(dots.reshape(places.shape))
        elif own:
            terms.append((self._paired_actions[places[0]] @ effects[:, :own].T).T)
        if self.offer.width:
            slopes = by_item[split:] + (effects[:, own:] if len(self.paired) else 0)
            slopes = np.broadcast_to(slopes, (len(chunk), self.offer.width))
            terms.append(row_dots(self._offers(chunk), slopes, chunk.offer_rows)[chunk.offers])
        return terms

    def _context(self, chunk: Chunk) -> Any:
        return chunk.once(self.context, lambda _: self.context.transform(chunk.frame))

    def _offers(self, chunk: Chunk) -> Any:
        columns = self.offer.columns
        return chunk.once(self.offer, lambda _: self.offer.transform(exploded(chunk, columns)))

    @cached_property
    def _paired_actions(self) -> Any:
        return self.actions[:, self.paired[self.paired < self.action.width]]

    def _affinities(self, chunk: Chunk) -> list[Array]:
        """For each kind of affinity, its matrix, on one common scale."""

        def table(places: Array, labels: tuple[str, ...]) -> Array:
            scale, shift = self.context.scale[places], self.context.shift[places]
            values = dense(self._context(chunk)[:, places]) * scale + shift
            return chunk.align(values / scale.max(), labels)

        return chunk.once((self, "affinities"), lambda _: [table(*a) for a in self.affinities])


def _families(columns: list[str], labels: tuple[str, ...]) -> list[Affinity]:
    """The families of columns that have a member for every action."""
    prefixes, found = [c.removesuffix(labels[0]) for c in columns if c.endswith(labels[0])], []
    for prefix in prefixes:
        family = {c.removeprefix(prefix): j for j, c in enumerate(columns) if c.startswith(prefix)}
        if family.keys() >= {*labels}:
            found.append(Affinity(np.array([*family.values()]), tuple(family)))
    return found


def _offers_taken(log: Log, columns: list[str]) -> pl.DataFrame:
    """List columns' values for each row's logged action, with its reward."""

    def taken(chunk: Chunk) -> list[pl.DataFrame]:
        shown = exploded(chunk, columns)[chunk.logged(chunk.offers)]
        return [shown.with_columns(chunk.frame[REWARD])]

    return pl.concat(log.reduce(taken), how="vertical_relaxed")
