"""Server-side steps, as functions from one state to the next."""

import math

import numpy as np

from fairness.fields import Array

# With a first beta of 0.9 the game against the adversary oscillates.
_BETAS = (0.5, 0.99)
_ADAM_EPSILON = 1e-8


def cosine(round_number: int, rounds: int) -> float:
    """Falls from 1 in the first round towards 0 after the last."""
    return 0.5 * (1 + math.cos(math.pi * (round_number - 1) / rounds))


def adam(moments: Array, gradient: Array, step: int) -> tuple[Array, Array]:
    """The direction of Adam's step number `step`, and its new first and second moments."""
    first = _BETAS[0] * moments[0] + (1 - _BETAS[0]) * gradient
    second = _BETAS[1] * moments[1] + (1 - _BETAS[1]) * gradient**2
    deviation = np.sqrt(second / (1 - _BETAS[1] ** step)) + _ADAM_EPSILON
    return first / (1 - _BETAS[0] ** step) / deviation, np.stack([first, second])


def project_to_simplex(point: Array, floor: float) -> Array:
    """The nearest weights that sum to 1 and are at least `floor` (Duchi et al. 2008)."""
    shifted = point - point.max()
    descending = np.sort(shifted)[::-1]
    room = 1 - floor * len(point)
    thresholds = (np.cumsum(descending) - room) / np.arange(1, len(point) + 1)
    projected: Array = np.maximum(shifted - thresholds.max(), 0) + floor
    return projected


def exponentiated_step(weights: Array, gains: Array, floor: float) -> Array:
    """Multiply by exp(gains), and rescale to a sum of 1 with no weight below `floor`."""
    scaled: Array = np.maximum(weights * np.exp(gains - gains.max()), np.finfo(float).tiny)
    floored = np.zeros(len(scaled), bool)
    while True:
        room = 1 - floor * np.count_nonzero(floored)
        result = np.where(floored, floor, scaled / scaled[~floored].sum() * room)
        if not (result < floor).any():
            return result
        floored |= result < floor
