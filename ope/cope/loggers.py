"""Each domain's logger, in a form that can speak for other domains' rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from ope.cope.domains import Domains, Moved
from ope.data.roles import PROPENSITY
from ope.errors import InputError, Option
from ope.policies.base import Policy
from ope.policies.columns import Probability
from ope.policies.loggers import known_logger
from ope.propensities import fit_logger


class Loggers:
    """Each domain's logger: as the user gave it, as constant propensities show it, or estimated."""

    def __init__(self, domains: Domains, forms: Any) -> None:
        if isinstance(forms, str) and (forms == "estimate" or "{domain}" in forms):
            forms = {name: forms.replace("{domain}", name) for name in domains.sizes}
        if not isinstance(forms, Mapping | None):
            raise InputError(
                "Give the loggers as a dict by domain, as ",
                Option("loggers", "estimate"),
                ", or as a pattern such as ",
                Option("loggers", "p_{domain}"),
                ".",
            )
        self.domains, forms = domains, forms or {}
        self.forms = dict(zip(domains.named(forms, "domain"), forms.values(), strict=True))
        self.estimated: list[str] = []

    def of(self, name: str, members: Sequence[str]) -> Policy:
        """One domain's logger, able to speak for the rows of all the members."""
        domains, form = self.domains, self.forms.get(name)
        own = domains.given.get(name, domains.rows([name]))
        if form is None and not own.estimated:
            # Not `own.logger`: it may only say what each row's own logger would do.
            fixed = own.fixed_table(pl.col(PROPENSITY))
            form = known_logger(replace(own, fixed_logger=fixed, logger=None))
        elif form is None or (isinstance(form, str) and form == "estimate"):
            taken = domains.rows([name]).with_schema(labels=tuple(sorted(own.taken())))
            # No folds: it sees no rewards, and on small logs they inflate the weights.
            form = self.forms[name] = fit_logger(taken, folds=1)
            self.estimated.append(name)
        if form is None and len(members) > 1:
            raise InputError(
                f"COPE needs the probability that the logger of {name!r} gives to the actions in "
                "other domains' rows. Name its column with ",
                Option("loggers", blank="DOMAIN=COLUMN", python="loggers={domain: column}"),
                ", or give ",
                Option("loggers", "estimate"),
                ".",
            )
        form = PROPENSITY if form is None else form
        form = Probability(form) if isinstance(form, str) else form
        try:
            logger = Moved(domains.policy(domains.rows(members), form, "It"), domains.traits[name])
        except InputError as error:
            raise InputError(f"The logger of {name!r} can't be used. ", error.message) from error
        if not logger.whole:  # its support shows only in the actions that it took
            logger.labels = own.taken()
        return logger
