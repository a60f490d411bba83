"""Forward and backward passes over one set of rows. The only module that uses torch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from fairness.fields import Array
from fairness.problem import Loss, Model, Problem

_MICRO_BATCH = 4096


def _losses(loss: Loss, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if loss == "cross_entropy":
        return functional.cross_entropy(logits, labels, reduction="none")
    # Brier, summed over all classes as in the thesis.
    return (logits.softmax(1) - functional.one_hot(labels, logits.shape[1])).square().sum(1)


class Learner:
    """A model's arithmetic on fixed inputs, in micro-batches that bound its memory."""

    def __init__(self, problem: Problem, inputs: Array) -> None:
        self._problem = problem
        self._raw = inputs
        self._scaler: bytes | None = None
        self._inputs = torch.empty(0)
        self._flat = torch.empty(problem.parameters)
        sizes = [int(np.prod(shape)) for shape in problem.shapes.values()]
        self._tensors = [
            part.view(shape).requires_grad_()
            for part, shape in zip(
                torch.split(self._flat, sizes), problem.shapes.values(), strict=True
            )
        ]

    def gradient(
        self, model: Model, rows: Array | None, labels: Array, weights: Array
    ) -> tuple[Array, Array]:
        """The gradient of sum(weights * losses), and the losses.

        `rows` picks a batch, or all rows if None. `labels` and `weights` are the batch's.
        """
        self._load(model)
        total = torch.zeros(self._problem.parameters)
        losses = np.empty(len(labels), np.float64)
        for part, inputs in self._micro_batches(rows):
            loss = _losses(self._problem.loss, self._forward(inputs), torch.tensor(labels[part]))
            factors = torch.tensor(weights[part], dtype=torch.float32)
            pieces = torch.autograd.grad(loss, self._tensors, factors)
            total += torch.cat([piece.reshape(-1) for piece in pieces])
            losses[part] = loss.detach().numpy()
        return total.numpy(), losses

    def score(self, model: Model, labels: Array) -> tuple[Array, Array]:
        """Each row's loss and predicted class."""
        logits = self._logits(model)
        losses = _losses(self._problem.loss, logits, torch.tensor(labels))
        return losses.numpy(), logits.argmax(1).numpy()

    def probabilities(self, model: Model) -> Array:
        return self._logits(model).softmax(1).numpy()

    @torch.no_grad()
    def _logits(self, model: Model) -> torch.Tensor:
        self._load(model)
        logits = torch.empty(len(self._raw), self._problem.classes, dtype=torch.float64)
        for part, inputs in self._micro_batches(None):
            logits[part] = self._forward(inputs)
        return logits

    def _forward(self, values: torch.Tensor) -> torch.Tensor:
        for index in range(0, len(self._tensors), 2):
            values = functional.linear(
                values.relu() if index else values, *self._tensors[index : index + 2]
            )
        return values

    def _micro_batches(self, rows: Array | None) -> Iterator[tuple[slice, torch.Tensor]]:
        for start in range(0, len(self._raw if rows is None else rows), _MICRO_BATCH):
            part = slice(start, start + _MICRO_BATCH)
            yield part, self._inputs[part if rows is None else torch.tensor(rows[part])]

    def _load(self, model: Model) -> None:
        np.copyto(self._flat.numpy(), model.parameters)
        scaler = model.input_mean.tobytes() + model.input_scale.tobytes()
        if scaler == self._scaler:
            return
        inputs = self._raw.copy()
        numbers = inputs[:, : self._problem.numeric]
        missing = np.isnan(numbers)
        with np.errstate(all="ignore"):  # a degenerate scaler shows as non-finite sums
            numbers -= model.input_mean
            numbers /= model.input_scale
        numbers[missing] = 0.0  # the pooled mean
        self._inputs, self._scaler = torch.from_numpy(inputs), scaler
