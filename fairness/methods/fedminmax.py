"""FedMinMax: minimise the risk of the worst group (Papadaki 2023, Algorithm 1).

An adversary puts weights mu on the groups, and the learner descends sum_a mu_a r_a. Line 9
of the algorithm averages one local step from each site, which is one step along the summed
gradient. So any split of the same rows gives the same model (Lemma 3.1).

`recipe = "printed"` is the algorithm as printed: mu starts at the groups' shares, the
learner takes plain steps, mu is projected (line 10), and the output is the mean iterate.
`recipe = "adam"` needs far fewer rounds: mu starts uniform and takes exponentiated steps,
the learner uses Adam with cosine decay, and the output is the last iterate.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field as Constraint
from pydantic import model_validator

from fairness import groups, optimisers
from fairness.computation import Population, Query
from fairness.fields import Argument, Array, Arrays, Field, Kind
from fairness.methods.base import Method, MethodSettings, RoundFigures, ServerState
from fairness.settings import NonNegative, Positive, PositiveInt
from fairness.site_data import SiteData

_PRINTED_DEFAULTS = {"learning_rate": 0.1, "adversary_rate": 0.1, "weight_decay": 0.0}
_ROUNDING = 1e-6


class FedMinMaxSettings(MethodSettings):
    groups: Annotated[list[str], Constraint(min_length=1)]
    recipe: Literal["adam", "printed"] = "adam"
    learning_rate: Positive = 0.02
    adversary_rate: NonNegative = 0.3
    weight_decay: NonNegative = 1e-3
    min_weight: NonNegative = 1e-3
    batch_size: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _defaults_follow_the_recipe(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("recipe") == "printed":
            return _PRINTED_DEFAULTS | table
        return table

    def check_group_count(self, groups: int) -> None:
        if self.min_weight * groups >= 1:
            raise ValueError(f"with {groups} groups, min_weight must be below 1/{groups}")


@dataclass(frozen=True)
class FedMinMaxState(ServerState):
    weights: Array
    held: Array  # the groups that have records; the others are left out of the game
    moments: Array  # Adam's; empty as printed
    mean_iterate: Array  # empty with Adam


class FedMinMax(Method[FedMinMaxSettings, FedMinMaxState]):
    settings_type = FedMinMaxSettings
    state_type = FedMinMaxState

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return *super().arguments, Argument("weights", (self.problem.groups,))

    @property
    def fields(self) -> tuple[Field, ...]:
        meaning = "the gradient of the group-weighted training loss"
        gradient = Field("gradient", (self.problem.parameters,), Kind.UPDATE, None, meaning)
        return gradient, *groups.risk_fields(self.problem)

    def start(self, parameters: Array, population: Population) -> FedMinMaxState:
        """Line 1."""
        counts = population.group_counts
        held, printed = counts > 0, self.settings.recipe == "printed"
        shares = counts if printed else held
        return FedMinMaxState(
            parameters,
            weights=shares / shares.sum(),
            held=held,
            moments=np.zeros((2, 0 if printed else len(parameters)), np.float32),
            mean_iterate=np.zeros(len(parameters) if printed else 0),
        )

    def broadcast(self, state: FedMinMaxState) -> Arrays:
        return {"weights": state.weights}

    def objection(self, query: Query) -> str | None:
        """Weights of zero, or huge ones, would single out the sites that hold some group."""
        weights, counts = query.arrays["weights"], query.population.group_counts
        floor = np.minimum(self.settings.min_weight, counts / counts.sum()) * (1 - _ROUNDING)
        if (weights < floor).any() or abs(weights[counts > 0].sum() - 1) > _ROUNDING:
            return "the groups' weights do not sum to 1, or one is below min_weight"
        return None

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        """Lines 3, 6 and 7, already scaled by the n_k / n of line 9."""
        records, counts = query.population.records, query.population.group_counts
        importance = query.arrays["weights"] * counts.sum() / np.maximum(counts, 1)
        size = min(self.settings.batch_size or records, records)
        batch, labels, members = None, data.train.labels, data.train.groups
        if size < records:
            # The same rate everywhere makes each site's batch proportional to its size.
            batch = np.flatnonzero(data.rng(query.round).random(len(labels)) < size / records)
            labels, members = labels[batch], members[batch]
        # NO_GROUP indexes the last place: such a record keeps the neutral importance 1.
        weights = np.append(importance, 1.0)[members] / size
        gradient, losses = data.train_learner.gradient(query.model, batch, labels, weights)
        return {"gradient": gradient, **groups.risk_sums(self.problem, members, losses)}

    def server_step(
        self, state: FedMinMaxState, aggregate: Arrays, round_number: int
    ) -> tuple[FedMinMaxState, RoundFigures]:
        """Lines 9 and 10."""
        settings, risks = self.settings, groups.risks(aggregate)
        gradient = aggregate["gradient"] + settings.weight_decay * state.parameters
        moments, mean_iterate = state.moments, state.mean_iterate
        if settings.recipe == "printed":
            parameters = state.parameters - settings.learning_rate * gradient
            mean_iterate = mean_iterate + (parameters - mean_iterate) / round_number
        else:
            direction, moments = optimisers.adam(moments, gradient, round_number)
            rate = settings.learning_rate * optimisers.cosine(round_number, settings.rounds)
            parameters = state.parameters - rate * direction
        after = FedMinMaxState(
            parameters.astype(np.float32),
            self._ascend(state, risks),
            state.held,
            moments.astype(np.float32),
            mean_iterate,
        )
        return after, RoundFigures(risks, state.weights)

    def _ascend(self, state: FedMinMaxState, risks: Array) -> Array:
        weights, risks = state.weights[state.held], risks[state.held]
        seen = ~np.isnan(risks)
        if not weights[seen].any():
            return state.weights
        # A group that a mini-batch missed gets the mean risk, which favours nobody.
        risks = np.where(seen, risks, np.average(risks[seen], weights=weights[seen]))
        gains, floor = self.settings.adversary_rate * risks, self.settings.min_weight
        after = np.zeros_like(state.weights)
        if self.settings.recipe == "printed":
            after[state.held] = optimisers.project_to_simplex(weights + gains, floor)
        else:
            after[state.held] = optimisers.exponentiated_step(weights, gains, floor)
        return after

    def output(self, state: FedMinMaxState) -> Array:
        if self.settings.recipe == "printed":
            return state.mean_iterate.astype(np.float32)
        return state.parameters
