"""Any source as batches: files, frames, dicts and Arrow streams."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from ope.data.labels import as_labels
from ope.data.names import plain_name
from ope.errors import InputError
from ope.read.formats.batch import (
    BATCH_ROWS,
    Batch,
    Format,
    Places,
    as_series,
    distinct,
    flat_columns,
)
from ope.read.formats.columnar import arrow_columns, from_arrow
from ope.read.formats.files import read_file
from ope.read.formats.paths import File, find_files


@dataclass(frozen=True)
class Files:
    """The files that a path stood for when it was given."""

    name: str
    files: list[File]


@dataclass(frozen=True, eq=False)
class Table:
    """A frame's columns as they were when it was given. Each is converted when it is asked for."""

    columns: dict[str, Any]
    convert: Callable[[str, Any], pl.Series]
    index: Any  # the rows' labels


def is_path(source: Any) -> bool:
    """Whether this is a path, or a list of them."""
    paths = source if isinstance(source, list | tuple) else [source]
    return bool(paths) and all(
        isinstance(p, str | os.PathLike | zipfile.Path | Files) for p in paths
    )


def is_dask(source: Any) -> bool:
    """Whether this is a Dask frame."""
    return hasattr(source, "to_delayed")


def own_index(source: Any) -> Any:
    """A pandas frame's row labels, unless they merely count the rows."""
    if not isinstance(source, Table) or isinstance(source.index, range):
        return None
    return None if np.array_equal(source.index, np.arange(len(source.index))) else source.index


def name_of(source: Any) -> str:
    """What messages call a path, or a list of them."""
    if isinstance(source, Files):
        return source.name
    return ", ".join(map(str, source)) if isinstance(source, list | tuple) else str(source)


def rereadable(source: Any) -> Any:
    """The source as `Files` or a `Table`, which give the same rows each time that they are read."""
    if isinstance(source, Files | Table) or is_dask(source):
        return source
    return Files(name_of(source), find_files(source)) if is_path(source) else _table(source)


def columns_of(source: Any, how: Format) -> list[str]:
    """The columns that any of the files starts with. Records may bring more of them later."""
    source = rereadable(source.head(0) if is_dask(source) else source)
    if isinstance(source, Table):
        return list(source.columns)
    how = replace(how, keep=lambda _: False, head=1)
    names: list[str] = []
    for batch in (batch for file in source.files for batch in islice(read_file(file, how), 1)):
        known = set(map(plain_name, names))  # files of one log may spell a name differently
        names += [name for name in batch.columns if plain_name(name) not in known]
    return names


def batches(source: Any, how: Format) -> Iterator[Batch]:
    """The source's rows. A file's next batch is parsed while the caller works on this one."""
    source = rereadable(source)
    if isinstance(source, Table):
        if how.head:
            top = {name: getattr(c, "iloc", c)[: how.head] for name, c in source.columns.items()}
            source = replace(source, columns=top, index=source.index[: how.head])
        found: Iterator[Batch] = iter([from_frame(source, how.keep)])
    else:
        found = (batch for file in source.files for batch in read_file(file, how))
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, found, None)
        while batch := coming.result():
            coming = reader.submit(next, found, None)
            for start in range(0, batch.frame.height or bool(batch.skipped), BATCH_ROWS):
                rows = batch.frame.slice(start, BATCH_ROWS)
                places = replace(batch.places, rows=batch.places.rows[start : start + BATCH_ROWS])
                yield replace(batch, frame=rows, places=places, skipped=batch.skipped * (not start))


def from_frame(source: Any, keep: Callable[[str], bool] | None = None) -> Batch:
    """A source in memory as one batch."""
    table = rereadable(source)
    names = Format(keep=keep).kept(table.columns)
    columns = [table.convert(name, table.columns[name]) for name in names]
    return Batch.of(columns, Places(table.index), table.columns)


def _table(source: Any) -> Table:
    if isinstance(source, Mapping) and _are_arrays(list(source.values())):
        columns = dict(zip(distinct(source), map(np.array, source.values()), strict=True))
        return Table(columns, pl.Series, range(len(next(iter(source.values())))))
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.lazy().collect()
        return Table(flat_columns(frame), pl.Series, range(frame.height))
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "iloc"):
        columns = arrow_columns(source)
        return Table(columns, from_arrow, range(max(map(len, columns.values()), default=0)))
    import pandas as pd

    if not isinstance(source, pd.DataFrame | Mapping | list):
        raise InputError(f"Expected a path, a DataFrame or a dict, not a {type(source).__name__}.")
    try:
        table = pd.DataFrame(source).copy(deep=pd.__version__ < "3")  # it now copies on writing
    except ValueError as error:
        raise InputError(f"Can't make a table of this {type(source).__name__}: {error}") from error
    columns = dict(zip(distinct(table.columns), (c for _, c in table.items()), strict=True))
    levels = [name for name in table.index.names if name and name not in table]
    columns |= {str(name).strip(): table.index.get_level_values(name) for name in levels}
    return Table(columns, _from_pandas, table.index)


def _are_arrays(columns: list[Any]) -> bool:
    """Whether Polars can take these as they are, which spares loading pandas."""
    plain = all(type(c) is np.ndarray and c.ndim == 1 and c.dtype.kind in "biufU" for c in columns)
    return plain and len(set(map(len, columns))) == 1


def _from_pandas(name: str, values: Any) -> pl.Series:
    if values.dtype == "category":
        levels = as_series(name, values.array.categories.tolist())
        if not (levels.dtype.is_float() and (levels % 1 != 0).any()):  # fractions are no codes
            levels = as_labels(levels).cast(pl.Categorical)
        return levels.gather(pl.Series(values.array.codes).replace(-1, None))
    if hasattr(values.array, "to_dense"):
        return _from_pandas(name, type(values)(values.array.to_dense()))
    if getattr(values.dtype, "tz", None):  # Polars has no zone like +05:30
        values = type(values)(values.array.tz_convert("UTC"))
    if values.dtype.kind in "biufM" or values.dtype == "string":
        return pl.Series(name, pl.from_pandas(values))
    cells = (cell.item() if isinstance(cell, np.generic) else cell for cell in values)
    return as_series(
        name, [None if gone else c for c, gone in zip(cells, values.isna(), strict=True)]
    )
