"""A private variant of WFDS. The paper's objective couples the records of a batch; this does not.

1. The cells' weights come from the noised census.
2. A record is moved in the direction that widens the soft gap. That direction comes from the
   cells' noised mean probabilities in earlier rounds.
3. The MMD is the distance between mean random Fourier features of the logits. It is linearised
   at the noised mean of earlier rounds, and the reference Gaussian is diagonal.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairsum_fairness.computation import Population, Query
from fairsum_fairness.fields import SHARE, Argument, Array, Arrays, Bounds, Field, Kind
from fairsum_fairness.methods.base import RoundFigures
from fairsum_fairness.methods.group_weights import equal_weights
from fairsum_fairness.methods.wfds_rules import gap_slopes
from fairsum_fairness.private.descent import PrivateDescent, PrivateState, noised_importance
from fairsum_fairness.private.input_moments import InputMoments
from fairsum_fairness.private.wfds_settings import FREQUENCIES, PrivateWfdsSettings
from fairsum_fairness.site_data import SiteData

_STEERING_SHARE = 0.03  # of the privacy budget, for each sum that guides the next rounds' objective
_MEMORY = 0.5  # the weight of the old value in a running mean, which damps the noise


@dataclass(frozen=True)
class PrivateWfdsState(PrivateState):
    """Adds the running means that guide the objective, and the reference Gaussian."""

    cell_means: Array  # each cell's mean class probabilities, minus 1 / classes
    embedding: Array  # the mean random Fourier features of the logits
    reference_mean: Array
    reference_scale: Array


class PrivateWfds(PrivateDescent[PrivateWfdsSettings, PrivateWfdsState]):
    """Private descent on the per-record objective in `smoothing.py`."""

    settings_type = PrivateWfdsSettings
    state_type = PrivateWfdsState
    averaged = ("gradient", "embedding")
    by_group = ("group_loss", "probabilities")
    objective = "the re-weighted and smoothed training loss"

    @property
    def preparation(self) -> InputMoments | None:
        needed = self.settings.smooths and self.problem.inputs > self.problem.numeric
        return InputMoments(self.problem) if needed else None

    @property
    def arguments(self) -> tuple[Argument, ...]:
        problem = self.problem
        arguments = list(super().arguments)
        if self.settings.radius:
            shape = (problem.groups, problem.classes)
            signs = Bounds(-problem.groups, problem.groups)  # a slope adds one for each other cell
            arguments.append(Argument("gap_slopes", shape, "<f4", bounds=signs))
        if self.settings.smooths:
            arguments += [
                Argument("embedding", (2 * FREQUENCIES,), bounds=Bounds(-1, 1)),
                Argument("reference_mean", (problem.inputs,), "<f4", bounds=SHARE),
                Argument("reference_scale", (problem.inputs,), "<f4", bounds=SHARE),
            ]
        return tuple(arguments)

    @property
    def fields(self) -> tuple[Field, ...]:
        steering: dict[str, tuple[tuple[int, ...], str]] = {}
        if self.settings.radius:
            shape = (self.problem.groups, self.problem.classes)
            steering["probabilities"] = shape, "the total class probabilities of each group"
        if self.settings.smooths:
            steering["embedding"] = (2 * FREQUENCIES,), "a summary of the model's outputs"
        return *super().fields, *(
            Field(name, shape, Kind.STATISTIC, 1.0, meaning, _STEERING_SHARE)
            for name, (shape, meaning) in steering.items()
        )

    def start(self, parameters: Array, population: Population) -> PrivateWfdsState:
        problem = self.problem
        return PrivateWfdsState(
            *self.initial_state(parameters, population),
            np.zeros((problem.groups, problem.classes)),
            np.zeros(2 * FREQUENCIES),
            np.zeros(problem.inputs),  # a standardised input has mean 0 and deviation 1
            np.ones(problem.inputs),
        )

    def prepare(
        self, state: PrivateWfdsState, aggregate: Arrays, population: Population
    ) -> PrivateWfdsState:
        mean = (aggregate["first"] / population.records).clip(0, 1)
        variance = (aggregate["second"] / population.records - mean**2).clip(0, mean * (1 - mean))
        numeric = slice(self.problem.numeric)
        return replace(
            state,
            reference_mean=np.concatenate([state.reference_mean[numeric], mean]),
            reference_scale=np.concatenate([state.reference_scale[numeric], np.sqrt(variance)]),
        )

    def broadcast(self, state: PrivateWfdsState) -> Arrays:
        classes = self.problem.classes
        means = state.cell_means.reshape(-1, classes, classes)
        slopes = gap_slopes(self.settings.notion, means, state.group_sizes.reshape(-1, classes))
        return {
            "gap_slopes": slopes,
            "embedding": state.embedding,
            "reference_mean": state.reference_mean,
            "reference_scale": state.reference_scale,
        }

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        from fairsum_fairness.private.smoothing import SmoothedObjective  # loads torch

        population = query.population
        train = data.train
        weights = np.ones(len(train))
        if self.settings.reweight == "global":
            equal = equal_weights(population.group_counts)
            weights = noised_importance(equal, population, train.groups)
        objective = SmoothedObjective(self.settings, data.autograd_clipping_learner, query)
        rows = self.sampled(query, np.arange(len(train)))
        sums, losses = objective.sums(train, rows, weights)
        sums["group_loss"] = self.group_loss(data, query, losses)
        return {field.name: sums[field.name] for field in self.fields}

    def public_terms(self, data: SiteData, query: Query) -> Arrays:
        """The part of the gradient that comes from the reference domain, and from no record.

        Each site adds an equal part of it, whatever the site's size.
        """
        from fairsum_fairness.private.smoothing import SmoothedObjective

        objective = SmoothedObjective(self.settings, data.autograd_clipping_learner, query)
        part = self.sampling_rate * query.population.records / query.sites
        return {"gradient": part * objective.reference_gradient}

    def server_step(
        self, state: PrivateWfdsState, aggregate: Arrays, round_number: int
    ) -> tuple[PrivateWfdsState, RoundFigures]:
        after = self.descend(state, aggregate, round_number)
        kept = _MEMORY if round_number > 1 else 0.0
        if self.settings.radius:
            sizes = np.where(state.group_sizes > 0, state.group_sizes, np.inf)
            means = aggregate["probabilities"] / sizes[:, None]
            # A cell keeps its old mean if all the sites that hold it have dropped out.
            means = np.where(np.isnan(means), state.cell_means, means)
            after = replace(after, cell_means=kept * state.cell_means + (1 - kept) * means)
        if self.settings.smooths:
            mean = aggregate["embedding"] / state.size
            mean /= max(float(np.linalg.norm(mean)), 1)  # without noise, the norm is at most 1
            after = replace(after, embedding=kept * state.embedding + (1 - kept) * mean)
        return after, RoundFigures(self.risks(state, aggregate))
