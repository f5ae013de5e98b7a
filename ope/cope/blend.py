"""How far a borrowed estimate gives way to the target's own rows, and the interval that results.

The borrowed estimate is off by a bias and by noise. On the part of the candidate that the target
covers, its own rows give an unbiased estimate, and `gap` is that less the borrowed one:

    error = bias on the covered part + bias on the rest + noise
    gap = -(bias on the covered part) + noise

If the biases are normal with known variances, the best estimate is borrowed + g gap, with
g = -Cov(error, gap) / Var(gap). But domains may differ in ways that the model can't see. So the
variances are multiplied by an unknown u, which makes the biases Student's t with two degrees of
freedom, and g is averaged over what the gap says of u. A large gap then wins outright.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, softmax

from ope.core import Array

MULTIPLES = np.geomspace(0.05, 1e6, 80)  # u
LOG_PRIOR = -np.log(MULTIPLES) - 1 / MULTIPLES  # inverse gamma, on that grid
# Standard errors from the target's own estimate. Where the target covers the candidate, this keeps
# the squared error within about 1 + 0.85^2 times that estimate's, whatever the sources hold.
FURTHEST = 0.85


@dataclass(frozen=True)
class Blend:
    """The share g of the gap to add, the standard error of the noise, and the interval's reach."""

    share: float
    standard_error: float
    reach: float

    @classmethod
    def of(cls, gap: float, noise: Array, biases: tuple[float, float], confidence: float) -> Blend:
        """`noise` is the covariance of the estimate and the gap, and `biases` the two variances."""
        covered, rest = np.outer(biases, MULTIPLES)
        spread, tie = (covered + noise[1, 1]).clip(1e-100), covered - noise[0, 1]
        chances = softmax(LOG_PRIOR - (np.log(spread) + gap**2 / spread) / 2)
        shares = tie / spread
        share = float(chances @ shares)
        if gap:
            share = max(share, 1 - FURTHEST * np.sqrt(noise[1, 1]) / abs(gap))
        deviations = np.sqrt((noise[0, 0] + covered + rest - shares * tie).clip(1e-100))
        offsets = (shares - share) * gap

        def excess(reach: float) -> float:
            inside = ndtr((reach - offsets) / deviations) - ndtr((-reach - offsets) / deviations)
            return float(chances @ inside - confidence)

        reach = brentq(excess, 0, (abs(offsets) + 10 * deviations).max(), xtol=1e-60, maxiter=500)
        blend = np.array([1, share])
        return cls(share, float(np.sqrt(max(blend @ noise @ blend, 0))), reach)
