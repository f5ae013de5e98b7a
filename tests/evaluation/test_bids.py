"""Kernel estimators, against integrals that can be done by hand."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ope


def auctions(worth, bid, noise=0.0):
    """Bids are uniform on 0 to 2, and the reward peaks where the bid equals the worth."""
    frame = pd.DataFrame({"worth": worth, "action": bid, "propensity": 0.5})
    return frame.assign(reward=1 - (bid - worth) ** 2 + noise, new=0.5 + worth / 2)


def read(frame):
    return ope.read_log(frame, continuous=True, context=["worth"])


def blurred_value(bandwidth):
    """For worths of 0.5 and 1.5. The variance of the noise is a fifth of its reach squared."""
    return 1 - 0.25**2 - bandwidth**2 / 5


def sample(rows, seed):
    rng = np.random.default_rng(seed)
    noise = rng.uniform(-0.2, 0.2, rows)
    return auctions(rng.choice([0.5, 1.5], rows), rng.uniform(0, 2, rows), noise)


GRID = auctions(np.repeat([0.5, 1.5], 2000), np.tile(np.arange(2000) + 0.5, 2) / 1000)


@pytest.mark.parametrize("bandwidth", [0.1, 0.5])
def test_unbiased_for_the_blurred_policy(bandwidth):
    table = ope.evaluate(read(GRID), "new", bandwidth=bandwidth, reward_model="linear")
    assert table.estimator.tolist() == ["auto", "kernel_ips", "kernel_snips", "kernel_dr"]
    assert table.value[0] == pytest.approx(blurred_value(bandwidth), abs=0.01)
    assert table.value[1:3].tolist() == pytest.approx([blurred_value(bandwidth)] * 2, abs=1e-4)
    assert table.value[3] == pytest.approx(blurred_value(bandwidth), abs=2e-3)  # cross-fitting
    assert table.covers.str.contains(f"blurred by up to {bandwidth},").all()


def test_the_models_part_of_kernel_dr_cancels_exactly():
    from sklearn.dummy import DummyRegressor

    wrong = DummyRegressor(strategy="constant", constant=7)
    table = ope.evaluate(
        read(GRID), "new", estimators="kernel_dr", bandwidth=0.5, reward_model=wrong
    )
    assert table.value[0] == pytest.approx(blurred_value(0.5), abs=1e-4)


def test_a_model_removes_noise():
    draws = ope.bootstrap(read(sample(3000, 0)), "new", bandwidth=0.2, reward_model="linear").std()
    assert draws["new", "kernel_dr"] < 0.3 * draws["new", "kernel_ips"]


def test_a_tuned_bandwidth_shrinks_with_more_rows_and_its_interval_covers():
    widths = []
    for rows in (500, 50_000):
        row = ope.evaluate(read(sample(rows, 1)), "new", estimators="kernel_snips").iloc[0]
        widths.append(float(row.covers.split(",")[0].split()[-1]))
        assert row.ci_low < blurred_value(widths[-1]) < row.ci_high
    assert widths[1] < widths[0]
    assert row.ci_high - row.ci_low < 0.05
    assert row.value == pytest.approx(blurred_value(0), abs=0.01)


def test_the_tuned_bandwidth_is_steady_when_wide_kernels_are_the_noisy_ones():
    """A wide kernel reaches bids that the logger seldom makes, and so gets large weights."""
    widths, errors = [], []
    for rng in map(np.random.default_rng, range(12)):
        worth = rng.lognormal(0, 1, 3000)
        logger = stats.lognorm(0.35, scale=0.8 * worth)
        bid, rival = logger.rvs(random_state=rng), worth * rng.lognormal(np.log(0.55), 0.25, 3000)
        rows = {"action": bid, "propensity": logger.pdf(bid), "new": 0.65 * worth}
        log = ope.read_log(rows | {"reward": (bid > rival) * (worth - bid)}, continuous=True)
        row = ope.evaluate(log, "new", estimators="kernel_snips", interval="normal").iloc[0]
        widths.append(float(row.note.split("The bandwidth ")[1].split()[0]))
        errors.append(
            row.value / (0.35 * worth.mean() * stats.norm.cdf(np.log(65 / 55) / 0.25)) - 1
        )
    assert max(widths) < 3 * min(widths)
    assert np.abs(errors).mean() < 0.2  # the best fixed bandwidth is off by about 0.12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bid", [1.0, 2.2, 9.0])
@pytest.mark.parametrize("reward", [0, 1])
def test_a_bandwidth_is_found_with_no_variation_or_no_rows_in_reach(bid, reward):
    row = ope.evaluate(read(GRID.assign(reward=reward)), bid, estimators="kernel_ips").iloc[0]
    assert "up to 0.289" in row.covers and row.ci_low <= reward <= row.ci_high + 0.01


def test_bids_beyond_the_loggers_range_are_unsupported():
    row = ope.evaluate(read(GRID.assign(propensity=0.5)), 2.0, bandwidth=0.2).iloc[0]
    assert row.unsupported == pytest.approx(0.5, abs=0.01)
    assert "doesn't cover" in row.note


def test_episodes_of_bids_own_up_to_the_blur():
    pairs = np.array(list(product((np.arange(80) + 0.5) / 40, repeat=2)))
    frame = auctions(np.tile([0.5, 1.5], len(pairs)), pairs.ravel())
    log = ope.read_log(frame.assign(day=frame.index // 2), continuous=True, episode="day")
    table = ope.evaluate(log, "new", bandwidth=0.5)
    assert table.covers.str.contains("blurred by up to 0.5").all()
    assert table.value[1:].tolist() == pytest.approx([2 * blurred_value(0.5)] * 2, abs=2e-3)


@pytest.mark.parametrize("bids", [{"low": 0.4, "high": 0.6}, {"low": 0.5, "high": 1.2}, {"one": 1}])
def test_a_dict_of_constant_bids_names_candidates(bids):
    table = ope.evaluate(read(GRID), bids, estimators="kernel_ips", bandwidth=0.1)
    truth = {name: 0.75 - (bid - 1) ** 2 - 0.1**2 / 5 for name, bid in bids.items()}
    assert dict(zip(table.policy, table.value, strict=True)) == pytest.approx(truth, abs=1e-4)


def test_a_density_needs_no_kernel():
    frame = GRID.assign(density=abs(GRID.action - GRID.new).lt(0.5).astype(float))
    table = ope.evaluate(read(frame), ope.Probability("density"))
    assert table.value[1:].tolist() == pytest.approx([1 - 0.25**2 - 1 / 12] * 2, abs=1e-4)


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        ("new", {}, "its actions or its density"),
        ("new", {"bandwidth": 0}, "above 0"),
        ("gappy", {"bandwidth": 1}, "no bid in row 3"),
        ("action", {"bandwidth": 1}, "unknown until"),
        (ope.Uniform(), {"bandwidth": 1}, "column of bids"),
        (ope.Chooses("new"), {"estimators": "mips"}, "discrete actions"),
        (ope.Chooses("new"), {"reward_model": np.ones((1, 16))}, "isn't fitted yet"),
    ],
)
def test_refusals(candidate, options, message):
    log = read(GRID.assign(gappy=GRID.new.mask(GRID.index == 3)))
    with pytest.raises(ope.InputError, match=message):
        ope.evaluate(log, candidate, **options)


def test_several_densities_are_evaluated_together():
    bids = (np.arange(200) + 0.5) / 200
    rows = {"action": bids, "reward": bids, "propensity": 1.0, "flat": 1.0, "rising": 2 * bids}
    candidates = {name: ope.Probability(name) for name in ("flat", "rising")}
    table = ope.evaluate(ope.read_log(rows, continuous=True), candidates, estimators="ips")
    assert table.value.tolist() == pytest.approx([1 / 2, 2 / 3], abs=1e-4)


def test_bids_in_cents_give_the_same_value_and_no_fault():
    rows = sample(4000, 0)
    cents = rows.assign(action=100 * rows.action, new=100 * rows.new, propensity=0.005)
    found = [ope.evaluate(read(each), ope.Chooses("new")).iloc[0] for each in (rows, cents)]
    assert found[1].value == pytest.approx(found[0].value)
    assert "contradict" not in found[1].note


def test_a_series_is_not_taken_for_densities_unasked():
    with pytest.raises(ope.InputError, match="could be its actions or its density"):
        ope.evaluate(read(GRID), GRID.new)


def test_a_baselines_column_holds_densities_as_the_candidates_does():
    rows = GRID.assign(reward=GRID.action / 2, high=GRID.action / 2, low=1 - GRID.action / 2)
    log = ope.read_log(rows.sample(frac=1, random_state=0), continuous=True, reward_range=(0, 1))
    result = ope.certify(log, ope.Probability("high"), baseline="low")
    assert result.certified and result.lift == pytest.approx(2 / 3 - 1 / 3, abs=1e-3)
