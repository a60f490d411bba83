"""The gRPC shell around the coordinator's state machine. There is no plaintext mode."""

import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import grpc
from cryptography import x509

from coordinator.machine import Coordinator
from federation import wire
from federation.addresses import Address
from federation.errors import RunError
from federation.identity import Identity
from federation.observer import Observer
from federation.proposal import Proposal

_PATIENCE_SECONDS = 2.0  # before naming the sites that a round waits for
_LINGER_SECONDS = 60.0  # for sites that have not fetched the outcome


@dataclass(eq=False)
class _Stream:
    """One call of Join. None in the outbox ends it."""

    site: int
    outbox: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)
    admitted: bool = False


class Server:
    """gRPC's threads only move bytes. The thread that calls `serve` runs the machine."""

    def __init__(self, identity: Identity, proposal: Proposal, listen: Address) -> None:
        self._roster = {card.x509: site for site, card in enumerate(proposal.sites)}
        # Bounded, so that fast sites wait in their own sockets. None is a stream's end.
        self._inbox: queue.Queue[tuple[_Stream, bytes | None]] = queue.Queue(maxsize=8)
        self._streams: dict[int, _Stream] = {}
        self._stopping = threading.Event()
        calls = 2 * len(proposal.sites) + 4
        join: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_stream_rpc_method_handler(
            self._join
        )
        self._server = grpc.server(
            ThreadPoolExecutor(calls),
            handlers=[grpc.method_handlers_generic_handler(wire.SERVICE, {wire.METHOD: join})],
            options=[*wire.GRPC_OPTIONS, ("grpc.so_reuseport", 0)],
            maximum_concurrent_rpcs=calls,
        )
        credentials = grpc.ssl_server_credentials(
            [(identity.tls_key, identity.card.trust_root)],
            root_certificates=b"".join(card.trust_root for card in proposal.sites),
            require_client_auth=True,
        )
        try:
            self._server.add_secure_port(str(listen), credentials)
        except RuntimeError as error:
            raise RunError(
                f"Cannot listen on {listen}: the port is taken, or this machine does not have "
                "that address. Free the port, or give --listen HOST:PORT."
            ) from error

    def serve(self, machine: Coordinator, observer: Observer) -> None:
        """Returns when every site has the outcome, or has had its time to fetch it."""
        self._server.start()
        try:
            last_event = time.monotonic()
            while machine.waiting_for():
                try:
                    stream, data = self._inbox.get(timeout=_PATIENCE_SECONDS)
                except queue.Empty:
                    observer.waiting(machine.waiting_for())
                    if machine.sealed and time.monotonic() - last_event > _LINGER_SECONDS:
                        return
                    continue
                self._handle(machine, stream, data)
                last_event = time.monotonic()
        finally:
            self._stopping.set()
            for stream in self._streams.values():
                stream.outbox.put(None)
            self._server.stop(grace=1.0).wait()

    def _handle(self, machine: Coordinator, stream: _Stream, data: bytes | None) -> None:
        site = stream.site
        if not stream.admitted and data is not None:
            # A site that reconnects takes over from its old stream, which may not know yet.
            self._end(machine, site)
            stream.admitted, self._streams[site] = True, stream
        if self._streams.get(site) is not stream:
            stream.outbox.put(None)
        elif data is None:
            self._end(machine, site)
        else:
            for delivery in machine.receive(site, data):
                if delivery.data is not None:
                    self._streams[delivery.site].outbox.put(delivery.data)
                if delivery.closes:
                    self._end(machine, delivery.site)

    def _end(self, machine: Coordinator, site: int) -> None:
        if stream := self._streams.pop(site, None):
            stream.outbox.put(None)
            machine.disconnected(site)

    def _join(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        # TLS also admits any certificate that a rostered one signed, so compare the whole of it.
        (presented,) = cast(list[bytes], context.auth_context()["x509_pem_cert"])
        site = self._roster.get(x509.load_pem_x509_certificate(presented))
        if site is None:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "certificate not in the roster")
        stream = _Stream(site)
        if not context.add_callback(lambda: stream.outbox.put(None)):
            return  # the call is over already
        threading.Thread(target=self._read, args=(stream, requests), daemon=True).start()
        yield from iter(stream.outbox.get, None)

    def _read(self, stream: _Stream, requests: Iterator[bytes]) -> None:
        with suppress(grpc.RpcError):  # a broken connection ends the stream like a closed one
            for data in requests:
                self._post(stream, data)
        self._post(stream, None)

    def _post(self, stream: _Stream, data: bytes | None) -> None:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self._inbox.put((stream, data), timeout=0.5)
                return
