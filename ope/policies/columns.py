"""Candidates in the log's own columns: chosen actions, or probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import as_labels
from ope.data.log import Log
from ope.data.roles import ACTION, AVAILABLE, CHOSEN, LOGGING, PROPENSITY, REWARD, ROW
from ope.data.rounding import improper, rounding, unrounded_rows
from ope.errors import InputError, Option, listing
from ope.policies.base import TOLERANCE, Bound, Policy
from ope.policies.builtin import Fixed, Uniform
from ope.policies.patterns import PerAction, is_pattern


@dataclass(frozen=True)
class Probability:
    """A column that holds the candidate's probability of each logged action.

    A bare column name will do, unless its values could also be actions.

    >>> import ope
    >>> ope.Probability("new_p").column
    'new_p'
    """

    column: str


@dataclass(frozen=True)
class Chooses:
    """A column that holds the action that the candidate would take in each row.

    A bare column name will do, unless its values could also be probabilities.

    >>> import ope
    >>> ope.Chooses("new_item").column
    'new_item'
    """

    column: str


class _PerRow(Bound):
    """A policy given as one value a row: a column of the log, or a series lined up with it."""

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

    def _chosen(self, chunk: Chunk) -> Array:
        return chunk.codes(chunk.frame.select(self.values).to_series())


class Distribution(Bound):
    """A policy given in full: a list of probabilities in each row, or a column for each action."""

    def __init__(self, log: Log, name: str) -> None:
        self.columns = PerAction(log, name)
        self.labels = self.columns.labels

    def probabilities(self, chunk: Chunk) -> Array:
        table = self.columns.table(chunk)
        rule = "must hold numbers from 0 to 1 that sum to 1 over the actions"
        self.columns.refuse(chunk, improper(table), rule)
        return self.columns.aligned(chunk, unrounded_rows(table))


def from_values(log: Log, values: pl.Series, what: str) -> Policy:
    """The policy in a series with a value for each row of the log."""
    rows = pl.Series(log.row_numbers())
    return _per_row(log, pl.lit(values).gather(pl.lit(rows).search_sorted(pl.col(ROW))), what, None)


def from_column(log: Log, candidate: str | Probability | Chooses) -> Policy:
    """The policy in a column of the log, or in the columns that match a pattern."""
    name = candidate if isinstance(candidate, str) else candidate.column
    if isinstance(candidate, str) and is_pattern(log, name):
        policy = Distribution(log, name)
        if shared := [column for column in policy.columns.columns if column in log.context]:
            raise InputError(f"{listing(shared, 8)} can't be both context and a policy.")
        return policy
    column, what = log.column(name), f"Column {name!r}"
    if column == PROPENSITY and LOGGING in log.columns:
        return Distribution(log, LOGGING)
    if column in (REWARD, ACTION) or column in log.context:
        role = "part of the context" if column in log.context else "the logged outcome"
        raise InputError(f"{what} is {role}, so it can't also be a policy.")
    if log.query(lambda rows: rows.select(column).head(0))[column].dtype.is_nested():
        return Distribution(log, name)
    declared = None if isinstance(candidate, str) else type(candidate)
    return _per_row(log, pl.col(column), what, Probability if column == PROPENSITY else declared)


def _per_row(log: Log, values: pl.Expr, what: str, kind: type | None) -> Policy:
    given = stored = log.query(lambda rows: rows.select(values)).to_series()

    def refuse(bad: pl.Series, fault: str) -> None:
        if bad.any():
            row, value = log.row_numbers()[bad.to_numpy()][0], stored.filter(bad)[0]
            shown = "is empty" if value is None else f"holds {value!r}"
            raise InputError(
                f"{what} {shown} in {log.schema.row_name(row)}: {fault} (bad rows: {bad.sum():,})."
            )

    refuse(given.is_null(), "a policy needs a value in every row")
    if given.dtype in (pl.Categorical, pl.Enum):
        given, values = given.cast(pl.String), values.cast(pl.String)
    numbers = given.cast(pl.Float64, strict=False)
    if (kind or _kind(log, values, given, numbers, what)) is Chooses:
        return _PerRow(values, tuple(as_labels(given.unique()).sort()))
    most = 1.0 if log.labels else np.finfo(float).max  # continuous actions have densities
    refuse(~numbers.is_between(0, most).fill_null(False), "not a probability from 0 to 1")
    if CHOSEN in log.columns and _is_even(log, numbers.to_numpy()):
        return Uniform()  # a long log stores a number that all offers share only once
    # Where every action of the logger's shows, any shortfall must be on actions that it lacks.
    shown = log.fixed_logger is not None and len(log.taken()) == np.count_nonzero(log.fixed_logger)
    table = log.fixed_table(values, short=shown) if log.labels else None
    if table is None:
        return _PerRow(values)
    rest = {"(never logged)": 1 - table.sum()} if table.sum() < 1 - TOLERANCE else {}
    return Fixed(dict(zip(log.labels, table, strict=True)) | rest)


def _is_even(log: Log, chances: Array) -> bool:
    """Whether each row's probability is 1 over its number of offers."""
    offers = log.query(lambda rows: rows.select(pl.col(AVAILABLE).list.len()))[AVAILABLE].to_numpy()
    return np.allclose(chances, 1 / offers, atol=rounding(chances))


def _kind(log: Log, values: pl.Expr, given: pl.Series, numbers: pl.Series, what: str) -> type:
    """Whether a column holds probabilities or actions."""
    stride = 1 + len(given) // 1000
    sample = as_labels(given.gather_every(stride))
    like_actions = sample.is_in(log.labels).sum() > len(sample) / 2
    like_probabilities = numbers.gather_every(stride).is_between(0, 1).sum() > len(sample) / 2
    if not (like_actions and like_probabilities and log.labels):
        return Probability if like_probabilities or not log.labels else Chooses
    in_range = numbers.is_between(0, 1).all()
    if in_range != as_labels(given.unique()).is_in(log.labels).all():
        return Probability if in_range else Chooses
    # Either reading is possible, as with 0s and 1s. The right one has weights that average 1.
    value, action = (
        e.cast(pl.Float64, strict=False) for e in (values, pl.col(ACTION).cast(pl.String))
    )
    readings = {"p": value, "a": (value == action).fill_null(False)}
    weights = log.query(
        lambda rows: rows.select(**{k: v / pl.col(PROPENSITY) for k, v in readings.items()})
    ).to_numpy()
    noise = weights.std(axis=0) / np.sqrt(len(weights))
    as_probability, as_action = abs(weights.mean(axis=0) - 1) <= 4 * noise + 1e-9
    if as_probability != as_action:
        return Probability if as_probability else Chooses
    if as_probability and len(log.labels) > 2 and noise[0] < 0.15:
        return Probability  # as actions, it would have to take action 1 just as often as the logger
    raise InputError(
        f"{what} could hold actions or probabilities. Say which: ",
        Option("chooses", blank="COLUMN", python="ope.Chooses(column)"),
        " or ",
        Option("probability", blank="COLUMN", python="ope.Probability(column)"),
        ".",
    )
