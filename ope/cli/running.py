"""Running a command: however it ends, it gives the right status and leaves no copy of the log."""

from __future__ import annotations

import atexit
import gc
import logging
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ope.errors import InputError
from ope.settings import options
from ope.settings.spelling import in_options

DONE, NOT_CERTIFIED, BAD_INPUT, CRASHED, INTERRUPTED = 0, 1, 2, 3, 130
STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def run(command: Callable[[dict[str, Any]], int], settings: dict[str, Any]) -> int:
    """The command's status. No failure gives 1, which is a verdict."""
    atexit.register(gc.freeze)  # or else Python ends with a long search for cycles
    try:
        with _stops_as_interrupts(), _standard_input_saved(settings) as saved:
            return command(saved)
    except KeyboardInterrupt:
        logging.disable()  # papermill would report the kernel that we stopped
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        return CRASHED
    except BaseException as error:  # a panic in compiled code is not an Exception
        status = complain(error)
        _hint_at_repeating(settings, str(error))
        return status


def complain(error: BaseException, where: str = "") -> int:
    """Print one failure, and return its status."""
    if isinstance(error, InputError):
        click.echo(f"Error: {where}{in_options(error.message)}", err=True)
        return BAD_INPUT
    traceback.print_exception(error)
    click.echo(f"Error: {where}ope failed unexpectedly. This is not a verdict.", err=True)
    return CRASHED


def _hint_at_repeating(settings: dict[str, Any], message: str) -> None:
    """A column's name may hold a comma, so a list of columns is taken for one name."""
    for name, option in options.BY_NAME.items():
        values = settings.get(name, []) if option.multiple and option.metavar != "LIMIT" else []
        if any("," in value and value in message for value in values):
            click.echo(f"To give several, repeat {option.opts[0]}.", err=True)


@contextmanager
def _stops_as_interrupts() -> Iterator[None]:
    """Left alone, `kill` or a closed terminal ends Python before it deletes temporary files."""
    may_handle = threading.current_thread() is threading.main_thread()
    stops = [stop for stop in STOPS if may_handle and signal.getsignal(stop) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


@contextmanager
def _standard_input_saved(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A log of `-` becomes a file, since it may be read twice, or by a report's kernel."""
    if settings.get("log") != "-":
        yield settings
        return
    with tempfile.TemporaryDirectory(prefix="ope-") as folder:
        path = Path(folder, "stdin")
        with path.open("wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        yield settings | {"log": str(path)}
