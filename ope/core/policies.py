"""Policies as tables of probabilities: one row for each context, one column for each action.

`allowed` marks the actions that each context offers. A table of one row stands for every context.
"""

from collections.abc import Iterator

import numpy as np

from ope.core import Array


def uniform(allowed: Array) -> Array:
    """π(a | x) = 1 / K for each of the K allowed actions."""
    return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))


def mix(baseline: Array, candidate: Array, alpha: float) -> Array:
    """π(a | x) = (1 - α) π_b(a | x) + α π_c(a | x).

    Whatever is linear in the policy mixes in the same way: a weight, a score or a value.
    """
    return (1 - alpha) * baseline + alpha * candidate


def epsilon_greedy(best: Array, allowed: Array, epsilon: float) -> Array:
    """π(a | x) = (1 - ε) [a is the best action] + ε / K."""
    table = np.empty((len(best), allowed.shape[1]))
    table[:] = epsilon * uniform(allowed)
    table[np.arange(len(best)), best] += 1 - epsilon
    return table


def softmax(scores: Array, temperature: float = 1.0) -> Array:
    """π(a | x) = exp(s(x, a) / τ) / Σ_b exp(s(x, b) / τ). A score of -∞ gets nothing."""
    table = scores / temperature
    table -= table.max(axis=1, keepdims=True)  # changes no ratio, and keeps exp from overflowing
    np.exp(table, out=table)
    table /= table.sum(axis=1, keepdims=True)
    return table


# Rankers. A `slate` is requests x slots, and holds the column of each slot's item, or -1 if it is
# empty. Marginals are requests x those items x slots: the chance of the item in each slot.


def plackett_luce(log_rates: Array, slate: Array) -> Array:
    """Each slot's chance of its item, given those above: its rate over that of all those left."""
    rows, rest = np.arange(len(slate))[:, None], log_rates.copy()
    shown = np.where(slate >= 0, log_rates[rows, slate], -np.inf)
    rest[rows, np.where(slate >= 0, slate, slate[:, :1])] = -np.inf
    top = rest.max(axis=1, keepdims=True).clip(-1e300)
    rest -= top
    with np.errstate(divide="ignore", invalid="ignore"):
        unshown = top + np.log(np.exp(rest, out=rest).sum(axis=1, keepdims=True))
        left = np.logaddexp.accumulate(np.hstack([unshown, shown[:, ::-1]]), axis=1)[:, :0:-1]
        return np.where(shown > -np.inf, np.exp(shown - left), slate < 0)


def plackett_luce_marginals(log_rates: Array, slate: Array) -> Array:
    """Marginals by quadrature, to about six digits.

    The ranking is a race of exponential clocks, one for each item. An item with rate λ is in slot
    k + 1 with chance ∫ λ exp(-λ t) P(exactly k others have rung by t) dt.
    """
    rows, slots = np.arange(len(slate))[:, None], slate.shape[1]
    if len(slate) > 400:  # so that the work stays in the processor's cache
        blocks = np.array_split(rows[:, 0], len(slate) // 200)
        return np.concatenate([plackett_luce_marginals(log_rates[b], slate[b]) for b in blocks])
    # A gap of 25 between log rates already settles the order, and a wider one would cost points.
    order = np.argsort(-log_rates, axis=1)
    ordered = log_rates[rows, order].clip(-1e300)
    rates = np.exp(np.diff(ordered, axis=1, prepend=ordered[:, :1]).clip(-25).cumsum(axis=1))
    rates /= rates.sum(axis=1, keepdims=True)
    slowest = (rates * (np.arange(rates.shape[1]) >= (slate >= 0).sum(axis=1)[:, None] - 1)).sum(1)
    rates[rows, order] = rates * (ordered > -1e300)
    shown = rates[rows, slate] * (slate >= 0)
    rates[rows, np.where(slate >= 0, slate, slate[:, :1])] = 0

    # The trapezoid rule in log time, until the last slot is all but sure to be filled.
    step = 0.95 / max(slots, 10) ** 0.5
    end = np.log((slots + 6 * slots**0.5 + 15) / slowest.clip(1e-300))
    time = np.exp(np.linspace(-7, end, int((end.max() + 7) / step) + 2))  # points x requests
    rung = np.zeros((slots, *time.shape), np.float32)
    rung[0] = 1
    others = _without_each(_with_clocks(rung, rates.T[rates.any(axis=0)], time), shown.T, time)
    density = shown.T[:, None] * time * np.exp(-shown.T[:, None] * time) * np.log(time[1] / time[0])
    each = [np.einsum("ktn,tn->nk", *pair) for pair in zip(others, density, strict=True)]
    result = np.stack(each, axis=1)
    result[:, :, 0] = shown
    return result


def _with_clocks(rung: Array, rates: Array, time: Array) -> Array:
    """The chance that 0, 1, 2 ... clocks have rung by each time, with these clocks added."""
    rung = rung.copy()
    for rate in rates:
        waits = np.exp((-rate * time).clip(-80).astype(np.float32))
        moved = rung * (1 - waits)
        rung *= waits
        rung[1:] += moved[:-1]
    return rung


def _without_each(rung: Array, rates: Array, time: Array) -> Iterator[Array]:
    """`_with_clocks` for all of these clocks but one, for each in turn. Halves share their work."""
    if len(rates) == 1:
        yield rung
        return
    first, second = np.array_split(rates, 2)
    yield from _without_each(_with_clocks(rung, second, time), first, time)
    yield from _without_each(_with_clocks(rung, first, time), second, time)


def greedy_ranking(places: Array, offers: Array, epsilon: float) -> Array:
    """Each slot's chance of its item, if a slot takes the best item left, or with chance ε any.

    `places` holds each shown item's place in the sorted order, or the number of slots if that is
    less. `offers` is how many items each request has.
    """
    better_above = np.tril(places[:, :, None] > places[:, None, :], -1).sum(axis=2)
    left = (offers[:, None] - np.arange(places.shape[1])).clip(1)
    return np.asarray((1 - epsilon) * (places == better_above) + epsilon / left)


def greedy_marginals(places: Array, offers: Array, epsilon: float) -> Array:
    """That ranker's marginals. For each item, follow how many better ones are still left."""
    better = np.arange(places.shape[1] + 1)  # more than there are slots all count alike
    waiting, result = 1.0 * (places[:, :, None] == better), []
    for slot in range(places.shape[1]):
        each = epsilon / (offers - slot).clip(1)[:, None, None]
        result.append((waiting * ((1 - epsilon) * (better == 0) + each)).sum(axis=2))
        moved = waiting * ((1 - epsilon) * (better > 0) + each * better)
        waiting = waiting * (epsilon - each * (better + 1)) + np.roll(moved, -1, axis=2)
    return np.stack(result, axis=2)
