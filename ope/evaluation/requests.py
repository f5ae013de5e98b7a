"""What a verdict needs from slates and episodes: a row for each, and a weight for each policy."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product

import polars as pl

from ope.core.scores import effective_sample_size
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import REWARD, SLATE
from ope.data.tally import Scores, tally
from ope.errors import Message, Option
from ope.estimators import Weighting
from ope.evaluation.episodes import LENGTH, Columns, kept_scores, step_name
from ope.evaluation.job import Job
from ope.evaluation.sequences import scored, terms_of, unmatched, weighting_of
from ope.policies.base import Policy
from ope.policies.builtin import Greedy, Softmax, Uniform
from ope.policies.candidates import known_logger
from ope.policies.columns import PerRow
from ope.policies.patterns import ColumnScores

ASSUMPTIONS = {
    "cascade": "a click depends only on its item and the items above it",
    "item_position": "a click depends only on its item and its position",
    "position": "a click's chance is its item's appeal times its position's examination",
}
CONTRADICTION = 2.58  # standard errors: a true click model is doubted in one log of 100
FEWEST = 100  # effective requests, for the assumption-free estimate to have a say
BLENDS = (0.5, 0.25, 0.1, 0.05)
WEIGHT, WHOLE = "ope:weight of {}", "ope:whole weight of {}"
OUTCOME, GAP = "ope:{} for {}", "ope:gap"


class Requests:
    """Each slate or episode as one decision, and what a verdict on them must pass on.

    Args:
        log: A log that has steps.
        policies: Checked policies, by name.
        sources: The stored columns to add up, each with the column that it was made from.

    Attributes:
        log: A row for each request or episode, with each outcome's total and no action.
        policies: The same names. Their `logged` is the weight.
        unit: "request" or "episode".
        supported: Whether the logger is known to give every slate a chance.
        assumption: What the click model assumes, if there is one.
        faults: With any of these, there is no verdict.
        objections: By candidate, how the log contradicts the assumption.
        blends: By candidate, a smaller step towards it. Each counts as tried.

    Raises:
        InputError: The rows don't suit the click model.
    """

    def __init__(self, log: Log, policies: dict[str, Policy], sources: dict[str, str]) -> None:
        model, logger, ranked = log.schema.click_model, known_logger(log), SLATE in log.columns
        weighting, sources = weighting_of(log), {REWARD: REWARD} | sources
        job, _ = scored(Job(log, policies, {}, logger=logger), [weighting], {}, sources)
        totals = log.reward_range and job.log.reward_range
        self.log = job.log.with_frame(_weighed(job, weighting, sources), stated_range=totals)
        self.policies: dict[str, Policy] = {n: PerRow(pl.col(WEIGHT.format(n))) for n in policies}
        self.unit = "request" if ranked else "episode"
        self.assumption = f"{ASSUMPTIONS[model]} (click model {model!r})" if model else None

        sorts = logger is None or (isinstance(logger, Greedy) and not logger.epsilon)
        explores = ranked and not sorts and isinstance(logger, Softmax | Uniform | Greedy)
        ruled_out = pl.col(step_name("ruled out")).explode().any()
        self.supported = explores and not job.log.select(ruled_out).item()
        self.faults, self.objections, self.blends = job.faults, {}, {}
        for name, policy in policies.items():
            alone = Job(self.log, {name: self.policies[name]}, {})
            if not self.faults and (fault := unmatched(alone, weighting, [policy, logger])):
                self.faults = (fault,)
            if model and not sorts and (objection := _objection(self.log, name, sources)):
                self.objections[name] = objection
            if ranked and not model and (blend := _blend(self.log, name, logger, policy)):
                self.blends[name] = blend

    def outcome(self, policy: str, column: str) -> str:
        """The column to multiply this policy's weight by. A click model weighs each slot apart."""
        return OUTCOME.format(column, policy)


def _weighed(job: Job, weighting: Weighting, outcomes: Mapping[str, str]) -> pl.LazyFrame:
    """A `scored` log's rows, with each policy's weights and outcomes in the place of its steps."""
    longest = job.log.select(pl.col(LENGTH).max()).item()

    def weigh(chunk: Chunk) -> pl.DataFrame:
        columns: Columns = {}
        for (name, policy), column in product(job.policies.items(), outcomes):
            own = terms_of(name, policy, weighting, longest, column, chunk)
            whole = terms_of(name, policy, "whole", longest, column, chunk)
            columns |= {WEIGHT.format(name): own.weight, WHOLE.format(name): whole.weight}
            columns[OUTCOME.format(column, name)] = own.reward
        return chunk.frame.select(~pl.selectors.list()).with_columns(**columns)

    return kept_scores(job, weigh)


def _objection(rows: Log, name: str, outcomes: Mapping[str, str]) -> Message | None:
    """If the click model is true, its estimate and that of the whole slates have the same mean."""
    weight, whole = pl.col(WEIGHT.format(name)), pl.col(WHOLE.format(name))
    if effective_sample_size(*rows.select(whole.sum(), squares=whole.dot(whole)).row(0)) < FEWEST:
        return None
    for column, source in outcomes.items():
        own = pl.col(OUTCOME.format(column, name))
        value = rows.select((weight * own).mean()).item()
        difference = whole * (pl.col(column) - value) - weight * (own - value)
        gaps = rows.with_columns(difference.alias(GAP))
        sums = tally(gaps, lambda chunk: Scores(None, {GAP: chunk[GAP]}), products=True)
        gap, error = sums.mean(GAP), sums.covariance(GAP, GAP) ** 0.5
        if abs(gap) > CONTRADICTION * error + 1e-9:
            return Message(
                "The log contradicts the click model. By that model, the candidate's "
                f"{rows.schema.name(source)!r} is {value:.3g} a request. Weighing whole slates, "
                f"which assumes nothing, gives {value + gap:.3g} ± {2 * error:.2g}. Read the log "
                f"without {Option('click_model')}."
            )
    return None


def _blend(rows: Log, name: str, logger: Policy | None, candidate: Policy) -> Message | None:
    """The largest step towards a candidate whose weights stay tame, if its own don't.

    A share α of the step has log weights with about α² of the variance, and a variance of 1 leaves
    an effective sample of a third of the requests. No reward is looked at.
    """
    variance = rows.select(pl.col(WHOLE.format(name)).clip(1e-300).log().var()).item() or 0
    if variance <= 1.5:
        return None
    share = next((alpha for alpha in BLENDS if alpha**2 * variance <= 1), BLENDS[-1])
    blend: dict[str, float] = {}
    for policy, part in ((logger, 1 - share), (candidate, share)):
        if not (isinstance(policy, Softmax) and isinstance(policy.model, ColumnScores)):
            return None
        scale = part / policy.temperature * (-1 if policy.lower_is_better else 1)
        for column, coefficient in policy.model.blend.items():
            blend[column] = float(f"{blend.get(column, 0) + scale * coefficient:.4g}")
    ranker = Option("softmax", blend, python=f"ope.Softmax({blend}, temperature=1)")
    return Message(
        f"A ranker that takes {share:.0%} of the step from the old scores to the new has far "
        f"steadier weights, and may be certified where the whole step can't: {ranker}."
    )
