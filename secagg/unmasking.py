"""Taking off what does not cancel when sites drop out. An auditor does the same."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from secagg import shamir
from secagg.errors import MasksDidNotCancelError, ProtocolError
from secagg.sharing import Dealer, Occasion, seed_commitment


@dataclass(frozen=True)
class Unmasking:
    """`secrets` has the seed of each survivor, and the one-time key of each other dealer."""

    occasion: Occasion
    dealers: Mapping[int, Dealer]
    secrets: Mapping[int, bytes] = field(repr=False)

    def masks(self, survivors: Collection[int]) -> list[tuple[bytes, bool]]:
        """What to add to the survivors' total. Each secret is checked against its dealer's word."""
        masks = []
        for site, dealer in self.dealers.items():
            secret = self.secrets[site]
            if site in survivors:
                genuine = seed_commitment(secret) == dealer.commitment
                masks.append((self.occasion.self_mask(secret), False))
            else:
                key = X25519PrivateKey.from_private_bytes(secret)
                genuine = key.public_key().public_bytes_raw() == dealer.public_key
                masks += [
                    (self.occasion.pair_mask(key, self.dealers[peer].public_key), site < peer)
                    for peer in survivors
                ]
            if not genuine:
                raise MasksDidNotCancelError(
                    f"the secret of site {site + 1} in the roster is not the one that it dealt"
                )
        return masks


def recover(shares: Mapping[int, Mapping[int, bytes]], threshold: int) -> dict[int, bytes]:
    """From each holder's share for each dealer, the dealers' secrets."""
    holders = sorted(shares)[:threshold]
    try:
        return {
            dealer: shamir.combine({holder: shares[holder][dealer] for holder in holders})
            for dealer in shares[holders[0]]
        }
    except ProtocolError as error:
        raise MasksDidNotCancelError(str(error)) from error
