"""Settings chosen from the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope.core import Array
from ope.core.sums import Extent
from ope.data.roles import COUNT, PROPENSITY
from ope.estimators import TUNABLE, Estimator, Terms, tamed
from ope.evaluation.job import Job
from ope.evaluation.weights import by_logger, made_by

ERRORS = np.geomspace(0.02, 0.3, 8)  # how far off a model may be, in standard deviations of noise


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
    widths = stdtrit(max(sums.units - 1, 1), 0.9) * errors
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
    heaviest = job.gather(lambda t: Extent.of(t.weight)).high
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
        note=f"The loggers count for {', '.join(f'{share:.0%} ({n})' for n, share in shares)}.",
    )


def _features(terms: Terms) -> Array:
    """What a model's errors may follow, where that would bias its estimate of this policy."""
    weight, propensity = terms.weight, terms.chunk[PROPENSITY]
    return np.stack([np.ones(len(weight)), weight * propensity, np.log(propensity), weight], axis=1)


def _auto(job: Job, estimator: Estimator) -> Estimator:
    """DM, plus the policy's average of a Bayesian ridge regression of the model's errors.

    With no penalty this is SNDR, and with an endless one DM. Between them, each size of error in
    `ERRORS` counts by how well it explains the residuals. The result is DR with smoother weights.
    """

    def moments(terms: Terms) -> Array:
        columns = np.column_stack([_features(terms), terms.residual, terms.direct])
        size = terms.chunk[COUNT] if COUNT in terms.chunk.frame else np.ones(len(columns))
        return np.stack([columns.T * by @ columns for by in (size, size * terms.weight)])

    logged, wanted = job.gather(moments)  # products under the logger, and under the policy
    rows, modelled = logged[0, 0], job.scorer.model is not None
    wanted = wanted / wanted[0, 0] if wanted[0, 0] else logged / rows
    direct, square, correction = logged[0, 5] / rows, logged[4, 4] / rows, wanted[0, 4]
    noise = max(square - (logged[0, 4] / rows) ** 2, 1e-9 * square, 1e-100)
    centre = np.eye(4, 6)
    centre[1:, 0] = -logged[0, 1:4] / rows
    gram, fit, target = centre @ logged @ centre.T, centre @ logged[:, 4], centre @ wanted[0]
    # Each feature's prior lets it move the estimate about as far as any other's does.
    reach = np.diag(centre @ wanted @ centre.T) + 1e-9 * np.diag(logged + 1)[:4] / rows
    prior = np.array([square / noise if modelled else 1e9, 1, 1, 0.3]) / reach
    priors = ERRORS[:, None, None] ** 2 * np.diag(prior)
    spread = np.eye(4) + priors @ gram
    inverses = np.linalg.solve(spread, priors)
    evidence = (inverses @ fit @ fit / noise - np.linalg.slogdet(spread)[1]) / 2
    mix = rows * np.average(inverses @ target, axis=0, weights=np.exp(evidence - evidence.max()))

    start = direct if modelled else logged[0, 4] / rows
    before, after = noise * wanted[0, 3] / rows, noise * mix @ gram @ mix / rows**2
    note = (
        f"Auto picked {'DM' if modelled else 'the mean reward'} ({start:.3g}) plus a smoothed "
        f"correction ({direct + mix @ fit / rows - start:+.2g}). The raw correction "
        f"({direct + correction - start:+.2g}) has a standard error of about {before**0.5:.2g}; "
        f"smoothing leaves {after**0.5:.2g}."
    )
    smooth = tamed(lambda t: _features(t) @ (mix @ centre[:, :4]), model=True)
    return replace(smooth, base="dr" if modelled else "snips", note=note)
