"""Running a command: however it ends, it gives the right status and leaves no copy of the log."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import click

from ope.errors import InputError
from ope.settings.options import EVERY
from ope.settings.spelling import in_options

DONE, NOT_CERTIFIED, BAD_INPUT, CRASHED, INTERRUPTED = 0, 1, 2, 3, 130
STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def as_program(work: Callable[[], Any]) -> Any:
    """Do a process's only work, which Ctrl-C or `kill` ends at once, together with the process.

    Python handles a signal only on the main thread, between calls into compiled code. So the work
    is done on another thread, while this one waits for it or for the signal.
    """
    gc.set_threshold(100_000)  # importing makes many objects, and no garbage
    atexit.register(gc.freeze)  # or else Python ends with a long search for cycles
    for stop in STOPS:
        if signal.getsignal(stop) == signal.SIG_DFL:  # `nohup` has its own plans
            signal.signal(stop, signal.default_int_handler)
    try:
        job = ThreadPoolExecutor(1).submit(work)
        while not job.done():
            wait([job], timeout=0.1)  # on Windows, an endless wait can't be interrupted
    except KeyboardInterrupt:
        logging.disable()  # papermill would report the kernel that we stop
        atexit._run_exitfuncs()  # they delete temporary files; a usual exit would wait for the work
        os._exit(INTERRUPTED)
    return job.result()


def run(command: Callable[[dict[str, Any]], int], settings: dict[str, Any]) -> int:
    """The command's status. No failure gives 1, which is a verdict."""
    try:
        if settings.get("log") != "-":
            return command(settings)
        with tempfile.TemporaryDirectory(prefix="ope-") as folder:
            return command(settings | {"log": _save_standard_input(folder)})
    except KeyboardInterrupt:
        return INTERRUPTED
    except BaseException as error:  # a panic in compiled code is not an Exception
        return complain(error, settings)


def complain(error: BaseException, settings: dict[str, Any], where: str = "") -> int:
    """Print one failure, and return its status."""
    if isinstance(error, InputError):
        click.echo(f"Error: {where}{in_options(error.message)}{_hint(error, settings)}", err=True)
        return BAD_INPUT
    if not isinstance(error, OSError):  # which is the machine's trouble, and no fault of the code
        traceback.print_exception(error)
    if not isinstance(error, BrokenPipeError):  # as under `| head`
        what = str(error) if isinstance(error, OSError) else "ope failed unexpectedly"
        click.echo(f"Error: {where}{what}. This is not a verdict.", err=True)
    return CRASHED


def _hint(error: InputError, settings: dict[str, Any]) -> str:
    """A column's name may hold a comma, so a list of columns is taken for one name."""
    lists = [name for name in settings.keys() & EVERY if EVERY[name].multiple]
    wrong = [n for n in lists for v in settings[n] if "," in v and "=" not in v and v in str(error)]
    return f" To give several, repeat {EVERY[wrong[0]].opts[0]}." if wrong else ""


def _save_standard_input(folder: str) -> str:
    """A log of `-` becomes a file, since it may be read twice, or by a report's kernel."""
    try:
        with Path(folder, "stdin").open("wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
    except OSError as error:
        where = f"Can't copy standard input to {tempfile.gettempdir()} ({error.strerror})"
        raise OSError(f"{where}. Set TMPDIR to a folder with room, or give a file") from error
    return copy.name
