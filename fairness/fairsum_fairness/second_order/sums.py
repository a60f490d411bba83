"""What one round sums: each group's cost and gradient, and one Hessian under the groups' weights.

A group's cost is the objective of FedMinMax if that group has all the weight. So it includes the
records in no group, which count the same under any weights, and their gradient needs no field.
"""

from dataclasses import dataclass

import numpy as np

from fairsum_fairness import groups
from fairsum_fairness.computation import Population, Query
from fairsum_fairness.fields import Array, Arrays, Field, Kind
from fairsum_fairness.methods.group_weights import importance
from fairsum_fairness.problem import NO_GROUP, Problem
from fairsum_fairness.record_weights import RecordWeights
from fairsum_fairness.regression.triangle import Triangle
from fairsum_fairness.second_order.linear import LinearForm
from fairsum_fairness.site_data import SiteData

# Derivatives travel as means, whose size does not grow with the records. In this unit, a mean of
# up to 2^20 fits the encoding of a statistic, and a site rounds it by under 1e-11.
_UNIT = 2.0**10


@dataclass(frozen=True)
class Measurement:
    """The costs and gradients of the groups that have records, and the Hessian."""

    costs: Array
    gradients: Array
    hessian: Array

    def with_decay(self, coefficients: Array, weight_decay: float) -> "Measurement":
        """The same, with the L2 penalty added to every group's cost."""
        return Measurement(
            self.costs + weight_decay / 2 * coefficients @ coefficients,
            self.gradients + weight_decay * coefficients,
            self.hessian + weight_decay * np.eye(len(coefficients)),
        )


def _record_factors(counts: Array) -> Array:
    """A record's importance if its own group has all the weight. It is 0 for an empty group."""
    return np.where(counts > 0, counts.sum() / np.maximum(counts, 1), 0.0)


class SecondOrderSums:
    """The fields of a round, a site's values of them, and what their sum means."""

    def __init__(self, problem: Problem, form: LinearForm) -> None:
        self._problem = problem
        self._form = form
        self._triangle = Triangle(form.size)

    @property
    def fields(self) -> tuple[Field, ...]:
        """The arrays that `of_site` returns."""
        shape = (self._problem.groups, self._form.size)
        gradients = "each group's own gradient, with that of any records in no group added to each"
        hessian = (
            "for each pair of inputs, the total of their product, weighted by the curvature and "
            "by the groups' weights"
        )
        ungrouped = "the total loss of any training records in no group"
        return (
            Field("group_gradients", shape, Kind.STATISTIC, None, gradients),
            Field("hessian", self._triangle.shape, Kind.STATISTIC, None, hessian),
            *groups.risk_fields(self._problem),
            Field("ungrouped_loss", (1,), Kind.STATISTIC, None, ungrouped),
        )

    @np.errstate(all="ignore")  # an overflow shows as a sum that is not finite
    def of_site(self, data: SiteData, query: Query) -> Arrays:
        """One site's values, at the query's model and weights."""
        form = self._form
        train = data.train
        counts = query.population.group_counts
        factors = _record_factors(counts)
        record_weights = np.ones(len(train)) * RecordWeights.of(train, query).in_group
        coefficients = form.coefficients(query.model.parameters)
        gradients = np.zeros((len(counts), form.size))
        hessian = np.zeros((form.size, form.size))
        losses = np.zeros(len(train))
        learner = data.train_learner
        batches = learner.standardised(query.model)
        for part, inputs in zip(learner.parts(len(train)), batches, strict=True):
            fit = form.fit(coefficients, learner.outcome, inputs, train.labels[part])
            own = train.groups[part]
            weights = record_weights[part]
            losses[part] = weights * fit.assessment.losses()
            gradients += form.gradients(fit, weights * _importance_by_group(factors, own))
            form.add_hessian(
                hessian, fit, weights * importance(query.arrays["weights"], counts, own)
            )
        unit = _UNIT / query.population.records
        return {
            "group_gradients": unit * gradients,
            "hessian": unit * self._triangle.packed(hessian),
            **groups.risk_sums(self._problem, train.groups, losses),
            "ungrouped_loss": groups.with_no_group_first(self._problem, train.groups, losses)[:1],
        }

    def measurement(self, aggregate: Arrays, population: Population) -> Measurement:
        """What the sum of all sites' values says."""
        counts = population.group_counts
        held = counts > 0
        totals = _record_factors(counts) * aggregate["group_loss"] + aggregate["ungrouped_loss"]
        return Measurement(
            totals[held] / population.records,
            aggregate["group_gradients"][held] / _UNIT,
            self._triangle.unpacked(aggregate["hessian"]) / _UNIT,
        )


def _importance_by_group(factors: Array, own: Array) -> Array:
    """Each record's importance, by column, if the group of that row has all the weight."""
    by_group = factors[:, None]
    if own.ndim > 1:  # each record's shares
        return by_group * own.T
    is_member = own == np.arange(len(factors))[:, None]
    # The row of an empty group stays 0, or it would show the records in no group on their own.
    importances: Array = by_group * is_member + (by_group > 0) * (own == NO_GROUP)
    return importances
