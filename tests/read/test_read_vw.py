"""Vowpal Wabbit's logs. Labels, tags, scales and weights are as its 9.11.9 parser reads them."""

import json
import re

import numpy as np
import pytest

import ope
from ope.data.schema import AVAILABLE, COUNT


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


@pytest.mark.parametrize("shared", ["shared |u age:3\n", "1 shared |u age:3\n", ""])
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
    assert log.select(COUNT)[COUNT].to_list() == [1, 4]
    table = ope.evaluate(log, ope.Uniform(), estimators=["ips", "snips"])
    assert table.value.tolist() == pytest.approx([(1 / 3) / 0.6 / 5, 1 / 5])


def test_a_dropped_event_counts_in_the_loggers_value(read):
    miss = EVENT | {"_label_cost": 0, "pdrop": 0.9}
    assert read("\n".join(map(json.dumps, [EVENT, miss]))).mean_reward == pytest.approx(1 / 11)


def test_a_word_after_a_colon_is_a_category(read):
    log = read("1:0:0.5 |u city:paris n:nan\n2:0:0.5 |u city:oslo n:2\n")
    features = log.to_pandas()[list(log.context)].to_dict("list")
    assert features == {"c.u.city": ["paris", "oslo"], "c.u.n": [0, 2]}


def test_a_candidates_action_before_the_label_is_no_offer(read):
    log = read("1 1:-1:0.25 | a\n1 3:-1:0.5 | a\n3 2:0:0.25 | a\n2 2:-1:0.25 | a\n")
    assert uniform(log) == [[0.33] * 3] * 4
    assert ope.evaluate(log, "candidate", estimators="ips").value[0] == pytest.approx(8 / 4)


def tagged(order, taken, cost, first=1):
    place = order.index(taken)
    entries = [{"_tag": tag} for tag in order]
    label = {"_label_Cost": cost, "_label_Probability": 0.5, "_labelIndex": place}
    ids = [first + place, first + 1 - place]
    return json.dumps(label | {"a": ids, "c": {"_multi": entries}})


@pytest.mark.parametrize(
    "content",
    [
        tagged(["hat", "coat"], "hat", -1) + "\n" + tagged(["coat", "hat"], "coat", 0),
        tagged(["hat", "coat"], "hat", -1, 0) + "\n" + tagged(["coat", "hat"], "coat", 0, 0),
        "0:-1:0.5 hat|i x\ncoat|i y\n\n0:0:0.5 'coat |i y\n'hat |i x\n",
    ],
)
def test_tags_name_the_actions_in_any_order(content, read):
    assert outcomes(read(content)) == [["hat", 1, 0.5], ["coat", 0, 0.5]]


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        ("| a\n1:-1:0.5 | a\n1 2 | b\n2:0:0.5 | a\n", 2),
        ("shared | u\n| a\n| b\n\n| a\n0:-1:0.5 | b\n\n0:0:0.5 | a\n| b\n", 1),
        (
            '{"EventId": "late", "v": 1}\n[{"Offset": 3}]\n{"a": [1], "c": {"_multi": [{}]}}\n'
            + "\n".join(map(json.dumps, [EVENT, EVENT | {"_label_cost": 0}])),
            3,
        ),
    ],
)
def test_lines_without_a_label_are_left_out_and_counted(content, skipped, read):
    log = read(content)
    assert log.to_pandas().reward.tolist() == [1, 0]
    assert re.match(f"{skipped} lines? w.* decision", log.notes[0])


def test_a_log_with_no_label_has_no_rows(read):
    with pytest.raises(ope.InputError, match="no rows"):
        read("shared | u\n| a\n| b\n")


def test_a_bag_of_words_is_counted_in_a_byte_for_each(read):
    words = np.random.default_rng(0).integers(0, 300, (400, 12))
    log = read("\n".join("1:0:1 |w " + " ".join(f"w{k}" for k in row) for row in words))
    counts = log.to_pandas()[[f"c.w.w{k}" for k in range(300)]].to_numpy()
    assert (counts == [np.bincount(row, minlength=300) for row in words]).all()
    assert log.select(log.context).estimated_size() < 1.2 * counts.size


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:0:0.5 | a\n1:0:0.5 2:1:0.5 | a\n", "line 2 of .* it has 2"),
        ("1:0:0.5 | a\n1:0:1.5 | a\n", "'propensity' holds 1.5 in line 2"),
        ("1:0:0.5 | a\n2:0 | a\n", "line 2 of .* not '2:0'"),
        ("0:0:0.5 | a\n| b\n| a\n0:1:0.5 | b\n", "line 1 of .* it has 2"),
        (json.dumps(EVENT) + '\n{"_label_probability": 1}', "line 2 of .* no '_label_cost'"),
        (json.dumps(EVENT) + "\n7", "line 2 of .* must be a JSON object"),
        (json.dumps(EVENT | {"_labelIndex": 3}), "action 4, and it has 3"),
        ("0:0:0.5 a|i x\nb|i y\n\n0:0:0.5 b|i y\n|i x\n", "line 4 of .* a tag of its own"),
        ("ccb shared |u a\nccb action |i p\nccb slot 0:-1:0.5 |\n", "multi-slot"),
        ("slates shared 0.8 |u a\nslates action 0 |i p\nslates slot 0:0.5 |\n", "slates format"),
        ("ca 185.1:0.65:0.01 | a\n", "CATS"),
        (json.dumps({"_label_ca": {"cost": 1, "pdf_value": 0.1, "action": 3.5}, "c": {}}), "CATS"),
        (json.dumps({"c": {"_multi": [], "_slots": []}, "_outcomes": []}), "multi-slot"),
        (json.dumps({"_multi": [{"_label": "0:1:0.5"}]}), "plain JSON"),
        (json.dumps(EVENT | {"pdrop": 1}), "pdrop"),
    ],
)
def test_a_bad_event_is_named(content, message, read):
    with pytest.raises(ope.InputError, match=message):
        read(content)
