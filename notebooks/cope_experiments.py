# %% [markdown]
# # When does borrowing pay?
#
# Before you trust another country's log, you want to know when it helps and when it hurts.
# {cite:authors}`natsubori_cope` report that [COPE](cope_estimator.ipynb) has the lowest error,
# and that new actions leave it unharmed. We test that claim on worlds of our own, so these are
# not the authors' figures. Then we look for worlds in which COPE loses.

# %% tags=["parameters"]
first_world = 100
worlds = 4
seeds = 4  # logs drawn in each world; at least 2
target_rows = 100
source_rows = 300

# %% [markdown]
# Each world has [twelve domains in three clusters](cope_problem.ipynb), with tastes, visitors and
# loggers drawn afresh. Unless we vary it, 40% of the actions are new to the target. The
# estimators' reward models are all ridge regressions on the same features:
#
# | Name | Rows | Told the true cluster? |
# |---|---|---|
# | DR (T) | The target's | no |
# | DR (ALL) | Everyone's, pooled | no |
# | DR (cluster) | The true cluster's, pooled | yes |
# | COPE (true cluster) | The true cluster's, as printed | yes |
# | COPE (mean reward) | The four nearest in mean reward, as printed | only its size |
# | COPE (default) | Everyone's, each with its share | no |
#
# Within a world, the mean squared error (MSE) splits into squared bias and variance. We average
# each over the worlds. The curves below come from a short run, so read their shape and not their
# wiggles. A longer run follows them.

# %%
import numpy as np
import pandas as pd

import _cope
from ope import show

show.check_parameters()
WANTED = ["DR (T)", "DR (ALL)", "DR (cluster)"]
WANTED += ["COPE (true cluster)", "COPE (mean reward)", "COPE (default)"]


def run(settings, wanted=WANTED):
    sizes = {"target_rows": target_rows, "source_rows": source_rows}
    settings = {name: sizes | options for name, options in settings.items()}
    drawn = range(first_world, first_world + worlds)
    return _cope.split(_cope.errors(settings, wanted, drawn, seeds))


# %% [markdown]
# ## New actions
#
# This is the slides' headline experiment. Take more and more actions away from the target's logger.

# %%
by_new = run({f"{new:.0%}": {"new": new} for new in (0, 0.4, 0.8)})

# %% tags=["hide-input"]
mse = by_new["MSE"]
true = mse["COPE (true cluster)"]
show.figure(
    _cope.panels(by_new, "Share of actions that are new to the target"),
    f"On the true cluster, COPE's error stays between {true.min():.2f} and "
    f"{true.max():.2f} while that of DR (T) reaches {mse['DR (T)'].max():.2f}",
    caption="Error as actions are taken from the target's logger, on a log scale.",
    alt="Three panels: MSE, squared bias and variance, with a line for each of six estimators.",
)
_cope.tabulate(by_new)

# %% [markdown]
# Read the lower panels for the reasons. The target alone starts with high variance, and trades it
# for bias as its actions vanish. Pooling is steady and steadily wrong. COPE hardly notices the new
# actions, because most of its rows come from sources, and they have lost nothing. But on a cluster
# picked by mean reward it is about as wrong as pooling.
#
# ## The longer run
#
# `benchmarks/cope.py` repeats this on more worlds, and adds five settings. Its stored results
# don't change with this chapter's parameters.
#
# - **Deterministic logger.** No action is new, but the target always takes its favourite.
# - **3,000 target rows.** More rows cure the variance of DR (T), and leave its hole.
# - **One reward function.** All domains are the same, and no action is new.
# - **Large domain effects.** No source is like the target, which has 500 rows and no new actions.
# - **Far-apart contexts.** The domains' visitors overlap little, so few borrowed rows count.

# %% tags=["hide-input"]
study = pd.read_csv("../benchmarks/results/cope_accuracy.csv", index_col=[0, 1])
mse = study["MSE"].unstack(sort=False)[WANTED]
show.table(
    mse.rename_axis("Setting"),
    f"MSE over {study.worlds.iloc[0]} worlds of {study.logs.iloc[0]} logs each.",
    formats=".3f",
)
usual, same, apart = mse.loc[
    ["40% new", "One reward function", "Large domain effects"]
].to_dict("records")
show.say(f"""
    With 40% new actions, simply pooling the right domains has an MSE of
    {usual["DR (cluster)"]:.3f}, against {usual["COPE (true cluster)"]:.3f} for COPE on the same
    rows and {usual["COPE (mean reward)"]:.3f} on those that mean reward picks. The first two swap
    places from one set of worlds to another. **Which rows you borrow counts for more than how you
    weight them.**

    A fixed cluster is a bet. With large domain effects even the true one has
    {apart["COPE (true cluster)"] / apart["DR (T)"]:.0f} times the error of DR (T), and the default
    {apart["COPE (default)"] / apart["DR (T)"]:.1f} times. That safety has a price: when all
    domains are the same, the default has {same["COPE (default)"] / same["DR (ALL)"]:.0f} times the
    error of pooling, since it learns the target's level from the target alone, and heeds that
    short log when it disagrees by chance.
""")

# %% [markdown]
# ## Outside our simulator
#
# Those worlds suit the method: their clusters are real and their rewards are linear. Here are
# sixteen other kinds, none of which was used to design or tune the default. Their rewards are
# curved, stepped, 0/1, counts or revenue, and their domains lie in groups, on a line, on a map or
# nowhere near each other. In the four "covered" kinds no action is new.
#
# Two rivals join. **Boosted DR** is DR on the target's rows, with boosted trees that learn from all
# rows and have the domain as a feature. **COPE (printed)**, in the tables, takes the sources most
# like the target as its cluster.

# %% tags=["hide-input"]
kinds = pd.read_csv("../benchmarks/results/cope_kinds.csv", index_col="kind")
rivals = ["DR (T)", "DR (ALL)", "Boosted DR", "COPE (printed)"]
ratios = kinds[rivals].div(kinds["COPE (default)"], axis=0)
typical = np.exp(np.log(ratios).mean())

fig, ax = show.subplots(height=6)
for name, marker in zip(rivals[:3], "os^", strict=True):
    ax.plot(ratios[name], ratios.index, marker, color=_cope.color(name), label=name)
ax.axvline(1, color=show.GREEN, linewidth=1)
ax.set(xscale="log", xlabel="MSE over that of COPE's default")
ax.xaxis.set_major_formatter("{x:g}")
ax.invert_yaxis()
fig.legend(loc="outside lower center", ncols=3)
show.figure(
    fig,
    f"The best rival typically has {typical[rivals[:3]].min():.1f} times the default's error",
    caption=f"Right of the line, COPE wins. Each kind has {kinds.logs.iloc[0]:.0f} worlds.",
    alt="Sixteen rows of three marks, most of them right of a line at 1.",
)
show.table(
    ratios.join(kinds[["coverage", "width"]]),
    "The figure's numbers, and the coverage and width of the default's intervals.",
    formats=dict.fromkeys([*rivals, "width"], ".1f") | {"coverage": ".0%"},
    folded=True,
)

# %% tags=["remove-input"]
summary = {"Typical": typical, "Least": ratios.min(), "Least in": ratios.idxmin()}
show.table(
    pd.DataFrame(summary).rename_axis("Rival"),
    "Each rival's MSE over the default's: the geometric mean, and the rival's best kind.",
    formats=".1f",
)
show.say(f"""
    The default's 95% intervals hold the truth in **{kinds.coverage.mean():.0%}** of all logs, and
    in {kinds.coverage.min():.0%} in the worst kind. Their `width` is
    {kinds.width.min():.1f} to {kinds.width.max():.1f} times that of an interval that knew the
    size of the errors. A single kind's MSE is itself uncertain by about
    {(2 / kinds.logs.iloc[0]) ** 0.5:.0%}.
""")

# %% [markdown]
# One case has no escape. If the target differs from every source *on its new actions*, no log
# holds the answer.
#
# ## Recap
#
# - Given a good cluster, new actions and deterministic logging barely move COPE's error, as the
#   slides claim.
# - Most of the gain comes from knowing whom to borrow from.
# - A fixed cluster fails when no source is like the target. The default guards against that, and
#   pays for it when all domains are alike.
#
# ## Exercises
#
# **1.** Run `run({"": {"noise": 3}})`. Why does the default lose its lead over DR (ALL)?
#
# :::{dropdown} Solution
# The differences between domains now drown in the noise. Seeing none, the default borrows evenly
# and takes on the bias of pooling, and it still has only the target's rows for the level.
# :::
#
# **2.** Run `run({"": {"domain_effect": 1, "target_rows": 500}})`, which keeps the new
# actions. Who wins?
#
# :::{dropdown} Solution
# The default, but with several times its usual error. The target can't see the new actions, and
# the sources know only the tastes that they share with it. `ope.evaluate_across` adds a note when
# the target differs from every mix of its sources. The cure is to explore in the target.
# :::
