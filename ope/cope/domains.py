"""Several domains' rows as one log, and the way to ask what another domain would do in a row."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from ope.cope.basis import Basis
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import label, places_in
from ope.data.log import Log, stack
from ope.data.sampling import fold_of, scatter
from ope.data.schema import ACTION, AVAILABLE, COUNT, DOMAIN, EPISODE, REWARD, ROW
from ope.errors import InputError, Option, listing
from ope.evaluation.episodes import has_steps
from ope.models.base import RewardModel
from ope.models.crossfit import FOLDS
from ope.models.reward import refuse_leaks
from ope.policies.base import BoundPolicy, Policy
from ope.policies.candidates import as_policy

FOLD = "ope:fold"  # a column of the sample
SAMPLE_ROWS = 120_000  # shared equally among domains, to fit on; the estimate uses every row


class Domains:
    """A log whose rows belong to named domains. The target is the first of them.

    Attributes:
        log: All the rows.
        given: The user's own logs, if there was one for each domain.
        originals: Those logs, or else the one log that was given.
        sizes: Each domain's number of rows.
        sample: The rows that models are fitted on.
        fold: Each row's fold in cross-fitting.
        traits: Each domain's name and its values of the columns that merely echo it, as literals.
        basis: The features of the rest of the context.
    """

    def __init__(self, logs: Log | Mapping[Any, Log], target: object) -> None:
        given = {label(k): v for k, v in logs.items()} if isinstance(logs, Mapping) else {}
        self.given, self.originals = given, list[Any](given.values() or [logs])
        for each in self.originals:
            _check_kind(each, named=bool(given))
        self.log = log = _stack(given) if isinstance(logs, Mapping) else logs
        name, self.fold = pl.col(DOMAIN).cast(pl.String), fold_of(log, FOLDS)
        counts = log.frame.group_by(name).len().collect().rows()
        self.sizes = sizes = dict(sorted(counts, key=lambda row: (row[0] != label(target), row[0])))
        advice = " To use it, log a few rows there, even with one action, or name a similar domain."
        self.target = self.checked(target, "target", advice)
        share = name.replace_strict({k: SAMPLE_ROWS / len(sizes) / n for k, n in sizes.items()})
        needed = [*dict.fromkeys([DOMAIN, ACTION, REWARD, *log.context]), self.fold.alias(FOLD)]
        self.sample = log.where(scatter(pl.col(ROW)) < share).select(*needed)
        first = self.sample.unique(DOMAIN)
        echoes = (
            (pl.col(c).eq_missing(pl.col(c).first().over(DOMAIN)).all() & (first[c].n_unique() > 1))
            for c in log.context
        )
        traits = {DOMAIN, *(echo.name for echo in self.sample.select(echoes) if echo.item())}
        self.traits = {
            row[DOMAIN]: [pl.lit(row[c]).cast(first[c].dtype).alias(c) for c in sorted(traits)]
            for row in first.iter_rows(named=True)
        }
        context = [column for column in log.context if column not in traits]
        self.basis = Basis(self.sample, context, FOLDS * len(sizes) * len(log.labels))

    def checked(self, typed: object, role: str = "domain", advice: str = "") -> str:
        """The name of a domain that the user typed."""
        if (name := label(typed)) not in self.sizes:
            known = f"The domains are {listing(self.sizes)}."
            raise InputError(f"The {role} {name!r} has no rows. {known}{advice}")
        return name

    def keyed(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        """The user's dict by domain, with its keys checked."""
        return {self.checked(name): value for name, value in values.items()}

    def rows(self, names: Collection[str]) -> Log:
        """The rows of these domains."""
        everyone = len(names) == len(self.sizes)
        return self.log if everyone else self.log.where(pl.col(DOMAIN).is_in(list(names)))

    def policy(self, names: Collection[str], form: Any, what: str, acting_in: str) -> Policy:
        """A policy as it acts in one domain, checked for the rows of all of `names`.

        With several logs, it may be a table for each.
        """
        if isinstance(form, Mapping) and not all(isinstance(p, Real) for p in form.values()):
            if not (self.given and all(map(np.ndim, form.values()))):
                raise InputError(f"{what} must be one policy, or a table for each log in a dict.")
            tables = self.keyed(form)
            if missing := [name for name in self.given if name not in tables]:
                raise InputError(f"{what} has no table for the rows of {listing(missing)}.")
            each = [as_policy(own, tables[k], what).predict(own) for k, own in self.given.items()]
            form = pd.concat([t.rename(columns=label) for t in each], ignore_index=True).fillna(0)
        return PolicyInDomain(as_policy(self.rows(names), form, what), self.traits[acting_in])

    def refuse_leaks(self, what: str, thing: Any) -> None:
        """Refuse a policy or model that was fitted on any domain's rows."""
        for log in self.originals:
            refuse_leaks(log, [(what, thing)])


def domain_codes(frame: pl.DataFrame, names: Iterable[str]) -> Array:
    """Each row's domain, as its index among these names."""
    return places_in(frame[DOMAIN], list(names)).astype(np.intp)


def in_domain(chunk: Chunk, traits: list[pl.Expr]) -> Chunk:
    """The same rows, as if they had come from the domain with these traits."""
    return chunk.once(traits, lambda _: chunk.with_columns(*traits))


class PolicyInDomain(BoundPolicy):
    """A policy as it acts in one domain, whichever domain the row came from."""

    def __init__(self, policy: Policy, traits: list[pl.Expr]) -> None:
        self.policy, self.traits = policy, traits
        self.labels, self.whole, self.seen = policy.labels, policy.whole, policy.seen

    def probabilities(self, chunk: Chunk) -> Array:
        return self.policy.on(in_domain(chunk, self.traits))

    def logged(self, chunk: Chunk) -> Array:
        return super().logged(chunk) if self.whole else self.policy.logged(chunk)


class ModelInDomain(RewardModel):
    """One domain's predictions, whichever domain the row came from."""

    def __init__(self, model: RewardModel, traits: list[pl.Expr]) -> None:
        self.model, self.traits, self.labels = model, traits, model.labels

    def rewards(self, chunk: Chunk) -> Array:
        return self.model.rewards(in_domain(chunk, self.traits))


def _check_kind(log: object, *, named: bool) -> None:
    if not (isinstance(log, Log) and (named or DOMAIN in log.columns)):
        column = Option("domain", blank="COLUMN")
        raise InputError(f"Give a dict of one log per domain, or a log read with {column}.")
    if not log.labels:
        raise InputError("COPE needs a list of actions, and these are continuous.")
    if AVAILABLE in log.columns:
        raise InputError(
            "COPE can't use a log that lists each row's offers. Give it one row for each decision, "
            "and a candidate and loggers that put 0 on whatever wasn't on offer."
        )
    if EPISODE in log.columns and has_steps(log):
        raise InputError("COPE can't use episodes: it misses what a step does to the later ones.")
    if COUNT in log.columns:
        raise InputError("COPE can't use weighted or thinned rows. Give it the rows as logged.")


def _stack(logs: dict[str, Log]) -> Log:
    """One log of all rows, in the order given."""
    first, named = next(iter(logs.values())), []
    for name, log in logs.items():
        if not len(log):
            raise InputError(f"The domain {name!r} has no rows.")
        if odd := sorted(set(log.context) ^ set(first.context)):
            raise InputError(f"The domain {name!r} has other context columns: {listing(odd)}.")
        if log.schema.lower_is_better != first.schema.lower_is_better:
            raise InputError(f"Only some domains count the reward as a cost: see {name!r}.")
        columns = tuple(dict.fromkeys([*log.columns, DOMAIN]))
        named.append(log.with_columns(pl.lit(name).alias(DOMAIN)).with_schema(columns=columns))
    return replace(stack(named, "the logs"), fixed_logger=None)
