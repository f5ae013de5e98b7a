"""Messages name options as fields, and what the command makes of them can be pasted."""

import ast
import re
import shlex
from pathlib import Path

import pytest

import ope
from ope.cli import main
from ope.errors import Message, Option
from ope.settings import guardrails
from ope.settings.keywords import keywords, keywords_for
from ope.settings.options import EVERY, PLURALS, given
from ope.settings.spelling import as_command, in_options, spelled
from ope.settings.study import KINDS

PACKAGE = Path(ope.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}
FUNCTIONS = [ope.read_log, ope.evaluate, ope.certify, ope.evaluate_across, ope.paper.pipeline]
# Keywords of functions that the command doesn't call with a choice of the user's.
ONLY_PYTHON = {"at_random", "rescale", "baselines"}


def parsed(words):
    """The settings that these words give, in the first command that takes them."""
    option = next(word for word in words if word.startswith("--"))
    report = main.commands["report"]
    if any(option in p.opts + p.secondary_opts for p in report.params):
        return given(report.make_context("ope", words).params)
    target = [] if option == "--target" else ["--target", "x"]
    return given(main.commands["across"].make_context("ope", [*words, *target]).params)


def texts(tree):
    """Every string but the documentation, and the Python spellings given to an Option."""
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg == "python":
            skipped |= set(map(id, ast.walk(node)))
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [node for node in strings if isinstance(node.value, str) and id(node) not in skipped]


def spelled_by_hand(tree):
    names = "|".join([*EVERY, *PLURALS])
    sentences = [node.value for node in texts(tree) if " " in node.value]
    return [text for text in sentences if re.search(rf"(?<![\w:.-])({names})=", text)]


def named_options():
    """Each Option in the package whose name is written out, with its value if that is too."""
    for where, tree in SOURCES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Option":
                name, *value = node.args
                value += [each.value for each in node.keywords if each.arg == "value"]
                try:
                    value = [ast.literal_eval(each) for each in value]
                except ValueError:
                    value = []
                if isinstance(name, ast.Constant):
                    yield where, Option(name.value, *value)


def test_no_message_spells_an_option_by_hand():
    assert spelled_by_hand(ast.parse('raise InputError(f"Name {x} with user=.")'))
    found = {where: spelled_by_hand(tree) for where, tree in SOURCES.items()}
    assert not {where: texts for where, texts in found.items() if texts}


def test_every_option_that_a_message_names_is_in_the_command():
    named = {(where, PLURALS.get(option.name, option.name)) for where, option in named_options()}
    assert len(named) > 10
    assert not {(where, name) for where, name in named if name not in {*EVERY, *ONLY_PYTHON}}


def test_every_value_that_a_message_suggests_means_the_same_when_pasted():
    suggested = [o for _, o in named_options() if o.value is not ... and o.name not in ONLY_PYTHON]
    suggested += [Option("position", False), Option("time_format", "%d/%m/%Y %H:%M")]
    suggested += [Option("looks", None), Option("interval", None), Option("separator", ";")]
    suggested += [Option("reward_range", (-1.5, 2)), Option("context", ["a b", "x_*"])]
    suggested += [
        Option("propensity", {"a": 0.9, "b": 0.1}),
        Option("window", False),
        Option("estimators", ["ips", "dros:5"]),
    ]
    for option in suggested:
        if option.name == "guardrails":
            continue  # their own test follows
        settings = parsed(shlex.split(spelled(option)))
        for function in FUNCTIONS:
            settings |= keywords_for(function, settings)
        assert _values(settings[option.name]) == _values(option.value), option


def _values(value):
    """Some keywords take a number as text too."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(x).removesuffix(".0") for x in values if x != ""]


@pytest.mark.parametrize("column", ["click", "net: revenue", "a=b", "返品"])
def test_a_guardrail_survives_the_command_line(column):
    limit = {"column": column, "rise": 0.05, "range": (-1.0, 200.0)}
    (text,) = parsed(shlex.split(spelled(Option("guardrails", [limit]))))["guardrail"]
    name, limits = guardrails.from_text(text)
    assert {"column": name} | limits == limit


@pytest.mark.parametrize("text", ["click", "click:drop=1", "c:fall=x", "c:range=0,1", "fall=0.1"])
def test_a_malformed_guardrail_is_shown_the_form(text):
    with pytest.raises(ope.InputError) as caught:
        guardrails.from_text(text)
    assert "--guardrail COLUMN:fall=0.01" in in_options(caught.value.message)


def test_the_user_s_text_is_never_taken_for_an_option():
    message = Message("No column user=3 in time=9/log.csv. Try ", Option("adaptive", False), ".")
    assert in_options(message) == "No column user=3 in time=9/log.csv. Try --no-adaptive."


def test_a_report_s_command_gives_its_settings():
    settings = {"log": ["a b.csv", "c.csv"], "candidate": ["p_*", "-x"], "user": ""}
    settings |= {"reward_range": [-1.0, 5.0], "adaptive": False, "guardrail": ["it's:fall=1%"]}
    assert parsed(shlex.split(as_command(settings))[2:]) == settings


def test_the_options_are_the_library_s_keywords():
    library = {PLURALS.get(name, name) for function in FUNCTIONS for name in keywords(function)}
    own = {*KINDS, "campaign", "data_dir", "scheduler", "segment", "json", "out", "parameters"}
    assert EVERY.keys() - library == own
    assert library - EVERY.keys() <= ONLY_PYTHON
