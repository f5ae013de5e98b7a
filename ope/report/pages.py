"""HTML from the templates in `html/`, which hold the pages' layout and prose.

Whatever a template is given is escaped, so a user's text stays text.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_FLOOR
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ope.errors import listing
from ope.safety.certificate import HEADLINES
from ope.safety.outcome import digits, percent, stated
from ope.settings.files import MARK
from ope.settings.names import by_name, shareable
from ope.settings.spelling import many

if TYPE_CHECKING:
    from ope.settings.analysis import Analysis

PAGES = Environment(loader=PackageLoader("ope.report", "html"), autoescape=True)
PAGES.undefined = StrictUndefined
PAGES.trim_blocks = PAGES.lstrip_blocks = True
PAGES.globals.update(mark=MARK, headlines=HEADLINES, by_name=by_name, many=many)
PAGES.filters.update(digits=digits, stated=stated, listing=listing, shareable=shareable)
PAGES.filters.update(commas="{:,.0f}".format, share=lambda alpha: percent(alpha, ROUND_FLOOR))
PAGES.tests["finite"] = math.isfinite


class Chart(NamedTuple):
    """Estimates with their intervals, on one axis with a reference line."""

    rows: Sequence[Sequence[float]]  # each is an estimate, then its interval's two ends
    write: Callable[[float], str]
    line: float = 0
    signed: bool = True  # as changes are written

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest number to be drawn."""
        known = list(filter(math.isfinite, chain([self.line], *self.rows)))
        return min(known), max(known)


def section(name: str, analysis: Analysis, **values: Any) -> None:
    """Show one section of a report. Its template also gets the settings and the certificate."""
    from ope import show

    usual = {"analysis": analysis, "settings": analysis.settings, "result": analysis.certificate}
    output(render(f"{name}.html", show=show, **usual | values))


def output(markup: str) -> None:
    """Make some HTML the output of a notebook's cell, in which dollar signs are no formula."""
    from IPython.display import display_html

    display_html(f'<div class="ope tex2jax_ignore mathjax_ignore">{markup}</div>', raw=True)


def render(template: str, **values: Any) -> str:
    """One template, filled in."""
    return PAGES.get_template(template).render(**values)
