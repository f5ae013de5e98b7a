"""Open Bandit Pipeline's feedback: a dict of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ope.errors import InputError

KEYS = {"n_rounds", "n_actions", "pscore", "pscore_avg", "pscore_cascade"}
LOGGERS = {"pscore": "pi_b", "pscore_avg": "pi_b_avg"}  # the policy behind each propensity


def is_feedback(source: Any) -> bool:
    """Whether this dict has Open Bandit Pipeline's keys."""
    return isinstance(source, Mapping) and bool(KEYS & set(source))


def from_feedback(
    feedback: Mapping[str, Any], propensity: Any = "propensity"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The feedback as a dict of columns, and the options of `read_log` that it implies.

    `propensity` is the one that the user asked for, which decides whose logger is implied.
    """
    feedback = {key: value for key, value in feedback.items() if value is not None}
    columns = {key: np.asarray(value) for key, value in feedback.items() if np.ndim(value) == 1}
    context = _columns(feedback, "context")
    implied: dict[str, Any] = {"context": list(context)}
    if "slate_id" in columns:
        slates = np.unique(columns["slate_id"], return_inverse=True)[1]
        context = {name: c if len(c) == len(slates) else c[slates] for name, c in context.items()}
        columns["pscore"] = _slot_propensities(columns, slates)
        implied["episode"] = "slate_id"
    if "stratum_idx" in columns:
        implied["domain"] = "stratum_idx"
    key = next((k for k in LOGGERS if k in columns and propensity in (k, "propensity")), "")
    if key:
        columns["propensity"] = columns.pop(key)
    implied["propensity"] = "propensity" if key else propensity

    if count := feedback.get("n_actions", feedback.get("n_unique_action")):
        implied["actions"] = range(count)
        if features := _columns(feedback, "action_context"):
            implied["items"] = {"action": implied["actions"], **features}
    elif (action := columns.get("action")) is not None and action.dtype.kind == "f":
        implied["continuous"] = bool((action % 1).any())
    logger = np.asarray(feedback.get(LOGGERS.get(key, "")))
    if logger.ndim == 3:  # rows x actions x positions
        slots = columns.get("position", 0) if logger.shape[2] > 1 else 0
        implied["logger"] = logger[np.arange(len(columns["action"])), :, slots]
    return columns | context, implied


def _slot_propensities(columns: dict[str, Any], slates: Any) -> Any:
    """Each slot's probability given those above it. `pscore` is the whole slate's."""
    if not {"pscore_cascade", "position"} <= set(columns):
        raise InputError("A dict of slates needs 'position' and 'pscore_cascade'.")
    order = np.lexsort((columns["position"], slates))
    so_far = columns["pscore_cascade"][order]
    above = np.where(np.diff(slates[order], prepend=-1) == 0, np.roll(so_far, 1), 1)
    return (so_far / above)[np.argsort(order)]


def _columns(feedback: Mapping[str, Any], key: str) -> dict[str, Any]:
    if key not in feedback:
        return {}
    matrix = np.asarray(feedback[key])
    return {f"{key}_{j}": column for j, column in enumerate(matrix.reshape(len(matrix), -1).T)}
