"""COPE's weights: how often the cluster takes an action, and how much of a candidate it covers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ope.cope.domains import places
from ope.cope.ratios import Ratios
from ope.core import Array
from ope.core.cope import cluster_propensity
from ope.core.sums import Extent
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import PROPENSITY, REWARD, ROW
from ope.data.schema import Schema
from ope.data.tally import Scores, Sums, tally
from ope.errors import InputError
from ope.evaluation.evidence import lower
from ope.policies.base import Policy
from ope.policies.loggers import disagrees

RAREST = 0.02  # a source that sees a context less often than this, relatively, doesn't cover it


@dataclass(frozen=True, eq=False)
class Coverage:
    """What the log says of a candidate before any reward model is fitted."""

    source_only: float  # its mass on actions that only sources take
    unsupported: float  # on those that nobody takes
    heard: float  # and on those that the target's own rows can speak for
    mean_weight: float
    ess: float
    rewarded: int  # rows with both a weight and a reward
    shares: Array  # each member's share of COPE's weight
    own_square: float  # the expected mean square of the weight under the target's own logger


@dataclass(frozen=True, eq=False)
class Pool:
    """The loggers of some domains, the target first, weighted by their rows and density ratios."""

    schema: Schema
    propensities_estimated: bool
    sizes: dict[str, int]
    loggers: dict[str, Policy]
    estimated: list[str]  # the domains whose loggers are models
    ratios: Ratios
    cap: float

    @property
    def rows(self) -> Array:
        """Each domain's number of rows."""
        return np.array(list(self.sizes.values()))

    def propensity(self, chunk: Chunk) -> Array:
        """The cluster's probability of each row's action."""
        return cluster_propensity(self.rows, *chunk.once(self, self._ratios_and_chances))

    def own_weight(self, chunk: Chunk, chance: Array) -> tuple[Array, Array]:
        """The weight under the target's logger, and where one row wouldn't outweigh its log."""
        logged = chunk.once(self, self._ratios_and_chances)[1][:, 0]
        heard = logged * self.rows[0] > chance
        return chance * heard / logged.clip(1e-100), heard

    def stand_in(self, chunk: Chunk) -> Array:
        """For how many of the cluster's rows a row stands in the direct term: none, in a source."""
        return np.asarray((places(chunk.frame, self.sizes) == 0) * self.rows.sum() / self.rows[0])

    def coverage(self, log: Log, policy: Policy) -> Coverage:
        """One pass over the cluster's rows, with no reward model."""

        def score(chunk: Chunk) -> Scores:
            chance, domain = policy.logged(chunk), places(chunk.frame, self.sizes)
            propensity, (own, heard) = self.propensity(chunk), self.own_weight(chunk, chance)
            weight, never = (
                chance / propensity,
                chunk.once(self, self._ratios_and_chances)[1][:, 0] == 0,
            )
            facts: dict[str, Any] = {
                "possible": Extent.of(1 / propensity),
                "rewarded": np.count_nonzero(chance * chunk[REWARD]),
                "members": np.bincount(domain, weight, len(self.sizes)),
                "weighted": np.array([weight, never, heard, own]) @ weight,
            }
            if (domain == 0).any():
                target = chunk.where(domain == 0)
                beyond = [target.expect(policy.on(target), ~t).sum() for t in self._support(target)]
                facts["beyond"] = np.array(beyond) / self.rows[0]
            return Scores(facts, bounded={"weight": weight})

        sums = tally(log, score)
        weights, (squares, *weighted) = sums.facts["members"], sums.facts["weighted"]
        (new, unsupported), mean_weight = sums.facts["beyond"], sums.mean("weight")
        # A logger that is known only by a column shows its gaps as weights that average too little.
        expected, heaviest = 0.9 - unsupported, max(sums.facts["possible"].high, 1)
        if mean_weight < expected and -lower(sums, "weight", -heaviest, 0.001, sign=-1) < expected:
            unsupported = 1 - mean_weight
        never, heard, own_square = np.array(weighted) / (weights.sum() or 1) * (1 - unsupported)
        whole = next(iter(self.loggers.values())).whole
        return Coverage(
            float(max(new - unsupported, 0 if whole else never, 0)),
            float(unsupported),
            heard,
            mean_weight,
            weights.sum() ** 2 / (squares or 1),
            sums.facts["rewarded"],
            weights / (weights.sum() or 1),
            own_square,
        )

    def _ratios_and_chances(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows x domains: p^k(x) / p^T(x), and logger k's probability of the logged action."""
        domain, ratios = places(chunk.frame, self.sizes), self.ratios(chunk, list(self.sizes))
        chances = np.column_stack([logger.logged(chunk) for logger in self.loggers.values()])
        # Rare source rows would get huge weights. The target's rows never can, and stay exact.
        ratios = np.maximum(ratios, (domain > 0)[:, None] / self.cap)
        for place, (name, logger) in enumerate(self.loggers.items()):
            bad = ratios[:, place] * chances[:, place] <= 0
            if not (name in self.estimated or self.propensities_estimated):
                bad |= disagrees(logger, chunk)
            if len(rows := np.flatnonzero(bad & (domain == place))):
                row = rows[0]
                raise InputError(
                    f"The logger of {name!r} gives {chances[row, place]:.4g} to the action in "
                    f"{self.schema.row_name(chunk[ROW][row])}, whose propensity is "
                    f"{chunk[PROPENSITY][row]:.4g} (density ratio {ratios[row, place]:.4g})."
                )
        return ratios, chances

    def _support(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows x actions: which the target's logger can take, and which any logger can."""
        near, found = self.ratios(chunk, list(self.sizes)) > RAREST, []
        for place, logger in enumerate(self.loggers.values()):
            takes = logger.on(chunk) > 0 if logger.whole else chunk.places_among(logger.labels) >= 0
            found.append(takes & near[:, [place]])
        return found[0], np.logical_or.reduce(found)


def variance(sums: Sums[Any], key: str) -> float:
    """Of a mean. Each domain's size is fixed, so the target's share of the rows adds nothing."""
    tie, shares = sums.covariance(key, "stand in"), sums.covariance("stand in", "stand in")
    return max(sums.covariance(key, key) - (tie**2 / shares if shares > 1e-14 else 0), 0)
