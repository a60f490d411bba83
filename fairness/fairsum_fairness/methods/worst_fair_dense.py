"""WFDS's local objective (Equation 15) for a logistic model or an MLP on a CPU, in numpy.

`worst_fair.py` states the objective, and leaves the derivatives to autograd. On batches of 64 rows,
autograd's own work takes far longer than the arithmetic, so here the derivatives are written out.
Logits have a row for each class and a column for each record.
"""

from dataclasses import dataclass

import numpy as np

from fairsum_fairness.fields import Array, Arrays
from fairsum_fairness.methods.wfds_rules import SMALLEST_VARIANCE, TRAVEL, gap_slopes
from fairsum_fairness.methods.wfds_settings import WfdsSettings
from fairsum_fairness.models.dense import DenseLearner
from fairsum_fairness.models.dense_network import DenseNetwork
from fairsum_fairness.problem import Model, Rows


def mmd_slopes(logits: Array, ours: int, bandwidth: float) -> Array:
    """The gradient of the squared MMD between the first `ours` columns and the rest (Equation 14).

    The MMD is the sum over all pairs of columns of a_i a_j k_ij, with the signed shares a.
    """
    theirs = logits.shape[1] - ours
    shares = np.repeat(np.array([1 / ours, -1 / theirs], logits.dtype), [ours, theirs])
    squares = np.square(logits).sum(0)
    kernel = logits.T @ (2 * logits)
    kernel -= squares
    kernel -= squares[:, None]
    np.minimum(kernel, 0, out=kernel)
    kernel /= bandwidth
    np.exp(kernel, out=kernel)
    pulls = (logits * shares) @ kernel - logits * (shares @ kernel)
    slopes: Array = 4 / bandwidth * shares * pulls
    return slopes


def kl_slopes(logits: Array, ours: int) -> Array:
    """The gradient of the KL divergence from the first `ours` columns' Gaussian to the rest's."""
    sides = logits[:, :ours], logits[:, ours:]
    means = [side.mean(1, keepdims=True) for side in sides]
    p, q = (side.var(1, keepdims=True) + SMALLEST_VARIANCE for side in sides)
    apart = means[0] - means[1]
    by_mean = apart / q, -apart / q
    by_deviation = 1 / q - 1 / p, 1 / q - (apart**2 + p) / q**2
    slopes = [
        (of_mean + of_deviation * (side - mean)) / side.shape[1]
        for side, mean, of_mean, of_deviation in zip(
            sides, means, by_mean, by_deviation, strict=True
        )
    ]
    return np.hstack(slopes)


@dataclass(frozen=True)
class DenseWorstFair:
    """One site's objective in one round.

    `weights` has an entry for each of `rows`. `arrays` holds the reference domain.
    """

    settings: WfdsSettings
    learner: DenseLearner
    rows: Rows
    weights: Array
    arrays: Arrays
    rng: np.random.Generator

    def gradient(self, model: Model, batch: Array, share: float) -> Array:
        """The gradient of the objective on a batch. This is a `BatchGradient`."""
        settings = self.settings
        learner = self.learner
        network = learner.network(model)
        ours = len(batch)
        inputs = self._perturbed(network, learner.inputs(batch), self.rows.groups[batch])
        if settings.smooths:
            inputs = np.concatenate([inputs, self._reference_sample()])
        *activations, logits = network.forward(inputs)
        slopes = np.zeros_like(logits)
        if settings.smooths:
            if settings.smoothing == "mmd":
                slopes = mmd_slopes(logits, ours, settings.bandwidth)
            else:
                slopes = kl_slopes(logits, ours)
            slopes *= settings.strength * share * ours
        assessment = learner.outcome.assess(logits[:, :ours], self.rows.labels[batch])
        slopes[:, :ours] += assessment.first_derivatives() * (share * self.weights[batch])
        total = np.zeros(learner.problem.parameters, np.float32)
        network.add_gradient(DenseNetwork(learner.problem, total), activations, slopes)
        return total

    def _reference_sample(self) -> Array:
        """A batch of inputs drawn from the reference Gaussian."""
        mean = self.arrays["reference_mean"]
        # It may be an unaligned view of a received message, which BLAS cannot use.
        root = np.require(self.arrays["reference_root"], np.float32, ["ALIGNED"])
        noise = self.rng.standard_normal((self.settings.batch_size, len(mean)), np.float32)
        sample: Array = mean + (noise @ root if root.ndim == 2 else noise * root)
        return sample.astype(np.float32, copy=False)

    def _perturbed(self, network: DenseNetwork, inputs: Array, cells: Array) -> Array:
        """The inputs, moved within `radius` towards the widest soft gap (Equation 10)."""
        settings = self.settings
        radius = settings.radius
        if not radius:
            return inputs
        classes = self.learner.problem.classes
        members = (np.arange(self.learner.problem.groups)[:, None] == cells).astype(np.float32)
        sizes = members.sum(1).reshape(-1, classes)
        averaging = members.T / np.maximum(sizes, 1).reshape(-1)
        shift = np.zeros_like(inputs)
        for _ in range(settings.attack_steps):
            *activations, logits = network.forward(inputs + shift)
            probabilities = np.exp(logits - logits.max(0))
            probabilities /= probabilities.sum(0)
            means = (probabilities @ averaging).T.reshape(-1, classes, classes)
            # A step takes only the sign, so a positive factor on a record's slopes is left out.
            by_cell = gap_slopes(settings.notion, means, sizes).reshape(-1, classes)
            widening = by_cell.T.astype(np.float32) @ members
            slopes = probabilities * (widening - (probabilities * widening).sum(0))
            signs = np.sign(network.input_slopes(activations, slopes))
            shift += TRAVEL * radius / settings.attack_steps * signs
            shift.clip(-radius, radius, out=shift)
        moved: Array = inputs + shift
        return moved
