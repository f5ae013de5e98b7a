"""The report's charts, as HTML with inline SVG.

Places are given in percent, so a chart fits a phone or a printed page while its text keeps its
size. Labels are text that the browser sets, in any script.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ope.report.pages import part

MARGIN = 0.06  # of an axis, at each end


@dataclass(frozen=True)
class Axis:
    """Where values fall along an axis, and how they are written."""

    low: float
    high: float
    write: Callable[[float], str]

    @classmethod
    def around(cls, values: Iterable[float], write: Callable[[float], str]) -> Axis:
        """An axis with room for these values, of which at least one is finite."""
        known = [value for value in values if math.isfinite(value)]
        room = MARGIN * (max(known) - min(known)) or 1
        return cls(min(known) - room, max(known) + room, write)

    def place(self, value: float) -> float:
        """The percentage of the way along. A value beyond an end is at that end."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)

    @property
    def ticks(self) -> list[float]:
        """Two to five round values.

        >>> Axis(-0.07, 0.32, str).ticks
        [0.0, 0.1, 0.2, 0.3]
        """
        span = self.high - self.low
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(size * power for size in (1, 2, 5, 10) if span / (size * power) < 5)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [float(f"{count * step:.12g}") for count in steps]


@dataclass(frozen=True)
class Range:
    """An estimate with its interval, and the cells of text that go beside it."""

    cells: Sequence[str]
    value: float
    low: float
    high: float
    written: str  # the interval

    @property
    def drawn(self) -> bool:
        """Whether there is an interval to draw."""
        return self.low <= self.high


def ranges(
    headings: Sequence[str],
    rows: Sequence[Range],
    reference: float,
    write: Callable[[float], str],
    caption: str,
) -> None:
    """A table whose last column draws each row's estimate and interval against a reference."""
    axis = Axis.around([reference, *(x for r in rows for x in (r.value, r.low, r.high))], write)
    part("ranges", headings=headings, rows=rows, axis=axis, reference=reference, caption=caption)


def bars(headings: Sequence[str], rows: Mapping[str, Iterable[float]], caption: str) -> None:
    """A table of two shares for each label, each with its bar."""
    longest = max((share for shares in rows.values() for share in shares), default=0) or 1
    part("bars", headings=headings, rows=rows, longest=longest, caption=caption)


def timeline(
    periods: Sequence[Range],
    bounds: Sequence[float],
    write: Callable[[float], str],
    caption: str,
) -> None:
    """Each period's estimate and interval, and a line through the bounds at the periods' ends.

    An early bound can be far out, and is then cut off, so that it doesn't flatten the rest.
    """
    values = [0, bounds[-1], *(x for period in periods for x in (period.low, period.high))]
    axis = Axis.around([*values, *(period.value for period in periods)], write)
    part("timeline", periods=periods, bounds=bounds, axis=axis, caption=caption)
