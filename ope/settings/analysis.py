"""The answers to a study's questions. Commands and reports share them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

import ope
from ope.data.roles import EPISODE
from ope.errors import InputError, Option
from ope.policies.builtin import Policy
from ope.policies.candidates import as_policy
from ope.policies.loggers import known_logger
from ope.settings.study import Study

if TYPE_CHECKING:
    import pandas as pd

MOST_SEGMENTS, FEWEST_SEGMENT_ROWS = 30, 20  # a tiny segment would give away single rows


class Analysis(Study):
    """A study, with each answer worked out when it is first asked for.

    >>> Analysis(campaign="men").certificate.certified
    False
    """

    @property
    def per(self) -> str:
        """What a value is the mean reward of."""
        return "episode" if EPISODE in self.log.columns else "row"

    @cached_property
    def today(self) -> float:
        """The value of the policy that made the log."""
        steps = len(self.log) / self.count(EPISODE) if EPISODE in self.log.columns else 1
        return self.log.mean_reward * steps

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The table of `ope.evaluate`."""
        return ope.evaluate(self.log, self.candidates, **self._with_model(ope.evaluate))

    @cached_property
    def across(self) -> Any:
        """The result of `ope.evaluate_across`."""
        if len(self.given) != 1:
            raise InputError("Give one candidate, with ", Option("candidate"), ".")
        options = self.keywords(ope.evaluate_across)
        return ope.evaluate_across(self.log, *self.candidates.values(), **options)

    @cached_property
    def best(self) -> Policy:
        """The candidate that the certificate is about."""
        return as_policy(self.log, self.candidates[self.certificate.candidate])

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
        self.log.schema.check_known_beforehand([column], "The segment")
        if (count := self.count(column)) > MOST_SEGMENTS:
            raise InputError(
                f"Column {name!r} has {count:,} values; ",
                Option("segment"),
                f" takes at most {MOST_SEGMENTS}.",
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
        return options

    def _with_model(self, function: Callable[..., Any]) -> dict[str, Any]:
        fitted = {"reward_model": self.pipeline.model} if self.pipeline else {}
        return self.keywords(function) | fitted
