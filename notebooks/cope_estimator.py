# %% [markdown]
# # Borrowing with COPE
#
# The [last chapter](cope_problem.ipynb) ended on a hunch: use the logs of domains that are like
# the target. How exactly? This chapter builds COPE, the cross-domain estimator of
# {cite:authors}`natsubori_cope`, on five rows that you can check by hand, finds out when it is
# right, and then turns it into a default that needs nobody to say who is like whom.
#
# We follow the authors' slides, and have not seen their paper or code. Their estimator is
# `form="printed"`. The own-domain form, the cap on density ratios and the default are this book's.

# %% tags=["parameters"]
world_seed = 100
new = 0.4  # the share of actions that the target has never shown
target_rows = 100
source_rows = 300

# %% [markdown]
# ## Split the reward in two
#
# Let $\phi(k)$ be the cluster of domain $k$. Write each domain's mean reward as a part that its
# cluster shares, plus a **domain effect** of its own:
#
# $$
# q^k(x, a) = \underbrace{g\bigl(x, a, \phi(k)\bigr)}_\text{cluster effect}
# + \underbrace{h(x, a, k)}_\text{its own}.
# $$
#
# Call the domains of the target's cluster $C = \phi(T)$ its **members**. Each of their rows carries
# news about $g$, so importance weighting can use them all. Only the target knows its own $h$, so
# that is left to a model $\hat q^T$. With $n^k$ rows in domain $k$ and $n^C$ in the cluster,
#
# $$
# \begin{aligned}
# & \hat V_\text{COPE} = \frac{1}{n^T} \sum_{i \in T} \mathbb E_{a \sim \pi}\,
# \hat q^T(x_i, a) \\
# & \quad + \frac{1}{n^C} \sum_{i \in C} w_i \bigl(r_i - \hat q^T(x_i, a_i)\bigr), \\
# & w_i = \pi(a_i \mid x_i) \,/\, p^C(a_i \mid x_i).
# \end{aligned}
# $$
#
# This is DR with two changes. The direct term averages over the target's rows only, because those
# are the visitors that we care about. And the weight's denominator belongs to the whole cluster:
#
# $$
# \begin{aligned}
# & p^C(a \mid x) = \\
# & \quad \sum_{k \in C} \frac{n^k}{n^C}\, \frac{p^k(x)}{p^T(x)}\, \pi_0^k(a \mid x).
# \end{aligned}
# $$
#
# It is positive as soon as *any* member takes the action. The **density ratio**
# $p^k(x) / p^T(x)$ turns down the rows of visitors who are common in a source but rare in the
# target. Here is the package's code for both formulas.

# %%
import numpy as np
import pandas as pd

import _cope
import ope
from ope import show
from ope.cope.estimate import trust
from ope.core import cope

show.check_parameters()
show.source(cope.cluster_propensity, cope.score)

# %% [markdown]
# ## Five rows by hand
#
# There are two contexts and two actions. The target always takes action 0. One source, S, tosses a
# coin, and sees context 1 more often. Each 2 × 2 array has a row for each context and a column
# for each action.

# %%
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
    form="printed",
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
# \text{bias} = \mathbb E \sum_{k \in C} \omega_k \bigl(q^k - q^T\bigr),
# $$
#
# averaged over the target's visitors and the candidate's actions.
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


values = {"The truth": visitors_T @ (pi * q_T).sum(axis=1)}
values |= {"As printed": expected(q_hat), "Own-domain": expected(q_hat + 1)}
show.table(
    pd.DataFrame({"Value": values}),
    "Each form's mean over all logs, when the source pays 1 more.",
    formats=".2f",
)

# %% [markdown]
# A real model must learn the differences, and for an action that the target has never taken it
# can only extrapolate them. Where no member takes an action, both forms fall back on the model.
#
# ## The default
#
# The printed form needs to be told a cluster, and then trusts it however wrong it is. One could
# take the domains whose mean rewards are nearest (`cluster="mean_reward"`), but two countries can
# spend the same on average and like opposite things. What matters is their *tastes*: which actions
# do better than others, and for whom. The default, `form="adaptive"`, finds those in the logs. Here
# it is on the twelve domains of the last chapter, given only the log and the loggers.

# %%
sizes = {"new": new, "target_rows": target_rows, "source_rows": source_rows}
world = _cope.World(world_seed, **sizes)
result = ope.evaluate_across(
    world.log(), world.candidate, target="T", loggers=world.loggers
)

# %%
show.say("> " + " ".join(result.summary + list(result.notes)))
show.say(f"""
    The truth is {world.value():.2f}, and the true cluster is {", ".join(world.cluster)}.
    `result.table` sets the usual estimators beside COPE.
""")

# %% [markdown]
# The default is the own-domain form, with a reward model that does most of the borrowing. It takes
# three steps.
#
# ### 1. Place the target among its sources
#
# Each domain gets a level $\ell_k$ of its own. All share the tastes $f$, and each holds a few
# further patterns $v_j$ in its own amounts $u_{kj}$:
#
# $$
# \text{link}\; q^k = \ell_k + f + \sum_j u_{kj}\, v_j.
# $$
#
# For 0/1 rewards the link is the log odds, so a country that converts at half the odds borrows
# "this item doubles the odds", and never the other countries' rates. For revenue and other rewards
# that are never negative it is the logarithm, and rewards of either sign keep their own scale.
# Both $f$ and $v_j$ are ridge regressions, for each action, on the context and on curves of it.
#
# The sources' rows give $f$ and the patterns, for new actions too. That leaves the target only a
# handful of numbers to learn, its level and its **place** $u_{Tj}$, and a short log of old actions
# can do that. It may also depart from every source, as far as its rows show. Its place amounts to
# a mix of the sources, in which a negative share leans away from one.

# %% tags=["hide-input"]
sources = result.domains.set_index("domain").drop("T")
near = sources.index.isin(world.cluster)
fig, ax = show.subplots()
for mask, color, marker, label in [
    (near, show.BLUE, "o", "Truly in the target's cluster"),
    (~near, show.GREY, "s", "In another cluster"),
]:
    points = sources[mask]
    ax.plot(points.distance, points.weight_share, marker, color=color, label=label)
ax.axhline(0, color=show.BLACK, linewidth=1)
ax.set(xlabel="Distance from the target's tastes", ylabel="Share of the weight")
ax.yaxis.set_major_formatter("{x:.0%}")
fig.legend(loc="outside lower center", ncols=2)
peers = sources.weight_share[near].sum() / sources.weight_share.sum()
show.figure(
    fig,
    f"The target's three true peers supply {peers:.0%} of what it borrows",
    caption="Each source's share against its estimated distance, from one log.",
    alt="Eleven points. Shares tend to fall as the distance grows.",
)
columns = ["weight_share", "distance", "gap", "z", "differs"]
show.table(sources[columns], "result.domains", formats=".2f", folded=True)

# %% [markdown]
# In `result.domains`, `gap` is the difference in level, and `differs` marks a distance or gap of
# more than three standard errors (`z`). A "no" is not proof of likeness: a short log shows little.
#
# ### 2. Ask what the candidate knows
#
# A ridge model shrinks every action towards the average, and a good candidate picks the actions
# that are above it. So the model's errors don't cancel: it sells the candidate short. Importance
# weights would mend that, at a high price in noise. It is cheaper to give the regression the
# candidate's probability of the logged action as one more feature. Its weight says how much better,
# or worse, the candidate's picks do than the model expects, and every row helps to learn it. If you
# give a `reward_model=`, its predictions join in the same way.
#
# ### 3. Correct only what is clearly wrong
#
# The model can still be wrong, so two weighted means of its residuals check it. COPE's own, over
# all rows, catches loggers that knew more than the model does. The second uses the target's rows
# alone, and catches a target that differs in a way that the model can't draw. Each is added by the
# share of it that noise doesn't explain:

# %%
show.source(trust)

# %% [markdown]
# So a correction within its noise is dropped, and a clear one counts almost in full. The second
# needs less evidence the more of the candidate the target's logger covers. If it covers all, the
# estimate never strays more than about 0.7 standard errors from what the target's own rows say.
#
# The weights' density ratios come from a logistic regression that guesses a row's domain. They can
# multiply a source row's weight by at most `ratio_cap`.
#
# ## Not a certificate
#
# The interval allows for noise, for actions that nobody covers, and for a target that differs from
# its sources about as much as they do from each other. It can't see one that departs from them all
# only on its new actions. [The next chapter](cope_experiments.ipynb) measures how often it holds.
#
# Use COPE to decide which candidate deserves a trial. Then give it a small share of the target's
# traffic, and [certify](certify.ipynb) it on that log.
#
# ## Recap
#
# - COPE is DR with the whole cluster's probability under the weight, and only the target's rows
#   in the direct term.
# - Its bias is the weighted difference between the members' rewards and the target's.
# - So the default borrows only tastes, from the sources most like the target, and gives way to the
#   target's own rows. The result is an estimate, not a guarantee.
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
