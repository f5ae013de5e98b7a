"""Parquet and Arrow. Only the columns that are asked for are decoded."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from ope.data.names import plain_name
from ope.read.formats.batch import BATCH_ROWS, Batch, Format, Places, distinct

BATCH_CELLS = 2**22


def read_parquet(raw: IO[bytes], file: str, how: Format) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile

    about = ParquetFile(raw)
    names = _names(about.schema_arrow)
    kept = {name: names[name] for name in how.kept(names)}
    source = ParquetFile(
        raw,
        metadata=about.metadata,
        read_dictionary=[stored for name, stored in kept.items() if plain_name(name) in how.labels],
        buffer_size=2**18,  # or else a column's whole row group is loaded at once
        pre_buffer=False,
    )
    size = min(how.head or BATCH_ROWS, BATCH_ROWS, max(BATCH_CELLS // (len(kept) + 1), 1024))
    pieces = source.iter_batches(size, columns=list(kept.values()), use_threads=False)
    return _batches(pieces, names, file, how)


def scan_parquet(path: Path) -> tuple[pl.LazyFrame, int] | None:
    """A file as Polars scans it, and its rows; None if it isn't Parquet that Polars can open."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as source:
            schema, rows = source.schema_arrow, source.metadata.num_rows
    except pa.ArrowInvalid:
        return None
    if any(_for_polars(field.type) != field.type for field in _leaves(schema)):
        return None
    return pl.scan_parquet(path, glob=False, hive_partitioning=False), rows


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
    kind = _for_polars(column.type)
    return pl.Series(name, column if kind == column.type else column.cast(kind))


def _for_polars(kind: Any) -> Any:
    import pyarrow as pa

    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if pa.types.is_decimal256(kind):
        return pa.string()
    if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        return pa.timestamp(kind.unit, "UTC")  # Polars has no zone like +05:30
    return kind
