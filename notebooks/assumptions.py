# %% [markdown]
# # Can you trust the certificate?
#
# The [last chapter](certify.ipynb) showed why the bet is fair. Yet experienced teams have all seen
# a test that was "significant" and a launch that failed. The arithmetic is seldom to blame. Usually
# the log broke an assumption, so that the test answered another question than the one that was
# asked.
#
# `certify` treats its assumptions in three ways. It **checks** those that the log can show, it
# **asks** about those that only you can know, and it **names** the rest. This chapter shows each in
# turn, and then measures how often the certificate is wrong and how many rows it costs.

# %% tags=["parameters"]
users = 20_000
seed = 1

# %%
import numpy as np
import pandas as pd

import ope
from ope import show

show.check_parameters()
rng = np.random.default_rng(seed)


def judge(treated, click, **columns):
    """The certificate for an even A/B test."""
    rows = {"action": np.where(treated, "new", "old"), "reward": click, **columns}
    return ope.certify(ope.read_log(rows, propensity=0.5), "new", baseline="old")


# %% [markdown]
# ## Per row or per user?
#
# In most A/B tests a coin is tossed once for each user, who then keeps that arm. `certify` sees
# this in the log. A user's later rows are not fresh draws, so it bets on one score for each user:
# how far that user moves the difference between the arms' means.
#
# There are then two means that you could care about: clicks per row, and clicks per user. They
# disagree if the treatment changes how often people come back. In this test it raises the click
# rate by 10%, but drives away a sixth of the visits.

# %%
arm = rng.random(users) < 0.5
user = np.arange(users).repeat(1 + rng.poisson(np.where(arm, 4, 5)))
click = rng.random(len(user)) < np.where(arm[user], 0.22, 0.20)
judge(arm[user], click, user=user)

# %% [markdown]
# Clicks per row have clearly risen, but clicks per user have fallen, so `certify` waits
# until you choose a mean with `per`. The bound is called approximate because the floor of users'
# scores is assumed.
#
# ## What the log can show
#
# ### Users who went missing
#
# Suppose that the new arm crashes on slow phones before anything is logged, and that the owners of
# those phones never click. The new arm then looks better although it changes nothing.
#
# The evidence is in the counts. With $w_i$ for the candidate's weight and $v_i$ for the baseline's,
# both average 1 in a sound log, so
#
# $$
# \mathbb E\,(w_i - v_i) = 0 .
# $$
#
# In an even test, $w_i - v_i$ is $+2$ in the new arm and $-2$ in the old, so this says that the
# arms are equally large. A clear departure is called a **sample ratio mismatch**
# {cite:p}`fabijan2019`.

# %%
arm, slow = rng.random(users) < 0.5, rng.random(users) < 0.1
click = ~slow & (rng.random(users) < 0.5)
logged = ~(arm & slow)
judge(arm[logged], click[logged])

# %% [markdown]
# The new arm lost a tenth of its rows, so the candidate's weights average 0.95 and the baseline's
# 1.05. The message reports the baseline's. A mismatch that is this clear makes the log unusable.
#
# ### A gain that wears off
#
# People try a new feature because it is new, and then lose interest. This is a **novelty effect**.
# The average over the whole log is positive, although nothing is left to gain by shipping.

# %%
day, arm = rng.uniform(0, 28, 2 * users), rng.random(2 * users) < 0.5
lift = np.maximum(0.6 * (1 - day / 14), -0.03)
judge(arm, rng.random(2 * users) < 0.2 * (1 + arm * lift), time=day)

# %% [markdown]
# ### The pattern behind the checks
#
# Most checks are one more score for each row, whose mean would be zero if all were well. For the
# novelty effect it is $s_i\,(\tau_i - \tfrac12)$, where $s_i$ is the row's score and $\tau_i$ is
# its place in time, from 0 for the first row to 1 for the last. That mean is negative if later rows
# score less.
#
# Any check also raises false alarms. So a candidate that has passed is held back only if the
# symptom is clear *and* could undo the gain. A lift that fades but stays positive still ships.
#
# - **A smaller sample ratio mismatch.** Rows may be lost, or a business rule may override the draw
#   after its propensity was logged. A rule that gives the keenest customers the candidate's
#   favourite item credits it with clicks that would have come anyway. The symptom is that $w - v$
#   doesn't average zero, which is faint if the rule touches few rows. It matters if those rows
#   could explain the gain.
# - **A gain that wears off.** Later rows score less. It matters if the last third of the log shows
#   no gain.
# - **Carryover**, in which an action harms the same user's later rows. Say that the candidate sends
#   more messages, and each makes the user ignore the next. Rows with a message have a high $w - v$,
#   so the symptom is a low reward after such rows. It matters if the gain isn't clear once that
#   harm is counted.
# - **A cap that hides lost orders.** The candidate loses on the part of the reward above the cap.
#   It matters if the estimate with no cap shows no gain.
# - **One user with over a tenth of the rows.** It matters if one more such user could cancel the
#   gain.
#
# Other faults make a log unusable for any candidate. For example, a **switchback** test
# {cite:p}`bojinov2023` draws one arm for a whole city for an hour. Treating each of its rows as a
# separate draw greatly overstates the evidence. The manual lists
# [those checks](../book/guarantees.md#checks-of-the-whole-log).
#
# ## What only you can say
#
# Three facts leave no trace in a log, and yet can overturn a result. Where one of them matters,
# `certify` doesn't ship until you have stated it.
#
# - **How far an amount can go.** If one request in 25,000 hangs for minutes, the log may have none.
#   State `reward_range` or `cap`, and do the same in a `Guardrail`.
# - **Whether the logger could take all the candidate's actions.** An action that was never logged
#   may be very costly. State `min_propensity` or `max_weight`.
# - **Whether propensities with few digits are exact.** If 0.014 was logged as 0.01, its weight is
#   40% too large. Log more digits, or state `exact_propensities=True`.
#
# It asks for everything at once. An ordinary log of clicks is asked nothing, but this question
# about revenue and returns needs two answers.

# %%
shop = ope.Shop(lift=0.2, returns=0.0).rows(2 * users, seed=seed).to_pandas()
log = ope.read_log(shop, reward="revenue")
guardrails = [ope.Guardrail("returned", rise=0.25)]
ope.certify(log, "new_p", guardrails=guardrails)

# %%
ope.certify(log, "new_p", guardrails=guardrails, cap=500, max_weight=15)

# %% [markdown]
# ## What no log can show
#
# The last line of that certificate names what remains. If the candidate was trained on these very
# rows, it has memorised their luck, and its column looks like that of a brilliant policy. Here the
# two actions are equally good, and the "candidate" simply repeats whatever was clicked.

# %%
action, click = rng.integers(2, size=2000), rng.random(2000) < 0.3
memorised = np.where(click, action, 1 - action)
rows = {"action": action, "reward": click, "memorised": memorised}
ope.certify(ope.read_log(rows, propensity=0.5), ope.Chooses("memorised")).decision

# %% [markdown]
# `certify` refuses a model from `ope.fit_reward_model` that has seen the rows, but it can't know
# where a column came from. Keep the rows that train a policy apart from those that judge it. In the
# same way, it can't know whether rewards were recorded rightly, or whether next month will be like
# the last.
#
# ## How often is it wrong?
#
# The figures from here on come from `python benchmarks/safety.py`, which simulates many logs whose
# truth is known. All are for $\delta = 0.05$.
#
# The first study has a *trap* for each fault above that `certify` checks or asks about: a kind of
# log in which the candidate should not ship. Each trap has a *sound twin*, a similar log with no
# fault and a candidate that should ship. Any question that `certify` asks gets a truthful answer.
# We wrote these logs after fixing the defaults. "Messages tire users" is carryover. Two traps are
# further kinds of A/B test: in one the arms differ in size and the test has a margin, and in the
# other the new arm's share differs between groups of users, or *strata*.

# %% tags=["hide-input"]
study = "../benchmarks/results/safety_{}.csv".format
traps = pd.read_csv(study("traps")).set_index("setting")
names = {
    "trap": "trap ships",
    "twin": "twin ships",
    "twin held back": "twin held back by a check",
}
show.table(
    traps[list(names)].rename(columns=names).rename_axis(None),
    f"Shares of {traps['runs'].min()} logs of each kind.",
    formats=".1%",
)

# %%
show.say(f"""
    The worst trap, "{traps["trap"].idxmax()}", ships in {traps["trap"].max():.1%} of logs. A check
    is a statistical test, and so it misses a fault that is small beside the noise. The checks hold
    back {traps["twin held back"].mean():.1%} of the sound twins, and
    {traps["twin held back"].max():.1%} in the worst kind, "{traps["twin held back"].idxmax()}".
    The other twins that don't ship have too few rows to pass.
""")

# %% [markdown]
# The second study tests the bound itself. Its candidates should not ship, and its logs keep every
# assumption but are hard in other ways. For comparison we run the **normal test** that an analyst
# would write, which ships if the mean score is more than 1.645 standard errors above zero, with the
# errors clustered by user.

# %% tags=["hide-input"]
nulls = (
    pd.read_csv(study("nulls"))
    .set_index("setting")
    .rename(columns={"by hand": "normal test"})
)
rejected = pd.read_csv(study("rejections"))
normal = nulls["normal test"]
hardships = {
    "shuffled": "Open Bandit logs have their clicks shuffled",
    "skewed": "The logger seldom takes an action that the candidate often takes",
    "missing support": "The candidate loses on an action that is never logged",
    "heavy weights|baseline": "A few rows have huge weights",
    "large orders": "The candidate gives up rare, large orders",
    "logger": "The logger learns as it runs",
    "best of": "The best of twenty useless candidates is picked",
    "looks(?!, tastes)": "The test is repeated as the log grows",
    "^tastes": "Users differ in their visits, and in the policy that they prefer",
    "looks, tastes": "Such users are tested every day",
    "sticky": "An A/B test has very unequal users",
    "shop": "The simulated shop has no lift",
    "margin|the same|raises": "A guardrail worsens by just its margin",
    "budget": "A worse candidate's trial must keep to its loss budget",
}
groups = {text: nulls.filter(regex=key, axis=0) for key, text in hardships.items()}
assert sum(map(len, groups.values())) == len(nulls)
worst = pd.DataFrame({text: part.max() for text, part in groups.items()}).T
show.table(
    worst[["default", "one look", "normal test"]].astype(float),
    "Wrong decisions to ship, in the worst setting of each kind. A dash means that the test "
    "doesn't apply.",
    formats=".1%",
)
show.say(f"""
    In {len(nulls)} settings of {nulls["runs"].min():,} logs each, the default ships wrongly in at
    most **{nulls["default"].max():.1%}** of logs. With `looks=1` it does so in at most
    {nulls["one look"].max():.1%}; a true rate of 5% is measured here with a standard error of
    {100 * (0.05 * 0.95 / nulls["runs"].min()) ** 0.5:.1f} points. In {len(rejected)} further
    settings the candidate should ship, and the default wrongly answers "reject" (as opposed to
    "wait") in at most {rejected["default"].max():.1%}.

    The normal test errs in up to {normal.filter(like="skewed").max():.0%} of logs with a seldom
    logged action, whose few rows may all be clicks and so look free of noise. It errs in
    {normal.filter(like="missing support").max():.0%} when the loss is on an unlogged action, since
    it sees only the gain.
""")

# %% [markdown]
# ## How many rows does it cost?
#
# A rule that never ships would pass those studies too. So we also count the rows that it takes to
# ship a better candidate four times in five. The toughest rival is the normal test with CUPED, run
# once. It allows no peeking and promises nothing in a small log, so it needs the fewest rows.

# %% tags=["hide-input"]
needed = pd.read_csv(study("covariates"))
rules = {
    "default": "certify",
    "one look": "certify, looks=1",
    "plain": "normal test, no CUPED",
}
ratios = needed[list(rules)].div(needed["CUPED"], axis=0).rename(columns=rules)
typical = np.exp(np.log(ratios).mean())
fig, ax = show.subplots(height=3.4)
kinds = list(dict.fromkeys(needed["reward"]))
for offset, rule, color in zip(
    (-0.22, 0, 0.22), ratios, (show.BLUE, show.ORANGE, show.GREY), strict=True
):
    places = needed["reward"].map(kinds.index) + offset
    ax.plot(ratios[rule], places, "o", color=color, alpha=0.75, label=rule)
ax.axvline(1, color=show.BLACK, linewidth=1)
ax.set_yticks(range(len(kinds)), kinds)
ax.set(xscale="log", xlabel="Rows, as a multiple of those for CUPED", ylim=(2.5, -0.5))
ax.set_xticks([1, 2, 3, 5, 10], ["1", "2", "3", "5", "10"])
ax.minorticks_off()
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    f"The guarantee takes {typical['certify']:.1f} times the rows of CUPED",
    caption="Each dot is a kind of log: an A/B test or a logger that varies, with users who "
    "come once or come back. Overlap is known or stated. The title gives the geometric mean.",
    alt="Dots for one look lie to the left of those for the default. The test without CUPED needs "
    "the most rows on watch time.",
)
show.table(
    needed.replace({"log": {"tidy": "varying"}}).rename(columns=rules | {"R2": "R²"}),
    "The rows that each test needs. A log is from an A/B test or from a logger with varying "
    "propensities, and its users come once or repeat. "
    "The context predicts a share R² of the reward's variance.",
    formats={"R²": ".2f"},
    folded=True,
)

# %% tags=["remove-input"]
awkward = pd.read_csv(study("awkward"))
extra = awkward["default"] / awkward["by hand"]
show.say(f"""
    At worst the default takes {ratios["certify"].max():.1f} times CUPED's rows. Most of that pays
    for unlimited looks, since `looks=1` typically takes {typical["certify, looks=1"]:.1f} times.
    Where the context predicts most of the reward, as for watch time, the guarantee needs fewer rows
    than the normal test without CUPED.

    We also tried four kinds of log without a context. One has a profit that can be negative, one a
    tight margin, one a rare harm, and one a baseline that always takes the same action.
    Once overlap has been stated, they take from
    {extra.min():.1f} to {extra.max():.1f} times the rows of the normal test.

    A loose statement costs more. If `min_propensity` allows weights many times larger than any that
    occur, the bound must still allow for them, so give `max_weight` if you can work it out.
""")

# %% [markdown]
# ## Intervals
#
# The default intervals of `ope.evaluate` use the one-look bound at both ends, by rows and across
# users. We drew logs from six simulated shops that differ in their items, click rates and
# customers, and from a logger with two actions and Gaussian rewards. For each log we computed the
# default interval and the normal one, which is the estimate plus or minus 1.96 standard errors,
# with rows grouped by user. *Coverage* is how often an interval holds the true value.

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
    "95% intervals for SNIPS. The width is a multiple of the normal interval's.",
    formats={"coverage": ".1%", "normal's coverage": ".1%", "width": ".2f"},
)

# %% [markdown]
# ## Recap
#
# - A wrong launch usually comes from a broken assumption, and not from the bound.
# - `certify` checks what the log can show, asks for what only you can know, and names the rest.
#   [The manual](../book/guarantees.md) lists every assumption.
# - The guarantee costs rows, mostly for the right to peek. A context that predicts the reward wins
#   many of them back. [The next chapter](iterate.ipynb) turns certificates into a loop.
#
# ## Exercises
#
# **1.** In the first test, which of `per="row"` and `per="user"` would you choose if each click
# earns the same amount?
#
# :::{dropdown} Solution
# Choose `per="user"`. The coin made the two groups of users alike, so the arm with more clicks for
# each user earns more in total. A click rate can rise merely because the least keen visits are
# gone.
# :::
#
# **2.** Change the crash so that it loses the slow phones from *both* arms. Does the check still
# find it, and does it matter?
#
# :::{dropdown} Solution
# The arms stay equally large, so the check finds nothing. The comparison is now fair, but it is
# about fast phones only. No log can speak for users who aren't in it.
# :::
