"""Which decisions have all their outcomes in: those whose window lies within the events' record.

The record runs from the first time in either table to the last, less any stray dates and any gap.
A gap is a silence among the events that chance can't explain, given the decisions before it and
the same hours on other days. A late start and an early end are gaps at the record's edges.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from math import inf
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.data.log import Log
from ope.data.schema import EPISODE, ROW, TIME
from ope.data.values import INSTANT
from ope.errors import InputError, Message, Option

STRAY_SHARE = 0.01  # at most this share of all times, at either end, can be stray
SMALLEST_GAP = 0.005  # as a share of the events; a shorter one can't move a result by much
SLACK = 3  # the events' rate may be this many times lower at some hours than on average
SHIFTS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])  # days or weeks away, to compare a silence with
ALL_IN = f", or if every outcome is already in, give {Option('window', False)}."
UNIT = r"\s*(?=sec|min|hour|hr|day|week)(.)[a-z]*\s*"  # Polars knows each by its first letter

Periods = dict[str, tuple[float, float]]  # by the reason: the times that each lies strictly between


def window_of(window: Any, kind: pl.DataType | None, time: str | None) -> float:
    """The window in the units that the log's times are stored in."""
    if window is False or (window is None and kind is None and time is None):
        return inf
    if kind is None:
        needs = "A window needs the time of each decision. Name its column with"
        raise InputError(f"{needs} {Option('time', blank='COLUMN')}{ALL_IN}")
    example = Option("window", 3600 if kind.is_numeric() else "7d")
    if window is None:
        raise InputError(
            "Outcomes take time, so the latest decisions would look worse than they are. Say how "
            f"long after a decision an event counts, such as {example}{ALL_IN}"
        )
    with suppress(ValueError, TypeError, pl.exceptions.PolarsError):
        length = float(str(window)) if kind.is_numeric() else _microseconds(window)
        if 0 <= length < inf:
            return int(length) if length % 1 == 0 else length
    what = "a number in their units" if kind.is_numeric() else "a length of time"
    must = f"For the log's times, the window must be {what}"
    raise InputError(f"{must}, such as {example}, not {window!r}.")


def _microseconds(window: Any) -> int:
    if isinstance(window, timedelta | np.timedelta64):
        return np.timedelta64(window, "us").astype(int).item()
    # "1M" stays as it is, and fails: it could be a minute or a month.
    short = re.sub(UNIT, r"\1", window if re.search(r"\dM\b", window) else window.strip().lower())
    return pl.Series([0], dtype=INSTANT).dt.offset_by(short).to_physical().item()


def unknown(
    decided: Array, happened: pl.Series, counted: pl.DataFrame, given: Any, kind: pl.DataType
) -> Periods:
    """The periods in which a decision's window doesn't lie within the record.

    Args:
        decided: The decisions' times, sorted.
        happened: The times of all events.
        counted: The events that count, with the ROW of their decision, their time "at" and "lag".
        given: The window as the user gave it.
        kind: The type of the log's times.
    """
    window, lags = window_of(given, kind, None), counted["lag"].to_numpy()
    every = np.append(decided, happened.sort())
    every.sort(kind="stable")  # which only has to merge two sorted runs
    first, last = _span(every, lags)
    ticks = np.sort(np.append(counted["at"].to_numpy().clip(first, last), [first, last]))
    delay = window if window < inf and lags.any() else lags.max().item()
    found = {"their times lie far before all the others": (-inf, first)}
    for start, end in _gaps(decided, ticks, lags, counted[ROW].n_unique()):
        ends = pl.Series([start, end]).cast(kind)
        since, until = ends if kind.is_numeric() else ends.dt.to_string("%F %R UTC")
        why = f"no event is recorded for them from {since} to {until}, which suggests a gap in"
        found[f"{why} the export"] = start - delay, end if end < last else inf
    if window < inf:
        why = f"their window of {given} hadn't closed by the latest time in the data"
        found[why] = last - window, inf
    return found


def complete(log: Log, unknown: Periods) -> Log:
    """The decisions whose outcomes are all in, with a note on each kind that is left out."""
    if not unknown:
        return log
    begins, ends = _lifetime(log)
    within = ((ends > since) & (begins < until) for since, until in unknown.values())
    first = pl.coalesce(pl.when(rows).then(k) for k, rows in enumerate(within))
    counts = log.select(**{why: (first == k).sum() for k, why in enumerate(unknown)})
    reasons = [(count.item(), count.name) for count in counts if count.item()]
    if sum(counts.row(0)) == len(log):
        raise InputError(
            f"No decision's window lies within the data: {max(reasons)[1]}. Wait for more, mend "
            f"the export, or shorten {Option('window')}."
        )
    out = "left out, each with its whole episode" if EPISODE in log.columns else "left out"
    notes = [f"{n:,} of the {len(log):,} decisions are {out}: {why}." for n, why in reasons]
    kept = log.where(first.is_null()) if reasons else log
    return replace(kept, notes=(*map(Message, notes), *log.notes))


def _lifetime(log: Log) -> tuple[pl.Expr, pl.Expr]:
    """From when to when each row's episode could have run. Other decisions take an instant.

    Were only the episodes that did run into a gap left out, the short ones would stay, and a policy
    would be judged on those. So each counts as lasting as long as all but a few do.
    """
    time = pl.col(TIME).to_physical()
    if EPISODE not in log.columns:
        return time, time
    begins, ends = log.select(begins=time.min().over(EPISODE), ends=time.max().over(EPISODE))
    longest = np.quantile(ends - begins, 1 - STRAY_SHARE, method="higher")
    ends = ends.clip(begins + longest)
    return pl.lit(begins).gather(pl.col(ROW)), pl.lit(ends).gather(pl.col(ROW))


def _span(times: Array, lags: Array) -> tuple[float, float]:
    """The first and last of some sorted times, but for a few that lie far from all the others."""
    edge, middle, slow = int(STRAY_SHARE * len(times)), len(times) // 2, np.quantile(lags, 0.99)

    def end(outwards: Array) -> float:
        """From the middle out, the time before a silence three times as long as any so far."""
        silences = abs(np.diff(outwards))
        inner, outer = np.split(silences, [max(len(silences) - edge, 0)])
        longest = np.maximum.accumulate(np.append(np.append(inner, slow).max(), outer))[:-1]
        return outwards[len(inner) + np.append(outer > 3 * longest, True).argmax()].item()

    return end(times[middle::-1]), end(times[middle:])


def _gaps(decided: Array, ticks: Array, lags: Array, rewarded: int) -> list[tuple[float, float]]:
    """The gaps in a record.

    Args:
        decided: The decisions' times, sorted.
        ticks: The record's start, the times of the events that count, and its end, sorted.
        lags: How long after its decision each of those events came.
        rewarded: How many decisions have such an event.
    """
    delays = np.quantile(lags, (np.arange(32) + 0.5) / 32)

    def due(times: Array) -> Array:
        """How many decisions' events would have come by these times, if each had one."""
        return np.asarray(decided.searchsorted(times[:, None] - delays).mean(axis=1))

    silences = np.diff(ticks)
    longest = np.flatnonzero(silences >= np.sort(silences)[-1000:][0].clip(min=1e-9))
    starts, ends = ticks[longest], ticks[longest + 1]
    shares = (due(ends) - due(starts)) / max(np.ptp(due(ticks[[0, -1]])), 1)
    # No event falls in a silence with probability exp(-expected), and there are many silences.
    expected = -rewarded * np.log1p(-shares.clip(max=0.99))
    most = SLACK * (np.log(rewarded) + 3)
    odd = (shares > SMALLEST_GAP) & (expected > most)
    found = zip(starts[odd].tolist(), ends[odd].tolist(), strict=True)
    return [silence for silence in found if _on_other_days(ticks, *silence) > most / SLACK]


def _on_other_days(ticks: Array, start: float, end: float) -> float:
    """How many events these hours usually have, a few days or weeks away, if that can be told."""
    # Dates are in microseconds, and a number is taken for an epoch's seconds, or thousandths.
    day = 86_400 * 1000 ** max(0, round(np.log10(max(abs(end), 1) / 1.7e9) / 3))
    middle, counts = start + (end - start) * np.array([0.1, 0.9]), [np.inf]
    for period in (day, 7 * day):
        others = (middle + period * SHIFTS[:, None].astype(float)).clip(ticks[0], ticks[-1])
        others = others[2 * np.ptp(others, axis=1) > np.ptp(middle)]  # mostly within the record
        if len(others) and np.ptp(middle) <= period:
            counts.append(np.median(np.diff(ticks.searchsorted(others))))
    return min(counts)
