"""Logs as production stores them: long, as lists, with events apart, weighted, or an A/B test."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope
from ope.data.schema import AVAILABLE, LOGGING

LONG = {"request": "request_id", "chosen": "shown", "action": "item", "propensity": "p"}
LISTS = {"available": "items", "action": "item", "propensity": "ps"}
START = pd.Timestamp("2026-03-01")
DAY = pd.Timedelta(days=1)


def traffic(requests=300, seed=0):
    """A row for each offer. The catalogue moves on, and requests differ in length."""
    rng, rows = np.random.default_rng(seed), []
    for r in range(requests):
        k = rng.integers(1, 6)
        items = rng.choice(8, k, replace=False) + r // 100
        p, new_p = rng.dirichlet(np.full(k, 5), 2)
        taken, user, age = rng.choice(k, p=p), rng.integers(120), rng.integers(18, 80)
        revenue = rng.choice([0, 0, 4, 10])
        for j in range(k):
            request = (f"r{r}", f"u{user}", START + r * DAY / 24, age)
            outcome = (j == taken, revenue * (j == taken), (revenue > 4) * (j == taken))
            rows.append((*request, f"sku-{items[j]}", p[j], new_p[j], *outcome))
    names = "request_id user_id timestamp age item p new_p shown reward returned"
    return pd.DataFrame(rows, columns=names.split())


def tidy(offers):
    return offers[offers.shown].drop(columns="shown").reset_index(drop=True)


def listed(offers):
    lists = offers.groupby("request_id", sort=False)[["item", "p", "new_p"]].agg(list)
    lists.columns = ["items", "ps", "new_p"]
    return tidy(offers).drop(columns=["p", "new_p"]).join(lists, on="request_id")


def orders(offers):
    """Each reward as one or two events, within a day of its decision."""
    paid = tidy(offers).query("reward > 0")
    first = paid.assign(reward=3.0, timestamp=paid.timestamp + DAY / 48)
    second = paid.assign(reward=paid.reward - 3.0, returned=0, timestamp=paid.timestamp + DAY)
    events = pd.concat([first, second]).sample(frac=1, random_state=0)
    return events[["request_id", "timestamp", "reward", "returned"]]


def estimates(log):
    table = ope.evaluate(
        log, ope.Probability("new_p"), estimators=["ips", "snips"], interval="normal"
    )
    returned = log.outcome("returned")
    total = log.select(returned.sum()).sum().item()
    return [*table.value, table.ci_high[0], total, len(log)]


def by_hand(offers):
    rows = tidy(offers)
    weight = rows.new_p / rows.p
    return [(weight * rows.reward).mean(), np.average(rows.reward, weights=weight)]


@pytest.fixture
def stored(request, tmp_path, small_batches):
    """Puts a frame where a test's parameter says, in batches that cut requests in two."""

    def put(rows, name):
        if request.param == "memory":
            return rows
        if request.param == "dask":
            dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
            with dask.config.set({"dataframe.convert-string": False}):
                return dd.from_pandas(rows.reset_index(drop=True), npartitions=3)
        (tmp_path / name).mkdir()
        for k in range(3):
            part = rows[k * len(rows) // 3 : (k + 1) * len(rows) // 3]
            if request.param == "parquet":
                part.to_parquet(tmp_path / name / f"{k}.parquet", index=False)
            else:
                part = part.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)
                part.to_csv(tmp_path / name / f"{k}.csv", index=False)
        return tmp_path / name

    return put


@pytest.mark.parametrize("stored", ["memory", "csv", "parquet", "dask"], indirect=True)
@pytest.mark.parametrize("form", ["long", "shuffled", "lists", "events", "long with events"])
def test_every_form_gives_the_tidy_log_s_estimates(form, stored):
    offers = traffic()
    expected = estimates(ope.read_log(tidy(offers), action="item", propensity="p"))
    assert expected[:2] == pytest.approx(by_hand(offers), abs=1e-12)
    rows = {"shuffled": offers.sample(frac=1, random_state=1), "lists": listed(offers)}.get(
        form, offers
    )
    options = LISTS if form == "lists" else LONG
    if form == "events":
        rows, options = tidy(offers), {"action": "item", "propensity": "p", "on": "request_id"}
    if "events" in form:
        rows = rows.drop(columns=["reward", "returned"])
        options = options | {"events": stored(orders(offers), "orders"), "window": False}
    log = ope.read_log(stored(rows, "log"), **options)
    assert estimates(log) == pytest.approx(expected, abs=1e-9)
    assert log.notes == ()


@pytest.mark.parametrize("stored", ["memory", "csv"], indirect=True)
@pytest.mark.parametrize("order", ["as logged", "shuffled", "chosen first"])
def test_a_long_log_becomes_lists_in_the_order_of_its_rows(order, stored):
    offers = traffic(seed=1).assign(late=lambda rows: np.where(rows.index > 800, rows.p, 0))
    if order != "as logged":
        offers = offers.sample(frac=1, random_state=2)
    if order == "chosen first":
        offers = offers.sort_values("shown", ascending=False, kind="stable")
    offers["refund"] = offers.reward.where(offers.shown)
    log = ope.read_log(stored(offers, "log"), **LONG, context=["age", "late"])
    log.read_all()
    found = log.frame.collect().to_dict(as_series=False)
    requests = tidy(offers)
    lists = offers.groupby("request_id").agg(list).loc[requests.request_id]
    assert found[AVAILABLE] == lists["item"].tolist()
    for stored_name, name in [(LOGGING, "p"), ("new_p", "new_p"), ("late", "late")]:
        assert np.concatenate(found[stored_name]) == pytest.approx(
            np.concatenate(lists[name].array)
        )
    for name in ("request_id", "user_id", "age", "refund"):
        assert found[name] == requests[name].tolist()
    assert log.peek()["request_id"].cast(pl.String).to_list() == requests.request_id.tolist()


def test_long_and_list_logs_agree_on_what_needs_every_offer_and_pass_the_checks():
    offers = traffic(seed=2)
    options = {"context": "age", "reward_range": (0, 10)}
    mixed = offers.sort_values("item", kind="stable").sort_values("timestamp", kind="stable")
    logs = ope.read_log(mixed, **LONG, **options), ope.read_log(listed(offers), **LISTS, **options)
    policies = {"column": "new_p", "greedy": ope.Greedy("new_p", epsilon=0.1)}
    first, second = (ope.evaluate(log, policies, estimators=["ips", "dr"]).value for log in logs)
    assert first.tolist() == pytest.approx(second.tolist(), abs=1e-9)
    assert all(not ope.certify(log, "new_p").faults for log in logs)


def test_a_long_log_may_have_only_the_chosen_item_s_propensity():
    offers = traffic()
    log = ope.read_log(offers.assign(p=offers.p.where(offers.shown)), **LONG)
    assert LOGGING not in log.columns
    assert estimates(log)[:2] == pytest.approx(by_hand(offers))


def test_a_series_of_a_long_frame_lines_up_with_its_chosen_rows():
    offers = traffic().sample(frac=1, random_state=0).reset_index(drop=True)
    given = offers.new_p[offers.shown][::-1]
    value = ope.evaluate(ope.read_log(offers, **LONG), given, estimators="ips").value[0]
    assert value == pytest.approx(by_hand(offers)[0])


def small(**changes):
    rows = {"request_id": list("aabbcc"), "item": list("xyxyxz"), "shown": [1, 0, 0, 1, 1, 0]}
    return pd.DataFrame(rows | {"p": 0.5, "reward": [1, None, None, 0, 0, None]} | changes)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (small(shown=[1, 0, 0, 0, 0, 0]), r"request_id 'b' \(row 2\) has none \(2 such requests"),
        (small(shown=0), r"request_id 'a' \(row 0\) has none \(3 such"),
        (small(shown=[1, 0, 1, 1, 1, 0], reward=0), r"'b' \(row 2\) has more than one \(1 such"),
        (small(shown=[1, 0, 0, 2, 1, 0]), "'shown' holds 2 in row 3"),
        (small(shown=["y", "n", "n", "y", "y", "maybe"]), "'shown' holds 'maybe' in row 5"),
        (
            small(p=[0.5, 0.5, 0.5, 0.4, 0.5, 0.5]),
            r"\[0.5, 0.4\] in the request of row 3 .*sum to 1",
        ),
        (small(p=[0.5, 0.5, None, 1, 0.5, 0.5]), "request of row 3 .*needs a probability"),
        (small(p=[0.5, 0.5, 1, 0, 0.5, 0.5]), "'p' holds 0.0 in row 3"),
        (small(item=list("xyyyxz")), "request of row 3 .*each action once"),
        (small(item=["x", "y", None, "y", "x", "z"]), r"'item' is empty in row 2 \(1 such"),
        (small(request_id=["a", "a", "b", "b", "c", None]), "'request_id' is empty in row 5"),
        (small(reward=[1, 0, 1, None, 0, 0]), "'reward' is empty in row 3"),
    ],
)
def test_a_broken_long_log_is_explained(rows, message):
    with pytest.raises(ope.InputError, match=message):
        ope.read_log(rows, **LONG)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"ps": [0.5, 0.25, 0.25]}, "length differs"),
        ({"ps": [0.5, 0.4]}, "sum to 1"),
        ({"ps": [1.5, -0.5]}, "from 0 to 1"),
        ({"ps": [1.0, None]}, "from 0 to 1"),
        ({"ps": None}, "is empty"),
        ({"ps": [0.0, 1.0]}, "probability 0"),
        ({"items": ["x", "x"]}, "each action once"),
        ({"items": ["y", "z"]}, "isn't among"),
        ({"price": [3.0]}, "'price' .*length differs"),
    ],
)
def test_broken_lists_are_explained(second, message):
    row = {"item": "x", "reward": 1, "items": ["x", "y"], "ps": [0.5, 0.5], "price": [3.0, 4.0]}
    with pytest.raises(ope.InputError, match=message) as error:
        ope.read_log(pl.DataFrame([row, row | second]), **LISTS, context="price")
    assert "row 1 (1 such row)" in str(error.value)


@pytest.mark.parametrize(
    "chances", ["0.25;0.75", "0.25|0.75", "0.25, 0.75", "[0.25, 0.75]", "{.25,.75}"]
)
def test_lists_may_be_text(chances):
    rows = {"item": ["y"], "reward": [1], "items": ["x;y"], "ps": [chances], "new": [chances]}
    found = ope.read_log(rows, **LISTS).to_pandas()
    assert found.ps[0] == 0.75
    assert found.new[0].tolist() == [0.25, 0.75]


def test_a_list_of_numbered_actions_is_read_from_json_lines(tmp_path):
    rows = [{"action": a, "reward": a, "propensity": 0.5, "offered": [a, 7]} for a in (0, 1)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert ope.read_log(tmp_path / "log.jsonl", available="offered").actions == [0, 1, 7]


DECISIONS = pd.DataFrame(
    {"id": [1, 2, 3, 4], "action": list("abab"), "propensity": 0.5}
    | {"timestamp": START + np.array([0, 1, 8, 9]) * DAY}
)
EVENTS = pd.DataFrame(
    {"id": ["1", "1.0", "1", "2", "9", None, "4"], "reward": [1, 2, 4, 8, 16, 32, 64]}
    | {"paid_at": START + np.array([0, 2, 2.01, 0.9, 3, 3, 10]) * DAY}
)


@pytest.mark.parametrize(
    "window",
    ["2d", "48h", "2880min", "1 day 24 hours", timedelta(2), 2 * DAY, np.timedelta64(2, "D")],
)
def test_events_add_up_within_their_window_and_the_rest_are_counted(window):
    log = ope.read_log(DECISIONS, events=EVENTS, on="id", window=window)
    assert log.to_pandas().reward.tolist() == [3, 0, 0]
    assert [note.split(", and")[0].split(":")[0] for note in log.notes] == [
        "1 of the 4 decisions are left out",
        "2 of the 7 events match no decision",
        "1 of the 7 events came before their decision",
        "1 of the 7 events came after their decision's window",
    ]


def test_numeric_times_take_a_numeric_window():
    decisions = DECISIONS.assign(timestamp=[0, 1, 8, 9])
    events = EVENTS.assign(paid_at=(EVENTS.paid_at - START) / DAY)
    log = ope.read_log(decisions, events=events, on="id", window="2")
    assert log.to_pandas().reward.tolist() == [3, 0, 0]


def test_events_without_amounts_are_counted_and_a_key_may_have_two_columns():
    slots = pd.DataFrame({"page": [1, 1, 2], "action": list("aba"), "propensity": 0.5})
    clicks = {"page": [1, 2, 2], "action": list("baa")}
    log = ope.read_log(slots, events=clicks, on=["page", "action"])
    assert log.to_pandas().reward.tolist() == [0, 1, 2]
    assert "counts as 1" in log.notes[0]


def test_a_join_and_events_each_go_by_the_keys_that_they_have():
    offers = {"request_id": [1, 1, 2, 2], "item": list("abab"), "shown": [1, 0, 0, 1], "p": 0.5}
    scores = {"request_id": [2, 2, 1, 1], "item": list("abab"), "new_p": [0.9, 0.1, 0.8, 0.2]}
    events = {"request_id": [1, 2], "reward": [2, 3]}
    log = ope.read_log(offers, **LONG, join=scores, events=events, on=["request_id", "item"])
    value = ope.evaluate(log, "new_p", estimators="ips").value[0]
    assert value == pytest.approx((2 * 0.8 + 3 * 0.1) / 0.5 / 2)


def test_the_decisions_may_keep_the_reward_while_events_give_a_guardrail():
    refunds = {"id": [2, 2], "refund": [5, 6], "why": ["late", "broken"]}
    log = ope.read_log(DECISIONS.assign(reward=1), events=refunds, on="id", window=False)
    refund = log.outcome("Refund")
    assert log.select(refund).to_series().to_list() == [0, 11, 0, 0]
    with pytest.raises(ope.InputError, match="'why' holds 'late' in row 0"):
        log.outcome("why")
    assert log.to_pandas().reward.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("exported", "stray", "end"), [(100, False, 100), (80, False, 80), (100, True, 100)]
)
def test_a_short_export_or_a_stray_date_closes_no_window_early(exported, stray, end):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(5000), "action": "a", "propensity": 1.0})
    rows["timestamp"] = np.sort(rng.uniform(0, 100, 5000))
    paid = rows.sample(1500, random_state=0)[["id", "timestamp"]]
    paid["timestamp"] += rng.uniform(0, 10, 1500)
    rows.loc[4999, "timestamp"] += 365 * stray
    log = ope.read_log(rows, events=paid[paid.timestamp < exported], on="id", window=10)
    kept = log.to_pandas()
    assert end - 10.5 < kept.timestamp.max() <= end - 10
    assert kept.reward.tolist() == kept.index.isin(paid.id).tolist()
    assert any("a gap in the export" in note for note in log.notes) == (exported < 100)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": None}, "Outcomes take time.*window='7d'"),
        ({"window": "soon"}, "length of time"),
        ({"window": "1M"}, "length of time"),
        ({"window": "-1d"}, "length of time"),
        ({"window": 2}, "length of time"),
        ({"window": "30d"}, "No decision's window"),
        ({"time": False, "window": None}, "time of each decision"),
        ({"on": None}, "Name the key"),
        ({"on": "order"}, "No column 'order' in the events"),
        ({"reward": "revenue"}, "No column 'revenue' in the events"),
        ({"reward_range": (0, 2)}, "row 0 add up to 3"),
        ({"source": DECISIONS.assign(id=[1, 2, 2, 4])}, r"'id' holds 2 in row 1 \(2 such rows"),
        ({"source": DECISIONS.assign(id=[1, None, 3, 4])}, "'id' is empty in row 1"),
        ({"events": EVENTS.assign(id="r1")}, "7 of the 7 events .* match no decision"),
        ({"events": EVENTS.assign(reward=None)}, "'reward' is empty in row 0"),
        ({"events": EVENTS.assign(sent_at=START)}, "could each be .*event_time="),
        ({"events": EVENTS.assign(paid_at=5)}, "aren't alike"),
        ({"events": None}, "window= needs events="),
    ],
)
def test_unusable_events_are_explained(changes, message):
    options = {"source": DECISIONS, "events": EVENTS, "on": "id", "window": "2d"} | changes
    with pytest.raises(ope.InputError, match=message):
        ope.read_log(**options)


def test_late_conversions_after_one_action_do_not_flatter_the_other():
    rng = np.random.default_rng(0)
    slow, when = rng.random(40_000) < 0.5, START + rng.random(40_000) * 10 * DAY
    rows = pd.DataFrame(
        {"id": range(40_000), "action": np.where(slow, "slow", "quick"), "time": when}
    )
    bought = rng.random(40_000) < np.where(slow, 0.22, 0.2)
    events = rows.assign(time=when + slow * 4 * DAY, reward=1)[bought].drop(columns="action")
    events = events[events.time < START + 10 * DAY]

    def lift(window):
        log = ope.read_log(rows, events=events, on="id", window=window, propensity=0.5)
        means = log.to_pandas().groupby("action").reward.mean()
        return means["quick"] - means["slow"]

    assert lift(False) > 0.05
    assert lift("5d") == pytest.approx(-0.02, abs=0.012)


def test_weights_give_the_estimates_of_the_rows_that_they_stand_for():
    rows = (
        tidy(traffic())
        .drop(columns="user_id")
        .rename(columns={"item": "action", "p": "propensity"})
    )
    rows["sample_weight"] = np.where(rows.reward > 0, 1, 10)
    whole = ope.read_log(rows.loc[rows.index.repeat(rows.sample_weight)], weight=False)
    log = ope.read_log(rows, weight="sample_weight")
    assert estimates(log)[:2] == pytest.approx(estimates(whole)[:2], abs=1e-12)
    assert log.mean_reward == pytest.approx(whole.mean_reward)
    with pytest.raises(ope.InputError, match=r"weight='sample_weight'.*weight=False"):
        ope.read_log(rows)
    with pytest.raises(ope.InputError, match="a weight must be"):
        ope.read_log(rows.assign(sample_weight=-1), weight="sample_weight")


@pytest.mark.parametrize(
    ("given", "logger"), [(0.5, [0.5, 0.5]), ("0.5", [0.5, 0.5]), ({0: 0.9, "1": 0.1}, [0.9, 0.1])]
)
def test_an_ab_test_needs_no_column_of_propensities(given, logger):
    log = ope.read_log({"action": [0, 0, 0, 1], "reward": [1, 0, 0, 1]}, propensity=given)
    assert log.fixed_logger.tolist() == logger
    value = ope.evaluate(log, ope.Fixed({1: 1}), estimators="ips").value[0]
    assert value == pytest.approx(1 / logger[1] / 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity": 50}, "at most 1"),
        ({"propensity": 0.0}, "above 0"),
        ({"propensity": {"x": 0.5}}, "'y' in row 1 .*no share"),
        ({"propensity": {"x": 0.9, "y": 0.9}}, "sum to over 1"),
        ({"chosen": "shown"}, "request=COLUMN"),
        (LONG | {"available": "item"}, "leave out available="),
        (LONG | {"context": "shown"}, "can't be context"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ope.InputError, match=message):
        ope.read_log(small(reward=0), **{"action": "item"} | options)
