# %% [markdown]
# # At scale
#
# [The paper](dataset.ipynb) stops at 10,000 rows, where
# [none of its candidates is certified](audit.ipynb). Your log may have ten million.
# What becomes possible there, and will it run on your laptop?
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
# items are better than the rest, and each candidate shows one of them nine times in ten.

# %%
import numpy as np
import pandas as pd

import ope
from ope import show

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
show.table(found, "Lifts as a share of today's clicks.", formats="+.0%", folded=True)
won = found.groupby("rows")["certified"].sum()
counts = ", ".join(f"{count} at {rows:,} rows" for rows, count in won.items())

# %%
show.say(
    f"Of the three candidates, the log certifies {counts}. The bound closes in as the square root "
    "of the rows, so a gain a tenth as large takes a hundred times the log."
)

# %% [markdown]
# ## Why it fits in memory
#
# A policy gives a probability to every action in every row. For the largest Open Bandit log, that
# is a billion numbers. But no estimator needs them together. Each turns a row into a
# [score](../book/glossary.md#score) $s_i$ and takes a mean, and sums can be added in any grouping:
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
# The package does the same for everything else. A bound needs only a histogram of the scores, and
# histograms add. A bootstrap needs only each resample's total, and those add too. So one piece of
# code runs in memory, from disk and on a cluster, and gives the same answer.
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
# give `ope.read_log` a Dask frame.
#
# ## Beside other tools
#
# The timings below are read from the results of `benchmarks/speed.py`, which runs `ope` beside
# Open Bandit Pipeline and a plain scikit-learn script. Each is a whole process, from start-up to
# answer, on an idle Linux machine with two AMD EPYC cores. Short runs are the median of three or
# five; long ones ran once.
#
# The *reference job* reads a generated CSV file shaped like the Open Bandit Dataset, with 80 items
# and 3 positions. It splits 70/30, fits a logistic model, and evaluates four policies under IPS,
# SNIPS, DM and DR with 200 resamples. The other jobs change the file or the model. Open Bandit
# Pipeline fits one model per position, while `ope` and the script fit one with the position as a
# feature. For trees, `ope` gives each category one number where the others give it a column.
# Before any timing, the benchmark checks that all three give the same estimates from the same
# predictions.

# %% tags=["hide-input"]
results = "../benchmarks/results"
runs = pd.read_csv(f"{results}/speed_pipelines.csv")
ours = runs[runs["program"] == "ope"].set_index("job")
peer = runs[runs["program"] == "Open Bandit Pipeline"].set_index("job")
faster, lighter = peer["seconds"] / ours["seconds"], peer["peak_mb"] / ours["peak_mb"]

reference = runs[runs["job"] == "reference"].iloc[::-1]
fig, axes = show.subplots(1, 2, sharey=True, height=2.4)
units = {"seconds": "Time (seconds)", "peak_mb": "Peak memory (MB)"}
for ax, (column, unit) in zip(axes, units.items(), strict=True):
    colors = [
        show.BLUE if name == "ope" else show.GREY for name in reference["program"]
    ]
    bars = ax.barh(reference["program"], reference[column], color=colors)
    ax.bar_label(bars, fmt="{:,.1f}" if column == "seconds" else "{:,.0f}", padding=3)
    ax.set(xlabel=unit, xlim=(0, 1.35 * reference[column].max()))
    ax.grid(axis="y", visible=False)
show.figure(
    fig,
    f"A million rows: {faster['reference']:.0f} times as fast as Open Bandit Pipeline, "
    f"in {1 / lighter['reference']:.0%} of its memory",
    caption="The reference job, from CSV file to estimates with intervals.",
    alt="Bars of time and memory for three programs. Those of ope are the shortest by far.",
)
names = {"peak_mb": "peak MB", "call_seconds": "the call alone"}
runs["× ope's time"] = runs["seconds"] / runs["job"].map(ours["seconds"])
show.table(runs.rename(columns=names), "Every job, in each program.", formats=".1f")

# %% [markdown]
# Where the candidate is a column of the log, the tool to beat is Vowpal Wabbit's `vw-estimators`,
# which makes a Python call for each row. Here both give IPS, SNIPS and intervals for a million
# rows. Its Gaussian and Cressie-Read intervals are approximate, and its confidence sequence is the
# counterpart of our default.

# %% tags=["hide-input"]
column = pd.read_csv(f"{results}/speed_column.csv")
show.table(column.rename(columns=names), "Seconds for a million rows.", formats=".2f")
times = column.set_index("program")[["call_seconds", "seconds"]]
call, process = times.loc["vw-estimators, asymptotic"] / times.loc["ope.evaluate"]

# %%
show.say(
    f"The call is {call:.0f} times as fast as with the approximate intervals. As a whole process "
    f"it is {process:.0f} times as fast, because most of our time then goes on imports."
)

# %% [markdown]
# ## As logs grow
#
# Next is `ope certify` from file to verdict. With no candidate given, it fits the model and judges
# the paper's policies. These and the times of single features are from one run each.

# %% tags=["hide-input"]
growth = pd.read_csv(f"{results}/speed_growth.csv")
show.table(growth.rename(columns=names), "More rows, then more actions.", formats=".1f")

features = pd.read_csv(f"{results}/speed_features.csv")
wide = features.pivot_table("seconds", ["interface", "feature"], "rows", sort=False)
show.table(
    wide.rename(columns="{:,} rows".format),
    "Seconds for each feature, on a log with 10 actions. Python's times leave out imports.",
    formats=".2f",
    folded=True,
)

# %% [markdown]
# ## Where it breaks
#
# - **Time still follows rows × actions** for a policy that scores every action. A candidate given
#   as a column costs the same however many actions there are.
# - **Trees on distinct contexts are slow.** A linear model's prediction splits into a context term
#   and an action term, but a tree must be asked about every pair.
# - **Models learn from at most a million rows**, a fixed sample of any longer log, and from fewer
#   if the context has over 60 columns. Estimates and certificates use every row.
# - **Some things keep a few numbers per row** in memory: splits, bids, long logs and events.
# - **Past 256 MB, the columns in use go to the temporary folder**, which is emptied afterwards.
#   Numbers in Parquet files are the exception: they are scanned where they lie.
# - **A text file is parsed again** for columns that are named after it was read. Parquet isn't.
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
# The counts must add up to $n$, which ties the chunks together. In a long log each count is close
# to Poisson with mean 1, so we draw those independently, from the seed and the row's number. Any
# machine can then work out its own rows' counts.
# :::
#
# **2.** The small gain needs a very long log. What would help more than waiting?
#
# :::{dropdown} Solution
# Logging the candidate's item more often. Under the uniform logger only one row in 34 speaks for
# it. Ask `ope.certify` with a `budget`, and compare `rows_needed` with `rows_needed_in_trial`.
# :::
