"""Reports: a notebook run by papermill, then saved as one page that needs no network.

`writing` runs the `notebook` made from `template`, whose cells call `sections`, `crosschecks` and
`provenance`. Each of those computes a section, and `pages` fills in its template from `html/`.
"""

from __future__ import annotations

from datetime import timedelta
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from ope.errors import InputError, Option
from ope.report.writing import write_page
from ope.settings.options import PLURALS
from ope.settings.spelling import as_word, many, plain


def write_report(
    log: str | Path | list[str] | None = None, *, out: str | Path, **settings: Any
) -> dict[str, Any]:
    """Write a report and its executed notebook, and return the certificate's fields.

    Args:
        log: The path of the log, or several. Leave it out if the settings name a `campaign`.
        out: The page's path, which ends in .html. The notebook is saved beside it.
        **settings: The options of `ope report`, such as `candidate="new_p"` or
            `logger="softmax:old_score:temperature=1"`. `guardrails` takes a list of
            `ope.Guardrail`, as `certify` does.

    Returns:
        What `ope certify --json` prints, as a dict.

    Raises:
        InputError: If the log or a setting can't be used, if a setting is an object that a saved
            notebook couldn't hold, or if writing would replace an input or a notebook of yours.
    """
    given = {PLURALS.get(name, name): value for name, value in ({"log": log} | settings).items()}
    data = {name: _as_data(name, value) for name, value in given.items() if value is not None}
    return dict(plain(write_page(Path(out), data, named=True).certificate.to_dict()))


def _as_data(name: str, value: Any) -> Any:
    """A setting as the text and numbers that a notebook can be run with."""
    if name == "guardrail":
        return [as_word(name, each) for each in many(value)]
    if name in ("propensity", "softmax", "greedy") and isinstance(value, dict):
        return as_word(name, value)
    if name == "window" and isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if all(isinstance(each, str | PathLike | Real) for each in many(value)):
        return plain(value)
    raise InputError(
        f"{Option(name)} must be text or numbers, so that the report can be run again. Save a "
        "table as a file, and give its path. Save a policy as columns, "
        'policy.predict(log).add_prefix("p_"), and name them "p_*".'
    )
