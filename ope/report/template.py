# %%
from ope.report import sections
from ope.settings.analysis import Analysis
from ope.settings.names import in_folder

# %% tags=["parameters"]
settings = {"campaign": "women"}  # the options of `ope report`
folder = None  # where the files that they name are, if they are given by name alone

# %%
# See its .log, .candidates, .certificate and .estimates
analysis = Analysis(**in_folder(settings, folder))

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
