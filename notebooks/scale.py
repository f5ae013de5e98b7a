# %% [markdown]
# # At scale
#
# [The paper](dataset.ipynb) stops at 10,000 rows, where
# [its candidate is not certified](audit.ipynb#what-the-real-logs-support). Your log may have ten
# million. What becomes possible there, and will it run on your laptop?
#
# This chapter shows what each size of log can certify, why memory needn't grow with it, how to run
# the full Open Bandit Dataset, and how long all this takes beside other tools.

# %% tags=["parameters"]
sizes = [10_000, 1_000_000, 10_000_000]
delta = 0.05
seed = 0

# %% [markdown]
# ## What more rows buy
#
# Take a shop like ZOZO's: 34 items, a uniform logger, and one click in two hundred. Three of the
# items are better than the rest, and each candidate shows one of them nine times in ten. We ask
# for a [certificate](certify.ipynb) on logs of three sizes.

# %%
import numpy as np
import pandas as pd

import ope
from ope import show

show.check_parameters()
world = ope.Simulator.from_rates([0.010, 0.0065, 0.0056] + [0.005] * 31)
candidates = {
    name: ope.Mixture(ope.Uniform(), ope.Fixed({item: 1}), alpha=0.9)
    for item, name in enumerate(["Large gain", "Fair gain", "Small gain"])
}
today = world.value(ope.Uniform())

# %%
found = []
for rows in sizes:
    log = world.log(rows, seed=seed)
    for name, candidate in candidates.items():
        result = ope.certify(log, candidate, delta=delta)
        lifts = np.array(
            [world.value(candidate) - today, result.lift, result.lower_bound]
        )
        found.append([name, rows, *lifts / today, result.certified])
columns = ["candidate", "rows", "true lift", "estimate", "lower bound", "certified"]
found = pd.DataFrame(found, columns=columns)

# %% tags=["hide-input"]
fig, axes = show.subplots(1, 3, sharey=True, height=3.4)
for ax, (name, part) in zip(axes, found.groupby("candidate", sort=False), strict=True):
    ax.axhline(0, color=show.GREY, linewidth=1)
    ax.axhline(100 * part["true lift"].iloc[0], color=show.BLACK, label="True lift")
    ax.plot(part["rows"], 100 * part["lower bound"], "o-", label="Lower bound")
    ax.set(xscale="log", title=name, xlabel="Rows", xticks=sizes)
    ax.minorticks_off()
axes[0].set_ylabel("Lift (% of today's clicks)")
axes[-1].legend(loc="upper right")
show.figure(
    fig,
    "The smaller the gain, the more rows its certificate takes",
    caption="A candidate is certified where its lower bound is above zero.",
    alt="Three panels. In each, the lower bound rises towards the true lift as rows are added.",
)
show.table(
    found,
    "Lifts as a share of today's clicks. No true lift is below -100%, but in a small log noise can "
    "take an estimate or a bound there.",
    formats="+.0%",
    folded=True,
)
won = found.groupby("rows")["certified"].sum()
counts = ", ".join(f"{count} at {rows:,} rows" for rows, count in won.items())

# %%
show.say(
    f"Of the three candidates, the log certifies {counts}. Four times the rows only halve the "
    "bound's distance from the lift, so a gain a tenth as large takes a hundred times the log."
)

# %% [markdown]
# ## Why it fits in memory
#
# A policy gives a probability to every action in every row. The largest Open Bandit log has 12
# million rows and 80 items, so that is a billion numbers. But no estimator needs them together.
# Each turns row $i$ into a
# [score](../book/glossary.md#score) $s_i$, and its estimate $\hat V$ is the mean of the $n$ scores.
# So we can cut the log into chunks of rows, add up each chunk, and then add up the chunks:
#
# $$
# \hat V = \frac{1}{n} \sum_{i=1}^n s_i
#   = \frac{1}{n} \sum_{\text{chunks}} \; \sum_{i \in \text{chunk}} s_i .
# $$

# %%
small = world.log(50_000, seed=seed)
frame, total = small.to_pandas(), 0.0
for start in range(0, len(frame), 1000):
    chunk = frame.iloc[start : start + 1000]
    total += (chunk["reward"] * (chunk["action"] == 0) / chunk["propensity"]).sum()

table = ope.evaluate(small, ope.Fixed({0: 1}), estimators="ips")
assert np.isclose(total / len(frame), table["value"][0])

# %% [markdown]
# Summaries that can be combined like this are called *mergeable*, and the package's estimates and
# bounds are built from them. A bound needs only a histogram of the scores, and two histograms merge
# by adding their counts. A bootstrap needs only each resample's total. So one piece of code runs in
# memory, from disk and on a cluster, and gives the same answer.
#
# ## The full Open Bandit Dataset
#
# Download the full release from its makers, ZOZO, and name its zip or its folder:
#
# <!-- needs: the full release -->
# ```console
# $ ope report --campaign all --logger bts --data-dir open_bandit_dataset.zip --out all.html
# ```
#
# In Python that is `ope.load_obd("all", logger="bts", data_dir=...)`. We have tested this layout on
# the small release rearranged to match it, and the size on generated logs, but not on the real zip.
#
# To spread the scoring over machines, install the `dask` extra and add `--scheduler ADDRESS`, or
# call `log.distribute(address)` in Python.
#
# ## Beside pandas
#
# The timings below are read from the results of `benchmarks/speed.py`. Each is a whole process,
# from start-up to answer, on an idle Linux machine with two AMD EPYC cores. The files are
# generated, and we tuned on others of the same shapes. The machine is virtual, and its timings
# drift from minute to minute, so read a small gap as a tie.
#
# Most often the alternative is a few lines of pandas or Polars, which read four columns and put a
# normal bound on the lift, with standard errors clustered by user. Those lines trust the log.
# `ope certify` also checks every cell that it uses, runs the
# [checks of the whole log](../book/guarantees.md#checks-of-the-whole-log), and gives a bound that
# holds.
#
# - The *warehouse* job is a Parquet file of 4 million decisions with text ids, 1.3 million users,
#   500 items, and 21 columns that the question doesn't need. It is run again without those columns,
#   and as a CSV file, which pandas reads with its fastest parser (PyArrow's).
# - The *long log* has a row for each of 20 million items that were on offer. We time two versions
#   of the scripts. One checks that each request's probabilities sum to 1, as `ope` does. The other
#   is unchecked, and reads only the chosen items' rows.
# - The *events* job matches 4 million decisions to a separate table of purchases, and counts those
#   that came within three days.

# %% tags=["hide-input"]
results = "../benchmarks/results"
jobs = pd.read_csv(f"{results}/speed_warehouse.csv")
seconds = jobs.pivot_table("seconds", "job", "program", sort=False)
peaks = jobs.pivot_table("peak_mb", "job", "program", sort=False)
share = seconds["ope"] / seconds["pandas"]
show.table(
    seconds.assign(**{"ope / pandas": share}),
    "Seconds from files to a bound: the median of five runs.",
    formats=".2f",
)
show.table(peaks, "Peak memory in those runs, in MB.", formats=",.0f", folded=True)

# %%
show.say(f"""
    With all its checks, `ope` takes between {share.min():.1f} times as long as pandas
    ("{share.idxmin()}") and {share.max():.1f} times ("{share.idxmax()}"). The Polars script is the
    fastest of the three in {(seconds.idxmin(axis=1) == "Polars").sum()} of the {len(seconds)} jobs.
""")

# %% [markdown]
# ## Beside Open Bandit Pipeline
#
# Open Bandit Pipeline {cite:p}`saito2020` is the Python library for off-policy evaluation that was
# published with the dataset. The *reference job* is the paper's pipeline on a CSV file shaped like
# the Open Bandit Dataset, with 80 items and 3 positions. It splits 70/30, fits a logistic model,
# and evaluates four policies under IPS, SNIPS, DM and DR with 200 resamples. Open Bandit Pipeline
# fits a model for each position, while `ope` and a plain scikit-learn script fit one with the
# position as a feature. Before any timing, the benchmark checks that all three give the same
# estimates from the same predictions.

# %% tags=["hide-input"]
runs = pd.read_csv(f"{results}/speed_pipelines.csv").rename(
    columns={"peak_mb": "peak MB"}
)
reference = runs[runs["job"] == "reference"].set_index("program")
units = {"seconds": "Time (seconds)", "peak MB": "Peak memory (MB)"}
ours, theirs = (reference.loc[name] for name in ("ope", "Open Bandit Pipeline"))
fig, axes = show.subplots(1, 2, sharey=True, height=2.6)
colors = [show.BLUE if name == "ope" else show.GREY for name in reference.index]
for ax, (column, unit) in zip(axes, units.items(), strict=True):
    bars = ax.barh(reference.index, reference[column], color=colors)
    ax.bar_label(bars, fmt="{:,.1f}" if column == "seconds" else "{:,.0f}", padding=3)
    ax.set(xlabel=unit, xlim=(0, 1.4 * reference[column].max()))
    ax.grid(axis="y", visible=False)
axes[0].invert_yaxis()
show.figure(
    fig,
    f"A million rows: {theirs['seconds'] / ours['seconds']:.0f} times as fast as Open Bandit "
    f"Pipeline, in {ours['peak MB'] / theirs['peak MB']:.1%} of its memory",
    caption="The reference job: the median of three runs, or one run for the script. "
    "Parsing alone is Polars reading the whole file.",
    alt="Bars of each program's time and memory, labelled with their values.",
)
show.table(
    runs[runs["job"] != "reference"].replace("dense", "distinct", regex=True),
    "The same on a small log, and with trees on distinct contexts, which no two rows share.",
    formats=".1f",
    folded=True,
)

# %% [markdown]
# ## As logs grow
#
# A job takes a fixed time to start, and then a time that grows with its rows. So ten times the rows
# can take much less than ten times as long, above all in a small log.

# %% tags=["hide-input"]
units, growth, sources = (
    pd.read_csv(f"{results}/speed_{study}.csv").rename(columns={"peak_mb": "peak MB"})
    for study in ("units", "growth", "sources")
)
by_actions = sources["source"].str.endswith("actions")
for caption, grown in {
    "A log with three rows for each user, through ope certify, and one with four for each "
    "episode, through ope evaluate. The median of three runs.": units,
    "More rows, then more actions, in files like the reference job's. Here ope certify fits the "
    "model and judges the paper's policies. One run.": growth,
    "More actions, when the candidate is a column of probabilities. A million rows, and the median "
    "of three runs.": sources[by_actions].rename(columns={"source": "log"}),
    "The warehouse job in Python, from several sources. A lazy frame is a Polars query that runs "
    "only when its rows are needed. The median of three runs.": sources[~by_actions],
}.items():
    show.table(grown, caption, formats=".1f")

# %% tags=["hide-input"]
features = pd.read_csv(f"{results}/speed_features.csv")
wide = features.pivot_table("seconds", "feature", "rows", sort=False)
wide = wide.rename(columns="{:,} rows".format).rename_axis("operation")
familiar = [
    "read_log",
    "fit_reward_model, linear",
    "evaluate, a column",
    "evaluate, cross-fitted dr",
    "certify, a column",
    "certify, with a guardrail",
    "ope certify",
    "ope report",
]
longest = wide.loc[familiar, "1,000,000 rows"]
show.say(f"""
    On a million rows, none of the everyday operations below takes more than
    {np.ceil(longest.max()):.0f} seconds. The slowest is `{longest.idxmax()}`.
""")
show.table(
    wide.loc[familiar],
    "Seconds on a log with 10 actions. Only the commands, which start with ope, include start-up.",
    formats=".2f",
)
show.table(wide.drop(familiar), "The other operations.", formats=".2f", folded=True)

# %% [markdown]
# ## Where it breaks
#
# - **A text file is slower than Parquet**, since every line must be split to reach a few columns.
#   In Python, name the candidate's column in `read_log(columns=...)`, or the file is read again
#   for it.
# - **A long log costs more than its chosen rows**, because every offer is checked and scored.
# - **Time still follows rows × actions** for a policy that scores every action. A candidate given
#   as a column needs no such table, and costs far less.
# - **Trees on distinct contexts are slow.** A linear model's prediction is a term for the context
#   plus a term for the action, but a tree must be asked about every pair of the two.
# - **Models learn from at most a million rows**, a fixed sample of any larger log, and from fewer
#   if the context has over 60 columns. Estimates and certificates use every row.
# - **Some steps besides scoring keep a few numbers per row** in memory, such as splitting the log.
#   The manual lists the [limits of reading](../book/formats.md#limits).
#
# ## Recap
#
# - With rare clicks and many actions, certificates take hundreds of thousands to millions of rows.
# - Scores and sums let a log of any length be worked through a chunk at a time.
# - The cost is in the rows × actions that a model must score, and in reading the file.
#
# ## Exercises
#
# **1.** Why can't the percentile bootstrap's usual draw, $n$ rows out of $n$, be made a chunk at a
# time, and what replaces it?
#
# :::{dropdown} Solution
# The counts must add up to $n$, which ties the chunks together. With many rows each count is close
# to Poisson with mean 1, so we draw those independently, from the seed and the row's number. This
# is the *Poisson bootstrap*. Any machine can then work out its own rows' counts.
# :::
#
# **2.** The small gain needs a very large log. What would help more than waiting?
#
# :::{dropdown} Solution
# Logging the candidate's item more often. Under the uniform logger only one row in 34 speaks for
# it. Give `ope.certify` a `budget`, the share of today's clicks that a trial may lose. Then compare
# `rows_needed`, under today's logger, with `rows_needed_in_trial`, in such a trial.
# :::
