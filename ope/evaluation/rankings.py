"""Ranked logs: each slot's ratios from the rankers' scores, and a check of the stated logger."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.scores import Steps, exposure, importance_weight
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.sampling import scatter
from ope.data.schema import AVAILABLE, REWARD, ROW, SLATE, SLOT_REWARDS
from ope.data.tally import Scores, tally
from ope.errors import InputError, Message, Option
from ope.estimators import Weighting
from ope.evaluation.episodes import (
    LENGTH,
    Columns,
    inherited,
    kept_scores,
    layout,
    per_step,
    step_name,
)
from ope.evaluation.job import Job

LOGGER = "ope:logger"
ALARM = 4.5  # standard errors; a sound log sets off one of the tests about once in 10,000
BUCKETS = 2**12  # items whose places are compared; a larger catalogue shares them


def by_request(
    job: Job, weightings: Collection[Weighting], outcomes: Mapping[str, str]
) -> pl.LazyFrame:
    """A ranked log's rows with each slot's ratios, for every policy of a job, as lists."""
    log, weightings, curve = job.log, {*weightings}, np.array(job.log.schema.examination)
    if "additive" in weightings:
        raise InputError("The pseudo-inverse needs slots that are filled independently.")
    if "position" in weightings and not len(curve):
        raise InputError(f"The position-based model needs its curve: {Option('examination')}.")
    if job.logger is None and weightings != {"position"}:
        logger = Option("logger", "softmax:SCORES:temperature=T", python="logger=ope.Softmax(...)")
        raise InputError(f"Say how the slates were drawn: {logger}.")
    by_slot = bool(weightings & {"item_position", "position"})
    each = [_by_slot(log, column, source, by_slot) for column, source in outcomes.items()]
    kept = [inherited(log), pl.col(*outcomes), pl.col(SLATE).list.len().alias(LENGTH), *each]

    def score(chunk: Chunk) -> pl.DataFrame:
        tables = _ratios(job, chunk, by_slot, curve)
        rows = chunk.frame.select(*kept).with_columns(**tables)
        return rows.with_columns(pl.col(*tables).arr.to_list().list.head(pl.col(LENGTH)))

    return kept_scores(job, score)


def _by_slot(log: Log, column: str, source: str, needed: bool) -> pl.Expr:
    """Each slot's part of a request's total, which may have been capped since it was added up."""
    if source == REWARD and SLOT_REWARDS in log.columns:
        each = pl.col(SLOT_REWARDS)
    elif log.dtype(source) == pl.List:
        each = log.by_slot(source)
    elif needed:
        whole = f"{log.schema.name(source)!r} belongs to the whole request, but weighing by slot "
        raise InputError(f"{whole}needs it for each item. Leave out {Option('click_model')}.")
    else:  # it may depend on every slot, so it goes with the last
        each = pl.col(SLATE).list.eval(1.0 * (pl.int_range(pl.len()) == pl.len() - 1))
    scale = pl.when(each.list.sum() != 0).then(pl.col(column) / each.list.sum()).otherwise(1)
    return (each.list.eval(pl.element().fill_null(0)) * scale).alias(step_name(column))


def _slate(chunk: Chunk) -> Array:
    """Requests x slots: the column of the item that each slot showed, or -1 if it was empty."""
    places, lengths = chunk.frame[SLATE], chunk.frame[SLATE].list.len().to_numpy()
    slate = np.full((len(chunk), lengths.max()), -1)
    items = chunk.frame.select(pl.col(AVAILABLE).list.gather(places).explode()).to_series()
    columns = places.explode().to_numpy() if chunk.slots else chunk.codes(items)
    slate[np.arange(lengths.max()) < lengths[:, None]] = columns
    return slate


def _ratios(job: Job, chunk: Chunk, by_slot: bool, curve: Array) -> Columns:
    """Requests x slots: each policy's ratios, and what the check of the logger needs."""
    slate = _slate(chunk)
    filled, slots = slate >= 0, np.arange(slate.shape[1])
    rankers = {**job.policies, LOGGER: job.logger} if job.logger else job.policies
    terms = {"ratio": {name: p.slate_probabilities(chunk, slate) for name, p in rankers.items()}}
    found = _redrawn(job, chunk, slate, terms["ratio"]) if job.logger else {}
    if by_slot:
        marginals = {name: ranker.slate_marginals(chunk, slate) for name, ranker in rankers.items()}
        # With no logger stated, the slot that an item had stands for all that it could have had.
        marginals.setdefault(LOGGER, np.eye(len(slots)) * filled[:, None])
        terms["marginal"] = {name: table[:, slots, slots] for name, table in marginals.items()}
    if by_slot and len(curve):
        found[step_name("examination")] = seen = curve[slots] * filled
        terms["exposure"] = {name: exposure(table, seen) for name, table in marginals.items()}
    for term, tables in terms.items():
        logged = tables.get(LOGGER, np.ones(slate.shape))
        found |= {step_name(term, n): importance_weight(tables[n], logged) for n in job.policies}
    return found


def _redrawn(job: Job, chunk: Chunk, slate: Array, given: Mapping[str, Array]) -> Columns:
    """How each slot differs from that of a slate which the stated logger draws afresh.

    If the logger is as stated, the two slates are alike in distribution, so each difference
    averages 0.
    """
    assert job.logger is not None
    rng = np.random.default_rng([int(chunk[ROW][0]), 0x5EED])
    again = np.where(slate >= 0, job.logger.draw_slate(chunk, slate.shape[1], rng), -1)
    found = {step_name("impossible"): given[LOGGER] == 0}
    ruled_out = (chunk.available & (job.logger.ranking_scores(chunk) == -np.inf)).any(axis=1)
    found[step_name("ruled out")] = ruled_out[:, None] & (slate >= 0)
    for name, ranker in {**job.policies, LOGGER: job.logger}.items():
        odds = (given[name] + 1e-9) / (ranker.slate_probabilities(chunk, again) + 1e-9)
        found[step_name("log odds", name)] = np.log(odds)
    places = np.broadcast_to(chunk.places, (len(chunk), chunk.width))
    for term, columns in {"shown": slate, "redrawn": again}.items():
        found[step_name(term)] = (np.take_along_axis(places, columns, 1) % BUCKETS).astype(np.int16)
    return found


def logger_faults(job: Job, requests: Log) -> tuple[Message, ...]:
    """Why the stated logger can't have drawn these slates, if it can't have."""
    if job.logger is None:
        return ()
    never = requests.frame.filter(pl.col(step_name("impossible")).list.any()).select(ROW).collect()
    z = _departures(requests, list(job.policies))
    if never.height:
        cause = (
            f"it could never show {never.height:,} of them, the first in "
            f"{requests.schema.row_name(never[0, 0])} (of tied scores, Greedy puts first the label "
            "that sorts first)"
        )
    elif abs(z["overall"]) > ALARM:
        closely, warmth = ("more", "lower") if z["overall"] > 0 else ("less", "higher")
        cause = f"they follow its scores {closely} closely, as with a {warmth} temperature"
    elif max(map(abs, z.values())) > ALARM:
        cause = "their items stand in other places, as with a rule that reorders them"
    else:
        return ()
    fault = Message(
        f"The slates contradict the stated logger: {cause}. Give the scores and the temperature "
        "that were really used, with a row for each item on offer, shown or not. Slates that a "
        "rule has rearranged can be judged only by the position-based click model, with no logger."
    )
    return (fault,)


def _departures(requests: Log, names: list[str]) -> dict[object, float]:
    """In standard errors: how far the slates shown differ from those redrawn, in several ways."""
    longest = requests.select(pl.col(LENGTH).max()).item()

    def placed(chunk: Chunk) -> tuple[Steps, Array, Array, Array]:
        steps = layout(chunk)
        height = steps.spread(steps.lengths - 1) / 2 - steps.step
        return steps, height, per_step(chunk, "shown"), per_step(chunk, "redrawn")

    def raised(chunk: Chunk) -> Array:
        """How much higher each item stood than the logger would have it, in half the requests."""
        steps, height, shown, again = placed(chunk)
        height = height * steps.spread(_first_half(chunk))
        return np.bincount(shown, height, BUCKETS) - np.bincount(again, height, BUCKETS)

    def score(chunk: Chunk) -> Scores[None]:
        steps, height, shown, again = placed(chunk)
        odds = per_step(chunk, "log odds", LOGGER)
        found: dict[object, Array] = {slot: odds * (steps.step == slot) for slot in range(longest)}
        found |= {"overall": odds, "order": odds * height}
        # Do the items that stood too high in one half of the requests do so in the other?
        held_out = height * steps.spread(~_first_half(chunk))
        found["items"] = held_out * (lifted[shown] - lifted[again])
        for name in names:  # what a candidate likes and the logger doesn't matters most
            lean = per_step(chunk, "log odds", name) - odds
            found |= {(name, "overall"): lean, (name, "order"): lean * height}
        return Scores(None, means={key: steps.total(values) for key, values in found.items()})

    lifted = requests.reduce(raised)
    sums = tally(requests, score, products=True)
    # The mean square stands for the variance, so that a few requests can't set off an alarm.
    means = np.array([sums.mean(key) for key in sums.columns])
    spread = sums.covariances([*sums.columns]).diagonal() + means**2 / sums.units
    return dict(zip(sums.columns, means / np.sqrt(spread + 1e-18), strict=True))


def _first_half(chunk: Chunk) -> Array:
    return chunk.frame.select(scatter(pl.col(ROW)) < 0.5).to_series().to_numpy()
