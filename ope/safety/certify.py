"""`certify`: should the candidate replace the baseline, at a stated error rate?"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from numbers import Real
from typing import Any, ParamSpec

import numpy as np

from ope.data.log import Log
from ope.data.schema import COUNT, TIME, USER
from ope.data.tally import Sums
from ope.errors import InputError, Message, Option, check_between, check_choice
from ope.evaluation.checks import faults
from ope.evaluation.diagnostics import cautions, diagnostics, weight_faults
from ope.evaluation.episodes import has_steps, total_range
from ope.evaluation.evidence import z_score
from ope.evaluation.frequencies import Arms, least_of_two, sticks_to_users, times_and_rounding
from ope.evaluation.job import Job
from ope.evaluation.requests import Requests
from ope.models.reward import CrossFitted, as_model, needs_fitting, refuse_leaks
from ope.policies.base import Policy
from ope.policies.builtin import Fixed, Uniform
from ope.policies.candidates import as_policies, as_policy, known_logger, named
from ope.policies.columns import Distribution, Probability
from ope.safety.advice import advised, ask
from ope.safety.certificate import Certificate, Setup
from ope.safety.checks import TWO_SIDED, both_ways, checked
from ope.safety.control import Control
from ope.safety.judging import Judge
from ope.safety.requirements import Guardrail, with_requirements
from ope.safety.scoring import BASELINE, Scorer, mean_weights

Arguments = ParamSpec("Arguments")
SAMPLE_ROWS = 2**18  # about so many rows, all those of some users, are checked for carryover
LOGGED = "probability of each row's logged action"
ESTIMATED = "Estimated propensities void any guarantee. Log each action's real probability."


@dataclass(frozen=True)
class Question:
    """A checked question. Sums add up, so it can be put to any period or segment with no refit."""

    log: Log  # with a row for each request or episode, if it has them
    scorer: Scorer
    setups: Mapping[str, Setup]  # by candidate
    largest_weights: Mapping[str, float | None]  # likewise, as in `Judge`
    adaptive: bool | None  # None if neither the user nor the log says

    @cached_property
    def sums(self) -> Sums[Any]:
        """Those of the whole log. `scorer.tally` gives those of a part."""
        return self.scorer.tally(self.log)

    def answer(self, sums: Sums[Any], *, advise: bool = True, among: int = 1) -> Certificate:
        """The best candidate's certificate. Without `advise` it has no next step and no plan.

        `among` is the number of segments that share the error rate.
        """
        results, ways = [], sorted({need.per_user for need in self.scorer.requirements})
        for name in self.setups:
            result, judges = self._judged(sums, name, among, ways[0])
            if ways[1:] and abs(z_score(sums, (name, "visits"))) > TWO_SIDED:
                result = both_ways(result, self._judged(sums, name, among, ways[1])[0])
            results.append(advised(result, judges, self.adaptive) if advise else result)
        return replace(max(results, key=_promise), candidates=tuple(results) if results[1:] else ())

    def _judged(self, sums: Sums[Any], name: str, among: int, per_user: bool) -> tuple[Any, Any]:
        """One candidate's checked certificate, and the judge of each of its requirements."""
        setup, arms = self.setups[name], self.scorer.job.arms
        setup = replace(setup, tried=setup.tried * among)
        level = setup.delta / setup.tried / (setup.looks or 1)
        shared = sums, name, self.largest_weights[name], level, not setup.looks, arms
        needs = [need for need in self.scorer.requirements if need.per_user == per_user]
        judges = [Judge(need, need.range.moved(need.sign), *shared) for need in needs]
        for policy in filter(sums.facts.__contains__, (BASELINE, name)):
            found, whose = diagnostics(sums, policy), "candidate" if policy == name else "baseline"
            reasons = *setup.faults, *weight_faults(sums, policy, whose)
            notes = *cautions(sums, policy, found, whose), *setup.notes
            setup = replace(setup, faults=reasons[:1], notes=notes)
        # The proof needs a known floor, and a control variate whose rows are known to be earlier.
        in_order = TIME in self.log.columns or self.largest_weights[name] is None
        provable = in_order and setup.unit == "row" and COUNT not in self.log.columns
        goal, *rest = (judge.outcome(setup.delta, len(judges), provable) for judge in judges)
        per, identical = "user" if per_user else setup.unit, judges[0].identical
        result = Certificate(name, goal, (*rest,), found, sums.rows, per, identical, **vars(setup))
        return checked(result, judges), judges


def _promise(result: Certificate) -> tuple[int, float]:
    """Of candidates that ship, the best has the best bound. Of others, it is the one most worth
    pursuing: that with the largest gain, once each is discounted for its noise."""
    rank, gain = ["unusable", "reject", "wait", "ship"].index(result.decision), result.goal.gain
    if result.certified or result.identical or math.isnan(gain):
        return rank, -result.goal.worst_loss if result.certified else -math.inf
    noise = np.ptp(result.interval) / 4
    return rank, gain**3 / (gain**2 + noise**2 + 1e-300) if gain > 0 else gain


def _answered(make: Callable[Arguments, Question]) -> Callable[Arguments, Certificate]:
    """Put the question that `make` returns to the whole log. Reports put it to parts too."""

    @wraps(make)
    def answer(*args: Arguments.args, **options: Arguments.kwargs) -> Certificate:
        question = make(*args, **options)
        return question.answer(question.sums)

    answer.__signature__ = inspect.signature(make).replace(return_annotation="Certificate")  # type: ignore[attr-defined]
    return answer


@_answered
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
    cap: float | tuple[float, float] | None = None,
    per: str | None = None,
    looks: int | None = None,
    adaptive: bool | None = None,
    min_propensity: float | None = None,
    max_weight: float | None = None,
    exact_propensities: bool = False,
    tried: int = 1,
    expected_lift: float | None = None,
) -> Question:
    """Decide whether to ship a candidate, reject it or wait for more rows.

    Args:
        log: Rows that neither policy nor the reward model was fitted on. Where overlap is known,
            its `context` is used to predict each outcome and so narrow the bound, as in CUPED.
        candidate: A policy in any form, or a dict of them, of which the best is returned.
        baseline: The policy to beat. By default it is the logger.
        guardrails: Other columns that must stay within a tolerated fall or rise.
        margin: The share of the baseline's reward that the candidate may lose and still ship, as
            in a non-inferiority test.
        delta: The most that the chance of a wrong "ship" may be.
        budget: The share of the baseline's reward that a trial may lose. It sets `alpha`.
        reward_model: Predicts the reward in place of the regression on the context. An unfitted
            one learns from earlier rows as it goes.
        reward_range: The lowest and highest possible reward, unless rewards are 0 or 1.
        cap: In place of a range, count any reward above this as this much. A pair, low and high,
            clips both ends.
        per: In an A/B test split by user, judge the mean of a "row" or the total of a "user". By
            default both must pass if the arms differ in rows for each user. A log whose rows were
            sampled one by one has lost some users, and is judged by row alone.
        looks: How many times this question will be asked as the log grows. By default there is no
            limit. A number needs fewer rows, under a logger that didn't learn as it ran.
        adaptive: Whether the logger learned as it ran. Assumed unless the log shows otherwise.
        min_propensity: Your word that the logger gave at least this probability to every action
            that either policy takes. It isn't needed if the log has all their probabilities.
        max_weight: Your word that neither policy is more than this many times as likely as the
            logger to take any action. It serves as `min_propensity` does, and is often tighter.
        exact_propensities: Your word that propensities with few digits weren't rounded.
        tried: How many candidates were tried on these rows, if more than are given here.
        expected_lift: The gain in reward to plan `rows_needed` for, in place of the estimate.

    Returns:
        A `Certificate`, which is true only if the decision is to ship. A log that can give no
        guarantee gets the decision "unusable", with the reason in `faults`.

    Raises:
        InputError: If a setting is out of range, a policy or an outcome doesn't fit the log, or a
            policy or the model was fitted on the log's own rows.

    >>> import ope
    >>> world = ope.Simulator.from_rates([0.1, 0.2])
    >>> ope.certify(world.log(5000, seed=1), ope.Fixed({1: 1})).decision
    'ship'
    """
    check_between("delta", delta, 0, 0.5, ends=False)
    check_between("margin", margin, 0, 1)
    check_between("budget", budget, 0, 1)
    check_between("looks", 1 if looks is None else looks, 1, 1e6)
    check_between("tried", tried, 1, 1e9)
    check_choice("adaptive", adaptive, [True, False, None])
    check_choice("exact_propensities", exact_propensities, [True, False])
    given = named(candidate)
    rows, policies, model = _checked_inputs(log, given, baseline, reward_model)
    check_choice("per", per, ["row", "user", None] if USER in log.columns else ["row", None])
    if min_propensity is not None:
        check_between("min_propensity", min_propensity, 1e-12, 1.001 * log.smallest_propensity())
    rows, needs = with_requirements(rows, guardrails, margin, reward_range, cap)
    sources = {n.column: log.column(n.guardrail.column) if n.guardrail else n.column for n in needs}
    sources |= {need.uncapped: sources[need.column] for need in needs if need.uncapped}
    steps = Requests(rows, policies, sources) if has_steps(rows) else None
    if steps:
        if model is not None:
            mend = f"Give a candidate of your own, and no {Option('reward_model')}."
            raise InputError(f"A reward model can't be used on whole {steps.unit}s. {mend}")
        rows, policies, total = steps.log, steps.policies, steps.unit == "episode"
        known = [total_range(rows, *n.known) if n.known and total else n.known for n in needs]
        needs = [replace(n.measured(rows), known=k) for n, k in zip(needs, known, strict=True)]
    if expected_lift is not None:
        check_between("expected_lift", expected_lift, 0, needs[0].range.span, ends=False)

    # Overlap is known if the user states it, or the log has both policies and the logger in full.
    arms = Arms(rows) if USER in rows.columns and sticks_to_users(log) else None
    job = Job(rows, {}, {}, logger=known_logger(rows), arms=arms)
    least = min_propensity or least_of_two(rows, policies.values())
    rival = policies.get(BASELINE, job.logger)
    tables = {n: bool(job.logger and rival and rival.whole and policies[n].whole) for n in given}
    shown = arms or (steps and steps.supported and any(min(n.sign, *n.seen) < 0 for n in needs))
    limit = max_weight or (1 / least if least and not steps else 0.0)
    largest = {n: limit if limit or least or shown or tables[n] else None for n in given}
    stated = rows.with_stated_context()
    useful = stated.context or model is not None or not (arms or set(largest.values()) == {None})
    control = Control(stated, needs, model, all(tables.values()) and not arms) if useful else None
    if arms and arms.first is None and per == "user":
        mend = "Sample whole users, so that all of a user's rows have one weight."
        raise InputError(f"{Option('per', per)} can't count users among sampled rows. {mend}")
    if arms and arms.first is not None and per != "row":
        by_user = [replace(need, per_user=True) for need in needs]
        needs = by_user if per == "user" else needs + by_user
    times, rounding = times_and_rounding(rows, exact_propensities)
    every = math.ceil(len(rows) / SAMPLE_ROWS) if USER in rows.columns and not arms else 0
    totals = mean_weights(job, arms, policies) if arms else {}
    scorer = Scorer(job, policies, needs, control, totals, steps, times, rounding, every)

    one_rule = getattr(log.logger, "whole", callable(log.logger)) or log.fixed_logger is not None
    adaptive = False if adaptive is None and one_rule else adaptive
    setup = Setup(
        baseline="the logger" if baseline is None else "the baseline",
        unit=steps.unit if steps else "row",
        users="sticky" if arms else "fresh" if USER in rows.columns else "none",
        delta=delta,
        looks=looks if adaptive is False else None,
        tried=max(int(tried), len(given)) + len(steps.blends if steps else ()),
        budget=budget,
        expected_lift=expected_lift,
        faults=(steps and steps.faults) or faults(log) or ((ESTIMATED,) if log.estimated else ()),
        notes=log.notes,
    )
    setups = {n: _rests_on(setup, log, n, given[n], policies[n], steps) for n in given}
    question = Question(rows, scorer, setups, largest, adaptive)
    if max_weight is not None:
        seen = max(question.sums.facts[name].seen_weights.high for name in policies)
        check_between("max_weight", max_weight, seen / 1.001, 1e12)
    balances = [(name, need, "balance") for name in given for need in needs if arms and control]
    if any(abs(z_score(question.sums, key)) > TWO_SIDED for key in balances):
        # The arms differ in their context, so the treatment may have changed it.
        return replace(question, scorer=replace(scorer, control=None))
    return question


question_of: Callable[..., Question] = inspect.unwrap(certify)


def _checked_inputs(log: Log, given: dict[str, Any], baseline: Any, model: Any) -> tuple[Any, ...]:
    """The log with room for all actions, the candidates and any baseline, and any reward model."""
    wide, policies = as_policies(log, given)
    densities = all(isinstance(candidate, Probability) for candidate in given.values())
    if not (log.labels or (densities and isinstance(baseline, Probability | str | None))):
        text = "With continuous actions, a certificate needs the density at each logged action"
        column = Option("probability", blank="COLUMN", python="ope.Probability(column)")
        raise InputError(f"{text}: {column}. A fixed bid has none, and can only be evaluated.")
    fitted: dict[str, Any] = {f"Policy {name!r}": policy for name, policy in policies.items()}
    if baseline is not None:
        policies[BASELINE] = fitted["The baseline"] = as_policy(log, baseline, "The baseline")
    model = None if isinstance(model, Real) else model  # a guess at the mean adds nothing
    if model is not None and not needs_fitting(model):
        model = fitted["The reward model"] = as_model(log, model)
    if isinstance(model, CrossFitted):
        raise InputError("A certificate needs a model fitted on other rows, or an unfitted one.")
    refuse_leaks(log, fitted.items())
    return wide.widen(text for each in fitted.values() for text in each.labels), policies, model


def _rests_on(setup: Setup, log: Log, name: str, given: Any, policy: Policy, steps: Any) -> Setup:
    """The setup, with what a candidate's certificate assumes and what its slates showed."""
    facts = ["the candidate was chosen without these rows", "every outcome was recorded in full"]
    column = getattr(given, "column", given)
    if steps:
        facts += [steps.assumption] if steps.assumption else []
        holds = (steps.objections[name],) if name in steps.objections else ()
        counted = ask(" It has been counted", Option("tried", setup.tried))
        hints = (Message(steps.blends[name], counted),) if name in steps.blends else ()
        setup = replace(setup, holds=holds, hints=hints)
    elif isinstance(column, str) and column in map(log.schema.name, log.columns):
        whole = "probability of each offer" if isinstance(policy, Distribution) else "chosen action"
        logged = not policy.whole or isinstance(policy, Fixed | Uniform)
        facts.append(f"column {column!r} holds the candidate's {LOGGED if logged else whole}")
    listed = f"that {', that '.join(facts[:-1])}, and that {facts[-1]}"
    return replace(setup, assumptions=f"It assumes what no log can show: {listed}.")
