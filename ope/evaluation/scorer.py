"""From rows x actions to the few numbers a row that estimators need, and their diagnostics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.histogram import BINS, bin_of
from ope.core.sums import Extent
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import ACTION, PROPENSITY, REWARD, ROW
from ope.data.schema import Schema
from ope.data.tally import Scores
from ope.errors import InputError
from ope.estimators import Coverage, Terms
from ope.evaluation.diagnostics import Overlap
from ope.models.reward import RewardModel
from ope.policies.builtin import Policy
from ope.policies.candidates import check_available
from ope.policies.loggers import disagrees, known_logger


@dataclass(frozen=True, eq=False)
class Scorer:
    """What is the same for every chunk and policy."""

    schema: Schema
    model: RewardModel | None
    logger: Policy | None
    logged_labels: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, model: RewardModel | None) -> Scorer:
        """Prepare to score this log."""
        logger = known_logger(log)
        taken = log.taken() if logger is None and log.labels else ()
        return cls(log.schema.select([ACTION]), model, logger, taken)

    def terms(self, chunk: Chunk, policy: Policy) -> Terms:
        """Reduce a policy and the model to per-row numbers."""
        predicted = direct = np.zeros(len(chunk))
        if self.model is not None:
            predicted = chunk.logged(self.model.rewards(chunk))
            direct = policy.expect(chunk, self.model)
        weight = policy.logged(chunk) / chunk[PROPENSITY]
        return Terms(chunk[REWARD], weight, predicted, direct, chunk, policy)

    def logging(self, chunk: Chunk) -> Array | None:
        """The logger's probabilities where they are known, checked against the propensities."""
        if self.logger is None:
            return None
        bad = chunk.once("logger", partial(disagrees, self.logger))
        if bad.any():
            where = self.schema.row_name(chunk[ROW][bad.argmax()])
            raise InputError(f"The logger's probability differs from the propensity in {where}.")
        return self.logger.on(chunk)

    def coverage(self, name: str, terms: Terms) -> Coverage:
        """How far the logger covers a policy, as far as both are known action by action."""
        chunk, unsupported, heaviest = terms.chunk, np.zeros(len(terms.chunk)), terms.weight.max()
        if not (terms.policy.whole and chunk.labels):
            return unsupported, heaviest
        probabilities, logging = terms.policy.on(chunk), self.logging(chunk)
        check_available(self.schema, chunk, probabilities, name)
        if logging is None:
            never = chunk.align(np.ones((1, len(self.logged_labels))), self.logged_labels) == 0
        else:
            never = logging == 0
            most = probabilities.max(axis=0) if len(logging) == 1 else probabilities
            heaviest = (most / np.where(never, np.inf, logging)).max()
        return chunk.expect(probabilities, never) if never.any() else unsupported, heaviest

    def diagnose(self, name: str, terms: Terms, scores: Scores[Any], *, by_weight: bool) -> None:
        """Add what `diagnostics` needs to a chunk's scores. Bounds also need mass `by_weight`."""
        weight, reward = terms.weight, terms.reward
        unsupported, heaviest = terms.coverage or self.coverage(name, terms)
        scores.bounded[name, "weight"] = weight
        scores.facts[name] = Overlap(
            rows=len(weight),
            weight=weight.sum(),
            squared_weight=float(weight @ weight),
            seen_weights=Extent.of(weight),
            assumed_weights=Extent(0, heaviest if terms.coverage else 0),
            # A density of 1 is no sign of a logger that never explores.
            propensities=Extent.of(terms.chunk[PROPENSITY] if self.schema.labels else 0),
            rewarded=int(np.count_nonzero(weight * reward)),
            unsupported=float(unsupported.sum()),
            mass_by_weight=self._mass_by_weight(terms) if by_weight else None,
            reward=reward.sum(),
            squared_reward=float(reward @ reward),
            squared_error=np.nan if self.model is None else float(terms.residual @ terms.residual),
        )

    def knows_support(self, policy: Policy) -> bool:
        """Whether both the logger and this policy are known action by action."""
        return self.logger is not None and policy.whole

    def _mass_by_weight(self, terms: Terms) -> Array | None:
        """The policy's probability in each bin of weight, summed over the rows' contexts."""
        logging = self.logging(terms.chunk)
        if terms.coverage or logging is None or not terms.policy.whole:
            return None
        mass = terms.policy.on(terms.chunk) * (logging > 0)
        bins = bin_of(mass / np.maximum(logging, 1e-300))
        return np.bincount(bins.ravel(), mass.ravel(), BINS) * len(terms.chunk) / len(mass)


@dataclass(frozen=True, eq=False)
class Reweighted(Scorer):
    """A scorer whose terms are made in another way."""

    make: Callable[[Chunk], Terms]

    @classmethod
    def like(cls, scorer: Scorer, make: Callable[[Chunk], Terms]) -> Reweighted:
        """The same scorer, but for its terms."""
        return cls(scorer.schema, scorer.model, scorer.logger, scorer.logged_labels, make)

    def terms(self, chunk: Chunk, policy: Policy) -> Terms:
        return self.make(chunk)
