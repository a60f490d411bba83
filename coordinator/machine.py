"""The coordinator's side of the protocol: bytes in, bytes out, no sockets.

    no epoch  -- every site has said Hello -->  Invitation
    greeting  -- every Nonce               -->  Nonces
    keying    -- every KeyOffer            -->  KeyOffers, Broadcast
    summing   -- every Contribution        -->  Broadcast, or Outcome after the last step
    sealing   -- every CoSignature         -->  Outcome, with the seal

A Hello from a site that lacks the current epoch's keys leads back to "no epoch". Replies to an
abandoned handshake or a finished sum can still be on their way, and are dropped.
"""

from dataclasses import dataclass, field

from coordinator.run import Run
from federation import attestation, wire
from federation.errors import RunError
from federation.generated import wire_pb2 as pb
from federation.log_records import Attestation, Cause, Epoch, Interruption, Seal, SignedSum
from federation.observer import Observer
from secagg.errors import MasksDidNotCancelError, ProtocolError
from secagg.handshake import NONCE_BYTES, KeyOffer
from secagg.summation import Summation


@dataclass(frozen=True)
class Delivery:
    """Send `data` to a site, if there is any; then end its stream if `closes`."""

    site: int
    data: bytes | None
    closes: bool = False


@dataclass
class _Greeting:
    attempt: int
    nonces: dict[int, bytes] = field(default_factory=dict)


@dataclass
class _Keying:
    epoch: bytes
    offers: dict[int, pb.KeyOffer] = field(default_factory=dict)


@dataclass
class _Summing:
    epoch: bytes
    counter: int
    broadcast: bytes
    log_length: int
    log_head: bytes
    summation: Summation
    relayed: dict[int, pb.Contribution] = field(default_factory=dict)
    attested: dict[int, Attestation] = field(default_factory=dict)


class Coordinator:
    """Sites are numbered by their place in the roster. The transport authenticates them."""

    def __init__(self, run: Run, observer: Observer) -> None:
        self._run, self._observer = run, observer
        self._proposal = run.proposal
        self._names = [card.name for card in run.proposal.sites]
        self._everyone = frozenset(range(len(self._names)))
        self._connected: set[int] = set()
        self._log_lengths = [0] * len(self._names)
        self._attempts = 0
        self._phase: _Greeting | _Keying | _Summing | None = None
        self._cosigned: dict[int, bytes] = {}

    @property
    def ended(self) -> bool:
        return self._run.log.end is not None

    @property
    def sealed(self) -> bool:
        return self._run.log.sealed

    def waiting_for(self) -> list[str]:
        """Empty once every site has the sealed log."""
        phase = self._phase
        if self.sealed:
            missing = self._everyone - self._run.receipts
        elif self.ended:
            missing = self._everyone - self._cosigned.keys()
        elif isinstance(phase, _Greeting):
            missing = self._everyone - phase.nonces.keys()
        elif isinstance(phase, _Keying):
            missing = self._everyone - phase.offers.keys()
        elif isinstance(phase, _Summing):
            missing = frozenset(phase.summation.missing)
        else:
            missing = self._everyone - self._connected
        return [self._names[site] for site in sorted(missing)]

    def receive(self, site: int, data: bytes) -> list[Delivery]:
        try:
            return self._dispatch(site, wire.parse(pb.SiteMessage, data))
        except MasksDidNotCancelError as error:
            self._phase = None
            self._run.record(Interruption(cause="masks did not cancel"))
            raise RunError(
                f"The masks did not cancel in {self._run.step}, so its sum was discarded. "
                "Start the coordinator again to repeat it under fresh masks."
            ) from error
        except ProtocolError as error:
            self._drop(site, "site broke the protocol")
            return self._reject(site, pb.Rejection.REASON_PROTOCOL, str(error))

    def disconnected(self, site: int) -> None:
        self._drop(site, "site disconnected")

    def _dispatch(self, site: int, message: pb.SiteMessage) -> list[Delivery]:
        kind = message.WhichOneof("body")
        if kind == "hello":
            return self._hello(site, message.hello)
        if site not in self._connected:
            raise ProtocolError("its stream did not open with a Hello")
        match kind:
            case "nonce":
                return self._nonce(site, message.nonce)
            case "key_offer":
                return self._key_offer(site, message.key_offer)
            case "contribution":
                return self._contribution(site, message.contribution)
            case "refusal":
                local = message.refusal.reason == pb.Refusal.REASON_LOCAL_FAULT
                self._drop(site, "site had a local fault" if local else "site refused a message")
            case "co_signature" if self.ended:
                return self._co_signature(site, message.co_signature.signature)
            case "receipt" if self.sealed:
                self._run.note_receipt(site)
                self._connected.remove(site)
            case _:
                raise ProtocolError("it sent a message that has no place here")
        return [Delivery(site, None, closes=True)]

    def _hello(self, site: int, hello: pb.Hello) -> list[Delivery]:
        self.disconnected(site)
        if hello.protocol_version != wire.PROTOCOL_VERSION:
            who = "it" if hello.protocol_version < wire.PROTOCOL_VERSION else "this coordinator"
            return self._reject(site, pb.Rejection.REASON_VERSION, f"{who} must upgrade Fairsum")
        if hello.proposal_digest != self._proposal.digest:
            why = "it is running another proposal, and may not have approved this one"
            return self._reject(site, pb.Rejection.REASON_OTHER_PROPOSAL, why)
        if hello.log_length > self._run.log.length:
            why = "it knows a longer log of this proposal. Is --out the folder of the first start?"
            return self._reject(site, pb.Rejection.REASON_LOG_AHEAD, why)
        self._connected.add(site)
        self._log_lengths[site] = hello.log_length
        if self.ended:
            return self._outcomes({site})
        phase = self._phase
        if isinstance(phase, _Summing) and hello.epoch == phase.epoch:
            return [Delivery(site, phase.broadcast)] if site in phase.summation.missing else []
        self._phase = None
        if self._connected != self._everyone:
            return []
        self._attempts += 1
        self._phase = _Greeting(self._attempts)
        return self._to_all(pb.CoordinatorMessage(invitation=pb.Invitation(attempt=self._attempts)))

    def _nonce(self, site: int, nonce: pb.Nonce) -> list[Delivery]:
        phase = self._phase
        if not isinstance(phase, _Greeting) or nonce.attempt != phase.attempt:
            return []
        if len(nonce.nonce) != NONCE_BYTES:
            raise ProtocolError("its nonce has the wrong length")
        phase.nonces.setdefault(site, nonce.nonce)
        if phase.nonces.keys() != self._everyone:
            return []
        nonces = [phase.nonces[each] for each in sorted(phase.nonces)]
        self._phase = _Keying(self._proposal.cohort.epoch_id(nonces))
        return self._to_all(pb.CoordinatorMessage(nonces=pb.Nonces(nonces=nonces)))

    def _key_offer(self, site: int, offer: pb.KeyOffer) -> list[Delivery]:
        phase = self._phase
        if not isinstance(phase, _Keying) or offer.epoch != phase.epoch:
            return []
        signed = KeyOffer(offer.public_key, offer.signature)
        self._proposal.cohort.check_offer(phase.epoch, site, signed)
        phase.offers.setdefault(site, offer)
        if phase.offers.keys() != self._everyone:
            return []
        self._run.record(Epoch(epoch=phase.epoch.hex(), sites=self._names))
        offers = pb.KeyOffers(offers=[phase.offers[each] for each in sorted(phase.offers)])
        keys = self._to_all(pb.CoordinatorMessage(key_offers=offers))
        return keys + self._ask(phase.epoch, counter=0)

    def _contribution(self, site: int, contribution: pb.Contribution) -> list[Delivery]:
        phase = self._phase
        if not isinstance(phase, _Summing) or contribution.epoch != phase.epoch:
            return []
        if contribution.counter > phase.counter:
            raise ProtocolError("it answered a query that was not asked")
        if contribution.counter < phase.counter or site not in phase.summation.missing:
            return []
        self._add(phase, site, contribution)
        self._log_lengths[site] = phase.log_length
        if phase.summation.missing:
            return []
        signed = SignedSum(
            epoch=phase.epoch.hex(),
            counter=phase.counter,
            head=phase.log_head.hex(),
            sites=[phase.attested[each] for each in sorted(phase.attested)],
        )
        relayed = [phase.relayed[each] for each in sorted(phase.relayed)]
        self._run.finish_step(phase.summation.aggregate(), signed, relayed)
        if not self.ended:
            return self._ask(phase.epoch, phase.counter + 1)
        self._phase = None
        return self._outcomes(self._connected)

    def _add(self, phase: _Summing, site: int, contribution: pb.Contribution) -> None:
        step, masked = self._run.step, contribution.masked
        if step.is_signed:
            if contribution.log_head != phase.log_head:
                raise ProtocolError("it signed another log than it was sent")
            phase.attested[site] = attestation.check_contribution(
                self._proposal, step, site, contribution
            )
        phase.summation.add(site, masked)
        if step.is_relayed:
            phase.relayed[site] = contribution
        elif step.is_signed:
            self._run.folder.evidence.keep(step.round, site, contribution.salt, masked)

    def _co_signature(self, site: int, signature: bytes) -> list[Delivery]:
        if self.sealed:
            return []  # a repeat, whose site has been sent the seal
        log = self._run.log
        if not attestation.is_cosigned(self._proposal, site, log.head, signature):
            raise ProtocolError("it co-signed another log than it was sent")
        self._cosigned[site], self._log_lengths[site] = signature, log.length
        if self._cosigned.keys() != self._everyone:
            return []
        signatures = [self._cosigned[each].hex() for each in sorted(self._cosigned)]
        self._run.record(Seal(signatures=signatures))
        return self._outcomes(self._connected)

    def _ask(self, epoch: bytes, counter: int) -> list[Delivery]:
        run = self._run
        broadcast = pb.Broadcast(
            epoch=epoch,
            counter=counter,
            query=run.query(),
            log_head=run.log.head,
            log=run.excerpt(min(self._log_lengths)),
            relayed=run.relayed,
        )
        data = pb.CoordinatorMessage(broadcast=broadcast).SerializeToString()
        self._phase = _Summing(
            epoch, counter, data, run.log.length, run.log.head, Summation(run.step.layout)
        )
        return [Delivery(site, data) for site in sorted(self._connected)]

    def _outcomes(self, sites: set[int]) -> list[Delivery]:
        run, known = self._run, min(self._log_lengths[site] for site in sites)
        # A site stores the model before the end record, which is the last line but the seal.
        needs_model = known < run.log.length - self.sealed and run.log.end and run.log.end.model
        model_file = run.folder.model_bytes() if needs_model else None
        outcome = pb.Outcome(log=run.excerpt(known), model_file=model_file)
        data = pb.CoordinatorMessage(outcome=outcome).SerializeToString()
        return [Delivery(site, data) for site in sorted(sites)]

    def _to_all(self, message: pb.CoordinatorMessage) -> list[Delivery]:
        data = message.SerializeToString()
        return [Delivery(site, data) for site in sorted(self._connected)]

    def _drop(self, site: int, cause: Cause) -> None:
        if site in self._connected:
            self._connected.remove(site)
            if not self.ended:
                self._run.record(Interruption(cause=cause, site=self._names[site]))

    def _reject(self, site: int, reason: pb.Rejection.Reason, why: str) -> list[Delivery]:
        self._observer.notice(f"Turned {self._names[site]} away: {why}")
        rejection = pb.Rejection(reason=reason, protocol_version=wire.PROTOCOL_VERSION)
        data = pb.CoordinatorMessage(rejection=rejection).SerializeToString()
        return [Delivery(site, data, closes=True)]
