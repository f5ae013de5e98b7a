"""The door for policies: every form that a candidate can take becomes a checked `Policy`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import as_labels, label
from ope.data.log import Log
from ope.data.matrices import Matrix, by_index
from ope.data.roles import ACTION, AVAILABLE, PROPENSITY, REWARD, ROW
from ope.data.schema import Schema
from ope.errors import InputError, listing
from ope.models.reward import RewardModel, needs_fitting
from ope.policies.builtin import TOLERANCE, Fixed, Policy, improper
from ope.policies.patterns import from_text


@dataclass(frozen=True)
class Probability:
    """A column that holds the candidate's probability of each logged action.

    A bare column name will do, unless its values could also be actions.

    >>> Probability("new_p").column
    'new_p'
    """

    column: str


@dataclass(frozen=True)
class Chooses:
    """A column that holds the action that the candidate would take in each row.

    A bare column name will do, unless its values could also be probabilities.

    >>> Chooses("new_item").column
    'new_item'
    """

    column: str


def named(candidates: Any) -> dict[str, Any]:
    """Candidates by name, whether one was given, a list of columns or a dict."""
    if isinstance(candidates, Mapping) and not _is_distribution(candidates):
        if not candidates:
            raise InputError("No candidate was given.")
        return {str(name): candidate for name, candidate in candidates.items()}
    columns = str | Probability | Chooses
    many = isinstance(candidates, list | tuple) and len(candidates) < 100
    given = (
        candidates
        if many and candidates and all(isinstance(c, columns) for c in candidates)
        else [candidates]
    )
    names = [c if isinstance(c, str) else getattr(c, "column", "candidate") for c in given]
    if not all(isinstance(name, str) for name in names):
        raise InputError("ope.Chooses and ope.Probability take the name of a column of the log.")
    return dict(zip(names, given, strict=True))


def as_policies(log: Log, candidates: Mapping[str, Any]) -> tuple[Log, dict[str, Policy]]:
    """Checked policies, and the log with room for all of their actions."""
    if not isinstance(log, Log):
        raise InputError(f"Expected a log from `ope.read_log`, not a {type(log).__name__}.")
    policies = {name: as_policy(log, c, f"Policy {name!r}") for name, c in candidates.items()}
    wide = log.widen(text for policy in policies.values() for text in policy.labels)
    known = {text.casefold(): text for text in log.labels}
    for name, policy in policies.items():
        if len(set(policy.labels)) > 1 and log.labels and set(policy.labels).isdisjoint(log.labels):
            raise InputError(
                f"Policy {name!r} takes actions {listing(policy.labels, 5)}, but the log's are "
                f"{listing(log.labels, 5)}. Probabilities must be fractions from 0 to 1."
            )
    for new in wide.schema.extra_labels:
        if new.casefold() in known:
            raise InputError(
                f"A policy takes action {new!r}, but the log spells it {known[new.casefold()]!r}. "
                "Spell them alike or, if both are meant, list all actions in actions=."
            )
    return wide, policies


def as_policy(log: Log, candidate: Any, what: str = "The policy") -> Policy:
    """Check one candidate against the log."""
    if isinstance(candidate, Policy):
        return candidate
    if isinstance(candidate, type | RewardModel) or (
        hasattr(candidate, "fit") and needs_fitting(candidate)
    ):
        raise InputError(
            f"{what} is a class, a reward model or an unfitted estimator. A policy is, for "
            "example, ope.Uniform(), ope.Greedy(model) or a fitted classifier."
        )
    if isinstance(candidate, str) and (policy := from_text(log, candidate)):
        return policy
    if isinstance(candidate, str | Probability | Chooses):
        return _from_column(log, candidate)
    if _is_distribution(candidate):
        return Fixed(candidate)
    if callable(candidate) or hasattr(candidate, "predict"):
        return _Function(log, candidate, what)
    if np.ndim(candidate) == 1 and len(candidate) == len(log) != len(log.labels):
        if hasattr(candidate, "iloc"):
            candidate = by_index(log, candidate, what)
        return _from_values(log, pl.Series(np.asarray(candidate).tolist(), strict=False), what)
    if np.ndim(candidate) == 1 and hasattr(candidate, "iloc"):
        return Fixed(candidate)
    return _Table(log, Matrix.check(log, candidate, what), what)


def check_available(schema: Schema, chunk: Chunk, probabilities: Array, name: str) -> None:
    """Refuse a policy that takes an action which its row didn't offer."""
    if AVAILABLE in chunk.frame:
        bad = chunk.expect(probabilities, chunk.available) < 1 - TOLERANCE
        if bad.any():
            where = schema.row_name(chunk[ROW][bad.argmax()])
            raise InputError(f"Policy {name!r} takes an action that isn't available in {where}.")


class _Table(Policy):
    def __init__(self, log: Log, matrix: Matrix, what: str) -> None:
        matrix.refuse(log, matrix.values.min(axis=1) < 0, f"{what} has a negative probability")
        sums = matrix.values.sum(axis=1)
        matrix.refuse(log, abs(sums - 1) > TOLERANCE, f"{what} doesn't sum to 1")
        self.matrix, self.labels = matrix, matrix.labels

    def probabilities(self, chunk: Chunk) -> Array:
        return self.matrix.rows_of(chunk)


class _PerRow(Policy):
    """A policy given as one value a row: a column of the log, or a series lined up with it."""

    def __init__(self, values: pl.Expr, labels: tuple[str, ...] | None = None) -> None:
        self.values, self.labels, self.whole = values, labels or (), labels is not None

    def probabilities(self, chunk: Chunk) -> Array:
        if not self.whole:
            raise InputError(
                "A column of probabilities says nothing about the actions that weren't logged, "
                "which a reward model needs. Use IPS or SNIPS, or give every action's probability."
            )
        return np.asarray(self._chosen(chunk)[:, None] == np.arange(len(chunk.labels)), dtype=float)

    def logged(self, chunk: Chunk) -> Array:
        if self.whole:
            return np.asarray(self._chosen(chunk) == chunk.action, dtype=float)
        return chunk.frame.select(self.values.cast(pl.Float64)).to_series().to_numpy()

    def _chosen(self, chunk: Chunk) -> Array:
        return chunk.codes(chunk.frame.select(self.values).to_series())


class _Function(Policy):
    """A function of the context, or a fitted classifier, called on one chunk at a time."""

    def __init__(self, log: Log, function: Any, what: str) -> None:
        wanted = getattr(function, "feature_names_in_", None)
        columns = log.context if wanted is None else [log.column(name) for name in wanted]
        log.schema.check_known_beforehand(columns, what)
        self.function, self.what, self.schema = function, what, log.schema.select(columns)
        self.labels = tuple(map(label, getattr(function, "classes_", ())))

    def probabilities(self, chunk: Chunk) -> Array:
        context = self.schema.to_source(chunk.frame.select(self.schema.columns))
        ask = getattr(
            self.function, "predict_proba", getattr(self.function, "predict", self.function)
        )
        try:
            answer = ask(context.reindex(range(len(chunk))))
        except (KeyError, AttributeError) as error:
            raise InputError(
                f"{self.what} failed ({error}). It sees only the log's context=, which is "
                f"{listing(context.columns) or 'empty'}."
            ) from error
        if np.ndim(answer) == 1:
            chosen = np.array([label(action) for action in answer])
            labels, answer = chunk.labels, chosen[:, None] == np.array(chunk.labels)
        else:
            labels = tuple(
                map(label, getattr(answer, "columns", self.labels or self.schema.labels))
            )
        result = np.asarray(answer, dtype=float)
        if result.shape != (len(chunk), len(labels)) or not set(labels) <= set(chunk.labels):
            raise InputError(
                f"{self.what} must give each row an action of the log, or a probability for each."
            )
        bad = improper(result)
        if bad.any():
            where = self.schema.row_name(chunk[ROW][bad.argmax()])
            raise InputError(
                f"{self.what} gives no distribution over the log's actions in {where}."
            )
        return chunk.align(result, labels)


def _is_distribution(candidate: Any) -> bool:
    values = list(candidate.values()) if isinstance(candidate, Mapping) else []
    return bool(values) and all(isinstance(value, Real) for value in values)


def _from_values(log: Log, values: pl.Series, what: str) -> Policy:
    rows = pl.Series(log.row_numbers())
    return _per_row(log, pl.lit(values).gather(pl.lit(rows).search_sorted(pl.col(ROW))), what, None)


def _from_column(log: Log, candidate: str | Probability | Chooses) -> Policy:
    name = candidate if isinstance(candidate, str) else candidate.column
    column, what = log.column(name), f"Column {name!r}"
    if column in (REWARD, ACTION) or column in log.context:
        role = "part of the context" if column in log.context else "the logged outcome"
        raise InputError(f"{what} is {role}, so it can't also be a policy.")
    kind = (
        Probability
        if column == PROPENSITY
        else None
        if isinstance(candidate, str)
        else type(candidate)
    )
    return _per_row(log, pl.col(column), what, kind)


def _per_row(log: Log, values: pl.Expr, what: str, kind: type | None) -> Policy:
    column = log.query(lambda rows: rows.select(ROW, value=values))

    def refuse(bad: pl.Series, fault: str) -> None:
        if bad.any():
            row, value = column.filter(bad).row(0)
            shown = "is empty" if value is None else f"holds {value!r}"
            raise InputError(
                f"{what} {shown} in {log.schema.row_name(row)}: {fault} (bad rows: {bad.sum():,})."
            )

    given = column["value"]
    refuse(given.is_null(), "a policy needs a value in every row")
    if given.dtype in (pl.Categorical, pl.Enum):
        given, values = given.cast(pl.String), values.cast(pl.String)
    numbers = given.cast(pl.Float64, strict=False)
    if (kind or _kind(log, values, given, numbers, what)) is Chooses:
        return _PerRow(values, tuple(as_labels(given.unique()).sort()))
    most = 1.0 if log.labels else np.finfo(float).max  # continuous actions have densities
    refuse(~numbers.is_between(0, most).fill_null(False), "not a probability from 0 to 1")
    # Where every action of the logger's shows, any shortfall must be on actions that it lacks.
    shown = log.fixed_logger is not None and len(log.taken()) == np.count_nonzero(log.fixed_logger)
    table = log.fixed_table(values, short=shown) if log.labels else None
    if table is None:
        return _PerRow(values)
    rest = {"(never logged)": 1 - table.sum()} if table.sum() < 1 - TOLERANCE else {}
    return Fixed(dict(zip(log.labels, table, strict=True)) | rest)


def _kind(log: Log, values: pl.Expr, given: pl.Series, numbers: pl.Series, what: str) -> type:
    """Whether a column holds probabilities or actions."""
    sample = as_labels(given.gather_every(1 + len(given) // 1000))
    like_actions = sample.is_in(log.labels).sum() > len(sample) / 2
    like_probabilities = numbers.is_between(0, 1).sum() > len(given) / 2
    if not (like_actions and like_probabilities and log.labels):
        return Probability if like_probabilities or not log.labels else Chooses
    if numbers.is_between(0, 1).all() != as_labels(given.unique()).is_in(log.labels).all():
        return Probability if numbers.is_between(0, 1).all() else Chooses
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
        f"{what} could hold actions or probabilities. Say which: ope.Chooses(column) or "
        "ope.Probability(column) in Python, --chooses or --probability in the command."
    )
