"""Splits, groups and row labels, against plain pandas."""

import numpy as np
import pandas as pd
import pytest

import ope


def frame(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": rng.integers(30, size=rows),  # unsorted, with many ties
            "action": rng.choice(["sku-9", "sku-10", "other"], size=rows),
            "reward": rng.integers(2, size=rows).astype(float),
            "propensity": 1 / 3,
            "device": rng.choice(["phone", "desk"], size=rows),
        }
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fraction", [0.1, 0.7, 0.99])
def test_split_is_a_stable_sort_by_time(seed, fraction):
    rows = frame(seed=seed)
    order = rows.sort_values("time", kind="stable").index
    cut = round(200 * fraction)
    train, test = ope.read_log(rows).split(fraction)
    assert list(train.to_pandas().index) == sorted(order[:cut])
    assert list(test.to_pandas().index) == sorted(order[cut:])
    assert list(test.head(1).to_pandas().index) == [order[cut]]


def test_split_without_time_keeps_source_order():
    train, _ = ope.read_log(frame().drop(columns="time")).split(0.25)
    assert list(train.to_pandas().index) == list(range(50))


@pytest.mark.parametrize("fraction", [0, 1, 70, "0.7", 0.001])
def test_impossible_splits_are_refused(fraction):
    with pytest.raises(ope.InputError, match=r"fraction|too few"):
        ope.read_log(frame()).split(fraction)


def test_groups_partition_the_rows():
    rows = frame()
    groups = ope.read_log(rows).groups("Device")
    means = {name: part.mean_reward for name, part in groups.items()}
    assert means == pytest.approx(rows.groupby("device")["reward"].mean().to_dict())


def test_rows_come_back_as_they_were_given():
    rows = frame().set_axis(range(1000, 1200))
    back = ope.read_log(rows).to_pandas()[rows.columns]
    assert back.to_dict("index") == rows.to_dict("index")


def test_numeric_labels_sort_as_numbers():
    rows = frame().assign(action=np.resize([205, 9, 101], 200))
    assert ope.read_log(rows).actions == [9, 101, 205]


def test_a_logger_is_fixed_only_if_the_propensities_prove_it():
    rows = frame()
    assert ope.read_log(rows).fixed_logger == pytest.approx([1 / 3] * 3)
    assert ope.read_log(rows.assign(propensity=0.25)).fixed_logger is None  # an action is unseen
    rows.loc[0, "propensity"] = 0.3
    assert ope.read_log(rows).fixed_logger is None


@pytest.mark.parametrize("by", [["reward"], ["action"], ["device", "reward"]])
def test_a_log_sorted_by_an_outcome_is_never_split_by_place(by):
    rows = frame(2000).drop(columns="time").sort_values(by, ascending=False, ignore_index=True)
    log = ope.read_log(rows, context="device")
    with pytest.raises(ope.InputError, match=f"sorted by '{by[-1]}'"):
        log.split(0.7)
    test = ope.paper.pipeline(log).test.to_pandas()
    assert len(test) == 600
    assert test["reward"].mean() == pytest.approx(rows["reward"].mean(), abs=0.05)
    assert test["action"].value_counts().min() > 160
