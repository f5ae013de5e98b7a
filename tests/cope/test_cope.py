"""COPE against exact answers: a worked case, enumeration, DR, and its errors."""

import json
import pickle
from copy import copy
from itertools import combinations_with_replacement
from math import factorial, prod

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import ope
from ope.cope import ridge
from ope.cope.basis import Linear
from ope.cope.cluster import Cluster
from ope.cope.estimate import estimate
from ope.cope.learning import LearnedPolicy, Objective
from ope.cope.posterior import Posterior

# Tables are indexed [context][action].
CANDIDATE = np.array([[1 / 5, 4 / 5], [1 / 2, 1 / 2]])
MODEL = np.array([[1.0, 1.0], [2.0, 2.0]])
CONTEXTS = {"T": np.array([1 / 2, 1 / 2]), "S": np.array([1 / 4, 3 / 4])}
LOGGERS = {"T": np.array([[1.0, 0.0]] * 2), "S": np.full((2, 2), 0.5)}
ROWS = [("T", 0, 0, 2), ("T", 1, 0, 3), ("S", 0, 1, 3), ("S", 1, 0, 4), ("S", 1, 1, 6)]


def frame_of(rows=ROWS):
    frame = pd.DataFrame(rows, columns=["domain", "x", "action", "reward"])
    chances = {f"p_{k}": table[frame.x, frame.action] for k, table in LOGGERS.items()}
    own = np.where(frame.domain == "T", chances["p_T"], chances["p_S"])
    return frame.assign(**chances, propensity=own, ratio=(CONTEXTS["S"] / CONTEXTS["T"])[frame.x])


def read(frame, **options):
    return ope.read_log(frame, context=["x"], actions=[0, 1], **options)


def worked(frame=None, **options):
    frame = frame_of() if frame is None else frame
    defaults = {"target": "T", "loggers": "p_{domain}", "cluster": "all", "ratios": {"S": "ratio"}}
    defaults["form"] = "printed"
    defaults["reward_model"] = {"T": MODEL[frame.x], "S": MODEL[frame.x] + 1}
    return ope.evaluate_across(
        read(frame, domain="domain"), CANDIDATE[frame.x], **defaults | options
    )


def test_the_worked_case():
    result = worked()
    assert result.value == pytest.approx(83273 / 16830)
    assert worked(form="own_domain").value == pytest.approx(19867 / 5610)
    table = result.table.set_index(["estimator", "rows"]).value
    assert (table["dm", "target"], table["dr", "target"]) == pytest.approx((3 / 2, 37 / 20))
    weights = np.array([4 / 11, 10 / 17, 16 / 3, 10 / 17, 10 / 9])
    assert result.domains.weight_share[1] == pytest.approx(weights[2:].sum() / weights.sum())
    assert result.ess == pytest.approx(weights.sum() ** 2 / (weights @ weights))


def test_expectations_over_every_possible_log():
    q = np.array([[1, 2], [3, 4]])

    def samples(domain, rows):
        chance = CONTEXTS[domain][:, None] * LOGGERS[domain]
        for cells in combinations_with_replacement(list(zip(*chance.nonzero(), strict=True)), rows):
            orders = factorial(rows) / prod(factorial(cells.count(cell)) for cell in set(cells))
            drawn = [(domain, x, a, q[x, a] + (domain == "S")) for x, a in cells]
            yield drawn, orders * prod(chance[cell] for cell in cells)

    means = {"printed": 0, "own_domain": 0}
    for target, p in samples("T", 2):
        for source, p_source in samples("S", 3):
            frame = frame_of(target + source)
            loggers = {k: table[frame.x] for k, table in LOGGERS.items()}
            for form in means:
                result = worked(frame, form=form, loggers=loggers, baselines=False)
                means[form] += p * p_source * result.value
    assert CONTEXTS["T"] @ (CANDIDATE * q).sum(axis=1) == pytest.approx(53 / 20)
    assert means == pytest.approx({"printed": 12939 / 3740, "own_domain": 53 / 20})


def test_every_form_of_input_gives_the_same_value():
    frame, expected = frame_of(), pytest.approx(83273 / 16830)
    tables = {k: table[frame.x] for k, table in LOGGERS.items()}
    policies = {"T": ope.Fixed({0: 1}), "S": lambda rows: LOGGERS["S"][rows.x]}
    for loggers in (tables, policies, {"T": "p_T", "S": ope.Uniform()}, None):
        assert worked(loggers=loggers).value == expected
    assert worked(ratios={"S": lambda rows: 0.5 + rows.x}).value == expected
    assert worked(frame.iloc[[3, 0, 4, 1, 2]]).value == expected

    parts = {k: frame[frame.domain == k].reset_index(drop=True) for k in "TS"}
    logs = {k: read(part) for k, part in parts.items()}
    options = {"cluster": ["S"], "ratios": {"S": "ratio"}, "reward_model": MODEL[frame.x]}
    options["form"] = "printed"
    by_domain = {k: pd.DataFrame(CANDIDATE[part.x]) for k, part in parts.items()}
    for candidate in (by_domain, lambda rows: CANDIDATE[rows.x]):
        result = ope.evaluate_across(logs, candidate, target="T", loggers="p_{domain}", **options)
        assert result.value == expected


def test_the_cap_limits_only_what_a_ratio_adds_to_a_source_row():
    frame = frame_of().assign(ratio=0.001)
    # Over n = 5, a weight is pi / (2 pi_T + 3 ratio pi_S).
    target = 0.2 / 2.0015 + 0.5 / 2.0015
    for cap, ratio in ((5, 0.2), (None, 0.001)):
        source = (0.8 * 2 + 0.5 * 4) / (1.5 * ratio) + 0.5 * 2 / (2 + 1.5 * ratio)
        assert worked(frame, ratio_cap=cap).value == pytest.approx(1.5 + target + source)


WORLD = ope.Simulator(actions=4, rate=0.3, seed=0)
OLD, NEW = ope.Fixed({0: 0.5, 1: 0.5}), ope.Fixed({0: 0.2, 2: 0.5, 3: 0.3})
LOGS = {"old": WORLD.log(400, OLD, seed=1), "wide": WORLD.log(900, seed=2)}


@pytest.mark.parametrize("form", ["adaptive", "printed", "own_domain"])
def test_with_the_target_alone_it_is_dr(form):
    logger = ope.Softmax(WORLD.model, temperature=0.3)
    logs = {"a": WORLD.log(500, logger, seed=3), "b": LOGS["wide"]}
    options = {"target": "a", "cluster": "target", "form": form}
    dr = ope.evaluate(logs["a"], NEW, estimators="dr", reward_model=WORLD.model, interval="normal")
    result = ope.evaluate_across(logs, NEW, reward_model=WORLD.model, **options)
    assert (result.value, result.ci_low) == pytest.approx((dr.value[0], dr.ci_low[0]))
    table = ope.evaluate_across(logs, NEW, **options).table.set_index(["estimator", "rows"]).value
    assert table["cope", "cluster"] == pytest.approx(table["dr", "target"])


def test_logs_that_name_their_users_differently_can_be_given_together():
    frames = {k: log.to_pandas().reset_index(drop=True) for k, log in LOGS.items()}

    def value(*columns):
        logs = {
            k: ope.read_log(f.assign(**{c: f.index // 5}), context="x*", user=c, actions=range(4))
            for (k, f), c in zip(frames.items(), columns, strict=True)
        }
        return ope.evaluate_across(logs, NEW, target="old", form="printed").value

    assert value("visitor", "customer") == pytest.approx(value("visitor", "visitor"), abs=0.02)


def test_chunks_change_nothing(monkeypatch):
    whole = ope.evaluate_across(LOGS, NEW, target="old")
    learned = ope.learn_across(LOGS, target="old", penalty=100)
    monkeypatch.setattr("ope.data.log.CHUNK_CELLS", 16 * 150)
    pieces = ope.evaluate_across(LOGS, NEW, target="old")
    pd.testing.assert_frame_equal(pieces.table, whole.table)
    pd.testing.assert_frame_equal(pieces.domains, whole.domains)
    assert (pieces.source_only, pieces.ess) == pytest.approx((whole.source_only, whole.ess))
    again = ope.learn_across(LOGS, target="old", penalty=100)
    assert again.predict(LOGS["old"]).values == pytest.approx(
        learned.predict(LOGS["old"]).values, abs=1e-3
    )


@pytest.mark.parametrize("model", [Ridge(), RandomForestRegressor(3, random_state=0)])
def test_no_row_is_predicted_by_a_model_that_saw_it(model):
    frame = pd.concat(
        [log.to_pandas().assign(domain=k) for k, log in LOGS.items()], ignore_index=True
    )
    frame["reward"] += 2

    def predictions(rows):
        log = ope.read_log(rows, domain="domain", context=["x0", "x1", "x2"])
        everyone = Cluster.of_all(log, "old", None, "same", None)
        return everyone.model(model, own_domain=True).predict(log).to_numpy()

    before, after = (
        predictions(frame),
        predictions(frame.assign(reward=frame.reward + 50 * (frame.index == 7))),
    )
    assert after[7] == pytest.approx(before[7])
    assert abs(after - before).max() > 0.01


def test_the_default_model_keeps_a_rows_reward_out_of_its_own_prediction():
    members = Cluster.of_all(LOGS, "old", None, "same", None)
    effects = members.effects
    changed = effects.sums.copy()
    changed[0, ..., :-1, -1] += 5
    other = copy(effects)  # all folds share the penalties and the factors
    other.sums, other.factors = changed, effects.factors

    def fits(each, fold):
        borrowed = Posterior(each, each.without(fold)).weights
        return np.r_[each.weights(fold), [borrowed]]

    assert fits(other, 0) == pytest.approx(fits(effects, 0))
    assert abs(fits(other, 1) - fits(effects, 1)).max(axis=(1, 2)).min() > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_joint_fit_is_plain_bayesian_regression(seed):
    rng, (domains, actions, features, rows) = np.random.default_rng(seed), (4, 3, 3, 80)
    k, a = rng.integers(domains, size=rows), rng.integers(actions, size=rows)
    z, y = np.c_[np.ones(rows), rng.normal(size=(rows, features - 1))], rng.normal(size=rows)
    loadings, prior = rng.normal(size=(domains, 2)), rng.uniform(0.2, 1, size=(2, 2, features))
    prior[0, 1, :2] = 0
    fit = ridge.MixedModel(
        ridge.moments(np.c_[z, y], k * actions + a, (domains, actions)), prior, loadings
    )

    def kernel(first, second):  # each holds loadings, actions and features
        shared, own = (
            np.einsum("ir,if,rf,jr,jf->ij", *first[::2], part, *second[::2]) for part in prior
        )
        return shared + own * (first[1][:, None] == second[1])

    seen, asked = (loadings[k], a, z), (np.array([[0.3, -1]]), np.array([1]), z[:1])
    levels = (k[:, None] == k) / (ridge.FLAT * np.bincount(k).max())
    gram, ties = kernel(seen, seen) + levels, kernel(seen, asked)[:, 0]
    inverse = np.linalg.inv(gram + np.eye(rows))
    assert np.vecdot(fit.weights[k, a], z) == pytest.approx(gram @ inverse @ y, abs=1e-5)
    own, root = fit.posterior_covariance(asked[0][0])
    variance = z[0] @ (own[1] + root[1] @ root[1].T) @ z[0]
    assert variance == pytest.approx(kernel(asked, asked).item() - ties @ inverse @ ties, rel=1e-5)


def test_the_gradient_matches_finite_differences_of_the_estimate():
    everyone = Cluster.of_all(LOGS, "old", None, "estimate", 5)
    objective = Objective(everyone, everyone.model(None, own_domain=False), ())
    rng = np.random.default_rng(0)
    weights, step = rng.normal(size=(2, len(everyone.domains.basis.blocks), 4))

    def value_at(at):
        scorer = Linear(everyone.domains.basis, at.T[None], objective.labels)
        policy = LearnedPolicy(((1.0, scorer),), objective.labels)
        return estimate(everyone, policy, None, "printed").value

    value, gradient = objective(weights)
    slope = (value_at(weights + 1e-5 * step) - value_at(weights - 1e-5 * step)) / 2e-5
    assert (value, (gradient * step).sum()) == pytest.approx((value_at(weights), slope))


def test_who_supports_the_candidate():
    logs = LOGS | {"some": WORLD.log(500, ope.Fixed({0: 0.5, 2: 0.5}), seed=3)}
    for cluster, expected in [(["wide"], (0.8, 0)), (["some"], (0.5, 0.3)), ([], (0, 0.8))]:
        result = ope.evaluate_across(logs, NEW, target="old", cluster=cluster)
        assert (result.source_only, result.unsupported) == pytest.approx(expected)
        assert ("model's guess" in str(result)) == bool(expected[1])
        assert "not a certificate" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["value"] == result.value


def test_an_action_that_no_log_knows_is_unsupported():
    result = ope.evaluate_across(LOGS, ope.Fixed({0: 0.9, "next": 0.1}), target="old")
    assert result.unsupported == pytest.approx(0.1)
    assert abs(result.value - WORLD.value(ope.Fixed({0: 1}))) < 0.1


def test_a_source_with_other_contexts_supports_nothing():
    frames = {k: log.to_pandas() for k, log in LOGS.items()}
    frames["wide"]["x0"] += 30
    logs = {k: ope.read_log(frame, context=["x0"], actions=range(4)) for k, frame in frames.items()}
    result = ope.evaluate_across(logs, NEW, target="old", cluster="all")
    assert result.unsupported > 0.75


def test_policies_are_asked_as_if_the_row_were_from_their_own_domain():
    def by_slot(rows):
        return np.where(rows[["slot"]] == 1, [[0.2, 0, 0.5, 0.3]], [[0, 1, 0, 0]])

    frames = {k: log.to_pandas().assign(slot=1 + (k == "wide")) for k, log in LOGS.items()}
    context = ["x0", "x1", "x2", "slot"]
    logs = {k: ope.read_log(f, context=context, actions=range(4)) for k, f in frames.items()}
    plain = ope.evaluate_across(LOGS, NEW, target="old")
    assert ope.evaluate_across(logs, by_slot, target="old").value == pytest.approx(plain.value)


def test_estimated_loggers_are_labelled_and_keep_unseen_actions_unseen():
    result = ope.evaluate_across(LOGS, NEW, target="old", loggers={"old": "estimate"})
    assert "The loggers of 'old' are estimated." in result.notes
    assert result.source_only == pytest.approx(0.8)
    known = ope.evaluate_across(LOGS, NEW, target="old")
    assert "estimated" not in str(known)
    assert result.value == pytest.approx(known.value, abs=0.01)


def test_one_domains_estimated_propensities_dont_excuse_anothers_wrong_logger():
    frame, context = LOGS["wide"].to_pandas().drop(columns="propensity"), ["x0", "x1", "x2"]
    wide = ope.read_log(frame, context=context, actions=range(4), propensity="estimate")
    logs = LOGS | {"wide": wide}
    result = ope.evaluate_across(logs, NEW, target="old")
    assert "The loggers of 'wide' are estimated." in result.notes
    with pytest.raises(ope.InputError, match=r"The logger of 'old' gives 0\.25"):
        ope.evaluate_across(logs, NEW, target="old", loggers={"old": ope.Uniform()})


def test_a_log_without_a_single_reward():
    logs = {k: ope.Simulator.from_rates([0, 0]).log(50, seed=k) for k in range(2)}
    result = ope.evaluate_across(logs, ope.Uniform(), target=0)
    assert result.value < 0.001
    assert "interval is rough" in str(result)
    assert result.ci_low == 0 and 0.03 < result.ci_high < 0.1
    chances = ope.learn_across(logs, target=0).predict(logs[0]).iloc[0].tolist()
    assert chances == pytest.approx([0.5, 0.5], abs=0.01)


def test_the_interval_covers_any_reward_of_an_action_that_nobody_takes():
    world = ope.Simulator.from_rates([0.1, 0.9])
    logs = {k: world.log(2000, ope.Fixed({0: 1}), seed=k) for k in range(2)}
    result = ope.evaluate_across(logs, ope.Fixed({0: 0.7, 1: 0.3}), target=0)
    assert result.value < 0.15 and 0.7 * 0.1 + 0.3 * 1 < result.ci_high < 0.5


def shops(seed, **extra):
    """A target that only ever takes action 0, and sources whose rates are higher by `extra`."""
    rates, lopsided = np.array([0.1, 0.18, 0.16]), ope.Fixed({0: 0.7, 1: 0.2, 2: 0.1})
    logs = {"T": ope.Simulator.from_rates(rates).log(400, ope.Fixed({0: 1}), seed=seed)}
    for k, (name, more) in enumerate(extra.items(), 1):
        logger = lopsided if k == 1 else ope.Uniform()
        logs[name] = ope.Simulator.from_rates(rates + more).log(5000, logger, seed=seed + k)
    return ope.evaluate_across(logs, ope.Fixed({1: 1}), target="T", baselines=False)


def test_domains_are_compared_on_the_actions_that_both_took():
    results = [shops(10 * seed, A=0, B=0, C=0.3) for seed in range(8)]
    # One action shows nothing of the target's effects, so C's smaller odds ratio gets a share.
    # At the target's level, A and B say 0.18 and C says 0.13. C's own rate of 0.48 stays behind.
    assert 0.13 < np.mean([r.value for r in results]) < 0.19
    differs = np.mean([r.domains.differs for r in results], axis=0)
    assert differs[3] == 1 and differs[:3].max() <= 1 / 8


def test_the_interval_allows_for_sources_that_disagree_where_the_target_is_silent():
    result = shops(0, A=0, B=np.array([0, 0.3, 0.3]))
    assert not result.domains.differs.any()
    assert result.ci_low < 0.18 and result.ci_high - result.ci_low < 0.8


def test_a_learned_policy_avoids_costs_and_serves_from_a_pickle():
    world = ope.Simulator.from_rates([0.1, 0.5, 0.3])
    frame = pd.concat([world.log(900, seed=k).to_pandas().assign(site=k) for k in (1, 2)])
    frame = frame.reset_index(drop=True).assign(x=np.random.default_rng(0).normal(size=1800))
    for cost, best in [(False, 1), (True, 0)]:
        log = ope.read_log(frame, domain="site", context="x", lower_is_better=cost)
        served = pickle.loads(pickle.dumps(ope.learn_across(log, target=1)))
        assert served.predict({"x": 0.3}).iloc[0][best] > 0.95
        assert served.draw({"x": 0.3, "stock": [2]}, available="stock").action[0] == 2


SITE = ope.Simulator(actions=4, rate=0.3, spread=0, signal=1.5)


def two_sites():
    parts = [SITE.log(2000, seed=k).to_pandas().assign(site=k) for k in (1, 2)]
    return pd.concat(parts, ignore_index=True)


def test_a_source_that_is_left_out_cant_spoil_learning_by_its_currency():
    rows, values = two_sites(), []
    for scale in (2, 300):
        paid = rows.assign(reward=rows.reward * np.where(rows.site == 2, scale, 2))
        log = ope.read_log(paid, domain="site", context="x*")
        values.append(SITE.value(ope.learn_across(log, target=1, cluster="target")))
    assert values[1] == pytest.approx(values[0], rel=0.01)


def test_the_domain_may_be_context_and_faults_of_the_log_are_passed_on():
    rows = two_sites().assign(request_id=range(4000))
    found = [
        ope.evaluate_across(ope.read_log(frame, domain="site", context=context), 1, target=1)
        for frame, context in [(rows, "x*"), (rows, ["x*", "site"]), (pd.concat([rows] * 2), "x*")]
    ]
    assert found[1].value == pytest.approx(found[0].value)
    assert ["rows repeat" in repr(each) for each in found] == [False, False, True]


def test_row_weights_offers_and_episodes_are_refused():
    frame = frame_of().assign(w=2, offers=[[0, 1]] * 5, visit=1)
    kinds = [({"weight": "w"}, "weighted"), ({"available": "offers"}, "offers")]
    for options, message in [*kinds, ({"episode": "visit"}, "episodes")]:
        logs = {
            k: read(frame if k == "T" else frame_of(), **options if k == "T" else {}) for k in "TS"
        }
        with pytest.raises(ope.InputError, match=message):
            ope.evaluate_across(logs, ope.Uniform(), target="T")


def test_a_learned_policy_is_not_judged_on_its_own_rows():
    policy = ope.learn_across(LOGS, target="old")
    with pytest.raises(ope.InputError, match="fitted on rows"):
        ope.evaluate_across(LOGS, policy, target="old")
    with pytest.raises(ope.InputError, match="fitted on rows"):
        ope.evaluate(LOGS["wide"], policy)
    fresh = ope.evaluate(WORLD.log(5000, seed=9), policy)
    assert fresh.ci_low[0] < WORLD.value(policy) < fresh.ci_high[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "t"}, "target 't' has no rows.*'S', 'T'"),
        ({"cluster": ["U"]}, "domain 'U' has no rows"),
        ({"loggers": {"U": "p_S"}}, "domain 'U' has no rows"),
        ({"loggers": "q_{domain}"}, "logger of 'T'.*q_T"),
        ({"loggers": "p_S"}, "dict by domain"),
        ({"loggers": {"T": "p_S", "S": "p_S"}}, "logger of 'T' gives 0.5.*propensity is 1"),
        ({"ratios": {}}, "no density ratio for 'S'"),
        ({"reward_model": {"S": MODEL}}, "no model of 'T'"),
        ({"cluster": "best"}, "Unknown cluster"),
        ({"cluster": "auto", "size": 3}, "Unknown size 3"),
        ({"size": 2}, "goes with cluster"),
        ({"form": "mine"}, "Unknown form"),
        ({"ratio_cap": 0}, "ratio_cap"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ope.InputError, match=message):
        worked(**options)


@pytest.mark.parametrize(
    ("column", "message"), [("p_T", "logger of 'T'.*empty in row 2"), ("ratio", "of 'S'.*row 2")]
)
def test_a_missing_cross_domain_number_is_never_zero(column, message):
    frame = frame_of()
    frame.loc[2, column] = np.nan
    with pytest.raises(ope.InputError, match=message):
        worked(frame)


def test_a_table_of_each_rows_own_logger_is_not_taken_for_every_logger():
    logs = {k: WORLD.log(99, ope.Softmax(WORLD.model, temperature=k), seed=k) for k in (1, 2)}
    frame = pd.concat(
        [log.to_pandas().assign(site=k) for k, log in logs.items()], ignore_index=True
    )
    own = np.vstack([log.logger.predict(log) for log in logs.values()])
    with pytest.raises(ope.InputError, match="logger of '1' gives"):
        ope.evaluate_across(ope.read_log(frame, domain="site", logger=own), NEW, target=1)


def test_bad_logs_are_named():
    varying = WORLD.log(99, ope.Softmax(WORLD.model, temperature=1))
    empty = LOGS["wide"].where(pl.lit(False))
    for logs, message in [
        (LOGS | {"eu": varying}, "probability that the logger of 'eu' gives"),
        (LOGS | {"eu": empty}, "domain 'eu' has no rows"),
        (LOGS | {"eu": varying.with_schema(context=("x0",))}, "'eu' has other context columns"),
        (LOGS["old"], "domain="),
        ({}, "dict of one log per domain"),
        (frame_of(), "dict of one log per domain"),
    ]:
        with pytest.raises(ope.InputError, match=message):
            ope.evaluate_across(logs, NEW, target="old")
    with pytest.raises(ope.InputError, match="probability of every action"):
        ope.evaluate_across(read(frame_of(), domain="domain"), "propensity", target="T")
