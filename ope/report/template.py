# %% tags=["style"]
from ope.report import crosschecks, provenance, sections
from ope.settings.analysis import Analysis
from ope.settings.names import in_folder

sections.style()

# %% tags=["parameters"]
settings = {"campaign": "women"}  # the options of `ope report`
folder = None  # where the files that they name are, if they are given by name alone

# %%
# See its .log, .candidates, .certificate and .estimates
analysis = Analysis(**in_folder(settings, folder))
sections.decision(analysis)

# %%
sections.evidence(analysis)

# %%
sections.over_time(analysis)

# %%
sections.candidates(analysis)

# %%
sections.segments(analysis)

# %%
crosschecks.estimates(analysis)

# %%
crosschecks.weights(analysis)

# %%
crosschecks.published_rule(analysis)

# %%
provenance.to_reproduce(analysis)
