"""Estimators. Each is a few per-row scores, and a way to combine their means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ope.chunks import Array
from ope.errors import InputError, check_choice
from ope.terms import Terms


@dataclass(frozen=True)
class Estimator:
    """An estimate is `combine` of the means of `scores`.

    `base` is the one of ips, snips, dr and sndr that it refines, and that gives its default
    interval. `biased` says that more data wouldn't bring it to the policy's value.
    """

    scores: Callable[[Terms], tuple[Array, ...]]
    combine: Callable[..., Any] = lambda mean: mean
    base: str = "ips"
    biased: bool = False

    @property
    def uses_model(self) -> bool:
        """Whether it needs predicted rewards."""
        return self.base in ("dr", "sndr")


def reweighted(shrink: Callable[[Array], Array], *, model: bool) -> Estimator:
    """IPS or DR with tamer weights."""
    if model:
        return Estimator(
            lambda t: (t.direct + shrink(t.weight) * t.residual,), base="dr", biased=True
        )
    return Estimator(lambda t: (shrink(t.weight) * t.reward,), biased=True)


PLAIN = {
    "ips": Estimator(lambda t: (t.weight * t.reward,)),
    "snips": Estimator(lambda t: (t.weight * t.reward, t.weight), np.divide, "snips"),
    "dm": Estimator(lambda t: (t.direct,), base="dr", biased=True),
    "dr": Estimator(lambda t: (t.direct + t.weight * t.residual,), base="dr"),
    "sndr": Estimator(
        lambda t: (t.direct, t.weight * t.residual, t.weight),
        lambda direct, correction, weight: direct + np.divide(correction, weight),
        "sndr",
    ),
}

# These take a number after a colon, as in "clipped_dr:5".
TUNABLE: dict[str, Callable[[float], Estimator]] = {
    "clipped_ips": lambda cap: reweighted(lambda w: np.minimum(w, cap), model=False),
    "clipped_dr": lambda cap: reweighted(lambda w: np.minimum(w, cap), model=True),
}


def find(name: str) -> Estimator:
    """The estimator with this name."""
    family, _, setting = str(name).strip().lower().partition(":")
    check_choice("estimator", family, [*PLAIN, *TUNABLE])
    if family in PLAIN and not setting:
        return PLAIN[family]
    try:
        return TUNABLE[family](float(setting))
    except (KeyError, ValueError):
        hint = "no setting" if family in PLAIN else f"a number, as in '{family}:5'"
        raise InputError(f"Estimator {family!r} takes {hint}.") from None
