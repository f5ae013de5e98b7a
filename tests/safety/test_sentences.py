"""The words for a certificate."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ope

LOG, SECOND = ope.Simulator.from_rates([0.10, 0.11]).log(2000, seed=1), ope.Fixed({1: 1})
WAITING = ope.certify(LOG, {"new": SECOND})


def with_goal(**changes):
    return replace(WAITING, goal=replace(WAITING.goal, **changes))


@settings(derandomize=True, max_examples=300)
@given(
    loss=st.floats(-0.09, 0.09).filter(lambda loss: abs(loss) > 1e-6),
    margin=st.sampled_from([0, 0.0125, 0.1, 0.333]),
    lower_is_better=st.booleans(),
)
def test_a_bound_is_a_share_of_the_value_beside_it_and_never_flattered(
    loss, margin, lower_is_better
):
    worse = 1 if lower_is_better else -1
    values = {"baseline_value": 0.1, "bound": worse * loss}
    goal = replace(WAITING.goal, lower_is_better=lower_is_better, margin=margin, **values)
    written, true = worse * float(goal.at_worst.rstrip("%")) / 100, loss / 0.1
    assert true - 1e-9 <= written <= true + 0.11 * abs(true)
    assert (written <= margin + 1e-12) == (goal.status == "passed") or abs(true - margin) < 1e-9


def test_a_reward_that_can_be_negative_is_given_in_its_own_units():
    result = with_goal(range=(-5, 5), lift=0.25, bound=-0.12341)
    assert result.table[0][2:4] == ("+0.25", "-0.124")
    assert "by up to 0.124; the estimated lift is +0.25 per row (from " in result.verdict


def test_no_worse_within_a_margin_is_not_called_better():
    result = with_goal(margin=0.1, baseline_value=0.1, bound=-0.005)
    assert result.verdict.startswith("Certified") and "beats" not in repr(result)
    assert "by at most 0.005 (5%), within the margin of 10%" in result.verdict


def test_a_cost_says_its_direction():
    assert "'reward' (lower is better) is +" in with_goal(lower_is_better=True, lift=0.01).verdict


@pytest.mark.parametrize("budget", [0, 0.02])
def test_a_share_under_wait_is_a_trial_and_the_data_agree_on_it(budget):
    result = ope.certify(LOG, SECOND, budget=budget, expected_lift=0.005)
    assert result.to_dict()["traffic"] == result.alpha and (result.alpha > 0) == (budget > 0)
    assert ("Meanwhile, a trial can have" in repr(result)) == (budget > 0)


def test_a_candidate_that_is_to_be_replaced_is_offered_no_trial():
    result = ope.certify(LOG, ope.Fixed({int(WAITING.lift < 0): 1}), budget=0.02)
    assert result.advice == ["Look for a better candidate: the estimate shows no gain."]


@pytest.mark.parametrize(("old", "new", "dropped"), [(7, 11, False), (700, 770, True)])
def test_a_guardrail_asks_for_another_candidate_only_if_its_events_are_many(old, new, dropped):
    arm, place = np.arange(10_000) % 2, np.random.default_rng(0).permutation(5000).repeat(2)
    rows = {"action": arm, "reward": place % 10 <= arm, "propensity": np.full(10_000, 0.5)}
    log = ope.read_log(rows | {"refund": place < np.where(arm, new, old)})
    guardrails = [ope.Guardrail("refund", rise=0.05)]
    result = ope.certify(log, SECOND, baseline=ope.Fixed({0: 1}), guardrails=guardrails)
    assert result.decision == "wait" and ("better candidate" in result.next_step) == dropped


def test_the_terminal_says_how_often_one_may_look_and_how_a_column_was_read():
    assert "any number of looks" in repr(WAITING)
    assert "allows 1 look." in repr(ope.certify(LOG, SECOND, looks=1))
    rows = ope.Simulator.from_rates([0.1, 0.3]).log(2000).to_pandas().eval("p = 0.1 + 0.8 * action")
    assert "'p' holds the candidate's probability" in repr(ope.certify(ope.read_log(rows), "p"))


def test_one_click_makes_no_plan_and_a_few_rows_make_no_estimate():
    rows = {"action": [0, 1] * 500, "reward": [0, 1] + [0] * 998, "propensity": [0.5] * 1000}
    said = repr(ope.certify(ope.read_log(rows), SECOND))
    assert "too few rows" in said and "four times in five" not in said
    assert "too thin for an estimate" in ope.certify(LOG.head(10), SECOND).verdict


def test_a_candidate_that_ships_always_has_an_estimate():
    log = ope.Simulator.from_rates([0.02] * 9 + [0.9]).log(20_000)
    result = ope.certify(log, ope.Fixed({9: 0.4, "new": 0.6}))
    assert result.certified and result.lift == pytest.approx(0.4 * 0.9 - 0.108, abs=0.02)


def test_a_name_stays_text_in_a_notebook():
    assert "<i>" not in replace(WAITING, candidate="<i>")._repr_html_()
