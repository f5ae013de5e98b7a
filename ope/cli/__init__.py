"""The `ope` command. Nothing numerical is imported until there is work to do."""

from __future__ import annotations

import json
import logging
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ope.errors import InputError
from ope.report import write_report, write_reports
from ope.settings import files, options
from ope.settings.wording import in_options, notes

if TYPE_CHECKING:
    from ope.settings.analysis import Analysis

NOT_CERTIFIED, BAD_INPUT, CRASHED, INTERRUPTED = 1, 2, 3, 130


class Command(click.Command):
    """A command with its options under headings, which never fails with status 1."""

    def __init__(self, name: str, *, groups: dict[str, list[click.Option]], **more: Any) -> None:
        super().__init__(name, no_args_is_help=True, **more)
        self.groups = groups
        self.params += [option for group in groups.values() for option in group]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in self.groups.items():
            records = [option.get_help_record(ctx) for option in group]
            with formatter.section(title):
                formatter.write_dl(list(filter(None, records)), col_max=24)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            names = ", ".join(sorted(p.opts[0] for p in self.params if p.name != "log"))
            raise click.UsageError(f"{error.format_message()}\nChoose from {names}.", ctx) from None

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback is not None
        try:
            status = self.callback(options.given(ctx.params)) or 0
        except KeyboardInterrupt:
            logging.disable()  # papermill would report the kernel that we stopped
            status = INTERRUPTED
        except BrokenPipeError:  # as under `| head`
            status = CRASHED
        except BaseException as error:  # a panic in compiled code is not an Exception
            status = _complain(error)
            _hint_at_repeating(ctx.params, str(error))
        ctx.exit(status)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ope-book", prog_name="ope")
def main() -> None:
    """Off-policy evaluation: from a log and a candidate policy to "is it safe to ship?".

    LOG has a row for each decision: the action, its reward, and the probability with which it was
    chosen. It can be CSV, Parquet, JSON Lines, Excel or Vowpal Wabbit, or a folder of such files.

    \b
      ope evaluate log.csv --candidate new_p
      ope certify log.csv --candidate new_p
      ope report log.csv --candidate new_p --out report.html
      ope report --campaign women --out women.html

    Exit status: 0 done or certified, 1 not certified, 2 bad input, 3 any other failure.
    """


def command(groups: dict[str, Any], *outputs: click.Option) -> Callable[..., click.Command]:
    """Add a command. It is called with one dict: the options that were set."""
    log, output = (
        click.Argument(["log"], nargs=-1),
        options.group("Output", *outputs, options.JSON),
    )
    return main.command(cls=Command, params=[log], groups=output | groups)


@command(
    options.SHARED | options.ESTIMATING, options.option("--out", "Also save the table.", "FILE.csv")
)
def evaluate(settings: dict[str, Any]) -> None:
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
    table, log = analysis.estimates, analysis.log
    if out:
        files.write({Path(out): table.map(_inert).to_csv(index=False)})
    columns = ["policy", "estimator", "value", "ci_low", "ci_high", "ess"]
    digits = {"float_format": "{:#.4g}".format, "formatters": {"ess": "{:,.0f}".format}}
    lines = [f"{len(log):,} rows; the logger's mean reward is {log.mean_reward:.4g} per row."]
    lines += [table[columns].to_string(index=False, na_rep="-", **digits), *notes(table)]
    lines += map(in_options, analysis.how_learned)
    _print(settings, table.to_dict("records"), "\n".join(lines))


@command(options.SHARED | options.CERTIFYING)
def certify(settings: dict[str, Any]) -> int:
    """Say whether a candidate is shown to beat the logger.

    Exits with 0 if it is and 1 if not. Of several candidates the best is reported, and the error
    rate allows for the choice.

    \b
      ope certify log.csv --candidate new_p && echo ship it
      ope certify log.csv --candidate new_p --candidate new_action --budget 0.02 --json
      ope certify shop.csv --action item --propensity p --candidate new_p \\
          --reward revenue --reward-range 0 200
    """
    analysis = _analysis(settings)
    result = analysis.certificate
    lines = [
        result.verdict,
        *map(in_options, [*result.notes, *result.advice, *analysis.how_learned]),
    ]
    _print(settings, result.to_dict(), "\n".join(lines))
    return 0 if result.certified else NOT_CERTIFIED


@command(
    options.REPORTING,
    options.option(
        "--out", "The page; with --parameters, a folder. [report.html; reports]", "PATH"
    ),
    options.option("--parameters", "A YAML file of many reports to run and compare.", "FILE"),
)
def report(settings: dict[str, Any]) -> int:
    """Write the verdict and its evidence as one page to share.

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
    if "parameters" not in settings:
        out = Path(settings.get("out", "report.html"))
        if "out" not in settings:
            files.check_output(out, ".html", {}, named=False)
        found = write_report(out=out, **_without_output(settings))
        wrote = f"Wrote {out} and {out.with_suffix('.ipynb')}."
        _print(settings, found, "\n".join([found["verdict"], *found["notes"], wrote]))
        return 0
    from ope.settings.parameters import read_runs

    folder = Path(settings.get("out", "reports"))
    runs = read_runs(Path(settings["parameters"]), _without_output(settings))
    results = write_reports(folder, runs)
    failed = [_complain(r["error"], f"{r['name']}: ") for r in results if "error" in r]
    lines = [f"{r['name']}: {r.get('verdict', 'Failed.')}" for r in results]
    _print(settings, results, "\n".join([*lines, f"Wrote {folder / 'index.html'}."]))
    return max(failed, default=0)


@command(options.ACROSS | options.CANDIDATES | options.READING)
def across(settings: dict[str, Any]) -> None:
    """Estimate a value in one domain with the help of others (COPE).

    For a target whose own log is small, deterministic or lacks some actions. The candidate must
    give every action's probability, on every domain's rows. This is an estimate, not a certificate.

    \b
      ope across log.csv --domain device --target tablet --candidate 'p_*' --context basket

    --loggers also takes estimate, or a pattern such as 'p_{domain}'.
    """
    result = _analysis(settings).across
    _print(settings, result.to_dict(), str(result))


def _without_output(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in ("json", "out", "parameters")}


def _analysis(settings: dict[str, Any]) -> Analysis:
    from ope.settings.analysis import Analysis

    return Analysis(**_without_output(settings))


def _print(settings: dict[str, Any], data: Any, text: str) -> None:
    if hasattr(sys.stdout, "reconfigure"):  # a label that the terminal lacks must not end the run
        sys.stdout.reconfigure(errors="backslashreplace")
    click.echo(json.dumps(files.plain(data), indent=2) if settings.get("json") else text)


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet won't run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell


def _hint_at_repeating(values: dict[str, Any], message: str) -> None:
    """A column's name may hold a comma, so a list of columns is taken for one name."""
    for name in ("candidate", "context", "categories", "on"):
        if any("," in value and value in message for value in values[name]):
            click.echo(f"To give several, repeat --{name}.", err=True)


def _complain(error: BaseException, where: str = "") -> int:
    """Print one failure, and return its status."""
    if isinstance(error, InputError):
        click.echo(f"Error: {where}{in_options(str(error))}", err=True)
        return BAD_INPUT
    traceback.print_exception(error)
    click.echo(f"Error: {where}ope failed unexpectedly. This is not a verdict.", err=True)
    return CRASHED
