"""Which files are read, how their format is told, and sources that aren't files."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ope

ROWS = {"action": list("abba"), "reward": [1, 0, 1, 1], "propensity": [0.5] * 4}
ROWS |= {"new_p": [0.8, 0.2, 0.2, 0.8]}
FRAME = pl.DataFrame(ROWS)


def ips(source, candidate="new_p", **options):
    return ope.evaluate(ope.read_log(source, **options), candidate, estimators="ips").value[0]


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


CSV, PARQUET = written(FRAME.write_csv), written(FRAME.write_parquet)
FORMATS = {"csv": CSV, "parquet": PARQUET, "jsonl": written(FRAME.write_ndjson)}
FORMATS |= {"arrow": written(FRAME.write_ipc), "stream": written(FRAME.write_ipc_stream)}
FORMATS["xlsx"] = written(lambda file: pd.DataFrame(ROWS).to_excel(file, index=False))
PACKERS = {"plain": bytes, "gzip": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
PACKERS |= {name: lambda b, name=name: pa.compress(b, name, True) for name in ("zstd", "lz4")}


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("kind", FORMATS)
def test_the_content_shows_the_format_whatever_the_name(kind, packer, tmp_path):
    for name in ("000000_0", "log.csv", "log.parquet.gz", "log.zip"):
        log = ope.read_log(put(tmp_path / name, PACKERS[packer](FORMATS[kind])))
        assert log.to_pandas().to_dict("list") == ROWS


@pytest.mark.parametrize("packer", list(PACKERS)[1:])
def test_a_download_that_was_cut_short_is_refused(packer, tmp_path):
    with pytest.raises(ope.InputError, match="Can't read"):
        ope.read_log(
            put(tmp_path / "log", PACKERS[packer](CSV + CSV.partition(b"\n")[2] * 99)[:-9])
        )


def as_tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        (entry := tarfile.TarInfo("log.csv")).size = len(CSV)
        archive.addfile(entry, io.BytesIO(CSV))


def as_sqlite():
    pd.DataFrame(ROWS).to_sql("log", database := sqlite3.connect(":memory:"))
    content = database.serialize()
    database.close()
    return content


OTHERS = {
    "Avro": lambda: written(FRAME.write_avro),
    "ORC": lambda: written(pd.DataFrame(ROWS).to_orc),
    "pickle": lambda: pickle.dumps(ROWS),
    "NumPy": lambda: written(lambda file: np.save(file, np.ones(3))),
    "tar": lambda: written(as_tar),
    "sqlite": as_sqlite,
    "HTML": lambda: b"<!DOCTYPE html><title>Sign in</title>",
    "RLlib": lambda: json.dumps({"type": "SampleBatch", "actions": [0], "rewards": [1]}).encode(),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_another_format_is_refused_by_its_name(kind, tmp_path):
    with pytest.raises(ope.InputError, match=rf"log\.csv .*{kind}"):
        ope.read_log(put(tmp_path / "log.csv", OTHERS[kind]()))


@pytest.mark.parametrize("first", ["ID3", "BM", "MZ", "ORC", "PAR1", "[id]", "shared"])
def test_a_header_is_not_taken_for_a_signature(first, tmp_path):
    content = written(FRAME.select(pl.lit("12:30:45").alias(first), pl.all()).write_csv)
    for separator in (b",", b"|"):
        assert ips(put(tmp_path / "log", content.replace(b",", separator))) == pytest.approx(0.9)


def test_a_file_that_is_named_twice_is_read_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = put(tmp_path / "logs" / "a.csv", CSV)
    (tmp_path / "latest.csv").symlink_to(file)
    for source in ([file, file], ["logs", "logs/../logs/a.csv"], [file, "latest.csv"], "**"):
        assert len(ope.read_log(source)) == 4


LONG = CSV + CSV.partition(b"\n")[2] * 200


@pytest.mark.parametrize(
    "files",
    [
        {"log.csv": CSV, "log.parquet": PARQUET},
        {"csv/part-1.csv": CSV, "parquet/part-7.parquet": PARQUET},
        {"log.csv": CSV, "log.csv.gz": gzip.compress(CSV)},
        {"log.csv": LONG, "log (1).csv": LONG},
    ],
)
def test_copies_are_refused(files, tmp_path):
    for name, content in files.items():
        put(tmp_path / name, content)
    for source in (tmp_path, tmp_path / "*"):
        with pytest.raises(ope.InputError, match="copies"):
            ope.read_log(source)


def test_a_list_may_mix_formats(tmp_path):
    files = [put(tmp_path / "may.csv", CSV), put(tmp_path / "june.parquet", PARQUET)]
    assert len(ope.read_log(files)) == 8


def test_sparks_unfinished_files_are_skipped_unless_named(tmp_path):
    put(tmp_path / "day=1" / "part-0.parquet", PARQUET)
    put(tmp_path / "_temporary" / "0" / "part-0.parquet", PARQUET)
    for source in ("", "*", "**/*.parquet", "_temporary", "_temp*/*/*.parquet"):
        assert len(ope.read_log(tmp_path / source)) == 4


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/1.metadata.json"),
        ("Hudi", ".hoodie/a"),
    ],
)
def test_a_table_with_a_history_is_refused_by_name(kind, record, tmp_path):
    put(tmp_path / "t" / record, b"{}")
    parts = [put(tmp_path / "t" / "day=1" / f"{k}.parquet", PARQUET) for k in (1, 2)]
    for source in (tmp_path, tmp_path / "t/day=1", tmp_path / "t/*/1.parquet", parts):
        with pytest.raises(ope.InputError, match=f"{kind} table"):
            ope.read_log(source)
    assert len(ope.read_log(parts[0])) == 4


def test_partitions_count_only_below_the_folder_given(tmp_path):
    top = tmp_path / "user=alice"
    files = [put(top / f"shop={shop}" / "part.csv", CSV) for shop in "xy"]
    with zipfile.ZipFile(top / ".." / "shops.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(top))
    for source in (top, top / "*" / "*.csv", files, tmp_path / "shops.zip"):
        rows = ope.read_log(source).to_pandas()
        assert set(rows) == {*ROWS, "shop"}
        assert "".join(rows.shop) == "xxxxyyyy"
    for source in (files[0], files[0].parent, [files[0], put(tmp_path / "other.csv", CSV)]):
        assert set(ope.read_log(source).to_pandas()) == set(ROWS)


def test_an_empty_folder_adds_nothing_and_a_broken_link_is_named(tmp_path):
    days = [put(tmp_path / "logs [1]" / f"day={k}" / "a.csv", CSV).parent for k in (1, 2)]
    (empty := tmp_path / "logs [1]" / "new").mkdir()
    for source in ([empty, *days], tmp_path / "logs [1]" / "*"):
        assert ope.read_log(source).to_pandas().day.tolist() == [1] * 4 + [2] * 4
    (empty / "b.csv").symlink_to("gone.csv")
    with pytest.raises(ope.InputError, match=r"b\.csv isn't an ordinary file"):
        ope.read_log(empty)


def test_a_warehouses_types_are_read(tmp_path):
    noon = datetime(2024, 3, 1, 12, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    table = pa.table(ROWS | {"time": pa.array([noon] * 4, pa.timestamp("us", "+05:30"))})
    table = table.append_column("paid", pa.array([Decimal("2.5")] * 4, pa.decimal256(76, 38)))
    table = table.append_column("payload", pa.array(["{}"] * 4, pa.json_()))
    table = table.append_column("who", pa.array([{"age": 3, "home": {"city": "x"}}] * 4))
    pq.write_table(table, tmp_path / "log")
    for source in (tmp_path / "log", table, table.to_reader()):
        row = ope.read_log(source).to_pandas().iloc[0]
        assert row.time == noon.astimezone(UTC)
        assert (row.paid, row.payload, row["who.age"], row["who.home.city"]) == (2.5, "{}", 3, "x")
    assert ope.read_log(pd.DataFrame(ROWS).assign(time=noon)).to_pandas().time[0] == noon


@pytest.mark.parametrize("big", [2**63, 2**64, 10**40])
def test_huge_ids_keep_every_digit(big, tmp_path):
    rows = FRAME.to_dicts()
    lines = [json.dumps(r | {"action": big + (r["action"] == "b"), "new": big}) for r in rows]
    file = put(tmp_path / "log.jsonl", "\n".join(lines).encode())
    assert ope.read_log(file).actions == [big, big + 1]
    assert ips(file, "new") == 1


@pytest.mark.parametrize("kind", ["category", pd.SparseDtype(float, 0.2)])
def test_probabilities_may_be_in_any_kind_of_pandas_column(kind):
    rows = pd.DataFrame(ROWS).astype({"new_p": kind, "propensity": kind})
    assert ips(rows) == pytest.approx(0.9)


def test_a_source_gives_the_rows_that_it_had_when_it_was_read(tmp_path):
    for rows in (pd.DataFrame(ROWS), {name: np.array(column) for name, column in ROWS.items()}):
        log = ope.read_log(rows)
        rows["new_p"] *= 0
        assert log.to_pandas()["new_p"].to_list() == ROWS["new_p"]
    put(tmp_path / "a.csv", CSV)
    log = ope.read_log(tmp_path)
    put(tmp_path / "b.csv", CSV)
    assert log.to_pandas().to_dict("list") == ROWS


def test_open_bandit_pipelines_continuous_actions():
    feedback = {"n_rounds": 3, "action": np.array([0.5, 1.25, 2]), "position": None}
    log = ope.read_log(feedback | {"reward": np.ones(3), "pscore": np.array([1.5, 0.2, 0.3])})
    assert log.labels == ()


def test_open_bandit_pipelines_slates():
    steps = np.array([[0.5, 0.4], [0.2, 0.625], [0.3, 2 / 7]])
    feedback = {"n_rounds": 3, "n_unique_action": 3, "slate_id": np.repeat([0, 1, 2], 2)}
    feedback |= {"action": np.array([0, 1, 1, 0, 2, 1]), "position": np.tile([0, 1], 3)}
    feedback |= {"pscore": steps.prod(1).repeat(2), "pscore_cascade": steps.cumprod(1).ravel()}
    feedback |= {"reward": np.array([1, 0, 0, 1, 1, 1]), "context": np.array([[7], [8], [9]])}
    log = ope.read_log(feedback | {"pscore_item_position": None, "action_context": np.eye(3)})
    rows = log.to_pandas()
    assert rows.propensity.tolist() == pytest.approx(steps.ravel())
    assert rows.context_0.tolist() == [7, 7, 8, 8, 9, 9]
    assert log.schema.name(log.schema.unit) == "slate_id"


def test_open_bandit_pipelines_several_loggers():
    own, average = np.array([[0.2, 0.8], [0.6, 0.4]]), np.array([[0.4, 0.6]] * 2)
    feedback = {"n_actions": 2, "action": np.array([0, 1]), "reward": np.array([1, 0])}
    feedback |= {"pscore_avg": np.array([0.4, 0.6]), "pi_b_avg": average[..., None]}
    both = feedback | {"pscore": np.array([0.2, 0.4]), "pi_b": own[..., None]}
    assert ips(both | {"stratum_idx": np.array([0, 1])}, ope.Uniform()) == pytest.approx(1.25)
    for source, options in [(feedback, {}), (both, {"propensity": "pscore_avg"})]:
        assert ips(source, ope.Uniform(), **options) == pytest.approx(0.625)
        assert (ope.read_log(source, **options).logger == average).all()
