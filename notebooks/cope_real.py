# %% [markdown]
# # COPE on real data
#
# Simulated contexts are tidy, and yours won't be. This chapter runs [COPE](cope_estimator.ipynb)
# twice on data that we didn't draw. First come real images with made-up rewards, laid out as your
# own file would be, where the truth is still known. Then come real clicks, where it isn't.

# %% tags=["parameters"]
first_world = 100
worlds = 30
target_rows = 100
source_rows = 300
campaign = "all"  # "all", "men" or "women"
position = 3  # the target: 1, 2 or 3

# %% [markdown]
# ## Eight sorting offices
#
# Each office sees an image of a handwritten digit and sends it to one of ten bins. The images are
# the UCI digits that come with scikit-learn, with 64 pixels each. The rest is made up.
#
# - The right bin pays 1 about 80% of the time, and a wrong one about 10%.
# - The target T and the offices S1 to S3 number their bins alike. S4 to S7 have six bins swapped.
# - Each office has its own mix of digits and its own logger. The target's never uses bins 6 to 9.
#
# The candidate picks the digit whose average image is nearest. It learned those averages from
# images that are in no log.

# %%
import pandas as pd

import _cope
import ope
from _cope_digits import Digits
from ope import show

world = Digits(first_world)
frame = world.frame(0, target_rows, source_rows)
shown = frame.groupby("office").head(2).head(6)

# %%
show.table(
    shown[[*frame.columns[:7], "pixel_20"]],
    "A few rows and columns of the log.",
    formats=".2f",
)

# %% [markdown]
# That is the shape to aim for: one table, with a column that names the domain. `candidate` is the
# bin that the new policy would choose, filled in for the sources' rows too. `p_T` is the chance
# that the target's logger would have taken *this row's* action on this row's image, and so on for
# each office. Write 0 where a logger would never take the action: a blank is refused.

# %%
log = ope.read_log(frame, domain="office", context="pixel_*")
result = ope.evaluate_across(log, "candidate", target="T", loggers="p_{domain}")

# %%
show.say("> " + " ".join(result.summary + list(result.notes)))

# %%
show.table(
    result.domains,
    f"result.domains. The true value is {world.value:.2f}, and the true peers are S1 to S3.",
    formats=".2f",
)

# %% [markdown]
# If you can't replay the other loggers, `loggers="estimate"` fits a model of each, and the result
# says so. That is sound only if the context holds all that the loggers looked at. If you know which
# domains are alike, name them.

# %%
known = ope.evaluate_across(
    log, "candidate", target="T", loggers="estimate", cluster=["S1", "S2", "S3"]
)

# %%
show.say("> " + " ".join(known.summary[:1] + list(known.notes)))

# %% [markdown]
# To compare the estimators of [the experiments](cope_experiments.ipynb), draw many sets of offices.

# %% tags=["hide-input"]
wanted = ["DR (T)", "DR (ALL)", "DR (cluster)"]
wanted += ["COPE (mean reward)", "COPE (default)", "COPE (true cluster)"]
errors = []
for seed in range(first_world, first_world + worlds):
    world = Digits(seed)
    frame = world.frame(0, target_rows, source_rows)
    log = ope.read_log(frame, domain="office", context="pixel_*")
    found = _cope.estimates(log, "candidate", "p_{domain}", world.cluster, wanted)
    errors.append(pd.Series(found) - world.value)
errors = pd.DataFrame(errors)

mse = 1000 * (errors**2).mean()
fig, ax = show.subplots(height=3.4)
jitter = (errors.index / worlds - 0.5) * 0.4
for row, name in enumerate(wanted):
    ax.plot(errors[name], row + jitter, ".", color=_cope.color(name))
ax.axvline(0, color=show.BLACK, linewidth=1)
ax.set_yticks(range(len(wanted)), wanted)
ax.set(xlabel="Estimate minus the true value", ylim=(len(wanted) - 0.5, -0.5))
show.figure(
    fig,
    f"Having to find the cluster multiplies COPE's MSE by "
    f"{mse['COPE (default)'] / mse['COPE (true cluster)']:.1f}",
    caption=f"Each dot is one of {worlds} sets of offices.",
    alt="Six rows of dots around a line at zero error. Those told the cluster centre on it.",
)
summary = pd.DataFrame({"MSE × 1000": mse, "Mean error": errors.mean()})
show.table(summary, formats={"MSE × 1000": ".1f", "Mean error": ".2f"})

# %% [markdown]
# Finding the cluster is harder here than in the simulation. A reward is one noisy bit, there are 64
# features, and the target has few rows for each bin. When the default can't see a difference, it
# borrows, and moves towards the pooled answer. If you know which domains are alike, say so.
#
# ## Positions in the Open Bandit Dataset
#
# The [dataset](dataset.ipynb) {cite:p}`saito2020` has three campaigns, but their items can't be
# matched, so they can't serve as domains. Its three **positions** on the page can: they show the
# same items to the same kind of visitor, and in the random log every logger is known to be
# uniform.
#
# No item is new there, so we make some new. Hide the target position's rows for 40% of the items.
# What is left is exactly the log of a uniform logger over the others. The hidden rows give us
# something to compare with.

# %%
full = ope.load_obd(campaign)
rows, items = full.to_pandas(), full.actions
old, hidden = items[: round(0.6 * len(items))], items[round(0.6 * len(items)) :]

here = rows.position == position
rows.loc[here, "propensity_score"] = 1 / len(old)
rows = rows[~here | rows.item_id.isin(old)]
logs = ope.read_log(rows).groups("position")

candidate = ope.Fixed(dict.fromkeys(hidden, 1 / len(hidden)))
result = ope.evaluate_across(logs, candidate, target=position)

# %%
show.say("> " + " ".join(result.summary + list(result.notes)))

# %% [markdown]
# Here we gave one log for each domain, and no loggers, since constant propensities show a logger in
# full. The candidate shows only the hidden items, so the target's own log is of no use at all.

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
ax.xaxis.set_major_formatter("{x:.1%}")
show.figure(
    fig,
    f"The hidden rows hold {check.rewarded_rows} clicks: too few to name a winner",
    caption="The last estimate has the hidden rows put back.",
    alt="Five estimates, two with intervals. IPS on the target alone sits at zero.",
)
show.table(table, formats=".2%")

# %%
show.say(f"""
    IPS on the target says zero, because none of its rows count, and DR on the target is a guess
    from other items. Pooled DR counts those rows too, so none of the three gets an interval.
    COPE's answer comes from the right items in other positions. But
    the three logs hold {rows.click.sum():.0f} clicks between them, so this shows how
    the method is used, and can't rank estimators.
""")

# %% [markdown]
# Nor could so few clicks reveal that one position draws more attention than another, as is usual
# {cite:p}`wang2018`. COPE's interval allows for such a difference, which is why it is so wide.
#
# ## Recap
#
# - COPE needs the domain, the candidate's choice, and each logger's probability, in every row.
# - With many features or rare rewards, differences between domains are hard to see. Name the
#   cluster if you know it.
# - Read `result.notes` and `result.domains` before `result.value`.
#
# ## Exercises
#
# **1.** Rerun the offices with `source_rows=3000`. Why does the default improve, although
# the target has no more rows?
#
# :::{dropdown} Solution
# The sources now reveal the two clusters by themselves. The target's few rows need only tell which
# of two known patterns it follows, and that is much easier than learning its pattern.
# :::
#
# **2.** Suppose position 1 gets twice the clicks of position 3 for every item. Would the
# own-domain form with the default model remove the bias?
#
# :::{dropdown} Solution
# Only in part. The model can learn a gap in level from the items that both positions show, and
# carry it over to the new ones. But a doubling is a larger gap for better items, and the model
# adds where the world multiplies. A logistic model, `reward_model="linear"`, is closer to that.
# :::
