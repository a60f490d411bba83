"""Fairsum: train one fair model across institutions, on masked sums alone.

The public surface is the `fairsum` command and the files that it writes; see docs/cli.md.
"""

__version__ = "0.1.0"
