"""Logs that are slightly off: rounded, ramped, with stray dates, or with a column in two tables."""

import joblib
import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor

import ope
from ope.evaluation.checks import faults

LONG = {"request": "request_id", "chosen": "shown"}
START, HOUR = pd.Timestamp("2026-03-01"), pd.Timedelta(hours=1)


def offers(p, new_p, seed=0):
    """A long log in which every item is clicked half of the time."""
    rng, (n, k) = np.random.default_rng(seed), p.shape
    taken = (rng.random((n, 1)) > p.cumsum(axis=1)).sum(axis=1)
    rows = {"request_id": np.arange(n).repeat(k), "action": np.tile(list("abcd")[:k], n)}
    rows |= {"shown": (np.arange(k) == taken[:, None]).ravel(), "propensity": p.ravel()}
    return pd.DataFrame(rows | {"new_p": new_p.ravel(), "reward": rng.integers(2, size=n * k)})


def value(log, candidate, estimator="ips"):
    return ope.evaluate(log, candidate, estimators=estimator, interval=None).value[0]


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_offers_give_nearly_the_exact_estimate(decimals):
    rows = offers(*np.random.default_rng(1).dirichlet([9] * 4, (2, 2000)))
    log = ope.read_log(rows.round(decimals), **LONG)
    exact = value(ope.read_log(rows, **LONG), "new_p")
    assert value(log, "new_p") == pytest.approx(exact, rel=0.002)
    assert ope.certify(log, "new_p").decision == "wait"


def test_propensities_that_were_rounded_down_give_no_lift():
    p = np.tile([0.9625, 0.0125, 0.0125, 0.0125], (4000, 1))
    rows = offers(p, p[:, ::-1])
    exact = value(ope.read_log(rows, **LONG), "new_p")
    assert value(ope.read_log(rows.round(2), **LONG), "new_p") == pytest.approx(exact)


def test_a_candidate_that_sums_to_more_than_one_gains_nothing():
    p = np.tile([0.6, 0.4], (500, 1))
    log = ope.read_log(offers(p, p + 0.005), **LONG)
    for candidate in ("new_p", p + 0.005, {"a": 0.605, "b": 0.405}, lambda _: p + 0.005):
        assert value(log, candidate) == pytest.approx(log.mean_reward)
    with pytest.raises(ope.InputError, match="sum to 1"):
        value(log, p + 0.01)


def test_a_long_column_that_is_constant_is_a_whole_policy():
    p = np.random.default_rng(1).dirichlet([9] * 4, 300)
    log = ope.read_log(offers(p, np.full_like(p, 0.25)), **LONG)
    model = ope.fit_reward_model(ope.read_log(offers(p, p, seed=2), **LONG))
    table = ope.evaluate(log, ["new_p", "uniform"], estimators="dr", reward_model=model)
    assert table.value[0] == table.value[1]


def test_a_second_chosen_row_is_blamed_before_its_empty_reward():
    rows = {"request_id": 1, "action": ["a", "b"], "shown": 1, "reward": [1, None]}
    with pytest.raises(ope.InputError, match="has more than one"):
        ope.read_log(rows | {"propensity": 0.5}, **LONG)


def test_a_constant_propensity_must_fit_the_number_of_arms():
    rows = {"action": list("abc") * 50, "reward": [1, 0, 0] * 50}
    with pytest.raises(ope.InputError, match="each of the 3 actions"):
        ope.read_log(rows, propensity=0.5)
    for third in (0.333, 0.33, dict.fromkeys("abc", 0.333)):
        log = ope.read_log(rows, propensity=third)
        assert log.fixed_logger == pytest.approx([1 / 3] * 3)
        assert value(log, "a") == pytest.approx(1)
    assert ope.read_log(rows, propensity=0.25).fixed_logger is None  # a fourth arm may be missing


def test_an_action_is_a_policy_unless_a_column_has_its_name():
    rows = {"action": [0, 1] * 200, "reward": [0, 1] * 200}
    assert ope.certify(ope.read_log(rows, propensity=0.5), 1, baseline="0").lift == pytest.approx(1)
    rows |= {"action": ["old", "new"] * 200, "new": "old"}
    assert value(ope.read_log(rows, propensity=0.5), "new") == 0


def with_events(change, **more):
    decided = pd.DataFrame({"id": range(100), "time": START + np.arange(100) * HOUR})
    events = change(decided.assign(time=decided.time + HOUR / 2, paid=1, returned=1))
    decided = decided.assign(action=["a", "b"] * 50, propensity=0.5, **more)
    return ope.read_log(decided, events=events, on="id", reward="paid", window="1d")


@pytest.mark.parametrize("key", [3, 777])
def test_a_stray_date_closes_no_window(key):
    stray = pd.DataFrame({"id": [key], "time": pd.Timestamp("2099"), "paid": 1, "returned": 0})
    assert len(with_events(lambda events: pd.concat([events, stray]))) == 76


def test_events_without_hours_are_refused():
    with pytest.raises(ope.InputError, match=r"95 of the 100 events .* without hours"):
        with_events(lambda events: events.assign(time=events.time.dt.floor("D")))


def test_an_outcome_in_both_tables_is_refused():
    with pytest.raises(ope.InputError, match="'paid' is in both"):
        with_events(pd.DataFrame, paid=0)
    log = with_events(pd.DataFrame, returned=0)
    with pytest.raises(ope.InputError, match="'returned' is in both"):
        ope.certify(log, "a", guardrails=[ope.Guardrail("returned", rise=0.1)])


@pytest.mark.parametrize("user", [False, "visitor"])
def test_a_ramp_needs_a_column_of_propensities(user):
    share = np.repeat([0.1, 0.5], 1500)
    treated = np.random.default_rng(0).random(3000) < share
    rows = {"action": treated * 1, "reward": 0, "time": np.arange(3000), "visitor": np.arange(3000)}
    (fault,) = faults(ope.read_log(rows, propensity={0: 0.7, 1: 0.3}, user=user))
    assert "ramp" in fault
    rows["propensity"] = np.where(treated, share, 1 - share)
    assert not faults(ope.read_log(rows, user=user))


def test_users_whom_the_treatment_keeps_for_longer_are_no_ramp():
    arm = np.random.default_rng(0).integers(2, size=3000)
    user = np.arange(3000).repeat(1 + 3 * arm)
    day = pd.Series(user).groupby(user).cumcount() + user / 3000
    rows = {"user": user, "action": arm[user], "time": day, "reward": 0}
    assert not faults(ope.read_log(rows, propensity=0.5))


def test_a_log_outlives_the_joblib_worker_that_read_it(tmp_path):
    p = np.random.default_rng(1).dirichlet([9] * 4, (2, 200))
    offers(*p).to_csv(path := tmp_path / "log.csv")
    (log,) = joblib.Parallel(2)([joblib.delayed(ope.read_log)(path, **LONG)])
    get_reusable_executor(reuse=True).shutdown(wait=True)
    assert value(log, "new_p") == value(ope.read_log(path, **LONG), "new_p")
