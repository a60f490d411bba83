"""WFDS: worst-fair domain smoothing.

From "Mitigating Demographic Bias of Federated Learning Models via Worst-Fair Domain Smoothing".
Each site trains on Equation 15, and the changes are averaged as in FedAvg. Its three parts:

1. The cells of attribute and label weigh equally in the loss (`reweight`).
2. The inputs are moved to widen a soft fairness gap, by projected gradient steps (`radius`).
3. The logits are drawn towards those of a shared Gaussian reference domain (`smoothing`).

As printed, a site balances its own cells (`reweight = "local"`). The default balances the cells
of all sites together, from the census, which also works where a site lacks a cell.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairsum_fairness import groups
from fairsum_fairness.computation import Population, Query
from fairsum_fairness.fields import LARGEST_STATISTIC, Argument, Array, Arrays, Bounds
from fairsum_fairness.methods import reference_domain
from fairsum_fairness.methods.base import RoundFigures, ServerState
from fairsum_fairness.methods.group_weights import equal_weights, importance
from fairsum_fairness.methods.local_training import BatchGradient, LocalTraining, moved
from fairsum_fairness.methods.reference_domain import ReferenceDomain
from fairsum_fairness.methods.wfds_settings import WfdsSettings
from fairsum_fairness.methods.worst_fair_dense import DenseWorstFair
from fairsum_fairness.models.dense import DenseLearner
from fairsum_fairness.models.learner import Learner
from fairsum_fairness.site_data import SiteData

__all__ = ["Wfds", "WfdsSettings", "WfdsState"]


@dataclass(frozen=True)
class WfdsState(ServerState):
    """Adds the reference domain: its mean, and the square root of its covariance."""

    reference_mean: Array  # both are empty without smoothing
    reference_root: Array


class Wfds(LocalTraining[WfdsSettings, WfdsState]):
    """Local training on the objective in `worst_fair.py`, averaged as in FedAvg."""

    settings_type = WfdsSettings
    state_type = WfdsState

    @property
    def preparation(self) -> ReferenceDomain | None:
        return ReferenceDomain(self.problem, self._learner) if self.settings.smooths else None

    @property
    def arguments(self) -> tuple[Argument, ...]:
        if self.preparation is None:
            return super().arguments
        moments = Bounds(-LARGEST_STATISTIC, LARGEST_STATISTIC)
        return (
            *super().arguments,
            Argument("reference_mean", (self.problem.inputs,), "<f4", bounds=moments),
            Argument("reference_root", self.preparation.spread_shape, "<f4", bounds=moments),
        )

    def start(self, parameters: Array, population: Population) -> WfdsState:
        return WfdsState(parameters, np.zeros(0), np.zeros(0))

    def prepare(self, state: WfdsState, aggregate: Arrays, population: Population) -> WfdsState:
        mean, root = reference_domain.fit(aggregate, population.records)
        return replace(state, reference_mean=mean, reference_root=root)

    def broadcast(self, state: WfdsState) -> Arrays:
        return {"reference_mean": state.reference_mean, "reference_root": state.reference_root}

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        _, _, sums = self.assess(data, query)
        weights = np.ones(len(data.train))
        if self.settings.reweight != "none":
            local = self.settings.reweight == "local"
            counts = sums["group_count"] if local else query.population.group_counts
            weights = importance(equal_weights(counts), counts, data.train.groups)
        change = self.train(data, query, self._gradient(data, query, weights))
        return {"update": self.population_share(data, query) * change, **sums}

    def _learner(self, data: SiteData) -> Learner:
        return data.autograd_learner if self.is_first_format else data.train_learner

    def _gradient(self, data: SiteData, query: Query, weights: Array) -> BatchGradient:
        (rng,) = data.rng(query.round).spawn(1)
        given = data.train, weights, query.arrays, rng
        if isinstance(learner := self._learner(data), DenseLearner):
            return DenseWorstFair(self.settings, learner, *given).gradient
        from fairsum_fairness.methods.worst_fair import WorstFair  # loads torch

        return WorstFair(self.settings, data.autograd_learner, *given).gradient

    def server_step(
        self, state: WfdsState, aggregate: Arrays, round_number: int
    ) -> tuple[WfdsState, RoundFigures]:
        return moved(state, aggregate["update"]), RoundFigures(groups.risks(aggregate))
