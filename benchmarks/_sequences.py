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


def may_stop_at_a_click(rng: Random, appeal: Array, items: Array) -> Array:
    clicks = toss(rng, expit(appeal - 1))
    stops = clicks * toss(rng, np.full(items.shape, 0.6))
    return clicks * (stops.cumsum(axis=1) == stops)


def seldom_clicks(rng: Random, appeal: Array, items: Array) -> Array:
    return toss(rng, expit(appeal - 4) * 0.8 ** np.arange(items.shape[1]))


def rates_each_alone(rng: Random, appeal: Array, items: Array) -> Array:
    return np.round(3 + appeal + rng.normal(size=items.shape)).clip(1, 5)


def anchors_on_the_first_price(rng: Random, appeal: Array, items: Array) -> Array:
    price = 10 * 1.5 ** (items % 5)
    return toss(rng, expit(appeal - 2.5 - 0.7 * np.log(price / price[:, :1]))) * price


def leaves_after_two_skips(rng: Random, appeal: Array, items: Array) -> Array:
    skips = toss(rng, expit(-appeal - 0.5))
    return (1 - skips) * (skips.cumsum(axis=1) < 2) * rng.gamma(4, 0.8, items.shape)


def reads_from_the_bottom(rng: Random, appeal: Array, items: Array) -> Array:
    taps = toss(rng, expit(appeal - 1))
    return taps * (taps[:, ::-1].cumsum(axis=1)[:, ::-1] == 1)


def warms_up(rng: Random, appeal: Array, items: Array) -> Array:
    return toss(rng, expit(appeal - 2 + 0.2 * (appeal.cumsum(axis=1) - appeal)))


def buys_pairs(rng: Random, appeal: Array, items: Array) -> Array:
    partnered = (items[:, :, None] == items[:, None, :] ^ 1).any(axis=2)
    return toss(rng, expit(appeal - 2.5 + 1.5 * partnered)) * rng.lognormal(2, 1, items.shape)


def judges_by_the_worst(rng: Random, appeal: Array, items: Array) -> Array:
    return toss(rng, expit(2 * appeal.min(axis=1)))[:, None] * np.eye(items.shape[1])[-1]


def sums_the_parts(rng: Random, appeal: Array, items: Array) -> Array:
    total = 30 + 2 * appeal.sum(axis=1) + rng.normal(0, 10, len(items))
    return total[:, None] * np.eye(items.shape[1])[-1]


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


def staffing(rng: Random, queue: Array, staff: Array, last: bool) -> tuple[Array, Array]:
    queue = (queue + (rng.poisson(2, len(queue)) - rng.poisson(1 + staff)) / 3).clip(0)
    return queue, -queue - 0.4 * staff


def restocking(rng: Random, shelf: Array, order: Array, last: bool) -> tuple[Array, Array]:
    shelf = shelf + order
    sold = np.minimum(shelf, rng.exponential(1, len(shelf)))
    return 0.8 * (shelf - sold), 3 * sold - order


def sign_up(rng: Random, stage: Array, prompt: Array, last: bool) -> tuple[Array, Array]:
    goes_on = toss(rng, np.where(prompt == (stage > 2), 0.9, 0.45))
    return np.where(goes_on, stage + 1, np.nan), goes_on * last


def renewals(rng: Random, habit: Array, discount: Array, last: bool) -> tuple[Array, Array]:
    stays = toss(rng, expit(0.5 + habit + 0.5 * discount))
    return np.where(stays, habit + 0.15 - 0.1 * discount, np.nan), 12.0 - 2 * discount


def investing(rng: Random, wealth: Array, risk: Array, last: bool) -> tuple[Array, Array]:
    wealth = wealth * rng.lognormal(0.04 * risk, 0.03 + 0.12 * risk)
    return wealth, wealth * last


def fishing(rng: Random, stock: Array, effort: Array, last: bool) -> tuple[Array, Array]:
    catch = stock * 0.15 * effort * rng.uniform(0.5, 1.5, len(stock))
    return stock - catch + 0.25 * stock * (1 - stock), catch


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
    "may stop at a click": Slates(may_stop_at_a_click, 10, 5, 1000, UNIFORM, Ranker(1.2, 0.3)),
    "seldom clicks": Slates(seldom_clicks, 20, 3, 8000, MILD, Ranker(2, 0.3)),
    "rates each alone": Slates(rates_each_alone, 7, 3, 1500, Ranker(4, 1, 0.5), Ranker(30, 0.3)),
    "anchors on a price": Slates(anchors_on_the_first_price, 10, 4, 4000, MILD, Ranker(1, -1)),
    "leaves after two skips": Slates(leaves_after_two_skips, 16, 7, 600, MILD, Ranker(1, 0, 0, 1)),
    "reads from the bottom": Slates(reads_from_the_bottom, 6, 3, 2500, Ranker(-0.3), Ranker(1, 0)),
    "warms up": Slates(warms_up, 24, 12, 800, Ranker(1, 0.6), Ranker(1.2, 0.4)),
    "buys pairs": Slates(buys_pairs, 8, 4, 3000, UNIFORM, Ranker(0.8, 0.5, 0, 2)),
    "judges by the worst": Slates(judges_by_the_worst, 5, 3, 2000, UNIFORM, Ranker(2, 0.5), True),
    "sums the parts": Slates(sums_the_parts, 4, 6, 1500, MILD, Ranker(5, 0, 0.4), True),
    "staffing": Episodes(staffing, 15, 800, Rule(1, 0, 0.5), Rule(0.5, 1, 1)),
    "restocking": Episodes(restocking, 7, 400, Rule(1.5, -0.5, 0.7), Rule(1.2, -1, 2)),
    "sign-up": Episodes(sign_up, 4, 5000, Rule(1, 0, 0), Rule(-0.8, 0.5, 3)),
    "renewals": Episodes(renewals, 24, 1200, Rule(0, 0, 0.6), Rule(3, -1.5, 0.8)),
    "investing": Episodes(investing, 9, 2000, Rule(1, 0, 0.3), Rule(2, 0, 0.7)),
    "fishing": Episodes(fishing, 50, 250, Rule(1.5, 0, 0.5), Rule(0, 1.6, 0.7)),
}
