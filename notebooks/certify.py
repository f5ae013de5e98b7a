# %% [markdown]
# # Is it safe to ship?
#
# You have a log and a candidate, and a launch meeting in an hour. Three questions will come up.
# Is it better? If we can't tell, how much traffic can it safely take? And how long until we know?
#
# One call answers all three. This chapter builds that call from a few lines of NumPy, and then
# tries to make it lie. Like {cite:t}`thomas2015`, we want a bound that holds in a log of any size.

# %% tags=["parameters"]
rows = 40_000
delta = 0.05
budget = 0.02  # the share of today's reward that a trial may lose
seed = 1

# %% [markdown]
# We work in a simulated shop, where the truth is known. A few customers come far more often than
# the rest, and each has their own taste. Today's policy is retrained every week, and items go in
# and out of stock. The candidate gets 10% more clicks, and 20% more returns. Its probability of
# each logged action is in the column `new_p`.

# %%
import numpy as np
import pandas as pd

import ope
from ope import show
from ope.core import bounds, lift

show.check_parameters()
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
# (The certificate's estimate differs a little from this mean, because it first subtracts the mean
# reward, which removes some noise.)
#
# A weight can be huge, but it can't be negative, and a click is at most 1. So **no score can fall
# below $-1$**. That is all that a lower bound needs. A rare row that the log hasn't shown might be
# wonderful, but it can't be worse than the floor.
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
# most $\delta$. So getting that rich is evidence of a gain. The best stake isn't known, so split
# the money among many {cite:p}`waudbysmith2024betting`.


# %%
def wealth(scores):
    each = np.log1p(np.outer(scores, bounds.STAKES)).cumsum(axis=0)
    return np.exp(each.clip(max=500)) @ bounds.FUNDS


print(f"Certified by hand: {wealth(s)[-1] >= 1 / delta}. By ope: {result.certified}.")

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
# "Ever" is what makes this fit for production. You may [look](../book/glossary.md#look) every day
# and stop at the first yes. And the game is fair as long as each action is drawn with its
# propensity, so the logger may learn, and rows may depend on one another.
#
# To learn how large the gain is, bet on the score beating some number $m$ instead of zero. The
# lower bound on the lift is the largest $m$ at which wealth still reaches $1 / \delta$.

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
# A user's total has no useful floor. The next customer might come as often as the busiest and lose
# every click, and no bound could allow for that and still certify anything. So the floor is taken
# from the most extreme user seen, which makes this half of the promise approximate.
#
# In an A/B test a user keeps one action, so the bet on rows isn't fair any more. `certify` sees
# that from the log, and says that its whole bound is then approximate.
#
# ## Revenue
#
# With revenue, the floor is minus the largest *possible* order, and no log can say what that is.
# Until you say, the log is *unusable*: you get an estimate, and no guarantee.

# %%
revenue = ope.read_log(frame, reward="revenue")
ope.certify(revenue, "new_p")

# %% [markdown]
# Give the true limit as `reward_range`, or choose a `cap` above which an order stops counting. A
# low cap leaves out part of the lift. One far above the real orders lets a bettor stake so little
# that the bound is of no use.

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
    f"Revenue per row. The true lift, with no cap, is {shop.lift('revenue'):.2f}.",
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
# a candidate can't lose more than everything, and `certify` stops it at half. Here is the shop on
# its first day.

# %%
early = ope.certify(log.head(1500), "new_p", budget=budget, expected_lift=0.008)
early

# %%
by_hand = lift.safe_share(-early.lower_bound, budget * early.baseline_lower_bound)
assert np.isclose(np.clip(by_hand, budget, 0.5), early.alpha)

# %% tags=["remove-input"]
show.say(f"""
    The worst loss is rounded up, and its percentage is of $V_{{\\text{{low}}}}$, here
    {early.baseline_lower_bound:.3f}, and not of the estimated {early.baseline_value:.3f}.
""")

# %% [markdown]
# The row counts say how large a log with this one's noise must be for the bound to clear zero. A
# log that is too small to certify a lift gives only a rough estimate of it, so plan with
# `expected_lift`, the smallest lift that matters to you.
#
# ## Fewer rows
#
# **Decide once.** If you fix the day beforehand and the logger doesn't learn as it runs, say
# `looks=1, adaptive=False`. The bound is then that of {cite:t}`gaffke2005`, which mends the
# [bootstrap](audit.ipynb#removing-the-cap-is-not-enough) by adding one imaginary row at the floor.

# %%
show.source(bounds.gaffke)

# %% [markdown]
# **Guess the reward.** Much of the noise comes from *which* action the logger happened to draw.
# If the log has the logger's probability of every action, `certify` also tries a score that
# subtracts a guess at the reward: a constant, or your `reward_model`. A good guess brings the bound
# closer to the estimate. A bad one moves it away by up to a tenth, and is still safe.

# %%
show.source(lift.guided_score)

# %% [markdown]
# ## Does it keep its promise?
#
# `python benchmarks/safety.py` builds logs in which the candidate should not ship, each with a
# trap, and counts how often it does. *By hand* is what you would otherwise write: a one-sided
# normal test of the paired lift, clustered by user. *One look* is `looks=1, adaptive=False`.
#
# | Trap | What the log is like |
# |---|---|
# | Shuffled OBD | An Open Bandit log with its clicks shuffled. |
# | Skewed | A rare, heavy row cancels a steady gain, as in the audit. |
# | Missing support | The candidate loses on an action that the logger never takes. |
# | Budget overrun | The candidate is worse. A trial that loses over the budget is an error. |
# | Tastes differ | Users are very unequal in size, and half of them like each policy. |
# | Sticky | An A/B test, in which each user keeps one arm. |

# %% tags=["hide-input"]
study = "../benchmarks/results/safety_{}.csv".format
nulls = pd.read_csv(study("nulls")).set_index("setting")
show.table(
    nulls[["default", "one look", "by hand"]],
    f"Wrong decisions to ship in {nulls['runs'].min():,} logs of each setting, at δ = 0.05. The "
    "last four break a guardrail by exactly its margin. A dash: the rule doesn't apply.",
    formats=".1%",
)

# %%
show.say(f"""
    The default errs in at most **{nulls["default"].max():.1%}** of logs, and one look in at most
    {nulls["one look"].max():.1%}. (A true rate of 5% is measured here with a standard error of
    {100 * (0.05 * 0.95 / nulls["runs"].min()) ** 0.5:.1f} points.) Heavy users alone make the test
    by hand err in up to {nulls["by hand"].filter(regex="tastes differ,|sticky").max():.0%}, and
    other traps in far more. In {len(rejected := pd.read_csv(study("rejections")))} further settings
    the candidate should ship, and the default rejects it in at most
    {rejected["default"].max():.1%}.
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

    - **Plans come true.** They aim at 80%. Made from 3,000 rows and the true lift, and then
      followed, they ship in {plans["as planned"].mean():.0%} of logs, or
      {plans["in a trial"].mean():.0%} by way of a trial.
    - **Bad candidates are rejected.** Take a log that ships a 20% gain
      {turned["ship"].mean():.0%} of the time. One twice as long rejects a 20% loss
      {turned["reject"].mean():.0%} of the time.
    - **More information does little harm.** At worst, giving every action's probability moves the
      bound {added["tables"].max() - 1:.0%} further from the estimate, and giving a useless model
      {added["a poor model"].max() - 1:.0%}.
""")

# %% [markdown]
# ## Intervals
#
# The default intervals of `ope.evaluate` use Gaffke's bound at both ends, by rows and by users.
# *Coverage* is how often an interval holds the truth.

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
# judged one by one, and then together.

# %%
useless = ope.Simulator.from_rates([0.3] * 20)
many = {f"item {a}": ope.Fixed({a: 1}) for a in range(20)}
logs = [useless.log(4000, seed=seed + k) for k in range(10)]

alone = sum(any(ope.certify(x, one, looks=1) for one in many.values()) for x in logs)
together = sum(ope.certify(x, many, looks=1).certified for x in logs)
print(f"False certificates in 10 logs: {alone} one by one, {together} together.")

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
# - A usable log says ship, reject or wait. "Wait" comes with a share of traffic that is safe
#   anyway, and a count of rows. [The next chapter](iterate.ipynb) turns that into a loop.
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
# **2.** Say that a log's largest order is €480. Why won't `certify` take 480 as the top of the
# range?
#
# :::{dropdown} Solution
# If today's offers bring a rare €50,000 order that the candidate would lose, a log without one says
# nothing about it. `cap=480` is sound if you chose it beforehand, but it asks another question:
# whether revenue rises when no order counts for more than 480.
# :::
