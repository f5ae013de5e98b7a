"""Folds, and what a policy remembers of its rows, rest on no hash that a library may change."""

import pickle
from zlib import crc32

import numpy as np
import polars as pl
import pytest
import released

import ope
from ope.data.sampling import fold_of, stable_hash
from ope.propensities import fit_logger


def hashes(values, dtype=None):
    return pl.select(stable_hash(pl.lit(pl.Series(values, dtype=dtype)))).to_series().to_list()


def by_hand(text):
    bits = crc32(text.encode()) << 32 | crc32(text.encode()[::-1])
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits ^ bits >> 31


@pytest.fixture
def new_polars(monkeypatch):
    """Call it, and Polars hashes everything in another way."""

    def upgrade():
        plain = pl.Expr.hash
        monkeypatch.setattr(pl.Expr, "hash", lambda values, seed=0: plain(values, seed + 1))

    return upgrade


def test_the_hash_is_fixed_and_ignores_how_a_value_is_stored():
    texts = ["u1", "", "café", "x" * 100]
    for dtype in (pl.String, pl.Categorical):
        assert hashes([*texts, None], dtype) == [*map(by_hand, texts), None]
    for dtype in (pl.Int8, pl.UInt64, pl.Float32):
        assert hashes([0, 1, None], dtype) == hashes([-0.0, 1.0, None])
    assert hashes([1]) == [3035652100526550566]


def test_users_fall_evenly_into_folds_and_rows_without_one_are_spread():
    users = [None if k % 4 == 0 else f"u{k % 3000}" for k in range(12_000)]
    log = ope.read_log(released.tidy(12_000, 0).assign(visitor=users), user="visitor")
    fold = fold_of(log, 3)
    folds = log.select(fold).to_series().to_numpy()
    named = np.array([user is not None for user in users])
    assert list(folds[named]) == [by_hand(user) % 3 for user in users if user]
    for part in (folds[named], folds[~named]):
        assert np.bincount(part) / len(part) == pytest.approx(1 / 3, abs=0.03)


def test_a_unit_of_several_columns_stays_in_one_fold():
    rows = released.tidy(3000, 0).assign(hour=np.arange(3000) // 30)
    log = ope.read_log(rows, user=["device", "hour"])
    fold = fold_of(log, 3)
    by_unit = rows.assign(fold=log.select(fold).to_series()).groupby(["device", "hour"]).fold
    assert (by_unit.nunique() == 1).all() and by_unit.first().value_counts().min() > 75


@pytest.mark.parametrize("key", ["text", "whole", "float", "time", "request", "long"])
def test_an_upgrade_does_not_hide_shuffled_training_rows(key, new_polars):
    def read(seed, *, shuffled=False):
        rows, count = released.tidy(600, seed), 1000 * seed + np.arange(600)
        ids = {"whole": count, "float": count / 7, "time": count.astype("datetime64[s]")}
        rows["order"] = ids.get(key, rows["order"])
        options = {"context": released.CONTEXT + ["order"] * (key == "float")}
        options |= {key: "order"} if key in ("time", "request") else {}
        if key == "long":
            rows = released.long(600, seed).eval(f"request = request + {1000 * seed}")
            options = {"request": "request", "chosen": "shown", "action": "item"}
        return ope.read_log(rows.sample(frac=1, random_state=0) if shuffled else rows, **options)

    saved = pickle.dumps(ope.Greedy(ope.fit_reward_model(read(0))))
    new_polars()
    with pytest.raises(ope.InputError, match="fitted on rows of this log"):
        ope.evaluate(read(0, shuffled=True), pickle.loads(saved), estimators="ips")
    assert len(ope.evaluate(read(1), pickle.loads(saved), estimators="ips")) == 1


def test_an_estimated_logger_stores_no_expression_and_keeps_its_folds(new_polars):
    def read():
        rows = released.tidy(300, 0).assign(user=np.arange(300) // 3)
        return ope.read_log(rows, context=released.CONTEXT)

    logger = fit_logger(read())
    saved, before = pickle.dumps(logger), logger.predict(read())
    new_polars()
    assert b"polars" not in saved and pickle.loads(saved).predict(read()).equals(before)
    assert logger.predict({"basket": 0, "device": "tv"}).sum(axis=1)[0] == pytest.approx(1)


def visits(seed, rows=9000):
    """Times are whole seconds of one month, so that now and then two rows share one."""
    rng = np.random.default_rng(seed)
    columns = {
        "timestamp": rng.integers(30 * 86_400, size=rows),
        "site": rng.integers(3, size=rows),
    }
    columns |= {"action": rng.integers(4, size=rows), "reward": rng.random(rows) < 0.2}
    return pl.DataFrame(columns).with_columns(propensity=0.25)


@pytest.mark.parametrize("seed", range(4))
def test_a_filter_does_not_hide_training_rows_and_new_rows_pass(seed):
    policy = ope.Greedy(ope.fit_reward_model(ope.read_log(rows := visits(seed))))
    for part in rows.partition_by("site"):
        with pytest.raises(ope.InputError, match="fitted on rows"):
            ope.certify(ope.read_log(part), policy)
    assert not ope.certify(ope.read_log(visits(seed + 10, 100_000)), policy).faults


def test_users_who_come_back_to_the_same_arm_are_new_rows():
    rng = np.random.default_rng(0)
    users = {"spend": rng.random(3000), "action": rng.integers(2, size=3000), "propensity": 0.5}
    first, second = (
        ope.read_log(users | {"reward": rng.random(3000) < 0.03}, context="spend") for _ in "ab"
    )
    assert not ope.certify(second, ope.Greedy(ope.fit_reward_model(first))).faults
