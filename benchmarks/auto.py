"""The mean squared error of each estimator, on problems whose values are known exactly.

    python benchmarks/auto.py [PYTHON]    single decisions
    python benchmarks/auto.py --steps     slates and episodes, with truths from 400,000 of them

PYTHON is an interpreter that has Open Bandit Pipeline, whose SLOPE-tuned shrinkage DR is then given
the same weights and predictions. `auto` was designed on simulated problems 0 to 59, on other kinds
of slate and episode, and on no labelled data. The problems below played no part in that.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from _sequences import KINDS, Played, Slates
from scipy.special import expit, logit, softmax
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import ope
from ope.core import Array

SIMULATED, LABELLED, LOGS = range(1000, 1040), range(2000, 2012), 60
SEQUENCE_LOGS = 80
MODELS = ["constant", "action means", "one feature", "all features", "stale"]
DATASETS = ["digits", "wine", "breast_cancer", "iris"]
CAPS = [3, 10, 30, 100]
FIXED = ["ips", "snips", "dm", "dr", "sndr"]
FIXED += [f"{name}:{cap}" for name in ("clipped_ips", "clipped_dr") for cap in CAPS]
FIXED += [f"dros:{cap**2}" for cap in CAPS]

# Two actions, the logged one and all the others, carry the same numbers in far less memory.
PEER = """
import sys, numpy as np
from obp.ope import DoublyRobustWithShrinkageTuning
for path in sys.stdin:
    reward, propensity, chance, predicted, direct = np.load(path.strip())
    others = (direct - chance * predicted) / np.maximum(1 - chance, 1e-12)
    sizes = [1, 10, 50, 100, 500, 1000, 5000, 10000, 100000, np.inf]
    tuned = DoublyRobustWithShrinkageTuning(lambdas=sizes, tuning_method="slope")
    print(tuned.estimate_policy_value(
        reward=reward, action=np.zeros(len(reward), int), pscore=propensity,
        action_dist=np.c_[chance, 1 - chance][..., None],
        estimated_rewards_by_reg_model=np.c_[predicted, others][..., None]), flush=True)
"""


class Problem:
    """Click rates for each context and action, a logger, a candidate and a kind of reward model."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.rows, self.model = self.pick(500, 2000, 8000, 30000), MODELS[seed % len(MODELS)]
        self.training = self.pick(0.3, 1, 5)  # the model's own log, as a multiple of this one
        best = self.simulated(seed) if seed in SIMULATED else self.labelled(seed)
        actions, epsilon = self.rates.shape[1], self.pick(0, 0.1, 0.5)
        self.candidate = (1 - epsilon) * np.eye(actions)[best] + epsilon / actions
        drift = 0.5 * self.rng.normal(size=actions) + 0.3 * self.rng.normal()
        self.past = expit(logit(self.rates) + drift * (self.model == "stale"))

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def simulated(self, seed: int) -> Array:
        """Each policy has its own noisy view of the rates. A logger may prefer the worst."""
        actions, rate = self.pick(3, 10, 30, 100), self.pick(0.01, 0.05, 0.2, 0.5)
        world = ope.Simulator(actions, rate=rate, spread=0.4, signal=0.6, seed=seed)
        self.source, self.rates, self.x = "simulator", world.rates, world.contexts.to_numpy()[:, 1:]
        merit = logit(self.rates) / logit(self.rates).std()
        noise = self.rng.normal(size=(2, *merit.shape)) + self.rng.normal(size=(2, 1, actions))
        seen_by_logger, seen_by_candidate = (merit + 0.7 * noise) / 2**0.5
        self.logger = softmax(self.pick(-2, -1, 0, 1, 2) * seen_by_logger, axis=1)
        self.logger = 0.98 * self.logger + 0.02 / actions
        return seen_by_candidate.argmax(axis=1)

    def labelled(self, seed: int) -> Array:
        """The right label usually pays. Both policies pick the nearest class, the logger badly."""
        self.source = DATASETS[seed % len(DATASETS)]
        x, y = getattr(datasets, f"load_{self.source}")(return_X_y=True)
        self.x = scale(PCA(min(8, x.shape[1]), svd_solver="full").fit_transform(scale(x)))
        right = np.eye(y.max() + 1)[y]
        gaps = (self.x[:, None] - right.T @ self.x / right.sum(axis=0)[:, None]) ** 2
        self.rates, epsilon = (0.1 + 0.8 * right) * self.pick(0.05, 1), self.pick(0.03, 0.1, 0.5)
        guess = np.eye(right.shape[1])[gaps[..., 1].argmin(axis=1)]
        self.logger = (1 - epsilon) * guess + epsilon / right.shape[1]
        return gaps.sum(axis=2).argmin(axis=1)

    def draw(self, rows: int, rates: Array) -> tuple[Array, Array, Array]:
        cells = self.rng.choice(rates.size, rows, p=self.logger.ravel() / len(rates))
        x, action = np.divmod(cells, rates.shape[1])
        return x, action, (self.rng.random(rows) < rates[x, action]).astype(float)

    def predictions(self) -> Array:
        """One ridge regression for each action, fitted on a log of its own."""
        x, action, reward = self.draw(int(self.rows * self.training), self.past)
        if self.model == "constant":
            return np.full(self.rates.shape, reward.mean())
        width = {"action means": 0, "one feature": 1}.get(self.model)
        design = np.c_[np.ones(len(self.x)), self.x[:, :width]]
        counts, totals = np.zeros((2, *self.rates.shape))
        np.add.at(counts, (x, action), 1)
        np.add.at(totals, (x, action), reward - reward.mean())
        grams = np.einsum("ca,ci,cj->aij", counts, design, design) + 10 * np.eye(design.shape[1])
        slopes = np.linalg.solve(grams, (totals.T @ design)[..., None])[..., 0]
        return (reward.mean() + design @ slopes.T).clip(0, 1)


def estimates(problem: Problem, peer: subprocess.Popen | None, file: Path) -> pd.Series:
    """Every estimate from one new log and one new model."""
    model, (x, action, reward) = problem.predictions(), problem.draw(problem.rows, problem.rates)
    frame = pd.DataFrame(
        {"action": action, "reward": reward, "propensity": problem.logger[x, action]}
    )
    table = ope.evaluate(
        ope.read_log(frame, actions=range(model.shape[1])),
        problem.candidate[x],
        estimators=[*FIXED, "dros", "auto"],
        reward_model=model[x],
        interval=None,
    )
    values = table.set_index("estimator").value
    if peer and peer.stdin and peer.stdout:
        chance, direct = problem.candidate[x, action], np.vecdot(problem.candidate, model)[x]
        np.save(file, [reward, frame.propensity, chance, model[x, action], direct])
        print(file, file=peer.stdin, flush=True)
        values["obp_dros"] = float(peer.stdout.readline())
    return values


def slot_chances(played: Played) -> Array:
    """Segments x slots x items: how often a policy puts each item in each slot."""
    slots, items = played.candidate.shape[1:]
    cells = (played.state * slots + np.arange(slots)) * items + played.action
    counts = np.bincount(cells.ravel(), minlength=(played.state.max() + 1) * slots * items)
    counts = counts.reshape(-1, slots, items)
    return counts / counts.sum(axis=2, keepdims=True)


def sequence_errors(kind: str, seed: int) -> list[dict[str, Any]]:
    """One kind's errors, for each thing that a user may give.

    The candidate is a column, which allows no model, or a table. Slates may have marginals too.
    Each row holds every estimator that can do with what is given, and auto's two intervals.
    """
    world, rng = KINDS[kind], np.random.default_rng([seed, 1])
    played = (world.play(seed, rng, 50_000, by_candidate=True) for _ in range(8))
    value = np.mean([some.reward.sum(axis=1).mean() for some in played])
    ways: dict[bool, tuple[list[str], dict[str, str]]] = {False: ([], {})}
    chances = {}
    if isinstance(world, Slates) and world.repeats:
        exact = {"marginals": "new", "logger_marginals": "propensity"}
        ways[True] = ["iips", "pseudo_inverse"], exact
    elif isinstance(world, Slates):
        ways[True] = ["iips"], {"marginals": "new_slot", "logger_marginals": "old_slot"}
        for column, new in {"new_slot": True, "old_slot": False}.items():
            chances[column] = slot_chances(world.play(seed, rng, 200_000, by_candidate=new))
    found = defaultdict(list)
    for _ in range(SEQUENCE_LOGS):
        frame, table = world.play(seed, rng, world.episodes).rows()
        frame["new"] = table[frame.index, frame.action]
        for column, chance in chances.items():
            frame[column] = chance[frame.state, frame.position, frame.action]
        roles = {"episode": "episode", "position": "position", "context": ["state"]}
        log = ope.read_log(frame, actions=range(table.shape[1]), **roles)
        safe = ope.evaluate(log, ope.Probability("new"), estimators="auto").iloc[0]
        for model, marginals in product([False, True], ways):
            by_slot, options = ways[marginals]
            names = ["auto", "sips", "snsips", "rips", *["cascade_dr"] * model, *by_slot]
            candidate = table if model else ope.Probability("new")
            result = ope.evaluate(log, candidate, estimators=names, interval="normal", **options)
            row = dict(zip(names, (result.value - value) ** 2, strict=True))
            for name, shown in {"safe": safe, "normal": result.iloc[0]}.items():
                row[f"{name}_covers"] = shown.ci_low <= value <= shown.ci_high
                row[f"{name}_width"] = shown.ci_high - shown.ci_low
            found[model, marginals].append(row | {"auto_bias": result.value[0] - value})
    facts = {"kind": kind, "slates": isinstance(world, Slates), "episodes": world.episodes}
    facts |= {"value": value, "logs": SEQUENCE_LOGS}
    return [
        facts | {"model": model, "marginals": marginals} | pd.DataFrame(rows).mean().to_dict()
        for (model, marginals), rows in found.items()
    ]


def sequences() -> None:
    results, path = [], Path(__file__).parent / "results" / "auto_steps.csv"
    for seed, kind in enumerate(KINDS, 6000):
        results += sequence_errors(kind, seed)
        pd.DataFrame(results).to_csv(path, index=False, float_format="%.5g")
        print(f"{kind.capitalize()} is done.", file=sys.stderr)


def decisions() -> None:
    command, pipe = [*sys.argv[1:2], "-c", PEER], subprocess.PIPE
    peer = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) if sys.argv[1:] else None
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in [*SIMULATED, *LABELLED]:
            p = Problem(seed)
            value = np.vecdot(p.candidate, p.rates).mean()
            found = pd.DataFrame([estimates(p, peer, Path(folder, "log.npy")) for _ in range(LOGS)])
            facts = {"seed": seed, "source": p.source, "rows": p.rows, "model": p.model}
            facts |= {"actions": p.rates.shape[1], "value": value, "logs": LOGS}
            facts["ess"] = p.rows / (p.candidate**2 / p.logger).sum(axis=1).mean()
            results.append(facts | ((found - value) ** 2).mean().to_dict())
            print(f"Problem {seed} is done.", file=sys.stderr)
    if peer:
        peer.communicate()
    path = Path(__file__).parent / "results" / "auto.csv"
    pd.DataFrame(results).to_csv(path, index=False, float_format="%.5g")


if __name__ == "__main__":
    sequences() if sys.argv[1:] == ["--steps"] else decisions()
