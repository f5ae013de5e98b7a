"""nbval checks each chapter as a reader gets it: the download, alone in an empty folder."""

import sys
import tempfile
from collections.abc import Generator
from functools import cached_property
from pathlib import Path

import py
import pytest
from nbval.plugin import IPyNbFile

ROOT = Path(__file__).parent
sys.path.append(str(ROOT / "book" / "_ext"))


class Download(IPyNbFile):
    @cached_property
    def fspath(self) -> py.path.local:
        """The file that nbval reads, and in whose folder it starts the kernel."""
        from standalone import standalone

        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.config.add_cleanup(folder.cleanup)
        download = Path(folder.name, self.path.name)
        download.write_text(standalone(self.path), "utf-8")
        return py.path.local(download)  # noqa: PTH124 (nbval needs this type)


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    found = yield
    is_chapter = file_path.parent == ROOT / "notebooks"
    return [
        Download.from_parent(parent, path=file_path)
        if is_chapter and isinstance(file, IPyNbFile)
        else file
        for file in found
    ]
