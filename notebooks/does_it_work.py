# %% [markdown]
# # Does it work?
#
# You show a colleague an off-policy estimate, and they ask: has anyone ever checked one of these
# against what really happened? And with so many estimators, why did you pick that one?
#
# This chapter first checks estimates against real outcomes, and finds out how little a small log
# can confirm. Then it compares estimators on problems whose true answer is known exactly. By the
# end you will know what the package's default does, and when to choose another estimator.

# %% tags=["parameters"]
seed = 0
data_dir = None  # the full release: its folder or zip
draws = 20_000  # runs of the Thompson sampler, to find its probabilities
repeats = 30  # simulated logs in each experiment

# %% [markdown]
# ## Two loggers that check each other
#
# The Open Bandit Dataset was collected by two logging policies that ran side by side
# {cite:p}`saito2020`. One chose items uniformly at random, and the other used *Thompson sampling*.
# So we can estimate each one's click rate from the *other's* log, and compare that off-policy
# estimate with the rate that it really earned, which is called its *on-policy* value.
#
# For that we need each policy's probability of showing each item. The uniform policy's are all
# equal. The Thompson sampler holds a belief about each item's click rate, in the form of a Beta
# distribution. For each visitor it draws one rate for every item from those beliefs, and shows the
# three items with the highest draws.
#
# There are two ways to find the sampler's probabilities. Its starting beliefs, or *priors*, come
# with the data, so we can simulate it. Or we can count how often its own log shows each item in
# each slot. Counting works because the sampler ignores who the visitor is.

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
    The two ways disagree. To turn one set of probabilities into the other, you would have to move
    {min(gaps):.0%} to {max(gaps):.0%} of the traffic to other items, depending on the campaign. So
    the priors alone don't describe the policy that ran.

    We estimate the value of both versions, labelled "sampler (priors)" and "sampler (as it ran)".
    But an estimate can only be checked against a real click rate if it is for the policy that
    earned that rate. So each campaign gives two *fair tests*: the sampler as it ran, and the
    uniform policy.
""")

# %% [markdown]
# We try [three standard estimators](estimators.ipynb): inverse propensity scoring (IPS), its
# self-normalised form (SNIPS), and the doubly robust estimator (DR). Statisticians know DR as
# augmented inverse probability weighting, or [AIPW](../book/glossary.md#aipw)
# {cite:p}`robins1994,dudik2011`. We also try `auto`, the package's default, which is explained
# below.
#
# DR and `auto` need a reward model. Ours predicts one click rate for everything, which is [hard to
# beat](policies.ipynb#the-reward-model) on so few clicks. A model that has learned a row's reward
# would flatter itself on that row. So `ope` splits the log into three folds, and predicts each fold
# with a model that was fitted on the other two. This is called
# [cross-fitting](../book/glossary.md#cross-fitting) {cite:p}`chernozhukov2018`.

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
    caption="Each policy's real click rate, and under it the IPS estimate from the other "
    "logger's log. An interval that reaches the right edge runs on beyond it.",
    alt="Nine pairs of intervals: a real click rate, and under it the estimate.",
)
estimates = checks.set_index("estimator", append=True).value.unstack(sort=False)
show.table(
    ips[["real"]].join(estimates), "Real click rates, and the estimates.", formats=".2%"
)
ends = ["real_low", "real_high", "ci_low", "ci_high"]
show.table(
    ips[[*ends, "ess"]],
    "The figure's intervals, and the effective sample sizes (ESS).",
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
    So these tests can show that nothing is grossly wrong, but they can't rank the estimators.
    `auto` pulls its estimate towards the log's own click rate, which helps here only because the
    two loggers earn much the same. The wildest estimates come from
    [one row](dataset.ipynb#where-it-breaks) with a weight of {fair.max_weight.max():,.0f}."""
show.say(f"""
    The IPS interval holds the real rate in {inside.sum()} of the {len(inside)} fair tests. The
    typical miss (root mean square) is {miss["ips"]:.0%} of the real rate for IPS,
    {miss["snips"]:.0%} for SNIPS, {miss["dr"]:.0%} for DR and {miss["auto"]:.0%} for `auto`.
    But each real rate rests on a limited number of clicks, and is itself uncertain by about
    {noise:.0%}.
    {"" if data_dir else too_few}
""")

# %% [markdown]
# It also matters which log is used. An estimate needs the logger to give some chance to every
# action that the candidate takes. This condition is called
# [positivity](../book/glossary.md#positivity), or *overlap* {cite:p}`petersen2012`. A uniform log
# meets it for any candidate. The sampler almost never shows some items, so its log says little
# about the uniform policy. For all that log can tell, an item that it skips might be clicked every
# time, and the interval is wide enough to allow for that.
#
# ## Taming the weights
#
# IPS and DR are *unbiased*: over many logs, their average is the true value. On any one log they
# can be far off, because a few rows have very large importance weights. Most newer estimators make
# those weights smaller. They accept some bias in return for less variance, and share this form:
#
# $$
# \hat V = \frac1n \sum_i \Bigl[ \hat q(x_i, \pi) + g(w_i) \bigl(r_i - \hat q(x_i, a_i)\bigr)
# \Bigr].
# $$
#
# The log has $n$ rows, and row $i$ has the context $x_i$, the action $a_i$ and the reward $r_i$.
# Its weight $w_i$ is the candidate's probability of that action, divided by the logger's. The
# reward model predicts $\hat q(x_i, a_i)$ for the logged action, and $\hat q(x_i, \pi)$ on average
# over the actions of the candidate $\pi$. The second term corrects the model by its errors.
#
# The estimators differ in the function $g$. With $g(w) = w$ this is DR. With $g(w) = 0$ nothing is
# corrected, which is the direct method (DM). The choices below lie in between, and each has a
# setting: a cap $M$, or a number $\lambda$ that controls how much the weights shrink. A name with
# `ips` in it uses no model, which means that $\hat q = 0$.
#
# | Method | Name in `ope` | $g(w)$ |
# |---|---|---|
# | Clipping | `clipped_dr:M`, `clipped_ips:M` | $\min(w, M)$ |
# | Switching | `switch_dr:M` | $w$ if $w \le M$, else 0 |
# | Optimistic shrinkage (DRos) | `dros:λ` | $\lambda w / (w^2 + \lambda)$ |
# | Sub-Gaussian | `subgaussian_dr:λ`, `subgaussian_ips:λ` | $w / (1 - \lambda + \lambda w)$ |
#
# Switching is due to {cite:t}`wang2017`, optimistic shrinkage to {cite:t}`su2020shrinkage`, and the
# sub-Gaussian weights to {cite:t}`metelli2021`.

# %% tags=["remove-input"]
show.source(scores.clipped, scores.switched, scores.shrunk, scores.subgaussian)

# %% [markdown]
# To try these estimators we need to know the true value, and a labelled data set provides one. Take
# scikit-learn's handwritten digits. The context is an image, the action is a guess at its digit,
# and a right guess earns a reward of 1. A policy's value is then its accuracy, which we can compute
# from the labels. The logger is a poor classifier that seldom explores, and the candidate is a good
# classifier. The reward model is crude on purpose: it predicts one accuracy for the logger's
# favourite guess, and another for all the other guesses.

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
# `logger`, `candidate` and the model `q` are tables with a row for each image and a column for each
# digit. `world` is a simulator, which draws logs from these images and knows any policy's true
# value. Here we compute DRos with $\lambda = 5000$ in NumPy on one log, and check it against `ope`.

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
# Every row of the table shows DR's 95% interval, stretched if necessary to include that row's
# estimate. Taming the weights can improve an estimate, but it adds no evidence, so the interval
# doesn't get narrower.
#
# If you give a name without its setting, such as `dros`, the setting is chosen by **SLOPE**
# {cite:p}`su2020slope`. SLOPE computes the estimate at many settings, and goes through them from
# the noisiest to the steadiest. It stops when the next estimate differs from an earlier one by more
# than their noise can explain, since that difference must be bias.
#
# ## How auto works
#
# Call the model's error in a row $e_i = r_i - \hat q(x_i, a_i)$. DM's bias comes from the average
# of that error over the candidate's actions. DR estimates this average with the raw weights, which
# is noisy. **`auto`** estimates it with a small regression instead:
#
# 1. Describe each row by a vector $f_i$ of four features: a constant, the candidate's probability
#    of the logged action, the logarithm of the propensity, and the weight.
# 2. Fit the errors as a linear function of those features. The fit is a *ridge regression*, which
#    pulls the coefficients $b$ towards zero by a diagonal matrix of penalties, $\Lambda$.
# 3. Average the features with the rows' weights, to get their average under the candidate, $\bar
#    f_\pi$. Then add to DM the error that the regression predicts there.
#
# $$
# \begin{aligned}
# b &= \Bigl(\sum_i f_i f_i^\top + \Lambda\Bigr)^{-1} \sum_i f_i e_i, \\
# \hat V &= \text{DM} + \bar f_\pi^\top b .
# \end{aligned}
# $$
#
# With no penalty the result is self-normalised DR (SNDR), which is DR with the weights scaled to
# average 1. That is because the constant and the weight are among the features: least squares
# leaves residuals whose weighted sum is zero, so the predicted error equals the weighted mean of
# the errors.
#
# With an infinite penalty, $b$ is zero and the result is DM. So the penalty states how wrong we
# expect the model to be. `auto` tries several penalties and averages the results, giving more say
# to those under which the observed errors are more likely. Letting the data choose the amount of
# [shrinkage](../book/glossary.md#shrinkage) in this way is called *empirical Bayes*. With more
# rows, any penalty matters less, and the bias fades.
#
# `ope/core/auto.py` has the derivation. The `note` column of a result says how much `auto` added to
# DM. On the digits, the crude model badly underrates the candidate, so the correction is large:

# %%
show.say(f"> {table.note['auto'][table.note['auto'].index('This estimate') :]}")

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
    We measure accuracy by the *mean squared error* (MSE) over many logs, which counts both bias
    and variance. `benchmarks/auto.py` draws {problems.logs.min()} logs from each of
    {len(problems)} problems. Of these, {simulated.sum()} are simulated and {(~simulated).sum()} are
    made from scikit-learn's labelled data. They have {problems.rows.min():,} to
    {problems.rows.max():,} rows, {problems.actions.min()} to {problems.actions.max()} actions, rare
    and common rewards, and loggers and reward models both good and bad. None of them was used in
    designing `auto`.

    Each estimator's MSE is divided by DR's on the same problem, and the *typical* ratio is the
    geometric mean over the problems. OBP stands for Open Bandit Pipeline 0.5.7, a library that has
    its own version of SLOPE. It was given the same weights and predictions.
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
    pd.DataFrame(summary),
    "Mean squared error, as a multiple of DR's. The first three columns give the typical ratio "
    "over all the problems, the simulated ones and those made from labelled data.",
    formats=",.2f",
)

# %% [markdown]
# Could you do better by choosing an estimator and its setting yourself? The next table compares
# `auto` with two such *fixed choices*, both made with hindsight. One is the choice that did best
# over all the problems. The other is a separate best choice for each problem, which nobody could
# make without knowing the truth. A ratio below 1 favours `auto`, and the last column is the share
# of problems on which it has the smaller error.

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
# None of those rewards came from a person. The Jester data of {cite:t}`goldberg2001` has real ones:
# 1,473 people each rated all of 100 jokes, so we know what any policy would have earned.
# `benchmarks/jester.py` turns this into logs by showing each visitor one of twenty jokes. A *mild*
# logger gives the jokes fairly even chances, and a *sharp* one very uneven chances. A linear reward
# model works so well on these ratings that DM ties with the best estimators.

# %% tags=["hide-input"]
jester = pd.read_csv("../benchmarks/results/jester_estimators.csv")
jester["log"] = jester.rows.map("{:,} rows, ".format) + jester.logger
errors = jester.pivot_table("mse", "estimator", "log", sort=False)
errors = errors / errors.loc["dr"]
show.table(
    errors.loc[typical(errors.T).sort_values().index],
    "Mean squared error on Jester, as a multiple of DR's. Each MSE comes from a limited number "
    "of logs, and typically has a standard error of "
    f"{(jester.mse_error / jester.mse).median():.0%} of itself, so small differences mean nothing.",
    formats=".2f",
)

# %% [markdown]
# ## Where it breaks
#
# On some problems of `benchmarks/auto.py`, an estimator with a fixed setting is many times better
# than `auto`, though nothing in the log says which setting that is. On some, plain DR is better
# too. `auto` relies on the reward model wherever the log has few rows, so a model that is wrong in
# just those places misleads it.
#
# Its gain over DR also depends on the [effective sample
# size](../book/glossary.md#effective_sample_size), the number of equally weighted rows that the log
# is worth. The gain is largest where that number is tiny, and there no estimate deserves much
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
# Taming the weights isn't the only way to reduce noise. If you know more about how the log was
# made, you can often get smaller weights with no bias.
#
# **Several loggers.** A log may mix the rows of several logging policies. *Balanced* IPS divides by
# the loggers' average probability of the action, whichever logger made the row
# {cite:p}`agarwal2017`. An action that was rare for one logger but common for another then gets a
# modest weight. *Weighted* IPS, from the same paper, makes an IPS estimate from each logger's rows,
# and gives more say to the estimate with less variance.
#
# **Many actions.** Suppose that an item affects the reward only through its category.
# *Marginalised* IPS (MIPS) then uses the two policies' probabilities of the *category* in the
# weight, so that rows with similar items count too {cite:p}`saito2022`. Such a description of an
# action is called its *embedding*.
#
# The shop below has 200 items in five categories. One logger is uniform, and the other has a habit
# of showing the first category. The candidate shows twenty items from the last category.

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
# Both kinds of knowledge help. MIPS gains less than balanced IPS here, because it doesn't average
# the two loggers. The logger with the habit seldom shows the candidate's category, so the few rows
# in which it does still get very large weights.
#
# ## Which estimator to use
#
# **Use `auto`.** It is the first row that `ope.evaluate` gives when you name no estimator. It works
# on single decisions, on [rankings and episodes](rankings.ipynb#the-default-estimator), and on
# [bids](bidding.ipynb). It accepts a little bias for less noise, so quote its interval with it. To
# decide whether to ship, use [`certify`](certify.ipynb), because an estimate alone doesn't limit
# the chance of a mistake.
#
# Which estimators you can use depends on the form in which you have the candidate:
#
# - A **column** holds its probability of each logged action. That is all that a weight needs.
# - A **whole policy** gives its probability of every action, which a reward model needs. It can be
#   a policy object, a classifier, a function, a table, or a column of the actions that it chooses.
#
# If you give no reward model, `auto` fits a linear one, provided that the log has context, the
# candidate is a whole policy, and the number of rows times the number of actions is at most 20
# million. Otherwise it starts from the log's mean reward. It also uses `loggers=` if you give that,
# and a ranking's *marginals*, which are the probabilities that each item is shown in each slot.
#
# The table gives the reasons to name another estimator. "Either form" means that a column is
# enough, and that a whole policy works too. `log_smoothing` is a form of IPS that shrinks large
# weighted rewards, so that it errs on the low side. The four estimators from `rips` to
# `pseudo_inverse` are for pages of several items, or for sequences of decisions, and belong with
# [Rankings](rankings.ipynb).
#
# | The reason | Use | It needs |
# |---|---|---|
# | Simple enough to check by hand | `snips` | Either form |
# | No bias at all, with no model | `ips` | Either form |
# | No bias at all, with a good model | `dr` | A whole policy |
# | A pessimistic estimate to choose by | `log_smoothing` | Either form; no negative reward |
# | No bias, with several known loggers | `balanced_ips` | Either form; `loggers=` |
# | Many actions, alike within a category | `mips` | A whole policy and logger; `embedding=` |
# | No bias, on episodes, or on rankings that people read from the top | `rips` | Either form |
# | A reward that needs every slot or step to be right | `snsips` | Either form |
# | A click depends only on its own item and slot | `iips` | Columns of marginals |
# | A page's reward is a sum over its slots | `pseudo_inverse` | Columns of marginals |
# | Actions never logged here | [COPE](cope_estimator.ipynb) | A whole policy; other domains' logs |
#
# [The reference](../book/api.md#estimators) lists the rest, which are there for comparison.
#
# ## Recap
#
# - Two loggers can check each other's estimates, but a few dozen clicks reveal only gross errors.
# - Where the truth is known, accepting some bias for less variance usually beats DR, and sometimes
#   does far worse.
# - Start from `auto`, and choose another estimator only for a reason in the table above.
# - A better estimate is not more evidence. Decide with an interval or a certificate.
#
# ## Exercises
#
# **1.** Clipped IPS is last in the ranking, while clipped DR is near the top. Why?
#
# :::{dropdown} Solution
# Both drop the part of each weight above the cap. Clipped DR hands that part to the model. Clipped
# IPS has no model, which amounts to predicting a reward of 0, so it loses all of that part's value.
# :::
#
# **2.** How many rows would the real click rate need, for a standard error of 2% of itself?
#
# :::{dropdown} Solution
# The relative standard error of a rare rate is one over the square root of the number of clicks.
# For 2% that is 2,500 clicks, or half a million rows at a rate of 0.5%. The dataset's full release
# is of that order or larger: rerun this chapter with its folder as `data_dir`.
# :::
