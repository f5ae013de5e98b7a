"""Slates and episodes: reference values from Open Bandit Pipeline 0.5.5, and enumeration."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

import ope
from ope.evaluation import sequences
from ope.evaluation.episodes import total_range
from ope.evaluation.requests import Requests

APPEAL = np.array([0.5, 0.3, 0.2])
RANKER = ope.Fixed(dict(enumerate(APPEAL)))
SECOND = [
    sum(APPEAL[b] * APPEAL[a] / (1 - APPEAL[b]) for b in range(3) if b != a) for a in range(3)
]
MARGINALS = {"marginals": "marginal", "logger_marginals": "logger_marginal"}


def rankings(slates, rewards):
    """Two of three items, logged uniformly; the candidate draws by appeal, without replacement."""
    rows = [
        (f"slate {i}", slot + 1, item, paid[slot], 1 / (3 - slot), [APPEAL, SECOND][slot][item])
        for i, (slate, paid) in enumerate(zip(slates, rewards, strict=True))
        for slot, item in enumerate(slate)
    ]
    columns = ["slate", "position", "action", "reward", "propensity", "marginal"]
    return pd.DataFrame(rows, columns=columns).assign(logger_marginal=1 / 3)


def evaluate(frame, candidate, names, **options):
    log = ope.read_log(frame, episode="slate", position="position")
    return ope.evaluate(log, candidate, estimators=names, **options).set_index("estimator")


THREE = rankings([[0, 1], [2, 0], [1, 2]], [[1, 0], [1, 1], [0, 1]])
MODEL = np.array([[1, 0.8, 0.6], [0.5, 0.4, 0.3]])


@pytest.mark.parametrize("order", [range(6), [3, 0, 5, 1, 4, 2]])
@pytest.mark.parametrize("cells", [2**19, 1])
def test_reference_values_however_the_rows_are_stored(order, cells, monkeypatch):
    monkeypatch.setattr("ope.data.log.CHUNK_CELLS", cells)
    frame = THREE.iloc[list(order)].reset_index(drop=True)
    log = ope.read_log(frame, episode="slate", position="position")
    table = ope.evaluate(log, RANKER, reward_model=MODEL[frame.position - 1], **MARGINALS)
    assert dict(zip(table.estimator[1:], table.value[1:], strict=True)) == pytest.approx(
        {
            "sips": 1.2714285714285714,
            "iips": 1.325,
            "rips": 1.1214285714285717,
            "cascade_dr": 1.1103571428571428,
        },
        abs=1e-9,
    )


@pytest.mark.parametrize("times", [{}, {"timestamp": 1}])
def test_a_column_called_step_orders_steps_that_no_time_does(times):
    frame = THREE.iloc[[3, 0, 5, 1, 4, 2]].rename(columns={"position": "step"}).assign(**times)
    table = ope.evaluate(ope.read_log(frame, episode="slate"), RANKER, estimators="rips")
    assert table.value[0] == pytest.approx(1.1214285714285717)


USERS = {
    "alone": (lambda a, b: (0.3 * a, 1 - 0.4 * b), {"sips", "rips", "cascade_dr", "iips"}),
    "top down": (lambda a, b: (0.3 * a, float(a > b)), {"sips", "rips", "cascade_dr"}),
    "compares": (lambda a, b: (float(a > b), 0.4 * b), {"sips"}),
}


@pytest.mark.parametrize("user", USERS)
def test_each_is_unbiased_just_when_its_assumption_holds(user):
    rates, unbiased = USERS[user]
    slates = list(permutations(range(3), 2))  # all are equally likely, so this is the population
    frame = rankings(slates, [rates(*slate) for slate in slates])
    truth = sum(APPEAL[a] * APPEAL[b] / (1 - APPEAL[a]) * sum(rates(a, b)) for a, b in slates)
    table = evaluate(frame, RANKER, None, reward_model=MODEL[frame.position - 1], **MARGINALS)
    table = table.drop("auto")
    assert set(table.index[abs(table.value - truth) < 1e-12]) == unbiased
    assert ", if " not in table.covers["sips"]
    assert table.covers.drop("sips").str.contains(", if ").all()


@pytest.mark.parametrize("interaction", [0, 1])
def test_the_pseudo_inverse_needs_only_a_total_that_adds_up(interaction):
    slates, chances = list(product(range(3), repeat=2)), APPEAL
    totals = [a + 2 * b**2 + interaction * a * b for a, b in slates]
    frame = rankings(slates, [(0, total) for total in totals]).assign(propensity=1 / 3)
    frame["marginal"] = chances[frame.action]
    truth = np.outer(chances, chances).ravel() @ totals
    table = evaluate(frame, RANKER, ["pseudo_inverse", "iips"], **MARGINALS)
    assert (abs(table.value["pseudo_inverse"] - truth) < 1e-12) == (not interaction)
    assert abs(table.value["iips"] - truth) > 0.1


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_a_greedy_ranker_goes_on_to_its_next_best(epsilon):
    slates = list(permutations(range(3), 2))
    frame = rankings(slates, [(0, slate == (0, 1)) for slate in slates]).astype({"reward": int})
    past = pd.DataFrame({"action": [0, 1, 2] * 9, "reward": [3, 2, 1] * 9, "propensity": 1 / 3})
    ranker = ope.Greedy(ope.fit_reward_model(ope.read_log(past)), epsilon=epsilon)
    log = ope.read_log(frame, episode="slate", logger=ope.Uniform())
    chance = (1 - epsilon + epsilon / 3) * (1 - epsilon + epsilon / 2)
    assert ope.evaluate(log, ranker).value[1:].tolist() == pytest.approx([chance] * 2)


def stopping(paths):
    """Action 0 earns 1 and ends the episode; action 1 earns 0.5 and goes on, for up to 3 steps."""
    rows = [(i, t, a, 1 - a / 2, 0.5) for i, path in enumerate(paths) for t, a in enumerate(path)]
    return pd.DataFrame(rows, columns=["slate", "position", "action", "reward", "propensity"])


PATHS = [(0,)] * 4 + [(1, 0)] * 2 + [(1, 1, 0), (1, 1, 1)]
PATIENT, PATIENT_VALUE = ope.Fixed({0: 0.2, 1: 0.8}), 0.6 * (1 + 0.8 + 0.64)


def test_episodes_whose_length_depends_on_the_policy():
    names = ["sips", "snsips", "rips", "cascade_dr"]
    table = evaluate(stopping(PATHS), PATIENT, names, reward_model=np.array([[0.3, 2.0]]))
    assert table.value.tolist() == pytest.approx([PATIENT_VALUE] * 4, abs=1e-12)
    assert table.mean_weight.tolist() == pytest.approx([1] * 4)


def test_the_episode_is_the_unit_of_an_interval():
    paths = PATHS * 25
    ratios = [np.cumprod([1.6 if a else 0.4 for a in path]) for path in paths]
    scores = [w @ (1 - np.array(path) / 2) for w, path in zip(ratios, paths, strict=True)]
    row = evaluate(stopping(paths), PATIENT, "rips", interval="normal").iloc[0]
    assert row.ci_high - row.value == pytest.approx(1.959964 * np.std(scores, ddof=1) / 200**0.5)


def test_safe_intervals_cover():
    rng, names, rows = np.random.default_rng(0), ["sips", "rips", "cascade_dr", "auto"], []
    for _ in range(15):
        frame = stopping([PATHS[i] for i in rng.integers(8, size=1000)])
        rows.append(evaluate(frame, PATIENT, names, reward_model=np.array([[1.0, 1.0]])))
    table = pd.concat(rows)
    assert ((table.ci_low < PATIENT_VALUE) & (table.ci_high > PATIENT_VALUE)).mean() >= 0.95
    assert (table.ci_high - table.ci_low).max() < 0.8


def test_one_heavy_row_leaves_the_default_intervals_narrow():
    rng, step = np.random.default_rng(0), np.arange(200_000)
    frame = pd.DataFrame(
        {"slate": step // 10, "position": step % 10, "propensity": 0.2, "new": 0.2}
    )
    frame["action"], frame["reward"] = rng.integers(5, size=len(step)), rng.random(len(step)) < 0.03
    frame.loc[7, "new"] = 0.8
    table = evaluate(frame, "new", ["auto", "sips", "rips"])
    assert table.ci_low.between(0.28, 0.3).all() and table.ci_high.between(0.3, 0.32).all()


def test_an_action_that_is_never_logged_widens_the_interval():
    table = evaluate(stopping(PATHS * 500), {0: 0.49, 1: 0.5, "new": 0.01}, "rips")
    assert table.unsupported.item() == pytest.approx(0.01 * (1 + 0.5 + 0.25))


@pytest.mark.filterwarnings("error")
def test_episodes_too_long_to_weigh_leave_the_whole_range_open():
    paths = np.random.default_rng(0).integers(2, size=(3, 2000))
    table = evaluate(stopping(paths), PATIENT, None)
    assert (table.ci_low["sips"] <= 1000, table.ci_high["sips"]) == (True, 2000)
    assert 1000 < table.value["auto"] < 1600


def test_whole_episodes_are_a_log_of_their_own():
    log = ope.read_log(stopping(PATHS), episode="slate", reward_range=(0, 1))
    found = Requests(log, {"patient": PATIENT}, {})
    assert (len(found.log), total_range(found.log, 0, 1)) == (8, (0, 3))
    assert ope.evaluate(found.log, found.policies).value[1] == pytest.approx(PATIENT_VALUE)


def ragged(seed, episodes=300):
    """Episodes of 1 to 12 steps with their rows shuffled. Earlier actions raise later rewards."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 13, episodes)
    frame = pd.DataFrame({"slate": np.repeat(np.arange(episodes), lengths), "propensity": 0.5})
    frame["position"] = frame.groupby("slate").cumcount()
    frame["action"] = rng.integers(2, size=len(frame))
    frame["reward"] = frame.groupby("slate").action.cumsum() + rng.random(len(frame))
    frame["cost"], frame["shop"] = rng.random(len(frame)), rng.choice(["a", "b"], len(frame))
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def test_episodes_scattered_over_chunks_match_a_plain_loop(request):
    frame, names = ragged(0), ["sips", "rips", "auto"]
    log = ope.read_log(frame, episode="slate", position="position")
    expected = ope.evaluate(log, PATIENT, estimators=names)
    request.getfixturevalue("small_batches")
    pd.testing.assert_frame_equal(ope.evaluate(log, PATIENT, estimators=names), expected)

    scores, firsts = [], {}
    for _, steps in frame.sort_values("position").groupby("slate"):
        prefix = np.where(steps.action, 1.6, 0.4).cumprod()
        scores.append([prefix[-1] * steps.reward.sum(), prefix @ steps.reward])
        firsts[steps.index[0]] = steps.cost.sum()
    assert expected.value[:2].tolist() == pytest.approx(np.mean(scores, axis=0))
    cost = log.column("cost")
    costs = Requests(log, {"patient": PATIENT}, {cost: cost}).log.select("cost")
    assert costs["cost"].to_list() == pytest.approx([firsts[row] for row in sorted(firsts)])


@pytest.mark.parametrize("model", [np.zeros((1, 3)), np.array([[0.3, 2.0, -1.0]])])
def test_autos_effects_add_up_to_the_value(model, monkeypatch):
    monkeypatch.setattr(
        sequences, "_shares", lambda _, __, names, ___: (dict.fromkeys(names, 1), 0)
    )
    slates = list(permutations(range(3), 2))
    rates = USERS["compares"][0]
    frame = rankings(slates, [rates(*slate) for slate in slates])
    truth = sum(APPEAL[a] * APPEAL[b] / (1 - APPEAL[a]) * sum(rates(a, b)) for a, b in slates)
    assert evaluate(frame, RANKER, "auto", reward_model=model).value.item() == pytest.approx(truth)

    paths = [(0,)] * 8 + [(1, 0)] * 4 + [(1, 1, 0)] * 2 + [(1, 1, 1, 0), (1, 1, 1, 1)]
    frame = stopping(paths)
    frame["reward"] += frame.groupby("slate").action.transform("sum")  # looks ahead, too
    table = evaluate(frame, PATIENT, ["auto", "sips"], reward_model=model[:, :2])
    assert table.value["auto"] == pytest.approx(table.value["sips"])


def test_auto_beats_the_unbiased_estimators_on_long_episodes():
    truth = np.mean([sum(0.8 * (t + 1) + 0.5 for t in range(n)) for n in range(1, 13)])
    tables = [evaluate(ragged(seed), PATIENT, None, interval=None).value for seed in range(20)]
    errors = ((pd.DataFrame(tables) - truth) ** 2).mean()
    assert errors["auto"] < 0.6 * errors.drop("auto").min()


def test_auto_gains_from_marginals_where_slots_are_independent():
    rng, slates = np.random.default_rng(0), np.array(list(permutations(range(3), 2)))
    rates, errors = np.array([0.5, 0.2, 0.1]), []
    for _ in range(25):
        shown = slates[rng.integers(6, size=200)]
        frame = rankings(shown, (rng.random(shown.shape) < rates[shown]) * 1)
        values = [
            evaluate(frame, RANKER, "auto", interval=None, **o).value for o in (MARGINALS, {})
        ]
        errors.append(np.ravel(values) - (APPEAL + SECOND) @ rates)
    helped, alone = np.mean(np.square(errors), axis=0)
    assert helped < alone


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("slates", "paid"), [(1, (1, 0)), (30, (0, 0)), (30, (2, 5))])
def test_auto_gives_a_reward_that_never_varies(slates, paid):
    frame = rankings(([[0, 1], [2, 0], [1, 2]] * 10)[:slates], [paid] * slates)
    assert evaluate(frame, RANKER, "auto", **MARGINALS).value.item() == pytest.approx(sum(paid))


@pytest.mark.parametrize("options", [{}, MARGINALS])
def test_auto_finds_what_later_slots_do_once_the_log_shows_it(options):
    slates, rates = list(permutations(range(3), 2)), USERS["compares"][0]
    truth = sum(APPEAL[a] * APPEAL[b] / (1 - APPEAL[a]) * sum(rates(a, b)) for a, b in slates)
    frame = rankings(slates * 2000, [rates(*slate) for slate in slates] * 2000)
    errors = abs(evaluate(frame, RANKER, None, interval=None, **options).value - truth)
    assert errors["auto"] < 0.15 * errors["rips"]


def test_auto_sees_a_reward_that_needs_every_step_to_be_right():
    rng, errors = np.random.default_rng(0), []
    frame = pd.DataFrame({"slate": np.arange(4500) // 3, "position": np.arange(4500) % 3})
    for _ in range(20):
        action = rng.integers(4, size=(1500, 3))
        paid = np.outer(rng.random(1500) < 0.9 * (action == 0).all(axis=1), [0, 0, 1])
        rows = frame.assign(action=action.ravel(), reward=paid.ravel(), propensity=0.25)
        table = evaluate(rows, ope.Fixed({0: 1}), ["auto", "sips"], interval=None)
        errors.append(table.value - 0.9)
    errors = pd.DataFrame(errors)
    assert abs(errors["auto"].mean()) < 0.1
    assert (errors["auto"] ** 2).mean() < (errors["sips"] ** 2).mean() / 2


@pytest.mark.parametrize("at_random", [False, True])
def test_a_split_of_shuffled_steps_favours_no_length(at_random):
    frame = stopping([[0], [1, 1, 1]] * 2000).sample(frac=1, random_state=0)
    for part in ope.read_log(frame, episode="slate").split(0.7, at_random=at_random):
        assert len(part) / part.to_pandas().slate.nunique() == pytest.approx(2, abs=0.08)


def test_counted_episodes_are_separate_ones():
    counts = np.arange(len(PATHS)) + 2
    table = stopping(PATHS).assign(n=lambda rows: counts[rows.slate])
    written_out = stopping([path for path, n in zip(PATHS, counts, strict=True) for _ in range(n)])
    logs = (
        ope.read_log(table, episode="slate", count="n"),
        ope.read_log(written_out, episode="slate"),
    )
    short, long = (
        ope.evaluate(log, ope.Fixed({0: 0.3, 1: 0.7}), estimators="rips") for log in logs
    )
    assert short[["value", "ess"]].to_numpy() == pytest.approx(long[["value", "ess"]].to_numpy())


def test_no_weight_count_or_group_cuts_an_episode():
    frame = stopping(PATHS).assign(n=lambda rows: rows.position + 1)
    for option in ("weight", "count"):
        with pytest.raises(ope.InputError, match="all steps of an episode need the same"):
            ope.read_log(frame, episode="slate", **{option: "n"})
    with pytest.raises(ope.InputError, match="changes within an episode"):
        ope.read_log(frame, episode="slate").groups("n")


def test_a_split_keeps_episodes_whole():
    frame = stopping(PATHS * 5).sort_values("position", kind="stable")
    early, late = (part.to_pandas() for part in ope.read_log(frame, episode="slate").split(0.6))
    assert not set(early.slate) & set(late.slate)
    assert len(early) + len(late) == len(frame)
    assert abs(len(early) - 0.6 * len(frame)) < 3


@pytest.mark.parametrize(
    ("frame", "name", "options", "message"),
    [
        (THREE, "ips", {}, "steps of slates or episodes"),
        (THREE, "dros", {}, "steps of slates or episodes"),
        (THREE, "iips", {}, "logger_marginals="),
        (THREE, "pseudo_inverse", MARGINALS, "each slot independently"),
        (THREE.drop(2), "rips", {}, "'slate 1' skips or repeats"),
        (THREE.assign(slate=[1, 1, 1, 1, 2, 2]), "rips", {}, "'1' skips or repeats"),
    ],
)
def test_refusals(frame, name, options, message):
    with pytest.raises(ope.InputError, match=message):
        evaluate(frame, RANKER, name, **options)
