"""What the settings name, a log and its candidates, and the answers about them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

import ope
from ope.data.log import Log
from ope.data.schema import EPISODE, POSITION, SLATE, TIME
from ope.errors import InputError, Message, Option, check_choice
from ope.models.reward import needs_fitting
from ope.policies.candidates import as_policy
from ope.policies.patterns import matching
from ope.safety.certify import Question, question_of
from ope.settings.options import EVERY
from ope.settings.spelling import SCORED, guardrail, keywords_for, many, policy

if TYPE_CHECKING:
    import pandas as pd

KINDS = ("candidate", "chooses", "probability", *SCORED)  # the ways to give a candidate
COLUMNS = ("segment", "embedding", "marginals", "logger_marginals")
# What shapes the policies that are learned, and the kind of candidate that it also shapes.
SHAPES = {"train_share": "", "interactions": "", "ipw_learner": ""}
SHAPES |= {keyword: kind for kind, keyword in SCORED.items()}


class Analysis:
    """A log and its candidates, with each answer worked out when it is first asked for.

    Each setting goes to the function of the library that has a keyword of its name.

    >>> analysis = Analysis(campaign="men")
    >>> list(analysis.candidates)
    ['uniform', 'greedy', 'epsilon_greedy', 'softmax', 'ipw_learner']
    >>> analysis.certificate.certified
    False
    """

    def __init__(self, **settings: Any) -> None:
        self.settings, self.campaign = settings, settings.get("campaign")
        self._columns: list[str] = []  # the names and patterns that the policies read
        self.given = dict(self._policy(k, text) for k in KINDS for text in many(settings.get(k)))
        others = settings.keys() & {"baseline", "logger"}
        self._values = settings | {name: self._policy(name, settings[name])[1] for name in others}
        self._refuse_idle_settings()

    def keywords(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The settings that a function takes, with any reward model that was learned here."""
        learned = {"reward_model": self.pipeline.model} if self.pipeline else {}
        return keywords_for(function, self._values | learned)

    @cached_property
    def whole_log(self) -> Log:
        """Every row, read in one pass with every column that a setting names."""
        settings = self.settings
        columns = [*self._columns, *(settings[name] for name in COLUMNS if name in settings)]
        columns += [guardrail(text).column for text in many(settings.get("guardrail"))]
        for logger in many(settings.get("loggers")):
            columns.append(logger.split("=")[-1].replace("{domain}", "*"))
        options = keywords_for(ope.read_log, self._values | {"columns": columns})
        if self.campaign:
            log = ope.load_obd(self.campaign, data_dir=settings.get("data_dir"), **options)
        else:
            log = ope.read_log(settings["log"], **options)
        if log.logger is not None:  # a wrong one is refused, even if no answer would use it
            as_policy(log, log.logger, "The logger")
        # A wide context pattern may also have caught the policies' own columns.
        taken = {column for name in self._columns for column in matching(log, name).values()}
        log = log.with_schema(context=tuple(c for c in log.context if c not in taken))
        return log.distribute(settings["scheduler"]) if "scheduler" in settings else log

    @cached_property
    def pipeline(self) -> ope.paper.Pipeline | None:
        """The paper's split, model and policies, when no candidate was given."""
        if self.given:
            return None
        obd = "user_feature_0" in self.whole_log.context
        usual: dict[str, Any] = {"rescale": not obd, "ipw_learner": bool(self.campaign)}
        options = keywords_for(ope.paper.pipeline, usual | self.settings)
        return ope.paper.pipeline(self.whole_log, **options)

    @property
    def log(self) -> Log:
        """The rows that judge the policies."""
        return self.pipeline.test if self.pipeline else self.whole_log

    @property
    def candidates(self) -> dict[str, Any]:
        """The candidates by name."""
        return self.pipeline.policies if self.pipeline else self.given

    @property
    def per(self) -> str:
        """What a value is the mean reward of."""
        columns = self.log.columns
        return "request" if SLATE in columns else "episode" if EPISODE in columns else "row"

    @cached_property
    def size(self) -> int:
        """How many of those the log holds."""
        return self.count(EPISODE) if self.per == "episode" else len(self.log)

    @property
    def today(self) -> float:
        """The value of the policy that made the log."""
        return self.log.mean_reward * len(self.log) / self.size

    def count(self, *columns: str) -> int:
        """How many different values these columns take together."""
        return int(self.log.select(pl.struct(*set(columns)).n_unique()).item())

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The table of `ope.evaluate`. A campaign gets the paper's estimators by default."""
        options = self.keywords(ope.evaluate)
        if self.campaign and self.pipeline:
            options.setdefault("estimators", ["ips", "snips", "dm", "dr"])
        return ope.evaluate(self.log, self.candidates, **options)

    @cached_property
    def question(self) -> Question:
        """What `ope.certify` would be asked."""
        policies, fixed = dict(self.candidates), self.log.fixed_logger
        uniform = fixed is not None and np.ptp(fixed) < 1e-6
        if self.pipeline and uniform and "baseline" not in self.settings:
            del policies["uniform"]  # it is today's policy, and can't beat itself
        return question_of(self.log, policies, **self.keywords(ope.certify))

    @cached_property
    def certificate(self) -> ope.Certificate:
        """The best candidate's certificate, corrected for the choice among them."""
        result = self.question.answer(self.question.sums)
        return replace(result, notes=tuple(dict.fromkeys([*result.notes, *self.notes])))

    @property
    def notes(self) -> list[str]:
        """What happened to the rows as they were read, and where learned policies came from."""
        whole, lines = self.whole_log, list[str](self.whole_log.notes)
        if self.pipeline is None:
            return lines
        count = len(self.pipeline.train)
        rows = f"the {'earliest' if TIME in whole.columns else 'first'} {count:,} rows"
        if whole.sorted_by:
            rows = f"{count:,} random rows, as the log is sorted by an outcome,"
        learned = f"policies were learned from {rows} and judged on the other {len(self.log):,}"
        lines.append(f"No candidate was given, so {learned}.")
        linear = self.settings.get("reward_model", "linear") in ("linear", "logistic")
        if not set(whole.context) - {POSITION}:
            alike = f"They treat everyone alike, unless columns are named in {Option('context')}."
            lines.append(Message(alike))
        elif linear and not self.settings.get("interactions"):
            same = "As in the paper, the reward model prefers the same action in every context"
            lines.append(Message(f"{same}; {Option('interactions', True)} lets it differ."))
        return lines

    def about_estimates(self, said_elsewhere: Iterable[str]) -> list[str]:
        """Each sentence of the notes in `estimates` once, after the names that it is about."""
        places: dict[str, list[int]] = {}
        for place, row in enumerate(self.estimates.itertuples()):
            usual = row.covers in ("policy value", "")
            note = row.note if usual else f"The interval is for the {row.covers}. {row.note}"
            for sentence in filter(None, re.split(r"(?<=\.) +(?=[A-Z\d])", note.strip())):
                places.setdefault(sentence, []).append(place)
        said, elsewhere = dict[str, str](), " ".join(said_elsewhere)
        for sentence in (each for each in places if each not in elsewhere):
            names = _names(self.estimates.iloc[places[sentence]], self.estimates)
            said[names] = said.get(names, f"{names}:") + f" {sentence}"
        return list(said.values())

    def _policy(self, kind: str, text: str) -> tuple[str, Any]:
        """The policy that an option of this kind gives, and its name."""
        if kind in SCORED:
            name, (made, columns) = f"{kind}({text})", policy(f"{kind}:{text}", self.settings)
        else:  # --epsilon and --temperature are for --greedy and --softmax alone
            direction = {"lower_is_better": self.settings.get("lower_is_better")}
            name, (made, columns) = str(text), policy(str(text), direction)
        self._columns += columns
        forms = {"chooses": ope.Chooses, "probability": ope.Probability}
        return name, forms[kind](text) if kind in forms else made

    def _refuse_idle_settings(self) -> None:
        """A setting that would change nothing was meant for something else."""
        settings = self.settings
        if ("log" in settings) == ("campaign" in settings):
            raise InputError(f"Give either a log file or {Option('campaign')}: all, men or women.")
        if "data_dir" in settings and not self.campaign:
            raise InputError(f"{Option('data_dir')} also needs {Option('campaign')}.")
        if "reward_model" in settings:  # a wrong name is refused even if none is fitted
            needs_fitting(settings["reward_model"])
        for name in settings:
            check_choice("parameter", name, sorted([*EVERY, "log"]))
            if self.given and name in SHAPES and (kind := SHAPES[name]) not in settings:
                also = f", or {Option(kind)}" if kind else ""
                raise InputError(f"{Option(name)} shapes the policies that are learned{also}.")


def _names(some: pd.DataFrame, table: pd.DataFrame) -> str:
    """The shortest way to name some of a table's rows."""
    for column in ("policy", "estimator"):
        if len(some) >= table[column].isin(some[column]).sum():
            return ", ".join(some[column].unique())
    return ", ".join(some["policy"] + " " + some["estimator"])
