"""The report's notebook: run by papermill, then cleared of what is only this machine's."""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from jupyter_core.utils import run_sync

from ope.errors import InputError
from ope.settings import files, names

TEMPLATE = Path(__file__).with_name("template.py")
KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


class Kernel(KernelManager):
    """A kernel of this very interpreter, whatever kernels are registered. Reports can share one."""

    client_class: Any = "jupyter_client.asynchronous.AsyncKernelClient"
    connection: Any = None

    def client(self, **options: Any) -> Any:
        self.hang_up()
        self.connection = super().client(**options)
        return self.connection

    def hang_up(self) -> None:
        """Close the last connection, which papermill leaves open to a borrowed kernel."""
        if self.connection:
            self.connection.stop_channels()

    def fetch(self, expression: str) -> Any:
        """An object from the kernel, whole: as text, a message would lose its options."""
        asked = {"value": f"__import__('pickle').dumps({expression}).hex()"}
        ask = run_sync(self.connection.execute_interactive)
        found = ask("", silent=True, user_expressions=asked)["content"]["user_expressions"]["value"]
        return pickle.loads(bytes.fromhex(found["data"]["text/plain"].strip("'")))


@contextmanager
def started_kernel() -> Iterator[Kernel]:
    """A kernel, which is gone afterwards with all its temporary files."""
    kernel = Kernel(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    # The kernel is killed, not closed, so its copies of the log go in a folder that is ours.
    with tempfile.TemporaryDirectory(prefix="ope-", ignore_cleanup_errors=True) as scratch:
        kernel.start_kernel(
            # It imports the numerical stack while this process imports papermill.
            extra_arguments=[
                "--IPKernelApp.exec_lines=import ope.report.sections, ope.report.crosschecks",
                "--HistoryManager.enabled=False",
                "--IPKernelApp.ignore_cwd=True",
            ],
            # A safe path and ignore_cwd keep a user's own pandas.py from passing for the library.
            env=os.environ | {"PYTHONSAFEPATH": "1", "TMPDIR": scratch},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        stop = weakref.finalize(kernel, kernel.shutdown_kernel, now=True)  # also after Ctrl-C
        try:
            yield kernel
        finally:
            kernel.hang_up()
            stop()


def execute(kernel: Kernel, settings: Mapping[str, Any]) -> Any:
    """The template's notebook, run with these settings."""
    import jupytext
    import papermill

    if not kernel.is_alive():  # the run before may have used up the memory
        kernel.restart_kernel(now=True)
    template = jupytext.read(TEMPLATE, fmt="py:percent")
    template.metadata = {"kernelspec": KERNELSPEC, "ope": files.MARK}
    bar = sys.stderr.isatty() and {"desc": "Report", "unit": " cells", "leave": False}
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    parameters = {"settings": dict(settings)}
    try:
        return papermill.execute_notebook(template, None, parameters, progress_bar=bar, km=kernel)
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(kernel.fetch("__import__('sys').last_value.message")) from None
        raise


def make_shareable(notebook: Any, settings: Mapping[str, Any], home: Path) -> None:
    """Leave no path in a notebook that will be saved in the folder `home`.

    The settings move to the cell of parameters, so that a rerun which sets one keeps the others.
    """
    from papermill.translators import translate_parameters

    parameters = {"settings": names.by_name(settings), "folder": names.way_up(home, settings)}
    sources = {
        "parameters": translate_parameters("python3", "python", parameters, names.FOLDER_HELP),
        "injected-parameters": f"# Parameters\nfolder = {parameters['folder']!r}",
    }
    for cell in notebook.cells:
        for tag in sources.keys() & cell.metadata.tags:
            cell.source = sources[tag]
        # A warning gives the path of the library that raised it.
        cell.outputs = [output for output in cell.outputs if output.output_type != "stream"]
    notebook.metadata.papermill.parameters = parameters
    del notebook.metadata.papermill["input_path"]  # a second copy of the template
