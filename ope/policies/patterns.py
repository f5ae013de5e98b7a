"""Policies that text names without being one column: "uniform", and patterns such as "p_*"."""

import re

import polars as pl

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import label
from ope.data.log import Log
from ope.data.names import plain_name
from ope.data.roles import ROW
from ope.errors import InputError, listing
from ope.policies.builtin import Policy, Uniform, improper


def from_text(log: Log, text: str) -> Policy | None:
    """The policy that this text spells, or None if it should be read as a column's name."""
    if text == "uniform" and not matching(log, text):
        return Uniform()
    return _PerAction(log, text) if "*" in text and text not in log.columns else None


def matching(log: Log, pattern: str) -> dict[str, str]:
    """The columns that a name or pattern means, by the action that its * stands for."""
    own = [column for column in log.columns if not column.startswith("ope:")]
    if "*" not in pattern:
        return {column: column for column in own if plain_name(column) == plain_name(pattern)}
    found, actions = {}, {plain_name(text): text for text in log.labels}
    for column in own:
        for spell in (str, plain_name):  # as written, or else in another case or spacing
            parts = map(re.escape, spell(pattern).split("*", 1))
            if match := re.fullmatch("(.+)".join(parts), spell(column)):
                text = label(match[1])
                found[text if text in log.labels else actions.get(plain_name(text), text)] = column
                break
    return found


class _PerAction(Policy):
    """A policy given as one column of probabilities for each action."""

    def __init__(self, log: Log, pattern: str) -> None:
        found, self.what = matching(log, pattern), f"Columns {pattern!r} of {log.schema.source}"
        self.labels, self.columns, self.schema = tuple(found), [*found.values()], log.schema
        if not set(found) & set(log.labels):
            raise InputError(
                f"{self.what} name no action. The * must stand for {listing(log.labels, 8)}, "
                f"but it matches {listing(found, 8) or 'nothing'}."
            )
        if shared := [column for column in self.columns if column in log.context]:
            raise InputError(f"{listing(shared, 8)} can't be both context and a policy.")

    def probabilities(self, chunk: Chunk) -> Array:
        table = chunk.frame.select(self.columns).cast(pl.Float64, strict=False).to_numpy()
        bad = improper(table)
        if bad.any():
            raise InputError(
                f"{self.what} ({listing(self.columns, 8)}) must be numbers from 0 to 1 that sum "
                f"to 1, and aren't in {self.schema.row_name(chunk[ROW][bad.argmax()])}."
            )
        return chunk.align(table, self.labels)
