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


def of_the_page(reward: Array, items: Array) -> Array:
    """One reward for the whole slate, logged with its last slot."""
    return reward[:, None] * np.eye(items.shape[1])[-1]


def takes_the_first_fit(rng: Random, appeal: Array, items: Array) -> Array:
    fits = toss(rng, expit(appeal - 1.5))
    return fits * (fits.cumsum(axis=1) == 1)


def buys_now_and_then(rng: Random, appeal: Array, items: Array) -> Array:
    looks = 1 / np.log2(2 + np.arange(items.shape[1]))
    return toss(rng, looks * expit(appeal - 3)) * rng.exponential(20 + 5 * (items % 4))


def watches_each(rng: Random, appeal: Array, items: Array) -> Array:
    return rng.gamma(2, np.exp(0.5 * appeal))


def tires_of_a_genre(rng: Random, appeal: Array, items: Array) -> Array:
    same = np.tril(items[:, :, None] % 3 == items[:, None, :] % 3, -1).sum(axis=2)
    return toss(rng, expit(appeal - 0.5 - 0.8 * same))


def scrolls_while_pleased(rng: Random, appeal: Array, items: Array) -> Array:
    leaves = toss(rng, expit(-appeal - 1.5))
    return toss(rng, expit(appeal - 1)) * (leaves.cumsum(axis=1) == leaves)


def picks_one_of_a_grid(rng: Random, appeal: Array, items: Array) -> Array:
    chances = softmax(np.c_[appeal, np.full(len(items), 2)], axis=1)
    return 1.0 * (choose(rng, chances)[:, None] == np.arange(items.shape[1]))


def compares_neighbours(rng: Random, appeal: Array, items: Array) -> Array:
    beside = np.roll(appeal, 1, axis=1) + np.roll(appeal, -1, axis=1)
    return toss(rng, expit(appeal - 1.5 - 0.25 * beside))


def buys_a_whole_outfit(rng: Random, appeal: Array, items: Array) -> Array:
    return of_the_page(toss(rng, expit(1.5 * appeal).prod(axis=1)), items)


def judges_by_the_best(rng: Random, appeal: Array, items: Array) -> Array:
    return of_the_page(toss(rng, expit(1.5 * appeal.max(axis=1) - 2.5)), items)


def gives_the_page_stars(rng: Random, appeal: Array, items: Array) -> Array:
    stars = 3 + 1.5 * appeal.mean(axis=1) + rng.normal(size=len(items))
    return of_the_page(stars.round().clip(1, 5), items)


@dataclass(frozen=True)
class Ranker:
    """It fills the slots from the top, by a noisy view of the appeal."""

    sharpness: float
    noise: float = 1
    epsilon: float = 0
    variety: float = 0  # how much it avoids the genre of the item above

    def chances(self, appeal: Array, noise: Array, left: Array, same_genre: Array) -> Array:
        scores = self.sharpness * (appeal + self.noise * noise) - self.variety * same_genre
        even = left / left.sum(axis=1, keepdims=True)
        best = softmax(np.where(left, scores, -np.inf), axis=1)
        return (1 - self.epsilon) * best + self.epsilon * even


@dataclass(frozen=True)
class Slates:
    """Each segment of visitors has its own tastes, of which both rankers have the same view."""

    visitor: Callable[[Random, Array, Array], Array]
    items: int
    slots: int
    episodes: int
    logger: Ranker
    candidate: Ranker
    repeats: bool = False  # slots are filled independently

    def play(self, seed: int, rng: Random, count: int, *, by_candidate: bool = False) -> Played:
        appeal, noise = np.random.default_rng(seed).normal(0, 0.8, (2, SEGMENTS, self.items))
        segment, each = rng.integers(SEGMENTS, size=count), np.arange(count)
        left, same_genre = np.ones((count, self.items), bool), np.zeros((count, self.items))
        steps = []
        for _ in range(self.slots):
            view = appeal[segment], noise[segment], left, same_genre
            old, new = self.logger.chances(*view), self.candidate.chances(*view)
            item = choose(rng, new if by_candidate else old)
            steps.append((segment, item, old[each, item], new))
            left[each, item] = self.repeats
            same_genre = np.arange(self.items) % 3 == item[:, None] % 3
        state, items, propensity, table = (np.stack(x, axis=1) for x in zip(*steps, strict=True))
        reward = self.visitor(rng, appeal[state, items], items)
        return Played(state, items, reward, propensity, table, np.ones(items.shape, bool))


# Episodes. A process takes a state and one of three actions, and gives the next state (NaN ends
# the episode) and a reward.


def heating(rng: Random, cold: Array, heat: Array, last: bool) -> tuple[Array, Array]:
    cold = 0.8 * cold + 0.4 - 0.3 * heat + rng.normal(0, 0.2, len(cold))
    return cold, -(cold**2) - 0.2 * heat


def reminders(rng: Random, patience: Array, sent: Array, last: bool) -> tuple[Array, Array]:
    opens = toss(rng, expit(patience - 2.5 + 0.6 * sent))
    patience = patience + 0.1 - 0.2 * sent
    return np.where(toss(rng, expit(2 + patience)), patience, np.nan), opens


def tutoring(rng: Random, skill: Array, level: Array, last: bool) -> tuple[Array, Array]:
    skill = skill + 0.3 * toss(rng, expit(1 - 2 * abs(level + 0.5 - skill)))
    return skill, toss(rng, expit(3 * (skill - 1.8))) * last


def checkout(rng: Random, basket: Array, upsell: Array, last: bool) -> tuple[Array, Array]:
    basket = basket + 0.4 * upsell * toss(rng, np.full(len(basket), 0.4))
    stays = toss(rng, 0.9 - 0.12 * upsell)
    return np.where(stays, basket, np.nan), 30 * stays * basket * last


def pacing(rng: Random, budget: Array, bid: Array, last: bool) -> tuple[Array, Array]:
    cost = 0.04 * (1 + bid)
    wins = toss(rng, 0.25 * (1 + bid) * (budget >= cost))
    return budget - wins * cost, wins * toss(rng, np.full(len(bid), 0.3))


def servicing(rng: Random, health: Array, care: Array, last: bool) -> tuple[Array, Array]:
    health = (health - rng.exponential(0.12, len(care)) + 0.1 * care).clip(0, 1)
    return health, toss(rng, health) - 0.12 * care


@dataclass(frozen=True)
class Rule:
    """It aims at the action level + slope * state, and takes a farther one less often."""

    level: float
    slope: float
    sharpness: float

    def chances(self, state: Array) -> Array:
        aim = (self.level + self.slope * state).clip(0, 2)
        return softmax(-self.sharpness * abs(aim[:, None] - np.arange(3)), axis=1)


@dataclass(frozen=True)
class Episodes:
    """Every episode starts from the state 1."""

    process: Callable[[Random, Array, Array, bool], tuple[Array, Array]]
    steps: int
    episodes: int
    logger: Rule
    candidate: Rule

    def play(self, seed: int, rng: Random, count: int, *, by_candidate: bool = False) -> Played:
        state, running, steps = np.ones(count), np.ones(count, bool), []
        for step in range(self.steps):
            old, new = self.logger.chances(state), self.candidate.chances(state)
            action = choose(rng, new if by_candidate else old)
            following, reward = self.process(rng, state, action, step == self.steps - 1)
            chance = old[np.arange(count), action]
            steps.append((state, action, reward * running, chance, new, running))
            running, state = running & ~np.isnan(following), np.nan_to_num(following)
        return Played(*(np.stack(x, axis=1) for x in zip(*steps, strict=True)))


UNIFORM, MILD = Ranker(0), Ranker(0.5)
KINDS: dict[str, Slates | Episodes] = {
    "takes the first fit": Slates(takes_the_first_fit, 12, 5, 1000, MILD, Ranker(1.5, 0.4)),
    "buys now and then": Slates(buys_now_and_then, 15, 4, 6000, UNIFORM, Ranker(1, 0.5)),
    "watches each": Slates(watches_each, 9, 3, 1200, Ranker(2, 1, 0.4), Ranker(5, 0.3, 0.1)),
    "tires of a genre": Slates(tires_of_a_genre, 12, 6, 2000, MILD, Ranker(0.8, 0.3, 0, 1.5)),
    "scrolls while pleased": Slates(scrolls_while_pleased, 20, 10, 900, MILD, Ranker(0.9, 0.5)),
    "picks one of a grid": Slates(picks_one_of_a_grid, 8, 4, 3000, UNIFORM, Ranker(1.5, 0.5)),
    "compares neighbours": Slates(compares_neighbours, 10, 5, 2500, Ranker(1), Ranker(1, 0)),
    "buys a whole outfit": Slates(buys_a_whole_outfit, 6, 3, 3000, MILD, Ranker(3, 0.3), True),
    "judges by the best": Slates(judges_by_the_best, 14, 4, 1500, UNIFORM, Ranker(1.3, 0.2)),
    "gives the page stars": Slates(gives_the_page_stars, 5, 5, 800, UNIFORM, Ranker(1, 0.5), True),
    "heating": Episodes(heating, 12, 600, Rule(1, 0, 0.4), Rule(0.7, 1.2, 1)),
    "reminders": Episodes(reminders, 14, 2000, Rule(1.5, 0, 0.5), Rule(0, 1, 1)),
    "tutoring": Episodes(tutoring, 6, 1500, Rule(1, 0, 0), Rule(-0.5, 1, 1.5)),
    "checkout": Episodes(checkout, 3, 4000, Rule(2, 0, 0.7), Rule(1.5, -1, 2.5)),
    "pacing": Episodes(pacing, 30, 400, Rule(1, 0, 0.5), Rule(0, 2, 0.7)),
    "servicing": Episodes(servicing, 20, 1000, Rule(0, 0, 0.3), Rule(3, -2, 0.7)),
}
