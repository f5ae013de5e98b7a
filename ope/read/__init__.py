"""From files, frames and dicts to a checked `Log`.

A source gives batches of raw `cells` (see `formats`). Its columns get their `roles`. One pass over
the `table` checks the `decisions` and keeps them in a `store`, as the source's form demands (`tidy`
or `long`). Other `columns`, and the outcomes among `events`, are read when a question names them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from ope.data.log import Log
from ope.data.names import plain_name
from ope.data.roles import (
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
    TIME,
    USER,
)
from ope.errors import InputError, Option, check_choice
from ope.propensities import estimate_propensities
from ope.read.assemble import assemble
from ope.read.cells import Rules
from ope.read.events import Events
from ope.read.formats.batch import Format
from ope.read.formats.files import KINDS
from ope.read.formats.obp import from_feedback, is_feedback
from ope.read.join import Lookup
from ope.read.long import Long
from ope.read.options import check_together, read_actions, read_constant, read_items, read_range
from ope.read.roles import ESTIMATE, OBD, Roles, as_list
from ope.read.table import Table
from ope.read.tidy import Tidy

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
    user: Usual = None,
    domain: str | None = None,
    episode: str | None = None,
    available: Usual = None,
    request: str | None = None,
    chosen: str | None = None,
    weight: Usual = None,
    context: Names = None,
    categories: Names = None,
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
    """Read and check logged decisions, from a file, folder, pattern, frame or dict.

    `action` to `weight` name columns. `time`, `position` and `user` take a column of their usual
    name unless they are False. `context` lists what models may look at, by name or pattern. Other
    columns are read when something first names them.

    `propensity` may also be a number, a number for each action, or "estimate". With `request` and
    `chosen`, the source has a row for each request and item on offer. `events` is a table of
    outcomes, which count within `window` of their decision; `join` is a table of further columns.
    Both are matched by the key `on`. The manual's page on logs describes every option.

    >>> import ope
    >>> rows = {"item": ["hat", "coat"], "click": [1, 0], "p": [0.8, 0.2]}
    >>> ope.read_log(rows, action="item", reward="click", propensity="p")
    Log(2 rows, 2 actions, mean reward 0.5)
    """
    check_choice("format", format, [None, *KINDS])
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
    asked |= {POSITION: position, USER: user, DOMAIN: domain, EPISODE: episode}
    asked |= {AVAILABLE: available, REQUEST: request, CHOSEN: chosen, COUNT: weight}
    on = as_list(on) or (as_list(request) if events is not None else [])
    check_together(
        asked, continuous=continuous, events=events, window=window, event_time=event_time
    )
    as_written = [action, user, domain, episode, available, request, *on, *as_list(categories)]
    how = Format(
        kind=format,
        separator="\t" if separator in ("tab", r"\t") else separator,
        encoding=encoding,
        sheet=sheet,
        wanted=[*map(str, (action, reward, propensity)), *OBD.values()],
        text={plain_name(str(column)) for column in as_written},
        labels={plain_name(str(action))},
        features=context is None or len(context) > 0,
    )

    rules = Rules(Roles({}), decimal, as_list(categories), time_format, continuous=continuous)
    table = Table.open(source, "the log", how, rules)
    lookup = None if join is None else Lookup.read(join, on, how, "the joined table")
    joined = lookup.columns_for(table.columns, table.name) if lookup else []
    constant = read_constant(propensity, [*table.columns, *joined], continuous=continuous)
    if constant is not None or propensity == ESTIMATE:
        del asked[PROPENSITY]
    outcomes = None
    if events is not None:
        outcomes = Events.open(events, on, how, rules, window=window, event_time=event_time)
        if outcomes.take_reward(reward, [*table.columns, *joined]):
            del asked[REWARD]

    def assign() -> Roles:
        keys = on if outcomes else []
        return Roles.assign([*table.columns, *joined], table.name, asked, context, joined, keys)

    roles = assign()
    if AVAILABLE not in table.columns:  # a slip shows at once; Vowpal Wabbit's features may be late
        roles.stored_context([*table.columns, *joined], table.name)
    features = None if items is None else read_items(items, roles.names[ACTION], how, decimal)
    listed = read_actions(features[ACTION] if actions is None and features is not None else actions)
    rules = replace(rules, actions=listed, reward_range=read_range(reward_range))
    table.rules = replace(rules, roles=roles, lookup=lookup, constant=constant)
    rows = (Long if chosen else Tidy)(table)
    pile = rows.first()
    if (roles := assign()) != table.rules.roles:  # a late record has brought a column with a role
        table.rules = replace(table.rules, roles=roles)
        rows = type(rows)(table)
        pile = rows.first()

    log = assemble(rows, pile, outcomes, logger=logger, items=features)
    log = log.with_schema(lower_is_better=lower_is_better, no_user=user is False)
    if constant is not None or PROPENSITY in asked:
        return log
    if context is None and not log.context:
        raise InputError(
            "Estimated propensities need ",
            Option("context"),
            ": all that the logger looked at. If it treated every row alike, give ",
            Option("context", ""),
            ".",
        )
    return estimate_propensities(log)
