"""Each trap of the benchmark is caught and named, and its sound twin ships."""

import importlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ope
from ope.report.slices import periods
from ope.settings.analysis import Analysis

CAUSES = {
    "treatment costs visits": "per='row' or per='user'",
    "users lost from one arm": "sample ratio mismatch",
    "novelty wears off": "novelty effect",
    "messages tire users": "carryover",
    "cap hides lost orders": "cap may hide a loss",
    "rule overrides the draw": "overrides the draw",
    "cost of an unlogged action": "min_propensity=X",
    "rounded propensities": "exact_propensities=True",
    "guardrail with no range": "cap=X in its Guardrail",
    "switchback": "switchback",
}


@pytest.fixture
def worlds(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("_worlds")


@pytest.mark.parametrize("name", CAUSES)
def test_a_trap_is_named_and_its_twin_ships(worlds, name):
    def results(sound):
        for seed in range(5):
            log, options, statements = worlds.TRAPS[name](np.random.default_rng(seed), sound)
            yield ope.certify(log, **(options | statements if sound else options))

    assert any(CAUSES[name] in result.next_step and not result for result in results(False))
    assert any(results(True))


def tidy(rows=20_000, seed=0, **reading):
    rng = np.random.default_rng(seed)
    table = 0.1 + 0.7 * rng.dirichlet([3] * 3, rows)
    action = (table.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    columns = {"action": action, "propensity": table[np.arange(rows), action]}
    columns |= {"new": np.where(action, 0.1, 0.8), "delay": rng.gamma(9, 20, rows)}
    columns |= {"profit": rng.normal(action == 0, 6), "click": rng.random(rows) < 0.05}
    return ope.read_log(columns, **reading)


def test_everything_is_asked_at_once_and_the_answers_settle_it():
    log = tidy(reward="profit")
    first = ope.certify(log, "new", guardrails=[ope.Guardrail("delay", rise=0.05)])
    assert first.decision == "unusable" and np.isnan(first.lower_bound)
    assert all(name in first.next_step for name in ("'profit'", "'delay'", "min_propensity"))
    told = {"guardrails": [ope.Guardrail("delay", rise=0.05, cap=500)], "cap": (-20, 20)}
    assert ope.certify(log, "new", **told, min_propensity=0.1).certified
    assert ope.certify(log, "new", **told, max_weight=8).certified


def test_a_wide_range_gets_the_statement_that_would_help_and_not_a_count_of_rows():
    result = ope.certify(tidy(reward="profit"), "new", reward_range=(-2000, 5000), cap=300)
    assert "cap=(low, high)" in result.next_step and "rows" not in result.next_step


@pytest.mark.parametrize("seed", range(5))
def test_an_ordinary_log_of_clicks_is_asked_nothing(seed):
    assert "=" not in ope.certify(tidy(5000, seed, reward="click"), "new").next_step


@pytest.mark.parametrize("table", [[0.5, 0.5], [0.95, 0.05], [0.91] + [0.01] * 9, [0.05] * 20])
def test_plainly_exact_propensities_need_no_question(table):
    world = ope.Simulator.from_rates([0.1] + [0.3] * (len(table) - 1))
    rows = world.log(40_000, table, seed=0).to_pandas()
    assert ope.certify(ope.read_log(rows), ope.Fixed({1: 1}), margin=0.2).certified


def test_a_context_that_the_treatment_lowers_is_not_adjusted_for():
    """Given the context, the treatment gains 0.1. But it lowers the context, and so loses 0.1."""
    rng = np.random.default_rng(0)
    user = np.arange(4000).repeat(4)
    arm = (rng.random(4000) < 0.5)[user]
    x = rng.normal(-0.2 * arm)
    reward = (5 + x + rng.normal(0.1 * arm, 0.5)).clip(0, 10)
    rows = {"user": user, "action": 1 * arm, "x": x, "reward": reward}
    log = ope.read_log(rows, propensity=0.5, context="x", reward_range=(0, 10))
    result = ope.certify(log, 1, baseline=0)
    assert result.lift == pytest.approx(reward[arm].mean() - reward[~arm].mean()) and not result


def test_one_user_with_a_sixth_of_the_rows_holds_back_a_small_gain():
    rng = np.random.default_rng(0)
    user, action = np.arange(60_000).clip(max=50_000), rng.integers(2, size=60_000)
    rows = {"user": user, "action": action, "reward": rng.random(60_000) < 0.5 + 0.05 * action}
    result = ope.certify(ope.read_log(rows, propensity=0.5), 1)
    assert (result.decision, result.alpha) == ("wait", 0) and "17% of the rows" in result.next_step


def split_by_user(users, visits, rates):
    """An A/B test whose arms have these mean rows for each user, and these rates."""
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=users)
    user = np.repeat(np.arange(users), 1 + rng.poisson(np.array(visits)[arm] - 1))
    rows = {"user_id": user, "action": arm[user], "propensity": 0.5}
    rows["reward"] = 1 * (rng.random(len(user)) < np.array(rates)[arm[user]])
    return pl.DataFrame(rows | {"timestamp": rng.random(len(user))})


def test_users_are_counted_in_a_sample_of_whole_users_and_in_no_other():
    rows = split_by_user(30_000, (5, 3), (0.1, 0.12))
    idle = pl.col("reward").sum().over("user_id") == 0
    users = rows.with_columns(w=1 + 3 * idle).filter(
        (pl.col("w") == 1) | (pl.col("user_id") % 4 == 0)
    )
    result = ope.certify(ope.read_log(users, weight="w"), 1, baseline=0, per="user")
    assert (result.decision, result.per) == ("reject", "user")
    assert result.lift == pytest.approx(3 * 0.12 - 5 * 0.1, abs=0.03)
    single = rows.with_columns(w=4 - 3 * pl.col("reward")).filter(
        (pl.col("w") == 1) | (pl.col("timestamp") * 1e6 % 4 < 1)
    )
    with pytest.raises(ope.InputError, match="Sample whole users"):
        ope.certify(ope.read_log(single, weight="w"), 1, baseline=0, per="user")


def test_a_steady_gain_for_each_user_looks_steady_in_every_period(tmp_path):
    split_by_user(40_000, (5, 5), (0.2, 0.24)).write_parquet(path := tmp_path / "test.parquet")
    analysis = Analysis(log=str(path), candidate="1", baseline="0", per="user")
    changes = [period.alone.relative_lift for period in periods(analysis)]
    assert changes == pytest.approx([0.2] * 8, abs=0.12)


def test_more_visits_are_no_ramp_but_a_ramp_with_repeat_visits_is():
    rows = split_by_user(20_000, (5, 3), (0.1, 0.1))
    assert not ope.certify(ope.read_log(rows), 1, baseline=0).faults
    rng = np.random.default_rng(0)
    joined = rng.random(20_000)
    user = np.repeat(np.arange(20_000), 1 + rng.poisson(8 * (1 - joined)))
    arm = (rng.random(20_000) < np.where(joined < 0.5, 0.25, 0.55))[user]
    later = rng.random(len(user)) * (np.diff(user, prepend=-1) == 0) * (1 - joined[user])
    ramp = {"user_id": user, "action": 1 * arm, "timestamp": joined[user] + later, "reward": 0}
    log = ope.read_log(ramp, propensity={0: 0.6, 1: 0.4})
    assert "as in a ramp" in ope.certify(log, 1, baseline=0).faults[0]
