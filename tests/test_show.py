"""The display helpers hide nothing, and keep other people's text as text."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from ope import show

AWKWARD = [
    "<b>x</b>",
    "$5 to $10",
    "*a* _b_ `c`",
    "[a](b)",
    "# 1 | 2",
    "- a",
    "a&amp;b",
    "\\",
    "東京",
]


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    monkeypatch.setattr("IPython.core.getipython.get_ipython", object)
    monkeypatch.setattr("IPython.display.display", lambda bundle, **_: bundles.append(bundle))
    return bundles


def test_a_large_table_shows_every_cell(shown):
    values = np.random.default_rng(0).random((200, 40))
    show.table(pd.DataFrame(values))
    assert shown[0]["text/plain"].split()[40:] == [f"{x:.4f}" for x in values.ravel()]
    assert shown[0]["text/html"].count("<td") == values.size


@pytest.mark.parametrize("text", AWKWARD)
def test_tables_keep_text_as_text(shown, text):
    show.table(pd.DataFrame({text: [text]}), text)
    soup = BeautifulSoup(shown[0]["text/html"], "html.parser")
    assert [tag.get_text() for tag in soup.select("p, th, td")] == [text] * 3


@pytest.mark.parametrize("text", AWKWARD)
def test_escaped_text_survives_markdown(text):
    soup = BeautifulSoup(MarkdownIt().render(show.escape(text)), "html.parser")
    assert soup.get_text().strip() == text
    assert {tag.name for tag in soup.find_all()} <= {"p", "span"}


def test_dollars_in_a_figure_are_not_a_formula(shown):
    label = r"$\not_tex{$"
    fig, ax = show.subplots()
    ax.set_xlabel(show.escape_plot(label))
    show.figure(fig, label, caption="", alt="Empty axes.")
    assert shown[0]["text/plain"].startswith(label)


def test_source_is_folded_and_keeps_its_code(shown):
    show.source(show.escape_plot)
    soup = BeautifulSoup(MarkdownIt().render(shown[0]["text/markdown"]), "html.parser")
    assert "open" not in soup.details.attrs and "ope/show.py" in soup.details.summary.text
    assert soup.details.code.text == shown[0]["text/plain"]
