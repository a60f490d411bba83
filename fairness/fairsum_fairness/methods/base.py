"""What a training method provides. Masking, logging and resuming come with it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import Field as Constraint

from fairsum_fairness.computation import Computation, Population
from fairsum_fairness.fields import Argument, Array, Arrays
from fairsum_fairness.methods.objectives import LossSummary
from fairsum_fairness.outcomes.class_losses import Loss
from fairsum_fairness.problem import Model, Problem
from fairsum_fairness.settings import Settings


class MethodSettings(Settings):
    """The keys of `[method]` that every method has."""

    caution: ClassVar[str | None] = None  # a warning that `approve` shows to each site
    judges_by_histogram: ClassVar[bool] = False  # whether `objective` needs one of the losses

    name: str
    rounds: Annotated[int, Constraint(gt=0, le=1_000_000)]
    loss: Loss = "cross_entropy"

    @abstractmethod
    def group_columns(self, label: str) -> list[str]:
        """The columns whose combinations are the training groups."""

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` if these settings cannot work on this problem."""

    def objective(self, losses: LossSummary) -> float:
        """What the method minimises, on the validation records. It chooses the model to keep."""
        return losses.mean

    @property
    def tail(self) -> float:
        """The share of worst-served records that an evaluation reports on, by default."""
        return 0.1


class ByGroups(MethodSettings):
    """Settings with a `groups` key. A method that ignores groups still reports their risks."""

    groups: list[str] = []

    def group_columns(self, label: str) -> list[str]:
        return self.groups


class ByAttribute(MethodSettings):
    """Settings whose training groups combine one attribute with the label, in that order."""

    compares_two_values: ClassVar[bool] = False  # if so, it has exactly two, besides `other`

    attribute: str

    def group_columns(self, label: str) -> list[str]:
        return [self.attribute, label]


@dataclass(frozen=True)
class ServerState:
    """A method's state between rounds. Every field must be an array, to fit in a checkpoint."""

    parameters: Array


@dataclass(frozen=True)
class RoundFigures:
    """The risks at the model that the round started from, and the weights used in it."""

    risks: Array
    weights: Array | None = None


SettingsT = TypeVar("SettingsT", bound=MethodSettings)
StateT = TypeVar("StateT", bound=ServerState)


class Method(Computation, Generic[SettingsT, StateT]):
    """A training method: a site step, and a server step that sees only the sum over sites."""

    settings_type: ClassVar[type[MethodSettings]]
    state_type: ClassVar[type[ServerState]]

    def __init__(self, settings: SettingsT, problem: Problem) -> None:
        super().__init__(problem)
        self.settings = settings
        self.is_first_format = False  # if so, it must round exactly as Fairsum 0.1 does

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The arrays that a query carries. A subclass adds those that `broadcast` returns."""
        return Model.arguments(self.problem)

    @property
    def preparation(self) -> Computation | None:
        """A sum that is taken once before training, if any. Its query carries the first model."""
        return None

    @abstractmethod
    def start(self, parameters: Array, population: Population) -> StateT:
        """The server's state before the first round."""

    def prepare(self, state: StateT, aggregate: Arrays, population: Population) -> StateT:
        """The state after taking in the aggregate of `preparation`."""
        return state

    def broadcast(self, state: StateT) -> Arrays:
        """The arrays that the next query carries besides the model."""
        return {}

    @abstractmethod
    def server_step(
        self, state: StateT, aggregate: Arrays, round_number: int
    ) -> tuple[StateT, RoundFigures]:
        """The next state and the figures to log, given the aggregate of this round."""

    @property
    def delivers_its_iterate(self) -> bool:
        """Whether `output` is the model that the next round starts from."""
        return True

    def output(self, state: StateT) -> Array:
        """The parameters that are evaluated and delivered."""
        return state.parameters
