# %% [markdown]
# # Bidding
#
# Your bidder offers 90% of what each impression is worth to you. It wins often and earns little.
# Would a lower bid earn more, and can you show it before you risk a day's revenue? Advertising is
# a classic use of off-policy evaluation {cite:p}`bottou2013`.
#
# This chapter goes from logged bids to a [certified](certify.ipynb) change. Then it lets the bid
# be any number. Last, it adds a budget, under which the best bid for one auction is the wrong one.

# %% tags=["parameters"]
auctions = 40_000
campaigns = 20_000  # runs of auctions that share a budget
delta = 0.05
seed = 0

# %% [markdown]
# ## An auction whose answer we know
#
# An impression is worth between 0.5 and 1.5 to us; that is the context. The action is a
# *multiplier*, and we bid the multiplier times the worth. If that beats the best rival bid, which
# we never see, we pay our bid. The reward is profit: the worth minus the bid, or nothing if we
# lose.

# %%
import numpy as np
import pandas as pd
from scipy.special import ndtr

import ope
from ope import show
from ope.core import scores

show.check_parameters()
rng = np.random.default_rng(seed)


def win_chance(bid):
    return ndtr(np.log(bid / 0.6) / 0.3)  # the best rival bid is log-normal


def profit(worth, multiplier):
    won = rng.random(len(worth)) < win_chance(multiplier * worth)
    return won * (1 - multiplier) * worth


def true_value(worth, multiplier):
    return np.mean(win_chance(multiplier * worth) * (1 - multiplier) * worth)


# %% [markdown]
# The logger bids 0.9 most of the time, and tries each of four lower multipliers in a tenth of the
# auctions. Profit lies between 0 and 0.75, a win at the lowest multiplier on the best impression.
# We tell `read_log` so, since a certificate needs the range of the rewards that are *possible*.

# %%
menu, chances = np.array([0.5, 0.6, 0.7, 0.8, 0.9]), np.array([0.1, 0.1, 0.1, 0.1, 0.6])
worth, choice = rng.uniform(0.5, 1.5, auctions), rng.choice(5, auctions, p=chances)
bids = pd.DataFrame(
    {"worth": worth, "action": menu[choice], "propensity": chances[choice]}
)
bids["reward"] = profit(worth, bids.action)
train, test = ope.read_log(bids, context=["worth"], reward_range=(0, 0.75)).split(0.5)

# %% [markdown]
# ## From the log to a certificate
#
# Nothing new is needed: multipliers are actions like any others. Fit a model of profit on the first
# half, let a policy take the multiplier that the model likes best, and judge on the second half.

# %%
model = ope.fit_reward_model(train, "boosted")
candidates = {f"always {m}": ope.Fixed({m: 1}) for m in menu}
candidates["learned"] = ope.Greedy(model)
table = ope.evaluate(test, candidates, estimators="dr", reward_model=model)

# %% tags=["hide-input"]
table = table.set_index("policy")
later = test.to_pandas().worth.to_numpy()
chosen = {
    name: policy.predict(test).to_numpy() @ menu for name, policy in candidates.items()
}
table["truth"] = [true_value(later, multiplier) for multiplier in chosen.values()]
show.table(
    table[["truth", "value", "ci_low", "ci_high"]],
    "Profit per auction: the truth, and DR's estimate with its 95% interval.",
    formats=".3f",
)

# %%
result = ope.certify(test, candidates["learned"], reward_model=model, delta=delta)
true_lift = table.truth["learned"] - chances @ table.truth.iloc[:5]

# %%
show.say(f"""
    The learned bidder is **{"certified" if result.certified else "not certified"}**. Its lift
    over the logger is at least {result.lower_bound:.3f} per auction, at $\\delta = {delta}$; the
    true lift is {true_lift:.3f}. It bids an average multiplier of
    {chosen["learned"][later < 0.75].mean():.2f} on the least valuable quarter of impressions,
    and {chosen["learned"][later > 1.25].mean():.2f} on the most valuable, where it can win with
    less.
""")

# %% [markdown]
# ## When the bid is any number
#
# Now let the logger draw its multiplier evenly from 0.4 to 1. The propensity becomes a *density*,
# 1 / 0.6. The candidate wants 0.65, and no logged multiplier is exactly that, so IPS has no rows.
#
# The remedy is to count near misses. With $\pi(x_i)$ for the candidate's bid, a kernel $\kappa$
# of bandwidth $h$ gives row $i$, whose logged density is $p_i$, the weight
#
# $$
# w_i = \frac{\kappa\bigl((a_i - \pi(x_i)) / h\bigr)}{h \, p_i},
# $$
#
# where $\kappa(u) = \tfrac34 (1 - u^2)$ for $|u| < 1$, and 0 beyond. This is exact IPS for a
# slightly different policy: the candidate, with its bid blurred by up to $h$.

# %% tags=["remove-input"]
show.source(scores.kernel_density)

# %%
smooth = pd.DataFrame(
    {"worth": worth, "action": rng.uniform(0.4, 1, auctions), "new": 0.65}
)
smooth = smooth.assign(propensity=1 / 0.6, reward=profit(worth, smooth.action))
log = ope.read_log(smooth, context=["worth"], continuous=True, reward_range=(0, 0.9))

u = (smooth.action - smooth.new) / 0.05
w = 0.75 * (1 - u**2).clip(0) / 0.05 / smooth.propensity
table = ope.evaluate(log, "new", estimators="kernel_ips", bandwidth=0.05)
assert np.isclose(np.mean(w * smooth.reward), table.value[0])

# %% [markdown]
# A narrow kernel keeps few rows, and a wide one answers another question.

# %% tags=["hide-input"]
widths = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.25]
sweep = [
    ope.evaluate(log, "new", estimators="kernel_snips", bandwidth=h) for h in widths
]
sweep = pd.concat(sweep).assign(bandwidth=widths)
sharp = true_value(worth, 0.65)

fig, ax = show.subplots()
ax.fill_between(
    widths,
    sweep.ci_low,
    sweep.ci_high,
    color=show.SKY,
    alpha=0.35,
    label="95% interval",
)
ax.plot(widths, sweep.value, "o-", color=show.BLUE, label="Kernel SNIPS")
ax.axhline(sharp, color=show.BLACK, label="Truth at 0.65")
ax.set(xscale="log", xlabel="Bandwidth", ylabel="Profit per auction")
ax.set_xticks([0.002, 0.01, 0.05, 0.25], ["0.002", "0.01", "0.05", "0.25"])
fig.legend(loc="outside lower center", ncols=3)
show.figure(
    fig,
    "A wide kernel is precise about the wrong policy",
    caption="The estimate for a multiplier of 0.65. The interval is for the blurred policy.",
    alt="The interval narrows as the bandwidth grows, and at the widest falls below the truth.",
)
columns = ["bandwidth", "value", "ci_low", "ci_high"]
show.table(
    sweep[columns],
    f"The figure's numbers. The truth is {sharp:.3f}.",
    formats=".3f",
    folded=True,
)

# %% [markdown]
# Leave `bandwidth` out and `ope` picks it by [SLOPE](does_it_work.ipynb#taming-the-weights): the
# widest kernel that still agrees with all narrower ones. `ope.Chooses` says that the column holds
# bids, not densities. Kernel DR and `auto` add a model of profit, fitted on bids sorted into bins.

# %%
tuned = ope.evaluate(log, ope.Chooses("new"), reward_model="linear")

# %%
show.table(
    tuned[["estimator", "value", "ci_low", "ci_high"]], tuned.note[1], formats=".3f"
)

# %%
show.say(f"""
    The truth at exactly 0.65 is {sharp:.3f}, but each interval is for the blurred policy. If you
    ship the blur too, that is just the policy you run, and its bids make a log for the next change.
""")

# %% [markdown]
# ## Where it breaks: a budget
#
# Advertising campaigns run out of money. Give each one six auctions, and stop it once it has
# spent 0.5. The logger tosses a coin between a *low* multiplier of 0.5 and a *high* one of 0.7.
# The log, `rows`, has a row for each auction, with its campaign and step.


# %% tags=["hide-input"]
def run(count, high_share):
    """Log some campaigns of a bidder that bids high with this probability."""
    spent, steps = np.zeros(count), []
    for step in range(6):
        worth, high = rng.uniform(0.5, 1.5, count), rng.random(count) < high_share
        multiplier = np.where(high, 0.7, 0.5)
        gain = profit(worth, multiplier)
        rows = {"campaign": np.arange(count), "step": step, "reward": gain}
        rows["action"] = np.where(high, "high", "low")
        rows["propensity"] = np.where(high, high_share, 1 - high_share)
        steps.append(pd.DataFrame(rows)[spent < 0.5])
        spent += (gain > 0) * multiplier * worth
    return pd.concat(steps, ignore_index=True)


rows = run(campaigns, 0.5)
bidders = {"high": ope.Fixed({"high": 1}), "low": ope.Fixed({"low": 1})}
played = {"high": run(200_000, 1), "low": run(200_000, 0)}
truth = {name: steps.reward.sum() / 200_000 for name, steps in played.items()}

# %% [markdown]
# First the mistake: take each auction as a decision of its own, and multiply by the number of
# auctions in a logged campaign. That ignores what a win does to the auctions after it.
#
# Then the remedy, as for [rankings](rankings.ipynb). Name the campaign as the
# [episode](../book/glossary.md#episode), and weigh each step's profit by the product of the
# weights so far. This is RIPS, known in reinforcement learning as per-decision importance
# sampling. Its assumption holds by itself here, as a later bid can't change an earlier profit.

# %%
alone = ope.evaluate(ope.read_log(rows), bidders, estimators="ips")
alone[["value", "ci_low", "ci_high"]] *= len(rows) / campaigns

log = ope.read_log(rows, episode="campaign", position="step", reward_range=(0, 0.75))
linked = ope.evaluate(log, bidders, estimators="rips")

# %% tags=["hide-input"]
both = pd.concat(
    [alone.assign(view="each auction alone"), linked.assign(view="whole campaigns")]
)
both["truth"] = both.policy.map(truth)

fig, axes = show.subplots(1, 2, sharey=True, height=3.2)
for ax, (view, part) in zip(axes, both.groupby("view"), strict=True):
    ax.bar(part.policy, part.value, width=0.5, color=[show.ORANGE, show.BLUE])
    ax.hlines(part.truth, [-0.35, 0.65], [0.35, 1.35], color=show.BLACK, label="Truth")
    ax.set(title=view.capitalize(), xlabel="Bid", ylim=(0, 0.75))
axes[0].set_ylabel("Profit per campaign")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center")
show.figure(
    fig,
    "With a budget, the best bid for an auction isn't the best for a campaign",
    caption="Estimates from one log. The truth is the mean of 200,000 campaigns of each bidder.",
    alt="Taking auctions alone, the high bid looks better. Whole campaigns show that low is.",
)
columns = ["view", "policy", "truth", "value", "ci_low", "ci_high"]
show.table(
    both[columns].reset_index(drop=True),
    "The figure's numbers.",
    formats=".3f",
    folded=True,
)

# %%
results = {k: ope.certify(log, v, delta=delta, tried=2) for k, v in bidders.items()}

# %%
show.say(f"""
    A high bid wins sooner, at a thinner margin, and then the money is gone. Given a log of
    episodes, `certify` compares whole campaigns. Allowing for having tried two bidders, it
    decides **{results["low"].decision}** for the low one, whose lift over the logger is at least
    {results["low"].lower_bound:+.3f} per campaign, and
    **{results["high"].decision}** for the high one.
""")

# %% [markdown]
# The remedy's price is noise. Only one campaign in $2^t$ follows a fixed bidder for $t$ steps, so
# six steps are within reach and six hundred are not. For long campaigns, randomise the multiplier
# once for each campaign or each day, and log that as a single decision.
#
# ## Recap
#
# - A menu of multipliers is an ordinary bandit, with profit as the reward. State its range, and
#   everything up to the certificate works unchanged.
# - Continuous bids need the logger's density and a kernel. The estimate is for a blurred policy.
# - A budget links the steps. Log the campaign's id and evaluate episodes, or the answer may have
#   the wrong sign.
#
# ## Exercises
#
# **1.** What does kernel IPS say of a candidate that bids 0.4, the lowest multiplier in the log?
#
# :::{dropdown} Solution
# About half of its value. Half of the kernel lies below 0.4, where there are no rows, so the
# weights average 1/2. `ope.evaluate(log, 0.4, bandwidth=0.05)` on the continuous log reports that
# half as `unsupported` and widens the interval to match. Kernel SNIPS divides the loss out, and so
# describes bids from 0.4 to 0.45.
# :::
#
# **2.** Would the remaining budget, as context, make it right to take each auction alone?
#
# :::{dropdown} Solution
# No. A one-step estimate keeps the logger's contexts. It asks how a bidder does with the budgets
# that the *logger* left, while the bidder's own choices decide what is left.
# :::
