"""The certificate: a finding, with its words."""

from __future__ import annotations

import html
from dataclasses import dataclass
from typing import Any

from ope.safety import advice, sentences
from ope.safety.brief import Brief
from ope.safety.finding import Finding

COLORS = {"ship": "#009E73", "reject": "#D55E00", "wait": "#E69F00", "unusable": "#767676"}


@dataclass(frozen=True, repr=False)
class Certificate(Finding):
    """What `certify` found. Lifts and values are in reward per row, or per episode.

    Attributes:
        goal: The reward's `Outcome`, and `guardrails` those of the other columns.
        faults: Why the log can give no guarantee, and what to mend.
        notes: Those, and all else to know before trusting the result.
        diagnostics: The effective sample size and the rest, as in `evaluate`'s table.
        rows_needed: The size of log in which the candidate would ship four times in five.
        rows_needed_in_trial: The same, in a trial that gives it the share `trial_share`.
        candidates: Each one's own certificate, if several were given.

    >>> import ope
    >>> log = ope.Simulator.from_rates([0.10, 0.11]).log(2000, seed=1)
    >>> result = ope.certify(log, ope.Fixed({1: 1}))
    >>> result.decision, result.alpha, result.share(0.02) > 0.02
    ('wait', 0.0, True)
    """

    candidates: tuple[Certificate, ...] = ()

    @property
    def verdict(self) -> str:
        """The result in one sentence. Bounds are rounded to the safe side."""
        return sentences.verdict(self)

    @property
    def advice(self) -> list[str]:
        """How much traffic to give the candidate, the next step, and what else could help."""
        return advice.advice(sentences.in_plain_words(self))

    @property
    def basis(self) -> str:
        """What the bound rests on, in a line."""
        return sentences.basis(self)

    @property
    def lines(self) -> list[str]:
        """All that the terminal shows."""
        brief = Brief.of(self)
        return [self.verdict, f"Decision: {self.decision}.", *brief.table(), *self._sentences]

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data. `traffic` is the share that the advice gives."""
        words = {"verdict": self.verdict, "advice": self.advice, "basis": self.basis}
        steps = {"traffic": advice.traffic(self), "next_step": advice.next_step(self)}
        candidates = [each.to_dict() for each in self.candidates]
        return super().to_dict() | words | steps | {"candidates": candidates}

    @property
    def _sentences(self) -> list[str]:
        """The advice, then the notes. The fault to mend is among both, and is said once."""
        basis = [] if self.faults else [self.basis]
        return list(dict.fromkeys([*self.advice, *self.notes, *basis]))

    def __repr__(self) -> str:
        return "\n".join(self.lines)

    def _repr_html_(self) -> str:
        brief = Brief.of(self)
        style = f"border-left:4px solid {COLORS[self.decision]};"
        style += "padding:.4em .9em;margin:.4em 0;background:#8881;overflow-wrap:anywhere"
        rows = [
            f"{row.name} must {row.needs}: estimate {row.estimate}, at worst {row.worst}."
            for row in brief.rows
            if self.guardrails
        ]
        items = "".join(f"<li>{html.escape(line)}</li>" for line in (*rows, *self._sentences))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="{style}"><b>{brief.headline}.</b> '
            f'{html.escape(self.verdict)}<ul style="margin:.4em 0">{items}</ul></div>'
        )

    def __bool__(self) -> bool:
        return self.certified
