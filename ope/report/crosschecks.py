"""Sections for an analyst who wants to check the decision from other sides."""

from functools import partial

import numpy as np

import ope
from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.schema import PROPENSITY, REWARD
from ope.policies.base import Policy
from ope.report.pages import Chart, section
from ope.safety.outcome import digits
from ope.settings.analysis import Analysis

MOST_ACTIONS = 10
EDGES = (1e-300, 0.5, 2, 5, 20, 100)
BANDS = ("0", "under 0.5", "0.5 to 2", "2 to 5", "5 to 20", "20 to 100", "100 or more")


def estimates(analysis: Analysis) -> None:
    """Each policy's value under each estimator."""
    rows = analysis.estimates[["value", "ci_low", "ci_high"]].to_numpy(float).tolist()
    chart = Chart(rows, partial(digits, count=4), line=analysis.today, signed=False)
    section("estimates", analysis, chart=chart, reward=analysis.log.schema.name(REWARD))


def weights(analysis: Analysis) -> None:
    """How much of the log speaks for the candidate, and where it would send the traffic."""
    found, log = analysis.certificate, analysis.question.log
    labels = log.labels if found.unit == "row" else ()
    policy = analysis.question.scorer.policies[found.candidate]
    totals = log.reduce(partial(_totals, policy, len(labels)))
    shares = (totals / np.maximum(totals[:, : len(BANDS)].sum(axis=1, keepdims=True), 1e-300)).T
    bands = {name: pair for name, pair in zip(BANDS, shares, strict=False) if pair.any()}
    actions = zip(labels, shares[len(BANDS) :], strict=True)
    commonest = dict(sorted(actions, key=lambda pair: -pair[1].max())[:MOST_ACTIONS])
    section("weights", analysis, bands=bands, actions=commonest)


def _totals(policy: Policy, actions: int, chunk: Chunk) -> Array:
    """The rows, and their weight, in each band of weight and then under each action."""
    rows = np.ones(len(chunk)) if chunk.count is None else chunk.count
    weight = policy.logged(chunk) / chunk[PROPENSITY]
    groups = [(np.searchsorted(EDGES, weight, side="right"), len(BANDS))]
    groups += [(chunk.action, actions)] if actions else []
    return np.block(
        [[np.bincount(g, w, size) for g, size in groups] for w in (rows, rows * weight)]
    )


def published_rule(analysis: Analysis) -> None:
    """The paper's conservative policy improvement, for a campaign."""
    if analysis.campaign and (made := analysis.pipeline):
        policy, options = made.policies["epsilon_greedy"], analysis.keywords(ope.paper.cpi_search)
        table = ope.paper.cpi_search(made.test, policy, made.model, **options)
        section("published_rule", analysis, table=table)
