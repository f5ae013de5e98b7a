"""Error rates, power, coverage, planning and iteration of `ope.certify`, by simulation.

    python benchmarks/safety.py [STUDY ...] [--peer PYTHON] [--runs 1000]

Each study writes results/safety_STUDY.csv. `--peer` is a Python that has vw-estimators.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from ope.safety.trial import ASIDE
from scipy import optimize, stats

import ope
from ope.core import Array
from ope.core.bounds import Histogram
from ope.data.roles import PROPENSITY, REWARD, ROW
from ope.policies.candidates import as_policies, named
from ope.safety.certify import GRID, LOOKS

HERE = Path(__file__).parent
DELTAS = (0.10, 0.05, 0.01)
VW = ["gaussian", "clopper_pearson", "cressieread"]
Rng = np.random.Generator
Records = Iterator[dict[str, Any]]
peer: Any = None


def vw(cells: Array, kinds: list[str]) -> list[list[float]]:
    """vw-estimators' intervals for rows given as (propensity, reward, probability, count)."""
    print(json.dumps([kinds, cells.tolist()]), file=peer.stdin, flush=True)
    return json.loads(peer.stdout.readline())


def rows_of(log: ope.Log, candidate: Any) -> Iterator[Array]:
    """Each candidate's (propensity, reward, probability) for every row."""
    log, policies = as_policies(log, named(candidate))
    for policy in policies.values():
        parts = log.reduce(lambda c, p=policy: [np.c_[c[PROPENSITY], c[REWARD], p.logged(c)]])
        yield np.concatenate(parts)


def read(action: Array, reward: Array, p: Array, new: Array, **more: Array) -> ope.Log:
    columns = {"action": action, "reward": reward.astype(float), "propensity": p, "new": new}
    return ope.read_log(pl.DataFrame(columns | more), user="user" if "user" in more else None)


NEW = ope.Probability("new")


# Settings in which the candidate is no better than the baseline.


@dataclass
class Null:
    looks: list[ope.Log]
    candidate: Any
    value: float | None  # the candidate's true value, where intervals are to be checked
    options: dict[str, Any] = field(default_factory=dict)
    lift: float = 0.0


def shuffled(log: ope.Log, rng: Rng) -> ope.Log:
    clicks = pl.Series(rng.permutation(next(rows_of(log, ope.Uniform()))[:, 1]))
    step = pl.lit(clicks).gather(pl.col(ROW)).alias(REWARD)
    return replace(log, parts=[log.query(lambda rows: rows.with_columns(step))], steps=())


obd = cache(ope.load_obd)


def shuffled_obd(campaign: str, rng: Rng) -> Null:
    made = ope.paper.pipeline(shuffled(obd(campaign), rng))
    policy, value = made.policies["epsilon_greedy"], obd(campaign).mean_reward
    return Null([made.test], policy, value, {"reward_model": made.model})


def skewed(rows: int, rng: Rng, **options: Any) -> Null:
    log = ope.Simulator.from_rates([0.95, 0.95]).log(rows, [0.99, 0.01], seed=rng)
    return Null([log], ope.Fixed({0: 0.5, 1: 0.5}), None if options else 0.95, options)


def adaptive(rng: Rng, *, freezes: bool) -> Null:
    """Thirty batches, whose click rate drifts from 0.1 to 0.5 for all three actions alike.

    The logger favours the best action so far, or else copies the candidate once that looks good.
    """
    rates, new = np.linspace(0.1, 0.5, 30), np.array([0.9, 0.05, 0.05])
    logger, clicks, shown, batches, gains = np.full(3, 1 / 3), np.zeros(3), np.ones(3), [], []
    for rate in rates:
        action, reward = rng.choice(3, 100, p=logger), rng.random(100) < rate
        batches.append((action, reward, logger[action], new[action]))
        clicks += np.bincount(action, reward, 3)
        shown += np.bincount(action, minlength=3)
        gains.extend((new / logger - 1)[action] * reward)
        if not freezes:
            logger = 0.02 + 0.94 * (np.arange(3) == (clicks / shown).argmax())
        elif np.sum(gains) > 1.8 * np.linalg.norm(gains):
            logger = new
    return Null([read(*map(np.concatenate, zip(*batches, strict=True)))], NEW, rates.mean())


def missing_support(rng: Rng, *, column: bool) -> Null:
    """The candidate gains on a logged action just what it loses on one that is never logged."""
    rates, new = np.array([0.2, 0.4, 0.0]), np.array([0.0, 0.75, 0.25])
    log = ope.Simulator.from_rates(rates).log(3000, [0.5, 0.5, 0], seed=rng)
    if column:
        return Null([log], new[log.to_pandas()["action"]], 0.3)
    hopeful = ope.Simulator.from_rates([0.2, 0.4, 0.9]).model
    return Null([log], ope.Fixed(dict(enumerate(new))), 0.3, {"reward_model": hopeful})


def best_of_twenty(rng: Rng) -> Null:
    log = ope.Simulator.from_rates([0.3] * 20).log(20_000, seed=rng)
    return Null([log], {f"action {a}": ope.Fixed({a: 1}) for a in range(20)}, None)


def repeated_users(rng: Rng) -> Null:
    """A thousand users of very unequal size. Each has one click rate, and keeps one action."""
    user = np.repeat(np.arange(1000), np.ceil(rng.lognormal(1, 1, 1000)).astype(int))
    action, rate = rng.integers(2, size=1000)[user], rng.beta(0.6, 1.4, 1000)[user]
    reward, p = rng.random(len(user)) < rate, np.full(len(user), 0.5)
    return Null([read(action, reward, p, 0.1 + 0.8 * action, user=user)], NEW, 0.3)


def repeated_looks(sizes: Array, rng: Rng, **options: Any) -> Null:
    log = ope.Simulator.from_rates([0.3, 0.3]).log(int(sizes[-1]), seed=rng)
    looks = [log.head(int(rows)) for rows in sizes]
    return Null(looks, ope.Fixed({0: 0.05, 1: 0.95}), None if options else 0.3, options)


def heavy_weights(rng: Rng, **options: Any) -> Null:
    """A logger with log-normal odds that the log doesn't reveal, and rare clicks."""
    first = 1 / (1 + np.exp(rng.normal(0, 2.5, 3000)))
    action = (rng.random(3000) > first).astype(int)
    log = read(
        action, rng.random(3000) < 0.02, np.where(action, 1 - first, first), 0.1 + 0.8 * action
    )
    return Null([log], NEW, None if options else 0.02, options)


def against_a_policy(rng: Rng) -> Null:
    log = ope.Simulator.from_rates([0.3, 0.3, 0.3]).log(3000, [0.9, 0.09, 0.01], seed=rng)
    return Null([log], ope.Fixed({1: 1}), None, {"baseline": ope.Fixed({2: 1}), "looks": 1})


def worse_candidate(rng: Rng) -> Null:
    log = ope.Simulator.from_rates([0.32, 0.28]).log(20_000, seed=rng)
    return Null([log], ope.Fixed({1: 1}), None, {"budget": 0.02, "looks": 1}, lift=-0.02)


def unseen_gap(rng: Rng) -> Null:
    """Outside the intervals' assumptions: a rich, unlogged action that a column hides."""
    log = ope.Simulator.from_rates([[0.02, 0.02, 0.9]] * 2).log(3000, [0.9, 0.1, 0], seed=rng)
    rows = log.to_pandas()
    return Null([log], rows.eval("action * (1 - 0.1 * context_id)").to_numpy(), 0.064)


NULLS: dict[str, Callable[[Rng], Null]] = {
    "shuffled OBD, men": partial(shuffled_obd, "men"),
    "shuffled OBD, women": partial(shuffled_obd, "women"),
    **{f"skewed, {rows:,} rows": partial(skewed, rows) for rows in (300, 1000, 3000)},
    "skewed, 3,000 rows, looks=1": partial(skewed, 3000, looks=1),
    "adaptive logger, drift": partial(adaptive, freezes=False),
    "logger that stops when ahead": partial(adaptive, freezes=True),
    "missing support, hopeful model": partial(missing_support, column=False),
    "missing support, column": partial(missing_support, column=True),
    "best of 20": best_of_twenty,
    "repeated users": repeated_users,
    "5 looks, doubling": partial(repeated_looks, 500 * 2 ** np.arange(5)),
    "10 looks, even": partial(repeated_looks, 500 * np.arange(1, 11)),
    "10 looks, looks=None": partial(repeated_looks, np.geomspace(100, 10_000, 10), looks=None),
    "heavy weights, rare clicks": heavy_weights,
    "another baseline, looks=1": against_a_policy,
    "budget overrun, looks=1": worse_candidate,
}


def errs(null: Null, delta: float) -> bool:
    """Whether any look gives a false certificate, or a share that loses more than the budget."""
    results = (ope.certify(log, null.candidate, delta=delta, **null.options) for log in null.looks)
    return any(r.certified or r.alpha * -null.lift > r.budget * 0.3 for r in results)


def normal_z(null: Null) -> float:
    """The largest z of the paired normal test, with the mean reward as its control variate."""
    if "baseline" in null.options or null.lift:
        return np.nan
    rows = (each.T for log in null.looks for each in rows_of(log, null.candidate))
    scores = [(new / p - 1) * (r - r.mean()) for p, r, new in rows]
    return max(s.mean() * len(s) ** 0.5 / (s.std() + 1e-300) for s in scores)


def coverage(null: Null) -> Records:
    """Whether each kind of 95% interval holds the value at every look, and its last width."""
    options = {"reward_model": null.options.get("reward_model")}
    ends: dict[str, list[Any]] = {}
    for log in null.looks:
        for row in ope.evaluate(log, null.candidate, **options).itertuples():
            ends.setdefault(f"default {row.estimator}", []).append((row.ci_low, row.ci_high))
        rows = next(rows_of(log, null.candidate))
        ips = rows[:, 1] * rows[:, 2] / rows[:, 0]
        normal = ips.mean() + np.array([-1.96, 1.96]) * ips.std() / len(ips) ** 0.5
        ends.setdefault("normal ips", []).append(normal)
        cells = pl.DataFrame(rows).group_by(pl.all()).len().to_numpy()
        if peer and len(cells) < 200:  # otherwise it would take a Python call for each row
            for kind, pair in zip(VW, vw(cells, VW), strict=True):
                ends.setdefault(f"vw {kind}", []).append(pair)
    for name, pairs in ends.items():
        covered, (low, high) = all(a <= null.value <= b for a, b in pairs), pairs[-1]
        yield {"interval": name, "coverage": covered, "width": high - low, "empty": high == 0}


def nulls(runs: int) -> Records:
    for seed, (name, make) in enumerate(NULLS.items()):
        rng, errors, z = np.random.default_rng(seed), np.zeros(3), []
        for _ in range(runs):
            null = make(rng)
            z.append(normal_z(null))
            for place, delta in enumerate(DELTAS):
                if not errs(null, delta):
                    break  # a smaller delta only lowers the bound
                errors[place] += 1
        for delta, count in zip(DELTAS, errors, strict=True):
            normal = np.nan if np.isnan(z[0]) else np.mean(np.array(z) > stats.norm.isf(delta))
            found = {"certify": count / runs, "paired normal": normal}
            yield {"setting": name, "delta": delta, "runs": runs, **found}


def intervals(runs: int) -> Records:
    for seed, (name, make) in enumerate((NULLS | {"unseen gap in support": unseen_gap}).items()):
        rng = np.random.default_rng(seed)  # the same logs as above
        if make(np.random.default_rng(0)).value is None or name.startswith("10 looks"):
            continue
        table = pd.DataFrame([row for _ in range(runs // 2) for row in coverage(make(rng))])
        for interval, found in table.groupby("interval", sort=False).mean().iterrows():
            yield {"setting": name, "interval": interval, "runs": runs // 2, **found}


# Power: a uniform logger, and a candidate that is epsilon-greedy (0.1) on the one better action.

SCENARIOS = [(34, 0.005, 0.01), (10, 0.05, 0.06), (5, 0.30, 0.33), (2, 0.30, 0.31)]


def scenario(actions: int, rest: Any, best: Any) -> tuple[str, ope.Simulator, ope.Policy]:
    rates = np.column_stack([best, *[rest] * (actions - 1)])
    candidate = ope.Fixed(dict(enumerate(0.1 / actions + 0.9 * (np.arange(actions) == 0))))
    return f"{actions} actions, {rest} to {best}", ope.Simulator.from_rates(rates), candidate


def rows_for(margins: Callable[[int], Any], guess: float, *, smooth: bool = False) -> int:
    """The rows at which four margins in five are positive. `smooth` takes them to be normal."""

    def fifth(log_rows: float) -> float:
        found = np.asarray(margins(int(np.exp(log_rows))))
        return float(found.mean() - 0.8416 * found.std() if smooth else np.quantile(found, 0.2))

    start = np.log(guess)
    found = optimize.root_scalar(fifth, x0=start, x1=start + 0.3, xtol=0.04 if smooth else 0.01)
    return int(np.exp(found.root))


def draw_cells(actions: int, rest: float, best: float, rows: int) -> Iterator[Array]:
    """Logs as four counts: the better action or not, a click or not. Sobol points spread them."""
    u = stats.qmc.Sobol(3, seed=0).random(512).T
    shown = stats.binom.ppf(u[0], rows, 1 / actions)
    clicks = stats.binom.ppf(u[1], shown, best), stats.binom.ppf(u[2], rows - shown, rest)
    new = 0.1 / actions + np.array([0.9, 0.9, 0, 0])
    for count in np.c_[clicks[0], shown - clicks[0], clicks[1], rows - shown - clicks[1]]:
        yield np.c_[np.full(4, 1 / actions), [1, 0, 1, 0], new, count]


def from_counts(cells: Array, *, looks: int | None = LOOKS, guess: bool = True) -> float:
    """`certify`'s lower bound from counts alone. `power` checks it against the real thing."""
    p, r, new, count = cells.T
    level, anytime, guesses = 0.05 / (looks or 1), looks is None, [0.0]
    if guess:
        rewards, options = Histogram(r, r, r, count), {"level": level * ASIDE, "anytime": anytime}
        ends = rewards.lower(0, **options), rewards.upper(1, **options)
        first, last = (abs(GRID - end).argmin() for end in ends)
        guesses = GRID[first : last + 1]

    def bound(c: float) -> float:
        scores, floor = (new / p - 1) * (r - c), -max(1, min(32 * c, c / p[0])) - c
        histogram = Histogram(scores, scores, scores, count)
        return histogram.lower(floor, level * (1 - 3 * ASIDE), anytime=anytime)

    return min(map(bound, guesses))


def two_intervals(cells: Array) -> float:
    """How far the candidate's normal 95% interval lies above the logger's."""
    p, r, new, count = cells.T
    means = [np.average(s, weights=count) for s in (new / p * r, r)]
    spread = sum(np.cov(s, fweights=count.astype(int)) ** 0.5 for s in (new / p * r, r))
    return float(means[0] - means[1] - 1.96 * spread / count.sum() ** 0.5)


def two_vw_intervals(kind: str, cells: Array) -> float:
    return vw(cells, [kind])[0][0] - vw(cells[:, [0, 1, 0, 3]], [kind])[0][1]


def cells_of(log: ope.Log, candidate: Any) -> Array:
    return pl.DataFrame(next(rows_of(log, candidate))).group_by(pl.all()).len().to_numpy()


def simulated(margin: Callable[[int, int], float], guess: float, runs: int) -> int:
    return rows_for(lambda rows: [margin(rows, seed) for seed in range(runs)], guess, smooth=True)


def power(runs: int) -> Records:
    rules = {
        "two normal intervals": two_intervals,
        "certify": from_counts,
        "certify, looks=1": partial(from_counts, looks=1),
        "certify, looks=None": partial(from_counts, looks=None),
        "certify, adaptive=True": partial(from_counts, looks=None, guess=False),
        **{f"two vw {kind} intervals": partial(two_vw_intervals, kind) for kind in VW if peer},
    }
    for setting in SCENARIOS:
        name, world, candidate = scenario(*setting)
        actions, rest, best = setting
        guess = 10 * actions * best / (best - rest) ** 2
        for rule, margin in rules.items():
            found = {"setting": name, "rule": rule}
            found["rows"] = rows = rows_for(
                lambda rows, m=margin, s=setting: list(map(m, draw_cells(*s, rows))), guess
            )
            if rule == "certify":  # whole logs through the real thing
                logs = (world.log(rows, seed=seed) for seed in range(runs // 4))
                pairs = [(ope.certify(x, candidate), cells_of(x, candidate)) for x in logs]
                gap = max(abs(real.lower_bound - from_counts(cells)) for real, cells in pairs)
                assert gap < 0.005 * (best - rest), gap
                found["checked power"] = np.mean([real.certified for real, _ in pairs])
            yield found
    yield from power_with_context(runs // 4)


def power_with_context(runs: int) -> Records:
    base = np.array([0.05, 0.2, 0.5, 0.8, 0.9])
    _, world, candidate = scenario(5, base, base + 0.03)
    model = ope.fit_reward_model(world.log(5000, seed=10**6))

    def apart(logger: Any, rows: int, seed: int) -> float:
        return two_intervals(cells_of(world.log(rows, logger, seed=seed), candidate))

    def bound(logger: Any, rows: int, seed: int, **options: Any) -> float:
        return ope.certify(world.log(rows, logger, seed=seed), candidate, **options).lower_bound

    varied = np.random.default_rng(0).dirichlet([8] * 5, size=5)
    for name, logger, rules in [
        (
            "context predicts the reward",
            None,
            {
                "certify": {},
                "certify, model from 5,000 other rows": {"reward_model": model},
                "certify, model fitted on a quarter": {"reward_model": "linear"},
            },
        ),
        (
            "the same, logger varies with context",
            varied,
            {
                "certify": {},
                "certify, adaptive=False": {"adaptive": False},
                "certify, adaptive=False, min_propensity": {
                    "adaptive": False,
                    "min_propensity": varied.min(),
                },
            },
        ),
    ]:
        rows = simulated(partial(apart, logger), 60_000, 2 * runs)
        yield {"setting": name, "rule": "two normal intervals", "rows": rows}
        for rule, options in rules.items():
            guess = 9000 if "model" in rule else 20_000
            rows = simulated(partial(bound, logger, **options), guess, runs)
            yield {"setting": name, "rule": rule, "rows": rows}


def widths(runs: int) -> Records:
    """The default interval's width over the normal one's, at 100,000 rows."""
    for setting in SCENARIOS:
        name, world, candidate = scenario(*setting)
        ratios = []
        for seed in range(max(runs // 100, 1)):
            log = world.log(100_000, seed=seed)
            safe, normal = (
                ope.evaluate(log, candidate, reward_model=world.model, interval=kind)
                .set_index("estimator")
                .drop("dm")
                .eval("ci_high - ci_low")
                for kind in ("safe", "normal")
            )
            ratios.append(safe / normal)
        yield {"setting": name, "runs": len(ratios), **pd.DataFrame(ratios).max()}


def planner(runs: int) -> Records:
    """Plans made from a pilot with a fifth of the rows that are needed."""
    needed = pd.read_csv(HERE / "results/safety_power.csv").set_index(["setting", "rule"])["rows"]
    for setting in SCENARIOS:
        name, world, candidate = scenario(*setting)
        lift, rows = world.value(candidate) - world.value(ope.Uniform()), needed[name, "certify"]
        pilots = [world.log(rows // 5, seed=seed) for seed in range(runs // 5)]
        stated = [ope.certify(log, candidate, expected_lift=lift) for log in pilots]
        stated = [result for result in stated if result.rows_needed]
        share = float(np.median([result.trial_share for result in stated]))
        mixture = ope.Mixture(ope.Uniform(), candidate, alpha=share)

        def bound(rows: int, seed: int, w: Any = world, m: Any = mixture) -> float:
            log = w.log(rows, m, seed=seed)
            return ope.certify(log, m.candidate, baseline=m.baseline).lower_bound

        in_trial = [result.rows_needed_in_trial for result in stated]
        plans = {
            "stated lift": ([result.rows_needed for result in stated], rows),
            "stated lift, in a trial": (in_trial, simulated(bound, np.median(in_trial), runs // 7)),
            "estimated lift": ([ope.certify(x, candidate).rows_needed for x in pilots], rows),
        }
        for plan, (planned, truth) in plans.items():
            ratio = np.array([count for count in planned if count]) / truth
            low, median, high = np.quantile(ratio, [0.1, 0.5, 0.9])
            found = {"needed": truth, "median ratio": median, "10%": low, "90%": high}
            within = np.mean(abs(np.log(ratio)) <= np.log(1.5))
            yield {
                "setting": name,
                "plan": plan,
                "plans": len(ratio),
                **found,
                "within 1.5x": within,
            }


def iterate(runs: int) -> Records:
    world = ope.Simulator(actions=5, contexts=50, rate=0.2, seed=1)
    best = ope.Greedy(world.model, epsilon=0.1)
    ranked, rng = world.rates.argsort(axis=1), np.random.default_rng(0)

    def saboteur(log: ope.Log) -> ope.Policy:
        """The second best action in about a fifth of the contexts, and otherwise the best."""
        chosen = np.where(rng.random(len(ranked)) < 0.2, ranked[:, -2], ranked[:, -1])
        return world.policy(0.02 + 0.9 * np.eye(5)[chosen])

    for name, start, learn, rows, count in [
        ("uniform start", ope.Uniform(), None, 10_000, runs // 25),
        ("start that never explores", ope.Fixed({0: 1}), None, 10_000, runs // 25),
        ("best start, worse candidates", best, saboteur, 2000, runs // 5),
    ]:
        first, gains, errors, losses = world.value(start), [], [], []
        for seed in range(count):
            collect = partial(world.log, rows, seed=np.random.default_rng(seed))
            steps = list(ope.improve(collect, start, rounds=10, learn=learn))
            kept = np.array([first] + [world.value(step.policy) for step in steps])
            loss = 1 - np.array([world.value(step.deployed) for step in steps]) / kept[:-1]
            losses.append(loss.max())
            errors.append(bool((np.diff(kept) < 0).any()))
            gains.append(np.nan if learn else (kept[-1] - first) / (world.value(best) - first))
        yield {
            "setting": name,
            "runs": count,
            "rows a round": rows,
            "mean gain": np.mean(gains),
            "least gain": np.min(gains),
            "false certificate": np.mean(errors),
            "over budget": np.mean(np.array(losses) > 0.02),
            "worst loss": max(losses),
        }


def published(runs: int) -> Records:
    """How often the published rule picks a share above zero, when the clicks are shuffled."""
    for campaign in ("men", "women"):
        rng, found = np.random.default_rng(0), []
        for seed in range(runs // 10):
            made = ope.paper.pipeline(shuffled(obd(campaign), rng))
            target, caps = made.policies["epsilon_greedy"], [1, 2, 5, 10, 100]
            found.append(ope.paper.cpi_search(made.test, target, made.model, caps=caps, seed=seed))
        rates = pd.concat(found).eval("hit = alpha > 0").groupby(["cap", "delta"])["hit"].mean()
        for (cap, delta), rate in rates.items():
            yield {
                "campaign": campaign,
                "cap": cap,
                "delta": delta,
                "runs": len(found),
                "rate": rate,
            }


STUDIES = {f.__name__: f for f in (nulls, intervals, power, widths, planner, iterate, published)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--peer")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    if arguments.peer:
        command = [arguments.peer, str(HERE / "safety_vw.py")]
        peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    for study in arguments.studies:
        records, started = [], time.process_time()
        for record in STUDIES[study](arguments.runs):
            records.append(record)
            print(f"{time.process_time() - started:4.0f} s", *record.values(), flush=True)
        path = arguments.out / f"safety_{study}.csv"
        pd.DataFrame(records).to_csv(path, index=False, float_format="%.5g", lineterminator="\n")
