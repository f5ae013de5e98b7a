"""Which column plays which role, and which columns are context."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ope.data.names import find, matches, need, plain_name
from ope.data.roles import (
    ACTION,
    AVAILABLE,
    CHOSEN,
    COUNT,
    HASHED,
    ON,
    POSITION,
    PROPENSITY,
    REQUEST,
    REWARD,
    TIME,
    USER,
)
from ope.errors import InputError, Option, listing

ESTIMATE = "estimate"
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
    return [names] if isinstance(names, str) else [] if names is None else list(map(str, names))


def option_of(role: str) -> str:
    """The keyword that names a role's column."""
    return "weight" if role == COUNT else role.removeprefix("ope:")


@dataclass(frozen=True)
class Roles:
    names: dict[str, str]  # role -> the source's column
    assumed: Collection[str] = ()  # the roles that a column took by its name alone
    context: Sequence[str] = ()  # names and patterns
    implied: bool = False  # the context comes with the format, and may be empty
    joined: Sequence[str] = ()  # columns from a second table
    on: Sequence[str] = ()  # the key by which events find their decision

    @classmethod
    def assign(
        cls,
        columns: Sequence[str],
        source: str,
        asked: dict[str, Any],
        context: Sequence[str] | None,
        joined: Sequence[str] = (),
        on: Sequence[str] = (),
    ) -> "Roles":
        """Match what was asked to the source's columns. None takes the usual one, False none."""
        usual_context = VW_CONTEXT if AVAILABLE in columns else []
        if all(find(name, columns) for name in OBD.values()):
            usual_context = OBD_CONTEXT if find("user_feature_0", columns) else []
            unset = [r for r in OBD if asked.get(r) == option_of(r)]
            asked = asked | {r: OBD[r] for r in unset if not find(asked[r], columns)}
        named = {
            role: need(str(name), columns, source, *_advice(role))
            for role, name in asked.items()
            if role in OUTCOME or not (name is None or name is False)
        }
        for role in (*OUTCOME, CHOSEN):
            if list(named.values()).count(named.get(role, "")) > 1:
                raise InputError(f"Column {named[role]!r} can't play two roles.")
        free = [column for column in columns if column not in named.values()]
        if asked.get(COUNT, False) is None:
            _ask_about_weights(free, source)
        usual = {r: [find(n, free) for n in USUAL[r]] for r in USUAL if asked.get(r, False) is None}
        assumed = {r: next(filter(None, found)) for r, found in usual.items() if any(found)}
        keys = [need(name, columns, source) for name in on]
        roles = cls(named | assumed, set(assumed), context or (), joined=joined, on=keys)
        return replace(roles, context=usual_context, implied=True) if context is None else roles

    @property
    def keys(self) -> dict[str, Sequence[str]]:
        """The hashes that a log stores, and of which columns. The events' key names a request."""
        keys: dict[str, Sequence[str]] = {r: [self.names[r]] for r in HASHED if r in self.names}
        if self.on and keys.setdefault(REQUEST, self.on) != self.on:
            keys[ON] = self.on
        return keys

    @property
    def stored(self) -> dict[str, str]:
        """The columns that a log stores under a role's name. An id's text keeps its own."""
        kept = reversed(self.names.items())
        return {name: role for role, name in kept if role not in HASHED}

    def is_context(self, column: str) -> bool:
        """A pattern skips what may hold an outcome: by its role, its name, or being joined."""
        skipped = column in self.names.values() or column in self.joined or column in self.on
        if skipped or plain_name(column) in TELLTALE:
            return any(plain_name(column) == plain_name(name) for name in self.context)
        return matches(column, *self.context)

    def stored_context(self, columns: Sequence[str], source: str) -> tuple[str, ...]:
        """The context among the source's columns, under the names that a log stores."""
        chosen, stored = list(filter(self.is_context, columns)), self.stored
        for name in () if self.implied else self.context:
            if not any(matches(column, name) for column in chosen):
                _refuse_unmatched(name, columns, source)
        late = [self.names[r] for r in (*OUTCOME, AVAILABLE, CHOSEN, COUNT) if r in self.names]
        if late := [column for column in chosen if column in late]:
            raise InputError(f"{listing(late)} can't be context: it must be known before acting.")
        context = [stored.get(column, column) for column in chosen]
        return tuple(dict.fromkeys(context + [POSITION] * (POSITION in self.names)))

    def is_id(self, column: str) -> bool:
        """Whether this column names users or requests, and so is text even if it has digits."""
        return column in (self.names.get(USER), self.names.get(REQUEST))


def _advice(role: str) -> list[str | Option]:
    advice: list[str | Option] = [" Name the right one with ", Option(option_of(role)), "."]
    if role == PROPENSITY:
        advice += [" If every row had the same, give that, such as ", Option("propensity", 0.5)]
        estimate = Option("propensity", ESTIMATE, python=f'propensity="{ESTIMATE}"')
        advice += [". If none was logged, ", estimate]
        advice += [" fits them to the context."]
    return advice


def _ask_about_weights(columns: Sequence[str], source: str) -> None:
    for column in filter(None, (find(name, columns) for name in WEIGHTS)):
        raise InputError(
            f"There is a column {column!r} in {source}. "
            "If each row stands for that many decisions, give ",
            Option("weight", column),
            "; if it doesn't, give ",
            Option("weight", False),
            ".",
        )


def _refuse_unmatched(pattern: str, columns: Sequence[str], source: str) -> None:
    if skipped := [column for column in columns if matches(column, pattern)]:
        raise InputError(
            f"The context {pattern!r} selects nothing in {source}: a pattern skips "
            f"{listing(skipped)}, for having a role or a likely outcome. Name what you mean."
        )
    raise InputError(f"No column {pattern!r} in {source}, which has {listing(columns)}.")
