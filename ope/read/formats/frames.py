"""Sources in memory: pandas, Polars, Dask, Arrow, and dicts such as Open Bandit Pipeline's."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ope.data.frames import keep, stored
from ope.data.labels import as_labels
from ope.errors import InputError
from ope.read.formats import Format, as_series, distinct, flat, placed, stack

# A query with one of these steps may give its rows in another order each time that it runs.
UNORDERED = r"(?m)^\s*(\w+ JOIN|AGGREGATE|UNIQUE|SORT|UNION)"


def from_table(source: Any, how: Format) -> tuple[pl.LazyFrame, Any]:
    """The cells, and the rows' labels if they do more than count the rows."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = flat(source.lazy())
        return placed(keep(frame) if re.search(UNORDERED, frame.explain()) else frame, "", 0), None
    if hasattr(source, "to_delayed"):
        return _from_dask(source, how)
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "iloc"):
        import pyarrow as pa

        return placed(from_arrow(pa.RecordBatchReader.from_stream(source)), "", 0), None
    import pandas as pd

    if not isinstance(source, pd.DataFrame | Mapping | list):
        raise InputError(f"Expected a path, a DataFrame or a dict, not a {type(source).__name__}.")
    table = pd.DataFrame(source, copy=True)  # so that no later change reaches the log
    return placed(_from_pandas(table).lazy(), "", 0), None if _counts(table.index) else table.index


def from_arrow(pieces: Any, schema: Any = None) -> pl.LazyFrame:
    """Arrow's batches, in the nearest types that Polars has."""
    import pyarrow as pa

    def nearest(kind: Any) -> Any:
        if pa.types.is_struct(kind):
            return pa.struct([each.with_type(nearest(each.type)) for each in kind])
        if pa.types.is_timestamp(kind) and kind.tz:  # Polars has no zone like +05:30
            return pa.timestamp(kind.unit, "UTC")
        return pa.string() if pa.types.is_decimal256(kind) else kind

    schema = schema or pieces.schema
    names, kinds = distinct(schema.names), map(nearest, schema.types)
    schema = pa.schema(zip(names, kinds, strict=True))
    found = (pl.DataFrame(piece.rename_columns(names).cast(schema)) for piece in pieces)
    empty = pl.DataFrame(schema.empty_table()).lazy()
    return flat(stored(found, lambda parts: pl.concat([empty, *parts])))


def _from_dask(source: Any, how: Format) -> tuple[pl.LazyFrame, Any]:
    """One partition after another comes to this process, and is kept like a file's rows."""
    labels = []

    def partition(task: Any) -> pl.DataFrame:
        labels.append((rows := task.compute()).index)
        return _from_pandas(rows)

    def whole(parts: list[pl.LazyFrame]) -> pl.LazyFrame:
        return stack(how, [placed(part, f"partition {k}", 0) for k, part in enumerate(parts)])

    frame = stored(map(partition, source.to_delayed()), whole)
    index = labels[0].append(labels[1:])
    return frame, None if all(map(_counts, labels)) or _counts(index) else index


def _counts(index: Any) -> bool:
    return np.array_equal(index, np.arange(len(index)))


def _from_pandas(table: Any) -> pl.DataFrame:
    columns = dict(zip(distinct(table.columns), (c for _, c in table.items()), strict=True))
    levels = [name for name in table.index.names if name and name not in table]
    columns |= {str(name).strip(): table.index.get_level_values(name) for name in levels}
    return pl.DataFrame([_column(name, values) for name, values in columns.items()])


def _column(name: str, values: Any) -> pl.Series:
    if values.dtype == "category":
        levels = as_series(name, values.array.categories.tolist())
        if not (levels.dtype.is_float() and (levels % 1 != 0).any()):  # fractions are no codes
            levels = as_labels(levels).cast(pl.Categorical)
        return levels.gather(pl.Series(values.array.codes).replace(-1, None))
    if hasattr(values.array, "to_dense"):
        return _column(name, type(values)(values.array.to_dense()))
    if getattr(values.dtype, "tz", None):  # Polars has no zone like +05:30
        values = type(values)(values.array.tz_convert("UTC"))
    if values.dtype.kind in "biufM" or values.dtype == "string":
        return pl.Series(name, pl.from_pandas(values))
    cells = (cell.item() if isinstance(cell, np.generic) else cell for cell in values)
    present = zip(cells, values.notna(), strict=True)
    return as_series(name, [cell if there else None for cell, there in present])


KEYS = {"n_rounds", "n_actions", "pscore", "pscore_avg", "pscore_cascade"}
LOGGERS = {"pscore": "pi_b", "pscore_avg": "pi_b_avg"}  # the policy behind each propensity


def is_feedback(source: Any) -> bool:
    """Whether this dict has Open Bandit Pipeline's keys."""
    return isinstance(source, Mapping) and bool(KEYS & set(source))


def from_feedback(
    feedback: Mapping[str, Any], propensity: Any = "propensity"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The feedback as a dict of columns, and the options of `read_log` that it implies.

    `propensity` is the one that the user asked for, which decides whose logger is implied.
    """
    feedback = {key: value for key, value in feedback.items() if value is not None}
    columns = {key: np.asarray(value) for key, value in feedback.items() if np.ndim(value) == 1}
    context = _columns(feedback, "context")
    implied: dict[str, Any] = {"context": list(context)}
    if "slate_id" in columns:
        slates = np.unique(columns["slate_id"], return_inverse=True)[1]
        context = {name: c if len(c) == len(slates) else c[slates] for name, c in context.items()}
        columns["pscore"] = _slot_propensities(columns, slates)
        implied["episode"] = "slate_id"
    if "stratum_idx" in columns:
        implied["domain"] = "stratum_idx"
    key = next((k for k in LOGGERS if k in columns and propensity in (k, "propensity")), "")
    if key:
        columns["propensity"] = columns.pop(key)
    implied["propensity"] = "propensity" if key else propensity

    if count := feedback.get("n_actions", feedback.get("n_unique_action")):
        implied["actions"] = range(count)
        if features := _columns(feedback, "action_context"):
            implied["items"] = {"action": implied["actions"], **features}
    elif (action := columns.get("action")) is not None and action.dtype.kind == "f":
        implied["continuous"] = bool((action % 1).any())
    logger = np.asarray(feedback.get(LOGGERS.get(key, "")))
    if logger.ndim == 3:  # rows x actions x positions
        slots = columns.get("position", 0) if logger.shape[2] > 1 else 0
        implied["logger"] = logger[np.arange(len(columns["action"])), :, slots]
    return columns | context, implied


def _slot_propensities(columns: dict[str, Any], slates: Any) -> Any:
    """Each slot's probability given those above it. `pscore` is the whole slate's."""
    if not {"pscore_cascade", "position"} <= set(columns):
        raise InputError("A dict of slates needs 'position' and 'pscore_cascade'.")
    order = np.lexsort((columns["position"], slates))
    so_far = columns["pscore_cascade"][order]
    above = np.where(np.diff(slates[order], prepend=-1) == 0, np.roll(so_far, 1), 1)
    return (so_far / above)[np.argsort(order)]


def _columns(feedback: Mapping[str, Any], key: str) -> dict[str, Any]:
    if key not in feedback:
        return {}
    matrix = np.asarray(feedback[key])
    return {f"{key}_{j}": column for j, column in enumerate(matrix.reshape(len(matrix), -1).T)}
