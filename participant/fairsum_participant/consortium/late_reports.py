"""The reports that are missing because a site was stopped just after their runs were sealed."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from fairsum_federation.errors import FairsumError
from fairsum_federation.files.run_folder import RunFolder
from fairsum_federation.observer import Observer


def without_report(runs: Path) -> list[Path]:
    """The folders in `runs` whose log ends in a seal, and that have no report. None is verified."""
    found = []
    for folder in map(RunFolder, sorted(runs.glob("*/"))):
        with suppress(OSError):  # one unreadable run must not keep the service from starting
            if not folder.report_file.exists():
                last = b"".join(deque(folder.log_lines(whole_only=True), maxlen=1))
                if b'"type":"seal"' in last:
                    found.append(folder.path)
    return found


def write_late(
    folders: Iterable[Path], conclude: Callable[[Path], None], observer: Observer
) -> None:
    """Verify each run and write its report. One that fails holds up no other."""
    for folder in folders:
        try:
            conclude(folder)
        except (FairsumError, OSError) as error:
            observer.notice(f"Warning: the report of {folder} cannot be written: {error}")
