"""From files, frames and dicts to a checked `Log`.

A source becomes a `table`: one lazy frame of cells (see `formats`). Its columns get their `roles`,
and are read and checked by the expressions in `columns`. Then `assemble` takes the frame through
the steps that its form needs, such as `long`, `events` and `record`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import polars as pl

from ope.data.log import Log
from ope.data.schema import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    DOMAIN,
    EPISODE,
    POSITION,
    PROPENSITY,
    REQUEST,
    REWARD,
    SLATE,
    TIME,
    USER,
)
from ope.errors import InputError, Message, Option, check_choice, checked_range
from ope.propensities import estimate_propensities
from ope.read import options
from ope.read.assemble import as_log
from ope.read.events import Events
from ope.read.formats import Format
from ope.read.formats.files import BINARY, TEXT
from ope.read.formats.frames import from_feedback, is_feedback
from ope.read.roles import ESTIMATE, OBD, REPEATS, Roles, as_list
from ope.read.table import Table

FEW_ROWS = 100  # with whole weights, so few are likelier to be counts than a sample

Names = str | Sequence[str] | None
Usual = str | Literal[False] | None


def read_log(
    source: Any,
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str | float | Mapping[Any, float] = "propensity",
    time: Usual = None,
    position: Usual = None,
    user: Usual | Sequence[str] = None,
    domain: str | None = None,
    episode: str | None = None,
    available: Usual = None,
    request: str | None = None,
    chosen: str | None = None,
    rank: str | None = None,
    click_model: str | None = None,
    examination: Sequence[float] | None = None,
    weight: Usual = None,
    count: str | None = None,
    context: Names = None,
    categories: Names = None,
    columns: Names = None,
    actions: Iterable[object] | None = None,
    reward_range: tuple[float, float] | None = None,
    lower_is_better: bool = False,
    logger: Any = None,
    items: Any = None,
    continuous: bool = False,
    join: Any = None,
    events: Any = None,
    on: Names = None,
    window: str | float | timedelta | None = None,
    event_time: Usual = None,
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    time_format: str | None = None,
) -> Log:
    """Read and check logged decisions.

    Names match whatever their letter case or spacing. A column that no option names is read when a
    candidate, guardrail or segment first names it, so a file must not change while its log is used.

    Args:
        source: A file, folder, zip or pattern, or a list of them; a pandas, Polars or Dask frame;
            an Arrow stream; a dict of columns; or Open Bandit Pipeline's feedback.
        action: The column of what was done.
        reward: The column of what came of it, in the source or in `events`.
        propensity: The column of the logger's probability of that action, or of each offer. For an
            A/B test it may be a number, or a number for each action. "estimate" fits a model.
        time: The column that orders the rows. By default "timestamp" or "time"; False for none.
        position: The column of the slot or step. By default "position"; False for none.
        user: The column, or columns, of the unit that was randomised. By default a usual name
            such as "user_id"; False for none.
        domain: The column of the site or logger that made the row.
        episode: The column of the slate or episode that the row belongs to.
        available: The column that lists the actions on offer.
        request: The column of the request's id.
        chosen: With a row for each request and item on offer, the column that marks the one taken.
        rank: In place of `chosen`, the column of the slot in which each item was shown, which is
            empty if it wasn't.
        click_model: What you assume about clicks in a ranked log: "cascade", "item_position" or
            "position". By default, nothing.
        examination: For "position", how often each slot is looked at, from the top down.
        weight: In a sampled log, the column of how many decisions each row stands for. False says
            that a column such as "sample_weight" is something else.
        count: The column of how many identical decisions a row holds, as in a table with a row
            for each arm and outcome. Unlike a weight, each of them is evidence.
        context: The columns or patterns that models may see: what was known before the action.
        categories: Columns or patterns whose numbers are only codes.
        columns: Columns or patterns that you will use later, such as a candidate's. Naming them
            spares a second pass over a text file, and changes no result.
        actions: All the actions, in order, including any that were never logged.
        reward_range: The lowest and highest possible reward. In a ranked log, that of one item.
        lower_is_better: The reward is a cost.
        logger: The logging policy over all actions, in any form that a candidate can take.
        items: A table of the actions' features, keyed by the action's column or a pandas index.
        continuous: The action is an amount, and the propensity a density.
        join: A table of further columns, with one row for each key.
        events: A table of outcomes, which add up for each decision.
        on: The column, or columns, of the key for `join` and `events`. By default `request`. If
            both tables are given, each is matched by those of the columns that it has.
        window: How long after its decision an event counts, such as "7d" or a timedelta, or a
            number if the times are numbers. False says that every outcome is in.
        event_time: The events' column of times, if it can't be told; False for none.
        format: "csv", "json", "parquet", "arrow", "excel", "vw", "cb_adf" or "dsjson", if the
            file's first lines mislead.
        separator: The character between a CSV file's cells.
        decimal: The decimal mark, "." or ",".
        encoding: A text file's encoding, such as "cp1252".
        sheet: The sheet of a workbook.
        time_format: How times are written, such as "%d/%m/%Y".

    Returns:
        The log. Its `notes` count anything that was left out.

    Raises:
        InputError: The source or an option can't be used. For a bad cell, the message names its
            column, the first such row, and how many there are.

    >>> import ope
    >>> rows = {"item": ["hat", "coat"], "click": [1, 0], "p": [0.8, 0.2]}
    >>> ope.read_log(rows, action="item", reward="click", propensity="p")
    Log(2 rows, 2 actions, mean reward 0.5)
    """
    check_choice("format", format, [None, *TEXT, *BINARY])
    check_choice("decimal mark", decimal, [None, ".", ","])
    if is_feedback(source):
        source, implied = from_feedback(source, propensity)
        context = implied.get("context") if context is None else context
        actions = implied.get("actions") if actions is None else actions
        items = implied.get("items") if items is None else items
        logger = implied.get("logger") if logger is None else logger
        episode, domain = episode or implied.get("episode"), domain or implied.get("domain")
        continuous = continuous or implied.get("continuous", False)
        propensity = implied["propensity"]
    context = None if context is None else [name for name in as_list(context) if name]
    asked: dict[str, Any] = {ACTION: action, REWARD: reward, PROPENSITY: propensity, TIME: time}
    asked |= {POSITION: position, USER: user, DOMAIN: domain, EPISODE: episode, SLATE: rank}
    asked |= {AVAILABLE: available, REQUEST: request, CHOSEN: chosen, COUNT: weight, REPEATS: count}
    timing = {"events": events, "window": window, "event_time": event_time}
    clicks = {"click_model": click_model, "examination": examination}
    options.check_together(asked, continuous=continuous, **timing, **clicks)
    curve = options.read_examination(click_model, examination)
    keys = as_list(on) or as_list(request if events is not None else None)
    if not keys and (events is not None or join is not None):
        raise InputError(f"Name the key that the tables share with {Option('on', blank='COLUMN')}.")
    separator = options.read_separator(separator)
    wanted = [*map(str, (action, reward, propensity)), *OBD.values()]
    features = context is None or len(context) > 0
    how = Format(format, separator, encoding, sheet, decimal, time_format, wanted, features)
    second = replace(how, kind=None, separator=None, sheet=None, wanted=wanted + keys)

    table = Table.open(source, "the log", how)
    own = table.columns
    if join is not None:
        joined = Table.open(join, "the joined table", second)
        table = table.joined(joined, keys if events is None else options.own_keys(keys, joined))
    constant = 1.0 if rank else options.read_constant(propensity, table.columns, continuous)
    if constant is not None or propensity == ESTIMATE:
        del asked[PROPENSITY]
    outcomes = None
    if events is not None:
        happened = Table.open(events, "the events", second)
        on = keys if join is None else options.own_keys(keys, happened)
        outcomes = Events(happened, on, window, event_time)
        asked |= outcomes.key_roles(request, str(action) if rank else None)
        if outcomes.take_reward(str(reward), table.columns):
            del asked[REWARD]
    roles = Roles.assign(table, asked, context, table.columns[len(own) :])
    roles = replace(roles, categories=as_list(categories), continuous=continuous)
    limits = None if reward_range is None else checked_range(Option("reward_range"), reward_range)
    roles = replace(roles, reward_range=limits, constant=constant)
    known = None if items is None else options.read_items(items, roles.names[ACTION], second)
    listed = options.read_actions(actions, known)
    log = as_log(table, roles, outcomes, listed, as_list(columns))
    log = replace(log, logger=logger, items=known)
    denied = tuple(role for role, name in asked.items() if name is False)
    log = log.with_schema(lower_is_better=lower_is_better, denied=denied)
    log = log.with_schema(click_model=click_model, examination=curve)
    if weight and len(log) <= FEW_ROWS and log.select((pl.col(COUNT) % 1 == 0).all()).item():
        note = Message(
            "Each of these few rows is taken for one sampled decision. If it holds that many "
            f"identical ones, give {Option('count', weight)} instead."
        )
        log = replace(log, notes=(*log.notes, note))
    if propensity != ESTIMATE or rank:
        return log
    if context is None and not log.context:
        raise InputError(
            f"Estimated propensities need {Option('context')}: all that the logger looked at. If "
            f"it treated every row alike, give {Option('context', '')}."
        )
    return estimate_propensities(log)
