"""Policies as tables of probabilities: one row for each context, one column for each action."""

import numpy as np

from ope.core import Array


def softmax(logits: Array) -> Array:
    """Each row's exp(logits), normalised. It works in place."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits
