"""A large message travels in chunks, each far below gRPC's default limit of 4 MiB."""

from collections.abc import Iterable, Iterator

from federation import wire
from federation.generated import wire_pb2 as pb
from secagg.errors import ProtocolError

CHUNK_BYTES = 2**20

# A chunk is the same field of both envelopes, so either one's code reads and writes it.
_TAG = pb.SiteMessage(chunk=pb.Chunk()).SerializeToString()[:1]


def in_chunks(messages: Iterable[bytes]) -> Iterator[bytes]:
    for data in messages:
        if len(data) <= CHUNK_BYTES:
            yield data
            continue
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = pb.Chunk(total=len(data), data=data[start : start + CHUNK_BYTES])
            yield pb.SiteMessage(chunk=chunk).SerializeToString()


def is_chunk(data: bytes) -> bool:
    return data[:1] == _TAG


class Assembler:
    """Puts one stream's chunks together. It refuses an oversized message at its first chunk."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._parts: list[bytes] = []
        self._total = self._received = 0

    def add(self, data: bytes) -> bytes | None:
        """The whole message, once it is there."""
        if not is_chunk(data):
            if self._parts:
                raise ProtocolError("a message came in the middle of another")
            self._check_size(len(data))
            return data
        chunk = wire.parse(pb.SiteMessage, data).chunk
        self._check_size(chunk.total)
        part, total = chunk.data, self._total or chunk.total
        if chunk.total != total or not 0 < len(part) == min(CHUNK_BYTES, total - self._received):
            raise ProtocolError("the chunks of a message do not add up to its size")
        self._parts.append(part)
        self._total, self._received = total, self._received + len(part)
        if self._received < total:
            return None
        parts, self._parts, self._total, self._received = self._parts, [], 0, 0
        return b"".join(parts)

    def _check_size(self, size: int) -> None:
        if size > self._largest:
            raise ProtocolError(f"a message has {size:,} bytes, and the most is {self._largest:,}")
