"""A site's side of the protocol: bytes in, bytes out, no sockets.

    any state  -- Invitation -->  Nonce          (drops the old epoch's keys)
    greeted    -- Nonces     -->  KeyOffer
    offered    -- KeyOffers  -->  nothing
    in epoch   -- Broadcast  -->  Contribution, or in dropout mode Dealing
    dealt      -- Dealings   -->  Contribution
    masked     -- Survivors  -->  Consent
    consented  -- Consents   -->  Shares, which with hybrid keys deals early for the next sum
    dealt early - Dealings   -->  nothing, and the Broadcast then gets a Contribution
    any state  -- LogExcerpt -->  nothing
    any state  -- Outcome    -->  CoSignature, or Receipt once the log is sealed

Anything else raises `ProtocolError`. The site trusts the coordinator with nothing: it derives
the schedule from the plan that it approved, and checks each query against it.
"""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairsum_fairness.site_data import SiteData
from fairsum_federation.audit import attestation
from fairsum_federation.consent.proposal import Proposal
from fairsum_federation.errors import RunError, VerificationError
from fairsum_federation.observer import Observer
from fairsum_federation.wire import codec
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_federation.wire.queries import ArrayHashes, read_query
from fairsum_participant.protocol.log_copy import LogCopy
from fairsum_participant.protocol.query_guard import QueryGuard
from fairsum_participant.protocol.store import SiteStore
from fairsum_participant.protocol.summing import ANSWERING
from fairsum_participant.self_checks import SelfCheckNotices
from fairsum_secagg.errors import ProtocolError
from fairsum_secagg.framing import Buffer
from fairsum_secagg.handshake import Handshake, KeyOffer
from fairsum_secagg.masks import Masker
from fairsum_secagg.sharing import SumAttempt

_REJECTIONS = {
    pb.Rejection.REASON_OTHER_PROPOSAL: (
        "The coordinator is running another proposal than the one that this site was started "
        "with. Nothing was sent. Ask for its proposal, approve that, and run again."
    ),
    pb.Rejection.REASON_LOG_AHEAD: (
        "The coordinator has lost part of this run's log. It must resume from its first run "
        "folder, or make a new proposal."
    ),
}


@dataclass(frozen=True)
class _Sent:
    broadcast_digest: bytes
    reply: Buffer


class Site:
    """A site's state machine. It takes the coordinator's messages and returns the replies."""

    def __init__(
        self,
        proposal: Proposal,
        key: Ed25519PrivateKey,
        data: SiteData | None,
        store: SiteStore,
        observer: Observer,
    ) -> None:
        proposal.check_key_agreement()
        self._proposal = proposal
        self._key = key
        name = proposal.sites[proposal.cohort.identities.index(key.public_key())].name
        self._guard = QueryGuard(proposal, data, store)
        self._copy = LogCopy(proposal, name, self._guard, store, observer)
        self._handshake: Handshake | None = None
        self._masker: Masker | None = None
        self._sent: _Sent | None = None
        self._hashes = ArrayHashes()
        answering = ANSWERING[type(proposal.program.summing)]
        self._answering = answering(proposal, key, self._guard, self._copy)
        self._self_checks = SelfCheckNotices(proposal, data, observer)
        self.log = self._copy.log

    @property
    def may_be_left_behind(self) -> bool:
        """Whether the coordinator can finish the run, and exit, without another word from here."""
        return self._proposal.program.summing.allows_absence or self._guard.has_cosigned

    def hello(self) -> bytes:
        """The message that opens a stream. Any sum in progress is abandoned."""
        self._leave_the_sum()
        hello = pb.Hello(
            protocol_version=codec.PROTOCOL_VERSION,
            proposal_digest=self._proposal.digest,
            epoch=self._masker.epoch if self._masker else b"",
            log_length=self.log.length,
        )
        return pb.SiteMessage(hello=hello).SerializeToString()

    @staticmethod
    def refusal(error: Exception) -> bytes:
        """The message that reports an error. It says only whether the coordinator caused it."""
        theirs = isinstance(error, ProtocolError)
        reason = pb.Refusal.REASON_PROTOCOL if theirs else pb.Refusal.REASON_LOCAL_FAULT
        return pb.SiteMessage(refusal=pb.Refusal(reason=reason)).SerializeToString()

    def receive(self, data: Buffer) -> Buffer | None:
        """Handle one message from the coordinator, and return the reply if one is due.

        After an exception, this object must not be used again.
        """
        message, query = codec.from_coordinator(data)
        try:
            match message.WhichOneof("body"):
                case "invitation":
                    return self._greet(message.invitation)
                case "nonces":
                    return self._offer(message.nonces)
                case "key_offers":
                    self._agree(message.key_offers)
                    return None
                case "broadcast":
                    return self._answer(message.broadcast, query)
                case "dealings" | "survivors" | "consents" as kind:
                    return self._answering.go_on(self._masker, getattr(message, kind))
                case "log":
                    # This moves the log's head, so an answer to the open sum would sign the wrong
                    # one.
                    self._answering.abandon()
                    self._copy.catch_up(message.log)
                    return None
                case "outcome":
                    return self._conclude(message.outcome)
                case "rejection":
                    raise _rejected(message.rejection)
        except VerificationError as error:
            raise ProtocolError(f"its log or model does not verify: {error}") from error
        raise ProtocolError("a message is of a kind that this version does not know")

    def _leave_the_sum(self) -> None:
        self._answering.abandon()
        self._copy.consented = None

    def _greet(self, invitation: pb.Invitation) -> bytes:
        self._handshake = Handshake(self._proposal.cohort, self._key)
        self._masker = self._sent = None
        self._leave_the_sum()
        nonce = pb.Nonce(attempt=invitation.attempt, nonce=self._handshake.nonce)
        return pb.SiteMessage(nonce=nonce).SerializeToString()

    def _offer(self, nonces: pb.Nonces) -> bytes:
        if self._handshake is None:
            raise ProtocolError("nonces came without an invitation")
        offer = self._handshake.offer(nonces.nonces)
        signed = pb.KeyOffer(epoch=self._handshake.epoch, **vars(offer))
        return pb.SiteMessage(key_offer=signed).SerializeToString()

    def _agree(self, offers: pb.KeyOffers) -> None:
        if self._handshake is None:
            raise ProtocolError("keys came without an invitation")
        signed = [
            KeyOffer(each.public_key, each.signature, dict(each.capsules)) for each in offers.offers
        ]
        self._masker = self._handshake.finish(signed)
        self._handshake = None

    def _answer(self, broadcast: pb.Broadcast, query: Buffer) -> Buffer:
        masker = self._masker
        if masker is None or broadcast.epoch != masker.epoch:
            raise ProtocolError("a query came outside the epoch that this site agreed to")
        received = read_query(query, self._hashes)
        broadcast_digest = codec.broadcast_digest(broadcast, received.digest)
        if self._sent and self._sent.broadcast_digest == broadcast_digest:
            return self._sent.reply  # after a reconnect: the same bytes, never a second vector
        self._answering.check_counter(masker, broadcast.counter)
        admitted = self._guard.admit(broadcast, received, first_in_epoch=not self._sent)
        self._copy.follow(broadcast, admitted)
        attempt = SumAttempt(masker.epoch, broadcast.counter, broadcast_digest)
        reply = self._answering.begin(masker, attempt, admitted)
        self._sent = _Sent(broadcast_digest, reply)
        self._self_checks.answered(admitted.step.phase, admitted.query)
        return reply

    def _conclude(self, outcome: pb.Outcome) -> bytes:
        self._copy.conclude(outcome)
        self._self_checks.concluded(self.log, outcome.model_file)
        self._handshake = self._masker = self._sent = None
        self._answering.abandon()
        if self.log.sealed:
            return pb.SiteMessage(receipt=pb.Receipt()).SerializeToString()
        self._guard.close(self.log.head)
        signature = attestation.cosign(self._key, self._proposal, self.log.head)
        return pb.SiteMessage(co_signature=pb.CoSignature(signature=signature)).SerializeToString()


def _rejected(rejection: pb.Rejection) -> RunError:
    if rejection.reason == pb.Rejection.REASON_VERSION:
        theirs = rejection.protocol_version
        ours = codec.PROTOCOL_VERSION
        return RunError(
            f"The coordinator speaks protocol {theirs} and this site protocol {ours}. "
            f"{'This site' if ours < theirs else 'The coordinator'} must upgrade Fairsum."
        )
    other = "The coordinator refused a message from this site. Its terminal gives the reason."
    return RunError(_REJECTIONS.get(rejection.reason, other))
