"""A site's rows, and the learners that compute on them."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.models.dense import DenseLearner
from fairsum_fairness.models.learner import Learner, Scorer
from fairsum_fairness.private.dense_clipping import DenseClippingLearner
from fairsum_fairness.problem import Problem, Rows
from fairsum_fairness.trees.scorer import TreeScorer

if TYPE_CHECKING:
    from fairsum_fairness.models.torch_learner import TorchLearner
    from fairsum_fairness.private.clipping import ClippingLearner


class Lack(IntEnum):
    """Why a row is set aside. One that lacks both its score and its label lacks its score."""

    LABEL = 0
    SCORE = 1

    @property
    def reason(self) -> str:
        """The key under which an evaluation publishes the number of such rows."""
        return f"no_{self.name.lower()}"


@dataclass(frozen=True)
class SiteData:
    """One site's training, test and validation rows. Each learner is built when it is first used.

    `batch_seed` must be unknown to the coordinator. If the coordinator could replay a site's draws,
    the batch sizes summed over many rounds would reveal each site's number of rows.

    `set_aside` has any rows that are none of the three, each with its `Lack` in place of a label.
    """

    problem: Problem
    train: Rows
    test: Rows
    batch_seed: int = field(repr=False)
    device: str = "cpu"
    validation: Rows | None = None
    set_aside: Rows | None = None

    def lacking(self, lack: Lack) -> Rows:
        """The rows that were set aside for this reason, all with the first class as their label."""
        aside = self.test.take(np.arange(0)) if self.set_aside is None else self.set_aside
        rows = aside.take(aside.labels == lack)
        return replace(rows, labels=np.zeros_like(rows.labels))

    @cached_property
    def _views(self) -> list["SiteData"]:
        return []

    @cached_property
    def regrouped(self) -> dict[bytes, "SiteData"]:
        """The same rows with inferred groups, by the weights of the helper that inferred them."""
        return {}

    def viewed(self, problem: Problem) -> "SiteData":
        """The same rows as that problem's model reads them. They must be codes, or be its already.

        Only the last view is kept, since a study trains one candidate after another.
        """
        if problem is self.problem or problem == self.problem:
            return self
        if not (self._views and self._views[0].problem == problem):
            self._views.clear()

            def encoded(rows: Rows) -> Rows:
                if problem.encoding == self.problem.encoding:
                    return rows
                return replace(rows, inputs=problem.table.expanded(rows.inputs, problem.encoding))

            train = encoded(self.train)
            test = encoded(self.test)
            validation = None if self.validation is None else encoded(self.validation)
            view = replace(self, problem=problem, train=train, test=test, validation=validation)
            self._views.append(view)
        return self._views[0]

    @cached_property
    def validating(self) -> "SiteData":
        """The same site with its validation rows in place of its test rows."""
        if self.validation is None:
            raise ValueError("the plan has no validation rows")
        return replace(self, test=self.validation)

    def scorer(self, *, private: bool) -> Scorer:
        """What runs a model on the test rows. In a private run, no row may affect another."""
        if private and not self.problem.is_forest:
            return self.clipping_test_learner
        return self.test_learner

    @cached_property
    def tree_scorer(self) -> TreeScorer:
        """What runs a forest on the training rows."""
        return TreeScorer(self.problem, self.train.inputs)

    def rng(self, round_number: int) -> np.random.Generator:
        """A generator that depends only on the seed and the round, so a restart repeats it."""
        return np.random.default_rng([self.batch_seed, round_number])

    @cached_property
    def train_learner(self) -> Learner:
        """The fastest suitable learner for the training rows."""
        return learner_for(self.problem, self.train.inputs, self.device, self.batch_seed)

    @cached_property
    def test_learner(self) -> Scorer:
        """The fastest suitable scorer for the test rows."""
        return scorer_for(self.problem, self.test.inputs, self.device, self.batch_seed)

    @cached_property
    def autograd_learner(self) -> "TorchLearner":
        """A torch learner for the training rows, for a method that builds its own objective."""
        from fairsum_fairness.models.torch_learner import TorchLearner

        return TorchLearner(self.problem, self.train.inputs, self.device, self.batch_seed)

    @cached_property
    def clipping_learner(self) -> "DenseClippingLearner | ClippingLearner":
        """The fastest learner that a private run may use for the training rows."""
        return self._numpy_clipping_learner(self.train) or self.autograd_clipping_learner

    @cached_property
    def autograd_clipping_learner(self) -> "ClippingLearner":
        """The same in torch, for a private method that builds its own objective."""
        return self._torch_clipping_learner(self.train)

    @cached_property
    def clipping_test_learner(self) -> Scorer:
        """The fastest scorer that a private run may use for the test rows."""
        return self._numpy_clipping_learner(self.test) or self._torch_clipping_learner(self.test)

    def _numpy_clipping_learner(self, rows: Rows) -> DenseClippingLearner | None:
        """None if numpy cannot run the model, or would have to take one record at a time."""
        if not _suits_numpy(self.problem, self.device):
            return None
        learner = DenseClippingLearner(self.problem, rows.inputs)
        return learner if learner.micro_batch > 1 else None

    def _torch_clipping_learner(self, rows: Rows) -> "ClippingLearner":
        from fairsum_fairness.private.clipping import ClippingLearner

        return ClippingLearner(self.problem, rows.inputs, self.device)


def _suits_numpy(problem: Problem, device: str) -> bool:
    return device == "cpu" and problem.architecture is not None and problem.architecture.is_dense


def scorer_for(problem: Problem, inputs: Array, device: str = "cpu", seed: int = 0) -> Scorer:
    """What runs the problem's model on these inputs."""
    if problem.is_forest:
        return TreeScorer(problem, inputs)
    return learner_for(problem, inputs, device, seed)


def learner_for(problem: Problem, inputs: Array, device: str = "cpu", seed: int = 0) -> Learner:
    """A numpy learner for a logistic model or an MLP on a CPU, and otherwise a torch learner."""
    if _suits_numpy(problem, device):
        return DenseLearner(problem, inputs)
    from fairsum_fairness.models.torch_learner import TorchLearner

    return TorchLearner(problem, inputs, device, seed)
