"""Messages name options as fields, and what the command makes of them can be pasted."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import pytest

import ope
from ope.cli import main
from ope.errors import Message, Option
from ope.settings.analysis import KINDS
from ope.settings.options import EVERY, PLURALS, given
from ope.settings.parameters import read_runs
from ope.settings.spelling import as_command, guardrail, in_options, keywords_for, policy, spelled

PACKAGE = Path(ope.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}
FUNCTIONS = [ope.read_log, ope.evaluate, ope.certify, ope.evaluate_across, ope.paper.pipeline]
# Keywords of functions that the command doesn't call with a choice of the user's.
ONLY_PYTHON = {"at_random", "rescale", "baselines", "columns"}


def parsed(words):
    """The settings that these words give, in the first command that takes them."""
    option = next(word for word in words if word.startswith("--"))
    report = main.commands["report"]
    if any(option in p.opts + p.secondary_opts for p in report.params):
        return given(report.make_context("ope", words).params)
    return given(main.commands["across"].make_context("ope", words).params)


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
    return [text for text in sentences if re.search(rf"(?<=[ (])({names})=", text)]


def named_options():
    """Each Option in the package whose name is written out, with its value if that is too."""
    for where, tree in SOURCES.items():
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Call)
                and getattr(node.func, "id", "") == "Option"
                and node.args
            ):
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
    found.pop("models/learners.py", None)  # about estimators, which only Python can pass
    assert not {where: texts for where, texts in found.items() if texts}


def test_every_option_that_a_message_names_is_in_the_command():
    named = {(where, PLURALS.get(option.name, option.name)) for where, option in named_options()}
    assert len(named) > 10
    assert not {(where, name) for where, name in named if name not in {*EVERY, *ONLY_PYTHON}}


def test_every_value_that_a_message_suggests_means_the_same_when_pasted():
    suggested = [o for _, o in named_options() if o.value is not ... and o.name not in ONLY_PYTHON]
    suggested += [Option("position", False), Option("time_format", "%d/%m/%Y %H:%M")]
    suggested += [Option("looks", None), Option("interval", None), Option("separator", ";")]
    suggested += [Option("cap", (-100, 300)), Option("cap", 1e-3), Option("user", ["city", "hour"])]
    suggested += [Option("examination", [1, 0.6, 0.4]), Option("per", "user")]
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
    assert guardrail(text) == ope.Guardrail(**limit)


@pytest.mark.parametrize("text", ["click", "click:drop=1", "c:range=0,1", "fall=0.1"])
def test_a_malformed_guardrail_is_shown_the_form(text):
    with pytest.raises(ope.InputError) as caught:
        guardrail(text)
    assert "--guardrail COLUMN:fall=0.01" in in_options(caught.value.message)


def test_the_user_s_text_is_never_taken_for_an_option():
    message = Message("No column user=3 in time=9/log.csv. Try ", Option("adaptive", False), ".")
    assert in_options(message) == "No column user=3 in time=9/log.csv. Try --no-adaptive."


def test_a_report_s_command_gives_its_settings():
    settings = {"log": ["a b.csv", "c.csv"], "candidate": ["p_*", "-x"], "user": [""]}
    settings |= {"reward_range": [-1.0, 5.0], "adaptive": False, "guardrail": ["it's:fall=1%"]}
    assert parsed(shlex.split(as_command(settings))[2:]) == settings


def test_the_options_are_the_library_s_keywords():
    taken = [p for function in FUNCTIONS for p in inspect.signature(function).parameters.values()]
    library = {PLURALS.get(p.name, p.name) for p in taken if p.kind is p.KEYWORD_ONLY}
    own = {*KINDS, "campaign", "data_dir", "scheduler", "segment", "json", "out", "parameters"}
    assert EVERY.keys() - library - {"per", "exact_propensities"} == own
    assert library - EVERY.keys() <= ONLY_PYTHON


@pytest.mark.parametrize(
    ("words", "cap"),
    [
        ("--cap 300 log.csv", 300),
        ("--cap -100 300 log.csv", [-100, 300]),
        ("log.csv --cap -100 -2.5e1 --json", [-100, -25]),
        ("--cap=-100,300 log.csv", [-100, 300]),
    ],
)
def test_a_cap_has_one_end_or_two(words, cap):
    settings = given(main.commands["certify"].make_context("ope", words.split()).params)
    assert (settings["cap"], settings["log"]) == (cap, "log.csv")


def test_a_folder_named_by_a_number_is_still_the_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("2025").mkdir()
    assert parsed(["--cap", "300", "2025"]) == {"cap": 300, "log": "2025"}


def test_a_policy_on_scores_keeps_its_own_temperature():
    made, columns = policy("softmax:v1:score:temperature=2", {"temperature": 0.1})
    assert (type(made), made.temperature, columns) == (ope.Softmax, 2, ["v1:score"])
    assert policy("greedy:score:epsilon=0.2", {})[0].epsilon == 0.2
    assert policy("greedy", {}) == ("greedy", ["greedy"])


def test_a_parameter_file_takes_what_the_command_does(tmp_path):
    (tmp_path / "runs.yml").write_text(
        """
        reports:
          a:
            rank: slot
            click-model: position
            examination: [1, 0.6, 0.4]
            user: [city, hour]
            count: visitors
            per: user
            cap: [-100, 300]
            logger: softmax:old:temperature=2
            softmax: {old: 0.5, new: 0.5}
            guardrail: {column: delay, rise: 5%, cap: [0, 2000]}
        """
    )
    words = "--rank slot --click-model position --examination 1 0.6 0.4 --user city --user hour "
    words += "--count visitors --per user --cap -100 300 --logger softmax:old:temperature=2 "
    words += "--softmax old=0.5,new=0.5 --guardrail delay:rise=5%:cap=0,2000"
    assert read_runs(tmp_path / "runs.yml", {}) == {"a": parsed(words.split())}


def test_an_option_inside_a_sentence_keeps_its_fields_and_a_users_text_stays_text():
    column = '{"name": "user"} user='
    message = Message(f"For {column}, give {Option('user', ['a b', 'c'])}.")
    assert message == f"For {column}, give user=['a b', 'c']."
    assert in_options(message) == f"For {column}, give --user 'a b' --user c."
