"""Estimators. Each is a few per-row scores, and a way to combine their means."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.roles import PROPENSITY
from ope.errors import InputError, check_between, check_choice
from ope.policies.builtin import Policy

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


@dataclass(frozen=True)
class Estimator:
    """An estimate is `combine` of the means of `scores`.

    `base` is the one of ips, snips, dr and sndr that it refines, and that gives its default
    interval. `biased` says that it may centre on something other than the policy's value.
    """

    scores: Callable[[Terms], tuple[Array, ...]]
    combine: Callable[..., Any] = lambda mean: mean
    base: str = "ips"
    biased: bool = False
    weighting: str = ""  # how its weights are made, if not in the usual way
    tuning: str = ""  # what the data must settle before it can be used
    settings: tuple[float, ...] = ()  # the values to tune among, if the user named some
    note: str = ""

    @property
    def uses_model(self) -> bool:
        """Whether it needs the job's reward model."""
        return self.base in ("dr", "sndr") and self.weighting not in ("mrdr", "pseudo_inverse")


def tamed(weight: Callable[[Terms], Array], *, model: bool) -> Estimator:
    """IPS or DR with other weights."""
    if model:
        return Estimator(lambda t: (t.direct + weight(t) * t.residual,), base="dr", biased=True)
    return Estimator(lambda t: (weight(t) * t.reward,), biased=True)


def _best_baseline(paid: Any, weight: Any, paid_by_weight: Any, square: Any) -> Any:
    """IPS about the baseline that leaves the least variance, Cov(wr, w) / Var(w)."""
    return paid + (1 - weight) * (paid_by_weight - paid * weight) / (square - weight**2 + 1e-12)


def _harmonic(share: float, *, model: bool) -> Estimator:
    """The harmonic mean of each weight and 1, which is never above 1 / share."""
    check_between("A sub-Gaussian estimator's setting", share, 0, 1)
    return tamed(lambda t: t.weight / (1 - share + share * t.weight + 1e-300), model=model)


def _smoothed(rate: float) -> Estimator:
    """A logarithm, which leaves small scores as they are and flattens large ones."""
    return Estimator(
        lambda t: (np.sign(t.reward) * np.log1p(rate * t.weight * abs(t.reward)) / rate,),
        biased=True,
    )


IPS = Estimator(lambda t: (t.weight * t.reward,))
SNIPS = Estimator(lambda t: (t.weight * t.reward, t.weight), np.divide, "snips")
DR = Estimator(lambda t: (t.direct + t.weight * t.residual,), base="dr")

PLAIN = {
    "ips": IPS,
    "snips": SNIPS,
    "dm": Estimator(lambda t: (t.direct,), base="dr", biased=True),
    "dr": DR,
    "sndr": Estimator(
        lambda t: (t.direct, t.weight * t.residual, t.weight),
        lambda direct, correction, weight: direct + np.divide(correction, weight),
        "sndr",
    ),
    "replay": replace(
        SNIPS,
        scores=lambda t: tuple(score * t.chunk[PROPENSITY] for score in SNIPS.scores(t)),
        biased=True,  # unless the logger is uniform
    ),
    "beta_ips": Estimator(
        lambda t: (t.weight * t.reward, t.weight, t.weight**2 * t.reward, t.weight**2),
        _best_baseline,
    ),
    "auto": replace(DR, tuning="auto"),
    "mrdr": replace(DR, weighting="mrdr"),
    # Several loggers
    "balanced_ips": replace(IPS, weighting="balanced"),
    "balanced_dr": replace(DR, weighting="balanced"),
    "weighted_ips": replace(IPS, tuning="loggers"),
    "weighted_dr": replace(DR, tuning="loggers"),
    # Many actions
    "mips": replace(IPS, weighting="embedded"),
    "snmips": replace(SNIPS, weighting="embedded"),
    # Slates and episodes
    "sips": replace(IPS, weighting="whole"),
    "snsips": replace(SNIPS, weighting="whole"),
    "rips": replace(IPS, weighting="prefix"),
    "cascade_dr": replace(DR, weighting="prefix"),
    "iips": replace(IPS, weighting="slot"),
    "pseudo_inverse": replace(DR, weighting="pseudo_inverse"),
    # Continuous actions
    "kernel_ips": replace(IPS, weighting="kernel"),
    "kernel_snips": replace(SNIPS, weighting="kernel"),
    "kernel_dr": replace(DR, weighting="kernel"),
}

# Each takes a number, as in "clipped_dr:5". Its power turns a weight into the setting at which
# that weight starts to be tamed.
TUNABLE: dict[str, tuple[Callable[[float], Estimator], int]] = {
    "clipped_ips": (lambda cap: tamed(lambda t: np.minimum(t.weight, cap), model=False), 1),
    "clipped_dr": (lambda cap: tamed(lambda t: np.minimum(t.weight, cap), model=True), 1),
    "switch_dr": (lambda cap: tamed(lambda t: t.weight * (t.weight <= cap), model=True), 1),
    "dros": (lambda size: tamed(lambda t: t.weight / (1 + t.weight**2 / size), model=True), 2),
    "subgaussian_ips": (lambda share: _harmonic(share, model=False), -1),
    "subgaussian_dr": (lambda share: _harmonic(share, model=True), -1),
    "log_smoothing": (_smoothed, -1),
}

NAMES = (*PLAIN, *TUNABLE)


def find(name: str) -> Estimator:
    """The estimator with this name: "dr", "dros:50", or "dros" and "dros:10/50/200" to be tuned."""
    family, _, given = str(name).strip().lower().partition(":")
    check_choice("estimator", family, NAMES)
    if family in PLAIN:
        if given:
            raise InputError(f"Estimator {family!r} takes no setting.")
        return PLAIN[family]
    try:
        settings = tuple(map(float, re.split("[/,]", given))) if given else ()
    except ValueError:
        raise InputError(f"Estimator {family!r} takes a number, as in '{family}:0.5'.") from None
    for setting in settings:
        check_between(f"The setting of {family!r}", setting, 0, np.inf, ends=False)
    first, *others = map(TUNABLE[family][0], settings or [1.0])
    return first if settings and not others else replace(first, tuning=family, settings=settings)
