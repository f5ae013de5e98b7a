"""Iterated improvement gains most of what there is, and stays within its budget."""

from functools import partial

import numpy as np
import pytest

import ope

WORLD = ope.Simulator.from_rates([[0.1, 0.3, 0.1], [0.1, 0.1, 0.4]])
BEST = ope.Greedy(WORLD.model, epsilon=0.1)


def collector(rows, seed=0):
    return partial(WORLD.log, rows, seed=np.random.default_rng(seed))


@pytest.mark.parametrize("start", [ope.Uniform(), ope.Fixed({0: 1})])
def test_it_gains_most_of_the_way(start):
    steps = list(ope.improve(collector(5000), start, rounds=10))
    values = [WORLD.value(step.policy) for step in steps]
    assert values[-1] - values[0] >= 0.8 * (WORLD.value(BEST) - values[0])
    assert values == sorted(values)
    assert steps[0].deployed is start and steps[0].certificate is None


def test_a_worse_candidate_gets_a_trial_within_the_budget():
    worse = ope.Mixture(BEST, ope.Uniform(), alpha=0.3)
    shares = []
    for seed in range(10):
        for step in ope.improve(collector(150, seed), BEST, rounds=5, learn=lambda _: worse):
            assert step.policy is BEST
            assert WORLD.value(step.deployed) >= 0.98 * WORLD.value(BEST)
            shares.append(step.share)
    assert max(shares) > 0.02
    rounds = list(ope.improve(collector(10_000), BEST, rounds=3, learn=lambda _: worse))
    assert rounds[1].certificate.decision == "reject" and rounds[2].share == 0


def test_the_learner_sees_only_earlier_rows_and_the_rounds_share_delta():
    seen = []

    def learn(log):
        seen.append(len(log))
        return BEST

    steps = list(ope.improve(collector(100), ope.Uniform(), rounds=4, learn=learn, delta=0.06))
    assert seen == [100, 200, 300]
    assert sum(step.certificate.delta for step in steps[1:]) == pytest.approx(0.06)


def test_old_rows_and_other_deployments_are_refused():
    old = WORLD.log(500)
    with pytest.raises(ope.InputError, match="fitted on rows"):
        list(ope.improve(lambda _: old, ope.Uniform()))
    collect = collector(500)
    with pytest.raises(ope.InputError, match="differs from the propensity"):
        list(ope.improve(lambda _: collect(BEST), ope.Uniform()))


@pytest.mark.parametrize("options", [{"rounds": 1}, {"budget": -1}, {"start": "column"}])
def test_bad_settings_are_refused_before_anything_is_deployed(options):
    with pytest.raises(ope.InputError):
        ope.improve(pytest.fail, **{"start": ope.Uniform()} | options)
