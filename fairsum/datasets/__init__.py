"""Example data sets, public and generated, each with a plan."""
