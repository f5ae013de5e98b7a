"""Build and check the project. Needs only Python 3.11+: it sets up .venv when it has to."""

import argparse
import ast
import html
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
NOTEBOOKS = ROOT / "notebooks"
VENV = ROOT / ".venv"
PATHS = {"data_dir", "file", "events_file"}  # the parameters that name something on disk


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


def rerun(arguments: list[str]) -> None:
    """build the book with other settings, as in: rerun campaign=men logger=bts"""
    import papermill
    import yaml

    parser = argparse.ArgumentParser(
        prog="make.py rerun",
        description="Run every chapter that has one of the settings (or only those named), "
        "and build a copy of the book with their new outputs.",
    )
    parser.add_argument("words", nargs="+", metavar="[CHAPTER] NAME=VALUE")
    parser.add_argument("--out", type=Path, help="the site's folder; by default in _build/rerun")
    options = parser.parse_intermixed_args(arguments)
    settings = dict(word.split("=", 1) for word in options.words if "=" in word)
    names = [word for word in options.words if "=" not in word]
    plan = plan_rerun(names, settings)
    label = re.sub(r"[^\w.=]+", "-", "-".join(options.words))[-100:]
    site = options.out or ROOT / "_build" / "rerun" / label
    if options.out and site.exists() and (site.is_file() or any(site.iterdir())):
        sys.exit(f"{site} is in use. Give --out a new or empty folder.")

    with tempfile.TemporaryDirectory() as folder:
        copy = stage(Path(folder))
        for name, parameters in plan.items():
            print(f"Running {name}", flush=True)
            chapter = copy / "notebooks" / f"{name}.ipynb"
            try:
                papermill.execute_notebook(
                    chapter, chapter, parameters, cwd=chapter.parent, progress_bar=False
                )
            except papermill.PapermillExecutionError as error:
                sys.exit(f"{name} stopped with {error.ename}: {error.evalue}")
        config = yaml.safe_load((copy / "_config.yml").read_text("utf-8"))
        sphinx = config["sphinx"]["config"]
        sphinx["html_theme_options"]["announcement"] = announcement(list(plan), settings)
        (copy / "_config.yml").write_text(yaml.safe_dump(config), "utf-8")
        build(copy, quiet=True)
        shutil.copytree(copy / "_build" / "html", site, dirs_exist_ok=True)
    print((site.resolve() / "notebooks" / f"{next(iter(plan))}.html").as_uri())


def plan_rerun(names: list[str], settings: dict[str, str]) -> dict[str, dict[str, Any]]:
    """The chapters to run and the parameters of each. A setting that none has is an error."""
    import papermill

    chapters = [Path(page).name for page in pages() if "/" in page]
    declared = {
        name: papermill.inspect_notebook(NOTEBOOKS / f"{name}.ipynb")
        for name in choose(names or chapters, chapters)
    }
    known = sorted({parameter for parameters in declared.values() for parameter in parameters})
    if unknown := [parameter for parameter in settings if parameter not in known]:
        sys.exit(f"No parameter named {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    plan = {
        name: {
            parameter: read_value(parameter, text, parameters[parameter]["default"])
            for parameter, text in settings.items()
            if parameter in parameters
        }
        for name, parameters in declared.items()
    }
    return {name: parameters for name, parameters in plan.items() if parameters or names}


def read_value(parameter: str, text: str, default: str) -> Any:
    """A setting as the kind of thing that its default is, so that a column named 007 stays so."""
    if parameter in PATHS:
        if not (path := Path(text).expanduser()).exists():
            sys.exit(f"{parameter}={text} doesn't exist.")
        return str(path.resolve())  # chapters run in another folder
    if isinstance(ast.literal_eval(default), str | None):
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        sys.exit(f"{parameter} takes a value like {default}, not {text!r}.")


def announcement(names: list[str], settings: dict[str, str]) -> str:
    """The banner of a rerun book, which tells the new chapters from the stored ones."""
    given = ", ".join(f"{parameter} = {text}" for parameter, text in settings.items())
    return html.escape(
        f"Rerun with {given or 'the same settings'}, as far as each takes them: "
        f"{', '.join(names)}. Other pages are as published."
    )


def preview(names: list[str]) -> None:
    """build only the named pages, into _build/preview, with the others left blank"""
    paths = {Path(page).name: page for page in pages()}
    names = choose(names or ["index"], list(paths))
    copy = ROOT / "_build" / "preview" / names[0]
    shutil.rmtree(copy, ignore_errors=True)
    stage(copy)
    for name, page in paths.items():
        file = copy / (f"{page}.ipynb" if "/" in page else f"book/{page}.md")
        if name not in {*names, "glossary", "references"} or not file.exists():
            file.write_text(blank_page(name, notebook="/" in page), "utf-8")
    build(copy, quiet=True)
    for name in names:
        print((copy / "_build" / "html" / f"{paths[name]}.html").as_uri())


def pages() -> list[str]:
    """The table of contents: 'index', 'notebooks/dataset' and so on."""
    return re.findall(r"(?:file|root): (\S+)", (ROOT / "_toc.yml").read_text("utf-8"))


def stage(folder: Path) -> Path:
    """Copy the project into a folder, for a build that leaves the checkout as it is."""
    sys.path.append(str(ROOT / "book" / "_ext"))
    from bundle import project_files

    for path in project_files(ROOT):
        copy = folder / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return folder


def blank_page(title: str, *, notebook: bool) -> str:
    from nbformat import v4

    cells = [v4.new_markdown_cell(f"# {title}"), v4.new_code_cell()]
    return v4.writes(v4.new_notebook(cells=cells)) if notebook else f"# {title}\n"


def choose(names: list[str], choices: list[str]) -> list[str]:
    """Accept names or paths, and refuse any that is not a choice."""
    stems = [Path(name).stem for name in names]
    if unknown := [stem for stem in stems if stem not in choices]:
        sys.exit(f"No page named {', '.join(unknown)}. Choose from: {', '.join(choices)}.")
    return stems


def build(root: Path, *options: str, quiet: bool = False) -> None:
    program = "from jupyter_book.cli.main import main; main()"
    python("-c", program, "build", root / "book", *options, quiet=quiet)


def run(module: str, *options: str) -> None:
    python("-m", module, *options)


def python(*arguments: str | Path, quiet: bool = False) -> None:
    """Run Python in the checkout. If `quiet`, only its warnings and errors are shown."""
    output = subprocess.DEVNULL if quiet else None
    if status := subprocess.call([sys.executable, *arguments], cwd=ROOT, stdout=output):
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
    sys.exit(subprocess.call([executable, ROOT / "make.py", *sys.argv[1:]]))


def main() -> None:
    tasks = {task.__name__: task for task in (book, rerun, test, lint, refresh, preview)}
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
