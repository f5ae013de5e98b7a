"""A few offers from a large catalogue, against plain loops over each request."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ope
from ope.data.chunk import Chunk, chunks
from ope.data.schema import ACTION, AVAILABLE

CATALOGUES = [8, 500]  # a column for each label, and a column for each offer


def requests(catalogue, rows=600, seed=0):
    """Thrifty visitors click cheap items, and the others dear ones."""
    rng = np.random.default_rng(seed)
    made = []
    for _ in range(rows):
        items = rng.choice(catalogue, rng.integers(1, 7), replace=False)
        price, thrifty = rng.normal(size=len(items)), rng.choice([-1.0, 1.0])
        logging, new = rng.dirichlet(np.full(len(items), 5), size=2)
        chosen, rates = rng.choice(len(items), p=logging), expit(-2 * thrifty * price)
        lists = {"items": items, "p": logging, "new_p": new, "price": price, "rates": rates}
        lists |= {"score": rng.normal(size=len(items)), "kind": np.where(items % 2, "odd", "even")}
        row = {"action": items[chosen], "chosen": chosen, "thrifty": thrifty}
        row["reward"] = float(rng.random() < rates[chosen])
        made.append(row | {name: cells.tolist() for name, cells in lists.items()})
    return pd.DataFrame(made)


def read(frame, **options):
    context = ["thrifty", "price", "kind"]
    return ope.read_log(frame, available="items", propensity="p", context=context, **options)


def ips(log, candidate):
    return ope.evaluate(log, candidate, estimators="ips", interval=None)["value"][0]


def by_loop(frame, policy):
    return np.mean([policy(r)[r.chosen] / r.p[r.chosen] * r.reward for r in frame.itertuples()])


def greedy(scores, epsilon=0.0):
    return (1 - epsilon) * np.eye(len(scores))[np.argmax(scores)] + epsilon / len(scores)


@pytest.mark.parametrize("catalogue", CATALOGUES)
def test_every_form_of_policy_equals_a_loop(catalogue):
    frame = requests(catalogue)
    frame["pick"] = [r.items[np.argmax(r.score)] for r in frame.itertuples()]
    log = read(frame)
    table = pd.DataFrame([dict(zip(r.items, r.new_p, strict=True)) for r in frame.itertuples()])
    even = lambda r: np.full(len(r.items), 1 / len(r.items))  # noqa: E731
    for candidate, policy in [
        ("new_p", lambda r: r.new_p),
        (table.fillna(0), lambda r: r.new_p),
        ("pick", lambda r: greedy(r.score)),
        (ope.Uniform(), even),
        (ope.Greedy("score", epsilon=0.2), lambda r: greedy(r.score, 0.2)),
        (ope.Greedy("price", lower_is_better=True), lambda r: greedy(-np.array(r.price))),
        (ope.Softmax("score", temperature=0.5), lambda r: softmax(np.array(r.score) / 0.5)),
        (
            ope.Mixture(ope.Uniform(), ope.Greedy("score"), alpha=0.7),
            lambda r: greedy(r.score, 0.3),
        ),
    ]:
        assert ips(log, candidate) == pytest.approx(by_loop(frame, policy), abs=1e-12)


@pytest.mark.parametrize("catalogue", CATALOGUES)
def test_subclasses_that_know_only_rows_by_labels_work_unchanged(catalogue):
    @dataclass
    class Highest(ope.Policy):
        power: float

        def probabilities(self, chunk):
            liking = chunk.available * (1 + np.array(chunk.labels, dtype=float)) ** self.power
            return liking / liking.sum(axis=1, keepdims=True)

    class Parity(ope.RewardModel):
        def rewards(self, chunk):
            return np.outer(chunk["thrifty"] > 0, np.array(chunk.labels, dtype=int) % 2)

    frame, scores = requests(catalogue), []
    for r in frame.itertuples():
        items = np.array(r.items)
        policy, guess = (1 + items) ** 2 / ((1 + items) ** 2).sum(), (r.thrifty > 0) * (items % 2)
        weight = policy[r.chosen] / r.p[r.chosen]
        scores.append(policy @ guess + weight * (r.reward - guess[r.chosen]))
    table = ope.evaluate(read(frame), Highest(2), estimators="dr", reward_model=Parity())
    assert table["value"][0] == pytest.approx(np.mean(scores), abs=1e-12)
    assert np.isfinite(ope.certify(read(frame), Highest(2), reward_model=Parity()).lift)


def test_the_logger_comes_whole_from_its_lists():
    frame = pd.DataFrame({"action": ["a", "b"], "reward": [1, 0], "items": [["c", "a", "b"]] * 2})
    frame = frame.assign(p=[[0, 0.5, 0.5], [0.2, 0.2, 0.6]], new=[[0.4, 0.3, 0.3]] * 2)
    table = ope.evaluate(ope.read_log(frame, available="items", propensity="p"), "new")
    assert table["unsupported"][0] == pytest.approx(0.2)


@pytest.mark.parametrize("catalogue", CATALOGUES)
@pytest.mark.parametrize("estimator", ["linear", "boosted", "pipeline"])
def test_features_of_the_request_and_the_item_reach_the_model(catalogue, estimator):
    if estimator == "pipeline":
        encode = make_column_transformer((OneHotEncoder(), ["kind"]), ("passthrough", ["price"]))
        estimator = make_pipeline(encode, LogisticRegression())
    train, test = requests(catalogue, 2000), requests(2 * catalogue, 200, seed=1)
    if not isinstance(estimator, str):  # it has no terms of request by item
        train, test = train.query("thrifty > 0"), test.query("thrifty > 0")
    chances = ope.Greedy(ope.fit_reward_model(read(train), estimator)).predict(read(test))
    chances = chances.rename(columns=int)
    earned = [chances.loc[r.Index, r.items] @ r.rates for r in test.itertuples()]
    chance, best = test.rates.map(np.mean).mean(), test.rates.map(max).mean()
    assert np.mean(earned) > chance + 0.85 * (best - chance)  # half of the items are new


@pytest.mark.parametrize("catalogue", CATALOGUES)
def test_the_linear_shortcut_equals_asking_about_each_offer(catalogue):
    model, later = ope.fit_reward_model(read(requests(catalogue))), read(requests(600, seed=1))
    assert model.link
    pd.testing.assert_frame_equal(model.predict(later), replace(model, link=None).predict(later))


@pytest.mark.parametrize("catalogue", CATALOGUES)
@pytest.mark.parametrize(
    ("column", "spoil", "fault"),
    [
        ("new_p", lambda cells: [*cells, 0.0], "one number for each item"),
        ("new_p", lambda cells: [cell / 2 for cell in cells], "sum to 1"),
        ("new_p", lambda cells: [None, *cells[1:]], "sum to 1"),
        ("score", lambda cells: [*cells, 0.0], "one number for each item"),
        ("score", lambda cells: [np.nan, *cells[1:]], "a score for each action"),
    ],
)
def test_a_bad_list_is_named(catalogue, column, spoil, fault):
    frame = requests(catalogue, 100)
    frame.at[17, column] = spoil(frame.at[17, column])
    with pytest.raises(ope.InputError, match=f"'{column}'.*{fault}.*row 17"):
        ips(read(frame), ope.Greedy(column) if column == "score" else column)


def test_one_score_for_a_whole_request_is_refused():
    with pytest.raises(ope.InputError, match="'thrifty' must list one number for each item"):
        ips(read(requests(8, 100)), ope.Greedy("thrifty"))


@pytest.mark.parametrize("catalogue", CATALOGUES)
def test_mass_on_an_item_that_is_not_on_offer_is_refused(catalogue):
    frame = requests(catalogue, 100)
    with pytest.raises(ope.InputError, match="isn't available"):
        ips(read(frame), {frame.action[0]: 1})


@pytest.mark.parametrize("catalogue", CATALOGUES)
def test_ties_do_not_depend_on_the_order_of_the_offers(catalogue):
    frame = requests(catalogue)
    frame["score"] = frame["score"].map(lambda cells: np.sign(cells).tolist())
    lowest_best = lambda r: greedy(1e4 * np.array(r.score) - r.items)  # noqa: E731
    assert ips(read(frame), ope.Greedy("score")) == pytest.approx(by_loop(frame, lowest_best))


def test_scores_may_be_a_column_for_each_action():
    rng = np.random.default_rng(0)
    scores, action = rng.normal(size=(300, 3)), rng.integers(3, size=300)
    frame = pd.DataFrame(scores).add_prefix("s_").assign(action=action, propensity=1 / 3)
    log = ope.read_log(frame.assign(reward=action == 1))
    expected = 3 * np.mean(softmax(scores / 2, axis=1)[:, 1] * (action == 1))
    assert ips(log, ope.Softmax("s_*", temperature=2)) == pytest.approx(expected)
    assert (ope.Greedy("s_*").predict(frame).idxmax(axis=1) == scores.argmax(axis=1)).all()
    with pytest.raises(ope.InputError, match="a number for each action"):
        ips(log, ope.Greedy("s_0"))


@pytest.mark.parametrize("catalogue", [6, 200, 70_000])
@pytest.mark.parametrize("shortest", [1, 4])
def test_matrices_hold_each_offer_once_with_its_first_value(catalogue, shortest):
    rng = np.random.default_rng(catalogue)
    items = rng.choice(catalogue, 6, replace=False)
    offers = [rng.choice(items, rng.integers(shortest, 5)).tolist() for _ in range(300)]
    scores = [rng.random(len(row)).tolist() for row in offers]
    frame = pl.DataFrame({AVAILABLE: [list(map(str, row)) for row in offers], "score": scores})
    (chunk,) = chunks(Chunk(frame, tuple(map(str, range(catalogue))), catalogue), 2**19)
    places, table = np.broadcast_to(chunk.places, (300, chunk.width)), chunk.per_offer("score")
    for row, on_offer in enumerate(chunk.available):
        expected = dict(zip(offers[row][::-1], scores[row][::-1], strict=True))
        assert sorted(zip(places[row, on_offer], table[row, on_offer], strict=True)) == sorted(
            expected.items()
        )
        assert not table[row, ~on_offer].any()


def test_a_matrix_is_as_wide_as_the_offers_whatever_the_catalogue():
    labels = tuple(map(str, range(100_000)))
    frame = pl.DataFrame(
        {AVAILABLE: [["70000", "5", "5"], ["9"]] * 500, ACTION: ["70000", "9"] * 500}
    )
    (chunk,) = chunks(Chunk(frame, labels, len(labels)), 2**19)
    assert chunk.places[:2].tolist() == [[70_000, 5, -1], [9, -1, -1]]
    assert chunk.logged(ope.Uniform().on(chunk))[:2].tolist() == [0.5, 1]
