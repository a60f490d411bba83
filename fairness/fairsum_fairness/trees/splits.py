"""The best split of each node, from its summed histograms, as in second-order boosting.

A histogram's first axis holds the totals of gradient, curvature and count. A side with the totals
G and H is worth G^2 / (H + l2), and a split gains what its sides are worth beyond the whole node.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.trees.forest import ForestShape

_LEAST_GAIN = 1e-6  # less may be the rounding of the sums
# A category is ranked as if it also held this much curvature of the node's average record. Ranked
# by their few records alone, rare categories would fit noise.
_PRIOR_CURVATURE = 10.0


@dataclass(frozen=True)
class Splits:
    """For each node: its feature, its packed bits, its gain, and the totals of its two sides."""

    features: Array
    goes_left: Array
    gains: Array
    left: Array
    right: Array


def best_splits(histograms: Array, shape: ForestShape, l2: float, min_leaf: int) -> Splits:
    """`histograms` has the shape (3, nodes, bins of all features)."""
    nodes = histograms.shape[1]
    whole = histograms[..., shape.spans[0]].sum(axis=-1)
    features = np.zeros(nodes, np.int32)
    goes_left = np.ones((nodes, 8 * shape.bit_bytes), bool)
    gains = np.zeros(nodes)
    left = whole.copy()
    for feature, span in enumerate(shape.spans):
        own = histograms[..., span]
        for order, ordered in _orders(own, whole, is_number=feature < shape.features.numbers):
            lefts = ordered.cumsum(axis=-1)
            found = _gains(lefts, whole[..., None], l2, min_leaf)
            better = np.flatnonzero(found.max(axis=-1) > gains + _LEAST_GAIN)
            if not better.size:
                continue
            cuts = found[better].argmax(axis=-1)
            features[better] = feature
            gains[better] = found[better, cuts]
            left[:, better] = lefts[:, better, cuts]
            goes_left[better] = False
            goes_left[better[:, None], order[better]] = np.arange(own.shape[-1]) <= cuts[:, None]
    right = whole - left
    for node in np.flatnonzero(gains):
        unseen = histograms[2, node, shape.spans[features[node]]] == 0
        if features[node] < shape.features.numbers:
            unseen[:-1] = False  # a number has its place on the scale, whether or not it was seen
        goes_left[node, np.flatnonzero(unseen)] = left[2, node] >= right[2, node]
    return Splits(features, np.packbits(goes_left, axis=1), gains, left, right)


def newton_step(totals: Array, l2: float) -> Array:
    """The value that most lowers the loss of records with these totals."""
    step: Array = -totals[0] / (totals[1] + l2)
    return step


def _orders(own: Array, whole: Array, *, is_number: bool) -> Iterator[tuple[Array, Array]]:
    """Orders of one feature's bins for each node, with the histograms in that order.

    A split sends the first few bins of an order left.
    """
    nodes, bins = own.shape[1:]
    if is_number:
        rising = np.broadcast_to(np.arange(bins), (nodes, bins))
        yield rising, own
        if own[2, :, -1].any():  # missing cells may go left too
            yield np.roll(rising, 1, axis=-1), np.roll(own, 1, axis=-1)
        return
    average = whole[0] / np.maximum(whole[1], _LEAST_GAIN)
    ranks = (own[0] + _PRIOR_CURVATURE * average[:, None]) / (own[1] + _PRIOR_CURVATURE)
    order = ranks.argsort(axis=-1, kind="stable")
    yield order, own.reshape(3, -1).take(order + bins * np.arange(nodes)[:, None], axis=1)


def _gains(lefts: Array, whole: Array, l2: float, min_leaf: int) -> Array:
    rights = whole - lefts
    worth = [-side[0] * newton_step(side, l2) for side in (lefts, rights, whole)]
    return np.where(np.minimum(lefts[2], rights[2]) >= min_leaf, worth[0] + worth[1] - worth[2], 0)
