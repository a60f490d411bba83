"""What a training method provides. Masking, logging and resuming come with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import Field as Constraint

from fairness.census import Population
from fairness.fields import Argument, Array, Arrays, Field
from fairness.problem import Loss, Problem
from fairness.settings import Settings
from fairness.site_data import SiteData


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


class Method(ABC, Generic[SettingsT, StateT]):
    """A site step and a server step. The server step never sees one site's values."""

    settings_type: ClassVar[type[MethodSettings]]
    state_type: ClassVar[type[ServerState]]

    def __init__(self, settings: SettingsT, problem: Problem) -> None:
        self.settings = settings
        self.problem = problem

    @property
    @abstractmethod
    def arguments(self) -> tuple[Argument, ...]:
        """What a round's query carries: `Model.arguments` and the method's own."""

    @property
    @abstractmethod
    def fields(self) -> tuple[Field, ...]: ...

    @abstractmethod
    def start(self, parameters: Array, population: Population) -> StateT: ...

    @abstractmethod
    def broadcast(self, state: StateT, population: Population) -> Arrays:
        """The method's own arguments for the next round."""

    @abstractmethod
    def site_step(self, data: SiteData, arguments: Arrays, round_number: int) -> Arrays: ...

    @abstractmethod
    def server_step(
        self, state: StateT, aggregate: Arrays, round_number: int
    ) -> tuple[StateT, RoundFigures]: ...

    def output(self, state: StateT) -> Array:
        """The parameters that are evaluated and delivered."""
        return state.parameters
