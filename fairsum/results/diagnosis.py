"""Finds what is wrong with a model, from published figures alone, and says what to do about it.

Each check allows for the choice of test records and for privacy noise. Of the faults of training,
only the first that is found is named, since the later ones would be its symptoms.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairsum.results.choices import scores_of
from fairsum.results.entries import entry
from fairsum.results.history import CandidateHistory
from fairsum_fairness.decisions.rule import Rule
from fairsum_fairness.evaluation.figures import Figures
from fairsum_fairness.fields import Array
from fairsum_fairness.methods.objectives import LossSummary
from fairsum_federation.plan.plan import Plan

# As shares of the loss of giving every class the same probability.
_OVERFITTED = 0.1  # the test loss above the training loss
_WORSE = 0.1
_AT_UNIFORM = 0.02
_NEAR_UNIFORM = 0.07
_TOO_UNSURE = 0.15  # half of the test loss's interval
_STILL_FALLING = 0.01  # over the second half of training

# A steady descent makes half of its fall in the second half, or 18% with a rate in cosine decay.
_LATE_SHARE = 0.1
_FEWEST_POINTS = 4
_WIDER = 1.3  # turns a 95% interval into a 99% one
_MISCALIBRATED = 0.05
_RARE = 0.25
_FEW_SELECTED = 0.25  # of the outcome rate


@dataclass(frozen=True)
class Diagnosis:
    """The checks on one evaluation. `training` is the delivered candidate's."""

    plan: Plan
    figures: Figures
    training: CandidateHistory
    rule: Rule

    def warnings(self) -> list[str]:
        """A text for each fault that is found."""
        if not self.plan.data.has_label:
            return []
        if fault := self._overfitting():
            return [fault]
        if fault := self._worse_than_chance():
            return [fault]
        unfinished = self._not_converged()
        if not unfinished and (fault := self._collapsed()):
            return [fault]
        found = (
            unfinished,
            self._not_probabilities(bool(unfinished)),
            self._selects_almost_nobody(),
            self._crowded(),
        )
        return [each for each in found if each]

    @property
    def _has_rate(self) -> bool:
        return hasattr(self.training.plan.method, "learning_rate")

    @property
    def _uniform(self) -> float:
        return self.plan.problem.uniform_loss

    def _range(self, name: str) -> tuple[float, float, float] | None:
        """An overall figure, between the ends of its widened interval."""
        value = getattr(self.figures.overall, name)
        if value is None:
            return None
        low, high = self.figures.overall.intervals.get(name, (value, value))
        above = math.inf if high is None else high - value
        return value - _WIDER * (value - (low or 0.0)), value, value + _WIDER * above

    @cached_property
    def _test_groups(self) -> list[tuple[int, list[int]]]:
        """Each published count of test records, with the training groups that were merged in it."""
        places = {tuple(each.values()): n for n, each in enumerate(self.plan.groups)}
        found = []
        for row in self.figures.training_groups:
            parts = ({value, *value.split(" + ")} for value in row.group.values())
            members = [places[each] for each in itertools.product(*parts) if each in places]
            if row.count and members:
                found.append((row.count, members))
        return found

    def _mean(self, risks: Array) -> float | None:
        """The mean of the groups' risks. Where their sizes are hidden, the highest stands in."""
        if np.isnan(risks).all():
            return None
        parts = [(size, np.fmax.reduce(risks[members])) for size, members in self._test_groups]
        known = [(size, risk) for size, risk in parts if not math.isnan(risk)]
        covered = sum(size for size, _ in known)
        if covered < 0.9 * (self.figures.overall.count or math.inf):
            return float(np.nanmax(risks))
        return float(sum(size * risk for size, risk in known) / covered)

    def _loss(self) -> tuple[float, float, float] | None:
        """The test loss as in `_range`, or else the training loss.

        The test loss is often withheld if a model gives everyone nearly the same score.
        """
        if tested := self._range("risk"):
            return tested
        risks = np.array(self.training.delivered_risks, float)
        if not self.plan.privacy and len(risks) and np.ptp(risks) < _WORSE * self._uniform:
            return float(risks.min()), float(risks.mean()), float(risks.max())
        return None

    def _training_loss(self) -> float | None:
        """None in a private run, whose risks by round have noise and another cap."""
        if self.plan.privacy or not self.training.delivered_risks:
            return None
        return self._mean(np.array(self.training.delivered_risks, float))

    def _overfitting(self) -> str | None:
        tested = self._range("risk")
        trained = self._training_loss()
        if tested is None or trained is None:
            return None
        low, risk, _ = tested
        is_worse = low > self._uniform
        if min(low, self._uniform) - trained < _OVERFITTED * self._uniform:
            return None
        if self.plan.validation and not is_worse:
            return None  # the best round was kept, however well it fits the training records
        worse = f", which is worse than the {self._uniform:.3f} of guessing" if is_worse else ""
        advice = "Add [validation], which keeps the best round, or use fewer rounds or"
        return (
            f"The model is overfitting: its mean loss is {trained:.3f} on the training records and "
            f"{risk:.3f} on the test records{worse}. {'Use' if self.plan.validation else advice} a "
            "smaller model. If the test records come from elsewhere, they may also just differ."
        )

    def _auc_range(self) -> tuple[float, float] | None:
        """The AUC, less and plus three standard errors of that of a random score."""
        overall = self.figures.overall
        scores = scores_of(self.figures)
        rate = scores.outcome_rate if scores else None
        labelled = entry(self.plan, overall, "labelled").value
        if overall.auc is None or not labelled or not rate or rate == 1:
            return None
        reach = 3 / math.sqrt(12 * labelled * rate * (1 - rate))
        return overall.auc - reach, overall.auc + reach

    def _worse_than_chance(self) -> str | None:
        plan = self.plan
        tested = self._range("risk")
        auc = self._auc_range()
        # A score need not be a probability, so its loss says little.
        if not plan.score and tested and tested[0] > (1 + _WORSE) * self._uniform:
            sign = (
                f"its mean loss is {tested[1]:.3f}, where giving every class the same probability "
                f"has {self._uniform:.3f}"
            )
        elif auc and auc[1] < 0.5:
            sign = f"its AUC is {self.figures.overall.auc:.3f}, where guessing has 0.5"
        else:
            return None
        if plan.score:
            advice = "Check that a high score means the label's second value."
        elif not plan.trains:
            advice = "Check that these files code the label and the features as its training did."
        elif not self._has_rate:
            advice = "Check that all files code the label alike."
        elif self._is_near_its_start():
            advice = (
                "Training has hardly moved it from where it started. Raise method.learning_rate or "
                "method.rounds."
            )
        elif plan.privacy:
            advice = "Lower method.learning_rate, use a smaller model, or raise epsilon."
        else:
            advice = "Lower method.learning_rate, and check that all files code the label alike."
        return f"The {'score' if plan.score else 'model'} is worse than chance: {sign}. {advice}"

    def _is_near_its_start(self) -> bool:
        """Whether the model began as bad as it is now, and no step has made it worse."""
        tested = self._range("risk")
        means = [self._mean(risks) for risks in self.training.risks.means()[1]]
        known = [mean for mean in means if mean is not None]
        if tested is None or not known or known[-1] < self._uniform:
            return False
        return max(*known, tested[0]) < (1 + _WORSE / 2) * known[0]

    def _objectives(self) -> Array:
        """The objective over the rounds: on the validation records, or else the training ones."""
        if self.plan.validation:
            return self.training.objectives.means()[1][:, 0]
        method = self.training.plan.training
        assert method is not None
        found = []
        for risks in self.training.risks.means()[1]:
            mean = self._mean(risks)
            if mean is not None and not method.judges_by_histogram:
                empty = np.zeros(0)
                mean = method.objective(LossSummary(mean, risks[~np.isnan(risks)], empty, empty))
            found += [] if mean is None else [mean]
        return np.array(found)

    def _is_near_uniform(self, share: float) -> bool:
        tested = self._loss()
        if tested is None or tested[2] - tested[1] > _TOO_UNSURE * self._uniform:
            return False
        return abs(tested[1] / self._uniform - 1) < share

    def _not_converged(self) -> str | None:
        training = self.training
        if not self.plan.trains or training.stopped_early:
            return None
        if training.plan.takes_newton_steps:
            return (
                f"The model may not have converged: its Newton steps took all {training.rounds} "
                "rounds. Raise method.rounds."
            )
        values = self._objectives()
        if len(values) < _FEWEST_POINTS:
            if not (training.rounds < _FEWEST_POINTS and self._is_near_uniform(_NEAR_UNIFORM)):
                return None
            sign = f"its loss is still near that of guessing after round {training.rounds}"
        elif self._is_still_falling(values):
            rows = "validation" if self.plan.validation else "training"
            sign = f"its objective on the {rows} records was still falling in the last rounds"
        elif self._is_too_cautious():
            sign = "its low scores are still too high, and its high scores too low"
        else:
            return None
        rate = " or method.learning_rate" if self._has_rate else ""
        return f"The model has not converged: {sign}. Raise method.rounds{rate}."

    def _is_too_cautious(self) -> bool:
        """Whether bolder scores would do better. A decaying rate can hide that in the objective."""
        scores = scores_of(self.figures)
        method = self.training.plan.training
        if not scores or not scores.bins or not method or method.judges_by_histogram:
            return False  # a tail method is cautious by design
        if self.plan.privacy or self.rule.curves:
            return False
        count = self.figures.overall.count or 1
        return all(
            side * (each.outcome_rate - each.mean_score)
            > _MISCALIBRATED + 1 / math.sqrt(count * each.share)
            for side, each in ((-1, scores.bins[0]), (1, scores.bins[-1]))
        )

    def _is_still_falling(self, values: Array) -> bool:
        window = max(len(values) // 10, 1)
        late = values[(len(values) - window) // 2 :]
        fall = float(late[:window].mean() - late[-window:].mean())
        noise = float(np.diff(late, 2).std()) / math.sqrt(6)
        if self.plan.privacy:  # a few points can agree by chance
            if len(values) < 2 * _FEWEST_POINTS:
                return False
            noise = max(noise, float(np.diff(values[1:], 2).std()) / math.sqrt(6))
        if fall <= max(4 * noise * math.sqrt(2 / window), _LATE_SHARE * (values[0] - values[-1])):
            return False
        if self.plan.validation:
            if values.argmin() < len(values) - 2 * window:
                return False
        elif self._may_be_overfitting():
            return False
        # With a tiny rate the fall is tiny too, and the model is still no better than guessing.
        has_learnt_nothing = self._is_near_uniform(_NEAR_UNIFORM)
        is_steady = bool((np.diff(late) <= 0).all())
        return fall > _STILL_FALLING * self._uniform or (has_learnt_nothing and is_steady)

    def _may_be_overfitting(self) -> bool:
        """Whether more rounds could do harm, though the test records are too few to prove it."""
        trained = self._training_loss()
        risk = self.figures.overall.risk
        return bool(trained and risk and risk - trained > _OVERFITTED * self._uniform)

    def _collapsed(self) -> str | None:
        method = self.training.plan.training
        if method is None:
            return None
        loss = self._loss()
        # Balancing the classes on hard data also ends near the uniform loss, and is no fault.
        is_tail = method.judges_by_histogram
        if loss and self._is_near_uniform(_NEAR_UNIFORM if is_tail else _AT_UNIFORM):
            sign = (
                f"its mean loss, {loss[1]:.3f}, is near the {self._uniform:.3f} of giving every "
                "class the same probability"
            )
        elif (auc := self._auc_range()) and auc[0] <= 0.5 and auc[1] < 0.6:
            sign = f"its AUC of {self.figures.overall.auc:.3f} is that of one score for everyone"
        else:
            return None
        if keys := [key for key in ("rho", "mean_weight") if key in type(method).model_fields]:
            advice = f"Raise {' or '.join(f'method.{key}' for key in keys)}."
        else:
            rate = "method.learning_rate or " if self._has_rate else ""
            advice = (
                "Check that the features say something about the label and that no range is far "
                f"too wide, and lower {rate}any weight decay."
            )
        return f"The model may have collapsed: {sign}. Accuracy would not show that. {advice}"

    def _not_probabilities(self, is_unfinished: bool) -> str | None:
        overall = self.figures.overall
        gap = self._range("calibration_gap")
        if self.plan.score or gap is None or not overall.count:
            return None
        scores = scores_of(self.figures)
        rate = scores.outcome_rate if scores else None
        # For a rare outcome, a smaller gap is already as large as the rate itself.
        most = _MISCALIBRATED if rate is None else min(max(rate, 0.01), _MISCALIBRATED)
        # Even true probabilities have an error of up to 1.3 / sqrt(n) over ten bins, on average.
        by_chance = 2.5 / math.sqrt(overall.count)
        if gap[0] > most or gap[2] < -most:
            sign = f"the mean score is {gap[1]:+.3f} from the share that has the outcome"
            if rate is not None:
                sign = f"the mean score is {rate + gap[1]:.1%}, where {rate:.1%} have the outcome"
        elif not is_unfinished and (overall.calibration_error or 0) > _MISCALIBRATED + by_chance:
            sign = f"they miss the outcome rate by {overall.calibration_error:.3f} on average"
        else:
            return None
        advice = 'Add [calibration] with kind = "platt" before anyone reads them as risks.'
        if self.rule.curves:
            advice = (
                "The calibration does not fit these records. Fit [calibration] again on more "
                'validation records like them, or try kind = "isotonic".'
            )
        return f"The scores are not probabilities: {sign}. {advice}"

    def _crowded(self) -> str | None:
        scores = scores_of(self.figures)
        if scores is None or not scores.is_crowded:
            return None
        advice = "Narrow method.score_range to the scores that occur."
        return (
            "The scores crowd together, and the AUC counts over a quarter of their pairs as ties. "
            "Unless those scores are truly equal, it reads too close to 0.5. "
            + (advice if self.plan.score else "The model hardly tells the records apart.")
        )

    def _selects_almost_nobody(self) -> str | None:
        overall = self.figures.overall
        scores = scores_of(self.figures)
        decision = self.plan.decision
        if self.plan.score or scores is None or not scores.misses_most or not overall.count:
            return None
        if (decision and decision.share) or self.plan.favours_below:
            return None  # the plan says how many to select, or that being flagged is not it
        rate = scores.outcome_rate
        if rate is None and (accuracy := self._range("accuracy")):
            rate = 1 - accuracy[2]  # both error rates are withheld, so nearly all errors are misses
        if rate is None or not 0 < rate < _RARE:
            return None
        most = self._most_selected(rate)
        if most is None or most > _FEW_SELECTED * rate:
            return None
        selected = "almost nobody"
        if overall.selection_rate is not None:
            selected += f", {overall.selection_rate:.1%} of the records"
        advice = 'Add a [decision] table, such as rule = "top" with a share, or a lower threshold.'
        if decision:
            advice = 'Change [decision] to a lower threshold, or to rule = "top" with a share.'
        return f"The rule selects {selected}, where about {rate:.0%} have the outcome. {advice}"

    def _most_selected(self, rate: float) -> float | None:
        """The selection rate, or a bound on it, if enough records have the outcome to judge."""
        overall = self.figures.overall
        assert overall.count
        min_cell = self.plan.evaluation.min_cell
        if rate * overall.count < max(2 * min_cell, 20):
            return None
        if self.plan.privacy and (selected := self._range("selection_rate")):
            return selected[2]
        if overall.selection_rate is not None:
            return overall.selection_rate
        # It is withheld because few records are selected rightly, or few wrongly.
        small = min_cell / 2 / overall.count
        found = small if overall.true_positive_rate is None else overall.true_positive_rate * rate
        alarms = small if overall.false_positive_rate is None else overall.false_positive_rate
        lowest, highest = overall.intervals.get("count", (0, 0))
        noise = ((highest or 0) - (lowest or 0)) / 2 / overall.count
        return found + alarms + noise
