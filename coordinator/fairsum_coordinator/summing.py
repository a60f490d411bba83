"""The coordinator's messages for one sum, in each of the two ways of summing.

fixed cohort  Broadcast -> Contribution
dropout mode  Broadcast -> Dealing, Dealings -> Contribution, Survivors -> Consent,
              Consents -> Shares
dealt early   Dealings and Broadcast -> Contribution, and then as above

With hybrid keys, `Shares` carries the dealing for the next sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from fairsum_coordinator.exchanges import Attendance, Exchange, Request, message, to_each
from fairsum_coordinator.run import Run
from fairsum_fairness.phases.base import NeedsMoreSitesError
from fairsum_federation.audit import attestation
from fairsum_federation.audit.records import Attestation, Interruption, SignedSum
from fairsum_federation.audit.replay_evidence import SignedVector
from fairsum_federation.program.advance import FinishedSum
from fairsum_federation.program.summing import FixedCohort, Summing, WithDropouts
from fairsum_federation.wire import codec
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_federation.wire.queries import ReceivedQuery, read_query
from fairsum_secagg import escrow, shamir
from fairsum_secagg.errors import MasksDidNotCancelError, ProtocolError
from fairsum_secagg.framing import Buffer, sha256
from fairsum_secagg.handshake import KEY_BYTES, check_public_key
from fairsum_secagg.layout import Aggregate
from fairsum_secagg.sharing import SEALED_BYTES, Dealer, SumAttempt, is_consent
from fairsum_secagg.summation import Summation
from fairsum_secagg.unmasking import FalseEscrowError, Unmasking, recover


class SpoiledSumError(Exception):
    """A sum must be discarded because of what a site sent. `site` is its name, if that is known.

    The message is a sentence for the operator.
    """

    def __init__(self, message: str, site: str | None) -> None:
        super().__init__(message)
        self.site = site


class SecureSum(ABC):
    """One attempt at the sum that is due. Contributions are added as they come, and not kept.

    `keys` has each site's message with the keys, which goes before the first sum of an epoch.
    `dealt_early` has the dealings that came for this sum with the one before. Those that come for
    the next sum are left in `dealt_for_next`.
    """

    def __init__(
        self,
        run: Run,
        attendance: Attendance,
        epoch_id: bytes,
        counter: int,
        keys: Mapping[int, bytes] | None,
        dealt_early: Mapping[int, pb.Dealing],
    ) -> None:
        self._run = run
        self._attendance = attendance
        self._prefaces = keys
        self._dealt_early = dealt_early
        self.dealt_for_next: dict[int, pb.Dealing] = {}
        self._step = run.step
        self._cohort = run.proposal.cohort
        self._label: dict[str, Any] = {"epoch": epoch_id, "counter": counter}
        self._head = run.log.head
        self._log_length = run.log.length
        self._summation = Summation(run.step.layout)
        self._dealers_digest = b""
        self._relayed: dict[int, pb.Contribution] = {}
        self._query_digest = b""
        self._unsigned: list[int] = []  # the sites whose signature for replay does not verify

    @abstractmethod
    def take(self) -> Exchange[bool]:
        """Take the sum, and hand it to the run. Returns False if it must wait for more sites."""

    def _broadcast(self) -> Buffer:
        run = self._run
        attendance = self._attendance
        known = (attendance.log_lengths[site] for site in attendance.members)
        log = run.excerpt(min(known, default=self._log_length))
        broadcast = pb.Broadcast(**self._label, log_head=self._head, log=log, relayed=run.relayed)
        return codec.broadcast_message(broadcast, run.query())

    def _open_replay(self, query: ReceivedQuery) -> None:
        self._query_digest = query.digest
        if self._run.replay:
            self._run.replay.open(self._label["epoch"], self._label["counter"], query)

    def _keep_for_replay(self, site: int, contribution: pb.Contribution, masked: Buffer) -> None:
        if self._run.replay is None:
            return
        answered = attestation.AnsweredQuery(
            self._run.proposal,
            self._step.index,
            contribution.epoch,
            contribution.counter,
            self._query_digest,
            self._dealers_digest,
        )
        before = contribution.steps_before
        signature = contribution.replay_signature
        if self._run.may_have_answered(before) and answered.is_signed(
            site, before, sha256(masked), signature
        ):
            signed = SignedVector(site=site, steps_before=before, signature=signature.hex())
            self._run.replay.add(signed, masked)
        else:
            # If the site was shown another query, the masks will not cancel, and that says more.
            self._unsigned.append(site)

    def _request(
        self, kind: str, messages: Mapping[int, Buffer], take: Callable[..., Any]
    ) -> Request:
        prefaces = self._prefaces
        self._prefaces = None
        return Request(kind, messages, self._is_current, take, self._label["epoch"], prefaces)

    def _is_current(self, reply: Any) -> bool:
        if reply.epoch == self._label["epoch"] and reply.counter > self._label["counter"]:
            raise ProtocolError("it answered a query that was not asked")
        return (reply.epoch, reply.counter) == tuple(self._label.values())

    def _add(self, site: int, reply: tuple[pb.Contribution, Buffer]) -> Attestation | None:
        contribution, masked = reply
        run = self._run
        step = self._step
        attested = None
        if step.is_signed:
            contribution.masked = bytes(masked)  # it is kept, as evidence or to be relayed
            if contribution.log_head != self._head:
                raise ProtocolError("it signed a different log from the one it was sent")
            attested = attestation.check_contribution(
                run.proposal, step, site, contribution, self._dealers_digest
            )
        self._summation.add(site, masked)
        self._keep_for_replay(site, contribution, masked)
        self._attendance.log_lengths[site] = self._log_length
        if step.is_relayed:
            contribution.ClearField("replay_signature")
            contribution.ClearField("steps_before")
            self._relayed[site] = contribution
        if name := step.evidence_name:
            run.folder.evidence.keep(name, site, contribution.salt, contribution.masked)
        return attested

    def _aggregate(self, unmasking: Unmasking | None) -> Aggregate:
        """The sum. If it is spoiled, the error says what is known of who did that."""
        sites = self._run.proposal.sites
        try:
            aggregate = self._summation.aggregate(unmasking)
        except FalseEscrowError as error:
            name = sites[error.site].name
            why = f"{name} dropped out of {self._step}, and left a false escrow of its masks."
            raise SpoiledSumError(why, name) from error
        except MasksDidNotCancelError as error:
            if not (unmasking and unmasking.escrows):
                raise
            names = ", ".join(self._run.proposal.names(unmasking.escrows))
            raise SpoiledSumError(
                f"The masks did not cancel in {self._step}. Either a site sent a false vector, or "
                f"one of these sites, which dropped out, left a false escrow: {names}.",
                None,
            ) from error
        if self._unsigned:
            name = sites[self._unsigned[0]].name
            raise SpoiledSumError(
                f"{name} did not sign its answer to {self._step} for the query that was asked, so "
                "the run could not be replayed.",
                name,
            )
        return aggregate

    def _finish(self, attested: dict[int, Attestation | None], unmasking: Unmasking | None) -> None:
        run = self._run
        roster = range(len(self._run.proposal.sites))
        aggregate = self._aggregate(unmasking)
        if run.replay:
            run.replay.close(unmasking)
        if unmasking and (name := self._step.evidence_name):
            run.folder.evidence.keep_unmasking(name, unmasking)
        signed = SignedSum(
            epoch=self._label["epoch"].hex(),
            counter=self._label["counter"],
            head=self._head.hex(),
            sites=[attested.get(site) for site in roster],
        )
        relayed = [self._relayed[site] for site in sorted(self._relayed)]
        cohort = run.proposal.names(attested) if unmasking else None
        run.finish_step(FinishedSum(aggregate, signed, cohort), relayed)


class FixedCohortSum(SecureSum):
    """One round trip. The masks cancel once every site's vector is in."""

    def take(self) -> Exchange[bool]:
        broadcast = self._broadcast()
        if self._run.replay:
            self._open_replay(read_query(codec.from_coordinator(broadcast)[1]))
        messages = dict.fromkeys(self._attendance.members, broadcast)
        self._finish((yield self._request("contribution", messages, self._add)), None)
        return True


class DropoutSum(SecureSum):
    """The sites that remain hand over the shares that remove the masks.

    It takes three round trips if every site has dealt early, and otherwise four.
    """

    def take(self) -> Exchange[bool]:
        broadcast = self._broadcast()
        cohort = self._cohort
        members = set(self._attendance.members)
        attempt = SumAttempt(self._label["epoch"], self._label["counter"], self._open(broadcast))

        def take_dealing(site: int, dealing: pb.Dealing) -> pb.Dealing | None:
            if dealing.abstains and self._run.proposal.noise:
                return None
            self._check_dealing(dealing, members - {site})
            return dealing

        broadcasts = dict.fromkeys(members, broadcast)
        if is_dealt := members <= self._dealt_early.keys() and self._may_be_repeated:
            replies = {site: self._dealt_early[site] for site in members}
        else:
            replies = yield self._request("dealing", broadcasts, take_dealing)
        dealings = {site: dealing for site, dealing in replies.items() if dealing is not None}
        if len(dealings) < cohort.needed:
            return self._give_up(abstaining=len(replies) - len(dealings))
        dealers = {
            site: Dealer(each.public_key, each.commitment) for site, each in dealings.items()
        }
        self._dealers_digest = attempt.dealers_digest(dealers)
        relayed = {site: self._dealings_for(site, dealings) for site in dealings}
        self._prefaces = relayed if is_dealt else None
        messages: Mapping[int, Buffer] = broadcasts if is_dealt else relayed
        del broadcast, broadcasts
        attested = yield self._request("contribution", messages, self._add)
        survivors = sorted(attested)

        def take_consent(site: int, consent: pb.Consent) -> bytes:
            if not is_consent(cohort, site, consent.signature, self._dealers_digest, survivors):
                raise ProtocolError("it signed a different list of survivors than it was sent")
            return consent.signature

        def take_shares(site: int, reply: pb.Shares) -> dict[int, bytes]:
            sizes = {dealer: len(share) for dealer, share in reply.shares.items()}
            if sizes != dict.fromkeys(dealers, shamir.SHARE_BYTES):
                raise ProtocolError("it did not send one share for each dealer")
            if cohort.is_hybrid and reply.HasField("next"):
                self._check_dealing(reply.next, members - {site})
                self.dealt_for_next[site] = reply.next
            return dict(reply.shares)

        messages = to_each(survivors, survivors=pb.Survivors(**self._label, sites=survivors))
        consents = yield self._request("consent", messages, take_consent)
        enough = dict(sorted(consents.items())[: cohort.needed])
        messages = to_each(consents, consents=pb.Consents(**self._label, signatures=enough))
        shares = yield self._request("shares", messages, take_shares)
        escrows = {site: each.escrow for site, each in dealings.items() if cohort.is_hybrid}
        unmasking = recover(attempt, dealers, survivors, shares, cohort.needed, escrows)
        try:
            self._finish(attested, unmasking)
        except NeedsMoreSitesError:
            self._run.record(Interruption(cause="too few holders among the sites present"))
            return False
        return True

    @property
    def _may_be_repeated(self) -> bool:
        """If not, no site should spend its answer before enough show that they are still there."""
        proposal = self._run.proposal
        return proposal.noise is None or proposal.program.repeats(self._step.phase) > 0

    def _check_dealing(self, dealing: pb.Dealing, peers: set[int]) -> None:
        escrow_bytes = escrow.size(len(self._cohort.identities))
        if not self._cohort.is_hybrid:
            check_public_key(dealing.public_key)
        elif len(dealing.public_key) != KEY_BYTES or len(dealing.escrow) != escrow_bytes:
            raise ProtocolError("its dealing lacks the escrow of its masks")
        sizes = {len(dealing.sealed.get(peer, b"")) for peer in peers}
        if len(dealing.commitment) != KEY_BYTES or sizes != {SEALED_BYTES}:
            raise ProtocolError("its dealing lacks a commitment, or shares for some site")

    def _open(self, broadcast: Buffer) -> bytes:
        """Keep the broadcast's query for replay, and return the broadcast's digest."""
        parsed, encoded = codec.from_coordinator(broadcast)
        query = read_query(encoded)
        self._open_replay(query)
        return codec.broadcast_digest(parsed.broadcast, query.digest)

    def _dealings_for(self, site: int, dealings: Mapping[int, pb.Dealing]) -> bytes:
        dealt = {
            dealer: pb.Dealt(
                public_key=each.public_key,
                commitment=each.commitment,
                sealed=each.sealed.get(site, b""),
            )
            for dealer, each in dealings.items()
        }
        return message(dealings=pb.Dealings(**self._label, dealt=dealt))

    def _give_up(self, abstaining: int) -> bool:
        if len(self._cohort.identities) - abstaining < self._cohort.needed:
            self._run.stop(
                f"too many sites have used up their repeats, so {self._step} cannot be summed. "
                "Propose the study again with a higher privacy.retries"
            )
        else:
            self._run.record(Interruption(cause="too few sites"))
        return False


SUMS: dict[type[Summing], type[SecureSum]] = {FixedCohort: FixedCohortSum, WithDropouts: DropoutSum}
