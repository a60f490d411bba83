"""WFDS's reference domain: a Gaussian with the mean and covariance of all sites' inputs."""

from collections.abc import Callable

import numpy as np

from fairsum_fairness.computation import Computation, Query
from fairsum_fairness.fields import Argument, Array, Arrays, Field, Kind
from fairsum_fairness.models.learner import Learner
from fairsum_fairness.problem import Model, Problem
from fairsum_fairness.site_data import SiteData

_WIDEST_FULL_COVARIANCE = 512


class ReferenceDomain(Computation):
    """Sums the inputs x and their products x x^T. For wide inputs, only the diagonal of x x^T."""

    averaged = ("first", "second")

    def __init__(self, problem: Problem, learner_of: Callable[[SiteData], Learner]) -> None:
        super().__init__(problem)
        self._learner_of = learner_of

    @property
    def spread_shape(self) -> tuple[int, ...]:
        """The shape of the second moments: a full matrix, or its diagonal for wide inputs."""
        width = self.problem.inputs
        return (width, width) if width <= _WIDEST_FULL_COVARIANCE else (width,)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return Model.arguments(self.problem)

    @property
    def fields(self) -> tuple[Field, ...]:
        first = "the total of each model input, which counts the records of each category"
        second = "the totals of the inputs' products, which count the pairs of categories"
        return (
            Field("first", (self.problem.inputs,), Kind.STATISTIC, None, first),
            Field("second", self.spread_shape, Kind.STATISTIC, None, second),
        )

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        first = np.zeros(self.problem.inputs)
        second = np.zeros(self.spread_shape)
        for part in self._learner_of(data).standardised(query.model):
            inputs = part.astype(np.float64)
            first += inputs.sum(axis=0)
            second += inputs.T @ inputs if second.ndim == 2 else np.square(inputs).sum(axis=0)
        return {"first": first, "second": second}


def fit(aggregate: Arrays, records: int) -> tuple[Array, Array]:
    """The mean, and the symmetric root of the covariance.

    One-hot columns make the covariance singular, so it has no Cholesky factor.
    """
    mean = aggregate["first"] / records
    second = aggregate["second"] / records
    if second.ndim == 1:
        return mean, np.sqrt((second - mean**2).clip(0))
    values, vectors = np.linalg.eigh(second - np.outer(mean, mean))
    return mean, (vectors * np.sqrt(values.clip(0))) @ vectors.T
