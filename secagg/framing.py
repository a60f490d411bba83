"""Unambiguous inputs for hashes, signatures and key derivation."""

from collections.abc import Iterator

from cryptography.hazmat.primitives import hashes

Part = bytes | memoryview | str | int

_DOMAIN = "fairsum/v1/"


def _pieces(purpose: str, parts: tuple[Part, ...]) -> Iterator[bytes | memoryview]:
    for part in (_DOMAIN + purpose, *parts):
        data: bytes | memoryview
        if isinstance(part, str):
            data = part.encode()
        elif isinstance(part, int):
            data = part.to_bytes(8, "big")
        else:
            data = part
        yield memoryview(data).nbytes.to_bytes(8, "big")
        yield data


def frame(purpose: str, *parts: Part) -> bytes:
    """The purpose label and the parts, each behind its length, so no two inputs collide."""
    return b"".join(_pieces(purpose, parts))


def digest(purpose: str, *parts: Part) -> bytes:
    """SHA-256 of `frame(purpose, *parts)`, without copying the parts."""
    state = hashes.Hash(hashes.SHA256())
    for piece in _pieces(purpose, parts):
        state.update(piece)
    return state.finalize()


def sha256(data: bytes) -> bytes:
    """The plain hash of a whole file, for comparison with `sha256sum`."""
    state = hashes.Hash(hashes.SHA256())
    state.update(data)
    return state.finalize()
