"""`python make.py rerun`: the book for other settings, and what it refuses."""

import os
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import papermill
import pytest
from bs4 import BeautifulSoup
from example_files import write_examples
from standalone import standalone

from ope import obd

MAKE = Path(__file__).parents[2] / "make.py"
make = runpy.run_path(str(MAKE))


def rerun(*words, folder):
    command = [sys.executable, MAKE, "rerun", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def text_of(page):
    return " ".join(BeautifulSoup(page.read_text("utf-8"), "html.parser").get_text().split())


def test_a_rerun_on_a_folder_rewrites_the_prose(tmp_path):
    """The folder has the full release's layout, and the first 8,000 rows of each small log."""
    with zipfile.ZipFile(obd.fetch()) as wheel:
        for name in wheel.namelist():
            if name.startswith("obp/dataset/obd/") and name.endswith(".csv"):
                file = tmp_path / "release" / name.removeprefix("obp/dataset/obd/")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(b"".join(wheel.read(name).splitlines(keepends=True)[:8001]))
    settings = ["campaign=men", "logger=bts", "data_dir=release", "resamples=50"]
    done = rerun("dataset", "cpi", *settings, "--out", "site", folder=tmp_path)
    assert done.returncode == 0, done.stderr

    dataset, cpi = (
        text_of(tmp_path / f"site/notebooks/{name}.html") for name in ("dataset", "cpi")
    )
    assert "Rerun with campaign = men, logger = bts" in dataset
    assert "After Table 1." in dataset
    assert "distinct timestamps in 8,000 rows" in dataset
    assert "After Figure 4. The chosen share α, bts/men." in cpi
    assert "Our decision is the paper" not in cpi
    assert "random/" not in cpi


def with_papermill(chapter, folder, **parameters):
    """Run a chapter's download as a reader would, and return all that it shows."""
    notebook = folder / f"{chapter}.ipynb"
    notebook.write_text(standalone(MAKE.parent / "notebooks" / notebook.name), "utf-8")
    papermill.execute_notebook(notebook, notebook, parameters, cwd=folder, progress_bar=False)
    return str([cell.get("outputs") for cell in nbformat.read(notebook, as_version=4).cells])


def test_papermill_alone_refuses_an_unknown_parameter(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match=r"Unknown parameter 'campain'\. "):
        with_papermill("dataset", tmp_path, logger="bts", campain="men")


def test_your_own_log_analyses_the_readers_file(tmp_path):
    write_examples(tmp_path)
    columns = {"action": "item", "reward": "click", "propensity": "p", "candidate": "new_action"}
    cost = {"guardrail": "revenue", "guardrail_cap": 2000, "rise": 0.03}
    shown = with_papermill("own_log", tmp_path, file="shop.csv", **columns, **cost)
    assert "not rise by over 3%" in shown and "revenue:rise=0.03" in shown
    assert "That gives 6,000 decisions, with a mean reward of 0.1298" in shown
    assert "$ ope certify shop.csv" in shown


def test_a_setting_goes_to_each_chapter_that_has_it():
    plan = make["plan_rerun"]([], {"campaign": "007", "cap": "10"})
    assert plan["cpi"] == {"campaign": "007", "cap": 10}
    assert plan["dataset"] == {"campaign": "007"}
    assert "scorecard" not in plan


def test_every_chapter_on_the_real_logs_takes_the_full_release():
    sources = {
        path.stem: path.read_text("utf-8") for path in MAKE.parent.glob("notebooks/[!_]*.py")
    }
    loading = {name for name, text in sources.items() if re.search(r"(?m)^[^#\n]*load_obd\(", text)}
    assert set(make["plan_rerun"]([], {"data_dir": os.curdir})) == loading - {"scorecard"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["campain=men"], "No parameter named campain. Choose from: .*campaign"),
        (["scorecard", "campaign=men"], "No parameter named campaign. Choose from: fits"),
        (["men"], "No page named men"),
        (["cap=ten"], "cap takes a value like 5, not 'ten'"),
        (["data_dir=nowhere"], "data_dir=nowhere doesn't exist"),
        (["cap=1", "--out", str(MAKE.parent)], "is in use"),
        (["dataset", "campaign=woman"], "(?s)dataset stopped with InputError.*'women'"),
    ],
)
def test_a_mistake_is_an_error(words, message):
    with pytest.raises(SystemExit, match=message):
        make["rerun"](words)
