"""Policies for a released `ope` to pickle, with what they served. `test_released.py` loads them.

Run this with that release on the path: `python released.py FILE [NAME ...]`. The release at
6ee6bdd made `released.pickle` in this way under Polars 1.44.2, with the names in `STORED`.
"""

import copyreg
import importlib.util
import pickle
import sys
from pathlib import Path
from types import MappingProxyType
from unittest.mock import Mock

import numpy as np
import pandas as pd

ITEMS = np.array(["coat", "hat", "sock"])
CONTEXT = ["basket", "device"]
STORED = ["fixed", "list of scores", "pattern of scores", "across", "across with ids", "linear"]


def tidy(rows, seed, *, clicks=True):
    """A row for each decision. `RandomState` gives the same draws under every NumPy."""
    rng = np.random.RandomState(seed)
    basket, device, item = (
        rng.normal(size=rows),
        rng.randint(3, size=rows),
        rng.randint(3, size=rows),
    )
    mean = 0.2 + 0.3 * (item == device) + 0.3 * (item == 0) * (basket > 0)
    reward = 1.0 * (rng.rand(rows) < mean) if clicks else 3 * mean + rng.exponential(size=rows)
    columns = {"basket": basket.round(1), "device": np.array(["desk", "phone", "tv"])[device]}
    columns |= {"order": [f"{seed}-{k}" for k in range(rows)], "action": ITEMS[item]}
    scores = {f"score_{name}": rng.rand(rows) for name in ITEMS}
    return pd.DataFrame(columns | scores | {"reward": reward, "propensity": 1 / 3})


def listed(rows, seed):
    """Each request offers three items of a large catalogue, and lists their prices and scores."""
    rng = np.random.RandomState(seed)
    offered = np.array([rng.choice(90, 3, replace=False) for _ in range(rows)])
    price, basket = rng.rand(rows, 3), rng.normal(size=rows).round(1)
    columns = {"item": offered.tolist(), "price": price.tolist(), "basket": basket}
    columns |= {"score": rng.rand(rows, 3).tolist(), "action": offered[:, 0], "propensity": 1 / 3}
    return pd.DataFrame(columns | {"reward": 1.0 * (rng.rand(rows) < price[:, 0])})


def long(rows, seed):
    """The same requests, with a row for each offer."""
    offers = listed(rows, seed).reset_index(names="request").explode(["item", "price", "score"])
    offers = offers.astype({"item": int, "price": float, "score": float})
    return offers.assign(shown=offers["item"] == offers.pop("action")).reset_index(drop=True)


def read(form, seed, rows=600):
    """A log of one of the forms that the policies are fitted on."""
    import ope

    offers = {"context": ["basket", "price"]}
    if form == "list":
        return ope.read_log(listed(rows, seed), available="item", **offers)
    if form == "long":
        return ope.read_log(
            long(rows, seed), request="request", chosen="shown", action="item", **offers
        )
    frame, options = tidy(rows, seed, clicks=form != "revenue"), {}
    if form == "items":
        options["items"] = pd.DataFrame({"action": ITEMS, "cost": [9, 4, 1], "warm": [*"yyn"]})
    if form in ("ids", "requests"):  # nothing else tells the rows apart
        frame = frame.drop(columns=frame.filter(like="score"))
    if form == "users":
        frame["user_id"] = np.arange(rows) % 150
    if form == "requests":
        options["request"] = "order"
    elif form != "ids":
        frame = frame.drop(columns="order")
    scores = ["score_*"] if form == "affinities" else []
    return ope.read_log(frame, context=CONTEXT + scores, **options)


def requests(form):
    """New contexts, without what the logger went on to do."""
    frame = listed(12, 99) if form in ("list", "long") else tidy(12, 99)
    return frame.drop(columns=["action", "reward", "propensity"])


def served(policy, form):
    """Everything that a policy answers, in Python's own types."""
    offers = {"available": "item"} if form in ("list", "long") else {}
    on_log = policy.predict(read(form, 98, rows=40))
    if form == "users":  # a logger's folds follow the users, which only a log has
        return {"log": on_log.to_dict("list")}
    answers = {
        "predict": policy.predict(requests(form), **offers),
        "draw": policy.draw(requests(form), rng=0, **offers),
        "one request": policy.draw(requests(form).iloc[0].to_dict(), rng=1, **offers),
        "log": on_log,
    }
    return {name: table.to_dict("list") for name, table in answers.items()}


def _pipeline(last):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encode = make_column_transformer((encoder, ["device", "action"]), remainder="passthrough")
    return make_pipeline(encode, last)


def _softmax(estimator):
    def make(ope, log):
        model = ope.fit_reward_model(log, estimator() if callable(estimator) else estimator)
        return ope.Softmax(model, temperature=0.2)

    return make


def _logistic_pipeline():
    from sklearn.linear_model import LogisticRegression

    return _pipeline(LogisticRegression())


def _tree():
    from sklearn.tree import DecisionTreeRegressor

    return DecisionTreeRegressor(max_depth=3, random_state=0)


def _greedy(ope, log):
    return ope.Greedy(ope.fit_reward_model(log), epsilon=0.1)


def _mixture(ope, log):
    inner = ope.Mixture(ope.Fixed({"hat": 0.25, "sock": 0.75}), _greedy(ope, log), alpha=0.6)
    return ope.Mixture(ope.Uniform(), inner, alpha=0.7)


def _across(form, rows=600, **options):
    def make(ope, log):
        logs = {"here": log, "there": read(form, 1, rows)}
        return ope.learn_across(logs, target="here", **options)

    return make


def _across_with_trees(ope, log):
    """Trees are blended in only where they beat the smooth model, as they do on a step."""
    logs = {}
    for seed, name in enumerate(["here", "there"]):
        frame = tidy(3000, seed).drop(columns="order")
        step = (frame["basket"] // 0.5 % 2 == 0) & (frame["action"] == "hat")
        logs[name] = ope.read_log(frame.assign(reward=1.0 * step), context=CONTEXT)
    policy = ope.learn_across(logs, target="here")
    assert len(policy.scorers) == 3
    return policy


# Each policy's name, the form of its log, and how it is made from that log.
POLICIES = {
    "fixed": ("tidy", lambda ope, log: ope.Fixed({"hat": 0.25, "sock": 0.75})),
    "list of scores": ("list", lambda ope, log: ope.Softmax("score", temperature=0.5)),
    "long scores": ("long", lambda ope, log: ope.Greedy("score", lower_is_better=True)),
    "pattern of scores": ("tidy", lambda ope, log: ope.Greedy("score_*", epsilon=0.3)),
    "greedy": ("tidy", _greedy),
    "greedy with ids": ("ids", _greedy),
    "greedy with requests": ("requests", _greedy),
    "mixture": ("tidy", _mixture),
    **{name: ("tidy", _softmax(name)) for name in ("linear", "logistic", "boosted", "constant")},
    **{
        f"{name} on {form}": (form, _softmax(name))
        for name in ("linear", "boosted")
        for form in ("revenue", "items", "list", "long")
    },
    "linear on affinities": ("affinities", _softmax("linear")),
    "own estimator": ("tidy", _softmax(_tree)),
    "own linear pipeline": ("tidy", _softmax(_logistic_pipeline)),
    "own tree pipeline": ("revenue", _softmax(lambda: _pipeline(_tree()))),
    "across": ("tidy", _across("tidy")),
    "across with ids": ("ids", _across("ids")),
    "across on revenue": ("revenue", _across("revenue")),
    "across with a model": ("tidy", _across("tidy", reward_model="linear")),
    "across with trees": ("tidy", _across_with_trees),
    "ipw learner": ("tidy", lambda ope, log: ope.paper.IPWLearner(log)),
    "logger": ("tidy", lambda ope, log: ope.propensities.fit_logger(log)),
    "logger by user": ("users", lambda ope, log: ope.propensities.fit_logger(log)),
    "logger on all rows": ("tidy", lambda ope, log: ope.propensities.fit_logger(log, folds=1)),
}


def main(path, *names):
    """Write each policy's pickle and its answers."""
    for module in ("filetype", "tqdm"):  # the release imports these, but needs them only for files
        if not importlib.util.find_spec(module):
            sys.modules[module] = Mock()
    import sklearn

    import ope

    # The release could save a policy on a column of scores only through cloudpickle, like this.
    copyreg.pickle(MappingProxyType, lambda proxy: (dict, (dict(proxy),)))
    made = {}
    for name in names or POLICIES:
        form, make = POLICIES[name]
        policy = make(ope, read(form, 0))
        made[name] = pickle.dumps(policy), served(policy, form)
    Path(path).write_bytes(pickle.dumps({"scikit-learn": sklearn.__version__, "policies": made}))


if __name__ == "__main__":
    main(*sys.argv[1:])
