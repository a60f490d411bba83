"""The cross-entropy of two classes, from the one logit that a forest learns for them.

It gives the same numbers as `Classes.assess`, which is slower because it works on a logit for each
class. Training needs them for every record in every round.
"""

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.outcomes.classes import Classes

TWO_CLASSES = Classes(2, "cross_entropy")


def losses_and_derivatives(logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each record's loss, gradient and curvature, given its logit of the second class."""
    is_second = labels > 0
    leans_second = logits > 0
    lesser = np.abs(logits)
    lesser *= -1  # the less likely class's logit, less the other's, so that exp cannot overflow
    of_the_label = lesser * (leans_second != is_second)
    # Each step from here reuses an array, since a new one costs about as much as the arithmetic.
    odds = np.exp(lesser, out=lesser)
    normaliser = odds + 1
    probabilities = np.maximum(odds, leans_second, out=odds)
    probabilities /= normaliser
    losses = np.log(normaliser, out=normaliser)
    losses -= of_the_label
    curvatures = np.subtract(1, probabilities, out=of_the_label)
    curvatures *= probabilities
    gradients = np.subtract(probabilities, is_second, out=probabilities)
    return losses, gradients, curvatures
