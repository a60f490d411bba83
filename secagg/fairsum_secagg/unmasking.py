"""Removing the masks that do not cancel in dropout mode. An auditor repeats the same steps."""

import itertools
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fairsum_secagg import escrow, shamir
from fairsum_secagg.errors import MasksDidNotCancelError, ProtocolError
from fairsum_secagg.sharing import Dealer, SumAttempt, seed_commitment, x25519_public_key


class FalseEscrowError(MasksDidNotCancelError):
    """The dealer at `site` committed to an escrow that its one-time key does not open."""

    def __init__(self, site: int) -> None:
        super().__init__(f"site {site + 1} in the roster left an escrow that its key does not open")
        self.site = site


@dataclass(frozen=True)
class Unmasking:
    """The recovered secrets that unmask one sum.

    `secrets` has the self-mask seed of each survivor, and the one-time key of each other dealer.
    With hybrid keys, `escrows` has the escrow of each of those others.
    """

    attempt: SumAttempt
    dealers: Mapping[int, Dealer]
    secrets: Mapping[int, bytes] = field(repr=False)
    escrows: Mapping[int, bytes] = field(default_factory=dict, repr=False)

    def check(self, survivors: Collection[int]) -> None:
        """Raise unless each secret matches the commitment or public key of its dealer."""
        for site, dealer in self.dealers.items():
            secret = self.secrets[site]
            if site in survivors:
                genuine = seed_commitment(secret) == dealer.commitment
            elif site in self.escrows:
                genuine = escrow.commitment(secret, self.escrows[site]) == dealer.public_key
            else:
                genuine = x25519_public_key(secret) == dealer.public_key
            if not genuine:
                raise MasksDidNotCancelError(
                    f"the secret of site {site + 1} in the roster is not the one that it dealt"
                )

    def has_right_escrows(self, survivors: Collection[int], *, is_hybrid: bool) -> bool:
        """Whether just the dealers that dropped out have one, or none has without hybrid keys."""
        return self.escrows.keys() == (self.dealers.keys() - survivors if is_hybrid else set())

    def masks(self, survivors: Collection[int]) -> list[tuple[bytes, bool]]:
        """Check the secrets, and return masks that cancel those left in the survivors' total."""
        self.check(survivors)
        masks = [(self.attempt.self_mask(self.secrets[site]), False) for site in survivors]
        for site in self.dealers.keys() - survivors:
            masks += self._pair_masks(site, survivors)
        return masks

    def _pair_masks(self, site: int, survivors: Collection[int]) -> list[tuple[bytes, bool]]:
        """The masks that `site` would have had with the survivors."""
        if site not in self.escrows:
            key = X25519PrivateKey.from_private_bytes(self.secrets[site])
            return [self.attempt.pair_mask(site, key, p, self.dealers[p]) for p in survivors]
        seeds = escrow.unlock(self.secrets[site], self.escrows[site])
        if len(seeds) <= max(survivors):
            raise FalseEscrowError(site)
        return self.attempt.hybrid_pair_masks(site, {peer: seeds[peer] for peer in survivors})


def recover(
    attempt: SumAttempt,
    dealers: Mapping[int, Dealer],
    survivors: Collection[int],
    shares: Mapping[int, Mapping[int, bytes]],
    threshold: int,
    escrows: Mapping[int, bytes] | None = None,
) -> Unmasking:
    """Rebuild every dealer's secret from `shares`, which are given by holder and then by dealer.

    If there are more holders than the threshold, one holder's shares may be wrong. With hybrid
    keys, `escrows` has each dealer's.
    """
    of_dropped = {site: each for site, each in (escrows or {}).items() if site not in survivors}
    for holders in itertools.combinations(sorted(shares)[: threshold + 1], threshold):
        with suppress(ProtocolError):
            secrets = {
                dealer: shamir.combine({holder: shares[holder][dealer] for holder in holders})
                for dealer in dealers
            }
            unmasking = Unmasking(attempt, dealers, secrets, of_dropped)
            unmasking.check(survivors)
            return unmasking
    raise MasksDidNotCancelError("the shares do not give the secrets that the sites dealt")
