"""A policy: the probability of every action in each row's context, judged or served."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ope.core import Array
from ope.core.policies import plackett_luce, plackett_luce_marginals
from ope.data.chunk import Chunk
from ope.data.contexts import Contexts
from ope.data.log import Log
from ope.data.schema import AVAILABLE, ROW, Schema
from ope.errors import InputError, Message, Option, check_between
from ope.models.base import Predictor, RewardModel, Source, as_actions, as_table, spread

if TYPE_CHECKING:
    import pandas as pd
    from numpy.random import Generator

TOLERANCE = 1e-3  # a share of choices this small counts as none
NO_ACTIONS = Message(
    "The policy needs to know the actions. Name the column that lists them: "
    f"{Option('available', blank='COLUMN')}."
)


class Policy(Predictor):
    """A rule for choosing actions. A subclass need only write `probabilities`.

    As a ranker, a policy fills the slots from the top, each time drawing among the items that are
    left in proportion to its probabilities. That is the Plackett-Luce model.
    """

    whole = True  # False if only its probability of the logged action is known
    makes_tables = True  # False if judging it takes no array of rows x actions

    def probabilities(self, chunk: Chunk) -> Array:
        """The probability of every action in some rows.

        Args:
            chunk: A few thousand rows. `chunk.labels` lists the actions, `chunk["name"]` is a
                column as an array, and `chunk.available` marks what each row offers. A policy
                may not know the logged action, reward or propensity, so their names aren't there.

        Returns:
            Rows x actions in the chunk's order of labels, or one row that stands for all.

        Raises:
            NotImplementedError: A subclass hasn't written it.
        """
        raise NotImplementedError

    def bind(self, source: Source) -> Policy:
        """Ask for the columns that this policy reads.

        Args:
            source: A log, or new contexts.

        Returns:
            The policy that will answer for that source's chunks.

        Raises:
            InputError: The source lacks a column that the policy needs.
        """
        source.read_all()
        return _ByLabel(self) if AVAILABLE in source.columns else self

    def on(self, chunk: Chunk) -> Array:
        """`probabilities`, computed once for each chunk.

        Args:
            chunk: As for `probabilities`.

        Returns:
            What `probabilities` does.
        """
        return chunk.once(self, self.probabilities)

    def logged(self, chunk: Chunk) -> Array:
        """The numerator of the importance weight.

        Args:
            chunk: Rows of a log.

        Returns:
            The probability of each row's logged action.
        """
        return chunk.logged(self.on(chunk))

    def expect(self, chunk: Chunk, model: RewardModel) -> Array:
        """The direct method's score.

        Args:
            chunk: Rows of a log.
            model: A reward model that is bound to that log.

        Returns:
            The model's value of this policy in each row's context.
        """
        return chunk.once((self, model), lambda c: c.expect(self.on(c), model.rewards(c)))

    def beside(self, chunk: Chunk, table: Array) -> tuple[Array, Array]:
        """Line this policy up with another, to see how they overlap.

        Args:
            chunk: Rows of a log.
            table: The other policy's probabilities.

        Returns:
            Both tables. Columns of actions that this policy never takes may be left out.
        """
        return self.on(chunk), table

    def ranking_scores(self, chunk: Chunk) -> Array:
        """What this policy ranks by.

        Args:
            chunk: Some requests.

        Returns:
            Requests x actions, higher for better, and minus infinity for what can't be shown.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.on(chunk) * chunk.available * np.ones((len(chunk), 1)))

    def _log_rates(self, chunk: Chunk) -> Array:
        return chunk.once((self, "rates"), self.ranking_scores)

    def slate_probabilities(self, chunk: Chunk, slate: Array) -> Array:
        """The chance of a ranking, slot by slot.

        Args:
            chunk: Some requests.
            slate: Requests x slots: the column of each slot's item, or -1 for an empty slot.

        Returns:
            Each slot's probability of its item, given the items above it.
        """
        return plackett_luce(self._log_rates(chunk), slate)

    def slate_marginals(self, chunk: Chunk, slate: Array) -> Array:
        """Where this policy would put the items of a ranking.

        Args:
            chunk: Some requests.
            slate: As for `slate_probabilities`.

        Returns:
            Requests x the slate's items x slots: the probability of that item in that slot.
        """
        return plackett_luce_marginals(self._log_rates(chunk), slate)

    def draw_slate(self, chunk: Chunk, slots: int, rng: Generator) -> Array:
        """Draw a ranking for each request.

        Args:
            chunk: Some requests.
            slots: How many items to show, if so many can be.
            rng: The source of randomness.

        Returns:
            A slate, as `slate_probabilities` takes it.
        """
        rates = self._log_rates(chunk)
        rings = np.log(rng.standard_exponential(rates.shape))  # a race of clocks
        rings -= rates
        slate = rings.argsort(axis=1)[:, :slots]
        return np.where(np.take_along_axis(rates, slate, axis=1) > -np.inf, slate, -1)

    def predict(self, rows: Any, *, available: str | None = None) -> pd.DataFrame:
        """The probability of every action in each row of a log, or of new contexts.

        Args:
            rows: A log, a DataFrame with a row for each request, or one request as a dict.
            available: The contexts' column that lists the items on offer. A policy that was fitted
                on a log with offers looks for that log's column.

        Returns:
            A table with a row for each of `rows`, and a column for each action.

        Raises:
            InputError: A column is missing or unreadable, or the policy takes what isn't on offer.
        """
        policy, source = self._over(rows, self.roles, available)
        return as_table(source, policy.labels, lambda c: spread(c, _served(policy, source, c)))

    def draw(
        self, rows: Any, *, available: str | None = None, slots: int | None = None, rng: Any = None
    ) -> pd.DataFrame:
        """Choose an action or a ranking for each new context, and give what to log with it.

        Args:
            rows: A DataFrame with a row for each request, or one request as a dict.
            available: As for `predict`.
            slots: To serve a ranking, the number of items to show.
            rng: A NumPy generator or a seed.

        Returns:
            A row for each request, with its `action` and `propensity`. With `slots`, a row for each
            request and item on offer, under the request's index: the `action`, its `slot` (from 1,
            and empty if it isn't shown) and the `score` that it was ranked by. The shown items come
            first, in order. Log all of these rows, and read them with `rank="slot"`.

        Raises:
            InputError: As for `predict`, or `rows` is a log, or `slots` is below 1.

        >>> import ope
        >>> ope.Fixed({"hat": 0.25, "coat": 0.75}).draw({}, rng=0)
          action  propensity
        0   coat        0.75
        >>> request = {"items": ["hat", "bag", "coat"], "score": [0.2, 0.9, 1.3]}
        >>> ope.Greedy("score").draw(request, available="items", slots=2)
          action  slot  score
        0   coat     1    1.3
        0    bag     2    0.9
        0    hat  <NA>    0.2
        """
        import pandas as pd

        policy, contexts = self._over(rows, self.roles, available)
        if isinstance(contexts, Log):
            raise InputError("A log's actions are drawn already. Give a DataFrame or a dict.")
        rng, parts = np.random.default_rng(rng), []
        # Only what is on offer can be drawn, so the rest of a catalogue needs no columns.
        for chunk in contexts.chunks(() if AVAILABLE in contexts.columns else policy.labels):
            table = np.broadcast_to(_served(policy, contexts, chunk), chunk.shape)
            part = _one_action(table, rng) if slots is None else _ranking(policy, chunk, slots, rng)
            row, column = part.pop("row"), part.pop("column")
            places = np.broadcast_to(chunk.places, chunk.shape)[row, column]
            parts.append({"row": chunk[ROW][row], "action": places, **part})
        drawn: dict[str, Any] = {key: np.concatenate([p[key] for p in parts]) for key in parts[0]}
        drawn["action"] = as_actions(chunk.labels).array.take(drawn["action"])
        if slots is not None:
            drawn["slot"] = pd.arrays.IntegerArray(drawn["slot"], drawn["slot"] > slots)
        row, index = drawn.pop("row"), contexts.schema.index
        return pd.DataFrame(drawn, index=row if index is None else index[row], copy=False)


def _one_action(table: Array, rng: Generator) -> dict[str, Array]:
    """The row and column of each drawn action, and its propensity."""
    row, steps = np.arange(len(table)), table.cumsum(axis=1)
    column = (steps <= rng.random((len(table), 1)) * steps[:, -1:]).sum(axis=1)
    return {"row": row, "column": column, "propensity": table[row, column] / steps[:, -1]}


def _ranking(policy: Policy, chunk: Chunk, slots: int, rng: Generator) -> dict[str, Array]:
    """The row and column of each offer, with its score and slot. Unshown ones come last."""
    check_between("slots", slots, 1, 1e6)
    slate = policy.draw_slate(chunk, min(int(slots), chunk.width), rng)
    row, place = np.nonzero(slate >= 0)
    slot = np.full(chunk.shape, int(slots) + 1)
    slot[row, slate[row, place]] = place + 1
    offers = np.nonzero(np.broadcast_to(chunk.available, chunk.shape))
    row, column = np.array(offers)[:, np.lexsort([slot[offers], offers[0]])]
    score = policy.ranking_scores(chunk)[row, column]
    return {"row": row, "column": column, "slot": slot[row, column], "score": score}


class BoundPolicy(Policy):
    """A policy that needs no more columns than it has asked for, and follows any chunk."""

    def bind(self, source: Source) -> Policy:
        return self


class _ByLabel(Policy):
    """A policy that knows only rows x labels, on a log whose chunks may be rows x offers."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.labels, self.seen = policy, policy.labels, policy.seen

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.from_labels(self.policy.on)


def check_available(schema: Schema, chunk: Chunk, probabilities: Array, name: str = "") -> None:
    """Refuse a policy that takes an action which its row didn't offer."""
    if AVAILABLE in chunk.frame:
        bad = chunk.expect(probabilities, chunk.available) < 1 - TOLERANCE
        what = f"Policy {name!r}" if name else "The policy"
        chunk.refuse(schema, bad, f"{what} takes an action that isn't available")


def _served(policy: Policy, source: Source, chunk: Chunk) -> Array:
    """The policy's probabilities. Serving refuses what `certify` would."""
    if not chunk.labels:
        raise InputError(NO_ACTIONS)
    if isinstance(source, Contexts):
        check_available(source.schema, chunk, policy.on(chunk))
    return policy.on(chunk)
