"""Where a report came from, told without the paths of the machine that made it."""

import hashlib
import platform
from importlib.metadata import version

import ope
from ope import obd
from ope.report.pages import section
from ope.settings import files, names
from ope.settings.analysis import Analysis
from ope.settings.spelling import as_command

LIBRARIES = ("numpy", "pandas", "polars", "scikit-learn", "scipy", "papermill")


def to_reproduce(analysis: Analysis) -> None:
    """The command, the inputs' hashes and the versions."""
    fetched = [obd.fetch()] if analysis.campaign and "data_dir" not in analysis.settings else []
    hashes = []
    for path in fetched + files.inputs(analysis.settings):
        with path.open("rb") as stream:
            hashes.append((path, hashlib.file_digest(stream, "sha256").hexdigest()))
    versions = {"Python": platform.python_version(), "ope-book": ope.__version__}
    versions |= {name: version(name) for name in LIBRARIES}
    command = as_command(names.by_name(analysis.settings))
    section("to_reproduce", analysis, command=command, hashes=hashes, versions=versions)
