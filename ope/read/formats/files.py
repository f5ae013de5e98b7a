"""From a file to batches. Its content shows its format, whatever its name."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import filetype
import polars as pl

from ope.errors import InputError, Option
from ope.read.formats.batch import Batch, Format
from ope.read.formats.columnar import read_arrow, read_parquet
from ope.read.formats.paths import File
from ope.read.formats.records import read_json
from ope.read.formats.tables import read_csv, read_excel
from ope.read.formats.text import FIRST_BLOCK, blocks
from ope.read.formats.vw import looks_like_dsjson, looks_like_vw, read_dsjson, read_vw

TEXT = {"csv": read_csv, "json": read_json, "vw": read_vw, "cb_adf": read_vw, "dsjson": read_dsjson}
BINARY = {"parquet": read_parquet, "arrow": read_arrow, "excel": read_excel}
KINDS = [*TEXT, *BINARY]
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
BROKEN = (OSError, EOFError, ValueError, LookupError, RuntimeError, csv.Error, zlib.error)


def read_file(file: File, how: Format) -> Iterator[Batch]:
    """A file's batches, with a column for each of its partition folders."""
    try:
        with file.open() as raw:
            for batch in _decode(raw, file.name, how):
                more = [name for name in file.keys if name not in batch.columns]
                added = {name: pl.lit(file.keys[name], pl.String) for name in how.kept(more)}
                frame = batch.frame.with_columns(**added) if added else batch.frame
                yield replace(batch, frame=frame, names=[*batch.columns, *more])
    except InputError:
        raise
    except UnicodeError as error:
        option = Option("encoding", blank="NAME")
        raise InputError(f"{file} needs ", option, f", or mixes encodings: {error}") from error
    except (*BROKEN, lzma.LZMAError, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        raise InputError(f"Can't read {file}: {error}") from error


def _decode(source: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    raw: Any = io.BufferedReader(source, FIRST_BLOCK)  # type: ignore[type-var]
    kind = _signature(raw.peek(8192)[:8192])
    if kind in CODECS:
        yield from _decode(_unpacked(raw, CODECS[kind]), file, how)
    elif kind in BINARY or how.kind in BINARY:
        # These formats are read from their end, which a compressed stream can't skip to.
        whole = source if isinstance(source, io.BufferedReader) else io.BytesIO(raw.read())
        whole.seek(0)
        yield from BINARY[kind if kind in BINARY else str(how.kind)](whole, file, how)
    elif kind:
        raise InputError(
            f"{file} is in a format that isn't read: {kind}. Save it as Parquet or CSV."
        )
    else:
        text = blocks(raw, file, how.encoding, quoted=how.kind in ("csv", None))
        if (first := next(text, b"")).strip():
            kind = how.kind or _text_kind(first[: 2**18], file)
            yield from TEXT[kind](chain([first], text), file, replace(how, kind=kind))


def _signature(head: bytes) -> str | None:
    """The format that a file's first bytes announce. Text may begin like one by chance."""
    known = (kind for kind, start in SIGNATURES.items() if re.match(start, head, re.DOTALL))
    kind = next(known, None)
    guess = None if kind else filetype.guess_extension(head)
    return kind or (guess if guess in (*CODECS, "pdf") or b"\0" in head else None)


def _unpacked(raw: IO[bytes], codec: str) -> Any:
    import pyarrow as pa

    return lzma.LZMAFile(raw) if codec == "xz" else pa.CompressedInputStream(raw, codec)


def _text_kind(top: bytes, file: str) -> str:
    text = top.decode(errors="ignore").lstrip()
    if looks_like_dsjson(text):
        return "dsjson"
    # Something above the first record is a fault of a JSON file, but may be a table's header.
    find = re.search if ".json" in file.lower() else re.match
    if find(r'(?m)^(\{\s*"|\[\s*[\[{\]])', text):
        return "json"
    if file.endswith(".cb_adf"):  # events of a single line look like the plain format
        return "cb_adf"
    return "vw" if looks_like_vw(text) or file.endswith(".vw") else "csv"
