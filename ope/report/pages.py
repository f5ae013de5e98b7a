"""HTML from the templates in `html/`. Whatever they are given is escaped."""

import math
from functools import cache
from typing import Any

from ope.settings.files import MARK


def render(template: str, **values: Any) -> str:
    """One template, filled in."""
    return str(_templates().get_template(template).render(**values))


def part(name: str, **values: Any) -> None:
    """Show one part of a report, as the output of a notebook's cell."""
    from IPython.display import display

    markup = render(f"{name}.html", **values)
    display({"text/html": f'<div class="ope mathjax_ignore">{markup}</div>'}, raw=True)


@cache
def _templates() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markdown_it import MarkdownIt

    templates = Environment(
        loader=PackageLoader("ope.report", "html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(mark=MARK, markdown=MarkdownIt().render)
    templates.tests["finite"] = math.isfinite
    return templates
