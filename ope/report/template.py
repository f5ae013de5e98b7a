# %% tags=["parameters"]
settings = {"campaign": "women"}  # the options of `ope report`

# %%
from ope.report import sections
from ope.report.study import Study

study = Study(**settings)  # see study.log, study.policies, study.certificate, study.estimates

# %% tags=["verdict"]
sections.verdict(study)

# %%
sections.next_steps(study)

# %%
sections.lifts(study)

# %%
sections.estimates(study)

# %%
sections.overlap(study)

# %%
sections.segments(study)

# %%
sections.published_rule(study)

# %%
sections.provenance(study)

# %%
sections.result(study)
