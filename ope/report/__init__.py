"""Reports: a notebook run by papermill, then saved as one page that needs no network."""

from __future__ import annotations

import logging
import os
import re
import subprocess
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
        return _run(kernel, Path(out), settings)


def write_reports(
    folder: Path,
    runs: Mapping[str, dict[str, Any] | InputError],
    *,
    explain: Callable[[str], str] = str,
) -> list[dict[str, Any]]:
    """Write each run's report and an index. A run that fails is listed there with its error."""
    index, results, used = folder / "index.html", [], {"index"}
    files.check_output(index, ".html", [], named=False)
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
                results.append({"name": name, "page": f"{stem}.html", **found})
            except Exception as error:
                results.append({"name": name, "error": error})
    page = _render("index.html", title="Reports compared", results=results, explain=explain)
    files.write({index: page})
    return results


def _check(out: Path, settings: Mapping[str, Any], *, named: bool) -> None:
    read = files.inputs(settings)
    files.check_output(out, ".html", read, named=named)
    files.check_output(out.with_suffix(".ipynb"), ".ipynb", read, named=False)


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
    kernel.start_kernel(
        # It imports the numerical stack while this process imports papermill.
        extra_arguments=[
            "--IPKernelApp.exec_lines=import ope.report.sections",
            "--HistoryManager.enabled=False",
        ],
        env=os.environ | {"PYTHONSAFEPATH": "1"},  # a user's ope.py or random.py is not a library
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
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        notebook = papermill.execute_notebook(
            nbformat.from_dict(template), None, {"settings": plain}, progress_bar=False, km=kernel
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
