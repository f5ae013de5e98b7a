"""The README's headline figures are those of the stored benchmark results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


def results(name):
    return pd.read_csv(ROOT / "benchmarks" / "results" / f"{name}.csv")


def published():
    rates = results("safety_published").query("delta == 0.05 and cap <= 5")["rate"]
    return f"a gain in {rates.min():.0%} to {rates.max():.0%} of logs"


def safe():
    nulls = results("safety_nulls").query("delta == 0.05")
    return f"at most {nulls['certify'].max():.1%} in each of {len(nulls)} settings"


def power():
    rows = (
        results("safety_power").pivot_table("rows", "setting", "rule").filter(like=" to ", axis=0)
    )
    saved = np.exp(np.log(rows["two normal intervals"] / rows["certify"]).mean())
    return f"{saved:.2f} times fewer rows"


def cope():
    mse = results("cope_accuracy").set_index(["setting", "estimator"])["MSE"]["40% new actions"]
    own, pooled = mse[["DR (T)", "DR (ALL)"]] / mse["COPE (default)"]
    return f"{own:.0f} times less squared error than DR on the target alone, and {pooled:.0f} times"


def speed():
    runs = results("speed_pipelines").query("job == 'reference'").set_index("program")
    ours, peer = runs.loc["ope"], runs.loc["Open Bandit Pipeline"]
    return (
        f"{ours.seconds:.1f} s and {ours.peak_mb} MB, against Open Bandit Pipeline's "
        f"{peer.seconds:.0f} s and {peer.peak_mb:,} MB"
    )


def growth():
    top = results("speed_growth").sort_values("rows").iloc[-1]
    return f"{top.rows / 1e6:g} million rows take {top.seconds:.0f} s and {top.peak_mb:.0f} MB"


@pytest.mark.parametrize("figure", [published, safe, power, cope, speed, growth])
def test_readme_quotes_the_measurement(figure):
    assert figure() in " ".join((ROOT / "README.md").read_text("utf-8").split())
