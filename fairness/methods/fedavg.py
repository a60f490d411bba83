"""FedAvg (McMahan et al. 2017): the baseline that minimises the mean risk.

Each site runs `local_epochs` of mini-batch SGD from the shared model, at a rate that falls
on a cosine over the rounds. The model then moves by sum_k (n_k / n) (theta_k - theta).
`groups` only chooses the risks that are reported.
"""

from dataclasses import replace

import numpy as np

from fairness import groups, optimisers
from fairness.computation import Population, Query
from fairness.fields import Array, Arrays, Field, Kind
from fairness.methods.base import Method, MethodSettings, RoundFigures, ServerState
from fairness.settings import NonNegative, Positive, PositiveInt
from fairness.site_data import SiteData


class FedAvgSettings(MethodSettings):
    learning_rate: Positive = 0.1
    # Off by default: local decay makes the sum depend on each site's number of steps.
    weight_decay: NonNegative = 0.0
    batch_size: PositiveInt = 100
    local_epochs: PositiveInt = 1


class FedAvg(Method[FedAvgSettings, ServerState]):
    settings_type = FedAvgSettings
    state_type = ServerState

    @property
    def fields(self) -> tuple[Field, ...]:
        meaning = "the change in the model after local training, weighted by the site's size"
        update = Field("update", (self.problem.parameters,), Kind.UPDATE, None, meaning)
        return update, *groups.risk_fields(self.problem)

    def start(self, parameters: Array, population: Population) -> ServerState:
        return ServerState(parameters)

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        settings, rows, shared = self.settings, data.train, query.model
        losses, _ = data.train_learner.score(shared, rows.labels)
        rate = settings.learning_rate * optimisers.cosine(query.round, settings.rounds)
        rng, local = data.rng(query.round), shared
        for _ in range(settings.local_epochs):
            order = rng.permutation(len(rows))
            for start in range(0, len(rows), settings.batch_size):
                batch = order[start : start + settings.batch_size]
                # Over the full batch's size, so that a short last batch takes a short step.
                weights = np.full(len(batch), 1 / min(settings.batch_size, len(rows)))
                gradient, _ = data.train_learner.gradient(local, batch, rows.labels[batch], weights)
                gradient += settings.weight_decay * local.parameters
                local = replace(local, parameters=local.parameters - rate * gradient)
        share = len(rows) / query.population.records
        return {
            "update": share * (local.parameters - shared.parameters),
            **groups.risk_sums(self.problem, rows.groups, losses),
        }

    def server_step(
        self, state: ServerState, aggregate: Arrays, round_number: int
    ) -> tuple[ServerState, RoundFigures]:
        parameters = (state.parameters + aggregate["update"]).astype(np.float32)
        return ServerState(parameters), RoundFigures(groups.risks(aggregate))
