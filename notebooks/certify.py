# %% [markdown]
# # Is it safe to ship?
#
# You have a log and a candidate, and a launch meeting in an hour. Three questions will come up.
# Is it better? If we can't tell, how much traffic can it safely take? And how long until we know?
#
# One call answers all three. This chapter builds that call from a few lines of NumPy, and then
# tries to make it lie. The aim, a bound that holds in a log of any size, is that of
# high-confidence off-policy evaluation {cite:p}`thomas2015`.

# %% tags=["parameters"]
rows = 50_000
delta = 0.05
budget = 0.02  # the share of today's reward that a trial may lose
seed = 1

# %% [markdown]
# We work in a simulated shop, where the truth is known. It has three kinds of visitor and five
# offers. Today's policy picks an offer at random. The first offer is a little better for
# everyone, and the candidate nearly always shows it.

# %%
import numpy as np
import pandas as pd

import ope
from ope import show

world = ope.Simulator.from_rates(np.add.outer([0.05, 0.15, 0.70], [0.03, 0, 0, 0, 0]))
pi = np.array([0.92, 0.02, 0.02, 0.02, 0.02])
candidate = ope.Fixed(dict(enumerate(pi)))
true_lift = world.value(candidate) - world.value(ope.Uniform())

# %%
log = world.log(rows, seed=seed)
ope.certify(log, candidate, delta=delta)

# %%
show.say(f"""
    The true lift is {true_lift:.4f}. The promise behind a **certificate** is this: if the
    candidate is no better than the baseline, the chance that you get one is at most
    $\\delta = {delta:g}$, however few the rows and however large the weights.
""")

# %% [markdown]
# ## A score with a floor
#
# Don't estimate two values and compare their intervals. Both policies are judged on the same rows,
# so give each row a **score** for the [lift](../book/glossary.md#lift)
# $\Delta = V(\pi) - V(\pi_0)$, and the luck that they share cancels:
#
# $$
# s_i = (w_i - 1)\, r_i, \qquad \mathbb E\, s_i = \Delta .
# $$

# %%
frame = log.to_pandas()
w, r = pi[frame["action"]] / frame["propensity"].to_numpy(), frame["reward"].to_numpy()
s = (w - 1) * r
print(f"mean {s.mean():.4f}, lowest {s.min():.1f}, highest {s.max():.1f}")

# %% [markdown]
# A weight can be huge, but it can't be negative. With rewards from 0 to 1, **no score can fall
# below $-1$**. That is all that a lower bound needs: a rare row that the log hasn't shown might be
# wonderful, but it can't be worse than the floor.
#
# If the candidate takes an action that the logger never does, the score credits it with nothing.
# The mean is then below the true lift, and a lower bound is still a lower bound.
#
# ## Add the worst row, then resample
#
# The bootstrap [failed](audit.ipynb) because it only reshuffles rows that were seen. A bound due
# to Gaffke mends that. Add one imaginary row at the floor, average all rows with random shares
# that sum to 1, and take a low quantile of those averages.

# %%
values, counts = np.unique(np.append(s, -1), return_counts=True)
rng = np.random.default_rng(seed)
shares = rng.dirichlet(counts, 200_000)  # rows with equal scores pool their shares
by_hand = np.quantile(shares @ values, delta)

plain = ope.certify(log, candidate, delta=delta, looks=1, reward_model=0)
print(f"by hand {by_hand:.4f}, ope {plain.lower_bound:.4f}")

# %% [markdown]
# With many rows the imaginary one hardly counts, and this is the usual normal bound. With few, it
# takes over. For scores of 0 and 1 it is the exact binomial (Clopper–Pearson) bound. The
# [manual](../book/guarantees.md) says what has been proved about it, and by whom.
#
# The call above switched off two defaults, `looks` and the guess at the reward. They come next.
#
# ## Looking more than once
#
# Nobody asks only once. You ask on Monday, and again on Tuesday with more rows, and stop at the
# first yes. Each **look** is another chance to be fooled, so `certify` divides $\delta$ equally
# among a number of `looks`. The first certificate above says how many it allows by default.
#
# For a dashboard that looks all the time there is a second bound, which comes from betting. Start
# with wealth 1, and on every row stake a share $\lambda$ of it on the score being positive:
#
# $$
# W_n(\lambda) = \prod_{i \le n} (1 + \lambda s_i).
# $$
#
# The floor keeps you from going bankrupt. If the lift is at most zero the game is at best fair,
# and by Ville's inequality the chance that wealth *ever* reaches $1 / \delta$ is at most $\delta$.
# The best stake isn't known, so split the money among many. We borrow the package's own `STAKES`,
# and the `FUNDS` that each starts with.

# %%
from ope.core.bounds import FUNDS, STAKES


def wealth(scores):
    each = np.exp(np.log1p(np.outer(scores, STAKES)).cumsum(axis=0).clip(max=500))
    return each @ FUNDS / FUNDS.sum()


anytime = ope.certify(log, candidate, delta=delta, looks=None, reward_model=0)
print(f"by hand {wealth(s)[-1] >= 1 / delta}, ope {anytime.certified}")

# %% tags=["hide-input"]
noise = np.array([wealth(rng.permutation(w - 1) * r) for _ in range(40)])
fig, ax = show.subplots()
steps = np.arange(0, rows, 100)
ax.plot(steps, noise[:, steps].T, color=show.GREY, linewidth=0.6, alpha=0.5)
ax.plot([], [], color=show.GREY, linewidth=1, label="Shuffled")
ax.plot(steps, wealth(s)[steps], color=show.BLUE, label="This log")
ax.axhline(1 / delta, color=show.BLACK, linewidth=1, linestyle="--", label="1 / δ")
ax.set(yscale="log", xlabel="Rows", ylabel="Wealth", ylim=(0.03, 1000))
ax.legend(loc="upper left")
show.figure(
    fig,
    "Betting pays only when the lift is real",
    caption="Wealth on this log, and on 40 copies with the actions shuffled.",
    alt="One line climbs towards and past a threshold, while a bundle of others drifts down.",
)
paths = {"this log": wealth(s)[None], "shuffled": noise}
crossed = {k: [len(v), (v.max(axis=1) >= 1 / delta).sum()] for k, v in paths.items()}
show.table(pd.DataFrame(crossed, index=["logs", "ever reach 1 / δ"]).T)

# %% [markdown]
# The game stays fair even if the logger learns from earlier rows, as a bandit does. So `certify`
# also bets whenever the logger might be [adaptive](../book/glossary.md#adaptive_logger).
#
# ## A guess at the reward
#
# Much of the noise in $s$ comes from *which* action the logger happened to draw. Subtract a guess
# $\hat q$ at the reward, and add back the lift that the guess predicts:
#
# $$
# \begin{aligned}
# s_i = {} & (w_i - 1)\bigl(r_i - \hat q(x_i, a_i)\bigr) \\
# & + \hat q(x_i, \pi) - \hat q(x_i, \pi_0).
# \end{aligned}
# $$
#
# The mean is unchanged, so a bad guess costs rows and never safety. The floor drops a little, and
# `certify` accounts for it. By default the guess is the mean reward; a model can do better.

# %%
model = ope.fit_reward_model(world.log(5000, seed=seed + 1))  # last week's rows
settings = {
    "no guess": {"reward_model": 0},
    "mean reward (default)": {},
    "model": {"reward_model": model},
    "model, one look": {"reward_model": model, "looks": 1},
    "model, any number of looks": {"reward_model": model, "looks": None},
}
found = {k: ope.certify(log, candidate, delta=delta, **v) for k, v in settings.items()}

# %% tags=["hide-input"]
bounds = {k: [v.lift, v.lower_bound, v.lift - v.lower_bound] for k, v in found.items()}
show.table(
    pd.DataFrame(bounds, index=["lift", "lower bound", "distance"]).T,
    "The same log. Halving the distance from lift to bound is worth four times the rows.",
)

# %% [markdown]
# Choose among these before you see the answers. Keeping the best of five is five looks.
#
# ## When the answer is "not yet"
#
# Give the candidate a share $\alpha$ of the traffic and the lift is $\alpha \Delta$. If the lower
# bound $\Delta_{\text{low}}$ is negative, the loss is at most $\alpha |\Delta_{\text{low}}|$. So
# a **loss budget** $b$, the share of today's reward that you can afford to lose, buys
#
# $$
# \alpha = \frac{b \, V_{\text{low}}}{|\Delta_{\text{low}}|},
# $$
#
# where $V_{\text{low}}$ is a lower bound on today's value. The share is never less than $b$, since
# a candidate can't lose more than everything. Here is the shop on its first morning.

# %%
early = ope.certify(log.head(1000), candidate, budget=budget, expected_lift=0.02)
early

# %%
by_hand = budget * early.baseline_lower_bound / -early.lower_bound
print(f"by hand {np.clip(by_hand, budget, 1):.3f}, ope {early.alpha:.3f}")

# %% [markdown]
# The row counts come from scaling up this log's noise until the bound would clear zero in four
# logs out of five. Plan with `expected_lift`, the smallest lift that matters: a lift estimated
# from a log that is too small to certify it is too rough to plan with. A trial needs fewer rows
# because the logger then takes the candidate's actions more often.
#
# ## Does it keep its promise?
#
# `python benchmarks/safety.py` builds logs in which the candidate is no better, each with a trap,
# and counts false certificates. Settings are the defaults unless named. *Skewed* is
# [the audit's](audit.ipynb) rare, heavy row, and *missing support* a candidate that takes actions
# which the logger never does. The last column is the normal bound on the same scores.

# %% tags=["hide-input"]
study = "../benchmarks/results/safety_{}.csv".format
nulls = pd.read_csv(study("nulls"))
errors = nulls.pivot_table("certify", "setting", "delta", sort=False)
errors.columns = [f"δ {level:g}" for level in errors.columns]
errors["normal, δ 0.05"] = nulls[nulls["delta"] == 0.05].set_index("setting")[
    "paired normal"
]
show.table(
    errors,
    f"Error rates in {nulls['runs'][0]:,} runs of each setting. Each should be at most its δ.",
    formats=".1%",
)

# %%
show.say(f"""
    The worst of `certify`'s error rates is
    **{(nulls["certify"] / nulls["delta"]).max():.2f} times its δ**. The normal bound errs in up to
    {errors["normal, δ 0.05"].max():.0%} of logs.
""")

# %% [markdown]
# A rule that never says yes would pass that test too. So how many rows does a real lift take? The
# usual practice is to wait until the two policies' 95% intervals come apart.

# %% tags=["hide-input"]
power = pd.read_csv(study("power")).pivot_table("rows", "rule", "setting", sort=False)
four = power.iloc[:, :4].dropna()
saving = np.exp(np.log(four.loc["two normal intervals"] / four).mean(axis=1))
fig, ax = show.subplots()
for offset, rule in zip(
    (-0.27, 0, 0.27),
    ["two normal intervals", "certify", "certify, looks=1"],
    strict=True,
):
    ax.barh(np.arange(4) + offset, four.loc[rule] / 1000, 0.25, label=rule)
ax.set_yticks(range(4), [name.replace(", ", "\nrate ") for name in four.columns])
ax.set(xlabel="Thousands of rows for an 80% chance of a yes", ylim=(3.6, -0.6))
ax.legend()
show.figure(
    fig,
    f"Waiting for two intervals to part typically takes {saving['certify']:.2f} times "
    "the rows of a certificate",
    caption="A uniform logger, and an ε-greedy candidate on the one action with the higher click "
    "rate. The title gives the geometric mean.",
    alt="In each of four settings the bars for certify are shorter than for two intervals.",
)
table = (four / 1000).assign(saving=saving)
formats = dict.fromkeys(four.columns, ".0f") | {"saving": ".2f"}
caption = "The figure's numbers, and more rules. vw is the vw-estimators library."
show.table(table, caption, formats=formats, folded=True)

# %% [markdown]
# A reward model saves more, where the context predicts the reward.

# %% tags=["hide-input"]
others = power.iloc[:, 4:].dropna(how="all") / 1000
show.table(
    others, "Thousands of rows where context predicts the reward.", formats=".0f"
)

# %% [markdown]
# In the second column the propensities vary, so `certify` must assume that the logger was
# adaptive. That can take more rows than the two intervals, which promise nothing there. If you
# know that your logger was fixed, say `adaptive=False`, and give its least probability as
# `min_propensity=`.
#
# A certificate's `rows_needed` can be checked against these counts. Each plan below comes from a
# pilot log with a fifth of the rows needed. A stated lift gives a good plan, and an estimated one
# a rough guess.

# %% tags=["hide-input"]
plans = pd.read_csv(study("planner")).drop(columns=["plans", "needed"])
formats = dict.fromkeys(["median ratio", "10%", "90%"], ".2f") | {"within 1.5x": ".0%"}
show.table(
    plans,
    "Planned rows over needed rows, with percentiles.",
    formats=formats,
    folded=True,
)

# %% [markdown]
# ## Intervals on a value
#
# The default intervals of `ope.evaluate` use Gaffke's bound at both ends. Here is how often they
# hold the true value in the same settings, beside two from the vw-estimators library. An
# undefined end counts as a miss: its Clopper–Pearson interval has one when the estimate exceeds
# 1.

# %% tags=["hide-input"]
kinds = [
    "default ips",
    "default snips",
    "default dr",
    "normal ips",
    "vw clopper_pearson",
    "vw cressieread",
]
names = ["IPS", "SNIPS", "DR", "normal", "vw Clopper–Pearson", "vw Cressie–Read"]
cover = pd.read_csv(study("intervals")).pivot_table(
    "coverage", "setting", "interval", sort=False
)
show.table(
    cover[kinds].set_axis(names, axis=1),
    "Coverage of 95% intervals; with several looks, of all at once. The first three are ope's.",
    formats=".1%",
)

# %% tags=["remove-input"]
wider = pd.read_csv(study("widths"))[["ips", "snips", "dr"]].to_numpy()
show.say(f"""
    The price is small once the log is large. At 100,000 rows of the figure's four settings,
    the default intervals are at most {wider.max():.2f} times as wide as normal intervals.
""")

# %% [markdown]
# ## Where it breaks
#
# The table's last row is a real limit. An interval's *upper* end must assume something about
# actions that the log never shows, and a small gap in [support](../book/glossary.md#support)
# can't be seen when the candidate is given only as its probability of each logged action. The
# Cressie–Read interval always allows for one, at the price of a far higher upper end when clicks
# are rare. A certificate needs no upper end, and is safe there.
#
# What breaks a certificate is a fact that you keep from it. Suppose each user sees one offer
# twenty times and either always buys or never does. No offer is better.


# %%
def false_certificate(**user):
    action, reward = rng.integers(2, size=(2, 100)).repeat(20, axis=1)
    visits = {"action": action, "reward": reward, "propensity": 0.5}
    visits = pd.DataFrame(visits | {"shopper": np.arange(2000) // 20})
    return ope.certify(ope.read_log(visits, **user), ope.Fixed({1: 1})).certified


hidden = sum(false_certificate() for _ in range(150))
told = sum(false_certificate(user="shopper") for _ in range(150))
print(f"false certificates in 150 logs: {hidden} as rows, {told} with user=")

# %% [markdown]
# The same goes for candidates that you tried and dropped (pass them all as a dict, or say
# `tried=`), and for a candidate that was fitted on these very rows. Where `certify` can tell, it
# refuses:

# %%
try:
    ope.certify(log, ope.Greedy(ope.fit_reward_model(log)))
except ope.InputError as error:
    show.say(f"> {show.escape(error)}")

# %% [markdown]
# ## Recap
#
# - Score the lift row by row. The score has a floor, and that is enough for a bound that holds at
#   any sample size.
# - Looks, candidates, repeated users and adaptive loggers each have a price. `certify` pays for
#   those that it knows of, and a reward model wins some back.
# - "Not certified" comes with a share of traffic that is safe anyway, and a count of the rows to
#   wait for. [The next chapter](iterate.ipynb) turns that into a loop.
#
# ## Exercises
#
# **1.** A candidate is identical to the logger, so every score is zero. Why is the lower
# bound below zero, and by about how much?
#
# :::{dropdown} Solution
# The policies might differ in a context so rare that it hasn't come up. The imaginary row at $-1$
# stands for it. Its random share exceeds $\log(1 / \delta) / n$ with probability about $\delta$,
# so the bound is near $-3 / n$ for one look at $\delta = 0.05$: the "rule of three".
# :::
#
# **2.** The reward is revenue, and the largest order in the log is €480. Why won't
# `certify` take 480 as the top of the range?
#
# :::{dropdown} Solution
# The floor is minus the largest *possible* reward. If the logger's offers bring a rare €50,000
# order that the candidate would lose, a log without one says nothing about it. State a true limit
# with `reward_range`, or cap the reward at a value chosen beforehand and certify that.
# :::
