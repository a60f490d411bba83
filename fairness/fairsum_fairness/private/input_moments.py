"""The sum that fits the reference domain of private WFDS, a diagonal Gaussian."""

import numpy as np

from fairsum_fairness.computation import Computation, Query
from fairsum_fairness.fields import Arrays, Field, Kind
from fairsum_fairness.site_data import SiteData


class InputMoments(Computation):
    """Sums each input that is not standardised, and its square.

    These give the mean and the variance of the one-hot columns and of the pixels.
    """

    averaged = ("first", "second")

    @property
    def fields(self) -> tuple[Field, ...]:
        shape = (self.problem.inputs - self.problem.numeric,)
        bound = self.problem.input_norm
        return (
            Field("first", shape, Kind.STATISTIC, bound, "the count of each category, or pixel"),
            Field("second", shape, Kind.STATISTIC, bound, "the total of its squares"),
        )

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        first, second = (np.zeros(field.shape) for field in self.fields)
        for part in data.autograd_clipping_learner.parts(len(data.train)):
            inputs = self.problem.bounded(data.train.inputs[part, self.problem.numeric :])
            first = first + inputs.sum(axis=0)
            second = second + np.square(inputs).sum(axis=0)
        return {"first": first, "second": second}
