"""Finds what is wrong with predictions of a number or of a time to an event."""

from dataclasses import dataclass

from fairsum.results.diagnosis import Diagnosis
from fairsum.results.entries import Entry, entry

_NO_SKILL = 0.01  # of the label's variance
_TOO_FAR = 1.25  # as a ratio of observed to expected events


@dataclass(frozen=True)
class OtherDiagnosis(Diagnosis):
    """It shares the checks on the course of training with a classifier's."""

    def warnings(self) -> list[str]:
        if fault := self._overfitting() or self._not_converged():
            return [fault]
        return [each for each in (self._has_no_skill(), self._is_miscalibrated()) if each]

    def _overall(self, name: str) -> Entry:
        return entry(self.plan, self.figures.overall, name)

    @property
    def _advice(self) -> str:
        if not self.plan.trains:
            return "Check that the predictions and the label have the same unit and direction."
        rate = ", and try another method.learning_rate" if self._has_rate else ""
        return f"Check the features and their ranges{rate}."

    def _has_no_skill(self) -> str | None:
        r2 = self._overall("r2").value
        concordance = self._overall("concordance")
        if r2 is not None and r2 < _NO_SKILL and not self.plan.privacy:
            sign = f"R² is {r2:.3f}, where predicting the mean has 0"
        elif concordance.high is not None and concordance.high < 0.55:
            sign = f"the concordance is {concordance.text}, where guessing has 0.5"
        else:
            return None
        return f"The predictions are no better than guessing: {sign}. {self._advice}"

    def _is_miscalibrated(self) -> str | None:
        ratio = self._overall("observed_to_expected")
        if ratio.low is None or ratio.high is None:
            return None
        if ratio.low < _TOO_FAR and ratio.high > 1 / _TOO_FAR:
            return None
        method = self.training.plan.training
        by_design = method and method.judges_by_histogram
        return (
            f"The chances are too {'low' if ratio.low > 1 else 'high'}: there are {ratio.text} "
            "times as many events as they predict. "
            + ("A tail method does that. Raise method.mean_weight." if by_design else self._advice)
        )
