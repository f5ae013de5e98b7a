"""Which column plays which role, and which columns are context."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ope.data.labels import find, matches, need, plain_name
from ope.data.schema import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    ON,
    POSITION,
    PROPENSITY,
    REQUEST,
    REWARD,
    SLATE,
    TIME,
    USER,
)
from ope.errors import InputError, Option, listing
from ope.read.table import Table

ESTIMATE = "estimate"
REPEATS = "ope:repeats"  # how many identical decisions a row of the source stands for
OUTCOME = (ACTION, REWARD, PROPENSITY)
OBD = {ACTION: "item_id", REWARD: "click", PROPENSITY: "propensity_score"}
TELLTALE = {"action", "reward", "propensity", "click", "propensity_score", COUNT}
OBD_CONTEXT = ["user_feature_*", "user-item_affinity_*"]
VW_CONTEXT = ["c.*"]
PEOPLE = ("user", "customer", "visitor", "member", "account")
VISITS = ["session_id", "sessionid", "session"]
USUAL = {
    TIME: ["timestamp", "time"],
    POSITION: ["position"],
    USER: [who + end for who in PEOPLE for end in ("_id", "id")] + ["uid", "user"] + VISITS,
    AVAILABLE: [AVAILABLE],
}
WEIGHTS = [kind + end for kind in ("sample", "sampling", "row") for end in ("_weight", "weight")]


def as_list(names: Any) -> list[str]:
    """One name, several or none."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [] if names is None else list(map(str, names if several else [names]))


def option_of(role: str) -> str:
    """The keyword that names a role's column."""
    return {COUNT: "weight", REPEATS: "count", SLATE: "rank"}.get(role, role.removeprefix("ope:"))


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns, matched to the source's own names."""

    names: dict[str, str]  # role -> the column that a log stores under it
    keys: dict[str, list[str]] = field(default_factory=dict)  # role -> the columns that it hashes
    assumed: Collection[str] = ()  # the roles that a column took by its name alone
    context: Sequence[str] = ()  # the source's columns that models may see
    categories: Sequence[str] = ()  # names and patterns of columns that are text, even if digits
    reward_range: tuple[float, float] | None = None
    continuous: bool = False
    constant: float | Mapping[str, float] | None = None  # the propensity, if no column has it

    @classmethod
    def assign(
        cls, table: Table, asked: dict[str, Any], context: Sequence[str] | None, joined: list[str]
    ) -> "Roles":
        """Match what was asked to the source's columns. None takes the usual one, False none."""
        columns, source = table.columns, table.name
        patterns = VW_CONTEXT if AVAILABLE in columns else []
        if all(find(name, columns) for name in OBD.values()):
            patterns = OBD_CONTEXT if find("user_feature_0", columns) else []
            unset = [r for r in OBD if asked.get(r) == option_of(r)]
            asked = asked | {r: OBD[r] for r in unset if not find(asked[r], columns)}
        found = {}
        for role, given in asked.items():
            if role in OUTCOME or not (given is None or given is False):
                wanted = as_list(given) or ["None"]
                found[role] = [need(name, columns, source, _advice(role)) for name in wanted]
        taken = [name for role in found if role not in (ON, REQUEST) for name in found[role]]
        for name in (found[role][0] for role in (*OUTCOME, CHOSEN, SLATE) if role in found):
            if taken.count(name) > 1:
                raise InputError(f"Column {name!r} can't play two roles.")
        free = [column for column in columns if column not in (*taken, *found.get(REQUEST, ())[:1])]
        if asked[COUNT] is None and REPEATS not in found:
            _ask_about_weights(free, source)
        # In a long log, "position" is often each offer's place in a list.
        if CHOSEN in found or SLATE in found:
            asked = asked | {POSITION: False}
        usual = {r: [find(n, free) for n in USUAL[r]] for r in USUAL if asked.get(r, False) is None}
        assumed = {r: [next(filter(None, names))] for r, names in usual.items() if any(names)}
        found |= assumed
        keys = {role: found.pop(role) for role in (USER, REQUEST, ON) if role in found}
        names = {role: name for role, (name, *_) in found.items()}
        skipped = {*names.values(), *joined, *(name for each in keys.values() for name in each)}
        chosen = _context(columns, patterns if context is None else context, skipped)
        for pattern in context or ():
            if not any(matches(column, pattern) for column in chosen):
                raise InputError(
                    f"No column {pattern!r} in {source}, which has {listing(columns)}. As a "
                    "pattern it selects nothing: those skip roles and likely outcomes."
                )
        late = [names.get(role) for role in (*OUTCOME, AVAILABLE, CHOSEN, SLATE, COUNT, REPEATS)]
        if late := [column for column in chosen if column in late]:
            raise InputError(f"{listing(late)} can't be context: it must be known before acting.")
        return cls(names, keys, set(assumed), chosen)

    @property
    def long(self) -> bool:
        """Whether the source has a row for each request and item on offer."""
        return CHOSEN in self.names or SLATE in self.names

    @property
    def offers(self) -> bool:
        """Whether a column may hold a value for each action on offer."""
        return self.long or self.names.get(AVAILABLE, AVAILABLE) != AVAILABLE

    @property
    def stored(self) -> dict[str, str]:
        """The columns that a log stores under a role's name. An id's text keeps its own."""
        return {name: role for role, name in reversed(self.names.items())}

    def is_id(self, column: str) -> bool:
        """Whether this column names users or requests, and so is text even if it has digits."""
        return column in (*self.keys.get(USER, ()), *self.keys.get(REQUEST, ()))


def _context(
    columns: Sequence[str], patterns: Sequence[str], skipped: Collection[str]
) -> list[str]:
    """A pattern skips what may hold an outcome: by its role, its name, or being joined."""
    named = set(map(plain_name, patterns))
    open_to_patterns = (c for c in columns if c not in skipped and plain_name(c) not in TELLTALE)
    found = {column for column in open_to_patterns if matches(column, *patterns)}
    return [column for column in columns if column in found or plain_name(column) in named]


def _advice(role: str) -> str:
    advice = f" Name the right one with {Option(option_of(role))}."
    if role == PROPENSITY:
        estimate = Option("propensity", ESTIMATE, python=f'propensity="{ESTIMATE}"')
        advice += f" If every row had the same, give that, such as {Option('propensity', 0.5)}."
        advice += f" If none was logged, {estimate} fits them to the context."
    return advice


def _ask_about_weights(columns: Sequence[str], source: str) -> None:
    for column in filter(None, (find(name, columns) for name in WEIGHTS)):
        raise InputError(
            f"There is a column {column!r} in {source}. If each row stands for that many "
            f"decisions, give {Option('weight', column)}; if it doesn't, give "
            f"{Option('weight', False)}."
        )
