"""A log's actions: their labels, those on offer, and the logger's probabilities of them."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from ope.data import values
from ope.data.frames import batches, each, keep, stored
from ope.data.labels import in_order, repeats
from ope.data.log import Log
from ope.data.rounding import EXACT, beyond_rounding, rounding, unrounded
from ope.data.rows import Rows
from ope.data.schema import ACTION, AVAILABLE, CHOSEN, LOGGING, PROPENSITY, SLATE
from ope.errors import InputError, Option, listing
from ope.read.options import exceed_one
from ope.read.roles import Roles
from ope.read.table import Check, Table

MOST_ACTIONS = 1_000_000
ROUNDED = r"\d[.,]\d{1,5}E\+[12]\d"  # what a spreadsheet leaves of a long id
INEXACT = "ope:inexact"
UNEVEN = "a list needs one value for each available action, and this one's length differs."
RULES = {  # by the name of their flag: the role whose cell a message shows, and the rule
    "absent": (ACTION, "it isn't among the row's available actions."),
    "repeated": (AVAILABLE, "a request offers each action once. Has a join repeated some?"),
    "uneven": (PROPENSITY, UNEVEN),
    "improper": (PROPENSITY, "every action on offer needs a probability from 0 to 1."),
    "off": (PROPENSITY, "the probabilities of a request's offers must sum to 1."),
    "impossible": (
        PROPENSITY,
        "the action that was taken can't have had probability 0. Was it rounded?",
    ),
}


def with_offers(table: Table, roles: Roles, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Rows with AVAILABLE and perhaps LOGGING, checked, with CHOSEN and the PROPENSITY there."""
    names, columns = {AVAILABLE: roles.names[ACTION]} | roles.names, rows.collect_schema()
    lists = rows.select(pl.selectors.by_name(ACTION, AVAILABLE, LOGGING, require_all=False))
    found = stored(each(partial(_examined, once=roles.long), batches(lists)))
    flags = found.collect_schema()
    both = pl.concat([rows, found], how="horizontal")
    checks = [
        Check(names[r], pl.col(flag), rule) for flag, (r, rule) in RULES.items() if flag in flags
    ]
    if roles.long:  # no one row of the source holds a request's lists
        shown = {names[ACTION]: AVAILABLE, names.get(PROPENSITY, ""): LOGGING}
        by_name = both.with_columns(**{n: c for n, c in shown.items() if c in columns})
        table.check(by_name, checks, "the request of ")
    else:
        lengths, listed = (
            pl.col(AVAILABLE).list.len(),
            [c for c in roles.context if columns.get(c) == pl.List],
        )
        checks += [Check(c, pl.col(c).list.len().ne_missing(lengths), UNEVEN) for c in listed]
        table.check(both, checks)
    rows = pl.concat([rows, found.select(CHOSEN)], how="horizontal")
    if LOGGING not in columns:
        return rows
    if found.select(pl.col(INEXACT).any()).collect().item():
        exact = keep(rows.select(values.by_batch(LOGGING, _unrounded, pl.List(pl.Float64))))
        rows = pl.concat([rows.drop(LOGGING), exact], how="horizontal")
    taken = keep(rows.select(pl.col(LOGGING).list.get(CHOSEN).alias(PROPENSITY)))
    return pl.concat([rows.drop(PROPENSITY, strict=False), taken], how="horizontal")


def _examined(rows: pl.DataFrame, *, once: bool) -> pl.DataFrame:
    """One batch, with a flag for each rule. NumPy is far quicker at this than Polars' lists."""
    offered = rows[AVAILABLE]
    lengths = offered.list.len().to_numpy().astype(np.intp)
    owner = np.repeat(np.arange(rows.height), lengths)
    codes = offered.explode().drop_nulls().to_physical().to_numpy()
    hits = np.flatnonzero(codes == np.repeat(rows[ACTION].to_physical().to_numpy(), lengths))
    place = np.full(rows.height, -1, dtype=np.int32)
    place[owner[hits]] = hits - (np.cumsum(lengths) - lengths)[owner[hits]]
    found = {CHOSEN: place, "absent": place < 0}
    if once or LOGGING in rows:
        found["repeated"] = np.bincount(owner[repeats(owner, codes)], minlength=rows.height) > 0
    if LOGGING in rows:
        chances = rows[LOGGING]
        stated, total = chances.explode().to_numpy(), chances.list.sum().to_numpy()
        found["uneven"] = chances.list.len().ne_missing(offered.list.len()).to_numpy()
        gaps = owner[:0] if found["uneven"].any() else owner[~(stated >= 0)]  # NaN isn't >= 0
        found["improper"] = np.bincount(gaps, minlength=rows.height) > 0
        found["off"], found[INEXACT] = (
            beyond_rounding(total, stated, lengths),
            abs(total - 1) > EXACT,
        )
        found["impossible"] = (
            chances.list.get(pl.Series(place), null_on_oob=True).to_numpy() < 1e-100
        )
    return pl.DataFrame(found)


def _unrounded(chances: pl.Series) -> pl.Series:
    owner = np.repeat(np.arange(len(chances)), chances.list.len())
    flat = pl.DataFrame({"owner": owner, LOGGING: unrounded(chances.explode().to_numpy(), owner)})
    return flat.group_by("owner", maintain_order=True).all()[LOGGING]


def all_labels(
    table: Table, roles: Roles, frame: pl.LazyFrame, rows: Rows, listed: list[str]
) -> list[str]:
    """The actions that were listed, and then the others, sorted."""
    taken = set(rows.propensities[ACTION])
    wrong = {
        "a spreadsheet has rounded this id. Export the column again, as text.": [
            a for a in taken if re.fullmatch(ROUNDED, a)
        ],
        "it isn't among the actions or items that were given.": [*taken - {*listed}]
        if listed
        else [],
    }
    action, name = pl.col(ACTION).cast(pl.String), roles.names[ACTION]
    table.check(frame, [Check(name, action.is_in(bad), rule) for rule, bad in wrong.items() if bad])
    if AVAILABLE in frame.collect_schema():
        offered = frame.select(AVAILABLE).explode(AVAILABLE).drop_nulls().unique().collect()
        taken |= set(offered[AVAILABLE])
    if len(taken) > MOST_ACTIONS:
        limit = f"The log has over {MOST_ACTIONS:,} actions. If the action is an amount, give "
        raise InputError(limit, Option("continuous", True), ".")
    # Words that differ only in letter case are more often a slip than two actions.
    words: dict[str, str] = {}
    for text in sorted(
        a for a in taken if not listed and len(a) > 2 and a.replace(" ", "").isalpha()
    ):
        if (twin := words.setdefault(text.casefold(), text)) != text:
            raise InputError(
                f"The actions {listing([twin, text])} in {table.name} differ only in letter case. "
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
