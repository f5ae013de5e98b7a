# %%
from ope.report import sections
from ope.report.study import Study

# %% tags=["parameters"]
settings = {"campaign": "women"}  # the options of `ope report`

# %%
study = Study(**settings)  # see study.log, study.candidates, study.certificate, study.estimates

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
