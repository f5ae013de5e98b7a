"""A text file as blocks of whole lines in UTF-8."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, Any

from ope.errors import InputError, Option

FIRST_BLOCK, BLOCK = 2**21, 2**23
LONGEST_LINE = 2**24

UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WINDOWS = ["cp874", "cp932", "gb18030", "cp949", "big5hkscs", *(f"cp125{k}" for k in range(9))]
WESTERN = "Windows-1252"  # the commonest, which a few words can't speak for: always offered
CLEARLY = 1.5  # how much likelier one reading must be than the next


def blocks(
    raw: io.BufferedReader, file: str, encoding: str | None, *, quoted: bool
) -> Iterator[bytes]:
    """With `quoted`, a block doesn't end inside quotation marks."""
    head = raw.peek(FIRST_BLOCK)
    encoding = encoding or _encoding(head, file)
    stream: IO[Any] = raw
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
        yield (block := b"".join([block.removeprefix(BOM_UTF8), *rest]))
        size = BLOCK


def _encoding(head: bytes, file: str) -> str:
    """The encoding that chardet finds. If another is about as likely, the user must choose."""
    import chardet

    guesses = chardet.detect_all(
        head, ignore_threshold=True, max_bytes=len(head) + 1, include_encodings=UNICODE + WINDOWS
    )
    name, confidence = guesses[0]["encoding"], guesses[0]["confidence"]
    if name is None:
        raise InputError(
            f"{file} is neither text nor a format that is read. Save it as Parquet or CSV or, if "
            "it is text, give ",
            Option("encoding", blank="NAME"),
            ".",
        )
    close = [str(g["encoding"]) for g in guesses if CLEARLY * g["confidence"] > confidence]
    if close[1:] and len(_readings(head, close)) > 1:
        readings = _readings(head, [WESTERN, *close])
        choices = [
            (" ", Option("encoding", e), f" for {word!r:.40}") for word, e in readings.items()
        ]
        parts = [part for choice in choices[:4] for part in (" or", *choice)][1:]
        raise InputError(
            f"{file} isn't Unicode, and could be read in several ways. Give", *parts, "."
        )
    return "utf-8" if name == "ascii" else name


def _readings(head: bytes, encodings: list[str]) -> dict[str, str]:
    """The word on which these encodings differ most: each reading, and the first that gives it."""
    texts = (re.findall(r"[^\s,;|]+", head.decode(e, "ignore")) for e in encodings)
    words = max(zip(*texts, strict=False), key=lambda words: len(set(words)), default=())
    return {word: encodings[words.index(word)] for word in words}


def numbered_lines(text: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    """Each line, trimmed, with its number."""
    return enumerate((line.decode().strip() for block in text for line in block.splitlines()), 1)
