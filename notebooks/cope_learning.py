# %% [markdown]
# # Learning with borrowed rows
#
# So far someone handed us a candidate. Now the new country needs one, and its best items may be
# among those that it has never shown. Can we *learn* a policy for it from other countries' logs?
#
# If we can estimate a policy's value, we can climb that estimate. That idea goes by the name
# COPE-PG, for policy gradient. The slides of {cite:authors}`natsubori_cope` don't spell it out,
# so the learner here is our own version.

# %% tags=["parameters"]
first_world = 100
worlds = 8
target_rows = 100
source_rows = 300

# %% [markdown]
# ## The gradient
#
# The policy is a softmax of linear scores, $\pi_\theta(a \mid x) \propto \exp(z^\top \theta_a)$,
# where $z$ holds a constant and the context's features. The [COPE estimate](cope_estimator.ipynb)
# is linear in the policy's probabilities, so it can be written with a fixed table of payoffs:
#
# $$
# \hat V(\theta) = \sum_{i \in C} \sum_a \pi_\theta(a \mid x_i)\, m_{ia},
# $$
#
# $$
# \begin{aligned}
# m_{ia} = {} & \frac{\mathbf 1[i \in T]}{n^T}\, \hat q^T(x_i, a) \\
# & + \frac{\mathbf 1[a = a_i]}{n^C}\, \frac{r_i - \hat q^T(x_i, a_i)}{p^C(a_i \mid x_i)}.
# \end{aligned}
# $$
#
# In a target row, every action's payoff starts from the model's prediction. In any row, the
# logged action also gets its weighted residual. The gradient moves each row towards the actions
# that pay more than its current average, $\bar m_i = \sum_a \pi_\theta(a \mid x_i)\, m_{ia}$:
#
# $$
# \nabla_{\theta_a} \hat V = \sum_{i \in C} z_i\, \pi_\theta(a \mid x_i)
# \, (m_{ia} - \bar m_i).
# $$
#
# Here it is in NumPy. For brevity we leave out the model ($\hat q = 0$) and the density ratios.

# %%
import numpy as np
import pandas as pd
from scipy.special import softmax

import _cope
import ope
from ope import show

sizes = {"target_rows": target_rows, "source_rows": source_rows}
world = _cope.World(first_world, **sizes)
log = world.log()
rows = log.to_pandas().query("domain in @world.cluster")
x, n = rows[list(log.context)].to_numpy(), len(rows)
z, logged = np.column_stack([np.ones(n), x]), (np.arange(n), rows.action)

p_C = sum(np.mean(rows.domain == k) * world.loggers[k](x) for k in world.cluster)
payoffs = np.zeros(p_C.shape)
payoffs[logged] = rows.reward / p_C[logged] / n


# %%
def climb(theta):
    pi = softmax(z @ theta, axis=1)
    average = (pi * payoffs).sum(axis=1, keepdims=True)
    return average.sum(), z.T @ (pi * (payoffs - average))


# %% [markdown]
# Check both outputs: the value against `ope`, and the gradient against a small step.

# %%
theta, step = np.random.default_rng(0).normal(size=(2, z.shape[1], p_C.shape[1]))
value, gradient = climb(theta)


def by_ope(theta):
    bare = {"reward_model": np.zeros(p_C.shape[1]), "ratios": "same"}
    given = {"target": "T", "loggers": world.loggers, "cluster": world.cluster}
    policy = _cope.Linear(theta, greedy=False)
    return ope.evaluate_across(log, policy, **given, **bare).value


slope = (by_ope(theta + 1e-5 * step) - by_ope(theta - 1e-5 * step)) / 2e-5
print(f"value: by hand {value:.4f}, ope {by_ope(theta):.4f}")
print(f"slope: by hand {(gradient * step).sum():.4f}, ope {slope:.4f}")

# %% [markdown]
# ## Climbing too far
#
# Start from the uniform policy and follow the gradient. In a simulator we can watch the true value
# beside the estimate.

# %%
theta, path = np.zeros(theta.shape), {}
for steps in range(1001):
    value, gradient = climb(theta)
    if steps in (0, 3, 10, 30, 100, 300, 1000):
        truth = world.value(_cope.Linear(theta, greedy=False))
        path[steps] = {"Estimate": value, "True value": truth}
    theta = theta + 3 * gradient
path = pd.DataFrame(path).T.rename_axis("Steps")

# %% tags=["hide-input"]
fig, ax = show.subplots(height=3.2)
ax.plot(path["Estimate"], "s--", color=show.BLUE, label="Estimate on the training rows")
ax.plot(path["True value"], "o-", color=show.BLACK, label="True value")
ax.set_xscale("symlog", linthresh=3, linscale=0.5)
ax.set_xticks(path.index, path.index)
ax.set(xlabel="Gradient steps", ylabel="Value", xlim=(-0.3, 1300))
ax.legend()
end = path.iloc[-1]
show.figure(
    fig,
    f"The estimate climbs to {end['Estimate']:.1f}, "
    f"but the true value only to {end['True value']:.1f}",
    caption="Plain gradient ascent on the COPE estimate, with no model and no penalty.",
    alt="Two curves rise together, and then the estimate pulls away from the true value.",
)
show.table(path, "The figure's numbers.", formats=".2f", folded=True)

# %% [markdown]
# The policy learns to pick the rows that happened to be lucky. So `ope.learn_across` starts from
# a policy that nearly always takes the reward model's favourite, and pays a `penalty` for moving
# away from it. The penalty weighs less as the log grows. To judge the result, use fresh rows:
# `ope` refuses the ones that it was learned from.

# %%
policy = ope.learn_across(log, target="T", loggers=world.loggers)
fresh = ope.evaluate_across(world.log(1), policy, target="T", loggers=world.loggers)
print(f"on fresh rows {fresh.value:.1f}, truth {world.value(policy):.1f}")

# %% [markdown]
# ## Against the alternatives
#
# Give the same learner the target's rows alone, or all rows pooled as if they were the target's.
# In both cases it climbs plain DR.

# %% tags=["hide-input"]
drawn = range(first_world, first_world + worlds)
values = {
    (f"{new:.0%}", seed): _cope.learned(_cope.World(seed, new=new, **sizes), 0)
    for new in (0, 0.4, 0.8)
    for seed in drawn
}
means = pd.DataFrame(values).T.groupby(level=0).mean().rename_axis("New actions")
ideal = [_cope.World(seed) for seed in drawn]
best = np.mean([w.value(_cope.Linear(w.weights[0], greedy=True)) for w in ideal])

fig, ax = show.subplots(height=4.4)
colors = [show.RED, show.ORANGE, show.GREEN, show.BLUE]
for name, color in zip(means, colors, strict=True):
    ax.plot(means[name], "o-" if "COPE" in name else "s--", color=color, label=name)
ax.axhline(best, color=show.BLACK, linewidth=1, label="Best possible")
ax.set(
    xlabel="Share of actions that are new to the target",
    ylabel="True value",
    ylim=(0, None),
)
fig.legend(loc="outside lower center", ncols=2)
reached = means.iloc[-1] / best
show.figure(
    fig,
    f"With 80% new actions, COPE-PG reaches {reached['COPE-PG (default)']:.0%} of the best "
    f"value, and pooling {reached['Pooled']:.0%}",
    caption=f"The true value of each learned policy, averaged over {worlds} worlds.",
    alt="Four lines under a ceiling. The one for the target alone is lowest.",
)
show.table(means, formats=".2f")

# %% [markdown]
# The target alone has too few rows to learn much, even when no action is new. Pooling learns what
# the average domain likes, which is a fair start, since all domains share part of their taste.
# The stored results of `benchmarks/cope.py` repeat this on more worlds.

# %% tags=["hide-input"]
study = pd.read_csv("../benchmarks/results/cope_learning.csv")
study = study[study.method.isin(["Target alone", "Pooled", "COPE-PG (default)"])]
won = study.beaten.astype(str) + " of " + study.worlds.astype(str)
study["Worlds in which COPE-PG beats it"] = won.mask(study.method.str.contains("COPE"))
words = {"new": "New actions", "method": "Learner", "value": "True value"}
show.table(
    study.drop(columns=["beaten", "worlds"]).rename(columns=words),
    "The longer run.",
    formats={"New actions": ".0%", "True value": ".2f"},
)

# %% [markdown]
# ## Does the gradient help?
#
# A huge penalty keeps the policy where it starts, at the favourites of the cluster's reward
# model. Try that with the default model, and with a useless one that predicts the same for every
# action.

# %% tags=["hide-input"]
stages = []
for seed in drawn:
    other = _cope.World(seed, **sizes)
    given = {"target": "T", "loggers": other.loggers, "cluster": other.cluster}
    for name, model in {"Default": None, "Useless": "constant"}.items():
        for stage, penalty in {"At the start": 1e9, "After climbing": 1}.items():
            policy = ope.learn_across(
                other.log(), reward_model=model, penalty=penalty, **given
            )
            stages.append({"Model": name, stage: other.value(policy)})
show.table(pd.DataFrame(stages).groupby("Model").mean(), "True values.", formats=".2f")

# %% [markdown]
# These rewards are linear, so the default model has the right shape and leaves the gradient little
# to correct. The gradient earns its keep when the model is wrong: wherever some member has tried
# an action, the COPE estimate doesn't rest on the model.
#
# ## Recap
#
# - The COPE estimate is a sum of probabilities times payoffs, so its gradient is one line.
# - Climbing an estimate inflates it. Judge a learned policy on rows that it hasn't seen.
# - Most of the gain comes from borrowing at all, and the rest from borrowing the right rows.
#
# ## Exercises
#
# **1.** Which actions can `learn_across(..., cluster="target")` choose?
#
# :::{dropdown} Solution
# Only those in the target's own log. The policy gives probability zero to any action that no member
# has taken, as `policy.predict(log)` shows: nothing but the model's guess would speak for it.
# :::
#
# **2.** In the NumPy version, add 10 to every reward and climb again. What goes wrong?
#
# :::{dropdown} Solution
# With no model, every logged action now has a large positive payoff, largest where $p^C$ is small.
# The policy is drawn to whatever was logged, whether or not it was good. A model takes the 10 out
# of the residuals.
# :::
