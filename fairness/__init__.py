"""Methods, models and metrics. Server code sees aggregates only.

Only a site step loads torch (`learner`, `networks`, `worst_fair`, `private.clipping`,
`private.smoothing`), so a coordinator or an auditor never does.
"""
