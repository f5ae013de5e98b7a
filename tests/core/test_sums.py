"""Sums merge in any order, and users are summed in bounded memory."""

from functools import reduce

import numpy as np
import pytest

from ope.core import sums
from ope.core.sums import Extent, Moments, Tails, UnitTotals, merge


def test_moments_give_the_clustered_covariance_of_a_ratio():
    rng = np.random.default_rng(0)
    size = rng.integers(1, 9, 50).astype(float)
    table = np.vstack([rng.normal(size), rng.normal(-size), size])
    found = Moments(table[:, :20], products=True) + Moments(table[:, 20:], products=True)
    means = table[:2].sum(axis=1) / size.sum()
    assert found.means == pytest.approx(means)
    assert found.covariance([0, 1]) == pytest.approx(
        np.cov(table[:2] - np.outer(means, size)) * 50 / size.sum() ** 2
    )


@pytest.mark.parametrize("users", [40, 3000])
def test_users_totals_do_not_depend_on_the_cuts_and_never_outgrow_their_room(monkeypatch, users):
    monkeypatch.setattr(sums, "MOST_UNITS", 64)
    rng = np.random.default_rng(1)
    keys = rng.integers(2**63, size=users).astype(np.uint64)[rng.integers(users, size=5000)]
    table = np.vstack([rng.normal(size=5000), np.ones(5000)])
    groups = keys if users <= 64 else keys % 64
    expected = np.transpose([table[:, groups == group].sum(axis=1) for group in np.unique(groups)])
    for pieces in (1, 7, 300):
        merged = None
        for rows in np.array_split(rng.permutation(5000), pieces):
            merged = merge(merged, UnitTotals.of(keys[rows], table[:, rows]))
        assert merged.table == pytest.approx(expected)
        assert pieces == 1 or sum(len(held) for held, _ in merged.pieces) <= 3 * 64


def test_dicts_merge_key_by_key():
    parts = [{"n": 1, "seen": Extent(0, 2)}, {"n": 2, "new": 5}, {"seen": Extent(-1, 1)}]
    assert reduce(merge, parts) == {"n": 3, "seen": Extent(-1, 2), "new": 5}


@pytest.mark.parametrize("clicks", [0, 1, 99, 100])
def test_for_clicks_0_and_1_are_always_plausible(clicks):
    rewards = 1.0 * (np.arange(100) < clicks)
    found = Tails(rewards - rewards.mean()).plausible(rewards.mean(), Extent(0, 1))
    assert (found.low, found.high) == pytest.approx((0, 1))
