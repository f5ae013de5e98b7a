"""Reports: a notebook run by papermill, then saved as one page that needs no network."""

from __future__ import annotations

import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ope.errors import InputError
from ope.progress import track
from ope.report import files

HERE = Path(__file__).parent


def write_report(out: str | Path, **settings: Any) -> dict[str, Any]:
    """Write a report and its executed notebook, and return the certificate's fields.

    Settings are the options of `ope report`, as in `log="log.csv", candidate="new_p"`.

    >>> write_report("women.pdf", campaign="women")
    Traceback (most recent call last):
    ope.errors.InputError: out= must name a .html file, not 'women.pdf'.
    """
    _check(Path(out), settings, named=True)
    with _kernel() as kernel:
        return dict(_run(kernel, Path(out), settings)["certificate"])


def write_reports(
    folder: Path,
    runs: Mapping[str, dict[str, Any] | InputError],
    *,
    explain: Callable[[str], str] = str,
) -> list[dict[str, Any]]:
    """Write each run's report and an index. A run that fails is listed there with its error."""
    index, results, used = folder / "index.html", [], {"index"}
    files.check_output(index, ".html", {}, named=False)
    with _kernel() as kernel:  # one for all, since starting it is most of a report's time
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
    text = _render("index.html", title="Reports compared", results=results, explain=explain)
    files.write({index: text})
    return results


def _check(out: Path, settings: Mapping[str, Any], *, named: bool) -> None:
    files.check_output(out, ".html", settings, named=named)
    files.check_output(out.with_suffix(".ipynb"), ".ipynb", settings, named=False)


@contextmanager
def _kernel() -> Iterator[Any]:
    """A kernel of this very interpreter, whatever kernels are registered."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    class Kernel(KernelManager):
        last: Any = None

        def client(self, **options: Any) -> Any:
            self.hang_up()
            self.last = super().client(**options)
            return self.last

        def hang_up(self) -> None:  # papermill leaves its connection to a borrowed kernel open
            if self.last:
                self.last.stop_channels()

    kernel = Kernel(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        client_class="jupyter_client.asynchronous.AsyncKernelClient",
    )
    # The kernel is killed, not closed, so its copies of the log go in a folder that is ours.
    with tempfile.TemporaryDirectory(prefix="ope-", ignore_cleanup_errors=True) as scratch:
        kernel.start_kernel(
            # It imports the numerical stack while this process imports papermill.
            extra_arguments=[
                "--IPKernelApp.exec_lines=import ope.report.sections",
                "--HistoryManager.enabled=False",
            ],
            # With a safe path, a user's own ope.py or pandas.py isn't taken for the library.
            env=os.environ | {"PYTHONSAFEPATH": "1", "TMPDIR": scratch},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield kernel
        finally:
            kernel.hang_up()
            kernel.shutdown_kernel(now=True)


def _run(kernel: Any, out: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    import jupytext
    import nbformat
    import papermill
    from markdown_it import MarkdownIt

    if not kernel.is_alive():  # the run before may have used up the memory
        kernel.restart_kernel(now=True)
    template = jupytext.read(HERE / "template.py", fmt="py:percent")
    template.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "ope": files.MARK,
    }
    plain = files.plain(settings)
    bar = sys.stderr.isatty() and {"desc": "Report", "unit": " cells", "leave": False}
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        notebook = papermill.execute_notebook(
            nbformat.from_dict(template), None, {"settings": plain}, progress_bar=bar, km=kernel
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(error.evalue) from None
        raise
    del notebook.metadata.papermill["input_path"]  # a second copy of the template
    result = dict(notebook.cells[-1].outputs[-1].data["application/json"])
    markdown = MarkdownIt().render
    page = _render("report.html", cells=notebook.cells, markdown=markdown, **result)
    files.write({out.with_suffix(".ipynb"): nbformat.writes(notebook), out: page})
    return result


def _render(page: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader

    pages = Environment(loader=FileSystemLoader(HERE), autoescape=True)
    return pages.get_template(page).render(mark=files.MARK, **values)
