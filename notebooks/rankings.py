# %% [markdown]
# # Rankings
#
# Your carousel retrieves thirty items for each request and shows six of them. A new model has
# scored the same requests. Is it safe to let it do the ranking?
#
# The action is now a whole [slate](../book/glossary.md#slate): an ordered list of items. There are
# so many slates that two rankers seldom show the same one. This chapter goes from the table that a
# ranker logs to a decision, by two roads. One is to take a smaller step, and assumes nothing about
# how people click. The other is to assume something, and needs far less traffic.

# %% tags=["parameters"]
requests = 30_000
seed = 0

# %% [markdown]
# ## The table that a ranker logs
#
# There is a row for each request and each item that was on offer. It holds the item's scores, the
# slot in which it was shown, if it was, and whether it was clicked. Our shop is simulated, so that
# we can check every answer against the truth. Its new score is the old one, plus `gain` times the
# item's true merit and `novelty` times some noise.

# %%
from dataclasses import replace

import numpy as np
import pandas as pd

import ope
from _carousel import VISITORS, Carousel, examination, put_off_by_similar
from ope import show

show.check_parameters()
shop = Carousel(offers=30, slots=6, gain=0.25, novelty=0.75)
rows = shop.table(np.random.default_rng(seed), requests)

# %% tags=["hide-input"]
columns = ["request_id", "item", "old_score", "new_score", "slot", "click"]
first = (
    rows.head(shop.offers).sort("slot", nulls_last=True).head(8)[columns].to_pandas()
)
first["slot"] = ["" if pd.isna(slot) else f"{slot:.0f}" for slot in first.slot]
show.table(
    first.astype({"item": str}),
    "Eight of the first request's thirty rows.",
    formats=".2f",
)

# %% [markdown]
# The old ranker explores. It fills the slots from the top, and each time draws one of the items
# that are left, with a chance in proportion to $e^{s/T}$. Here $s$ is the item's score and $T$ is
# the *temperature*; the lower that is, the less the ranker explores. This is the
# [Plackett–Luce model](../book/glossary.md#plackett-luce), and `ope.Softmax` stands for it. The
# table needs no column of propensities, because they all follow from the scores.

# %%
old = ope.Softmax("old_score", temperature=1)
new = ope.Softmax("new_score", temperature=1)

ranked = {"request": "request_id", "rank": "slot", "action": "item", "reward": "click"}
log = ope.read_log(rows, **ranked, logger=old)

# %% [markdown]
# ## Position bias
#
# It is tempting to look up how often the new ranker's favourite items were clicked. But people look
# at the top of a list more than at the bottom, so an item's clicks depend on where the old ranker
# put it. That is [position bias](../book/glossary.md#position_bias) {cite:p}`craswell2008`. A
# ranker that is scored on raw clicks gets credit for agreeing with the old one.

# %% tags=["hide-input"]
shown = rows.drop_nulls("slot").to_pandas()
shown["score"] = pd.qcut(shown.old_score, 2, labels=["Low score", "High score"])
rates = shown.pivot_table("click", "slot", "score", observed=True)

fig, ax = show.subplots(height=3.2)
for name, colour in {"High score": show.BLUE, "Low score": show.ORANGE}.items():
    ax.plot(100 * rates[name], "o-", color=colour, label=name)
ax.set(xlabel="Slot", ylabel="Click rate (%)", ylim=(0, None))
ax.legend()
show.figure(
    fig,
    "A high slot brings clicks, whatever the item",
    caption="The shown items, split into halves by their old score.",
    alt="Two lines fall from slot 1 to slot 6. The line of high scores lies above the other.",
)
show.table(rates, "The figure's numbers.", formats=".1%", folded=True)

# %% [markdown]
# ## Weighing the whole slate
#
# The safe way is to treat a slate as one action. Write $a_l$ for the item in slot $l$ of $L$. A
# Plackett–Luce ranker $\pi$ with scores $s$ and temperature $T$ shows that slate with probability
#
# $$
# \pi(a_1, \dots, a_L) = \prod_{l=1}^{L}
# \frac{e^{s(a_l)/T}}{\sum_{b \,\notin\, \{a_1, \dots, a_{l-1}\}} e^{s(b)/T}},
# $$
#
# where $b$ runs over the items that are left. The importance weight $W$ is the new ranker's
# probability of the logged slate over the old ranker's. The mean of $W$ times the request's clicks
# is *slate IPS*, or SIPS. It is unbiased however the items affect one another.

# %%
ordered = rows.sort("request_id", "slot", nulls_last=True)  # the shown items come first
old_score, new_score, click = (
    ordered[name].to_numpy().reshape(requests, shop.offers).astype(float)
    for name in ("old_score", "new_score", "click")
)


def slot_by_slot(score):
    """The chance of each slot's item, given the items above it, at temperature 1."""
    left = np.exp(score)[:, ::-1].cumsum(axis=1)[:, ::-1]
    return (np.exp(score) / left)[:, : shop.slots]


W = (slot_by_slot(new_score) / slot_by_slot(old_score)).prod(axis=1)
sips = ope.evaluate(log, new, estimators="sips").iloc[0]
assert np.isclose(sips.value, np.mean(W * click.sum(axis=1)))

# %% [markdown]
# Now ask for a certificate. It subtracts a control variate from each request's clicks before it
# weights them, so its estimate of the lift differs a little from that of SIPS, and is less noisy.
# Where the weights are very uneven, it also suggests a ranker whose scores lie between the old and
# the new. You may try that one next, so it counts two candidates and tests each at half the error
# rate.

# %%
whole_step = ope.certify(log, new)
whole_step

# %% tags=["hide-input"]
baseline, truth = shop.values([0, 1])
show.say(f"""
    The new ranker really gets **{truth / baseline - 1:.0%}** more clicks, and the decision is
    **{whole_step.decision}**. The weight is a product of six ratios, so a few requests carry most
    of it: these {requests:,} requests have an effective sample size of **{sips.ess:,.0f}**.

    The bound is called approximate because its proof needs the worst possible score, which for
    rankings is worked out from the log's own extremes, such as its longest slate. We measure its
    error rate by simulation below.
""")

# %% [markdown]
# ## A smaller step: blending the scores
#
# Rank by $(1 - \alpha)\, s_\text{old} + \alpha\, s_\text{new}$, for a share $\alpha$ of the step.
# The gain shrinks about in proportion to $\alpha$. The noise shrinks much faster. The logarithm
# of $W$ is a sum over the slots, and is roughly normal. If its variance is $\sigma^2$ for the whole
# step, it is about $\alpha^2 \sigma^2$ for the blend, and the effective sample is about
# $e^{-\alpha^2 \sigma^2}$ of the requests.
#
# This is [conservative policy improvement](cpi.ipynb) for rankings. Giving the new ranker half of
# the *traffic* would not help in this way, since that halves the gain and the noise alike.

# %%
shares = [0.1, 0.25, 0.5, 0.75, 1]  # the values of alpha
blends = {
    share: ope.Softmax({"old_score": 1 - share, "new_score": share}, temperature=1)
    for share in shares
}
half_step = ope.certify(log, blends[0.5], tried=2)  # we also tried the whole step
half_step

# %% tags=["hide-input"]
true_lift = pd.Series(shop.values(shares), shares) / baseline - 1
steps = ope.evaluate(log, blends, estimators="snsips").set_axis(shares)
lifts = steps[["value", "ci_low", "ci_high"]] / log.mean_reward - 1

fig, ax = show.subplots(height=3.4)
reach = [100 * (lifts.value - lifts.ci_low), 100 * (lifts.ci_high - lifts.value)]
ax.errorbar(
    shares, 100 * lifts.value, reach, fmt="o", color=show.BLUE, label="Estimate"
)
ax.plot(100 * true_lift, color=show.BLACK, label="Truth")
ax.axhline(0, color=show.GREY, linewidth=1)
ax.set(xlabel="Share of the step", ylabel="Lift in clicks (%)", xticks=shares)
ax.legend(loc="upper left")
show.figure(
    fig,
    "Half the step keeps half the gain, and sheds most of the noise",
    caption="Self-normalised SIPS with its 95% interval, as a lift over the log's mean.",
    alt="The true lift rises in a line. The intervals around it widen sharply past one half.",
)
numbers = lifts.assign(truth=true_lift, ess=steps.ess).rename_axis("share")
percent = dict.fromkeys(["value", "ci_low", "ci_high", "truth"], "+.1%")
show.table(
    numbers,
    "The figure's numbers.",
    formats=percent | {"share": "g", "ess": ",.0f"},
    folded=True,
)

# %% [markdown]
# These intervals are for one look at one candidate. A certificate allows for any number of looks
# and for both candidates, so it can say "wait" where an interval is above zero.
#
# `certify` picks the blend that it suggests from the weights alone, without looking at a click.
# Once the blend is shipped it is the logger, and the rest of the way is a small step too.
#
# ## Click models
#
# The other road is to say what a click depends on. Each slot's click $r_l$ then gets a weight of
# its own, which leaves out whatever can't matter. Such an assumption is called a
# [click model](../book/glossary.md#click_model).
#
# | `click_model` | A click depends on | Estimator |
# |---|---|---|
# | None | the whole slate | SIPS |
# | `"cascade"` | its item and those above | RIPS |
# | `"item_position"` | its item and its slot | IIPS |
# | `"position"` | its item, if its slot is looked at | PBM |
#
# RIPS is reward interaction IPS {cite:p}`mcinerney2020`, and IIPS is independent IPS
# {cite:p}`li2018`. A *marginal* $P_\pi(a, k)$ is the chance that a ranker puts item $a$ in slot
# $k$, whatever the other slots hold. `ope` computes the marginals by numerical integration, since
# counting sampled rankings would put noise in the weight's denominator and bias it.
#
# PBM is the [position-based model](../book/glossary.md#position-based_model)
# {cite:p}`joachims2017`. It says that slot $k$ is looked at with probability $e_k$, its
# *examination*, and that a click then depends on the item alone. An item's *exposure* is its chance
# of being looked at, $E_\pi(a) = \sum_k P_\pi(a, k)\, e_k$ {cite:p}`oosterhuis2020`. The
# examination curve is yours to supply, usually from an experiment that swaps items between slots.
# With $\pi_0$ for the old ranker, each estimate is the mean over requests of $\sum_l w_l\, r_l$,
# where the weight $w_l$ is
#
# $$
# \begin{aligned}
# \text{RIPS:} \quad & \pi(a_1, \dots, a_l) \,/\, \pi_0(a_1, \dots, a_l), \\
# \text{IIPS:} \quad & P_\pi(a_l, l) \,/\, P_{\pi_0}(a_l, l), \\
# \text{PBM:} \quad & E_\pi(a_l) \,/\, E_{\pi_0}(a_l).
# \end{aligned}
# $$

# %%
curve = examination(shop.slots)
assumed = ope.read_log(
    rows, **ranked, logger=old, click_model="position", examination=curve
)
estimators = ["sips", "rips", "iips", "pbm"]
table = ope.evaluate(assumed, new, estimators=estimators).set_index("estimator")

# %% tags=["hide-input"]
show.table(
    table[["value", "ci_low", "ci_high", "ess"]].rename(index=str.upper),
    f"The new ranker's clicks for each request. The truth is {truth:.3f}.",
    formats={"value": ".3f", "ci_low": ".3f", "ci_high": ".3f", "ess": ",.0f"},
)

# %% [markdown]
# Our visitors do click by position, so all four are right, and the stronger assumptions give the
# narrower intervals. A click model can also judge rankers that nothing else can. Most rankers in
# production simply sort by their score. The logger all but never shows the sorted slate, so there
# is no estimate without an assumption. With one, there is:

# %%
ope.certify(assumed, ope.Greedy("new_score"))

# %% [markdown]
# The position-based model also works if the old ranker simply sorted, and you may then omit
# `logger=`. Each click is weighted by the examination of the item's new slot over that of its
# logged slot. An item that was never shown is credited with no clicks. So such a log can judge a
# new order of the shown items, but it can't show the benefit of bringing in others.
#
# ## Where it breaks
#
# **The click model can be wrong.** Here are three other kinds of visitor. The first reads from the
# top and leaves after one click. The second compares all the items and takes at most one. The third
# is put off when several items share a genre. They visit a smaller shop, `crowded`, which shows
# five of twenty items. Its new ranker has a smaller gain, and tends to fill the slate with one
# genre. We replace each click by its probability, so that the estimators' bias shows with little
# noise.

# %% tags=["hide-input"]
crowded = Carousel(offers=20, slots=5, gain=0.1, novelty=0.1, bias=1.5)
lifts = {}
for name, visitor in VISITORS.items():
    world = replace(crowded, visitor=visitor)
    expected = world.table(np.random.default_rng(seed), 40_000, noise=False)
    exact = ope.read_log(
        expected, **ranked, logger=old, click_model="position", examination=curve[:5]
    )
    found = ope.evaluate(
        exact, new, estimators=["snsips", *estimators[1:]], interval=None
    )
    before, after = world.values([0, 1])
    lift = found.set_index("estimator").value / exact.mean_reward - 1
    lifts[name.replace("_", " ")] = {"truth": after / before - 1, **lift}
show.table(
    pd.DataFrame(lifts).T.rename_axis("visitor").rename(columns={"pbm": "PBM"}),
    "The new ranker's lift, by each estimator. SNSIPS is self-normalised SIPS.",
    formats="+.1%",
)
printed = 100 * pd.DataFrame(lifts).round(3)
gaps = (printed - printed.loc["truth"]).abs().max().tolist()
show.say(f"""
    In the first row every model is right, so errors of up to {gaps[0]:.1f} points can be mere
    noise from the random slates. The next two visitors break some of the models, but that does
    little harm: their largest error, noise included, is {max(gaps[1:3]):.1f}.
""")

# %% [markdown]
# In the last row all three click models give the wrong sign. They credit each item with the
# clicks that it got among the logger's varied slates, but this ranker shows similar items together.
# More data would only make them surer. So whenever you state a click model, `certify` also weighs
# the whole slates, and it doesn't ship if the two estimates disagree.

# %%
fussy = replace(crowded, visitor=put_off_by_similar)
fussy_rows = fussy.table(np.random.default_rng(seed), 60_000)
ope.certify(
    ope.read_log(fussy_rows, **ranked, logger=old, click_model="item_position"), new
)

# %% [markdown]
# That check is only as sharp as the whole-slate estimate. On a small log, or for a ranker that
# sorts, it sees nothing, and the certificate rests on your word.
#
# **The logger can be misdescribed.** Every weight comes from the scores and the temperature that
# you state. `ope` simulates a slate for each request from that description, and tests whether the
# real slates differ from the simulated ones on average. That catches a wrong temperature. It also
# catches a business rule that moves particular items, or those with high or low scores.

# %%
ope.certify(
    ope.read_log(rows, **ranked, logger=ope.Softmax("old_score", temperature=1.1)), new
)

# %% [markdown]
# ## How often is it right?

# %% tags=["remove-input"]
nulls = pd.read_csv("../benchmarks/results/rankings_nulls.csv")
power = pd.read_csv("../benchmarks/results/rankings_power.csv")
speed = pd.read_csv("../benchmarks/results/rankings_speed.csv").set_index(
    ["job", "program"]
)
seconds = speed.seconds.unstack()
show.say(f"""
    `benchmarks/rankings.py` gives each of the four visitors a new ranker that is no better than the
    old one, on logs with repeat users and with no click model. It shipped in
    **{nulls.ships.sum()}** of the {nulls.runs.sum():,} runs, where the error rate would allow 5%.
    The table shows other cases. Its slate is the number of slots out of the items on offer, and
    its share is the new score's share of the blend. In the last row we state a false click model,
    so the guarantee doesn't apply, and only the comparison with whole slates stands in the way.
""")
cases = power.assign(
    visitor=power.visitor.str.replace("_", " "),
    slate=power.slots.astype(str) + " of " + power.offers.astype(str),
    ships=power.ships.astype(str) + " of " + power.runs.astype(str),
)
show.table(
    cases[
        ["visitor", "slate", "click_model", "share", "requests", "true_lift", "ships"]
    ],
    "How often the ranker shipped.",
    formats={"true_lift": "+.1%", "share": "g"},
)
show.say(f"""
    Reading and certifying a file of 100,000 requests with 100 offers each took
    {seconds.ope["whole slate"]:.1f} s on two cores with no click model, and
    {seconds.ope["marginals"]:.0f} s with one that needs marginals,
    in at most {speed.peak_mb[:, "ope"].max():,} MB. A script in pandas and NumPy, with
    fewer checks and a normal bound, took {seconds.pandas["whole slate"]:.1f} s and
    {seconds.pandas["marginals"]:.0f} s for the same two jobs, in up to
    {speed.peak_mb[:, "pandas"].max():,} MB.
""")

# %% [markdown]
# ## Logs with a row for each slot
#
# If your log has only the items that were shown, it needs a propensity in each row: the chance of
# that item, given the items above it. Give the column that identifies each slate, such as the
# request id, as `episode=`. That says that its rows belong together, and the same estimators then
# apply. Without it, `ope` refuses rows that share a request and differ in position, because
# judging them one by one would assume the item-and-position model without saying so. An episode is
# any group of rows that affect one another, such as the bids under one budget, and is weighed in
# the same way: see [Bidding](bidding.ipynb).
#
# Two more estimators suit such logs. `cascade_dr` is the doubly robust form of RIPS
# {cite:p}`jiang2016`, which uses a reward model to take out noise. `pseudo_inverse` is for one
# reward that belongs to the whole page, when the logger fills each slot independently. It assumes
# that each slot adds its own amount to the reward. That is false if, for example, a visitor buys an
# outfit only when every item in it suits them.
#
# ## The default estimator
#
# If you name no estimators, `evaluate` leads with its default, `auto`. For slot $l$, divide the new
# ranker's chance of the logged item, given the items above it, by the old ranker's. Write that
# ratio as $1 + u_l$, so that $u_l$ is 0 where the rankers agree, and multiply out the weight:
#
# $$
# W = 1 + \sum_l u_l + \sum_{k < l} u_k u_l + \dots
# $$
#
# This splits SIPS into the logger's own reward, the effect of each slot alone, that of each pair,
# and so on. The later terms tend to be smaller and are far noisier, so `auto` shrinks each group
# towards 0 by how noisy it is. That gives a better estimate, but a biased one, and no certificate
# rests on it.

# %% tags=["remove-input"]
kinds = pd.read_csv("../benchmarks/results/auto_steps.csv")
fixed = kinds[["sips", "snsips", "rips", "cascade_dr", "iips", "pseudo_inverse"]]
kinds["ratio"] = kinds.auto / fixed.min(axis=1)
plain = kinds[~kinds.model & ~kinds.marginals]
carousels = pd.read_csv("../benchmarks/results/rankings_intervals.csv")
covers = pd.concat([plain.safe_covers, carousels.covers])
widths = plain.safe_width / plain.normal_width
on_slates = pd.concat([widths[plain.slates], carousels.width_over_normal])
show.say(f"""
    `benchmarks/auto.py --steps` simulates {kinds.kind.nunique()} kinds of slate and episode. There,
    `auto`'s mean squared error is typically **{np.exp(np.log(kinds.ratio).mean()):.2f}** times that
    of the best other estimator, picked in hindsight, and at worst **{kinds.ratio.max():.2f}**
    times.

    Its 95% interval is cautious, to allow for the bias; we tuned it on other logs of these kinds.
    Over them and the four visitors above, it held the truth in {covers.mean():.0%} of logs, and in
    {covers.min():.0%} for the worst kind. It was at most {on_slates.max():.1f} times as wide as a
    normal interval on slates, but up to {widths.max():.0f} times on long episodes, whose weights
    are products of many ratios.
""")

# %% [markdown]
# ## Recap
#
# - Log every item on offer with its score and slot, and draw the slate at random from the scores.
#   [`Policy.draw`](../book/serving.md#serve-a-ranking) does both.
# - Weighing whole slates assumes nothing about clicks, but a large step then takes much more
#   traffic than a small one. Blending the old and new scores makes the step small.
# - A click model certifies large steps and sorted rankers on little traffic. It can be wrong, even
#   about the sign, when items compete.
#
# ## Exercises
#
# **1.** Suppose that only clicks on the top slot count. Which estimators agree?
#
# :::{dropdown} Solution
# RIPS and IIPS are then identical. Nothing stands above the top slot, so the chance of its item is
# also its marginal. SIPS has the same mean for a visitor who reads from the top, but its weight has
# five more factors, which add only noise.
# :::
#
# **2.** Read the log with `click_model="position"` and a flat curve, `examination=[1] * 6`. What
# does the estimate now assume, and which changes of ranking is it blind to?
#
# :::{dropdown} Solution
# It assumes that there is no position bias. An item's exposure is then just its chance of being
# shown at all. The estimate sees which items enter the slate, but gives no credit for moving a good
# item to the top.
# :::
