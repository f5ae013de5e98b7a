"""The policies that come with the package."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.policies import epsilon_greedy, mix, softmax, uniform
from ope.data.chunk import Chunk
from ope.data.labels import label
from ope.data.roles import AVAILABLE
from ope.data.rounding import improper, unrounded_rows
from ope.errors import InputError, Option, check_between
from ope.models.base import RewardModel, Source
from ope.policies.base import Bound, Policy
from ope.policies.patterns import ColumnScores


class Uniform(Policy):
    """Every available action is equally likely.

    >>> import ope
    >>> ope.Uniform().predict(ope.Simulator(actions=4).log(100)).iloc[0].tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    def probabilities(self, chunk: Chunk) -> Array:
        return uniform(chunk.available)

    def bind(self, source: Source) -> Policy:
        if not (source.labels or AVAILABLE in source.columns):
            raise InputError(
                "The uniform policy needs to know the actions. Name the column that lists them: ",
                Option("available", blank="COLUMN"),
                ".",
            )
        return self


class Fixed(Bound):
    """The same probabilities in every context.

    >>> import ope
    >>> ope.Fixed({"red": 0.9, "blue": 0.1}).labels
    ('red', 'blue')
    """

    def __init__(self, probabilities: Mapping[Any, float]) -> None:
        self.labels = tuple(map(label, probabilities.keys()))
        row = np.array([[p for _, p in probabilities.items()]], dtype=float)
        if improper(row).any():
            raise InputError("A policy's probabilities must be at least 0 and sum to 1.")
        self.row = unrounded_rows(row)

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.align(self.row, self.labels)


class _FromScores(Policy):
    """A policy that chooses by a model's predicted rewards, or by a column of scores."""

    def __init__(self, model: RewardModel | str, lower_is_better: bool | None) -> None:
        model = ColumnScores(model) if isinstance(model, str) else model
        if not isinstance(model, RewardModel):
            raise InputError(
                "This policy needs a reward model from `ope.fit_reward_model`, or the name of a "
                "column of scores."
            )
        self.model, self.labels = model, model.labels
        self.seen, self.roles = model.seen, model.roles
        self.lower_is_better = model.lower_is_better if lower_is_better is None else lower_is_better

    def bind(self, source: Source) -> Policy:
        model = self.model.bind(source)
        if model is self.model:  # staying the same object lets mixtures share its work
            return self
        bound = copy(self)
        bound.model, bound.labels = model, model.labels
        return bound

    def choices(self, chunk: Chunk) -> tuple[Array, Array]:
        """Which actions are open, and scores that are higher for better (-∞ for the rest)."""
        any_offer = self.model.knows_new_items and AVAILABLE in chunk.frame
        allowed, scores = chunk.offered(() if any_offer else self.labels), self.model.rewards(chunk)
        if self.lower_is_better:
            scores = -scores
        return allowed, scores if allowed.all() else np.where(allowed, scores, -np.inf)


class Greedy(_FromScores):
    """Take the action with the best score, or a random one with chance `epsilon`.

    Args:
        model: A reward model, or the name of a column of scores: a list in the order of the items
            on offer, or a pattern such as "score_*" with a column for each action.
        epsilon: The share of traffic that is spread evenly over the actions on offer.
        lower_is_better: Prefer low scores. A model that was fitted on costs does so unasked.

    Of actions with equal scores, it takes the one whose label sorts first.

    >>> import ope
    >>> log = ope.Simulator(actions=2).log(500)
    >>> sorted(ope.Greedy(ope.fit_reward_model(log), epsilon=0.5).predict(log).iloc[0])
    [0.25, 0.75]
    >>> request = {"items": ["hat", "coat"], "score": [0.2, 1.3]}
    >>> ope.Greedy("score", epsilon=0.5).predict(request, available="items")
       coat   hat
    0  0.75  0.25
    """

    def __init__(
        self, model: RewardModel | str, *, epsilon: float = 0.0, lower_is_better: bool | None = None
    ) -> None:
        check_between("epsilon", epsilon, 0, 1)
        super().__init__(model, lower_is_better)
        self.epsilon = epsilon

    def probabilities(self, chunk: Chunk) -> Array:
        allowed, scores = self.choices(chunk)
        best = chunk.once((self.model, self.lower_is_better, "best"), lambda c: c.best(scores))
        return epsilon_greedy(best, allowed, self.epsilon)


class Softmax(_FromScores):
    """Choose in proportion to exp(score / temperature). The other arguments are `Greedy`'s.

    >>> import ope
    >>> log = ope.Simulator().log(500)
    >>> policy = ope.Softmax(ope.fit_reward_model(log), temperature=0.05)
    >>> bool(policy.predict(log).sum(axis=1).round(9).eq(1).all())
    True
    """

    def __init__(
        self, model: RewardModel | str, *, temperature: float, lower_is_better: bool | None = None
    ) -> None:
        check_between("temperature", temperature, 0, np.inf, ends=False)
        super().__init__(model, lower_is_better)
        self.temperature = temperature

    def probabilities(self, chunk: Chunk) -> Array:
        return softmax(self.choices(chunk)[1], self.temperature)


class Mixture(Policy):
    """Give a share `alpha` of the traffic to the candidate, and the rest to the baseline.

    >>> import ope
    >>> mixture = ope.Mixture(ope.Uniform(), ope.Fixed({0: 1}), alpha=0.5)
    >>> mixture.predict(ope.Simulator(actions=2).log(100)).iloc[0].tolist()
    [0.75, 0.25]
    """

    def __init__(self, baseline: Policy, candidate: Policy, *, alpha: float) -> None:
        check_between("alpha", alpha, 0, 1)
        if not (isinstance(baseline, Policy) and isinstance(candidate, Policy)):
            raise InputError("A mixture is made of two policy objects, such as `ope.Uniform()`.")
        self.baseline, self.candidate, self.alpha = baseline, candidate, alpha
        same = baseline.labels == candidate.labels or not baseline.labels
        self.labels = (
            candidate.labels if same else tuple(dict.fromkeys(baseline.labels + candidate.labels))
        )
        self.seen = baseline.seen + candidate.seen
        self.roles = {**baseline.roles, **candidate.roles}
        self.whole = baseline.whole and candidate.whole

    def bind(self, source: Source) -> Policy:
        baseline, candidate = self.baseline.bind(source), self.candidate.bind(source)
        if baseline is self.baseline and candidate is self.candidate:
            return self
        return Mixture(baseline, candidate, alpha=self.alpha)

    def probabilities(self, chunk: Chunk) -> Array:
        return mix(self.baseline.on(chunk), self.candidate.on(chunk), self.alpha)

    def logged(self, chunk: Chunk) -> Array:
        return mix(self.baseline.logged(chunk), self.candidate.logged(chunk), self.alpha)

    def expect(self, chunk: Chunk, model: RewardModel) -> Array:
        values = self.baseline.expect(chunk, model), self.candidate.expect(chunk, model)
        return mix(*values, self.alpha)
