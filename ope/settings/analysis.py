"""From named settings to a log, its policies and the answers. Commands and reports share this."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

import ope
from ope.data.log import Log
from ope.data.roles import EPISODE, POSITION, TIME
from ope.errors import InputError, check_choice
from ope.policies.builtin import Policy
from ope.policies.candidates import as_policy
from ope.policies.loggers import known_logger
from ope.policies.patterns import matching

if TYPE_CHECKING:
    import pandas as pd

CANDIDATES = {"candidate": str, "chooses": ope.Chooses, "probability": ope.Probability}
OWN = ("log", "campaign", "data_dir", "scheduler", "segment", "estimator", *CANDIDATES)
MOST_SEGMENTS, FEWEST_SEGMENT_ROWS = 30, 20  # a tiny segment would give away single rows


def keywords(function: Callable[..., Any]) -> list[str]:
    """The names of a function's options."""
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


class Analysis:
    """One analysis. Each setting goes to the library function that has an option of its name.

    >>> Analysis(campaign="men").certificate.certified
    False
    """

    def __init__(self, **settings: Any) -> None:
        users: list[Any] = [ope.read_log, ope.paper.pipeline, ope.evaluate, ope.certify]
        if "target" in settings:
            users.append(ope.evaluate_across)
        known = sorted({*OWN, *(name for function in users for name in keywords(function))})
        for name in settings:
            check_choice("parameter", name, known)
        self.settings = settings
        self.campaign: str | None = settings.get("campaign")
        self.given = [(kind, name) for kind in CANDIDATES for name in _many(settings.get(kind))]
        if ("log" in settings) == ("campaign" in settings):
            raise InputError("Give either a log file or campaign=, one of all, men and women.")
        if "data_dir" in settings and not self.campaign:
            raise InputError("data_dir= says where a campaign is, so it needs campaign=.")
        learning = set(keywords(ope.paper.pipeline)) - {"reward_model", "seed"}
        if self.given and (idle := sorted(learning & set(settings))):
            raise InputError(f"{idle[0]}= shapes the policies learned when no candidate is given.")

    def options(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The settings that a function takes."""
        options = {k: self.settings[k] for k in keywords(function) if k in self.settings}
        if loggers := _many(options.get("loggers")):
            options["loggers"] = _by_domain(loggers)
        return options | {k: False for k in ("time", "position", "user") if options.get(k) == ""}

    @cached_property
    def whole_log(self) -> Log:
        """Every row, read once."""
        settings, options = self.settings, self.options(ope.read_log)
        logger = None if self.campaign else options.pop("logger", None)
        if self.campaign:
            log = ope.load_obd(self.campaign, data_dir=settings.get("data_dir"), **options)
        else:
            log = ope.read_log(settings["log"], **options)
        # A wide context pattern may also have caught the policies' own columns.
        named = [name for _, name in self.given] + _many(settings.get("baseline")) + _many(logger)
        taken = {column for name in named for column in matching(log, name).values()}
        log = log.with_schema(context=tuple(c for c in log.context if c not in taken))
        if logger:
            log = replace(log, logger=as_policy(log, logger, "The logger"))
        return log.distribute(settings["scheduler"]) if "scheduler" in settings else log

    @cached_property
    def pipeline(self) -> ope.paper.Pipeline | None:
        """The paper's split, model and policies, when no candidate was given."""
        if self.given:
            return None
        obd = "user_feature_0" in self.whole_log.context
        usual: dict[str, Any] = {"rescale": not obd, "ipw_learner": bool(self.campaign)}
        return ope.paper.pipeline(self.whole_log, **usual | self.options(ope.paper.pipeline))

    @property
    def how_learned(self) -> list[str]:
        """Where the policies came from, when no candidate was given."""
        if self.pipeline is None:
            return []
        whole, count = self.whole_log, len(self.pipeline.train)
        rows = f"the {'earliest' if TIME in whole.columns else 'first'} {count:,} rows"
        if whole.sorted_by:
            rows = f"{count:,} random rows, as the log is sorted by an outcome,"
        lines = [
            f"No candidate was given, so policies were learned from {rows} and judged on the "
            f"other {len(self.log):,}."
        ]
        linear = self.settings.get("reward_model", "linear") in ("linear", "logistic")
        if not set(whole.context) - {POSITION}:
            lines.append("They treat everyone alike, unless columns are named in context=.")
        elif linear and not self.settings.get("interactions"):
            lines.append(
                "As in the paper, the reward model prefers the same action in every context; "
                "interactions=True lets it differ."
            )
        return lines

    @property
    def log(self) -> Log:
        """The rows that judge the policies."""
        return self.pipeline.test if self.pipeline else self.whole_log

    @cached_property
    def candidates(self) -> dict[str, Any]:
        """The candidates by name."""
        given = {name: CANDIDATES[kind](name) for kind, name in self.given}
        return self.pipeline.policies if self.pipeline else given

    @cached_property
    def best(self) -> Policy:
        """The candidate that the certificate is about."""
        return as_policy(self.log, self.candidates[self.certificate.candidate])

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The table of `ope.evaluate`."""
        options = self._with_model(ope.evaluate)
        if names := [n for text in _many(self.settings.get("estimator")) for n in text.split(",")]:
            options["estimators"] = names
        if options.get("interval") == "none":
            options["interval"] = None
        return ope.evaluate(self.log, self.candidates, **options)

    @cached_property
    def across(self) -> Any:
        """The result of `ope.evaluate_across`."""
        if len(self.given) != 1:
            raise InputError("Give one candidate, with candidate=.")
        options = self.options(ope.evaluate_across)
        if options.get("cluster", "auto") not in ("auto", "mean_reward", "all", "target"):
            options["cluster"] = [name.strip() for name in options["cluster"].split(",")]
        return ope.evaluate_across(self.log, *self.candidates.values(), **options)

    @cached_property
    def certificate(self) -> ope.Certificate:
        """The best candidate's certificate, corrected for the choice among them."""
        policies, fixed = dict(self.candidates), self.log.fixed_logger
        uniform = fixed is not None and np.ptp(fixed) < 1e-6
        if self.pipeline and uniform and "baseline" not in self.settings:
            del policies["uniform"]  # it is the logger, and can't beat itself
        return ope.certify(self.log, policies, **self._certifying)

    @cached_property
    def segments(self) -> dict[str, ope.Certificate | None]:
        """The best candidate in each segment; None where there are too few rows to show."""
        name, best = self.settings["segment"], self.certificate
        column = self.log.column(name)
        self.log.schema.check_known_beforehand([column], "segment=")
        if (count := self.count(column)) > MOST_SEGMENTS:
            raise InputError(
                f"Column {name!r} has {count:,} values; segment= takes at most {MOST_SEGMENTS}."
            )
        if EPISODE in self.log.columns and self.count(EPISODE, column) > self.count(EPISODE):
            raise InputError(f"Column {name!r} changes within an episode, so it is no segment.")
        logs = self.log.groups(name)
        policy = {best.candidate: self.best if self.log.labels else self.candidates[best.candidate]}
        options: dict[str, Any] = self._certifying | {"tried": best.tried * len(logs)}
        return {
            value: ope.certify(log, policy, **options) if len(log) >= FEWEST_SEGMENT_ROWS else None
            for value, log in logs.items()
        }

    def count(self, *columns: str) -> int:
        """How many different values these columns take together."""
        return self.log.query(lambda rows: rows.select(*set(columns)).unique()).n_unique()

    @cached_property
    def _certifying(self) -> dict[str, Any]:
        options = self._with_model(ope.certify)
        if self.pipeline and known_logger(self.log) is None and "baseline" not in options:
            del options["reward_model"]  # the bound can't use it, and nobody asked for that
        if options.get("looks") == 0:
            options["looks"] = None
        return options

    def _with_model(self, function: Callable[..., Any]) -> dict[str, Any]:
        fitted = {"reward_model": self.pipeline.model} if self.pipeline else {}
        return self.options(function) | fitted


def _by_domain(loggers: list[str]) -> str | dict[str, str]:
    """DOMAIN=COLUMN for each logger, or one word or pattern for them all."""
    if all("=" in text for text in loggers):
        return dict(text.split("=", 1) for text in loggers)
    if len(loggers) > 1:
        raise InputError("Give each of loggers= in the form DOMAIN=COLUMN.")
    return loggers[0]


def _many(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str) else list(value)
