"""A policy: the probability of every action in each row's context, judged or served."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.contexts import Contexts
from ope.data.log import Log
from ope.data.roles import AVAILABLE, ROW
from ope.errors import InputError, Option
from ope.models.base import Predictor, RewardModel, Source, as_actions, as_table, spread

if TYPE_CHECKING:
    import pandas as pd

TOLERANCE = 1e-3  # a share of choices this small counts as none


class Policy(Predictor):
    """A rule for choosing actions. A subclass need only write `probabilities`."""

    whole = True  # False if only its probability of the logged action is known

    def probabilities(self, chunk: Chunk) -> Array:
        """Rows x actions in the chunk's order of labels, or one row that stands for all."""
        raise NotImplementedError

    def bind(self, source: Source) -> Policy:
        source.read_all()
        return _ByLabel(self) if AVAILABLE in source.columns else self

    def on(self, chunk: Chunk) -> Array:
        """`probabilities`, computed once for each chunk."""
        return chunk.once(self, self.probabilities)

    def logged(self, chunk: Chunk) -> Array:
        """The probability of each row's logged action."""
        return chunk.logged(self.on(chunk))

    def expect(self, chunk: Chunk, model: RewardModel) -> Array:
        """The model's value of this policy in each row's context."""
        return chunk.once(
            (self, model), lambda _: chunk.expect(self.on(chunk), model.rewards(chunk))
        )

    def predict(self, rows: Any, *, available: str | None = None) -> pd.DataFrame:
        """The probability of every action in each row of a log, or of new contexts.

        Args:
            rows: A log, a DataFrame with a row for each request, or one request as a dict.
            available: The contexts' column that lists the items on offer. A policy that was fitted
                on a log with offers looks for that log's column.
        """
        policy, source = self._over(rows, self.roles, available)
        chances = _checked(policy, source)
        return as_table(source, policy.labels, lambda chunk: spread(chunk, chances(chunk)))

    def draw(self, rows: Any, *, available: str | None = None, rng: Any = None) -> pd.DataFrame:
        """Choose an action for each new context, and give the propensity to log with it.

        `rows` and `available` are as for `predict`. `rng` is a NumPy generator or a seed.

        >>> import ope
        >>> ope.Fixed({"hat": 0.25, "coat": 0.75}).draw({}, rng=0)
          action  propensity
        0   coat        0.75
        """
        import pandas as pd

        policy, contexts = self._over(rows, self.roles, available)
        if isinstance(contexts, Log):
            raise InputError("A log's actions are drawn already. Give a DataFrame or a dict.")
        chances, rng = _checked(policy, contexts), np.random.default_rng(rng)
        places, propensities = [], []
        # Only what is on offer can be drawn, so the rest of a catalogue needs no columns.
        for chunk in contexts.chunks(() if AVAILABLE in contexts.columns else policy.labels):
            shape, each = (len(chunk), chunk.width), np.arange(len(chunk))
            table = np.broadcast_to(chances(chunk), shape)
            steps = table.cumsum(axis=1)
            column = (steps <= rng.random((len(chunk), 1)) * steps[:, -1:]).sum(axis=1)
            places.append(np.broadcast_to(chunk.places, shape)[each, column])
            propensities.append(table[each, column] / steps[:, -1])
        actions = as_actions(chunk.labels).array.take(np.concatenate(places))
        drawn = {"action": actions, "propensity": np.concatenate(propensities)}
        return pd.DataFrame(drawn, index=contexts.index, copy=False)


class Bound(Policy):
    """A policy that needs no more columns than it has asked for, and follows any chunk."""

    def bind(self, source: Source) -> Policy:
        return self


class _ByLabel(Policy):
    """A policy that knows only rows x labels, on a log whose chunks may be rows x offers."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.labels, self.seen = policy, policy.labels, policy.seen
        self.whole = policy.whole

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.from_labels(self.policy.on)

    def logged(self, chunk: Chunk) -> Array:
        return super().logged(chunk) if self.whole else self.policy.logged(chunk)

    def bind(self, source: Source) -> Policy:
        source.read_all()
        return self


def off_offer(chunk: Chunk, probabilities: Array) -> Array:
    """The rows in which a policy takes an action that isn't available."""
    if AVAILABLE not in chunk.frame:
        return np.zeros(len(chunk), dtype=bool)
    return np.asarray(chunk.expect(probabilities, chunk.available) < 1 - TOLERANCE)


def _checked(policy: Policy, source: Log | Contexts) -> Callable[[Chunk], Array]:
    """The policy's probabilities. Serving refuses what `certify` would."""

    def chances(chunk: Chunk) -> Array:
        if not chunk.labels:
            raise InputError(
                "This policy doesn't know the actions. Name the column that lists them: ",
                Option("available", blank="COLUMN"),
                ".",
            )
        table = policy.on(chunk)
        if isinstance(source, Contexts) and (bad := off_offer(chunk, table)).any():
            where = source.row_name(chunk[ROW][bad.argmax()])
            raise InputError(f"The policy takes an action that isn't available in {where}.")
        return table

    return chances
