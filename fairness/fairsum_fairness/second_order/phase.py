"""The rounds of FedMinMax with `recipe = "newton"`, which end when the steps have settled."""

from dataclasses import replace

import numpy as np

from fairsum_fairness.fields import Arrays
from fairsum_fairness.impossible_sums import stopping_if_impossible
from fairsum_fairness.phases.base import Artifacts, CannotContinueError, Progress, Sums
from fairsum_fairness.phases.training import RoundsWithServerTerms
from fairsum_fairness.second_order.method import SATURATED, NewtonState


class SecondOrderRounds(RoundsWithServerTerms):
    """It is a kind of its own, so a site that does not know the recipe refuses the manifest."""

    kind = "second-order"
    version = 1
    may_end_early = True
    advice_if_not_finite = None

    def when(self, sums: int) -> str:
        return self.candidate.heading(f"In each of at most {sums} Newton rounds")

    def absorb(self, artifacts: Artifacts, sums: Sums) -> Progress:
        if sums.saturated and sums.number == 1:  # later, a shorter step is tried
            raise CannotContinueError(
                f"the sums of {sums.name} are out of range. Remove any model.start, and check "
                "that no feature has values far from all its others"
            )
        with stopping_if_impossible(sums.name):
            progress = super().absorb(artifacts, sums)
        state = self._state(progress.artifacts)
        assert isinstance(state, NewtonState)
        return replace(progress, is_done=bool(state.is_settled[0]))

    def _step_inputs(self, artifacts: Artifacts, sums: Sums) -> Arrays:
        return {**sums.arrays, SATURATED: np.array(sums.saturated)}
