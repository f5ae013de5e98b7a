"""What COPE found, as numbers and as sentences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ope.errors import listing


@dataclass(frozen=True, eq=False, repr=False)
class CopeResult:
    """An estimate that rests on other domains' rewards. It is never a certificate.

    Attributes:
        value: The COPE estimate.
        ci_low: The lower end of an interval that allows for noise and for the bias of borrowing.
        ci_high: Its upper end.
        cluster: The domains that were weighed, the target first.
        form: The form of the estimator, as it was asked for.
        confidence: The level of the intervals.
        source_only: The candidate's mass on actions that only sources take.
        unsupported: Its mass on those that nobody in the cluster takes.
        ess: The effective sample size of COPE's weights.
        mean_weight: Their mean, which should be near 1.
        notes: What to know before trusting the result.
        table: COPE, then the baselines, with intervals for noise where their rows suffice.
        domains: For each domain, whether it is a `member` of the cluster; its `weight_share` in
            the estimate; how far its context-action effects (`distance`, a root mean square) and
            its intercept (`gap`) are from the target's, in log odds for 0/1 rewards and logarithms
            for others that are never negative; `z`, the larger of those two in standard errors;
            and whether it `differs`, which means that `z` is above 3.

    >>> import ope
    >>> logs = {k: ope.Simulator(seed=0).log(500, seed=k) for k in range(3)}
    >>> ope.evaluate_across(logs, ope.Uniform(), target=0, cluster=[2]).domains.member.tolist()
    [True, False, True]
    """

    value: float
    ci_low: float
    ci_high: float
    cluster: tuple[str, ...]
    form: str
    confidence: float
    source_only: float
    unsupported: float
    ess: float
    mean_weight: float
    notes: tuple[str, ...]
    table: pd.DataFrame
    domains: pd.DataFrame

    @property
    def summary(self) -> list[str]:
        """The estimate, what it borrowed and what it assumes, a sentence or two each."""
        target, *sources = self.cluster
        lines = [
            f"COPE estimates a value of {self.value:.3g} in {target!r} (approximate "
            f"{100 * self.confidence:g}% interval {self.ci_low:.3g} to {self.ci_high:.3g})."
        ]
        if not sources:
            alone = "It borrows nothing, so it is DR on the target's rows. It is not a certificate."
            return [*lines, alone]
        shares = self.domains.set_index("domain")["weight_share"][sources]
        largest = shares[shares >= shares.max() / 2].sort_values(ascending=False)
        assumed = {
            "adaptive": "new actions gain or lose in the target as in a mix of these domains",
            "printed": "these domains share the target's mean reward for each context and action",
            "own_domain": "the model has the differences between these domains' rewards right",
        }
        return [
            *lines,
            f"It borrows {shares.sum():.0%} of its evidence, mostly from {listing(largest.index)}, "
            f"and {self.source_only:.0%} of the candidate's choices were tried only in sources.",
            f"It assumes that {assumed[self.form]}, and is not a certificate.",
        ]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data.

        Returns:
            Every attribute, with each table as a list of records, and `target` and `summary`.
        """
        plain = {"target": self.cluster[0], "summary": self.summary} | vars(self)
        for name in ("table", "domains"):
            plain[name] = getattr(self, name).replace(float("nan"), None).to_dict("records")
        return plain

    @property
    def lines(self) -> list[str]:
        """The summary, the notes and the tables, as they are printed."""
        table = self.table
        if self.domains["member"].all():  # the cluster's baselines are then those of all domains
            table = table[(table["rows"] != "cluster") | (table["estimator"] == "cope")]
        digits = 2 - int(np.floor(np.log10(self.ci_high - self.ci_low or 1)))
        tables = (
            t.to_string(index=False, na_rep="-", float_format=f"{{:.{max(d, 0)}f}}".format)
            for t, d in ((table, digits), (self.domains, 2))
        )
        others = bool(table["ci_low"][1:].notna().any())
        warning = ["The other estimators' intervals ignore their bias."] if others else []
        return [*self.summary, *self.notes, *warning, *(f"\n{table}" for table in tables)]

    def __repr__(self) -> str:
        return "\n".join(self.lines)
