"""Which files a path, folder, zip or pattern stands for."""

import filecmp
import glob
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ope.errors import InputError

EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
HIDDEN = re.compile(r"\.|~\$|_[^=]*$")  # as in Spark, which writes _SUCCESS and _temporary
ENDING = re.compile(r"\.(csv|parquet|arrow|feather|jsonl?|xlsx)?(\.?(gz|bz2|xz|zst|lz4))?$")
# These keep removed rows' files on disk, and only their own records say which those are.
TABLES = {
    "_delta_log": ("a Delta table", "polars.scan_delta"),
    "metadata/*.metadata.json": ("an Iceberg table", "polars.scan_iceberg"),
    ".hoodie": ("a Hudi table", "Hudi's own library"),
}
CHANCE_BYTES = 4096  # smaller files may be equal by chance


@dataclass(frozen=True)
class File:
    """A file, or a member of a zip, as it was found."""

    path: Path  # absolute, so that a change of folder does no harm
    member: str  # its place inside the zip at `path`, or ""
    name: str  # as the user would write it
    keys: dict[str, str | None]  # partition columns
    found_as: tuple[int, int]  # its size and its time of change

    def check_unchanged(self) -> None:
        """Refuse to read more of a file that isn't the one that was found."""
        if not self.path.exists() or _stamp(self.path) != self.found_as:
            raise InputError(f"{self.name} has changed or gone since it was read. Read it again.")


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def find_files(source: Any) -> list[File]:
    """Each file once, in natural order: part-2 comes before part-10."""
    given = [_expand(item) for item in (source if isinstance(source, list | tuple) else [source])]
    # A shell expands logs/*/a.csv into a list, so folders count from where its entries part ways.
    above = {root: _partitions(root.absolute()) for root, paths in given if paths}
    outer = list(above.values()) or [{}]
    shared = [name for name in outer[0] if all(name in keys for keys in outer)]
    varying = [name for name in shared if len({keys[name] for keys in outer}) > 1]
    found: dict[Path, File] = {}
    for root, paths in given:
        for path, member in paths:
            keys = {name: above[root][name] for name in varying}
            keys |= _partitions((path / member).parent.relative_to(root))
            file = File(path.resolve(), member, str(path / member), keys, _stamp(path))
            found.setdefault(file.path / member, file)
    files = list(found.values())
    if len(files) > 1 or not Path(str(source)).is_file():  # one part may be meant by itself
        _refuse_tables({folder for file in files for folder in file.path.parents})
    for root, paths in given:
        _refuse_mixed(root, [member or path.name for path, member in paths])
    _refuse_copies(files)
    return files


def _expand(source: Any) -> tuple[Path, list[tuple[Path, str]]]:
    """The folder that was given, and the files below it, each with its place in a zip."""
    if isinstance(source, zipfile.Path):
        path = Path(str(source.root.filename))
        return path.parent, [(path, name) for name in _members(path) if name.startswith(source.at)]
    if source == "":
        raise InputError("The file's name is empty.")
    path = Path(source).expanduser()
    root = next(filter(Path.is_dir, [path, *path.parents]))
    matches = [path] if path.exists() else list(_matches(root, path.relative_to(root)))
    if not matches:
        raise InputError(f"There is no file {path}.")
    files = sorted((file for match in matches for file in _below(match)), key=_natural)
    return root, [(file, member) for file in files for member in _members(file)]


def _below(path: Path) -> list[Path]:
    """A file itself, or the files in a folder."""
    if path.is_dir():
        return [f for item in path.iterdir() if not HIDDEN.match(item.name) for f in _below(item)]
    if not path.is_file():
        raise InputError(f"{path} isn't an ordinary file. Save the log to a file first.")
    return [path]


def _matches(root: Path, pattern: Path) -> Iterator[Path]:
    """What a pattern finds in a folder. Hidden names count only if it spells their mark."""
    spelled = list(filter(HIDDEN.match, pattern.parts))
    for path in map(Path, glob.glob(str(pattern), root_dir=root, recursive=True)):  # noqa: PTH207
        hidden = filter(HIDDEN.match, path.parts)
        if all(any(fnmatch(name, part) for part in spelled) for name in hidden):
            yield root / path


def _members(path: Path) -> list[str]:
    """The files in a zip. A workbook is a zip too, but counts as one file, like any other."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
    except (zipfile.BadZipFile, OSError):
        return [""]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        return [""]
    if any("_delta_log/" in name for name in names):
        raise InputError(f"{path} holds a Delta table. Unpack it, and use polars.scan_delta.")
    return sorted((n for n in names if not any(map(HIDDEN.match, n.split("/")))), key=_natural)


def _natural(name: object) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def _partitions(folder: Path) -> dict[str, str | None]:
    """Folders such as `country=ES`, as Spark writes them, stand for a column."""
    pairs = (re.fullmatch(r"([\w% -]+)=(.*)", part) for part in folder.parts)
    return {unquote(p[1]): None if p[2] == EMPTY_PARTITION else unquote(p[2]) for p in pairs if p}


def _refuse_tables(folders: set[Path]) -> None:
    for folder in sorted(folders):
        for mark, (kind, reader) in TABLES.items():
            if any(folder.glob(mark)):
                raise InputError(
                    f"{folder} is {kind}, whose files may hold rows that it has removed. Read it "
                    f"with {reader}, and give that frame or a Parquet file of it."
                )


def _refuse_mixed(folder: Path, names: list[str]) -> None:
    kinds = {found[1] for name in names if (found := ENDING.search(name.lower())) and found[1]}
    if len(kinds) > 1:
        raise InputError(
            f"{folder} has {' and '.join(sorted(kinds))} files, which may be copies of one log. "
            "Give a pattern that picks one format or, if all are meant, a list of files."
        )


def _refuse_copies(files: Sequence[File]) -> None:
    """Refuse one name in two formats, and the same bytes under two names."""
    first: dict[object, File] = {}  # with each name, and with each size in each partition
    for file in files:
        size, _ = file.found_as
        twin = first.setdefault(ENDING.sub("", str(file.path / file.member)), file)
        alike = first.setdefault((size, *file.keys.items()), file)
        if size > CHANCE_BYTES and not file.member and alike is not file:
            twin = alike if filecmp.cmp(alike.path, file.path, shallow=False) else twin
        if twin is not file:
            raise InputError(
                f"{twin.name} and {file.name} look like copies, and would count each decision "
                "twice. Give only one of them or, if they differ, rename one."
            )
