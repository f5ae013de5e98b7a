"""What a launch must show: the goal, and guardrails on other columns of the log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ope.core.sums import Extent
from ope.data.log import Log
from ope.data.schema import COUNT, REWARD, ROW, SLATE
from ope.errors import InputError, Option, check_between, checked_range
from ope.evaluation.intervals import possible_rewards


@dataclass(frozen=True)
class Guardrail:
    """Another column of the log, and the change in its mean that a launch may cause.

    Args:
        column: An outcome of each decision, such as a click, a return or a delay.
        fall: The fall that is tolerated, as a share of the baseline's value.
        rise: The rise that is tolerated, likewise.
        range: The lowest and highest possible value. A column that holds more than 0s and 1s needs
            this or `cap`.
        cap: Count any value above this as this much. A pair, low and high, clips both ends.

    Raises:
        InputError: If neither `fall` nor `rise` is a share from 0 to 1.

    >>> import ope
    >>> ope.Guardrail("latency", rise=0.05, cap=2000).rise
    0.05
    """

    column: str
    _: KW_ONLY
    fall: float | None = None
    rise: float | None = None
    range: tuple[float, float] | None = None
    cap: float | tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.fall is None and self.rise is None:
            needs = "needs the fall or the rise that is tolerated, as a share such as 0.01."
            raise InputError(f"The guardrail on {self.column!r} {needs}")
        check_between("A guardrail's fall, as a share such as 0.01,", self.fall or 0, 0, 1)
        check_between("A guardrail's rise, as a share such as 0.05,", self.rise or 0, 0, 1)


@dataclass(frozen=True)
class Requirement:
    """A column whose mean must improve, or get no worse than a margin allows."""

    name: str
    column: str
    sign: int  # -1 for a cost. The column times this is the reward that is scored.
    margin: float  # the change for the worse that is tolerated, as a share of the baseline's value
    guardrail: Guardrail | None  # None for the goal
    known: tuple[float, float] | None = None  # the column's range
    seen: tuple[float, float] = (0, 0)
    mean: float = 0.0
    binary: bool = False
    uncapped: str | None = None  # the column before its cap, if that cut anything off
    per_user: bool = False  # it is about each user's total, and not about the mean of a row

    @property
    def range(self) -> Extent:
        """The column's range. Until that is stated, a stand-in serves the estimates."""
        possible = possible_rewards(self.known, self.seen)
        return possible if possible.high > possible.low else Extent(0, 1)

    @property
    def side(self) -> int:
        """The sign of the mean reward. A margin is a share of that mean's size."""
        return self.sign if self.mean >= 0 else -self.sign

    @property
    def slope(self) -> float:
        """What the baseline's value is multiplied by in the score."""
        return 1 - self.margin * self.side

    @property
    def least(self) -> float:
        """The least that the reward, with the sign of its mean, can be."""
        return 0 if self.per_user else self.range.moved(self.sign * self.side).low

    def measured(self, log: Log, slots: int = 1) -> Requirement:
        """The requirement with its column's extremes and mean on these rows."""
        if self.column == REWARD:
            return replace(self, seen=log.observed_range, mean=log.mean_reward, binary=log.binary)
        value = pl.col(self.column)
        mean = value.dot(COUNT) / pl.col(COUNT).sum() if COUNT in log.columns else value.mean()
        bad, binary = ~value.is_finite().fill_null(False), value.is_in(np.arange(slots + 1.0)).all()
        facts = {"low": value.min(), "high": value.max(), "mean": mean, "binary": binary}
        found = log.select(**facts, bad=bad.sum(), row=pl.when(bad).then(ROW).min())
        low, high, average, only_0_and_1, bad_rows, first = found.row(0)
        if bad_rows:
            where = f"in {log.schema.row_name(first)} (bad rows: {bad_rows:,})"
            mend = "A guardrail needs one in every row; where nothing happened, that is 0."
            raise InputError(f"Column {self.name!r} has no number {where}. {mend}")
        return replace(self, seen=(low, high), mean=average, binary=only_0_and_1)


def with_requirements(
    log: Log, guardrails: Any, margin: float, stated: Any, cap: Any
) -> tuple[Log, list[Requirement]]:
    """The goal and then each side of each guardrail, and the log with a column for each."""
    given = [guardrails] if isinstance(guardrails, Guardrail) else guardrails or []
    if not (isinstance(given, Sequence) and all(isinstance(g, Guardrail) for g in given)):
        example = "a list such as [ope.Guardrail('click', fall=0.01)]."
        raise InputError(f"{Option('guardrails')} takes {example}")
    columns = [log.outcome(g.column).alias(f"ope:guardrail {k}") for k, g in enumerate(given)]
    rows, sign = log.with_columns(*columns) if given else log, 1 - 2 * log.schema.lower_is_better
    # A ranked log's outcomes are sums over its slots, and a range is that of one slot.
    slots = log.select(pl.col(SLATE).list.len().max()).item() if SLATE in log.columns else 1
    goal = Requirement(log.schema.name(REWARD), REWARD, sign, margin, None).measured(log)
    rows, goal = _limited(rows, goal, log.reward_range if stated is None else stated, cap, slots)
    found = [goal]
    for k, each in enumerate(given):
        both = Requirement(each.column, f"ope:guardrail {k}", 1, 0, each).measured(rows, slots)
        stated = (0, 1) if both.binary and each.range is None else each.range
        rows, both = _limited(rows, both, stated, each.cap, slots)
        sides = {1: each.fall, -1: each.rise}
        found += [replace(both, sign=s, margin=m) for s, m in sides.items() if m is not None]
    return rows, found


def _limited(log: Log, need: Requirement, known: Any, cap: Any, slots: int) -> tuple[Log, Any]:
    """Give a requirement its range, and winsorise its column if it has a cap."""
    (low, high), name = need.seen, need.name
    if known is not None:
        ends = np.outer(checked_range(f"The range of {name!r}", known), [1, slots])
        known = float(ends.min()), float(ends.max())
        if cap is None and not known[0] <= low <= high <= known[1]:
            seen = f"The values of {name!r} run from {low:g} to {high:g}"
            raise InputError(f"{seen}, which doesn't fit the range {known[0]:g} to {known[1]:g}.")
    if np.ndim(cap) == 0 and cap is not None and low < (cap := (known[0] if known else 0, cap))[0]:
        what = f"Some values of {name!r} are below {cap[0]:g}, so its cap needs both ends: "
        raise InputError(what, Option("cap", blank="LOW HIGH", python="cap=(low, high)"), ".")
    known = known if cap is None else checked_range(f"The cap on {name!r}, with both ends,", cap)
    if cap is None or known[0] <= low <= high <= known[1]:
        return log, replace(need, known=known)
    name += f" from {known[0]:,g} to {known[1]:,g}" if low < known[0] else f" up to {known[1]:,g}"
    value, whole = pl.col(need.column), f"{need.column} uncapped"
    log = log.with_columns(value.alias(whole), value.clip(*known))
    return log, replace(need, name=name, known=known, uncapped=whole).measured(log)
