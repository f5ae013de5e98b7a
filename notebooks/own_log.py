# %% [markdown]
# # Your own log
#
# Your shop recommends one item on its front page. A colleague has a new ranker that gets far more
# clicks in their tests. Can it go live?
#
# This chapter goes from the warehouse's tables to a decision, and to a page that you can take to
# the launch meeting. The shop is simulated, so every answer can be checked against the truth.
#
# To analyse a log of yours instead, set `file` and the names of its columns. It may have one row
# for each decision, or one for each item on offer. The sections from *Read it* to *A page for the
# meeting* are then about your file.

# %% tags=["parameters"]
file = None  # your log; None for the simulated shop
action = None  # its columns, unless they are called action, reward and propensity
reward = None
propensity = None
candidate = None  # the candidate's column, unless it is new_p
user = None  # unless it has a usual name, such as user_id
time = None
request = None  # with a row for each item on offer: the request's id
chosen = None  # and the flag on the item that was shown
events_file = None  # outcomes in a table of their own, with the request's id
window = None  # how long after a decision they count, such as 7d
cap = None  # for a reward that isn't 0 or 1: the most that counts
guardrail = None  # a column that must not fall by more than `fall`
fall = 0.02
segment = None  # a column by which the report breaks the lift down
delta = 0.05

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

import _warehouse
import ope
from ope import show
from ope.cli import main

show.check_parameters()
shop = file is None
named = [action, reward, propensity, candidate, user, time, request, chosen]
if shop and any([*named, events_file, window, cap, guardrail, segment]):
    raise ValueError("Those parameters describe a log of yours, so set `file` too.")
file, events_file = (p and Path(p).expanduser().resolve() for p in (file, events_file))
cap = cap and float(cap)

# This chapter's files go in a folder of their own.
folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.chdir(folder.name)
truth = _warehouse.export(Path())

# %% [markdown]
# ## Two tables from the warehouse
#
# For each request, the shop's ranker gives every item in stock a probability, draws one, and
# **writes the probabilities down at once**. The drawn item's probability, its
# [propensity](../book/glossary.md#propensity), is what makes the log usable. Two candidates,
# `bargains` and `tuned`, were run over the same requests and saved their own probabilities, so they
# needn't be written in Python.
#
# One query makes the *offers*, with a row for each request and item on offer. Another makes the
# *orders*, which hold only what happened.

# %% tags=["remove-input"]
offers, orders = pd.read_parquet("shop_offers.parquet"), pd.read_csv("shop_orders.csv")
show.say(f"```sql\n{_warehouse.OFFERS}\n```")
top = offers.head(5).drop(columns=["time", "user_id", "device"])
show.table(top, "Some columns of shop_offers.parquet.", formats=".2f")
show.say(f"```sql\n{_warehouse.ORDERS}\n```")
show.table(orders.head(3), "The top of shop_orders.csv.", formats=".0f")

# %% [markdown]
# Don't join the two yourself: `ope.read_log` takes the orders as *events*. An inner join loses the
# requests with no order, and a join on order lines counts a request once for each line. Either can
# turn no gain into a "ship".
#
# Whatever your own tables look like, they need these five things.
#
# | Write down | Because |
# |---|---|
# | Every item's probability, unrounded | Recomputed later, it comes from a changed model. |
# | Every request, rewarded or not | Rows that go missing after the draw bias the estimate. |
# | The context as the policy saw it | A feature looked up later may reflect the outcome. |
# | A request id and the time | Outcomes are matched by the one, within a window of the other. |
# | A user id | One user's rows aren't independent, and bounds must allow for that. |
#
# Two habits matter as much. Keep a floor, even 1%, under the probability of any item that a future
# policy might take. And apply business rules *before* the draw, so that the item logged is the
# item drawn.
#
# ## Read it
#
# `ope.read_log` needs only to be told which column is which.

# %% tags=["remove-input"]
if shop:
    file, events_file = Path("shop_offers.parquet"), Path("shop_orders.csv")
    request, chosen, window = "request_id", "shown", "1d"
    action, propensity, reward = "item", "p", "click"
    candidate, guardrail, segment = "bargains", "revenue", "device"

given = {
    "action": action,
    "reward": reward,
    "propensity": propensity,
    "user": user,
    "time": time,
}
given |= {"request": request, "chosen": chosen, "events": events_file, "window": window}
given = {name: value for name, value in given.items() if value is not None}
candidate = candidate or "new_p"
log = ope.read_log(file, **given)

typed = [f"{name}={getattr(value, 'name', value)!r}" for name, value in given.items()]
call = ",\n    ".join([repr(file.name), *typed])
show.say(f"```python\nimport ope\n\nlog = ope.read_log(\n    {call},\n)\n```")
show.say(
    f"That gives {len(log):,} decisions, with a mean reward of {log.mean_reward:.4g}."
)
for note in log.notes:
    show.say(f"> {show.escape(note)}")
if events_file:
    show.say(
        "A request with no event earned nothing, and several events add up. A request whose window "
        "is still open would look worse than it is, so it is left out."
    )

# %% [markdown]
# ## Ask about the goal
#
# The *goal* is the log's reward. In the shop it is the click, and the candidate is `bargains`.

# %%
result = ope.certify(log, candidate, cap=cap, delta=delta)
result

# %% [markdown]
# The *logger* is today's policy, and the [lift](../book/glossary.md#lift) is what the candidate
# earns over it. The decision is *ship* if the candidate is shown to be better, *reject* if it is
# shown to be worse, and otherwise *wait*. A log that can give no guarantee is *unusable*.
# [Is it safe to ship?](certify.ipynb) explains the bound behind the decision.
#
# ## Add a guardrail
#
# A *guardrail* is another column, with the fall or rise that you would tolerate as a share of
# today's value. The candidate ships only if every guardrail is shown to hold too. In the shop,
# revenue is the guardrail.

# %%
guardrails = [ope.Guardrail(guardrail, fall=fall)] if guardrail else []
result = ope.certify(log, candidate, guardrails=guardrails, cap=cap, delta=delta)
result

# %% tags=["remove-input"]
if not guardrail:
    show.say("No `guardrail` was named, so this is the same decision.")
elif shop:
    show.say(
        "This ranker wins its clicks with cheap socks, and loses orders for boots."
    )

# %% [markdown]
# ## One command
#
# The `ope` command does the same from a terminal. Its exit status is 0 only for "ship", so a
# release script can gate on it. To try it, use the `examples` folder of
# [the book's zip](../book/index.md#get-the-code). Here is the start of its answer.


# %% tags=["remove-input"]
def terminal(command, log_file, **options):
    """Run a command: the lines to paste beside its files, then its first output."""
    words, lines = (
        [command, str(log_file)],
        [f"$ ope {command} {shlex.quote(log_file.name)}"],
    )
    for name, value in options.items():
        if value is not None:
            words += [f"--{name}", str(value)]
            typed = f"--{name} {shlex.quote(str(getattr(value, 'name', value)))}"
            if len(lines[-1]) + len(typed) > 56:
                lines.append("   ")
            lines[-1] += f" {typed}"
    done = CliRunner().invoke(main, words)
    if done.exit_code > 1:
        raise RuntimeError(done.output)
    verdict = done.output.splitlines()[:2]
    return [" \\\n".join(lines), *(textwrap.fill(line, 76) for line in verdict)]


def console(*lines):
    show.say("\n".join(["```console", *lines, "```"]))


question = given | {"candidate": candidate, "cap": cap}
question["guardrail"] = guardrail and f"{guardrail}:fall={fall}"
question["delta"] = None if delta == 0.05 else delta
console(*terminal("certify", file, **question))

# %% [markdown]
# ## A page for the meeting
#
# `ope report` takes the same options, and writes one page that works offline and holds no row of
# the log. Its first screen needs no statistics. The evidence follows, with the lift over time and,
# given `--segment`, within each value of a column.

# %% tags=["remove-input"]
typed, *_ = terminal("report", file, **question, segment=segment)
console(typed)

# %% tags=["remove-input", "nbval-ignore-output"]
page = html.escape(Path("report.html").read_text("utf-8"))
style = "width:100%;height:36rem;border:1px solid #8886;border-radius:.4rem"
frame = f'<iframe title="The report" srcdoc="{page}" style="{style}"></iframe>'
display({"text/html": frame, "text/plain": "report.html"}, raw=True)

# %% [markdown]
# ## Was it right?
#
# Only the simulated shop can say. Here are both of its candidates beside the truth. The second,
# `tuned`, shows more jackets.


# %% tags=["hide-input"]
def decide(candidate, offers=offers, orders=orders):
    log = ope.read_log(
        offers,
        request="request_id",
        chosen="shown",
        action="item",
        propensity="p",
        reward="click",
        events=orders,
        window="1d",
    )
    revenue = ope.Guardrail("revenue", fall=0.02, range=(0, 120))
    return ope.certify(log, candidate, guardrails=[revenue])


results = {name: decide(name) for name in ("bargains", "tuned")}
true_change = truth / truth.loc["today"] - 1
found = pd.DataFrame(
    [
        (name, r.decision, each.name, each.relative(each.lift), each.relative_bound)
        for name, r in results.items()
        for each in r.outcomes
    ],
    columns=["candidate", "decision", "outcome", "estimate", "at worst"],
)
found["truth"] = [
    true_change.loc[row.candidate, row.outcome] for row in found.itertuples()
]
fig, ax = show.subplots(height=2.9)
labels = found["candidate"] + ": " + found["outcome"]
ax.hlines(labels, 100 * found["at worst"], 100 * found["estimate"], color=show.BLUE)
ax.plot(
    100 * found["estimate"],
    labels,
    "o",
    color=show.BLUE,
    label="Estimate, with a line to the worst case",
)
ax.plot(
    100 * found["truth"], labels, "|", color=show.BLACK, ms=14, mew=2, label="Truth"
)
ax.axvline(0, color=show.GREY, linewidth=1)
ax.set(xlabel="Change from today's policy (%)", ylim=(3.5, -0.5))
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    "The ranker with the most clicks loses revenue",
    caption="The shop's two candidates, on the goal and on the guardrail.",
    alt="Bargains gains clicks and loses revenue. Tuned gains both. The table has the numbers.",
)
found["at worst"] = np.floor(100 * found["at worst"]) / 100  # to the safe side
show.table(found, formats="+.0%")

# %% [markdown]
# ## Where it breaks
#
# Here are three faults that happen in production, each put into the shop's tables.
#
# - **Repeated requests.** A join has copied the rows of some requests.
# - **Stale propensities.** They were recomputed later, by a model that shows fewer socks.
# - **Lost orders.** A tracking bug missed the orders for boots and jackets.

# %% tags=["hide-input"]
odds = offers["p"] * np.where(offers["item"] == "socks", 0.5, 1)
stale = odds / odds.groupby(offers["request_id"]).transform("sum")
dear = offers.query("shown == 1 and item in ['boots', 'jacket']")["request_id"]
ordered = offers["request_id"].isin(orders["request_id"])
faults = {
    "A sound log": {},
    "Repeated requests": {"offers": pd.concat([offers, offers[ordered]])},
    "Stale propensities": {"offers": offers.assign(p=stale)},
    "Lost orders": {"orders": orders[~orders["request_id"].isin(dear)]},
}
rows, messages = {}, []
for name, tables in faults.items():
    try:
        answer = decide("bargains", **tables)
    except ope.InputError as error:
        rows[name] = ("refused", np.nan)
        messages.append(f"- **{name}:** {show.escape(error)}")
    else:
        revenue = answer.guardrails[0]
        rows[name] = (answer.decision, revenue.relative(revenue.lift))
        messages += [
            f"- **{name}:** {show.escape(fault)}" for fault in answer.faults[:1]
        ]
table = pd.DataFrame.from_dict(
    rows, orient="index", columns=["decision", "change in revenue"]
)
show.table(
    table, "The bargains ranker, judged on four versions of the log.", formats="+.0%"
)
show.say("\n".join(messages))

# %% [markdown]
# The first two contradict the log itself, so they are caught. Lost orders don't, and no
# statistic of the log can catch them: compare its totals with your accounts before you trust it.
#
# ## Recap
#
# - Log the probabilities when you draw, keep every request, and leave outcomes in their own table.
# - Name what must not get worse, as well as what should improve.
# - `ope certify` gives the decision and `ope report` the page. The manual has
#   [every option](../book/command.md) and [every form of log](../book/formats.md).
# - For a log that doesn't fit in memory, see [the next chapter](scale.ipynb).
#
# ## Exercises
#
# **1.** Make revenue the goal for `tuned`, with `--reward revenue`. Why is the log now unusable?
#
# :::{dropdown} Solution
# A guarantee needs the range of possible rewards, as in `--reward-range 0 120`, or a `--cap`. It
# can't be read from the file: the largest order so far is
# [not the largest possible](certify.ipynb#revenue).
# :::
#
# **2.** A third ranker is no better, but costs half as much to run. How would you ask about it?
#
# :::{dropdown} Solution
# Give the goal a margin. With `--margin 0.01` it ships once clicks are shown to fall by less
# than 1%.
# :::
