"""Density ratios: how much more often than the target a domain sees a context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ope.cope.basis import Basis
from ope.cope.domains import Domains, places
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.roles import ROW
from ope.errors import InputError, listing

Ratios = Callable[[Chunk, Sequence[str]], Array]  # rows x these domains: p^k(x) / p^T(x)


def same_contexts(chunk: Chunk, names: Sequence[str]) -> Array:
    """The density ratios of domains that all see the same contexts."""
    return np.ones((len(chunk), len(names)))


def estimate_ratios(domains: Domains, basis: Basis) -> Ratios:
    """Density ratios from the odds of a penalised classifier that tells the domains apart."""
    from sklearn.linear_model import LogisticRegression

    features, domain = basis.lines(domains.sample), places(domains.sample, domains.sizes)
    classifier = LogisticRegression(tol=1e-3, max_iter=500).fit(features, domain)
    weights = classifier.coef_.copy()
    weights[:, 0] += classifier.intercept_
    if len(weights) == 1:
        weights = np.vstack([0 * weights, weights])
    weights[:, 0] -= np.log(np.bincount(domain))
    by_name = dict(zip(domains.sizes, weights - weights[0], strict=True))

    def ratios(chunk: Chunk, names: Sequence[str]) -> Array:
        logs = basis.lines(chunk.frame) @ np.transpose([by_name[name] for name in names])
        return np.asarray(np.exp(logs.clip(-30, 30)))

    return ratios


def given_ratios(domains: Domains, forms: Mapping[Any, Any]) -> Ratios:
    """Density ratios from a column, or a function of the context, for each source."""
    by_name = dict(zip(domains.named(forms, "domain"), forms.values(), strict=True))
    schema = domains.log.schema.select(domains.log.columns)
    stored = {k: domains.log.column(form) for k, form in by_name.items() if not callable(form)}

    def ratios(chunk: Chunk, names: Sequence[str]) -> Array:
        if missing := [name for name in names[1:] if name not in by_name]:
            raise InputError(f"There is no density ratio for {listing(missing)}.")
        result = same_contexts(chunk, names)
        for place, name in enumerate(names[1:], 1):
            if callable(form := by_name[name]):
                result[:, place] = form(schema.to_source(chunk.frame.select(schema.context)))
            else:
                result[:, place] = chunk.frame[stored[name]].cast(pl.Float64, strict=False)
        if len(bad := np.argwhere(~(np.isfinite(result) & (result >= 0)))):
            raise InputError(
                f"The density ratio of {names[bad[0, 1]]!r} is missing, negative or infinite in "
                f"{schema.row_name(chunk[ROW][bad[0, 0]])}."
            )
        return result

    return ratios
