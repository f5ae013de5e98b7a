# %% [markdown]
# # Your own log
#
# Your shop shows one of three offers at checkout. A colleague has a new rule for choosing it, and
# sends you last month's log as a CSV file. Can it go live?
#
# This chapter goes from that file to a verdict and a page that you can send back, in three lines
# of Python or one command. It starts a step earlier, with what production must write down, because
# no estimator can repair a log that lacks it. The shop is simulated, so every answer can be
# checked against the truth.

# %% tags=["parameters"]
visits = 20_000
delta = 0.05
seed = 0

# %% tags=["hide-input"]
import html
import os
import shlex
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from IPython.display import display

import ope
from ope import show
from ope.cli import main

# This chapter's files go in a folder of their own.
folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.chdir(folder.name)

# %% [markdown]
# ## What to log
#
# Here are the shop's purchase rates, which nobody at the shop knows, with today's policy and the
# colleague's. Each has a row for phones and a row for desktops.

# %%
devices = np.array(["phone", "desktop"])  # equally common
offers = np.array(["banner", "coupon", "shipping"])
rates = np.array([[0.08, 0.14, 0.09], [0.12, 0.11, 0.12]])
today = np.array([[0.7, 0.2, 0.1], [0.6, 0.2, 0.2]])
proposed = np.array([[0.1, 0.8, 0.1], [0.2, 0.1, 0.7]])

true_lift = ((proposed - today) * rates).sum(axis=1).mean()

# %% [markdown]
# The serving code draws an offer at random, and **writes down its probability at once**. That
# number, the [propensity](../book/glossary.md#propensity), is what makes the log usable.

# %%
rng = np.random.default_rng(seed)
device = rng.integers(2, size=visits)
offer = (rng.random((visits, 1)) > today[device].cumsum(axis=1)).sum(axis=1)

rows = pd.DataFrame({"visit": np.arange(visits), "device": devices[device]})
rows["offer"], rows["p"] = offers[offer], today[device, offer]
rows["bought"] = (rng.random(visits) < rates[device, offer]).astype(int)

# %% [markdown]
# A real log should hold a little more.
#
# | Write down | Because |
# |---|---|
# | The action and its probability, unrounded | Recomputed later, it comes from a changed model. |
# | Every decision, rewarded or not | Rows that go missing after the draw bias the estimate. |
# | The context as the policy saw it | A feature looked up later may reflect the outcome. |
# | A request id | Rewards and candidates are joined on it. |
# | The time | Models must learn from earlier rows than those that judge them. |
# | A user or session id | One user's rows aren't independent, and bounds must allow for that. |
# | The actions on offer, with all their probabilities | They show what the log can't speak for. |
#
# Two habits matter as much. Keep a floor, even 1%, under the probability of any action that a
# future policy might take. And apply business rules *before* the draw, so that the action logged
# is the action drawn.
#
# ## Add the candidate
#
# The candidate needn't be Python. Run it over the logged contexts, wherever it lives, and save one
# more column: its probability of the offer that was actually shown.

# %%
rows["new_p"] = proposed[device, offer]
rows.to_csv("checkout.csv", index=False)
show.table(rows.head(4), "The top of checkout.csv.", formats=".1f")

# %% [markdown]
# ## Three lines

# %%
log = ope.read_log("checkout.csv", action="offer", reward="bought", propensity="p")
result = ope.certify(log, "new_p", delta=delta)
result

# %% [markdown]
# The estimate is simple. With weights $w_i = \pi(a_i \mid x_i) / p_i$, the
# [lift](../book/glossary.md#lift) is the candidate's estimated value minus the logger's:
#
# $$
# \hat\Delta = \frac{1}{n} \sum_{i=1}^n (w_i - 1)\, r_i .
# $$

# %%
weight = rows["new_p"] / rows["p"]
by_hand = ((weight - 1) * rows["bought"]).mean()
assert np.isclose(by_hand, result.lift)

# %%
show.say(
    f"By hand the lift is {by_hand:+.4f}, and the truth is {true_lift:+.4f}. What `certify` adds "
    f"is the lower bound, {result.lower_bound:+.4f}, which [holds its error rate](certify.ipynb)."
)

# %% [markdown]
# ## One command
#
# The `ope` command does the same from a terminal.


# %% tags=["hide-input"]
def terminal(command):
    done = CliRunner().invoke(main, shlex.split(command)[1:])
    screen = f"$ {command}\n{done.output}[exit status {done.exit_code}]"
    for line in screen.splitlines():
        print(textwrap.fill(line, 84, subsequent_indent="    ", break_on_hyphens=False))


columns = "--action offer --reward bought --propensity p"
terminal(f"ope evaluate checkout.csv {columns} --candidate new_p")

# %% [markdown]
# Candidates often arrive in a file of their own, in another order. Join it on a key. This one has
# a column for each offer, which the pattern `v2_*` picks up, and a second candidate that names
# the offer that it would choose.

# %% tags=["hide-input"]
scores = pd.DataFrame(proposed[device], columns=[f"v2_{name}" for name in offers])
scores = scores.assign(visit=rows["visit"], always_ship="shipping")
scores.sample(frac=1, random_state=seed).to_csv("scores.csv", index=False)

both = "--join scores.csv --on visit --candidate 'v2_*' --candidate always_ship"
terminal(f"ope certify checkout.csv {columns} {both} --delta {delta}")

# %% [markdown]
# Two candidates share the error rate, so the bound is a little lower than before. The exit status
# is 0 for certified, 1 for not certified and 2 for bad input, so a release script can gate on it.
#
# ## A page to send back
#
# `ope report` runs a notebook and saves it as one page that works offline and holds no row of the
# log. `--segment` repeats the question within each value of a column.

# %% tags=["hide-input"]
question = f"--candidate new_p --segment device --delta {delta}"
terminal(f"ope report checkout.csv {columns} {question}")

# %% tags=["remove-input", "nbval-ignore-output"]
page = html.escape(Path("report.html").read_text("utf-8"))
style = "width:100%;height:36rem;border:1px solid #8886;border-radius:.4rem"
frame = f'<iframe title="The report" srcdoc="{page}" style="{style}"></iframe>'
display({"text/html": frame, "text/plain": "report.html"}, raw=True)

# %% [markdown]
# Scroll down to the segments. In this shop nearly all the gain is on phones, where coupons work.
#
# ## Where it breaks
#
# A file that can't be right is refused, with the place to look. Here two propensities have been
# set to 0. No row is ever dropped for you.

# %% tags=["hide-input"]
broken = rows.copy()
broken.loc[[40, 77], "p"] = 0
broken.to_csv("broken.csv", index=False)
terminal(f"ope certify broken.csv {columns} --candidate new_p")

# %% [markdown]
# The worse faults leave a file that looks fine. Here are three that happen in production.
#
# - **Stale propensities.** They were recomputed later, after the coupon's share had been halved.
# - **A rule after the draw.** Half the coupons were out of budget, so the banner was shown instead,
#   and logged as if it had been drawn.
# - **Lost rewards.** A tracking bug missed half the purchases that followed the banner.

# %% tags=["hide-input"]
later = today + today[:, [1]] * [0.5, -0.5, 0]
unlucky = rng.random(visits) < 0.5
shown = np.where((offer == 1) & unlucky, 0, offer)
faults = {
    "A sound log": rows,
    "Stale propensities": rows.assign(p=later[device, offer]),
    "A rule after the draw": rows.assign(
        offer=offers[shown],
        p=today[device, shown],
        new_p=proposed[device, shown],
        bought=np.where(
            shown == offer, rows["bought"], rng.random(visits) < rates[device, 0]
        ),
    ),
    "Lost rewards": rows.assign(bought=rows["bought"].mask((offer == 0) & unlucky, 0)),
}
results = {
    name: ope.certify(
        ope.read_log(frame, action="offer", reward="bought", propensity="p"),
        "new_p",
        delta=delta,
    )
    for name, frame in faults.items()
}
found = pd.DataFrame(
    [
        (r.lift, r.lower_bound, r.diagnostics["mean_weight"], r.certified)
        for r in results.values()
    ],
    index=list(results),
    columns=["lift", "lower bound", "mean weight", "certified"],
)
fig, (left, right) = show.subplots(1, 2, height=2.9, sharey=True)
for ax, column, right_answer in ((left, "lift", true_lift), (right, "mean weight", 1)):
    ax.hlines(found.index, right_answer, found[column], color=show.SKY)
    ax.plot(found[column], found.index, "o", color=show.BLUE)
    true = ax.axvline(right_answer, color=show.BLACK, linewidth=1)
    ax.margins(x=0.15, y=0.2)
right.legend([true], ["Truth"], loc="lower right", handlelength=1)
left.invert_yaxis()
left.set_xlabel("Lift (purchases per visit)")
right.set_xlabel("Mean weight")
show.figure(
    fig,
    "Weights expose wrong propensities, not wrong rewards",
    caption="One candidate, judged on four versions of the log.",
    alt="All three faults move the lift. The first two also move the mean weight away from 1.",
)
show.table(found, formats={"lift": "+.4f", "lower bound": "+.4f", "mean weight": ".2f"})

# %% [markdown]
# True weights average 1, whatever the rewards are. When they clearly average more, `certify` gives
# no bound at all. When they average less, it counts the missing share against the candidate.
# Lost rewards pass that check, and no statistic of the log can catch them: compare its total reward
# with your accounts before you trust it.
#
# ## Recap
#
# - Log the probability when you draw the action, and keep every row.
# - A candidate is one more column. `read_log` and `certify`, or `ope certify`, give the verdict;
#   `ope report` gives the page. The manual has [every option](../book/command.md) and
#   [every file format](../book/formats.md).
# - Look at the mean weight first. A certificate is only as true as the log.
# - For a log that doesn't fit in memory, see [the next chapter](scale.ipynb).
#
# ## Exercises
#
# **1.** The propensities were never logged. Run `ope certify` with
# `--propensity estimate --context device`. The estimate is good. Why is there no certificate?
#
# :::{dropdown} Solution
# The fitted propensities are right only if the context holds everything that the logger looked
# at. Here it does, but a log can't show that: had the logger also favoured loyal customers, their
# purchases would be credited to the offer. So you get the estimate, labelled, and no guarantee.
# :::
#
# **2.** The reward becomes the order's value in euros. What else must you tell `certify`?
#
# :::{dropdown} Solution
# The range of possible rewards, as in `--reward-range 0 500`. It can't be read from the file:
# the largest order so far is [not the largest possible](certify.ipynb).
# :::
