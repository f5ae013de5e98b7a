"""A text file as blocks of whole lines in UTF-8."""

import io
import warnings
from collections.abc import Iterator
from typing import IO, Any

import chardet

from ope.errors import InputError

FIRST_BLOCK, BLOCK = 2**21, 2**23
LONGEST_LINE = 2**24

# A log has too little prose to tell the older encodings apart, so only the commonest is guessed.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def blocks(raw: IO[bytes], file: str, encoding: str | None, *, quoted: bool) -> Iterator[bytes]:
    """With `quoted`, a block doesn't end inside quotation marks."""
    head = raw.read(FIRST_BLOCK)
    if not encoding:
        found = chardet.detect(head, max_bytes=FIRST_BLOCK, include_encodings=ENCODINGS)["encoding"]
        if found is None:
            raise InputError(f"{file} isn't a text file. Give format= or encoding=.")
        if found == "Windows-1252":
            warnings.warn(f"Reading {file} as {found}. Else give encoding=.", stacklevel=1)
        encoding = "utf-8" if found == "ascii" else found
    stream: IO[Any] = raw
    stream.seek(0)
    if encoding != "utf-8" or b"\r" in head:
        stream = io.TextIOWrapper(raw, encoding)

    def utf8(data: str | bytes) -> bytes:
        return data.encode() if isinstance(data, str) else data

    size = FIRST_BLOCK
    while block := utf8(stream.read(size)):
        rest = [utf8(stream.readline(LONGEST_LINE))]
        if len(rest[0]) >= LONGEST_LINE:
            raise InputError(f"{file} has a line longer than the limit, {LONGEST_LINE >> 20} MB.")
        inside = quoted and (b'"' in block and block.count(b'"') % 2) ^ (rest[0].count(b'"') % 2)
        while inside and len(rest) < 10_000 and (line := utf8(stream.readline(LONGEST_LINE))):
            rest.append(line)
            inside ^= line.count(b'"') % 2
        yield (block := b"".join([block, *rest]))
        size = BLOCK


def numbered_lines(text: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    """Each line, trimmed, with its number."""
    return enumerate((line.decode().strip() for block in text for line in block.splitlines()), 1)
