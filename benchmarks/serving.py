"""How long `draw` takes over one request, for a policy that was saved and loaded again.

Usage: python benchmarks/serving.py. Each time is that of one call, from a dict to the drawn action
and its propensity. Every call has a different request, and runs in one thread.
"""

import pickle
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from _timing import save
from threadpoolctl import threadpool_limits

import ope

ROWS, REQUESTS = 20_000, 500


def shop(actions: int, offers: int = 0) -> tuple[ope.Log, list[dict[str, Any]]]:
    """Six numbers and two categories. Tastes are curved, which keeps many trees growing."""
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(ROWS, 6)), rng.integers(actions, size=ROWS)
    contexts = pd.DataFrame(x).add_prefix("x")
    contexts["device"] = rng.choice(["phone", "desk", "tablet"], ROWS)
    contexts["country"] = rng.choice(list("abcdefghijkl"), ROWS)
    columns, roles = list(contexts), {}
    if offers:
        contexts["stock"] = ((action[:, None] + 7 * np.arange(offers)) % actions).tolist()
        roles = {"available": "stock", "actions": range(actions)}
    taste = np.vecdot(x, rng.normal(0, 0.5, (actions, 6))[action])
    reward = rng.random(ROWS) < 0.3 + 0.25 * np.cos(taste)
    rows = contexts.assign(action=action, reward=reward, propensity=1 / (offers or actions))
    return ope.read_log(rows, context=columns, **roles), contexts[:REQUESTS].to_dict("records")


def cases() -> Iterator[tuple[str, ope.Log, list[dict[str, Any]]]]:
    yield "8 columns, 20 actions", *shop(20)
    log = ope.load_obd("all")
    columns = [log.schema.name(column) for column in log.context]
    requests = log.to_pandas()[columns][:REQUESTS].to_dict("records")
    yield f"Open Bandit: {len(columns)} columns, {len(log.labels)} actions", log, requests
    yield "8 columns, 20 offers of 100,000 items", *shop(100_000, offers=20)


def milliseconds(policy: ope.Policy, requests: list[dict[str, Any]]) -> dict[str, float]:
    rng, times = np.random.default_rng(0), []
    for request in requests:
        start = time.perf_counter()
        policy.draw(request, rng=rng)
        times.append(1000 * (time.perf_counter() - start))
    median, slow = np.quantile(times, [0.5, 0.95]).round(1)
    return {"Median (ms)": median, "95th percentile (ms)": slow}


if __name__ == "__main__":
    results = []
    for case, log, requests in cases():
        for model in ("linear", "boosted"):
            saved = pickle.dumps(ope.Greedy(ope.fit_reward_model(log, model), epsilon=0.1))
            with threadpool_limits(1):
                found = milliseconds(pickle.loads(saved), requests)
            results.append({"Request": case, "Model": model} | found)
    save("serving", results)
