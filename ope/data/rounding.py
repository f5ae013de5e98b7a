"""Probabilities that were rounded: how far from 1 they may sum, and how to make them sum to 1."""

import numpy as np

from ope.core import Array

EXACT = 1e-6  # a sum this near to 1 is left as it is


def rounding(stated: Array) -> float:
    """How far these numbers may have been rounded, if to two decimals or more."""
    for decimals in (2, 3, 4):
        if np.allclose(stated[:1000], stated[:1000].round(decimals), rtol=1e-6, atol=0):
            return 0.5 / 10**decimals
    return 1e-9


def beyond_rounding(totals: Array, stated: Array, terms: Array | int) -> Array:
    """Which totals, each of so many `terms` among `stated`, are too far from 1. NaN is."""
    bad = ~(abs(totals - 1) <= 0.01 + EXACT)
    if bad.any():
        bad &= ~(abs(totals - 1) <= np.minimum(terms * rounding(stated[stated > 0]), 0.05) + EXACT)
    return np.asarray(bad)


def improper(table: Array) -> Array:
    """Which rows aren't probabilities that sum to 1. A missing value makes a row so."""
    usable = table if table.min(initial=0) >= 0 else np.where(table >= 0, table, np.nan)
    return beyond_rounding(usable @ np.ones(table.shape[1]), table, table.shape[1])


def unrounded(stated: Array, owner: Array) -> Array:
    """Each owner's probabilities, made to sum to 1. Zeros stay.

    Rounding moves a small probability as far as a large one, so they share the gap equally:
    0.96, 0.01, 0.01, 0.01 become 0.9625 and three of 0.0125. Scaling would leave the small ones
    too small, and their weights too large.
    """
    step = (1 - np.bincount(owner, stated)) / np.bincount(owner, stated > 0)
    moved = np.maximum(stated + step[owner] * (stated > 0), stated / 2)
    return np.asarray(moved / np.bincount(owner, moved)[owner])


def unrounded_rows(table: Array) -> Array:
    """`unrounded`, for each row of a table."""
    if (abs(table @ np.ones(table.shape[1]) - 1) <= EXACT).all():
        return table
    owner = np.repeat(np.arange(len(table)), table.shape[1])
    return unrounded(table.ravel().astype(float), owner).reshape(table.shape)
