"""Policies: the probability of every action in each row's context."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ope.core import Array
from ope.core.policies import softmax
from ope.data.chunk import Chunk
from ope.data.labels import label
from ope.data.matrices import as_table
from ope.errors import InputError, check_between

if TYPE_CHECKING:
    import pandas as pd

    from ope.data.log import Log
    from ope.models.leaks import Fingerprint
    from ope.models.reward import RewardModel

TOLERANCE = 1e-3  # how far rounded probabilities may sum from 1


class Policy:
    """A rule for choosing actions. A subclass need only write `probabilities`."""

    labels: tuple[str, ...] = ()  # actions that it may take, besides the log's
    seen: tuple[Fingerprint, ...] = ()  # the rows that it was fitted on
    whole = True  # False if only its probability of the logged action is known

    def probabilities(self, chunk: Chunk) -> Array:
        """Rows x actions in the chunk's order of labels, or one row that stands for all."""
        raise NotImplementedError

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

    def predict(self, rows: Log | pd.DataFrame) -> pd.DataFrame:
        """The probability of every action in each row of a log, or of a frame of new contexts."""
        return as_table(rows, self.labels, self.on)


class Uniform(Policy):
    """Every available action is equally likely.

    >>> import ope
    >>> ope.Uniform().predict(ope.Simulator(actions=4).log(100)).iloc[0].tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    def probabilities(self, chunk: Chunk) -> Array:
        return np.asarray(chunk.available / chunk.available.sum(axis=1, keepdims=True))


class Fixed(Policy):
    """The same probabilities in every context.

    >>> Fixed({"red": 0.9, "blue": 0.1}).labels
    ('red', 'blue')
    """

    def __init__(self, probabilities: Mapping[Any, float]) -> None:
        self.labels = tuple(map(label, probabilities.keys()))
        self.row = np.array([[p for _, p in probabilities.items()]], dtype=float)
        if not (self.row.min(initial=0) >= 0 and abs(self.row.sum() - 1) <= TOLERANCE):
            raise InputError("A policy's probabilities must be at least 0 and sum to 1.")

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.align(self.row, self.labels)


class _FromModel(Policy):
    """A policy that chooses by predicted reward, among the actions that the model knows."""

    def __init__(self, model: RewardModel) -> None:
        if not hasattr(model, "rewards"):
            raise InputError("This policy needs a reward model from `ope.fit_reward_model`.")
        self.model, self.labels, self.seen = model, model.labels, model.seen

    def choices(self, chunk: Chunk) -> tuple[Array, Array]:
        """Which actions are open, and their predicted rewards (minus infinity for the rest)."""
        allowed = chunk.offered(self.labels)
        rewards = self.model.rewards(chunk)
        return allowed, rewards if allowed.all() else np.where(allowed, rewards, -np.inf)


class Greedy(_FromModel):
    """Take the action with the highest predicted reward, or a random one with chance `epsilon`.

    >>> import ope
    >>> log = ope.Simulator(actions=2).log(500)
    >>> sorted(ope.Greedy(ope.fit_reward_model(log), epsilon=0.5).predict(log).iloc[0])
    [0.25, 0.75]
    """

    def __init__(self, model: RewardModel, *, epsilon: float = 0.0) -> None:
        check_between("epsilon", epsilon, 0, 1)
        super().__init__(model)
        self.epsilon = epsilon

    def probabilities(self, chunk: Chunk) -> Array:
        allowed, rewards = self.choices(chunk)
        result = np.empty(rewards.shape)
        result[:] = allowed * (self.epsilon / allowed.sum(axis=1, keepdims=True))
        best = chunk.once((self.model, "best"), lambda _: rewards.argmax(axis=1))
        result[np.arange(len(result)), best] += 1 - self.epsilon
        return result


class Softmax(_FromModel):
    """Choose in proportion to exp(predicted reward / temperature).

    >>> import ope
    >>> log = ope.Simulator().log(500)
    >>> policy = ope.Softmax(ope.fit_reward_model(log), temperature=0.05)
    >>> bool(policy.predict(log).sum(axis=1).round(9).eq(1).all())
    True
    """

    def __init__(self, model: RewardModel, *, temperature: float) -> None:
        check_between("temperature", temperature, 0, np.inf, ends=False)
        super().__init__(model)
        self.temperature = temperature

    def probabilities(self, chunk: Chunk) -> Array:
        return softmax(self.choices(chunk)[1] / self.temperature)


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
        self.labels = baseline.labels + candidate.labels
        self.seen = baseline.seen + candidate.seen
        self.whole = baseline.whole and candidate.whole

    def probabilities(self, chunk: Chunk) -> Array:
        return self._mix(lambda policy: policy.on(chunk))

    def logged(self, chunk: Chunk) -> Array:
        return self._mix(lambda policy: policy.logged(chunk))

    def expect(self, chunk: Chunk, model: RewardModel) -> Array:
        return self._mix(lambda policy: policy.expect(chunk, model))

    def _mix(self, of: Callable[[Policy], Array]) -> Array:
        return (1 - self.alpha) * of(self.baseline) + self.alpha * of(self.candidate)


def improper(table: Array) -> Array:
    """Which rows aren't probabilities that sum to 1. A missing value makes a row so."""
    return np.asarray(~((table.min(axis=1) >= 0) & (abs(table.sum(axis=1) - 1) <= TOLERANCE)))
