"""The policies that come with the package."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from ope.core import Array
from ope.core.policies import (
    epsilon_greedy,
    greedy_marginals,
    greedy_ranking,
    mix,
    softmax,
    uniform,
)
from ope.core.scores import importance_weight
from ope.data.chunk import Chunk
from ope.data.labels import label
from ope.data.rounding import improper, unrounded_rows
from ope.data.schema import AVAILABLE
from ope.errors import InputError, check_between
from ope.models.base import RewardModel, Source
from ope.policies.base import NO_ACTIONS, BoundPolicy, Policy
from ope.policies.patterns import ColumnScores

Scoring = RewardModel | str | Mapping[str, float]


class Uniform(Policy):
    """Every available action is equally likely.

    >>> import ope
    >>> ope.Uniform().predict(ope.Simulator(actions=4).log(100)).iloc[0].tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    makes_tables = False

    def probabilities(self, chunk: Chunk) -> Array:
        return uniform(chunk.available)

    def bind(self, source: Source) -> Policy:
        if not (source.labels or AVAILABLE in source.columns):
            raise InputError(NO_ACTIONS)
        return self


class Fixed(BoundPolicy):
    """The same probabilities in every context.

    Args:
        probabilities: Each action's probability, by its label.

    Raises:
        InputError: They aren't all at least 0, or don't sum to 1.

    >>> import ope
    >>> ope.Fixed({"red": 0.9, "blue": 0.1}).labels
    ('red', 'blue')
    """

    makes_tables = False

    def __init__(self, probabilities: Mapping[Any, float]) -> None:
        self.labels = tuple(map(label, probabilities.keys()))
        given = [np.nan if isinstance(p, str) else p for _, p in probabilities.items()]
        row = np.array([given], dtype=float)
        if improper(row).any():
            raise InputError("Each action needs a number of 0 or more, and they must sum to 1.")
        self.row = unrounded_rows(row)

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.align(self.row, self.labels)


class _FromScores(Policy):
    """A policy that chooses by a model's predicted rewards, or by a column of scores."""

    def __init__(self, model: Scoring, lower_is_better: bool | None) -> None:
        model = ColumnScores(model) if isinstance(model, str | Mapping) else model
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

    def ranking_scores(self, chunk: Chunk) -> Array:
        return np.broadcast_to(chunk.once((self, "scores"), self.choices)[1], chunk.shape)


class Greedy(_FromScores):
    """Take the action with the best score, or a random one with chance `epsilon`.

    Args:
        model: A reward model, or the name of a column of scores: a list in the order of the items
            on offer, or a pattern such as "score_*" with a column for each action. A dict of such
            names and their coefficients blends them: {"old": 0.5, "new": 0.5}.
        epsilon: The share of traffic that is spread evenly over the actions on offer. In a
            ranking, each slot has this chance of a random item among those left.
        lower_is_better: Prefer low scores. A model that was fitted on costs does so unasked.

    Raises:
        InputError: `model` is none of these, or `epsilon` isn't from 0 to 1.

    As a ranker, it sorts by the score. Of equal scores, the label that sorts first comes first.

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
        self, model: Scoring, *, epsilon: float = 0.0, lower_is_better: bool | None = None
    ) -> None:
        check_between("epsilon", epsilon, 0, 1)
        super().__init__(model, lower_is_better)
        self.epsilon = epsilon

    def probabilities(self, chunk: Chunk) -> Array:
        allowed, scores = self.choices(chunk)
        best = chunk.once((self.model, self.lower_is_better, "best"), lambda c: c.best(scores))
        return epsilon_greedy(best, allowed, self.epsilon)

    def slate_probabilities(self, chunk: Chunk, slate: Array) -> Array:
        places, offers, possible = self._places(chunk, slate)
        return np.where(slate < 0, 1, greedy_ranking(places, offers, self.epsilon) * possible)

    def slate_marginals(self, chunk: Chunk, slate: Array) -> Array:
        places, offers, possible = self._places(chunk, slate)
        return np.asarray(greedy_marginals(places, offers, self.epsilon) * possible[:, :, None])

    def draw_slate(self, chunk: Chunk, slots: int, rng: np.random.Generator | None) -> Array:
        """With no `rng`, it is the sorted order."""
        allowed, rows = chunk.once((self, "scores"), self.choices)[0], np.arange(len(chunk))
        scores, slate = np.where(allowed, self.ranking_scores(chunk).clip(-1e300), -np.inf), []
        for _ in range(slots):
            best = chunk.best(scores)
            if rng is not None and self.epsilon:
                any_left = (rng.random(scores.shape) * (scores > -np.inf)).argmax(axis=1)
                best = np.where(rng.random(len(chunk)) < self.epsilon, any_left, best)
            slate.append(np.where(scores[rows, best] > -np.inf, best, -1))
            scores[rows, best] = -np.inf
        return np.stack(slate, axis=1)

    def _places(self, chunk: Chunk, slate: Array) -> tuple[Array, Array, Array]:
        """Shown items' places in the sorted order, the number of choices, and which are choices."""
        slots, (allowed, _) = slate.shape[1], chunk.once((self, "scores"), self.choices)
        top = chunk.once((self, "top", slots), lambda _: self.draw_slate(chunk, slots, None))
        allowed = np.broadcast_to(allowed, chunk.shape)
        same = slate[:, :, None] == top[:, None]
        places = np.where(same.any(axis=2), same.argmax(axis=2), slots)
        return places, allowed.sum(axis=1), np.take_along_axis(allowed, slate, axis=1)


class Softmax(_FromScores):
    """Choose in proportion to exp(score / temperature).

    As a ranker, it does so slot by slot among the items that are left: the Plackett-Luce model.

    Args:
        model: A reward model, a column of scores or a blend of columns, as for `Greedy`.
        temperature: The lower it is, the more closely the choices follow the scores.
        lower_is_better: As for `Greedy`.

    Raises:
        InputError: `model` is none of these, or `temperature` isn't above 0.

    >>> import ope
    >>> log = ope.Simulator().log(500)
    >>> policy = ope.Softmax(ope.fit_reward_model(log), temperature=0.05)
    >>> bool(policy.predict(log).sum(axis=1).round(9).eq(1).all())
    True
    """

    def __init__(
        self, model: Scoring, *, temperature: float, lower_is_better: bool | None = None
    ) -> None:
        check_between("temperature", temperature, 0, np.inf, ends=False)
        super().__init__(model, lower_is_better)
        self.temperature = temperature

    def probabilities(self, chunk: Chunk) -> Array:
        return softmax(self.choices(chunk)[1], self.temperature)

    def _log_rates(self, chunk: Chunk) -> Array:
        return chunk.once((self, "rates"), lambda c: self.ranking_scores(c) / self.temperature)


class Mixture(Policy):
    """Give a share `alpha` of the traffic to the candidate, and the rest to the baseline.

    Args:
        baseline: The policy that keeps the rest. In a ranking, one policy fills all the slots.
        candidate: The new policy.
        alpha: Its share.

    Raises:
        InputError: One of the two isn't a `Policy`, or `alpha` isn't from 0 to 1.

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
        self.labels = candidate.labels
        if baseline.labels not in ((), candidate.labels):  # a large catalogue is slow to go through
            self.labels = tuple(dict.fromkeys(baseline.labels + candidate.labels))
        self.seen = baseline.seen + candidate.seen
        self.roles = {**baseline.roles, **candidate.roles}
        self.whole = baseline.whole and candidate.whole
        self.makes_tables = baseline.makes_tables or candidate.makes_tables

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

    def ranking_scores(self, chunk: Chunk) -> Array:
        return np.full(chunk.shape, np.nan)  # no one score gives its rankings

    def slate_probabilities(self, chunk: Chunk, slate: Array) -> Array:
        old, new = (p.slate_probabilities(chunk, slate) for p in (self.baseline, self.candidate))
        prefix = mix(old.cumprod(axis=1), new.cumprod(axis=1), self.alpha)
        return importance_weight(prefix, np.hstack([np.ones((len(slate), 1)), prefix[:, :-1]]))

    def slate_marginals(self, chunk: Chunk, slate: Array) -> Array:
        old, new = (p.slate_marginals(chunk, slate) for p in (self.baseline, self.candidate))
        return mix(old, new, self.alpha)

    def draw_slate(self, chunk: Chunk, slots: int, rng: np.random.Generator) -> Array:
        old, new = (p.draw_slate(chunk, slots, rng) for p in (self.baseline, self.candidate))
        return np.where(rng.random((len(chunk), 1)) < self.alpha, new, old)
