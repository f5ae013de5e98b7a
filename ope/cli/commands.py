"""The four commands. Each takes one dict, of the options that were set, and gives its status."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ope
from ope.cli import output
from ope.cli.parsing import Command, Group
from ope.cli.running import DONE, NOT_CERTIFIED, complain
from ope.settings import files, options
from ope.settings.notes import about_estimates

if TYPE_CHECKING:
    from ope.settings.analysis import Analysis

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group(cls=Group, context_settings=HELP)
@click.version_option(ope.__version__, prog_name="ope")
def main() -> None:
    """Off-policy evaluation: from a log and a candidate policy to "is it safe to ship?".

    LOG has a row for each decision: the action, its reward, and the probability with which it was
    chosen. It can be CSV, Parquet, JSON Lines, Excel or Vowpal Wabbit, a folder of such files, or
    - for standard input.

    \b
      ope evaluate log.csv --candidate new_p
      ope certify log.csv --candidate new_p
      ope report log.csv --candidate new_p --out report.html
      ope report --campaign women --out women.html

    Exit status: 0 done or ship, 1 any other decision, 2 bad input, 3 any other failure.
    """


def command(groups: options.Groups, *outputs: click.Option) -> Callable[..., click.Command]:
    """Add a command that takes a log and these options."""
    groups = options.group("Output", *outputs, options.JSON) | groups
    return main.command(cls=Command, params=[click.Argument(["log"], nargs=-1)], groups=groups)


@command(options.SHARED | options.ESTIMATING, options.TABLE)
def evaluate(settings: dict[str, Any]) -> int:
    """Estimate each candidate's value, with intervals.

    \b
      ope evaluate log.csv --candidate new_p
      ope evaluate shop.csv --action item --reward click --propensity p --candidate 'p_*'
      ope evaluate log.csv --join scores.csv --on request_id --candidate v2_p --json
      ope evaluate log.csv --context device --context basket
    """
    if out := settings.get("out"):
        files.check_output(Path(out), ".csv", settings)
    analysis = _analysis(settings)
    table = analysis.estimates
    if out:
        files.write({Path(out): output.as_csv(table)})
    today = f"today's policy has a mean reward of {analysis.today:.4g} per {analysis.per}"
    lines = [f"{len(analysis.log):,} rows; {today}.", output.as_text(table)]
    lines += [*about_estimates(table, analysis.notes), *analysis.notes]
    output.answer(settings, table.to_dict("records"), lines)
    return DONE


@command(options.SHARED | options.CERTIFYING)
def certify(settings: dict[str, Any]) -> int:
    """Decide whether to ship a candidate, reject it or wait for more rows.

    Exits with 0 to ship, and with 1 otherwise. Of several candidates the best is reported, and the
    error rate allows for the choice.

    \b
      ope certify log.csv --candidate new_p && echo ship it
      ope certify log.csv --candidate new_p --candidate new_action --budget 0.02 --json
      ope certify shop.csv --action item --propensity p --candidate new_p \\
          --reward click --guardrail revenue:fall=2%:range=0,200
    """
    result = _analysis(settings).certificate
    output.answer(settings, result.to_dict(), result.lines)
    return DONE if result.certified else NOT_CERTIFIED


@command(options.REPORTING, options.PAGE, options.PARAMETERS)
def report(settings: dict[str, Any]) -> int:
    """Write the decision and its evidence as one page to share.

    The page needs no network and holds no row of the log. The executed notebook is saved beside it.

    \b
      ope report log.csv --candidate new_p --segment device --out report.html
      ope report --campaign women --logger bts --out women.html
      ope report --parameters runs.yml --out reports

    \b
    where runs.yml holds:
      defaults: {delta: 0.05}
      reports:
        men: {campaign: men}
        ours: {log: log.csv, candidate: new_p}
    """
    return _many_reports(settings) if "parameters" in settings else _one_report(settings)


def _one_report(settings: dict[str, Any]) -> int:
    from ope.report.writing import write_page

    out = Path(settings.get("out", "report.html"))
    found = write_page(out, _without_output(settings), named="out" in settings)
    wrote = f"Wrote {out} and {out.with_suffix('.ipynb')}."
    output.answer(settings, found.certificate, [*found.lines, wrote])
    return DONE


def _many_reports(settings: dict[str, Any]) -> int:
    from ope.report.writing import write_pages
    from ope.settings.parameters import read_runs

    folder = Path(settings.get("out", "reports"))
    runs = read_runs(Path(settings["parameters"]), _without_output(settings))
    status, data, lines = DONE, [], []
    for name, result in write_pages(folder, runs).items():
        if isinstance(result, Exception):
            status = max(status, complain(result, f"{name}: "))
            data.append({"name": name, "error": result})
            lines.append(f"{name}: Failed.")
        else:
            data.append({"name": name, "page": result.page} | result.certificate)
            lines.append(f"{name}: {result.lines[0]} Decision: {result.brief['decision']}.")
    output.answer(settings, data, [*lines, f"Wrote {folder / 'index.html'}."])
    return status


@command(options.ACROSS | options.CANDIDATES | options.READING)
def across(settings: dict[str, Any]) -> int:
    """Estimate a value in one domain with the help of others (COPE).

    For a target whose own log is small, deterministic or lacks some actions. The candidate must
    give every action's probability, on every domain's rows. This is an estimate, not a certificate.

    \b
      ope across log.csv --domain device --target tablet --candidate 'p_*' --context basket

    --loggers also takes estimate, or a pattern such as 'p_{domain}'.
    """
    analysis = _analysis(settings)
    result = analysis.across
    data = result.to_dict() | {"notes": [*result.notes, *analysis.notes]}
    output.answer(settings, data, [*result.lines, *analysis.notes])
    return DONE


def _without_output(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in ("json", "out", "parameters")}


def _analysis(settings: dict[str, Any]) -> Analysis:
    from ope.settings.analysis import Analysis

    return Analysis(**_without_output(settings))
