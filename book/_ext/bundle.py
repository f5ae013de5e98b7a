"""The project's files, and the zip in which the site carries them."""

import runpy
import tempfile
import zipfile
from pathlib import Path

from standalone import standalone

# Listed by kind, so that a log or a result left beside them is never published.
PATTERNS = """
    pyproject.toml environment.yml _config.yml _toc.yml make.py conftest.py
    README.md CHANGELOG.md LICENSE CITATION.cff
    ope/**/*
    book/*.md book/*.bib book/_toc.yml book/_ext/*.py book/_static/* book/_templates/*
    notebooks/*.py notebooks/_*.html notebooks/ruff.toml notebooks/published/*
    benchmarks/README.md benchmarks/**/*.py benchmarks/results/*.csv
    tests/**/*.py
"""


def chapters(root: Path) -> list[Path]:
    """The executed notebook of each chapter."""
    return [path.with_suffix(".ipynb") for path in sorted(root.glob("notebooks/[!_]*.py"))]


def project_files(root: Path) -> list[Path]:
    """All that it takes to install the package, and to build, rerun and test the book."""
    listed = [path for pattern in PATTERNS.split() for path in sorted(root.glob(pattern))]
    return [path for path in listed + chapters(root) if path.is_file() and path.suffix != ".pyc"]


def write_bundle(root: Path, target: Path) -> None:
    """Zip the project, with each chapter's download and the manual's example files."""
    with (
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle,
        tempfile.TemporaryDirectory() as examples,
    ):
        for path in project_files(root):
            bundle.write(path, Path("ope-book", path.relative_to(root)))
        for chapter in filter(Path.exists, chapters(root)):
            bundle.writestr(f"ope-book/chapters/{chapter.name}", standalone(chapter))
        runpy.run_path(str(root / "tests" / "example_files.py"))["write_all"](Path(examples))
        for path in sorted(Path(examples).rglob("*")):
            bundle.write(path, Path("ope-book", "examples", path.relative_to(examples)))
