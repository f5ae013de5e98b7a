"""The words for a certificate. Whole outputs are compared in tests/report/test_agreement.py."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ope
from ope.safety import amounts
from ope.safety.brief import Brief
from ope.safety.outcome import Cause

LOG = ope.Simulator.from_rates([0.10, 0.11]).log(2000, seed=1)
WAITING = ope.certify(LOG, {"new": ope.Fixed({1: 1})})


def with_goal(result=WAITING, **changes):
    return replace(result, goal=replace(result.goal, **changes))


@settings(derandomize=True, max_examples=300)
@given(
    loss=st.floats(-0.09, 0.09).filter(lambda loss: abs(loss) > 1e-6),
    margin=st.sampled_from([0, 0.0125, 0.1, 0.333]),
    lower_is_better=st.booleans(),
)
def test_a_bound_is_never_written_as_better_than_it_is(loss, margin, lower_is_better):
    worse = 1 if lower_is_better else -1
    values = {"baseline_value": 0.1, "baseline_lower_bound": 0.095, "bound": worse * loss}
    goal = replace(WAITING.goal, lower_is_better=lower_is_better, margin=margin, **values)
    written = worse * float(amounts.worst(goal).rstrip("%")) / 100
    true = loss / 0.1
    assert true - 1e-9 <= written <= true + 0.17 * abs(true)
    assert (written <= margin + 1e-12) == (goal.status == "passed")


def test_a_reward_that_can_be_negative_is_given_in_its_own_units():
    result = with_goal(range=(-5, 5), lift=0.25, bound=-0.12341)
    (row,) = Brief.of(result).rows
    assert (row.estimate, row.worst) == ("+0.25", "-0.124")
    assert "by up to 0.124; the estimated lift is +0.25 per row (from " in result.verdict


def test_no_worse_within_a_margin_is_not_called_better():
    result = with_goal(margin=0.1, baseline_value=0.1, baseline_lower_bound=0.09, bound=-0.005)
    assert result.verdict.startswith("Certified") and "beats" not in repr(result)
    assert "by at most 0.005 (5.6%), within the margin of 10%" in result.verdict
    assert "close enough" in Brief.of(result).reason


@pytest.mark.parametrize("cause", Cause)
def test_every_cause_of_a_wide_bound_has_its_words(cause):
    assert sum("is wide because" in line for line in with_goal(cause=cause).advice) == 1
    assert not any("is wide because" in line for line in with_goal(cause=None).advice)


def test_a_trial_is_advised_only_at_the_share_that_is_given():
    plan = replace(WAITING, rows_needed=90_001, rows_needed_in_trial=40_000, budget=0.02)
    assert "40,000 rows of that trial" in replace(plan, trial_share=plan.alpha).advice[1]
    assert "check again at about 91,000 rows" in replace(plan, trial_share=plan.alpha / 2).advice[1]


def test_a_trial_s_margins_are_scaled_to_its_mix():
    plan = replace(WAITING, rows_needed=90_000, rows_needed_in_trial=40_000, trial_share=0.5)
    close = with_goal(plan, margin=0.1, baseline_lower_bound=0.1, bound=-0.011)
    assert "Run it on 50%" in close.advice[1] and "fall or rise by 0.5." in repr(close)
    assert "multiply" not in repr(replace(close, trial_share=None))


def test_the_terminal_says_how_often_one_may_look():
    assert "valid for any number of looks" in repr(WAITING)
    assert "valid for one look" in repr(ope.certify(LOG, ope.Fixed({1: 1}), looks=1))


def test_one_click_makes_no_plan():
    rows = {"action": [0, 1] * 500, "reward": [0, 1] + [0] * 998, "propensity": [0.5] * 1000}
    said = repr(ope.certify(ope.read_log(rows), ope.Fixed({1: 1})))
    assert "too few rows" in said and "four times in five" not in said and "not help" not in said


def test_a_name_stays_text_in_a_notebook():
    assert "<i>" not in replace(WAITING, candidate="<i>")._repr_html_()
