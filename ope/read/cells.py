"""One batch of raw cells, and the means to read them and to find fault with them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ope.data import values
from ope.data.names import find
from ope.data.roles import AVAILABLE, CHOSEN
from ope.errors import Message, Option
from ope.read.findings import Findings
from ope.read.formats.batch import Batch, Places, check_width
from ope.read.join import Lookup
from ope.read.roles import Roles, option_of

DECIMAL_COMMA = "decimal comma"


@dataclass(frozen=True)
class Rules:
    """What the user said about the columns and their values."""

    roles: Roles
    decimal: str | None = None
    categories: Sequence[str] = ()
    time_format: str | None = None
    actions: pl.Series | None = None
    reward_range: tuple[float, float] | None = None
    continuous: bool = False
    lookup: Lookup | None = None
    constant: float | Mapping[str, float] | None = None  # the propensity, if no column has it

    @property
    def offers(self) -> bool:
        """Whether a column may hold a value for each action on offer."""
        return CHOSEN in self.roles.names or self.roles.names.get(AVAILABLE, AVAILABLE) != AVAILABLE


@dataclass(frozen=True)
class Cells:
    """Faults are counted in `seen`, and raised once all rows have been looked at."""

    columns: dict[str, pl.Series]
    places: Places
    rules: Rules
    seen: Findings
    sparse: bool = False  # Vowpal Wabbit's features, whose numbers need no checking

    @classmethod
    def of(cls, batch: Batch, rules: Rules, seen: Findings) -> Cells:
        """The batch's columns under the log's names: its files may spell a name differently."""
        if not seen.columns.keys() >= set(batch.columns):
            elsewhere = seen.columns.keys() - set(batch.columns)
            spelling = {c: find(c, elsewhere) for c in batch.columns if c not in seen.columns}
            seen.columns |= {name: None for name, known in spelling.items() if not known}
            check_width(len(seen.columns))
            renamed = {name: known for name, known in spelling.items() if known}
            batch = replace(batch, frame=batch.frame.rename(renamed, strict=False))
        return cls(batch.frame.to_dict(), batch.places, rules, seen, batch.sparse)

    def __len__(self) -> int:
        return len(self.places.rows)

    def __getitem__(self, name: str) -> pl.Series:
        """A column. Records and files that lack it have empty cells."""
        found = self.columns.get(name)
        return pl.Series(name, dtype=pl.String).clear(len(self)) if found is None else found

    def joined(self, names: Sequence[str]) -> Cells:
        """With these columns of the second table."""
        assert self.rules.lookup
        lookup, own = self.rules.lookup, pl.DataFrame(self.columns)
        keys, places, lost = lookup.find(own, self.places.file or "the log")
        self.refuse(keys, lost, f"{lookup.source} has no row with this key.")
        more = {name: lookup.table[name][places] for name in names}
        return replace(self, columns=self.columns | more)

    def where(self, keep: pl.Series) -> Cells:
        """Some of the rows."""
        places = replace(self.places, rows=_Some(self.places.rows, values.marked(keep)))
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        return replace(self, columns=columns, places=places)

    def refuse(self, column: pl.Series, bad: Any, *rule: str | Option) -> None:
        """Count the rows that are marked bad as breaking a rule."""
        if not bad.any():
            return
        row, roles = pl.Series(bad).arg_true()[0], self.rules.roles
        value = column[row : row + 1].to_list()[0]
        shown = "is empty" if value is None else f"holds {value!r:.60}"
        case: list[str | Option] = [f"Column {column.name!r} {shown}"]
        if isinstance(value, str) and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", value):
            marks = Option("decimal", "."), " or ", Option("decimal", ",")
            case += [", which needs ", *marks, " to be read,"]
        for option in (option_of(r) for r in roles.assumed if roles.names[r] == column.name):
            rule += (f" If this isn't the {option}, give ", Option(option, False), ".")
        self.seen.fault(Message(*rule), Message(*case, f" in {self.places[row]}"), int(bad.sum()))

    def notice_commas(self, column: pl.Series, *, surely_numbers: bool) -> None:
        """Learn whether the source has decimal commas."""
        if column.dtype == pl.String:
            commas = (column if surely_numbers else column.head(200)).str.contains(values.COMMA)
            if commas.sum() > (0 if surely_numbers else commas.count() / 2):
                self.seen.habits.add(DECIMAL_COMMA)

    def numbers(self, column: pl.Series) -> pl.Series:
        """Floats, and nulls for what isn't a number."""
        mark = self.rules.decimal or ("," if DECIMAL_COMMA in self.seen.habits else ".")
        return values.numbers(column, comma=mark == ",", sure=bool(self.rules.decimal))

    def within(self, column: pl.Series, low: float, high: float, rule: str) -> pl.Series:
        """Finite floats from `low` to `high`."""
        found = self.numbers(column)
        numbers, most = found.to_numpy(), 1.7e308  # a null is NaN, which fails every comparison
        self.refuse(column, ~((numbers >= max(low, -most)) & (numbers <= min(high, most))), rule)
        return found

    def key(self, names: Sequence[str]) -> pl.Series:
        """A hash of these columns' labels; null if any is empty."""
        hashes = [values.keys(self[name]) for name in names]
        if len(hashes) == 1:
            return hashes[0]
        whole = pl.all_horizontal(pl.all().is_not_null())
        frame = pl.DataFrame({str(place): one for place, one in enumerate(hashes)})
        return frame.select(pl.when(whole).then(pl.struct(pl.all()).hash())).to_series()


@dataclass(frozen=True)
class _Some:
    """Some of a batch's row numbers."""

    rows: Any
    picked: pl.Series

    def __len__(self) -> int:
        return len(self.picked)

    def __getitem__(self, row: int) -> Any:
        return self.rows[self.picked[row]]
