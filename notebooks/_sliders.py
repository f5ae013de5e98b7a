"""The audit's interactive figure. It needs no kernel, so it works in the book and in Jupyter."""

import json
from pathlib import Path

import pandas as pd
from IPython.display import display

from ope import show

RULES = ("published", "safe")


def compare_rules(grid: pd.DataFrame, title: str, *, caption: str) -> None:
    """Show a slider for each setting and a bar for each rule, over a table of their numbers."""
    formats = dict.fromkeys(grid.columns, ".0%") | {"cap": "g", "δ": ".2f"}
    spec = {
        "title": title,
        "sliders": [
            {"column": "cap", "label": "Cap M", "start": "5"},
            {"column": "δ", "label": "Error rate δ", "start": "0.10"},
            {"column": "budget", "label": "Loss budget", "start": "2%"},
        ],
        "rules": [
            {"name": "Published rule", "color": show.ORANGE},
            {"name": "Safe rule", "color": show.BLUE},
        ],
        "panels": [
            {
                "title": "Real log: traffic given to the candidate",
                "columns": [f"{rule} share" for rule in RULES],
            },
            {
                "title": "Shuffled logs: how often it claims a gain (δ allows the grey)",
                "columns": [f"{rule} false gains" for rule in RULES],
                "limit": "δ",
            },
        ],
        "rows": [
            {
                column: show.number(value, formats[column])
                for column, value in row.items()
            }
            for row in grid.to_dict("records")
        ],
    }
    page = Path(__file__).with_suffix(".html").read_text("utf-8")
    markup = page.replace("SPEC", json.dumps(spec))
    display({"text/plain": title, "text/html": markup}, raw=True)
    show.table(grid, caption, formats=formats, folded=True)
