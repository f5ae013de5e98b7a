"""Timing whole processes. This stays light: on Linux a child's peak memory starts at ours."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("OPE_BENCHMARK_DATA") or Path(tempfile.gettempdir(), "ope-benchmark"))
OPE = [sys.executable, "-m", "ope"]


def log(shape: str, rows: int) -> Path:
    """A generated CSV file (see logs.py), kept for the next run."""
    return _generated("logs.py", DATA / f"{shape}_{rows}.csv")


def table(shape: str, rows: int, kind: str = "parquet") -> Path:
    """A generated table (see warehouse.py), kept likewise."""
    return _generated("warehouse.py", DATA / f"{shape}_{rows}.{kind}")


def _generated(script: str, path: Path) -> Path:
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, HERE / script, path], check=True)
    return path


def run(*command: object, repeats: int = 1) -> dict[str, Any]:
    """The seconds, peak memory and printed JSON of the median of some runs."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            child = subprocess.Popen([str(word) for word in command], stdout=output, stderr=errors)
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            output.seek(0)
            errors.seek(0)
            text = output.read()
            if status and not text.startswith(("{", "[")):  # a verdict may set the status
                raise SystemExit(f"{command} failed:\n{errors.read()}")
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        printed = json.loads(text) if text.startswith(("{", "[")) else {}
        runs.append({"seconds": round(seconds, 2), "peak_mb": round(megabytes), "printed": printed})
    return sorted(runs, key=lambda found: found["seconds"])[repeats // 2]


def save(name: str, rows: list[dict[str, Any]]) -> None:
    """Write results/NAME.csv, and show it."""
    path = HERE / "results" / f"{name}.csv"
    with path.open("w", newline="") as file:
        columns = [column for column in rows[0] if column != "printed"]
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(path.read_text())
