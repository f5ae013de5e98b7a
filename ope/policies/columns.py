"""Candidates in the log's own columns: chosen actions, or probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import as_labels
from ope.data.log import Log
from ope.data.rounding import improper, rounding, unrounded_rows
from ope.data.schema import ACTION, AVAILABLE, CHOSEN, LOGGING, PROPENSITY, REWARD, ROW
from ope.data.values import yes_no
from ope.errors import InputError, Option, listing
from ope.policies.base import TOLERANCE, BoundPolicy, Policy
from ope.policies.builtin import Fixed, Uniform
from ope.policies.patterns import PerAction, is_pattern


@dataclass(frozen=True)
class Probability:
    """A column that holds the candidate's probability of each logged action.

    A bare column name will do, unless its values could also be actions.

    Args:
        column: The column's name.

    >>> import ope
    >>> ope.Probability("new_p").column
    'new_p'
    """

    column: str


@dataclass(frozen=True)
class Chooses:
    """A column that holds the action that the candidate would take in each row.

    A bare column name will do, unless its values could also be probabilities.

    Args:
        column: The column's name.

    >>> import ope
    >>> ope.Chooses("new_item").column
    'new_item'
    """

    column: str


class PerRow(BoundPolicy):
    """A policy given as one value a row: a column of the log, or a series lined up with it."""

    makes_tables = False

    def __init__(self, values: pl.Expr, labels: tuple[str, ...] | None = None) -> None:
        self.values, self.labels, self.whole = values, labels or (), labels is not None

    def probabilities(self, chunk: Chunk) -> Array:
        if not self.whole:
            raise InputError(
                "A column of probabilities says nothing about the actions that weren't logged, "
                "which a reward model needs. Use IPS or SNIPS, or give every action's probability."
            )
        return np.asarray(self._chosen(chunk)[:, None] == chunk.places, dtype=float)

    def logged(self, chunk: Chunk) -> Array:
        if self.whole:
            return np.asarray(self._chosen(chunk) == chunk.action, dtype=float)
        return chunk.frame.select(self.values.cast(pl.Float64)).to_series().to_numpy()

    def beside(self, chunk: Chunk, table: Array) -> tuple[Array, Array]:
        if AVAILABLE in chunk.frame:
            return super().beside(chunk, table)
        chosen = self._chosen(chunk)[:, None]
        return np.ones(chosen.shape), np.take_along_axis(table, chosen, axis=1)

    def _chosen(self, chunk: Chunk) -> Array:
        return chunk.codes(chunk.frame.select(self.values).to_series())


class Distribution(PerAction, BoundPolicy):
    """A policy given in full: a list of probabilities in each row, or a column for each action."""

    def probabilities(self, chunk: Chunk) -> Array:
        table = self.table(chunk)
        self.refuse(chunk, improper(table), "must hold numbers from 0 to 1 that sum to 1")
        return self.aligned(chunk, unrounded_rows(table))


def from_values(log: Log, values: pl.Series, what: str) -> Policy:
    """The policy in a series with a value for each row of the log."""
    rows = pl.Series(log.row_numbers())
    return _per_row(log, pl.lit(values).gather(pl.lit(rows).search_sorted(pl.col(ROW))), what, None)


def from_column(log: Log, candidate: str | Probability | Chooses) -> Policy:
    """The policy in a column of the log, or in the columns that match a pattern."""
    name = candidate if isinstance(candidate, str) else candidate.column
    if isinstance(candidate, str) and is_pattern(log, name):
        policy = Distribution(log, name)
        if shared := [column for column in policy.columns if column in log.context]:
            raise InputError(f"{listing(shared, 8)} can't be both context and a policy.")
        return policy
    column, what = log.column(name), f"Column {name!r}"
    if column == PROPENSITY and LOGGING in log.columns:
        return Distribution(log, LOGGING)
    if column in (REWARD, ACTION) or column in log.context:
        role = "part of the context" if column in log.context else "the logged outcome"
        raise InputError(f"{what} is {role}, so it can't also be a policy.")
    if log.dtype(column).is_nested():
        return Distribution(log, name)
    declared = None if isinstance(candidate, str) else type(candidate)
    return _per_row(log, pl.col(column), what, Probability if column == PROPENSITY else declared)


def _per_row(log: Log, values: pl.Expr, what: str, kind: type | None) -> Policy:
    given = values.alias("value")
    if log.dtype(values) in (pl.Boolean, pl.Categorical, pl.Enum, pl.String):
        words = {*_labels_in(log, values.head(1000).drop_nulls())}
        values = values if log.dtype(values) == pl.Boolean else values.cast(pl.String)
        if kind is not Chooses and words.isdisjoint(log.labels):  # yes and no are 1 and 0
            values = yes_no(values.cast(pl.String))
    numbers = values.cast(pl.Float64, strict=False)
    most = 1.0 if log.labels else np.finfo(float).max  # continuous actions have densities
    in_range = numbers.is_between(0, most).fill_null(False)
    chooses = (kind or _kind(log, values, in_range, what)) is Chooses
    bad = log.frame.filter(values.is_null() if chooses else ~in_range)
    row, value, count = bad.select(pl.col(ROW).first(), given.first(), n=pl.len()).collect().row(0)
    if count:
        stray = f"holds {value!r}, not a probability from 0 to 1,"
        fault = "needs a value in every row, but is empty" if value is None else stray
        raise InputError(f"{what} {fault} in {log.schema.row_name(row)} (bad rows: {count:,}).")
    if chooses:
        return PerRow(values, _labels_in(log, values))
    if CHOSEN in log.columns and _is_even(log, numbers):
        return Uniform()  # a long log stores a number that all offers share only once
    # Where every action of the logger's shows, any shortfall must be on actions that it lacks.
    shown = log.fixed_logger is not None and len(log.taken()) == np.count_nonzero(log.fixed_logger)
    table = log.fixed_table(values, short=shown) if log.labels else None
    if table is None:
        return PerRow(values)
    rest = {"(never logged)": 1 - table.sum()} if table.sum() < 1 - TOLERANCE else {}
    return Fixed(dict(zip(log.labels, table, strict=True)) | rest)


def _labels_in(log: Log, values: pl.Expr) -> tuple[str, ...]:
    return tuple(as_labels(log.select(values.unique()).to_series()).sort())


def _is_even(log: Log, chances: pl.Expr) -> bool:
    """Whether each row's probability is 1 over its number of offers."""
    gap = log.select((chances - 1 / pl.col(AVAILABLE).list.len()).abs().max()).item()
    return bool(gap <= 1e-5 + rounding(log.select(chances.head(1000)).to_series().to_numpy()))


def _kind(log: Log, values: pl.Expr, in_range: pl.Expr, what: str) -> type:
    """Whether a column holds probabilities or actions."""
    if not log.labels:
        return Probability
    sample = log.frame.select(values).gather_every(1 + len(log) // 1000).collect().to_series()
    like_actions = as_labels(sample).is_in(log.labels).sum() > len(sample) / 2
    numbers = sample.cast(pl.Float64, strict=False)
    like_probabilities = numbers.is_between(0, 1).sum() > len(sample) / 2
    if not (like_actions and like_probabilities):
        return Probability if like_probabilities else Chooses
    all_actions = {*_labels_in(log, values.drop_nulls())} <= {*log.labels}
    if all_actions != log.select((in_range | values.is_null()).all()).item():
        return Chooses if all_actions else Probability
    # Either reading is possible, as with 0s and 1s. The right one has weights that average 1.
    value = values.cast(pl.Float64, strict=False)
    action = pl.col(ACTION).cast(pl.String).cast(pl.Float64, strict=False)
    readings = {"p": value, "a": (value == action).fill_null(False)}
    weights = log.frame.select(**{k: v / pl.col(PROPENSITY) for k, v in readings.items()})
    mean, spread = (found.collect().to_numpy()[0] for found in (weights.mean(), weights.std(0)))
    noise = spread / np.sqrt(len(log))
    as_probability, as_action = abs(mean - 1) <= 4 * noise + 1e-9
    if as_probability != as_action:
        return Probability if as_probability else Chooses
    if as_probability and len(log.labels) > 2 and noise[0] < 0.15:
        return Probability  # as actions, it would have to take action 1 just as often as the logger
    raise InputError(
        f"{what} could hold actions or probabilities. Say which: "
        f"{Option('chooses', blank='COLUMN', python='ope.Chooses(column)')} or "
        f"{Option('probability', blank='COLUMN', python='ope.Probability(column)')}."
    )
