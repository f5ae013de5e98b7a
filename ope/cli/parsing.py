"""From the words of a command line to settings, where Click's own ways won't do."""

from __future__ import annotations

from collections import Counter
from typing import Any

import click

from ope.cli.running import run
from ope.settings import options


class Group(click.Group):
    """Commands whose patterns stay patterns: on Windows, Click would match them against files."""

    def main(self, *args: Any, **more: Any) -> Any:
        return super().main(*args, windows_expand_args=False, **more)


class Command(click.Command):
    """A command with its options under headings. Its function takes those that were set."""

    def __init__(self, name: str, *, groups: options.Groups, **more: Any) -> None:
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
            _, _, given = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            names = ", ".join(sorted(p.opts[0] for p in self.params if p.name != "log"))
            raise click.UsageError(f"{error.format_message()}\nChoose from {names}.", ctx) from None
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:  # Click would keep the last, in silence
                raise click.UsageError(_given_twice(option), ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback is not None
        ctx.exit(run(self.callback, options.given(ctx.params)))


def _given_twice(option: click.Parameter) -> str:
    message = f"{option.opts[0]} takes one value, but is given more than once."
    if option is options.REWARD:
        message += (
            " Choose one goal. In certify and report, protect the others with guardrails, such as"
            " --guardrail COLUMN:fall=0.01."
        )
    return message
