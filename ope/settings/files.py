"""What a run reads, and how it writes: whole files or none, and never over an input."""

import glob
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ope.errors import InputError, Option
from ope.settings.spelling import many

PATHS = ("log", "join", "events", "items", "data_dir")  # settings that name files
MARK = "made by ope report"


def paths(settings: Mapping[str, Any], name: str) -> list[Path]:
    """The paths in one setting, as they were given: a log may be several."""
    return [Path(path).expanduser() for path in many(settings.get(name))]


def inputs(settings: Mapping[str, Any]) -> list[Path]:
    """The files that the settings name, directly or as a folder or pattern."""
    found: list[Path] = []
    campaign = f"{settings.get('logger', 'random')}/{settings.get('campaign')}/*"
    for name in PATHS:
        for path in paths(settings, name):
            matches = [path] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
            for match in sorted(map(Path, matches)):
                found += [match, *sorted(match.rglob(campaign if name == "data_dir" else "*"))]
    return [path for path in found if path.is_file()]


def check_output(
    path: Path, suffix: str, settings: Mapping[str, Any], *, named: bool = True
) -> None:
    """Refuse a place that would lose something. A file that the user hasn't named must be ours."""
    another = f"Choose another {Option('out')}."
    if path.exists() and any(map(path.samefile, inputs(settings))):
        raise InputError(f"{path} is an input. {another}")
    for log in map(Path.resolve, paths(settings, "log")):
        if log in path.resolve().parents or path.resolve().match(str(log)):
            raise InputError(f"{path} would become part of the log. {another}")
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{Option('out')} must name a {suffix} file, not {str(path)!r}.")
    if not named and path.exists() and MARK.encode() not in path.read_bytes():
        raise InputError(f"{path} exists and isn't a report. {another}")


def write(texts: Mapping[Path, str]) -> None:
    """Write files of one folder aside, then move them into place."""
    folder = next(iter(texts)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".ope-") as scratch:
            for path, text in texts.items():
                Path(scratch, path.name).write_bytes(text.encode())
            for path in texts:
                Path(scratch, path.name).replace(path)
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}.") from error
