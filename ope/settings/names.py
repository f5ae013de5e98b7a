"""Input files by name alone, for what is shared: a path tells of people and their projects."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ope.errors import InputError
from ope.settings.files import PATHS, inputs, paths
from ope.settings.spelling import in_options

FOLDER_HELP = "The options of `ope report`, and the folder that holds the files they name"


def by_name(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The same settings, with each file named from its own folder."""
    short = dict(settings)
    for name in settings.keys() & PATHS:
        whole = _whole_paths(settings, name)
        names = [path.relative_to(_folder_of(whole)).as_posix() for path in whole]
        short[name] = names if isinstance(settings[name], list) else names[0]
    return short


def in_folder(settings: Mapping[str, Any], folder: str | None) -> dict[str, Any]:
    """Undo `by_name`. With no folder, the settings hold paths already."""
    found = dict(settings)
    for name in settings.keys() & PATHS if folder is not None else ():
        whole = [str(Path(folder or "", path)) for path in paths(settings, name)]
        if not inputs({"log": whole}):
            raise InputError(
                f"{settings[name]} isn't in the folder {folder!r}. Set the notebook's parameter "
                "`folder` to the one that holds it, or give its whole path in `settings`."
            )
        found[name] = whole if isinstance(settings[name], list) else whole[0]
    return found


def way_up(start: Path, settings: Mapping[str, Any]) -> str:
    """The way from a folder to the log's, if it leads only upwards and so names no folder."""
    start, logs = start.resolve(), _whole_paths(settings, "log")
    if logs and (folder := _folder_of(logs).resolve()) in start.parents:
        return "/".join([".."] * len(start.relative_to(folder).parts))
    return "."


def shareable(message: str, settings: Mapping[str, Any]) -> str:
    """A message in the command's words, less the folders of the files that the settings name."""
    text = in_options(message)
    folders = {str(_folder_of([path])) for name in PATHS for path in paths(settings, name)}
    for folder in sorted(folders - {".", os.sep}, key=len, reverse=True):
        text = text.replace(folder + os.sep, "")
    return text


def _whole_paths(settings: Mapping[str, Any], name: str) -> list[Path]:
    return [Path(os.path.normpath(path.absolute())) for path in paths(settings, name)]


def _folder_of(files: list[Path]) -> Path:
    """The deepest folder that holds them all. A pattern starts at its first wildcard."""
    folder = Path(os.path.commonpath([path.parent for path in files]))
    while glob.has_magic(str(folder)) and not folder.exists():
        folder = folder.parent
    return folder
