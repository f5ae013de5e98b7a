"""From a path, folder, zip or pattern to batches."""

import bz2
import csv
import glob
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl

from ope.errors import InputError
from ope.read.formats.batch import BATCH_ROWS, Batch, Format, Places
from ope.read.formats.records import read_json
from ope.read.formats.tables import read_csv, read_excel
from ope.read.formats.text import blocks
from ope.read.formats.vw import looks_like_vw, read_dsjson, read_vw

File = Path | zipfile.Path

TEXT = {"csv": read_csv, "json": read_json, "vw": read_vw, "cb_adf": read_vw, "dsjson": read_dsjson}
KINDS = [*TEXT, "parquet", "arrow", "excel"]
SUFFIXES = {kind: kind for kind in KINDS} | {"tsv": "csv", "pq": "parquet", "feather": "arrow"}
SUFFIXES |= dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "excel")
del SUFFIXES["json"]  # it may be Vowpal Wabbit's, which its first line shows
UNPACK: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
BROKEN = (OSError, EOFError, ValueError, LookupError, RuntimeError, csv.Error, zlib.error)


def find_files(source: Any) -> list[File]:
    """The files that a source stands for, in natural order: part-2 comes before part-10."""
    if isinstance(source, list | tuple):
        return [file for item in source for file in find_files(item)]
    if source == "":
        raise InputError("The file's name is empty.")
    path = source if isinstance(source, zipfile.Path) else Path(source).expanduser()
    if isinstance(path, Path) and path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        path = zipfile.Path(path)
    if path.is_file():
        return [path]
    found: list[File]
    if path.is_dir():
        found = [item for item in path.iterdir() if not item.name.startswith((".", "_", "~$"))]
    elif not (found := list(map(Path, glob.glob(str(path), recursive=True)))):  # noqa: PTH207
        raise InputError(f"There is no file {source}.")
    elif found == [path]:
        raise InputError(f"{source} isn't an ordinary file. Save the log to a file first.")
    found.sort(key=lambda item: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(item)))
    return list({str(file): file for file in find_files(found)}.values())


def read_file(path: File, how: Format) -> Iterator[Batch]:
    """A file's batches. Folders such as `country=ES`, as Spark writes them, add their column."""
    keys = {
        unquote(name): pl.lit(None if value == EMPTY_PARTITION else unquote(value), pl.String)
        for name, value in re.findall(r"(?:^|[/\\])([\w% -]+)=([^/\\]*)(?=[/\\])", str(path))
    }
    try:
        with ExitStack() as stack:
            for batch in _decode(stack, path, how):
                more = {name: value for name, value in keys.items() if name not in batch.frame}
                yield replace(batch, frame=batch.frame.with_columns(**more)) if more else batch
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path} needs encoding=, or mixes encodings: {error}") from error
    except (*BROKEN, lzma.LZMAError, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        raise InputError(f"Can't read {path}: {error}") from error


def _decode(stack: ExitStack, path: File, how: Format) -> Iterator[Batch]:
    file, suffixes = str(path), ["", *path.name.lower().split(".")]
    raw: IO[bytes] = stack.enter_context(path.open("rb"))
    if suffixes[-1] in UNPACK:
        raw = stack.enter_context(UNPACK[suffixes.pop()](raw))
    kind = how.kind or SUFFIXES.get(suffixes[-1])
    if kind == "excel":
        yield from read_excel(raw, file, how)
    elif kind in ("parquet", "arrow"):
        row = 1
        for frame in _parquet(raw) if kind == "parquet" else _arrow(raw):
            yield Batch(frame, Places(range(row, row + frame.height), file))
            row += frame.height
    else:
        text = blocks(raw, file, how.encoding, quoted=kind in ("csv", None))
        first = next(text, b"")
        if line := first.lstrip().partition(b"\n")[0].decode():
            if not kind and (line[0] in "{[" or suffixes[-1] in ("json", "jsonl", "ndjson")):
                kind = "dsjson" if '"_label_cost"' in line or '"_multi"' in line else "json"
            kind = kind or ("vw" if looks_like_vw(line) else "csv")
            yield from TEXT[kind](chain([first], text), file, replace(how, kind=kind))


def _parquet(raw: IO[bytes]) -> Iterator[pl.DataFrame]:
    from pyarrow.parquet import ParquetFile

    return map(pl.DataFrame, ParquetFile(raw).iter_batches(BATCH_ROWS // 2))


def _arrow(raw: IO[bytes]) -> Iterator[pl.DataFrame]:
    return pl.read_ipc(raw.read()).iter_slices(BATCH_ROWS)
