# %%
from ope.report import sections
from ope.settings.analysis import Analysis

# %% tags=["parameters"]
settings = {"campaign": "women"}  # the options of `ope report`

# %%
analysis = Analysis(**settings)  # see its .log, .candidates, .certificate and .estimates

# %% tags=["verdict"]
sections.verdict(analysis)

# %%
sections.next_steps(analysis)

# %%
sections.lifts(analysis)

# %%
sections.estimates(analysis)

# %%
sections.overlap(analysis)

# %%
sections.segments(analysis)

# %%
sections.published_rule(analysis)

# %%
sections.provenance(analysis)

# %%
sections.result(analysis)
