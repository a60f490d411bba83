"""Sums of clipped per-record gradients for a logistic model or an MLP on a CPU, in numpy.

A record's gradient at a linear layer is the outer product of that layer's slopes and its inputs. So
its norm is the product of their norms, and the gradient itself is never formed (ghost clipping).

All of it is computed in float64. The norms and the sum need that, so that rounding cannot break the
bound. The passes need it because OpenBLAS rounds a float32 product by its place in the matrix. The
tests compare the result with that of `clipping.py`, which takes its norms from Opacus.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_info

from fairsum_fairness.fields import Array
from fairsum_fairness.models.dense import DenseLearner
from fairsum_fairness.models.dense_network import DenseNetwork
from fairsum_fairness.models.learner import Slope
from fairsum_fairness.outcomes.base import Assessment
from fairsum_fairness.private.micro_batches import (
    ALIGNMENT,
    CLIP_MARGIN,
    made_up_batches,
    safe_size,
    whole_blocks,
)
from fairsum_fairness.problem import Model, Problem

_MOST_ROWS = 1152  # more would waste time on the padding of a small site's last micro-batch
_FEW_UNITS = 2
_LARGEST = 1e70  # up to this, no product of two squared norms overflows


class _Network(DenseNetwork):
    @staticmethod
    def product(left: Array, right: Array) -> Array:
        """A few rows are quicker one at a time, since BLAS then makes no copy of `right`."""
        found: Array = (left[:, None] @ right)[:, 0] if len(left) <= _FEW_UNITS else left @ right
        return found


@dataclass(frozen=True)
class _Pass:
    """A forward pass over a micro-batch. Its first `records` columns are records, the rest pad."""

    activations: list[Array]
    assessment: Assessment
    records: int


class DenseClippingLearner(DenseLearner):
    """The numpy learner of a private run. `micro_batches` says how it keeps records apart."""

    def __init__(self, problem: Problem, inputs: Array) -> None:
        super().__init__(problem, inputs)
        self.micro_batch = whole_blocks(min(self.micro_batch, _MOST_ROWS))
        self._input_squares = np.zeros(0)  # each record's squared norm, as the model sees it
        threads = tuple(pool["num_threads"] for pool in threadpool_info())
        setting = "numpy", repr(problem), threads
        self.micro_batch = safe_size(self.micro_batch, setting, self._place_matters)

    def parts(self, rows: int) -> Iterator[slice]:
        """The micro-batches. With no rows there is still one, so that the same code runs."""
        return super().parts(max(rows, 1))

    def network(self, model: Model) -> DenseNetwork:
        self._standardise(model)
        return _Network(self.problem, model.parameters.astype(np.float64))

    def _standardise(self, model: Model) -> None:
        before = self._inputs
        super()._standardise(model)
        if self._inputs is not before:
            self._input_squares = np.einsum("ri,ri->r", self._inputs, self._inputs, dtype=float)

    def _assess(self, network: DenseNetwork, inputs: Array, labels: Array) -> Assessment:
        return self._forward(network, inputs, labels).assessment

    @np.errstate(all="ignore")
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
        network = self.network(model)
        total = np.zeros(self.problem.parameters)
        totals = DenseNetwork(self.problem, total)
        losses = np.empty(len(labels))
        for part in self.parts(len(labels)):
            taken = part if rows is None else rows[part]
            forward = self._forward(network, self.inputs(taken), labels[part])
            losses[part] = forward.assessment.losses()[: forward.records]
            factors = weights[part] * slope(losses[part]) if slope else weights[part]
            traces = list(self._traces(network, forward, factors))
            _add_clipped(totals, traces, self._input_squares[taken], clip_norm)
        return total, losses

    def _forward(self, network: DenseNetwork, inputs: Array, labels: Array) -> _Pass:
        records, width = inputs.shape
        padded = np.empty((self.micro_batch, width + -width % ALIGNMENT))[:, :width]
        padded[:records] = inputs
        padded[records:] = 0
        *activations, outputs = network.forward(padded)
        filler = self.outcome.made_up_labels(np.zeros(self.micro_batch - records, np.int64))
        assessment = self.outcome.assess(outputs, np.concatenate([labels, filler]))
        return _Pass(activations, assessment, records)

    def _traces(
        self, network: DenseNetwork, forward: _Pass, factors: Array
    ) -> Iterator[tuple[Array, Array]]:
        """The records' inputs and slopes at each layer. Any shifts come first."""
        own = slice(forward.records)
        slopes = np.zeros((self.problem.outcome.outputs, self.micro_batch))
        slopes[:, own] = forward.assessment.first_derivatives()[:, own] * factors
        if network.shifts is not None:
            yield np.zeros((0, forward.records)), slopes[:, own].copy()
        at_layers = list(network.backward(forward.activations, slopes))
        for given, at_layer in zip(forward.activations[::-1], at_layers, strict=True):
            yield given[:, own], at_layer[:, own]

    @np.errstate(all="ignore")
    def _place_matters(self) -> bool:
        """Whether a record's values change with its position in a micro-batch."""
        rng = np.random.default_rng(0)
        flat = rng.standard_normal(self.problem.parameters)
        network = _Network(self.problem, flat)
        for layer in network.layers:
            layer.weight[:] /= layer.weight.shape[1] ** 0.5
        for copies, labels in made_up_batches(self.problem, self.micro_batch, rng):
            forward = self._forward(network, copies, labels)
            assessed = np.vstack([forward.assessment.losses(), forward.assessment.predictions()])
            values = [assessed[:, : forward.records]]
            for trace in self._traces(network, forward, np.ones(forward.records)):
                values += trace
            if any((each != each[:, :1]).any() for each in values):
                return True
        return False


def _add_clipped(
    totals: DenseNetwork, traces: list[tuple[Array, Array]], input_squares: Array, clip_norm: float
) -> None:
    """Add one micro-batch's clipped per-record gradients to `totals`.

    The last trace is the first layer's, and `input_squares` has the squared norms of its inputs.

    A record with a value beyond `_LARGEST` adds nothing. It raises no error, because that would
    reveal the record.
    """
    of_inputs = [*(_squared_norms(given) for given, _ in traces[:-1]), input_squares]
    squares = np.zeros(len(input_squares))
    is_lost = np.zeros(len(squares), bool)
    for of_input, (given, slopes) in zip(of_inputs, traces, strict=True):
        of_slopes = _squared_norms(slopes)
        squares += (of_input + 1) * of_slopes  # the 1 is the input of the bias
        # Single values decide. A norm's rounding may depend on the other records, and at an edge
        # that would let one record switch off another.
        if len(doubted := np.flatnonzero(~(of_input + of_slopes < _LARGEST**2 / 2))):
            values = np.vstack([given[:, doubted], slopes[:, doubted]])
            is_lost[doubted] |= ~(np.abs(values) <= _LARGEST).all(axis=0)
    lost = np.flatnonzero(is_lost)
    factors = np.minimum(CLIP_MARGIN * clip_norm / np.sqrt(squares), 1)
    factors[lost] = 0
    for given, slopes in traces:
        given[:, lost] = 0  # multiplying by 0 would give NaN
        slopes[:, lost] = 0
        slopes *= factors
    if totals.shifts is not None:
        totals.shifts += traces.pop(0)[1].sum(1)
    for (of_weight, of_bias), (given, slopes) in zip(totals.layers[::-1], traces, strict=True):
        of_weight += _Network.product(slopes, given.T)
        of_bias += slopes.sum(1)


def _squared_norms(columns: Array) -> Array:
    norms: Array = np.einsum("ur,ur->r", columns, columns)
    return norms
