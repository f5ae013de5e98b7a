"""`certify`: should the candidate replace the baseline, at a stated error rate?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ope.data.log import Log
from ope.safety.certificate import Certificate
from ope.safety.metrics import Guardrail
from ope.safety.question import Question


def certify(
    log: Log,
    candidate: Any,
    *,
    baseline: Any = None,
    guardrails: Sequence[Guardrail] = (),
    margin: float = 0.0,
    delta: float = 0.05,
    budget: float = 0.0,
    reward_model: Any = None,
    reward_range: tuple[float, float] | None = None,
    cap: float | None = None,
    looks: int | None = None,
    adaptive: bool | None = None,
    min_propensity: float | None = None,
    tried: int = 1,
    expected_lift: float | None = None,
) -> Certificate:
    """Decide whether to ship a candidate, reject it or wait for more rows.

    Args:
        log: Rows that neither policy nor the reward model was fitted on.
        candidate: A policy in any form, or a dict of them, of which the best is returned.
        baseline: The policy to beat. By default it is the logger.
        guardrails: Other columns that must stay within a tolerated fall or rise.
        margin: The share of the baseline's reward that the candidate may lose and still ship.
        delta: The most that the chance of a wrong "ship" may be.
        budget: The share of the baseline's reward that a rollout may lose. It sets `alpha`.
        reward_model: May narrow the bound. An unfitted one learns from earlier rows as it goes.
            A number is a guess at the mean reward, made before seeing the log.
        reward_range: The lowest and highest possible reward, unless rewards are 0 or 1.
        cap: In place of a range, count any reward above this as this much.
        looks: How many times this question will be asked as the log grows. By default there is no
            limit. A number needs fewer rows, under a logger that didn't learn as it ran.
        adaptive: Whether the logger learned as it ran. Assumed unless the log shows otherwise.
        min_propensity: Your word that the logger gave at least this probability to every action
            that either policy takes.
        tried: How many candidates were tried on these rows, if more than are given here.
        expected_lift: The gain in reward to plan `rows_needed` for, in place of the estimate.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.2])
    >>> ope.certify(world.log(5000, seed=1), ope.Fixed({1: 1})).decision
    'ship'
    """
    question = Question.ask(**locals())
    return question.answer(question.tally())


def question_of(log: Log, candidate: Any, **options: Any) -> Question:
    """What `certify` would ask, with its defaults, for a caller that wants several answers."""
    return Question.ask(log, candidate, **(certify.__kwdefaults__ or {}) | options)
