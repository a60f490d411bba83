"""How the pair masks of a site that drops out are recovered, in a cohort with hybrid keys.

Bonawitz et al. derive pair masks from one-time X25519 keys, which a quantum computer would get from
their public halves. Here they come from the epoch's hybrid pair secrets. For each sum, those give
*pair seeds*, from which the masks follow once the broadcast is known. A dealer encrypts its pair
seeds under its one-time key, and leaves that *escrow* with the coordinator. Recovering the one-time
key then opens what it opens in the paper: that dealer's pair masks in that one sum.
"""

from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fairsum_secagg.framing import digest
from fairsum_secagg.masks import derive

_KEY_BYTES = 32
_TAG_BYTES = 16
_NONCE = bytes(12)  # each one-time key encrypts one escrow


def size(sites: int) -> int:
    """The bytes of an escrow in a study of this many sites."""
    return sites * _KEY_BYTES + _TAG_BYTES


def lock(key: bytes, pair_seeds: Mapping[int, bytes], sites: int) -> bytes:
    """Encrypt the seed of the mask with each peer. Every other place in the roster gets zeros."""
    listed = b"".join(pair_seeds.get(site, bytes(_KEY_BYTES)) for site in range(sites))
    return AESGCM(derive(key, "escrow-key")).encrypt(_NONCE, listed, None)


def unlock(key: bytes, escrow: bytes) -> list[bytes]:
    """The pair seeds in an escrow, by the peer's place. The list is empty if it does not open."""
    try:
        listed = AESGCM(derive(key, "escrow-key")).decrypt(_NONCE, escrow, None)
    except InvalidTag:
        return []
    return [
        listed[end - _KEY_BYTES : end] for end in range(_KEY_BYTES, len(listed) + 1, _KEY_BYTES)
    ]


def commitment(key: bytes, escrow: bytes) -> bytes:
    """The hash that stands in for a dealer's public key. It fixes and hides the pair seeds."""
    return digest("escrow", key, escrow)
