"""What a source's batches have shown so far, and what follows once all are in."""

from __future__ import annotations

from dataclasses import dataclass, field

from ope.data.times import DAY_FIRST, MONTH_FIRST, UNSURE
from ope.errors import InputError, Option, listing

MOST_ACTIONS = 1_000_000
GAPS = "gaps"  # only words such as NA, which are missing among numbers and text among text


@dataclass
class Findings:
    faults: dict[str, tuple[str, int]] = field(default_factory=dict)  # rule -> first case, count
    kinds: dict[str, set[str]] = field(default_factory=dict)  # what each column has held
    habits: set[str] = field(default_factory=set)  # a decimal comma, the order of day and month
    actions: set[str] = field(default_factory=set)
    columns: dict[str, None] = field(default_factory=dict)  # all of the source's, read or not

    def add(self, other: Findings) -> None:
        for rule, (case, count) in other.faults.items():
            self.fault(rule, case, count)
        for column, kinds in other.kinds.items():
            self.kinds.setdefault(column, set()).update(kinds)
        self.habits |= other.habits
        self.columns |= other.columns
        self.meet(other.actions)

    def fault(self, rule: str, case: str, count: int) -> None:
        first, before = self.faults.get(rule, (case, 0))
        self.faults[rule] = first, before + count

    def meet(self, actions: set[str]) -> None:
        self.actions |= actions
        if len(self.actions) > MOST_ACTIONS:
            raise InputError(
                f"The log has over {MOST_ACTIONS:,} actions, which is the limit. "
                "If the action is an amount, give ",
                Option("continuous", True),
                ".",
            )

    @property
    def mixed(self) -> list[str]:
        """The columns that looked like numbers in one batch and turned out to be text."""
        return [column for column, kinds in self.kinds.items() if len(kinds - {GAPS}) > 1]

    @property
    def spoiled(self) -> bool:
        """Whether the rows of this pass won't be used, so that it only counts and learns."""
        return bool(self.faults or self.mixed)

    def raise_fault(self) -> None:
        for rule, (case, count) in self.faults.items():
            raise InputError(case, f" ({count:,} such row{'s' * (count > 1)}): ", rule)

    def settle(self, source: str, time: str | None) -> bool:
        """Raise the first fault. Otherwise, say whether the rows must be read once more."""
        self.raise_fault()
        order = self.habits & {DAY_FIRST, MONTH_FIRST}
        if len(order) > 1 or (UNSURE in self.habits and not order) or time in self.mixed:
            raise InputError(
                f"The dates in column {time!r} of {source} can be read in more than one way, as "
                "01/02/2024 can. Give their spelling, such as ",
                Option("time_format", "%d/%m/%Y %H:%M"),
                ".",
            )
        words = [c for c, kinds in self.kinds.items() if GAPS in kinds and "number" not in kinds]
        text = {column: {"text"} for column in self.mixed + words}
        again = bool(text) or {UNSURE, DAY_FIRST} <= self.habits
        self.kinds |= text
        self.habits.discard(UNSURE)
        return again

    def refuse_twins(self, source: str) -> None:
        """Words that differ only in letter case are more often a slip than two actions."""
        words: dict[str, str] = {}
        spelled = (a for a in self.actions if len(a) > 2 and a.replace(" ", "").isalpha())
        for action in sorted(spelled):
            if (twin := words.setdefault(action.casefold(), action)) != action:
                raise InputError(
                    f"The actions {listing([twin, action])} in {source} differ only in letter "
                    "case. Spell them alike or, if both are meant, list all actions in ",
                    Option("actions"),
                    ".",
                )
