"""Parquet and Arrow. Only the columns that are asked for are decoded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import polars as pl

from ope.data.names import plain_name
from ope.read.formats.batch import BATCH_ROWS, Batch, Format, Places, distinct

BATCH_CELLS, STRETCH = 2**22, 2 * BATCH_ROWS  # the most cells and rows that are decoded at once
LONGEST_GROUP = 2**21  # rows; Polars goes through a row group from its start, for each stretch


def read_parquet(raw: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    """Polars decodes twice as fast. Arrow knows more types, and can stop inside a row group."""
    from pyarrow.parquet import ParquetFile

    source = ParquetFile(raw, buffer_size=2**18, pre_buffer=False)
    names = _names(source.schema_arrow)
    kept = [names[name] for name in how.kept(names)]
    size = min(how.head or STRETCH, STRETCH, max(BATCH_CELLS // (len(kept) + 1), 1024))
    if how.head or not kept or not _suits_polars(source):
        # With no columns, Arrow makes all of the file's batches at once: let them be few.
        pieces = source.iter_batches(
            size if kept else STRETCH, columns=kept, use_threads=bool(how.head)
        )
        yield from _batches(pieces, names, file, how)
        return
    labels = pl.selectors.by_name([name for name in kept if plain_name(name) in how.labels])
    raw.seek(0)
    scan = pl.scan_parquet(raw).select(kept).cast({labels & pl.selectors.string(): pl.Categorical})
    for start, end in pairwise(_cuts(source.metadata, size)):
        rows = scan.slice(start, end - start).collect()
        yield Batch(rows, Places(range(start + 1, start + 1 + rows.height), file), names=[*names])


def _cuts(about: Any, size: int) -> list[int]:
    """Where stretches of at most `size` rows end. Each row group that one cuts is decoded twice."""
    cuts, end = [0], 0
    for group in map(about.row_group, range(about.num_row_groups)):
        if end + group.num_rows - cuts[-1] > size:
            cuts += range(end, end + group.num_rows, size)
        end += group.num_rows
    return sorted({*cuts, end})


def scan_parquet(path: Path) -> tuple[pl.LazyFrame, int] | None:
    """A file as Polars scans it, and its rows; None if it isn't Parquet that suits Polars."""
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":  # which spares text files the loading of Arrow
            return None
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with suppress(pa.ArrowInvalid), ParquetFile(path) as source:
        if _suits_polars(source):
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            return scan, source.metadata.num_rows
    return None


def _suits_polars(source: Any) -> bool:
    """Whether Polars has the file's names and types as they are, and can find a stretch of it."""
    schema, about = source.schema_arrow, source.metadata
    plain = list(_names(schema)) == schema.names and all(_for_polars(t) == t for t in schema.types)
    return plain and about.num_rows <= LONGEST_GROUP * about.num_row_groups


def read_arrow(raw: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    """Arrow's file format (Feather), or its streaming format."""
    from pyarrow import ipc

    is_file = raw.read(6) == b"ARROW1"
    raw.seek(0)
    source = (ipc.open_file if is_file else ipc.open_stream)(raw)
    names = _names(source.schema)
    pieces = map(source.get_batch, range(source.num_record_batches)) if is_file else source
    return _batches(pieces, names, file, how)


def _batches(
    pieces: Iterable[Any], names: dict[str, str], file: str, how: Format
) -> Iterator[Batch]:
    """`names` gives each column's name in the file."""
    import pyarrow as pa

    row, kept = 1, how.kept(names)
    for piece in pieces:
        for start in range(0, piece.num_rows, BATCH_ROWS):
            rows = piece.slice(start, BATCH_ROWS)
            table = _flat(pa.Table.from_batches([rows]))
            columns = [from_arrow(name, table[names[name]]) for name in kept]
            yield Batch.of(columns, Places(range(row, row + rows.num_rows), file), names)
            row += rows.num_rows


def arrow_columns(stream: Any) -> dict[str, Any]:
    """The columns of anything that gives an Arrow stream, such as a DuckDB result."""
    import pyarrow as pa

    table = _flat(pa.RecordBatchReader.from_stream(stream).read_all())
    return dict(zip(distinct(table.column_names), table.columns, strict=True))


def _leaves(fields: Iterable[Any]) -> Iterator[Any]:
    """A schema's columns, as `_flat` would give them."""
    import pyarrow as pa

    for field in fields:
        yield from _leaves(field.flatten()) if pa.types.is_struct(field.type) else [field]


def _names(schema: Any) -> dict[str, str]:
    """Each column's name in the file, by the name that it is given here."""
    stored = [field.name for field in _leaves(schema)]
    return dict(zip(distinct(stored), stored, strict=True))


def _flat(table: Any) -> Any:
    """Nested records become columns with dotted names."""
    while (flatter := table.flatten()).column_names != table.column_names:
        table = flatter
    return table


def from_arrow(name: str, column: Any) -> pl.Series:
    """An Arrow column, in the nearest type that Polars has."""
    import pyarrow as pa

    kind = _for_polars(column.type)
    table = pa.Table.from_arrays([column if kind == column.type else column.cast(kind)], [name])
    return pl.DataFrame(table.to_reader()).to_series()  # as a stream, it needs no Arrow kernels


def _for_polars(kind: Any) -> Any:
    import pyarrow as pa

    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if pa.types.is_decimal256(kind):
        return pa.string()
    if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        return pa.timestamp(kind.unit, "UTC")  # Polars has no zone like +05:30
    return kind
