# %% [markdown]
# # Borrowing with COPE
#
# The [last chapter](cope_problem.ipynb) ended on a hunch: use the logs of domains that are like
# the target. How exactly? This chapter builds COPE, the cross-domain estimator of
# {cite:authors}`natsubori_cope`, on five rows that you can check by hand, finds out when it is
# right, and then runs it on a log in which nobody tells us who is like whom.
#
# We follow the authors' slides, and have not seen their paper or code. Three things below are
# this book's additions: the own-domain form, the cap on density ratios and the default choice of
# cluster.

# %% tags=["parameters"]
world_seed = 100
new = 0.4  # the share of actions that the target has never shown
target_rows = 100
source_rows = 300
worlds = 20  # worlds drawn for each comparison

# %% [markdown]
# ## Split the reward in two
#
# Let $\phi(k)$ be the cluster of domain $k$. Write each domain's mean reward as a part that its
# cluster shares, plus a part of its own:
#
# $$
# q^k(x, a) = \underbrace{g\bigl(x, a, \phi(k)\bigr)}_\text{cluster effect}
# + \underbrace{h(x, a, k)}_\text{domain effect}.
# $$
#
# Any row of the target's cluster $C = \phi(T)$ carries news about $g$, so importance weighting
# can use them all. Only the target knows its own $h$, so that is left to a model $\hat q^T$. With
# $n^k$ rows in domain $k$ and $n^C$ in the cluster,
#
# $$
# \begin{aligned}
# \hat V_\text{COPE} = {} & \frac{1}{n^T} \sum_{i \in T} \sum_a
# \pi(a \mid x_i)\, \hat q^T(x_i, a) \\
# & + \frac{1}{n^C} \sum_{i \in C} \frac{\pi(a_i \mid x_i)}{p^C(a_i \mid x_i)}
# \bigl(r_i - \hat q^T(x_i, a_i)\bigr).
# \end{aligned}
# $$
#
# This is DR with two changes. The direct term averages over the target's rows only, because those
# are the visitors that we care about. And the weight's denominator belongs to the whole cluster:
#
# $$
# p^C(a \mid x) = \sum_{k \in C} \frac{n^k}{n^C}\, \frac{p^k(x)}{p^T(x)}\, \pi_0^k(a \mid x).
# $$
#
# It is positive as soon as *any* member takes the action. The **density ratio**
# $p^k(x) / p^T(x)$ turns down the rows of visitors who are common in a source but rare in the
# target.
#
# ## Five rows by hand
#
# There are two contexts and two actions. The target always takes action 0. One source, S, tosses a
# coin, and sees context 1 more often. Each 2 × 2 array has a row for each context and a column
# for each action.

# %%
import numpy as np
import pandas as pd

import ope
from ope import show

pi = np.array([[0.2, 0.8], [0.5, 0.5]])
logger_T, logger_S = np.array([[1.0, 0], [1, 0]]), np.full((2, 2), 0.5)
visitors_T, visitors_S = np.array([0.5, 0.5]), np.array([0.25, 0.75])
q_hat = np.array([[1.0, 1], [2, 2]])

domain = np.array(["T", "T", "S", "S", "S"])
x, a, r = np.array([[0, 1, 0, 1, 1], [0, 0, 1, 0, 1], [2, 3, 3, 4, 6]])

# %%
ratio = visitors_S / visitors_T
p_C = 2 / 5 * logger_T + 3 / 5 * ratio[:, None] * logger_S
w = pi[x, a] / p_C[x, a]
direct = (pi * q_hat).sum(axis=1)[x[domain == "T"]].mean()
by_hand = direct + np.mean(w * (r - q_hat[x, a]))

# %% [markdown]
# Every row needs *every* member's probability of its action, not only that of the logger which
# wrote it. In a file, that is one more column for each domain.

# %%
rows = pd.DataFrame({"domain": domain, "x": x, "action": a, "reward": r})
rows = rows.assign(p_T=logger_T[x, a], p_S=logger_S[x, a], ratio=ratio[x])
rows["propensity"] = np.where(domain == "T", rows.p_T, rows.p_S)

# %%
show.table(
    rows.assign(weight=w), "The five rows, and their COPE weights.", formats=".2f"
)

# %%
result = ope.evaluate_across(
    ope.read_log(rows, domain="domain", context="x"),
    pi[x],
    target="T",
    loggers={"T": "p_T", "S": "p_S"},
    cluster=["S"],
    ratios={"S": "ratio"},
    reward_model=q_hat[x],
)
print(f"by hand {by_hand:.4f}, ope {result.value:.4f}")

# %% [markdown]
# With the target as the only member, $p^C$ is its propensity and COPE is DR. With every domain as
# a member it is still not pooled DR, since it keeps aiming at the target's visitors.
#
# ## When is it right?
#
# Let $\omega_k(x, a)$ be member $k$'s share of the sum in $p^C$. Where some member takes the
# action, the model cancels in expectation, and what remains is
#
# $$
# \text{bias} = \mathbb E_{x \sim p^T,\; a \sim \pi} \sum_{k \in C} \omega_k(x, a)
# \bigl(q^k(x, a) - q^T(x, a)\bigr).
# $$
#
# So COPE is unbiased if the members have the same domain effect. If they don't, *no reward model
# removes the bias*, not even a perfect one. A small change to the formula as the slides print it
# gives the model that chance: take each row's residual from its own domain's model,
# $r_i - \hat q^k(x_i, a_i)$. This **own-domain** form is unbiased whenever the model has the
# *differences* between the domains right.
#
# Let the source pay 1 more than the target for everything, and let the model know it. The five-row
# world is small enough for exact expectations.

# %%
q_T = np.array([[1.0, 2], [3, 4]])
cells_T = 2 / 5 * visitors_T[:, None] * logger_T  # how often a row is (T, x, a)
cells_S = 3 / 5 * visitors_S[:, None] * logger_S


def expected(model_S):
    residuals = cells_T * (q_T - q_hat) + cells_S * (q_T + 1 - model_S)
    return visitors_T @ (pi * q_hat).sum(axis=1) + (pi / p_C * residuals).sum()


print(f"truth       {visitors_T @ (pi * q_T).sum(axis=1):.4f}")
print(f"as printed  {expected(q_hat):.4f}")
print(f"own-domain  {expected(q_hat + 1):.4f}")

# %% [markdown]
# A real model must learn the differences, and for an action that the target has never taken it
# can only extrapolate them. `ope` defaults to the printed form, and `form="own_domain"` gives the
# other. Where no member takes an action, both fall back on the model.
#
# ## With nothing but logs and loggers
#
# Now the twelve domains of the last chapter. We give only the log and the loggers.

# %%
import _cope

sizes = {"new": new, "target_rows": target_rows, "source_rows": source_rows}
world = _cope.World(world_seed, **sizes)
log = world.log()
result = ope.evaluate_across(log, world.candidate, target="T", loggers=world.loggers)

# %%
show.say("> " + " ".join(result.summary + list(result.notes)))

# %%
show.say(f"""
    The truth is {world.value():.2f}, and the true cluster is {", ".join(world.cluster)}.
    `result.table` sets the usual estimators beside COPE. DM gets no standard error, and nor
    does an estimator whose rows don't cover the candidate: their trouble is bias.
""")

# %%
show.table(result.table.iloc[:, :4], formats=".2f")

# %% [markdown]
# Three things were estimated on the way.
#
# **The reward model** is one ridge regression for the whole cluster, since a single domain has too
# few rows for each action. Each domain then gets a correction, as large as its own rows justify.
# It is [cross-fitted](../book/glossary.md#cross-fitting): no row is predicted by a model that saw
# it. `reward_model=` takes any scikit-learn estimator.
#
# **The density ratios** are the odds of a logistic regression that guesses a row's domain from its
# context. They have heavy tails: a source row that looks just like a target visitor can get a huge
# weight. So a ratio may multiply a source row's weight by at most `ratio_cap`, and the model covers
# the rest. Here is what the cap does in worlds whose visitors are far apart, with the true ratios
# as well as the estimated ones.

# %% tags=["hide-input"]
trials = []
for seed in range(world_seed, world_seed + 2 * worlds):
    far = _cope.World(seed, shift=0.7, **sizes)
    given = {"target": "T", "loggers": far.loggers, "cluster": far.cluster}
    far_log, truth = far.log(), far.value()
    for kind, ratios in {"true": far.ratios, "estimated": "estimate"}.items():
        for cap in (None, 5):
            options = {"ratios": ratios, "ratio_cap": cap, "baselines": False}
            found = ope.evaluate_across(far_log, far.candidate, **given, **options)
            trials.append((kind, str(cap), abs(found.value - truth), found.ess))

trials = pd.DataFrame(trials, columns=["Ratios", "Cap", "error", "ess"])
summary = trials.groupby(["Ratios", "Cap"], sort=False).agg(
    MSE=("error", lambda error: (error**2).mean()),
    **{"Worst error": ("error", "max"), "Fewest effective rows": ("ess", "min")},
)
show.table(summary, f"COPE on the true cluster in {2 * worlds} worlds.", formats=".2f")
free, capped = summary.loc["estimated"].to_numpy()
show.say(f"""
    With estimated ratios, the cap takes the thinnest log from {free[2]:.0f} effective rows to
    {capped[2]:.0f}, and the MSE from {free[0]:.2f} to {capped[0]:.2f}. It is insurance: it costs a
    little bias, and pays only in a rare log where one row takes over, which a run this short
    may not contain.
""")

# %% [markdown]
# **The cluster** matters most, and gets a section of its own.
#
# ## Who is like the target?
#
# The slides don't say how to find the cluster. Public reviews of the paper say that it groups
# domains by mean reward (`cluster="mean_reward"`). That is simple, and works if domains differ
# mainly in level. But two countries can spend the same on average and like opposite things. The
# default compares whole reward functions, in three steps.
#
# 1. Fit a small ridge model to each domain, and measure how far apart the models' predictions are.
# 2. Keep only the differences that stand out from noise. The sources have more rows than the
#    target, so a pattern that several of them share shows up clearly.
# 3. Add sources from the nearest outwards, and stop where the estimated error is least. That error
#    counts the bias that they bring, the variance that they save, and the actions that they cover.
#
# It can stop at the target alone, or take everyone. `result.domains` holds the raw evidence of
# the first step: each source's `gap` in level from the target, and the `distance` between their
# tastes, both measured on the actions that they share. The second step can change their order.

# %% tags=["hide-input"]
sources = result.domains.set_index("domain").drop("T")
near = sources.index.isin(world.cluster)
fig, ax = show.subplots()
for mask, color, marker, label in [
    (near, show.BLUE, "o", "Truly in the target's cluster"),
    (~near, show.GREY, "s", "In another cluster"),
]:
    ax.plot(
        sources.gap[mask].abs(),
        sources.distance[mask],
        marker,
        color=color,
        label=label,
    )
chosen = sources[sources.member]
ax.scatter(
    chosen.gap.abs(),
    chosen.distance,
    200,
    "none",
    edgecolors=show.GREEN,
    label="Borrowed",
)
ax.set(xlabel="Gap in level of reward from the target", ylabel="Distance in tastes")
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    "A similar level of reward doesn't mean similar tastes",
    caption="Each source's reward function against the target's, from one log.",
    alt="Eleven points. Sources at the same gap lie at very different distances.",
)
show.table(
    sources.drop(columns="rows").sort_values("distance", kind="stable"), formats=".2f"
)

# %% [markdown]
# `weight_share` is how much of the correction each source supplies. `differs` marks a distance or
# gap of more than three standard errors (`z`). A "no" there is not proof of likeness: a short log
# shows few differences. Over many worlds, how often does each rule find the target's three peers?

# %% tags=["hide-input"]
hits = {"auto": [], "mean_reward": []}
for seed in range(world_seed, world_seed + worlds):
    other = _cope.World(seed, **sizes)
    options = {"loggers": other.loggers, "size": 4, "baselines": False}
    for rule, found in hits.items():
        picked = ope.evaluate_across(
            other.log(), other.candidate, target="T", cluster=rule, **options
        )
        found.extend(name in other.cluster for name in picked.cluster[1:])

# %%
show.say(f"""
    Asked for three sources in each of {worlds} worlds, the default picks a true member
    **{np.mean(hits["auto"]):.0%}** of the time, and mean reward
    **{np.mean(hits["mean_reward"]):.0%}**. Chance would give {3 / 11:.0%}. In fairness, these
    domains differ in taste and hardly in level, which is the hardest case for mean reward.
""")

# %% [markdown]
# ## Not a certificate
#
# The interval allows for noise, for actions that nobody covers, and for differences between the
# members. If a rule picked them, it allows for as large a difference as the target's rows can't
# rule out, which makes it wide. If you name them, it takes your word, and widens only for the
# differences that the logs show. Either way, it can't see a target that departs from every source
# only on its new actions, or only in a way that a linear model misses.
#
# Here is how often the 95% interval held the truth in `benchmarks/cope.py`, with 40% new
# actions, as the members' own effects grow.

# %% tags=["hide-input"]
coverage = pd.read_csv("../benchmarks/results/cope_coverage.csv")
formats = {"domain effect": ".1f", "coverage": ".0%", "width": ".2f"}
show.table(coverage, "Coverage of COPE's 95% interval.", formats=formats)
worst = coverage.groupby("cluster")["coverage"].min()
width = coverage.groupby("cluster")["width"].mean()
show.say(f"""
    At worst, the interval holds the truth in **{worst["default"]:.0%}** of logs with the default
    cluster, and in **{worst["true"]:.0%}** when the true cluster is named. The default's is
    {width["default"] / width["true"]:.1f} times as wide on average.
""")

# %% [markdown]
# Use COPE to decide which candidate deserves a trial. Then give it a small share of the target's
# traffic, and [certify](certify.ipynb) it on that log.
#
# ## Recap
#
# - COPE is DR with the whole cluster's probability under the weight, and only the target's rows
#   in the direct term.
# - Its bias is the weighted difference between the members' rewards and the target's.
# - So the choice of members is the heart of it, and the result is an estimate, not a guarantee.
#
# ## Exercises
#
# **1.** In the five rows, why is the third weight so much larger than the others?
#
# :::{dropdown} Solution
# The candidate loves action 1 in context 0. Only the source takes it, half the time, and the source
# sees that context half as often as the target does. So $p^C = \frac35 \cdot \frac12 \cdot \frac12
# = 0.15$, and the weight is $0.8 / 0.15 = 16/3$.
# :::
#
# **2.** Give `expected` a source model that is wrong about the difference, such as
# `q_hat + 2`. What happens?
#
# :::{dropdown} Solution
# The bias is as large as that of the printed form, with the opposite sign. The printed form is the
# own-domain form with a model which says that there is no difference.
# :::
