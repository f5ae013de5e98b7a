"""From the words of a command line to settings, where Click's own ways won't do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from ope.cli.running import as_program, run
from ope.settings.options import CANDIDATES, EVERY, NUMBERS, READING, given, name_of

SEVERAL_NUMBERS = [option.opts for option in EVERY.values() if option.type is NUMBERS]
MENDS = {"reward": " Choose one goal, and protect the others with --guardrail COLUMN:fall=0.01."}


class Command(click.Command):
    """A command that takes a log, and options under headings. Its function gets those given."""

    def __init__(self, name: str, *, groups: dict[str, Iterable[str]], **more: Any) -> None:
        groups = groups | {"Candidates": CANDIDATES, "The log": READING}
        self.groups = {title: [EVERY[name_of(each)] for each in groups[title]] for title in groups}
        super().__init__(name, no_args_is_help=True, **more)
        self.params += [option for group in self.groups.values() for option in group]
        self.params.append(click.Argument(["log"], nargs=-1))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in self.groups.items():
            with formatter.section(title):
                formatter.write_dl([r for each in group if (r := each.get_help_record(ctx))], 24)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = _with_numbers_joined(args)
        try:
            _, _, options = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            names = ", ".join(sorted(p.opts[0] for p in self.params if p.name != "log"))
            raise click.UsageError(f"{error.format_message()}\nChoose from {names}.", ctx) from None
        for option, times in Counter(options).items():
            if times > 1 and not option.multiple:  # Click would keep the last, in silence
                twice = f"{option.opts[0]} takes one value, but is given more than once."
                raise click.UsageError(twice + MENDS.get(str(option.name), ""), ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback is not None
        ctx.exit(run(self.callback, given(ctx.params)))


class Group(click.Group):
    """The commands. Called from Python with its words, one leaves the caller's process alone."""

    command_class = Command

    def main(self, args: Any = None, *others: Any, **more: Any) -> Any:
        # On Windows, Click would match a pattern of columns against the names of files.
        work = partial(super().main, args, *others, windows_expand_args=False, **more)
        return as_program(work) if args is None else work()


def _with_numbers_joined(args: list[str]) -> list[str]:
    """Click wants a fixed count of words after a flag, so `--cap -100 300` is given as one.

    A number that names a file or a folder is the log.
    """
    words: list[str] = []
    for word in args:
        is_number = re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", word) and not Path(word).exists()
        joins = is_number and words[-2:-1] in SEVERAL_NUMBERS
        words.append(f"{words.pop()} {word}" if joins else word)
    return words
