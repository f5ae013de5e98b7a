"""The simulator's logs agree with its exact values."""

import numpy as np
import pytest

import ope

RATES = [[0.1, 0.5, 0.9], [0.6, 0.2, 0.0]]
LOGGER = np.array([[0.7, 0.0, 0.3], [0.2, 0.5, 0.3]])


def test_values_by_hand():
    world = ope.Simulator.from_rates(RATES)
    assert world.value(ope.Fixed({1: 1})) == world.value([0, 1, 0]) == pytest.approx(0.35)
    assert world.value(ope.Greedy(world.model)) == pytest.approx(0.75)
    assert world.value(world.policy(LOGGER)) == pytest.approx(0.28)


def test_rows_follow_the_logger_and_the_rates():
    rows = ope.Simulator.from_rates(RATES).log(100_000, LOGGER, seed=1).to_pandas()
    for (context, action), cell in rows.groupby(["context_id", "action"]):
        assert (cell["propensity"] == LOGGER[context, action]).all()
        assert len(cell) / 50_000 == pytest.approx(LOGGER[context, action], rel=0.04)
        assert cell["reward"].mean() == pytest.approx(RATES[context][action], abs=0.015)


def test_seeds_repeat_and_users_keep_their_context():
    world = ope.Simulator()
    first, again, other = (world.log(500, users=20, seed=s).to_pandas() for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert (first.groupby("user")["context_id"].nunique() == 1).all()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ope.Simulator(rate=0),
        lambda: ope.Simulator.from_rates([0.1, 1.2]),
        lambda: ope.Simulator.from_rates([]),
        lambda: ope.Simulator().log(0),
        lambda: ope.Simulator(actions=2).log(10, [0.5, 0.6]),
        lambda: ope.Simulator(actions=2).value(ope.Fixed({7: 1})),
    ],
)
def test_mistakes_are_refused(mistake):
    with pytest.raises(ope.InputError):
        mistake()


@pytest.mark.parametrize("by_user", [False, True])
def test_the_shop_has_the_lifts_that_it_says(by_user):
    shop = ope.Shop(lift=0.15, returns=-0.1, rate=0.2, tail=3, cap=100)
    assert shop.lift("revenue") == pytest.approx(0.15 * shop.value("revenue"))
    assert shop.lift("returned") == pytest.approx(-0.1 * shop.value("returned"))
    rows = shop.rows(400_000, share=0.3, by_user=by_user)
    weight = rows["new_p"] / rows["propensity"]
    for column in ("click", "revenue", "returned"):
        value, lift = shop.value(column), shop.lift(column)
        assert rows[column].mean() == pytest.approx(value + 0.3 * lift, rel=0.02)
        assert (weight * rows[column]).mean() == pytest.approx(value + lift, rel=0.04)
