"""A site's share of the Gaussian noise, and its Poisson sampling. Neither can be seeded."""

import math
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fairsum_secagg.fixed_point import EncodingFaults, Words
from fairsum_secagg.rounded_normal import Floats, exactly, roughly

# Limits on the noise's standard deviation, in fixed-point steps. Below the first, rounding would
# leak something about each site's own value. Above the second, the gaps between float64 draws would
# start to matter.
FINEST_DEVIATION = 4.0
COARSEST_DEVIATION = 2.0**20

_DEVIATIONS_OF_ROOM = 10
# The largest encoded sum in each ring. Above 2^52, a float64 has no bits left for a fraction.
_ROOM: dict[Literal[32, 64], int] = {32: 2**31 - 1, 64: 2**52}
_BLOCK = 32_768
_WORTH_A_TABLE = 2048  # draws


class Source:
    """Secure random numbers, from an AES-256-CTR stream under a key from the operating system."""

    def __init__(self) -> None:
        self._stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def _words(self, count: int, dtype: str) -> NDArray[Any]:
        return np.frombuffer(self._stream.update(bytes(count * np.dtype(dtype).itemsize)), dtype)

    def rounded_normal(self, centres: Floats, deviation: float) -> Floats:
        """Add independent Gaussian noise to each centre, and round it to a whole number."""
        first = self._words(len(centres), "<u4")
        if len(centres) < _WORTH_A_TABLE:
            return self._exactly(centres, deviation, first)
        rounded, unsettled = roughly(centres, deviation, first)
        rounded[unsettled] = self._exactly(centres[unsettled], deviation, first[unsettled])
        return rounded

    def _exactly(self, centres: Floats, deviation: float, first: NDArray[np.uint32]) -> Floats:
        rest = self._words(2 * len(first), "<u8").reshape(2, -1)
        return exactly(centres, deviation, first, rest)

    def sample(self, records: int, rate: float) -> NDArray[np.intp]:
        """Return the indices of a Poisson sample of `records` records.

        Each is included independently with probability `rate`, rounded down to a multiple of 2^-64.
        """
        return np.flatnonzero(self._words(records, "<u8") < int(math.ldexp(rate, 64)))


@dataclass(frozen=True)
class Noised:
    """An encoding that multiplies by `scale`, adds Gaussian noise and then rounds.

    `deviation` is the noise's standard deviation in fixed-point steps. Nothing is clipped or
    counted here, since either would be an output without noise.
    """

    bits: Literal[32, 64]
    scale: float
    deviation: float

    @classmethod
    def fitting(cls, noise: float, largest_sum: float, sites: int, *, compact: bool) -> "Noised":
        """Choose the ring and the scale so that the largest sum fits, with all sites' noise.

        `noise` is the standard deviation that each site adds. If `compact`, the 32-bit ring is used
        where it is fine enough.
        """
        reach = largest_sum + _DEVIATIONS_OF_ROOM * noise * math.sqrt(sites)
        for bits, room in _ROOM.items():
            scale = min((room - sites) / reach, COARSEST_DEVIATION / noise)
            if (compact or bits == 64) and scale * noise >= FINEST_DEVIATION:
                return cls(bits, scale, scale * noise)
        raise ValueError("the noise is too small beside the largest possible sum")

    def encode(self, values: NDArray[Any], out: Words) -> EncodingFaults:
        """Write `values` to `out`, scaled and with fresh noise. It never reports a fault."""
        source = Source()
        for start in range(0, len(values), _BLOCK):
            scaled = values[start : start + _BLOCK].astype(np.float64)
            scaled *= self.scale
            # Add the noise to the fraction only. Added to a large value, it would lose low bits.
            whole = np.floor(scaled)
            scaled -= whole
            steps = whole.astype(np.int64)
            steps += source.rounded_normal(scaled, self.deviation).astype(np.int64)
            out[start : start + _BLOCK] = steps  # wraps, and never saturates
        return EncodingFaults()

    def add_public(self, values: NDArray[Any], out: Words) -> None:
        """Add values without noise to encoded ones. That is exact, however large they are."""
        steps = np.rint(values.astype(np.float64) * self.scale).astype(np.int64)
        out += steps.astype(out.dtype)

    def decode(self, words: Words) -> NDArray[np.float64]:
        """Return the real numbers that `words` encode, noise included."""
        return words.view(f"<i{self.bits // 8}").astype(np.float64) / self.scale
