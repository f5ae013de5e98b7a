"""Vowpal Wabbit's logs. Labels, tags, scales and weights are as its 9.11.9 parser reads them."""

import json

import pytest

import ope
from ope.data.roles import AVAILABLE, COUNT


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.txt", **options):
        (tmp_path / name).write_text(content)
        return ope.read_log(tmp_path / name, **options)

    return read


def outcomes(log):
    return log.to_pandas()[["action", "reward", "propensity"]].to_numpy().tolist()


def uniform(log):
    return ope.Uniform().predict(log).round(2).to_numpy().tolist()


def test_text(read):
    log = read("2:-1:0.4 12:30:45|ns:2 a a b:0.5 id=7\n\n1:0.5:0.6 | reward:3\n")
    assert outcomes(log) == [[2, 1, 0.4], [1, -0.5, 0.6]]
    features = log.to_pandas()[list(log.context)]
    assert features.iloc[0].to_dict() == {"c.ns.a": 4, "c.ns.b": 1, "c.ns.id": "7", "c.reward": 0}
    assert features["c.reward"].tolist() == [0, 3]
    assert AVAILABLE not in log.columns


def test_bare_ids_are_the_other_available_actions(read):
    log = read("1 2:-1:0.5 9|a x\n3:0:0.2 | y\n", context=())
    assert log.context == ()
    assert uniform(log) == [[0.5, 0.5, 0], [0.33, 0.33, 0.33]]  # the 9 is a tag


@pytest.mark.parametrize("shared", ["shared |u age:3\n", ""])
def test_cb_adf_takes_the_action_from_its_place(shared, read):
    log = read(f"{shared}|i x\n0:-1:0.3 |i y\n|i z\n\n{shared}5:0:0.5 |i x\n|\n")
    assert outcomes(log) == [[1, 1, 0.3], [0, 0, 0.5]]
    assert log.context == (("c.u.age",) if shared else ())
    assert uniform(log) == [[0.33, 0.33, 0.33], [0.5, 0.5, 0]]


EVENT = {"_label_cost": -1, "_label_probability": 0.6, "_label_Action": 1, "_labelIndex": 2}
EVENT |= {"a": [3, 1, 2], "c": {"u": {"age": 2, "_id": 5}, "_multi": [{"i": {"x": 1}}, {}, {}]}}


def test_dsjson(read):
    miss = EVENT | {"_label_cost": 0, "pdrop": 0.75, "_labelIndex": 0, "a": [1, 2, 3]}
    log = read("\n".join(map(json.dumps, [EVENT, EVENT | {"_skipLearn": True}, miss])), "log.json")
    assert outcomes(log) == [[3, 1, 0.6], [1, 0, 0.6]]
    assert log.context == ("c.u.age",)
    assert log.query(lambda rows: rows.select(COUNT))[COUNT].to_list() == [1, 4]
    table = ope.evaluate(log, ope.Uniform(), estimators=["ips", "snips"])
    assert table.value.tolist() == pytest.approx([(1 / 3) / 0.6 / 5, 1 / 5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:0:0.5 | a\n1:0:0.5 2:1:0.5 | a\n", "line 2 of .* it has 2"),
        ("1:0:0.5 | a\n1:0:1.5 | a\n", "'propensity' holds 1.5 in line 2"),
        ("1:0:0.5 | a:b\n", "line 1 of"),
        ("shared | u\n0:0:0.5 | a\n| b\n\nshared | u\n| a\n| b\n", "line 5 of .* it has 0"),
        (json.dumps(EVENT) + '\n{"a": [1]}', "line 2 of .* no '_label_cost'"),
        (json.dumps(EVENT | {"pdrop": 1}), "pdrop"),
    ],
)
def test_a_bad_event_is_named(content, message, read):
    with pytest.raises(ope.InputError, match=message):
        read(content)
