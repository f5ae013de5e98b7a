"""A log's actions: their labels, those on offer, and the logger's probabilities of them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from math import inf

import numpy as np
import polars as pl

from ope.data import values
from ope.data.frames import with_kept
from ope.data.labels import in_order
from ope.data.log import Log
from ope.data.rounding import EXACT, beyond_rounding, rounding, unrounded
from ope.data.rows import Rows
from ope.data.schema import ACTION, AVAILABLE, CHOSEN, LOGGING, PROPENSITY, SLATE
from ope.errors import InputError, Option, listing
from ope.read.columns import TINY
from ope.read.options import exceed_one
from ope.read.roles import Roles
from ope.read.table import Check, Table

MOST_ACTIONS = 1_000_000
ROUNDED = r"\d[.,]\d{1,5}E\+[12]\d"  # what a spreadsheet leaves of a long id
UNEVEN = "a list needs one value for each available action, and this one's length differs."


def with_offers(table: Table, roles: Roles, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Rows with AVAILABLE and perhaps LOGGING, checked, with CHOSEN and the PROPENSITY there."""
    columns, chances = rows.collect_schema(), pl.col(LOGGING)
    place = pl.col(AVAILABLE).list.eval(pl.element() == pl.col(ACTION)).list.arg_max()
    rows = with_kept(rows, place.cast(pl.Int32).alias(CHOSEN))
    if roles.long:  # no one row of the source holds a request's lists
        lists = {ACTION: AVAILABLE, PROPENSITY: LOGGING}
        shown = {roles.names[role]: c for role, c in lists.items() if c in columns}
        table.check(rows.with_columns(**shown), [*_checks(roles, columns)], "the request of ")
    else:
        table.check(rows, [*_checks(roles, columns)])
    if LOGGING not in columns:
        return rows
    if rows.select(((chances.list.sum() - 1).abs() > EXACT).any()).collect().item():
        rows = with_kept(rows, values.by_batch(LOGGING, _unrounded, pl.List(pl.Float64)))
    return with_kept(rows, chances.list.get(CHOSEN).alias(PROPENSITY))


def _checks(roles: Roles, columns: pl.Schema) -> Iterator[Check]:
    names, offers = {AVAILABLE: roles.names[ACTION]} | roles.names, pl.col(AVAILABLE).list
    rule = "it isn't among the row's available actions."
    taken = offers.get(CHOSEN, null_on_oob=True)
    yield Check(names[ACTION], taken.ne_missing(pl.col(ACTION)), rule)
    if roles.long or LOGGING in columns:
        rule = "a request offers each action once. Has a join repeated some?"
        yield Check(names[AVAILABLE], offers.n_unique() < offers.len(), rule)
    if LOGGING in columns:
        name, chances = names[PROPENSITY], pl.col(LOGGING).list
        yield Check(name, chances.len().ne_missing(offers.len()), UNEVEN)
        gaps = chances.eval(~pl.element().is_between(0, inf).fill_null(False)).list.any()
        yield Check(name, gaps, "every action on offer needs a probability from 0 to 1.")
        off = values.by_batch(LOGGING, _far_from_1, pl.Boolean)
        yield Check(name, off, "the probabilities of a request's offers must sum to 1.")
        rule = "the action that was taken can't have had probability 0. Was it rounded?"
        yield Check(name, chances.get(CHOSEN, null_on_oob=True) < TINY, rule)
    for name in roles.context:
        if columns.get(name) == pl.List:
            yield Check(name, pl.col(name).list.len().ne_missing(offers.len()), UNEVEN)


def _far_from_1(chances: pl.Series) -> pl.Series:
    stated, lengths = chances.explode().to_numpy(), chances.list.len().to_numpy()
    return pl.Series(beyond_rounding(chances.list.sum().to_numpy(), stated, lengths))


def _unrounded(chances: pl.Series) -> pl.Series:
    owner = np.repeat(np.arange(len(chances)), chances.list.len())
    flat = pl.DataFrame({"owner": owner, LOGGING: unrounded(chances.explode().to_numpy(), owner)})
    return flat.group_by("owner", maintain_order=True).all()[LOGGING]


def all_labels(
    table: Table, roles: Roles, frame: pl.LazyFrame, rows: Rows, listed: list[str]
) -> list[str]:
    """The actions that were listed, and then the others, sorted."""
    taken, name = set(rows.propensities[ACTION]), roles.names[ACTION]
    if rounded := [action for action in taken if re.fullmatch(ROUNDED, action)]:
        rule = "a spreadsheet has rounded this id. Export the column again, as text."
        table.check(frame, [Check(name, pl.col(ACTION).is_in(rounded), rule)])
    if listed and taken - {*listed}:
        rule = "it isn't among the actions or items that were given."
        table.check(frame, [Check(name, ~pl.col(ACTION).is_in(listed), rule)])
    if AVAILABLE in frame.collect_schema():
        offered = frame.select(AVAILABLE).explode(AVAILABLE).drop_nulls().unique().collect()
        taken |= set(offered[AVAILABLE])
    if len(taken) > MOST_ACTIONS:
        mend = f"If the action is an amount, give {Option('continuous', True)}."
        raise InputError(f"The log has over {MOST_ACTIONS:,} actions. {mend}")
    # Words that differ only in letter case are more often a slip than two actions.
    words = (text for text in taken if len(text) > 2 and text.replace(" ", "").isalpha())
    for _, group in groupby(sorted(sorted(words), key=str.casefold), str.casefold):
        if len(twins := list(group)) > 1 and not listed:
            raise InputError(
                f"The actions {listing(twins)} in {table.name} differ only in letter case. "
                f"Spell them alike or, if both are meant, list all actions in {Option('actions')}."
            )
    return listed + in_order(taken - set(listed))


def with_own_offers(rows: Rows, labels: list[str]) -> Rows:
    """Vowpal Wabbit's lists matter only if they vary. A row without one offers every action."""
    offers = pl.col(AVAILABLE).fill_null(pl.lit(labels, pl.List(pl.String)).cast(values.LABELS))
    varied = rows.frame.select(offers.list.n_unique().min()).collect().item() < len(labels)
    return rows.then(lambda frame: frame.with_columns(offers) if varied else frame.drop(AVAILABLE))


def with_logger(log: Log, roles: Roles) -> Log:
    """Settle whether the logger is fixed. One whose offers vary isn't."""
    if not log.labels or SLATE in log.columns:
        return replace(log, fixed_logger=None)
    if AVAILABLE not in log.columns:
        return _with_even_split(log, roles.constant)
    every = pl.col(AVAILABLE).list.n_unique().min() == len(log.labels)
    fixed = log.fixed_logger is None or log.select(every).item()
    return log if fixed else replace(log, fixed_logger=None)


def _with_even_split(log: Log, constant: object) -> Log:
    """One propensity for all rows must fit the actions. With three, 0.333 stands for a third."""
    arms, stated = len(log.taken()), log.smallest_propensity()
    if isinstance(constant, float) and exceed_one([constant] * arms):
        raise InputError(
            f"{Option('propensity', constant)} can't be the share of each of the {arms:,} actions "
            f"in {log.schema.source}. Give each action its own share or, if the shares vary from "
            "row to row, a column."
        )
    near = round(1 / stated) == arms and abs(stated - 1 / arms) <= rounding(np.array([stated]))
    if log.fixed_logger is not None or not near or (log.rows.propensities["high"] > stated).any():
        return log
    even = log.with_columns(pl.lit(1 / arms, pl.Float64).alias(PROPENSITY))
    return replace(even, fixed_logger=np.isin(log.labels, log.taken()) / arms)
