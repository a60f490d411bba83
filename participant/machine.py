"""A site's side of the protocol: bytes in, bytes out, no sockets.

    any state  -- Invitation -->  Nonce          (drops the old epoch's keys)
    greeted    -- Nonces     -->  KeyOffer
    offered    -- KeyOffers  -->  nothing
    in epoch   -- Broadcast  -->  Contribution, or in dropout mode Dealing
    dealt      -- Dealings   -->  Contribution
    masked     -- Survivors  -->  Consent
    consented  -- Consents   -->  Shares
    any state  -- LogExcerpt -->  nothing
    any state  -- Outcome    -->  CoSignature, or Receipt once the log is sealed

Anything else raises `ProtocolError`. The site trusts the coordinator with nothing: it derives
the schedule from the plan that it approved, and checks each query against it.
"""

from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairness.computation import Population, Query
from fairness.site_data import SiteData
from fairness.survivors import OverSurvivors
from federation import attestation, relay, wire
from federation.errors import InputError, RunError, VerificationError
from federation.generated import wire_pb2 as pb
from federation.log_records import Record, Round
from federation.model_file import model_digest
from federation.observer import Observer
from federation.proposal import Proposal
from federation.schedule import Stage, Step
from federation.verifier import verify_log, verify_model
from participant import releases
from participant.store import Answered, SiteStore, stored
from secagg.errors import ProtocolError
from secagg.handshake import Handshake, KeyOffer
from secagg.layout import Vector
from secagg.masks import Masker
from secagg.sharing import Dealer, Occasion, Sharing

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
    reply: bytes


@dataclass(frozen=True)
class _Question:
    step: Step
    query: Query
    digest: bytes


def _of(sum_: Occasion | pb.Dealings | pb.Survivors | pb.Consents) -> dict[str, Any]:
    return {"epoch": sum_.epoch, "counter": sum_.counter}


class Site:
    """Without `data`, it can only finish a run whose last sum it has answered."""

    def __init__(
        self,
        proposal: Proposal,
        key: Ed25519PrivateKey,
        data: SiteData | None,
        store: SiteStore,
        observer: Observer,
    ) -> None:
        self._proposal, self._key, self._data = proposal, key, data
        self._store, self._observer = store, observer
        self._schedule = proposal.schedule
        self._name = proposal.sites[proposal.cohort.identities.index(key.public_key())].name
        self._private = proposal.plan.privacy is not None
        self._answered = store.answered()
        self._handshake: Handshake | None = None
        self._masker: Masker | None = None
        self._sent: _Sent | None = None
        self._open: tuple[Sharing, _Question] | None = None
        self.log = verify_log(proposal, store.log_lines())

    def hello(self) -> bytes:
        self._open = None  # a site that has left is not asked for the rest of a sum
        hello = pb.Hello(
            protocol_version=wire.PROTOCOL_VERSION,
            proposal_digest=self._proposal.digest,
            epoch=self._masker.epoch if self._masker else b"",
            log_length=self.log.length,
        )
        return pb.SiteMessage(hello=hello).SerializeToString()

    @staticmethod
    def refusal(error: Exception) -> bytes:
        """All that the coordinator is told of an error: whether its own message caused it."""
        theirs = isinstance(error, ProtocolError)
        reason = pb.Refusal.REASON_PROTOCOL if theirs else pb.Refusal.REASON_LOCAL_FAULT
        return pb.SiteMessage(refusal=pb.Refusal(reason=reason)).SerializeToString()

    def receive(self, data: bytes) -> bytes | None:
        """The reply, if one is due. After an exception this object must not be used again."""
        message = wire.parse(pb.CoordinatorMessage, data)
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
                    return self._answer(message.broadcast)
                case "dealings" | "survivors" | "consents" as phase:
                    return self._go_on(getattr(message, phase))
                case "log":
                    self._catch_up(message.log)
                    return None
                case "outcome":
                    return self._conclude(message.outcome)
                case "rejection":
                    raise _rejected(message.rejection)
        except VerificationError as error:
            raise ProtocolError(f"its log or model does not verify: {error}") from error
        raise ProtocolError("a message is of a kind that this version does not know")

    def _greet(self, invitation: pb.Invitation) -> bytes:
        self._handshake = Handshake(self._proposal.cohort, self._key)
        self._masker = self._sent = self._open = None
        nonce = pb.Nonce(attempt=invitation.attempt, nonce=self._handshake.nonce)
        return pb.SiteMessage(nonce=nonce).SerializeToString()

    def _offer(self, nonces: pb.Nonces) -> bytes:
        if self._handshake is None:
            raise ProtocolError("nonces came without an invitation")
        offer = self._handshake.offer(nonces.nonces)
        signed = pb.KeyOffer(
            epoch=self._handshake.epoch, public_key=offer.public_key, signature=offer.signature
        )
        return pb.SiteMessage(key_offer=signed).SerializeToString()

    def _agree(self, offers: pb.KeyOffers) -> None:
        if self._handshake is None:
            raise ProtocolError("keys came without an invitation")
        signed = [KeyOffer(offer.public_key, offer.signature) for offer in offers.offers]
        self._masker, self._handshake = self._handshake.finish(signed), None

    def _answer(self, broadcast: pb.Broadcast) -> bytes:
        masker, query_bytes = self._masker, broadcast.query
        if masker is None or broadcast.epoch != masker.epoch:
            raise ProtocolError("a query came outside the epoch that this site agreed to")
        query_digest = wire.query_digest(query_bytes)
        broadcast_digest = wire.broadcast_digest(broadcast, query_digest)
        if self._sent and self._sent.broadcast_digest == broadcast_digest:
            return self._sent.reply  # after a reconnect: the same bytes, never a second vector
        masker.check_unused(broadcast.counter)
        question = self._question(broadcast, wire.parse(pb.Query, query_bytes), query_digest)
        occasion = Occasion(masker.epoch, broadcast.counter, broadcast_digest)
        if self._proposal.cohort.threshold:
            reply = self._deal(masker, occasion, question)
        else:
            masked = masker.mask(self._compute(question), occasion.counter, broadcast_digest)
            reply = self._contribution(question.step, occasion, masked, b"")
        self._sent = _Sent(broadcast_digest, reply)
        return reply

    def _question(self, broadcast: pb.Broadcast, asked: pb.Query, digest: bytes) -> _Question:
        """What a broadcast asks, if the plan and the log allow it."""
        step = self._allowed_step(asked.step, digest)
        arguments, sites = wire.decode_arguments(step, asked), len(self._proposal.sites)
        if isinstance(step.computation, OverSurvivors):
            population: Population | None = step.computation.census_among(arguments)
        else:
            population = self._check_relayed(step, broadcast)
        memory = self._answered.memory_for(step.index) if self._answered else {}
        query = Query(step.round, sites, arguments, population, memory)
        if objection := step.computation.objection(query):
            raise ProtocolError(f"in {step}, {objection}")
        self._follow_log(step, query, broadcast)
        return _Question(step, query, digest)

    def _contribution(self, step: Step, occasion: Occasion, masked: bytes, dealers: bytes) -> bytes:
        contribution = pb.Contribution(**_of(occasion), masked=masked)
        if step.is_signed:
            head = self.log.head
            attestation.attest(self._key, self._proposal, step, contribution, head, dealers)
        return pb.SiteMessage(contribution=contribution).SerializeToString()

    def _deal(self, masker: Masker, occasion: Occasion, question: _Question) -> bytes:
        """Nothing is computed or charged until enough sites have dealt."""
        sharing, plan = (
            Sharing(self._proposal.cohort, self._key, masker, occasion),
            self._proposal.plan,
        )
        if self._private and not releases.may_repeat(self._store.account, plan, question.step):
            self._open, dealing = None, pb.Dealing(**_of(occasion), abstains=True)
        else:
            self._open = sharing, question
            dealing = pb.Dealing(**_of(occasion), **vars(sharing.dealer), sealed=sharing.deal())
        return pb.SiteMessage(dealing=dealing).SerializeToString()

    def _go_on(self, message: pb.Dealings | pb.Survivors | pb.Consents) -> bytes:
        """The later phases of a sum in dropout mode."""
        if self._open is None or _of(self._open[0].occasion) != _of(message):
            raise ProtocolError("a message belongs to no sum that this site has dealt for")
        (sharing, question), of = self._open, _of(message)
        if isinstance(message, pb.Survivors):
            consent = pb.Consent(**of, signature=sharing.consent(message.sites))
            return pb.SiteMessage(consent=consent).SerializeToString()
        if isinstance(message, pb.Consents):
            shares = pb.Shares(**of, shares=sharing.reveal(message.signatures))
            return pb.SiteMessage(shares=shares).SerializeToString()
        dealt = message.dealt.items()
        dealers = {site: Dealer(each.public_key, each.commitment) for site, each in dealt}
        sharing.take(dealers, {site: each.sealed for site, each in dealt})
        masked = sharing.mask(self._compute(question))
        return self._contribution(question.step, sharing.occasion, masked, sharing.dealers_digest)

    def _compute(self, question: _Question) -> Vector:
        step, query = question.step, question.query
        if self._data is None:
            raise InputError(f"The coordinator asks for {step} again. Restore the approved data.")
        # Stored before anything is computed, so that a restart cannot earn a second question.
        self._answered = Answered.of(step.index, question.digest, query)
        self._store.save_answered(self._answered)
        if self._private:
            return releases.release(
                self._store.account, self._proposal.plan, step, self._data, query
            )
        values = dict(step.computation.site_step(self._data, query))
        if kept := {name: values.pop(name) for name in step.computation.kept}:
            self._answered = self._answered.model_copy(update={"kept": stored(kept)})
            self._store.save_answered(self._answered)
        return step.layout.encode(values)

    def _allowed_step(self, index: int, query_digest: bytes) -> Step:
        last = self._answered
        due = 0 if last is None else last.step + 1
        if last is not None and last.cosigned:
            raise ProtocolError("it asked for a sum after the end of the run")
        if last is not None and index == last.step:
            # A new epoch may repeat an unfinished sum. With another model it would be a new sum,
            # except in a private run, where the stored answer is sent again.
            if self._sent is not None or not (self._private or query_digest.hex() == last.query):
                raise ProtocolError(f"it asked a second question for {self._schedule[index]}")
        elif max(due, index) >= len(self._schedule):
            raise ProtocolError("it asked for more sums than the plan allows")
        elif index < due or (index > due and not self._proposal.cohort.threshold):
            raise ProtocolError(f"it asked for step {index}; the plan has {self._schedule[due]}")
        return self._schedule[index]

    def _check_relayed(self, step: Step, broadcast: pb.Broadcast) -> Population | None:
        """Add up the sum before this one if it is relayed. Returns the census, once known."""
        if step.index and (previous := self._schedule[step.index - 1]).is_relayed:
            aggregate = relay.add_relayed(self._proposal, previous, broadcast.relayed)
            if objection := relay.objection(self._proposal, previous, aggregate):
                raise ProtocolError(f"it went on although {objection}")
            if previous.stage is Stage.CENSUS:
                return self._schedule.read_census(aggregate)[0]
        return self._answered.population if self._answered else None

    def _follow_log(self, step: Step, query: Query, broadcast: pb.Broadcast) -> None:
        lines, records = self._read_log(broadcast.log)
        if self.log.head != broadcast.log_head:
            raise ProtocolError("its log differs from the copy that this site holds")
        if self.log.end is not None or not self.log.is_due(step.index):
            raise ProtocolError(f"its log does not lead up to {step}")
        logged = self.log.model is not None and (
            step.stage is Stage.EVALUATION or self._schedule.method.delivers_its_iterate
        )
        if logged and model_digest(query.model) != self.log.model:
            raise ProtocolError(f"for {step} it sent another model than its log names")
        self._keep_log(lines, records)

    def _catch_up(self, page: pb.LogExcerpt) -> None:
        lines, records = self._read_log(page)
        if lines and (self._open or self.log.end is not None):
            raise ProtocolError("a page of its log came within a sum, or holds the end")
        self._keep_log(lines, records)

    def _conclude(self, outcome: pb.Outcome) -> bytes:
        had_ended = self.log.end is not None
        lines, records = self._read_log(outcome.log)
        if not had_ended:
            self._accept_end(outcome.model_file or None)
        self._keep_log(lines, records)
        self._handshake = self._masker = self._sent = self._open = None
        if self.log.sealed:
            return pb.SiteMessage(receipt=pb.Receipt()).SerializeToString()
        return self._cosign()

    def _accept_end(self, model_file: bytes | None) -> None:
        verify_model(self._proposal, self.log, model_file)
        answered = self._answered.step + 1 if self._answered else 0
        if self.log.steps_done > answered and not self._proposal.cohort.threshold:
            raise ProtocolError("its log has sums that this site was never asked for")
        if model_file is not None:
            self._store.save_model(model_file)
        if self._private:
            releases.close(self._store.account)

    def _cosign(self) -> bytes:
        """One end for each proposal, even if this site's copy of the log is lost."""
        head, answered = self.log.head, self._answered or Answered()
        if answered.cosigned not in (None, head.hex()):
            raise ProtocolError("it asked this site to co-sign another log than it did before")
        self._answered = answered.model_copy(update={"cosigned": head.hex()})
        self._store.save_answered(self._answered)
        signature = pb.CoSignature(signature=attestation.cosign(self._key, self._proposal, head))
        return pb.SiteMessage(co_signature=signature).SerializeToString()

    def _read_log(self, excerpt: pb.LogExcerpt) -> tuple[list[bytes], list[Record]]:
        if excerpt.first_index > self.log.length:
            raise ProtocolError("it left out part of its log")
        lines = excerpt.lines[self.log.length - excerpt.first_index :]
        return lines, [self._read_record(line) for line in lines]

    def _read_record(self, line: bytes) -> Record:
        """Any two cohorts overlap, so no invented round gets past enough sites to be sealed."""
        record = self.log.read(line)
        if isinstance(record, Round) and record.cohort is not None:
            step, answered = self.log.steps_done - 1, self._answered or Answered()
            if self._name in record.cohort and step > answered.step:
                raise ProtocolError(
                    f"its log puts this site in round {record.round}, which it missed"
                )
            if self._open and self._open[1].step.index == step:
                signed = self._proposal.names(self._open[0].survivors)
                if signed and signed != record.cohort:
                    raise ProtocolError("its log has other survivors than this site signed")
        return record

    def _keep_log(self, lines: list[bytes], records: list[Record]) -> None:
        self._store.append_log(lines)
        for record in records:
            self._observer.recorded(record)


def _rejected(rejection: pb.Rejection) -> RunError:
    if rejection.reason == pb.Rejection.REASON_VERSION:
        theirs, ours = rejection.protocol_version, wire.PROTOCOL_VERSION
        return RunError(
            f"The coordinator speaks protocol {theirs} and this site protocol {ours}. "
            f"{'This site' if ours < theirs else 'The coordinator'} must upgrade Fairsum."
        )
    other = "The coordinator refused a message from this site. Its terminal gives the reason."
    return RunError(_REJECTIONS.get(rejection.reason, other))
