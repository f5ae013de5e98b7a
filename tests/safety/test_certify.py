"""Certificates: exact floors and means, error rates, power, plans and sentences."""

import itertools
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from ope.safety.trial import Trial
from sklearn.linear_model import LogisticRegression

import ope

NEW = ope.Probability("new")
FIVE = ope.Simulator.from_rates([0.33, 0.3, 0.3, 0.3, 0.3])
FIRST = ope.Fixed({0: 0.92, 1: 0.02, 2: 0.02, 3: 0.02, 4: 0.02})  # its lift in FIVE is 0.0216
CLEAR, SECOND = ope.Simulator.from_rates([0.1, 0.2]), ope.Fixed({1: 1})


def read(action, reward, propensity, options=None, **columns):
    columns |= {"action": action, "reward": np.asarray(reward, float), "propensity": propensity}
    return ope.read_log(pl.DataFrame(columns), **(options or {}))


def distribution(rng, rows, holes):
    table = rng.dirichlet(np.full(4, 0.4), rows) + 1e-3
    table[np.arange(rows), rng.integers(4, size=rows)] *= not holes
    return np.broadcast_to(table / table.sum(axis=1, keepdims=True), (3, 4))


@pytest.mark.parametrize("logger", ["fixed", "given", "hidden"])
@pytest.mark.parametrize("baseline", [None, "fixed", "policy", "column"])
def test_every_score_keeps_its_floor_and_has_the_right_mean(logger, baseline, monkeypatch):
    """Score each context, action and reward once, and weight them by their exact chances."""
    trials, rng = [], np.random.default_rng(0)
    blank = ope.certify(CLEAR.log(5), SECOND)
    monkeypatch.setattr(Trial, "run", lambda trial, *_: trials.append(trial) or blank)
    for column, support, model in itertools.product([0, 1], ["full", "vouched", "holes"], [0, 1]):
        world = ope.Simulator.from_rates(rng.random((3, 4)).round(1))
        old = distribution(rng, 1 if logger == "fixed" else 3, support == "holes")
        new, base = distribution(rng, 3, True), distribution(rng, 1 + 2 * (baseline != "fixed"), 0)
        x, a, r = np.array([c for c in np.ndindex(3, 4, 2) if old[c[:2]]]).T
        given = {"actions": range(4), "logger": world.policy(old) if logger == "given" else None}
        log = read(a, 3 * r - 1, old[x, a], given, context_id=x, new=new[x, a], base=base[x, a])
        rivals = {"fixed": ope.Fixed(dict(enumerate(base[0]))), "policy": world.policy(base)}
        ope.certify(
            log,
            NEW if column else world.policy(new),
            baseline=rivals.get(baseline, baseline and ope.Probability("base")),
            reward_model=rng.choice([-1.0, 0.5, 2.0], (3, 4))[x] if model else None,
            reward_range=(-1, 2),
            min_propensity=old.min() if support == "vouched" else None,
        )
        trial, base = trials.pop(), base if baseline else old
        chance = old[x, a] * np.where(r, world.rates[x, a], 1 - world.rates[x, a]) / 3
        truth = ((new - base) * world.rates).sum() / 3
        unknown = (np.maximum(new, base) * (old == 0)).sum() / 3
        (chunk,) = trial.log.reduce(lambda chunk: [chunk])
        for typical in (0, 0.01, 0.3, 1):
            scores = trial.lift.scores(chunk, typical)
            assert scores.min() >= trial.lift.floor(typical) - 1e-9
            assert truth - unknown - 1e-9 <= chance @ scores <= truth + 1e-9


def skewed(rng):
    log = ope.Simulator.from_rates([0.95, 0.95]).log(1000, [0.99, 0.01], seed=rng)
    return ope.certify(log, ope.Fixed({0: 0.5, 1: 0.5}), delta=0.1, looks=1)


def missing_support(rng):
    log = ope.Simulator.from_rates([0.2, 0.4, 0]).log(2000, [0.5, 0.5, 0], seed=rng)
    hopeful = ope.Simulator.from_rates([0.2, 0.4, 0.9]).model
    return ope.certify(log, ope.Fixed({1: 0.75, 2: 0.25}), reward_model=hopeful, delta=0.1, looks=1)


def best_of_many(rng):
    log, many = ope.Simulator.from_rates([0.3] * 5).log(3000, seed=rng), range(5)
    return ope.certify(log, {str(a): ope.Fixed({a: 1}) for a in many}, delta=0.1, looks=1)


def repeated_users(rng):
    user = np.repeat(np.arange(200), rng.integers(1, 30, 200))
    action, reward = rng.integers(2, size=(2, 200))[:, user]
    return ope.certify(read(action, reward, 0.5, user=user), SECOND, delta=0.1, looks=1)


def stops_when_ahead(rng):
    """The logger starts to copy the candidate as soon as that looks good."""
    action, reward = rng.integers(2, size=(2, 2000))
    ahead = np.cumsum((2 * action - 1) * reward) > 1.3 * np.sqrt(np.cumsum(reward) + 10)
    copying = np.r_[False, np.maximum.accumulate(ahead)[:-1]]
    log = read(action | copying, reward, np.where(copying, 1, 0.5))
    return ope.certify(log, SECOND, delta=0.1, looks=1, adaptive=True)


@pytest.mark.parametrize(
    "null", [skewed, missing_support, best_of_many, repeated_users, stops_when_ahead]
)
def test_false_certificates_stay_within_delta(null):
    rng = np.random.default_rng(0)
    assert sum(null(rng).certified for _ in range(60)) <= 11  # 6 expected at the very limit


def test_a_real_lift_is_certified_with_half_the_rows_of_two_intervals():
    results = [ope.certify(FIVE.log(19_000, seed=seed), FIRST) for seed in range(30)]
    assert sum(map(bool, results)) >= 22
    assert np.mean([result.lift for result in results]) == pytest.approx(0.0216, rel=0.15)


def test_each_price_lowers_the_bound():
    log = CLEAR.log(4000)
    steps = [{"looks": 1}, {}, {"looks": None}, {"adaptive": True, "tried": 9}]
    results = [ope.certify(log, SECOND, **options) for options in steps]
    assert (np.diff([result.lower_bound for result in results]) < 0).all()
    assert [result.looks for result in results] == [1, 4, None, None]
    pair = ope.certify(log, {"worse": ope.Fixed({0: 1}), "better": SECOND})
    assert (pair.candidate, pair.tried, len(pair.candidates)) == ("better", 2, 2)
    assert pair.lower_bound == ope.certify(log, SECOND, tried=2).lower_bound


def test_a_logger_is_taken_as_adaptive_unless_one_rule_explains_it():
    world = ope.Simulator.from_rates([[0.1, 0.2]] * 2)
    table = np.array([[0.3, 0.7], [0.6, 0.4]])
    hidden = ope.certify(world.log(300, table, seed=1), SECOND)
    assert hidden.method == "betting" and "adaptive=False" in hidden.advice[-1]
    assert ope.certify(world.log(300, world.policy(table)), SECOND).method == "gaffke"


def test_a_guess_at_the_reward_narrows_the_bound():
    def reach(log, **options):
        result = ope.certify(log, FIRST, **options)
        return result.lift - result.lower_bound

    world = ope.Simulator.from_rates([[0.05] * 5, [0.9] * 5])
    log = world.log(8000)
    assert reach(log, reward_model=world.model) < reach(log, reward_model="linear") < reach(log)
    assert reach(log, adaptive=True, reward_model=0.5) < 0.8 * reach(log, adaptive=True)


def test_a_sorted_file_does_not_mislead_a_model_that_is_fitted_on_part_of_it():
    rows = ope.Simulator.from_rates([0.3] * 4).log(8000).to_pandas()
    for key, adaptive in itertools.product(["action", "reward"], [True, False]):
        log = ope.read_log(rows.sort_values(key, ignore_index=True))
        result = ope.certify(log, SECOND, reward_model="constant", adaptive=adaptive)
        assert result.diagnostics["mean_weight"] == pytest.approx(1, abs=0.07)
        assert result.baseline_value == pytest.approx(0.3, abs=0.02)
        assert (result.certified, result.looks) == (False, 4)


def test_rewards_in_other_units_scale_the_answer():
    rows = CLEAR.log(3000).to_pandas()
    plain = ope.certify(ope.read_log(rows), SECOND)
    log = ope.read_log(rows.assign(reward=20 * rows["reward"] - 10))
    scaled = ope.certify(log, SECOND, reward_range=(-10, 10))
    assert (scaled.lift, scaled.lower_bound) == pytest.approx(
        (20 * plain.lift, 20 * plain.lower_bound)
    )
    assert "%)" not in scaled.verdict
    with pytest.raises(ope.InputError, match="reward_range"):
        ope.certify(log, SECOND)


def test_the_logger_as_a_named_baseline_changes_nothing():
    log = FIVE.log(2000)
    named = ope.certify(log, FIRST, baseline=ope.Uniform())
    assert named.lower_bound == ope.certify(log, FIRST).lower_bound


def test_the_share_spends_the_budget_and_no_more():
    world = ope.Simulator.from_rates([0.32, 0.28])  # the candidate loses a fifteenth
    result = ope.certify(world.log(200_000), SECOND, budget=0.02)
    assert 0.22 < result.alpha < 0.02 * 15
    assert (result.share(0), result.share(0.2)) == (0, 1)
    assert replace(result, reward_range=(-1, 1), baseline_lower_bound=-0.1).alpha == 0


@pytest.mark.parametrize(
    ("rates", "candidate", "pilot"), [(FIVE.rates[0], FIRST, 2000), ([0.005, 0.02], SECOND, 100)]
)
def test_the_planned_rows_certify_about_four_times_in_five(rates, candidate, pilot):
    world = ope.Simulator.from_rates(rates)
    lift = world.value(candidate) - world.value(ope.Uniform())
    rows = ope.certify(world.log(pilot), candidate, expected_lift=lift).rows_needed

    def power(rows):
        return np.mean([bool(ope.certify(world.log(rows, seed=s), candidate)) for s in range(30)])

    assert power(int(rows / 1.5)) < 0.8 < power(int(rows * 1.5))


def test_what_voids_the_guarantee_gives_no_bound():
    log = CLEAR.log(5000)
    doubled = np.where(log.to_pandas()["action"] == 1, 0.9, 0.8)
    for result in (
        ope.certify(replace(log, estimated=True), SECOND),
        ope.certify(log, doubled),
        ope.certify(log, SECOND, baseline=doubled),
    ):
        assert np.isnan(result.lower_bound) and not result and result.notes
        assert "no guarantee" in result.verdict


def test_logs_that_say_nothing_certify_nothing():
    action = np.arange(600) % 2
    assert not ope.certify(read(action, 0 * action, 0.5), SECOND)
    assert not ope.certify(CLEAR.log(1), SECOND)
    result = ope.certify(read(action, action, 1.0), SECOND)
    assert not result and "COPE" in repr(result)


def test_gaps_in_support_are_named_and_get_no_plan():
    log, elsewhere = CLEAR.log(2000), ope.Fixed({1: 0.1, "never logged": 0.9})
    result = ope.certify(log, elsewhere, expected_lift=0.01)
    assert "90.0% of the policy" in repr(result) and result.rows_needed is None
    result = ope.certify(log, SECOND, baseline=elsewhere)
    assert "90.0% of the baseline" in repr(result) and result.lower_bound < 0.2 - 0.92


def test_anything_fitted_on_the_rows_is_refused():
    log = ope.Simulator().log(500)
    model = ope.fit_reward_model(log)
    for options in (
        {"candidate": ope.Greedy(model)},
        {"candidate": SECOND, "baseline": ope.Greedy(model)},
        {"candidate": SECOND, "reward_model": model},
    ):
        with pytest.raises(ope.InputError, match="fitted on rows of this log"):
            ope.certify(log, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"delta": 0.95},
        {"budget": 2},
        {"looks": 0},
        {"adaptive": "no"},
        {"expected_lift": 5},
        {"min_propensity": 0.6},
        {"reward_range": (0, 0.5)},
        {"reward_range": 5},
        {"reward_model": 30},
        {"reward_model": LogisticRegression(), "looks": None},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ope.InputError):
        ope.certify(CLEAR.log(100), SECOND, **options)


def test_an_episode_is_judged_whole():
    """Action 1 earns a little now, and forfeits the next step's reward."""
    action = np.random.default_rng(0).integers(2, size=(4000, 2))
    reward = np.c_[0.3 * action[:, 0], 1 - action[:, 0]]
    options = {"episode": "game", "reward_range": (0, 1)}
    log = read(action.ravel(), reward.ravel(), 0.5, options, game=np.arange(8000) // 2)
    hasty, patient = ope.certify(log, SECOND), ope.certify(log, ope.Fixed({0: 1}), baseline=SECOND)
    assert not hasty and hasty.lift == pytest.approx(-0.35, abs=0.05)
    assert patient and patient.lift == pytest.approx(0.7, abs=0.1) and patient.rows == 4000


def test_bids_are_not_mistaken_for_densities():
    bid = np.random.default_rng(0).random(2000)
    log = read(bid, bid > 0.5, 1.0, {"continuous": True}, new=2 * bid)
    assert ope.certify(log, NEW).lift == pytest.approx(0.25, abs=0.03)
    with pytest.raises(ope.InputError, match="density"):
        ope.certify(log, "new")


def test_sentences_round_to_the_safe_side():
    result = ope.certify(CLEAR.log(100), SECOND)
    result = replace(result, lift=0.03, lower_bound=0.012399, baseline_value=0.3)
    assert result.verdict == (
        "Certified: with 95% confidence, the candidate beats the logger by at least 0.0123 (4.1%); "
        "the estimated lift is +0.03 per row (+10% on 0.3)."
    )
    close = replace(result, lower_bound=-1.231e-6).verdict
    assert close.startswith("Not certified, narrowly") and "0.00000124 (0.00042%)" in close
    assert "loses all" in replace(result, lower_bound=-0.4).verdict
    same = ope.certify(CLEAR.log(100), ope.Uniform())
    assert "acts just like the logger" in same.verdict and same.lift == 0 and not same.advice


def test_results_are_plain_data_and_names_stay_text():
    result = ope.certify(CLEAR.log(300), {"<img src=x>": SECOND}, budget=0.02)
    assert json.loads(json.dumps(result.to_dict()))["lower_bound"] == result.lower_bound
    assert "<img" not in result._repr_html_() and "&lt;img src=x&gt;" in result._repr_html_()


@pytest.mark.parametrize("rate", [0.3, 0.9])
def test_rounded_propensities_give_no_false_certificates(rate):
    certified = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        log = read(rng.integers(3, size=30_000), rng.random(30_000) < rate, 0.333)
        certified += ope.certify(log, ope.Fixed({0: 0.334, 1: 0.333, 2: 0.333})).certified
    assert certified <= 3
