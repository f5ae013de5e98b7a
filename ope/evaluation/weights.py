"""Other weights for the same estimators: for several loggers, for many actions, and for MRDR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.scores import importance_weight
from ope.data.chunk import Chunk
from ope.data.labels import as_labels, label, places_in
from ope.data.log import Log
from ope.data.schema import ACTION, COUNT, DOMAIN, PROPENSITY, ROW
from ope.errors import InputError, Option, listing
from ope.estimators import Terms
from ope.evaluation.job import Job
from ope.models.reward import CrossFitted, needs_fitting
from ope.policies.base import BoundPolicy, Policy
from ope.policies.candidates import as_policy, disagrees

_LOGGER = pl.col(DOMAIN).cast(pl.String).fill_null("(empty)")


def _decisions(log: Log) -> pl.Expr:
    """How many decisions a group of rows stands for."""
    return (pl.col(COUNT).sum() if COUNT in log.columns else pl.len()).alias("decisions")


def logger_shares(log: Log) -> dict[str, float]:
    """Each logger's share of the decisions."""
    if DOMAIN not in log.columns:
        domain = Option("domain", blank="COLUMN")
        raise InputError(f"Name the column that says which logger made each row: {domain}.")
    sizes = dict(log.frame.group_by(_LOGGER).agg(_decisions(log)).sort(DOMAIN).collect().rows())
    return {name: size / sum(sizes.values()) for name, size in sizes.items()}


class Pooled(BoundPolicy):
    """Several loggers as one, each with its share of the rows."""

    def __init__(self, log: Log, loggers: Mapping[Any, Any] | None) -> None:
        self.shares = logger_shares(log)
        given = {label(k): v for k, v in loggers.items()} if isinstance(loggers, Mapping) else {}
        if missing := [name for name in self.shares if name not in given]:
            raise InputError(f"{Option('loggers')} must give the policy of {listing(missing)}.")
        self.members = {n: as_policy(log, given[n], f"Logger {n!r}") for n in self.shares}
        self.whole, self.schema = all(p.whole for p in self.members.values()), log.schema
        self.labels = tuple(text for logger in self.members.values() for text in logger.labels)

    def probabilities(self, chunk: Chunk) -> Array:
        return np.asarray(sum(self.shares[n] * p.on(chunk) for n, p in self.members.items()))

    def logged(self, chunk: Chunk) -> Array:
        return np.asarray(sum(self.shares[n] * p.logged(chunk) for n, p in self.members.items()))

    def check(self, chunk: Chunk) -> None:
        """Refuse a logger that can't have made its rows, as when two names are swapped."""
        for name, logger in self.members.items():
            if (bad := disagrees(logger, chunk) & made_by(chunk, name)).any():
                where = self.schema.row_name(chunk[ROW][bad.argmax()])
                raise InputError(f"Logger {name!r} made {where}, but differs from its propensity.")

    def own(self, chunk: Chunk) -> Array:
        """Each row's probabilities under the logger that made it."""
        self.check(chunk)
        parts = (made_by(chunk, n)[:, None] * p.on(chunk) for n, p in self.members.items())
        return np.asarray(sum(parts))


def made_by(chunk: Chunk, logger: str) -> Array:
    """Which rows a logger made."""
    return chunk.frame.select(_LOGGER.eq(logger)).to_series().to_numpy()


def balanced(job: Job, loggers: Mapping[Any, Any] | None) -> Job:
    """Divide by the loggers' average probability, whichever of them made the row."""
    pooled, (name,), policy = Pooled(job.log, loggers), job.policies, job.policy
    plain = replace(job, logger=pooled if pooled.whole else None)

    def make(chunk: Chunk) -> Terms:
        pooled.check(chunk)
        averaged = chunk.with_columns(pl.Series(PROPENSITY, pooled.logged(chunk)))
        terms = plain.terms(averaged, policy)
        return replace(terms, coverage=plain.coverage(name, terms))

    return replace(plain, log=job.log.widen(pooled.labels), reweigh=make)


def embedded(job: Job, embedding: str | None, loggers: Mapping[Any, Any] | None) -> Job:
    """Weigh each row by the chance of its action's category, not of the action itself."""
    policy = job.policy
    pooled = Pooled(job.log, loggers) if loggers else None
    if not isinstance(embedding, str):
        wanted = Option("embedding", blank="COLUMN")
        raise InputError(f"MIPS needs the column of each action's category: {wanted}.")
    if not (pooled.whole if pooled else job.logger):
        wanted = Option("logger", blank="POLICY")
        raise InputError(f"MIPS needs the logger's probability of every action: {wanted}.")
    log = job.log.widen(pooled.labels) if pooled else job.log
    column, categories, table = _categories(log, embedding)
    likeliest = table.argmax(axis=1)

    def make(chunk: Chunk) -> Terms:
        logging = pooled.own(chunk) if pooled else job.logging(chunk)
        assert logging is not None
        wanted, offered = (
            (matrix if len(matrix) == 1 and not chunk.slots else chunk.by_label(matrix)) @ table
            for matrix in (policy.on(chunk), logging)
        )
        ratio = importance_weight(wanted, offered)
        seen = places_in(chunk.frame[column], categories) if column else likeliest[chunk.action]
        weight = ratio[np.arange(len(chunk)) if len(ratio) > 1 else 0, seen]
        unsupported = (1 - chunk.expect(wanted, offered > 0)).round(9).clip(0)
        terms = job.terms(chunk, policy)
        return replace(terms, weight=weight, coverage=(unsupported, ratio.max()))

    aim = "policy value, if an action matters only through its category"
    return replace(job, log=log, reweigh=make, aim=aim)


def _categories(log: Log, name: str) -> tuple[str | None, list[str], Array]:
    """The log's column of categories (None if the items have it), and P(category | action)."""
    if log.items is not None and name in log.items.columns:
        column, pairs = None, log.items.select(ACTION, category=name, decisions=1)
    else:
        column = log.column(name)
        pairs = log.frame.group_by(ACTION, category=column).agg(_decisions(log)).collect()
    labels = log.labels + log.schema.extra_labels
    known = pairs.drop_nulls().filter(pl.col(ACTION).cast(pl.String).is_in(labels))
    if {*log.taken()} - {*known[ACTION]} or (column and pairs["category"].has_nulls()):
        raise InputError(f"Column {name!r} must give a category for every logged action.")
    categories = as_labels(known["category"]).unique().sort().to_list()
    table = np.zeros((len(labels), len(categories)))
    places = places_in(known[ACTION], labels), places_in(known["category"], categories)
    np.add.at(table, places, known["decisions"].to_numpy())
    return column, categories, table / table.sum(axis=1, keepdims=True).clip(1e-300)


def mrdr_weights(policy: Policy, chunk: Chunk) -> Array:
    """How much each row's squared error adds to the variance of DR."""
    return np.asarray(policy.logged(chunk) * (1 - chunk[PROPENSITY]) / chunk[PROPENSITY] ** 2)


def more_robust(job: Job, model: Any) -> Job:
    """Cross-fit a model for this policy, to be right where DR's variance comes from."""
    if not (model is None or needs_fitting(model)) or not job.log.labels:
        raise InputError("MRDR needs discrete actions, and a reward model that isn't fitted yet.")
    log, policy = job.log, job.policy
    mean = log.reduce(lambda chunk: mrdr_weights(policy, chunk).sum()) / len(log) or 1.0
    # A mean of 1 keeps a penalty's strength. The floor is for folds that the policy never matches.
    model = CrossFitted.fit(log, model, weights=lambda c: mrdr_weights(policy, c) / mean + 1e-12)
    return replace(job, model=model)
