"""What a training method provides. Masking, logging and resuming come with it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import Field as Constraint

from fairness.computation import Computation, Population
from fairness.fields import Argument, Array, Arrays
from fairness.problem import Loss, Model, Problem
from fairness.settings import Settings


class MethodSettings(Settings):
    """The keys of `[method]` that every method has."""

    name: str
    rounds: Annotated[int, Constraint(gt=0, le=1_000_000)]
    groups: list[str] = []
    loss: Loss = "cross_entropy"

    def check_group_count(self, groups: int) -> None:
        """Raise `ValueError` if these settings cannot work with so many groups."""


@dataclass(frozen=True)
class ServerState:
    """A method's state between rounds. Its fields are arrays, which is how it is stored."""

    parameters: Array


@dataclass(frozen=True)
class RoundFigures:
    """The risks at the model that the round started from, and the weights used in it."""

    risks: Array
    weights: Array | None = None


SettingsT = TypeVar("SettingsT", bound=MethodSettings)
StateT = TypeVar("StateT", bound=ServerState)


class Method(Computation, Generic[SettingsT, StateT]):
    """A site step and a server step. The server step never sees one site's values."""

    settings_type: ClassVar[type[MethodSettings]]
    state_type: ClassVar[type[ServerState]]

    def __init__(self, settings: SettingsT, problem: Problem) -> None:
        super().__init__(problem)
        self.settings = settings

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The model. A method adds what its `broadcast` returns."""
        return Model.arguments(self.problem)

    @abstractmethod
    def start(self, parameters: Array, population: Population) -> StateT: ...

    def broadcast(self, state: StateT) -> Arrays:
        return {}

    @abstractmethod
    def server_step(
        self, state: StateT, aggregate: Arrays, round_number: int
    ) -> tuple[StateT, RoundFigures]: ...

    def output(self, state: StateT) -> Array:
        """The parameters that are evaluated and delivered."""
        return state.parameters
