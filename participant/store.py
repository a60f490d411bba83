"""What a site remembers of a run across restarts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, Self

import numpy as np

from fairness.computation import Population, Query
from fairness.fields import Arrays
from fairness.settings import Settings
from federation import documents
from federation.documents import Hex32
from federation.proposal import Proposal
from federation.run_folder import RunFolder
from federation.state_file import StateFile
from federation.storage import naming
from participant.ledger import Account, AccountFile, Charge, MemoryAccount

Stored = dict[str, list[float]]


def stored(arrays: Arrays) -> Stored:
    """A value that is not finite stops the run, and is then never read again."""
    return {name: np.nan_to_num(array).astype(float).tolist() for name, array in arrays.items()}


class Answered(Settings):
    """The last query that the site took on, with the census as the site added it up.

    `memory` is the method's own state before that step, and `kept` its state afterwards.
    `cosigned` is the head of the finished log, once the site has signed it.
    """

    format: Literal[1] = 1
    step: int = -1
    query: Hex32 | None = None
    records: int | None = None
    group_counts: list[int] = []
    memory: Stored = {}
    kept: Stored = {}
    cosigned: Hex32 | None = None

    @classmethod
    def of(cls, step: int, query_digest: bytes, query: Query) -> Self:
        census, memory = query.census, stored(query.memory)
        return cls(
            step=step,
            query=query_digest.hex(),
            records=census.records if census else None,
            group_counts=census.group_counts.tolist() if census else [],
            memory=memory,
            kept=memory,
        )

    @property
    def population(self) -> Population | None:
        if self.records is None:
            return None
        return Population(self.records, np.array(self.group_counts))

    def memory_for(self, step: int) -> Arrays:
        """A repeated step starts from the same state, so that it gives the same answer."""
        state = self.memory if step == self.step else self.kept
        return {name: np.array(values) for name, values in state.items()}


class Release(Settings):
    """A line of the site's own record of what it sent. It holds none of the values."""

    format: Literal[1] = 1
    time: str
    proposal: Hex32
    plan: str
    sum: str
    fields: list[str]
    noised: bool
    bytes: int


class SiteStore(Protocol):
    @property
    def account(self) -> Account: ...

    def log_lines(self) -> Iterable[bytes]: ...

    def append_log(self, lines: Sequence[bytes]) -> None: ...

    def answered(self) -> Answered | None: ...

    def save_answered(self, answered: Answered) -> None: ...

    def save_model(self, file: bytes) -> None: ...

    def note_release(self, release: Release) -> None: ...


@dataclass(frozen=True)
class SiteFolder(RunFolder):
    """The site's own run folder. Every write is synced before it returns.

    The last three lie outside it, so that moving the folder away resets no limit.
    """

    answered_file: StateFile
    account: AccountFile
    releases_file: Path

    def answered(self) -> Answered | None:
        if (stored := self.answered_file.read()) is None:
            return None
        source = f"the record of answers {self.answered_file.path}"
        return documents.validate(Answered, documents.parse_json(stored, source), source)

    def save_answered(self, answered: Answered) -> None:
        self.answered_file.write(answered.model_dump_json().encode())

    def note_release(self, release: Release) -> None:
        with naming(self.releases_file), self.releases_file.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            torn = file.read(1) not in (b"", b"\n")  # by a crash, before that answer was sent
            file.write(b"\n" * torn + release.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


@dataclass
class MemoryStore:
    """The store of a simulated site."""

    account: MemoryAccount
    lines: list[bytes] = field(default_factory=list)
    last: Answered | None = None
    model_file: bytes | None = None

    @classmethod
    def approving(cls, proposal: Proposal) -> Self:
        return cls(MemoryAccount(Charge.of(proposal, "simulated")))

    def log_lines(self) -> Iterable[bytes]:
        return self.lines

    def append_log(self, lines: Sequence[bytes]) -> None:
        self.lines.extend(lines)

    def answered(self) -> Answered | None:
        return self.last

    def save_answered(self, answered: Answered) -> None:
        self.last = answered

    def save_model(self, file: bytes) -> None:
        self.model_file = file

    def note_release(self, release: Release) -> None:
        """A simulated site has nobody to account to."""
