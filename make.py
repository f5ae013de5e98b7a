"""Build and check the project. Needs only Python 3.11+: it sets up .venv when it has to."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent
NOTEBOOKS = ROOT / "notebooks"
VENV = ROOT / ".venv"


def book(options: list[str]) -> None:
    """build the book into _build/html; any warning is an error"""
    build(ROOT, "--all", "--warningiserror", "--keep-going", *options)


def test(options: list[str]) -> None:
    """run the tests and check every chapter's outputs; options go to pytest"""
    run("pytest", "--numprocesses=2", *options)


def lint(options: list[str]) -> None:
    """check style, types and the direction of imports"""
    run("ruff", "check", *options)
    run("ruff", "format", "--check", *options)
    run("mypy")
    python("-c", "from importlinter.cli import lint_imports_command as main; main()")


def refresh(names: list[str]) -> None:
    """run the named chapters (default: all) from their .py and store the .ipynb"""
    import jupytext
    import nbclient
    import nbformat

    chapters = sorted(path.stem for path in NOTEBOOKS.glob("[!_]*.py"))
    for name in choose(names or chapters, chapters):
        print(f"Running {name}", flush=True)
        notebook = jupytext.read(NOTEBOOKS / f"{name}.py", fmt="py:percent")
        client = nbclient.NotebookClient(
            notebook, kernel_name="python3", record_timing=False, coalesce_streams=True
        )
        try:
            client.execute(cwd=NOTEBOOKS)
        except nbclient.exceptions.CellExecutionError as error:
            sys.exit(f"{error}\n{name}.ipynb is unchanged.")
        # Keep nothing that depends on the machine or the moment, so that diffs show results.
        notebook.metadata = {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python", "pygments_lexer": "ipython3"},
        }
        for number, cell in enumerate(notebook.cells):
            cell.id = f"cell-{number}"
            cell.metadata = {"tags": cell.metadata.tags} if "tags" in cell.metadata else {}
        nbformat.write(nbformat.from_dict(notebook), NOTEBOOKS / f"{name}.ipynb")


def preview(names: list[str]) -> None:
    """build only the named pages, into _build/preview, with the others left blank"""
    toc = (ROOT / "_toc.yml").read_text("utf-8")
    pages = {Path(page).name: page for page in re.findall(r"(?:file|root): (\S+)", toc)}
    names = choose(names or ["index"], list(pages))
    copy = ROOT / "_build" / "preview" / names[0]
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(ROOT / "book", copy / "book", ignore=shutil.ignore_patterns("notebooks"))
    (copy / "notebooks").mkdir()
    for file in ("_config.yml", "_toc.yml"):
        shutil.copy(ROOT / file, copy)
    for name, page in pages.items():
        file = f"{page}.ipynb" if "/" in page else f"book/{page}.md"
        if name in {*names, "glossary", "references"} and (ROOT / file).exists():
            shutil.copy(ROOT / file, copy / file)
        else:
            (copy / file).write_text(blank_page(name, notebook="/" in page), "utf-8")
    build(copy, "--quiet")
    for name in names:
        print((copy / "_build" / "html" / f"{pages[name]}.html").as_uri())


def blank_page(title: str, *, notebook: bool) -> str:
    from nbformat import v4

    cells = [v4.new_markdown_cell(f"# {title}")]
    return v4.writes(v4.new_notebook(cells=cells)) if notebook else f"# {title}\n"


def choose(names: list[str], choices: list[str]) -> list[str]:
    """Accept names or paths, and refuse any that is not a choice."""
    stems = [Path(name).stem for name in names]
    if unknown := [stem for stem in stems if stem not in choices]:
        sys.exit(f"No page named {', '.join(unknown)}. Choose from: {', '.join(choices)}.")
    return stems


def build(root: Path, *options: str) -> None:
    python("-c", "from jupyter_book.cli.main import main; main()", "build", root / "book", *options)


def run(module: str, *options: str) -> None:
    python("-m", module, *options)


def python(*arguments: str | Path, executable: str | Path = sys.executable) -> None:
    if status := subprocess.call([executable, *arguments], cwd=ROOT):
        sys.exit(status)


def is_ready() -> bool:
    """Does this interpreter have the package and everything that pyproject.toml lists?"""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [
        [project["name"]],
        project["dependencies"],
        *project["optional-dependencies"].values(),
    ]
    names = [re.split(r"[^\w.-]", requirement)[0] for group in groups for requirement in group]
    return all(any(metadata.distributions(name=name)) for name in names)


def enter_environment() -> None:
    """Carry on here if this environment will do; if not, in .venv. Install nowhere else."""
    if is_ready():
        return
    if Path(sys.prefix).resolve() == VENV.resolve():
        run("pip", "install", "--quiet", "--editable", ".[book,dask,dev]")
        if not is_ready():
            sys.exit(f"{VENV} is incomplete. Delete it and try again.")
    executable = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (executable.exists() and any(executable.parent.glob("pip*"))):
        print(f"Setting up {VENV}. This takes a few minutes, once.", flush=True)
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    python(ROOT / "make.py", *sys.argv[1:], executable=executable)
    sys.exit()


def main() -> None:
    tasks = {task.__name__: task for task in (book, test, lint, refresh, preview)}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"  {name:9}{task.__doc__}" for name, task in tasks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    chosen = parser.parse_args()
    enter_environment()
    # Use this checkout's code and this environment's programs, whatever else is installed.
    for variable, first in (("PYTHONPATH", ROOT), ("PATH", Path(sys.executable).parent)):
        os.environ[variable] = os.pathsep.join(filter(None, [str(first), os.getenv(variable)]))
    # The arrays are small, so extra threads only get in each other's way.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    tasks[chosen.task](chosen.arguments)


if __name__ == "__main__":
    main()
