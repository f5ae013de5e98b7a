"""What the settings name: a log, and the policies to judge on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import ope
from ope.data.log import Log
from ope.data.roles import POSITION, TIME
from ope.errors import InputError, Message, Option, check_choice
from ope.models.reward import needs_fitting
from ope.policies.candidates import as_policy
from ope.policies.patterns import matching
from ope.settings.guardrails import from_text
from ope.settings.keywords import keywords_for, many
from ope.settings.options import EVERY

KINDS = ("candidate", "chooses", "probability", "greedy", "softmax")  # ways to give a candidate
ONLY_LEARNED = ("train_share", "interactions", "ipw_learner")
SHAPES = {"epsilon": "greedy", "temperature": "softmax"}  # of a learned policy, or one from scores


class Study:
    """A log and its candidates. Each setting goes to the function with a keyword of its name.

    >>> list(Study(campaign="men").candidates)
    ['uniform', 'greedy', 'epsilon_greedy', 'softmax', 'ipw_learner']
    """

    def __init__(self, **settings: Any) -> None:
        for name in settings:
            check_choice("parameter", name, sorted([*EVERY, "log"]))
        self.settings = settings
        self.campaign: str | None = settings.get("campaign")
        self.given = [(kind, name) for kind in KINDS for name in many(settings.get(kind))]
        self._refuse_idle_settings()

    def keywords(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The settings that a function takes."""
        return keywords_for(function, self.settings)

    @cached_property
    def whole_log(self) -> Log:
        """Every row, read once."""
        settings, options = self.settings, self.keywords(ope.read_log)
        logger = None if self.campaign else options.pop("logger", None)
        if self.campaign:
            log = ope.load_obd(self.campaign, data_dir=settings.get("data_dir"), **options)
        else:
            log = ope.read_log(settings["log"], **options)
        # A wide context pattern may also have caught the policies' own columns.
        named = [name for _, name in self.given] + many(settings.get("baseline")) + many(logger)
        taken = {column for name in named for column in matching(log, name).values()}
        log = log.with_schema(context=tuple(c for c in log.context if c not in taken))
        guarded = [from_text(text)[0] for text in many(settings.get("guardrail"))]
        for column in [*sorted(taken), *guarded, *many(settings.get("segment"))]:
            log.column(column)  # asked for now, they are all read in one pass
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
        return ope.paper.pipeline(self.whole_log, **usual | self.keywords(ope.paper.pipeline))

    @property
    def log(self) -> Log:
        """The rows that judge the policies."""
        return self.pipeline.test if self.pipeline else self.whole_log

    @cached_property
    def candidates(self) -> dict[str, Any]:
        """The candidates by name."""
        if self.pipeline:
            return self.pipeline.policies
        return dict(self._candidate(kind, column) for kind, column in self.given)

    @property
    def notes(self) -> list[str]:
        """What happened to the rows as they were read, and where learned policies came from."""
        return [*self.whole_log.notes, *self._how_learned()]

    def _candidate(self, kind: str, column: str) -> tuple[str, Any]:
        if kind == "greedy":
            return f"greedy({column})", ope.Greedy(column, **self.keywords(ope.Greedy))
        if kind == "softmax":
            return f"softmax({column})", ope.Softmax(column, **self.keywords(ope.Softmax))
        forms = {"candidate": str, "chooses": ope.Chooses, "probability": ope.Probability}
        return column, forms[kind](column)

    def _how_learned(self) -> list[str]:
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
            alike = "They treat everyone alike, unless columns are named in "
            lines.append(Message(alike, Option("context"), "."))
        elif linear and not self.settings.get("interactions"):
            same = "As in the paper, the reward model prefers the same action in every context; "
            lines.append(Message(same, Option("interactions", True), " lets it differ."))
        return lines

    def _refuse_idle_settings(self) -> None:
        """A setting that would change nothing was meant for something else."""
        settings = self.settings
        if ("log" in settings) == ("campaign" in settings):
            choices = ", one of all, men and women."
            raise InputError("Give either a log file or ", Option("campaign"), choices)
        if "reward_model" in settings:
            needs_fitting(
                settings["reward_model"]
            )  # a wrong name is refused even if none is fitted
        if "data_dir" in settings and not self.campaign:
            needs = " says where a campaign is, so it needs "
            raise InputError(Option("data_dir"), needs, Option("campaign"), ".")
        if "softmax" in settings and "temperature" not in settings:
            why = ": the gap in scores that makes one item e times as likely as another."
            raise InputError(Option("softmax"), " needs ", Option("temperature", blank="X"), why)
        learned = " shapes the policies learned when no candidate is given"
        for name in settings if self.given else ():
            if name in ONLY_LEARNED:
                raise InputError(Option(name), learned, ".")
            if name in SHAPES and SHAPES[name] not in settings:
                raise InputError(Option(name), learned, ", or ", Option(SHAPES[name]), ".")
