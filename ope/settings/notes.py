"""The notes of a table of estimates, each said once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def about_estimates(table: pd.DataFrame, said_elsewhere: Iterable[str]) -> list[str]:
    """Each sentence of `evaluate`'s notes, after the names of those that it is about."""
    usual = table["covers"].isin(["policy value", ""])
    notes = ("The interval is for the " + table["covers"] + ". ").mask(usual, "") + table["note"]
    for note in said_elsewhere:
        notes = notes.str.replace(note, "")
    sentences = notes.str.strip().str.split(r"(?<=\.) +(?=[A-Z\d])")
    rows = table.assign(note=sentences).explode("note")
    by_names: dict[str, list[str]] = {}
    for note, about in rows[rows["note"] != ""].groupby("note", sort=False):
        by_names.setdefault(_names(about, table), []).append(note)
    return [f"{names}: {' '.join(said)}" for names, said in by_names.items()]


def _names(some: pd.DataFrame, table: pd.DataFrame) -> str:
    """The shortest way to name some of a table's rows."""
    for column in ("policy", "estimator"):
        if len(some) >= table[column].isin(some[column]).sum():
            return ", ".join(some[column].unique())
    return ", ".join(some["policy"] + " " + some["estimator"])
