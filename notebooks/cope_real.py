# %% [markdown]
# # COPE on real data
#
# Simulated contexts are tidy, and yours won't be. This chapter runs [COPE](cope_estimator.ipynb) on
# a file, as you would. Then come real ratings, where the truth is still known, and real clicks,
# where it isn't.

# %% tags=["parameters"]
campaign = "all"  # "all", "men" or "women"
logger = "random"  # "random" or "bts"
position = 3  # the target: 1, 2 or 3
data_dir = None  # the full release: its folder or zip

# %% [markdown]
# ## Your own file
#
# `ope across` takes one table, with a column that names the domain. Here is a made-up shop that has
# never shown a coupon on tablets, where everything converts at half the odds. `new_action` is what
# the candidate would choose, filled in for the other devices' rows too.

# %% tags=["hide-input"]
import shlex
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import pandas as pd

import _cope
import ope
from ope import show

show.check_parameters()
rng, size = np.random.default_rng(0), 9000
device = rng.choice(["phone", "desktop", "tablet"], size, p=[0.5, 0.3, 0.2])
tablet = device == "tablet"
shop = pd.DataFrame({"device": device, "basket": rng.integers(10, 120, size)})
shop["action"] = np.where(tablet | (rng.random(size) < 0.5), "banner", "coupon")
shop["propensity"] = np.where(tablet, 1, 0.5)
shop["new_action"] = np.where(shop.basket > 80, "banner", "coupon")


def rate(action):
    odds = np.where(action == "coupon", 0.5, 0.2) * np.where(tablet, 0.5, 1)
    return odds / (1 + odds)


shop["reward"] = 1 * (rng.random(size) < rate(shop.action))
show.table(shop.head(4), "The first rows of log.csv.", formats=".1f")

# %% tags=["hide-input"]
options = "--target tablet --candidate new_action --context basket"
show.say(f"```console\n$ ope across log.csv --domain device \\\n    {options}\n```")
with tempfile.TemporaryDirectory() as folder:
    shop.to_csv(f"{folder}/log.csv", index=False)
    command = [sys.executable, "-m", "ope", "across", f"{folder}/log.csv"]
    command += shlex.split(f"--domain device {options}")
    done = subprocess.run(command, capture_output=True, text=True, check=True)
print("\n".join(textwrap.fill(line, 80) for line in done.stdout.splitlines()))

# %%
show.say(f"""
    The true value on tablets is {rate(shop.new_action)[tablet].mean():.3f}. Only tastes are
    borrowed, whatever the `weight_share`: the level comes from the tablets' own rows. The other
    devices' `gap` is near log 2 = {np.log(2):.2f}, since they convert at twice the odds.
""")

# %% [markdown]
# These loggers never vary, so the file shows them in full. Otherwise each row needs every logger's
# probability of *its* action: add the columns `p_phone`, `p_tablet` and so on, with 0 where a
# logger would never take the action, and give `--loggers 'p_{domain}'`. If you can't replay them,
# `--loggers estimate` fits a model of each. That is sound only if the context holds all that they
# looked at. [The manual](../book/command.md#across-domains) lists the other options.
#
# ## Real ratings
#
# In Jester, collected by {cite:t}`goldberg2001`, 1,473 people rated each of 100 jokes from −10
# to 10. So the value of any policy that picks a joke is known exactly. `benchmarks/jester.py` takes
# a person's ratings of five jokes as the context, and twenty others as the actions. The domains are
# eight groups of people who rated the remaining jokes alike, with 100 rows in the target and 300 in
# each source. Only the loggers are made up.

# %% tags=["hide-input"]
jester = pd.read_csv("../benchmarks/results/jester_cope.csv", index_col="setting")
names = ["DR (T)", "DR (ALL)", "Boosted DR", "DR with levels"]
names += ["COPE (printed)", "COPE (default)"]
caption = (
    f"MSE on Jester, over {jester.logs.iloc[0]:.0f} draws of jokes, groups and logs."
)
show.table(jester[names].T, caption, formats=".2f")
ratios = jester[names].div(jester["COPE (default)"], axis=0)
typical = np.exp(np.log(ratios).mean())
show.say(f"""
    Over the three settings, DR (T) has **{typical["DR (T)"]:.1f}** times the default's MSE, and
    DR (ALL) **{typical["DR (ALL)"]:.1f}** times. The plain rival to beat is DR with levels, whose
    ridge model learns from all rows and has a level for each group. It has
    **{typical["DR with levels"]:.1f}** times the default's MSE, and
    {ratios["DR with levels"].min():.1f} times in its best setting. The default's 95% intervals hold
    the truth in {jester.coverage.mean():.0%} of the logs, and are {jester.width.min():.1f} to
    {jester.width.max():.1f} times as wide as one that knew the size of the errors.
""")

# %% [markdown]
# ## Positions in the Open Bandit Dataset
#
# The [dataset](dataset.ipynb) {cite:p}`saito2020` has three campaigns, but their items can't be
# matched, so they can't serve as domains. Its three **positions** on the page can: they show the
# same items to the same kind of visitor.
#
# No item is new there, so we make some new. Hide the target position's rows for 40% of the items,
# and keep them to compare with. For the random log, what is left is exactly the log of a uniform
# logger over the other items. Thompson sampling (`logger = "bts"`) changed as it learned, so there
# each item's share of a position's rows stands in for its propensity, which is only approximate.

# %%
full = ope.load_obd(campaign, logger=logger, data_dir=data_dir)
rows, items = full.to_pandas(), full.actions
old, hidden = items[: round(0.6 * len(items))], items[round(0.6 * len(items)) :]

rows = rows[(rows.position != position) | rows.item_id.isin(old)]
if logger == "random":
    share = np.where(rows.position == position, 1 / len(old), 1 / len(items))
else:
    counts = rows.groupby(["position", "item_id"]).click.transform("size")
    share = counts / rows.groupby("position").click.transform("size")
logs = ope.read_log(rows.assign(propensity_score=share)).groups("position")
logs = {f"position {k}": log for k, log in logs.items()}

candidate = ope.Fixed(dict.fromkeys(hidden, 1 / len(hidden)))
result = ope.evaluate_across(logs, candidate, target=f"position {position}")

# %%
show.say("> " + " ".join(result.summary + list(result.notes)))

# %% [markdown]
# Here we gave one log for each domain, and no loggers, since constant propensities show a logger in
# full. The candidate shows only the hidden items, so no row of the target's log matches it.

# %% tags=["hide-input"]
whole = full.groups("position")[str(position)]
check = ope.evaluate(whole, candidate, estimators="ips").iloc[0]
table = result.table.set_index(["estimator", "rows"])[["value", "ci_low", "ci_high"]]
table = table.loc[
    [("ips", "target"), ("dr", "target"), ("dr", "all"), ("cope", "cluster")]
]
table.index = ["IPS (T)", "DR (T)", "DR (ALL)", "COPE (default)"]
table.loc["IPS, nothing hidden"] = check[table.columns].astype(float)

fig, ax = show.subplots(height=2.8)
for row, (name, (value, low, high)) in enumerate(table.iterrows()):
    ax.plot([low, high], [row, row], color=_cope.color(name))
    ax.plot(value, row, "o", color=_cope.color(name))
ax.set_yticks(range(len(table)), table.index)
ax.set(xlabel="Click rate, with 95% interval", ylim=(len(table) - 0.5, -0.5))
show.figure(
    fig,
    f"The hidden rows hold {check.rewarded_rows:,} clicks to check against",
    caption="The last estimate has the hidden rows put back.",
    alt="Five estimates, some with intervals. IPS on the target alone sits at zero.",
)
show.table(table, "The figure's numbers.", formats=".4f", folded=True)

# %%
show.say(f"""
    IPS on the target says zero, because none of its rows count, and DR on the target is a guess
    from other items. Pooled DR includes the target's rows, and with them that guess. So none of the
    three gets an interval.

    COPE takes the position's level from its own rows, and the hidden items' appeal from the other
    positions. The three logs hold {rows.click.sum():,.0f} clicks in all, and the top of COPE's
    interval is {result.ci_high / result.value:.1f} times its estimate. One log can show how the
    method is used, but can't rank estimators.
""")

# %% [markdown]
# ## Recap
#
# - COPE needs the domain, the candidate's choice, and each logger's probability, in every row.
# - With rare rewards, differences between domains are hard to rule out.
# - Read `result.notes` and `result.domains` before `result.value`.
#
# ## Exercises
#
# **1.** In the shop, the other devices convert far better under the candidate than tablets would.
# Add `--form printed` to the command. What happens?
#
# :::{dropdown} Solution
# The estimate rises towards the other devices' value. Their rows are compared with the tablets'
# model, so their higher base rate lands in the residuals and is borrowed with their tastes.
# :::
#
# **2.** One position usually draws more attention than another {cite:p}`wang2018`. Suppose that it
# doubles every item's odds of a click. Does that bias the default?
#
# :::{dropdown} Solution
# No: that is a difference in level on the odds scale, and each position has its own. It would if
# the position helped some items more than others, and those were the hidden ones.
# :::
