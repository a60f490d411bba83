"""The evidence folder: each site's masked vector of each evaluation, as it signed it.

One vector tells nothing. All of them add up to cells that the log withholds, so it is confidential.
"""

from dataclasses import dataclass
from pathlib import Path

from federation.attestation import SALT_BYTES
from federation.errors import VerificationError
from federation.storage import make_folder, write_file

_MAGIC = b"fairsum-evidence 1\n"


@dataclass(frozen=True)
class Evidence:
    path: Path

    def _file(self, round_number: int, site: int) -> Path:
        return self.path / f"round-{round_number}" / f"site-{site + 1}.bin"

    def keep(self, round_number: int, site: int, salt: bytes, masked: bytes) -> None:
        """A sum that is asked again replaces every file before it is logged."""
        file = self._file(round_number, site)
        make_folder(self.path, secret=True)
        make_folder(file.parent, secret=True)
        write_file(file, _MAGIC + salt + masked, secret=True)

    def read(self, round_number: int, site: int, size: int) -> tuple[bytes, bytes]:
        """The salt, and the masked vector of `size` bytes."""
        file = self._file(round_number, site)
        if not file.is_file():
            raise VerificationError(f"lacks its evidence: {file} is missing")
        with file.open("rb") as opened:
            magic, salt = opened.read(len(_MAGIC)), opened.read(SALT_BYTES)
            masked = opened.read(size + 1)
        if magic != _MAGIC or len(masked) != size:
            raise VerificationError(f"has damaged evidence: {file} is not one site's vector")
        return salt, masked
