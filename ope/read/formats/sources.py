"""Any source as batches: files, frames and dicts."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ope.errors import InputError
from ope.read.formats.batch import BATCH_ROWS, Batch, Format, Places, as_series, distinct
from ope.read.formats.files import find_files, read_file


def is_path(source: Any) -> bool:
    """Whether this is a path, or a list of them."""
    paths = source if isinstance(source, list | tuple) else [source]
    return bool(paths) and all(isinstance(path, str | os.PathLike | zipfile.Path) for path in paths)


def is_dask(source: Any) -> bool:
    """Whether this is a Dask frame."""
    return hasattr(source, "to_delayed")


def own_index(source: Any) -> Any:
    """A pandas frame's row labels, unless they merely count the rows."""
    if not hasattr(source, "iloc") or is_dask(source):
        return None
    return None if np.array_equal(source.index, np.arange(len(source))) else source.index


def name_of(source: Any) -> str:
    """What messages call a source."""
    if not is_path(source):
        return "the log"
    return ", ".join(map(str, source)) if isinstance(source, list | tuple) else str(source)


def batches(source: Any, how: Format) -> Iterator[Batch]:
    """The source's rows. A file's next batch is parsed while the caller works on this one."""
    if not is_path(source):
        whole = from_frame(source)
        for start in range(0, whole.frame.height, BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            yield Batch(whole.frame[rows], Places(whole.places.rows[rows]))
        return
    found = (batch for file in find_files(source) for batch in read_file(file, how))
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, found, None)
        while batch := coming.result():
            coming = reader.submit(next, found, None)
            if batch.frame.height:
                yield replace(batch, frame=_flat(batch.frame))


def from_frame(source: Any) -> Batch:
    """A pandas or Polars frame, a dict of columns or a list of records."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.lazy().collect()
        return Batch(_flat(frame), Places(range(frame.height)))
    import pandas as pd

    if not isinstance(source, pd.DataFrame | Mapping | list):
        raise InputError(f"Expected a path, a DataFrame or a dict, not a {type(source).__name__}.")
    try:
        table = pd.DataFrame(source)
    except ValueError as error:
        raise InputError(f"Can't make a table of this {type(source).__name__}: {error}") from error
    columns = [_column(name, table.iloc[:, j]) for j, name in enumerate(distinct(table.columns))]
    levels = [name for name in table.index.names if name and name not in table]
    columns += [_column(str(name), table.index.get_level_values(name)) for name in levels]
    return Batch(_flat(pl.DataFrame(columns)), Places(table.index))


def _column(name: str, values: Any) -> pl.Series:
    if values.dtype == "category":
        levels = as_series(name, values.array.categories.tolist()).cast(pl.String)
        return levels.cast(pl.Categorical).gather(pl.Series(values.array.codes).replace(-1, None))
    if values.dtype.kind in "biufM" or values.dtype == "string":
        return pl.Series(name, pl.from_pandas(values))
    cells = (
        cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell for cell in values
    )
    return as_series(
        name, [None if gone else c for c, gone in zip(cells, values.isna(), strict=True)]
    )


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Nested records become columns with dotted names."""
    while nested := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return pl.DataFrame(dict(zip(distinct(frame.columns), frame, strict=True)))
