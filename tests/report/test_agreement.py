"""Over many logs, the headline, numbers and advice agree: in the terminal, the JSON and the page.

Each is read back as text, as a person would read it, and compared with the others.
"""

import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner

import ope
from ope.cli import main
from ope.report import sections
from ope.report.pages import render
from ope.report.sections import OPTIONS
from ope.settings.analysis import Analysis
from ope.settings.spelling import as_command

LOGS = 36
SHOPS = [ope.Shop(lift=lift, rate=0.2) for lift in (-0.2, -0.2, 0.02, 0.2, 0.2)]
GUARDRAILS = [
    "returned:rise=1%",
    "returned:rise=0.6",
    "click:fall=0.0525",
    "revenue:fall=0.1:cap=200",
]


def random_question(seed, folder):
    """A log, and settings that vary in all that the wording depends on."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows = pick(*SHOPS).rows(pick(30, 1000, 8000, 8000, 8000), tables=True, seed=seed)
    rows = rows.with_columns(
        band=pl.col("user_id") % 3, missed=1 - pl.col("click"), net=pl.col("click") - 0.5
    )
    rows.write_parquet(path := folder / f"{seed}.parquet")
    settings = {"log": str(path), "segment": "band", "delta": pick(0.05, 0.05, 0.2)}
    settings |= pick(
        *[{"reward": "click"}] * 4,
        {"reward": "missed", "lower_is_better": True},
        {"reward": "returned", "lower_is_better": True},
        {"reward": "net", "reward_range": [-0.5, 0.5]},
        {"reward": "revenue"},
        {"reward": "revenue", "cap": 100.0},
    )
    settings["candidate"] = pick(*[["new_p"]] * 4, ["new_p", "uniform"], ["p_*"], ["uniform"])
    settings |= pick({}, {"user": ""}) | pick({}, {"logger": "p_*"})
    settings |= pick({}, {}, {"margin": 0.1}) | pick({}, {}, {"budget": 0.05})
    settings |= pick({}, {}, {"looks": 1, "adaptive": False})
    return settings | pick({}, {"guardrail": [pick(*GUARDRAILS)]}, {"guardrail": GUARDRAILS[1:3]})


def page_of(settings):
    """The sections that speak of the decision, as the kernel would make them."""
    analysis, outputs = Analysis(**settings), []

    def keep(shown, raw):
        outputs.append({"data": {"text/html": shown}})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("IPython.display.display_html", keep)
        for section in ("decision", "evidence", "over_time", "candidates", "segments"):
            getattr(sections, section)(analysis)
    cells = [{"outputs": outputs, "metadata": {"tags": []}, "source": ""}]
    about = {"result": analysis.certificate, "settings": settings, "index": None}
    return BeautifulSoup(render("report.html", cells=cells, **about), "html.parser")


def number(text):
    return float(text.replace(",", "").rstrip("%"))


def check_row(cells, outcome, decision):
    """What a row needs, and its worst case, must lead a reader to the result that it gives."""
    needs, estimate, worst, reading = cells
    assert (estimate == "no estimate") == (outcome["lift"] is None)
    if decision == "unusable":
        assert (worst, reading) == ("unknown", "No guarantee")
        return
    assert reading == {"passed": "Met", "broken": "Failed", "open": "Unclear"}[outcome["status"]]
    better = -1 if outcome["lower_is_better"] else 1
    if estimate.endswith("%"):
        true = max(100 * outcome["lift"] / outcome["baseline_value"], -100)
        assert number(estimate) == pytest.approx(true, rel=0.05, abs=1e-9)
    if worst.endswith("%") and estimate.endswith("%"):
        allowed = number(needs.split()[-1]) if "by over" in needs else 0
        gain = better * number(worst)
        assert (gain >= -allowed if allowed else gain > 0) == (reading == "Met")
        assert max(gain, -100) <= max(better * number(estimate), -100)
        assert reading != "Failed" or better * number(estimate) <= -0.95 * allowed


def check(data, status, terminal, page):
    decision, text = data["decision"], " ".join(page.get_text(" ").split())
    assert page.h1.text.lower().startswith(decision) and f"Decision: {decision}." in terminal
    assert (status == 0) == data["certified"] == (decision == "ship")
    for said in (terminal, text):
        assert ("Not certified" in said) != data["certified"] == ("Certified:" in said)
        assert not re.search(r"\b(nan|inf|None)\b", said)

        # One next step, which suits the decision.
        step = data["next_step"] if said is terminal else OPTIONS.sub(".", data["next_step"])
        assert said.count(step) == 1
        assert ("Switch to it" in said) == (decision == "ship")
        pointless = decision == "reject" or (decision == "wait" and data["identical"])
        assert ("Drop it" in said or "Change the candidate" in said) == pointless
        assert not ("may not help" in said and re.search("four times in five|a trial can", said))
        assert decision == "wait" or not re.search("Keep logging|Check a new|Gather a", said)
        assert min(map(number, re.findall(r"-[\d,.]+%", said)), default=0) >= -100
    if planned := re.search(r"check again at about ([\d,]+)", terminal):
        assert number(planned[1]) >= data["rows_needed"] > data["rows"]

    # One share of the traffic, which is called a trial unless it is all or nothing.
    first_screen = text.partition("The evidence")[0]
    (share,) = re.findall(r"([\d.]+)% of the traffic", first_screen)
    assert 0.9 * 100 * data["alpha"] <= float(share) <= 100 * data["traffic"] + 1e-9
    assert (share == "100") == (decision == "ship")
    assert ("A trial may have" in first_screen) == (decision == "wait" and share != "0")
    assert share == "0" or decision in ("ship", "wait")

    outcomes, rows = [data["goal"], *data["guardrails"]], page.select(".cards tbody tr")
    readings = set()
    for outcome, row in zip(outcomes, rows, strict=True):
        cells = [cell.text for cell in row.select("td")]
        check_row(cells, outcome, decision)
        line = " ".join([outcome["name"], *cells]).lower().replace("no estimate", "unknown")
        assert line in " ".join(terminal.lower().split())
        readings.add(cells[-1])
    assert (readings == {"Met"} and not data["holds"]) == (decision == "ship")
    assert ("Failed" in readings and not data["holds"]) == (decision == "reject")

    # A percentage can be worked out from the numbers that the evidence gives.
    names = [outcome["name"] for outcome in outcomes]  # a measure with two limits is shown once
    measures = [rows[names.index(name)].select("td") for name in dict.fromkeys(names)]
    for cells, row in zip(measures, page.select(".ope-table tbody tr"), strict=True):
        _, baseline, change, _ = (cell.text for cell in row.select("th, td"))
        if cells[1].text.endswith("%"):
            worked_out = 100 * number(change) / number(baseline)
            assert number(cells[1].text) == pytest.approx(worked_out, rel=0.06)

    # The goal's bound is the same wherever it is given.
    worst = rows[0].select("td")[2].text
    if bound := re.search(r"(?:at least|at most|up to) [\d.,]+ \(([\d.,]+%)\)", data["verdict"]):
        assert bound[1] == worst.lstrip("+-") and bound[0] in text
    over_time = [table for table in page.select(".chart") if table.th.text == "period to"]
    for cells, table in zip(measures, over_time, strict=False):
        periods = [period.select("td") for period in table.select("tbody tr")]
        assert sum(number(period[1].text) for period in periods) == data["rows"]
        assert "so far" not in table.text or periods[-1][-1].text == cells[2].text
    assert decision == "ship" or "ship" not in {each["decision"] for each in data["candidates"]}


def outputs(seed, folder):
    settings = random_question(seed, folder)
    words = as_command({k: v for k, v in settings.items() if k != "segment"}).partition("report")[2]
    terminal = CliRunner().invoke(main, f"certify {words}")
    assert terminal.exit_code in (0, 1), terminal.output
    data = json.loads(CliRunner().invoke(main, f"certify {words} --json").stdout)
    return data, terminal.exit_code, terminal.stdout, page_of(settings)


def test_headline_numbers_and_advice_agree(tmp_path):
    decisions = Counter()
    for seed in range(LOGS):
        found = outputs(seed, tmp_path)
        try:
            check(*found)
        except AssertionError as error:
            raise AssertionError(f"Seed {seed}:\n{found[2]}") from error
        decisions[found[0]["decision"]] += 1
    assert len(decisions) == 4 and min(decisions.values()) >= 3, decisions


def test_a_second_share_of_the_traffic_would_be_caught(tmp_path):
    data, status, terminal, page = outputs(0, tmp_path)
    page.dd.append("Give it 73% of the traffic.")
    with pytest.raises(ValueError, match="too many values"):
        check(data, status, terminal, page)
