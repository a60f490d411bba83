"""Shamir's secret sharing of 32 bytes, over the integers modulo the first prime above 2^256."""

import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

from fairsum_secagg.errors import ProtocolError

PRIME = 2**256 + 297
SECRET_BYTES = 32
SHARE_BYTES = 33


def split(secret: bytes, threshold: int, holders: Sequence[int]) -> dict[int, bytes]:
    """Split `secret` into a share for each holder, so that any `threshold` shares recover it.

    Holders are numbered from 0, and holder n gets the value of a random polynomial at n + 1.
    """
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]
    return shares_of([*coefficients, int.from_bytes(secret)], holders)


def shares_of(coefficients: Sequence[int], holders: Sequence[int]) -> dict[int, bytes]:
    """Evaluate a polynomial for each holder. Its highest coefficient comes first.

    The coefficient of degree k is that of the binomial C(x, k), and not of x^k. Uniform
    coefficients give a uniform polynomial either way, and here the values are running totals.
    """
    points = max(holders) + 1
    values = [coefficients[0]] * (points + 1)
    for coefficient in coefficients[1:]:
        values = list(accumulate(values[:points], initial=coefficient))
    return {holder: (values[holder + 1] % PRIME).to_bytes(SHARE_BYTES) for holder in holders}


@lru_cache(maxsize=4)
def _weights(holders: tuple[int, ...]) -> list[int]:
    """The Lagrange weights for interpolating at 0.

    They are cached, because all secrets of one sum have the same holders.
    """
    weights = []
    for holder in holders:
        numerator = 1
        denominator = 1
        for other in holders:
            if other != holder:
                numerator = numerator * (other + 1)
                denominator = denominator * (other - holder)
        weights.append(numerator * pow(denominator, -1, PRIME) % PRIME)
    return weights


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Recover a secret from at least a threshold of shares, given by holder."""
    values = map(int.from_bytes, shares.values())
    weights = _weights(tuple(shares))
    secret = sum(weight * value for weight, value in zip(weights, values, strict=True)) % PRIME
    if secret >> 8 * SECRET_BYTES:
        raise ProtocolError("the shares do not belong to one secret")
    return secret.to_bytes(SECRET_BYTES)
