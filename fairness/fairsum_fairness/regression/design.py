"""The design of a regression, its sums, and the coefficients that a linear model stands for.

The design has the baselines first, and then every one-hot input on its scale from 0 to 1. A missing
number is the mean of the others, as it is for the model. `terms.py` chooses which of them to fit.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairsum_fairness.fields import Array, Arrays, Field, Kind
from fairsum_fairness.outcomes.base import LABEL_SCALE
from fairsum_fairness.problem import Model, Problem, Rows
from fairsum_fairness.record_weights import WEIGHT_UNIT
from fairsum_fairness.regression.families import Family, family_of
from fairsum_fairness.regression.triangle import Triangle

_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True)
class Normal:
    """The normal equations of a Newton step: `hessian` times the next coefficients is `target`.

    `counts` has the records in which each input is not 0, without and with the event. `meat` is
    the middle of the sandwich, which allows for weights and for counts that vary too much.
    """

    hessian: Array
    target: Array
    loss: float
    counts: Array
    meat: Array | None


class Design:
    """The site's half of a Newton sum, and the map between a model and its coefficients."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.family: Family = family_of(problem.outcome)
        self.baselines = self.family.baselines
        self.size = self.baselines + problem.inputs
        self._has_meat = problem.is_weighted or self.family.name == "poisson"
        self._triangle = Triangle(self.size)

    @property
    def fields(self) -> tuple[Field, ...]:
        """The arrays that `sums` returns."""
        pairs = self._triangle.shape
        hessian = "for each pair of inputs, the total of their product, weighted by the curvature"
        target = "for each input, its total, weighted by what the fit has yet to explain"
        counts = "how many records have each category or lack each feature, by their outcome"
        fields = (
            Field("hessian", pairs, Kind.STATISTIC, None, hessian),
            Field("target", (self.size,), Kind.STATISTIC, None, target),
            Field("likelihood", (1,), Kind.STATISTIC, None, "the total log-likelihood"),
            Field("input_counts", (2, self.size), Kind.COUNT, None, counts),
        )
        meat = "for each pair of inputs, the total of their product, weighted by the squared error"
        sandwich = Field("meat", pairs, Kind.STATISTIC, None, meat)
        return (*fields, sandwich) if self._has_meat else fields

    def sums(self, rows: Rows, model: Model) -> Arrays:
        """One site's values of `fields`, at this model."""
        coefficients = self.coefficients(model)
        totals = {each.name: np.zeros(each.shape) for each in self.fields}
        weights = WEIGHT_UNIT * rows.weights if rows.weights is not None else np.ones(len(rows))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            inputs = rows.inputs[part].astype(np.float64)
            numbers = inputs[:, : self.problem.numeric]
            np.copyto(numbers, model.input_mean, where=np.isnan(numbers))
            found = self._sums(inputs, rows.labels[part], weights[part], coefficients)
            for name, total in totals.items():
                total += found[name]
        return totals | {"input_counts": totals["input_counts"].astype(np.int64)}

    def _sums(self, inputs: Array, labels: Array, weights: Array, coefficients: Array) -> Arrays:
        base = self.baselines
        predictors = coefficients[:base, None] + inputs @ coefficients[base:]
        losses, slopes, curvatures = (w * weights for w in self.family.fit(predictors, labels))
        hessian = np.zeros((self.size, self.size))
        hessian[:base, :base] = np.diag(curvatures.sum(axis=1))
        hessian[:base, base:] = curvatures @ inputs
        hessian[base:, base:] = (inputs.T * curvatures.sum(axis=0)) @ inputs
        targets = curvatures * predictors - slopes
        events = self.family.has_event(labels)
        is_on = np.hstack([np.ones((len(inputs), base), bool), inputs != 0])
        found = {
            "hessian": self._triangle.packed(hessian),
            "target": np.append(targets.sum(axis=1), targets.sum(axis=0) @ inputs),
            "likelihood": -losses.sum(),
            "input_counts": np.stack([is_on[~events].sum(axis=0), is_on[events].sum(axis=0)]),
        }
        if self._has_meat:
            scores = np.hstack([slopes.T, slopes.sum(axis=0)[:, None] * inputs])
            found["meat"] = self._triangle.packed(scores.T @ scores)
        return found

    def normal(self, summed: Arrays) -> Normal:
        """The equations in the sum of all sites' `sums`."""
        return Normal(
            self._triangle.unpacked(summed["hessian"]),
            summed["target"],
            -float(summed["likelihood"][0]),
            summed["input_counts"],
            self._triangle.unpacked(summed["meat"]) if "meat" in summed else None,
        )

    def _places(self) -> tuple[slice, int, slice]:
        """Where the parameters hold the last score's weights, its bias, and any shifts."""
        scores = self.problem.outcome.scores
        weights = scores * self.problem.inputs
        return (
            slice(weights - self.problem.inputs, weights),
            weights + scores - 1,
            slice(weights + scores, None),
        )

    def coefficients(self, model: Model) -> Array:
        """The coefficients of the design that give this model's predictions."""
        of_weights, of_bias, of_shifts = self._places()
        parameters = model.parameters.astype(np.float64)
        offset, factor = self.family.link(model.array(LABEL_SCALE))
        slopes = factor * parameters[of_weights]
        numbers = slopes[: self.problem.numeric]
        numbers /= model.input_scale
        shifts = parameters[of_shifts] if self.problem.outcome.shifts else np.zeros(1)
        baselines = offset + factor * (parameters[of_bias] + shifts) - numbers @ model.input_mean
        return np.append(baselines, slopes)

    def model_with(self, model: Model, coefficients: Array) -> Model:
        """The reverse of `coefficients`, with the scales of `model`."""
        of_weights, of_bias, of_shifts = self._places()
        offset, factor = self.family.link(model.array(LABEL_SCALE))
        slopes = coefficients[self.baselines :].copy()
        numbers = slopes[: self.problem.numeric]
        baselines = (coefficients[: self.baselines] + numbers @ model.input_mean - offset) / factor
        numbers *= model.input_scale
        parameters = np.zeros(self.problem.parameters, np.float32)
        parameters[of_weights] = slopes / factor
        parameters[of_shifts if self.problem.outcome.shifts else [of_bias]] = baselines
        return replace(model, parameters=parameters)
