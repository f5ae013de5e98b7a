"""Settings chosen from the data, for each policy apart."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from ope.core import Array, auto
from ope.core.sums import Extent
from ope.data.schema import PROPENSITY
from ope.estimators import DR, Estimator, Family, Terms
from ope.evaluation.job import Job, Pair
from ope.evaluation.weights import logger_shares, made_by


def tuned(job: Job) -> Job:
    """The job with every open setting settled for each policy, and a note of each choice."""
    settled: dict[Pair, Estimator] = {}
    for name, estimator in job.estimators.items():
        if estimator.tuning == "auto":
            settled |= {(policy, name): found for policy, found in _auto(job).items()}
        elif estimator.tuning:
            rule = _by_precision if estimator.tuning == "precision" else _by_slope
            settled |= {(policy, name): rule(one, estimator) for policy, one in job.alone().items()}
    return replace(job, tuned=settled)


def _auto(job: Job) -> dict[str, Estimator]:
    """`auto` for every policy, from one pass."""
    modelled = job.model is not None

    def features(terms: Terms) -> Array:
        return auto.features(terms.weight, terms.chunk[PROPENSITY])

    def settled(sums: auto.ErrorSums) -> Estimator:
        coefficients = auto.smooth_weight(sums, modelled=modelled)
        correction = coefficients @ sums.fit - (0 if modelled else sums.fit[0])
        return Estimator(
            lambda t: DR.scores(replace(t, weight=coefficients @ features(t))),
            base="dr" if modelled else "snips",
            biased=True,
            note=auto_note(correction / sums.logged[0, 0], modelled=modelled),
        )

    found = job.gather(lambda t: auto.ErrorSums(features(t), t.residual, t.chunk.count))
    return {name: settled(sums) for name, sums in found.items()}


def auto_note(correction: float, *, modelled: bool) -> str:
    """How `auto` came to its estimate."""
    start = "a reward model's prediction" if modelled else "the log's mean reward"
    return (
        f"This estimate starts from {start} and {'adds' if correction >= 0 else 'takes off'} "
        f"{abs(correction):.2g}, to follow the rows that resemble the policy's choices. It accepts "
        "a little bias for less noise."
    )


def slope(values: Array, widths: Array) -> int:
    """The place of the narrowest estimate that agrees with all wider ones: the SLOPE rule."""
    order = np.argsort(-widths, kind="stable")
    for count, place in enumerate(order):
        wider = order[:count]
        allowed = widths[place] + (6**0.5 - 1) * widths[wider]
        if (abs(values[place] - values[wider]) > allowed).any():
            return int(order[count - 1])
    return int(order[-1])


def _by_slope(job: Job, estimator: Estimator) -> Estimator:
    """SLOPE's choice among a family's settings, by their 80% intervals."""
    from scipy.special import stdtrit

    (make, power, settings), (policy,) = cast(Family, estimator.tuning), job.policies
    tried = {f"{x:.12g}": make(x) for x in settings or _ladder(job)[::-1] ** power}
    job = replace(job, estimators=tried)
    sums = job.tally(products=True, diagnose=False)
    values = np.array([job.value(sums, policy, name) for name in tried])
    errors = np.array([job.standard_error(sums, policy, name) for name in tried])
    # An error of zero only shows that too few rows count, and it would agree with nothing.
    widths = stdtrit(max(sums.units - 1, 1), 0.9) * errors
    usable = np.flatnonzero(widths > 1e-9 * abs(values))
    best = [*tried][usable[slope(values[usable], widths[usable])] if len(usable) else 0]
    return replace(tried[best], note=f"SLOPE chose {float(best):.3g} from {len(tried)} settings.")


def _ladder(job: Job) -> Array:
    """Powers of two, from 1 to 16 times the largest weight."""
    (weights,) = job.gather(lambda t: Extent.of(t.weight)).values()
    return 2.0 ** np.arange(np.ceil(np.log2(16 * max(weights.high, 1))) + 1)


def _by_precision(job: Job, estimator: Estimator) -> Estimator:
    """Count each logger's rows in inverse proportion to the variance of their scores."""
    loggers = list(logger_shares(job.log))

    def rows_of(terms: Terms) -> Array:
        return np.stack([made_by(terms.chunk, name) for name in loggers], axis=1)

    def moments(terms: Terms) -> Array:
        (score,), count = estimator.scores(terms), terms.chunk.count
        powers = np.stack([np.ones(len(score)), score, score**2])
        return np.asarray((powers if count is None else powers * count) @ rows_of(terms))

    ((rows, total, squares),) = job.gather(moments).values()
    variance = squares / rows - (total / rows) ** 2
    # Scores that never vary, as with no clicks, would count for everything. They count least.
    variance = np.where(variance > 1e-12 * squares / rows, variance, max(variance.max(), 1e-100))
    factors = rows.sum() / (variance * (rows / variance).sum())
    shares = zip(loggers, factors * rows / rows.sum(), strict=True)
    return replace(
        estimator,
        scores=lambda t: (rows_of(t) @ factors * estimator.scores(t)[0],),
        biased=True,  # a logger that happens to earn less also seems to vary less
        note=f"The loggers count for {', '.join(f'{share:.0%} ({n})' for n, share in shares)}.",
    )
