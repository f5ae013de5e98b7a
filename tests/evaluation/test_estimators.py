"""Estimators against reference values from Open Bandit Pipeline 0.5.5, and by enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import ope
from ope.evaluation.weights import mrdr_weights
from ope.policies.candidates import as_policy

ACTION, MAKER = np.array([0, 1, 2, 0, 1, 2]), np.array([0, 0, 0, 1, 1, 1])
LOGGERS = np.array([[0.5, 0.4, 0.1], [0.2, 0.3, 0.5]])
CANDIDATE = np.array([[0.2, 0.2, 0.6], [0.1, 0.6, 0.3]] * 3)
MODEL = np.array([[0.5, 0.2, 0.7], [0.3, 0.4, 0.6]] * 3)
SIX = pd.DataFrame(
    {
        "action": ACTION,
        "reward": [1, 0, 1, 0, 1, 1],
        "propensity": LOGGERS[MAKER, ACTION],
        "maker": MAKER,
        "first": LOGGERS[0, ACTION],
        "second": LOGGERS[1, ACTION],
        "kind": [0, 0, 1, 0, 1, 1],
    }
)
EXTRAS = {"loggers": {0: "first", 1: "second"}, "embedding": "kind"}
REFERENCE = {
    "ips": 1.2777777777777777,
    "clipped_ips:2": 0.611111111111111,
    "snips": 0.7931034482758622,
    "dm": 0.505,
    "dr": 0.8422222222222224,
    "clipped_dr:2": 0.6422222222222224,
    "sndr": 0.7143103448275863,
    "switch_dr:2": 0.5422222222222223,
    "dros:2": 0.5889982032754594,
    "subgaussian_ips:0.25": 0.7551990493166963,
    "subgaussian_dr:0.25": 0.7015028435616671,
    "balanced_ips": 0.6904761904761906,
    "balanced_dr": 0.666904761904762,
    "weighted_ips": 0.44247864359741557,
    "mips": 0.7936507936507936,
    "snmips": 0.7352941176470588,
}


def value(log, candidate, name, **options):
    return ope.evaluate(log, candidate, estimators=name, interval=None, **options).value.item()


def on_six(name, frame=SIX, **options):
    log = ope.read_log(frame, domain="maker")
    return value(log, CANDIDATE, name, **{"reward_model": MODEL, **EXTRAS, **options})


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_values(name):
    assert on_six(name) == pytest.approx(REFERENCE[name], abs=1e-9)


def test_mrdr_weights_give_the_reference_value():
    log = ope.read_log(SIX)
    policy = as_policy(log, CANDIDATE)
    model = ope.fit_reward_model(log, "constant", weights=lambda c: mrdr_weights(policy, c))
    found = value(log, CANDIDATE, "dr", reward_model=model.predict(log))
    assert found == pytest.approx(0.7093802345058626, abs=1e-9)


def test_mrdr_fits_where_the_policy_is():
    log = ope.Simulator.from_rates([0.9, 0.1, 0.1, 0.1]).log(4000, seed=0)
    draws = ope.bootstrap(
        log, ope.Fixed({0: 1}), estimators=["dr", "mrdr"], reward_model="constant"
    )
    assert draws["candidate", "mrdr"].std() < 0.6 * draws["candidate", "dr"].std()
    assert draws["candidate", "mrdr"].mean() == pytest.approx(0.9, abs=0.03)


def test_the_others_against_their_formulas():
    chance, reward = CANDIDATE[range(6), ACTION], SIX.reward.to_numpy()
    w = chance / SIX.propensity.to_numpy()
    baseline = np.polyfit(w, w * reward, 1)[0]
    assert on_six("beta_ips") == pytest.approx(baseline + np.mean(w * (reward - baseline)))
    assert on_six("log_smoothing:0.5") == pytest.approx(np.mean(2 * np.log(1 + w * reward / 2)))


def test_replay_is_the_limit_of_rejection_sampling():
    w = CANDIDATE[range(6), ACTION] / SIX.propensity.to_numpy()
    kept = np.random.default_rng(0).random((100_000, 6)) < w / w.max()
    assert on_six("replay") == pytest.approx(kept.sum(0) @ SIX.reward / kept.sum(), abs=0.003)


def population(loggers, rates):
    """Every (context, logger, action, reward), each as often as its probability says."""
    rows = [
        (x, maker, action, reward, table[x][action])
        for (maker, table, share), x, action, reward in product(loggers, (0, 1), range(3), (0, 1))
        for _ in range(round(100 * share * table[x][action] * abs(1 - reward - rates[x][action])))
    ]
    return pd.DataFrame(rows, columns=["x", "maker", "action", "reward", "propensity"])


RATES = np.array([[0.2, 0.2, 0.9], [0.5, 0.5, 0.1]])  # actions 0 and 1 are of one kind
TRUTH = np.vecdot(CANDIDATE[:2], RATES).mean()


def expectation(name, *tables):
    """A mean of scores has the same expectation at any size: its value on the population."""
    frame = population([(k, table, k + 1) for k, table in enumerate(tables)], RATES)
    log = ope.read_log(frame.assign(kind=frame.action // 2), domain="maker", actions=range(3))
    loggers = {k: np.array(table)[frame.x] for k, table in enumerate(tables)}
    options = {"loggers": loggers, "embedding": "kind", "reward_model": MODEL[frame.x]}
    return value(log, CANDIDATE[frame.x], name, **options)


@pytest.mark.parametrize("name", ["ips", "dr", "balanced_ips", "balanced_dr", "mips"])
def test_unbiased_with_a_wrong_model(name):
    assert expectation(name, LOGGERS, LOGGERS[::-1]) == pytest.approx(TRUTH, abs=1e-12)


@pytest.mark.parametrize(
    "name", ["snips", "replay", "sndr", "beta_ips", "weighted_ips", "weighted_dr"]
)
def test_right_in_the_limit(name):
    assert expectation(name, LOGGERS, LOGGERS[::-1]) == pytest.approx(TRUTH, abs=1e-9)


@pytest.mark.parametrize("name", ["dm", "clipped_dr:2", "dros:2", "log_smoothing:1"])
def test_those_that_admit_to_bias_have_it(name):
    assert ope.estimators.find(name).biased
    assert abs(expectation(name, LOGGERS) - TRUTH) > 0.005


@pytest.mark.parametrize("name", ["balanced_ips", "balanced_dr", "mips"])
def test_unbiased_where_one_logger_skips_an_action(name):
    tables = [[0.5, 0, 0.5]] * 2, LOGGERS
    assert abs(expectation("ips", *tables) - TRUTH) > 0.005
    assert expectation(name, *tables) == pytest.approx(TRUTH, abs=1e-12)


def test_mrdr_is_unbiased_over_every_log_of_four_rows():
    logger, rates, mean = np.array([0.25, 0.75]), np.array([0.7, 0.0]), 0
    outcomes = [(0, 1, 0.25 * 0.7), (0, 0, 0.25 * 0.3), (1, 0, 0.75)]
    for rows in product(outcomes, repeat=4):
        frame = pd.DataFrame(rows, columns=["action", "reward", "chance"])
        log = ope.read_log(frame.assign(propensity=logger[frame.action]), actions=[0, 1])
        found = value(log, {0: 0.6, 1: 0.4}, "mrdr", reward_model="constant")
        mean += frame.chance.prod() * found
    assert mean == pytest.approx(rates @ [0.6, 0.4], abs=1e-9)


def test_mips_reaches_a_new_item_through_its_category():
    frame = pd.DataFrame({"action": ["a", "b"] * 200, "reward": [1, 0] * 200, "propensity": 0.5})
    items = pd.DataFrame({"action": ["a", "b", "new", "odd"], "kind": ["x", "y", "x", "z"]})
    log = ope.read_log(frame, items=items)
    table = ope.evaluate(
        log, {"new": 0.75, "odd": 0.25}, estimators=["ips", "mips"], embedding="kind"
    )
    assert table.value.tolist() == [0, 0.75]
    assert table.unsupported.tolist() == [1, 0.25]
    assert table.ci_high[1] == 1
    assert "only through its category" in table.covers[1]


def test_a_logger_without_clicks_doesnt_take_over():
    found = on_six("weighted_ips", SIX.assign(reward=[0, 0, 0, 0, 1, 1]))
    assert found == pytest.approx(on_six("ips", SIX.assign(reward=[0, 0, 0, 0, 1, 1])))
    assert on_six("weighted_ips", SIX.assign(reward=0)) == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("drs", {}, "Unknown estimator 'drs'"),
        ("dr:5", {}, "takes no setting"),
        ("dros:much", {}, "takes a number"),
        ("clipped_ips:-1", {}, "above 0"),
        ("subgaussian_dr:0.5/2", {}, "from 0 to 1"),
        ("balanced_ips", {"loggers": {0: "first"}}, "policy of '1'"),
        ("balanced_ips", {"loggers": {1: "first", 0: "second"}}, "differs from its propensity"),
        ("mips", {"embedding": None}, "embedding="),
        ("mips", {"loggers": None}, "probability of every action"),
        ("ips", {"reward_model": "bosted"}, "Unknown reward model"),
        ("mrdr", {}, "isn't fitted yet"),
        ("sips", {}, "episode="),
        ("kernel_ips", {}, "continuous="),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(ope.InputError, match=message):
        on_six(name, **options)
