"""What the audit log can say. Every figure in it comes from a sum over all sites."""

from typing import Annotated, Literal

from pydantic import Field

from fairness.figures import Figures
from fairness.settings import Settings
from federation.documents import Hex32
from federation.privacy import Guarantee


class Start(Settings):
    type: Literal["start"] = "start"
    format: Literal[1] = 1
    proposal: Hex32
    groups: list[dict[str, str]]
    privacy: Guarantee | None


class Epoch(Settings):
    type: Literal["epoch"] = "epoch"
    epoch: Hex32
    sites: list[str]


Cause = Literal[
    "coordinator restarted",
    "masks did not cancel",
    "site disconnected",
    "site broke the protocol",
    "site refused a message",
    "site had a local fault",
]


class Interruption(Settings):
    type: Literal["interruption"] = "interruption"
    cause: Cause
    site: str | None = None


class Round(Settings):
    """`risks` and `weights` follow `Start.groups`. `model` is the model after the round."""

    type: Literal["round"] = "round"
    round: int
    model: Hex32
    risks: list[float | None]
    weights: list[float] | None
    saturated: int


class Evaluated(Settings):
    type: Literal["evaluation"] = "evaluation"
    round: int
    model: Hex32
    figures: Figures
    saturated: int


class End(Settings):
    """`stopped` gives the reason if the run did not complete."""

    type: Literal["end"] = "end"
    stopped: str | None
    model: Hex32 | None
    model_file_sha256: Hex32 | None


Record = Start | Epoch | Interruption | Round | Evaluated | End


class Entry(Settings):
    index: int
    previous: Hex32
    time: str
    record: Annotated[Record, Field(discriminator="type")]
