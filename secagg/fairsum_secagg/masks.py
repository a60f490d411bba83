"""Pairwise masks: one site of a pair adds an AES-256-CTR stream, the other subtracts it."""

import timeit
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fairsum_secagg.errors import ProtocolError
from fairsum_secagg.framing import Part, frame
from fairsum_secagg.layout import Vector

_BLOCK_BYTES = 262_144  # small enough that a block stays in cache across all peers
_ZEROS = memoryview(bytes(_BLOCK_BYTES))
_SEGMENT_BYTES = 2**21  # fixed by the protocol; segments can be masked in parallel
_SMALL_BYTES = 8192
_SHA256 = hashes.SHA256()

_threads = 1


@dataclass(frozen=True)
class Pair:
    """The secret that a site shares with one peer, and whether this site adds their mask.

    The site that is earlier in the roster adds the mask, and the other subtracts it.
    """

    secret: bytes = field(repr=False)
    adds: bool


class Masked:
    """A vector that has been masked in place.

    A contribution accepts only this type, so that an unmasked vector cannot be sent by mistake.
    """

    def __init__(self, vector: Vector, masks: Sequence[tuple[bytes, bool]]) -> None:
        add_masks(vector, masks)
        self._storage = vector.storage
        self.data = vector.buffer.data.toreadonly()

    def behind(self, head: bytes) -> memoryview:
        """Return `head` followed by the masked vector, without copying the vector."""
        message = self._storage[-len(self.data) - len(head) :]
        if len(message) < len(self.data) + len(head):
            raise ValueError("the vector has no room for its envelope")
        message[: len(head)] = np.frombuffer(head, np.uint8)
        return message.data.toreadonly()


def set_threads(count: int) -> None:
    """Set how many threads this process may use to mask one large vector. The default is one."""
    global _threads
    _threads = count


def _expand(secret: bytes, info: bytes) -> bytes:
    return HKDF(_SHA256, length=32, salt=None, info=info).derive(secret)


def derive(secret: bytes, purpose: str, *parts: Part) -> bytes:
    """Derive a 32-byte key from `secret` with HKDF-SHA256, bound to the purpose and the parts."""
    return _expand(secret, frame(purpose, *parts))


def derive_each(secrets: Iterable[bytes], purpose: str, *parts: Part) -> list[bytes]:
    """`derive` for each secret, with the same purpose and parts."""
    info = frame(purpose, *parts)
    return [_expand(secret, info) for secret in secrets]


def mask_keys(secrets: Iterable[bytes], epoch: bytes, counter: int, view: bytes) -> list[bytes]:
    """Derive the AES key of one sum's mask from each pair secret.

    `view` is a digest of what the site was shown. Sites that were shown different things derive
    different keys, so their masks do not cancel.
    """
    return derive_each(secrets, "mask", epoch, counter, view)


def _mode(segment: int, *, through_gcm: bool) -> modes.GCM | modes.CTR:
    """The cipher mode for one segment of a mask. Both modes give the same key stream.

    GCM encrypts with the CTR stream that starts at the counter block nonce ‖ 2. Its authentication
    tag is never computed.
    """
    nonce = segment.to_bytes(12)  # unique, since each key is used for only one mask
    return modes.GCM(nonce) if through_gcm else modes.CTR(nonce + (2).to_bytes(4))


@cache
def gcm_is_faster() -> bool:
    """Measure whether GCM makes the key stream faster than CTR on this machine.

    OpenSSL uses the wide AES instructions only for GCM. On a CPU without them, CTR is faster.
    """
    out = bytearray(_BLOCK_BYTES + 16)

    def seconds(*, through_gcm: bool) -> float:
        stream = Cipher(algorithms.AES(bytes(32)), _mode(0, through_gcm=through_gcm)).encryptor()
        return min(timeit.repeat(partial(stream.update_into, _ZEROS, out), number=1, repeat=9))

    return seconds(through_gcm=True) < seconds(through_gcm=False)


def _mask_segment(
    vector: Vector, masks: Sequence[tuple[bytes, bool]], segment: int, *, through_gcm: bool
) -> None:
    mode = _mode(segment, through_gcm=through_gcm)
    streams = [
        (Cipher(algorithms.AES(key), mode).encryptor().update_into, np.add if adds else np.subtract)
        for key, adds in masks
    ]
    scratch = np.empty(_BLOCK_BYTES + 16, np.uint8)
    split = vector.wide.nbytes
    first = segment * _SEGMENT_BYTES
    for start in range(first, min(first + _SEGMENT_BYTES, len(vector.buffer)), _BLOCK_BYTES):
        block = vector.buffer[start : start + _BLOCK_BYTES]
        lane_boundary = min(max(split - start, 0), len(block))
        zeros = _ZEROS[: len(block)]
        out = scratch.data
        lanes = [
            (block[low:high].view(kind), scratch[low:high].view(kind))
            for low, high, kind in ((0, lane_boundary, "<u8"), (lane_boundary, len(block), "<u4"))
            if low < high
        ]
        for fill, combine in streams:
            fill(zeros, out)
            for words, mask in lanes:
                combine(words, mask, words)


def _mask_small(vector: Vector, masks: Sequence[tuple[bytes, bool]]) -> None:
    """The same for a vector so small that setting up the ciphers is most of the work."""
    zeros = _ZEROS[: len(vector.buffer)]
    for combine, sign in ((np.add, True), (np.subtract, False)):
        keys = [key for key, adds in masks if adds == sign]
        made = b"".join(AESGCM(key).encrypt(bytes(12), zeros, None)[: len(zeros)] for key in keys)
        streams = np.frombuffer(made, np.uint8).reshape(len(keys), len(zeros))
        split = vector.wide.nbytes
        for words, lane in ((vector.wide, streams[:, :split]), (vector.narrow, streams[:, split:])):
            combine(words, lane.view(words.dtype).sum(axis=0, dtype=words.dtype), words)


def add_masks(vector: Vector, masks: Sequence[tuple[bytes, bool]]) -> None:
    """Mask `vector` in place. Each mask is a key, with True to add it or False to subtract it."""
    if len(vector.buffer) <= _SMALL_BYTES:
        _mask_small(vector, masks)
        return
    segments = range(-(-len(vector.buffer) // _SEGMENT_BYTES))
    threads = min(_threads, len(segments))
    mask = partial(_mask_segment, vector, masks, through_gcm=gcm_is_faster())
    if threads < 2:
        for segment in segments:
            mask(segment)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(mask, segments))


class Masker:
    """Masks one site's vectors during one epoch.

    `pairs` maps each peer's place in the roster to the secret shared with it. The secrets are never
    written to disk.
    """

    def __init__(self, epoch: bytes, pairs: Mapping[int, Pair]) -> None:
        self.epoch = epoch
        self.pairs = pairs
        self._last_counter = -1

    def check_unused(self, counter: int) -> None:
        """Raise unless `counter` is higher than every counter used so far in this epoch.

        The same counter could give the same mask, and two vectors under one mask would give away
        their difference.
        """
        if counter <= self._last_counter:
            raise ProtocolError(
                f"counter {counter} does not rise above {self._last_counter}, "
                "which this site has answered"
            )

    def claim(self, counter: int) -> None:
        """Mark `counter` as used. Raises unless it is higher than every earlier one."""
        self.check_unused(counter)
        self._last_counter = counter

    def mask(self, vector: Vector, counter: int, view: bytes) -> Masked:
        """Mask `vector` in place with every peer's pair mask, for a sum without dropouts."""
        self.claim(counter)
        pairs = self.pairs.values()
        keys = mask_keys((pair.secret for pair in pairs), self.epoch, counter, view)
        return Masked(vector, [(key, pair.adds) for key, pair in zip(keys, pairs, strict=True)])
