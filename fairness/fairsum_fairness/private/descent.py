"""The base of private methods: one Adam step for each noised sum of clipped gradients.

Sites send sums rather than means, and the server divides them by counts from the noised census. So
nothing that a site computes depends on its own size. A method does not choose which rows a round
samples: they are given to it in the query.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import model_validator

from fairsum_fairness import groups
from fairsum_fairness.computation import Population, Query
from fairsum_fairness.fields import Array, Arrays, Field, Kind
from fairsum_fairness.methods import optimisers
from fairsum_fairness.methods.base import Method, MethodSettings, ServerState
from fairsum_fairness.methods.group_weights import importance
from fairsum_fairness.models.learner import Slope
from fairsum_fairness.problem import NO_GROUP, Problem
from fairsum_fairness.settings import Moderate, NonNegative, Positive
from fairsum_fairness.site_data import SiteData

_ONE_STEP = (
    "a private method takes one step for each sum, since local steps on a site's share of the "
    "noise are not private"
)
_REFUSED = {
    "batch_size": "a batch size would tie the sampling to true counts. Give privacy.sampling_rate",
    "local_steps": _ONE_STEP,
    "local_epochs": _ONE_STEP,
    "local_rate": _ONE_STEP,
    "momentum": _ONE_STEP,
    "recipe": "the recipes as printed have no private form",
}
# A plan may state these values, because they describe what a private method does anyway.
_IMPLIED = {"local_steps": 1, "recipe": "adam"}


class PrivateSettings(MethodSettings):
    """The keys of every private method. `clip_norm` bounds the norm of each record's gradient."""

    learning_rate: Positive = 0.05
    weight_decay: NonNegative = 0.0
    clip_norm: Moderate = 5.0

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_not_private(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = {key: value for key, value in table.items() if _IMPLIED.get(key) != value}
        if faults := [f"remove {key}: {_REFUSED[key]}" for key in table if key in _REFUSED]:
            raise ValueError(f"with [privacy], {'; '.join(faults)}")
        return table


@dataclass(frozen=True)
class PrivateState(ServerState):
    """Adds Adam's moments, and the expected size of one round's sample, in total and by group.

    The sizes come from the noised census.
    """

    moments: Array
    size: Array
    group_sizes: Array


SettingsT = TypeVar("SettingsT", bound=PrivateSettings)
StateT = TypeVar("StateT", bound=PrivateState)


def capped(losses: Array, cap: float) -> Array:
    """Each loss, capped at `cap` and then centred by subtracting half the cap.

    Centring halves the most that one record can change a sum, and so halves the noise. A loss that
    is NaN becomes 0.
    """
    centred: Array = losses.clip(0, cap) - cap / 2
    centred[np.isnan(centred)] = 0
    return centred


class PrivateDescent(Method[SettingsT, StateT]):
    """A method whose sites sum clipped gradients and capped losses over a sample of rows."""

    objective: ClassVar[str]
    averaged: ClassVar[tuple[str, ...]] = ("gradient",)
    by_group: ClassVar[tuple[str, ...]] = ("group_loss",)
    risk_share: ClassVar[float] = 0.04  # of the privacy budget, relative to the gradient's 1

    def __init__(self, settings: SettingsT, problem: Problem, sampling_rate: float) -> None:
        super().__init__(settings, problem)
        self.sampling_rate = sampling_rate
        self.loss_cap = problem.loss_cap(beyond_uniform=1.3)

    @property
    def fields(self) -> tuple[Field, ...]:
        problem = self.problem
        norm = self.settings.clip_norm
        cap = self.loss_cap
        gradient = f"the gradient of {self.objective}, each record's clipped to a norm of {norm:g}"
        loss = f"the total loss of each group's training records, each capped at {cap:.3g}"
        return (
            Field("gradient", (problem.parameters,), Kind.UPDATE, norm, gradient),
            Field("group_loss", (problem.groups,), Kind.STATISTIC, cap / 2, loss, self.risk_share),
        )

    def initial_state(
        self, parameters: Array, population: Population
    ) -> tuple[Array, Array, Array, Array]:
        """The fields of a `PrivateState` before the first round."""
        return (
            parameters,
            np.zeros((2, len(parameters)), np.float32),
            np.array([self.sampling_rate * population.records]),
            self.sampling_rate * population.group_counts,
        )

    def sampled(self, query: Query, column: Array) -> Array:
        """The values of `column` for the rows that this round sampled."""
        return column if query.sample is None else column[query.sample]

    def sums(
        self,
        data: SiteData,
        query: Query,
        weights: Array | None = None,
        slope: Slope | None = None,
    ) -> tuple[dict[str, Array], Array]:
        """The clipped gradient and the groups' losses as fields, and each sampled row's loss.

        `weights` has one value for each of the site's training rows, sampled or not.
        """
        train = data.train
        gradient, losses = data.clipping_learner.clipped_gradient(
            query.model,
            query.sample,
            self.sampled(query, train.labels),
            self.sampled(query, np.ones(len(train)) if weights is None else weights),
            self.settings.clip_norm,
            slope,
        )
        return {"gradient": gradient, "group_loss": self.group_loss(data, query, losses)}, losses

    def group_loss(self, data: SiteData, query: Query, losses: Array) -> Array:
        """Each group's total of the sampled rows' capped and centred losses."""
        members = self.sampled(query, data.train.groups)
        return groups.by_group(self.problem, members, capped(losses, self.loss_cap))

    def risks(self, state: PrivateState, aggregate: Arrays) -> Array:
        """An unbiased estimate of each group's mean capped loss, which noise can make negative.

        It is NaN for a group that is too small to tell from noise.
        """
        sizes = np.where(state.group_sizes > 0, state.group_sizes, np.nan)
        risks: Array = self.loss_cap / 2 + aggregate["group_loss"] / sizes
        return risks

    def descend(self, state: StateT, aggregate: Arrays, round_number: int) -> StateT:
        """The state after one Adam step along the noised mean gradient."""
        gradient = aggregate["gradient"] / state.size
        parameters, moments = optimisers.adam_descent(
            state.parameters, state.moments, gradient, self.settings, round_number
        )
        return replace(state, parameters=parameters, moments=moments)


def noised_importance(weights: Array, population: Population, members: Array) -> Array:
    """Each record's `importance`, from the noised census.

    The census reports 0 for a group that is too small to tell from noise. The records of such a
    group are treated as being in no group, so their importance is 1.
    """
    counts = population.group_counts
    if members.ndim > 1:
        by_group = np.where(counts > 0, importance(weights, counts, np.arange(len(counts))), 1.0)
        mixed: Array = (members * by_group).sum(axis=1)
        return mixed
    counted = np.append(counts > 0, False)[members]  # NO_GROUP indexes the last
    return importance(weights, counts, np.where(counted, members, NO_GROUP))
