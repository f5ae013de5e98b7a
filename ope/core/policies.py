"""Policies as tables of probabilities: one row for each context, one column for each action.

`allowed` marks the actions that each context offers. A table of one row stands for every context.
"""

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
