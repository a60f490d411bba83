"""A forest as arrays, and the bins that its splits refer to.

Every tree is complete. Its nodes are numbered level by level, so node n has the children 2n + 1 and
2n + 2. A node names one feature, and has a bit for each of that feature's bins that says whether
the bin goes left. A node that does not split sends every bin left.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairsum_fairness.features import Features
from fairsum_fairness.fields import FINITE, Argument, Array, Bounds

NUMBER_BINS = 128  # and one more, for a missing cell
NO_EDGE = 2.0  # beyond every scaled number. It pads the edges of a feature that has fewer bins

_MOST_BYTES = 64 * 2**20  # every query carries the forest
_MOST_BINS = 4_000_000  # in the histograms of one level

# The model's arrays, beside its parameters, which are the values of the leaves.
EDGES = "model.edges"
SPLIT_FEATURES = "model.split_features"
GOES_LEFT = "model.goes_left"
GAINS = "model.gains"
SHIFTS = "model.shifts"  # what each round adds to the shift of each output


def edges_rise(edges: Array) -> bool:
    """Whether each number's edges are in order.

    `searchsorted` starts from its last result. So among unsorted edges one record could change the
    bins of many others, and with them a private sum by far more than its bound.
    """
    rows = edges.reshape(-1, NUMBER_BINS - 1)
    return bool((rows[:, 1:] >= rows[:, :-1]).all())


@dataclass(frozen=True)
class ForestShape:
    """The sizes of a forest. A round adds `trees`, and moves any `shifts` of the outcome."""

    features: Features
    depth: int
    trees: int
    most_rounds: int
    shifts: int = 0

    @property
    def nodes(self) -> int:
        """The number of nodes in a tree that are not leaves."""
        return (1 << self.depth) - 1

    @cached_property
    def bins(self) -> list[int]:
        """The number of bins of each column of the codes. Its last bin is for a missing cell."""
        widths = self.features.widths
        return [(widths[place] or NUMBER_BINS) + 1 for place in self.features.order]

    @cached_property
    def spans(self) -> list[slice]:
        """Each feature's part of a histogram over the bins of all features."""
        ends = np.cumsum(self.bins).tolist()
        return [slice(end - bins, end) for end, bins in zip(ends, self.bins, strict=True)]

    @cached_property
    def bit_bytes(self) -> int:
        """The number of bytes that hold one node's bits."""
        return math.ceil(max(self.bins) / 8)

    @property
    def of_a_round(self) -> dict[str, tuple[int, ...]]:
        """The shape of what one round adds to each of the model's arrays."""
        shapes: dict[str, tuple[int, ...]] = {
            "parameters": (self.trees, self.nodes + 1),
            SPLIT_FEATURES: (self.trees, self.nodes),
            GOES_LEFT: (self.trees, self.nodes, self.bit_bytes),
            GAINS: (len(self.features),),
        }
        return shapes | {SHIFTS: (self.shifts,)} if self.shifts else shapes

    def shapes(self, rounds: int) -> dict[str, tuple[int, ...]]:
        """The shape of each of the model's arrays after that many rounds."""
        grown = {name: (rounds, *shape) for name, shape in self.of_a_round.items()}
        return grown | {EDGES: (self.features.numbers, NUMBER_BINS - 1)}

    def rounds_in(self, parameters: Array) -> int:
        """The number of rounds that a forest with these leaves has."""
        return parameters.size // math.prod(self.of_a_round["parameters"])

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        """The arrays that carry a forest in a query. They are flat, and grow with the rounds."""
        kinds = {
            "parameters": ("<f4", FINITE),
            SPLIT_FEATURES: ("<i4", Bounds(0, len(self.features) - 1)),
            GOES_LEFT: ("|u1", Bounds(0, 255)),
            GAINS: ("<f4", Bounds(0, float(np.finfo(np.float32).max))),
            EDGES: ("<f4", Bounds(0, NO_EDGE)),
            SHIFTS: ("<f4", FINITE),
        }
        return tuple(
            Argument(name, (math.prod(shape),), kinds[name][0], bounds=kinds[name][1], grows=True)
            for name, shape in self.shapes(self.most_rounds).items()
        )

    def check(self) -> None:
        """Raise `ValueError` if the forest or its histograms would be too large."""
        size = sum(each.shape[0] * np.dtype(each.dtype).itemsize for each in self.arguments)
        if size > _MOST_BYTES:
            raise ValueError(
                f"these trees can take {size:,} bytes; the most is {_MOST_BYTES:,}. Use fewer "
                "rounds, a lower depth, or fewer categories"
            )
        bins = self.trees * (self.nodes + 1) // 2 * sum(self.bins)
        if bins > _MOST_BINS:
            raise ValueError(
                f"the last level of these trees has {bins:,} bins; the most is {_MOST_BINS:,}. Use "
                "a lower depth, or fewer features"
            )

    def binned(self, codes: Array, edges: Array) -> Array:
        """The bin of each cell, with a row for each feature and a column for each record."""
        edges = edges.reshape(self.features.numbers, NUMBER_BINS - 1)
        binned = np.empty(codes.shape[::-1], np.min_scalar_type(max(self.bins) - 1))
        for column, bins in enumerate(self.bins):
            values = codes[:, column]
            found = np.searchsorted(edges[column], values) if column < len(edges) else values
            binned[column] = np.where(np.isnan(values), bins - 1, found)
        return binned
