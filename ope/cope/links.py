"""The scale on which a domain's intercept and its context-action effects add up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ope.core import Array
from ope.data.log import Log


class Link:
    """The reward's own scale, for rewards of either sign."""

    unitless = False
    stride = np.inf  # the longest step of a fit: on a rare reward, Newton's overshoot wildly

    def start(self, totals: Array, counts: Array) -> Array:
        """The link of each domain's mean reward."""
        return np.asarray(totals / counts)

    def mean(self, link: Array) -> Array:
        """The mean reward at this value of the link."""
        return link

    def slope(self, mean: Array) -> Array:
        """The reward that a unit of the link is worth, at this mean."""
        return np.ones_like(mean)


class LogOdds(Link):
    """For 0/1 rewards."""

    unitless = True
    stride = 1.5

    def start(self, totals: Array, counts: Array) -> Array:
        return np.asarray(logit((totals + 0.5) / (counts + 1)))

    def mean(self, link: Array) -> Array:
        return np.asarray(expit(link.clip(-20, 20)))

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)


@dataclass(frozen=True)
class Logarithm(Link):
    """For revenue, counts and other rewards that are never negative, where effects multiply."""

    largest: float
    unitless = True
    stride = 1.5

    def start(self, totals: Array, counts: Array) -> Array:
        return np.asarray(np.log((totals + self.largest / counts.sum()) / counts))

    def mean(self, link: Array) -> Array:
        top = np.log(self.largest)
        return np.asarray(np.exp(link.clip(top - 30, top)))

    def slope(self, mean: Array) -> Array:
        return mean


def link_of(log: Log) -> Link:
    """The link that suits a log's rewards."""
    low, high = log.observed_range
    if log.binary:
        return LogOdds()
    return Logarithm(high) if low >= 0 else Link()
