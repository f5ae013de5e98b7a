"""The report's figures, and the sums behind them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ope import show
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import PROPENSITY
from ope.policies.builtin import Policy
from ope.policies.loggers import known_logger

EDGES = (1e-300, 0.5, 2, 5, 20, 100)
BANDS = ("0", "under 0.5", "0.5 to 2", "2 to 5", "5 to 20", "20 to 100", "100 or more")


def shares(log: Log, policy: Policy) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How rows and weight divide among bands of weight, and traffic among actions."""
    log = log.widen(policy.labels)
    labels, logger = log.labels + log.schema.extra_labels, known_logger(log)

    def count(chunk: Chunk) -> dict[str, Any]:
        weight = policy.logged(chunk) / chunk[PROPENSITY]
        band = np.searchsorted(EDGES, weight, side="right")
        sums = {"bands": np.array([np.bincount(band, w, len(BANDS)) for w in (None, weight)])}
        if labels:
            taken = np.array([np.bincount(chunk.action, w, len(labels)) for w in (None, weight)])
            for row, known in enumerate((logger, policy)):
                if known and known.whole:
                    taken[row] = known.on(chunk).mean(axis=0) * len(chunk)
            sums["actions"] = taken
        return sums

    totals = log.reduce(count)
    bands = pd.DataFrame(totals["bands"].T, BANDS, ["of the rows", "of the weight"])
    taken = totals.get("actions", np.empty((2, 0))).T / len(log)
    actions = pd.DataFrame(taken, list(labels), ["logger", "candidate"])
    bands = (bands / bands.sum()).fillna(0)[bands["of the rows"] > 0]
    return bands.rename_axis("weight"), actions.rename_axis("action")


def bars(table: pd.DataFrame, xlabel: str) -> Figure:
    """Two columns of shares, side by side, each with its number."""
    fig, ax = show.subplots(height=1.5 + 0.4 * len(table))
    for offset, column, color in zip((-0.2, 0.2), table, (show.GREY, show.BLUE), strict=True):
        drawn = ax.barh(np.arange(len(table)) + offset, 100 * table[column], 0.4, color=color)
        drawn.set_label(column)
        ax.bar_label(drawn, fmt="%.1f%%", padding=3, fontsize=9)
    ax.set_yticks(range(len(table)), _labels(table.index))
    ax.set(xlabel=xlabel, ylabel=table.index.name.capitalize(), ylim=(len(table) - 0.5, -0.5))
    ax.margins(x=0.12)
    ax.grid(axis="y", visible=False)
    fig.legend(loc="outside lower center", ncols=2)
    return fig


def ranges(table: pd.DataFrame, reference: float, xlabel: str) -> Figure:
    """A dot and a line for each row: `value`, `ci_low` to `ci_high`, coloured by `estimator`."""
    groups, kinds = (list(dict.fromkeys(table[column])) for column in ("policy", "estimator"))
    fig, ax = show.subplots(height=min(1.6 + len(groups) * (0.2 + 0.13 * len(kinds)), 30))
    for k, kind in enumerate(kinds):
        rows, color = table[table["estimator"] == kind], show.PALETTE[k % len(show.PALETTE)]
        y = rows["policy"].map(groups.index) + 0.75 * ((k + 0.5) / len(kinds) - 0.5)
        ax.hlines(y, rows["ci_low"], rows["ci_high"], color=color)
        ax.plot(rows["value"], y, "osD^v"[k % 5], color=color, ms=5, label=show.name(kind))
    ax.axvline(reference, color=show.BLACK, linewidth=1, linestyle="--")
    ax.set_yticks(range(len(groups)), _labels([show.name(group) for group in groups]))
    ax.set(xlabel=xlabel, ylim=(len(groups) - 0.5, -0.5))
    ax.grid(axis="y", visible=False)
    if kinds[1:]:
        fig.legend(loc="outside lower center", ncols=4)
    return fig


def _labels(texts: Sequence[str]) -> list[str]:
    return [show.escape_plot(text if len(text) <= 24 else f"{text[:23]}…") for text in texts]
