"""Pairwise masks: one site of a pair adds an AES-256-CTR stream, the other subtracts it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from secagg.errors import ProtocolError
from secagg.framing import frame
from secagg.layout import Vector

_BLOCK_BYTES = 131_072  # small enough that a block stays in cache across all peers
_ZEROS = memoryview(bytes(_BLOCK_BYTES))


@dataclass(frozen=True)
class Pair:
    """What a site shares with one peer. The site earlier in the roster adds."""

    secret: bytes = field(repr=False)
    adds: bool


def mask_key(secret: bytes, epoch: bytes, counter: int, broadcast_digest: bytes) -> bytes:
    """Binding the broadcast means that nothing cancels if sites were shown different ones."""
    info = frame("mask", epoch, counter, broadcast_digest)
    return HKDF(hashes.SHA256(), length=32, salt=None, info=info).derive(secret)


class Masker:
    """One site's masks for one epoch. It lives in memory only."""

    def __init__(self, epoch: bytes, pairs: Sequence[Pair]) -> None:
        self.epoch = epoch
        self._pairs = tuple(pairs)
        self._last_counter = -1

    def check_unused(self, counter: int) -> None:
        """Two vectors under one mask would give away their difference."""
        if counter <= self._last_counter:
            raise ProtocolError(
                f"counter {counter} does not rise above {self._last_counter}, "
                "which this site has answered"
            )

    def mask(self, vector: Vector, counter: int, broadcast_digest: bytes) -> bytes:
        """Mask `vector` in place, and return its bytes."""
        self.check_unused(counter)
        self._last_counter = counter
        streams = []
        for pair in self._pairs:
            key = mask_key(pair.secret, self.epoch, counter, broadcast_digest)
            # Each key makes one stream only, so the counter block may start at zero.
            stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
            streams.append((stream, np.add if pair.adds else np.subtract))
        scratch = bytearray(min(_BLOCK_BYTES, len(vector.buffer)) + 16)
        for lane in (vector.wide, vector.narrow):
            words_per_block = _BLOCK_BYTES // lane.itemsize
            for start in range(0, len(lane), words_per_block):
                block = lane[start : start + words_per_block]
                mask = np.frombuffer(scratch, lane.dtype, len(block))
                for stream, combine in streams:
                    stream.update_into(_ZEROS[: block.nbytes], scratch)
                    combine(block, mask, out=block)
        return vector.buffer.tobytes()
