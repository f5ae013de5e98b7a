"""What the peers' jobs share: reading with pandas, and the paper's policies as arrays."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression


def read(path: str) -> tuple[pd.DataFrame, np.ndarray, int]:
    """The log in time order, its context matrix, and the number of training rows."""
    log = pd.read_csv(path, index_col=0).sort_values("timestamp", kind="stable")
    context = pd.get_dummies(log.filter(regex=r"^user|^x\d"), dtype=float).to_numpy()
    return log, context, int(0.7 * len(log))


def estimator(name: str) -> BaseEstimator:
    """The reward model's scikit-learn estimator."""
    if name == "boosted":
        return HistGradientBoostingClassifier(max_iter=30, early_stopping=False)
    return LogisticRegression(max_iter=200)


def policies(q: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """One policy after another, from predictions whose second axis is the action."""
    actions = q.shape[1]
    yield "uniform", np.full_like(q, 1 / actions)
    greedy = np.zeros_like(q)
    np.put_along_axis(greedy, q.argmax(axis=1, keepdims=True), 1, axis=1)
    yield "greedy", greedy
    yield "epsilon_greedy", 0.9 * greedy + 0.1 / actions
    del greedy
    soft = np.exp(q / 0.05)
    soft /= soft.sum(axis=1, keepdims=True)
    yield "softmax", soft
