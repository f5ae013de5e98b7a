"""The two bounds, against Clopper-Pearson, Dirichlet draws and exact binomial sums."""

import numpy as np
import pytest
from scipy import stats

from ope.core.bounds import FUNDS, STAKES, Histogram, betting, bin_scores, gaffke


def histogram(scores):
    return Histogram.from_bins(bin_scores(np.asarray(scores, dtype=float)))


@pytest.mark.parametrize("level", [0.1, 0.01, 1e-5])
@pytest.mark.parametrize(
    ("rows", "clicks"), [(1, 1), (10, 1), (10, 10), (1000, 2), (1000, 999), (1e9, 1e8)]
)
def test_gaffke_is_clopper_pearson_on_clicks(rows, clicks, level):
    bound = gaffke(np.array([0.0, 1.0]), np.array([rows - clicks, clicks], dtype=float), level)
    assert 0.9 < stats.beta.cdf(bound, clicks, rows - clicks + 1) / level < 1.002


@pytest.mark.parametrize(
    ("scores", "count"),
    [([1, 50], [1000, 1]), ([0, 1, 34], [14, 2985, 1]), ([0.01, 1, 100, 1e4], [5, 5, 2, 1])],
)
def test_gaffke_matches_dirichlet_draws(scores, count):
    scores, count = np.array(scores, dtype=float), np.array(count, dtype=float)
    means = np.random.default_rng(0).dirichlet([*count, 1], 200_000)[:, :-1] @ scores
    for level in (0.05, 0.01):
        assert 0.8 < np.mean(means < gaffke(scores, count, level)) / level < 1.07


def test_betting_bound_is_where_plain_wealth_reaches_its_target():
    scores = np.random.default_rng(0).exponential(size=200)
    bound = betting(scores, np.ones(200), 0.05)
    wealth = FUNDS / FUNDS.sum()
    for score in scores:
        wealth = wealth * (1 + STAKES * (score / bound - 1))
    assert wealth.sum() == pytest.approx(20, rel=1e-5)


def test_betting_holds_when_someone_looks_after_every_row():
    """The exact chance of ever crossing, by walking over all counts of clicks."""
    rate, level, alive, crossed = 0.3, 0.1, np.ones(1), 0.0
    for rows in range(1, 121):
        alive = np.convolve(alive, [1 - rate, rate])
        for clicks in np.flatnonzero(alive)[::-1]:
            if betting(np.array([0.0, 1]), np.array([rows - clicks, clicks]), level) <= rate:
                break
            crossed, alive[clicks] = crossed + alive[clicks], 0
    assert 0.1 * level < crossed <= level


@pytest.mark.parametrize("anytime", [False, True])
def test_binning_costs_little_and_never_raises_the_bound(anytime):
    rng = np.random.default_rng(1)
    for scores in (rng.lognormal(0, 2, 500) - 1, rng.uniform(-1, 1, 5000), rng.random(3)):
        exact = (betting if anytime else gaffke)(scores + 1, np.ones(len(scores)), 0.05) - 1
        binned = histogram(scores).lower(-1, 0.05, anytime=anytime)
        assert -1e-4 < (exact - binned) / (scores.mean() - exact) < 0.01


def test_upper_mirrors_lower_and_scores_at_the_floor_give_the_floor():
    scores = np.random.default_rng(2).random(100)
    assert histogram(scores).upper(1, 0.05) == pytest.approx(-histogram(-scores).lower(-1, 0.05))
    assert (
        histogram([-1, -1]).lower(-1, 0.05) == histogram([-1]).lower(-1, 0.05, anytime=True) == -1
    )
    assert histogram(np.zeros(100)).upper(1, 0.05) == pytest.approx(1 - 0.05**0.01, rel=0.01)
