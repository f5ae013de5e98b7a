"""From a file or frame to a checked `Log`."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import polars as pl

from ope import chunks as c
from ope.errors import InputError, listing
from ope.log import Log


def _frame(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if hasattr(source, "iloc"):
        return pl.from_pandas(source)
    data = (Path(source) if isinstance(source, str) else source).read_bytes()
    return pl.read_csv(data, infer_schema_length=None).drop("", strict=False)


def read_log(
    source: Any,
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str = "propensity",
    time: str | None = None,
    position: str | None = None,
    user: str | None = None,
    domain: str | None = None,
    episode: str | None = None,
    available: str | None = None,
    context: Any = (),
    actions: Any = None,
    reward_range: tuple[float, float] | None = None,
    logger: Any = None,
    items: Any = None,
    continuous: bool = False,
) -> Log:
    """Read logged decisions from a file or frame."""
    frame = _frame(source)
    if "propensity_score" in frame and "item_id" in frame and action == "action":
        action, reward, propensity = "item_id", "click", "propensity_score"
        context = context or ["user_feature_*", "user-item_affinity_*"]

    def usual(*names: str) -> str | None:
        return next((name for name in names if name in frame), None)

    given = {c.ACTION: action, c.REWARD: reward, c.PROPENSITY: propensity, c.DOMAIN: domain}
    roles = given | {c.EPISODE: episode, c.AVAILABLE: available}
    roles[c.TIME] = time or usual("time", "timestamp")
    roles[c.POSITION] = position or usual("position")
    roles[c.USER] = user or usual("user", "user_id", "session_id")
    names = {role: name for role, name in roles.items() if name}
    for name in names.values():
        if name not in frame:
            raise InputError(f"No column {name!r}. Found {listing(frame.columns)}.")
    frame = frame.rename({name: role for role, name in names.items()})
    patterns = [context] if isinstance(context, str) else context
    seen = [
        n for n in frame.columns if "ope:" not in n and any(fnmatchcase(n, p) for p in patterns)
    ]
    for role in names:
        column = frame[role]
        if role in (c.REWARD, c.PROPENSITY) or (role == c.ACTION and continuous):
            column = column.cast(pl.Float64)
        elif role == c.POSITION:
            column = column.cast(pl.Int64)
        elif role == c.TIME:
            column = (
                column.str.to_datetime(time_zone="UTC") if column.dtype == pl.String else column
            )
        elif role == c.AVAILABLE:
            column = column.cast(pl.List(pl.String))
        else:
            column = c.as_labels(column).cast(pl.Categorical)
        frame = frame.with_columns(column)
    frame = frame.with_columns(
        pl.col(pl.String).cast(pl.Categorical), pl.int_range(pl.len()).alias(c.ROW)
    )
    if items is not None:
        items = _frame(items).rename({action: c.ACTION})
        items = items.with_columns(c.as_labels(items[c.ACTION]))
        actions = items[c.ACTION] if actions is None else actions
    return Log.from_parts(
        [frame],
        actions=() if continuous else actions,
        columns=tuple(frame.columns),
        context=(*seen, *([c.POSITION] if c.POSITION in names else [])),
        names=names,
        index=getattr(source, "index", None) if hasattr(source, "iloc") else None,
        stated_range=reward_range,
        logger=logger,
        items=items,
    )
