"""Which column plays which role, and which columns are context."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ope.data.names import find, matches, need, plain_name
from ope.data.roles import ACTION, AVAILABLE, COUNT, POSITION, PROPENSITY, REWARD, TIME, USER
from ope.errors import InputError, listing

ESTIMATE = "estimate"
OUTCOME = (ACTION, REWARD, PROPENSITY)
OBD = {ACTION: "item_id", REWARD: "click", PROPENSITY: "propensity_score"}
TELLTALE = {"action", "reward", "propensity", "click", "propensity_score", COUNT}
OBD_CONTEXT = ["user_feature_*", "user-item_affinity_*"]
PEOPLE = ("user", "customer", "visitor", "member", "account")
VISITS = ["session_id", "sessionid", "session"]
USUAL = {
    TIME: ["timestamp", "time"],
    POSITION: ["position"],
    USER: [who + end for who in PEOPLE for end in ("_id", "id")] + ["uid", "user"] + VISITS,
    AVAILABLE: [AVAILABLE],
}


def as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(map(str, names))


@dataclass(frozen=True)
class Roles:
    names: dict[str, str]  # role -> the source's column
    assumed: Collection[str] = ()  # the roles that a column took by its name alone
    context: Sequence[str] = ()  # names and patterns
    joined: Sequence[str] = ()  # columns from a second table

    @classmethod
    def assign(
        cls,
        columns: Sequence[str],
        source: str,
        asked: dict[str, Any],
        context: Any,
        joined: Sequence[str],
    ) -> "Roles":
        """Match what was asked to the source's columns. None takes the usual one, False none."""
        if all(find(name, columns) for name in (*OBD.values(), "user_feature_0")):
            context = OBD_CONTEXT if context is None else context
        if all(find(name, columns) for name in OBD.values()):
            unset = [r for r in OBD if asked[r] == r.removeprefix("ope:")]
            asked = asked | {r: OBD[r] for r in unset if not find(asked[r], columns)}
        names = {}
        for role, name in asked.items():
            option = role.removeprefix("ope:")
            advice = f" Name the right one with {option}=."
            if role == PROPENSITY:
                advice += f' If none was logged, propensity="{ESTIMATE}" fits them to the context.'
            absent = role not in OUTCOME and (name is None or name is False)
            if not (absent or (role, name) == (PROPENSITY, ESTIMATE)):
                names[role] = need(str(name), columns, source, advice)
        for role in OUTCOME:
            if list(names.values()).count(names.get(role, "")) > 1:
                raise InputError(f"Column {names[role]!r} can't play two roles.")
        free = [column for column in columns if column not in names.values()]
        usual = {r: [find(n, free) for n in USUAL[r]] for r in USUAL if asked[r] is None}
        assumed = {r: next(filter(None, found)) for r, found in usual.items() if any(found)}
        return cls(names | assumed, set(assumed), as_list(context), joined)

    def is_context(self, column: str) -> bool:
        """A pattern skips what may hold an outcome: by its role, its name, or being joined."""
        if column in self.names.values() or column in self.joined or plain_name(column) in TELLTALE:
            return any(plain_name(column) == plain_name(name) for name in self.context)
        return matches(column, *self.context)

    @property
    def source_names(self) -> dict[str, str]:
        """What to call each role when rows are shown. A column with two roles names the first."""
        first = {name: role for role, name in reversed(self.names.items()) if name != role}
        return {PROPENSITY: "estimated_propensity"} | {role: name for name, role in first.items()}

    def stored_context(self, columns: Sequence[str], source: str) -> tuple[str, ...]:
        """The context among the source's columns, under the names that a log stores."""
        for name in self.context:
            if not any(matches(column, name) for column in columns):
                need(name, columns, source)
        role_of = {name: role for role, name in self.source_names.items()}
        chosen = [role_of.get(c, c) for c in columns if self.is_context(c)]
        if late := [self.names[role] for role in chosen if role in (*OUTCOME, AVAILABLE)]:
            raise InputError(f"{listing(late)} can't be context: it must be known before acting.")
        return tuple(dict.fromkeys(chosen + [POSITION] * (POSITION in self.names)))
