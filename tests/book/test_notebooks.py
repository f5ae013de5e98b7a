"""What nbval cannot see: that each .ipynb is its .py, fully run, and that nbval itself bites."""

import re
import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
import pytest
from standalone import standalone

import ope
from ope import estimators

ROOT = Path(__file__).parents[2]
NOTEBOOKS = ROOT / "notebooks"
CHAPTERS = sorted({p.stem for end in ("py", "ipynb") for p in NOTEBOOKS.glob(f"[!_]*.{end}")})
MACHINE_PATH = re.compile(r"(?<![\w.<])/(home|Users|root|tmp|var|work|opt|usr)/|\b[A-Z]:\\\w")

each_chapter = pytest.mark.parametrize("name", CHAPTERS)


def stored(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def download(name):
    return nbformat.reads(standalone(NOTEBOOKS / f"{name}.ipynb"), as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def tags(cell):
    return cell.metadata.get("tags", [])


def test_the_contents_list_every_chapter():
    listed = re.findall(r"file: notebooks/(\w+)", (ROOT / "_toc.yml").read_text("utf-8"))
    assert sorted(listed) == CHAPTERS


@each_chapter
def test_the_pair_is_in_step(name):
    source, executed = (
        [(cell.cell_type, cell.source, tags(cell)) for cell in notebook.cells]
        for notebook in (jupytext.read(NOTEBOOKS / f"{name}.py", fmt="py:percent"), stored(name))
    )
    assert source == executed, f"run: python make.py refresh {name}"


@each_chapter
def test_every_cell_ran_once_in_order(name):
    counts = [cell.execution_count for cell in code_cells(stored(name))]
    assert counts == list(range(1, len(counts) + 1))


@each_chapter
def test_outputs_are_clean_and_whole(name):
    for cell in code_cells(stored(name)):
        for output in cell.outputs:
            data = output.get("data", {})
            text = output.get("text", "") + data.get("text/plain", "")
            assert output.output_type != "error", cell.source
            assert output.get("name") != "stderr", text
            assert not MACHINE_PATH.search(text), text
            assert not re.search(r"\s\.\.\.\s", text), f"a value may hide behind '...':\n{text}"
            if "image/png" in data:
                assert output.metadata["image/png"]["alt"], "draw it with show.figure"


@each_chapter
def test_few_cells_escape_the_check(name):
    cells = code_cells(stored(name))
    marks = [" ".join([*tags(cell), cell.source]).lower().replace("_", "-") for cell in cells]
    assert not any("nbval-skip" in mark for mark in marks)
    assert sum("nbval-ignore-output" in mark for mark in marks) <= len(cells) / 4


@each_chapter
def test_parameters_come_first(name):
    cells = code_cells(stored(name))
    assert [i for i, cell in enumerate(cells) if "parameters" in tags(cell)] == [0]


@each_chapter
def test_the_download_needs_no_myst(name):
    notebook = download(name)
    nbformat.validate(notebook)
    outputs = [output.get("data", {}) for cell in code_cells(notebook) for output in cell.outputs]
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    prose += [data["text/markdown"] for data in outputs if "text/markdown" in data]
    myst = r"(?m)^:::.*|^```\{.*|\{[a-z:]+\}`.*|!\[[^]]*\]\((?!data:).*"
    assert re.findall(myst, "\n".join(prose)) == []
    assert str(prose).count("<summary>") == str(stored(name).cells).count("{dropdown}")


def test_the_download_spells_out_its_citations():
    text = " ".join(cell.source for cell in download("dataset").cells)
    assert "Open Bandit Dataset (Saito et al., 2020)" in text
    assert "- Li et al. (2010). A Contextual-Bandit Approach" in text


def test_nbval_runs_a_chapter_alone_in_a_folder(tmp_path):
    """In a copy of the project's settings, with a chapter that looks around."""
    for name in ("conftest.py", "pyproject.toml", "book/references.bib", "book/_ext/standalone.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/beside.txt").touch()
    cell = nbformat.v4.new_code_cell("import os\nassert os.listdir() == ['probe.ipynb']")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "notebooks/probe.ipynb")
    command = [sys.executable, "-m", "pytest", "notebooks"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert " 1 passed" in result.stdout, result.stdout


def test_every_table_and_figure_of_the_paper_is_there():
    part = ["dataset", "policies", "estimators", "cpi", "scorecard"]
    text = " ".join(str(stored(name).cells) for name in part)
    found = set(re.findall(r"(?:\*\*|<b>)((?:Table|Figure) \d+)[ab]?\.", text))
    assert found == {f"Table {n}" for n in range(1, 12)} | {f"Figure {n}" for n in range(1, 7)}


def test_one_changed_digit_fails_nbval(tmp_path):
    """The canary: in a real chapter, with the project's own pytest settings."""
    notebook = download("dataset")
    cell = next(cell for cell in code_cells(notebook) if "Table 1." in str(cell.outputs))
    del notebook.cells[notebook.cells.index(cell) + 1 :]
    data = cell.outputs[0].data
    for kind in ("text/plain", "text/html"):
        assert "0.0069" in data[kind]
        data[kind] = data[kind].replace("0.0069", "0.0068", 1)
    nbformat.write(notebook, tmp_path / "canary.ipynb")

    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "canary.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert f"1 failed, {len(code_cells(notebook)) - 1} passed" in result.stdout, result.stdout
    assert "0.0068" in result.stdout


def test_the_examples_in_the_contributing_guide_run(monkeypatch, capsys):
    guide = (ROOT / "book" / "contributing.md").read_text("utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(example, names)
    assert "**46 clicks**" in capsys.readouterr().out

    monkeypatch.setitem(estimators.PLAIN, "root_dr", names["root_dr"])
    monkeypatch.setattr(estimators, "NAMES", (*estimators.NAMES, "root_dr"))
    log = ope.Simulator().log(500)
    assert 0 < ope.evaluate(log, ope.Uniform(), estimators="root_dr")["value"].item() < 1
