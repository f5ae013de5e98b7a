"""The options of `read_log` that are data themselves: a range, the actions, their features."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.data.labels import in_order, label
from ope.data.names import find
from ope.data.roles import ACTION, AVAILABLE, CHOSEN, REQUEST
from ope.data.rounding import improper
from ope.data.values import labels
from ope.errors import InputError, Option, listing
from ope.read.cells import Cells, Rules
from ope.read.columns import other
from ope.read.decisions import decisions
from ope.read.findings import Findings
from ope.read.formats.batch import Batch, Format, Places, as_series
from ope.read.join import Lookup
from ope.read.roles import Roles


def read_range(given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    ends = pl.Series(np.ravel(given).astype(str)).cast(pl.Float64, strict=False).to_numpy()
    if not (len(ends) == 2 and np.isfinite(ends).all() and ends[0] < ends[1]):
        raise InputError(
            Option("reward_range"), f" needs two numbers, the lower one first, not {given!r}."
        )
    return float(ends[0]), float(ends[1])


def check_together(asked: dict[str, Any], *, continuous: bool, **timing: Any) -> None:
    """Refuse options that need or exclude one another. `timing` has the events, and theirs."""
    if asked[CHOSEN] and not asked[REQUEST]:
        raise InputError(
            Option("chosen"),
            " marks one row of each request. Name the request's id with ",
            Option("request", blank="COLUMN"),
            ".",
        )
    if asked[CHOSEN] and asked[AVAILABLE]:
        raise InputError(
            "With ",
            Option("chosen"),
            " the rows are the offers, so leave out ",
            Option("available"),
            ".",
        )
    if continuous and (asked[CHOSEN] or asked[AVAILABLE]):
        raise InputError("Continuous actions can't be listed as offers.")
    for name in ("window", "event_time"):
        if timing["events"] is None and timing[name] is not None:
            raise InputError(Option(name), " applies to a table of ", Option("events"), ".")


def read_constant(given: Any, columns: Sequence[str], *, continuous: bool) -> Any:
    """A propensity that is given as a number, or as one for each action, instead of a column."""
    if isinstance(given, Mapping):
        shares = {label(action): share for action, share in given.items()}
        for share in shares.values():
            _check_share(share, 1)
        if exceed_one(list(shares.values())):
            raise InputError(Option("propensity"), f" has shares that sum to over 1: {given}.")
        return {action: float(share) for action, share in shares.items()}
    constant = None
    if not find(str(given), columns):
        with suppress(TypeError, ValueError):
            constant = float(given)
    if constant is not None:
        _check_share(constant, np.inf if continuous else 1)
    return constant


def exceed_one(shares: Sequence[float]) -> bool:
    """Whether these sum to more than 1, and not just by rounding."""
    return sum(shares) > 1 and improper(np.array([shares], dtype=float)).item()


def _check_share(share: Any, most: float) -> None:
    if not (isinstance(share, Real) and 0 < float(share) <= most):
        raise InputError(
            Option("propensity", python="propensity"),
            f" must be above 0 and at most {most:g}, not {share!r}.",
        )


def read_actions(given: Any) -> pl.Series | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(
            Option("actions"), f" needs a list of labels, such as range(10), not {given!r}."
        )
    listed = labels(as_series(ACTION, list(given))).cast(pl.String)
    if listed.has_nulls() or listed.is_duplicated().any():
        raise InputError(Option("actions"), f" must name each action once: {listing(listed)}.")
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
    cells = Cells.of(Batch(frame, Places(range(frame.height))), rules, Findings())
    rows = decisions(cells).select(ACTION).cast(pl.String)
    return rows.hstack([other(cells, name) for name in found.table.columns])
