"""Everything that the coordinator needs to go on from a finished step, as one file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors
import safetensors.numpy

from coordinator.training import Learned
from fairness.computation import Population
from fairness.methods.base import ServerState
from fairness.settings import Settings
from federation.documents import parse_json, validate
from federation.errors import InputError
from federation.storage import write_file

_STATE = "state."


@dataclass(frozen=True)
class Checkpoint:
    """It is written before the log, so it carries the lines that the log may yet lack.

    `log_length` counts those lines. `relayed` holds serialised contributions.
    """

    step: int = 0
    learned: Learned | None = None
    relayed: tuple[bytes, ...] = ()
    log_length: int = 0
    log_tail: tuple[bytes, ...] = ()


class _Header(Settings):
    format: Literal[1] = 1
    step: int
    relayed: list[str]
    log_length: int
    log_tail: list[str]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = _Header(
        step=checkpoint.step,
        relayed=[each.hex() for each in checkpoint.relayed],
        log_length=checkpoint.log_length,
        log_tail=[line.decode() for line in checkpoint.log_tail],
    )
    tensors = {"header": np.frombuffer(header.model_dump_json().encode(), np.uint8)}
    if learned := checkpoint.learned:
        tensors |= {
            "records": np.array([learned.population.records]),
            "group_counts": learned.population.group_counts,
            "input_mean": learned.input_mean,
            "input_scale": learned.input_scale,
            **{_STATE + name: array for name, array in vars(learned.state).items()},
        }
        if learned.last_good is not None:
            tensors["last_good"] = learned.last_good
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    # It holds exact group counts, which the log may withhold.
    write_file(path, safetensors.numpy.save(contiguous), secret=True)


def load_checkpoint(path: Path, state_type: type[ServerState]) -> Checkpoint:
    source = f"the checkpoint {path}"
    try:
        tensors = safetensors.numpy.load(path.read_bytes())
        header = validate(_Header, parse_json(tensors["header"].tobytes(), source), source)
        state = {n.removeprefix(_STATE): a for n, a in tensors.items() if n.startswith(_STATE)}
        learned = None
        if state:
            learned = Learned(
                Population(int(tensors["records"][0]), tensors["group_counts"]),
                tensors["input_mean"],
                tensors["input_scale"],
                state_type(**state),
                tensors.get("last_good"),
            )
        relayed = tuple(map(bytes.fromhex, header.relayed))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot use {source}: it is damaged. Restore it from a backup."
        ) from error
    tail = tuple(line.encode() for line in header.log_tail)
    return Checkpoint(header.step, learned, relayed, header.log_length, tail)
