"""Reports: a notebook run by papermill, then saved as one page that needs no network."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from ope.data.progress import track
from ope.errors import InputError
from ope.report.notebook import execute, started_kernel
from ope.settings import files
from ope.settings.wording import in_options


def write_report(
    log: str | Path | list[str] | None = None, *, out: str | Path, **settings: Any
) -> dict[str, Any]:
    """Write a report and its executed notebook, and return the certificate's fields.

    `log` is a path, and the settings are the options of `ope report`, such as `candidate="new_p"`.

    >>> write_report(campaign="women", out="women.pdf")
    Traceback (most recent call last):
    ope.errors.InputError: out= must name a .html file, not 'women.pdf'.
    """
    settings = _as_data({"log": log} | settings)
    _check(Path(out), settings, named=True)
    with started_kernel() as kernel:
        return dict(_run(kernel, Path(out), settings)["certificate"])


def write_reports(
    folder: Path, runs: Mapping[str, dict[str, Any] | InputError]
) -> list[dict[str, Any]]:
    """Write each run's report and an index. A run that fails is listed there with its error."""
    index, results, used = folder / "index.html", [], {"index"}
    files.check_output(index, ".html", {}, named=False)
    with started_kernel() as kernel:  # one for all, since starting it is most of a report's time
        for name, settings in track(runs.items(), "Reports"):
            stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "report"
            while stem.casefold() in used:
                stem += "_"
            used.add(stem.casefold())
            try:
                if isinstance(settings, InputError):
                    raise settings
                _check(folder / f"{stem}.html", settings, named=False)
                found = _run(kernel, folder / f"{stem}.html", settings)
                page = {"name": name, "page": f"{stem}.html", "headline": found["headline"]}
                results.append(page | found["certificate"])
            except Exception as error:
                results.append({"name": name, "error": error})
    text = _render("index.html", title="Reports compared", results=results, explain=in_options)
    files.write({index: text})
    return results


def _as_data(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given, as the text and numbers that a notebook can be run with."""
    for name, value in settings.items():
        values = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(each, str | PathLike | Real | None) for each in values):
            continue
        if name == "log":
            raise InputError("A report is made from a file: save the log, and give its path.")
        raise InputError(
            f"{name}= must be text or numbers, so that the report can be run again. Save a "
            'policy as columns, policy.predict(log).add_prefix("p_"), and name them "p_*".'
        )
    return {name: value for name, value in files.plain(settings).items() if value is not None}


def _check(out: Path, settings: Mapping[str, Any], *, named: bool) -> None:
    files.check_output(out, ".html", settings, named=named)
    files.check_output(out.with_suffix(".ipynb"), ".ipynb", settings, named=False)


def _run(kernel: Any, out: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    import nbformat
    from markdown_it import MarkdownIt

    notebook = execute(kernel, settings)
    result = dict(notebook.cells[-1].outputs[-1].data["application/json"])
    markdown = MarkdownIt().render
    page = _render("report.html", cells=notebook.cells, markdown=markdown, **result)
    files.write({out.with_suffix(".ipynb"): nbformat.writes(notebook), out: page})
    return result


def _render(page: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader

    pages = Environment(loader=PackageLoader("ope", "report"), autoescape=True)
    return pages.get_template(page).render(mark=files.MARK, **values)
