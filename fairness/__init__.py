"""Methods, models and metrics. Server code sees aggregates only.

Only `fairness.learner` imports torch, so a coordinator or an auditor never loads it.
"""
