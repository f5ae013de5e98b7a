"""The notes of a table of estimates, each said once."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def about_estimates(table: pd.DataFrame) -> list[str]:
    """Each sentence of `evaluate`'s notes once, after the names of those that it is about."""
    usual = table["covers"].isin(["policy value", ""])
    covers = ("The interval is for the " + table["covers"] + ". ").mask(usual, "")
    sentences = (covers + table["note"]).str.strip().str.split(r"(?<=\.) (?=[A-Z\d])")
    rows, lines = table.assign(note=sentences).explode("note"), []
    for note, about in rows[rows["note"] != ""].groupby("note", sort=False):
        names = about["policy"] + " " + about["estimator"]
        for column in ("policy", "estimator"):
            if len(about) >= table[column].isin(about[column]).sum():
                names = about[column].unique()
                break
        lines.append(f"{', '.join(names)}: {note}")
    return lines
