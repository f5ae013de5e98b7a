"""The decision and its evidence, one function for each section. Only totals appear, never a row.

What to do is said once, on the first screen. No later section gives other advice.
"""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ope.evaluation.diagnostics import FEWEST_EFFECTIVE_ROWS, FEWEST_REWARDS
from ope.report import slices
from ope.report.pages import Chart, output, render, section
from ope.report.slices import FEWEST_ROWS
from ope.safety.certificate import Certificate
from ope.safety.outcome import Outcome, digits, percent
from ope.settings.analysis import Analysis
from ope.settings.names import shareable

OPTIONS = re.compile(r" \((--[^()]*)\)\.")  # as a message names them, after each question


def style() -> None:
    """Give the notebook the page's look."""
    output(render("style.html"))


def decision(analysis: Analysis) -> None:
    """The first screen. Its reader may not run commands, so options stand apart from the step."""
    found, baseline = analysis.certificate, analysis.settings.get("baseline")
    found = replace(found, baseline="today's policy" if baseline is None else repr(baseline))
    step = shareable(found.next_step, analysis.settings)
    advice = {"steps": OPTIONS.sub(".\n", step).splitlines(), "options": OPTIONS.findall(step)}
    section("decision", analysis, result=found, summary=summary(analysis), **advice)


def evidence(analysis: Analysis) -> None:
    """Each outcome in its own units, and what to know before trusting the decision."""
    measures = _measures(analysis.certificate).values()
    changes = [(each, max(each.lift, each.range[0] - each.baseline_value)) for each in measures]
    section("evidence", analysis, changes=changes)


def over_time(analysis: Analysis) -> None:
    """Each outcome's change in each period, and its bound as the log grew, if there was one."""
    periods = [] if _is_thin(analysis.certificate) else list(slices.periods(analysis))
    if len(periods) > 1:
        charts = _charts(analysis.certificate, [period.alone for period in periods])
        bounded = not any(period.so_far.faults for period in periods)
        section("over_time", analysis, periods=periods, charts=charts, bounded=bounded)


def candidates(analysis: Analysis) -> None:
    """Every candidate's decision, when there are several."""
    if (found := analysis.certificate).candidates:
        section("candidates", analysis, chart=_charts(found, found.candidates)[0])


def segments(analysis: Analysis) -> None:
    """The change within each value of a column. It never replaces the decision."""
    if "segment" in analysis.settings:
        every = slices.segments(analysis)
        shown = {name: each for name, each in every.items() if each is not None}
        charts = _charts(analysis.certificate, shown.values())
        section("segments", analysis, every=every, shown=shown, charts=charts, fewest=FEWEST_ROWS)


def summary(analysis: Analysis) -> dict[str, Any]:
    """What the first screen, the index and the terminal all need."""
    found, held_out = analysis.certificate, analysis.pipeline is not None
    return {"certificate": found, "held_out": held_out, "thin": _is_thin(found)}


def _charts(found: Certificate, parts: Collection[Certificate]) -> dict[int, Chart]:
    """A chart of the parts' changes in each measure, in percent if its change on the whole is."""
    charts = {}
    for place, whole in _measures(found).items():
        outcomes = [part.outcomes[place] for part in parts]
        if math.isnan(whole.relative(1)):
            rows = [[own.lift, *own.interval] for own in outcomes]
            charts[place] = Chart(rows, digits)
        else:  # what can't be negative can't fall by more than all of it
            rows = [[max(o.relative(x), -1) for x in (o.lift, *o.interval)] for o in outcomes]
            charts[place] = Chart(rows, percent)
    return charts


def _is_thin(found: Certificate) -> bool:
    """Whether the estimate rests on too few rows to be divided among periods, or trusted."""
    facts, rewards = found.diagnostics, slices.PERIODS * FEWEST_REWARDS
    few = facts["ess"] < FEWEST_EFFECTIVE_ROWS or facts["rewarded_rows"] < rewards
    return math.isnan(found.lift) or (few and found.decision in ("wait", "unusable"))


def _measures(found: Certificate) -> dict[int, Outcome]:
    """Each measure once, by its place among the outcomes, even if it has two limits."""
    names = [each.name for each in found.outcomes]
    return {place: found.outcomes[place] for place in map(names.index, names)}
