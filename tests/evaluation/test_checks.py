"""The checks of the log itself: what they catch, and the sound logs that they must let pass."""

import re

import numpy as np
import pandas as pd
import pytest

import ope
from ope.errors import Option
from ope.evaluation import checks
from ope.evaluation.checks import faults

N = 3000


def drawn(rng, table):
    """Rows whose actions are drawn afresh from a rows x actions table."""
    action = (table.cumsum(axis=1) < rng.random((len(table), 1))).sum(axis=1)
    action = action.clip(max=table.shape[1] - 1)
    reward = (rng.random(len(table)) < 0.3).astype(int)
    chance = table[np.arange(len(table)), action]
    return pd.DataFrame({"action": action, "reward": reward, "propensity": chance})


def heavy_users(rng, n, users=300):
    activity = rng.pareto(1.1, users) + 1
    return rng.choice(users, n, p=activity / activity.sum())


def traffic(rng, n=N, actions=5):
    """A logger that knows each user's taste, with the ids that a warehouse keeps."""
    user = heavy_users(rng, n)
    rows = drawn(rng, 0.9 * rng.dirichlet(np.full(actions, 0.4), 300)[user] + 0.1 / actions)
    times = 1_700_000_000 + np.sort(rng.integers(0, 1000 * n, n))
    ids = [f"r{k:x}" for k in rng.permutation(n)]
    return rows.assign(request_id=ids, subject=[f"u{k}" for k in user], timestamp=times)


def ab_test(rng, n=N, treated=0.5):
    """One draw for each user."""
    user = heavy_users(rng, n)
    arm = (rng.random(300) < treated)[user]
    rows = {"action": np.where(arm, "new", "old"), "reward": rng.integers(0, 2, n)}
    return pd.DataFrame(rows | {"propensity": np.where(arm, treated, 1 - treated), "subject": user})


def joined(rng, rows):
    """A join to order lines, of which an order has one to three."""
    return rows.loc[rows.index.repeat(np.where(rows.reward, rng.integers(1, 4, len(rows)), 1))]


def p_treated(rng, chance):
    arm = rng.random(len(chance)) < chance
    return pd.DataFrame({"action": np.where(arm, "new", "old"), "reward": 1, "propensity": chance})


def learning(rng, n):
    """Each user's own epsilon-greedy bandit, which mostly repeats what last earned a reward."""
    best, rows = np.zeros(30, int), []
    for user in rng.integers(0, 30, n):
        action = best[user] if rng.random() < 0.8 else rng.integers(4)
        reward = int(rng.random() < 0.2 + 0.1 * action)
        rows.append((action, reward, 0.05 + 0.8 * (action == best[user]), f"u{user}"))
        best[user] = action if reward else best[user]
    return pd.DataFrame(rows, columns=["action", "reward", "propensity", "subject"])


def slates(rng, n):
    shown = rng.random((n // 3, 8)).argsort(axis=1)[:, :3].ravel()
    request = np.arange(len(shown)) // 3
    rows = {"action": shown, "reward": rng.integers(0, 2, len(shown)), "propensity": 1 / 8}
    return pd.DataFrame(rows | {"request_id": request, "position": np.arange(len(shown)) % 3})


def episodes(rng, n):
    """Action 0 ends an episode, so it is the last step of each."""
    rows = drawn(rng, np.full((n, 3), 1 / 3))
    game = (rows.action == 0).shift(fill_value=False).cumsum()
    return rows.assign(game=game, timestamp=game), {"episode": "game"}


def catalogue(rng, n):
    offered = rng.random((10, 40)).argsort(axis=1) < 6
    day = np.arange(n) * 10 // n
    return drawn(rng, offered[day] / 6).assign(timestamp=day)


def item_facts(rng, n):
    rows, day = traffic(rng, n, actions=40), np.arange(n) * 12 // n
    usual = rng.integers(500, 90_000, 40)[rows.action]
    return rows.assign(
        kind=[f"k{a % 25}" for a in rows.action],
        cents=usual + rng.integers(-9, 9, (12, 40))[day, rows.action],
        look=[f"{a}-{c}" for a, c in zip(rows.action, rng.integers(0, 6, n), strict=True)],
        creative_id=rng.integers(0, 10**9, (40, 6))[rows.action, rng.integers(0, 6, n)],
        paid=rows.reward * usual,
        new_action=np.where(rng.random(n) < 0.5, rng.integers(0, 40, n), 3),
        new_percent=(rows.propensity * 100).astype(int),
    )


def thinned(rng, n):
    """Users click on their favourite only, and one non-click in ten is kept."""
    user = rng.integers(0, 100, 3 * n)
    rows = drawn(rng, np.full((3 * n, 4), 0.25)).assign(subject=user)
    rows["reward"] = (rows.action == rng.choice(4, 100, p=[0.7, 0.1, 0.1, 0.1])[user]).astype(int)
    rows = rows.assign(w=10 - 9 * rows.reward)[(rng.random(3 * n) < 0.1) | (rows.reward == 1)]
    return rows, {"weight": "w"}


def bids(rng, n):
    rows = {"action": rng.uniform(0, 2, n).round(2), "reward": 0, "propensity": 0.5}
    return pd.DataFrame(rows | {"timestamp": np.arange(n) // 5}), {"continuous": True}


def rounded(rng, n):
    rows = drawn(rng, np.tile([0.014, 0.024, 0.034, 0.928], (n, 1)))
    return rows.assign(propensity=rows.propensity.round(2), subject=rng.integers(0, 50, n))


def shop(rng, n, **design):
    rows = ope.Shop(tail=1.1).rows(n, seed=rng, **design).to_pandas()
    return rows.rename(columns={"click": "reward"})


def simulated(rng, n):
    world = ope.Simulator(seed=rng.integers(1000))
    logger = ope.Softmax(world.model, temperature=0.05)
    return world.log(n, logger, users=n // 20, seed=rng).to_pandas()


def plain(rows):
    return rows[["action", "reward", "propensity"]]


SOUND = {
    "ids and times": traffic,
    "a named user": lambda rng, n: (traffic(rng, n), {"user": "subject"}),
    "equal rows with no id": lambda rng, n: plain(ab_test(rng, n)).assign(
        action=rng.integers(0, 2, n)
    ),
    "dates for times": lambda rng, n: plain(traffic(rng, n)).assign(time=np.arange(n) // 500),
    "a user called id": lambda rng, n: plain(rows := traffic(rng, n)).assign(id=rows.subject),
    "sorted by action": lambda rng, n: traffic(rng, n).sort_values("action"),
    "sorted by user": lambda rng, n: traffic(rng, n).sort_values(["subject", "action"]),
    "sticky users": lambda rng, n: (ab_test(rng, n, 0.1), {"user": "subject"}),
    "sticky users' sessions and days": lambda rng, n: (
        (rows := ab_test(rng, n)).assign(
            visit=rows.subject * 7 + rng.integers(0, 7, n), time=rng.integers(0, 3, n)
        ),
        {"user": "subject"},
    ),
    "a logger that learns": learning,
    "slots": slates,
    "slots with no position": lambda rng, n: slates(rng, n).drop(columns="position"),
    "episodes": episodes,
    "a changing catalogue": catalogue,
    "missing support": lambda rng, n: (
        drawn(rng, np.array([[1, 0, 0], [0.7, 0.3, 0], [0, 0.05, 0.95]])[rng.integers(0, 3, n)]),
        {"actions": range(5)},
    ),
    "heavy weights": lambda rng, n: drawn(rng, rng.dirichlet(np.full(30, 0.05), n)),
    "two actions": lambda rng, n: drawn(rng, rng.dirichlet([0.5, 1], n)),
    "facts of the item": item_facts,
    "row weights": thinned,
    "rounded propensities": rounded,
    "bids": bids,
    "the simulator": simulated,
    "the shop": shop,
    "the shop's A/B test": lambda rng, n: shop(rng, n, share=0.1, by_user=True),
}

BROKEN = {
    "a join": (lambda rng, n: joined(rng, traffic(rng, n)), "repeat .*'request_id'"),
    "a join, with only times": (
        lambda rng, n: joined(rng, traffic(rng, n)).drop(columns=["request_id", "subject"]),
        "repeat .*'timestamp'",
    ),
    "a join, with users and times": (
        lambda rng, n: (
            joined(rng, traffic(rng, n)).drop(columns="request_id"),
            {"user": "subject"},
        ),
        "repeat .*'timestamp'",
    ),
    "a join, with an id of another name": (
        lambda rng, n: joined(rng, plain(traffic(rng, n)).assign(ref=rng.permutation(n))),
        "same 'ref'.*a join",
    ),
    "every row twice": (lambda rng, n: pd.concat([traffic(rng, n)] * 2), "repeat .*'request_id'"),
    "every row twice, with dates": (
        lambda rng, n: pd.concat([plain(traffic(rng, n)).assign(time=np.arange(n) // 500)] * 2),
        "repeat .*'time'",
    ),
    "every slot twice": (lambda rng, n: pd.concat([slates(rng, n)] * 2), "repeat .*'request_id'"),
    "sticky subjects": (ab_test, "user='subject'"),
    "sticky subjects, 90 to 10": (lambda rng, n: ab_test(rng, n, 0.1), "user='subject'"),
    "sticky subjects, sorted": (
        lambda rng, n: ab_test(rng, n).sort_values("action"),
        "user='subject'",
    ),
    "sticky users called id": (
        lambda rng, n: ab_test(rng, n).rename(columns={"subject": "id"}),
        "user='id'",
    ),
    "the shop's A/B test, with subjects": (
        lambda rng, n: shop(rng, n, share=0.5, by_user=True).rename(columns={"user_id": "subject"}),
        "user='subject'",
    ),
    "sticky households": (
        lambda rng, n: (rows := ab_test(rng, n)).assign(
            user_id=rows.subject * 9 + rng.integers(0, 9, n)
        ),
        "user='subject'",
    ),
    "P(treated) of 0.3": (lambda rng, n: p_treated(rng, np.full(n, 0.3)), r"P\(treated\)"),
    "P(treated) of 0.7": (lambda rng, n: p_treated(rng, np.full(n, 0.7)), r"'new' in every row"),
    "P(treated) that varies": (
        lambda rng, n: p_treated(rng, rng.uniform(0.1, 0.9, n)),
        r"'new' in every row",
    ),
    "P(treated) with weights that average 1": (  # (1 - p) / p averages 1
        lambda rng, n: p_treated(rng, rng.choice([0.4, 2 / 3], n)),
        r"'new' in every row",
    ),
    "a rule that overrides the draw": (
        lambda rng, n: (rows := drawn(rng, np.full((n, 5), 0.2))).assign(
            action=rows.action.where(rng.random(n) > 0.15, 2)
        ),
        "'2' was taken 1.[4-8].* overrode",
    ),
}


def found(make, seed, n=N):
    made = make(np.random.default_rng(seed), n)
    rows, options = made if isinstance(made, tuple) else (made, {})
    return " ".join(faults(ope.read_log(rows.reset_index(drop=True), **options)))


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_log_passes(kind):
    assert [found(SOUND[kind], seed, n) for seed, n in enumerate([60, N, N])] == ["", "", ""]


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_log_is_named(kind):
    make, message = BROKEN[kind]
    assert re.search(message, found(make, 0))


@pytest.mark.parametrize("logger", ["random", "bts"])
def test_the_open_bandit_dataset_passes(logger):
    log = ope.load_obd("men", logger=logger)
    assert not any(map(faults, [log, *log.split(0.7)]))


def test_repeats_are_counted_across_files(tmp_path):
    rows = traffic(np.random.default_rng(0))
    rows[:2000].to_parquet(tmp_path / "monday.parquet")
    rows[1993:].to_parquet(tmp_path / "tuesday.parquet")
    assert faults(ope.read_log(tmp_path))[0].startswith(
        "7 rows repeat an earlier row's 'request_id'"
    )


def test_a_long_log_is_sampled(monkeypatch):
    monkeypatch.setattr(checks, "MOST_KEYS", 2000)
    monkeypatch.setattr(checks, "MOST_REPEATS", 200)
    count = re.match(r"About ([\d,]+) rows", found(BROKEN["every row twice"][0], 0))[1]
    assert int(count.replace(",", "")) == pytest.approx(N, rel=0.1)


def test_copies_beyond_the_first_rows_are_found_by_any_unique_column():
    rng = np.random.default_rng(0)
    rows = drawn(rng, np.full((60_000, 2), 0.5)).assign(ref=np.arange(60_000))
    assert found(lambda *_: pd.concat([rows, rows[:500]]), 0).startswith("500 rows repeat")
    fresh = drawn(rng, np.full((60_000, 2), 0.5)).assign(ref=rows.ref)  # a count that restarts
    assert not found(lambda *_: pd.concat([rows, fresh]), 0)


def test_each_mend_works():
    rng = np.random.default_rng(0)
    rows = ab_test(rng).assign(subject=lambda rows: rng.permutation(300)[rows.subject])
    (message,) = faults(ope.read_log(rows))
    options = [part for part in message.parts if isinstance(part, Option)]
    assert [option.value for option in options] == ["subject", False]
    assert not faults(ope.read_log(rows, user="subject"))
    assert "'subject'" not in " ".join(faults(ope.read_log(rows, user=False)))
    rows = p_treated(rng, np.full(N, 0.7))
    assert not faults(
        ope.read_log(rows.assign(propensity=np.where(rows.action == "new", 0.7, 0.3)))
    )


@pytest.mark.parametrize("kind", ["a join", "sticky subjects", "P(treated) of 0.3"])
def test_dask_finds_the_same(kind):
    frames = pytest.importorskip("dask.dataframe")
    rows = BROKEN[kind][0](np.random.default_rng(0), N).reset_index(drop=True)
    assert faults(ope.read_log(frames.from_pandas(rows, 3))) == faults(ope.read_log(rows)) != ()
