"""Example data sets: two public ones that are fetched, and two that are generated."""
