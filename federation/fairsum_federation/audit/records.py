"""The records of the audit log. Every figure in them comes from a sum over all sites."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, SerializeAsAny, ValidationInfo, field_validator

from fairsum_fairness.evaluation.figures import Figures
from fairsum_fairness.settings import Settings
from fairsum_federation.files.documents import Hex32, Hex64
from fairsum_federation.plan.privacy import Guarantee
from fairsum_federation.program.accounting import Accountant


class WordedGuarantee(Settings):
    """The guarantee in a start record of format 1, which also has it in words."""

    epsilon: float
    delta: float
    unit: str
    sites: int
    honest_sites: int
    epsilon_if_others_collude: float
    accountant: Accountant
    statement: str


class Start(Settings):
    """The first record. It has the format of its proposal, and so does the whole log."""

    type: Literal["start"] = "start"
    format: Literal[1, 2]
    proposal: Hex32
    groups: list[dict[str, str]]
    privacy: Guarantee | WordedGuarantee | None


class Epoch(Settings):
    """A key agreement, with the sites that took part in it."""

    type: Literal["epoch"] = "epoch"
    epoch: Hex32
    sites: list[str]


Cause = Literal[
    "coordinator restarted",
    "masks did not cancel",
    "too few sites",
    "too few holders among the sites present",
    "site disconnected",
    "site was too slow",
    "site broke the protocol",
    "site refused a message",
    "site had a local fault",
]


class Interruption(Settings):
    """An event that interrupted the run, with the site concerned if there is one."""

    type: Literal["interruption"] = "interruption"
    cause: Cause
    site: str | None = None


class Counted(Settings):
    """The sites that were in the census, recorded in dropout mode only.

    The census fixes the groups and the scale of the inputs.
    """

    type: Literal["census"] = "census"
    cohort: list[str]


class Round(Settings):
    """A finished training round.

    `risks` and `weights` are in the order of `Start.groups`. `model` is the digest of the model
    after the round.

    `cohort` names the sites in the sum. It is None in a fixed cohort, where all are.
    """

    type: Literal["round"] = "round"
    round: int
    model: Hex32
    risks: list[float | None]
    weights: list[float] | None
    saturated: int
    cohort: list[str] | None
    # The rounded share of training records in no group. Format 1 never has the key.
    ungrouped: Annotated[float | None, Field(gt=0, le=1, exclude_if=lambda x: x is None)] = None


class Validated(Settings):
    """How the model after `round` does on the validation rows. A lower `objective` is better.

    `candidate` counts from 0. `risks` and `cohort` are as in `Round`.
    """

    type: Literal["validation"] = "validation"
    candidate: int
    round: int
    model: Hex32
    objective: float
    risks: list[float | None]
    cohort: list[str] | None


class Kept(Settings):
    """Training has ended, and this is the model that validated best."""

    type: Literal["kept"] = "kept"
    candidate: int
    round: int
    model: Hex32

    @classmethod
    def of(cls, best: Validated) -> Self:
        """The record that keeps the model of that validation."""
        return cls(candidate=best.candidate, round=best.round, model=best.model)


class Attestation(Settings):
    """A site's commitment to its masked vector, and its signature on that."""

    commitment: Hex32
    signature: Hex64


class SignedSum(Settings):
    """Each site's signature on its masked vector and on the log's `head`, in roster order."""

    epoch: Hex32
    counter: Annotated[int, Field(ge=0, lt=2**64)]
    head: Hex32
    sites: list[Attestation | None]


class Evaluated(Settings):
    """The figures of an evaluation. `model` is None if a score was evaluated."""

    type: Literal["evaluation"] = "evaluation"
    round: int
    model: Hex32 | None
    figures: SerializeAsAny[Figures]
    saturated: int
    signed: SignedSum

    @field_validator("figures", mode="before")
    @classmethod
    def _parse_as_context_type(cls, figures: Any, info: ValidationInfo) -> Any:
        """Parse the figures as the type in the validation context, which varies by version."""
        return info.context.model_validate(figures) if info.context else figures


class Result(Settings):
    """The figures of the sum `number` of a phase that is neither a round nor an evaluation."""

    type: Literal["result"] = "result"
    phase: str
    number: int
    figures: dict[str, JsonValue]
    saturated: int
    signed: SignedSum


class PhaseEnded(Settings):
    """A phase needs no more sums after that of `step`, although the plan allows more."""

    type: Literal["phase-ended"] = "phase-ended"
    phase: str
    step: int

    @property
    def is_by_validation(self) -> bool:
        """Whether a validation ended training. Otherwise the method's own steps had settled."""
        return self.phase.endswith("validation")


class End(Settings):
    """The end of the run, with its model. `stopped` gives the reason if it ended early."""

    type: Literal["end"] = "end"
    stopped: str | None
    model: Hex32 | None
    model_file_sha256: Hex32 | None


class Seal(Settings):
    """Each site's signature on the head after the end record, in roster order."""

    type: Literal["seal"] = "seal"
    signatures: list[Hex64 | None]


Record = (
    Start
    | Epoch
    | Interruption
    | Counted
    | Round
    | Validated
    | Kept
    | Evaluated
    | Result
    | PhaseEnded
    | End
    | Seal
)


class Entry(Settings):
    """One line of the log, without its signature. `previous` is the log's head before it."""

    index: int
    previous: Hex32
    time: Annotated[str, Field(pattern=r"^[0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}Z$")]
    record: Annotated[Record, Field(discriminator="type")]
