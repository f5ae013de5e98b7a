"""COPE's defaults on simulated domains. `benchmarks/cope.py` is the same study at full size."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ope


@pytest.fixture
def sim(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "notebooks")
    return importlib.import_module("_cope")


def run(world, **options):
    options = {"target": "T", "loggers": world.loggers, "baselines": False} | options
    return ope.evaluate_across(world.log(), world.candidate, **options)


def test_the_simulator_and_the_study_use_the_public_estimates(sim):
    world = sim.World(0)
    rows = pd.DataFrame(world.rows())
    log = ope.read_log(rows, domain="domain", context="x*")
    table = ope.evaluate_across(log, world.candidate, target="T", loggers=world.loggers).table
    wanted = ["COPE (default)", "DR (T)", "DR (ALL)"]
    found = sim.estimates(world.log(), world.candidate, world.loggers, world.cluster, wanted)
    assert list(found.values()) == pytest.approx(table.value[[0, 3, 9]].tolist())


def test_borrowing_beats_the_target_alone_and_pooling(sim):
    wanted = ["DR (T)", "DR (ALL)", "COPE (true cluster)", "COPE (default)", "COPE (mean reward)"]
    mse = (sim.errors({"": {"new": 0.6}}, wanted, range(20), 1) ** 2).mean()
    assert mse["COPE (true cluster)"] < min(mse["DR (T)"] / 10, mse["DR (ALL)"] / 3)
    assert mse["COPE (default)"] < min(mse["DR (T)"] / 5, mse[wanted[1::3]].min() / 2)


@pytest.mark.parametrize(
    ("setting", "sizes"), [("One reward function", (11, 12)), ("Large domain effects", (1, 1.3))]
)
def test_the_default_can_take_everyone_or_nobody(sim, setting, sizes):
    found = [len(run(sim.World(seed, **sim.HARD[setting])).cluster) for seed in range(8)]
    assert sizes[0] <= np.mean(found) <= sizes[1]


def test_a_large_target_still_borrows_for_new_actions(sim):
    for seed in range(3):
        world = sim.World(seed, target_rows=3000)
        result = run(world)
        assert result.unsupported == 0
        assert result.domains.set_index("domain").weight_share[list(world.cluster)].sum() > 0.75


def test_mean_reward_picks_the_nearest_means(sim):
    world = sim.World(0)
    means = pd.DataFrame(world.rows()).groupby("domain").reward.mean()
    nearest = (means - means["T"]).abs().nsmallest(5).index
    assert run(world, cluster="mean_reward", size=5).cluster == tuple(nearest)


def test_intervals_cover_and_alarms_are_rare_when_the_cluster_shares_its_rewards(sim):
    worlds = [sim.World(seed, domain_effect=0) for seed in range(40)]
    results = [run(world, cluster=world.cluster) for world in worlds]
    errors = np.array([r.value - w.value() for r, w in zip(results, worlds, strict=True)])
    reaches = np.array([r.ci_high - r.value for r in results])
    assert np.mean(abs(errors) < reaches) >= 0.85
    assert reaches.mean() < 3 * errors.std()
    assert np.mean([r.domains.differs[r.domains.member].mean() for r in results]) < 0.03


def test_the_default_interval_covers_when_no_source_is_quite_like_the_target(sim):
    worlds = [sim.World(seed, domain_effect=0.7) for seed in range(20)]
    found = pd.DataFrame([run(world).table.iloc[0] for world in worlds])
    truth = np.array([world.value() for world in worlds])
    assert ((found.ci_low < truth) & (truth < found.ci_high)).mean() >= 0.9
    assert (found.ci_high - found.value).mean() < 2.5 * np.sqrt(((found.value - truth) ** 2).mean())


def test_a_source_is_not_borrowed_for_one_row_that_would_outweigh_the_rest(sim):
    world = sim.World(100, domain_effect=1, target_rows=500)
    result = ope.evaluate_across(world.log(2), world.candidate, target="T", loggers=world.loggers)
    assert abs(result.value - world.value()) < 1.5
    errors = result.table.set_index(["estimator", "rows"]).standard_error
    assert np.isnan(errors["ips", "target"]) and errors["ips", "all"] > 0  # T lacks some actions


def test_a_source_that_pays_more_is_named_and_left_out(sim):
    world = sim.World(0, cluster_effect=0, domain_effect=0, target_rows=300)
    world.weights[1, 0] += 1
    forced = run(world, cluster="all")
    assert forced.domains.set_index("domain").gap["S1"] == pytest.approx(1, abs=0.25)
    assert "Rewards in 'S1' differ" in str(forced)
    assert "S1" not in run(world).cluster
    pair = run(world, cluster=["S1"])
    assert pair.ci_low < world.value() < pair.ci_high < pair.value + 3
    assert pair.ci_high - pair.value > 3 * pair.table.standard_error[0]


def test_estimated_ratios_approach_the_true_ones(sim):
    world = sim.World(0, shift=0.5, target_rows=4000, source_rows=2000)
    result = run(world, cluster=["S1"], ratio_cap=None)
    exact = run(world, cluster=["S1"], ratios=world.ratios, ratio_cap=None)
    ignored = run(world, cluster=["S1"], ratios="same")
    shares = [r.domains.weight_share[1] for r in (result, exact, ignored)]
    assert abs(shares[0] - shares[1]) < 0.02 < 0.1 < abs(shares[2] - shares[1])


def test_cope_pg_learns_more_than_the_target_alone_or_pooling(sim):
    values = pd.DataFrame([sim.learned(sim.World(seed), 0) for seed in range(4)]).mean()
    assert values["COPE-PG (default)"] > values[["Target alone", "Pooled"]].max()
