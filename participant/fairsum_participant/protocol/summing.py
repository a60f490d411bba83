"""A site's messages for one sum, in each of the two ways of summing.

fixed cohort  Broadcast -> Contribution
dropout mode  Broadcast -> Dealing, Dealings -> Contribution, Survivors -> Consent,
              Consents -> Shares
dealt early   Dealings and Broadcast -> Contribution, and then as above

With hybrid keys, `Shares` carries the dealing for the next sum.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairsum_federation.audit import attestation
from fairsum_federation.consent.proposal import Proposal
from fairsum_federation.program.schedule import Step
from fairsum_federation.program.summing import FixedCohort, Summing, WithDropouts
from fairsum_federation.wire import codec
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_participant.protocol.log_copy import LogCopy
from fairsum_participant.protocol.query_guard import AdmittedQuery, QueryGuard
from fairsum_secagg.errors import ProtocolError
from fairsum_secagg.framing import Buffer
from fairsum_secagg.masks import Masked, Masker
from fairsum_secagg.sharing import Dealer, Sharing, SumAttempt

LaterMessage = pb.Dealings | pb.Survivors | pb.Consents

_LAST_COUNTER = 2**64 - 1


def _label(sum_: SumAttempt | LaterMessage) -> dict[str, Any]:
    """The two fields by which every message names its sum."""
    return {"epoch": sum_.epoch, "counter": sum_.counter}


@dataclass
class _EarlyDealing:
    """A sum that the site has dealt for, and whose broadcast has not come."""

    sharing: Sharing
    dealing: pb.Dealing
    has_dealings: bool = False


class Answering(ABC):
    """Masks and sends the answers that the site's `QueryGuard` computes."""

    def __init__(
        self, proposal: Proposal, key: Ed25519PrivateKey, guard: QueryGuard, copy: LogCopy
    ) -> None:
        self._proposal = proposal
        self._key = key
        self._guard = guard
        self._copy = copy
        self._open: tuple[Sharing, AdmittedQuery] | None = None  # a sum with messages to come
        self._early: _EarlyDealing | None = None

    def check_counter(self, masker: Masker, counter: int) -> None:
        """Raise unless the site may still answer a broadcast with this counter."""
        if self._early is None or self._early.sharing.attempt.counter != counter:
            masker.check_unused(counter)

    @abstractmethod
    def begin(self, masker: Masker, attempt: SumAttempt, query: AdmittedQuery) -> Buffer:
        """The reply to a broadcast."""

    def go_on(self, masker: Masker | None, message: LaterMessage) -> Buffer | None:
        """The reply, if one is due, to another message of a sum that the site has dealt for."""
        raise ProtocolError("a message belongs to no sum that this site has dealt for")

    def abandon(self) -> None:
        """Take no further part in the sum that was begun last, or in one that was dealt early."""
        self._open = None
        self._early = None

    def _contribution(
        self, step: Step, attempt: SumAttempt, masked: Masked, dealers: bytes
    ) -> Buffer:
        contribution = pb.Contribution(**_label(attempt))
        if step.is_signed:
            head = self._copy.log.head
            attestation.attest(
                self._key, self._proposal, step, contribution, masked.data, head, dealers
            )
        if self._proposal.keeps_replay:
            # A private repeat gets the stored vector whatever it asks, so sign the stored query.
            last = self._guard.last_answer
            query = bytes.fromhex(last.query or "")
            answered = attestation.AnsweredQuery(
                self._proposal, step.index, attempt.epoch, attempt.counter, query, dealers
            )
            contribution.steps_before = last.steps_before
            contribution.replay_signature = answered.sign(self._key, last.steps_before, masked.data)
        return codec.contribution_message(contribution, masked)


class FixedCohortAnswering(Answering):
    """One masked vector. The masks cancel only if all sites have seen the same queries."""

    def begin(self, masker: Masker, attempt: SumAttempt, query: AdmittedQuery) -> Buffer:
        vector = self._guard.answer(query)
        view = codec.view(attempt.broadcast_digest, self._guard.history)
        masked = masker.mask(vector, attempt.counter, view)
        return self._contribution(query.step, attempt, masked, b"")


class DropoutAnswering(Answering):
    """The site first deals shares of its mask secrets, so that the sum can go on without it."""

    def begin(self, masker: Masker, attempt: SumAttempt, query: AdmittedQuery) -> Buffer:
        """Reply with the site's dealing, or abstain if its privacy charge cannot cover the sum.

        Nothing is computed or charged until enough sites have dealt. If they did so early, the
        reply is the contribution.
        """
        early = self._early
        self.abandon()
        if early is None or _label(early.sharing.attempt) != _label(attempt):
            sharing, dealing = self._deal(masker, attempt)
        else:
            # Dealing again would use the same sealing keys for other shares.
            sharing, dealing = early.sharing, early.dealing
            sharing.bind(attempt.broadcast_digest)
            if early.has_dealings:  # this sum is no repeat, so there is no cause to abstain
                self._open = sharing, query
                return self._contribute(sharing, query)
        if self._guard.is_affordable(query):
            self._open = sharing, query
        else:
            dealing = pb.Dealing(**_label(attempt), abstains=True)
        return pb.SiteMessage(dealing=dealing).SerializeToString()

    def go_on(self, masker: Masker | None, message: LaterMessage) -> Buffer | None:
        label = _label(message)
        early = self._early
        if early and _label(early.sharing.attempt) == label and isinstance(message, pb.Dealings):
            _take(early.sharing, message)
            early.has_dealings = True
            return None
        if masker is None or self._open is None or _label(self._open[0].attempt) != label:
            return super().go_on(masker, message)
        sharing, query = self._open
        if isinstance(message, pb.Dealings):
            _take(sharing, message)
            return self._contribute(sharing, query)
        if isinstance(message, pb.Survivors):
            consent = pb.Consent(**label, signature=sharing.consent(message.sites))
            self._copy.consented = query.step.index, self._proposal.names(message.sites)
            return pb.SiteMessage(consent=consent).SerializeToString()
        shares = pb.Shares(**label, shares=sharing.reveal(message.signatures))
        if self._proposal.cohort.is_hybrid and message.counter < _LAST_COUNTER:
            following = SumAttempt(message.epoch, message.counter + 1, broadcast_digest=b"")
            self._early = _EarlyDealing(*self._deal(masker, following))
            shares.next.CopyFrom(self._early.dealing)
        return pb.SiteMessage(shares=shares).SerializeToString()

    def _deal(self, masker: Masker, attempt: SumAttempt) -> tuple[Sharing, pb.Dealing]:
        sharing = Sharing(self._proposal.cohort, self._key, masker, attempt)
        dealing = pb.Dealing(
            **_label(attempt), **vars(sharing.dealer), sealed=sharing.deal(), escrow=sharing.escrow
        )
        return sharing, dealing

    def _contribute(self, sharing: Sharing, query: AdmittedQuery) -> Buffer:
        masked = sharing.mask(self._guard.answer(query))
        return self._contribution(query.step, sharing.attempt, masked, sharing.dealers_digest)


def _take(sharing: Sharing, dealings: pb.Dealings) -> None:
    dealt = dealings.dealt.items()
    dealers = {site: Dealer(each.public_key, each.commitment) for site, each in dealt}
    sharing.take(dealers, {site: each.sealed for site, each in dealt})


ANSWERING: dict[type[Summing], type[Answering]] = {
    FixedCohort: FixedCohortAnswering,
    WithDropouts: DropoutAnswering,
}
