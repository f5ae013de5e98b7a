"""Ranked logs, against the enumeration of every slate."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import ope
from ope.core.policies import plackett_luce, plackett_luce_marginals
from ope.evaluation.requests import Requests

ITEMS = ["bag", "boots", "coat", "hat", "scarf"]
OLD, NEW = np.array([0.9, -0.3, 0.4, 0.0, -1.0]), np.array([-0.5, 1.1, 0.2, 0.8, 0.1])
APPEAL, SEEN = np.array([0.1, 0.5, 0.2, 0.4, 0.3]), np.array([1, 0.6, 0.3])
SLATES = np.array(list(permutations(range(5), 3)))
LOGGER, CANDIDATE = ope.Softmax("old", temperature=1), ope.Softmax("new", temperature=1)


def read(rows, logger=LOGGER, **options):
    roles = {"request": "request", "rank": "slot", "action": "item", "reward": "click"}
    return ope.read_log(rows, **roles, logger=logger, **options)


def table(slates, clicks, **columns):
    """A row for each request and item. `columns` have a value for each item, or each request."""
    slot, click = np.full((2, len(slates), 5), np.nan)
    np.put_along_axis(slot, slates, np.arange(slates.shape[1]) + 1, axis=1)
    np.put_along_axis(click, slates, clicks, axis=1)
    given = {"request": np.arange(len(slates))[:, None], "item": ITEMS, "old": OLD, "new": NEW}
    given |= {"slot": slot, "click": click, **columns}
    return pd.DataFrame({k: np.broadcast_to(v, slot.shape).ravel() for k, v in given.items()})


def chances(scores, epsilon=None, slates=SLATES):
    """Each slate's probability, slot by slot in a plain loop: by softmax, or else ε-greedy."""
    result = np.ones(slates.shape)
    for i, slate in enumerate(slates):
        left = list(range(len(scores)))
        for k, item in enumerate(slate):
            if epsilon is None:
                result[i, k] = 1 / np.exp(scores[left] - scores[item]).sum()
            else:
                best = max(left, key=scores.__getitem__)
                result[i, k] = (1 - epsilon) * (item == best) + epsilon / len(left)
            left.remove(item)
    return result


def whole(scores, epsilon=None):
    return chances(scores, epsilon).prod(axis=1)


def drawn(chance, count, seed=0):
    return SLATES[np.random.default_rng(seed).choice(len(SLATES), count, p=chance)]


def by_position(slates):
    return APPEAL[slates] * SEEN[: slates.shape[1]]


def by_item_and_position(slates):
    return APPEAL[slates] ** [1, 2, 0.5]


def top_down(slates):
    return APPEAL[slates] * np.cumprod(1 - APPEAL[slates], axis=1) / (1 - APPEAL[slates])


def compares(slates):
    return APPEAL[slates] / (0.5 + APPEAL[slates].sum(axis=1, keepdims=True))


RANKERS = {
    "softmax": (ope.Softmax("new", temperature=0.7), whole(NEW / 0.7)),
    "reversed": (ope.Softmax("new", temperature=1, lower_is_better=True), whole(-NEW)),
    "blend": (ope.Softmax({"old": 0.7, "new": 0.3}, temperature=1), whole(0.7 * OLD + 0.3 * NEW)),
    "sorted": (ope.Greedy("new"), whole(NEW, 0)),
    "explores": (ope.Greedy("new", epsilon=0.3), whole(NEW, 0.3)),
    "uniform": (ope.Uniform(), whole(0 * NEW)),
    "mixture": (
        ope.Mixture(LOGGER, ope.Greedy("new"), alpha=0.2),
        0.8 * whole(OLD) + 0.2 * whole(NEW, 0),
    ),
}


@pytest.mark.parametrize(
    ("items", "slots", "spread"), [(7, 3, 2), (6, 6, 1), (6, 4, 8), (5, 2, 90)]
)
def test_probabilities_and_marginals_match_enumeration(items, slots, spread):
    scores = spread * np.random.default_rng(items).normal(size=items)
    slates = np.array(list(permutations(range(items), slots)))
    exact, rates = chances(scores, None, slates), np.tile(scores, (len(slates), 1))
    assert plackett_luce(rates, slates) == pytest.approx(exact, rel=1e-9)
    marginals = np.column_stack([np.bincount(slot, exact.prod(axis=1)) for slot in slates.T])
    found = plackett_luce_marginals(rates, slates)
    np.testing.assert_allclose(found, marginals[slates], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("logger", ["blend", "explores"])
@pytest.mark.parametrize(
    ("visitor", "unbiased"),
    [
        (by_position, {"sips", "rips", "iips", "pbm"}),
        (by_item_and_position, {"sips", "rips", "iips"}),
        (top_down, {"sips", "rips"}),
        (compares, {"sips"}),
    ],
)
def test_each_estimator_is_unbiased_just_under_its_own_click_model(visitor, unbiased, logger):
    """Every slate once, with its rewards scaled by its chance, gives an estimator's exact mean."""
    logger, chance = RANKERS[logger]
    rows = table(SLATES, visitor(SLATES) * chance[:, None] * len(SLATES)).sample(
        frac=1, random_state=0
    )
    log = read(rows, logger, click_model="position", examination=SEEN)
    rankers = {name: ranker for name, (ranker, _) in RANKERS.items() if ranker is not logger}
    found = ope.evaluate(log, rankers, estimators=["sips", "rips", "iips", "pbm"], interval=None)
    truth = found.policy.map(lambda name: RANKERS[name][1] @ visitor(SLATES).sum(axis=1))
    right = (abs(found.value - truth) < 2e-6).groupby(found.estimator).all()
    assert set(right.index[right]) == unbiased


@pytest.mark.parametrize("catalogue", [6, 500])
@pytest.mark.usefixtures("small_batches")
def test_any_number_of_slots_and_offers_matches_a_plain_loop(catalogue):
    rng, rows, expected = np.random.default_rng(0), [], []
    for request in range(60):
        offers = rng.integers(1, 7)
        old, new = rng.normal(size=(2, offers))
        slates = np.array(list(permutations(range(offers), int(min(offers, rng.integers(1, 4))))))
        p, q = chances(old, None, slates), chances(new, 0.4, slates)
        k = rng.choice(len(slates), p=p.prod(axis=1))
        clicks, same = rng.random(slates.shape[1]), slates == slates[k]
        prefix = (q[k] / p[k]).cumprod()
        seen = (slates[:, :, None] == slates[k]).transpose(2, 0, 1) @ SEEN[: len(clicks)]
        by_slot = q.prod(axis=1) @ same / (p.prod(axis=1) @ same)
        exposed = seen @ q.prod(axis=1) / (seen @ p.prod(axis=1))
        expected.append(
            [prefix[-1] * clicks.sum(), *(w @ clicks for w in (prefix, by_slot, exposed))]
        )
        shown = {item: (slot + 1, clicks[slot]) for slot, item in enumerate(slates[k])}
        for i, item in enumerate(rng.choice(catalogue, offers, replace=False)):
            rows.append((request, item, old[i], new[i], *shown.get(i, (None, None))))
    frame = pd.DataFrame(rows, columns=["request", "item", "old", "new", "slot", "click"])
    log = read(frame.sample(frac=1, random_state=0), click_model="position", examination=SEEN)
    found = ope.evaluate(
        log, ope.Greedy("new", epsilon=0.4), estimators=["sips", "rips", "iips", "pbm"]
    )
    assert found.value.tolist() == pytest.approx(np.mean(expected, axis=0), rel=1e-5)


def clicked(slates, visitor=by_position, seed=0):
    return table(slates, np.random.default_rng([seed, 1]).random(slates.shape) < visitor(slates))


@pytest.mark.parametrize("on", ["request", ["request", "item"], ["request", "slot"], "impression"])
def test_events_count_for_the_slot_that_their_key_names(on):
    rows = clicked(drawn(whole(OLD), 2000)).assign(impression=range(10_000))
    rows = rows.sample(frac=1, random_state=0)
    keys = ["request", "item"] if on == "request" else np.atleast_1d(on).tolist()
    events = rows[rows.click == 1]
    if "slot" not in keys:  # what is bought without being shown doesn't count, and is no fault
        events = pd.concat([events, rows[rows.slot.isna()].head(100).assign(click=1)])
    joined = read(rows.drop(columns="click"), events=events[[*keys, "click"]], on=on)
    values = [
        ope.evaluate(log, CANDIDATE, estimators="iips").value[0] for log in (joined, read(rows))
    ]
    assert values[0] == pytest.approx(values[1], abs=1e-12)
    assert [note[:10] for note in joined.notes] == ["100 of the"] * ("slot" not in keys)


def test_a_guardrail_from_the_events_is_weighed_by_slot_as_the_logs_own_is():
    rows = clicked(drawn(whole(OLD), 3000)).eval("paid = click * (3 - new)")
    events, guardrail = rows[rows.click == 1], ope.Guardrail("paid", fall=0.1, range=(0, 4))
    bare, model = rows.drop(columns=["click", "paid"]), {"click_model": "item_position"}
    joined = read(bare, events=events[["request", "item", "click", "paid"]], **model)
    own, found = (
        ope.certify(log, CANDIDATE, guardrails=[guardrail]) for log in (read(rows, **model), joined)
    )
    assert found.guardrails[0].lift == pytest.approx(own.guardrails[0].lift)


def test_events_of_a_whole_request_count_once():
    rows = clicked(drawn(whole(OLD), 500)).assign(visit=lambda rows: rows.request + 7)
    events = rows.loc[rows.click == 1, ["visit", "click", "new"]]
    joined = read(rows.drop(columns="click"), events=events, on="visit")
    assert joined.mean_reward == pytest.approx(rows.click.sum() / 500)


def test_a_click_on_an_item_with_no_slot_is_not_lost_in_silence():
    rows = clicked(drawn(whole(OLD), 200))
    lost = int(rows.click[rows.slot == 3].sum())
    with pytest.raises(ope.InputError, match=rf"\({lost} such rows\): an item without a slot"):
        read(rows.assign(slot=rows.slot.where(rows.slot < 3)))


def slot_rows(rows):
    """The same traffic with a row for each slot, as a user would have to work it out."""
    rows = rows.dropna(subset="slot").sort_values(["request", "slot"]).astype({"slot": int})
    slates = rows.item.map(ITEMS.index).to_numpy().reshape(-1, 3)
    for name, scores in {"old": OLD, "new": NEW}.items():
        marginals = np.column_stack([np.bincount(slot, whole(scores)) for slot in SLATES.T])
        rows[name] = chances(scores, None, slates).ravel()
        rows[f"{name} marginal"] = marginals[slates, range(3)].ravel()
    return rows.rename(columns={"item": "action", "click": "reward", "old": "propensity"})


def test_slot_rows_give_the_same_values_as_the_ranked_table():
    rows, names = clicked(drawn(whole(OLD), 400)), ["auto", "sips", "snsips", "rips", "iips"]
    slots = ope.read_log(slot_rows(rows), episode="request", position="slot")
    marginals = {"marginals": "new marginal", "logger_marginals": "old marginal"}
    expected = ope.evaluate(slots, "new", estimators=names, **marginals)
    found = ope.evaluate(read(rows), CANDIDATE, estimators=names)
    columns = ["value", "ci_low", "ci_high", "ess"]
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"position": "slot"}, {"request": "request"}])
@pytest.mark.parametrize("verb", [ope.evaluate, ope.certify])
def test_slot_rows_are_never_judged_one_by_one_by_accident(options, verb):
    rows = slot_rows(clicked(drawn(whole(OLD), 100))).sample(frac=1, random_state=0)
    with pytest.raises(ope.InputError, match="episode='request'"):
        verb(ope.read_log(rows, **options), "new")


def test_an_id_with_any_name_is_noticed_but_a_users_is_not():
    rows = slot_rows(clicked(drawn(whole(OLD), 300))).rename(columns={"request": "carousel"})
    with pytest.raises(ope.InputError, match="episode='carousel'"):
        ope.evaluate(ope.read_log(rows), "new")
    rows["carousel"] = np.random.default_rng(0).integers(500, size=len(rows))
    assert "ips" in ope.evaluate(ope.read_log(rows), "new").estimator.tolist()


def test_numbered_visits_are_no_slate_if_they_lie_days_apart_or_the_user_says_so():
    rows = slot_rows(clicked(drawn(whole(OLD), 300))).rename(columns={"request": "user_id"})
    plain = ope.evaluate(ope.read_log(rows.drop(columns="slot")), "new")
    start = pd.Timestamp("2026-03-01") + pd.to_timedelta(rows["user_id"].factorize()[0], "min")
    days, seconds = (rows.assign(time=start + pd.to_timedelta(rows["slot"], u)) for u in "Ds")
    epoch = days.assign(time=days["time"].astype("int64"))
    for log in (ope.read_log(days), ope.read_log(epoch), ope.read_log(seconds, position=False)):
        assert ope.evaluate(log, "new", estimators="ips").value[0] == pytest.approx(
            plain.set_index("estimator").value["ips"]
        )
    with pytest.raises(ope.InputError, match=r"episode='user_id'.*position=False"):
        ope.evaluate(ope.read_log(seconds), "new")


def faults(slates, logger=LOGGER, **columns):
    log = read(table(slates, 0 * slates, **columns), logger)
    return " ".join(Requests(log, {"new": CANDIDATE.bind(log)}, {}).faults)


@pytest.mark.parametrize("name", ["softmax", "explores", "uniform", "mixture"])
def test_a_logger_that_is_rightly_stated_passes(name):
    logger, chance = RANKERS[name]
    assert not any(faults(drawn(chance, count, count), logger) for count in (5, 300, 3000))


def test_a_wrong_temperature_or_a_rule_that_reorders_is_a_fault():
    assert "a lower temperature" in faults(drawn(whole(OLD / 0.8), 3000))
    assert "a higher temperature" in faults(drawn(whole(OLD / 1.3), 3000))
    assert "contradict the stated logger" in faults(np.sort(drawn(whole(OLD), 1000)))
    # Neither ranker's scores tell the items apart, so only their names can show this rule.
    pinned = drawn(whole(0 * OLD), 1000)
    pinned = np.take_along_axis(pinned, (pinned != 4).argsort(axis=1, kind="stable"), axis=1)
    assert "a rule that reorders" in faults(pinned, old=0.0, new=0.0)
    assert "could never show 1 of" in faults(np.array([[0, 2, 3], [2, 0, 3]]), ope.Greedy("old"))


def test_a_sorted_ranker_needs_a_click_model():
    rows = clicked(np.tile([0, 2, 3], (4000, 1))).assign(new=np.tile([1, 0, 2, 3, 0], 4000))
    first = ope.evaluate(read(rows, ope.Greedy("old")), ope.Greedy("new")).iloc[0]
    assert np.isnan(first.value) and first.note.startswith("There is no estimate")
    truth = by_position(np.array([[3, 2, 0]])).sum()
    for logger in (ope.Greedy("old"), None):
        log = read(rows, logger, click_model="position", examination=SEEN)
        first = ope.evaluate(log, ope.Greedy("new")).iloc[0]
        assert first.ci_low < truth < first.ci_high < first.ci_low + 0.2


def test_ties_go_to_the_label_that_sorts_first():
    request = {"items": ["hat", "bag", "coat", "belt"], "score": [1, 1, 2, 1]}
    ranking = ope.Greedy("score").draw(request, available="items", slots=3)
    assert ranking.action.tolist() == ["coat", "bag", "belt", "hat"]
    rows = table(np.array([[2, 0, 1], [2, 1, 0]]), [[0, 1, 0]] * 2, new=[1, 1, 2, 1, 0])
    found = ope.evaluate(read(rows, ope.Uniform()), ope.Greedy("new"), estimators="sips")
    assert found.value.item() == pytest.approx(60 / 2)


def test_a_shown_item_needs_a_score():
    rows = clicked(SLATES[:4], by_position)
    rows.loc[5, "new"] = np.nan
    with pytest.raises(ope.InputError, match=r"'new' must hold a score .* row 5"):
        ope.evaluate(read(rows), CANDIDATE)


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        ("new", {}, r"ope.Softmax\('new'"),
        (CANDIDATE, {"estimators": "ips"}, "steps of slates"),
        (CANDIDATE, {"estimators": "pbm"}, "examination="),
        (CANDIDATE, {"estimators": "pseudo_inverse"}, "independently"),
        (CANDIDATE, {"reward_model": "linear"}, "takes no reward_model="),
    ],
)
def test_refusals(candidate, options, message):
    with pytest.raises(ope.InputError, match=message):
        ope.evaluate(read(clicked(SLATES[:4])), candidate, **options)


@pytest.mark.parametrize("name", RANKERS)
def test_draws_follow_the_rankers_probabilities(name):
    ranker, chance = RANKERS[name]
    requests = pd.DataFrame({"items": [ITEMS], "old": [OLD], "new": [NEW]}).iloc[[0] * 3000]
    rows = ranker.draw(requests.reset_index(drop=True), available="items", slots=3, rng=0)
    slates = rows.dropna(subset="slot").action.map(ITEMS.index).to_numpy().reshape(-1, 3)
    shares = (slates[:, None] == SLATES).all(axis=2).mean(axis=0)
    assert (abs(shares - chance) <= 4.5 * np.sqrt(chance / 3000)).all()


def test_what_draw_logs_judges_the_next_ranker():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 300, 5))
    requests = pd.DataFrame({"items": [ITEMS] * 300, "old": list(old), "new": list(new)})
    served = ope.Softmax({"old": 0.5, "new": 0.5}, temperature=0.5)
    rows = served.draw(requests, available="items", slots=2, rng=rng)
    rows = rows.reset_index(names="request").rename(columns={"action": "item"})
    rows["click"] = rows.slot.notna() * 1
    same = ope.Softmax("score", temperature=0.5)
    first = ope.evaluate(read(rows, same), same).iloc[0]
    assert (first.value, first.ess) == pytest.approx((2, 300)) and "contradict" not in first.note
    blend = (old + new)[rows.request, rows.item.map(ITEMS.index)] / 2
    assert rows.score.tolist() == pytest.approx(blend)


def weighed(rows, candidate=CANDIDATE, **options):
    log = read(rows, **options)
    return Requests(log, {"new": candidate.bind(log)}, {})


def test_an_item_that_the_logger_rules_out_counts_for_nothing():
    scores = np.array([*OLD[:4], -np.inf])
    chance = np.nan_to_num(whole(np.array([*OLD[:4], -200])))
    rows = clicked(drawn(chance / chance.sum(), 3000)).assign(old=np.tile(scores, 3000))
    assert not weighed(rows).supported and weighed(clicked(SLATES)).supported
    found = ope.evaluate(read(rows), CANDIDATE, estimators="sips").iloc[0]
    assert found.unsupported == pytest.approx(whole(NEW) @ (SLATES == 4).any(axis=1), abs=0.08)


def shoes_compete(slates):
    """Boots and hats are the best items, but not when both are shown."""
    rivals = np.isin(slates, [1, 3])
    return APPEAL[slates] * np.where(rivals & (rivals.sum(axis=1, keepdims=True) > 1), 0.2, 1)


def test_a_click_model_is_named_and_cant_overrule_the_whole_slates():
    slates = drawn(whole(OLD), 15_000)
    assert whole(NEW) @ shoes_compete(SLATES).sum(1) < whole(OLD) @ shoes_compete(SLATES).sum(1)
    true, false = (
        ope.certify(read(clicked(slates, visitor), click_model="item_position"), CANDIDATE)
        for visitor in (by_position, shoes_compete)
    )
    assert true.certified and "item_position" in str(true)
    assert not false.certified and "contradicts the click model" in str(false)


def test_the_verdict_names_a_blend_and_refuses_a_wrong_logger():
    rows = clicked(drawn(whole(OLD), 600))
    sharp = ope.Softmax("new", temperature=0.8)
    advice = str(ope.certify(read(rows), sharp))
    assert (
        "ope.Softmax({'old': 0.5, 'new': 0.625}, temperature=1)" in advice and "tried=2" in advice
    )
    assert not weighed(rows, ope.Softmax({"old": 0.5, "new": 0.625}, temperature=1)).blends
    wrong = ope.certify(read(rows, ope.Softmax("old", temperature=3)), CANDIDATE)
    assert wrong.decision == "unusable" and "temperature" in str(wrong)
