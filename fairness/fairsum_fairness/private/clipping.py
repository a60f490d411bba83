"""Sums of per-record gradients, each clipped to a norm, with Opacus's per-record norms.

One backward pass gives each layer's input and output gradient for every record. For a linear layer,
the norms and the clipped sum follow from those without forming each record's gradient (ghost
clipping). Both are computed in float64, so that rounding cannot break the bound.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fairsum_fairness.fields import Array
from fairsum_fairness.models.learner import Slope
from fairsum_fairness.models.torch_learner import TorchLearner
from fairsum_fairness.private.layers import WEIGHTED, check_input, check_layers
from fairsum_fairness.private.micro_batches import (
    ALIGNMENT,
    CLIP_MARGIN,
    made_up_batches,
    safe_size,
    whole_blocks,
)
from fairsum_fairness.private.opacus import compute_conv_grad_sample, compute_linear_norm_sample
from fairsum_fairness.problem import Model, Problem

_MOST_ROWS = 2048
_MOST_KEPT_VALUES = 2**24  # of convolutions' per-record gradients

# Maps a micro-batch's outputs to each record's own objective.
Objective = Callable[[Tensor], Tensor]


def _aligned_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """A linear layer whose input rows are padded, so that all have the same memory alignment."""
    extra = (0, -layer.in_features % ALIGNMENT)
    weight = layer.weight
    if any(extra):
        inputs = functional.pad(inputs, extra)
        weight = functional.pad(weight, extra)
    return functional.linear(inputs, weight, layer.bias)


class ClippingLearner(TorchLearner):
    """The torch learner of a private run. `micro_batches` says how it keeps records apart."""

    def __init__(self, problem: Problem, inputs: Array, device: str = "cpu") -> None:
        super().__init__(problem, inputs, device)
        check_layers(self.module)
        self._layers = [each for each in self.module.modules() if isinstance(each, WEIGHTED)]
        for layer in self._layers:
            if isinstance(layer, nn.Linear):
                layer.forward = partial(_aligned_linear, layer)  # type: ignore[method-assign]
        kept = sum(each.weight.numel() for each in self._layers if isinstance(each, nn.Conv2d))
        rows = min(self.micro_batch, _MOST_ROWS, max(_MOST_KEPT_VALUES // max(kept, 1), 1))
        self.micro_batch = whole_blocks(rows)
        setting = "torch", repr(problem), device, torch.get_num_threads()
        self.micro_batch = safe_size(self.micro_batch, setting, self._place_matters)

    def _place_matters(self) -> bool:
        """Whether a record's values change with its position in a micro-batch."""
        rng = np.random.default_rng(0)
        with torch.no_grad():
            for tensor in self._tensors:
                draws = rng.standard_normal(tensor.shape, np.float32) / tensor[0].numel() ** 0.5
                tensor.copy_(self.tensor(draws))
        return any(
            (each != each[0]).any()
            for copies, labels in made_up_batches(self.problem, self.micro_batch, rng)
            for each in self._values(self.tensor(copies), self.tensor(labels))
        )

    def _values(self, inputs: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """Yield all that a private method computes per record, including WFDS's input gradient."""
        for _, given, slopes in self._trace(inputs, lambda logits: self.losses(logits, labels)):
            yield from (given, slopes)
        logits = self.forward(inputs.requires_grad_())
        yield logits.detach()
        yield from torch.autograd.grad(self.losses(logits.double(), labels).sum(), inputs)

    def parts(self, rows: int) -> Iterator[slice]:
        """The micro-batches. With no rows there is still one, which is empty.

        An error in the model is then raised either way, and cannot reveal whether any rows were
        sampled.
        """
        return super().parts(max(rows, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        """The model's outputs, computed on a batch that is padded to the full micro-batch size."""
        padded = functional.pad(inputs, (0, 0, 0, self.micro_batch - len(inputs)))  # a fresh copy
        return super().forward(padded)[: len(inputs)]

    def clipped_gradient(
        self,
        model: Model,
        rows: Array | None,
        labels: Array,
        weights: Array,
        clip_norm: float,
        slope: Slope | None = None,
    ) -> tuple[Array, Array]:
        """As `gradient`, but each record's weighted gradient is clipped before it is added."""
        self.load(model)
        total = self.zeros()
        losses = np.empty(len(labels))
        for part in self.parts(len(labels)):

            def objective(outputs: Tensor, part: slice = part) -> Tensor:
                loss = self.losses(outputs, self.tensor(labels[part]))
                losses[part] = loss.detach().cpu().numpy()
                with np.errstate(all="ignore"):
                    factors = weights[part] * slope(losses[part]) if slope else weights[part]
                return loss * self.tensor(factors)

            inputs = self.inputs(part if rows is None else rows[part])
            self.add_clipped(total, inputs, objective, clip_norm)
        return total.cpu().numpy(), losses

    def zeros(self) -> Tensor:
        """An empty float64 total for `add_clipped` to add to."""
        return torch.zeros(self.problem.parameters, dtype=torch.float64, device=self.device)

    def add_clipped(
        self, total: Tensor, inputs: Tensor, objective: Objective, clip_norm: float
    ) -> None:
        """Add one micro-batch's clipped per-record gradients to `total`.

        A record whose gradient is not finite adds nothing. It raises no error, because an error
        would reveal that record.
        """
        traces = [
            (_Dense if isinstance(layer, nn.Linear) else _Convolution)(
                layer, given.double(), slopes.double()
            )
            for layer, given, slopes in self._trace(inputs, objective)
        ]
        squares = torch.stack([trace.squared_norms() for trace in traces]).sum(0)
        factors = (CLIP_MARGIN * clip_norm / squares.sqrt()).clamp(max=1)
        # Do not branch on whether all are finite: the timing would reveal a single record.
        factors = torch.where(squares.isfinite(), factors, 0)
        sums = [piece for trace in traces for piece in trace.sums(factors)]
        for target, piece in zip(torch.split(total, [s.numel() for s in sums]), sums, strict=True):
            target += piece.reshape(-1)

    def _trace(
        self, inputs: Tensor, objective: Objective
    ) -> Iterator[tuple[nn.Module, Tensor, Tensor]]:
        """Each weighted layer, its inputs, and the objective's gradient at its outputs."""
        seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def note(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
            check_input(layer, arguments[0])
            seen[layer] = arguments[0], output

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(note))
            outputs = self.forward(inputs)
        values = objective(outputs.double())
        slopes = torch.autograd.grad(values.sum(), [seen[layer][1] for layer in self._layers])
        for layer, slope in zip(self._layers, slopes, strict=True):
            yield layer, seen[layer][0].detach()[: len(inputs)], slope[: len(inputs)]


def _zero_unless_finite(values: Tensor) -> Tensor:
    """Set values that are not finite to 0, in place. Multiplying them by 0 would give NaN."""
    return values.nan_to_num_(0, 0, 0)


class _Dense:
    """A linear layer's per-record norms and clipped sum, by ghost clipping."""

    def __init__(self, layer: nn.Module, inputs: Tensor, slopes: Tensor) -> None:
        self._layer = layer
        self._inputs = inputs
        self._slopes = slopes

    def squared_norms(self) -> Tensor:
        norms = compute_linear_norm_sample(self._layer, [self._inputs], self._slopes)
        return torch.stack(list(norms.values())).square().sum(0)

    def sums(self, factors: Tensor) -> list[Tensor]:
        slopes = _zero_unless_finite(self._slopes).mul_(factors[:, None])
        return [slopes.T @ _zero_unless_finite(self._inputs), slopes.sum(0)]


class _Convolution:
    """A convolution's per-record norms and clipped sum, from each record's full gradient."""

    def __init__(self, layer: nn.Module, inputs: Tensor, slopes: Tensor) -> None:
        self._gradients = [inputs.new_empty(len(inputs), p.numel()) for p in layer.parameters()]
        # One record at a time, from a fresh copy. In a batch, the rounding of a record's sum over
        # pixels would depend on its position.
        for n in range(len(inputs)):
            one = compute_conv_grad_sample(layer, [inputs[[n]]], slopes[[n]])
            for gradients, gradient in zip(self._gradients, one.values(), strict=True):
                gradients[n] = gradient.reshape(-1)

    def squared_norms(self) -> Tensor:
        return torch.stack([each.square().sum(1) for each in self._gradients]).sum(0)

    def sums(self, factors: Tensor) -> list[Tensor]:
        return [factors @ _zero_unless_finite(each) for each in self._gradients]
