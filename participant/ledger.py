"""The privacy ledger: what each study may take from each of the site's data sets.

A study has one file, `<fingerprint>.charge`: a line of JSON and then, while the run lasts, the
last noised vector. One write replaces it whole, so the charge, the count of releases and that
vector can never disagree, and none can be lost without the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self

from fairness.settings import Settings
from federation import documents
from federation.cards import FINGERPRINT_BYTES
from federation.documents import Hex32, Name
from federation.errors import InputError
from federation.proposal import Proposal
from federation.schedule import sums_of
from federation.storage import write_file

_SUFFIX = ".charge"


class Cost(Settings):
    epsilon: float
    delta: float
    epsilon_if_others_collude: float

    @classmethod
    def total(cls, costs: Sequence["Cost"]) -> Self:
        """Studies add up. That holds however each was chosen after the ones before."""
        return cls(**{key: math.fsum(getattr(c, key) for c in costs) for key in cls.model_fields})


class Charge(Settings):
    """`cost` is None for a study without differential privacy, which nothing bounds."""

    format: Literal[1] = 1
    proposal: Hex32
    plan: Name
    dataset: Name
    time: str
    cost: Cost | None
    releases_allowed: int
    releases_made: int = 0
    last_step: int = -1
    repeats: dict[str, int] = {}  # by stage, in dropout mode

    @classmethod
    def of(cls, proposal: Proposal, dataset: str) -> Self:
        guarantee, keys = proposal.guarantee, set(Cost.model_fields)
        return cls(
            proposal=proposal.digest.hex(),
            plan=proposal.plan.name,
            dataset=dataset,
            time=documents.now(),
            cost=Cost(**guarantee.model_dump(include=keys)) if guarantee else None,
            releases_allowed=sum(sums_of(proposal.plan).values()),
        )


class Account(Protocol):
    """One study's charge, and its last noised vector. `write` is durable when it returns."""

    def read(self) -> tuple[Charge, bytes]: ...

    def write(self, charge: Charge, vector: bytes) -> None: ...


@dataclass(frozen=True)
class AccountFile:
    path: Path

    def _parse(self, line: bytes) -> Charge:
        source = f"the ledger's file {self.path}"
        return documents.validate(Charge, documents.parse_json(line, source), source)

    def charge(self) -> Charge:
        with self.path.open("rb") as file:
            return self._parse(file.readline())

    def read(self) -> tuple[Charge, bytes]:
        if not self.path.exists():
            raise InputError(
                f"The ledger has no charge for this study: {self.path} is missing. Restore it. "
                "Without it, the site cannot tell how much it has released."
            )
        line, _, vector = self.path.read_bytes().partition(b"\n")
        return self._parse(line), vector

    def write(self, charge: Charge, vector: bytes) -> None:
        # The vector has only this site's share of the noise, and no mask.
        write_file(self.path, charge.model_dump_json().encode() + b"\n" + vector, secret=True)


@dataclass
class MemoryAccount:
    """The account of a simulated site."""

    charge: Charge
    vector: bytes = b""

    def read(self) -> tuple[Charge, bytes]:
        return self.charge, self.vector

    def write(self, charge: Charge, vector: bytes) -> None:
        self.charge, self.vector = charge, vector


@dataclass(frozen=True)
class Balance:
    """One data set's charges, oldest first."""

    dataset: str
    charges: Sequence[Charge]

    @property
    def spent(self) -> Cost:
        return Cost.total([each.cost for each in self.charges if each.cost])

    @property
    def unbounded(self) -> list[str]:
        return [each.plan for each in self.charges if each.cost is None]


@dataclass(frozen=True)
class Ledger:
    folder: Path

    def account(self, proposal_digest: bytes) -> AccountFile:
        return AccountFile(self.folder / f"{proposal_digest[:FINGERPRINT_BYTES].hex()}{_SUFFIX}")

    def charges(self) -> list[Charge]:
        found = (AccountFile(path).charge() for path in self.folder.glob(f"*{_SUFFIX}"))
        return sorted(found, key=lambda each: (each.time, each.proposal))

    def balance(self, dataset: str, without: Proposal | None = None) -> Balance:
        other = without and without.digest.hex()
        charges = [c for c in self.charges() if c.dataset == dataset and c.proposal != other]
        return Balance(dataset, charges)
