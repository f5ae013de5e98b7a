"""Lists of the actions on offer and of the logger's probabilities, checked against each other."""

import numpy as np
import polars as pl

from ope.data import values
from ope.data.labels import repeats
from ope.data.roles import ACTION, AVAILABLE, CHOSEN, LOGGING, PROPENSITY
from ope.data.rounding import EXACT, beyond_rounding, unrounded
from ope.read.cells import Cells

PROPENSITY_RULE = "a propensity must be above 0 and at most 1, and all written in the same way."


def checked(
    cells: Cells, action: pl.Series, offered: pl.Series, chances: pl.Series | None
) -> dict[str, pl.Series]:
    """CHOSEN and, if the logger's `chances` of all offers are given, LOGGING and PROPENSITY."""
    names = cells.rules.roles.names
    lengths = offered.list.len().fill_null(0).to_numpy()
    owner = np.repeat(np.arange(len(lengths)), lengths)
    codes = offered.explode().drop_nulls().to_physical().to_numpy()
    hits = np.flatnonzero(codes == np.repeat(action.to_physical().fill_null(0), lengths))
    place = np.full(len(lengths), -1, dtype=np.int32)
    place[owner[hits]] = hits - (np.cumsum(lengths) - lengths)[owner[hits]]
    absent = (place < 0) & offered.is_not_null().to_numpy()
    if absent.any():
        cells.refuse(cells[names[ACTION]], absent, "it isn't among the row's available actions.")
    if not cells.rules.offers:
        return {}
    done = {CHOSEN: pl.Series(place)}
    if chances is not None or CHOSEN in names:
        rule = "a request offers each action once. Has a join repeated some?"
        shown = offered.alias(names.get(AVAILABLE, names[ACTION]))
        cells.refuse(shown, np.isin(np.arange(len(lengths)), owner[repeats(owner, codes)]), rule)
    return done if chances is None else done | _logger(cells, chances, offered, done[CHOSEN])


def check_lengths(cells: Cells, lists: pl.Series, offered: pl.Series) -> None:
    """Refuse lists that aren't as long as the lists of actions."""
    rule = "a list needs one value for each available action, and this one's length differs."
    cells.refuse(lists, lists.list.len().ne_missing(offered.list.len()), rule)


def _logger(
    cells: Cells, column: pl.Series, offered: pl.Series, place: pl.Series
) -> dict[str, pl.Series]:
    chances = values.number_lists(column)
    check_lengths(cells, chances, offered)
    stated, total = chances.explode().to_numpy(), chances.list.sum().to_numpy()
    bad = np.zeros(len(chances), dtype=bool)
    if chances.has_nulls() or not stated.min(initial=0) >= 0:  # a gap is NaN, which fails this too
        proper = chances.list.eval((pl.element().fill_nan(-1) >= 0).fill_null(False)).list.all()
        bad = ~proper.fill_null(False).to_numpy()
    cells.refuse(column, bad, "every action on offer needs a probability from 0 to 1.")
    rule = "the probabilities of a request's offers must sum to 1."
    lengths = chances.list.len().to_numpy()
    cells.refuse(column, off := beyond_rounding(total, stated, lengths), rule)
    if not (bad | off).any() and (abs(total - 1) > EXACT).any():
        owner = np.repeat(np.arange(len(lengths)), lengths)
        flat = pl.DataFrame({"owner": owner, LOGGING: unrounded(stated, owner)})
        chances = flat.group_by("owner", maintain_order=True).all()[LOGGING].cast(chances.dtype)
    propensity = chances.list.get(place, null_on_oob=True)
    rule = "the action that was taken can't have had probability 0. Was it rounded?"
    cells.refuse(column, propensity.to_numpy() < 1e-100, rule)
    return {PROPENSITY: propensity, LOGGING: chances}
