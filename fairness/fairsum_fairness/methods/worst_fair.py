"""WFDS's local objective (Equation 15), in torch, for any model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairsum_fairness.fields import Array, Arrays
from fairsum_fairness.methods.perturbation import perturb
from fairsum_fairness.methods.wfds_rules import SMALLEST_VARIANCE
from fairsum_fairness.methods.wfds_settings import WfdsSettings
from fairsum_fairness.models.torch_learner import TorchLearner
from fairsum_fairness.problem import Model, Rows


def _pairwise_gap(means: Tensor, present: Tensor) -> Tensor:
    """The total absolute difference over all unordered pairs of the rows marked `present`."""
    rows = means[present]
    return (rows[:, None] - rows[None]).abs().sum() / 2


def soft_gap(notion: str, probabilities: Tensor, members: Tensor) -> Tensor:
    """Equations 5, 6 and 8, with probabilities in place of predictions.

    `members` says for each attribute value, label and row whether the row is in that cell. Half
    the distance between two vectors of class probabilities is, for two classes, the paper's gap.
    """
    if notion == "demographic_parity":
        members = members.sum(1, keepdim=True)
    counts = members.sum(2)
    means = members @ probabilities / counts.clamp(min=1)[..., None]
    if notion == "subgroup_accuracy":
        return _pairwise_gap(means.diagonal(dim1=1, dim2=2).reshape(-1), counts.reshape(-1) > 0)
    gaps = [_pairwise_gap(means[:, y], counts[:, y] > 0) for y in range(members.shape[1])]
    return torch.stack(gaps).sum() / 2


def mmd(ours: Tensor, reference: Tensor, bandwidth: float) -> Tensor:
    """The squared maximum mean discrepancy between two sets of logits (Equation 14)."""

    def closeness(left: Tensor, right: Tensor) -> Tensor:
        squares = left.square().sum(1)[:, None] + right.square().sum(1) - 2 * left @ right.T
        return (-squares.clamp(min=0) / bandwidth).exp().mean()

    return closeness(ours, ours) + closeness(reference, reference) - 2 * closeness(ours, reference)


def kl(ours: Tensor, reference: Tensor) -> Tensor:
    """The KL divergence between diagonal Gaussians that are fitted to two sets of logits.

    The paper does not say how it computes its KL divergence.
    """
    p, q = (each.var(0, correction=0) + SMALLEST_VARIANCE for each in (ours, reference))
    return (((ours.mean(0) - reference.mean(0)).square() + p) / q - 1 - (p / q).log()).sum() / 2


@dataclass(frozen=True)
class WorstFair:
    """One site's objective in one round.

    `weights` has an entry for each of `rows`. `arrays` holds the reference domain.
    """

    settings: WfdsSettings
    learner: TorchLearner
    rows: Rows
    weights: Array
    arrays: Arrays
    rng: np.random.Generator

    def gradient(self, model: Model, batch: Array, share: float) -> Array:
        """The gradient of the objective on a batch. This is a `BatchGradient`."""
        learner = self.learner
        settings = self.settings
        learner.load(model)
        cells = np.arange(learner.problem.groups).reshape(-1, learner.problem.classes, 1)
        members = learner.tensor(cells == self.rows.groups[batch]).float()
        logits = learner.forward(self.perturbed(learner.inputs(batch), members))
        losses = learner.losses(logits, learner.tensor(self.rows.labels[batch]))
        objective = losses @ learner.floats(share * self.weights[batch])
        if settings.smooths:
            theirs = learner.forward(self.reference_sample())
            if settings.smoothing == "mmd":
                distance = mmd(logits, theirs, settings.bandwidth)
            else:
                distance = kl(logits, theirs)
            objective = objective + settings.strength * share * len(batch) * distance
        return learner.backward(objective).cpu().numpy()

    def reference_sample(self) -> Tensor:
        """A batch of inputs drawn from the reference Gaussian."""
        mean = self.learner.tensor(self.arrays["reference_mean"])
        root = self.learner.tensor(self.arrays["reference_root"])
        shape = (self.settings.batch_size, len(mean))
        noise = self.learner.tensor(self.rng.standard_normal(shape, np.float32))
        return mean + (noise @ root if root.ndim == 2 else noise * root)

    def perturbed(self, inputs: Tensor, members: Tensor) -> Tensor:
        """The inputs, moved within `radius` towards the widest soft gap (Equation 10)."""
        learner = self.learner
        settings = self.settings
        if not settings.radius:
            return inputs

        def gap(moved: Tensor) -> Tensor:
            return soft_gap(settings.notion, learner.forward(moved).softmax(1), members)

        return perturb(inputs, gap, settings.radius, settings.attack_steps)
