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
rows = 40_000
delta = 0.05
budget = 0.02  # the share of today's reward that a trial may lose
seed = 1

# %% [markdown]
# We work in a simulated shop, where the truth is known. A few customers come far more often than
# the rest, and each has their own taste. Today's policy is retrained every week, and items go in
# and out of stock. The candidate gets 10% more clicks, and 20% more returns.

# %%
import numpy as np
import pandas as pd

import ope
from ope import show
from ope.core import bounds, lift

shop = ope.Shop(lift=0.10, returns=0.20)
frame = shop.rows(rows, seed=seed).to_pandas()
log = ope.read_log(frame, reward="click")

result = ope.certify(log, "new_p", delta=delta)
result

# %%
show.say(f"""
    The true lift is {shop.lift("click"):.4f}. The promise behind a **certificate** is this: if
    the candidate is no better than today's policy, the chance that you ever get one is at most
    $\\delta = {delta:g}$, however often you ask.
""")

# %% [markdown]
# ## A score with a floor
#
# Don't estimate two values and compare their intervals. Both policies are judged on the same rows,
# so give each row a **score** for the [lift](../book/glossary.md#lift) $\Delta$, from its weight
# $w_i$ and its reward $r_i$. The luck that the policies share then cancels:
#
# $$
# s_i = (w_i - 1)\, r_i, \qquad \mathbb E\, s_i = \Delta .
# $$

# %%
show.source(lift.plain_score)

# %%
w, r = (frame["new_p"] / frame["propensity"]).to_numpy(), frame["click"].to_numpy()
s = lift.plain_score(w, 1, r)
print(f"mean {s.mean():.4f}, lowest {s.min():.2f}, highest {s.max():.1f}")

# %% [markdown]
# A weight can be huge, but it can't be negative, so **no score can fall below $-1$**. That is all
# that a lower bound needs. A rare row that the log hasn't shown might be wonderful, but it can't be
# worse than the floor.
#
# ## Bet on it
#
# Start with wealth 1, and on every row stake a share $\lambda$ of it on the score being positive:
#
# $$
# W_n(\lambda) = \prod_{i \le n} (1 + \lambda s_i).
# $$
#
# The floor keeps you from going bankrupt. If the lift is at most zero the game is at best fair, and
# by Ville's inequality {cite:p}`ville1939` the chance that wealth *ever* reaches $1 / \delta$ is at
# most $\delta$. The best stake isn't known, so split the money among many
# {cite:p}`waudbysmith2024betting`.


# %%
def wealth(scores):
    each = np.log1p(np.outer(scores, bounds.STAKES)).cumsum(axis=0)
    return np.exp(each.clip(max=500)) @ bounds.FUNDS


print(f"by hand {wealth(s)[-1] >= 1 / delta}, ope {result.certified}")

# %% tags=["hide-input"]
rng = np.random.default_rng(seed)
noise = np.array([wealth(rng.permutation(w - 1) * r) for _ in range(30)])
fig, ax = show.subplots()
steps = np.arange(0, rows, 100)
ax.plot(steps, noise[:, steps].T, color=show.GREY, linewidth=0.6, alpha=0.5)
ax.plot([], [], color=show.GREY, linewidth=1, label="Shuffled")
ax.plot(steps, wealth(s)[steps], color=show.BLUE, label="This log")
ax.axhline(1 / delta, color=show.BLACK, linewidth=1, linestyle="--", label="1 / δ")
ax.set(yscale="log", xlabel="Rows", ylabel="Wealth", ylim=(0.03, 1000))
ax.legend(loc="upper right")
show.figure(
    fig,
    "Betting pays only when the lift is real",
    caption="Wealth on this log, and on 30 copies with the weights shuffled.",
    alt="One line climbs past a threshold, while a bundle of others drifts down.",
)
paths = {"this log": wealth(s)[None], "shuffled": noise}
crossed = {k: [len(v), (v.max(axis=1) >= 1 / delta).sum()] for k, v in paths.items()}
show.table(pd.DataFrame(crossed, index=["logs", "ever reach 1 / δ"]).T)

# %% [markdown]
# "Ever" is what makes this fit for production. You may [look](../book/glossary.md#look) every day
# and stop at the first yes. And the game is fair as long as each action is drawn with its
# propensity, so the logger may learn, and rows may depend on one another.
#
# For a bound, bet on the score beating $m$ instead of zero. The lower bound is the largest $m$ at
# which you would have got rich.

# %%
show.source(bounds.betting)

# %% [markdown]
# ## Customers who come back
#
# Betting on rows settles what the candidate would have earned **on the logged requests**. The
# meeting wants to know about next month's customers, and a few heavy ones may have made this
# month's lift by their taste alone.
#
# So `certify` takes a second bound, with one score for each user, and reports the lower of the two.

# %%
show.source(bounds.user_scores)

# %% tags=["hide-input"]
centred = (w - 1) * (r - r.mean())
by_user = pd.Series(centred).groupby(frame["user_id"]).agg(["sum", "size"])
users = bounds.user_scores(*by_user.to_numpy().T)
worst = users.mean() - abs(users - users.mean()).max()
both = {
    "by rows": bounds.betting(s, np.ones(len(s)), -1, delta),
    "by users": bounds.betting(users, np.ones(len(users)), worst, delta),
    "certify": result.lower_bound,
}
show.table(
    pd.DataFrame([both]),
    f"Lower bounds on the lift. The busiest of {len(users):,} customers has "
    f"{by_user['size'].max() / rows:.1%} of the rows.",
)

# %% [markdown]
# A user's total has no true floor. One as large as the busiest, who loses every click, is possible,
# but allowing for that would ruin every bound. The floor is taken from the most extreme user seen,
# and so this half of the promise is approximate.
#
# In an A/B test a user keeps one action, and the bet on rows isn't fair any more. `certify` sees
# that from the log, and says that its whole bound is then approximate.
#
# ## Revenue
#
# With revenue, the floor is minus the largest *possible* order, and no log can say what that is.
# Without it you get the estimate and a request.

# %%
revenue = ope.read_log(frame, reward="revenue")
ope.certify(revenue, "new_p")

# %% [markdown]
# Give the true limit as `reward_range`, or choose a `cap` above which an order stops counting. The
# lower it is, the more a bettor can stake.

# %% tags=["hide-input"]
capped = {cap: ope.certify(revenue, "new_p", cap=cap) for cap in (200, 2000, 20_000)}
show.table(
    pd.DataFrame(
        {
            "cap": cap,
            "lift": x.lift,
            "lower bound": x.lower_bound,
            "decision": x.decision,
        }
        for cap, x in capped.items()
    ),
    f"Revenue per row. The true lift is {shop.lift('revenue'):.2f}.",
    formats=".2f",
)

# %% [markdown]
# ## Guardrails
#
# Nobody ships on one number. A **guardrail** is another column, and the change in it that you can
# live with. The candidate ships only if the goal improves and every guardrail is shown to hold
# {cite:p}`schultzberg2024`. It is rejected once any of them is shown to fail.

# %%
ope.certify(log, "new_p", guardrails=[ope.Guardrail("returned", rise=0.05)])

# %% [markdown]
# ## When the answer is "wait"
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
# a candidate can't lose more than everything. Here is the shop on its first day.

# %%
early = ope.certify(log.head(1500), "new_p", budget=budget, expected_lift=0.008)
early

# %%
by_hand = lift.safe_share(-early.lower_bound, budget * early.baseline_lower_bound)
assert np.isclose(np.clip(by_hand, budget, 0.5), early.alpha)

# %% [markdown]
# The row counts come from scaling up this log's noise until the bound would clear zero. Plan with
# `expected_lift`, the smallest lift that matters: a lift estimated from a log that is too small to
# certify it is too rough to plan with.
#
# ## Fewer rows
#
# **Decide once.** If you fix the day beforehand and the logger doesn't learn as it runs, say
# `looks=1, adaptive=False`. The bound is then Gaffke's {cite:p}`gaffke2005`, which mends the
# [bootstrap](audit.ipynb) by adding one imaginary row at the floor.

# %%
show.source(bounds.gaffke)

# %% [markdown]
# **Guess the reward.** Much of the noise comes from *which* action the logger happened to draw.
# Where the logger is known action by action, `certify` also tries a score that subtracts a guess at
# the reward: a constant, or your `reward_model`. A bad guess costs under a tenth of the bound's
# distance, and never safety.

# %%
show.source(lift.guided_score)

# %% [markdown]
# ## Does it keep its promise?
#
# `python benchmarks/safety.py` builds logs in which the candidate should not ship, each with a
# trap, and counts how often it does. *By hand* is what you would otherwise write: a one-sided
# normal test of the paired lift, clustered by user.

# %% tags=["hide-input"]
study = "../benchmarks/results/safety_{}.csv".format
nulls = pd.read_csv(study("nulls")).set_index("setting")
show.table(
    nulls[["default", "one look", "by hand"]],
    f"Wrong decisions to ship in {nulls['runs'].min():,} logs of each setting, at δ = 0.05. The "
    "last four break a guardrail by exactly its margin.",
    formats=".1%",
)

# %%
show.say(f"""
    The default errs in at most **{nulls["default"].max():.1%}** of logs, and one look in at most
    {nulls["one look"].max():.1%}. The test by hand errs in up to
    {nulls["by hand"].filter(regex="tastes differ,|sticky").max():.0%} of those with heavy users,
    and more under other traps. In {len(rejected := pd.read_csv(study("rejections")))} further
    settings a candidate that should ship is rejected in at most {rejected["default"].max():.1%}.
""")

# %% [markdown]
# A rule that never says yes would pass that test too. So how many rows does a real lift take? We
# drew six shops at random, with 5 to 50 items and click rates from 2% to 20%.

# %% tags=["hide-input"]
power = pd.read_csv(study("power"))
ratios = power[["default", "one look"]].div(power["by hand"], axis=0)
ratios = ratios.groupby(power["kind"], sort=False)
typical = ratios.agg(lambda ratio: np.exp(np.log(ratio).mean()))
fig, ax = show.subplots(height=3)
for offset, rule, color in [
    (-0.17, "default", show.BLUE),
    (0.17, "one look", show.ORANGE),
]:
    for place, (_, shops) in enumerate(ratios):
        ax.plot(shops[rule], [place + offset] * len(shops), "o", color=color, alpha=0.7)
    ax.plot([], [], "o", color=color, label=rule.capitalize())
ax.axvline(1, color=show.BLACK, linewidth=1)
ax.set_yticks(range(len(typical)), typical.index)
ax.set(xscale="log", xlabel="Rows, as a multiple of those by hand", ylim=(2.5, -0.5))
ax.set_xticks([1, 2, 3, 5, 10], ["1", "2", "3", "5", "10"])
ax.minorticks_off()
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    f"On clicks, the guarantee takes {typical['default']['clicks']:.1f} times the rows of a "
    "test that promises nothing",
    caption="Rows for an 80% chance to ship a candidate that is 13% better. Each dot is a shop.",
    alt="Dots for one look lie nearer to 1 than those for the default, for each kind of log.",
)
show.table(
    typical.join(ratios.max().add_suffix(", worst")).rename_axis(None),
    "Rows as a multiple of those by hand: the geometric mean over six shops, and the worst.",
    formats=".1f",
)

# %% tags=["remove-input"]
plans = pd.read_csv(study("planner"))
turned = pd.read_csv(study("rejection_power"))
added = pd.read_csv(study("information"))
show.say(f"""
    In the same shops:

    - A plan made from 3,000 rows and the true lift ships in {plans["as planned"].mean():.0%} of
      logs when followed, and a plan for a trial in {plans["in a trial"].mean():.0%}.
    - On rows that ship {turned["ship"].mean():.0%} of candidates that are 20% better, twice as
      many reject {turned["reject"].mean():.0%} of those that are 20% worse.
    - Adding the full tables of probabilities makes the bound's distance at most
      {added["tables"].max():.2f} times as large, and adding a useless model
      {added["a poor model"].max():.2f} times.
""")

# %% [markdown]
# ## Intervals
#
# The default intervals of `ope.evaluate` use Gaffke's bound at both ends, by rows and by users.

# %% tags=["hide-input"]
widths = pd.read_csv(study("widths"))
summary = widths.groupby(["reward", "rows"], sort=False).agg(
    coverage=("snips", "mean"),
    normal=("normal snips", "mean"),
    width=("width", lambda ratio: np.exp(np.log(ratio).mean())),
    logs=("runs", "sum"),
)
show.table(
    summary.sort_index().rename(columns={"normal": "normal's coverage"}),
    "95% intervals for SNIPS in the six shops, and with Gaussian rewards. The width is a "
    "multiple of the clustered normal interval's.",
    formats={"coverage": ".1%", "normal's coverage": ".1%", "width": ".2f"},
)
cover = pd.read_csv(study("coverage")).set_index("setting")[["ips", "snips", "dr"]]
show.table(
    cover,
    f"Coverage under the traps above is at least {cover.min(axis=None):.1%}.",
    formats=".1%",
    folded=True,
)

# %% [markdown]
# ## Where it breaks
#
# What breaks a certificate is a fact that you keep from it. Candidates that you tried and dropped
# are one such fact: pass them all as a dict, or say `tried=`. Here twenty useless candidates are
# each judged once, alone.

# %%
useless = ope.Simulator.from_rates([0.3] * 20)
many = {f"item {a}": ope.Fixed({a: 1}) for a in range(20)}
logs = [useless.log(4000, seed=seed + k) for k in range(10)]

alone = sum(any(ope.certify(x, one, looks=1) for one in many.values()) for x in logs)
together = sum(ope.certify(x, many, looks=1).certified for x in logs)
print(f"logs of 10 with a false certificate: {alone} one by one, {together} together")

# %% [markdown]
# Another is a candidate that was fitted on these very rows. Where `certify` can tell, it refuses:

# %%
try:
    ope.certify(logs[0], ope.Greedy(ope.fit_reward_model(logs[0])))
except ope.InputError as error:
    show.say(f"> {show.escape(error)}")

# %% [markdown]
# The [manual](../book/guarantees.md) lists every assumption, and says what is exact.
#
# ## Recap
#
# - Score the lift row by row. The score has a floor, so you can bet on it, and that gives a bound
#   at any sample size and any number of looks.
# - A second, approximate bound on users' totals carries the result over to other users.
# - The answer is ship, reject or wait. "Wait" comes with a share of traffic that is safe anyway,
#   and a count of rows. [The next chapter](iterate.ipynb) turns that into a loop.
#
# ## Exercises
#
# **1.** A candidate is identical to the logger, so every score is zero. Why is the lower bound
# below zero, and by about how much?
#
# :::{dropdown} Solution
# The policies might differ in a context so rare that it hasn't come up. If the true mean were
# $m < 0$, staking nearly everything on each of $n$ scores of zero would multiply wealth by about
# $e^{n|m|}$. The boldest bettor starts with a small part of the money, so reaching $1 / \delta$
# takes $|m|$ of about $5 / n$.
# :::
#
# **2.** The largest order in the log is €480. Why won't `certify` take 480 as the top of the range?
#
# :::{dropdown} Solution
# If today's offers bring a rare €50,000 order that the candidate would lose, a log without one says
# nothing about it. `cap=480` is sound if you chose it beforehand, but it asks another question:
# whether revenue rises when no order counts for more than 480.
# :::
