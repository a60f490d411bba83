"""What a site step works on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fairness.problem import Problem, Rows

if TYPE_CHECKING:
    from fairness.learner import Learner
    from fairness.private.clipping import ClippingLearner


@dataclass(frozen=True)
class SiteData:
    """One site's rows.

    `batch_seed` must be unknown to the coordinator. If it could replay a site's draws, the
    batch sizes summed over many rounds would give it each site's number of rows.
    """

    problem: Problem
    train: Rows
    test: Rows
    batch_seed: int = field(repr=False)
    device: str = "cpu"

    def rng(self, round_number: int) -> np.random.Generator:
        """The same draws whenever a round is repeated, so a repeat releases nothing new."""
        return np.random.default_rng([self.batch_seed, round_number])

    @cached_property
    def train_learner(self) -> "Learner":
        return self._learner(self.train)

    @cached_property
    def test_learner(self) -> "Learner":
        return self._learner(self.test)

    @cached_property
    def clipping_learner(self) -> "ClippingLearner":
        """In a private run, this and the next take the place of the two above."""
        return self._clipping_learner(self.train)

    @cached_property
    def clipping_test_learner(self) -> "ClippingLearner":
        return self._clipping_learner(self.test)

    def _clipping_learner(self, rows: Rows) -> "ClippingLearner":
        from fairness.private.clipping import ClippingLearner

        return ClippingLearner(self.problem, rows.inputs, self.device)

    def _learner(self, rows: Rows) -> "Learner":
        from fairness.learner import Learner

        return Learner(self.problem, rows.inputs, self.device, self.batch_seed)
