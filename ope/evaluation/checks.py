"""Checks of the log itself. Each row may be valid while the rows together can't be trusted.

One fact lies under all three: if each action is drawn afresh with its propensity, any policy's
weights average at most 1. "Repeat this id's last action" is such a policy, and so is "always a".
"""

from __future__ import annotations

import math
import re
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from ope.data.labels import is_request_id, plain_name
from ope.data.log import Log
from ope.data.schema import (
    ACTION,
    COUNT,
    EPISODE,
    POSITION,
    PROPENSITY,
    REQUEST,
    REWARD,
    ROW,
    SLATE,
    TIME,
    USER,
)
from ope.errors import Message, Option
from ope.evaluation.frequencies import contradiction, repeats, sampled, sticks

BARE_IDS = ("id", "uuid")  # these may as well be a user's
SLOT_NAME = r"(slot|rank|step|pos|position)(_?(id|index|number))?"
ITEM_NAME = r"(.*[_.])?(item|product|sku|creative|ad|offer|price|url|title|category|brand)([_.].*)?"
STICKY = 1.3  # the mean weight of repeating that counts as a fault; one draw for each id gives 2+
FEWEST_IDS = 20  # a column with fewer values can't be told from a fact of the action
MOST_KEYS, MOST_REPEATS = 2**23, 2**16  # beyond these, a sample stands in for the log

_found: WeakKeyDictionary[Log, tuple[Message, ...]] = WeakKeyDictionary()


def faults(log: Log) -> tuple[Message, ...]:
    """Why no guarantee can rest on this log: nothing, or one message with the cause and the mend.

    Each check assumes what those before it establish, so only the first failure is given.

    >>> import ope
    >>> rows = {"request_id": [7, 8, 8], "action": list("abb"), "reward": 1, "propensity": 0.5}
    >>> print(*faults(ope.read_log(rows)))
    1 row repeats an earlier row's 'request_id', action and propensity...
    """
    if SLATE in log.columns:  # its propensities are the logger's to give
        return ()
    if log not in _found:
        top = log.peek()
        fault = _repeats(log, top)
        if log.labels and not log.estimated:  # otherwise propensities aren't known probabilities
            fault = fault or _unnamed_unit(log, top) or contradiction(log)
        _found[log] = (fault,) if fault else ()
    return _found[log]


def _repeats(log: Log, top: pl.DataFrame) -> Message | None:
    """Rows that share a request, or else a time, and have the same action too often for chance."""
    request = REQUEST if REQUEST in log.columns else _request_column(log, top)
    column = request or (TIME if TIME in log.columns else _unique_column(log, top))
    time_is_unit = log.schema.name(TIME) == log.schema.name(log.schema.unit)
    if column is None or (column == TIME and time_is_unit):
        return None
    slots = [c for c in log.columns if c == POSITION or re.fullmatch(SLOT_NAME, plain_name(c))]
    units = [role for role in (USER, EPISODE) if role in log.columns and not request]
    rows, again = _sharing(log, [column, *units, *slots])
    if not again:
        return None
    later = rows.height - rows["key"].n_unique()
    same = rows.height - rows.select("key", ACTION, PROPENSITY).n_unique()
    copies = rows.group_by("key", ACTION, PROPENSITY, REWARD).len()["len"].to_numpy()
    # Where chance repeats are common, as with dates for times, only this shows a copied file.
    doubled = len(copies) >= FEWEST_IDS and np.gcd.reduce(copies) > 1 and 2 * again >= len(log)
    if request:  # a single repeat is enough where the id never repeats in any other way
        certain = same == later and again < 0.9 * len(log) and EPISODE not in log.columns
        failed = doubled or certain or _sticks(log, rows)
    else:  # with one draw for each user, a user's rows at one time rightly agree
        failed = doubled or (_sticks(log, rows) and (not units or _units_vary(rows)))
    if not failed:
        return None
    count, name = round(same * again / later), log.schema.name(column)
    counted = "1 row repeats" if count == 1 else f"{count:,} rows repeat"
    mend = f"separate decisions that share one draw, give {Option('user', name)}"
    if units or (request and plain_name(name) not in BARE_IDS):
        mend = f"slots of one request, give {Option('position', blank='COLUMN')}"
    return Message(
        f"{'About ' * (again > later)}{counted} an earlier row's {name!r}, action and propensity. "
        "A join or a copied file does that, and a decision that counts twice biases the result. "
        f"Keep one row for each decision, with its rewards added up. If the rows are {mend}."
    )


def _free_columns(log: Log, top: pl.DataFrame) -> list[str]:
    taken = {*map(log.schema.name, log.schema.names)}
    return [name for name in top.columns if not name.startswith("ope:") and name not in taken]


def _request_column(log: Log, top: pl.DataFrame) -> str | None:
    """The column that is named like a decision's id. A bare "id" is the last resort."""
    named = [c for c in _free_columns(log, top) if is_request_id(c)]
    ids = [name for name in named if 20 * top[name].n_unique() > top.height]
    specific = [name for name in ids if plain_name(name) not in BARE_IDS]
    return max(specific or ids, key=lambda name: top[name].n_unique(), default=None)


def _unique_column(log: Log, top: pl.DataFrame) -> str | None:
    """The shortest column that never repeats in the first rows, if there are more rows."""
    names = _free_columns(log, top) if top.height < log.source_rows else []
    unique = [c for c in names if top[c][:500].is_unique().all() and top[c].is_unique().all()]
    return min(unique, key=lambda name: top[name].estimated_size(), default=None)


def _sharing(log: Log, columns: list[str]) -> tuple[pl.DataFrame, int]:
    """Rows that agree with another in these columns, and how many in the log follow such a row.

    In a long log they are all the rows of some keys, picked by their hash.
    """
    first, *rest = map(log.key, columns)
    mixed = reduce(lambda key, other: key.hash() ^ other.fill_null(0), rest, first)
    key = pl.when(first.is_not_null()).then(mixed).alias("key")
    keys = sampled(log, key, MOST_KEYS).collect()["key"].to_numpy(writable=True)
    keys.sort()
    again = keys[1:][keys[1:] == keys[:-1]]
    if not len(again):
        return pl.DataFrame(), 0
    chosen = pl.col("key").is_in(pl.Series(again[:MOST_REPEATS]).unique().implode())
    facts = [ROW, ACTION, PROPENSITY, REWARD, *{COUNT} & set(log.columns)]
    found = log.frame.select(key, *facts, unit=pl.col(log.schema.unit).hash()).filter(chosen)
    return found.head(2**20).collect(), math.ceil(len(log) / MOST_KEYS) * len(again)


def _sticks(log: Log, rows: pl.DataFrame) -> bool:
    """Whether rows with one key repeat its action more often than fresh draws would."""
    # A few rows of each key will do, and then no heavy user drowns out the rest.
    draw = pl.col(ROW).hash().rank().over("key")
    rows = rows.filter(draw <= 4 + 1000 // pl.col("key").n_unique())
    # A density bounds no probability, but an amount that is drawn afresh seldom comes up again.
    rows = rows if log.labels else rows.with_columns(pl.lit(0.5).alias(PROPENSITY))
    # Only the source's order is fair to a logger that learns, and only a shuffle to a sorted file.
    if not sticks(rows, STICKY):
        return False
    shuffled = rows[np.random.default_rng(0).permutation(rows.height)]
    # Wrong propensities raise the weights whatever the key, and are another check's to name.
    strangers = shuffled.unique("key", keep="first", maintain_order=True)
    strangers = strangers if strangers.height >= FEWEST_IDS else shuffled
    weights, share = repeats(strangers.with_columns(key=0))
    return sticks(shuffled, STICKY * max(1, np.average(weights, weights=share)))


def _units_vary(rows: pl.DataFrame) -> bool:
    """Whether users' actions often change from one key to the next."""
    changed = (pl.col(ACTION) != pl.col(ACTION).shift().over("unit")).drop_nulls()
    changes = rows.unique("key", maintain_order=True).select(changed).to_series()
    return changes.sum() > max(10, len(changes) / 20)


def _unnamed_unit(log: Log, top: pl.DataFrame) -> Message | None:
    """An id that actions stick to. The first rows suggest it, and the whole log must agree."""
    if USER in log.schema.denied:
        return None
    names = [c for c in _free_columns(log, top) if not re.fullmatch(ITEM_NAME, plain_name(c))]
    values = {name: top[name].n_unique() for name in names}
    names = [name for name in names if FEWEST_IDS <= values[name] < top.height - 5]
    suspects = [name for name in names if _looks_sticky(top, name, log.schema.unit)]
    for name in sorted(suspects, key=values.__getitem__)[-3:]:
        rows, again = _sharing(log, [name])
        if again and _sticks(log, rows.unique(["key", "unit"], maintain_order=True)):
            silence = Option("user", False) if USER not in log.columns else "the log without it"
            return Message(
                f"Rows with the same {name!r} have the same action far more often than their "
                "propensities allow, so they aren't independent. If the action is drawn once for "
                f"each, as in an A/B test, give {Option('user', name)}. If a join has repeated "
                "the rows, keep one for each decision. If the column only describes the action, "
                f"give {silence}."
            )
    return None


def _looks_sticky(top: pl.DataFrame, name: str, unit: str) -> bool:
    """Whether actions repeat with this column, and not as they do with an item's category."""
    rows = top.filter(pl.col(name).is_not_null())
    if unit != ROW and unit in rows:  # actions may stick to the unit that was named
        rows = rows.unique([name, unit], maintain_order=True)
    keyed = rows.select(ACTION, PROPENSITY, key=pl.col(name).hash())
    if not sticks(keyed, 1):
        return False
    within, values = np.mean(repeats(keyed)[0] > 0), rows[name].n_unique()
    # An item has a price or two and shares its category with others. An arm has many ids.
    for_each_action = rows.select(name, ACTION).n_unique() / rows[ACTION].n_unique()
    if for_each_action < 3 or (within < 0.9 and values < 10 * rows[ACTION].n_unique()):
        return False
    # Neighbouring prices, or "hat-red" and "hat-blue", share an action. Neighbouring ids don't.
    column = pl.col(name) if rows[name].dtype.is_integer() else pl.col(name).cast(pl.String)
    firsts = rows.unique(name, maintain_order=True).sort(column)[ACTION].hash().to_numpy()
    neighbours = np.mean(firsts[1:] == firsts[:-1])
    anyone = np.sum((np.unique(firsts, return_counts=True)[1] / len(firsts)) ** 2)
    return bool(neighbours - anyone <= (within - anyone) / 2 + 1e-9)
