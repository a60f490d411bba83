"""A file whose whole content is replaced in every round, durably, without a new file each time.

Making, renaming and freeing a file costs several times as much as overwriting one. So a new content
is written beside the present one and synced. Only then does the first line point to it, and that is
synced too. The line lies within one sector, which a disk writes whole or not at all.
"""

import re
from pathlib import Path

from federation.errors import InputError
from federation.storage import naming, sync_data, write_file
from secagg.framing import Buffer

_PAGE = 4096
_POINTER = re.compile(rb"fairsum state 1 at ([0-9]{15}) for ([0-9]{15})\n")


def _pointer(start: int, size: int) -> bytes:
    return b"fairsum state 1 at %015d for %015d\n" % (start, size)


class StateFile:
    """Only its owner can read it. It has one writer at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._place: tuple[int, int] | None = None  # of the content that is known to be durable

    def read(self) -> bytes | None:
        if not self.path.exists():
            return None
        whole = self.path.read_bytes()
        if found := _POINTER.match(whole):
            start, size = map(int, found.groups())
            if start + size <= len(whole):
                return whole[start : start + size]
        raise InputError(
            f"Cannot use {self.path}: it is damaged, or from a newer Fairsum. Restore it from a "
            "backup."
        )

    def write(self, *pieces: Buffer) -> None:
        """The new content is the pieces, one after another."""
        place, self._place, size = self._place, None, sum(map(len, pieces))
        if place is None:  # what an earlier process or a failed write left may not be synced
            start = _PAGE
            whole = b"".join([_pointer(start, size).ljust(_PAGE), *pieces])
            write_file(self.path, whole, secret=True)
        else:
            end = sum(place)
            start = _PAGE if _PAGE + size <= place[0] else end + -end % _PAGE
            with naming(self.path), self.path.open("r+b") as file:
                for offset, content in ((start, pieces), (0, [_pointer(start, size)])):
                    file.seek(offset)
                    file.writelines(content)
                    file.flush()
                    sync_data(file.fileno())
        self._place = start, size

    def remove(self) -> None:
        self._place = None
        self.path.unlink(missing_ok=True)
