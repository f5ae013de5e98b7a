"""`evaluate`: the value of each policy under each estimator, with intervals and diagnostics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ope.data.log import Log
from ope.data.tally import checked_resamples
from ope.errors import check_between, check_choice
from ope.evaluation.plan import Structure, plan

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    log: Log,
    candidates: Any,
    *,
    estimators: str | Sequence[str] | None = None,
    reward_model: Any = None,
    loggers: Mapping[Any, Any] | None = None,
    embedding: str | None = None,
    marginals: Any = None,
    logger_marginals: str | None = None,
    bandwidth: float | None = None,
    interval: str | None = "safe",
    confidence: float = 0.95,
    resamples: int = 200,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate each candidate's value: one row for each policy and estimator.

    Args:
        log: The logged decisions. If it names episodes, a value is an episode's total reward.
        candidates: A policy in any form, or a dict of them. For continuous actions, the column
            of the actions that it would take.
        estimators: Names from `ope.estimators.NAMES`. By default "auto" comes first: it aims at
            the least error, and is the one to quote. IPS and SNIPS follow, or their forms for this
            kind of log, and DM and DR when there is a `reward_model`.
            "dros:50" fixes a setting, while "dros" and "dros:10/50/200" tune it.
        reward_model: A model or its predictions. An unfitted one is cross-fitted.
        loggers: For balanced estimators, the policy behind each value of the log's domain column.
        embedding: For MIPS, the column of the log or its items that holds each action's category.
        marginals: For slates, the column of the candidate's chance of showing the logged item in
            its slot, or a dict of them by candidate. IIPS and the pseudo-inverse need it, and
            "auto" gains from it.
        logger_marginals: The same column for the logger.
        bandwidth: For kernel estimators, how far a bid is blurred to each side. Tuned if not given.
        interval: "safe" allows for heavy rows that didn't turn up, and is for the policy's value
            even beside a biased estimator. "bootstrap" and "normal" do neither. The `covers` column
            says what each interval aims at, and on what assumption.
        confidence: The interval's level.
        resamples: How many the bootstrap draws.
        seed: The bootstrap's seed.

    >>> import ope
    >>> world = ope.Simulator(actions=3, seed=0)
    >>> table = ope.evaluate(world.log(5000, seed=1), {"first": ope.Fixed({0: 1})})
    >>> bool(table.ci_low[0] < world.value(ope.Fixed({0: 1})) < table.ci_high[0])
    True
    """
    import pandas as pd

    check_choice("interval", interval, ["safe", "bootstrap", "normal", None])
    check_between("confidence", confidence, 0.5, 1, ends=False)
    resamples = checked_resamples(resamples, seed) if interval == "bootstrap" else 0
    structure = Structure(loggers, embedding, marginals, logger_marginals, bandwidth)
    planned = plan(log, candidates, estimators, reward_model, structure)
    found = {
        (record["policy"], record["estimator"]): record
        for job in planned.jobs
        for record in job.records(interval, (1 - confidence) / 2, resamples, seed)
    }
    for pair, note in planned.notes.items():
        found[pair]["note"] = f"{found[pair]['note']} {note}".strip()
    return pd.DataFrame([found[pair] for pair in planned.rows])


def bootstrap(
    log: Log,
    candidates: Any,
    *,
    estimators: str | Sequence[str] | None = None,
    reward_model: Any = None,
    resamples: int = 200,
    seed: int = 0,
    **structure: Any,
) -> pd.DataFrame:
    """Every estimate in each resample of the rows. Columns are (policy, estimator).

    All share the same resamples, so the difference of two columns is a paired difference. Models
    and tuned settings are held fixed. It takes `evaluate`'s options from `loggers` to `bandwidth`.

    >>> import ope
    >>> ope.bootstrap(ope.Simulator().log(500), {"uniform": ope.Uniform()}, resamples=50).shape
    (50, 3)
    """
    import pandas as pd

    resamples = checked_resamples(resamples, seed)
    found: dict[tuple[str, str], Any] = {}
    planned = plan(log, candidates, estimators, reward_model, Structure(**structure))
    for job in planned.jobs:
        sums = job.tally(resamples=resamples, seed=seed)
        found |= {(p, e): job.replicates(sums, p, e) for p in job.policies for e in job.estimators}
    table = pd.DataFrame({pair: found[pair] for pair in planned.rows})
    return table.rename_axis(index="resample", columns=["policy", "estimator"])
