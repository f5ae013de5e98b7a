"""Situations that trip up off-policy evaluation, each with its right result."""

import numpy as np
import pandas as pd
import pytest

import ope

LOGGER = np.array([0.6, 0.3, 0.1])
FIRST, LAST = ope.Fixed({0: 1}), ope.Fixed({2: 1})


def frame(rows=2000, rates=(0.2, 0.4, 0.6)):
    rng = np.random.default_rng(0)
    action = rng.choice(3, rows, p=LOGGER)
    reward = (rng.random(rows) < np.array(rates)[action]).astype(float)
    return pd.DataFrame({"action": action, "reward": reward, "propensity": LOGGER[action]})


def result(rows, candidate, estimator="ips", **options):
    log = ope.read_log(rows) if isinstance(rows, pd.DataFrame) else rows
    return ope.evaluate(log, candidate, estimators=estimator, **options).iloc[0]


def weights(rows, action):
    return (rows.action == action) / rows.propensity


def test_every_reward_is_one():
    found = result(frame().assign(reward=1), ope.Uniform(), "snips", interval="bootstrap")
    assert [found.ci_low, found.value, found.ci_high] == pytest.approx([1, 1, 1], abs=1e-12)


def test_no_clicks_at_all():
    log = ope.read_log(frame().assign(reward=0))
    found = result(log, LAST)
    assert found.value == found.ci_low == 0
    assert 0 < found.ci_high < 0.05
    assert not ope.certify(log, LAST).certified


@pytest.mark.parametrize("bad", ["0", "-0.5", "1.7", "45%", ""])
def test_an_impossible_propensity(bad, tmp_path):
    rows = frame(20).astype({"propensity": str}).rename(columns={"propensity": "p"})
    rows.loc[[3, 9], "p"] = bad
    rows.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ope.InputError, match=r"Column 'p' .* row 5 of .*log.csv \(2 such rows"):
        ope.read_log(tmp_path / "log.csv", propensity="p")


def test_no_propensity_column():
    with pytest.raises(ope.InputError, match=r"""'action', 'reward'.*propensity="estimate"""):
        ope.read_log(frame().drop(columns="propensity"))


def test_every_propensity_is_one_and_the_candidate_differs():
    log = ope.read_log(frame().assign(propensity=1))
    certificate = ope.certify(log, LAST)
    assert not certificate.certified
    assert "COPE" in str(certificate)
    assert "COPE" in result(log, LAST).note


def test_the_candidate_favours_an_action_that_was_never_logged():
    found = result(frame(), ope.Fixed({0: 0.1, "new": 0.9}))
    assert 0 < found.ci_low <= 0.1 * 0.2 + 0.9 * 0
    assert 0.1 * 0.2 + 0.9 * 1 <= found.ci_high < 0.95
    assert found.unsupported == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("bad", [[1.2, -0.2, 0], [0.5, 0.2, 0.2]])
def test_a_candidate_row_that_is_no_distribution(bad):
    table = np.full((20, 3), 1 / 3)
    table[7] = bad
    with pytest.raises(ope.InputError, match=r"row 7\b"):
        result(ope.read_log(frame(20), actions=range(3)), table)


@pytest.mark.parametrize("names", [["sku-9", "sku-10", "sku-1"], [205, 101, 7]])
def test_actions_are_labels(names):
    rows, chances = frame(), [0.1, 0.2, 0.7]
    plain = result(rows, ope.Fixed(dict(enumerate(chances))))
    table = pd.DataFrame([chances] * len(rows), columns=names)
    named = result(rows.assign(action=np.array(names)[rows.action]), table)
    expected = (np.array(chances)[rows.action] / rows.propensity * rows.reward).mean()
    assert named.value == pytest.approx(expected) == plain.value
    assert named.ci_low < expected < named.ci_high


def test_positions_may_start_anywhere_or_be_absent():
    rows = frame()
    slot = np.arange(len(rows)) % 3
    tables = [
        ope.evaluate(ope.read_log(variant), LAST, estimators=["ips", "dr"], reward_model="linear")
        for variant in (rows.assign(position=slot), rows.assign(position=slot + 1), rows)
    ]
    pd.testing.assert_frame_equal(tables[0], tables[1])
    assert tables[2].value[0] == tables[0].value[0]
    assert tables[2].value[1] == pytest.approx(tables[0].value[1], abs=0.01)


def test_train_on_one_log_and_score_another_with_other_levels():
    train, test = ope.load_obd("men"), ope.load_obd("men", logger="bts")
    model = ope.fit_reward_model(train)
    seen, rows = train.to_pandas(), test.to_pandas()
    features = [f"user_feature_{j}" for j in range(4)]
    assert any(set(rows[name]) - set(seen[name]) for name in features)
    assert str(seen.user_feature_0[0]) in model.design.context.levels["user_feature_0"]
    assert model.predict(test).stack().between(0, 1).all()
    # A row is predicted alike whichever levels its neighbours have.
    mixed = ope.read_log(pd.concat([rows[:50], seen[:50]], ignore_index=True), actions=range(34))
    apart = np.vstack([model.predict(test)[:50], model.predict(train)[:50]])
    np.testing.assert_allclose(model.predict(mixed), apart, rtol=1e-6)


def test_opposite_candidates_get_different_values():
    table = ope.evaluate(
        ope.read_log(frame()),
        {"worst": FIRST, "best": LAST},
        estimators=["ips", "snips", "dm", "dr"],
        reward_model="linear",
    )
    values = table.pivot(index="estimator", columns="policy", values="value")
    assert values.worst.tolist() == pytest.approx([0.2] * 4, abs=0.05)
    assert values.best.tolist() == pytest.approx([0.6] * 4, abs=0.1)


def test_six_rows_a_rare_action_and_no_click_to_train_on():
    rows = {"action": [0, 0, 0, 0, 0, 1], "reward": [0, 0, 0, 0, 1, 1]}
    log = ope.read_log(rows | {"propensity": [0.8] * 5 + [0.2]})
    train, test = log.split(0.7)
    model = ope.fit_reward_model(train)
    table = ope.evaluate(test, ope.Uniform(), estimators=["ips", "dm", "dr"], reward_model=model)
    ips = (0.5 / 0.8 + 0.5 / 0.2) / 2
    assert table.value.tolist() == pytest.approx([ips, 0, ips])
    assert not ope.certify(log, ope.Uniform()).certified


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 80)])
def test_rewards_that_are_not_clicks(low, high):
    rows = frame().assign(reward=lambda rows: low + (high - low) * rows.reward)
    assert result(rows, LAST).value == pytest.approx((weights(rows, 2) * rows.reward).mean())
    assert not ope.certify(ope.read_log(rows), LAST).goal.exact  # no range, so no exact bound
    stated = ope.certify(ope.read_log(rows, reward_range=(low, high)), LAST)
    assert stated.reward_range == (low, high)
    assert 0 < stated.lower_bound < (0.6 - 0.3) * (high - low)


def test_dr_below_zero_is_shown_with_the_reason():
    rows = pd.DataFrame({"action": [2, 2, 0, 1], "reward": 0, "propensity": [0.1, 0.1, 0.6, 0.3]})
    found = result(rows, LAST, "dr", reward_model=np.full((4, 3), 0.5))
    assert found.value == pytest.approx(0.5 - 0.5 * 20 / 4)
    assert "outside" in found.note


@pytest.mark.parametrize("interval", ["bootstrap", "normal"])
def test_the_interval_of_sndr_is_around_sndr(interval):
    rows = frame().assign(propensity=lambda rows: rows.propensity / 3)  # the mean weight is 3
    guess, w = np.full((len(rows), 3), 0.1), weights(rows, 0)
    found = result(rows, FIRST, "sndr", reward_model=guess, interval=interval)
    assert found.value == pytest.approx(0.1 + (w * (rows.reward - 0.1)).sum() / w.sum())
    assert found.ci_low < found.value < found.ci_high < 0.1 + (w * (rows.reward - 0.1)).mean()
    assert (found.ci_low + found.ci_high) / 2 == pytest.approx(found.value, abs=0.01)


@pytest.mark.parametrize("estimator", ["ips", "weighted_ips", "balanced_ips"])
def test_one_of_several_loggers_has_no_clicks(estimator):
    quiet = pd.DataFrame({"action": [0, 1, 2] * 4, "reward": 0, "propensity": 1 / 3, "by": "b"})
    log = ope.read_log(pd.concat([frame().assign(by="a"), quiet]), domain="by")
    loggers = {"a": ope.Fixed(dict(enumerate(LOGGER))), "b": ope.Uniform()}
    found = result(log, FIRST, estimator, loggers=loggers)
    assert found.value == pytest.approx(0.2, abs=0.05)
    assert found.ci_low < 0.2 < found.ci_high < 0.35


def test_timestamps_are_sorted_by_true_time(tmp_path):
    times = {
        "2024-01-01 10:00:00.5+00:00": 3,
        "2024-01-01T11:30:00+02:00": 1,
        "2024-01-01 10:00:01": 4,
        "2024-01-01T10:00:00Z": 2,
        "2024-01-01 05:15:00.250-0500": 5,
    }
    rows = frame(5).assign(timestamp=list(times), rank=list(times.values()))
    rows.to_csv(tmp_path / "log.csv")
    log = ope.read_log(tmp_path / "log.csv")
    for count in range(1, 5):
        assert set(log.head(count).to_pandas()["rank"]) == set(range(1, count + 1))
