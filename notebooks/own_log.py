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
candidate = None  # the candidate's column, if not new_p; in the shop, try "tuned"
file = None  # the path of your log; None for the simulated shop
action = None  # the column of actions, if it isn't called action
reward = None  # the column of rewards, if it isn't called reward
propensity = None  # the column of propensities, if it isn't called propensity
user = None  # the column of user ids, unless it has a usual name such as user_id
time = None  # the column of times, if it isn't called time or timestamp
context = None  # columns that were known before the action, with commas between
count = None  # in a table of totals: the column that counts each row's decisions
request = None  # with a row for each item on offer: the column of request ids
chosen = None  # with a row for each item on offer: the column that flags the one shown
events_file = None  # a second table, of outcomes, which also has the request ids
window = None  # how long after a decision those outcomes count, such as 7d
cap = None  # if the reward isn't 0 or 1: any larger reward counts as this much
guardrail = None  # the column of another outcome, which must not fall (or rise)
guardrail_cap = None  # if that outcome isn't 0 or 1: its own cap
fall = 0.02  # the share by which that outcome may fall
rise = None  # or, for an outcome such as refunds, the share by which it may rise
segment = None  # a column by whose values the report breaks down the result
delta = 0.05  # the chance of a wrong "ship" that you will tolerate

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
named = [action, reward, propensity, user, time, context, count, request, chosen]
if shop and any([*named, events_file, window, guardrail, guardrail_cap, rise, segment]):
    raise ValueError("Those parameters describe a log of yours, so set `file` too.")
file, events_file = (p and Path(p).expanduser().resolve() for p in (file, events_file))
cap, guardrail_cap = (limit and float(limit) for limit in (cap, guardrail_cap))

# This chapter's files go in a folder of their own.
folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.chdir(folder.name)
truth = _warehouse.export(Path())

# %% [markdown]
# ## Two tables from the warehouse
#
# A *request* is one visit to the front page. For each request, the shop's ranker gives every item
# in stock a probability, draws one item, and **writes the probabilities down at once**. The drawn
# item's probability, its [propensity](../book/glossary.md#propensity), is what makes the log
# usable.
#
# Two new rankers, the *candidates* `bargains` and `tuned`, were run on the same requests without
# showing anything to visitors. Their probabilities were saved in the table `shadow_scores`. Since
# `ope` needs only those numbers, a candidate can be written in any language.
#
# We export two tables. The *offers* have a row for each request and item on offer. In them, `shown`
# is 1 for the item that was drawn, `p` is today's probability of the item, and `bargains` and
# `tuned` are the candidates' probabilities of it. The *orders* have a row for each order, so a
# request that led to no order isn't there at all.

# %% tags=["remove-input"]
offers, orders = pd.read_parquet("shop_offers.parquet"), pd.read_csv("shop_orders.csv")
show.say(f"```sql\n{_warehouse.OFFERS}\n```")
top = offers.head(5).drop(columns=["time", "user_id", "device"])
show.table(top, "Some columns of shop_offers.parquet.", formats=".2f")
show.say(f"```sql\n{_warehouse.ORDERS}\n```")
show.table(orders.head(3), "The top of shop_orders.csv.", formats=".0f")

# %% [markdown]
# Don't join the two tables yourself, because it is easy to get wrong. An inner join loses the
# requests with no order, and a join on the lines of an order counts its request once for each line.
# Either mistake can make a candidate that is no better look good enough to ship. Instead, give the
# orders to `ope.read_log` as *events*, and it will match them to the requests.
#
# Whatever your own tables look like, they need these five things.
#
# | Write down | Because |
# |---|---|
# | Every item's probability, unrounded | If you recompute it later, the model may have changed. |
# | Every request, rewarded or not | Rows that go missing after the draw bias the estimate. |
# | The context as the policy saw it | A feature looked up later may reflect the outcome. |
# | A request id and the time | They show which request an order follows, and how soon. |
# | A user id | One user's rows aren't independent, and bounds must allow for that. |
#
# Two habits matter as much. Give every item that a future policy might show some probability, even
# just 1%, because a log says nothing about an item that is never shown. This condition is called
# [positivity](../book/glossary.md#positivity), or overlap. And apply business rules *before* the
# draw, so that the item logged is the item drawn.
#
# ## Read it
#
# `ope.read_log` needs to be told which column is which. With a table of events it also needs a
# `window`, which says how long after a request an event still counts. In the shop that is one day.
# The `context` is optional, and names columns that were known before the item was drawn.

# %% tags=["remove-input"]
if shop:
    file, events_file = Path("shop_offers.parquet"), Path("shop_orders.csv")
    request, chosen, window = "request_id", "shown", "1d"
    action, propensity, reward = "item", "p", "click"
    guardrail, guardrail_cap = "revenue", 120
    candidate, context, segment = candidate or "bargains", "device", "device"

given = {
    "action": action,
    "reward": reward,
    "propensity": propensity,
    "user": user,
    "time": time,
    "context": context and [name.strip() for name in context.split(",")],
    "count": count,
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
    show.say("""
        A request with no event earned nothing, and several events add up. That is only right if
        the table of events covers the request's whole window. So `ope` leaves out the latest
        requests, whose windows are still open. It also leaves out any request whose window touches
        a *gap*, which is a stretch with no events that is too long to be chance. Such requests
        would otherwise look worse than they were.
    """)

# %% [markdown]
# Your table may have another shape, and the manual describes [every form](../book/formats.md). Two
# are common:
#
# - **A table of totals** has one row for many identical decisions, such as all the visits that saw
#   boots and didn't click. Give `count=` the column that says how many there were.
# - **A log of rankings** shows several items for each request. In place of `chosen=`, give `rank=`
#   the column that holds each item's slot. [Rankings](rankings.ipynb) works through such a log.
#
# ## Ask about the goal
#
# The *goal* is the outcome that the candidate is meant to improve, which is the log's reward. In
# the shop it is the click. `ope.certify` compares the candidate with the *logger*, the policy that
# runs today. The candidate's mean reward minus the logger's is called the
# [lift](../book/glossary.md#lift). In the shop, `candidate` is `"bargains"` unless you set it.

# %%
result = ope.certify(log, candidate, cap=cap, delta=delta)
result

# %% [markdown]
# The answer gives an estimate of the lift, and a lower confidence bound on it, which is the number
# after "at least". Each is also given as a percentage of the logger's mean reward. The decision is
# *ship* if the candidate is shown to be better, *reject* if it is shown to be worse, and otherwise
# *wait*. A log that can give no guarantee is *unusable*.
#
# The bound is [anytime-valid](../book/glossary.md#anytime-valid). You may ask again each day as the
# log grows, which the answer calls taking another *look*, and the chance of ever getting a wrong
# "ship" is still at most `delta`. It is called a betting bound after the way in which it is built,
# which [Is it safe to ship?](certify.ipynb) explains. If the log has user ids, the guarantee is
# exact for the requests that were logged, and carrying it over to new users takes an approximation.
#
# When the log has every item's probability, as the shop's does, `certify` also uses the `context`
# to narrow the bound. It predicts each reward from the context and subtracts the prediction, which
# removes noise and adds no bias. The prediction is a *control variate*, and A/B testers know the
# method as [CUPED](../book/glossary.md#cuped) {cite:p}`deng2013`. It helps only as far as the
# context predicts the reward. The shop's `device` doesn't, but a column such as the user's spending
# last month often does.
#
# ## Add a guardrail
#
# A *guardrail* is a second outcome that must not get much worse. You name its column, and the fall
# or rise that you would tolerate, as a share of today's value. The candidate ships only if every
# guardrail is shown to hold too, which is a [non-inferiority](../book/glossary.md#non-inferiority)
# test. In the shop, `guardrail` is set for you to `"revenue"`, from the table of orders.
#
# An outcome that isn't just 0 or 1 also needs a limit, because one huge order that the log happens
# to lack could overturn any conclusion. Give either the `range` of its possible values, or a `cap`,
# so that any larger value counts as the cap. Without one of them the decision is *unusable*. The
# shop caps a request's revenue at 120 euros.
#
# The answer now has a line for each outcome. It gives the estimated change, and then the confidence
# bound on that change, labelled "at worst".

# %%
guardrails = []
way, share = ("fall", fall) if rise is None else ("rise", float(rise))
if guardrail:
    guardrails.append(ope.Guardrail(guardrail, **{way: share}, cap=guardrail_cap))
result = ope.certify(log, candidate, guardrails=guardrails, cap=cap, delta=delta)
result

# %% tags=["remove-input"]
if not guardrail:
    show.say("No `guardrail` was named, so this is the same decision.")
elif shop and candidate == "bargains":
    show.say("""
        The guardrail has changed the decision. This ranker mostly shows socks, which are often
        clicked but cost little. It shows fewer boots and jackets, which bring in most of the money.
    """)

# %% [markdown]
# ## One command
#
# The `ope` command does the same from a terminal. Its exit status is 0 only for "ship", so a
# release script can stop on any other answer. To try it, use the `examples` folder of
# [the book's zip](../book/index.md#get-the-code). Here is the start of its answer.


# %% tags=["remove-input"]
def terminal(command, log_file, **options):
    """Run a command: the lines to paste beside its files, then its first output."""
    words, lines = (
        [command, str(log_file)],
        [f"$ ope {command} {shlex.quote(log_file.name)}"],
    )
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            if each is None:
                continue
            words += [f"--{name}", str(each)]
            typed = f"--{name} {shlex.quote(str(getattr(each, 'name', each)))}"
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
limit = f":cap={guardrail_cap}" if guardrail_cap else ""
question["guardrail"] = guardrail and f"{guardrail}:{way}={share}{limit}"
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
# ## Several questions in one file
#
# From here on, the chapter is about the simulated shop. Its second candidate, `tuned`, shows more
# jackets. To ask about both candidates without typing the options twice, put them in a YAML file.
# The options under `defaults` are shared, and each entry under `reports` is one question.
#
# Two candidates are two chances of a wrong "ship", so `tried: 2` halves the error rate of each.
# This is the [Bonferroni correction](../book/glossary.md#bonferroni_correction). The answers show
# that they allow for it with the words "one of 2 tried". The command exits with 0 only if every
# entry ships. Given the same file, `ope report` writes a page for each.

# %% tags=["remove-input"]
show.say(f"This is `shop_runs.yml`:\n\n```yaml\n{_warehouse.RUNS}```")
done = CliRunner().invoke(main, ["certify", "--parameters", "shop_runs.yml"])
if done.exit_code > 1:
    raise RuntimeError(done.output)
answers = [
    textwrap.fill(line, 76, subsequent_indent="  ") for line in done.output.splitlines()
]
console("$ ope certify --parameters shop_runs.yml", *answers)

# %% [markdown]
# ## Was it right?
#
# Because the shop is simulated, we know what each candidate would really earn. Here is each one's
# change from today's policy, in clicks and in revenue. The true change should be no lower than
# the bound, "at worst".


# %% tags=["hide-input"]
def decide(candidate, offers=offers, orders=orders, tried=1):
    log = ope.read_log(
        offers,
        request="request_id",
        chosen="shown",
        action="item",
        propensity="p",
        reward="click",
        context=["device"],
        events=orders,
        window="1d",
    )
    revenue = ope.Guardrail("revenue", fall=0.02, cap=120)
    return ope.certify(log, candidate, guardrails=[revenue], tried=tried)


results = {name: decide(name, tried=2) for name in ("bargains", "tuned")}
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
# Here are four faults that happen in production, each put into the shop's tables.
#
# - **Repeated requests.** A join has copied the rows of some requests.
# - **Stale propensities.** They were recomputed later, by a model that shows fewer socks.
# - **A gap in the orders.** The export of orders skipped three days.
# - **Lost orders.** A tracking bug missed the orders for boots and jackets.

# %% tags=["hide-input"]
odds = offers["p"] * np.where(offers["item"] == "socks", 0.5, 1)
stale = odds / odds.groupby(offers["request_id"]).transform("sum")
dear = offers.query("shown == 1 and item in ['boots', 'jacket']")["request_id"]
ordered = offers["request_id"].isin(orders["request_id"])
skipped = orders["time"].between("2025-03-12", "2025-03-15")
orders[~skipped].to_csv("orders_with_gap.csv", index=False)
faults = {
    "A sound log": {},
    "Repeated requests": {"offers": pd.concat([offers, offers[ordered]])},
    "Stale propensities": {"offers": offers.assign(p=stale)},
    "A gap in the orders": {"orders": "orders_with_gap.csv"},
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
        said = [*answer.faults[:1], *(note for note in answer.notes if "gap" in note)]
        messages += [f"- **{name}:** {show.escape(text)}" for text in said]
table = pd.DataFrame.from_dict(
    rows, orient="index", columns=["decision", "change in revenue"]
)
show.table(
    table, "The bargains ranker, judged on five versions of the log.", formats="+.0%"
)
show.say('"Refused" means that `read_log` raised an error. Here is what `ope` said:')
show.say("\n".join(messages))

# %% [markdown]
# The first two faults make the log contradict itself, so they are caught. The gap is found too, and
# the decision rests on the remaining requests. The lost orders are the dangerous fault. They leave
# a log that looks just like that of a shop where nobody buys boots or jackets, so no statistic of
# the log can catch them, and the wrong ranker ships. Compare your log's totals with your accounts
# before you trust it.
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
# Give the goal a *margin*, which is the share of it that you are willing to lose. That turns the
# question into a non-inferiority test. With `--margin 0.01`, the ranker ships once the log shows
# that it loses less than 1% of the clicks.
# :::
