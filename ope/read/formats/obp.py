"""Open Bandit Pipeline's feedback: a dict of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def is_feedback(source: Any) -> bool:
    """Whether this dict has Open Bandit Pipeline's keys."""
    return isinstance(source, Mapping) and bool({"n_rounds", "n_actions", "pscore"} & set(source))


def from_feedback(feedback: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The feedback as a dict of columns, and the options of `read_log` that it implies."""
    flat = {k: v for k, v in feedback.items() if np.ndim(v) == 1}
    context = _columns(feedback, "context")
    columns = {"propensity" if k == "pscore" else k: v for k, v in flat.items()} | context
    implied: dict[str, Any] = {"context": list(context)}
    if "n_actions" in feedback:
        implied["actions"] = range(feedback["n_actions"])
        if features := _columns(feedback, "action_context"):
            implied["items"] = {"action": implied["actions"], **features}
    if (logger := np.asarray(feedback.get("pi_b"))).ndim == 3:  # rows x actions x positions
        slots = flat.get("position", 0) if logger.shape[2] > 1 else 0
        implied["logger"] = logger[np.arange(len(columns["action"])), :, slots]
    return columns, implied


def _columns(feedback: Mapping[str, Any], key: str) -> dict[str, Any]:
    if feedback.get(key) is None:
        return {}
    matrix = np.asarray(feedback[key])
    return {f"{key}_{j}": column for j, column in enumerate(matrix.reshape(len(matrix), -1).T)}
