"""A source with one row for each request and item on offer, in any order.

Its chosen rows are a tidy log, and the other rows are gathered around them as lists. In a ranked
log, the row in the top slot stands for the chosen one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from ope.data import frames, values
from ope.data.frames import hstack
from ope.data.schema import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    KEY,
    LOGGING,
    ON,
    POSITION,
    PROPENSITY,
    REQUEST,
    REWARD,
    SLATE,
    SLOT_KEYS,
    SLOT_REWARDS,
)
from ope.errors import InputError, Option
from ope.read.actions import with_offers
from ope.read.columns import decisions, others, role
from ope.read.roles import Roles
from ope.read.table import ORIGIN, Check, Decisions, Reading, Table

OWNER, MARK = "ope:owner", "ope:mark"  # an offer's request, and its flag or its slot


def read_long(table: Table, roles: Roles, names: Sequence[str]) -> Decisions:
    """A row for each request with these columns too, and a way to read more."""

    def varying(names: Sequence[str]) -> list[str]:
        return [name for name in names if not (name.startswith(KEY) or roles.is_id(name))]

    def per_offer(names: Sequence[str]) -> Reading:
        return [*table.keyed(REQUEST, roles.keys[REQUEST]), *others(table, roles, varying(names))]

    runs = table.read(lambda: [*_offers(table, roles), *per_offer(names)], _stored_runs)
    runs = runs.rename({ACTION: AVAILABLE, REWARD: SLOT_REWARDS}, strict=False)
    top = runs.select(pl.col(MARK).list.min().min()).collect().item() if SLATE in roles.names else 1
    gather = _gatherer(table, roles, runs, top or 0)
    lists, chosen = gather(runs), replace(table, condition=_mark(table, roles) == top)
    own = replace(roles, keys={r: k for r, k in roles.keys.items() if r != REQUEST})
    rows = [chosen.read(lambda: decisions(chosen, own)), lists.select(REQUEST, AVAILABLE)]
    several = pl.col(LOGGING).list.drop_nulls().list.len() > 1
    if PROPENSITY in roles.names and _any(lists, several):
        rows.append(lists.select(LOGGING))
    requests = with_offers(table, roles, hstack(*rows))
    if SLATE in roles.names:
        requests = _with_slates(table, roles.names[SLATE], requests, lists, top)

    def read(names: Sequence[str], lists: pl.LazyFrame | None = None) -> pl.LazyFrame:
        found, rest = [], varying(names)
        if ids := [name for name in names if name not in rest]:
            found.append(chosen.read(lambda: others(chosen, roles, ids)).drop(ORIGIN))
        if rest:
            if lists is None:
                lists = gather(table.read(lambda: per_offer(rest), _stored_runs))
            found.append(_single_values(hstack(requests.select(CHOSEN), lists.select(rest))))
        return hstack(*found)

    if (slot := roles.names.get(POSITION)) and read([slot]).collect_schema()[slot] == pl.List:
        raise InputError(
            f"Column {slot!r} differs between the offers of a request, so it isn't the request's "
            f"position. Leave out {Option('position')} and, if it is a feature, name it as context."
        )
    return hstack(requests, read(names, lists)) if names else requests, read


def _mark(table: Table, roles: Roles) -> pl.Expr:
    """An offer's flag or its slot, which may be empty."""
    name = roles.names.get(SLATE) or roles.names[CHOSEN]
    return table.number(name, words=CHOSEN in roles.names).cast(pl.Float32).fill_nan(None)


def _offers(table: Table, roles: Roles) -> Reading:
    """What every row holds, chosen or not."""
    names, mark = roles.names, pl.col(MARK)
    name = names.get(SLATE) or names[CHOSEN]
    yield _mark(table, roles).alias(MARK)
    unread = pl.lit(False)
    if table.sample[name].dtype == pl.String:
        unread = mark.is_null() & ~pl.col(name).str.contains(values.MISSING)
    if CHOSEN in names:
        rule = "a row is chosen (1, true or yes) or it isn't (0, false, no or empty)."
        yield Check(name, unread | ((mark != 0) & (mark != 1)), rule)
    else:
        rule = "a slot is a whole number, and is empty if the item wasn't shown."
        yield Check(name, unread | (mark % 1 != 0), rule)
    yield from role(table, roles, ACTION)
    if PROPENSITY in names:
        yield table.number(names[PROPENSITY]).alias(LOGGING)
    if SLATE in names and REWARD in names:
        reward, check = role(table, roles, REWARD)
        yield from (reward, check._replace(bad=check.bad & mark.is_not_null()))
        rule = "an item without a slot wasn't shown. Give its slot or, if it isn't to count, 0."
        yield Check(check.column, mark.is_null() & (pl.col(REWARD).fill_nan(0) != 0), rule)
    if SLATE in names and ON in roles.keys:
        yield from table.keyed(SLOT_KEYS, roles.keys[ON], needed=False)
        lacking = mark.is_not_null() & pl.col(SLOT_KEYS).is_null()
        yield Check(", ".join(roles.keys[ON]), lacking, "every item that was shown needs its key.")


def _as_runs(offers: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each run of offers with one request, whose other columns become lists."""
    numbered = offers.drop(ORIGIN).with_columns(pl.col(REQUEST).rle_id().alias(OWNER))
    runs = numbered.set_sorted(OWNER).group_by(OWNER, maintain_order=True)
    return runs.agg(pl.col(REQUEST).first(), pl.exclude(REQUEST)).drop(OWNER)


def _stored_runs(batches: Iterator[pl.DataFrame]) -> pl.LazyFrame:
    """`_as_runs`, as the offers stream by."""
    runs = frames.each(lambda rows: _as_runs(rows.lazy()).collect(), _whole_runs(batches))
    return frames.stored(runs)


def _whole_runs(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The offers, a few batches at a time, and cut only where one request's run ends."""
    rows = next(batches)
    for batch in batches:
        if rows.height >= 4 * frames.BATCH_ROWS:
            last = rows.height - rows[REQUEST].rle()[-1]["len"]
            yield rows[:last]
            rows = rows[last:]
        rows = pl.concat([rows, batch])
    yield rows


def _gatherer(table: Table, roles: Roles, runs: pl.LazyFrame, top: float) -> frames.Work:
    """The way from runs to requests, in the order of their chosen rows. Each needs exactly one."""
    ones = pl.col(MARK).list.count_matches(top) == 1
    if runs.select(ones.all() & (pl.col(REQUEST).n_unique() == pl.len())).collect().item():
        return pl.LazyFrame.lazy  # as in most logs, each request is one run
    offers = runs.select(REQUEST, MARK).explode(MARK).with_row_index(ORIGIN)
    chosen = offers.filter(pl.col(MARK) == top).collect()
    _refuse(table, roles, chosen.filter(pl.col(REQUEST).is_duplicated()), "more than one")
    _refuse(table, roles, offers.join(chosen.lazy(), REQUEST, "anti").collect(), "none")
    owners = chosen.lazy().select(REQUEST).with_row_index(OWNER)
    share, size = pl.col(OWNER) / chosen.height, offers.select(pl.len()).collect().item()

    def gather(runs: pl.LazyFrame) -> pl.LazyFrame:
        flat = runs.explode(pl.selectors.exclude(REQUEST)).with_row_index(ORIGIN)
        flat = flat.join(owners, REQUEST, "left", maintain_order="left")
        return frames.by_share(flat, share, lambda some: _as_runs(some.sort(OWNER, ORIGIN)), size)

    return gather


def _refuse(table: Table, roles: Roles, rows: pl.DataFrame, many: str) -> None:
    if not (count := rows[REQUEST].n_unique()):
        return
    first = table.describe(roles.keys[REQUEST], rows[ORIGIN].sort()[0])
    what = f"chosen row, marked in column {roles.names.get(CHOSEN)!r}"
    if SLATE in roles.names:
        what = f"item in the top slot, which is the lowest number in {roles.names[SLATE]!r}"
    raise InputError(
        f"Each request needs exactly one {what}, but {first} has {many} ({count:,} such "
        f"request{'s' * (count > 1)}). If showing nothing is a choice, give it a row. In "
        "rows that weren't shown, leave that column empty."
    )


def _with_slates(
    table: Table, name: str, rows: pl.LazyFrame, lists: pl.LazyFrame, top: float
) -> pl.LazyFrame:
    """From each offer's slot, key and reward to SLATE, SLOT_KEYS, SLOT_REWARDS and their sum."""
    shown = pl.col(MARK).list.drop_nulls()
    order = pl.col(MARK).list.eval(pl.element().arg_sort(nulls_last=True).cast(pl.Int32))
    found = {SLATE: order.list.head(shown.list.len()), name: shown.list.sort().cast(pl.List(int))}
    for column in (c for c in (SLOT_KEYS, SLOT_REWARDS) if c in lists.collect_schema()):
        found[column] = pl.col(column).list.gather(found[SLATE])
    if SLOT_REWARDS in found:
        found[REWARD] = found[SLOT_REWARDS].list.sum()
    slates = hstack(rows.select(ORIGIN), frames.keep(lists.select(**found)))
    slots = pl.int_ranges(int(top), pl.col(name).list.len().cast(pl.Int64) + int(top))
    rule = "each slot holds one item, and the slots follow one another from the top."
    table.check(slates, [Check(name, pl.col(name) != slots, rule)], "the request of ")
    return hstack(rows.drop(REWARD, strict=False), slates.drop(ORIGIN, name))


def _single_values(lists: pl.LazyFrame) -> pl.LazyFrame:
    """A column is one value if each request repeats that, or has it only in its CHOSEN row."""
    for name in lists.drop(CHOSEN).collect_schema():
        cells = pl.col(name).list
        alone = cells.drop_nulls().list.len() == cells.get(CHOSEN).is_not_null()
        if not _any(lists, ~alone & (cells.n_unique() > 1)):
            lists = frames.with_kept(lists, cells.get(CHOSEN))
    return lists.drop(CHOSEN)


def _any(rows: pl.LazyFrame, condition: pl.Expr) -> bool:
    """Whether any row meets the condition. The search stops at the first."""
    return rows.select(found=condition).filter("found").head(1).collect().height > 0
