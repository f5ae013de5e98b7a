"""The certificate: a finding, with its words."""

from __future__ import annotations

import html
from dataclasses import dataclass
from typing import Any

from ope.safety import sentences
from ope.safety.finding import Finding


@dataclass(frozen=True, repr=False)
class Certificate(Finding):
    """What `certify` found. Lifts and values are in reward per row, or per episode.

    Attributes:
        goal: The reward's `Outcome`, and `guardrails` those of the other columns.
        faults: Why the log can give no guarantee, and what to mend.
        notes: Those, and all else to know before trusting the result.
        diagnostics: The effective sample size and the rest, as in `evaluate`'s table.
        rows_needed: The size of log in which the candidate would ship four times in five.
        rows_needed_in_trial: The same, with the candidate on `trial_share` of the traffic.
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
        """What can be done next, a sentence each."""
        return sentences.advice(self)

    @property
    def basis(self) -> str:
        """What the bound rests on, in a line."""
        return sentences.basis(self)

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data."""
        words = {"verdict": self.verdict, "advice": self.advice, "basis": self.basis}
        return super().to_dict() | words | {"candidates": [c.to_dict() for c in self.candidates]}

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.notes, *self.advice])

    def _repr_html_(self) -> str:
        head, _, rest = html.escape(self.verdict).partition(":")
        items = "".join(f"<li>{html.escape(line)}</li>" for line in (*self.notes, *self.advice))
        style = f"border-left:4px solid {'#009E73' if self.certified else '#E69F00'};"
        style += "padding:.4em .9em;margin:.4em 0;background:#8881;overflow-wrap:anywhere"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="{style}"><b>{head}:</b>{rest}'
            + (f'<ul style="margin:.4em 0">{items}</ul>' if items else "")
            + ("" if self.faults else f"<div><small>{self.basis}</small></div>")
            + "</div>"
        )

    def __bool__(self) -> bool:
        return self.certified
