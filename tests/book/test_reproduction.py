"""The paper's tables, from the real logs: printed digits where they can match, else spread."""

import runpy
from pathlib import Path

import pytest

import ope
from ope import paper

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
POINTS = ["ips", "snips", "dm", "dr", "value", "regret"]


@pytest.fixture(scope="module")
def card():
    scorecard = runpy.run_path(NOTEBOOKS / "_reproduction.py")["scorecard"]
    cells = scorecard(fits=8).astype(dict.fromkeys(["paper", "ours", "low", "high"], float))
    cells["learned"] = cells["row"] == "ipw_learner"
    point = cells["table"].isin([1, 10]) | cells["column"].isin(POINTS)
    cells["exact"] = point & ~cells["learned"]
    return cells


def test_point_estimates_have_the_printed_digits(card):
    exact = card[card["exact"]]
    assert exact.groupby("table").size().to_dict() == {1: 24, 5: 16, 6: 16, 7: 24, 10: 4, 11: 16}
    assert exact["ours"].tolist() == exact["paper"].tolist()


def test_bootstrap_cells_are_within_their_spread(card):
    cells = card[~card["exact"] & ~card["learned"]]
    assert len(cells) == 192
    assert cells.query("not low <= paper <= high").to_dict("records") == []
    # A wide enough range would hold anything.
    ends = cells[cells["column"].str.endswith(("_low", "_high"))]
    assert (ends["high"] - ends["low"]).median() < 0.002


def test_decisions_match_except_on_the_edge(card):
    decisions = card[card["column"] == "alpha"].set_index(["campaign", "row"])
    edge = [("men", f"M={cap} δ=0.10") for cap in (1, 2)]
    edge += [("women", f"M={cap} δ=0.05") for cap in (1, 2, 5)]
    assert decisions.drop(edge)["hits"].min() >= 0.9
    assert decisions.loc[edge, "hits"].min() >= 0.2


def test_the_learner_is_as_near_as_its_seeds_are_to_each_other(card):
    """A few fits don't span the learner's range, so allow their spread again on each side."""
    cells = card[card["learned"]].eval("spread = high - low")
    assert len(cells) == 26
    assert cells.query("not low - spread <= paper <= high + spread").to_dict("records") == []
    assert cells["spread"].median() < 0.004


@pytest.mark.parametrize("campaign", ["men", "women"])
def test_the_library_gives_the_scorecards_numbers(card, campaign):
    made = paper.pipeline(ope.load_obd(campaign), ipw_learner=True)
    ours = card[card["campaign"] == campaign].set_index(["table", "column", "row"])["ours"]
    ours = ours.sort_index()

    search = paper.cpi_search(made.test, made.policies["epsilon_greedy"], made.model)
    chosen = {f"M={row.cap} δ={row.delta:.2f}": row.alpha for row in search.itertuples()}
    assert chosen == ours[7, "alpha"].to_dict()

    ranked = paper.regret_proxy(made.test, made.policies, made.model).set_index("policy")
    for column, name in {"value": "value", "lower_bound": "lcb", "regret": "regret_proxy"}.items():
        assert ranked[name].round(4).to_dict() == ours[11, column].to_dict()
