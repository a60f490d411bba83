"""FedMinMax by Newton steps on the model and the adversary's weights together.

Each round measures the model that the round before proposed, and then does one of three things:

1. If the objective fell, that model becomes the anchor, and the next step starts from it.
2. If it did not, a shorter step from the anchor is tried. So only a failed step costs another sum.
3. If no step promises a gain, or the rounds are used up, the anchor is delivered.

The constants were chosen on Adult, COMPAS, eICU, MEPS and the stroke trial together.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairsum_fairness import groups
from fairsum_fairness.computation import Population, Query
from fairsum_fairness.fields import SHARE, Argument, Array, Arrays, Field
from fairsum_fairness.methods.base import Method, RoundFigures, ServerState
from fairsum_fairness.methods.group_weights import equal_weights, weights_objection
from fairsum_fairness.problem import Problem
from fairsum_fairness.second_order.linear import LinearForm
from fairsum_fairness.second_order.settings import NewtonSettings
from fairsum_fairness.second_order.steps import (
    LocalGame,
    against_adversary,
    best_fraction,
    blame,
)
from fairsum_fairness.second_order.sums import Measurement, SecondOrderSums
from fairsum_fairness.site_data import SiteData

SATURATED = "saturated"  # among a server step's arrays: how many values of the sum were clipped

_SETTLED = 1e-5  # the gain in the objective that is not worth another step
# The damping is this share of the last promised gain, so it fades near the optimum. It shortens
# the step for a rare category, which has almost no curvature.
_DAMPING = 0.01
_FIRST_GAIN = 0.1
# The Hessian hardly sees a group with little weight, so a step can overshoot for that group. The
# weights therefore move only part of the way, and after a failure, towards the groups that it hurt.
_TOWARDS_THE_ADVERSARY = 0.7
_TOWARDS_THE_HURT = 0.3


@dataclass(frozen=True)
class NewtonState(ServerState):
    """`parameters` is the model to measure next, and `anchor` the best one that was measured."""

    weights: Array
    records: Array
    group_counts: Array
    anchor: Array
    anchor_costs: Array  # of the groups that have records; empty before the first round
    anchor_gradients: Array
    gain: Array  # the one that the step from the anchor promised
    is_settled: Array


class NewtonMinMax(Method[NewtonSettings, NewtonState]):
    """The sites sum first and second derivatives, and the coordinator solves the local game."""

    settings_type = NewtonSettings
    state_type = NewtonState

    def __init__(self, settings: NewtonSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self._form = LinearForm(problem)
        self._sums = SecondOrderSums(problem, self._form)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return *super().arguments, Argument("weights", (self.problem.groups,), bounds=SHARE)

    @property
    def fields(self) -> tuple[Field, ...]:
        return self._sums.fields

    def start(self, parameters: Array, population: Population) -> NewtonState:
        return NewtonState(
            parameters=parameters,
            weights=equal_weights(population.group_counts),
            **population.arrays(),
            anchor=parameters,
            anchor_costs=np.zeros(0),
            anchor_gradients=np.zeros((0, self._form.size)),
            gain=np.array([_FIRST_GAIN]),
            is_settled=np.zeros(1, np.int64),
        )

    def broadcast(self, state: NewtonState) -> Arrays:
        return {"weights": state.weights}

    def objection(self, query: Query) -> str | None:
        if not query.model.fits(self.problem):
            return "the model has other shapes than planned"
        weights = query.arrays["weights"]
        return weights_objection(weights, query.population, self.settings.min_weight)

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        return self._sums.of_site(data, query)

    def server_step(
        self, state: NewtonState, aggregate: Arrays, round_number: int
    ) -> tuple[NewtonState, RoundFigures]:
        found = self._sums.measurement(aggregate, Population.among(vars(state)))
        coefficients = self._form.coefficients(state.parameters)
        found = found.with_decay(coefficients, self.settings.weight_decay)
        if round_number == 1:
            # It never ends here, so that a validation has seen every model that can be delivered.
            after = self._stepped(state, found, may_settle=False)
        elif aggregate[SATURATED] or not self._has_gained(state, found):
            after = self._shortened(state, found)
        else:
            after = self._stepped(state, found, may_settle=True)
        if round_number == self.settings.rounds:
            after = replace(after, parameters=after.anchor)
        return after, RoundFigures(groups.risks(aggregate), state.weights)

    def _has_gained(self, state: NewtonState, found: Measurement) -> bool:
        floor = self.settings.min_weight
        rise = against_adversary(found.costs, floor) - against_adversary(state.anchor_costs, floor)
        # If training starts at the optimum, a step changes the objective only by rounding.
        return bool(rise < (_SETTLED if state.gain[0] < _SETTLED else 0))

    def _stepped(self, state: NewtonState, found: Measurement, *, may_settle: bool) -> NewtonState:
        state = replace(
            state,
            anchor=state.parameters,
            anchor_costs=found.costs,
            anchor_gradients=found.gradients,
        )
        weights = state.weights[state.group_counts > 0]
        game = LocalGame(found.costs, found.gradients, found.hessian, self.settings.min_weight)
        if may_settle and game.solve(weights, damping=0).gain < _SETTLED:
            return replace(state, is_settled=np.ones(1, np.int64))
        step = game.solve(weights, _DAMPING * max(float(state.gain[0]), 0))
        return replace(
            state,
            parameters=self._from_anchor(state, step.change),
            weights=_moved(state, step.weights, _TOWARDS_THE_ADVERSARY),
            gain=np.array([step.gain]),
        )

    def _shortened(self, state: NewtonState, found: Measurement) -> NewtonState:
        floor = self.settings.min_weight
        change = self._form.coefficients(state.parameters) - self._form.coefficients(state.anchor)
        before = state.anchor_costs
        fraction = best_fraction(before, state.anchor_gradients @ change, found.costs, floor)
        return replace(
            state,
            parameters=self._from_anchor(state, fraction * change),
            weights=_moved(state, blame(before, found.costs, floor), _TOWARDS_THE_HURT),
        )

    def _from_anchor(self, state: NewtonState, change: Array) -> Array:
        return self._form.parameters(self._form.coefficients(state.anchor) + change)


def _moved(state: NewtonState, target: Array, share: float) -> Array:
    """The state's weights, moved by this share of the way to those of the groups with records."""
    weights: Array = (1 - share) * state.weights
    weights[state.group_counts > 0] += share * target
    return weights
