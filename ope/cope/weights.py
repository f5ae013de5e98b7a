"""COPE's importance weights: their denominator, and how much of a candidate they support."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ope.cope.domains import Domains, domain_codes
from ope.core import Array
from ope.core.cope import cluster_propensity
from ope.core.scores import effective_sample_size, importance_weight
from ope.core.sums import Extent
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.schema import PROPENSITY, REWARD, ROW
from ope.data.tally import Scores, tally
from ope.errors import InputError, Option, check_between, check_choice, listing
from ope.evaluation.evidence import lower
from ope.policies.base import Policy
from ope.policies.candidates import disagrees, known_logger
from ope.policies.columns import Probability
from ope.propensities import fit_logger

RAREST = 0.02  # a source that sees a context less often than this, relatively, doesn't support it

Ratios = Callable[[Chunk], Array]  # rows x members: p^k(x) / p^T(x)


class ClusterLogger:
    """The loggers of a cluster's members, the target first, taken together as one.

    Attributes:
        rows: Each member's number of rows.
        loggers: Each member's logger, able to speak for the rows of all the members.
        estimated: The members whose loggers or propensities were fitted, and so need not agree.
    """

    def __init__(
        self, domains: Domains, names: list[str], loggers: Any, ratios: Any, cap: Any
    ) -> None:
        self.names, self.schema = names, domains.log.schema
        self.cap = np.inf if cap is None else cap
        check_between("ratio_cap", self.cap, 1, np.inf)
        self.rows = np.array([domains.sizes[name] for name in names])
        self.estimated: list[str] = []
        forms = _logger_forms(domains, loggers)
        self.loggers = [self._logger(domains, name, forms.get(name)) for name in names]
        self.ratios = _ratios(domains, names, ratios)

    def propensity(self, chunk: Chunk) -> Array:
        """The cluster's probability of each row's action."""
        return cluster_propensity(self.rows, *chunk.once(self, self._ratios_and_chances))

    def target_weight(self, chunk: Chunk, chance: Array) -> tuple[Array, Array, Array]:
        """How each row's action stands under the target's own logger.

        Returns:
            Its weight, whether it is supported (one row wouldn't outweigh the target's log), and
            whether that logger never takes it.
        """
        own = chunk.once(self, self._ratios_and_chances)[1][:, 0]
        supported = own * self.rows[0] > chance
        return chance * supported / own.clip(1e-100), supported, own == 0

    def direct_weight(self, chunk: Chunk) -> Array:
        """A row's weight in the direct term: n^C / n^T in the target, and 0 in a source."""
        in_target = domain_codes(chunk.frame, self.names) == 0
        return np.asarray(in_target * self.rows.sum() / self.rows[0])

    def support(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows x actions: which the target's logger can take, and which any logger can."""
        near, found = self.ratios(chunk) > RAREST, []
        for k, logger in enumerate(self.loggers):
            takes = logger.on(chunk) > 0 if logger.whole else chunk.places_among(logger.labels) >= 0
            found.append(takes & near[:, [k]])
        return found[0], np.logical_or.reduce(found)

    def _ratios_and_chances(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows x members: p^k(x) / p^T(x), and logger k's probability of the logged action."""
        domain = domain_codes(chunk.frame, self.names)
        chances = np.column_stack([logger.logged(chunk) for logger in self.loggers])
        # Rare source rows would get huge weights. The target's rows never can, and stay exact.
        ratios = np.maximum(self.ratios(chunk), (domain > 0)[:, None] / self.cap)
        for k, name in enumerate(self.names):
            bad = ratios[:, k] * chances[:, k] <= 0
            if name not in self.estimated:
                bad |= disagrees(self.loggers[k], chunk)
            if len(rows := np.flatnonzero(bad & (domain == k))):
                row = rows[0]
                raise InputError(
                    f"The logger of {name!r} gives {chances[row, k]:.4g} to the action in "
                    f"{self.schema.row_name(chunk[ROW][row])}, whose propensity is "
                    f"{chunk[PROPENSITY][row]:.4g} (density ratio {ratios[row, k]:.4g})."
                )
        return ratios, chances

    def _logger(self, domains: Domains, name: str, form: Any) -> Policy:
        """One member's logger: as given, as constant propensities show it, or estimated."""
        own = domains.given.get(name, domains.rows([name]))
        fit = own.estimated if form is None else isinstance(form, str) and form == "estimate"
        if fit or own.estimated:
            self.estimated.append(name)
        if fit:
            taken = domains.rows([name]).with_schema(labels=tuple(sorted(own.taken())))
            # No folds: it sees no rewards, and on small logs they inflate the weights.
            form = fit_logger(taken, folds=1)
        elif form is None:
            # Not `own.logger`: it may only say what each row's own logger would do.
            fixed = own.fixed_table(pl.col(PROPENSITY))
            form = known_logger(replace(own, fixed_logger=fixed, logger=None))
        if form is None and len(self.names) > 1:
            column = Option("loggers", blank="DOMAIN=COLUMN", python="loggers={domain: column}")
            raise InputError(
                f"COPE needs the probability that the logger of {name!r} gives to the actions in "
                f"other domains' rows. Name its column with {column}, or give "
                f"{Option('loggers', 'estimate')}."
            )
        form = PROPENSITY if form is None else form
        form = Probability(form) if isinstance(form, str) else form
        try:
            logger = domains.policy(self.names, form, "It", acting_in=name)
        except InputError as error:
            raise InputError(f"The logger of {name!r} can't be used. ", error.message) from error
        if not logger.whole:  # its support shows only in the actions that it took
            logger.labels = own.taken()
        return logger


class Positivity:
    """How well the loggers support a candidate, from one pass with no reward model.

    Attributes:
        source_only: The candidate's mass on actions that only sources take.
        unsupported: Its mass on those that nobody takes.
        supported: Its mass on those that the target's own logger supports.
        rewarded: The number of rows with both a weight and a reward.
        shares: Each member's share of COPE's weight.
        target_square: The expected mean square of the weight under the target's own logger.
    """

    def __init__(self, log: Log, logger: ClusterLogger, policy: Policy) -> None:
        def score(chunk: Chunk) -> Scores:
            chance, domain = policy.logged(chunk), domain_codes(chunk.frame, logger.names)
            weight = importance_weight(chance, logger.propensity(chunk))
            own, supported, never = logger.target_weight(chunk, chance)
            facts: dict[str, Any] = {
                "possible": Extent.of(1 / logger.propensity(chunk)),
                "rewarded": np.count_nonzero(chance * chunk[REWARD]),
                "members": np.bincount(domain, weight, len(logger.names)),
                "weighted": np.array([weight, never, own, supported]) @ weight,
            }
            if (domain == 0).any():
                rows = chunk.where(domain == 0)
                beyond = [rows.expect(policy.on(rows), ~t).sum() for t in logger.support(rows)]
                facts["beyond"] = np.array(beyond) / logger.rows[0]
            return Scores(facts, bounded={"weight": weight})

        sums = tally(log, score)
        weights, (squares, *weighted) = sums.facts["members"], sums.facts["weighted"]
        (new, unsupported), self.mean_weight = sums.facts["beyond"], sums.mean("weight")
        # A logger that is known only by a column shows its gaps as weights that average too little.
        least, heaviest = 0.9 - unsupported, max(sums.facts["possible"].high, 1)
        if self.mean_weight < least and -lower(sums, "weight", -heaviest, 0.001, sign=-1) < least:
            unsupported = 1 - self.mean_weight
        total = weights.sum() or 1
        never, self.target_square, self.supported = np.array(weighted) / total * (1 - unsupported)
        self.source_only = float(max(new - unsupported, 0 if logger.loggers[0].whole else never, 0))
        self.unsupported, self.rewarded = float(unsupported), sums.facts["rewarded"]
        self.ess, self.shares = effective_sample_size(weights.sum(), squares), weights / total


def _logger_forms(domains: Domains, forms: Any) -> dict[str, Any]:
    if isinstance(forms, str) and (forms == "estimate" or "{domain}" in forms):
        return {name: forms.replace("{domain}", name) for name in domains.sizes}
    if not isinstance(forms, Mapping | None):
        ways = f"{Option('loggers', 'estimate')} or as {Option('loggers', 'p_{domain}')}"
        raise InputError(f"Give the loggers as a dict by domain, as {ways}.")
    return domains.keyed(forms or {})


def _ratios(domains: Domains, names: Sequence[str], form: Any) -> Ratios:
    """Density ratios: given, all 1, or the odds of a classifier that tells the domains apart."""
    if isinstance(form, Mapping):
        return _given_ratios(domains, names, domains.keyed(form))
    check_choice("ratios", form, ["estimate", "same"])
    if form == "same" or len(names) == 1:
        return lambda chunk: np.ones((len(chunk), len(names)))
    from sklearn.linear_model import LogisticRegression

    lines, domain = domains.basis.lines, domain_codes(domains.sample, domains.sizes)
    classifier = LogisticRegression(tol=1e-3, max_iter=500).fit(lines(domains.sample), domain)
    weights = classifier.coef_.copy()
    weights[:, 0] += classifier.intercept_
    if len(weights) == 1:
        weights = np.vstack([0 * weights, weights])
    weights[:, 0] -= np.log(np.bincount(domain))
    weights = weights[[list(domains.sizes).index(name) for name in names]] - weights[0]
    return lambda chunk: np.exp((lines(chunk.frame) @ weights.T).clip(-30, 30))


def _given_ratios(domains: Domains, names: Sequence[str], forms: dict[str, Any]) -> Ratios:
    """Density ratios from a column, or a function of the context, for each source."""
    if missing := [name for name in names[1:] if name not in forms]:
        raise InputError(f"There is no density ratio for {listing(missing)}.")
    schema = domains.log.schema.select(domains.log.columns)
    stored = {k: domains.log.column(form) for k, form in forms.items() if not callable(form)}

    def ratios(chunk: Chunk) -> Array:
        result = np.ones((len(chunk), len(names)))
        for k, name in enumerate(names[1:], 1):
            if name in stored:
                result[:, k] = chunk.frame[stored[name]].cast(pl.Float64, strict=False)
            else:
                result[:, k] = forms[name](schema.to_source(chunk.frame.select(schema.context)))
        if len(bad := np.argwhere(~(np.isfinite(result) & (result >= 0)))):
            raise InputError(
                f"The density ratio of {names[bad[0, 1]]!r} is missing, negative or infinite in "
                f"{schema.row_name(chunk[ROW][bad[0, 0]])}."
            )
        return result

    return ratios
