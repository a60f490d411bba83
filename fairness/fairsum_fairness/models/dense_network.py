"""The forward and backward passes of a logistic model or an MLP, in numpy.

Activations have a row for each unit and a column for each record, which makes sums over the outputs
fast. A *slope* is the derivative of some objective with respect to an activation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.problem import Problem


class DenseLayer(NamedTuple):
    """Views of a flat vector: a layer's parameters, or a gradient with respect to them."""

    weight: Array
    bias: Array


class DenseNetwork:
    """A flat vector, seen as the problem's layers."""

    def __init__(self, problem: Problem, flat: Array) -> None:
        self.layers: list[DenseLayer] = []
        start = 0
        for outputs, inputs in (layer.weight for layer in problem.layers):
            middle = start + outputs * inputs
            weight = flat[start:middle].reshape(outputs, inputs)
            start = middle + outputs
            self.layers.append(DenseLayer(weight, flat[middle:start]))
        # A last layer without inputs holds only the shifts that make one score into many outputs.
        self.shifts = None if self.layers[-1].weight.size else self.layers.pop().bias

    @staticmethod
    def product(left: Array, right: Array) -> Array:
        """The matrix product, which a subclass may take in another way."""
        found: Array = left @ right
        return found

    def forward(self, inputs: Array) -> list[Array]:
        """The input of each layer, followed by the outputs. `inputs` has a row for each record."""
        values = [inputs.T]
        for weight, bias in self.layers:
            outputs = self.product(weight, values[-1])
            outputs += bias[:, None]
            is_hidden = len(values) < len(self.layers)
            values.append(np.maximum(outputs, 0, out=outputs) if is_hidden else outputs)
        if self.shifts is not None:
            values[-1] = values[-1] + self.shifts[:, None]
        return values

    def backward(self, activations: list[Array], slopes: Array) -> Iterator[Array]:
        """From the `slopes` at the model's outputs, yield those at each layer's, the last first."""
        if self.shifts is not None:
            slopes = slopes.sum(0, keepdims=True)
        yield slopes
        for depth in range(len(self.layers) - 1, 0, -1):
            slopes = self.layers[depth].weight.T @ slopes
            slopes *= (activations[depth] > 0).astype(slopes.dtype)  # the derivative of ReLU
            yield slopes

    def add_gradient(self, total: "DenseNetwork", activations: list[Array], slopes: Array) -> None:
        """Add the objective's gradient with respect to the parameters to `total`."""
        if total.shifts is not None:
            total.shifts += slopes.sum(1)
        layers = zip(total.layers[::-1], activations[::-1], strict=True)
        for ((of_weight, of_bias), given), own in zip(
            layers, self.backward(activations, slopes), strict=True
        ):
            of_weight += own @ given.T
            of_bias += own.sum(1)

    def input_slopes(self, activations: list[Array], slopes: Array) -> Array:
        """The objective's gradient with respect to the inputs, with a row for each record."""
        *_, first = self.backward(activations, slopes)
        found: Array = first.T @ self.layers[0].weight
        return found
