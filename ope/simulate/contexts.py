"""A simulated world whose policy values are known exactly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import ACTION, PROPENSITY, REWARD, ROW, USER, Schema
from ope.errors import InputError, check_between
from ope.models.reward import RewardModel
from ope.policies.builtin import Policy, Uniform
from ope.policies.candidates import as_policy


class Simulator:
    """A finite set of equally likely contexts, each with a click rate for every action.

    A rate's log-odds are those of `rate`, plus an action effect of size `spread`, plus terms of
    size `signal` that are linear in the context and differ by action.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.3])
    >>> round(world.value(ope.Uniform()), 9), len(world.log(100, seed=1))
    (0.2, 100)
    """

    def __init__(
        self,
        actions: int = 5,
        *,
        features: int = 3,
        contexts: int = 200,
        rate: float = 0.1,
        spread: float = 0.3,
        signal: float = 0.5,
        seed: int = 0,
    ) -> None:
        check_between("rate", rate, 0, 1, ends=False)
        check_between("actions", actions, 1, np.inf)
        check_between("contexts", contexts, 1, np.inf)
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(contexts, features))
        slopes = rng.normal(size=(features, actions)) * signal / np.sqrt(max(features, 1))
        logits = np.log(rate / (1 - rate)) + spread * rng.normal(size=actions) + x @ slopes
        self.rates: Array = 1 / (1 + np.exp(-logits))  # contexts x actions
        columns = {f"x{j}": x[:, j] for j in range(features)}
        self.contexts = pl.DataFrame({"context_id": np.arange(contexts), **columns})

    @classmethod
    def from_rates(cls, rates: Sequence[Any] | Array) -> Simulator:
        """A world with these click rates: one for each action, or a row for each context."""
        world = cls.__new__(cls)
        world.rates = np.atleast_2d(np.asarray(rates, dtype=float))
        if world.rates.ndim > 2 or not (world.rates.size and (abs(world.rates - 0.5) <= 0.5).all()):
            raise InputError("Click rates must be a row or a table of numbers from 0 to 1.")
        ids = pl.DataFrame({"context_id": np.arange(len(world.rates))})
        world.contexts = ids.with_columns(segment=pl.col("context_id").cast(pl.String))
        return world

    @property
    def model(self) -> RewardModel:
        """The true click rates, as a reward model."""
        return _Truth(self.rates)

    def policy(self, probabilities: Any) -> Policy:
        """A policy for this world's logs, from a row of probabilities or one for each context."""
        return _Lookup(self.probabilities(probabilities))

    def probabilities(self, policy: Any) -> Array:
        """A policy's probabilities in every context. An array has one row, or one a context."""
        if isinstance(policy, _Lookup) and policy.table.shape == self.rates.shape:
            return policy.table
        if isinstance(policy, Sequence | np.ndarray) and np.shape(policy) == self.rates.shape[1:]:
            policy = np.broadcast_to(policy, self.rates.shape)
        places = np.arange(len(self.rates))
        log = self._log(places, {ACTION: ["0"] * len(places), REWARD: 0.0, PROPENSITY: 1.0})
        table = as_policy(log, policy).predict(log).to_numpy()
        if table.shape != self.rates.shape:
            raise InputError("The policy takes actions that this world doesn't have.")
        return table

    def value(self, policy: Any) -> float:
        """The policy's exact click rate."""
        return float(np.vecdot(self.probabilities(policy), self.rates).mean())

    def log(self, rows: int, logger: Any = None, *, users: int | None = None, seed: Any = 0) -> Log:
        """Log a policy (uniform by default). Each of `users` keeps one context throughout."""
        check_between("rows", rows, 1, np.inf)
        check_between("users", 1 if users is None else users, 1, np.inf)
        rng = np.random.default_rng(seed)
        logger = Uniform() if logger is None else logger
        table = self.probabilities(logger)
        place, columns = rng.integers(len(table), size=users or rows), {}
        if users:
            user = rng.integers(users, size=rows)
            place, columns = place[user], {USER: pl.Series(user).cast(pl.String)}
        action = draw_actions(table, place, rng)
        reward = (rng.random(rows) < self.rates[place, action]).astype(float)
        labels = pl.Series(map(str, range(table.shape[1])), dtype=pl.Categorical)
        outcomes = {ACTION: labels[action], REWARD: reward, PROPENSITY: table[place, action]}
        log = self._log(place, outcomes | columns)
        return replace(log, logger=logger if isinstance(logger, Policy) else None)

    def _log(self, places: Array, columns: dict[str, Any]) -> Log:
        frame = pl.DataFrame({ROW: np.arange(len(places)), **columns}).hstack(self.contexts[places])
        context = tuple(self.contexts.columns[1:])
        schema = Schema(tuple(frame.columns), context, source="the simulated log")
        return Log.of(frame.lazy(), schema, range(self.rates.shape[1]))


def draw_actions(table: Array, rows: Array, rng: np.random.Generator) -> Array:
    """An action from each of these rows of a table of probabilities.

    One search draws them all: row i's cumulative probabilities run from i to i + 1.
    """
    steps = table.cumsum(axis=1)
    steps = steps / steps[:, -1:] + np.arange(len(table))[:, None]
    return steps.ravel().searchsorted(rows + rng.random(len(rows)), "right") % table.shape[1]


class _Truth(RewardModel):
    def __init__(self, rates: Array) -> None:
        self.rates, self.labels = rates, tuple(map(str, range(rates.shape[1])))

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.align(self.rates[chunk["context_id"]], self.labels)


class _Lookup(Policy):
    def __init__(self, table: Array) -> None:
        self.table, self.labels = table, tuple(map(str, range(table.shape[1])))

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.align(self.table[chunk["context_id"]], self.labels)
