"""A method plug-in: `[method] name = "parity"`, with the key `multiplier_rate`.

It asks that each group's mean score equal the overall one, with a Lagrange multiplier for each
group: the sites descend  loss + sum_g m_g (mean score of g - mean score),  and the coordinator
raises m_g by that gap.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fairsum.plugins import Batch, Method, Sum

Arrays = Mapping[str, NDArray[np.float64]]


def scores(batch: Batch) -> Tensor:
    return batch.logits.softmax(1)[:, 1]


class Parity(Method):
    def __init__(self, groups: int, classes: int, *, multiplier_rate: float = 0.5) -> None:
        if groups < 2 or classes != 2:
            raise ValueError("parity needs method.groups, and a label with two values")
        super().__init__(groups, classes)
        self.rate = multiplier_rate

    def sums(self) -> dict[str, Sum]:
        return {"score": Sum((self.groups,), "the total score of each group's training records")}

    def start(self) -> Arrays:
        return {"multipliers": np.zeros(self.groups)}

    def objective(self, batch: Batch, shared: Mapping[str, Tensor]) -> Tensor:
        multipliers = shared["multipliers"]
        price = batch.membership @ (multipliers / batch.shares.clamp(min=1e-9) - multipliers.sum())
        return batch.losses + price * scores(batch)

    def statistics(self, batch: Batch, shared: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"score": scores(batch) @ batch.membership}

    def update(self, shared: Arrays, totals: Arrays) -> Arrays:
        score, count = totals["score"], totals["group_count"]
        gaps = score / np.maximum(count, 1) - score.sum() / max(count.sum(), 1)
        return {"multipliers": shared["multipliers"] + self.rate * gaps * (count > 0)}
