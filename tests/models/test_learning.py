"""What fitted models and learned policies achieve, against known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier
from sklearn.linear_model import LogisticRegressionCV as Searched
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ope
from ope.models.boosting import coordinates
from ope.propensities import fit_logger


class Renamed(LogisticRegression):
    pass


def tastes(rows=2000, seed=0):
    """Action 1 is best where x is positive, and action 0 elsewhere."""
    rng = np.random.default_rng(seed)
    x, action = rng.normal(size=rows), rng.integers(2, size=rows)
    reward = rng.random(rows) < 0.1 + 0.4 * (action == (x > 0))
    return pd.DataFrame({"x": x, "action": action, "reward": reward * 1, "propensity": 0.5})


def share_right(policy):
    x = np.linspace(-2, 2, 100)
    return np.mean(policy.predict(pd.DataFrame({"x": x})).idxmax(axis=1) == (x > 0))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        Renamed(),
        Searched(Cs=2, cv=2),
        SGDClassifier(loss="log_loss", alpha=0.01, random_state=0),
        PoissonRegressor(alpha=0.01),
        GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2),
        make_pipeline(StandardScaler(), LogisticRegression()),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["action"]), remainder="passthrough"),
            LogisticRegression(),
        ),
    ],
)
def test_any_additive_estimator_gets_interactions(estimator):
    log = ope.read_log(tastes(), context="x")
    model = ope.fit_reward_model(log, estimator)
    assert share_right(ope.Greedy(model)) > 0.9
    pd.testing.assert_frame_equal(model.predict(log), replace(model, link=None).predict(log))
    assert share_right(ope.Greedy(ope.fit_reward_model(log, estimator, interactions=False))) == 0.5


def test_learned_policies_avoid_a_cost():
    frame = tastes()
    log = ope.read_log(frame.assign(reward=1 - frame.reward), context="x", lower_is_better=True)
    model = ope.fit_reward_model(log)
    assert model.predict(log).mean(axis=None) == pytest.approx(0.7, abs=0.03)
    policies = [ope.Greedy(model), ope.Softmax(model, temperature=0.1), ope.paper.IPWLearner(log)]
    assert min(map(share_right, policies)) > 0.85


def test_a_row_s_weight_counts_as_that_many_rows():
    frame = tastes(400).assign(times=lambda rows: 1 + 4 * (1 - rows.reward) * (1 + rows.action))
    weighted = ope.read_log(frame, context="x", weight="times")
    repeated = frame.loc[frame.index.repeat(frame.times)].reset_index(drop=True)
    repeated = ope.read_log(repeated.drop(columns="times"), context="x")
    exact = LogisticRegression(tol=1e-10)
    first, second = (ope.fit_reward_model(g, exact, rescale=False) for g in (weighted, repeated))
    assert first.predict(frame).to_numpy() == pytest.approx(second.predict(frame).to_numpy(), 1e-4)
    assert first.score(weighted) == pytest.approx(second.score(repeated), 1e-4)
    first, second = (fit_logger(g, exact, folds=1).predict(frame) for g in (weighted, repeated))
    assert first.to_numpy() == pytest.approx(second.to_numpy(), abs=1 / 400)  # its floor
    boosted = ope.fit_reward_model(weighted, "boosted").predict(frame).to_numpy()
    mean = np.average(boosted[frame.index, frame.action], weights=frame.times)
    assert mean == pytest.approx(repeated.mean_reward, abs=0.01)
    with pytest.raises(ope.InputError, match="weights, which KNeighborsRegressor can't take"):
        ope.fit_reward_model(weighted, KNeighborsRegressor())


def encoder():
    return make_column_transformer((OneHotEncoder(), ["action"]), remainder="passthrough")


def searched(estimator):
    return GridSearchCV(estimator, {}, cv=2)


@pytest.mark.filterwarnings("ignore:.*sample_weight")
@pytest.mark.parametrize(
    "wrap",
    [
        searched,
        lambda last: searched(make_pipeline(StandardScaler(), last)),
        lambda last: make_pipeline(StandardScaler(), make_pipeline(StandardScaler(), last)),
        lambda last: make_pipeline(encoder(), searched(make_pipeline(StandardScaler(), last))),
        lambda last: make_pipeline(make_pipeline(encoder(), StandardScaler()), last),
    ],
)
def test_weights_reach_the_learner_inside_any_wrapper(wrap):
    frame = tastes(400).assign(times=lambda rows: 1 + 9 * (1 - rows.reward))
    log = ope.read_log(frame, context="x", weight="times")
    predicted = ope.fit_reward_model(log, wrap(LogisticRegression())).predict(frame).to_numpy()
    mean = np.average(predicted[frame.index, frame.action], weights=frame.times)
    assert mean == pytest.approx(log.mean_reward, abs=0.002)  # without weights it is 0.3
    with pytest.raises(ope.InputError, match="weights, which KNeighborsRegressor can't take"):
        ope.fit_reward_model(log, wrap(KNeighborsRegressor()))


def test_a_search_around_an_encoder_gets_named_columns_or_says_what_to_do():
    log = ope.read_log(tastes().assign(times=2), context="x", weight="times")
    trees = searched(make_pipeline(encoder(), HistGradientBoostingClassifier(max_iter=10)))
    assert share_right(ope.Greedy(ope.fit_reward_model(log, trees))) > 0.9
    with pytest.raises(ope.InputError, match="encoder first and any search last"):
        ope.fit_reward_model(log, searched(make_pipeline(encoder(), LogisticRegression())))


def test_an_unknown_model_is_refused_even_where_none_is_needed():
    log = ope.read_log(tastes(200).assign(new=lambda rows: 0.5 + rows.x.clip(-1, 1) / 4))
    with pytest.raises(ope.InputError, match="Unknown reward model 'bosted'"):
        ope.evaluate(log, "new", estimators="ips", reward_model="bosted")
    with pytest.raises(ope.InputError, match="Unknown reward model 'bosted'"):
        ope.certify(log, "new", reward_model="bosted")


def test_a_logger_with_a_curved_rule_is_estimated_by_trees():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 2))
    alike = x[:, 0] * x[:, 1] > 0
    action = rng.random(8000) < np.where(alike, 0.85, 0.15)
    reward = rng.random(8000) < 0.2 + 0.5 * alike
    frame = pd.DataFrame({"x0": x[:, 0], "x1": x[:, 1], "action": action * 1, "reward": reward})
    log = ope.read_log(frame, propensity="estimate", context="x*")
    found = ope.evaluate(log, {1: 1}, estimators="dr").iloc[0]
    assert found.ci_low < 0.45 < found.ci_high < found.ci_low + 0.1  # logistic gives 0.62


def test_a_logistic_logger_is_estimated_by_logistic_regression():
    world = ope.Simulator(actions=3, seed=0)
    log = world.log(3000, ope.Softmax(world.model, temperature=0.2), seed=1)
    (model,) = fit_logger(log, folds=1).models
    assert isinstance(model.classifier, LogisticRegression)


def test_the_boosted_preset_is_no_worse_than_plain_boosting():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(4000, 3)), rng.integers(6, size=4000)
    rates = 0.5 + 0.4 * np.cos(x @ rng.normal(size=(3, 6)))
    reward = rng.random(4000) < rates[np.arange(4000), action]
    frame = pd.DataFrame(x).add_prefix("x").assign(action=action, reward=reward, propensity=1 / 6)
    ours = ope.fit_reward_model(ope.read_log(frame[:3000], context="x*"), "boosted")
    plain = HistGradientBoostingClassifier(categorical_features=[3], random_state=0)
    plain.fit(np.c_[x, action][:3000], reward[:3000])
    theirs = [plain.predict_proba(np.c_[x[3000:], [a] * 1000])[:, 1] for a in range(6)]
    error = lambda predicted: np.mean((np.asarray(predicted) - rates[3000:]) ** 2)  # noqa: E731
    assert error(ours.predict(frame[3000:])) < error(np.transpose(theirs))


def test_on_heavy_tailed_margins_it_is_no_worse_than_shallow_trees_for_each_coupon():
    coupons, gains = np.array([0, 5, 10]), []
    for rng in map(np.random.default_rng, range(3)):
        x, action = rng.normal(size=(60_000, 4)), rng.integers(3, size=60_000)
        buys = 1 / (1 + np.exp(2.3 - 0.5 * x[:, :1] - 0.1 * coupons * (x[:, 1:2] > 0.3)))
        usual = np.exp(3.3 + 0.3 * x[:, 2])
        margin = usual * rng.lognormal(-0.72, 1.2, len(x)) - coupons[action]
        reward = margin * (rng.random(len(x)) < buys[np.arange(len(x)), action])
        frame = pd.DataFrame(x).add_prefix("x").assign(action=action, reward=reward)
        ours = ope.fit_reward_model(ope.read_log(frame, context="x*", propensity=1 / 3), "boosted")
        shallow = HistGradientBoostingRegressor(max_depth=3, random_state=0)
        each = [
            shallow.fit(x[action == a], reward[action == a]).predict(x[:5000]) for a in range(3)
        ]
        truth = (buys * (usual[:, None] - coupons))[:5000]
        chosen = ours.predict(frame[:5000]).to_numpy().argmax(axis=1), np.argmax(each, axis=0)
        gains.append([truth[range(5000), c].mean() / truth.mean(axis=0).max() - 1 for c in chosen])
    ours, theirs = np.mean(gains, axis=0)
    assert ours > max(theirs, 0.02)


def test_coordinates_group_levels_that_act_alike_and_ignore_noise():
    rng = np.random.default_rng(0)
    x, (action, shop) = rng.normal(size=4000), rng.integers(30, size=(2, 4000))
    reward = x * (action % 2) + rng.normal(size=4000)
    found = coordinates(np.c_[x, action, shop], reward, np.ones(4000), {1: 30, 2: 30})
    assert list(found) == [1]
    *places, unseen = found[1][0]
    assert (np.sign(places) * np.sign(places[0])).tolist() == [1, -1] * 15
    assert unseen == 0


@pytest.mark.parametrize("first", [0, 1])
def test_tables_may_be_rounds_by_actions_by_positions(first):
    rng = np.random.default_rng(0)
    frame = tastes(200).assign(position=first + rng.integers(3, size=200))
    chances, guesses = rng.dirichlet([1, 1], (200, 3)).swapaxes(1, 2), rng.random((200, 2, 3))
    scores = []
    for i, r in enumerate(frame.itertuples()):
        policy, guess = chances[i, :, r.position - first], guesses[i, :, r.position - first]
        scores.append(policy @ guess + 2 * policy[r.action] * (r.reward - guess[r.action]))
    table = ope.evaluate(ope.read_log(frame), chances, estimators="dr", reward_model=guesses)
    assert table["value"][0] == pytest.approx(np.mean(scores))
    with pytest.raises(ope.InputError, match="3 positions"):
        ope.evaluate(ope.read_log(frame, position=False), chances)


def test_each_domains_propensities_are_estimated_apart():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=6000)
    action = rng.random(6000) < 0.2 + 0.6 * site
    rows = {"site": site, "action": 1 * action, "reward": rng.random(6000) < 0.1 + 0.4 * site}
    log = ope.read_log(rows, propensity="estimate", context=(), domain="site")
    found = ope.evaluate(log, ope.Fixed({1: 1}), estimators="snips").value[0]
    assert found == pytest.approx(0.3, abs=0.03)  # the rows with that action average 0.42
