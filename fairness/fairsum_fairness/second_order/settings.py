"""The `[method]` table of FedMinMax with `recipe = "newton"`."""

from typing import Annotated, Any, Literal

from pydantic import Field as Constraint
from pydantic import model_validator

from fairsum_fairness.methods.base import ByGroups
from fairsum_fairness.methods.group_weights import Unknown, check_min_weight
from fairsum_fairness.methods.objectives import LossSummary
from fairsum_fairness.problem import Problem
from fairsum_fairness.regression.triangle import MOST_INPUTS
from fairsum_fairness.second_order.linear import count_coefficients
from fairsum_fairness.settings import NonNegative

MOST_GROUPS = 100  # the time of a step grows with about the fourth power of this
NEEDS_A_LINEAR_MODEL = (
    'recipe = "newton" needs model.kind = "linear" or "additive". Use one of those, or remove '
    "the recipe"
)

_KEYS_OF_DESCENT = ("learning_rate", "adversary_rate", "batch_size")


class NewtonSettings(ByGroups):
    """The objective and its defaults are those of the default recipe. `rounds` is the most."""

    caution = (
        'With recipe = "newton", each sum has every group\'s own gradient, and totals for every '
        "pair of inputs. That shows the coordinator more than the usual sum does. For a small "
        "group, or a category that is rare in a group, those are nearly the values of its few "
        "records, and min_cell does not hide them."
    )

    recipe: Literal["newton"]
    rounds: Annotated[int, Constraint(ge=2, le=1000)] = 30
    groups: Annotated[list[str], Constraint(min_length=1)]
    weight_decay: NonNegative = 1e-3
    min_weight: NonNegative = 1e-3
    unknown: Unknown = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_keys_of_descent(cls, table: Any) -> Any:
        if isinstance(table, dict) and (given := [k for k in _KEYS_OF_DESCENT if k in table]):
            raise ValueError(
                'recipe = "newton" chooses its own steps, on all rows: '
                f"remove {' and '.join(given)}"
            )
        return table

    def check(self, problem: Problem) -> None:
        if problem.architecture is None or not problem.architecture.is_linear:
            raise ValueError(NEEDS_A_LINEAR_MODEL)
        if (coefficients := count_coefficients(problem)) > MOST_INPUTS:
            raise ValueError(
                f'this model has {coefficients:,} coefficients; the most for recipe = "newton" is '
                f"{MOST_INPUTS}. Use fewer features or categories, or remove the recipe"
            )
        if problem.groups > MOST_GROUPS:
            raise ValueError(
                f'there are {problem.groups:,} groups; the most for recipe = "newton" is '
                f"{MOST_GROUPS}. Use fewer groups, or remove the recipe"
            )
        check_min_weight(self.min_weight, problem)

    def objective(self, losses: LossSummary) -> float:
        return losses.worst_group
