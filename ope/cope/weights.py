"""The denominator of COPE's weight: how often the whole cluster takes an action in a context."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ope.cope.domains import places
from ope.cope.ratios import Ratios
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.roles import PROPENSITY, ROW
from ope.data.schema import Schema
from ope.errors import InputError
from ope.policies.builtin import Policy
from ope.policies.loggers import disagrees

RAREST = 0.02  # a source that sees a context less often than this, relatively, doesn't cover it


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

    def counts(self, chunk: Chunk) -> Array:
        """Rows x domains: n^k p^k(x) / p^T(x) times logger k's probability of the logged action."""
        domain, ratios = places(chunk.frame, self.sizes), self._ratios(chunk)
        chances = np.column_stack([logger.logged(chunk) for logger in self.loggers.values()])
        # Rare source rows would get huge weights. The target's rows never can, and stay exact.
        counts = chances * np.maximum(ratios, (domain > 0)[:, None] / self.cap)
        for place, (name, logger) in enumerate(self.loggers.items()):
            bad = counts[:, place] <= 0
            if not (name in self.estimated or self.propensities_estimated):
                bad |= disagrees(logger, chunk)
            if len(rows := np.flatnonzero(bad & (domain == place))):
                row = rows[0]
                raise InputError(
                    f"The logger of {name!r} gives {chances[row, place]:.4g} to the action in "
                    f"{self.schema.row_name(chunk[ROW][row])}, whose propensity is "
                    f"{chunk[PROPENSITY][row]:.4g} (density ratio {ratios[row, place]:.4g})."
                )
        return np.asarray(counts * list(self.sizes.values()))

    def support(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows x actions: which the target's logger can take, and which any logger can."""
        near, found = self._ratios(chunk) > RAREST, []
        for place, logger in enumerate(self.loggers.values()):
            takes = logger.on(chunk) > 0 if logger.whole else np.isin(chunk.labels, logger.labels)
            found.append(takes & near[:, [place]])
        return found[0], np.logical_or.reduce(found)

    def _ratios(self, chunk: Chunk) -> Array:
        return chunk.once(self, lambda _: self.ratios(chunk, list(self.sizes)))
