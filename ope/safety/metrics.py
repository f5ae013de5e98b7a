"""What a launch is judged on: the goal, and guardrails on other columns of the log."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.sums import Extent
from ope.data.log import Log
from ope.data.roles import COUNT, REWARD, ROW
from ope.errors import InputError, Option, check_between
from ope.evaluation.intervals import possible_rewards

UNCAPPED = "ope:uncapped"
RANGE = Option("reward_range", blank="LOW HIGH", python="reward_range=(low, high)")


@dataclass(frozen=True)
class Guardrail:
    """Another column of the log, and the change in its mean that a launch may cause.

    Attributes:
        column: An outcome of each decision, such as a click, a return or a delay.
        fall: The fall that is tolerated, as a share of the baseline's value.
        rise: Likewise, the rise.
        range: Its lowest and highest possible value. Without one it is 0 to 1 for a column of 0s
            and 1s. For any other, the values seen stand in and the result is approximate.

    >>> import ope
    >>> ope.Guardrail("returned", rise=0.05).rise
    0.05
    """

    column: str
    _: KW_ONLY
    fall: float | None = None
    rise: float | None = None
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.fall is None and self.rise is None:
            raise InputError(
                f"The guardrail on {self.column!r} needs the fall or the rise that is tolerated, "
                "as a share such as 0.01."
            )
        if self.fall is not None:
            check_between("A guardrail's fall, as a share such as 0.01,", self.fall, 0, 1)
        if self.rise is not None:
            check_between("A guardrail's rise, as a share such as 0.05,", self.rise, 0, 1)


@dataclass(frozen=True)
class Metric:
    """A column whose mean must improve, or get no worse than a margin allows."""

    name: str  # the user's
    column: str
    lower_is_better: bool
    margin: float  # the change for the worse that is tolerated, as a share of the baseline's value
    known_range: tuple[float, float] | None
    seen_range: tuple[float, float] = (0, 0)
    mean: float = 0.0
    judged: bool = True  # the reward without its cap is only shown

    @property
    def sign(self) -> int:
        """What a lift is multiplied by to make it a gain."""
        return -1 if self.lower_is_better else 1

    @property
    def range(self) -> Extent:
        possible = possible_rewards(self.known_range, self.seen_range)
        return possible if possible.high > possible.low else Extent(0, 1)

    @property
    def span(self) -> float:
        return self.range.high - self.range.low

    def scaled(self, values: Any) -> Array:
        """Values on the scale from 0 to 1."""
        return np.asarray((values - self.range.low) / self.span)


def with_metrics(
    log: Log,
    guardrails: Guardrail | Sequence[Guardrail],
    *,
    margin: float,
    reward_range: Any,
    cap: float | None,
) -> tuple[Log, list[Metric]]:
    """The log with a column for each metric: the goal, the guardrails, and any uncapped reward."""
    check_between("margin", margin, 0, 1)
    given = [guardrails] if isinstance(guardrails, Guardrail) else guardrails or []
    if not (isinstance(given, Sequence) and all(isinstance(g, Guardrail) for g in given)):
        example = "a list such as [ope.Guardrail('click', fall=0.01)]."
        raise InputError(Option("guardrails"), f" takes {example}")
    columns = {f"ope:guardrail {k}": log.outcome(g.column) for k, g in enumerate(given)}
    known = log.reward_range if reward_range is None else reward_range
    goal = Metric(log.schema.name(REWARD), REWARD, log.schema.lower_is_better, margin, known)
    uncapped = []
    if cap is not None:
        check_between("cap", cap, 0, np.inf, ends=False)
        if known is None and log.observed_range[0] < 0:
            raise InputError(
                "A cap limits only the top, and some rewards are negative. Give ", RANGE, " too."
            )
        if log.observed_range[1] > cap:
            columns |= {UNCAPPED: pl.col(REWARD), REWARD: pl.col(REWARD).clip(upper_bound=cap)}
            uncapped = [replace(goal, column=UNCAPPED, judged=False)]
            goal = replace(goal, name=f"{goal.name} up to {cap:,g}")
        goal = replace(
            goal, known_range=(_checked_range(known, "the rewards")[0] if known else 0, cap)
        )
    metrics = [goal]
    for column, guardrail in zip(columns, given, strict=False):
        for lower_is_better, tolerated in ((False, guardrail.fall), (True, guardrail.rise)):
            if tolerated is not None:
                name, stated = guardrail.column, guardrail.range
                metrics.append(Metric(name, column, lower_is_better, tolerated, stated))
    rows = log.with_columns(*(e.alias(c) for c, e in columns.items())) if columns else log
    return rows, [measured(rows, metric) for metric in (*metrics, *uncapped)]


def measured(log: Log, metric: Metric) -> Metric:
    """The metric with its mean and range on these rows, once every value is known to fit."""
    if metric.column == REWARD:
        seen, mean, binary = log.observed_range, log.mean_reward, log.binary
    else:
        seen, mean, binary = _facts(log, metric)
    known = (0.0, 1.0) if binary else None
    if metric.known_range is not None:
        known = _checked_range(metric.known_range, repr(metric.name))
        if seen[0] < known[0] or seen[1] > known[1]:
            raise InputError(
                f"The values of {metric.name!r} run from {seen[0]:g} to {seen[1]:g}, which doesn't "
                f"fit the range {known[0]:g} to {known[1]:g}."
            )
    return replace(
        metric, known_range=known, seen_range=(float(seen[0]), float(seen[1])), mean=float(mean)
    )


def _facts(log: Log, metric: Metric) -> tuple[tuple[float, float], float, bool]:
    """A column's lowest and highest value, its mean, and whether it holds only 0s and 1s."""
    value, count = (
        pl.col(metric.column),
        pl.col(COUNT) if COUNT in log.columns else pl.repeat(1.0, pl.len()),
    )
    bad = ~value.is_finite().fill_null(False)
    asked = {"low": value.min(), "high": value.max(), "binary": value.is_in([0.0, 1.0]).all()}
    asked |= {"total": (value * count).sum(), "count": count.sum()}
    asked |= {"bad": bad.sum(), "first bad": pl.col(ROW).filter(bad).min()}
    found = log.query(lambda rows: rows.select(**asked))
    if found["bad"].sum():
        where = log.schema.row_name(found["first bad"].drop_nulls()[0])
        raise InputError(
            f"Column {metric.name!r} has no number in {where} (bad rows: {found['bad'].sum():,}). "
            "A guardrail needs one in every row; where nothing happened, that is 0."
        )
    seen = Extent.of(found.select("low", "high").drop_nulls().to_numpy())
    mean = float(found["total"].sum()) / float(found["count"].sum())
    return (seen.low, seen.high), mean, bool(found["binary"].all())


def _checked_range(given: Any, what: str) -> tuple[float, float]:
    numbers = np.shape(given) == (2,) and all(
        isinstance(e, Real) and math.isfinite(e) for e in given
    )
    if not (numbers and given[0] < given[1]):
        raise InputError(f"The range of {what} must be two numbers, low and high, not {given!r}.")
    return float(given[0]), float(given[1])
