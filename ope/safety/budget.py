"""The error budget: where all of `delta` goes.

delta
  is divided equally among the candidates that were tried,
  and then among the looks, unless the bound holds at any time.
    0.5% of that bounds the baseline's value, which margins and budgets are shares of.
    The rest bounds the lift. Where several scores can, each gets a part and the best one counts.

The goal and each guardrail get the whole of it. A candidate ships only if all of them pass, so a
wrong "ship" needs the one that is really at fault to pass. Any one of them can reject, so for
"reject" they share a second `delta`.
"""

from __future__ import annotations

from dataclasses import dataclass

BASELINE_PART = 0.005
PLAIN_PART = 0.75  # where guided scores can be used too
MODEL_PART = 0.25  # of what the guided scores get
GUESSES = (0.0, 0.25, 0.55, 0.85)  # at the mean reward. One is used, but each must be paid for.


@dataclass(frozen=True)
class ErrorBudget:
    """The error rate, and all that it must cover."""

    delta: float
    tried: int
    looks: int | None  # None is any number

    @property
    def anytime(self) -> bool:
        """Whether bounds come from betting, which allows any looks and any logger."""
        return self.looks is None

    @property
    def per_look(self) -> float:
        """What one candidate gets at one look."""
        return self.delta / self.tried / (self.looks or 1)

    @property
    def baseline(self) -> float:
        return self.per_look * BASELINE_PART

    @property
    def lift(self) -> float:
        return self.per_look * (1 - BASELINE_PART)

    def rejection(self, outcomes: int) -> float:
        return self.per_look / outcomes

    def by_score(self, *, plain: bool, guided: bool, model: bool) -> tuple[float, float, float]:
        """What the plain score gets of `lift`, the one guided by a constant, and the model's.

        The parts are such that adding a score widens the others' bounds by less than a tenth.
        """
        plain_part = PLAIN_PART if guided else 1.0
        plain_level = self.lift * plain_part * plain
        model_level = (self.lift - plain_level) * MODEL_PART * model
        guided_level = (self.lift - plain_level - model_level) / (
            len(GUESSES) if self.anytime else 1
        )
        return plain_level, guided_level, model_level
