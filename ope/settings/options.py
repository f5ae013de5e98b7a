"""Every option, written once. One that is left out takes the library's default."""

from typing import Any

import click

from ope.settings.guardrails import share

Groups = dict[str, list[click.Option]]


def group(title: str, *options: click.Option) -> Groups:
    return {title: list(options)}


def option(name: str, text: str, metavar: str | None = "COLUMN", **more: Any) -> click.Option:
    return click.Option([name], help=text, metavar=metavar, **more)


def number(name: str, text: str, kind: Any = float) -> click.Option:
    return option(name, text, "N" if kind is int else "X", type=kind)


def choice(name: str, text: str, *choices: str) -> click.Option:
    return option(name, text, None, type=click.Choice(choices, case_sensitive=False))


def flag(name: str, text: str) -> click.Option:
    return option(name, text, None, is_flag=True, default=None)


CANDIDATES = group(
    "Candidates",
    option(
        "--candidate",
        "A column of its probability of the logged action, or of the actions that it would "
        "choose; a pattern such as 'p_*' for one column per action; an action, to take always; "
        "or uniform. Repeatable.",
        "POLICY",
        multiple=True,
    ),
    option("--chooses", "A candidate column that holds actions.", multiple=True),
    option("--probability", "A candidate column that holds probabilities.", multiple=True),
    option("--greedy", "A candidate that takes the item with the highest score.", multiple=True),
    option("--softmax", "One that draws by score. It needs --temperature.", multiple=True),
    number("--epsilon", "How often a greedy policy explores. [0; if learned, 0.1]"),
    number("--temperature", "How widely a softmax policy spreads. [if learned, 0.05]"),
    option("--join", "A second file whose columns are added to the log.", "FILE"),
    option("--on", "The key that the log shares with it, or --events. Repeatable.", multiple=True),
    option("--reward-model", "linear, logistic, boosted or constant.", "NAME"),
)
REWARD = option("--reward", "Its reward: the goal. [reward]")
READING = group(
    "The log",
    option("--action", "The action taken. [action]"),
    REWARD,
    option(
        "--propensity",
        "The probability with which it was chosen: a column, a number such as 0.5 or "
        "a=0.9,b=0.1 for an A/B test, or estimate. [propensity]",
    ),
    option(
        "--context",
        "What models may see: a column, 'x_*', or '' for none. Repeatable.",
        multiple=True,
    ),
    option("--reward-range", "The rewards that are possible.", "LOW HIGH", type=(float, float)),
    flag("--lower-is-better", "The reward is a cost, such as churn."),
    option("--request", "The id of each decision."),
    option("--chosen", "With a row for each request and item on offer: marks the one taken."),
    option("--events", "A table of what happened afterwards, which holds the rewards.", "FILE"),
    option(
        "--window",
        "How long after a decision an event counts, such as 7d; '' if all are in.",
        "TIME",
    ),
    option("--event-time", "When an event happened. [the column of times]"),
    option("--weight", "How many rows each stands for, if the log was sampled."),
    option("--time", "Orders the rows for a split. [timestamp or time]"),
    option("--user", "Marks rows that belong together; '' for none. [user_id and the like]"),
    option("--position", "The slot or step. [position]"),
    option("--episode", "The slate or episode."),
    option("--domain", "The domain or logger that each row came from."),
    option("--available", "The actions on offer in each row."),
    option("--actions", "An action that exists, logged or not. Repeatable.", "A", multiple=True),
    option("--items", "A table of the actions' features.", "FILE"),
    flag("--continuous", "The actions are numbers, such as bids."),
    option(
        "--format", "csv, parquet, arrow, json, excel, vw, cb_adf or dsjson. [detected]", "NAME"
    ),
    option("--categories", "A column of codes that only look like numbers.", multiple=True),
    option("--separator", "Between fields, such as ';' or tab.", "MARK"),
    option("--decimal", "The decimal mark: . or ,", "MARK"),
    option("--time-format", "How times are written, such as %d/%m/%Y.", "FORMAT"),
    option("--sheet", "The sheet of a workbook.", "NAME"),
    option("--encoding", "The text encoding, such as cp1252.", "NAME"),
    option("--logger", "The logger as 'PATTERN*'; with --campaign, random or bts.", "POLICY"),
    option("--scheduler", "Score the rows on this Dask cluster.", "ADDRESS"),
)
CAMPAIGN = group(
    "The Open Bandit Dataset, in place of LOG",
    choice("--campaign", "Fetched on first use.", "all", "men", "women"),
    option("--data-dir", "The full release's folder or zip. [the small release]", "PATH"),
)
LEARNING = group(
    "With no candidate, policies are learned from the earlier rows",
    number("--train-share", "The share of rows to learn from. [0.7]"),
    flag("--interactions", "Let the linear model prefer different actions in different contexts."),
    flag("--ipw-learner/--no-ipw-learner", "Add the IPW learner. [with --campaign]"),
)
CONFIDENCE = number("--confidence", "The intervals' level. [0.95]")
LOGGERS = option(
    "--loggers",
    "A domain's logger: the column of its probability of each logged action. Repeatable. "
    "A pattern such as 'p_{domain}', or estimate, serves for all domains.",
    "DOMAIN=COLUMN",
    multiple=True,
)
ESTIMATING = group(
    "Estimates",
    option(
        "--estimator",
        "ips, snips, dm, dr, auto, clipped_dr:5, ...; a wrong name lists them all. Repeatable. "
        "[auto, ips and snips; with a model also dm and dr]",
        "NAME",
        multiple=True,
    ),
    choice("--interval", "[safe]", "safe", "bootstrap", "normal", "none"),
    CONFIDENCE,
    number("--resamples", "For the bootstrap. [200]", int),
    number("--seed", "For the bootstrap and the IPW learner.", int),
    LOGGERS,
    option("--embedding", "What similar actions share, for mips."),
    option("--marginals", "The candidate's chance of the item in its slot, for iips."),
    option("--logger-marginals", "The logger's."),
    number("--bandwidth", "For the kernel estimators. [tuned]"),
)
CERTIFYING = group(
    "The certificate",
    number("--delta", "The most that the chance of a false certificate may be. [0.05]"),
    option("--baseline", "The policy to beat. [today's]", "POLICY"),
    option(
        "--guardrail",
        "A column that must not get much worse, as click:fall=1% or refund:rise=5%:range=0,200. "
        "Repeatable.",
        "LIMIT",
        multiple=True,
    ),
    number("--margin", "Ship if no worse by more than this share, such as 1%. [0: better]", share),
    number("--cap", "In place of a range: count any reward above this as this much."),
    number("--budget", "The share of today's reward that a rollout may lose, such as 2%.", share),
    number("--looks", "How often you may ask as the log grows; 0 for no limit. [0]", int),
    number("--tried", "How many candidates were tried on these rows, if more than given.", int),
    flag("--adaptive/--no-adaptive", "Whether the logger learned as it ran. [unless shown not]"),
    number("--min-propensity", "A floor that the logger kept under every action's probability."),
    number("--expected-lift", "The lift to plan the rows needed for. [the estimate]"),
)
ACROSS = group(
    "Domains",
    option("--target", "The domain that the candidate is for.", "DOMAIN", required=True),
    LOGGERS,
    option("--cluster", "auto, mean_reward, all, target, or sources as a,b,c. [auto]", "HOW"),
    number("--size", "The domains in the cluster, the target included.", int),
    choice(
        "--form",
        "Ours, COPE as its authors print it, or that with each row's own model. [adaptive]",
        "adaptive",
        "printed",
        "own_domain",
    ),
    choice("--ratios", "Density ratios of the contexts. [estimate]", "estimate", "same"),
    number("--ratio-cap", "The most that a density ratio may multiply a row's weight by. [5]"),
    CONFIDENCE,
)
JSON = flag("--json", "Print JSON, and nothing else.")
SEGMENT = option("--segment", "Also give the lift for each value of this column.")
SHARED = CANDIDATES | READING | CAMPAIGN | LEARNING
REPORTING = SHARED | CERTIFYING | ESTIMATING | group("Segments", SEGMENT)
TABLE = option("--out", "Also save the table.", "FILE.csv")
PAGE = option("--out", "The page; with --parameters, a folder. [report.html; reports]", "PATH")
PARAMETERS = option("--parameters", "A YAML file of many reports to run and compare.", "FILE")

BY_NAME = {str(each.name): each for options in REPORTING.values() for each in options}  # a report's
EVERY = BY_NAME | {str(each.name): each for each in [*ACROSS["Domains"], PAGE, PARAMETERS, JSON]}
PLURALS = {"estimators": "estimator", "guardrails": "guardrail"}  # Python takes these as lists


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, as plain data."""
    kept = {name: value for name, value in values.items() if value not in (None, ())}
    if isinstance(log := kept.get("log"), tuple) and len(log) == 1:
        kept["log"] = log[0]
    return {name: list(v) if isinstance(v, tuple) else v for name, v in kept.items()}
