"""The audit's interactive figure. In the built book, book/_static/sliders.js draws it."""

import html
import json

import pandas as pd
from IPython.display import display

from ope import show

RULES = ("published", "safe")
FALLBACK = "In the built book, sliders here choose a row of the table below."


def compare_rules(grid: pd.DataFrame, title: str, *, caption: str) -> None:
    """Show a slider for each setting and a bar for each rule, over the table that they read."""
    spec = {
        "title": title,
        "sliders": [
            {"column": "cap", "label": "Cap M", "start": "5"},
            {"column": "δ", "label": "Error rate δ", "start": "0.10"},
            {"column": "budget", "label": "Loss budget", "start": "2%"},
        ],
        "bars": {
            "names": ["Published rule", "Safe rule"],
            "colors": [show.ORANGE, show.BLUE],
        },
        "panels": [
            {
                "title": "Real log: traffic given to the candidate",
                "columns": [f"{rule} share" for rule in RULES],
            },
            {
                "title": "Shuffled logs: how often it claims a gain",
                "columns": [f"{rule} false gains" for rule in RULES],
                "limit": {"column": "δ", "label": "Grey: what δ allows"},
            },
        ],
    }
    settings = html.escape(json.dumps(spec))
    markup = f'<div class="ope-sliders" data-spec="{settings}"><p>{FALLBACK}</p></div>'
    display({"text/plain": title, "text/html": markup}, raw=True)
    formats = dict.fromkeys(grid.columns, ".0%") | {"cap": "g", "δ": ".2f"}
    show.table(grid, caption, formats=formats, folded=True)
