"""What a report needs of a whole log, in memory that does not grow with the rounds."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fairsum_fairness.description.figures import Description
from fairsum_fairness.description.phase import Describing
from fairsum_fairness.fields import Array
from fairsum_fairness.regression.coefficients import Coefficients, Estimating
from fairsum_fairness.self_checks.phase import FailedChecks, SelfCheckCount
from fairsum_federation.audit.records import (
    Epoch,
    Evaluated,
    Interruption,
    PhaseEnded,
    Record,
    Result,
    Round,
    Validated,
)
from fairsum_federation.plan.plan import Plan

_MOST_POINTS = 250


class Curves:
    """A value for each group and round, as means over stretches of `stride` rounds."""

    def __init__(self, rounds: int, groups: int) -> None:
        self.stride = max(math.ceil(rounds / _MOST_POINTS), 1)
        self._totals = np.zeros((math.ceil(rounds / self.stride), groups + 1))
        self._counts = np.zeros_like(self._totals)

    def add(self, round_number: int, values: list[float | None] | list[float]) -> None:
        """Add one round's value for each group. None stands for a value that was not published."""
        row = np.array([round_number, *values], float)
        place = (round_number - 1) // self.stride
        known = ~np.isnan(row)
        self._totals[place, known] += row[known]
        self._counts[place] += known

    @property
    def are_means(self) -> bool:
        """Whether any point stands for more than one round."""
        return bool((self._counts[:, 0] > 1).any())

    def means(self) -> tuple[Array, Array]:
        """The rounds, and a row of values for each. NaN where none was published."""
        reached = self._counts[:, 0] > 0
        means = self._totals[reached] / np.where(self._counts, self._counts, np.nan)[reached]
        return means[:, 0], means[:, 1:]


@dataclass
class Occurrences:
    """How often one kind of interruption happened, and its first and last times."""

    first: str
    last: str = ""
    count: int = 0


class CandidateHistory:
    """One candidate's training. Its rounds count from 1, where the log's run on from the last."""

    def __init__(self, number: int, plan: Plan, rounds_before: int) -> None:
        self.number = number
        self.plan = plan
        self.rounds = 0
        self.stopped_early = False
        self.has_settled = False  # its own steps ended it, and not a validation
        self.best: Validated | None = None
        self.risks = Curves(plan.rounds, plan.problem.groups)
        self.weights = Curves(plan.rounds, plan.problem.groups)
        self.validation_risks = Curves(plan.rounds, plan.problem.groups)
        self.objectives = Curves(plan.rounds, 1)
        self._rounds_before = rounds_before
        self._last_risks: list[float | None] = []
        self._best_risks: list[float | None] = []

    @property
    def best_round(self) -> int | None:
        """The round whose model validated best."""
        return self.best.round - self._rounds_before if self.best else None

    @property
    def delivered_risks(self) -> list[float | None]:
        """The training risks in its best round, or in its last if there is no validation."""
        return self._best_risks or self._last_risks

    def add_round(self, record: Round) -> None:
        """Add its next round."""
        self.rounds += 1
        self._last_risks = record.risks
        self.risks.add(self.rounds, record.risks)
        if record.weights is not None:
            self.weights.add(self.rounds, record.weights)

    def add_validation(self, record: Validated) -> None:
        """Add the validation of its last round."""
        self.validation_risks.add(self.rounds, record.risks)
        self.objectives.add(self.rounds, [record.objective])
        if self.best is None or record.objective < self.best.objective:
            self.best = record
            self._best_risks = self._last_risks


class History:
    """A summary of a log, which is built up one record at a time."""

    def __init__(self, plan: Plan) -> None:
        self._plans = plan.candidates
        self.candidates = [CandidateHistory(0, self._plans[0], 0)]  # those that have begun
        self.interruptions: dict[tuple[str, str | None], Occurrences] = {}
        self.epochs = self.evaluations = 0
        self.started = ""
        self.rounds_in: Counter[str] = Counter()  # by site, in dropout mode
        self.ungrouped: float | None = None  # the share of training records in no group
        self.description: Description | None = None
        self.coefficients: Coefficients | None = None
        self.self_checks: FailedChecks | None = None

    @property
    def delivered(self) -> CandidateHistory:
        """The candidate that has validated best so far. Of equally good ones, it is the first."""
        return min(self.candidates, key=lambda each: each.best.objective if each.best else math.inf)

    def add(self, record: Record, time: str) -> None:
        """Add the log's next record, which was written at `time`."""
        self.started = self.started or time
        match record:
            case Round():
                self._training(record).add_round(record)
                self.ungrouped = self.ungrouped or record.ungrouped
                self.rounds_in.update(record.cohort or ())
            case Validated():
                self.candidates[-1].add_validation(record)
            case PhaseEnded() if self.candidates[-1].rounds:
                last = self.candidates[-1]
                last.stopped_early = last.rounds < last.plan.rounds
                last.has_settled = not record.is_by_validation
            case Result(phase=Describing.name):
                self.description = Description.model_validate(record.figures)
            case Result(phase=Estimating.name):
                self.coefficients = Coefficients.model_validate(record.figures)
            case Result(phase=SelfCheckCount.name):
                self.self_checks = FailedChecks.model_validate(record.figures)
            case Interruption():
                kind = self.interruptions.setdefault((record.cause, record.site), Occurrences(time))
                kind.last = time
                kind.count = kind.count + 1
            case Epoch():
                self.epochs += 1
            case Evaluated():
                self.evaluations += 1

    def _training(self, record: Round) -> CandidateHistory:
        """The candidate that this round belongs to."""
        last = self.candidates[-1]
        if last.stopped_early or last.rounds == last.plan.rounds:
            number = last.number + 1
            self.candidates.append(CandidateHistory(number, self._plans[number], record.round - 1))
        return self.candidates[-1]
