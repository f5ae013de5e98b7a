"""Tables under a header: CSV and Excel."""

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from ope.data.frames import stored
from ope.data.labels import plain_name
from ope.errors import InputError, Option, check_choice, listing
from ope.read.formats import LINE, RAGGED, Format, as_series, distinct, placed

TOP = 100  # the header is among this many rows
GLANCE = 2000  # these first lines of a file say whether Polars can be left alone with it
EXTRA = "ope:extra"

os.environ.setdefault("POLARS_CSV_CHUNK_SIZE", str(2**22))  # its own 32 MB cost 250 MB more memory


def _find_header(rows: Iterable[Iterable[Any]], wanted: Sequence[str]) -> tuple[int, int, int]:
    """The best row's wanted names and its cells, and its place: a title may stand above it."""
    names = set(map(plain_name, wanted))
    cells = [{plain_name(str(cell).strip('" ')) for cell in row} - {""} for row in rows] or [set()]
    scores = [(len(names & found), min(len(found), 2)) for found in cells]
    best = scores.index(max(scores))
    return scores[best][0], len(cells[best]), best


def read_csv(path: Path, file: str, how: Format, _: str) -> pl.LazyFrame:
    """Every cell as text. Polars scans a regular file, and Python's parser reads any other."""
    with path.open(encoding="utf-8") as text:
        top = [line.rstrip("\n") for line in islice(text, GLANCE)] or [""]
    found = {
        mark: _find_header((line.split(mark) for line in top[:TOP]), how.wanted)
        for mark in how.separator or ",;\t|"
    }
    separator = max(found, key=lambda mark: found[mark][:2])
    skip = found[separator][2]
    names = distinct(next(csv.reader(top[skip:], delimiter=separator, skipinitialspace=True)))
    _refuse_joined_rows(path, file, separator, len(names), skip)
    lines = pl.scan_lines(path, glob=False) if how.careful else pl.LazyFrame({"line": top})
    odd = _odd_lines(lines.with_row_index(LINE, 1).slice(skip), separator, len(names))
    if not odd["blank"].all():
        return _named(_row_by_row(path, file, separator, names, skip), file)
    # Polars pads a short row in silence, and one more column catches the rest of a long one.
    frame = pl.scan_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=skip,
        schema=dict.fromkeys([*names, EXTRA], pl.String),
        missing_columns="insert",
        glob=False,
    ).with_row_index(LINE, skip + 1)
    if not how.careful:
        short = pl.col(names[-1]).str.strip_chars().fill_null("") == ""
        frame = frame.with_columns((short | pl.col(EXTRA).is_not_null()).alias(RAGGED))
    rows = frame.slice(1).drop(EXTRA)
    if odd.height:
        rows = rows.remove(pl.col(LINE).is_in(odd[LINE].implode()))
    return _named(rows, file)


def _refuse_joined_rows(path: Path, file: str, separator: str, width: int, skip: int) -> None:
    """Where each line is a whole row, a quoted cell that runs over lines would swallow rows."""
    with path.open("rb") as raw:  # this is four times as quick, and settles it for most files
        if not any(b'"' in block for block in iter(partial(raw.read, 2**18), b"")):
            return
    mark, line = pl.escape_regex(separator), pl.col("line")
    lines = pl.scan_lines(path, glob=False).with_row_index(LINE, 1).slice(skip)
    opens = lines.filter(line.str.contains(rf'(^|{mark})"[^"]*$')).select(pl.min(LINE))
    whole = (line.str.count_matches(mark) == width - 1) | (line == "")
    if (row := opens.collect().item()) and lines.select(whole.all()).collect().item():
        raise InputError(
            f"Can't read row {row} of {file}: a quotation mark opens a cell and isn't closed, so "
            "it would swallow the rows below. Export the file with its text in quotation marks."
        )


def _odd_lines(lines: pl.LazyFrame, separator: str, width: int) -> pl.DataFrame:
    """The lines that aren't one standard row of so many cells, and whether each is "blank"."""
    mark, line = pl.escape_regex(separator), pl.col("line")
    bare = line.str.replace_all(rf'(^|{mark})"([^"]|"")*"', "$1")
    whole = (bare.str.count_matches(mark) == width - 1) & ~bare.str.contains('"')
    blank = line.str.contains(rf'^(\s|{mark}|"")*$')
    return lines.filter(blank | ~whole).select(LINE, blank=blank).collect()


def _row_by_row(path: Path, file: str, separator: str, names: list[str], skip: int) -> pl.LazyFrame:
    """Allow stray spaces, quotation marks and separators, and name a row that can't be read."""
    width, schema = len(names), pl.Schema(dict.fromkeys(names, pl.String) | {LINE: pl.Int64})

    def rows(escape: str | None) -> Iterator[list[Any]]:
        number, dialect = skip + 1, {"skipinitialspace": True, "strict": True, "escapechar": escape}
        with path.open(encoding="utf-8") as text:
            found = csv.reader(islice(text, skip, None), delimiter=separator, **dialect)  # type: ignore[arg-type]
            try:
                for number, cells in enumerate(islice(found, 1, None), skip + 2):
                    if any(map(str.strip, cells if len(cells) < width else cells[width:])):
                        number -= 1
                        has = f"{len(cells)} cells" if cells[1:] else "one cell"
                        raise csv.Error(f"it has {has}, and the header has {width}")
                    if any(map(str.strip, cells)):
                        yield [*cells[:width], number]
            except csv.Error as error:
                raise InputError(
                    f"Can't read row {number + 1} of {file}: {error}. Check its quotation marks "
                    f"and its separators ({separator!r})."
                ) from error

    def read(escape: str | None) -> pl.LazyFrame:
        found = rows(escape)
        some = iter(lambda: list(islice(found, 2**21 // width)), [])
        frames = (pl.DataFrame(each, schema, orient="row") for each in some)
        frame = stored(frames, lambda parts: pl.concat([pl.LazyFrame(schema=schema), *parts]))
        return frame.with_columns(pl.selectors.string().replace("", None))

    try:
        return read(None)
    except InputError:
        with suppress(InputError):  # Spark and MySQL put a backslash before a quotation mark
            return read("\\")
        raise


def read_excel(path: Path, file: str, how: Format) -> pl.LazyFrame:
    """The sheet that has the wanted columns."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as raw:
        book = CalamineWorkbook.from_filelike(raw)
    if how.sheet:
        check_choice(f"sheet of {file}", how.sheet, book.sheet_names)
    names = [how.sheet] if how.sheet else book.sheet_names
    loaded = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    sheets = {name: sheet.to_python(skip_empty_area=False) for name, sheet in loaded.items()}
    found = {name: _find_header(rows[:TOP], how.wanted) for name, rows in sheets.items()}
    name = max(found, key=found.__getitem__)
    if (best := [each for each in found if found[each][0] == found[name][0] > 0])[1:]:
        raise InputError(
            f"Sheets {listing(best)} of {file} could each be meant. Choose one, as with "
            f"{Option('sheet', best[0])}."
        )
    skip = found[name][2]
    header, *rows = sheets[name][skip:] or [[]]
    kept = {k: row for k, row in enumerate(rows, skip + 2) if "".join(map(str, row)).strip()}
    columns = [pl.Series(LINE, [*kept], pl.Int64)]
    for j, title in enumerate(distinct(header)):
        columns.append(as_series(title, [None if r[j] == "" else r[j] for r in kept.values()]))
    return _named(pl.LazyFrame(columns), file)


def _named(frame: pl.LazyFrame, file: str) -> pl.LazyFrame:
    """A table without its unnamed columns."""
    return placed(frame.drop(pl.selectors.starts_with(" (column")), file, None)
