# %% [markdown]
# # Is it safe to ship?
#
# You have a log and a candidate, and a launch meeting in an hour. Is the candidate better? If you
# can't tell yet, how much traffic can it safely take, and how long will it be until you know?
#
# `ope.certify` answers all three questions. This chapter builds it one idea at a time: a score for
# each row, a bet on those scores, and a lower bound that follows from the bet. By the middle of the
# chapter you will have written that bound in a few lines of NumPy. Like {cite:t}`thomas2015`, we
# want it to hold in a log of any size.

# %% tags=["parameters"]
rows = 40_000
delta = 0.05  # the chance of a wrong "ship" that we accept
budget = 0.02  # the share of today's reward that a trial may lose
seed = 1

# %% [markdown]
# We work in a simulated shop, where the truth is known. Today's policy, the **logger**, showed one
# item in each row and recorded its **propensity**, the probability with which it chose that item.
# The column `new_p` holds the probability with which the candidate would have chosen the same item.
# The candidate really gets 10% more clicks, and also 20% more returns.
#
# For now we treat every row as a different customer, which is what `user=False` says.

# %%
import numpy as np
import pandas as pd
from scipy.optimize import brentq

import ope
from ope import show
from ope.core import bounds

show.check_parameters()
shop = ope.Shop(lift=0.10, returns=0.20)
frame = shop.rows(rows, seed=seed).to_pandas()
log = ope.read_log(frame, reward="click", user=False)

# %% [markdown]
# ## A score for each row
#
# Write $r_i$ for the reward in row $i$, which here is 1 for a click and 0 otherwise. Write $w_i$
# for the row's **importance weight**: the candidate's probability of the logged item, divided by
# the propensity.
#
# The mean of $r_i$ estimates the logger's click rate. The mean of $w_i r_i$ estimates the
# candidate's, as in [inverse propensity scoring](estimators.ipynb). We want their difference, the
# **lift** $\Delta$, so we subtract one from the other within each row. The result is the row's
# **score**:
#
# $$
# s_i = w_i r_i - r_i = (w_i - 1)\, r_i, \qquad \mathbb E\, s_i = \Delta .
# $$
#
# Here $\mathbb E$ is the average over all the rows that could have been logged. Subtracting within
# a row cancels the luck that the two policies share, so it beats comparing two separate intervals.
# Here are four rows worked by hand.

# %% tags=["hide-input"]
few = pd.DataFrame(
    {
        "propensity": [0.2, 0.5, 0.4, 0.1],
        "new_p": [0.6, 0.25, 0.8, 0.2],
        "click r": [1, 1, 0, 1],
    },
    index=pd.RangeIndex(1, 5, name="row"),
)
few["weight w"] = few["new_p"] / few["propensity"]
few["score s"] = (few["weight w"] - 1) * few["click r"]
show.table(few, "The score is (w - 1) r.", formats="g")

# %% [markdown]
# In row 1 the candidate is three times as likely to show an item that was clicked, and scores 2. In
# row 2 it is half as likely to show a clicked item, and loses half a point. Row 3 has no click, so
# it scores nothing.
#
# A weight can be huge, but it can't be negative, and a click is at most 1. So **no score can fall
# below $-1$**. We call this the score's **floor**. A rare kind of row that the log hasn't shown yet
# may be wonderful for the candidate, but it can't be worse than the floor.

# %%
w = (frame["new_p"] / frame["propensity"]).to_numpy()
r = frame["click"].to_numpy()
s = (w - 1) * r
print(f"mean {s.mean():.4f}, lowest {s.min():.2f}, highest {s.max():.1f}")

# %% [markdown]
# ## Bet on the scores
#
# The mean score is positive, but that could be luck. To find out, imagine a gambler who believes in
# the candidate. She starts with a wealth of 1. Before each row she stakes a fixed share $\lambda$
# of her wealth, between 0 and 1, and the stake pays out $s_i$ times over. After $n$ rows she has
#
# $$
# W_n = \prod_{i=1}^{n} (1 + \lambda s_i).
# $$
#
# Because of the floor she can never lose more than she staked. This is how she fares on our four
# rows with $\lambda = 0.5$.

# %% tags=["hide-input"]
bets = few[["score s"]].assign(factor=1 + 0.5 * few["score s"])
show.table(
    bets.assign(wealth=bets["factor"].cumprod()),
    "Each row multiplies her wealth by the factor 1 + 0.5 s.",
    formats="g",
)

# %% [markdown]
# Suppose that the candidate is no better than the logger. Then each factor averages at most 1, and
# the game is at best fair. Wealth in a fair game is called a **martingale**, and it obeys **Ville's
# inequality** {cite:p}`ville1939`. For any error rate $\delta$, such as 0.05,
#
# $$
# \Pr\left(W_n \ge 1/\delta \text{ for some } n\right) \le \delta .
# $$
#
# In words, a gambler in a fair game has at most one chance in 20 of *ever* multiplying her money by
# 20. So if her wealth reaches $1/\delta$, we conclude that the game favours her, and ship the
# candidate. Wealth that is used as evidence in this way is called an **e-value**
# {cite:p}`ramdas2023`.
#
# ### Which stake?
#
# A large lift calls for a bold stake and a small lift for a timid one, and we don't know the lift.
# So we divide the starting wealth among 35 gamblers and add up what they have
# {cite:p}`waudbysmith2024betting`. A sum of fair games is still a fair game. Any stakes and funds
# are valid if they are chosen before seeing the log, so the constants below affect only how soon we
# win. Gambler $j$ stakes the share $\lambda_j$, and starts with the funds $f_j$:
#
# $$
# \lambda_0 = 0.95, \quad \lambda_j = \frac{0.7}{\sqrt2^{\,j-1}}, \qquad j = 1, \dots, 34,
# $$
#
# $$
# f_0 \propto 4, \quad f_j \propto \min(1,\, 250\,\lambda_j) .
# $$
#
# The funds are scaled to add up to 1. They give extra money to the boldest gambler, and little to
# the most timid, who matter only in enormous logs.

# %%
stakes = np.r_[0.95, 0.7 / np.sqrt(2) ** np.arange(34)]
funds = np.r_[4, np.minimum(1, 250 * stakes[1:])]
funds /= funds.sum()


def wealth(payoffs):
    """The gamblers' total wealth after each row."""
    each = np.log1p(np.outer(payoffs, stakes)).cumsum(axis=0)
    return np.exp(each.clip(max=500)) @ funds


print(f"Wealth after the last row: {wealth(s)[-1]:.0e}. We needed {1 / delta:g}.")

# %% tags=["hide-input"]
rng = np.random.default_rng(seed)
steps = np.arange(0, rows, 100)
noise = np.array([wealth(rng.permutation(w - 1) * r) for _ in range(30)])
fig, ax = show.subplots()
ax.plot(steps, noise[:, steps].T, color=show.GREY, linewidth=0.6, alpha=0.5)
ax.plot([], [], color=show.GREY, linewidth=1, label="No lift")
ax.plot(steps, wealth(s)[steps], color=show.BLUE, label="This log")
ax.axhline(1 / delta, color=show.BLACK, linewidth=1, linestyle="--", label="1 / δ")
ax.set(yscale="log", xlabel="Rows", ylabel="Wealth", ylim=(0.03, 1000))
fig.legend(loc="outside lower center", ncols=3)
lucky = (noise.max(axis=1) >= 1 / delta).sum()
show.figure(
    fig,
    f"With no lift, wealth reaches 1 / δ in {lucky} of {len(noise)} logs",
    caption=f"Wealth on this log, and on {len(noise)} copies whose weights are shuffled so that "
    f"there is no lift. On average at most {delta * len(noise):g} of those may reach 1 / δ.",
    alt="This log's line climbs past the threshold, while the bundle of copies drifts down.",
)

# %% [markdown]
# The word "ever" is what makes this fit for production. If you run an ordinary significance test
# every day and stop at the first yes, which is called **peeking**, each look is another chance of a
# false alarm {cite:p}`johari2017`. The bet has already paid for every look, so it is called
# **anytime-valid**. It also stays fair if the logger learns as it runs, as long as each action is
# really drawn with its propensity {cite:p}`waudbysmith2024ope`.
#
# ## From a bet to a bound
#
# The meeting will also ask how large the gain is. To test whether the lift is above some number
# $m$, let the gamblers bet on $s_i - m$ in place of $s_i$. That can fall as low as $-(1 + m)$, so
# we divide it by $1 + m$ to bring the floor back to $-1$. Their total wealth after all $n$ rows is
#
# $$
# W(m) = \sum_{j} f_j \prod_{i=1}^{n} \left(1 + \lambda_j \, \frac{s_i - m}{1 + m}\right).
# $$
#
# The larger $m$ is, the less they win. The **lower bound** $L$ on the lift is the $m$ at which they
# just reach the threshold:
#
# $$
# W(L) = 1/\delta .
# $$
#
# We ship if $L$ is above zero. The bounds that you get as the log grows form a **confidence
# sequence**: except with probability $\delta$, all of them are below the true lift.


# %%
def lower_bound(scores):
    def surplus(m):
        return np.log(wealth((scores - m) / (1 + m))[-1] * delta)

    return brentq(surplus, -0.5, scores.mean())


result = ope.certify(log, "new_p", delta=delta)
print(f"Our bound: {lower_bound(s):.2g}. That of ope: {result.lower_bound:.2g}.")

# %% [markdown]
# That is the whole of the default method on this log. Here is the **certificate** that `ope`
# prints.

# %%
result

# %%
show.say(f"""
    The true lift is {shop.lift("click"):.4f}. Both percentages are shares of today's click rate,
    about {r.mean():.3f}. The "{result.confidence} confidence" describes the method, and not
    this one result: a candidate that is no better than today's policy is shipped on at most
    {delta:.0%} of logs, however often you ask. (The bound uses our scores. The printed estimate
    differs a little from their mean, because it uses the less noisy score of the next section.)
""")

# %% [markdown]
# ## Take out the noise that you can predict
#
# The score $(w_i - 1)\, r_i$ is called the **plain score**. It is noisy if rewards are usually far
# from zero. Suppose that the reward is minutes of video watched. Someone who watches for an hour
# whatever we show them gets a large positive score if the logger happened to draw the candidate's
# favourite, and a large negative one if it didn't. Neither tells us anything about the candidate.
#
# The cure is to subtract a prediction $g_i$ of the reward, made without knowing which action was
# drawn. Such a prediction is called a **control variate**, and it gives the **adjusted score**:
#
# $$
# s_i = (w_i - 1)\,(r_i - g_i).
# $$
#
# The weights average 1: weighting turns the logger's probability of each action into the
# candidate's, and those add up to 1. So the extra term $(w_i - 1)\, g_i$ averages 0, and the mean
# score is still the lift. That is true however poor the prediction is. In A/B testing, the same
# idea is known as **CUPED** {cite:p}`deng2013`, or as regression adjustment.
#
# Here are four viewers in an even A/B test. The candidate always takes the new arm, so its weight
# is 2 there and 0 in the old arm.

# %% tags=["hide-input"]
viewers = pd.DataFrame(
    {
        "arm": ["new", "old"] * 2,
        "w": [2, 0, 2, 0],
        "r": [62, 59, 12, 9],
        "g": [60, 60, 10, 10],
    },
    index=pd.RangeIndex(1, 5, name="row"),
)
viewers["plain score"] = viewers.eval("(w - 1) * r")
viewers["adjusted score"] = viewers.eval("(w - 1) * (r - g)")
show.table(
    viewers,
    "Both scores average 1.5 minutes, but the adjusted one hardly varies.",
    formats="g",
)

# %% [markdown]
# A bet is fair only if its terms are fixed before the action is drawn, so $g_i$ must be fitted on
# earlier rows. `certify` regresses the reward on the log's `context` columns over the first 50
# rows, and uses that fit for the next 50. It then fits on those 100 rows for the next 100, and so
# on, doubling each time. With no context, $g_i$ is simply the mean reward of the earlier rows.
#
# Let us try it on a larger test, in which last week's viewing predicts this week's.

# %%
rng = np.random.default_rng(seed)
arm, last_week = rng.choice(["new", "old"], 8000), rng.uniform(5, 60, 8000)
minutes = (last_week + (arm == "new") + rng.normal(0, 6, 8000)).clip(0, 90)
test = {"action": arm, "reward": minutes, "last_week": last_week, "time": range(8000)}

found = {
    name: ope.certify(
        ope.read_log(test, propensity=0.5, reward_range=(0, 90), context=context), "new"
    )
    for name, context in [("no context", None), ("last week's minutes", "last_week")]
}

# %% tags=["hide-input"]
show.table(
    pd.DataFrame(
        {"estimate": x.lift, "lower bound": x.lower_bound, "decision": x.decision}
        for x in found.values()
    ).set_axis(list(found)),
    "The gain in minutes from giving everyone the new arm, in place of half. The truth is 0.5.",
    formats=".2f",
)

# %% [markdown]
# ### The adjusted score needs overlap
#
# The weights average 1 only if the logger could take every action that the candidate takes. This
# condition is called **positivity**, or **overlap** {cite:p}`petersen2012`. If an action is never
# logged, the plain score counts it as earning nothing, which is safe. The adjusted score would
# count it as earning $g_i$, which is a guess.
#
# The adjusted score can also have a deeper floor. Say that rewards run from 0 to 1, and that no
# weight exceeds $w_{\max}$. The worst row has either that weight and no reward, or a weight of 0
# and the full reward. So the floor is
#
# $$
# F = -\max\bigl((w_{\max} - 1) \max_i g_i,\; 1 - \min_i g_i\bigr).
# $$
#
# A deep floor could ruin the bolder gamblers. If $F = -4$ and $m = 0$, one row could take
# everything from anyone who stakes a quarter of her wealth or more. So we leave out of $W(m)$ every
# gambler whom a score of $F$ would ruin, and her funds with her.
#
# That handicap sometimes lets the plain score win. So `certify` runs two bets, one on each score,
# and keeps the better bound. Either could raise a false alarm, so they share $\delta$: the plain
# score gets a quarter and the adjusted score the rest. The adjusted bet must therefore reach
# $1/(0.75\,\delta)$. It skips the first 50 rows, which have no prediction. Here is that bet on the
# test without its context, with the minutes divided by 90 to bring them between 0 and 1.

# %%
y, weight = minutes / 90, 2 * (arm == "new")
g = np.zeros(8000)
for start in (50, 100, 200, 400, 800, 1600, 3200, 6400):
    g[start : 2 * start] = y[:start].mean()  # the mean of the earlier rows
scores = ((weight - 1) * (y - g))[50:]
deepest = -max((weight.max() - 1) * g[50:].max(), 1 - g[50:].min())


def surplus(m):
    kept = 1 + stakes * (deepest - m) / (1 + m) > 0
    logs = np.log1p(np.outer(stakes[kept], (scores - m) / (1 + m))).sum(axis=1)
    return funds[kept] @ np.exp(logs.clip(max=500)) - 1 / (0.75 * 0.05)


ours = 90 * brentq(surplus, -0.5, scores.mean())
print(f"Our bound: {ours:.3f}. That of ope: {found['no context'].lower_bound:.3f}.")

# %% [markdown]
# The package's bound is a hair lower, because it keeps the scores in narrow bins to save memory,
# and rounds to the safe side.
#
# So the adjusted score needs two facts: that overlap holds, and how large a weight can be.
# `certify` can read both from a log that has [every action's
# probability](../book/formats.md#logs-with-the-items-on-offer), or in which each action always has
# the same propensity, as in an A/B test. In our shop the propensities vary from row to row, so it
# can read neither. It then uses the plain score until you state `min_propensity`, the least
# probability that the logger gave to any action that the candidate takes, or `max_weight`, which is
# $w_{\max}$. It asks for one of them if that would change the decision.
#
# ## Customers who come back
#
# The bet on rows tells us what the candidate would have earned **on the logged requests**. The
# meeting cares about next month's customers. If a few heavy customers happen to like the candidate,
# they can make this month's lift on their own.
#
# So `certify` takes a second bound, in which each user counts once, and ships only if both bounds
# pass. The second can never ship what the first refused, so it can safely use the adjusted score
# even where overlap is unknown; we take the mean reward for $g_i$. Let $\bar s$ be the mean score
# of all $n$ rows, and let $\bar s_{-u}$ be the mean with user $u$ left out. With $U$ users in all,
# that user's score is
#
# $$
# t_u = \bar s + (U - 1)\,(\bar s - \bar s_{-u}).
# $$
#
# These are the **pseudo-values** of the jackknife {cite:p}`efron1993`. A user whose removal would
# lower the mean gets a high score, and the more rows they have, the higher it is. For example, say
# that 100 users have a mean score of 0.010, which falls to 0.008 without Ann. Her score is
# $0.010 + 99 \times 0.002 = 0.208$.

# %%
adjusted = pd.Series((w - 1) * (r - r.mean()))
total, size = adjusted.groupby(frame["user_id"]).agg(["sum", "size"]).to_numpy().T
without = (adjusted.sum() - total) / (rows - size)
t = adjusted.mean() + (len(size) - 1) * (adjusted.mean() - without)

# %% [markdown]
# We bet on these scores just as we did on the rows. There is one difficulty: a user's score has no
# true floor, since the next customer might come more often than anyone so far. So we find the
# largest distance $D$ between any user's score and their mean $\bar t$, and assume that no future
# score is below $\bar t - D$. We divide the scores by the size of this floor, find the bound as
# before, and multiply it back. The assumed floor makes this bound approximate. `certify` reports
# the lower of the two bounds, so from here on its results for the shop are a little more cautious.

# %%
floor = t.mean() - abs(t - t.mean()).max()
across_users = -floor * lower_bound(t / -floor)
with_users = ope.read_log(frame, reward="click", user="user_id")
print(f"By rows: {lower_bound(s):.2g}. Across users: {across_users:.2g}.")
print(f"That of ope: {ope.certify(with_users, 'new_p', delta=delta).lower_bound:.2g}.")

# %% [markdown]
# ## Revenue
#
# If rewards run from 0 to $R$, the plain score's floor is $-R$, and we divide the scores by $R$
# before we bet. With revenue, $R$ is the largest *possible* order, and no log can say what that is.
# Until you say, the log is *unusable*: you get an estimate, but no guarantee.

# %%
revenue = ope.read_log(frame, reward="revenue")
ope.certify(revenue, "new_p", delta=delta)

# %% [markdown]
# Give the true limits as `reward_range`, or choose a `cap` above which an order stops counting.
# Clipping values in this way is called **winsorising** {cite:p}`dixon1960`, and `cap=(low, high)`
# clips both ends. (This cap limits rewards, whereas the one in the audit limited weights.) Choose
# the cap before you see any result. A low cap leaves out part of the lift, while a cap far above
# the real orders lets the gamblers stake so little that they never get rich.

# %% tags=["hide-input"]
capped = {
    cap: ope.certify(revenue, "new_p", cap=cap, delta=delta)
    for cap in (200, 2000, 20_000)
}
show.table(
    pd.DataFrame(
        {
            "cap": cap,
            "estimate": x.lift,
            "lower bound": x.lower_bound,
            "decision": x.decision,
        }
        for cap, x in capped.items()
    ),
    f"The noisy lift in revenue per row. With no cap, the truth is {shop.lift('revenue'):.2f}.",
    formats=".2f",
)

# %% [markdown]
# ## Margins and guardrails
#
# Sometimes it is enough that the candidate is not much worse, for instance because it is cheaper to
# run. This is a **non-inferiority** test, and the share $\mu$ of today's value that you can afford
# to lose is its **margin**. You may also want to beat some other policy than the logger, such as
# the control arm of an A/B test. That policy is the **baseline**, and it has an importance weight
# $v_i$ of its own. When the baseline is the logger, $v_i = 1$. One score covers all these cases:
#
# $$
# s_i = \underbrace{(w_i - v_i)(r_i - g_i)}_{\text{the lift}}
# + \mu\, \underbrace{\bigl(g_i + v_i (r_i - g_i)\bigr)}_{\text{the baseline's value}} .
# $$
#
# The second part is the baseline's [doubly robust](../book/glossary.md#aipw) score: a prediction,
# corrected by its weighted error. The mean of $s_i$ is the lift plus the loss that you tolerate, so
# once again we bet on its being positive.
#
# A **guardrail** applies the same test to another column. Returns are a **cost**, meaning that more
# is worse, so for them the lift enters the score with its sign turned. The candidate ships only if
# the goal and every guardrail pass, and it is rejected once any of them is shown to fail.
#
# All these tests must pass, so each can use the whole of $\delta$ {cite:p}`schultzberg2024`. A
# candidate that truly breaks a requirement can ship only by passing that requirement's test, which
# happens with probability at most $\delta$.
#
# For a cost, overlap matters much more. Without it we would have to assume that every unlogged
# action ends in a return, which makes the bound very wide. The simulator tells us that no weight in
# this shop can exceed 15, so we say so. In your own system, 1 divided by the logger's least
# probability is always a safe answer.
#
# For a cost, "at worst" is an upper bound. To say that a requirement has *failed*, `certify` takes
# a second bound from the other side, which shows that it is broken even at best.

# %%
guardrail = ope.Guardrail("returned", rise=0.05)
ope.certify(with_users, "new_p", guardrails=[guardrail], max_weight=15, delta=delta)

# %% [markdown]
# ## When the answer is "wait"
#
# A candidate that can't ship yet may still get a **trial** on a share $\alpha$ of the traffic. The
# lift of that mixture is $\alpha \Delta$. If the lower bound $L$ is negative, the trial therefore
# loses at most $\alpha\,|L|$ a row. Suppose that you can afford to lose a share $b$ of today's
# value, which we call the **loss budget**. Then the trial can have
#
# $$
# \alpha = \frac{b \, V_{\text{low}}}{|L|},
# $$
#
# where $V_{\text{low}}$ is a lower bound on today's value. The share is never less than $b$, since
# a candidate can't lose more than everything, and `certify` stops it at one half.
#
# It also says how long to wait. It imagines a longer log with scores as noisy as these, and finds
# the length at which the bound would clear zero four times in five. A small log gives only a rough
# estimate of the lift, so we plan with `expected_lift`, the smallest gain that would matter to us.
# It gives two lengths: one if the logger carries on alone, and one for a new log from the trial,
# whose weights are smaller because it takes the candidate's actions more often. Here is the shop on
# its first day.

# %%
early = ope.certify(
    with_users.head(1500), "new_p", budget=budget, expected_lift=0.008, delta=delta
)
early

# %%
share = budget * early.baseline_lower_bound / -early.lower_bound
print(f"Our share: {np.clip(share, budget, 0.5):.3f}. That of ope: {early.alpha:.3f}.")

# %% tags=["remove-input"]
reached = np.flatnonzero(wealth(s) >= 1 / delta)
if len(reached) and reached[0] < (early.rows_needed or 0) / 2:
    show.say(f"""
        The wealth in our figure reached the threshold far sooner than this plan says, at row
        {reached[0] + 1:,}. That was luck, which a plan can't count on: those rows' mean score is
        {s[: reached[0] + 1].mean():.3f}, while the true lift is {shop.lift("click"):.4f}.
    """)

# %% [markdown]
# ## If you will look only once
#
# The right to peek costs rows. If you fix the day of the decision beforehand, say `looks=1`. The
# one-look bound needs a logger that doesn't learn as it runs. `certify` can see that if each action
# always has the same propensity. Otherwise it keeps the betting bound until you also say
# `adaptive=False`.
#
# The bet is then replaced by the bound of {cite:t}`gaffke2005`, which mends the
# [bootstrap](audit.ipynb#removing-the-cap-is-not-enough) in a simple way. Add one imaginary row at
# the floor, to stand for the worst that the log may have missed. Then take many random averages of
# the scores, in each of which a row counts in proportion to a draw from the exponential
# distribution. The bound is the $\delta$ quantile of those averages.

# %%
padded = np.append(s, -1)
means = [
    np.average(padded, weights=rng.exponential(size=rows + 1)) for _ in range(2000)
]
theirs = bounds.gaffke(s, np.ones(rows), -1, delta)
print(f"Our bound: {np.quantile(means, delta):.2g}. That of ope: {theirs:.2g}.")

# %% [markdown]
# The package finds that quantile by a formula, so its answer has no random part. As a last
# precaution, `certify` never reports more than the usual normal bound on the adjusted score, which
# is its mean less 1.645 standard errors when $\delta = 0.05$. The package's code for the two bounds
# is here, if you would like to compare it with ours.

# %%
show.source(bounds.betting)
show.source(bounds.gaffke)

# %% [markdown]
# ## Where it breaks
#
# Each candidate that you try is another chance of a false certificate. Pass them all as a dict, or
# count them in `tried`, and `certify` divides $\delta$ equally among them. This is the **Bonferroni
# correction** {cite:p}`dunn1961`. Here twenty useless candidates are judged one by one, and then
# together.

# %%
useless = ope.Simulator.from_rates([0.3] * 20)
many = {f"item {a}": ope.Fixed({a: 1}) for a in range(20)}
logs = [useless.log(4000, seed=seed + k) for k in range(10)]

alone = sum(any(ope.certify(x, one, looks=1) for one in many.values()) for x in logs)
together = sum(ope.certify(x, many, looks=1).certified for x in logs)
print(f"False certificates in 10 logs: {alone} one by one, {together} together.")

# %% [markdown]
# The bound can also be right while the log answers the wrong question.
# [The next chapter](assumptions.ipynb) is about those logs, and measures how often `certify` errs.
#
# ## Recap
#
# - Score the lift row by row. The score has a floor, so you can bet on it, and the bet gives a
#   lower bound that holds at any sample size and any number of looks.
# - A control variate takes out the noise that the context predicts, provided that overlap is known.
# - A second, approximate bound carries the result over to new users. Margins and guardrails use the
#   same score.
#
# ## Exercises
#
# **1.** A candidate is identical to the logger, so every score is zero. Use `lower_bound` to find
# the bound on 1,000 such rows. Why is it below zero?
#
# :::{dropdown} Solution
# `lower_bound(np.zeros(1000))` is about $-5 / 1000$. The two policies might differ in a context so
# rare that it hasn't come up yet. If the candidate lost a click in one row of every 500, a log of
# 1,000 rows would miss all such rows about one time in seven.
# :::
#
# **2.** Say that a log's largest order is €480. Why won't `certify` take 480 as the top of the
# range?
#
# :::{dropdown} Solution
# If today's offers bring a rare €50,000 order that the candidate would lose, a log without one says
# nothing about it. `cap=480` is sound if you chose it beforehand, but it asks another question:
# whether revenue rises when no order counts for more than 480.
# :::
