"""A model on the sites' test records, summed by attribute cell and label."""

import math

import numpy as np

from fairness.computation import Computation, Query
from fairness.fields import Argument, Array, Arrays, Field, Kind
from fairness.problem import Model
from fairness.site_data import SiteData

BINS = 200
CALIBRATION_BINS = 10


def _bin(shares: Array) -> Array:
    """The bin of each value in [0, 1]. A NaN stops the run through the sum of the losses."""
    bins: Array = np.clip(np.nan_to_num(shares) * BINS, 0, BINS - 1).astype(np.int64)
    return bins


def _tally(shape: tuple[int, ...], places: tuple[Array, ...], values: Array | None = None) -> Array:
    return np.bincount(np.ravel_multi_index(places, shape), values, math.prod(shape)).reshape(shape)


class Evaluation(Computation):
    """Loss bins are even in exp(-loss), from the highest loss down. Scores need two classes."""

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return Model.arguments(self.problem)

    @property
    def fields(self) -> tuple[Field, ...]:
        cells, shape = self.problem.cells, (self.problem.cells, self.problem.classes)
        each = "by attributes and label"
        fields = (
            Field("outcomes", (*shape, 2), Kind.COUNT, 1.0, f"wrong and right predictions, {each}"),
            Field("loss", shape, Kind.STATISTIC, None, f"the total test loss, {each}"),
            Field("loss_counts", (*shape, BINS), Kind.COUNT, 1.0, f"a histogram of losses, {each}"),
            Field("loss_totals", (BINS,), Kind.STATISTIC, None, "the total loss in each bin"),
        )
        if self.problem.classes > 2:
            return fields
        totals = "the total score in each tenth of its range, by attributes"
        return (
            *fields,
            Field(
                "score_counts", (*shape, BINS), Kind.COUNT, 1.0, f"a histogram of scores, {each}"
            ),
            Field("score_totals", (cells, CALIBRATION_BINS), Kind.STATISTIC, 1.0, totals),
        )

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        rows, shapes = data.test, {field.name: field.shape for field in self.fields}
        losses, probabilities = data.test_learner.score(query.model, rows.labels)
        cell, loss_bin = (rows.cells, rows.labels), _bin(np.exp(-losses))
        right = (probabilities.argmax(axis=1) == rows.labels).astype(np.int64)
        sums = {
            "outcomes": _tally(shapes["outcomes"], (*cell, right)),
            "loss": _tally(shapes["loss"], cell, losses),
            "loss_counts": _tally(shapes["loss_counts"], (*cell, loss_bin)),
            "loss_totals": _tally(shapes["loss_totals"], (loss_bin,), losses),
        }
        if self.problem.classes == 2:
            scores = probabilities[:, 1]
            tenth = _bin(scores) * CALIBRATION_BINS // BINS
            sums["score_counts"] = _tally(shapes["score_counts"], (*cell, _bin(scores)))
            sums["score_totals"] = _tally(shapes["score_totals"], (rows.cells, tenth), scores)
        return sums
