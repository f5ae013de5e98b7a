"""Parquet and Arrow. Only the columns that are asked for are decoded."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import polars as pl

from ope.read.formats.batch import BATCH_ROWS, Batch, Format, Places, distinct


def read_parquet(raw: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile

    source = ParquetFile(raw)
    stored = _flat(source.schema_arrow.empty_table()).column_names
    names = dict(zip(distinct(stored), stored, strict=True))
    pieces = source.iter_batches(
        how.head or BATCH_ROWS // 2, columns=[names[n] for n in how.kept(names)]
    )
    return _batches(pieces, names, file, how)


def read_arrow(raw: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    """Arrow's file format (Feather), or its streaming format."""
    from pyarrow import ipc

    is_file = raw.read(6) == b"ARROW1"
    raw.seek(0)
    source = (ipc.open_file if is_file else ipc.open_stream)(raw)
    stored = _flat(source.schema.empty_table()).column_names
    names = dict(zip(distinct(stored), stored, strict=True))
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


def _flat(table: Any) -> Any:
    """Nested records become columns with dotted names."""
    while (flatter := table.flatten()).column_names != table.column_names:
        table = flatter
    return table


def from_arrow(name: str, column: Any) -> pl.Series:
    """An Arrow column, in the nearest type that Polars has."""
    import pyarrow as pa

    if isinstance(column.type, pa.BaseExtensionType):
        column = column.cast(column.type.storage_type)
    if pa.types.is_decimal256(column.type):
        column = column.cast(pa.string())
    if pa.types.is_timestamp(column.type) and column.type.tz:  # Polars has no zone like +05:30
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    return pl.Series(name, column)
