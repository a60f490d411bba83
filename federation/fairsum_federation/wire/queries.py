"""A query as bytes: the model and the method's arrays. Each is hashed once, and not copied."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairsum_fairness.fields import Argument, Array, Arrays
from fairsum_fairness.problem import EXTRA
from fairsum_federation.wire import bulk, codec
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_secagg.errors import ProtocolError
from fairsum_secagg.framing import Buffer, Part, bytes_of, digest, sha256

_BLOCK = 2**16


@dataclass(frozen=True)
class ReceivedQuery:
    """A query as it arrived. `hashes` has the SHA-256 of each array."""

    step: int
    arrays: dict[str, Buffer]
    hashes: dict[str, bytes]

    @cached_property
    def digest(self) -> bytes:
        """The hash of the step and of every array's name and content."""
        parts: list[Part] = [self.step]
        for name_and_hash in sorted(self.hashes.items()):
            parts += name_and_hash
        return digest("query", *parts)


def _shape_of(argument: Argument) -> tuple[int, ...]:
    return (-1,) if argument.grows else argument.shape


def encode_query(step: int, arguments: Sequence[Argument], arrays: Arrays) -> list[Buffer]:
    """Serialise a query as a list of pieces. The large ones are views of `arrays`, not copies.

    The largest array comes last.
    """
    pieces: list[Buffer] = [pb.Query(step=step).SerializeToString()]
    for argument in sorted(arguments, key=lambda each: math.prod(each.shape)):
        array = np.asarray(arrays[argument.name], argument.dtype).reshape(_shape_of(argument))
        data = bulk.as_field(pb.Array.DATA_FIELD_NUMBER, [bytes_of(array)])
        name = pb.Array(name=argument.name).SerializeToString()
        pieces += bulk.as_field(pb.Query.ARRAYS_FIELD_NUMBER, [name, *data])
    return pieces


class ArrayHashes:
    """Hashes the arrays of one query after another, and remembers those that it saw last.

    Comparing bytes is far quicker than hashing them, and a forest is the same at each level of a
    tree.
    """

    def __init__(self) -> None:
        self._last: dict[str, tuple[bytes, bytes]] = {}  # each array's bytes and their hash

    def of(self, arrays: dict[str, Buffer]) -> dict[str, bytes]:
        """The SHA-256 of each array."""
        last = self._last
        self._last = {}
        hashes = {}
        for name, data in arrays.items():
            seen = last.get(name)
            if seen and len(seen[0]) == len(data) and seen[0].startswith(data):
                hashes[name] = seen[1]
                self._last[name] = seen
            else:
                hashes[name] = sha256(data)
                if name.startswith(EXTRA):  # the others change with every query, or are small
                    self._last[name] = bytes(data), hashes[name]
        return hashes


def read_query(query: Buffer, known: ArrayHashes | None = None) -> ReceivedQuery:
    """Parse a query and hash its arrays, without copying them."""
    messages, rest = bulk.take(query, pb.Query.ARRAYS_FIELD_NUMBER)
    arrays = {}
    for message in messages:
        data, named = bulk.take_last(message, pb.Array.DATA_FIELD_NUMBER)
        arrays[codec.parse(pb.Array, named).name] = data
    if len(arrays) < len(messages):
        raise ProtocolError("a query has two arrays of one name")
    hashes = known.of(arrays) if known else {name: sha256(data) for name, data in arrays.items()}
    return ReceivedQuery(codec.parse(pb.Query, rest).step, arrays, hashes)


def decode_arguments(
    declared: Sequence[Argument], asked: ReceivedQuery, step: object
) -> dict[str, Array]:
    """Read-only views of the query's arrays, if they are the declared ones, within their bounds."""
    if asked.arrays.keys() != {argument.name for argument in declared}:
        raise ProtocolError(f"the query for {step} does not carry the arrays that the plan allows")
    arrays = {}
    for argument in declared:
        name = argument.name
        data = asked.arrays[argument.name]
        length, left_over = divmod(len(data), np.dtype(argument.dtype).itemsize)
        most = math.prod(argument.shape)
        if left_over or length > most or (length < most and not argument.grows):
            raise ProtocolError(f"the array {name!r} for {step} has the wrong size")
        values = np.frombuffer(memoryview(data).toreadonly(), argument.dtype)
        # Check the bounds in blocks that fit in the cache.
        blocks = (values[n : n + _BLOCK] for n in range(0, len(values), _BLOCK))
        if not all(map(argument.bounds.hold_for, blocks)):
            raise ProtocolError(f"the array {name!r} for {step} must be {argument.bounds}")
        arrays[name] = values.reshape(_shape_of(argument))
    return arrays
