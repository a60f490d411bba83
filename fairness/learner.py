"""Forward and backward passes over one set of rows."""

import zlib
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairness import networks
from fairness.fields import Array
from fairness.plugins.model import outputs_per_record, seeded
from fairness.problem import Model, Problem

_MOST_ROWS = 4096
_MOST_ACTIVATIONS = 2**22  # in a micro-batch on a CPU; a GPU takes 64 times as many

# The slope of an objective in each row's loss. It must treat every row by itself.
Slope = Callable[[Array], Array]


def check_device(name: str) -> None:
    """Raise `ValueError` unless torch can compute there."""
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"torch cannot use {name!r} on this machine") from error


class Learner:
    """A model's arithmetic on fixed inputs. Only a micro-batch is on the device at a time.

    `seed` and the model decide a plug-in's random draws, so a repeated query gets the same answer.
    """

    def __init__(self, problem: Problem, inputs: Array, device: str = "cpu", seed: int = 0) -> None:
        self._seed, self._draws = seed, np.random.default_rng(seed)
        self.problem, self.device = problem, torch.device(device)
        self._raw = self._inputs = inputs
        self._scaler = b""
        self._flat = torch.zeros(problem.parameters, device=device)
        self.module = networks.build(problem, self._flat)
        self._tensors = list(self.module.parameters())
        budget = _MOST_ACTIVATIONS
        if self.device.type == "cuda":
            budget *= 64
            # A repeated query must get the same answer, at the precision of a CPU site's.
            torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
        per_row = problem.inputs + sum(layer.outputs for layer in problem.layers)
        if problem.plugin:
            per_row += outputs_per_record(self.module, problem, self.device)
        self.micro_batch = min(max(budget // per_row, 1), _MOST_ROWS)

    def gradient(
        self,
        model: Model,
        rows: Array | None,
        labels: Array,
        weights: Array,
        slope: Slope | None = None,
    ) -> tuple[Array, Array]:
        """The gradient of sum(weights * f(losses)), and the losses. `slope` is f', by default 1.

        `rows` picks a batch, or all rows if None. `labels` and `weights` are the batch's.
        """
        self.load(model)
        total = torch.zeros_like(self._flat)
        losses = np.empty(len(labels), np.float64)
        for part in self.parts(len(labels)):
            inputs = self.inputs(part if rows is None else rows[part])
            loss = self.losses(self.forward(inputs), self.tensor(labels[part]))
            losses[part] = loss.detach().cpu().numpy()
            factors = weights[part] * slope(losses[part]) if slope else weights[part]
            total += self.backward(loss @ self.tensor(factors.astype(np.float32)))
        return total.cpu().numpy(), losses

    def score(self, model: Model, labels: Array) -> tuple[Array, Array]:
        """Each row's loss, and its probability of each class."""
        logits = self._logits(model)
        return self.losses(logits, torch.tensor(labels)).numpy(), logits.softmax(1).numpy()

    def probabilities(self, model: Model) -> Array:
        return self._logits(model).softmax(1).numpy()

    def standardised(self, model: Model) -> Iterator[Array]:
        """The inputs as the model sees them, a micro-batch at a time."""
        self.load(model)
        return (self._inputs[part] for part in self.parts(len(self._inputs)))

    # The steps below let a method build an objective of its own.

    def load(self, model: Model) -> None:
        flat = self._flat.detach()
        if flat.is_cpu:
            np.copyto(flat.numpy(), model.parameters)
        else:
            flat.copy_(self.tensor(model.parameters))
        if self.problem.plugin:
            self._draws = np.random.default_rng(
                [self._seed, zlib.crc32(model.parameters.tobytes())]
            )
        scaler = model.input_mean.tobytes() + model.input_scale.tobytes()
        if scaler == self._scaler:
            return
        inputs = self._raw.copy()
        numbers = inputs[:, : self.problem.numeric]
        missing = np.isnan(numbers)
        with np.errstate(all="ignore"):  # a degenerate scaler shows as non-finite sums
            numbers -= model.input_mean
            numbers /= model.input_scale
        numbers[missing] = 0.0  # the pooled mean
        self._inputs, self._scaler = inputs, scaler

    def parts(self, rows: int) -> Iterator[slice]:
        return (slice(n, n + self.micro_batch) for n in range(0, rows, self.micro_batch))

    def tensor(self, array: Array) -> Tensor:
        # A copy by numpy, since a view of a message may be unaligned, which torch does not expect.
        return torch.from_numpy(np.array(array)).to(self.device)

    def inputs(self, rows: Array | slice) -> Tensor:
        return torch.from_numpy(self._inputs[rows]).to(self.device)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.problem.plugin is None:
            return cast(Tensor, self.module(inputs))
        self.module.train(torch.is_grad_enabled())
        with seeded(int(self._draws.integers(2**63)), self.device):
            return cast(Tensor, self.module(inputs.clone()))  # it may work in place

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.problem.loss == "cross_entropy":
            return functional.cross_entropy(logits, labels, reduction="none")
        # Brier, summed over all classes as in the thesis.
        return (logits.softmax(1) - functional.one_hot(labels, logits.shape[1])).square().sum(1)

    def backward(self, objective: Tensor) -> Tensor:
        pieces = torch.autograd.grad(objective, self._tensors, materialize_grads=True)
        return torch.cat([piece.reshape(-1) for piece in pieces])

    @torch.no_grad()
    def _logits(self, model: Model) -> Tensor:
        self.load(model)
        logits = torch.empty(len(self._raw), self.problem.classes, dtype=torch.float64)
        for part in self.parts(len(self._raw)):
            logits[part] = self.forward(self.inputs(part)).cpu()
        return logits
