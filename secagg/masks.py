"""Pairwise masks: one site of a pair adds an AES-256-CTR stream, the other subtracts it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from secagg.errors import ProtocolError
from secagg.framing import Part, frame
from secagg.layout import Vector

_BLOCK_BYTES = 131_072  # small enough that a block stays in cache across all peers
_ZEROS = memoryview(bytes(_BLOCK_BYTES))


@dataclass(frozen=True)
class Pair:
    """What a site shares with one peer. The site earlier in the roster adds."""

    secret: bytes = field(repr=False)
    adds: bool


def derive(secret: bytes, purpose: str, *parts: Part) -> bytes:
    return HKDF(hashes.SHA256(), length=32, salt=None, info=frame(purpose, *parts)).derive(secret)


def mask_key(secret: bytes, epoch: bytes, counter: int, broadcast_digest: bytes) -> bytes:
    """Binding the broadcast means that nothing cancels if sites were shown different ones."""
    return derive(secret, "mask", epoch, counter, broadcast_digest)


def add_masks(vector: Vector, masks: Sequence[tuple[bytes, bool]]) -> None:
    """In place. Each mask is a key, and whether its stream is added or subtracted."""
    # Each key makes one stream only, so the counter block may start at zero.
    streams = [
        (
            Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor(),
            np.add if adds else np.subtract,
        )
        for key, adds in masks
    ]
    scratch = bytearray(min(_BLOCK_BYTES, len(vector.buffer)) + 16)
    for lane in (vector.wide, vector.narrow):
        words_per_block = _BLOCK_BYTES // lane.itemsize
        for start in range(0, len(lane), words_per_block):
            block = lane[start : start + words_per_block]
            mask = np.frombuffer(scratch, lane.dtype, len(block))
            for stream, combine in streams:
                stream.update_into(_ZEROS[: block.nbytes], scratch)
                combine(block, mask, out=block)


class Masker:
    """One site's pair secrets for one epoch, by the peer's place. It lives in memory only."""

    def __init__(self, epoch: bytes, pairs: Mapping[int, Pair]) -> None:
        self.epoch, self.pairs = epoch, pairs
        self._last_counter = -1

    def check_unused(self, counter: int) -> None:
        """Two vectors under one mask would give away their difference."""
        if counter <= self._last_counter:
            raise ProtocolError(
                f"counter {counter} does not rise above {self._last_counter}, "
                "which this site has answered"
            )

    def claim(self, counter: int) -> None:
        self.check_unused(counter)
        self._last_counter = counter

    def mask(self, vector: Vector, counter: int, broadcast_digest: bytes) -> bytes:
        """For a fixed cohort: mask `vector` in place, and return its bytes."""
        self.claim(counter)
        bound = (self.epoch, counter, broadcast_digest)
        add_masks(vector, [(mask_key(p.secret, *bound), p.adds) for p in self.pairs.values()])
        return vector.buffer.tobytes()
