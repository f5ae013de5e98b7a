"""A simulated shop whose logs are like production's, and whose true lifts are known exactly."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.policies import softmax
from ope.errors import InputError, check_between, check_choice
from ope.simulate.contexts import draw_actions

TASTES, WEEKS = 60, 4
MOST_ACTIVE = 1000  # no customer comes more than this many times as often as the rarest
WEEK = 7 * 24 * 3600 * 10**6  # in microseconds
START = np.datetime64("2026-01-05T00:00", "us")


class Shop:
    """Customers of very unequal activity, each with their own taste among the shop's items.

    Today's policy is a softmax with some exploration. It is retrained every week, and each week a
    few items are out of stock. A click brings an order of log-normal value, which may be returned.
    The candidate is made so that its true lifts are exactly those asked for.

    Args:
        lift: The candidate's change in clicks, and so in revenue, as a share of today's.
        returns: Its change in returns. By default they follow the clicks.
        items: The size of the catalogue.
        rate: The click rate of an average item.
        exploration: The share of today's traffic that is spread evenly.
        tail: The Pareto exponent of the customers' activity. Nearer to 1 is more unequal.
        visits: The mean number of rows for each customer.
        spread: The standard deviation of an order's logarithm. Orders average about 45.
        cap: The largest possible order.

    >>> import ope
    >>> shop = ope.Shop(lift=0.1)
    >>> round(shop.lift("click") / shop.value("click"), 9), shop.rows(1000).height
    (0.1, 1000)
    """

    def __init__(
        self,
        *,
        lift: float = 0.1,
        returns: float | None = None,
        items: int = 12,
        rate: float = 0.07,
        exploration: float = 0.1,
        tail: float = 1.5,
        visits: float = 5,
        spread: float = 0.8,
        cap: float = 2000,
        seed: int = 0,
    ) -> None:
        check_between("items", items, 3, np.inf)
        check_between("rate", rate, 0, 1, ends=False)
        check_between("exploration", exploration, 0, 1)
        check_between("tail", tail, 1, np.inf, ends=False)
        rng = np.random.default_rng(seed)
        self.tail, self.visits, self.spread, self.cap = tail, visits, spread, cap
        self._log_order = np.log(45) - spread**2 / 2
        # A table has a row for each week and taste, and a column for each item.
        appeal = 0.3 * rng.normal(size=items) + 0.5 * rng.normal(size=(TASTES, items))
        appeal = np.tile(appeal, (WEEKS, 1))
        base = np.log(rate / (1 - rate)) + 0.4 * np.tile(rng.normal(size=(TASTES, 1)), (WEEKS, 1))
        self.click_rates: Array = 1 / (1 + np.exp(-base - appeal))
        in_stock = rng.random((WEEKS, items)).argsort().repeat(TASTES, axis=0) >= items // 6

        def ranker(scores: Array) -> Array:
            chances = softmax(np.where(in_stock, scores, -np.inf))
            even = in_stock / in_stock.sum(axis=1, keepdims=True)
            return np.asarray((1 - exploration) * chances + exploration * even)

        learned = 0.5 * appeal + 0.7 * rng.normal(size=appeal.shape)
        relearned = 0.5 * learned + 0.7 * rng.normal(size=appeal.shape)
        self.today = ranker(learned)
        worse, better = ranker(relearned - 1.5 * appeal), ranker(relearned + 3 * appeal)
        clicks = [_mean(policy, self.click_rates) for policy in (worse, self.today, better)]
        part = ((1 + lift) * clicks[1] - clicks[0]) / (clicks[2] - clicks[0])
        self.candidate = part * better + (1 - part) * worse

        # Orders of the items that the candidate pushes are returned more often, or less.
        pushed = np.sign(self.candidate - self.today)
        excess = self.candidate - (1 + (lift if returns is None else returns)) * self.today
        tilt = -_mean(excess, self.click_rates) / _mean(excess, self.click_rates * pushed)
        self.return_rates: Array = 0.2 * (1 + tilt * pushed)
        if not (0 <= part <= 1 and abs(tilt) <= 1):
            raise InputError("This shop has no candidate with such a lift in clicks and returns.")

    def value(self, column: str) -> float:
        """The true mean of "click", "revenue" or "returned" under today's policy."""
        return _mean(self.today, self._expected(column))

    def lift(self, column: str) -> float:
        """The candidate's true mean less today's."""
        return _mean(self.candidate - self.today, self._expected(column))

    def rows(
        self,
        count: int,
        *,
        share: float = 0.0,
        by_user: bool = False,
        tables: bool = False,
        seed: Any = 0,
    ) -> pl.DataFrame:
        """Four weeks of requests, in order of time. `new_p` is the candidate's probability.

        The candidate gets this `share` of the requests. If that is `by_user`, the log is an A/B
        test, whose actions are "new" and "old". `tables` adds every item's probability under the
        logger (`p_0`, `p_1`, ...) and the candidate (`new_0`, ...).
        """
        check_between("count", count, 1, np.inf)
        check_between("share", share, 0, 1, ends=not by_user)
        rng = np.random.default_rng(seed)
        users = max(1, round(count / self.visits))
        activity = np.minimum(1 + rng.pareto(self.tail, users), MOST_ACTIVE).cumsum()
        user = activity.searchsorted(activity[-1] * rng.random(count))
        time = np.sort(rng.integers(WEEKS * WEEK, size=count))
        cell = time // WEEK * TASTES + rng.integers(TASTES, size=users)[user]
        new = rng.random(users)[user] < share if by_user else rng.random(count) < share

        policies = np.vstack([self.today, self.candidate])
        item: Any = draw_actions(policies, cell + new * len(self.today), rng)
        click = rng.random(count) < self.click_rates[cell, item]
        returned = click & (rng.random(count) < self.return_rates[cell, item])
        order = np.minimum(rng.lognormal(self._log_order, self.spread, count), self.cap)

        logger = (1 - share) * self.today + share * self.candidate
        action, propensity, new_p = item, logger[cell, item], self.candidate[cell, item]
        if by_user:
            action = pl.Series(["old", "new"], dtype=pl.Categorical)[new.astype(np.intp)]
            propensity, new_p = np.where(new, share, 1 - share), 1.0 * new
        columns = {"action": action, "propensity": propensity, "new_p": new_p}
        if tables and not by_user:
            for prefix, table in {"p": logger, "new": self.candidate}.items():
                columns |= {f"{prefix}_{a}": chances[cell] for a, chances in enumerate(table.T)}
        outcomes = {"click": 1 * click, "revenue": click * order, "returned": 1 * returned}
        when = START + time.astype("timedelta64[us]")
        return pl.DataFrame({"user_id": user, "timestamp": when, **columns, **outcomes})

    def _expected(self, column: str) -> Array:
        check_choice("column", column, ["click", "revenue", "returned"])
        z, normal = (np.log(self.cap) - self._log_order) / self.spread, NormalDist()
        order = 45 * normal.cdf(z - self.spread) + self.cap * normal.cdf(-z)
        per_click = {"click": 1.0, "revenue": order, "returned": self.return_rates}
        return np.asarray(self.click_rates * per_click[column])


def _mean(policy: Array, rates: Array) -> float:
    return float(np.vecdot(policy, rates).mean())
