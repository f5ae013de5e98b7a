"""Writing one report, or many and their index."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ope.errors import InputError
from ope.report import notebook
from ope.report.notebook import Kernel
from ope.report.pages import render
from ope.safety.certificate import Certificate
from ope.settings import files, names
from ope.settings.parameters import attempt_each

INDEX = "index.html"


class Written(NamedTuple):
    """A report that was written."""

    page: str  # its file's name
    certificate: Certificate
    held_out: bool  # whether policies were learned, and judged on the other rows
    thin: bool  # whether too few rows bear on the candidate

    @property
    def lines(self) -> list[str]:
        """The verdict and the decision, for a list of many."""
        return self.certificate.lines[:2]

    def to_dict(self) -> dict[str, Any]:
        """The certificate's fields, and the name of the page."""
        return {"page": self.page} | self.certificate.to_dict()


def write_page(out: Path, settings: Mapping[str, Any], *, named: bool) -> Written:
    """Write one report. A page that the user hasn't `named` replaces only an earlier report."""
    with notebook.started_kernel() as kernel:
        return _write(kernel, out, settings, named=named, index=None)


def write_pages(folder: Path, runs: dict[str, Any]) -> dict[str, Written | Exception]:
    """Write each run's report, and an index. A run that fails is listed there with its error."""

    def write(name: str, settings: Mapping[str, Any]) -> Written:
        return _write(kernel, folder / pages[name], settings, named=False, index=INDEX)

    files.check_output(folder / INDEX, ".html", {}, named=False)
    pages = _page_names(runs)
    # One kernel serves them all, since starting it is most of a report's time.
    with notebook.started_kernel() as kernel:
        results = attempt_each(runs, write)
    written = {name: each for name, each in results.items() if isinstance(each, Written)}
    failures = {name: _reason(results[name], runs[name]) for name in runs if name not in written}
    files.write({folder / INDEX: render(INDEX, written=written, failures=failures)})
    return results


def _page_names(reports: Iterable[str]) -> dict[str, str]:
    """A file name for each report. No two are alike, even where case makes no difference."""
    pages: dict[str, str] = {}
    for name in reports:
        stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "report"
        while f"{stem}.html".casefold() in map(str.casefold, [INDEX, *pages.values()]):
            stem += "_"
        pages[name] = f"{stem}.html"
    return pages


def _reason(error: Exception, settings: Any) -> str | None:
    """Why a run failed, if that is fit for a page that others will read."""
    known = {} if error is settings else settings
    return names.shareable(error.message, known) if isinstance(error, InputError) else None


def _write(kernel: Kernel, out: Path, settings: Any, *, named: bool, index: str | None) -> Written:
    import nbformat

    files.check_output(out, ".html", settings, named=named)
    files.check_output(out.with_suffix(".ipynb"), ".ipynb", settings, named=False)
    executed = notebook.execute(kernel, settings)
    written = Written(out.name, **kernel.fetch("sections.summary(analysis)"))
    notebook.make_shareable(executed, settings, out.parent)
    about = {"result": written.certificate, "settings": settings, "index": index}
    page = render("report.html", cells=executed.cells, **about)
    files.write({out.with_suffix(".ipynb"): nbformat.writes(executed), out: page})
    return written
