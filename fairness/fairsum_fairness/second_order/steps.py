"""The coordinator's arithmetic: a step of sequential quadratic programming, and its safeguard.

Group a has the cost c_a and the gradient g_a, and H is the Hessian under the current weights. The
step d and the adversary's weights mu solve

    min over d, max over mu    sum_a mu_a (c_a + g_a'd) + d'Hd / 2

The best d for any mu is -H^-1 sum_a mu_a g_a. That leaves a small quadratic programme in mu.
"""

from dataclasses import dataclass

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.second_order.simplex import minimise_on_simplex

_LEAST_CURVATURE = 1e-8  # collinear inputs have none. This is above the rounding of a sum
_TIE_BREAK = 1e-9  # where several weights are equally good, it picks those nearest the current
_FRACTIONS = np.linspace(0.05, 0.8, 76)  # of a failed step


@dataclass(frozen=True)
class Step:
    """A change of the coefficients, the weights that answer it, and the gain that it promises."""

    change: Array
    weights: Array
    gain: float


def against_adversary(costs: Array, floor: float) -> Array:
    """The highest weighted mean of each column of costs, with no weight below `floor`."""
    highest: Array = (1 - floor * len(costs)) * costs.max(axis=0) + floor * costs.sum(axis=0)
    return highest


class LocalGame:
    """The game as one sum shows it. `gradients` has a row for each group."""

    def __init__(self, costs: Array, gradients: Array, hessian: Array, floor: float) -> None:
        self._costs = costs
        self._floor = floor
        curvatures, self._axes = np.linalg.eigh(hessian)
        self._curvatures = curvatures.clip(0) + _LEAST_CURVATURE
        self._gradients = gradients @ self._axes

    def solve(self, weights: Array, damping: float) -> Step:
        """The step, searched for from `weights`. `damping` is added to every curvature."""
        roots = np.sqrt(self._curvatures + damping)
        whitened = self._gradients / roots
        matrix = whitened @ whitened.T
        pull = _TIE_BREAK * (1 + matrix.diagonal())
        gains = self._costs + pull * weights
        best = minimise_on_simplex(matrix + np.diag(pull), gains, self._floor, weights)
        slope = best @ whitened
        promised = best @ self._costs - slope @ slope / 2
        gain = float(against_adversary(self._costs, self._floor) - promised)
        return Step(-self._axes @ (slope / roots), best, gain)


def best_fraction(before: Array, slopes: Array, after: Array, floor: float) -> float:
    """How much of a failed step to try next.

    Each group's cost along the step is taken as the parabola with its values `before` and `after`
    the step, and with its slope at the start.
    """
    bends = after - before - slopes
    costs = before[:, None] + np.outer(slopes, _FRACTIONS) + np.outer(bends, _FRACTIONS**2)
    return float(_FRACTIONS[against_adversary(costs, floor).argmin()])


def blame(before: Array, after: Array, floor: float) -> Array:
    """Weights on the groups whose costs a failed step raised above the objective."""
    excess = (after - against_adversary(before, floor)).clip(np.finfo(float).eps)
    weights: Array = floor + (1 - floor * len(excess)) * excess / excess.sum()
    return weights
