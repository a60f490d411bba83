"""A model on the sites' test records, summed by attribute cell and label."""

import numpy as np

from fairness.computation import Computation, Query
from fairness.fields import Argument, Arrays, Field, Kind
from fairness.problem import Model
from fairness.site_data import SiteData


class Evaluation(Computation):
    @property
    def arguments(self) -> tuple[Argument, ...]:
        return Model.arguments(self.problem)

    @property
    def fields(self) -> tuple[Field, ...]:
        shape = (self.problem.cells, self.problem.classes)
        outcomes = "the numbers of wrong and right test predictions, by attributes and label"
        loss = "the total test loss, by attributes and label"
        return (
            Field("outcomes", (*shape, 2), Kind.COUNT, 1.0, outcomes),
            Field("loss", shape, Kind.STATISTIC, None, loss),
        )

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        rows, cells, classes = data.test, self.problem.cells, self.problem.classes
        losses, predictions = data.test_learner.score(query.model, rows.labels)
        place = rows.cells * classes + rows.labels
        outcome = 2 * place + (predictions == rows.labels)
        return {
            "outcomes": np.bincount(outcome, minlength=2 * cells * classes).reshape(cells, -1, 2),
            "loss": np.bincount(place, losses, cells * classes).reshape(cells, classes),
        }
