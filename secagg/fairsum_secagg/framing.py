"""Unambiguous inputs for hashes, signatures and key derivation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cryptography.hazmat.primitives import hashes
from numpy.typing import NDArray

Buffer = bytes | memoryview  # a memoryview's items must be single bytes
Part = Buffer | str | int

_DOMAIN = "fairsum/v1/"
_BLOCK_BYTES = 2**20


def bytes_of(array: NDArray[Any]) -> memoryview:
    """Return an array's raw bytes. They are not copied if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _pieces(purpose: str, parts: tuple[Part, ...]) -> list[Buffer]:
    pieces: list[Buffer] = []
    for part in (_DOMAIN + purpose, *parts):
        if isinstance(part, str):
            part = part.encode()
        elif isinstance(part, int):
            part = part.to_bytes(8)
        size = len(part) if isinstance(part, bytes) else memoryview(part).nbytes
        pieces += size.to_bytes(8), part
    return pieces


def frame(purpose: str, *parts: Part) -> bytes:
    """Join a purpose label and the parts into one byte string.

    Each is preceded by its length, so bytes cannot move from one part to the next unnoticed.
    """
    return b"".join(_pieces(purpose, parts))


def digest(purpose: str, *parts: Part) -> bytes:
    """SHA-256 of `frame(purpose, *parts)`, without copying the parts."""
    state = hashes.Hash(hashes.SHA256())
    for piece in _pieces(purpose, parts):
        state.update(piece)
    return state.finalize()


def digester(purpose: str) -> Callable[[bytes], bytes]:
    """Return a function that gives `digest(purpose, part)`, and is quicker for many parts."""
    start = hashes.Hash(hashes.SHA256())
    start.update(frame(purpose))

    def of(part: bytes) -> bytes:
        state = start.copy()
        state.update(len(part).to_bytes(8, "big") + part)
        return state.finalize()

    return of


def digests(purpose: str, shared: Sequence[Part], *columns: NDArray[Any]) -> NDArray[np.uint8]:
    """For each row, `digest(purpose, *shared, *row)`, as a row of 32 bytes.

    A column of integers gives an integer part. Any other gives the bytes of its rows.
    """
    start = hashes.Hash(hashes.SHA256())
    start.update(frame(purpose, *shared))
    count = len(columns[0])
    found = bytearray()
    step = max(_BLOCK_BYTES // max(columns[0][:1].nbytes, 1), 1)
    for first in range(0, count, step):
        pieces = []
        for column in columns:
            part = column[first : first + step]
            part = part.astype(">u8") if part.dtype.kind == "i" else np.ascontiguousarray(part)
            data = part.view(np.uint8).reshape(len(part), -1)
            pieces += [np.full((len(part), 1), data.shape[1], ">u8").view(np.uint8), data]
        framed = np.hstack(pieces)
        for row in framed.view(f"V{framed.shape[1]}").ravel().tolist():
            state = start.copy()
            state.update(row)
            found += state.finalize()
    return np.frombuffer(found, np.uint8).reshape(count, 32)


def sha256(data: Buffer) -> bytes:
    """The plain hash of a file or an array, for comparison with `sha256sum`."""
    state = hashes.Hash(hashes.SHA256())
    state.update(data)
    return state.finalize()
