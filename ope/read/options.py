"""The options of `read_log` that are data themselves: a range, the actions, their features."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from ope.data.labels import in_order
from ope.data.roles import ACTION
from ope.data.values import labels
from ope.errors import InputError, listing
from ope.read.check import Rules, check
from ope.read.findings import Findings
from ope.read.formats.batch import Batch, Format, Places, as_series
from ope.read.join import Lookup
from ope.read.roles import Roles


def read_range(given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    ends = pl.Series(np.ravel(given).astype(str)).cast(pl.Float64, strict=False).to_numpy()
    if not (len(ends) == 2 and np.isfinite(ends).all() and ends[0] < ends[1]):
        raise InputError(f"reward_range= needs two numbers, the lower one first, not {given!r}.")
    return float(ends[0]), float(ends[1])


def read_actions(given: Any) -> pl.Series | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"actions= needs a list of labels, such as range(10), not {given!r}.")
    listed = labels(as_series(ACTION, list(given))).cast(pl.String)
    if listed.has_nulls() or listed.is_duplicated().any():
        raise InputError(f"actions= must name each action once: {listing(listed)}.")
    return listed if len(listed) else None


def all_actions(found: set[str], listed: pl.Series | None) -> list[str]:
    """The actions that were listed, and then the others, sorted."""
    first = [] if listed is None else listed.to_list()
    return first + in_order(found - set(first))


def read_items(source: Any, action: str, how: Format, decimal: str | None) -> pl.DataFrame:
    """Features of the actions, from a table with the log's action column or a pandas index."""
    if hasattr(source, "iloc") and action not in source:
        source = source.rename_axis(action)
    elif isinstance(source, pl.DataFrame):
        source = source.rename({ACTION: action}, strict=False)
    found = Lookup.read(source, [action], how, "the items")
    frame = pl.DataFrame([found.keys, *found.table])[found.order.arg_sort()]
    rules = Rules(Roles({ACTION: action}), decimal)
    rows = check(Batch(frame, Places(range(frame.height))), rules, Findings())
    return rows.cast({ACTION: pl.String})
