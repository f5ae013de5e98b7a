"""Settings chosen from the data, for each policy apart."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope.core import Array
from ope.core.sums import Extent
from ope.data.chunk import Chunk
from ope.estimators import ByEvidence, ByPrecision, BySlope, Estimator, Terms
from ope.evaluation.auto import Regression, auto
from ope.evaluation.job import Job
from ope.evaluation.weights import logger_shares, made_by

Notes = dict[tuple[str, str], str]  # by policy and estimator


def tuned(job: Job) -> tuple[Job, Notes]:
    """The job with every open setting settled, and what was chosen."""
    estimators = dict(job.estimators)
    notes: Notes = {}
    alone = {name: replace(job, policies={name: policy}) for name, policy in job.policies.items()}
    for name, estimator in job.estimators.items():
        match estimator.tuning:
            case None:
                continue
            case ByEvidence():
                chosen = _by_evidence(job)
            case BySlope() as rule:
                chosen = {policy: _by_slope(alone[policy], rule) for policy in alone}
            case ByPrecision():
                chosen = {policy: _by_precision(alone[policy], estimator) for policy in alone}
        estimators[name] = _as_one(job, chosen)
        notes |= {(policy, name): chosen[policy].note for policy in chosen}
    return replace(job, estimators=estimators), notes


def _as_one(job: Job, chosen: dict[str, Estimator]) -> Estimator:
    """One estimator that scores each policy by its own setting, so that all share a pass."""
    policies = job.policies

    def scores(terms: Terms) -> tuple[Array, ...]:
        name = next(name for name, policy in policies.items() if policy is terms.policy)
        return chosen[name].scores(terms)

    return replace(next(iter(chosen.values())), scores=scores, tuning=None, note="")


def _by_evidence(job: Job) -> dict[str, Estimator]:
    """`auto` for every policy, from one pass."""
    policies, scorer = job.policies, job.scorer
    modelled = scorer.model is not None

    def summarise(chunk: Chunk) -> dict[str, Regression]:
        return {name: Regression.of(scorer.terms(chunk, p)) for name, p in policies.items()}

    sums = job.log.reduce(summarise, by_action=modelled or any(p.whole for p in policies.values()))
    return {name: auto(sums[name], modelled=modelled) for name in policies}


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


def _by_slope(job: Job, rule: BySlope) -> Estimator:
    make, power = rule.family
    settings = rule.settings or _ladder(job)[::-1] ** power
    tried = {f"{setting:.12g}": make(setting) for setting in settings}
    _, best = slope_of(replace(job, estimators=tried))
    return replace(tried[best], note=f"SLOPE chose {float(best):.3g} from {len(tried)} settings.")


def _ladder(job: Job) -> Array:
    """Powers of two, from 1 to 16 times the largest weight."""
    heaviest = job.gather(lambda t: Extent.of(t.weight)).high
    return 2.0 ** np.arange(np.ceil(np.log2(16 * max(heaviest, 1))) + 1)


def _by_precision(job: Job, estimator: Estimator) -> Estimator:
    """Count each logger's rows in inverse proportion to the variance of their scores."""
    loggers = list(logger_shares(job.log))

    def rows_of(terms: Terms) -> Array:
        return np.stack([made_by(terms.chunk, name) for name in loggers], axis=1)

    def moments(terms: Terms) -> Array:
        (score,), count = estimator.scores(terms), terms.chunk.count
        powers = np.stack([np.ones(len(score)), score, score**2])
        return np.asarray((powers if count is None else powers * count) @ rows_of(terms))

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
