"""An epoch: one key agreement, and then sums under those keys until a site leaves or joins.

Invitation -> Nonce, Nonces -> KeyOffer, KeyOffers, and then the messages of `summing`
"""

from fairsum_coordinator.exchanges import Attendance, Exchange, Request, message, to_each
from fairsum_coordinator.run import Run
from fairsum_coordinator.summing import SUMS
from fairsum_federation.audit.records import Epoch
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_secagg.handshake import KeyOffer, check_public_key


def epoch(run: Run, attendance: Attendance, attempt: int) -> Exchange[bool]:
    """Run one epoch: agree on keys, then sum until the run ends or a site waits to join.

    Returns True if the next epoch can start at once, and False if it must wait for more sites.
    """
    epoch_id, keys = yield from _handshake(run, attendance, attempt)
    new_sum = SUMS[type(run.proposal.program.summing)]
    counter = 0
    dealt: dict[int, pb.Dealing] = {}
    while run.log.end is None:
        one = new_sum(run, attendance, epoch_id, counter, keys if counter == 0 else None, dealt)
        if not (yield from one.take()):
            return False
        if attendance.connected - attendance.members:
            break
        counter += 1
        dealt = one.dealt_for_next
    return True


def _handshake(
    run: Run, attendance: Attendance, attempt: int
) -> Exchange[tuple[bytes, dict[int, bytes]]]:
    """Returns the epoch's id, and each site's message with the signed keys."""
    cohort = run.proposal.cohort
    roster = range(len(run.proposal.sites))

    def take_nonce(site: int, reply: pb.Nonce) -> bytes:
        cohort.check_nonce(reply.nonce)
        return reply.nonce

    def take_offer(site: int, reply: pb.KeyOffer) -> KeyOffer:
        receivers = cohort.receivers(site, nonces)
        capsules = {peer: reply.capsules.get(peer, b"") for peer in receivers}
        offer = KeyOffer(reply.public_key, reply.signature, capsules)
        check_public_key(offer.public_key)
        cohort.check_offer(epoch_id, site, offer)
        for peer in receivers:
            cohort.ciphertext(epoch_id, site, peer, offer)
        return offer

    invitations = to_each(attendance.members, invitation=pb.Invitation(attempt=attempt))
    given = yield Request("nonce", invitations, lambda reply: reply.attempt == attempt, take_nonce)
    nonces = [given.get(site, b"") for site in roster]
    epoch_id = cohort.epoch_id(nonces)
    messages = to_each(given, nonces=pb.Nonces(nonces=nonces))
    offers = yield Request("key_offer", messages, lambda reply: reply.epoch == epoch_id, take_offer)
    run.record(Epoch(epoch=epoch_id.hex(), sites=run.proposal.names(offers)))

    def keys_for(receiver: int) -> bytes:
        listed = [_relayed(epoch_id, offers.get(site), receiver) for site in roster]
        return message(key_offers=pb.KeyOffers(offers=listed))

    return epoch_id, {site: keys_for(site) for site in offers}


def _relayed(epoch_id: bytes, offer: KeyOffer | None, receiver: int) -> pb.KeyOffer:
    """An offer as `receiver` gets it, without the capsules for other sites."""
    if offer is None:
        return pb.KeyOffer()
    own = {receiver: offer.capsules[receiver]} if receiver in offer.capsules else {}
    return pb.KeyOffer(
        epoch=epoch_id, public_key=offer.public_key, signature=offer.signature, capsules=own
    )
