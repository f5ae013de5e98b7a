"""Every form that a candidate or a logger can take becomes a checked `Policy`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import find, label
from ope.data.log import Log
from ope.data.matrices import Matrix, by_index
from ope.data.rounding import improper, rounding, unrounded_rows
from ope.data.schema import LOGGING, PROPENSITY, SLATE
from ope.errors import InputError, Option, listing
from ope.models.reward import RewardModel, needs_fitting
from ope.policies.base import BoundPolicy, Policy
from ope.policies.base import check_available as check_available
from ope.policies.builtin import Fixed, Uniform
from ope.policies.columns import Chooses, Distribution, Probability, from_column, from_values
from ope.policies.patterns import matching


def named(candidates: Any) -> dict[str, Any]:
    """Candidates by name, whether one was given, a list of columns or a dict."""
    if isinstance(candidates, Mapping) and not _is_distribution(candidates):
        if not candidates:
            raise InputError("No candidate was given.")
        return {str(name): candidate for name, candidate in candidates.items()}
    many = isinstance(candidates, list | tuple) and 0 < len(candidates) < 100
    many = many and all(isinstance(c, str | Probability | Chooses) for c in candidates)
    given = candidates if many else [candidates]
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
                f"Spell them alike or, if both are meant, list all actions in {Option('actions')}."
            )
    return wide, policies


def as_policy(log: Log, candidate: Any, what: str = "The policy") -> Policy:
    """Check one candidate against the log."""
    if isinstance(candidate, Policy):
        return candidate.bind(log)
    if isinstance(candidate, type | RewardModel) or (
        hasattr(candidate, "fit") and needs_fitting(candidate)
    ):
        raise InputError(
            f"{what} is a class, a reward model or an unfitted estimator. A policy is, for "
            "example, ope.Uniform(), ope.Greedy(model) or a fitted classifier."
        )
    if isinstance(candidate, str) and candidate == "uniform" and not matching(log, candidate):
        return Uniform()
    if SLATE in log.columns and not _is_distribution(candidate):
        name = candidate if isinstance(candidate, str) else "SCORES"
        draws = Option("softmax", name, python=f"ope.Softmax({name!r}, temperature=...)")
        sorts = Option("greedy", name, python=f"ope.Greedy({name!r})")
        raise InputError(
            f"{what} must say how it ranks, since the log is ranked. Give {draws} if it draws each "
            f"slot by a column of scores, or {sorts} if it sorts by them."
        )
    if _is_action(log, candidate):
        return Fixed({candidate: 1})
    if isinstance(candidate, str | Probability | Chooses):
        return from_column(log, candidate)
    if _is_distribution(candidate):
        return Fixed(candidate)
    if callable(candidate) or hasattr(candidate, "predict"):
        return Function(log, candidate, what)
    by_row = {len(log), log.source_rows} - {len(log.labels)}  # a split's may cover the whole source
    if np.ndim(candidate) == 1 and len(candidate) in by_row:
        rows = by_index(log, candidate, what) if hasattr(candidate, "iloc") else candidate
        values = np.asarray(rows)[log.row_numbers() if len(rows) > len(log) else ...]
        return from_values(log, pl.Series(values.tolist(), strict=False), what)
    if np.ndim(candidate) == 1 and hasattr(candidate, "iloc"):
        return Fixed(candidate)
    return ProbabilityTable(log, Matrix.check(log, candidate, what), what)


def known_logger(log: Log) -> Policy | None:
    """The logger's whole distribution: as given to `read_log`, or as the propensities show it."""
    if log.fixed_logger is not None and SLATE not in log.columns:
        return Fixed(dict(zip(log.labels, log.fixed_logger, strict=True)))
    if log.logger is None:
        return Distribution(log, LOGGING) if LOGGING in log.columns else None
    logger = as_policy(log, log.logger, "The logger")
    return logger if logger.whole else None


def disagrees(logger: Policy, chunk: Chunk) -> Array:
    """The rows whose propensity isn't this policy's probability, allowing for rounding."""
    slack = np.clip(rounding(chunk[PROPENSITY]), 1e-6, 5e-4)
    return ~np.isclose(logger.logged(chunk), chunk[PROPENSITY], rtol=1e-3, atol=slack)


def _is_action(log: Log, candidate: Any) -> bool:
    """Whether this is an action's label, and no column's name."""
    if not isinstance(candidate, str | Integral) or label(candidate) not in log.labels:
        return False
    return not find(str(candidate), map(log.schema.name, log.columns))


def _is_distribution(candidate: Any) -> bool:
    values = list(candidate.values()) if isinstance(candidate, Mapping) else []
    return bool(values) and all(isinstance(value, Real) for value in values)


class ProbabilityTable(BoundPolicy):
    """A table of probabilities, with a row for each of the log's."""

    def __init__(self, log: Log, matrix: Matrix, what: str) -> None:
        fault = f"{what} has a negative probability or doesn't sum to 1"
        matrix.refuse(log, improper(matrix.values), fault)
        self.matrix = replace(matrix, values=unrounded_rows(matrix.values))
        self.labels = matrix.labels

    def probabilities(self, chunk: Chunk) -> Array:
        return self.matrix.rows_of(chunk)


class Function(BoundPolicy):
    """A function of the context, or a fitted classifier, called on one chunk at a time."""

    def __init__(self, log: Log, function: Any, what: str) -> None:
        wanted = getattr(function, "feature_names_in_", None)
        columns = log.context if wanted is None else [log.column(name) for name in wanted]
        log.schema.check_known_beforehand(columns, what)
        self.function = getattr(function, "predict_proba", getattr(function, "predict", function))
        self.what, self.schema = what, log.schema.select(columns)
        self.labels = tuple(map(label, getattr(function, "classes_", ())))

    def probabilities(self, chunk: Chunk) -> Array:
        return chunk.from_labels(self._ask)

    def _ask(self, chunk: Chunk) -> Array:
        context = self.schema.to_source(chunk.frame.select(self.schema.columns))
        try:
            answer = self.function(context.reindex(range(len(chunk))))
        except (KeyError, AttributeError) as error:
            raise InputError(
                f"{self.what} failed ({error}). It sees only the log's {Option('context')}, which "
                f"is {listing(context.columns) or 'empty'}."
            ) from error
        if np.ndim(answer) == 1:
            chosen = np.array([label(action) for action in answer])
            labels, answer = chunk.labels, chosen[:, None] == np.array(chunk.labels)
        else:
            names = getattr(answer, "columns", self.labels or self.schema.labels)
            labels = tuple(map(label, names))
        result = np.asarray(answer, dtype=float)
        if result.shape != (len(chunk), len(labels)) or not set(labels) <= set(chunk.labels):
            raise InputError(
                f"{self.what} must give each row an action of the log, or a probability for each."
            )
        fault = f"{self.what} gives no distribution over the log's actions"
        chunk.refuse(self.schema, improper(result), fault)
        return chunk.align(unrounded_rows(result), labels)
