"""Settings chosen from the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope.chunks import Array
from ope.estimators import TUNABLE, Estimator
from ope.job import Job
from ope.sums import Sums
from ope.terms import Terms
from ope.weights import by_logger, made_by


def tuned(job: Job) -> Job:
    """A job for one policy, with every open setting settled."""
    rules = {"auto": _auto, "loggers": _by_precision}
    settled = {
        name: rules.get(estimator.tuning, _by_slope)(job, estimator)
        for name, estimator in job.estimators.items()
        if estimator.tuning
    }
    return replace(job, estimators={**job.estimators, **settled})


def slope(values: Array, widths: Array) -> int:
    """The place of the narrowest estimate that agrees with all wider ones: the SLOPE rule."""
    order = np.argsort(-widths, kind="stable")
    for count, place in enumerate(order):
        wider = order[:count]
        if (
            abs(values[place] - values[wider]) > widths[place] + (6**0.5 - 1) * widths[wider]
        ).any():
            return int(order[count - 1])
    return int(order[-1])


def slope_of(job: Job) -> tuple[str, str]:
    """SLOPE's choice among a job's policies and estimators, by their 80% intervals."""
    from scipy.special import stdtrit

    sums = job.tally(products=True)
    pairs = [(policy, name) for policy in job.policies for name in job.estimators]
    values = np.array([job.value(sums, *pair) for pair in pairs])
    errors = np.array([job.standard_error(sums, *pair) for pair in pairs])
    # An error of zero only shows that too few rows count, and it would agree with nothing.
    widths = stdtrit(max(sums.totals["units"] - 1, 1), 0.9) * errors
    usable = np.flatnonzero(widths > 1e-9 * abs(values))
    return pairs[usable[slope(values[usable], widths[usable])] if len(usable) else 0]


def _by_slope(job: Job, estimator: Estimator) -> Estimator:
    make, power = TUNABLE[estimator.tuning]
    settings = estimator.settings or _ladder(job, 4)[::-1] ** power
    tried = {f"{setting:.12g}": make(setting) for setting in settings}
    _, best = slope_of(replace(job, estimators=tried))
    return replace(tried[best], note=f"SLOPE chose {float(best):.3g} from {len(tried)} settings.")


def _ladder(job: Job, beyond: int) -> Array:
    """Powers of two, from 1 to the largest weight and some way `beyond`."""
    heaviest = job.gather(lambda t: Sums(peaks={"weight": t.weight.max()})).peaks["weight"]
    return 2.0 ** np.arange(np.ceil(np.log2(max(heaviest, 1))) + 1 + beyond)


def _by_precision(job: Job, estimator: Estimator) -> Estimator:
    """Count each logger's rows in inverse proportion to the variance of their scores."""
    loggers = list(by_logger(job.log))

    def rows_of(terms: Terms) -> Array:
        return np.stack([made_by(terms.chunk, name) for name in loggers], axis=1)

    def moments(terms: Terms) -> Array:
        return np.asarray(estimator.scores(terms)[0] ** np.arange(3)[:, None] @ rows_of(terms))

    rows, total, squares = job.gather(moments)
    variance = squares / rows - (total / rows) ** 2
    # Scores that never vary, as with no clicks, would get all the trust. They get the least.
    variance = np.where(variance > 1e-12 * squares / rows, variance, max(variance.max(), 1e-100))
    factors = rows.sum() / (variance * (rows / variance).sum())
    shares = zip(loggers, factors * rows / rows.sum(), strict=True)
    return replace(
        estimator,
        scores=lambda t: (rows_of(t) @ factors * estimator.scores(t)[0],),
        biased=True,  # a logger that happens to earn less also seems to vary less
        note=f"The loggers count for: {', '.join(f'{n} {share:.0%}' for n, share in shares)}.",
    )


def _auto(job: Job, estimator: Estimator) -> Estimator:
    return estimator
