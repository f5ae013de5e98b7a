"""Off-policy evaluation: from a log and a candidate policy to "is it safe to ship?"."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `import ope` and `ope --help` stay quick.
_HOMES = {
    "errors": ["InputError"],
    "log": ["Log"],
    "read": ["read_log"],
    "obd": ["load_obd"],
    "simulate": ["Simulator"],
    "models": ["RewardModel", "fit_reward_model"],
    "policies": ["Policy", "Uniform", "Fixed", "Greedy", "Softmax", "Mixture"],
    "candidates": ["Chooses", "Probability"],
    "evaluation": ["evaluate", "bootstrap"],
    "certificate": ["Certificate"],
    "safety": ["certify"],
    "cope.evaluation": ["evaluate_across"],
    "cope.learning": ["learn_across"],
    "iterate": ["improve"],
}
_MODULES = ["paper", "obd", "report", "estimators"]
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"ope.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'ope' has no attribute {name!r}")
    return getattr(import_module(f"ope.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
