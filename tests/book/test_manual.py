"""Every command and snippet of the manual runs, a page at a time, beside the example files.

`python` blocks share a namespace, and `>>>` makes one a doctest. In a `console` block, the lines
under a `$` must match its output, with `...` as a wildcard. A block after `<!-- file: NAME -->` is
saved under that name. Setup commands, and blocks after `<!-- needs: WHAT -->`, are only checked.
"""

import doctest
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from example_files import write_examples

from ope.cli import main

ROOT = Path(__file__).parents[2]
MANUAL = re.findall(r"(?m)(?:file|root): (\w+)$", (ROOT / "_toc.yml").read_text("utf-8"))
PAGES = ["README.md", *(f"book/{name}.md" for name in MANUAL)]
BLOCK = re.compile(r"(?:<!-- (\w+): (.+) -->\s*)?^```(\w+)\n((?s:.*?))^```$", re.MULTILINE)
SETUP = (
    r"git|cd|unzip|source|\.|export|(python3? -m |uv )?(pip|venv)|conda|(micro)?mamba|dask|pytest"
)
SETUP += r"|jupyter(-book)?|papermill|python3? (make\.py|benchmarks/\S+)"
SHELLS = ("console", "bash", "sh", "shell")
LOOSE = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def commands(language, body):
    """Each command of a shell block, and the output shown under it."""
    body = body.replace("\\\n", " ")
    if language == "console":
        return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", body)[1:]]
    return [(line, "") for line in body.splitlines() if line.strip() and line[0] != "#"]


def check_only(command):
    """Whatever a command names must exist: options, tasks, extras and files."""
    words = shlex.split(command, comments=True)
    if words[0] == "ope":
        main.commands[words[1]].make_context("ope", words[2:])
    if "make.py" in words:
        task = words[words.index("make.py") + 1]
        assert f"\ndef {task}(" in (ROOT / "make.py").read_text("utf-8"), command
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extras in re.findall(r"\[([\w,]+)\]", command):
        assert set(extras.split(",")) <= set(project["optional-dependencies"]), command
    for path in re.findall(r"\b(?:benchmarks|notebooks|tests|book)/[\w./]*|\w+\.yml", command):
        assert (ROOT / path).exists() or Path(path).exists(), command


def run(command, shown):
    if command.startswith("ope ") and not re.search(r"[|&>;$]", command):
        result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], prog_name="ope")
        status, output = result.exit_code, result.output
    else:
        python = shlex.quote(sys.executable)
        script = f'python() {{ {python} "$@"; }}; ope() {{ python -m ope "$@"; }}; {command}'
        done = subprocess.run(["bash", "-c", script], capture_output=True, encoding="utf-8")
        status, output = done.returncode, done.stdout + done.stderr
    allowed = [2] if shown.startswith("Error:") else [0, 1] if "ope certify" in command else [0]
    assert status in allowed, f"$ {command}\n{output}"
    matches = doctest.OutputChecker().check_output(shown, output, LOOSE)
    assert matches or not shown.strip(), f"$ {command}\n{output}"


def run_shell(steps, mark):
    for command, shown in steps:
        if mark == "needs" or re.match(rf"({SETUP})(\s|$)", command):
            check_only(command)
        else:
            run(command, shown)


def run_page(text):
    """Run a page's blocks in the current folder."""
    names = {"__name__": "__main__"}
    for mark, value, language, body in BLOCK.findall(text):
        if mark == "file":
            Path(value).write_text(body, "utf-8")
        elif language in SHELLS:
            run_shell(commands(language, body), mark)
        elif language in ("python", "pycon") and body.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(body, names, "the manual", None, 0)
            runner = doctest.DocTestRunner(optionflags=LOOSE)
            assert mark == "needs" or not runner.run(test, clear_globs=False).failed, body
            names = test.globs
        elif language == "python":
            code = compile(body, "the manual", "exec")
            if mark != "needs":
                exec(code, names)


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path)


def test_the_contents_list_every_page():
    assert sorted(MANUAL) == sorted(path.stem for path in ROOT.glob("book/*.md"))


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page):
    run_page((ROOT / page).read_text("utf-8"))


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ ope certify log.csv --candidate new_p\nNot certified...",
        "bash\nope certify log.csv --candidate nobody",
        "bash\npython make.py bok",
        "bash\npip install '.[spark]'",
        "pycon\n>>> 1 + 1\n3",
        "python\nassert False",
    ],
)
def test_a_wrong_page_fails(block):
    with pytest.raises(AssertionError):
        run_page(f"```{block}\n```\n")


def test_the_manual_names_every_option():
    text = (ROOT / "book/command.md").read_text("utf-8")
    options = {p.opts[0] for command in main.commands.values() for p in command.params} - {"log"}
    assert options <= set(re.findall(r"--[a-z-]+", text))


@pytest.mark.parametrize("name", main.commands)
def test_the_examples_in_the_help_run(name):
    for example in re.findall(r"(?m)^ +(ope .*)", main.commands[name].help.replace("\\\n", " ")):
        command = example.partition("&&")[0]
        check_only(command.replace("runs.yml", "runs")) if name == "report" else run(command, "")
