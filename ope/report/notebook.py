"""Running the report's notebook, by papermill, in a kernel that many reports can share."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ope.errors import InputError
from ope.settings import files

TEMPLATE = Path(__file__).with_name("template.py")


@contextmanager
def started_kernel() -> Iterator[Any]:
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
                "--IPKernelApp.ignore_cwd=True",
            ],
            # A safe path and ignore_cwd keep a user's own pandas.py from passing for the library.
            env=os.environ | {"PYTHONSAFEPATH": "1", "TMPDIR": scratch},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield kernel
        finally:
            kernel.hang_up()
            kernel.shutdown_kernel(now=True)


def execute(kernel: Any, settings: Mapping[str, Any]) -> Any:
    """The template's notebook, run with these settings."""
    import jupytext
    import papermill

    if not kernel.is_alive():  # the run before may have used up the memory
        kernel.restart_kernel(now=True)
    template = jupytext.read(TEMPLATE, fmt="py:percent")
    template.metadata.clear()
    template.metadata.update(
        kernelspec={"name": "python3", "display_name": "Python 3", "language": "python"},
        ope=files.MARK,
    )
    bar = sys.stderr.isatty() and {"desc": "Report", "unit": " cells", "leave": False}
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        notebook = papermill.execute_notebook(
            template, None, {"settings": files.plain(settings)}, progress_bar=bar, km=kernel
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(error.evalue) from None
        raise
    del notebook.metadata.papermill["input_path"]  # a second copy of the template
    return notebook
