# %% [markdown]
# # From slots to rankings
#
# Your page shows three items, a **slate**, and your log has a row for each slot. So far this book
# has treated each row as a decision of its own. Can you trust that when the three were shown
# together?
#
# Not always. This chapter builds a shop in which the slot-level view picks the wrong ranker,
# however much data it gets. Then it weighs the same log in three ways, and shows what each one
# assumes.

# %% tags=["parameters"]
slates = 5000
repeats = 40  # logs drawn to measure each estimator's noise
seed = 0

# %% [markdown]
# ## A shop where shoes compete
#
# There are six items, and the three most appealing are all shoes. A visitor reads from the top.
# Once they have seen one pair of shoes, another gets a fifth of its usual clicks.

# %%
from itertools import permutations, product

import numpy as np
import pandas as pd

import ope
from ope import show
from ope.core.scores import pseudo_inverse

show.check_parameters()
items = np.array(["boots", "loafers", "sandals", "bag", "hat", "scarf"])
appeal = np.array([0.5, 0.48, 0.46, 0.25, 0.22, 0.1])
every_slate = np.array(list(permutations(range(6), 3)))
shoes = every_slate < 3
shoes_above = shoes.cumsum(axis=1) - shoes > 0
rates = appeal[every_slate] * np.where(shoes & shoes_above, 0.2, 1)  # slates x slots

# %% [markdown]
# The logger shows a random slate. Each candidate fills the slots from the top, drawing from the
# items that are left in proportion to a score (the Plackett–Luce model). One favours the best
# items, and the other a varied page. With only 120 slates, we can add up their values exactly.

# %%
scores = {
    "best items": np.array([9, 9, 9, 1, 1, 1]),
    "varied": np.array([9, 1, 1, 9, 9, 1]),
}


# %%
def slot_by_slot(score):
    """The chance of each slate's item in each slot, given the items above it."""
    used = score[every_slate]
    return used / (score.sum() - used.cumsum(axis=1) + used)


def true_value(score, rates):
    return slot_by_slot(score).prod(axis=1) @ rates.sum(axis=1)


truth = pd.Series({name: true_value(score, rates) for name, score in scores.items()})

# %%
show.say(f"""
    The best items earn **{truth["best items"]:.3f}** clicks per slate, and the varied page
    **{truth["varied"]:.3f}**.
""")

# %% [markdown]
# ## The log
#
# Each row names its slate and its position. Its propensity is the logger's chance of that item
# *given the items above it*: 1/6, then 1/5, then 1/4. The slot-level view needs something else,
# the *marginal* chance of the item in that slot, whatever stood above. For the logger that is 1/6.


# %%
def marginal(score):
    """The chance of each slate's item in each slot, whatever the other slots hold."""
    chance = slot_by_slot(score).prod(axis=1)
    return np.column_stack([np.bincount(slot, chance)[slot] for slot in every_slate.T])


# %% tags=["hide-input"]
def rows_for(shown, clicks):
    columns = {
        "slate": np.arange(len(shown)).repeat(3),
        "position": np.tile([1, 2, 3], len(shown)),
        "action": items[every_slate[shown]],
        "reward": clicks,
        "propensity": slot_by_slot(np.ones(6))[shown],
        "logger": marginal(np.ones(6))[shown],
        **{name: marginal(score)[shown] for name, score in scores.items()},
    }
    return pd.DataFrame({name: np.ravel(column) for name, column in columns.items()})


def visit(rng):
    shown = rng.integers(len(every_slate), size=slates)
    return shown, (rng.random((slates, 3)) < rates[shown]).astype(int)


rng = np.random.default_rng(seed)
shown, clicks = visit(rng)
rows = rows_for(shown, clicks)
show.table(
    rows.head(6),
    "Two slates. The last three columns are marginal chances.",
    formats=".3f",
)

# %% [markdown]
# ## Three ways to weigh a click
#
# Each estimator multiplies the reward $r_l$ of slot $l$ by a weight, adds up the $L$ slots and
# averages over slates. Write $w_l$ for the ratio of the candidate's chance to the logger's in
# slot $l$, given the slots above, and $W_l = w_1 \cdots w_l$ for the ratio of the top $l$ slots
# together.
#
# | Estimator | Weight of $r_l$ | Right if a slot's reward depends on |
# |---|---|---|
# | SIPS, whole-slate IPS | $W_L$, the whole slate's ratio | anything in the slate |
# | RIPS, reward-interaction IPS | $W_l$ | that slot and those above it |
# | IIPS, independent IPS | the ratio of the marginals | that slot alone |
#
# The last is the slot-level view. The more an estimator assumes, the tamer its weights.

# %%
score, flat = scores["best items"], np.ones(6)
W = (slot_by_slot(score) / slot_by_slot(flat))[shown].cumprod(axis=1)
weights = {
    "sips": W[:, -1:],
    "rips": W,
    "iips": (marginal(score) / marginal(flat))[shown],
}
by_hand = [(weight * clicks).sum(axis=1).mean() for weight in weights.values()]

# %% [markdown]
# In `ope`, name the slate's column as `episode`. No slate in this log repeats an item, so a policy
# is taken to choose among the items that are left. A column of each logged item's chance, given
# the items above, would serve as well. Only IIPS needs the columns of marginals.

# %%
rankers = {
    name: ope.Fixed(dict(zip(items, s / s.sum(), strict=True)))
    for name, s in scores.items()
}


def evaluate(rows, estimators, **options):
    log = ope.read_log(rows, episode="slate", position="position")
    options |= {"marginals": {k: k for k in rankers}, "logger_marginals": "logger"}
    return ope.evaluate(log, rankers, estimators=estimators, **options)


table = evaluate(rows, list(weights))
assert np.allclose(table.value[:3], by_hand)

# %% tags=["hide-input"]
table["truth"] = table.policy.map(truth)
columns = ["policy", "estimator", "truth", "value", "ci_low", "ci_high", "ess"]
show.table(
    table[columns].round({"ess": 0}).astype({"ess": int}),
    "Clicks per slate.",
    formats=".3f",
)
show.table(
    table[["estimator", "covers"]].drop_duplicates(),
    "The result's covers column: what each interval is for.",
)

# %% tags=["remove-input"]
slot_view = table.set_index(["estimator", "policy"]).loc["iips"]
show.say(f"""
    IIPS has the largest effective sample size, and it gives the best items
    {slot_view.value["best items"]:.3f} where the truth is {truth["best items"]:.3f}. It credits
    shoes in slot 3 with the clicks that they got under the logger, which often put no shoes
    above them. This candidate nearly always does. So the condition under `covers` fails, and
    IIPS's interval promises nothing here.
""")

# %% [markdown]
# ## Adding a model
#
# Cascade DR is the doubly robust form of RIPS, as in reinforcement learning {cite:p}`jiang2016`.
# It takes a guess $\hat q_l(a)$ at the clicks from slot $l$ *to the end of the slate*, and scores
# each slot as
#
# $$
# W_l \bigl(r_l - \hat q_l(a_l)\bigr) + W_{l-1} \sum_a \pi(a \mid \text{above}) \, \hat
# q_l(a),
# $$
#
# with $W_0 = 1$. The guess cancels on average, so a poor one costs only noise. Ours is a table of
# averages from an earlier log. (If you give no predictions, `ope`
# [cross-fits](../book/glossary.md#cross-fitting) a model of the slot's own reward.) The figure also
# shows `auto`, which the next section explains.

# %%
past_shown, past_clicks = visit(rng)
past = rows_for(past_shown, past_clicks[:, ::-1].cumsum(axis=1)[:, ::-1])
to_go = past.pivot_table("reward", "position", "action")
guesses = to_go.loc[rows.position].reset_index(drop=True)

# %% tags=["hide-input"]
names = ["auto", "sips", "rips", "cascade_dr", "iips"]
logs = (rows_for(*visit(rng)) for _ in range(repeats))
runs = [evaluate(rows, names, reward_model=guesses, interval=None) for rows in logs]
values = np.array([run.value for run in runs]).reshape(repeats, 2, len(names))
lifts = pd.DataFrame(values[:, 1] - values[:, 0], columns=names)
true_lift = truth["varied"] - truth["best items"]

fig, ax = show.subplots(height=3.2)
for place, name in enumerate(names):
    heights = place + np.linspace(-0.2, 0.2, repeats)
    ax.scatter(
        lifts[name], heights, s=14, color=show.RED if name == "iips" else show.BLUE
    )
ax.axvline(true_lift, color=show.BLACK, label="Truth")
ax.axvline(0, color=show.GREY, linewidth=1)
ax.set_yticks(range(len(names)), list(map(show.name, names)))
ax.set(xlabel="Varied page minus best items (clicks per slate)", ylim=(4.6, -0.6))
ax.legend(loc="upper left")
show.figure(
    fig,
    "The slot-level view is steady, and picks the wrong ranker",
    caption=f"Each dot is the estimated lift in one of {repeats} logs of {slates:,} slates.",
    alt="Four estimators scatter around the true, positive lift. IIPS lies below zero.",
)
summary = {
    "mean": lifts.mean(),
    "standard deviation": lifts.std(),
    "right sign": (lifts > 0).mean(),
}
show.table(
    pd.DataFrame(summary),
    f"The same estimates. The true lift is {true_lift:.3f}.",
    formats={"mean": ".3f", "standard deviation": ".3f", "right sign": ".0%"},
)

# %% [markdown]
# ## The default
#
# You seldom know which assumption holds, and `auto` doesn't ask. Write each slot's ratio as
# $w_l = 1 + u_l$, and multiply out the whole slate's weight:
#
# $$
# W_L = 1 + \sum_l u_l + \sum_{k < l} u_k u_l + \dots
# $$
#
# This splits SIPS into the logger's own reward, the effect of each slot alone, that of each pair,
# and so on. Terms with more slots tend to be smaller, and are far noisier. `auto` estimates them in
# groups (a slot's own item, the slots above it, those below), and shrinks the groups towards 0 by
# how noisy they are. A small log keeps only the large effects, and an endless one keeps them all.
# The sums of $u$ should average 0, so it also corrects for a log that drew too many of the
# candidate's slates, or too few. Given marginals, it leans on IIPS, as far as the slots seem not to
# interact.

# %% tags=["hide-input"]
kinds = pd.read_csv("../benchmarks/results/auto_steps.csv")
fixed = kinds[["sips", "snsips", "rips", "cascade_dr", "iips", "pseudo_inverse"]]
kinds["best"], kinds["ratio"] = fixed.idxmin(axis=1), kinds.auto / fixed.min(axis=1)
typical = np.exp(np.log(kinds.ratio).groupby(kinds.slates).mean())
worst = kinds.loc[kinds.ratio.idxmax()]
assert (worst.kind, worst.best) == ("buys a whole outfit", "snsips")
show.say(f"""
    `benchmarks/auto.py --steps` draws {kinds.logs.min()} logs from each of
    {kinds.kind.nunique()} kinds of slate and episode, written after `auto`'s priors were fixed.
    Its rival in each is the best other estimator that has the same inputs, picked in hindsight.
    `auto`'s mean squared error is typically **{typical[True]:.2f}** times the rival's on slates,
    and **{typical[False]:.2f}** times on episodes (geometric means). At worst it is
    **{worst.ratio:.2f}** times. There a visitor buys only if every item is right, so no term of the
    weight is small, and `snsips`, the self-normalised SIPS, does better.
""")
given = np.array(["column", "column, marginals", "table", "table, marginals"])
kinds["given"] = given[2 * kinds.model + kinds.marginals]
show.table(
    kinds.pivot_table("ratio", "kind", "given", sort=False),
    "Auto's mean squared error as a multiple of its rival's, by how the candidate is given.",
    formats=".2f",
    folded=True,
)
safe, normal = (kinds[f"{name}_width"] for name in ("safe", "normal"))
show.say(f"""
    `auto`'s interval is that of the whole slate's weight, which assumes nothing. Its lowest
    coverage in any kind was {kinds.safe_covers.min():.0%}, but it is wide: typically
    {(safe / normal).median():.0f} times the width of `interval="normal"`. That one leaves out the
    bias, and covered {kinds.normal_covers.mean():.0%} on average and only
    {kinds.normal_covers.min():.0%} at worst.
""")

# %% [markdown]
# ## Where it breaks
#
# **Visitors who look down as well as up.** RIPS and cascade DR suppose that a lower slot can't take
# clicks from a higher one. On a grid, it can. To see an estimator's bias with no noise, give it a
# log that holds every slate once, with expected clicks as rewards.

# %% tags=["hide-input"]
rivalled = shoes & (shoes.sum(axis=1, keepdims=True) > 1)
visitors = {
    "judges each item alone": appeal[every_slate],
    "reads from the top": rates,
    "compares the whole page": appeal[every_slate] * np.where(rivalled, 0.2, 1),
}
bias = {}
for visitor, expected in visitors.items():
    exact = evaluate(rows_for(np.arange(120), expected), list(weights), interval=None)
    exact = exact[exact.policy == "best items"].set_index("estimator").value
    bias[visitor] = exact - true_value(scores["best items"], expected)
show.table(
    pd.DataFrame(bias).T.rename_axis("visitor"),
    "Bias, in clicks per slate.",
    formats=".3f",
)

# %% [markdown]
# **Long slates.** The whole slate's weight is a product, so each slot multiplies its noise. For a
# candidate that always shows one slate of $L$ items out of $K$, a uniform logger matches it once in
# $K! / (K - L)!$ slates: once in 120 here, and about once in half a million with the Open Bandit
# Dataset's 80 items. That is why the slot-level view is so widely used. When you use it, say so,
# and check it against RIPS on a candidate that is close to the logger.
#
# **One reward for the whole page.** A purchase belongs to no slot, so IIPS has nothing to weigh.
# Suppose that the logger fills each slot independently (a headline, a picture, a button), and that
# the slots' effects add up. Then the *pseudo-inverse* estimator gives the page's reward the weight
# $w_1 + \dots + w_L - L + 1$, a sum in place of a product. Here each $w_l$ is a ratio of marginals.
# Put the reward in any one row of the page.

# %% tags=["remove-input"]
show.source(pseudo_inverse)

# %% [markdown]
# Here is a log, `layout`, with every page of three slots and four designs.

# %% tags=["hide-input"]
pages = np.array(list(product(range(4), repeat=3)))  # three slots, four designs
effects = np.array([0.01, 0.02, 0.03, 0.06])
layout = pd.DataFrame(
    {
        "page": np.arange(len(pages)).repeat(3),
        "action": pages.ravel(),
        "reward": np.outer(effects[pages].sum(axis=1), [0, 0, 1]).ravel(),
        "propensity": 0.25,
        "new": np.array([0.1, 0.1, 0.1, 0.7])[pages.ravel()],
    }
)

# %%
exact = ope.evaluate(
    ope.read_log(layout, episode="page"),
    "new",
    estimators=["sips", "pseudo_inverse", "iips"],
    marginals="new",
    logger_marginals="propensity",
)

# %% tags=["hide-input"]
exact["truth"] = 3 * effects @ [0.1, 0.1, 0.1, 0.7]
show.table(
    exact[["estimator", "value", "truth"]], "Each estimator's mean, over every page."
)

# %% [markdown]
# ## Recap
#
# - A slate's slots affect each other, and a slot-level estimate is blind to that. More data makes
#   it more confident, not more right.
# - SIPS assumes nothing, RIPS and cascade DR that visitors read from the top, IIPS that slots don't
#   interact. Each assumption buys a larger effective sample. `auto` lets the log decide,
#   but underrates what the slots do only together.
# - Log a slate id, the position, and each item's probability given those above. Given `episode=`,
#   `ope` reports totals for a slate and refuses the estimators that would treat its rows as
#   separate.
#
# The steps of an episode are weighed just like the slots of a slate: see [Bidding](bidding.ipynb).
#
# ## Exercises
#
# **1.** IIPS overrates the best items. Why does it underrate the varied page?
#
# :::{dropdown} Solution
# The logger often puts shoes above shoes, so the clicks that it records for shoes in slots
# 2 and 3 are depressed. The varied page seldom shows two pairs, and its shoes do better than that.
# :::
#
# **2.** Suppose that only clicks on the top slot count. Which of the three estimators agree?
#
# :::{dropdown} Solution
# RIPS and IIPS are then identical, since nothing stands above the top slot and $W_1$ is the ratio
# of the marginals. SIPS has the same mean for a visitor who reads from the top, but its weight
# includes two factors that add only noise.
# :::
