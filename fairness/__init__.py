"""Methods, models and metrics. Server code sees aggregates only.

Only a site step or a plug-in loads torch. An auditor never does, nor a coordinator without one.
"""
