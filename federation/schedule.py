"""The sums that a plan allows, in their one legal order.

    holder count, census, the method's preparation if it has one,
    then each round, with an evaluation after every `every`-th and the last

Every party derives this list for itself. A query only names a position in it.
"""

import math
from dataclasses import dataclass
from enum import Enum

from fairness.census import Census
from fairness.computation import Computation
from fairness.evaluation import Evaluation
from fairness.fields import Field, Kind
from fairness.groups import HolderCount
from fairness.methods import METHODS
from federation.plan import Plan
from secagg.fixed_point import Counts, Encoding, Reals
from secagg.layout import Layout, Slot

# The most that one site's statistic may reach. It leaves a step of 2^-26 at 100 sites.
STATISTIC_BOUND = 2.0**30


class Stage(Enum):
    HOLDERS = "holder count"
    CENSUS = "census"
    PREPARATION = "preparation"
    ROUND = "round"
    EVALUATION = "evaluation"


@dataclass(frozen=True)
class Step:
    """`round` is the round that this step trains or evaluates; 0 before training."""

    index: int
    stage: Stage
    round: int
    computation: Computation
    layout: Layout

    @property
    def is_relayed(self) -> bool:
        """Whether sites sign their answers, and get everyone's with the next query."""
        return self.stage in (Stage.HOLDERS, Stage.CENSUS)

    def __str__(self) -> str:
        if self.stage is Stage.ROUND:
            return f"round {self.round}"
        after = f" after round {self.round}" if self.round else ""
        return f"the {self.stage.value}{after}"


class Schedule:
    def __init__(self, plan: Plan, sites: int) -> None:
        self._plan, self._sites = plan, sites
        self._every = plan.evaluation.every or plan.method.rounds
        self.evaluations = math.ceil(plan.method.rounds / self._every)
        self.method = METHODS[plan.method.name](plan.method, plan.problem)
        self.computations: dict[Stage, Computation] = {
            Stage.HOLDERS: HolderCount(plan.problem),
            Stage.CENSUS: Census(plan.problem),
        }
        if preparation := self.method.preparation:
            self.computations[Stage.PREPARATION] = preparation
        self.first_round = len(self.computations)
        self.computations |= {Stage.ROUND: self.method, Stage.EVALUATION: Evaluation(plan.problem)}
        self._layouts = {
            stage: Layout([Slot(f.name, f.shape, self._encoding(f)) for f in each.fields], sites)
            for stage, each in self.computations.items()
        }

    def _encoding(self, field: Field) -> Encoding:
        if field.kind is Kind.COUNT:
            return Counts(self._sites)
        if field.kind is Kind.STATISTIC:
            return Reals.in_ring(64, STATISTIC_BOUND, self._sites)
        return Reals.compact(self._plan.aggregation.update_bound, self._sites)

    def __len__(self) -> int:
        return self.first_round + self._plan.method.rounds + self.evaluations

    def __getitem__(self, index: int) -> Step:
        if not 0 <= index < len(self):
            raise IndexError(index)
        if index < self.first_round:
            stage, number = list(self.computations)[index], 0
        else:
            block, place = divmod(index - self.first_round, self._every + 1)
            done = block * self._every + place
            evaluates = place == self._every or index == len(self) - 1
            stage, number = (Stage.EVALUATION, done) if evaluates else (Stage.ROUND, done + 1)
        return Step(index, stage, number, self.computations[stage], self._layouts[stage])
