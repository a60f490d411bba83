"""One site's side of a sum that tolerates dropouts (Bonawitz et al. 2017, Figure 4).

1. `deal`: a one-time mask key and a self-mask seed, each split into shares that are sealed for the
   epoch's other sites. With hybrid keys, the one-time key opens an `escrow` of this sum's pair
   masks. Without, it is an X25519 key from which they are derived.
2. `take` the others' dealings, and `mask` with the self-mask and a pair mask for each dealer.
3. `consent`: sign the one set of survivors that the coordinator names.
4. `reveal`: once enough sites signed that same set, give up one share for each dealer: a share
   of its seed if it survived, or of its key if it dropped out, but never both.

With hybrid keys, a dealing does not depend on what the sum will ask, so a site may deal early. Its
masks and its consent still do. So a site that is shown another broadcast than the others stays
hidden by its pair masks with them.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fairsum_secagg import escrow, shamir
from fairsum_secagg.errors import ProtocolError
from fairsum_secagg.framing import Part, digest, frame
from fairsum_secagg.handshake import Cohort, agree
from fairsum_secagg.layout import Vector
from fairsum_secagg.masks import Masked, Masker, derive, derive_each
from fairsum_secagg.signatures import is_signed, sign, signs_frame

SEALED_BYTES = 2 * shamir.SHARE_BYTES + 16
_CONSENT = "survivors"
_SHARE_KEY = "share-key"
_NONCE = bytes(12)  # each sealing key seals one message


@dataclass(frozen=True)
class Dealer:
    """The public side of a site's secrets for one sum: its one-time key and a hash of its seed.

    With hybrid keys, `public_key` is the commitment to the one-time key and to the escrow.
    """

    public_key: bytes
    commitment: bytes


@dataclass(frozen=True)
class SumAttempt:
    """Identifies one attempt at one sum. All of its masks are derived with these values.

    `broadcast_digest` is empty while a site deals for a sum that has not been asked yet.
    """

    epoch: bytes
    counter: int
    broadcast_digest: bytes

    def pair_mask(
        self, site: int, key: X25519PrivateKey, peer: int, dealer: Dealer
    ) -> tuple[bytes, bool]:
        """Return the key of the mask between `site` and `peer`, and whether `site` adds it."""
        context = self.epoch, self.counter, self.broadcast_digest
        return agree(key, dealer.public_key, (site, peer), "pair-mask", *context), site < peer

    def hybrid_pair_masks(self, site: int, seeds: Mapping[int, bytes]) -> list[tuple[bytes, bool]]:
        """The same with hybrid keys, for each peer that has a pair seed in `seeds`."""
        context = self.epoch, self.counter, self.broadcast_digest
        keys = derive_each(seeds.values(), "hybrid-pair-mask", *context)
        return [(key, site < peer) for peer, key in zip(seeds, keys, strict=True)]

    def self_mask(self, seed: bytes) -> bytes:
        """Derive the key of a site's self-mask from its seed."""
        return derive(seed, "self-mask", self.epoch, self.counter, self.broadcast_digest)

    def dealers_digest(self, dealers: Mapping[int, Dealer]) -> bytes:
        """Hash this attempt with every dealer's public key and seed commitment.

        A signature over this hash fixes every seed and key, and therefore the sum.
        """
        listed: list[Part] = []
        for site, dealer in sorted(dealers.items()):
            listed += [site, dealer.public_key, dealer.commitment]
        return digest("dealers", self.epoch, self.counter, self.broadcast_digest, *listed)


def seed_commitment(seed: bytes) -> bytes:
    """Hash a self-mask seed, so that a seed recovered from shares can be checked later."""
    return digest("self-mask-seed", seed)


def x25519_public_key(one_time_key: bytes) -> bytes:
    """The public half of a one-time key, in a cohort without hybrid keys."""
    return X25519PrivateKey.from_private_bytes(one_time_key).public_key().public_bytes_raw()


def is_consent(
    cohort: Cohort, site: int, signature: bytes, dealers_digest: bytes, survivors: Sequence[int]
) -> bool:
    """Whether `signature` is the consent of `site` to these dealers and these survivors."""
    return is_signed(cohort.identities[site], signature, _CONSENT, dealers_digest, *survivors)


class Sharing:
    """One site's secrets and shares for one attempt at a sum.

    Call `deal`, `take`, `mask`, `consent` and `reveal` once each, in that order. After a call out
    of order, every further call fails. If it was dealt early, also call `bind` before `mask`.
    """

    def __init__(
        self, cohort: Cohort, identity: Ed25519PrivateKey, masker: Masker, attempt: SumAttempt
    ) -> None:
        if not (attempt.broadcast_digest or cohort.is_hybrid):
            raise ValueError("only a site with hybrid keys may deal early")
        masker.claim(attempt.counter)
        self.attempt = attempt
        self.dealers_digest = b""
        self._dealt_for = b"" if cohort.is_hybrid else attempt.broadcast_digest
        self._cohort = cohort
        self._identity = identity
        self._pairs = masker.pairs
        self._site = cohort.identities.index(identity.public_key())
        self._key = os.urandom(shamir.SECRET_BYTES)
        self._seed = os.urandom(shamir.SECRET_BYTES)
        self._pair_seeds: dict[int, bytes] = {}
        self.escrow = b""
        if cohort.is_hybrid:
            self._pair_seeds = self._for_each_peer("pair-seed")
            self.escrow = escrow.lock(self._key, self._pair_seeds, len(cohort.identities))
            public_key = escrow.commitment(self._key, self.escrow)
        else:
            public_key = x25519_public_key(self._key)
        self.dealer = Dealer(public_key, seed_commitment(self._seed))
        self._dealers: Mapping[int, Dealer] = {}
        self._held: dict[int, bytes] = {}  # for each dealer, a share of its seed and one of its key
        self._survivors: Sequence[int] = ()
        self._remaining_steps = iter(["deal", "take", "mask", "consent", "reveal"])

    def _begin_step(self, step: str) -> None:
        if next(self._remaining_steps, None) != step:
            self._remaining_steps = iter(())
            raise ProtocolError("the phases of a sum came twice, or out of order")

    def _for_each_peer(self, purpose: str, *parts: Part) -> dict[int, bytes]:
        """A key for this sum from each pair secret."""
        secrets = (pair.secret for pair in self._pairs.values())
        keys = derive_each(secrets, purpose, self.attempt.epoch, self.attempt.counter, *parts)
        return dict(zip(self._pairs, keys, strict=True))

    def _vouched(self, dealer: Dealer) -> bytes:
        """The associated data of a dealer's sealed shares, which authenticates its public side."""
        return frame("shares", self._dealt_for, dealer.public_key, dealer.commitment)

    def deal(self) -> dict[int, bytes]:
        """Split this site's seed and key into shares, and return each peer's, encrypted for it."""
        self._begin_step("deal")
        holders = [self._site, *self._pairs]
        threshold = self._cohort.needed
        seeds = shamir.split(self._seed, threshold, holders)
        keys = shamir.split(self._key, threshold, holders)
        self._held[self._site] = seeds[self._site] + keys[self._site]
        vouched = self._vouched(self.dealer)
        return {
            peer: AESGCM(key).encrypt(_NONCE, seeds[peer] + keys[peer], vouched)
            for peer, key in self._for_each_peer(_SHARE_KEY, self._site).items()
        }

    def take(self, dealers: Mapping[int, Dealer], sealed: Mapping[int, bytes]) -> None:
        """Check the list of dealers, and decrypt and keep the shares that they sent this site."""
        self._begin_step("take")
        peers = dealers.keys() - {self._site}
        if dealers.get(self._site) != self.dealer or not peers <= self._pairs.keys():
            raise ProtocolError(
                "the list of dealers leaves out this site, or names one that is not in this epoch"
            )
        if len(dealers) < self._cohort.needed:
            raise ProtocolError("it went on with fewer dealers than the threshold")
        context = self.attempt.epoch, self.attempt.counter
        for peer in peers:
            cipher = AESGCM(derive(self._pairs[peer].secret, _SHARE_KEY, *context, peer))
            vouched = self._vouched(dealers[peer])
            try:
                self._held[peer] = cipher.decrypt(_NONCE, sealed[peer], vouched)
            except InvalidTag as error:
                raise ProtocolError(
                    f"site {peer + 1} in the roster did not deal these shares for this sum"
                ) from error
        self._dealers = dealers

    def bind(self, broadcast_digest: bytes) -> None:
        """Name the one broadcast that a sum which was dealt early will answer."""
        if self.attempt.broadcast_digest:
            raise ProtocolError("it sent two broadcasts for one sum")
        self.attempt = replace(self.attempt, broadcast_digest=broadcast_digest)

    def mask(self, vector: Vector) -> Masked:
        """Mask `vector` in place with the self-mask and a pair mask for each other dealer."""
        self._begin_step("mask")
        if not self.attempt.broadcast_digest:
            raise ProtocolError("it asked for a vector before it sent the broadcast")
        self.dealers_digest = self.attempt.dealers_digest(self._dealers)
        peers = [peer for peer in self._dealers if peer != self._site]
        if self._cohort.is_hybrid:
            seeds = {peer: self._pair_seeds[peer] for peer in peers}
            masks = self.attempt.hybrid_pair_masks(self._site, seeds)
        else:
            key = X25519PrivateKey.from_private_bytes(self._key)
            masks = [self.attempt.pair_mask(self._site, key, p, self._dealers[p]) for p in peers]
        return Masked(vector, [(self.attempt.self_mask(self._seed), True), *masks])

    def consent(self, survivors: Sequence[int]) -> bytes:
        """Check the coordinator's list of survivors, and return this site's signature on it."""
        self._begin_step("consent")
        if list(survivors) != sorted(self._dealers.keys() & survivors):
            raise ProtocolError(
                "the survivors are not a subset of the dealers, listed in roster order"
            )
        if self._site not in survivors or len(survivors) < self._cohort.needed:
            raise ProtocolError(
                "the list of survivors leaves out this site, or is shorter than the threshold"
            )
        self._survivors = tuple(survivors)
        return sign(self._identity, _CONSENT, self.dealers_digest, *survivors)

    def reveal(self, consents: Mapping[int, bytes]) -> dict[int, bytes]:
        """Return a share of each survivor's seed, and a share of each other dealer's key.

        Enough sites must have signed the same survivors as this site. Two different sets cannot
        both have enough signatures, so no site's seed and key are both revealed.
        """
        self._begin_step("reveal")
        survivors = self._survivors
        signed = frame(_CONSENT, self.dealers_digest, *survivors)
        if len(consents) < self._cohort.needed or not all(
            site in survivors and signs_frame(self._cohort.identities[site], signature, signed)
            for site, signature in consents.items()
        ):
            raise ProtocolError("too few sites signed the survivors that this site was told")
        half = shamir.SHARE_BYTES
        return {
            site: both[:half] if site in survivors else both[half:]
            for site, both in self._held.items()
        }
