"""Tables under a header: CSV and Excel."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import polars as pl

from ope.data.names import plain_name
from ope.data.values import POINT
from ope.errors import InputError, Option, check_choice, listing
from ope.read.formats.batch import Batch, Format, Places, as_series, distinct

TOP = 100  # the header is among this many rows


def _find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, int]:
    """How many wanted names the best row has, and which row it is: a title may stand above it."""
    names = set(map(plain_name, wanted))
    cells = [{plain_name(str(cell).strip('" ')) for cell in row} - {""} for row in rows]
    scores = [(len(names & found), min(len(found), 2)) for found in cells] or [(0, 0)]
    return max(scores)[0], scores.index(max(scores))


def read_csv(text: Iterator[bytes], file: str, how: Format) -> Iterator[Batch]:
    first = next(text)
    top = [line.decode() for line in first.split(b"\n", TOP)[:TOP]]
    _, skip = _find_header([re.split(r"[,;\t|]", line) for line in top], how.wanted)
    separator = how.separator or _separator(top[skip : skip + 10])
    body = io.BytesIO(first.split(b"\n", skip)[-1])
    header = next(csv.reader(map(bytes.decode, body), delimiter=separator, skipinitialspace=True))
    as_text = schema = pl.Schema(dict.fromkeys(distinct(header), pl.String))
    row = skip + 2
    for block in chain([body.read()], text):
        block = _standard_quotes(block, separator, as_text)
        frame = _regular_rows(block, separator, schema)
        if frame is None and schema != as_text:
            frame = _regular_rows(block, separator, schema := as_text)
        if frame is None:
            frame = _row_by_row(block, separator, as_text, Places(range(row, 2**62), file))
        if row == skip + 2 and how.text is not None:  # decimals are no ids: parse them from now on
            free = (name for name in how.kept(as_text) if plain_name(name) not in how.text)
            decimals = [name for name in free if _holds_decimals(frame[name])]
            schema = pl.Schema(as_text | dict.fromkeys(decimals, pl.Float64()))
        yield _without_blanks(frame, Places(range(row, row + frame.height), file), how)
        row += frame.height


def _separator(lines: Sequence[str]) -> str:
    possible = [mark for mark in ",;\t|" if mark in lines[0]] or [","]
    if len(possible) == 1:
        return possible[0]
    import clevercsv

    dialect = clevercsv.Sniffer().sniff("\n".join(lines)[:20_000], delimiters=possible)
    return (dialect and dialect.delimiter) or possible[0]


def _holds_decimals(column: pl.Series) -> bool:
    sample = column.head(200).drop_nulls()
    return sample.str.contains(POINT).any() and not sample.cast(float, strict=False).has_nulls()


def _standard_quotes(block: bytes, separator: str, schema: pl.Schema) -> bytes:
    """Spark and MySQL put a backslash before a quotation mark, where the standard doubles it."""
    if b'"' not in block or rb"\"" not in block:
        return block
    with suppress(csv.Error):
        deque(_cells(block, separator, len(schema)), maxlen=0)
        return block  # it reads as it is, so its backslashes are text
    return b"\\".join(piece.replace(rb"\"", b'""') for piece in block.split(b"\\\\"))


def _regular_rows(block: bytes, separator: str, schema: pl.Schema) -> pl.DataFrame | None:
    """The block's rows, or None if Polars would refuse or misread one.

    It keeps quotation marks that follow a space, and pads a short row without a word.
    """
    if b'"' in block and re.search(re.escape(separator.encode()) + rb' +"[^"]', block):
        return None
    with suppress(pl.exceptions.PolarsError):
        frame = pl.read_csv(block, has_header=False, separator=separator, schema=schema)
        if not frame.to_series(-1).has_nulls():
            return frame
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null()).sum()).item()
        if block.count(separator.encode()) >= filled * (frame.width - 1):  # no row is short
            return frame
    return None


def _cells(block: bytes, separator: str, width: int) -> Iterator[list[str]]:
    lines = io.StringIO(block.decode(), newline=None)
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
        if any(map(str.strip, cells if len(cells) < width else cells[width:])):
            raise csv.Error(f"it has {len(cells)} cells, and the header has {width}")
        yield cells


def _row_by_row(block: bytes, separator: str, schema: pl.Schema, places: Places) -> pl.DataFrame:
    """Allow stray quotation marks and separators, and name a row that can't be read."""
    rows: list[list[str]] = []
    try:
        for cells in _cells(block, separator, len(schema)):
            rows.append(cells[: len(schema)] + [""] * (len(schema) - len(cells)))
    except csv.Error as error:
        raise InputError(
            f"Can't read {places[len(rows)]}: {error}. Check its quotation marks and its "
            f"separators ({separator!r})."
        ) from error
    return pl.DataFrame(rows, schema=schema, orient="row").select(pl.all().replace("", None))


def read_excel(raw: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(raw)
    except CalamineError as error:
        raise InputError(f"Can't read {file} as a workbook: {error}.") from error
    if how.sheet:
        check_choice(f"sheet of {file}", how.sheet, book.sheet_names)
    names = [how.sheet] if how.sheet else book.sheet_names
    loaded = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    sheets = {name: sheet.to_python(skip_empty_area=False) for name, sheet in loaded.items()}
    found = {name: _find_header(rows[:TOP], how.wanted) for name, rows in sheets.items() if rows}
    best = [name for name in found if found[name][0] == max(found.values())[0]]
    if len(best) > 1 and found[best[0]][0]:
        raise InputError(
            f"Sheets {listing(best)} of {file} could each be meant. Choose one, as with ",
            Option("sheet", best[0]),
            ".",
        )
    for name in best[:1]:
        skip = found[name][1]
        header, *rows = sheets[name][skip:]
        cells = ([None if row[j] == "" else row[j] for row in rows] for j in range(len(header)))
        frame = pl.DataFrame(list(map(as_series, distinct(header), cells)))
        yield _without_blanks(frame, Places(range(skip + 2, skip + 2 + len(rows)), file), how)


def _without_blanks(frame: pl.DataFrame, places: Places, how: Format) -> Batch:
    """Drop a table's unnamed columns, and its rows with nothing in any cell."""
    blank = pl.Series([True])
    for column in sorted(frame, key=lambda column: column.dtype == pl.String):
        text = column.dtype == pl.String
        blank = blank & (column.str.strip_chars().fill_null("") == "" if text else column.is_null())
        if not blank.any():
            break
    else:
        frame = frame.filter(~blank)
        places = replace(places, rows=pl.Series(places.rows).filter(~blank))
    names = [name for name in frame.columns if not name.startswith(" (column")]
    return Batch.of([frame[name] for name in how.kept(names)], places, names)
