"""Adds up one site's records in the bins of every feature, which is most of a tree's work.

Two things save passes over the records. A gradient and a curvature are added together, as the two
parts of a complex number. And features with few bins form a *bundle*, which has a *joint bin* for
each combination of their bins that occurs. One pass fills the joint bins, and each feature's
histogram is a sum of those. Bundles stay at the site, and change a total only by its rounding.
"""

from functools import cached_property

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.trees.forest import ForestShape

_MOST_JOINT_BINS = 2048  # in a bundle. More would not stay in the processor's cache

# The totals of gradient, curvature and count, each by node and by the bins of all features.
Totals = tuple[Array, Array, Array]


class Histograms:
    """`binned` has a row for each feature and a column for each record."""

    def __init__(self, shape: ForestShape, binned: Array) -> None:
        from scipy.sparse import csr_array  # slow to import, and only training needs it

        sizes = [int(np.count_nonzero(np.bincount(bins))) for bins in binned]
        # Every node has all the joint bins to add up, which must cost less than the passes saved.
        most = min(binned.shape[1] >> shape.depth, _MOST_JOINT_BINS)
        self._joint_bins: list[Array] = []  # for each bundle: the joint bin of each record
        sources = []
        targets = []
        start = 0
        for bundle in bundles(sizes, most):
            joint = np.zeros(binned.shape[1], np.intp)
            for feature in bundle:
                joint *= sizes[feature]
                joint += _ranks(binned[feature])
            joint = _ranks(joint)  # most combinations of rare bins have no record
            example = np.zeros(joint.max(initial=-1) + 1, np.intp)  # a record in each joint bin
            example[joint] = np.arange(len(joint))
            end = start + len(example)
            for feature in bundle:
                sources.append(np.arange(start, end))
                bins = binned[feature, example].astype(np.intp)
                targets.append(shape.spans[feature].start + bins)
            self._joint_bins.append((start + joint).astype(np.min_scalar_type(end)))
            start = end
        self._width = start
        entries = (np.concatenate(targets), np.concatenate(sources))
        # It has a 1 where a joint bin, which is a column, is part of a feature's bin.
        self._to_bins = csr_array((np.ones(len(entries[0])), entries), (sum(shape.bins), start))

    def of_root(self, derivatives: Array) -> Totals:
        """The totals of all records. Each one's `derivatives` are gradient + i * curvature."""
        totals = np.zeros(self._width, np.complex128)
        for joint in self._joint_bins:
            np.add.at(totals, joint, derivatives)
        return self._by_feature(totals, self._root_counts, 1)

    def of_nodes(self, derivatives: Array, rows: Array, places: Array, nodes: int) -> Totals:
        """The totals of `rows` alone. `places` says in which of the `nodes` each of them is."""
        size = self._width * nodes
        totals = np.zeros(size, np.complex128)
        counts = np.zeros(size)
        chosen = derivatives.take(rows, mode="clip")  # quicker, and no index is out of range
        smallest = np.promote_types(np.min_scalar_type(size), places.dtype)
        for joint in self._joint_bins:
            narrow = joint.take(rows, mode="clip").astype(smallest, copy=False)
            narrow *= nodes
            narrow += places
            cells = narrow.astype(np.intp)
            np.add.at(totals, cells, chosen)
            np.add.at(counts, cells, 1.0)
        return self._by_feature(totals, counts, nodes)

    @cached_property
    def _root_counts(self) -> Array:
        counts = np.zeros(self._width)
        for joint in self._joint_bins:
            np.add.at(counts, joint, 1.0)
        return counts

    def _by_feature(self, totals: Array, counts: Array, nodes: int) -> Totals:
        """The features' histograms, from flat totals by joint bin and then by node."""
        paired = self._to_bins @ totals.view(np.float64).reshape(self._width, 2 * nodes)
        counted = self._to_bins @ counts.reshape(self._width, nodes)
        return paired[:, 0::2].T, paired[:, 1::2].T, counted.T


def _ranks(values: Array) -> Array:
    """For each of these small whole numbers, how many distinct ones among them are lower."""
    ranks: Array = (np.cumsum(np.bincount(values) > 0) - 1).take(values)
    return ranks


def bundles(sizes: list[int], most: int) -> list[list[int]]:
    """Groups of features whose `sizes` multiply to at most `most`. A larger feature stays alone."""
    found: list[list[int]] = []
    products: list[int] = []
    for feature in sorted(range(len(sizes)), key=lambda each: -sizes[each]):
        for place, product in enumerate(products):
            if product * sizes[feature] <= most:
                found[place].append(feature)
                products[place] *= sizes[feature]
                break
        else:
            found.append([feature])
            products.append(sizes[feature])
    return found
