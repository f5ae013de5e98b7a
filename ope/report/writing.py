"""Writing one report, or many and their index."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ope.data.progress import track
from ope.errors import InputError
from ope.report import notebook
from ope.report.pages import render
from ope.settings import files, names
from ope.settings.spelling import in_options

INDEX = "index.html"


@dataclass(frozen=True)
class Written:
    """A report that was written."""

    page: str  # its file's name
    certificate: dict[str, Any]
    lines: list[str]  # for the terminal
    brief: dict[str, Any]  # its first screen, which the index repeats
    title: str
    size: str


def write_page(out: Path, settings: Mapping[str, Any], *, named: bool) -> Written:
    """Write one report. A page that the user hasn't `named` replaces only an earlier report."""
    from ope.report.kernel import started_kernel

    _check(out, settings, named=named)
    with started_kernel() as kernel:
        return _write(kernel, out, settings, index=None)


def write_pages(
    folder: Path, runs: Mapping[str, dict[str, Any] | InputError]
) -> dict[str, Written | Exception]:
    """Write each run's report, and an index. A run that fails is listed there with its error."""
    from ope.report.kernel import started_kernel

    files.check_output(folder / INDEX, ".html", {}, named=False)
    results: dict[str, Written | Exception] = {}
    failures = {}
    with started_kernel() as kernel:  # one for all, since starting it is most of a report's time
        for name, page in track(_page_names(runs).items(), "Reports"):
            settings = runs[name]
            if isinstance(settings, InputError):
                results[name], failures[name] = settings, _reason(settings, {})
                continue
            try:
                _check(folder / page, settings, named=False)
                results[name] = _write(kernel, folder / page, settings, index=INDEX)
            except Exception as error:
                results[name], failures[name] = error, _reason(error, settings)
    written = {name: result for name, result in results.items() if name not in failures}
    index = render(INDEX, title="Reports compared", written=written, failures=failures)
    files.write({folder / INDEX: index})
    return results


def _page_names(reports: Iterable[str]) -> dict[str, str]:
    """A file name for each report. No two are alike, even where case makes no difference."""
    pages, used = {}, {INDEX}
    for name in reports:
        stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "report"
        while f"{stem}.html".casefold() in used:
            stem += "_"
        pages[name] = f"{stem}.html"
        used.add(pages[name].casefold())
    return pages


def _reason(error: Exception, settings: Mapping[str, Any]) -> str:
    """Why a run failed, for a page that others will read."""
    if not isinstance(error, InputError):
        return "ope failed unexpectedly. The command's own output has the details."
    return names.without_folders(in_options(error.message), settings)


def _check(out: Path, settings: Mapping[str, Any], *, named: bool) -> None:
    files.check_output(out, ".html", settings, named=named)
    files.check_output(out.with_suffix(".ipynb"), ".ipynb", settings, named=False)


def _write(kernel: Any, out: Path, settings: Mapping[str, Any], index: str | None) -> Written:
    import nbformat

    executed = notebook.execute(kernel, settings)
    found = kernel.fetch("sections.result(analysis)")
    notebook.make_shareable(executed, settings, out.parent)
    page = render("report.html", cells=executed.cells, index=index, title=found["title"])
    files.write({out.with_suffix(".ipynb"): nbformat.writes(executed), out: page})
    return Written(out.name, **found)
