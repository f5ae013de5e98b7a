"""The options of `read_log` that are data themselves: propensities, actions and their features."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.labels import find, label, need
from ope.data.rounding import improper
from ope.data.schema import ACTION
from ope.data.values import labels
from ope.errors import InputError, Option, check_choice, listing
from ope.read.columns import others, role
from ope.read.formats import Format, as_series
from ope.read.roles import Roles, option_of
from ope.read.table import ORIGIN, Check, Table

NEEDS = [("chosen", "request"), ("rank", "request"), ("click_model", "rank")]
NEEDS += [("examination", "click_model"), ("window", "events"), ("event_time", "events")]
EXCLUDES = [*combinations(["chosen", "rank", "available", "continuous"], 2), ("rank", "episode")]


def read_separator(given: str | None) -> str | None:
    """The character between cells."""
    given = "\t" if given in ("tab", r"\t") else given
    if given and len(given.encode()) != 1:
        raise InputError(f"{Option('separator')} must be one plain character, not {given!r}.")
    return given


def check_together(asked: dict[str, Any], **given: Any) -> None:
    """Refuse options that need or exclude one another. `asked` has those that name a role."""
    given |= {option_of(each): name for each, name in asked.items()}
    for option, needed in NEEDS:
        if given[option] is not None and given[needed] is None:
            blank = "COLUMN" if needed in ("request", "rank") else ""
            raise InputError(f"{Option(option)} needs {Option(needed, blank=blank)} as well.")
    for option, other in EXCLUDES:
        if given[option] and given[other]:
            raise InputError(f"With {Option(option)}, leave out {Option(other)}.")


def own_keys(on: list[str], table: Table) -> list[str]:
    """Those of the keys that a table has, where two tables share one list of them."""
    return [name for name in on if find(name, table.columns)] or on


def read_examination(click_model: str | None, given: Any) -> tuple[float, ...]:
    """The position-based model's curve: how often each slot is looked at."""
    check_choice("click model", click_model, [None, "cascade", "item_position", "position"])
    curve = _numbers([] if given is None else given)
    if (click_model == "position") != bool(len(curve)) or not all(0 < x < np.inf for x in curve):
        raise InputError(
            "The click model 'position', and no other, needs how often each slot is looked at, as "
            f"numbers above 0 from the top slot down: {Option('examination', [1, 0.6, 0.4])}."
        )
    return tuple(curve.tolist())


def _numbers(given: Any) -> Array:
    """What isn't a number becomes NaN."""
    return pl.Series(np.ravel(given).astype(str)).cast(pl.Float64, strict=False).to_numpy()


def read_constant(given: Any, columns: Sequence[str], continuous: bool) -> Any:
    """A propensity that is given as a number, or as one for each action, instead of a column."""
    if isinstance(given, Mapping):
        shares = {label(action): _share(share, 1) for action, share in given.items()}
        if exceed_one(list(shares.values())):
            raise InputError(f"{Option('propensity')} has shares that sum to over 1: {given}.")
        return shares
    if find(str(given), columns) or np.isnan(number := _numbers(str(given)).item()):
        return None
    return _share(number, np.inf if continuous else 1)


def exceed_one(shares: Sequence[float]) -> bool:
    """Whether these sum to more than 1, and not just by rounding."""
    return sum(shares) > 1 and improper(np.array([shares], dtype=float)).item()


def _share(share: Any, most: float) -> float:
    if not (isinstance(share, Real) and 0 < float(share) <= most):
        option = Option("propensity", python="propensity")
        raise InputError(f"{option} must be above 0 and at most {most:g}, not {share!r}.")
    return float(share)


def read_actions(given: Any, items: pl.DataFrame | None) -> list[str]:
    """The labels of the actions that were listed, or else of those that have features."""
    if given is None:
        return [] if items is None else items[ACTION].to_list()
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(
            f"{Option('actions')} needs a list of labels, such as range(10), not {given!r}."
        )
    listed = labels(as_series(ACTION, list(given)))
    if listed.has_nulls() or listed.is_duplicated().any():
        raise InputError(f"{Option('actions')} must name each action once: {listing(listed)}.")
    return listed.to_list()


def read_items(source: Any, action: str, how: Format) -> pl.DataFrame:
    """Features of the actions, from a table with the log's action column or a pandas index."""
    if hasattr(source, "iloc") and action not in source:
        source = source.rename_axis(action)
    elif isinstance(source, pl.DataFrame):
        source = source.rename({ACTION: action}, strict=False)
    table = Table.open(source, "the items", how)
    roles = Roles({ACTION: need(action, table.columns, table.name)})
    features = [column for column in table.columns if column not in roles.stored]
    found = table.read(lambda: [*role(table, roles, ACTION), *others(table, roles, features)])
    again = ~pl.col(ACTION).is_first_distinct()
    table.check(found, [Check(roles.names[ACTION], again, "it repeats an item.")])
    return found.drop(ORIGIN).cast({ACTION: pl.String}).collect()
