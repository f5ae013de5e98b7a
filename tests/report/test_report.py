"""Reports, really run by papermill. Most share one run of a parameter file, and so one kernel."""

import contextlib
import hashlib
import html
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from example_files import example_log, write_examples

from ope import InputError, Uniform
from ope.cli import main
from ope.paper import cpi_search
from ope.report import write_report
from ope.settings import files
from ope.settings.analysis import Analysis
from ope.settings.parameters import read_runs

PAIRS = [f"{logger}-{name}" for logger in ("random", "bts") for name in ("all", "men", "women")]
LABELS = ["<script>alert(1)</script>", r"$\x$ {{ 7*7 }}", "=1+1 **a** [b](c)"]
CANDIDATE = '<img src=x> "{0}" $y$'
RUNS = f"""
defaults: {{delta: 0.1}}
reports:
  missing: {{log: nowhere.csv, candidate: new_p}}
  mistyped: {{campain: men}}
  kids: {{campaign: kids}}
  ../<b>odd:
    log: odd.csv
    candidate: {json.dumps(CANDIDATE)}
    segment: device
  tiny: {{log: tiny.csv}}
  worse: {{log: odd.csv, candidate: uniform, segment: device}}
""" + "".join("  {0}-{1}: {{logger: {0}, campaign: {1}}}\n".format(*p.split("-")) for p in PAIRS)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        self.text += " " * (tag in ("td", "th"))

    def handle_data(self, data):
        self.text += data


def run(command):
    return CliRunner().invoke(main, shlex.split(command))


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("batch"), example_log()
    odd = rows.replace(["banner", "coupon", "video"], LABELS)
    odd = odd.replace(["phone", "desktop", "tablet"], LABELS).rename(columns={"new_p": CANDIDATE})
    odd.loc[5, "device"] = "one person"
    odd.to_csv(folder / "odd.csv", index=False)
    rows.head(6).to_csv(folder / "tiny.csv", index=False)
    (folder / "runs.yml").write_text(RUNS, "utf-8")
    with contextlib.chdir(folder.parent):
        result = run(f"report --parameters {folder.name}/runs.yml --out {folder.name}/out --json")
    return folder / "out", result, {found["name"]: found for found in json.loads(result.stdout)}


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path)


@pytest.mark.parametrize("pair", PAIRS)
def test_a_campaign_leads_with_the_safe_verdict(batch, pair):
    text = Page(batch[0] / f"{pair}.html").text
    assert text.index("Not certified") < text.index("IPW learner") < text.index("The paper's rule")
    assert batch[2][pair]["delta"] == 0.1


def test_the_paper_s_numbers_are_in_the_report(batch):
    assert "Greedy IPS 0.01533" in Page(batch[0] / "random-women.html").text
    made = Analysis(campaign="women").pipeline
    first = cpi_search(made.test, made.policies["epsilon_greedy"], made.model).iloc[0]
    row = f"1 0.10 {first.alpha:.2f} {first.value:.4f}"
    assert row in Page(batch[0] / "random-women.html").text


def test_bts_women_is_too_small_to_conclude_anything(batch):
    top = Page(batch[0] / "bts-women.html").text.partition("What to do next")[0]
    assert re.search(r"effective sample size \(\d+\) is too small to conclude anything", top)


def test_failures_are_listed_and_lose_no_other_report(batch):
    out, result, found = batch
    index = Page(out / "index.html")
    assert result.exit_code == 2 and result.stderr.count("Error:") == 3
    assert "Traceback" not in result.stderr
    for name, said in {"missing": "nowhere.csv", "mistyped": "'campaign'", "kids": "'men'"}.items():
        assert said in found[name]["error"] and said in index.text
    pages = {f"{name}.html" for name in [*PAIRS, "b-odd", "tiny", "worse"]}
    assert set(index.addresses) == pages
    notebooks = {page.replace("html", "ipynb") for page in pages}
    assert {path.name for path in out.iterdir()} == {"index.html", *pages, *notebooks}


def test_users_text_stays_text(batch):
    page, index = Page(batch[0] / "b-odd.html"), Page(batch[0] / "index.html")
    assert all(label in page.text for label in [*LABELS, CANDIDATE])
    assert "../<b>odd" in index.text and CANDIDATE in index.text
    assert not page.tags & {"script", "a", "link", "iframe"} and "img" not in index.tags
    assert [address[:15] for address in page.addresses] == ["data:image/png;"] * 3


def test_segments_that_are_not_certified_are_shown(batch):
    text = Page(batch[0] / "worse.html").text.partition("By device")[2]
    assert all(re.search(rf"{re.escape(label)} \S+ \S+ no ", text) for label in LABELS)
    assert "under 20 rows: 1 of them" in text


def test_no_row_is_given_away(batch):
    for suffix in ("html", "ipynb"):
        text = html.unescape((batch[0] / f"b-odd.{suffix}").read_text("utf-8"))
        assert not re.search(r"\br0\d{4}\b[^+/]|2025-03-13|one person", text)


def test_segments_share_the_error_rate(examples):
    rows, analysis = example_log(), Analysis(log="log.csv", candidate="new_p", segment="device")
    for device, result in analysis.segments.items():
        own = rows[rows.device == device]
        assert result.lift == pytest.approx(((own.new_p / own.propensity - 1) * own.reward).mean())
        assert (result.rows, result.tried) == (len(own), 3)
    for column, said in {"reward": "unknown until", "request_id": "at most 30"}.items():
        with pytest.raises(InputError, match=said):
            Analysis(log="log.csv", candidate="new_p", segment=column).segments  # noqa: B018
    rows.assign(visit=rows.index // 3, position=rows.index % 3).to_csv("steps.csv", index=False)
    with pytest.raises(InputError, match="within an episode"):
        Analysis(log="steps.csv", episode="visit", candidate="new_p", segment="device").segments  # noqa: B018


def test_one_report_whatever_kernels_and_modules_are_about(examples, monkeypatch):
    decoy = Path("jupyter/kernels/python3")
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text('{"argv": ["false"], "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").resolve()))
    Path("pandas.py").write_text("raise SystemExit")
    arguments = "log.csv --candidate 'p_*' --reward-range 0 1 --no-adaptive"
    result = run(f"report {arguments} --out 'new/{{x}}.html' --json")
    assert result.exit_code == 0, result.output
    certificate = json.loads(run(f"certify {arguments} --json").stdout)
    assert json.loads(result.stdout) == certificate

    text = Page("new/{x}.html").text
    assert certificate["verdict"] in text
    assert hashlib.sha256(Path("log.csv").read_bytes()).hexdigest() in text
    again = re.search(r"ope report (log.csv .*?) The SHA", text)[1]
    assert json.loads(run(f"certify {again} --json").stdout) == certificate
    notebook = nbformat.read("new/{x}.ipynb", as_version=4)
    assert notebook.metadata.papermill.parameters.settings.log == "log.csv"
    assert all(cell.execution_count for cell in notebook.cells)


def test_python_takes_the_log_first_as_the_command_does(examples):
    found = write_report(Path("log.csv"), candidate="new_p", user=False, out="r.html")
    again = re.search(r"ope report (log.csv .*?) The SHA", Page("r.html").text)[1]
    assert json.loads(run(f"certify {again} --json").stdout) == found
    with pytest.raises(InputError, match="give its path"):
        write_report(example_log(), candidate="new_p", out="r.html")
    with pytest.raises(InputError, match="Save a policy as columns"):
        write_report("log.csv", candidate=Uniform(), out="r.html")


def test_a_users_own_notebook_is_not_replaced(examples):
    Path("analysis.ipynb").write_text("{}")
    result = run("report log.csv --candidate new_p --out analysis.html")
    assert result.exit_code == 2 and "isn't a report" in result.stderr
    assert Path("analysis.ipynb").read_text() == "{}" and not Path("analysis.html").exists()


def test_a_failed_write_leaves_the_old_files(tmp_path):
    (tmp_path / "a.html").write_text("old")
    with pytest.raises(InputError, match="Can't write"):
        files.write({tmp_path / "a.html": "new", tmp_path / ("b" * 300): "new"})
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.html", "old")]


def test_a_parameter_file_is_read_as_typed(tmp_path):
    text = "Defaults:\r\n  Reward-Range: [0, 5]\r\n  delta: .2\r\nreports:\r\n  007:\r\n"
    text += "    {log: a.csv, candidate: no, adaptive: no, delta: 1e-2, looks: 3}\r\n"
    (tmp_path / "runs.yml").write_bytes(text.encode("utf-16"))
    settings = {"log": str(tmp_path / "a.csv"), "candidate": ["no"], "adaptive": False}
    settings |= {"reward_range": [0, 5], "delta": 0.01, "looks": 1}
    assert read_runs(tmp_path / "runs.yml", {"looks": 1}) == {"007": settings}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("reports:\n  a: {}\n  a: {}", "line 3 repeats 'a'"),
        ("report:\n  a: {}", "'defaults', 'reports'"),
        ("defaults: {detla: 1}\nreports: {a: {}}", "'delta'"),
        ("defaults: {delta: '0,05'}\nreports: {a: {}}", "not a valid float"),
        ("defaults: {delta: 0,05}\nreports: {a: {}}", "Unknown parameter '05'"),
        ("reports: [", "line 1"),
        ("", "needs `reports:`"),
    ],
)
def test_a_wrong_parameter_file_is_explained(tmp_path, text, said):
    (tmp_path / "runs.yml").write_text(text)
    with pytest.raises(InputError, match=said):
        read_runs(tmp_path / "runs.yml", {})
