"""A convex quadratic programme over the simplex, solved exactly by an active-set method."""

import numpy as np

from fairsum_fairness.fields import Array

_ROUNDING = 1e-12  # of the largest slope
_PASSES_PER_WEIGHT = 10  # about two are needed. The limit stops a cycle that rounding could cause


def minimise_on_simplex(matrix: Array, gains: Array, floor: float, start: Array) -> Array:
    """The w that minimises w'Mw / 2 - gains'w, with a sum of 1 and no entry below `floor`.

    The matrix must be positive definite, and `start` must meet the constraints.
    """
    room = 1 - floor * len(gains)
    gains = gains - floor * matrix.sum(axis=1)
    excess = (start - floor).clip(0)
    is_free = excess > 0
    for _ in range(_PASSES_PER_WEIGHT * len(gains)):
        target = _minimum_on_face(matrix, gains, room, is_free)
        if (blocking := np.flatnonzero(target < 0)).size:
            reach = excess[blocking] / (excess - target)[blocking]
            excess = (excess + reach.min() * (target - excess)).clip(0)
            is_free[blocking[reach.argmin()]] = False
            continue
        excess = target
        slopes = matrix @ excess - gains
        best = int(np.where(is_free, np.inf, slopes).argmin())
        if is_free[best] or slopes[best] > slopes[is_free].min() - _ROUNDING * abs(slopes).max():
            break
        is_free[best] = True
    weights: Array = floor + excess * (room / excess.sum())
    return weights


def _minimum_on_face(matrix: Array, gains: Array, total: float, is_free: Array) -> Array:
    """The minimum over the free entries, which may be negative but must add up to `total`."""
    count = int(is_free.sum())
    system = np.ones((count + 1, count + 1))
    system[:count, :count] = matrix[np.ix_(is_free, is_free)]
    system[count, count] = 0
    minimum = np.zeros(len(gains))
    minimum[is_free] = np.linalg.solve(system, np.append(gains[is_free], total))[:count]
    return minimum
