"""The `[method]` table of `glm`."""

from typing import Annotated

from pydantic import Field as Constraint

from fairsum_fairness.methods.base import ByGroups
from fairsum_fairness.problem import Problem
from fairsum_fairness.regression.triangle import MOST_INPUTS


class GlmSettings(ByGroups):
    """`rounds` is the most Newton steps. `groups` only get their risks reported."""

    caution = (
        "Each sum of glm has totals for every pair of inputs. For a rare category, those are "
        "nearly the values of its few records."
    )

    rounds: Annotated[int, Constraint(gt=0, le=100)] = 30

    def check(self, problem: Problem) -> None:
        kind = problem.architecture and problem.architecture.kind
        if kind not in ("linear", "logistic") or problem.features is None:
            raise ValueError('glm needs model.kind = "linear", and the columns of a table')
        if problem.classes > 2 or self.loss == "brier":
            raise ValueError(
                "glm fits a label of two values by its cross entropy, a number, a count or a time "
                "to an event. For more classes or another loss, use fedavg"
            )
        if problem.inputs > MOST_INPUTS:
            raise ValueError(
                f"these features make {problem.inputs:,} inputs; the most for glm is "
                f"{MOST_INPUTS}. Merge categories, or use fedavg"
            )
