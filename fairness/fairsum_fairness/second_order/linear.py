"""A linear model's coefficients, and the derivatives of its loss with respect to them.

Adding one number to all of a record's logits changes no probability. So a classifier has one score
fewer than classes here, which for two classes leaves a quarter of the Hessian. The scores are
orthonormal contrasts of the logits, so weight decay means the same as it does for the parameters.

The coefficients are each score's weights and bias in turn, and then any shifts of the outcome.
"""

from dataclasses import dataclass

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.outcomes.base import Assessment, Outcome
from fairsum_fairness.problem import Problem


def count_coefficients(problem: Problem) -> int:
    """The number of coefficients, which is the side of the Hessian."""
    scores = problem.classes - 1 if problem.predicts_classes else 1
    return scores * (problem.inputs + 1) + problem.outcome.shifts


def _contrasts(classes: int) -> Array:
    """Helmert's contrasts, by column: each class against those before it."""
    before = np.arange(1, classes)
    unscaled = np.triu(np.ones((classes, classes - 1))) - np.eye(classes, classes - 1, -1) * before
    contrasts: Array = unscaled / np.sqrt(before * (before + 1))
    return contrasts


@dataclass(frozen=True)
class Fit:
    """Some records under a model. `design` has their inputs by row, each followed by a 1."""

    design: Array
    assessment: Assessment


class LinearForm:
    """The arithmetic of a linear or an additive model, in float64."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._shifts = problem.outcome.shifts
        self._basis = _contrasts(problem.classes) if problem.predicts_classes else np.ones((1, 1))
        self._width = problem.inputs + 1
        self._scores = self._basis.shape[1]
        self.size = count_coefficients(problem)
        self._first_shift = self.size - self._shifts

    def coefficients(self, parameters: Array) -> Array:
        """The coefficients that give the same predictions as a model's flat parameters."""
        rows = len(self._basis)
        ends = [rows * (self._width - 1), rows * self._width]
        weights, biases, shifts = np.split(parameters.astype(np.float64), ends)
        layer = np.column_stack([weights.reshape(rows, -1), biases])
        return np.append(self._basis.T @ layer, shifts)

    def parameters(self, coefficients: Array) -> Array:
        """The reverse of `coefficients`."""
        layer = self._layer(coefficients)
        parts = [layer[:, :-1].ravel(), layer[:, -1], coefficients[self._first_shift :]]
        return np.concatenate(parts).astype(np.float32)

    def _layer(self, coefficients: Array) -> Array:
        layer: Array = self._basis @ coefficients[: self._first_shift].reshape(self._scores, -1)
        return layer

    def fit(self, coefficients: Array, outcome: Outcome, inputs: Array, labels: Array) -> Fit:
        """Run the model on standardised inputs."""
        design = np.column_stack([inputs, np.ones(len(inputs))])
        outputs = self._layer(coefficients) @ design.T
        if self._shifts:
            outputs = outputs + coefficients[self._first_shift :, None]
        return Fit(design, outcome.assess(outputs, labels))

    def gradients(self, fit: Fit, weights: Array) -> Array:
        """For each row of `weights`, the gradient of the records' losses under those weights."""
        slopes = fit.assessment.first_derivatives()
        by_score = slopes.sum(axis=0, keepdims=True) if self._shifts else self._basis.T @ slopes
        parts = [(weights * each) @ fit.design for each in by_score]
        return np.hstack([*parts, weights @ slopes[: self._shifts].T])

    def add_hessian(self, total: Array, fit: Fit, weights: Array) -> None:
        """Add the Hessian of the weighted losses to `total`. Only its upper triangle is right."""
        design = fit.design
        if not self._problem.predicts_classes:
            curvatures = fit.assessment.second_derivatives() * weights
            first = self._first_shift
            total[:first, :first] += (design.T * curvatures.sum(axis=0)) @ design
            of_shifts = curvatures[: self._shifts]
            total[:first, first:] += design.T @ of_shifts.T
            total[first:, first:] += np.diag(of_shifts.sum(axis=1))
            return
        probabilities = fit.assessment.predictions()
        blocks = total.reshape(self._scores, self._width, self._scores, self._width)
        for row in range(self._scores):
            by_column = self._class_curvatures(probabilities, row) * weights
            for column in range(row, self._scores):
                blocks[row, :, column] += (design.T * by_column[column]) @ design

    def _class_curvatures(self, probabilities: Array, score: int) -> Array:
        """Each record's second derivative with respect to this score and each score, by row.

        With J the Jacobian of the softmax, the cross entropy has the Hessian J. The Brier loss is
        not convex, so it gets the Gauss-Newton matrix 2 J J, which is never negative.
        """

        def times_jacobian(vectors: Array) -> Array:
            product: Array = probabilities * (vectors - (probabilities * vectors).sum(axis=0))
            return product

        by_logit = times_jacobian(self._basis[:, [score]])
        if self._problem.loss == "brier":
            by_logit = 2 * times_jacobian(by_logit)
        by_score: Array = self._basis.T @ by_logit
        return by_score
