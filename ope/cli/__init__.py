"""The four commands. Each takes one dict, of the options that were set, and gives its status.

`parsing` turns words into settings, `output` prints the answer, and `running` sees that every way
of ending has its status and leaves nothing behind. Nothing numerical is imported until there is
work to do.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import ope
from ope.cli import output
from ope.cli.parsing import Group
from ope.cli.running import DONE, NOT_CERTIFIED, complain
from ope.errors import InputError, Message, Option
from ope.settings import files
from ope.settings.options import ACROSS, BUILT_IN, CERTIFYING, ESTIMATING, OUTPUT

ESTIMATES, CERTIFICATE = {"Estimates": ESTIMATING}, {"The certificate": CERTIFYING}
WITHOUT_OWN = {"Without a log or a candidate of your own": BUILT_IN}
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


@main.command(groups={"Output": ["--json", "--out"], **ESTIMATES, **WITHOUT_OWN})
def evaluate(settings: dict[str, Any]) -> int:
    """Estimate each candidate's value, with intervals.

    \b
      ope evaluate log.csv --candidate new_p
      ope evaluate shop.csv --action item --reward click --propensity p --candidate 'p_*'
      ope evaluate log.csv --join scores.csv --on request_id --candidate v2_p --json
      ope evaluate log.csv --context device --context basket
    """
    from ope.settings.analysis import Analysis

    if out := settings.get("out"):
        files.check_output(Path(out), ".csv", settings)
    analysis = Analysis(**settings)
    table = analysis.estimates
    if out:
        files.write({Path(out): output.as_csv(table)})
    today = f"today's policy has a mean reward of {analysis.today:.4g} per {analysis.per}"
    lines = [f"{analysis.size:,} {analysis.per}s; {today}.", output.as_text(table)]
    lines += [*analysis.about_estimates(analysis.notes), *analysis.notes]
    output.answer(settings, table.to_dict("records"), lines)
    return DONE


@main.command(groups={"Runs": ["--json", "--parameters"], **CERTIFICATE, **WITHOUT_OWN})
def certify(settings: dict[str, Any]) -> int:
    """Decide whether to ship a candidate, reject it or wait for more rows.

    Exits with 0 to ship, and with 1 otherwise. Of several candidates the best is reported, and the
    error rate allows for the choice. With --parameters it reads the file that `ope report` does,
    and exits with 0 only if every run in it ships.

    \b
      ope certify log.csv --candidate new_p && echo ship it
      ope certify log.csv --candidate new_p --candidate new_action --budget 0.02 --json
      ope certify shop.csv --action item --propensity p --candidate new_p \\
          --reward click --guardrail revenue:fall=2%:range=0,200
    """
    from ope.settings.analysis import Analysis

    if "parameters" in settings:
        from ope.settings.parameters import attempt_each, read_runs

        runs = read_runs(Path(settings["parameters"]), settings)
        results = attempt_each(runs, lambda _, run: Analysis(**run).certificate)
        failed = _answer_each(settings, results)
        return failed or (DONE if all(r.certified for r in results.values()) else NOT_CERTIFIED)
    result = Analysis(**settings).certificate
    output.answer(settings, result.to_dict(), result.lines)
    return DONE if result.certified else NOT_CERTIFIED


@main.command(groups={"Output": OUTPUT, **CERTIFICATE, **ESTIMATES, **WITHOUT_OWN})
def report(settings: dict[str, Any]) -> int:
    """Write the decision and its evidence as one page to share.

    The page needs no network and holds no row of the log. The executed notebook is saved beside it.
    It is report.html unless --out says otherwise, and many reports go in the folder `reports`.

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
    from ope.report.writing import INDEX, write_page, write_pages
    from ope.settings.parameters import read_runs

    shared = {k: v for k, v in settings.items() if k not in ("json", "out", "parameters")}
    if "parameters" in settings:
        folder = Path(settings.get("out", "reports"))
        results = write_pages(folder, read_runs(Path(settings["parameters"]), shared))
        return _answer_each(settings, results, f"Wrote {folder / INDEX}.")
    out = Path(settings.get("out", "report.html"))
    found = write_page(out, shared, named="out" in settings).certificate
    wrote = f"Wrote {out} and {out.with_suffix('.ipynb')}."
    output.answer(settings, found.to_dict(), [*found.lines, wrote])
    return DONE


@main.command(groups={"Domains": [*ACROSS, "--loggers", "--confidence", "--json"]})
def across(settings: dict[str, Any]) -> int:
    """Estimate a value in one domain with the help of others (COPE).

    For a target whose own log is small, deterministic or lacks some actions. The candidate must
    give every action's probability, on every domain's rows. This is an estimate, not a certificate.

    \b
      ope across log.csv --domain device --target tablet --candidate 'p_*' --context basket
    """
    from ope.settings.analysis import Analysis

    analysis = Analysis(**settings)
    if len(analysis.given) != 1 or "target" not in settings:
        raise InputError(f"Give one {Option('candidate')}, and the domain as {Option('target')}.")
    options = analysis.keywords(ope.evaluate_across)
    result = ope.evaluate_across(analysis.log, *analysis.given.values(), **options)
    output.answer(settings, result.to_dict(), result.lines)
    return DONE


def _answer_each(settings: dict[str, Any], results: dict[str, Any], *last: str) -> int:
    """Print each run's result under its name. The status is that of the worst failure, if any."""
    status, data, lines = DONE, [], []
    for name, result in results.items():
        if failed := isinstance(result, Exception):
            status = max(status, complain(result, {}, f"{name}: "))
        data.append({"name": name} | ({"error": result} if failed else result.to_dict()))
        for place, line in enumerate(["Failed."] if failed else result.lines):
            lines.append(Message("  " if place else f"{name}: ", line))
    output.answer(settings, data, [*lines, *last])
    return status
