"""The policy that is served is the one that was judged on a log."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope

CONTEXT = ["basket", "device", "member", "country", "hour", "zip"]


def traffic(rows, items, seed):
    rng = np.random.default_rng(seed)
    offered = [rng.choice(items, 2, replace=False).tolist() for _ in range(rows)]
    frame = pd.DataFrame({"offered": offered, "action": [two[0] for two in offered]})
    frame = frame.assign(
        basket=rng.normal(size=rows),
        device=rng.choice(["phone", "desk", f"new {seed}"], rows),
        member=rng.random(rows) < 0.5,
        country=rng.choice(["fr", "jp"], rows),
        hour=np.arange(rows) // 10,
        zip=rng.choice(["007", "7"], rows),
        position=rng.integers(1, 3, rows),
        propensity=0.5,
    )
    liked = (frame.action == "hat") ^ frame.member ^ (frame.country == "fr")
    return frame.assign(reward=rng.random(rows) < 0.2 + 0.4 * liked + 0.2 * frame.member)


def read(source, available="offered"):
    roles = {"domain": "country", "time": "hour", "available": available}
    return ope.read_log(source, context=CONTEXT, categories="zip", **roles)


TRAIN = traffic(1000, ["hat", "coat", "sock"], 0)
LATER = traffic(60, ["hat", "coat", "belt", "scarf"], 1).set_axis(range(100, 160))
REQUESTS = LATER.drop(columns=["action", "reward", "propensity"])


def learned(kind, log):
    if kind == "ipw":
        return ope.paper.IPWLearner(log)
    if kind == "mixture":
        return ope.Mixture(ope.Uniform(), learned("linear", log), alpha=0.5)
    model = ope.fit_reward_model(log, kind)
    return (
        ope.Softmax(model, temperature=0.1) if kind == "linear" else ope.Greedy(model, epsilon=0.1)
    )


@pytest.mark.parametrize("kind", ["linear", "boosted", "ipw", "mixture"])
def test_offers_new_actions_and_unseen_categories_are_served_as_judged(kind):
    policy = pickle.loads(pickle.dumps(learned(kind, read(TRAIN))))
    judged = policy.predict(read(LATER))
    served = policy.predict(REQUESTS)
    pd.testing.assert_frame_equal(served, judged, check_like=True)
    assert [served.loc[i, o].sum() for i, o in REQUESTS.offered.items()] == pytest.approx([1] * 60)
    assert policy.predict(pl.from_pandas(REQUESTS)).to_numpy() == pytest.approx(served.to_numpy())
    for i in REQUESTS.index[:10]:
        one = policy.predict(REQUESTS.loc[i].to_dict()).iloc[0]
        assert one.to_numpy() == pytest.approx(served.loc[i, one.index].to_numpy())


def test_cells_are_read_as_a_file_s_were(tmp_path):
    written = TRAIN.assign(offered=TRAIN.offered.str.join("|"))
    written.assign(member=np.where(TRAIN.member, "TRUE", "FALSE")).to_csv(tmp_path / "log.csv")
    log = read(tmp_path / "log.csv")
    policy = learned("linear", log)
    untidy = written.assign(device=" " + written.device, basket=written.basket.map(repr))
    served = policy.predict(untidy.assign(position=untidy.position * 1.0).rename(columns=str.upper))
    assert served.to_numpy() == pytest.approx(policy.predict(log).to_numpy())


def test_offers_can_be_named_for_a_policy_that_was_fitted_without():
    policy = learned("linear", read(TRAIN, available=None))
    served = policy.predict(REQUESTS, available="offered")
    pd.testing.assert_frame_equal(served, policy.predict(read(LATER)), check_like=True)


def test_a_request_that_cannot_be_served_as_judged_is_refused():
    policy, request = learned("linear", read(TRAIN)), REQUESTS.iloc[0].to_dict()
    for change, fault in [
        ({"offered": []}, "lacks an item"),
        ({"offered": None}, "lacks an item"),
        ({"basket": "large"}, "'basket' holds text"),
        ({"device": ["phone"]}, "not on lists"),
    ]:
        with pytest.raises(ope.InputError, match=fault):
            policy.predict(request | change)
    for column, fault in [("offered", "on offer"), ("country", "No column 'country'")]:
        with pytest.raises(ope.InputError, match=fault):
            policy.draw(REQUESTS.drop(columns=column))
    with pytest.raises(ope.InputError, match="isn't available in row 1"):
        ope.Fixed({"hat": 1}).draw(REQUESTS, available="offered")
    with pytest.raises(ope.InputError, match="needs to know the actions"):
        ope.Mixture(ope.Uniform(), ope.Fixed({"hat": 1}), alpha=0.5).predict(REQUESTS)


@pytest.mark.parametrize("others", [0, 200])
def test_draws_follow_the_propensities_that_they_report(others):
    rare = [[[k], [0.0]] for k in range(10, 10 + others)]
    frame = pd.DataFrame([[[3, 1, 2], np.log([0.5, 0.2, 0.3])]] * 8000 + rare, columns=["on", "s"])
    drawn = ope.Softmax("s", temperature=1).draw(frame, available="on", rng=0)
    assert drawn.action[8000:].tolist() == list(range(10, 10 + others))
    shares = drawn[:8000].groupby("action").propensity
    assert [*shares.min(), *shares.max()] == pytest.approx([0.2, 0.3, 0.5] * 2)
    assert (shares.size() / 8000).tolist() == pytest.approx([0.2, 0.3, 0.5], abs=0.02)


def test_a_saved_policy_works_in_another_process_and_holds_no_rows(tmp_path):
    TRAIN.assign(secret="do not ship").to_parquet(tmp_path / "private.parquet")
    policy = learned("linear", read(tmp_path / "private.parquet"))
    saved = pickle.dumps((policy, REQUESTS))
    assert b"do not ship" not in saved
    assert b"private" not in saved
    code = (
        "import pickle, sys; p, r = pickle.load(sys.stdin.buffer); print(p.draw(r, rng=1).to_csv())"
    )
    done = subprocess.run([sys.executable, "-c", code], input=saved, capture_output=True)
    assert done.stdout.decode().split() == policy.draw(REQUESTS, rng=1).to_csv().split()


def test_a_policy_from_a_long_log_is_served_from_lists():
    rng = np.random.default_rng(0)
    lists = TRAIN[["offered", "basket", "reward"]].rename(columns={"offered": "item"})
    lists = lists.assign(price=rng.random((1000, 2)).tolist(), shown=[[1, 0]] * 1000, p=0.5)
    long = lists.explode(["item", "price", "shown"]).rename_axis("id").reset_index().infer_objects()
    long["reward"] = long.reward * long.shown
    roles = {"request": "id", "chosen": "shown", "action": "item", "propensity": "p"}
    log = ope.read_log(long, context=["basket", "price"], **roles)
    policy = learned("linear", log)
    assert policy.predict(lists).to_numpy() == pytest.approx(policy.predict(log).to_numpy())
    with pytest.raises(ope.InputError, match="needs a list of items in column 'item'"):
        policy.predict(long)
