"""The reference job in `ope`: python with_ope.py LOG MODEL [PREDICTIONS]."""

import json
import sys

import numpy as np

import ope
from ope.models.reward import as_model

path, model, *shared = sys.argv[1:]
columns = {"action": "item_id", "reward": "click", "propensity": "propensity_score"}
log = ope.read_log(path, **columns, context="x*") if "dense" in path else ope.read_log(path)
if model == "boosted":
    from sklearn.ensemble import HistGradientBoostingClassifier

    estimator = HistGradientBoostingClassifier(max_iter=30, early_stopping=False)
else:
    estimator = None
made = ope.paper.pipeline(log, reward_model=estimator)
policies, predictions = made.policies, made.model
if shared:  # start from the peer's predictions, to check that the estimates agree
    predictions = as_model(made.test, np.load(shared[0]))
    policies |= {
        "greedy": ope.Greedy(predictions),
        "epsilon_greedy": ope.Greedy(predictions, epsilon=0.1),
        "softmax": ope.Softmax(predictions, temperature=0.05),
    }
options = {"estimators": ["ips", "snips", "dm", "dr"], "interval": "bootstrap"}
table = ope.evaluate(made.test, policies, reward_model=predictions, **options)
print(json.dumps({f"{row.policy} {row.estimator}": row.value for row in table.itertuples()}))
