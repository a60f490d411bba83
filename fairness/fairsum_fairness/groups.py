"""Sums by training group."""

from dataclasses import replace

import numpy as np

from fairsum_fairness.fields import Array, Arrays, Field, Kind
from fairsum_fairness.problem import NO_GROUP, Problem


def by_group(problem: Problem, groups: Array, values: Array | None = None) -> Array:
    """The sum of `values` in each group. Without `values`, each group's number of records."""
    if groups.ndim > 1:  # each record's shares
        totals: Array = groups.sum(axis=0) if values is None else values @ groups
        return totals
    return with_no_group_first(problem, groups, values)[1:]


def with_no_group_first(problem: Problem, groups: Array, values: Array | None = None) -> Array:
    """As `by_group`, with one more place at the front for the records in no group."""
    if groups.ndim > 1:
        return np.append(0.0, by_group(problem, groups, values))
    return np.bincount(groups - NO_GROUP, values, problem.groups + 1)


def count_kind(problem: Problem) -> Kind:
    """The kind of a count by group after the census. Inferred groups have parts of records."""
    return Kind.STATISTIC if problem.grouping else Kind.COUNT


def count_field(problem: Problem) -> Field:
    """The field that counts each group's training records."""
    meaning = "the number of training records in each group"
    return Field("group_count", (problem.groups,), Kind.COUNT, 1.0, meaning)


def risk_fields(problem: Problem) -> tuple[Field, ...]:
    """The fields from which `risks` computes each group's mean loss."""
    meaning = "the total loss of each group's training records"
    loss = Field("group_loss", (problem.groups,), Kind.STATISTIC, None, meaning)
    return loss, replace(count_field(problem), kind=count_kind(problem))


def risk_sums(problem: Problem, groups: Array, losses: Array) -> dict[str, Array]:
    """A site's values for `risk_fields`, from the group and the loss of each record."""
    return {
        "group_loss": by_group(problem, groups, losses),
        "group_count": by_group(problem, groups),
    }


def risks(aggregate: Arrays) -> Array:
    """Each group's mean loss; NaN for a group with no record in this sum."""
    counts = aggregate["group_count"]
    return np.where(counts >= 1, aggregate["group_loss"] / np.maximum(counts, 1), np.nan)
