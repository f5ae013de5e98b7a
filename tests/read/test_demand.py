"""Columns are read when a question names them, from a source that must stay as it was."""

import gc
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope
from ope.data.roles import ACTION, USER
from ope.read import store, table
from ope.read.formats import text

N = 400


def frame():
    rng = np.random.default_rng(0)
    columns = {"action": rng.choice(["hat", "coat"], N), "reward": rng.integers(2, size=N)}
    columns |= {"propensity": 0.5, "new_p": rng.random(N), "user_id": rng.integers(90, size=N)}
    columns |= {"order": [f"o{i}" for i in range(N)], "essay": "word " * 50, "age": 30}
    return pd.DataFrame(columns)


def ips(log, candidate="new_p"):
    return ope.evaluate(log, candidate, estimators="ips", interval="normal").iloc[0]


def by_hand(rows):
    return pytest.approx((rows.new_p / rows.propensity * rows.reward).mean(), abs=1e-12)


@pytest.fixture
def passes(monkeypatch):
    """The columns that each whole pass over a source has read."""
    read, batches = [], table.batches

    def watched(source, how):
        found = list(batches(source, how))
        if how.head is None:
            read.append(set(found[0].frame.columns))
        return iter(found)

    monkeypatch.setattr(table, "batches", watched)
    return read


@pytest.fixture
def spilled(monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BYTES", 0)
    monkeypatch.setattr(store, "BATCH_ROWS", 100)
    monkeypatch.setattr(text, "FIRST_BLOCK", 30_000)
    monkeypatch.setattr(text, "BLOCK", 30_000)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_only_named_columns_are_read_and_each_once(kind, tmp_path, passes):
    getattr(frame(), f"to_{kind}")(tmp_path / f"log.{kind}", index=False)
    log = ope.read_log(tmp_path / f"log.{kind}")
    assert (len(log), log.binary, log.fixed_logger.tolist()) == (N, True, [0.5, 0.5])
    assert passes == [{"action", "reward", "propensity", "user_id"}]
    early, late = log.split(0.5)
    log.column("Age")
    assert ips(late).value == by_hand(frame()[N // 2 :])
    assert ips(early).value == by_hand(frame()[: N // 2])
    assert passes[1] == {"new_p", "age"}
    assert not any({"essay", "new_p"} & columns for columns in passes[2:])


def test_facts_about_the_rows_need_no_query(monkeypatch):
    monkeypatch.setattr(ope.Log, "_each_part", None)
    log = ope.read_log(frame()).widen(["scarf"])
    assert (log.mean_reward, log.observed_range) == (frame().reward.mean(), (0, 1))
    assert (sorted(log.taken()), log.smallest_propensity()) == (["coat", "hat"], 0.5)


def test_a_file_that_changes_is_noticed_but_what_was_read_stays(tmp_path):
    frame().to_csv(tmp_path / "log.csv")
    log = ope.read_log(tmp_path / "log.csv")
    frame()[::-1].assign(age=7).to_csv(tmp_path / "log.csv")
    with pytest.raises(ope.InputError, match=r"log\.csv has changed"):
        ips(log)
    assert len(log.split(0.5)[0]) == N // 2


def test_a_frame_that_changes_does_not_reach_the_log():
    rows = frame()
    log = ope.read_log(rows)
    rows.loc[:, "new_p"] = 0.0
    assert ips(log).value == by_hand(frame())


def test_a_key_tells_ids_apart_as_labels_do():
    ids = ["7", " 7", "7.0", "007", "é", "e\u0301", "", "\\N", None, "x"]
    log = ope.read_log(frame()[:10].assign(order=ids))
    key = log.key("order")
    found = log.query(lambda rows: rows.select(key)).to_series().to_list()
    assert [found.index(value) for value in found] == [0, 0, 0, 3, 4, 4, 6, 6, 6, 9]
    assert found[6] is None


@pytest.mark.parametrize("kind", [str, float, "category", "Int64"])
def test_users_are_the_same_in_any_type(kind):
    def users(rows):
        return ope.read_log(rows).query(lambda rows: rows.select(USER))[USER].to_list()

    rows = frame().sort_values("user_id")
    assert users(rows.astype({"user_id": kind})) == users(rows)
    assert users(rows[::5]) == users(rows)[::5]


def test_a_peek_shows_what_could_be_an_id_without_reading_it_all(tmp_path, passes):
    frame().to_csv(tmp_path / "log.csv", index=False)
    seen = ope.read_log(tmp_path / "log.csv").peek()
    assert {c for c in seen.columns if ":" not in c} == {"user_id", "order", "age"}
    assert seen["order"].to_list() == frame().order.tolist()
    assert len(passes) == 1


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_user_column_counts_whichever_part_has_it(kind, tmp_path, spilled):
    without, with_users = frame()[:200].drop(columns="user_id"), frame()[200:]
    widths = []
    for k, parts in enumerate([(without, with_users), (with_users, without)]):
        path = tmp_path / f"{k}.{kind}"
        if kind == "jsonl":
            path.write_text("".join(p.to_json(orient="records", lines=True) for p in parts))
        else:
            path.mkdir()
            for j, part in enumerate(parts):
                part.to_csv(path / f"{j}.csv")
        log = ope.read_log(path)
        assert log.schema.names[USER] == "user_id"
        widths.append(ips(log).ci_high)
    assert widths[0] == pytest.approx(widths[1], abs=1e-12)


def test_a_pickled_log_outlives_its_temporary_files(tmp_path, spilled):
    frame().to_csv(tmp_path / "log.csv")
    saved = pickle.dumps(ope.read_log(tmp_path / "log.csv").split(0.5)[1])
    gc.collect()
    assert ips(pickle.loads(saved)).value == by_hand(frame()[N // 2 :])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_temporary_folder_gets_one_message(tmp_path):
    frame().to_csv(tmp_path / "log.csv")
    code = """
import resource, signal, ope, ope.read.store
ope.read.store.MEMORY_BYTES = 0
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    ope.read_log("log.csv")
except ope.InputError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True)
    assert b"File too large" in done.stdout
    assert b"TMPDIR" in done.stdout


def test_a_sorted_dask_frame_lines_up_with_a_series_as_pandas_does():
    dd = pytest.importorskip("dask.dataframe")
    rows = frame()
    log = ope.read_log(dd.from_pandas(rows, npartitions=3).sort_values("user_id"))
    assert ips(log, rows.new_p[::-1]).value == by_hand(rows)
    with pytest.raises(ope.InputError, match="could follow either"):
        ips(log, rows.new_p)
    assert ips(log).value == by_hand(rows)


def test_a_cluster_is_used_beside_another_client_and_left_as_it_was(tmp_path, spilled):
    distributed = pytest.importorskip("distributed")
    frame().to_csv(tmp_path / "log.csv")
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "silence_logs": 50}
    with distributed.Client(**options) as own, distributed.LocalCluster(**options) as cluster:
        log = ope.read_log(tmp_path / "log.csv").distribute(cluster.scheduler_address)
        assert ips(log).value == by_hand(frame())  # its column is read, and sent, only now
        assert distributed.default_client() is own
        assert cluster.scheduler.n_tasks > 0 == own.cluster.scheduler.n_tasks
        client = log.parts.client
        del log
        gc.collect()
        assert client.status == "closed"


@pytest.mark.parametrize("kind", ["category", pd.SparseDtype(float, 0.0)])
@pytest.mark.parametrize("chances", [[0.25, 0.75], [0.0, 1.0]])
def test_probabilities_may_be_categorical_or_sparse(kind, chances):
    rows = frame().assign(new_p=np.resize(chances, N))
    log = ope.read_log(rows.astype({"new_p": kind, "propensity": kind}))
    assert ips(log, ope.Probability("new_p")).value == by_hand(rows)


@pytest.mark.parametrize("convert", [lambda rows: rows, pl.from_pandas])
def test_a_database_s_null_is_no_action(convert):
    rows = frame()
    rows.loc[5, "action"] = "\\N"
    with pytest.raises(ope.InputError, match=r"row 5 .*every row needs its action"):
        ope.read_log(convert(rows))


@pytest.mark.parametrize("pattern", ["user_*", "height_*", "re*"])
def test_a_context_pattern_must_select_something(pattern):
    with pytest.raises(ope.InputError, match=r"selects nothing|No column"):
        ope.read_log(frame(), context=["age", pattern])


def test_a_large_parquet_source_s_numbers_are_scanned_where_they_lie(tmp_path, spilled):
    rows = frame().assign(time=pd.date_range("2026-01-01", periods=N, tz="Europe/Lisbon"))
    rows["age"] = np.where(rows.index % 7, rows.index, np.nan)
    (tmp_path / "log").mkdir()
    for k in range(0, N, 70):  # parts then span files
        pl.from_pandas(rows[k : k + 70], nan_to_null=False).write_parquet(tmp_path / f"log/{k}.pq")
    log = ope.read_log(tmp_path / "log", context="age")
    assert ips(log).value == by_hand(rows)
    copied = {
        c
        for file in Path(log.parts.source.rows.shelf.folder.name).iterdir()
        for c in pl.read_ipc_schema(file)
    }
    assert copied == {ACTION, USER}
    pd.testing.assert_frame_equal(log.to_pandas(), ope.read_log(rows, context="age").to_pandas())
    rows[:70].to_parquet(tmp_path / "log/70.pq")
    with pytest.raises(ope.InputError, match=r"70\.pq has changed"):
        ips(log)


@pytest.mark.parametrize("longest_group", [0, 10**6], ids=["Arrow", "Polars"])
@pytest.mark.parametrize("group", [7, 50, 64, 90, 200])
def test_either_decoder_reads_a_parquet_file_in_stretches(
    tmp_path, monkeypatch, longest_group, group
):
    monkeypatch.setattr("ope.read.formats.columnar.LONGEST_GROUP", longest_group)
    monkeypatch.setattr("ope.read.formats.columnar.STRETCH", 64)
    rows = pl.DataFrame({"action": ["a", "b"] * 100, "reward": range(200), "propensity": 0.5})
    rows.write_parquet(path := tmp_path / "log.parquet", row_group_size=group)
    assert ope.read_log(path).to_pandas()["reward"].tolist() == list(range(200))
    with pytest.raises(ope.InputError, match="holds 151 in row 152 "):
        ope.read_log(path, reward_range=(0, 150))


def test_categories_come_back_from_disk_after_all_others_are_gone():
    """In a process of its own, since any category elsewhere would keep their meanings alive."""
    program = """
import gc, polars as pl
from ope.read.store import Shelf
cells = {"one": ["x", None, "y"], "many": [["y", "z"], None, []]}
kinds = {"one": pl.Categorical, "many": pl.List(pl.Categorical)}
part = Shelf(0).keep(pl.DataFrame(cells, kinds))
gc.collect()
others = pl.Series(list("abc"), dtype=pl.Categorical)
assert part.lazy().collect().to_dict(as_series=False) == cells
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (['hat,1,0.5,"a,b",,,,,z'], None),
        (["hat,1,0.5,,,,,,"], None),
        ([",,,,,,,, ", "hat,1,0.5,,,,,,z"], None),
        ([",,,note,,,,, "], "is empty in row 5002"),
        (["hat,1,0.5,a,b,,,,,z"], "row 5002 .* 10 cells"),
        (["hat,1,0.5,,,,,z"], "row 5002 .* 8 cells"),
        (["hat,1,0.5,a,b,,,,,z", "hat,1,0.5,,,,,z"], "row 5002 .* 10 cells"),
    ],
)
def test_a_late_fault_in_unused_columns_still_shows(tmp_path, spilled, rows, fault):
    lines = ["action,reward,propensity,a,b,c,d,e,f", *["coat,0,0.5,a,b,c,d,e,f"] * 5000, *rows]
    (path := tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    if fault:
        with pytest.raises(ope.InputError, match=fault):
            ope.read_log(path)
    else:
        assert ope.read_log(path).to_pandas()["reward"].tolist() == [0] * 5000 + [1]
