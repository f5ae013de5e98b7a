"""Every form of a candidate gives the value that a plain loop gives, or a clear refusal."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

import ope
from ope.evaluation.job import Job


def case(actions, rows=400, seed=0):
    """A uniform log, a random candidate, and the action that it likes best."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.dirichlet(np.ones(len(actions)), size=rows), columns=actions)
    taken = rng.integers(len(actions), size=rows)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "action": np.array(actions)[taken],
            "reward": rng.integers(2, size=rows),
            "propensity": 1 / len(actions),
            "new_p": table.to_numpy()[np.arange(rows), taken],
            "new_action": table.idxmax(axis=1),
        }
    )
    return frame, table


def ips(log, candidate):
    return ope.evaluate(log, candidate, estimators="ips", interval=None)["value"][0]


def expected(frame, probability):
    return (probability * frame["reward"] / frame["propensity"]).mean()


@pytest.mark.parametrize("actions", [[0, 1, 2], [9, 101, 205], ["007", "7", "sku-9"]])
def test_all_forms_agree(actions):
    frame, table = case(actions)
    log = ope.read_log(frame, context="x")
    stochastic = [
        "new_p",
        frame["new_p"].sample(frac=1, random_state=0),
        table,
        table[log.actions].to_numpy(),
        table.iloc[::-1, ::-1],
        pl.from_pandas(table.rename(columns=str)),
    ]
    for candidate in stochastic:
        assert ips(log, candidate) == pytest.approx(expected(frame, frame["new_p"]))
    tree = DecisionTreeClassifier().fit(frame[["x"]], frame["new_action"])
    for candidate in ["new_action", frame["new_action"], tree, tree.predict]:
        matched = frame["new_action"] == frame["action"]
        assert ips(log, candidate) == pytest.approx(expected(frame, matched))
    for candidate in [{actions[0]: 1}, pd.Series({actions[0]: 1.0}), ope.Fixed({actions[0]: 1})]:
        assert ips(log, candidate) == pytest.approx(expected(frame, frame["action"] == actions[0]))


def test_a_table_may_cover_the_split_or_the_whole_source():
    frame, table = case([0, 1, 2])
    _, test = ope.read_log(frame).split(0.7)
    late = table.iloc[280:]
    for candidate in [table, table.to_numpy(), late, late.to_numpy(), late.reset_index(drop=True)]:
        assert ips(test, candidate) == pytest.approx(expected(frame[280:], frame["new_p"][280:]))


def test_so_may_a_series_of_actions_or_of_probabilities():
    frame, _ = case(["a", "b", "c"])
    _, test = ope.read_log(frame).split(0.7)
    chances = {"new_p": frame["new_p"], "new_action": frame["new_action"] == frame["action"]}
    for column, chance in chances.items():
        for candidate in (frame[column], frame[column].to_numpy(), frame[column][::-1]):
            assert ips(test, candidate) == pytest.approx(expected(frame[280:], chance[280:]))
    with pytest.raises(ope.InputError, match="Each action needs a number"):
        ips(test, frame["new_action"][:50])


@pytest.mark.parametrize(
    ("column", "role"), [("position", "position"), ("day", "time"), ("site", "domain")]
)
def test_a_subclass_reads_a_role_under_its_own_name_but_not_the_outcome(column, role):
    class ByParity(ope.Policy):
        def __init__(self, name):
            self.name = name

        def probabilities(self, chunk):
            return np.eye(2)[chunk[self.name].astype(int) % 2]

    frame, _ = case([0, 1])
    frame[column] = np.arange(len(frame)) // 7 % 3
    log = ope.read_log(frame, **{role: column})
    agrees = frame[column] % 2 == frame["action"]
    assert ips(log, ByParity(column)) == pytest.approx(expected(frame, agrees))
    with pytest.raises(pl.exceptions.ColumnNotFoundError):
        ips(log, ByParity("action"))


def test_a_shuffled_log_is_aligned_by_index_or_refused():
    frame, table = case([0, 1, 2])
    shuffled = frame.sample(frac=1, random_state=0)
    log = ope.read_log(shuffled)
    assert ips(log, table.loc[shuffled.index]) == pytest.approx(expected(frame, frame["new_p"]))
    with pytest.raises(ope.InputError, match="could follow either"):
        ips(log, table)
    with pytest.raises(ope.InputError, match="doesn't line up"):
        ips(log, table.set_axis(range(1, 401)))


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ([0.5, 0.6, -0.1], "negative"),
        ([0.5, 0.2, 0.1], "sum to 1"),
        ([0.5, np.nan, 0.5], "missing"),
    ],
)
def test_a_bad_row_is_named(row, fault):
    frame, table = case([0, 1, 2])
    table.iloc[17] = row
    with pytest.raises(ope.InputError, match=f"{fault}.* row 17"):
        ips(ope.read_log(frame), table)


@pytest.mark.parametrize("value", [1.7, -0.2, np.nan])
def test_one_bad_probability_does_not_turn_a_column_into_actions(value):
    frame, _ = case([0, 1, 2])
    frame.loc[17, "new_p"] = value
    with pytest.raises(ope.InputError, match=r"'new_p'.* row 17"):
        ips(ope.read_log(frame), "new_p")


def test_zeros_and_ones_are_read_by_their_weights():
    frame, _ = case(list(range(6)), rows=4000)
    frame["matches"] = (frame["new_action"] == frame["action"]).astype(int)
    frame["first_two"] = (frame["x"] > 0).astype(int)
    log = ope.read_log(frame)
    assert ips(log, "matches") == pytest.approx(expected(frame, frame["matches"]))
    chosen = frame["first_two"] == frame["action"]
    assert ips(log, "first_two") == pytest.approx(expected(frame, chosen))


def test_zeros_and_ones_with_two_actions_must_be_declared():
    frame, _ = case([0, 1])
    log = ope.read_log(frame)
    with pytest.raises(ope.InputError, match="actions or probabilities"):
        ips(log, "new_action")
    matched = frame["new_action"] == frame["action"]
    assert ips(log, ope.Chooses("new_action")) == pytest.approx(expected(frame, matched))
    as_given = expected(frame, frame["new_action"])
    assert ips(log, ope.Probability("new_action")) == pytest.approx(as_given)


def test_outcomes_cannot_feed_a_policy():
    frame, _ = case([0, 1, 2])
    log = ope.read_log(frame)
    peeking = DecisionTreeClassifier().fit(frame[["x", "reward"]], frame["action"])
    for candidate in ["reward", "action", peeking]:
        with pytest.raises(ope.InputError, match=r"outcome|unknown until"):
            ips(log, candidate)


def test_policies_keep_to_the_available_actions():
    frame = pd.DataFrame(
        {
            "action": ["a", "c", "b"],
            "reward": [1, 0, 1],
            "propensity": [0.5, 0.25, 1],
            "offered": [["a", "b"], ["a", "b", "c"], ["b"]],
        }
    )
    log = ope.read_log(frame, available="offered")
    assert ips(log, ope.Uniform()) == pytest.approx(2 / 3)
    with pytest.raises(ope.InputError, match="isn't available in row 2"):
        ips(log, {"a": 1})


def test_a_column_that_leaves_mass_over_shows_it_exactly():
    frame, _ = case([0, 1, 2])
    frame["new_p"] = frame["action"].map({0: 0.5, 1: 0.3, 2: 0.18})
    assert ope.evaluate(ope.read_log(frame), "new_p")["unsupported"][0] == pytest.approx(0.02)


def test_an_action_in_another_letter_case_is_not_taken_for_a_new_one():
    frame, _ = case(["hat", "coat"])
    frame.loc[3, "new_action"] = "Coat"
    with pytest.raises(ope.InputError, match="'Coat', but the log spells it 'coat'"):
        ips(ope.read_log(frame), "New Action")


def test_a_pattern_or_uniform_can_be_named_in_text():
    frame, table = case(["hat", "coat"])
    log = ope.read_log(frame.join(table.add_prefix("p_")))
    assert ips(log, "p_*") == pytest.approx(expected(frame, frame["new_p"]))
    assert ips(log, "uniform") == pytest.approx(frame["reward"].mean())


def test_near_misses_are_refused():
    frame, table = case([1, 2, 3])
    log = ope.read_log(frame.assign(percent=(10 + 80 * frame["new_p"]).round()))
    for candidate, fault in [
        (pd.DataFrame(table.to_numpy()), "has columns '0', '1', '2', but the log's actions are"),
        ("percent", "fractions from 0 to 1"),
        (ope.Uniform, "is a class"),
        (ope.fit_reward_model(log), "a reward model"),
        (DecisionTreeClassifier(), "unfitted"),
        (ope.Chooses(frame["new_action"]), "name of a column"),
    ]:
        with pytest.raises(ope.InputError, match=fault):
            ips(log, candidate)


def test_a_logger_s_columns_may_name_an_action_that_no_row_took():
    frame, _ = case(["hat", "coat"])
    frame = frame.assign(p_hat=0.49, p_coat=0.49, p_sock=0.02, propensity=0.49)
    log = ope.read_log(frame, logger="p_*")
    assert ips(log, {"hat": 1}) == pytest.approx(expected(frame, frame["action"] == "hat"))


@pytest.mark.parametrize(("yes", "no"), [(True, False), ("true", "false"), ("Yes", "No")])
@pytest.mark.parametrize("form", ["tidy", "long", "lists"])
def test_true_and_false_are_probabilities_of_1_and_0(yes, no, form, tmp_path):
    rows = {"action": ["hat", "coat"], "reward": [1, 0], "propensity": 0.5, "pick": [yes, no]}
    options = {}
    if form == "lists":
        rows |= {"items": [["hat", "coat"]] * 2, "pick": [[yes, no]] * 2}
        options = {"available": "items"}
    if form == "long":
        rows = {"id": [1, 1, 2, 2], "action": ["hat", "coat"] * 2, "shown": [1, 0, 0, 1]}
        rows |= {"reward": [1, None, None, 0], "propensity": 0.5, "pick": [yes, no] * 2}
        options = {"request": "id", "chosen": "shown"}
    source = pd.DataFrame(rows)
    if form != "lists":
        source.to_csv(source := tmp_path / "log.csv", index=False)
    assert ope.evaluate(ope.read_log(source, **options), "pick", estimators="ips").value[0] == 1


@pytest.mark.parametrize("candidate", ["new", ope.Greedy("score_*")])
def test_a_stray_word_among_numbers_is_refused_with_its_row(candidate):
    numbers = ["0.5", "0.5", "oops", "0.5"]
    rows = {"action": list("abab"), "reward": 1, "propensity": 0.5, "score_b": 0.2}
    with pytest.raises(ope.InputError, match="row 2"):
        ope.evaluate(ope.read_log(rows | {"new": numbers, "score_a": numbers}), candidate)


def test_a_stray_word_in_a_list_of_scores_is_refused_with_its_row():
    rows = {"action": ["a", "b"], "reward": 1, "propensity": 0.5, "items": [["a", "b"]] * 2}
    log = ope.read_log(rows | {"score": [["1", "2"], ["1", "oops"]]}, available="items")
    with pytest.raises(ope.InputError, match="row 1"):
        ope.evaluate(log, ope.Greedy("score"))


@pytest.mark.parametrize("candidate", ["even", "pick"])
def test_a_column_makes_no_table_of_rows_and_actions(candidate, monkeypatch):
    """With tables, these 20,000 actions would leave room for only a few rows in each chunk."""
    action = np.arange(40_000) % 20_000
    rows = {"action": action, "reward": action % 2, "propensity": 1 / 20_000, "even": 1 / 20_000}
    log, sizes = ope.read_log(rows | {"pick": action[::-1]}), []
    terms = Job.terms
    monkeypatch.setattr(Job, "terms", lambda j, c, p: sizes.append(len(c)) or terms(j, c, p))
    assert ope.evaluate(log, candidate, estimators="ips").value[0] == pytest.approx(
        0.5 * (candidate == "even")
    )
    assert max(sizes) > 10_000
