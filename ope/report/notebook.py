"""The report's notebook: run by papermill, then cleared of what is only this machine's."""

import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ope.errors import InputError
from ope.settings import files, names

TEMPLATE = Path(__file__).with_name("template.py")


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
        return papermill.execute_notebook(
            template, None, {"settings": dict(settings)}, progress_bar=bar, km=kernel
        )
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
