"""What the forms of WFDS share: in numpy and in torch, with noise and without."""

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.methods.wfds_settings import Notion

TRAVEL = 1.5  # the total length of the steps that move an input, in radii, so as to reach the edge
SMALLEST_VARIANCE = 1e-3  # is added to the logits' variance in the KL divergence


def gap_slopes(notion: Notion, means: Array, sizes: Array) -> Array:
    """The direction in which each cell's class probabilities would widen the soft gap.

    The axes of `means` and of the result are the attribute's value, the label and the class.
    """
    held = sizes > 0
    held_indicator = held.astype(np.float64)
    if notion == "subgroup_accuracy":
        right = np.einsum("ayy->ay", means)
        ranks = np.sign(right[..., None] - right[held]).sum(axis=-1) * held_indicator
        return np.asarray(ranks[..., None] * np.eye(means.shape[-1]))
    if notion == "demographic_parity":
        totals = np.maximum(sizes.sum(axis=1), np.finfo(float).tiny)[:, None, None]
        pooled = (sizes[..., None] * means).sum(axis=1, keepdims=True) / totals
        means = np.broadcast_to(pooled, means.shape)
        held_indicator = (held.any(axis=1, keepdims=True) | held).astype(np.float64)
    signs = np.sign(means[:, None] - means[None]) * held_indicator[None, ..., None]
    slopes: Array = signs.sum(axis=1) * held_indicator[..., None]
    return slopes
