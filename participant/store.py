"""What a site remembers of a run across restarts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fairness.settings import Settings
from federation import documents
from federation.documents import Hex32
from federation.run_folder import RunFolder


class Answered(Settings):
    """The last query that the site answered. `model` is set if it was an evaluation."""

    format: Literal[1] = 1
    step: int
    query: Hex32
    model: Hex32 | None


class SiteStore(Protocol):
    def log_lines(self) -> Iterable[bytes]: ...

    def append_log(self, lines: Sequence[bytes]) -> None: ...

    def answered(self) -> Answered | None: ...

    def save_answered(self, answered: Answered) -> None: ...

    def save_model(self, file: bytes) -> None: ...


class SiteFolder(RunFolder):
    """The site's own run folder. Every write is synced before it returns."""

    def answered(self) -> Answered | None:
        path = self.path / "answered.json"
        return documents.load(Answered, path, "record of answers") if path.exists() else None

    def save_answered(self, answered: Answered) -> None:
        documents.save(self.path / "answered.json", answered)


@dataclass
class MemoryStore:
    """The store of a simulated site."""

    lines: list[bytes] = field(default_factory=list)
    last: Answered | None = None
    model_file: bytes | None = None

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
