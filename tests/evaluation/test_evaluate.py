"""`evaluate` and `bootstrap`: the table, and intervals against plain reference code."""

import numpy as np
import pandas as pd
import pytest

import ope
from ope.estimators import NAMES, find

WORLD = ope.Simulator(4, rate=0.3, seed=0)
LOGGER, POLICY = np.array([0.6, 0.25, 0.1, 0.05]), np.array([0.1, 0.1, 0.3, 0.5])
MODEL = np.array([0.5, 0.1, 0.2, 0.4])
LOG = WORLD.log(2000, LOGGER[None], seed=1)
FRAME = LOG.to_pandas()
BASIC = ["ips", "snips", "dr", "sndr", "clipped_dr:3"]
OPTIONS = {"estimators": BASIC, "reward_model": MODEL[None]}


def plain(action, reward, times):
    """The basic estimators, where each row counts some number of `times`."""
    w, error, direct = (POLICY / LOGGER)[action], reward - MODEL[action], POLICY @ MODEL
    paid, weight, fix, clipped = np.average(
        [w * reward, w, w * error, w.clip(max=3) * error], axis=1, weights=times
    )
    return np.array([paid, paid / weight, direct + fix, direct + fix / weight, direct + clipped])


def test_rows_come_by_policy_then_estimator():
    names = ["auto", "ips", "dros", "mrdr", "snips"]
    table = ope.evaluate(LOG, {"z": POLICY[None], "a": ope.Uniform()}, estimators=names)
    assert list(zip(table.policy, table.estimator, strict=True)) == [
        (policy, name) for policy in "za" for name in names
    ]
    assert list(table.columns[:6]) == [
        "policy",
        "estimator",
        "value",
        "ci_low",
        "ci_high",
        "covers",
    ]


def test_the_default_leads_with_auto():
    policies = {"z": POLICY[None], "a": ope.Uniform()}
    table = ope.evaluate(LOG, policies)
    assert table.estimator.tolist() == ["auto", "ips", "snips"] * 2
    alone = [ope.evaluate(LOG, {name: policies[name]}, estimators="auto") for name in policies]
    pd.testing.assert_frame_equal(table[::3], pd.concat(alone).set_axis([0, 3]))
    with_model = ope.evaluate(LOG, POLICY[None], reward_model=MODEL[None])
    assert with_model.estimator.tolist() == ["auto", "ips", "snips", "dm", "dr"]


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_the_default_needs_no_more_rows_than_ips(rows):
    assert np.isfinite(ope.evaluate(LOG.head(rows), ope.Uniform()).value).all()


def test_normal_intervals_match_the_jackknife():
    action, reward, rows = FRAME.action.to_numpy(), FRAME.reward.to_numpy(), len(FRAME)
    left_out = np.array([plain(action, reward, np.arange(rows) != i) for i in range(rows)])
    table = ope.evaluate(LOG, POLICY[None], interval="normal", **OPTIONS)
    np.testing.assert_allclose(table.value, plain(action, reward, np.ones(rows)))
    reach = 1.959964 * left_out.std(axis=0) * (rows - 1) ** 0.5
    np.testing.assert_allclose(table.ci_high - table.value, reach, rtol=0.01)
    assert table.covers.tolist() == ["policy value"] * 4 + ["estimator's own mean"]


@pytest.mark.parametrize("copies", [1, 4])
def test_the_bootstrap_matches_a_plain_loop_and_resamples_users(copies):
    rng, rows = np.random.default_rng(0), len(FRAME)
    action, reward = FRAME.action.to_numpy(), FRAME.reward.to_numpy()
    times = (np.bincount(rng.integers(rows, size=rows), minlength=rows) for _ in range(3000))
    draws = np.array([plain(action, reward, count) for count in times])
    frame = pd.concat([FRAME.assign(user=range(rows))] * copies, ignore_index=True)
    log = ope.read_log(frame, user="user") if copies > 1 else LOG
    table = ope.evaluate(log, POLICY[None], interval="bootstrap", resamples=3000, **OPTIONS)
    gaps = table[["ci_low", "ci_high"]].T - np.quantile(draws, [0.025, 0.975], axis=0)
    assert (abs(gaps) < 0.25 * draws.std(axis=0)).all(axis=None)
    ours = ope.bootstrap(log, POLICY[None], resamples=3000, **OPTIONS)
    np.testing.assert_allclose(ours.corr(), np.corrcoef(draws.T), atol=0.06)


BY_ROW = "row", "balanced", "embedded"
SINGLE = [name for name in NAMES if find(name).weighting in BY_ROW]


def with_two_loggers(seed):
    tables = {"old": LOGGER[None], "flat": np.full((1, 4), 0.25)}
    logs = {k: WORLD.log(750, t, seed=[seed, len(k)]).to_pandas() for k, t in tables.items()}
    frame = pd.concat([rows.assign(maker=k) for k, rows in logs.items()], ignore_index=True)
    log = ope.read_log(frame.assign(kind=frame.action), domain="maker")
    return log, {
        "estimators": SINGLE,
        "reward_model": MODEL[None],
        "loggers": tables,
        "embedding": "kind",
    }


def test_safe_intervals_cover_the_policys_value_beside_every_estimator():
    truth, runs = WORLD.value(POLICY[None]), map(with_two_loggers, range(12))
    table = pd.concat([ope.evaluate(log, POLICY[None], **options) for log, options in runs])
    assert ((table.ci_low < truth) & (table.ci_high > truth)).mean() >= 0.95
    assert (table.ci_high - table.ci_low).max() < 0.35
    assert table.covers.str.startswith("policy value").all()


@pytest.mark.parametrize("interval", ["safe", "bootstrap"])
def test_chunks_dont_change_any_result(interval, monkeypatch):
    log, options = with_two_loggers(0)
    whole = ope.evaluate(log, POLICY[None], interval=interval, **options)
    monkeypatch.setattr("ope.data.log.CHUNK_CELLS", 3000)
    cut = ope.evaluate(log, POLICY[None], interval=interval, **options)
    pd.testing.assert_frame_equal(whole, cut, rtol=1e-6)


def test_snips_of_all_ones_has_no_spread():
    log = ope.read_log(FRAME.assign(reward=1))
    row = ope.evaluate(log, POLICY[None], estimators="snips", interval="bootstrap").iloc[0]
    assert (row.value, row.ci_low, row.ci_high) == pytest.approx((1, 1, 1))


def test_no_clicks_leave_room_above_zero():
    table = ope.evaluate(ope.read_log(FRAME.assign(reward=0)), POLICY[None])
    assert (table.value == 0).all()
    assert table.ci_high.between(0.001, 0.05).all()


def test_an_action_never_logged_could_be_worth_anything():
    table = ope.evaluate(LOG, {0: 0.1, "new": 0.9}, estimators=[*BASIC, "auto", "beta_ips"])
    known = 0.1 * WORLD.rates[:, 0].mean()
    assert (table.ci_low <= known).all()
    assert (table.ci_high >= known + 0.9).all()
    assert table.unsupported.tolist() == pytest.approx([0.9] * 7)


def test_an_impossible_estimate_is_shown_with_its_reason():
    frame = pd.DataFrame({"action": [0, 1, 1], "reward": 0, "propensity": [0.1, 0.9, 0.9]})
    table = ope.evaluate(ope.read_log(frame), {0: 1}, estimators="dr", reward_model=np.ones((1, 2)))
    assert table.value[0] == pytest.approx(1 - 10 / 3)
    assert "outside the rewards' range" in table.note[0]


@pytest.mark.parametrize(
    "options",
    [{"interval": "exact"}, {"confidence": 95}, {"interval": "bootstrap", "resamples": 1}],
)
def test_bad_settings(options):
    with pytest.raises(ope.InputError):
        ope.evaluate(LOG, ope.Uniform(), **options)


def split_by_user(visits, lost=0.0):
    """An even A/B test, in which the arms' users have these mean numbers of rows."""
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=4000)
    rows = (1 + rng.poisson(np.take(visits, arm) - 1)) * (rng.random(4000) >= lost * (1 - arm))
    frame = pd.DataFrame({"user": np.arange(4000).repeat(rows), "action": arm.repeat(rows)})
    frame["reward"] = 1.0 * (rng.random(len(frame)) < 0.1 + 0.1 * frame.action)
    return ope.read_log(frame.assign(propensity=0.5), user="user")


@pytest.mark.parametrize("visits", [(3, 6), (6, 3), (4, 4)])
def test_weights_are_judged_by_user_where_users_were_randomised(visits):
    log = split_by_user(visits)
    found = ope.evaluate(log, ope.Fixed({1: 1}), estimators="snips").iloc[0]
    assert "mismatch" not in found.note and found.unsupported == 0
    assert ("more rows in one arm" in found.note) == (visits[0] != visits[1])
    assert found.ci_low < 0.2 < found.ci_high < found.ci_low + 0.03
    certified = ope.certify(log, ope.Fixed({1: 1})).diagnostics
    assert found.mean_weight == pytest.approx(certified["mean_weight"])


def test_users_lost_from_one_arm_are_still_noted():
    note = ope.evaluate(split_by_user((4, 4), lost=0.4), ope.Fixed({1: 1})).note[0]
    assert "contradict the propensities" in note or "mismatch" in note
