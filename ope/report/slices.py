"""The best candidate on parts of the log: in each period, and in each segment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from ope.core.sums import merge
from ope.data.schema import ROW, TIME
from ope.errors import InputError, Option
from ope.safety.certificate import Certificate
from ope.safety.certify import Question
from ope.safety.scoring import BASELINE
from ope.settings.analysis import Analysis

MOST_SEGMENTS, PERIODS = 30, 8
FEWEST_ROWS = 20  # a smaller slice would give away single rows


class Period(NamedTuple):
    """A span of time, and what the rows say by its end."""

    end: str
    alone: Certificate  # on this period's rows
    so_far: Certificate  # on all the rows up to its end


def periods(analysis: Analysis) -> Iterator[Period]:
    """Equal spans of time, each scored once. One with too few rows joins the next."""
    question, time = _about_the_best(analysis), pl.col(TIME)
    if TIME not in question.log.columns:
        return
    first, last = question.log.select(first=time.min(), last=time.max()).row(0)
    span = (last - first) / PERIODS
    ends = [*(first + span * k for k in range(1, PERIODS)), last]
    counts = question.log.select(pl.concat_list((time <= end).sum() for end in ends)).item()
    earlier, before, done = pl.lit(False), None, 0
    for end, count in zip(ends, counts, strict=True):
        left = counts[-1] - count
        if count - done < FEWEST_ROWS or 0 < left < FEWEST_ROWS:
            continue
        sums = question.scorer.tally(question.log.where(~earlier & (time <= end)))
        earlier, before, done = time <= end, merge(before, sums), count
        # The last bound is the decision's own, to the digit.
        so_far = question.answer(before, advise=False) if left else analysis.certificate
        yield Period(_written(end, span), question.answer(sums, advise=False), so_far)


def segments(analysis: Analysis) -> dict[str, Certificate | None]:
    """Each segment's certificate, or None if it has too few rows. They share the error rate."""
    name, whole, question = analysis.settings["segment"], analysis.log, _about_the_best(analysis)
    column = whole.column(name)
    whole.schema.check_known_beforehand([column], "The segment")
    if (count := analysis.count(column)) > MOST_SEGMENTS:
        most = f"{Option('segment')} takes at most {MOST_SEGMENTS}"
        raise InputError(f"Column {name!r} has {count:,} values; {most}.")
    if analysis.certificate.unit == "row":
        logs = question.log.groups(name)
    else:  # the question has one row for each request or episode, numbered as one of its own
        numbers = {value: rows.row_numbers() for value, rows in whole.groups(name).items()}
        logs = {value: question.log.where(pl.col(ROW).is_in(numbers[value])) for value in numbers}
    found: dict[str, Certificate | None] = dict.fromkeys(logs)
    for value, rows in logs.items():
        if (sums := question.scorer.tally(rows)).rows >= FEWEST_ROWS:
            found[value] = question.answer(sums, advise=False, among=count)
    return found


def _about_the_best(analysis: Analysis) -> Question:
    """The same question, with its error rate, about the candidate that the report leads with."""
    question, best = analysis.question, analysis.certificate.candidate
    kept = {name: p for name, p in question.scorer.policies.items() if name in (best, BASELINE)}
    scorer = replace(question.scorer, policies=kept)
    return replace(question, scorer=scorer, setups={best: question.setups[best]})


def _written(time: Any, span: Any) -> str:
    """A time, as finely as it takes to tell periods of this length apart."""
    if not isinstance(time, datetime):
        return f"{round(time) if span >= 1 else time:.12g}"
    if span >= timedelta(days=1):
        return f"{time:%Y-%m-%d}"
    return f"{time:%Y-%m-%d %H:%M}" if span >= timedelta(minutes=1) else f"{time:%Y-%m-%d %X}"
