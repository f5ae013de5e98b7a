# %% [markdown]
# # When does borrowing pay?
#
# Before you trust another country's log, you want to know when it helps and when it hurts.
# {cite:authors}`natsubori_cope` report that [COPE](cope_estimator.ipynb) has the lowest error,
# and that new actions leave it unharmed. We test that claim on worlds of our own, so these are
# not the authors' figures. Then we look for worlds in which COPE loses.

# %% tags=["parameters"]
first_world = 100
worlds = 10
seeds = 4  # logs drawn in each world; at least 2
target_rows = 100
source_rows = 300

# %% [markdown]
# Each world has [twelve domains in three clusters](cope_problem.ipynb), with tastes, visitors and
# loggers drawn afresh. Unless we vary it, 40% of the actions are new to the target. The
# estimators all use the same kind of [cross-fitted](../book/glossary.md#cross-fitting) ridge
# model:
#
# | Name | Rows | Told the true cluster? |
# |---|---|---|
# | DR (T) | The target's | no |
# | DR (ALL) | Everyone's, pooled | no |
# | DR (cluster) | The true cluster's, pooled | yes |
# | COPE (true cluster) | The true cluster's | yes |
# | COPE (mean reward) | The four domains nearest in mean reward | only its size |
# | COPE (default) | Those that `evaluate_across` chooses | no |
#
# Within a world, the mean squared error (MSE) splits into squared bias and variance. We average
# each over the worlds. The curves below come from a short run, so read their shape and not their
# wiggles. A longer run closes the chapter.

# %%
import pandas as pd

import _cope
from ope import show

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
by_new = run({f"{new:.0%}": {"new": new} for new in (0, 0.2, 0.4, 0.6, 0.8)})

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
# for bias as its actions vanish. Pooling is steady and steadily wrong. COPE hardly notices, because
# most of its rows come from sources, and they have lost nothing.

# %%
show.say(f"""
    Now look at DR (cluster), which simply pools the right domains.
    Averaged over these settings, its MSE is {mse["DR (cluster)"].mean():.3f}, against
    {mse["COPE (true cluster)"].mean():.3f} for COPE on the same rows and
    {mse["COPE (mean reward)"].mean():.3f} for COPE on the domains that mean reward picks.
    **Which rows you borrow counts for more than how you weight them.**
""")

# %% [markdown]
# ## Deterministic logging
#
# Now no action is new, but a share of the target's visitors always get the logger's favourite.

# %%
by_fixed = run({f"{s:.0%}": {"new": 0, "deterministic": s} for s in (0, 0.5, 1)})

# %% tags=["hide-input"]
last = by_fixed["MSE"].iloc[-1]
show.figure(
    _cope.panels(by_fixed, "Share of the target's visitors with no exploration"),
    f"With no exploration, DR (T) has {last['DR (T)'] / last['COPE (default)']:.0f} times "
    "the error of COPE's default",
    caption="Error as the target's logger turns deterministic.",
    alt="Three panels: MSE, squared bias and variance, with a line for each of six estimators.",
)
_cope.tabulate(by_fixed)

# %% [markdown]
# A deterministic logger makes DR (T) look *steadier*: with no large weights left, its variance
# falls. The error has moved into bias, which no spread of the rows reveals.
#
# ## The target's size
#
# Does the need to borrow pass as the target's log grows?

# %%
by_size = run({f"{n:,}": {"target_rows": n} for n in (30, 300, 3000)})

# %% tags=["hide-input"]
last = by_size.iloc[-1]
show.figure(
    _cope.panels(by_size, "Rows in the target"),
    f"With 3,000 rows, {last['Squared bias', 'DR (T)'] / last['MSE', 'DR (T)']:.0%} of "
    "the error of DR (T) is bias",
    caption="Error as the target's log grows, with 40% new actions.",
    alt="Three panels: MSE, squared bias and variance, with a line for each of six estimators.",
)
_cope.tabulate(by_size)

# %% [markdown]
# The need stays while actions are new. More rows cure the variance and leave the hole. They do
# help COPE, which then knows more of the target's visitors and of who resembles it.
#
# ## The cluster's size
#
# Take the sources in the default's order, but fix their number with `size=`. One member is DR on
# the target, and twelve is everybody.

# %% tags=["hide-input"]
counts = [1, 2, 3, 4, 6, 8, 12]
by_count = run({"": {}}, [f"COPE {count}" for count in counts]).iloc[0]
by_count = by_count.unstack(level=0, sort=False).set_axis(counts).rename_axis("Members")

fig, ax = show.subplots()
styles = {
    "MSE": (show.BLACK, "o-"),
    "Squared bias": (show.RED, "s--"),
    "Variance": (show.BLUE, "^:"),
}
for part, (color, style) in styles.items():
    ax.plot(counts, by_count[part], style, color=color, label=part)
ax.set_yscale("symlog", linthresh=0.01, linscale=0.3)
ax.set(xlabel="Domains in the cluster", ylabel="Error", xticks=counts, ylim=(0, None))
ax.yaxis.set_major_formatter("{x:g}")
fig.legend(loc="outside lower center", ncols=3)
show.figure(
    fig,
    f"The error is lowest with {by_count['MSE'].idxmin()} domains; the true cluster has 4",
    caption="COPE's error as sources are added from the nearest outwards.",
    alt="Variance is lowest with many domains, while squared bias falls and then rises.",
)
show.table(by_count, "The figure's numbers.", formats=".3f", folded=True)

# %% [markdown]
# ## Where COPE loses
#
# Three kinds of world are built to be hard for it.
#
# - **One reward function.** All domains have the same tastes, and no action is new. Keeping to a
#   cluster throws good rows away.
# - **Large domain effects.** A domain differs from its own cluster more than the clusters differ
#   from each other. The target has 500 rows and no new actions, so it needs nobody.
# - **Far-apart contexts.** The domains' visitors overlap little, so few borrowed rows count. The
#   [cap on density ratios](cope_estimator.ipynb) is there for this case.

# %%
hard = run(_cope.HARD, [*WANTED, "COPE (own-domain)"])
_cope.tabulate(hard, folded=False)

# %% tags=["remove-input"]
mse = hard["MSE"]
plain = mse[["DR (T)", "DR (ALL)"]]
behind = mse.div(plain.min(axis=1), axis=0)
show.say(
    "\n".join(
        f"- {name}: the better plain choice is {plain.loc[name].idxmin()}. COPE on the true "
        f"cluster has **{row['COPE (true cluster)']:.1f}** times its error, and the default has "
        f"**{row['COPE (default)']:.1f}** times."
        for name, row in behind.iterrows()
    )
)

# %% [markdown]
# These ratios are noisy, and the longer run below has steadier figures for the same three
# settings. A fixed cluster is a bet, even when it is the "true" one. The default can walk away
# from the bet: it takes everyone when it sees no differences, and nobody when the differences
# outweigh what the target lacks. One case has no escape. If the target differs from every source
# *and* has new actions, no log holds the answer.
#
# ## The longer run
#
# `benchmarks/cope.py` repeats the main settings on worlds that played no part in choosing the
# defaults. Its stored results don't change with this chapter's parameters.

# %% tags=["hide-input"]
study = pd.read_csv("../benchmarks/results/cope_accuracy.csv", index_col=[0, 1])
mse = study["MSE"].unstack(sort=False)[WANTED]
noise = (study["MSE error"] / study["MSE"]).median()
show.table(
    mse.rename_axis("Setting"),
    f"MSE over {study.worlds.iloc[0]} worlds of {study.logs.iloc[0]} logs each, with 100 target "
    f"rows and 300 in each source. A typical entry has a standard error of {noise:.0%}.",
    formats=".3f",
)

# %% tags=["remove-input"]
gains = mse.loc["40% new actions"]
gains = {name: gains / gains[f"COPE ({name})"] for name in ("true cluster", "default")}
show.say(f"""
    With 40% new actions, DR (T) has {gains["true cluster"]["DR (T)"]:.0f} times the error of COPE
    on the true cluster, and DR (ALL) {gains["true cluster"]["DR (ALL)"]:.1f} times. When COPE must
    find the cluster itself, those factors are {gains["default"]["DR (T)"]:.0f} and
    {gains["default"]["DR (ALL)"]:.1f}.
""")

# %% [markdown]
# These worlds suit the method: their clusters are real, and their rewards are linear, as the
# default model assumes. [Real contexts](cope_real.ipynb) are harder.
#
# ## Recap
#
# - Given a good cluster, the slides' claim holds here: new actions and deterministic logging barely
#   move COPE's error.
# - Most of the gain comes from finding that cluster.
# - A fixed cluster loses when all domains are alike or all are different, so let the data choose.
#
# ## Exercises
#
# **1.** Run `run({"": {"noise": 3}})`. Why is the default now no better than DR (ALL)?
#
# :::{dropdown} Solution
# The differences between domains now drown in the noise. Seeing none, the default borrows from
# nearly everyone and takes on the bias of pooling. With this much noise the true cluster does no
# better, since it has fewer rows.
# :::
#
# **2.** Run `run({"": {"domain_effect": 1, "target_rows": 500}})`, which keeps the new
# actions. Who wins?
#
# :::{dropdown} Solution
# Nobody does well. The target can't see the new actions, and the sources are wrong about them.
# `result.notes` names any member that differs. The cure is to explore in the
# target.
# :::
