"""Runs a forest on one set of records.

Training asks about the same forest again and again, each time with one more level or tree. So the
scorer remembers how far it has come, and starts over only if the earlier part is not the same.
"""

from collections.abc import Callable

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.models.learner import Scorer
from fairsum_fairness.outcomes.base import Assessment
from fairsum_fairness.problem import Model, Problem
from fairsum_fairness.trees.forest import (
    EDGES,
    GOES_LEFT,
    NO_EDGE,
    NUMBER_BINS,
    SHIFTS,
    SPLIT_FEATURES,
)
from fairsum_fairness.trees.histograms import Histograms
from fairsum_fairness.trees.two_classes import TWO_CLASSES, losses_and_derivatives

_FEW_NODES = 4  # up to here, a pass over the records for each node is quicker than look-ups


class TreeScorer(Scorer):
    """Its records are given as codes."""

    def __init__(self, problem: Problem, inputs: Array) -> None:
        super().__init__(problem, inputs)
        self._shape = shape = problem.forest
        self._edges: bytes | None = None
        self._placed: list[int] = []
        self.binned = np.zeros((0, 0), np.uint8)
        self._histograms: Histograms | None = None
        self._applied = [b""] * 3  # the arrays of the trees that `_logits` holds
        self._logits = np.zeros((problem.outcome.scores, len(inputs)))
        self._remembered: tuple[object, tuple[Array, ...]] | None = None
        # For each tree of a round: the splits that were followed last, and where they led.
        self._followed = [(0, b"", b"")] * shape.trees
        self._places = np.zeros((shape.trees, len(inputs)), np.uint16)

    def score(self, model: Model, labels: Array) -> tuple[Array, Array]:
        assessment = self.assess(model, labels)
        return assessment.losses(), assessment.predictions().T

    def assess(self, model: Model, labels: Array) -> Assessment:
        """The forest's outputs, compared with the labels."""
        self._apply(model)
        self._take_label_scale(model)
        outputs = self._logits
        if shifts := self._shape.shifts:
            outputs = outputs + model.array(SHIFTS).reshape(-1, shifts, 1).sum(0, np.float64)
        return self.outcome.assess(outputs, labels)

    def derivatives(self, model: Model, labels: Array) -> tuple[Array, Array, Array]:
        """Each record's loss, and its gradient and curvature for each output that a round moves."""
        if self.outcome == TWO_CLASSES:
            self._apply(model)
            losses, gradients, curvatures = losses_and_derivatives(self._logits[1], labels)
            return losses, gradients[None], curvatures[None]
        assessment = self.assess(model, labels)
        moved = slice(-(self._shape.shifts or self._shape.trees), None)
        # The Brier loss is not convex, and a negative curvature would step uphill.
        curvatures = np.abs(assessment.second_derivatives()[moved])
        return assessment.losses(), assessment.first_derivatives()[moved], curvatures

    @property
    def histograms(self) -> Histograms:
        """What adds up the records, in the bins of the forest that was last used."""
        if self._histograms is None:
            self._histograms = Histograms(self._shape, self.binned)
        return self._histograms

    def place_missing(self, columns: list[int]) -> None:
        """From now on, put a missing cell of these numbers in the number's middle bin."""
        if columns != self._placed:
            self._placed = columns
            self._edges = None

    def remembered(
        self, model: Model, key: object, compute: Callable[[], tuple[Array, ...]]
    ) -> tuple[Array, ...]:
        """The result of `compute`, which is called only if the forest or `key` has changed."""
        self._apply(model)
        if self._remembered is None or self._remembered[0] != key:
            self._remembered = key, compute()
        return self._remembered[1]

    def places(self, tree: int, features: Array, goes_left: Array) -> Array:
        """Each record's place in the level below these nodes, which make up whole levels."""
        nodes, *splits = self._followed[tree]
        places: Array = self._places[tree]
        if not nodes or [features[:nodes].tobytes(), goes_left[:nodes].tobytes()] != splits:
            nodes = 0
            places[:] = 0
        while nodes < len(features):
            level = slice(nodes, 2 * nodes + 1)
            self._descend(places, features[level], goes_left[level])
            nodes = level.stop
        self._followed[tree] = nodes, features.tobytes(), goes_left.tobytes()
        return places

    def _descend(self, places: Array, features: Array, goes_left: Array) -> None:
        """Move each record from its place among one level's nodes to its place in the next.

        A `take` that clips is quicker, and is used where no index can be out of range.
        """
        goes_right = 1 - np.unpackbits(goes_left, axis=1)
        cells = places.astype(np.min_scalar_type(goes_right.size)) * goes_right.shape[1]
        if len(features) <= _FEW_NODES:
            for place, feature in enumerate(features):
                cells += self.binned[feature] * (places == place)
        else:
            records = len(places)
            split_on = (features.astype(np.intp) * records).take(places, mode="clip")
            split_on += np.arange(records)
            cells += self.binned.take(split_on)
        places *= 2
        places += goes_right.take(cells, mode="clip")

    def _apply(self, model: Model) -> None:
        shape = self._shape
        rounds = shape.rounds_in(model.parameters)
        arrays = {n: model.array(n).reshape(size) for n, size in shape.shapes(rounds).items()}
        leaves, features, goes_left = (arrays[n] for n in ("parameters", SPLIT_FEATURES, GOES_LEFT))
        given = [each.tobytes() for each in (leaves, features, goes_left)]
        is_known = all(map(bytes.startswith, given, self._applied))
        if arrays[EDGES].tobytes() != self._edges:
            self._edges = arrays[EDGES].tobytes()
            self.binned = shape.binned(self._raw, arrays[EDGES])
            for column in self._placed:
                middle = np.count_nonzero(arrays[EDGES][column] < NO_EDGE) // 2
                self.binned[column, self.binned[column] == NUMBER_BINS] = middle
            self._followed = [(0, b"", b"")] * shape.trees
            self._histograms = None
            is_known = False
        done = shape.rounds_in(np.frombuffer(self._applied[0], np.float32)) if is_known else 0
        if not is_known or done < rounds:
            self._remembered = None
        if not done:
            self._logits[:] = 0.0
        logits = self._logits[-shape.trees :]  # of two classes, the first keeps the logit 0
        for number in range(done, rounds):
            for tree in range(shape.trees):
                places = self.places(tree, features[number, tree], goes_left[number, tree])
                logits[tree] += leaves[number, tree].astype(np.float64).take(places)
        self._applied = given
