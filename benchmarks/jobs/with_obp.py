"""The reference job in Open Bandit Pipeline: python with_obp.py LOG MODEL [PREDICTIONS]."""

import json
import sys

import numpy as np
from _plain import estimator, policies, read
from obp import ope

path, name, *shared = sys.argv[1:]
log, context, cut = read(path)
columns = {"action": "item_id", "reward": "click", "pscore": "propensity_score"}
feedback = {key: log[column].to_numpy() for key, column in columns.items()}
feedback |= {"position": log["position"].to_numpy() - 1, "context": context}
train = {key: values[:cut] for key, values in feedback.items()}
test = {key: values[cut:] for key, values in feedback.items()}
del log

model = ope.RegressionModel(estimator(name), int(feedback["action"].max()) + 1, len_list=3)
model.fit(**train)
q = model.predict(test["context"])  # rows x actions x positions
if shared:
    np.save(shared[0], q[np.arange(len(q)), :, test["position"]])

estimators = [
    ope.InverseProbabilityWeighting(estimator_name="ips"),
    ope.SelfNormalizedInverseProbabilityWeighting(estimator_name="snips"),
    ope.DirectMethod(estimator_name="dm"),
    ope.DoublyRobust(estimator_name="dr"),
]
evaluation, found = ope.OffPolicyEvaluation(test, estimators), {}
for policy, table in policies(q):
    inputs = {"action_dist": table, "estimated_rewards_by_reg_model": q}
    evaluation.estimate_intervals(**inputs, n_bootstrap_samples=200, random_state=0)
    found |= {f"{policy} {k}": v for k, v in evaluation.estimate_policy_values(**inputs).items()}
print(json.dumps(found))
