"""The lift's scores, by enumerating every context, action and reward with its exact chance."""

import numpy as np
import pytest

from ope.core.lift import PLAIN_FLOOR, guided_floor, guided_score, plain_score, unseen_cost
from ope.core.sums import Extent


def distribution(rng):
    table = rng.dirichlet(np.full(4, 0.4), 3) + 1e-3
    table[np.arange(3), rng.integers(4, size=3)] *= rng.integers(2)
    return table / table.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(40))
def test_each_score_keeps_its_floor_and_its_mean_never_overstates_the_lift(seed):
    rng = np.random.default_rng(seed)
    rates, guess = rng.random((2, 3, 4)).round(1)
    logger, new, old = (distribution(rng) for _ in range(3))
    old = old if seed % 2 else logger
    x, a, r = np.array([cell for cell in np.ndindex(3, 4, 2) if logger[cell[:2]]]).T
    chance = logger[x, a] * np.where(r, rates[x, a], 1 - rates[x, a]) / 3
    w, v = new[x, a] / logger[x, a], old[x, a] / logger[x, a]
    lift, gaps = (
        ((new - old) * rates).sum() / 3,
        [(p * (logger == 0)).sum() / 3 for p in (new, old)],
    )

    plain = plain_score(w, v, r)
    assert plain.min() >= PLAIN_FLOOR
    assert lift - sum(gaps) - 1e-12 <= chance @ plain <= lift + 1e-12

    guessed_lift = ((new - old) * guess).sum(axis=1)[x]
    guided = guided_score(w, v, r, guess[x, a], guessed_lift)
    floor = guided_floor(w.max(), v.max(), Extent.of(guess), Extent(0, 1))
    assert (guided - guessed_lift).min() >= floor - 1e-12
    charged = chance @ guided - unseen_cost(*gaps, Extent.of(guess))
    assert lift - 2 * sum(gaps) - 1e-12 <= charged <= lift + 1e-12
