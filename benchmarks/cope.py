"""COPE against its baselines, on simulated worlds that played no part in choosing its defaults.

Those were chosen on worlds below 2000. Run `python benchmarks/cope.py` (about four minutes of CPU).
"""

import sys
from pathlib import Path

import pandas as pd

import ope

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "notebooks"))

import _cope  # noqa: E402

WORLDS, LOGS = range(2000, 2030), 10
SETTINGS = {f"{new:.0%} new actions": {"new": new} for new in (0, 0.4, 0.6, 0.8)}
DETERMINISTIC = {"Deterministic logger": {"new": 0, "deterministic": 1}}
ESTIMATORS = ["DR (T)", "DR (ALL)", "DR (cluster)", *_cope.VARIANTS]


def accuracy() -> pd.DataFrame:
    """Each estimator's MSE, its parts, and its standard error across worlds."""
    found = _cope.errors(SETTINGS | DETERMINISTIC | _cope.HARD, ESTIMATORS, WORLDS, LOGS)
    by_world = (found**2).groupby(["setting", "world"]).mean()
    table = _cope.split(found).rename_axis(columns=[None, "estimator"]).stack()
    table["MSE error"] = by_world.groupby("setting").sem().stack()
    return table.assign(worlds=len(WORLDS), logs=LOGS)


def coverage() -> pd.DataFrame:
    """How often the 95% interval holds the truth, as the cluster's domains drift apart."""
    rows, worlds, logs = [], range(4000, 4100), 2
    for effect in (0, 0.2, 1):
        for world in (_cope.World(seed, domain_effect=effect) for seed in worlds):
            truth, options = world.value(), {"loggers": world.loggers, "baselines": False}
            for log in map(world.log, range(logs)):
                for name, cluster in {"true": world.cluster, "default": "auto"}.items():
                    result = ope.evaluate_across(
                        log, world.candidate, target="T", cluster=cluster, **options
                    )
                    covered = result.ci_low <= truth <= result.ci_high
                    rows.append((effect, name, covered, result.ci_high - result.ci_low))
    table = pd.DataFrame(rows, columns=["domain effect", "cluster", "coverage", "width"])
    return table.groupby(["domain effect", "cluster"]).mean().assign(logs=len(worlds) * logs)


def learning() -> pd.DataFrame:
    """The true value of each learned policy, and how often COPE-PG's default beats it."""
    tables = {}
    for new in (0, 0.4, 0.8):
        values = pd.DataFrame([_cope.learned(_cope.World(seed, new=new), 0) for seed in WORLDS])
        beaten = values.lt(values["COPE-PG (default)"], axis=0).sum()
        tables[new] = pd.DataFrame(
            {"value": values.mean(), "beaten": beaten, "worlds": len(WORLDS)}
        )
    return pd.concat(tables, names=["new", "method"])


if __name__ == "__main__":
    (HERE / "results").mkdir(exist_ok=True)
    for study in (accuracy, coverage, learning):
        study().to_csv(HERE / "results" / f"cope_{study.__name__}.csv", float_format="%.5g")
