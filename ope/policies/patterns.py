"""Columns that hold a number for each action: a list in the order of the offers, or a pattern."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.labels import label, plain_name
from ope.data.schema import AVAILABLE, SLATE
from ope.data.values import numbers
from ope.errors import InputError, Option, check_between, listing
from ope.models.base import RewardModel, Source


def matching(source: Source, pattern: str) -> dict[str, str]:
    """The columns that a name or pattern means, by the action that its * stands for."""
    own = [column for column in source.columns if not column.startswith("ope:")]
    if "*" not in pattern:
        return {column: column for column in own if plain_name(column) == plain_name(pattern)}
    found, actions = {}, {plain_name(text): text for text in source.labels}
    known = set(source.labels)
    for column in own:
        for spell in (str, plain_name):  # as written, or else in another case or spacing
            parts = map(re.escape, spell(pattern).split("*", 1))
            if match := re.fullmatch("(.+)".join(parts), spell(column)):
                text = label(match[1])
                found[text if text in known else actions.get(plain_name(text), text)] = column
                break
    return found


def is_pattern(source: Source, name: str) -> bool:
    """Whether a name stands for several columns."""
    return "*" in name and name not in source.columns


class PerAction:
    """Some columns of one source, read as rows x actions."""

    def __init__(self, source: Source, name: str) -> None:
        self.what, self.labels = f"Column {name!r}", tuple[str, ...]()
        self.schema = source.schema
        names: Sequence[str] = [name]
        if is_pattern(source, name):
            found = matching(source, name)
            self.what, self.labels, names = f"Columns {name!r}", tuple(found), [*found.values()]
            if not found or (source.labels and set(found).isdisjoint(source.labels)):
                raise InputError(
                    f"{self.what} name no action. The * must stand for "
                    f"{listing(source.labels, 8) or 'one'}, but it matches "
                    f"{listing(found, 8) or 'nothing'}."
                )
        self.columns = [source.column(name) for name in names]
        if not (self.labels or AVAILABLE in source.columns):
            raise InputError(
                f"{self.what} must give a number for each action. Give a pattern such as "
                f"'{name}_*', or a list in each row and the items that it follows: "
                f"{Option('available', blank='COLUMN')}."
            )
        source.schema.check_known_beforehand(self.columns, "The policy")

    def aligned(self, chunk: Chunk, table: Array) -> Array:
        """What `table` gave, as a matrix of the chunk."""
        return chunk.align(table, self.labels) if self.labels else table

    def table(self, chunk: Chunk) -> Array:
        """The numbers, with NaN for a gap. A pattern's follow its own labels."""
        if self.labels:
            return np.column_stack([numbers(chunk.frame[c], words=True) for c in self.columns])
        (column,) = self.columns
        # A ranked log stores scores that all tie, as a random ranker's do, only once.
        listed = chunk.frame[column].dtype.is_nested() or SLATE in chunk.frame
        uneven = chunk.uneven(column) | (not listed)
        self.refuse(chunk, uneven, "must list one number for each item on offer")
        return chunk.per_offer(column)

    def refuse(self, chunk: Chunk, bad: Array, rule: str) -> None:
        """Raise if any row is marked bad, and name the first."""
        chunk.refuse(self.schema, bad, f"{self.what} {rule}, which isn't so")


class ColumnScores(RewardModel):
    """A ranker's scores, or a blend of several, which stand in for predicted rewards."""

    def __init__(self, name: str | Mapping[str, float], source: Source | None = None) -> None:
        self.name = name if isinstance(name, str) else dict(name)
        if not (self.blend and all(isinstance(column, str) for column in self.blend)):
            raise InputError("A blend maps the names of columns to numbers, not all of them 0.")
        for column, share in self.blend.items():
            check_between(f"The share of {column!r} in a blend", share, -np.inf, np.inf, ends=False)
        self.columns = [PerAction(source, c) for c in self.blend] if source is not None else []
        self.labels = self.columns[0].labels if self.columns else ()

    @property
    def blend(self) -> dict[str, float]:
        """Each column's coefficient."""
        given = {self.name: 1.0} if isinstance(self.name, str) else self.name
        return {column: share for column, share in given.items() if share != 0}

    def bind(self, source: Source) -> RewardModel:
        return ColumnScores(self.name, source)

    def rewards(self, chunk: Chunk) -> Array:
        parts = []
        for columns, share in zip(self.columns, self.blend.values(), strict=True):
            parts.append(share * columns.aligned(chunk, columns.table(chunk)))
            # Minus infinity rules an item out, but something must be left.
            best = np.where(chunk.offered(columns.labels), parts[-1], -np.inf).max(axis=1)
            columns.refuse(chunk, ~np.isfinite(best), "must hold a score for each action on offer")
        return reduce(np.add, parts)
