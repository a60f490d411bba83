"""Logistic models and MLPs on a CPU, in numpy.

For these models, loading torch and building its graph take longer than the arithmetic. The tests
compare the results with autograd's.
"""

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.models.dense_network import DenseNetwork
from fairsum_fairness.models.learner import Learner, Slope
from fairsum_fairness.outcomes.base import Assessment
from fairsum_fairness.problem import Model, Problem

_MOST_ACTIVATIONS = 2**18  # in a micro-batch, so that they stay in cache
_FEWEST_ROWS = 256  # with fewer, reading the weights from memory costs more than the arithmetic
_MOST_ROWS = 4096
_MOST_WIDE_ACTIVATIONS = 2**26  # a very wide model takes fewer rows still, to fit in memory


class DenseLearner(Learner):
    """The numpy learner. An overflow raises no warning: it shows as a sum that is not finite."""

    def __init__(self, problem: Problem, inputs: Array) -> None:
        super().__init__(problem, inputs)
        usual = min(max(_MOST_ACTIVATIONS // problem.activations, _FEWEST_ROWS), _MOST_ROWS)
        self.micro_batch = min(usual, max(_MOST_WIDE_ACTIVATIONS // problem.activations, 1))

    @np.errstate(all="ignore")
    def gradient(
        self,
        model: Model,
        rows: Array | None,
        labels: Array,
        weights: Array,
        slope: Slope | None = None,
    ) -> tuple[Array, Array]:
        network = self.network(model)
        losses = np.empty(len(labels))
        total = np.zeros(self.problem.parameters, np.float32)
        totals = DenseNetwork(self.problem, total)
        for part in self.parts(len(labels)):
            inputs = self.inputs(part if rows is None else rows[part])
            *activations, outputs = network.forward(inputs)
            assessment = self.outcome.assess(outputs, labels[part])
            losses[part] = assessment.losses()
            factors = weights[part] * slope(losses[part]) if slope else weights[part]
            slopes = assessment.first_derivatives() * factors
            network.add_gradient(totals, activations, slopes.astype(np.float32))
        return total, losses

    @np.errstate(all="ignore")
    def score(self, model: Model, labels: Array) -> tuple[Array, Array]:
        network = self.network(model)
        losses = np.empty(len(labels))
        predictions = np.empty((self.problem.outcome.outputs, len(labels)))
        for part in self.parts(len(labels)):
            records = len(labels[part])
            assessment = self._assess(network, self.inputs(part), labels[part])
            losses[part] = assessment.losses()[:records]
            predictions[:, part] = assessment.predictions()[:, :records]
        return losses, predictions.T

    def _assess(self, network: DenseNetwork, inputs: Array, labels: Array) -> Assessment:
        """The assessment of a micro-batch. A subclass may add padding after its records."""
        return self.outcome.assess(network.forward(inputs)[-1], labels)

    def network(self, model: Model) -> DenseNetwork:
        """The model's layers. This also standardises the inputs for it."""
        self._standardise(model)
        # The parameters may be an unaligned view of a received message, which BLAS cannot use.
        aligned = np.require(model.parameters, np.float32, ["ALIGNED", "C"])
        return DenseNetwork(self.problem, aligned)

    def inputs(self, rows: Array | slice) -> Array:
        """The standardised inputs of these rows. Call `network` first."""
        return self._inputs[rows]
