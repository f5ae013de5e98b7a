"""Eighteen kinds of world. Their people are finitely many, so every policy's value is exact.

The first sixteen were written after COPE's defaults were fixed. `revenue` and `counts` then showed
that rewards which multiply need a link of their own, so those two aren't unseen. The last two were
written after that change. No kind was altered after its first run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn import datasets
from sklearn.preprocessing import scale

from ope.core import Array

PEOPLE = 3000
Rng = np.random.Generator
Noise = Callable[[Array, Rng], Array]


def normal(mean: Array, rng: Rng) -> Array:
    return mean + rng.normal(size=len(mean))


def click(mean: Array, rng: Rng) -> Array:
    return 1.0 * (rng.random(len(mean)) < mean)


def spend(mean: Array, rng: Rng) -> Array:
    """Three visitors in ten buy, and their baskets are log-normal."""
    return mean * (rng.random(len(mean)) < 0.3) / 0.3 * rng.lognormal(-0.125, 0.5, len(mean))


@dataclass(frozen=True)
class World:
    """Domain 0 is the target."""

    contexts: Array  # people x features
    visits: Array  # domains x people: how often each comes
    rewards: Array  # domains x people x actions: the means
    loggers: Array  # the same shape
    candidate: Array  # people x actions
    rows: list[int]
    noise: Noise

    def value(self, policy: Array) -> float:
        """The exact value in the target."""
        return float(self.visits[0] @ np.vecdot(policy, self.rewards[0]))

    def frame(self, rng: Rng) -> pd.DataFrame:
        """One log of all domains, with every logger's probability of each row's action."""
        domain = np.repeat(np.arange(len(self.rows)), self.rows)
        sizes = zip(self.rows, self.visits, strict=True)
        person = np.concatenate([rng.choice(len(visits), n, p=visits) for n, visits in sizes])
        steps = self.loggers[domain, person].cumsum(axis=1)
        action = (steps > rng.random((len(steps), 1)) * steps[:, -1:]).argmax(axis=1)
        columns = {"domain": domain, "person": person, "action": action}
        columns["propensity"] = self.loggers[domain, person, action]
        columns["reward"] = self.noise(self.rewards[domain, person, action], rng)
        columns |= {f"p_{k}": logger[person, action] for k, logger in enumerate(self.loggers)}
        return pd.DataFrame(self.contexts[person]).add_prefix("x").assign(**columns)


def lines(x: Array, rng: Rng, count: int, actions: int) -> Array:
    """Count x people x actions. Each of these shapes has a variance of about 1."""
    return _unit(np.c_[np.ones(len(x)), x] @ rng.normal(size=(count, x.shape[1] + 1, actions)))


def networks(x: Array, rng: Rng, count: int, actions: int) -> Array:
    hidden = x @ rng.normal(size=(count, x.shape[1], 12)) * 2 / np.sqrt(x.shape[1])
    hidden = np.maximum(hidden + rng.normal(size=(count, 1, 12)), 0)
    hidden -= 0.7 * hidden.mean(axis=1, keepdims=True)
    return _unit(hidden @ rng.normal(size=(count, 12, actions)))


def boxes(x: Array, rng: Rng, count: int, actions: int) -> Array:
    """Three cuts make eight boxes, each with rewards of its own."""
    cuts = x[:, rng.integers(x.shape[1], size=(count, 3))] > rng.normal(0, 0.5, size=(count, 3))
    return rng.normal(size=(count, 8, actions))[np.arange(count)[:, None], (cuts @ [1, 2, 4]).T]


def bumps(x: Array, rng: Rng, count: int, actions: int) -> Array:
    """Each action suits the people near one point."""
    centres = rng.normal(size=(count, 1, actions, 2))
    heights = np.exp(-((x[:, None, :2] - centres) ** 2).sum(axis=-1) / 1.5)
    return _unit(heights - heights.mean())


def _unit(values: Array) -> Array:
    return values / values.std(axis=(1, 2), keepdims=True)


def build(
    rng: Rng,
    x: Array,
    rewards: Array,
    rows: tuple[int, int],
    *,
    noise: Noise = normal,
    new: float = 0.4,
    skill: float = 0.0,
    shift: float = 0.3,
    blur: float = 0.5,
) -> World:
    """Add visitors, loggers with some `skill`, and a candidate with a blurred view of the truth."""
    domains, _, actions = rewards.shape
    visits = softmax(shift * rng.normal(size=(domains, x.shape[1])) @ x.T, axis=1)
    advantage = _unit(rewards - rewards.mean(axis=2, keepdims=True))
    scores = 0.6 * lines(x, rng, domains, actions) + skill * advantage
    scores[0, :, round(actions * (1 - new)) :] = -np.inf
    view = advantage[0] + blur * lines(x, rng, 1, actions)[0]
    candidate = 0.9 * np.eye(actions)[view.argmax(axis=1)] + 0.1 / actions
    sizes = [rows[0], *(rows[1] * rng.uniform(0.5, 1.5, domains - 1)).astype(int)]
    return World(x, visits, rewards, softmax(scores, axis=2), candidate, sizes, noise)


def grouped(
    shape: Callable[..., Array], x: Array, rng: Rng, domains: int, groups: int, actions: int
) -> Array:
    """A shared shape, one for each group, and a little for each domain."""
    common, group, own = np.split(shape(x, rng, 1 + groups + domains, actions), [1, 1 + groups])
    return 0.8 * common + 0.6 * group[np.arange(domains) % groups] + 0.15 * own


def levels(rng: Rng, domains: int, spread: float) -> Array:
    return rng.normal(0, spread, size=(domains, 1, 1))


def people(rng: Rng, features: int) -> Array:
    return rng.normal(size=(PEOPLE, features))


def neural(rng: Rng) -> World:
    """Neural rewards"""
    x = people(rng, 4)
    return build(rng, x, grouped(networks, x, rng, 8, 2, 12) + levels(rng, 8, 0.2), (150, 500))


def boxed(rng: Rng) -> World:
    """Rewards in boxes"""
    x = people(rng, 4)
    return build(rng, x, grouped(boxes, x, rng, 12, 4, 8), (200, 400), skill=0.5)


def ring(rng: Rng) -> World:
    """Domains on a ring"""
    x, angle = people(rng, 3), rng.uniform(0, 2 * np.pi, size=(10, 1, 1))
    common, first, second = bumps(x, rng, 3, 10)
    rewards = 0.7 * (common + np.cos(angle) * first + np.sin(angle) * second)
    return build(rng, x, rewards + 0.4 * np.cos(angle), (150, 500))


def family(rng: Rng) -> World:
    """A family tree"""
    x = people(rng, 6)
    steps = [lines(x, rng, 2**k, 15).repeat(2 ** (4 - k), axis=0) * 0.6**k for k in range(5)]
    return build(rng, x, np.sum(steps, axis=0), (120, 300))


def rare(rng: Rng) -> World:
    """Rare clicks"""
    x = people(rng, 3)
    odds = -3.6 + 0.6 * grouped(lines, x, rng, 6, 2, 6) + levels(rng, 6, 0.5)
    return build(rng, x, expit(odds), (2000, 4000), noise=click)


def revenue(rng: Rng) -> World:
    """Revenue at different prices"""
    x = people(rng, 3)
    rewards = 20 * np.exp(0.5 * grouped(bumps, x, rng, 7, 2, 8) + levels(rng, 7, 0.4))
    return build(rng, x, rewards, (400, 1200), noise=spend)


def counts(rng: Rng) -> World:
    """Counts in 30 small domains"""
    x = people(rng, 3)
    rewards = np.exp(0.5 + 0.4 * grouped(networks, x, rng, 30, 3, 8) + levels(rng, 30, 0.25))
    return build(rng, x, rewards, (100, 130), noise=lambda mean, rng: 1.0 * rng.poisson(mean))


def segments(rng: Rng) -> World:
    """Customer segments, 0/1"""
    x = np.hstack([np.eye(n)[rng.integers(n, size=PEOPLE)] for n in (3, 4, 5)])
    odds = -1 + grouped(networks, x, rng, 9, 3, 10) + levels(rng, 9, 0.4)
    return build(rng, x, expit(odds), (300, 900), noise=click, shift=0.6)


def tumours(rng: Rng) -> World:
    """30 real features, 0/1"""
    x = scale(datasets.load_breast_cancer().data).clip(-3, 3)
    odds = 1.2 * grouped(networks, x, rng, 6, 2, 5) + levels(rng, 6, 0.3)
    return build(rng, x, expit(odds), (200, 700), noise=click, shift=0.05)


def fixed(rng: Rng) -> World:
    """The target takes one action"""
    x = people(rng, 4)
    rewards = grouped(lines, x, rng, 9, 3, 10) + levels(rng, 9, 0.3)
    return build(rng, x, rewards, (200, 500), new=0.9, skill=1.0)


def sparse(rng: Rng) -> World:
    """20 features, 3 of use"""
    x = people(rng, 20)
    rewards = grouped(networks, x[:, :3], rng, 6, 2, 6) + levels(rng, 6, 0.3)
    return build(rng, x, rewards, (200, 800), shift=0.1)


def pair(rng: Rng) -> World:
    """A single source"""
    x = people(rng, 3)
    common, own = bumps(x, rng, 2, 10)
    rewards = np.array([common + 0.3 * own, common]) + levels(rng, 2, 0.3)
    return build(rng, x, rewards, (150, 3000))


def ripple(rng: Rng) -> World:
    """Covered: a ripple in the target"""
    x = people(rng, 3)
    rewards = 0.5 * lines(x, rng, 1, 5).repeat(5, axis=0)
    rewards[0] += 0.4 * np.sin(5 * x[:, :1] + rng.uniform(0, 2 * np.pi, 5))
    return build(rng, x, rewards, (1500, 1500), new=0, blur=0.2)


def contrary(rng: Rng) -> World:
    """Covered: opposite tastes"""
    x = people(rng, 4)
    rewards = 0.6 * grouped(boxes, x, rng, 5, 1, 6)
    rewards[0] *= -1
    return build(rng, x, rewards, (600, 1000), new=0)


def slight(rng: Rng) -> World:
    """Covered: slight differences, 0/1"""
    x = people(rng, 3)
    odds = -1.5 + 0.7 * networks(x, rng, 1, 6) + 0.2 * networks(x, rng, 4, 6)
    return build(rng, x, expit(odds), (1500, 2000), noise=click, new=0, skill=0.5)


def tiny(rng: Rng) -> World:
    """Covered: 40 target rows"""
    x = people(rng, 3)
    return build(rng, x, grouped(bumps, x, rng, 8, 2, 8) + levels(rng, 8, 0.3), (40, 500), new=0)


def minutes(rng: Rng) -> World:
    """Minutes watched"""
    x = people(rng, 4)
    rewards = np.logaddexp(0, 3 + 1.5 * grouped(boxes, x, rng, 8, 2, 10) + levels(rng, 8, 1))
    return build(rng, x, rewards, (250, 700), noise=lambda mean, rng: rng.gamma(2, mean / 2))


def stars(rng: Rng) -> World:
    """One to five stars"""
    x = people(rng, 5)
    liking = expit(0.5 + 0.8 * grouped(networks, x, rng, 10, 3, 12) + levels(rng, 10, 0.4))
    return build(
        rng,
        x,
        1 + 4 * liking,
        (150, 450),
        noise=lambda mean, rng: 1.0 + rng.binomial(4, (mean - 1) / 4),
    )


KINDS = [neural, boxed, ring, family, rare, revenue, counts, segments, tumours, fixed, sparse, pair]
KINDS += [ripple, contrary, slight, tiny, minutes, stars]
