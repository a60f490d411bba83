"""Messages as bytes, and what both ends of a stream must agree on."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from fairness.fields import Array, Arrays
from federation.generated import wire_pb2 as pb
from federation.plan import Plan
from federation.schedule import Schedule, Step
from secagg.errors import ProtocolError
from secagg.framing import digest

PROTOCOL_VERSION = 1
SERVICE = "fairsum.v1.Federation"
METHOD = "Join"

LARGEST_FROM_THE_COORDINATOR = 2**30
_ENVELOPE_BYTES = 2**16  # around a vector, or the shares for a hundred sites


def largest_from_a_site(schedule: Schedule) -> int:
    return schedule.largest_vector + _ENVELOPE_BYTES


def grpc_options(plan: Plan) -> Sequence[tuple[str, int | str]]:
    """Either end pings at the plan's interval, and accepts pings however long a step takes."""
    interval = round(1000 * plan.network.keepalive_seconds)
    return (
        ("grpc.keepalive_time_ms", interval),
        ("grpc.keepalive_timeout_ms", interval),
        ("grpc.http2.ping_timeout_ms", interval),
        ("grpc.min_reconnect_backoff_ms", 2 * interval),  # which is the deadline for connecting
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", interval // 3),
    )


MessageT = TypeVar("MessageT", bound=Message)


def parse(kind: type[MessageT], data: bytes) -> MessageT:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise ProtocolError(f"a message is not a well-formed {kind.__name__}") from error


def encode_query(step: Step, arrays: Arrays) -> bytes:
    query = pb.Query(step=step.index)
    for argument in step.computation.arguments:
        array = np.asarray(arrays[argument.name], argument.dtype).reshape(argument.shape)
        query.arrays.add(name=argument.name, data=array.tobytes())
    return query.SerializeToString()


def decode_arguments(step: Step, query: pb.Query) -> dict[str, Array]:
    """The query's arrays, if they are exactly those that the plan declares for this step."""
    declared = step.computation.arguments
    if [array.name for array in query.arrays] != [argument.name for argument in declared]:
        raise ProtocolError(f"the query for {step} does not carry the arrays that the plan allows")
    arrays = {}
    for argument, sent in zip(declared, query.arrays, strict=True):
        data = sent.data
        if len(data) != math.prod(argument.shape) * np.dtype(argument.dtype).itemsize:
            raise ProtocolError(f"the array {argument.name!r} for {step} has the wrong size")
        arrays[argument.name] = np.frombuffer(data, argument.dtype).reshape(argument.shape)
        if not np.isfinite(arrays[argument.name]).all():
            raise ProtocolError(f"the array {argument.name!r} for {step} is not finite")
    return arrays


def query_digest(query: bytes) -> bytes:
    return digest("query", query)


def broadcast_digest(broadcast: pb.Broadcast, of_query: bytes) -> bytes:
    """Covers every field of the broadcast. `of_query` spares hashing the model twice."""
    relayed = [
        digest("relayed", r.epoch, r.counter, r.masked, r.signature, r.log_head, r.salt)
        for r in broadcast.relayed
    ]
    log = digest("log-excerpt", broadcast.log.first_index, *broadcast.log.lines)
    header = (broadcast.epoch, broadcast.counter, of_query, broadcast.log_head)
    return digest("broadcast", *header, log, *relayed)
