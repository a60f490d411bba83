"""The gRPC shell around a site's state machine. It only dials out, under mutual TLS."""

import queue
import secrets
import threading
import time
from contextlib import suppress

import grpc

from federation import wire
from federation.chunks import Assembler, in_chunks
from federation.errors import RunError
from federation.identity import Identity
from federation.observer import Observer
from federation.proposal import Proposal
from participant.machine import Site
from secagg.errors import ProtocolError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_GOODBYE_SECONDS = 5.0


def open_channel(identity: Identity, proposal: Proposal) -> grpc.Channel:
    """The coordinator's card is the only trust root, by whichever address it is reached."""
    address = proposal.real_address()
    credentials = grpc.ssl_channel_credentials(
        proposal.coordinator.trust_root, identity.tls_key, identity.card.trust_root
    )
    host = proposal.coordinator.host or ""
    options = [
        *wire.grpc_options(proposal.plan),
        ("grpc.ssl_target_name_override", f"[{host}]" if ":" in host else host),
        ("grpc.enable_http_proxy", int(not address.is_loopback)),
        ("grpc.use_local_subchannel_pool", 1),  # or gRPC's own backoff outlives the channel
    ]
    return grpc.secure_channel(f"dns:///{address}", credentials, options)


def take_part(site: Site, identity: Identity, proposal: Proposal, observer: Observer) -> None:
    """Dial the coordinator, again after any break, until the run has ended."""
    pause, reported = _FIRST_PAUSE, None
    while not site.log.sealed:
        known = site.log.length
        with open_channel(identity, proposal) as channel:
            trouble = _converse(site, channel)
        if site.log.status != "unfinished":
            return
        if site.log.length > known:
            pause, reported = _FIRST_PAUSE, None
        if trouble != reported:
            observer.notice(f"Waiting for the coordinator at {proposal.address}: {trouble}")
            reported = trouble
        time.sleep(pause * secrets.SystemRandom().uniform(0.5, 1.0))
        pause = min(1.5 * pause, _LONGEST_PAUSE)


def _converse(site: Site, channel: grpc.Channel) -> str:
    """One stream, from Hello to its end. Returns why it ended."""
    outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    outbox.put(site.hello())
    join: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
        f"/{wire.SERVICE}/{wire.METHOD}"
    )
    call = join(in_chunks(iter(outbox.get, None)))
    assembler = Assembler(wire.LARGEST_FROM_THE_COORDINATOR)

    def say_goodbye(last: bytes | None) -> None:
        """Give the last message time to leave before the channel closes."""
        outbox.put(last)
        deadline = threading.Timer(_GOODBYE_SECONDS, call.cancel)
        deadline.start()
        with suppress(grpc.RpcError):
            for _ in call:
                pass
        deadline.cancel()

    try:
        for data in call:
            try:
                whole = assembler.add(data)
                reply = None if whole is None else site.receive(whole)
            except Exception as error:
                say_goodbye(site.refusal(error))
                if isinstance(error, ProtocolError):
                    raise RunError(
                        f"This site refused the coordinator: {error}. Nothing more was sent. "
                        "Talk to the coordinator's operator before you run it again."
                    ) from error
                raise
            if site.log.sealed:
                say_goodbye(reply)
            elif reply is not None:
                outbox.put(reply)
    except grpc.RpcError as error:
        return _explain(error)
    finally:
        outbox.put(None)
    return "it closed the connection."


def _explain(error: grpc.RpcError) -> str:
    if error.code() is grpc.StatusCode.PERMISSION_DENIED:
        raise RunError(
            "The coordinator's roster does not have this site's certificate. "
            "Send it this home's card.json, and approve the new proposal."
        ) from error
    details = (error.details() or "").lower()
    if "refused" in details:
        return "nothing listens there yet."
    if "dns" in details or "resolv" in details:
        return "the name does not resolve."
    if "handshake" in details or "certificate" in details:
        return "TLS failed. What answers there is not this proposal's coordinator."
    return (
        "the connection broke or was turned down. If this lasts, check the firewall, and that "
        "the coordinator runs a proposal with this site's card."
    )
