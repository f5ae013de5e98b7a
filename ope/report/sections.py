"""What the report says, one function for each section. Only totals appear, never a row."""

import hashlib
import html
import math
import platform
from importlib.metadata import version

import numpy as np
import pandas as pd

import ope
from ope import obd, show
from ope.data.roles import EPISODE
from ope.report import plots
from ope.safety.finding import TRIAL_BUDGET
from ope.settings import files
from ope.settings.analysis import FEWEST_SEGMENT_ROWS, Analysis
from ope.settings.names import by_name
from ope.settings.notes import about_estimates as notes
from ope.settings.spelling import as_command, in_options
from ope.show import escape, say

MOST_ACTIONS = 10


def verdict(analysis: Analysis) -> None:
    """The answer, and the numbers behind it."""
    result, log, unit = analysis.certificate, analysis.log, _unit(analysis)
    head, _, rest = result.verdict.partition(":")
    budget, (lift, bound, baseline) = result.budget or TRIAL_BUDGET, _headline(analysis)
    cautions = "".join(f"\n>\n> {escape(note)}" for note in result.notes)
    say(
        f"# Is it safe to ship?\n\n{escape(_title(analysis))} · {len(analysis.whole_log):,} rows · "
        f"{show.number(len(log.labels) or 'continuous')} actions\n\n"
        f"> **{head}:**{escape(rest)}{cautions}\n\n"
        f"- **{lift}** estimated lift per {unit}\n"
        f"- **{bound}** lower bound on the lift\n"
        f"- **{baseline}** per {unit} under {result.baseline}\n"
        f"- **{_percent(_down(result.share(budget), '.3f'))}** of the traffic, "
        + ("shown safe" if result.certified else f"if you can lose {_percent(budget)}")
    )
    for note in analysis.notes:
        say(escape(in_options(note)))


def next_steps(analysis: Analysis) -> None:
    """What to do, and how much traffic the candidate may have."""
    result = analysis.certificate
    if result.certified:
        steps = ["Ship it, and keep logging propensities so that the next change can be judged."]
        steps.append("The bound is for traffic like this log's. Check again if yours shifts.")
    elif math.isnan(result.lower_bound):
        steps = ["Don't ship on this log. Record the true probability of each action, then rerun."]
    else:
        steps = ["Don't give it all the traffic yet: the log hasn't shown that it is better."]
    steps += map(in_options, result.advice)
    hope = max(result.candidates, key=lambda other: other.lift, default=result)
    if not result.certified and hope.candidate != result.candidate and hope.lift > 0:
        highest = f"{show.name(hope.candidate)} has the highest estimate, but a weaker guarantee."
        steps.append(" ".join([highest, *hope.notes, *map(in_options, hope.advice[:1])]))
    say("## What to do next\n\n" + "\n".join(f"- {escape(step)}" for step in steps))
    budgets = [0.01, 0.02, 0.05, 0.1]
    shares = [_down(result.share(budget), ".3f") for budget in budgets]
    if shares == budgets:
        say("A trial may take a share of the traffic equal to the share of reward you can lose.")
    elif not result.certified:
        rollout = pd.DataFrame({"loss you accept": budgets, "share of traffic": shares})
        show.table(rollout, "The most traffic for a loss, as a share of the reward.", formats=".1%")


def lifts(analysis: Analysis) -> None:
    """Every candidate's certificate, when there are several."""
    if several := analysis.certificate.candidates:
        say(
            f"## The candidates\n\nChoosing the best of {analysis.certificate.tried} flatters it, "
            "so they share the error rate. The best is the one with the highest lower bound."
        )
        _certificates(analysis, "candidate", {result.candidate: result for result in several})


def estimates(analysis: Analysis) -> None:
    """Each policy's value under each estimator."""
    table, today, digits = analysis.estimates, analysis.log.mean_reward, _digits(analysis)
    unit = _unit(analysis)
    today *= len(analysis.log) / analysis.count(EPISODE) if unit == "episode" else 1
    kind, level = (
        analysis.settings.get("interval", "safe"),
        analysis.settings.get("confidence", 0.95),
    )
    say(
        "## Estimators side by side\n\nThe verdict comes from a bound on the lift itself, not from "
        "these intervals. They are a cross-check: estimators that disagree point to heavy weights "
        "or a poor reward model."
    )
    above = table.groupby("policy")["ci_low"].min().gt(today)
    title = f"{above.sum()} of {len(above)} policies have every interval above the logger"
    if len(above) == 1 or not above.any():
        title = f"{'Every' if above.all() else 'Not every'} interval is above the logger's reward"
    if not table["ci_low"].gt(today).any():
        title = "No interval is wholly above the logger's reward"
    how = f"with {_percent(level)} {kind} intervals" if kind != "none" else "alone"
    if analysis.log.estimated:
        how += ", from estimated propensities"
    show.figure(
        plots.ranges(table, today, f"Reward per {unit}"),
        title,
        caption=f"Estimates {how}. The dashed line is the logger's {today:{digits}}.",
        alt="A dot and an interval for each policy and estimator; the table below has them all.",
    )
    columns = ["policy", "estimator", "value", "ci_low", "ci_high"]
    show.table(table[columns].rename(columns={"ci_low": "from", "ci_high": "to"}), formats=digits)
    if lines := notes(table):
        say("\n".join(f"- {escape(line)}" for line in lines))


def overlap(analysis: Analysis) -> None:
    """How much of the log speaks for the candidate."""
    result = analysis.certificate
    policy, who = analysis.best, show.name(result.candidate)
    bands, actions = plots.shares(analysis.log, policy)
    say(
        "## Weights and overlap\n\nA row's weight is the candidate's probability of the logged "
        "action over the logger's. Weights should average 1, and the more uneven they are, the "
        "fewer rows the estimate really rests on."
    )
    formats = {"effective rows": ",.0f", "mean weight": ".2f", "largest weight": ",.1f"}
    formats |= {"rewarded rows": ",", "unsupported": ".1%"}
    columns = ["ess", "mean_weight", "max_weight", "rewarded_rows", "unsupported"]
    found = analysis.estimates.groupby("policy", sort=False)[columns].first()
    caption = "Unsupported is the share of a policy on actions that the log doesn't cover."
    show.table(found.set_axis(list(formats), axis=1), caption, formats=formats)
    ess = result.diagnostics["ess"]
    show.figure(
        plots.bars(bands, "Share (%)"),
        f"{result.rows:,} {_unit(analysis)}s count for about {ess:,.0f} once weighted",
        caption=f"The rows of the log, by their weight under {who}.",
        alt="Bars: the share of the rows and of the total weight in each band of weight.",
    )
    if len(actions):
        moved = (actions["logger"] - actions["candidate"]).clip(lower=0).sum()
        which = (
            f"The {MOST_ACTIONS} commonest actions" if len(actions) > MOST_ACTIONS else "Actions"
        )
        actions = actions.loc[actions.max(axis=1).nlargest(MOST_ACTIONS).index]
        how = "" if policy.whole else " The candidate's shares are estimated from the weights."
        show.figure(
            plots.bars(actions, "Share of traffic (%)"),
            f"The candidate shifts {moved:.0%} of the traffic among actions",
            caption=f"{which} under the logger and under {who}.{how}",
            alt="Bars: each action's share of the traffic under the logger and the candidate.",
        )


def segments(analysis: Analysis) -> None:
    """The lift within each value of a column."""
    if "segment" not in analysis.settings:
        return
    column = analysis.settings["segment"]
    shown = {name: result for name, result in analysis.segments.items() if result is not None}
    hidden = len(analysis.segments) - len(shown)
    say(
        f"## By {escape(column)}\n\nThe error rate is shared among {len(analysis.segments)} "
        "segments, so you may act on whichever are certified."
    )
    if hidden:
        say(f"Not shown, having under {FEWEST_SEGMENT_ROWS} rows: {hidden} of them.")
    if shown:
        _certificates(analysis, "segment", shown)


def published_rule(analysis: Analysis) -> None:
    """The paper's conservative policy improvement, for a campaign."""
    if not (analysis.campaign and (made := analysis.pipeline)):
        return
    options = analysis.keywords(ope.paper.cpi_search)
    table = ope.paper.cpi_search(made.test, made.policies["epsilon_greedy"], made.model, **options)
    say(f"""
        ## The paper's rule, reproduced

        Ye, Mu and Hunter mix ε-greedy into the uniform policy, and keep the largest share α
        at which a bootstrap bound on the clipped-DR lift is at least zero. Here it accepts some
        share in **{(table["alpha"] > 0).sum()} of {len(table)}** settings. That is not a
        certificate: clipping pulls the estimate towards the reward model that chose the policy,
        so the rule can accept a policy that is no better, far more often than δ.
        """)
    names = {"cap": "cap", "delta": "δ", "alpha": "α", "value": "Clipped DR"}
    names |= {"lcb": "bootstrap bound", "p_worse": "P(worse)"}
    formats = {"cap": "g", "δ": ".2f", "α": ".2f", "P(worse)": ".3f"}
    show.table(table[list(names)].rename(columns=names), formats=formats)


def provenance(analysis: Analysis) -> None:
    """The command, the inputs' hashes and the versions."""
    result, log, hashes = analysis.certificate, analysis.log, []
    fetched = [obd.fetch()] if analysis.campaign and "data_dir" not in analysis.settings else []
    for path in fetched + files.inputs(analysis.settings):
        with path.open("rb") as stream:
            hashes.append(f"{hashlib.file_digest(stream, 'sha256').hexdigest()}  {path.name}")
    libraries = ("ope-book", "numpy", "pandas", "polars", "scikit-learn", "scipy", "papermill")
    used = {role.removeprefix("ope:"): name for role, name in log.schema.names.items()}
    used |= {"context": f"{len(log.context)} columns", "delta": f"{result.delta:g}"}
    used |= {"rewards": "{:g} to {:g}".format(*result.reward_range)}
    settings = "; ".join(f"{name}: {value}" for name, value in used.items())
    say(
        f"## To reproduce it\n\n{_code(as_command(by_name(analysis.settings)))}\n\n"
        f"The SHA-256 of the input:\n\n{_code(*hashes)}\n\n"
        f"**Settings.** {escape(settings)}.\n\n**Bound.** {result.basis}\n\n"
        f"**Versions.** Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in libraries)}."
    )
    if analysis.campaign:
        say("The Open Bandit Dataset is by Saito, Aihara, Matsutani and Narita of ZOZO, Inc.")


def result(analysis: Analysis) -> dict:
    """The certificate as data, for the index and for `--json`."""
    result = analysis.certificate
    summary = {
        "headline": _headline(analysis),
        "title": _title(analysis),
        "certified": result.certified,
    }
    return {"certificate": result.to_dict(), "summary": summary}


def _headline(analysis: Analysis) -> list[str]:
    """The lift, its lower bound and the baseline's value, as they are printed."""
    result, digits = analysis.certificate, _digits(analysis)
    signed = (result.lift, _down(result.lower_bound, digits))
    return [*(show.number(x, f"+{digits}") for x in signed), f"{result.baseline_value:{digits}}"]


def _certificates(analysis: Analysis, kind: str, results: dict[str, ope.Certificate]) -> None:
    digits = _digits(analysis)
    rows = [
        {kind: name, "lift": r.lift, "lower bound": _down(r.lower_bound, digits)}
        | {"certified": r.certified, "rows": r.rows, "effective rows": round(r.diagnostics["ess"])}
        for name, r in results.items()
    ]
    show.table(pd.DataFrame(rows), formats=f"+{digits}")


def _code(*lines: str) -> str:
    return "<pre>" + html.escape("\n".join(lines)) + "</pre>"


def _title(analysis: Analysis) -> str:
    if analysis.campaign:
        return (
            f"Open Bandit Dataset, {analysis.settings.get('logger', 'random')}/{analysis.campaign}"
        )
    return ", ".join(path.name for path in files.paths(analysis.settings, "log"))


def _unit(analysis: Analysis) -> str:
    return "episode" if EPISODE in analysis.log.columns else "row"


def _digits(analysis: Analysis) -> str:
    """A format that gives rewards of this size about three significant digits."""
    size = max(abs(analysis.log.mean_reward), abs(analysis.certificate.lift)) or 0.01
    return f",.{max(0, 2 - math.floor(math.log10(size)))}f"


def _down(value: float, digits: str) -> float:
    """A guarantee is rounded to the safe side."""
    scale = 10 ** int(digits.rpartition(".")[2][:-1])
    return float(np.floor(value * scale + 1e-9) / scale)


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
