"""The denominator of COPE's weight: how often the whole cluster takes an action in a context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.candidates import Probability, known_logger
from ope.chunks import PROPENSITY, ROW, Array, Chunk
from ope.cope.domains import Domains, Moved, places
from ope.cope.ridge import Basis
from ope.errors import InputError, listing
from ope.log import Log
from ope.policies import Policy
from ope.propensities import fit_logger
from ope.terms import disagrees

Ratios = Callable[[Chunk, Sequence[str]], Array]  # rows x these domains: p^k(x) / p^T(x)
RAREST = 0.02  # a source that sees a context less often than this, relatively, doesn't cover it


@dataclass(frozen=True, eq=False)
class Pool:
    """The loggers of some domains, the target first, weighted by their rows and density ratios."""

    log: Log  # without its rows
    sizes: dict[str, int]
    loggers: dict[str, Policy]
    estimated: list[str]  # the domains whose loggers are models
    ratios: Ratios
    cap: float

    def counts(self, chunk: Chunk) -> Array:
        """Rows x domains: n^k p^k(x) / p^T(x) times logger k's probability of the logged action."""
        domain, ratios = places(chunk.frame, self.sizes), self._ratios(chunk)
        chances = np.column_stack([logger.logged(chunk) for logger in self.loggers.values()])
        # Rare source rows would get huge weights. The target's rows never can, and stay exact.
        counts = chances * np.maximum(ratios, (domain > 0)[:, None] / self.cap)
        for place, (name, logger) in enumerate(self.loggers.items()):
            bad = counts[:, place] <= 0
            if not (name in self.estimated or self.log.estimated):
                bad |= disagrees(logger, chunk)
            if len(rows := np.flatnonzero(bad & (domain == place))):
                row = rows[0]
                raise InputError(
                    f"The logger of {name!r} gives {chances[row, place]:.4g} to the action in "
                    f"{self.log.row_name(chunk[ROW][row])}, whose propensity is "
                    f"{chunk[PROPENSITY][row]:.4g} (density ratio {ratios[row, place]:.4g})."
                )
        return np.asarray(counts * list(self.sizes.values()))

    def support(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows x actions: which the target's logger can take, and which any logger can."""
        near, found = self._ratios(chunk) > RAREST, []
        for place, logger in enumerate(self.loggers.values()):
            takes = logger.on(chunk) > 0 if logger.whole else np.isin(chunk.labels, logger.labels)
            found.append(takes & near[:, [place]])
        return found[0], np.logical_or.reduce(found)

    def _ratios(self, chunk: Chunk) -> Array:
        return chunk.once(self, lambda _: self.ratios(chunk, list(self.sizes)))


class Loggers:
    """Each domain's logger: as the user gave it, as constant propensities show it, or estimated."""

    def __init__(self, domains: Domains, forms: Any) -> None:
        if isinstance(forms, str) and (forms == "estimate" or "{domain}" in forms):
            forms = {name: forms.replace("{domain}", name) for name in domains.sizes}
        if not isinstance(forms, Mapping | None):
            raise InputError(
                "loggers must be a dict by domain, 'estimate', or a pattern such as 'p_{domain}'."
            )
        self.domains, forms = domains, forms or {}
        self.forms = dict(zip(domains.named(forms, "domain"), forms.values(), strict=True))
        self.estimated: list[str] = []

    def of(self, name: str, members: Sequence[str]) -> Policy:
        """One domain's logger, able to speak for the rows of all the members."""
        domains, form = self.domains, self.forms.get(name)
        own = domains.given.get(name, domains.rows([name]))
        if form is None and not own.estimated:
            # Not `own.logger`: it may only say what each row's own logger would do.
            fixed = own.fixed_table(pl.col(PROPENSITY))
            form = known_logger(replace(own, fixed_logger=fixed, logger=None))
        elif form is None or (isinstance(form, str) and form == "estimate"):
            taken = replace(domains.rows([name]), labels=tuple(sorted(own.taken())))
            # No folds: it sees no rewards, and on small logs they inflate the weights.
            form = self.forms[name] = fit_logger(taken, folds=1)
            self.estimated.append(name)
        if form is None and len(members) > 1:
            raise InputError(
                f"COPE needs the probability that the logger of {name!r} gives to the actions in "
                "other domains' rows. Put a column, table or policy in loggers=, or 'estimate'."
            )
        form = PROPENSITY if form is None else form
        form = Probability(form) if isinstance(form, str) else form
        try:
            logger = Moved(domains.policy(domains.rows(members), form, "It"), domains.traits[name])
        except InputError as error:
            raise InputError(f"The logger of {name!r} can't be used. {error}") from error
        if not logger.whole:  # its support shows only in the actions that it took
            logger.labels = own.taken()
        return logger


def same_contexts(chunk: Chunk, names: Sequence[str]) -> Array:
    """The density ratios of domains that all see the same contexts."""
    return np.ones((len(chunk), len(names)))


def estimate_ratios(domains: Domains, basis: Basis) -> Ratios:
    """Density ratios from the odds of a penalised classifier that tells the domains apart."""
    from sklearn.linear_model import LogisticRegression

    features, domain = basis.transform(domains.sample), places(domains.sample, domains.sizes)
    classifier = LogisticRegression(tol=1e-3, max_iter=500).fit(features, domain)
    weights = classifier.coef_.copy()
    weights[:, 0] += classifier.intercept_
    if len(weights) == 1:
        weights = np.vstack([0 * weights, weights])
    weights[:, 0] -= np.log(np.bincount(domain))
    by_name = dict(zip(domains.sizes, weights - weights[0], strict=True))

    def ratios(chunk: Chunk, names: Sequence[str]) -> Array:
        logs = basis.transform(chunk.frame) @ np.transpose([by_name[name] for name in names])
        return np.asarray(np.exp(logs.clip(-30, 30)))

    return ratios


def given_ratios(domains: Domains, forms: Mapping[Any, Any]) -> Ratios:
    """Density ratios from a column, or a function of the context, for each source."""
    by_name = dict(zip(domains.named(forms, "domain"), forms.values(), strict=True))
    layout = domains.log.outline(domains.log.columns)

    def ratios(chunk: Chunk, names: Sequence[str]) -> Array:
        if missing := [name for name in names[1:] if name not in by_name]:
            raise InputError(f"ratios has no density ratio for {listing(missing)}.")
        result = same_contexts(chunk, names)
        for place, name in enumerate(names[1:], 1):
            if callable(form := by_name[name]):
                result[:, place] = form(layout.to_source(chunk.frame.select(layout.context)))
            else:
                result[:, place] = chunk.frame[layout.column(form)].cast(pl.Float64, strict=False)
        if len(bad := np.argwhere(~(np.isfinite(result) & (result >= 0)))):
            raise InputError(
                f"The density ratio of {names[bad[0, 1]]!r} is missing, negative or infinite in "
                f"{layout.row_name(chunk[ROW][bad[0, 0]])}."
            )
        return result

    return ratios
