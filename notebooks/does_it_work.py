# %% [markdown]
# # Does it work?
#
# You show a colleague an off-policy estimate, and they ask: has anyone ever checked one of these
# against what really happened? And with so many estimators, why did you pick that one?
#
# This chapter checks estimates against real outcomes, and finds out how little a small log can
# confirm. Then it ranks estimators where the truth is exact. It ends with a guide to which to use.

# %% tags=["parameters"]
data_dir = None  # the full release: its folder or zip
draws = 20_000  # runs of the Thompson sampler, to find its probabilities
repeats = 30  # simulated logs in each experiment
seed = 0

# %% [markdown]
# ## Two loggers that check each other
#
# The Open Bandit Dataset's two loggers, uniform and Thompson sampling, ran side by side
# {cite:p}`saito2020`. So we can estimate each one's click rate from the *other's* log, and compare
# with the rate that it really earned.
#
# For that we need each policy's probabilities. The uniform policy's are all equal. The sampler
# draws a click rate for every item from a Beta distribution and shows the top three. Its priors
# come with the data, as `ope.obd.thompson_priors`, and give one description of it. It
# ignores the visitor, so the shares of the items in its own log give a second.

# %%
import numpy as np
import pandas as pd
from scipy.stats import binomtest

import ope
from ope import show
from ope.core import scores
from ope.obd import thompson_priors

show.check_parameters()
rng = np.random.default_rng(seed)
campaigns = ["all", "men", "women"]
random = {c: ope.load_obd(c, logger="random", data_dir=data_dir) for c in campaigns}
thompson = {c: ope.load_obd(c, logger="bts", data_dir=data_dir) for c in campaigns}


# %% tags=["hide-input"]
def describe(campaign):
    """Two tables of slots x items: from the priors, and from the sampler's log."""
    alpha, beta = thompson_priors(campaign)
    top = np.argsort(-rng.beta(alpha, beta, (draws, len(alpha))), axis=1)[:, :3]
    shown = thompson[campaign].to_pandas().groupby("position").item_id
    slots = {"sampler (priors)": top.T, "sampler (as it ran)": [s for _, s in shown]}
    return {
        name: np.array([np.bincount(s, minlength=len(alpha)) / len(s) for s in items])
        for name, items in slots.items()
    }


samplers = {c: describe(c) for c in campaigns}
gaps = [abs(np.subtract(*two.values())).sum() / 6 for two in samplers.values()]

# %%
show.say(f"""
    The two descriptions differ: they place {min(gaps):.0%} to {max(gaps):.0%} of their
    impressions on different items, depending on the campaign. We estimate both, but the priors
    alone are not the policy that ran, so only the second is a fair test of an estimator.
""")

# %% [markdown]
# We try [IPS, SNIPS and DR](estimators.ipynb), and `auto`, which is explained below. The reward
# model is a constant, which is [hard to beat](policies.ipynb#the-reward-model) on so few clicks.

# %%
names = ["ips", "snips", "dr", "auto"]


def check(campaign, log, candidates, other):
    """Estimates from one log, beside the click rate of the other."""
    found = ope.evaluate(log, candidates, estimators=names, reward_model="constant")
    rate = other.mean_reward
    low, high = binomtest(round(rate * len(other)), len(other)).proportion_ci()
    return found.assign(campaign=campaign, real=rate, real_low=low, real_high=high)


# %% tags=["hide-input"]
def by_slot(table):
    return lambda context: table[context["position"] - 1]


checks = []
for c in campaigns:
    sampler = {name: by_slot(table) for name, table in samplers[c].items()}
    checks.append(check(c, thompson[c], {"uniform": ope.Uniform()}, random[c]))
    checks.append(check(c, random[c], sampler, thompson[c]))
checks = pd.concat(checks).set_index(["campaign", "policy"])
ips = checks[checks.estimator == "ips"]

fig, ax = show.subplots(height=4.6)
places = np.arange(len(ips))
ax.hlines(places - 0.15, 100 * ips.real_low, 100 * ips.real_high, color=show.BLACK)
ax.plot(100 * ips.real, places - 0.15, "s", color=show.BLACK, label="Real rate")
ax.hlines(places + 0.15, 100 * ips.ci_low, 100 * ips.ci_high, color=show.BLUE)
ax.plot(100 * ips.value, places + 0.15, "o", color=show.BLUE, label="IPS, other log")
ax.set_yticks(places, [f"{campaign}: {policy}" for campaign, policy in ips.index])
ax.set(
    xlabel="Click rate (%), with 95% interval", xlim=(0, 2), ylim=(len(ips) - 0.5, -0.5)
)
fig.legend(loc="outside lower right", ncols=2)
show.figure(
    fig,
    "Each logger's click rate, and its estimate from the other's log"
    if data_dir
    else "The estimates fit the real rates, but both are too noisy to say more",
    caption="An interval that reaches the right edge runs on beyond it.",
    alt="Nine pairs of intervals: a real click rate, and under it the estimate.",
)
estimates = checks.set_index("estimator", append=True).value.unstack(sort=False)
show.table(
    ips[["real"]].join(estimates), "Real click rates, and the estimates.", formats=".2%"
)
ends = ["real_low", "real_high", "ci_low", "ci_high"]
show.table(
    ips[[*ends, "ess"]],
    "The figure's intervals, and the effective sample sizes.",
    formats=dict.fromkeys(ends, ".2%") | {"ess": ",.0f"},
    folded=True,
)

# %% tags=["remove-input"]
fair = checks.drop("sampler (priors)", level="policy")
miss = ((fair.value / fair.real - 1) ** 2).groupby(fair.estimator).mean() ** 0.5
inside = fair.real.between(fair.ci_low, fair.ci_high)[fair.estimator == "ips"]
noise = np.mean((1 - fair.real) / (fair.real * len(random["all"]))) ** 0.5

# %% tags=["remove-input"]
too_few = f"""
    Such tests can show that nothing is grossly wrong, but they can't rank estimators.
    `auto` leans towards the log's own click rate, which pays here only because the two loggers
    earn much the same. The wildest estimates come from
    [one row](dataset.ipynb#where-it-breaks) with a weight of {fair.max_weight.max():,.0f}."""
show.say(f"""
    The IPS interval holds the real rate in {inside.sum()} of the {len(inside)} fair tests. The
    typical miss (root mean square) is {miss["ips"]:.0%} of the real rate for IPS,
    {miss["snips"]:.0%} for SNIPS, {miss["dr"]:.0%} for DR and {miss["auto"]:.0%} for `auto`.
    But each real rate is itself uncertain by about {noise:.0%}.
    {"" if data_dir else too_few}
""")

# %% [markdown]
# The direction matters, too. The sampler almost never shows some items, so its log says little
# about the uniform policy: an item that it skips could be clicked every time, and the interval
# allows for that. A uniform log can speak for any policy.
#
# ## Taming the weights
#
# IPS and DR are right on average, and their noise comes from a few large weights. Most newer
# estimators replace $w$ with something tamer, $g(w)$, and accept some bias in return:
#
# $$
# \hat V = \frac1n \sum_i \Bigl[ \hat q(x_i, \pi) + g(w_i) \bigl(r_i - \hat q(x_i, a_i)\bigr)
# \Bigr].
# $$
#
# With $g(w) = w$ this is DR, and with $g = 0$ it is DM. With $\hat q = 0$ it gives the IPS forms.
#
# | Name in `ope` | $g(w)$ |
# |---|---|
# | `clipped_dr:M`, `clipped_ips:M` | $\min(w, M)$ |
# | `switch_dr:M` | $w$ if $w \le M$, else 0 |
# | `dros:λ` (DRos, optimistic shrinkage) | $\lambda w / (w^2 + \lambda)$ |
# | `subgaussian_dr:λ`, `subgaussian_ips:λ` | $w / (1 - \lambda + \lambda w)$ |
#
# Switching is due to Wang, Agarwal and Dudík, optimistic shrinkage to Su and others, and the
# sub-Gaussian weights to Metelli, Russo and Restelli.

# %% tags=["remove-input"]
show.source(scores.clipped, scores.switched, scores.shrunk, scores.subgaussian)

# %% [markdown]
# To try them we need an exact truth, and labelled data gives one. Take scikit-learn's handwritten
# digits. The context is an image, the action a guess at its digit, and a right guess earns 1. The
# logger is a poor classifier that seldom explores; the candidate is a good one. The reward model
# is crude: it predicts one accuracy for the logger's favourite guess, and another for all the
# rest.

# %% tags=["hide-input"]
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid

images, digits = load_digits(return_X_y=True)
images = images + rng.normal(0, 0.01, images.shape)  # some pixels never vary
right = np.eye(10)[digits]


def classifier(pixels, epsilon):
    seen = images[:, :pixels]
    guess = NearestCentroid().fit(seen, digits).predict(seen)
    return (1 - epsilon) * np.eye(10)[guess] + epsilon / 10


world = ope.Simulator.from_rates(right)
logger, candidate = classifier(20, 0.1), classifier(64, 0)
liked = logger > 0.5
q = np.where(liked, right[liked].mean(), right[~liked].mean())

# %% [markdown]
# `logger`, `candidate` and the model `q` are tables with a row for each image. Here is DRos by
# hand on one log, and then from `ope` beside the others.

# %%
log = world.log(2000, logger, seed=seed)
rows = log.to_pandas()
x, a, r = rows.context_id, rows.action, rows.reward
w, direct = candidate[x, a] / rows.propensity, (candidate * q).sum(axis=1)[x]
by_hand = np.mean(direct + 5000 * w / (w**2 + 5000) * (r - q[x, a]))

names = ["dm", "dr", "dros:5000", "dros", "auto"]
table = ope.evaluate(log, candidate[x], estimators=names, reward_model=q[x])
table = table.set_index("estimator").assign(truth=world.value(candidate))
assert np.isclose(table.value["dros:5000"], by_hand)

# %%
show.table(
    table[["truth", "value", "ci_low", "ci_high"]].rename(
        {"dros:5000": "DRos at 5,000", "dros": "DRos, tuned"}
    ),
    "The candidate's accuracy, from one log.",
    formats=".3f",
)

# %% [markdown]
# The interval is DR's in every row, stretched to reach the estimate if need be. Taming the weights
# can improve a guess, but it adds no evidence, so it earns no narrower interval.
#
# A name without a number, like `dros`, is tuned by **SLOPE** (Su, Srinath and Krishnamurthy). It
# moves from the noisiest setting to steadier ones, and stops before an estimate disagrees with an
# earlier one by more than their noise explains.
#
# ## How auto works
#
# DM is off by the candidate's average of the model's error, $e = r - \hat q$. DR estimates that
# average with the raw weights. **`auto`** estimates it with a small regression:
#
# 1. Suppose that $e$ is linear in four features $f$ of a row: a constant, the candidate's
#    probability, the log propensity and the weight.
# 2. Fit the coefficients $b$ by ridge regression, with a penalty $\Lambda$.
# 3. Add the error that they predict for the candidate, whose average of $f$ is $\bar f_\pi$:
#
# $$
# \begin{aligned}
# b &= \Bigl(\sum_i f_i f_i^\top + \Lambda\Bigr)^{-1} \sum_i f_i e_i, \\
# \hat V &= \text{DM} + \bar f_\pi^\top b .
# \end{aligned}
# $$
#
# With no penalty this is SNDR, which is DR with self-normalised weights. With an infinite penalty
# it is DM. A penalty amounts to a prior on how wrong the model is, so `auto` averages over several,
# each by how well it explains the errors. With more rows, any penalty matters less and the bias
# fades. `ope/evaluation/auto.py` has the derivation, and the `note` column reports the outcome:

# %%
show.say(f"> {table.note['auto'][table.note['auto'].index('Auto') :]}")

# %% [markdown]
# ## Which is the most accurate?

# %% tags=["remove-input"]
problems = pd.read_csv("../benchmarks/results/auto.csv")
mse = problems.loc[:, "ips":]
ratios = mse.div(mse.dr, axis=0)


def typical(ratios):
    return np.exp(np.log(ratios).mean())  # the geometric mean


simulated = problems.source == "simulator"
show.say(f"""
    One log can't say, so `benchmarks/auto.py` draws {problems.logs.min()} logs from each of
    {len(problems)} problems: {simulated.sum()} simulated, and {(~simulated).sum()} made from
    scikit-learn's labelled data. They have {problems.rows.min():,} to {problems.rows.max():,} rows,
    {problems.actions.min()} to {problems.actions.max()} actions, rare and common rewards, and
    loggers and reward models both good and bad. `auto` was designed on other seeds of the
    simulator, and on no labelled data. OBP is Open Bandit Pipeline 0.5.7, given the same
    predictions, and a *typical* ratio is a geometric mean over the problems.
""")

# %% tags=["hide-input"]
labels = {
    "auto": "auto",
    "clipped_dr:30": "DR clipped at 30",
    "dros:10000": "DRos at 10,000",
    "obp_dros": "DRos, tuned by OBP",
    "dros": "DRos, tuned by ope",
    "sndr": "SNDR",
    "snips": "SNIPS",
    "ips": "IPS",
    "dm": "DM",
    "clipped_ips:10": "IPS clipped at 10",
}
shown = ratios[typical(ratios[list(labels)]).sort_values().index].rename(columns=labels)
fig, ax = show.subplots(height=4.4)
for place, (name, values) in enumerate(shown.items()):
    heights = place + np.linspace(-0.22, 0.22, len(values))
    ax.scatter(
        values,
        heights,
        s=9,
        alpha=0.6,
        color=show.BLUE if name == "auto" else show.GREY,
    )
ax.plot(typical(shown), range(shown.shape[1]), "D", color=show.RED)
ax.axvline(1, color=show.BLACK, linewidth=1)
ax.set_yticks(range(shown.shape[1]), shown.columns)
ax.set(
    xscale="log", xlabel="Mean squared error, as a multiple of DR's", ylim=(9.6, -0.6)
)
ax.xaxis.set_major_formatter("{x:g}")
show.figure(
    fig,
    f"Auto typically has {typical(ratios.auto):.2f} times DR's squared error, "
    "but no estimator always wins",
    caption="Each dot is a problem, and each red diamond the typical one. Left of the black "
    "line is better than DR.",
    alt="Auto is furthest left. DM and clipped IPS spread over several orders of magnitude.",
)
summary = {"all": typical(shown), "simulated": typical(shown[simulated])}
summary |= {"labelled": typical(shown[~simulated]), "worst problem": shown.max()}
show.table(
    pd.DataFrame(summary), "Mean squared error, as a multiple of DR's.", formats=",.2f"
)

# %% tags=["hide-input"]
fixed = mse.drop(columns=["auto", "dros", "obp_dros"])
rivals = {
    "DR": mse.dr,
    "DRos, tuned by OBP": mse.obp_dros,
    "the best fixed choice overall": mse[typical(fixed).idxmin()],
    "the best fixed choice for each problem": fixed.min(axis=1),
}
against = pd.DataFrame({name: mse.auto / error for name, error in rivals.items()})
summary = {
    "typical": typical(against),
    "worst": against.max(),
    "auto wins": (against < 1).mean(),
}
show.table(
    pd.DataFrame(summary).rename_axis("rival"),
    f"Auto's MSE as a multiple of each rival's. "
    f"The best are picked in hindsight from {fixed.shape[1]} untuned estimators.",
    formats={"typical": ".2f", "worst": ".1f", "auto wins": ".0%"},
)

# %% [markdown]
# None of those rewards is a person's response. In Jester, collected by {cite:t}`goldberg2001`,
# 1,473 people rated each of 100 jokes, so real rewards have an exact truth too.
# `benchmarks/jester.py` logs one of twenty jokes for each visitor, under a mild or a sharply uneven
# logger, and fits a linear model. That model is good enough for DM to tie with the best.

# %% tags=["hide-input"]
jester = pd.read_csv("../benchmarks/results/jester_estimators.csv")
jester["log"] = jester.rows.map("{:,} rows, ".format) + jester.logger
errors = jester.pivot_table("mse", "estimator", "log", sort=False)
errors = errors / errors.loc["dr"]
show.table(
    errors.loc[typical(errors.T).sort_values().index],
    "Mean squared error on Jester, as a multiple of DR's. A typical error is known to within "
    f"{(jester.mse_error / jester.mse).median():.0%}, so close ranks are ties.",
    formats=".2f",
)

# %% [markdown]
# ## Where it breaks
#
# On some problems of `benchmarks/auto.py` a fixed setting is many times better than `auto`, though
# nothing in the log says which setting that is. On some, plain DR is better too. `auto` leans on
# the model where the log is thin, so a model that is wrong just there misleads it. And its gain
# over DR is largest where the effective sample is tiny, which is where no estimate deserves much
# trust.

# %% tags=["hide-input"]
bands = pd.cut(
    problems.ess,
    [0, 100, 1000, np.inf],
    labels=["under 100", "100 to 1,000", "over 1,000"],
)
by_size = ratios.auto.groupby(bands, observed=True).agg(
    problems="size", typical=typical, worst="max"
)
show.table(
    by_size.rename_axis("effective sample"),
    "Auto's MSE as a multiple of DR's.",
    formats=".2f",
)

# %% [markdown]
# ## Using what else you know
#
# Tuning isn't the only way to cut noise. Here are two kinds of structure, in a shop with 200 items.
#
# **Several loggers.** When a log mixes loggers, *balanced* IPS divides by their average
# probability, whichever one made the row. It stays unbiased, and a row that one logger made by rare
# chance no longer gets a huge weight. *Weighted* IPS needs only each row's logger, and gives more
# say to the logger whose estimate is steadier.
#
# **Many actions.** If an item matters only through its category, *marginalised* IPS (MIPS, by Saito
# and Joachims) weighs a row by the chance of its category, so rows of similar items count too.
#
# Below, one logger is uniform, and the other has a habit of showing one category. The candidate
# shows items from another.

# %%
category = np.arange(200) % 5
shop = ope.Simulator.from_rates(np.linspace(0.1, 0.3, 5)[category])
habit = np.where(category == 0, 0.96 / 40, 0.04 / 160)
loggers = {"uniform": np.full((1, 200), 1 / 200), "habit": habit[None]}
new = ope.Fixed(dict.fromkeys(range(4, 100, 5), 1 / 20))
names = ["ips", "weighted_ips", "balanced_ips", "mips"]
known = {"loggers": loggers, "embedding": "category"}


# %%
def one_log():
    parts = {k: shop.log(2000, p, seed=rng).to_pandas() for k, p in loggers.items()}
    rows = pd.concat(parts, names=["logger"]).reset_index("logger")
    log = ope.read_log(rows.assign(category=category[rows.action]), domain="logger")
    return ope.evaluate(log, new, estimators=names, interval=None, **known).value


errors = np.array([one_log() for _ in range(repeats)]) - shop.value(new)

# %% tags=["hide-input"]
summary = {"mean error": errors.mean(axis=0)}
summary["root mean squared error"] = (errors**2).mean(axis=0) ** 0.5
show.table(
    pd.DataFrame(summary, index=["IPS", "Weighted IPS", "Balanced IPS", "MIPS"]),
    f"Errors in {repeats} logs, for a true value of {shop.value(new):.1f}.",
    formats=".3f",
)

# %% [markdown]
# Both kinds of knowledge help. MIPS gains less here since it divides by the row's own logger, and
# the one with the habit seldom shows the candidate's category.
#
# ## Which to use when
#
# **Use `auto`.** It is the first row that `ope.evaluate` gives when you name no estimator. It takes
# a candidate in any form, on single decisions, [slates, episodes](rankings.ipynb#the-default) and
# [bids](bidding.ipynb). It accepts a little bias for less noise, so quote its interval with it.
# To decide whether to ship, use [`certify`](certify.ipynb): no estimate is a certificate.
#
# Given no reward model, `auto` fits a linear one if the log has context, the candidate is a whole
# policy, and rows times actions is at most 20 million. Otherwise it starts from the mean reward.
# If you give them, it uses `loggers=` and a slate's *marginals*: each item's chance of its slot.
#
# A candidate comes in one of two forms:
#
# - A **column** of its probability of each logged action. That is all that a weight needs.
# - A **whole policy**, which gives every action's probability, as a reward model needs. That is a
#   policy object, a classifier, a function, a table, or a column of the actions that it chooses.
#
# These are the reasons to name another estimator:
#
# | The reason | Use | It needs |
# |---|---|---|
# | Simple enough to check by hand | `snips` | Either form |
# | No bias at all, with no model | `ips` | Either form |
# | No bias at all, with a good model | `dr` | A whole policy |
# | Ranking by a score that errs low | `log_smoothing` | Either form; no negative reward |
# | No bias, with several known loggers | `balanced_ips` | Either form; `loggers=` |
# | Many actions, alike within a category | `mips` | A whole policy and logger; `embedding=` |
# | No bias, on episodes or slates read from the top | `rips` | Either form |
# | A reward that needs every slot or step to be right | `snsips` | Either form |
# | Slots known not to interact | `iips` | Columns of marginals |
# | A page whose parts are known to add up | `pseudo_inverse` | Columns of marginals |
# | Actions never logged here | [COPE](cope_estimator.ipynb) | A whole policy; other domains' logs |
#
# [The reference](../book/api.md#estimators) lists the rest, which are there for comparison.
#
# ## Recap
#
# - Two loggers can check each other, but a few dozen clicks show only gross errors.
# - Where the truth is exact, taming the weights or shrinking the correction usually beats DR, and
#   sometimes does far worse.
# - Start from `auto`, and leave it only for a reason in the guide.
# - A better point estimate is not more evidence. Decide with an interval or a certificate.
#
# ## Exercises
#
# **1.** Clipped IPS is last in the ranking, while clipped DR is near the top. Why?
#
# :::{dropdown} Solution
# Both drop the part of each weight above the cap. Clipped DR hands that part to the model. Clipped
# IPS has no model, which is to predict a reward of 0, so it loses the whole value of that part.
# :::
#
# **2.** How many rows would the real click rate need, for a standard error of 2% of itself?
#
# :::{dropdown} Solution
# The relative standard error of a rare rate is one over the square root of the number of clicks.
# For 2% that is 2,500 clicks, or half a million rows at a rate of 0.5%. The dataset's full release
# is of that order or larger: rerun this chapter with its folder as `data_dir`.
# :::
