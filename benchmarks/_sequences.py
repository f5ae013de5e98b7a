"""Kinds of slate and episode for `auto.py`. They were written once `auto`'s defaults were fixed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from ope.core import Array

Random = np.random.Generator
SEGMENTS = 3


def choose(rng: Random, chances: Array) -> Array:
    return (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)


def toss(rng: Random, chance: Array) -> Array:
    return (rng.random(chance.shape) < chance).astype(float)


@dataclass(frozen=True)
class Played:
    """Episodes x steps, and for `candidate` x actions."""

    state: Array
    action: Array
    reward: Array
    propensity: Array
    candidate: Array
    running: Array

    def rows(self) -> tuple[pd.DataFrame, Array]:
        """The log, and the candidate's table for it."""
        episode, position = np.nonzero(self.running)
        names = ["state", "action", "reward", "propensity"]
        frame = pd.DataFrame({name: getattr(self, name)[self.running] for name in names})
        return frame.assign(episode=episode, position=position), self.candidate[self.running]


# Slates. A visitor is a function from each slot's appeal (log odds) and item to its reward.


def by_position(rng: Random, appeal: Array, items: Array) -> Array:
    return toss(rng, expit(appeal) / np.sqrt(1 + np.arange(items.shape[1])))


def first_click(rng: Random, appeal: Array, items: Array) -> Array:
    clicks = toss(rng, expit(appeal))
    return clicks * (clicks.cumsum(axis=1) == 1)


def until_satisfied(rng: Random, appeal: Array, items: Array) -> Array:
    clicks = toss(rng, expit(appeal))
    leaves = clicks * toss(rng, 0.2 + 0.2 * (items % 4)) + toss(rng, np.full(items.shape, 0.1))
    return clicks * (leaves.cumsum(axis=1) == leaves)


def buys_one(rng: Random, appeal: Array, items: Array) -> Array:
    bought = choose(rng, softmax(np.c_[appeal, np.zeros(len(items))], axis=1))
    return (bought[:, None] == np.arange(items.shape[1])) * (10.0 + 5 * (items % 5))


def tires_of_a_genre(rng: Random, appeal: Array, items: Array) -> Array:
    same = items[:, :, None] % 3 == items[:, None, :] % 3
    return toss(rng, expit(appeal) * 0.5 ** np.tril(same, -1).sum(axis=2))


def compares_neighbours(rng: Random, appeal: Array, items: Array) -> Array:
    beside = (np.roll(appeal, 1, axis=1) + np.roll(appeal, -1, axis=1)) / 2
    return toss(rng, expit(1.5 * appeal - 0.5 * beside)) * rng.lognormal(3, 0.8, items.shape)


def adds_up_the_page(rng: Random, appeal: Array, items: Array) -> Array:
    return toss(rng, expit(appeal).mean(axis=1))[:, None] * np.eye(items.shape[1])[0]


def likes_a_matching_page(rng: Random, appeal: Array, items: Array) -> Array:
    matches = (items[:, 1:] == items[:, :-1]).sum(axis=1)
    chance = expit(appeal.mean(axis=1) + 0.6 * matches)
    return toss(rng, chance)[:, None] * np.eye(items.shape[1])[-1]


@dataclass(frozen=True)
class Slates:
    """Both policies fill the slots from the top, each by its own noisy view of the appeal."""

    visitor: Callable[[Random, Array, Array], Array]
    items: int
    slots: int
    episodes: int
    sharpness: float = 1.5  # the candidate's; the logger's is 0.5
    repeats: bool = False  # slots are filled independently

    def play(self, seed: int, rng: Random, count: int, *, by_candidate: bool = False) -> Played:
        appeal, *noise = np.random.default_rng(seed).normal(0, 0.7, (3, SEGMENTS, self.items))
        segment, each = rng.integers(SEGMENTS, size=count), np.arange(count)
        logger = np.exp(0.5 * (appeal + noise[0]))[segment]
        candidate = np.exp(self.sharpness * (appeal + noise[1] / 2))[segment]
        steps = []
        for _ in range(self.slots):
            old, new = (score / score.sum(axis=1, keepdims=True) for score in (logger, candidate))
            item = choose(rng, new if by_candidate else old)
            steps.append((segment, item, old[each, item], new))
            if not self.repeats:
                logger[each, item] = candidate[each, item] = 0
        state, items, propensity, table = (np.stack(x, axis=1) for x in zip(*steps, strict=True))
        reward = self.visitor(rng, appeal[state, items] - 1.5, items)
        return Played(state, items, reward, propensity, table, np.ones(items.shape, bool))


# Episodes. A process takes a state and one of three actions, and gives the next state (NaN ends
# the episode) and a reward.


def budget(rng: Random, left: Array, bid: Array, last: bool) -> tuple[Array, Array]:
    price = 0.2 + 0.15 * bid
    won = toss(rng, 0.25 + 0.25 * bid)
    left = left - won * price
    return np.where(left > 0, left, np.nan), won * (0.7 - price)


def notifications(rng: Random, mood: Array, sent: Array, last: bool) -> tuple[Array, Array]:
    mood = 0.8 * mood + 0.3 - 0.3 * sent
    leaves = toss(rng, expit(-2.5 - mood))
    return np.where(leaves, np.nan, mood), toss(rng, expit(mood + 0.6 * sent - 2))


def markdowns(rng: Random, stock: Array, cut: Array, last: bool) -> tuple[Array, Array]:
    sold = np.minimum(rng.poisson(0.6 + 0.5 * cut), np.round(8 * stock))
    stock = stock - sold / 8
    return np.where(stock > 0, stock, np.nan), sold * (10.0 - 2 * cut)


def tutoring(rng: Random, skill: Array, level: Array, last: bool) -> tuple[Array, Array]:
    skill = skill + 0.3 * toss(rng, np.exp(-((level - skill + 0.5) ** 2)))
    return skill, toss(rng, expit(2 * skill - 4)) * last


def dosing(rng: Random, level: Array, dose: Array, last: bool) -> tuple[Array, Array]:
    level = 0.7 * level + 0.4 * (dose - 1) + rng.normal(0, 0.3, len(level))
    return level, -(level**2)


def maintenance(rng: Random, health: Array, care: Array, last: bool) -> tuple[Array, Array]:
    health = np.where(care == 2, 1, health * rng.uniform(0.6 + 0.2 * (care == 1), 1))
    return health, toss(rng, health) - 0.15 * care


@dataclass(frozen=True)
class Episodes:
    """The logger leans a little towards one action. The candidate's lean follows the state."""

    process: Callable[[Random, Array, Array, bool], tuple[Array, Array]]
    steps: int
    episodes: int
    lean: float  # towards the highest action
    follows: float  # how that grows with the state

    def play(self, seed: int, rng: Random, count: int, *, by_candidate: bool = False) -> Played:
        old = np.tile(softmax(np.random.default_rng(seed).normal(0, 0.3, 3)), (count, 1))
        state, running, steps = np.ones(count), np.ones(count, bool), []
        for step in range(self.steps):
            new = softmax(np.outer(self.lean + self.follows * state, np.arange(3)), axis=1)
            action = choose(rng, new if by_candidate else old)
            following, reward = self.process(rng, state, action, step == self.steps - 1)
            steps.append((state, action, reward * running, old[0, action], new, running))
            running, state = running & ~np.isnan(following), np.nan_to_num(following)
        return Played(*(np.stack(x, axis=1) for x in zip(*steps, strict=True)))


KINDS: dict[str, Slates | Episodes] = {
    "clicks by position": Slates(by_position, 15, 4, 3000),
    "stops at the first click": Slates(first_click, 10, 5, 1000),
    "reads until satisfied": Slates(until_satisfied, 12, 5, 1000),
    "buys one of the page": Slates(buys_one, 8, 4, 5000),
    "tires of a genre": Slates(tires_of_a_genre, 9, 5, 1000),
    "compares neighbours": Slates(compares_neighbours, 10, 4, 2000),
    "nearly greedy ranker": Slates(tires_of_a_genre, 8, 3, 2000, sharpness=8),
    "long feed": Slates(until_satisfied, 25, 10, 1000, sharpness=0.8),
    "page that adds up": Slates(adds_up_the_page, 5, 4, 4000, repeats=True),
    "page that must match": Slates(likes_a_matching_page, 4, 3, 4000, repeats=True),
    "budget": Episodes(budget, 10, 2000, lean=-1, follows=0.5),
    "notifications": Episodes(notifications, 20, 1000, lean=-0.3, follows=0.6),
    "markdowns": Episodes(markdowns, 8, 500, lean=-1, follows=1),
    "tutoring": Episodes(tutoring, 6, 3000, lean=-2, follows=1.2),
    "dosing": Episodes(dosing, 12, 1000, lean=0, follows=-1),
    "maintenance": Episodes(maintenance, 40, 300, lean=0.8, follows=-1.2),
}
