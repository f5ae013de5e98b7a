"""Tables, figures and computed prose for chapters and reports.

Each output carries plain text with every digit that the reader sees, which is what nbval compares.
"""

from __future__ import annotations

import ast
import html
import inspect
import io
import re
import textwrap
from base64 import b64encode
from collections.abc import Mapping
from itertools import pairwise, product
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ope.errors import check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#767676", "#000000"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY)

# A display name is a policy's own, or an estimator's acronym with perhaps a word before it.
_ACRONYMS = ("IPS", "SNIPS", "DM", "DR", "SNDR", "DRos", "SIPS", "SNSIPS", "RIPS", "IIPS", "COPE")
_WORDS = ("", "Clipped ", "Switch ", "Cascade ", "Kernel ")
_NAMES = ["Uniform", "Greedy", "Softmax", "IPW learner", *map("".join, product(_WORDS, _ACRONYMS))]
NAMES = {each.lower().replace(" ", "_"): each for each in _NAMES}
NAMES |= {"epsilon_greedy": "ε-greedy", "pseudo_inverse": "Pseudo-inverse"}
COLORS = {
    "uniform": GREY,
    "greedy": RED,
    "epsilon_greedy": BLUE,
    "softmax": GREEN,
    "ipw_learner": PURPLE,
}

_WIDTH = 6.4  # inches: narrow enough that 11-point text can still be read on a phone
_STYLE = {
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})".replace("#", ""),
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "lines.linewidth": 2,
}
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # a pair of dollar signs in a label is not a formula


def check_parameters() -> None:
    """Stop a chapter that papermill gave a parameter it doesn't have. papermill only warns.

    Raises:
        InputError: If the chapter's cell of parameters lacks one that was given.
    """
    from IPython.core.getipython import get_ipython

    shell = get_ipython()
    # papermill puts its values in a cell with this comment, straight after the chapter's own.
    for declared, given in pairwise(shell.user_ns["In"] if shell else []):
        if given.startswith("# Parameters\n"):
            for parameter in _assigned(given):
                check_choice("parameter", parameter, _assigned(declared))
            return


def _assigned(code: str) -> list[str]:
    lines = ast.parse(code).body
    return [ast.unparse(line.targets[0]) for line in lines if isinstance(line, ast.Assign)]


def name(key: object) -> str:
    """Return the book's name for a policy or estimator; any other label stays as it is.

    Args:
        key: A name as the package spells it.

    Returns:
        The name to show.

    >>> name("epsilon_greedy"), name("my_ranker")
    ('ε-greedy', 'my_ranker')
    """
    return NAMES.get(str(key), str(key))


def number(value: Any, spec: str | None = None) -> str:
    """Format one value as tables do: floats to four places, unless `spec` says otherwise.

    Args:
        value: A number, a truth value, a missing value or anything else that has a text.
        spec: A format for numbers, as `format` takes it.

    Returns:
        The text of the cell.

    >>> [number(x) for x in (0.00613, -1e-9, 21739, True, float("nan"))], number(0.25, ".0%")
    (['0.0061', '0.0000', '21,739', 'yes', '–'], '25%')
    """
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value) is True:
        return "–"
    if not isinstance(value, Real):
        return str(value)
    spec = spec or ("," if isinstance(value, Integral) else ",.4f")
    text = format(value, spec)
    # The sign of a rounded zero can differ between machines.
    return text if re.search("[1-9]|inf", text) else format(abs(value), spec)


def escape(text: object) -> str:
    """Make someone else's text safe inside `say`, or any other Markdown or HTML.

    Args:
        text: Any label or value.

    Returns:
        One line, in which each character with a meaning in markup is an HTML entity.

    >>> escape("<b>*new*")
    '&#60;b&#62;&#42;new&#42;'
    """
    line = " ".join(str(text).splitlines())
    coded = re.sub(r"""[\\`*_{}\[\]<>&#|~$!@:=+"']|^[\s-]""", lambda m: f"&#{ord(m[0])};", line)
    return coded.replace("&#36;", "<span>&#36;</span>")  # MathJax pairs no dollars across tags


def escape_plot(text: object) -> str:
    r"""Make someone else's text safe as a label in a figure.

    Args:
        text: Any label or value.

    Returns:
        The text with its dollar signs escaped, so that Matplotlib sees no formula.

    >>> print(escape_plot("$5 to $10"))
    \$5 to \$10
    """
    return str(text).replace("$", r"\$")


def say(markdown: str) -> None:
    """Show a paragraph of Markdown, so that prose can quote what was just computed.

    Args:
        markdown: The paragraph. Its common indent is removed.

    >>> say(f"The log has **{18} clicks**.")
    The log has **18 clicks**.
    """
    text = inspect.cleandoc(markdown)
    _show(text, {"text/markdown": text})


def table(
    frame: pd.DataFrame,
    caption: str = "",
    *,
    formats: str | Mapping[Any, str] | None = None,
    folded: bool = False,
) -> None:
    """Show every row and column of a frame, under a plain-text caption.

    Args:
        frame: The table. Its index is shown if it has a name or holds labels. Policies and
            estimators get their display names.
        caption: Plain text to put above it.
        formats: One format for all floats, or one per column (see `number`).
        folded: Show only the caption until the reader opens it.

    >>> table(pd.DataFrame({"policy": ["greedy"], "ips": [0.01533], "rows": [3000]}))
    policy     IPS   rows
    Greedy  0.0153  3,000
    """
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        labels = [label or "" for label in frame.index.names]
        frame = frame.reset_index(names=labels, allow_duplicates=True)
    columns, numeric = [], []
    for label, values in frame.items():
        for_floats = formats if values.dtype.kind == "f" else None
        spec: Any = formats.get(label) if isinstance(formats, Mapping) else for_floats
        heading = " ".join(map(name, label if isinstance(label, tuple) else [label])).strip()
        columns.append([heading, *(name(number(value, spec)) for value in values)])
        numeric.append(all(re.fullmatch(r"[-+−–\[\d.,%×e\] ]*|-?inf", x) for x in columns[-1][1:]))

    rows, widths = list(zip(*columns, strict=True)), [max(map(len, each)) for each in columns]
    line = "  ".join(f"{{:{'>' * right}{w}}}" for right, w in zip(numeric, widths, strict=True))
    lines = [line.format(*row).rstrip() for row in rows]
    head = _row("th", rows[0], numeric)
    body = "\n".join(_row("td", row, numeric) for row in rows[1:])
    markup = f"<table><thead>{head}</thead><tbody>\n{body}\n</tbody></table>"
    markup = f'<div class="ope-table {_NO_MATH}" tabindex="0">{markup}</div>'
    markup = _fold(caption, markup) if folded else _caption(caption) + markup
    _show("\n".join([caption, *lines] if caption else lines), {"text/html": markup})


def _fold(label: str, content: str) -> str:
    summary = f'<summary class="{_NO_MATH}">{html.escape(label)}</summary>'
    return f'<details class="ope-folded">{summary}{content}</details>'


def _row(tag: str, texts: tuple[str, ...], numeric: list[bool]) -> str:
    cells = ""
    for text, right in zip(texts, numeric, strict=True):
        style = "text-align:right" if right else "text-align:left"
        if tag == "td" and (right or len(text) <= 16):
            style += ";white-space:nowrap"
        cells += f'<{tag} style="{style}">{html.escape(text)}</{tag}>'
    return f"<tr>{cells}</tr>"


def _caption(text: str) -> str:
    marked = re.sub(r"^(Table|Figure) \w+\.", r"<b>\g<0></b>", html.escape(text))
    return f'<p class="ope-caption {_NO_MATH}">{marked}</p>' if text else ""


def source(*definitions: Any) -> None:
    """Show the package's own code for some functions, folded until the reader opens it.

    Args:
        *definitions: Functions or classes of one module.
    """
    code = "\n\n".join(textwrap.dedent(inspect.getsource(each)) for each in definitions)
    label = f"The package's code, from {definitions[0].__module__.replace('.', '/')}.py"
    _show(code, {"text/markdown": _fold(label, f"\n\n```python\n{code}```\n\n")})


def subplots(
    nrows: int = 1, ncols: int = 1, *, height: float = 3.6, **options: Any
) -> tuple[Figure, Any]:
    """Start a figure in the book's style and width.

    Args:
        nrows: The number of rows of panels.
        ncols: The number of columns.
        height: The figure's height in inches.
        **options: Passed to `Figure.subplots`.

    Returns:
        The figure, and its one panel or an array of them.

    >>> fig, (left, right) = subplots(1, 2, sharey=True)
    """
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
    fig = Figure(figsize=(_WIDTH, height), layout="constrained")
    return fig, fig.subplots(nrows, ncols, **options)


def figure(fig: Figure, title: str, *, caption: str, alt: str) -> None:
    """Show a figure with its message as the title, a caption, and alt text, all plain text.

    Args:
        fig: A figure from `subplots`.
        title: What the reader should take from it.
        caption: What is plotted, and from which rows.
        alt: What it looks like, for a reader who can't see it.

    >>> fig, ax = subplots()
    >>> bars = ax.bar(["men", "women"], [18, 18])
    >>> figure(fig, "Clicks are rare", caption="Clicks by campaign.", alt="Two equal bars.")
    Clicks are rare. Two equal bars.
    Clicks by campaign.
    """
    heading = escape_plot(textwrap.fill(title, 60))
    fig.suptitle(heading, x=0.015, ha="left", fontsize=12, fontweight="bold")
    png = io.BytesIO()
    fig.savefig(png, format="png", dpi=160, facecolor="white", metadata={"Software": None})
    description = f"{title.rstrip('.')}. {alt}"
    about = {"alt": description, "width": round(105 * fig.get_figwidth())}
    _show(description, {"image/png": b64encode(png.getvalue()).decode()}, {"image/png": about})
    _show(caption, {"text/html": _caption(caption)})


def _show(text: str, rich: dict[str, str], metadata: dict[str, Any] | None = None) -> None:
    """Rich in a notebook, plain text anywhere else."""
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    if get_ipython():
        display({"text/plain": text, **rich}, metadata=metadata, raw=True)
    else:
        print(text)
