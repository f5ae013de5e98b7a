"""The estimators by name. Their formulas are in `ope/core/scores.py`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ope.core import Array, scores
from ope.data.chunk import Chunk
from ope.errors import InputError, check_between, check_choice
from ope.policies.base import Policy

# Each row's probability of an action that the logger never takes, and the largest possible weight.
Coverage = tuple[Array, float]


@dataclass(frozen=True)
class Terms:
    """One policy on one chunk."""

    reward: Array
    weight: Array  # the policy's probability of the logged action, over the logger's
    predicted: Array  # the model's reward for the logged action; zero without a model
    direct: Array  # the model's value of the policy in this context; zero without a model
    chunk: Chunk
    policy: Policy
    coverage: Coverage | None = None  # given only with weights that aren't the usual ones

    @property
    def residual(self) -> Array:
        """What the model missed."""
        return np.asarray(self.reward - self.predicted)


# The four estimators that have a finite-sample interval. Each other one borrows from them.
MODEL_BASED, SELF_NORMALISED = ("dr", "sndr"), ("snips", "sndr")
BASES = ("ips", "snips", *MODEL_BASED)

# How a single decision is weighed:
#   row            the candidate's probability over the row's propensity
#   balanced       over the average of several loggers
#   embedded       by the action's category
#   refitted       by row, with a model that is fitted for each policy
#   kernel         by a blurred continuous action
ByRow = Literal["row", "balanced", "embedded", "refitted", "kernel"]
# How the steps of a slate or episode are weighed. Three are named for the click model they assume.
#   whole          every step by the product of all the ratios
#   cascade        each step by the product so far
#   item_position  each slot by its marginal ratio
#   position       each item by how much more often it would be looked at
#   additive       a slate's total by the sum of the marginal ratios
ByStep = Literal["whole", "cascade", "item_position", "position", "additive"]
Weighting = ByRow | ByStep


class Family(NamedTuple):
    """Estimators that differ by one number."""

    make: Callable[[float], Estimator]
    power: int  # a weight to this power is the setting at which that weight starts to be tamed
    settings: tuple[float, ...] = ()  # those to choose among, if the user named some


@dataclass(frozen=True)
class Estimator:
    """An estimate is `combine` of the means of `scores`."""

    scores: Callable[[Terms], tuple[Array, ...]]
    combine: Callable[..., Any] = lambda mean: mean
    base: str = "ips"  # the one of `BASES` whose default interval it is shown with
    biased: bool = False  # it may centre on something other than the policy's value
    weighting: Weighting = "row"
    # What the data must settle first: a family's setting by SLOPE, each logger's say by its
    # precision, or how much of each correction to keep.
    tuning: Family | Literal["precision", "auto"] | None = None
    note: str = ""

    def __post_init__(self) -> None:
        check_choice("base", self.base, BASES)

    @property
    def uses_model(self) -> bool:
        """Whether it needs the job's reward model. Two weightings bring their own predictions."""
        return self.base in MODEL_BASED and self.weighting not in ("refitted", "additive")


IPS = Estimator(lambda t: (scores.ips(t.weight, t.reward),))
SNIPS = Estimator(lambda t: (scores.ips(t.weight, t.reward), t.weight), scores.snips, "snips")
DR = Estimator(lambda t: (scores.dr(t.weight, t.reward, t.predicted, t.direct),), base="dr")
SNDR = Estimator(
    lambda t: (t.direct, scores.ips(t.weight, t.residual), t.weight), scores.sndr, "sndr"
)
# A model's error doesn't show in the model's own noise, so DM is shown with DR's interval.
DM = Estimator(lambda t: (t.direct,), base="dr", biased=True)
BETA_IPS = Estimator(
    lambda t: (t.weight * t.reward, t.weight, t.weight**2 * t.reward, t.weight**2), scores.beta_ips
)

PLAIN = {
    "auto": replace(DR, tuning="auto"),
    "ips": IPS,
    "snips": SNIPS,
    "dm": DM,
    "dr": DR,
    "sndr": SNDR,
    # Replay keeps each row with a chance in proportion to its weight, and averages the rewards
    # that it kept. With those chances in the place of the coin tosses, that is SNIPS.
    "replay": SNIPS,
    "beta_ips": BETA_IPS,
    "mrdr": replace(DR, weighting="refitted"),
    # Several loggers
    "balanced_ips": replace(IPS, weighting="balanced"),
    "balanced_dr": replace(DR, weighting="balanced"),
    "weighted_ips": replace(IPS, tuning="precision"),
    "weighted_dr": replace(DR, tuning="precision"),
    # Many actions
    "mips": replace(IPS, weighting="embedded"),
    "snmips": replace(SNIPS, weighting="embedded"),
    # Slates and episodes
    "sips": replace(IPS, weighting="whole"),
    "snsips": replace(SNIPS, weighting="whole"),
    "rips": replace(IPS, weighting="cascade"),
    "cascade_dr": replace(DR, weighting="cascade"),
    "iips": replace(IPS, weighting="item_position"),
    "pbm": replace(IPS, weighting="position"),  # the position-based model
    "pseudo_inverse": replace(DR, weighting="additive"),  # see `ope.core.scores`
    # Continuous actions
    "kernel_ips": replace(IPS, weighting="kernel"),
    "kernel_snips": replace(SNIPS, weighting="kernel"),
    "kernel_dr": replace(DR, weighting="kernel"),
}


def _tamed(estimator: Estimator, tame: Callable[..., Array], setting: float) -> Estimator:
    """The same estimator with tamer weights."""

    def tamed_scores(terms: Terms) -> tuple[Array, ...]:
        return estimator.scores(replace(terms, weight=tame(terms.weight, setting)))

    return replace(estimator, scores=tamed_scores, biased=True)


def _subgaussian(estimator: Estimator, share: float) -> Estimator:
    check_between("A sub-Gaussian estimator's setting", share, 0, 1)
    return _tamed(estimator, scores.subgaussian, share)


def _log_smoothing(rate: float) -> Estimator:
    return Estimator(lambda t: (scores.log_smoothing(t.weight, t.reward, rate),), biased=True)


# Each takes a number, as in "clipped_dr:5".
TUNABLE = {
    "clipped_ips": Family(partial(_tamed, IPS, scores.clipped), power=1),
    "clipped_dr": Family(partial(_tamed, DR, scores.clipped), power=1),
    "switch_dr": Family(partial(_tamed, DR, scores.switched), power=1),
    "dros": Family(partial(_tamed, DR, scores.shrunk), power=2),
    "subgaussian_ips": Family(partial(_subgaussian, IPS), power=-1),
    "subgaussian_dr": Family(partial(_subgaussian, DR), power=-1),
    "log_smoothing": Family(_log_smoothing, power=-1),
}

NAMES = (*PLAIN, *TUNABLE)


def find(name: str) -> Estimator:
    """The estimator with this name: "dr", "dros:50", or "dros" and "dros:10/50/200" to be tuned.

    Args:
        name: One of `NAMES`, with any settings after a colon.

    Returns:
        The estimator. Its `tuning` says what the data must still settle.

    Raises:
        InputError: The name is unknown, or a setting doesn't suit it.
    """
    key, _, given = str(name).strip().lower().partition(":")
    check_choice("estimator", key, NAMES)
    if key in PLAIN:
        if given:
            raise InputError(f"Estimator {key!r} takes no setting.")
        return PLAIN[key]
    try:
        settings = tuple(map(float, re.split("[/,]", given))) if given else ()
    except ValueError:
        raise InputError(f"Estimator {key!r} takes a number, as in '{key}:0.5'.") from None
    for setting in settings:
        check_between(f"The setting of {key!r}", setting, 0, np.inf, ends=False)
    family = TUNABLE[key]
    members = [family.make(setting) for setting in settings or [1.0]]
    if len(settings) == 1:
        return members[0]
    return replace(members[0], tuning=family._replace(settings=settings))
