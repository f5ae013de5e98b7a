"""Made-up domains on real contexts: scikit-learn's images of handwritten digits."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from _cope import draw
from ope.core.policies import softmax

NAMES = ("T", *(f"S{k}" for k in range(1, 8)))


class Digits:
    """Eight sorting offices in two clusters, each of which sends an image to one of ten bins.

    The right bin pays off with chance 0.8 and any other with chance 0.1. In the target's
    cluster, digit d belongs in bin d. In the other, six digits have their bins swapped round.
    """

    cluster = NAMES[:4]

    def __init__(self, seed: int = 0, new: int = 4) -> None:
        self.seed, rng = seed, np.random.default_rng(seed)
        images, digits = load_digits(return_X_y=True)
        # The candidate learns from every third image. The logs use only the others.
        spare = np.arange(len(digits)) % 3 == 0
        centres = np.array(
            [images[spare & (digits == d)].mean(axis=0) for d in range(10)]
        )
        self.images, self.digits = images[~spare], digits[~spare]
        self.choice = ((self.images[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)

        bins, swapped = np.arange(10), rng.permutation(10)[:6]
        bins[swapped] = np.roll(swapped, 1)
        self.rates, self.loggers, self.mix = {}, {}, {}
        for name in NAMES:
            right = self.digits if name in self.cluster else bins[self.digits]
            own = rng.uniform(-0.05, 0.05, size=(10, 10))[self.digits]
            self.rates[name] = 0.1 + 0.7 * np.eye(10)[right] + own
            scores = (
                (self.images - images.mean(axis=0)) @ rng.normal(size=(64, 10)) / 70
            )
            scores[:, 10 - new * (name == "T") :] = -np.inf
            self.loggers[name] = softmax(scores)
            often = np.exp(0.3 * rng.normal(size=10))[self.digits]
            self.mix[name] = often / often.sum()

    @property
    def value(self) -> float:
        """The candidate's exact value in the target."""
        return float(
            self.mix["T"] @ self.rates["T"][np.arange(len(self.digits)), self.choice]
        )

    def frame(self, seed: int, target_rows: int, source_rows: int) -> pd.DataFrame:
        """One table of all offices' rows, with a column for each logger and the candidate."""
        rng, parts = np.random.default_rng([self.seed, seed]), []
        for name in NAMES:
            size = target_rows if name == "T" else source_rows
            image = rng.choice(len(self.digits), size, p=self.mix[name])
            taken = image, draw(self.loggers[name][image], rng)
            columns = {
                "office": name,
                "action": taken[1],
                "candidate": self.choice[image],
            }
            columns["reward"] = (rng.random(size) < self.rates[name][taken]).astype(int)
            columns["propensity"] = self.loggers[name][taken]
            columns |= {f"p_{k}": logger[taken] for k, logger in self.loggers.items()}
            pixels = pd.DataFrame(self.images[image]).add_prefix("pixel_")
            parts.append(pd.concat([pd.DataFrame(columns), pixels], axis=1))
        return pd.concat(parts, ignore_index=True)
