"""Ship, reject or wait: guardrails, costs, margins, plans and causes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope
from ope.safety.certify import question_of

RETURNS = ope.Guardrail("returned", rise=0.2)
TOLD = {"max_weight": 40}


def log_of(rows=60_000, reward="click", seed=0, split=None, **shop):
    frame = ope.Shop(rate=0.15, seed=1, **shop).rows(rows, seed=seed, **(split or {}))
    return ope.read_log(frame, reward=reward, lower_is_better=reward == "returned")


@pytest.mark.parametrize(
    ("lift", "returns", "decision", "statuses"),
    [
        (0.2, 0.0, "ship", ["passed", "passed"]),
        (0.2, 0.5, "reject", ["passed", "broken"]),
        (-0.2, -0.2, "reject", ["broken", "passed"]),
        (0.2, 0.2, "wait", ["passed", "open"]),
        (0.0, 0.0, "wait", ["open", "passed"]),
    ],
)
def test_the_decision_follows_from_the_goal_and_every_guardrail(lift, returns, decision, statuses):
    result = ope.certify(
        log_of(lift=lift, returns=returns), "new_p", guardrails=[RETURNS], budget=0.02, **TOLD
    )
    assert (result.decision, [each.status for each in result.outcomes]) == (decision, statuses)
    assert result.certified == bool(result) == (decision == "ship") == (result.alpha == 1)
    assert (result.alpha == 0) == (decision == "reject")
    guardrail = result.guardrails[0]
    assert guardrail.relative(guardrail.lift) == pytest.approx(returns, abs=0.1)
    assert guardrail.lift < guardrail.bound


def test_a_guardrail_limits_the_share():
    log = log_of(3000, lift=0.1, returns=0.05)
    free = ope.certify(log, "new_p", budget=0.1)
    held = ope.certify(log, "new_p", budget=0.1, guardrails=[ope.Guardrail("returned", rise=0.02)])
    (returns,) = held.guardrails
    assert 0 < held.alpha < free.alpha
    assert 0.9 < held.alpha * returns.bound / (0.02 * returns.baseline_lower_bound) < 1.02


def test_where_lower_is_better_a_fall_ships_and_a_rise_is_rejected():
    logs = (log_of(reward="returned", returns=change) for change in (-0.2, 0.3))
    fall, rise = (ope.certify(log, "new_p", **TOLD) for log in logs)
    assert (fall.decision, rise.decision) == ("ship", "reject")
    assert fall.lift < fall.upper_bound < 0 < rise.lift and fall.lower_bound == -np.inf


def test_a_margin_ships_what_is_no_worse():
    log = log_of(lift=0)
    assert [ope.certify(log, "new_p", margin=m).decision for m in (0, 0.1)] == ["wait", "ship"]


def test_a_candidate_at_the_margin_seldom_ships_and_one_within_it_is_seldom_rejected():
    decisions = [
        ope.certify(
            log_of(5000, seed=seed, lift=0.3, returns=0.2),
            "new_p",
            guardrails=[RETURNS],
            delta=0.1,
            looks=1,
            adaptive=False,
            **TOLD,
        ).decision
        for seed in range(40)
    ]
    assert decisions.count("ship") <= 6 and decisions.count("reject") <= 6


@pytest.mark.parametrize("known", [False, True])
def test_mass_on_an_action_that_is_hardly_ever_logged_counts_against_a_cost(known):
    """Without the third action's rows, the candidate would seem to cut the cost by a tenth."""
    world = ope.Simulator.from_rates([[0.3, 0.3, 0.9]] * 2)
    table = np.array([[0.4, 0.6 - 1e-7, 1e-7], [0.6, 0.4 - 1e-7, 1e-7]])
    log = world.log(50_000, world.policy(table) if known else table).with_schema(
        lower_is_better=True
    )
    result = ope.certify(log, ope.Fixed({0: 0.45, 1: 0.45, 2: 0.1}))
    assert result.decision == "wait" and 0.06 < result.upper_bound < 0.1
    assert result.goal.cause == "unsupported"


def test_the_most_promising_candidate_leads_when_none_ships():
    log = ope.Simulator.from_rates([0.1, 0.13, 0.05]).log(2500, seed=1)
    dull, bold = ope.Mixture(ope.Uniform(), ope.Fixed({1: 1}), alpha=0.01), ope.Fixed({1: 1})
    result = ope.certify(log.head(900), {"dull": dull, "bold": bold, "same": ope.Uniform()})
    assert (result.decision, result.candidate) == ("wait", "bold")


@pytest.mark.parametrize("form", ["long", "long, as context", "chosen rows"])
def test_a_position_that_gives_away_the_action_hides_no_loss(form):
    rng, requests, places = np.random.default_rng(0), 12_000, np.tile(np.arange(4), 12_000)
    old, new, rates = np.array([[4, 3, 2, 1], [1, 2, 3, 4], [6, 5, 4, 3]]) / 10
    offers = {"request": np.arange(requests).repeat(4), "position": places}
    offers |= {"action": rng.random((requests, 20)).argsort(1)[:, :4].ravel()}
    offers |= {"shown": places == rng.choice(4, requests, p=old).repeat(4)}
    offers |= {"propensity": old[places], "new_p": new[places]}
    offers = pd.DataFrame(offers | {"reward": rng.random(len(places)) < rates[places]})
    if form == "chosen rows":
        log = ope.read_log(offers[offers["shown"]])
    else:
        long = {"request": "request", "chosen": "shown"}
        log = ope.read_log(offers, **long, context=None if form == "long" else "position")
        with pytest.raises(ope.InputError, match="differs between the offers of a request"):
            ope.read_log(offers, **long, position="position")
    result = ope.certify(log, "new_p", margin=0.1, max_weight=4)
    assert result.decision == "reject"
    assert result.lift == pytest.approx((new - old) @ rates, abs=0.02)
    assert ope.evaluate(log, "new_p").value[0] == pytest.approx(new @ rates, abs=0.02)


def test_the_position_that_was_clicked_is_no_control_variate():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=4000)
    click = rng.random(4000) < 0.1 + 0.025 * action
    rows = {"action": action, "reward": click, "propensity": np.full(4000, 0.5)}
    with_it = rows | {"position": click * rng.integers(1, 4, size=4000)}
    logs, second = (ope.read_log(rows), ope.read_log(with_it)), ope.Fixed({1: 1})
    assert np.ptp([ope.certify(log, second).lift for log in logs]) < 1e-12
    for model in (None, "linear"):
        values = [ope.evaluate(log, second, reward_model=model).value[0] for log in logs]
        assert np.ptp(values) < 1e-12
    log = ope.read_log(with_it, logger=lambda seen: np.full((len(seen["position"]), 2), 0.5))
    assert ope.certify(log, second).lift == pytest.approx(ope.certify(logs[0], second).lift)


def test_an_unlucky_log_that_grows_to_the_planned_rows_makes_up_for_its_start():
    def rows(rng, count):  # the candidate gains 0.02
        action = rng.choice(2, count, p=[0.8, 0.2])
        reward = rng.random(count) < 0.3 + 0.05 * action
        columns = {"propensity": 0.8 - 0.6 * action, "new_p": 0.4 + 0.2 * action}
        return pd.DataFrame({"action": action, "reward": reward, **columns})

    shipped, sizes = [], []
    for rng in map(np.random.default_rng, range(100)):
        start = rows(rng, 8000)
        plan = ope.certify(ope.read_log(start), "new_p", expected_lift=0.02)
        if plan.decision == "wait":
            grown = pd.concat([start, rows(rng, plan.rows_needed - 8000)], ignore_index=True)
            shipped.append(ope.certify(ope.read_log(grown), "new_p").certified)
            sizes.append(plan.rows_needed)
    assert len(shipped) >= 20 and np.mean(shipped) >= 0.75 and np.median(sizes) < 24_000


@pytest.mark.parametrize(
    ("reward", "split"),
    [("click", {}), ("revenue", {}), ("click", {"share": 0.5, "by_user": True})],
)
def test_the_planned_rows_ship_about_four_times_in_five(reward, split):
    shop = ope.Shop(rate=0.15, lift=0.2, seed=1)
    options = {"cap": 2000 if reward == "revenue" else None}
    lift = shop.lift(reward) * (1 - split.get("share", 0))
    pilots = (log_of(500, reward, seed, split, lift=0.2) for seed in range(100, 116))
    plans = [
        ope.certify(log, "new_p", expected_lift=lift, budget=0.05, **options) for log in pilots
    ]
    plans = [plan for plan in plans if plan.rows_needed and (split or plan.trial_share)]

    def power(follow):
        logs = (
            log_of(rows, reward, seed, how, lift=0.2)
            for seed, (rows, how) in enumerate(map(follow, plans))
        )
        return np.mean([ope.certify(log, "new_p", **options).certified for log in logs])

    assert len(plans) >= 7
    assert power(lambda plan: (plan.rows_needed // 4, split)) < 0.5
    assert power(lambda plan: (plan.rows_needed, split)) > 0.6
    if not split:
        assert power(lambda plan: (plan.rows_needed_in_trial, {"share": plan.trial_share})) > 0.6


def test_the_cause_of_a_wide_bound_is_named():
    rows = ope.Shop(lift=0.05, tail=4).rows(4000)

    def cause(frame, reward="click", **options):
        return ope.certify(ope.read_log(frame, reward=reward), "new_p", **options).goal.cause

    assert cause(rows) is None
    assert cause(rows, "revenue", cap=1e5) == "range"
    assert cause(rows.with_columns(pl.col("new_p") / 2)) == "unsupported"
    assert cause(rows, "revenue", cap=(-1e5, 500)) in ("unknown overlap", "range")


def test_the_sums_of_periods_add_up_to_the_whole():
    question = question_of(log_of(5000), "new_p", guardrails=[RETURNS])
    early, late = map(question.scorer.tally, question.log.split(0.4))
    added, whole = question.answer(early + late), question.answer(question.sums)
    for first, second in zip(added.outcomes, whole.outcomes, strict=True):
        assert (first.lift, first.bound) == pytest.approx((second.lift, second.bound))


def test_a_guardrail_needs_a_tolerance_and_a_number_in_every_row():
    for options in ({}, {"fall": 5}, {"rise": -0.1}):
        with pytest.raises(ope.InputError):
            ope.Guardrail("returned", **options)
    rows = ope.Shop().rows(100)
    gappy = rows.with_columns(pl.when(pl.int_range(pl.len()) != 7).then("returned"))
    with pytest.raises(ope.InputError, match="no number in row 7"):
        ope.certify(ope.read_log(gappy, reward="click"), "new_p", guardrails=[RETURNS])
    with pytest.raises(ope.InputError, match="doesn't fit the range"):
        narrow = ope.Guardrail("revenue", fall=0.1, range=(0, 1))
        ope.certify(ope.read_log(rows, reward="click"), "new_p", guardrails=[narrow])


def test_a_margin_is_a_share_of_a_negative_baseline_too():
    rows = ope.Shop(lift=0).rows(20_000).with_columns(profit=pl.col("click") - 2)
    log = ope.read_log(rows, reward="profit", reward_range=(-2, -1))
    assert [ope.certify(log, "new_p", margin=m).decision for m in (0, 0.02)] == ["wait", "ship"]


@pytest.mark.parametrize("users", [1, 2, 4])
def test_a_handful_of_users_settles_nothing(users):
    rows = ope.Shop(lift=0.3).rows(5000).with_columns(pl.col("user_id") % users)
    result = ope.certify(ope.read_log(rows, reward="click"), "new_p")
    assert result.decision == "wait" and result.rows_needed is None
