"""The reference job as a plain script: python with_sklearn.py LOG MODEL [PREDICTIONS]."""

import json
import sys

import numpy as np
from _plain import estimator, policies, read

path, name, *shared = sys.argv[1:]
log, context, cut = read(path)
action, reward, propensity = (log[c].to_numpy() for c in ("item_id", "click", "propensity_score"))
items = np.eye(action.max() + 1)
design = np.hstack([context, np.eye(3)[log["position"] - 1], items[action]])
del log, context

model = estimator(name).fit(design[:cut], reward[:cut])
design, action, reward, propensity = (a[cut:] for a in (design, action, reward, propensity))
q = np.empty((len(design), len(items)))
for k, item in enumerate(items):
    design[:, -len(items) :] = item
    q[:, k] = model.predict_proba(design)[:, 1]
if shared:
    np.save(shared[0], q)


def estimates(means: np.ndarray) -> dict[str, np.ndarray]:
    """The four estimates, from the means of their per-row scores."""
    ips, weight, dm, dr = means
    return {"ips": ips, "snips": ips / weight, "dm": dm, "dr": dr}


taken, rng, found = (np.arange(len(q)), action), np.random.default_rng(0), {}
for policy, table in policies(q):
    w, direct = table[taken] / propensity, (table * q).sum(axis=1)
    scores = np.column_stack([w * reward, w, direct, direct + w * (reward - q[taken])])
    draws = [scores[rng.integers(len(w), size=len(w))].mean(axis=0) for _ in range(200)]
    np.quantile(list(estimates(np.transpose(draws)).values()), [0.025, 0.975], axis=1)
    found |= {f"{policy} {k}": v for k, v in estimates(scores.mean(axis=0)).items()}
print(json.dumps(found))
