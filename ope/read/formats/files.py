"""From a file to its cells. Its content shows its format, whatever its name."""

import io
import lzma
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filetype
import polars as pl

from ope.data.frames import holding, temporary_space
from ope.data.schema import AVAILABLE
from ope.errors import InputError, Option
from ope.read.formats import PLACE, Format, flat, placed, stack
from ope.read.formats.frames import from_arrow
from ope.read.formats.paths import File
from ope.read.formats.records import read_json
from ope.read.formats.tables import read_csv, read_excel
from ope.read.formats.vw import looks_like_dsjson, looks_like_vw, read_vw

HEAD_BYTES = 2**20
CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "xz": "xz"}
SIGNATURES = {  # those that `filetype` lacks, or knows only in part
    "parquet": rb"PAR1[\0-\x1f]",
    "arrow": rb"ARROW1\0|\xff\xff\xff\xff",
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Avro": rb"Obj\x01",
    "ORC": rb"ORC.{0,200}\0",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x02-\x05]",
    "XML or HTML": rb"(?i)\s*<(\?xml|!doctype|html)",
}
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp874"]
ENCODINGS += ["cp932", "gb18030", "cp949", "big5hkscs", *(f"cp125{k}" for k in range(9))]
WESTERN = "Windows-1252"


def read_files(files: Sequence[File], how: Format) -> pl.LazyFrame:
    """The files' cells, below one another."""
    cells = stack(how, [_read_file(file, how) for file in files])
    if AVAILABLE in cells.collect_schema():  # in Vowpal Wabbit's logs, an absent number is 0
        features = pl.selectors.starts_with("c.") & pl.selectors.numeric()
        cells = cells.with_columns(features.fill_null(0))
    return cells


def _read_file(file: File, how: Format) -> pl.LazyFrame:
    """A file's cells, with a column for each of its partition folders."""
    with explained(file.name):
        if file.member:
            frame = _from_copy(zipfile.Path(file.path, file.member).open("rb"), file.name, how)
        else:
            frame = _read(file.path, file.name, how)
        more = {name: key for name, key in file.keys.items() if name not in frame.collect_schema()}
    return frame.with_columns(**{name: pl.lit(key, pl.String) for name, key in more.items()})


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Turn a library's failure to read a source into a message that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each format and codec has its own kinds
        why = str(error).partition("\n")[0]
        if isinstance(error, UnicodeError) or re.search("invalid utf-?8", why):
            option = Option("encoding", blank="NAME")
            raise InputError(f"{source} needs {option}, or mixes encodings: {why}") from error
        raise InputError(f"Can't read {source}: {why}") from error


def _read(path: Path, file: str, how: Format, *, decoded: bool = False) -> pl.LazyFrame:
    with path.open("rb") as raw:
        head = raw.read(HEAD_BYTES)
    if not head.strip():  # such as an empty part of a larger log
        return pl.LazyFrame(schema={PLACE: pl.String})
    kind = _signature(head[:8192]) or how.kind
    if kind in CODECS:
        import pyarrow as pa

        stream = lzma.open(path) if kind == "xz" else pa.input_stream(path, CODECS[kind])  # noqa: SIM115
        return _from_copy(stream, file, how)
    if kind in BINARY:
        return BINARY[kind](path, file, how)
    if kind not in (None, *TEXT):
        raise InputError(f"{file} is {kind}, a format that isn't read. Save it as Parquet or CSV.")
    encoding = "utf-8" if decoded else how.encoding or _encoding(head, file)
    if encoding not in ("ascii", "utf-8") or re.search(b"\r[^\n]|^\xef\xbb\xbf", head):
        return _from_copy(path.open(encoding=encoding.replace("ascii", "utf-8")), file, how)
    kind = kind or _text_kind(head.decode(errors="ignore").lstrip(), file)
    return TEXT[kind](path, file, how, kind)


def _from_copy(stream: IO[Any], file: str, how: Format) -> pl.LazyFrame:
    """Polars scans only plain files, so unpacked bytes and decoded text go to a temporary one."""
    folder = tempfile.TemporaryDirectory(prefix="ope-")
    with stream, (path := Path(folder.name, "copy")).open("wb") as copy:
        while block := stream.read(HEAD_BYTES):
            plain = block.replace("\ufeff", "").encode() if isinstance(block, str) else block
            with temporary_space():
                copy.write(plain)
    return holding(_read(path, file, how, decoded=isinstance(stream, io.TextIOBase)), folder)


def _signature(head: bytes) -> str | None:
    """The format that a file's first bytes announce. Text may begin like one by chance."""
    known = (kind for kind, start in SIGNATURES.items() if re.match(start, head, re.DOTALL))
    kind = next(known, None)
    guess = None if kind else filetype.guess_extension(head)
    return kind or (guess if guess in (*CODECS, "pdf") or b"\0" in head else None)


def _encoding(head: bytes, file: str) -> str:
    """What chardet finds. A log has few words, so a rare code page needs some evidence."""
    import chardet

    found = chardet.detect(head, max_bytes=len(head) + 1, include_encodings=ENCODINGS)
    name = found["encoding"] or "ascii"
    if found["confidence"] < 0.02 and head.decode(name, "ignore") != head.decode(WESTERN, "ignore"):
        raise InputError(
            f"{file} isn't Unicode text, and its encoding can't be told. Save it as UTF-8 or "
            f"Parquet, or name its encoding, such as {Option('encoding', WESTERN)} for Western "
            "Europe and the Americas."
        )
    return name


def _text_kind(text: str, file: str) -> str:
    if looks_like_dsjson(text):
        return "dsjson"
    # Something above the first record is a fault of a JSON file, but may be a table's header.
    find = re.search if ".json" in file.lower() else re.match
    if find(r'(?m)^(\{\s*"|\[\s*[\[{\]])', text):
        return "json"
    if file.endswith(".cb_adf"):  # events of a single line look like the plain format
        return "cb_adf"
    return "vw" if looks_like_vw(text) or file.endswith(".vw") else "csv"


def _read_parquet(path: Path, file: str, how: Format) -> pl.LazyFrame:
    """Polars scans it, unless it has a type that only Arrow knows."""
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    os.environ[lenient := "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"  # or else "Z" is a panic
    try:
        with suppress(pl.exceptions.PolarsError):
            types = str(scan.head(0).collect(engine="in-memory").schema)
            if not re.search(r"time_zone='(?!UTC'|\w+/)|precision=(39|[4-7]\d)", types):
                return placed(flat(scan), file, 1)
    finally:
        del os.environ[lenient]
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as source:
        return placed(from_arrow(source.iter_batches(), source.schema_arrow), file, 1)


def _read_arrow(path: Path, file: str, how: Format) -> pl.LazyFrame:
    """Arrow's file format (Feather), or its streaming format."""
    from pyarrow import ipc

    with path.open("rb") as raw:
        if not raw.peek(6).startswith(b"ARROW1"):
            return placed(from_arrow(ipc.open_stream(raw)), file, 1)
        source = ipc.open_file(raw)
        pieces = map(source.get_batch, range(source.num_record_batches))
        return placed(from_arrow(pieces, source.schema), file, 1)


TEXT = {"csv": read_csv, "json": read_json, "vw": read_vw, "cb_adf": read_vw, "dsjson": read_vw}
BINARY = {"parquet": _read_parquet, "arrow": _read_arrow, "excel": read_excel}
