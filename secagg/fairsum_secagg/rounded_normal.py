"""Gaussian noise that is rounded to whole steps, from given random bits.

A draw is *defined* by `exactly`: the inverse normal CDF of a 128-bit uniform number, with a
separate sign. Only its rounded value is used, and the first 32 bits nearly always settle that.
`roughly` finds it from a table whose error is bounded, and says where the error could change it.
Only those draws need their other bits, and the slow inverse CDF. So the table changes no result.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_CELL_BITS = 15  # of a draw's first word, with its sign. A larger table would not stay in cache
_CELL_WORDS = 2 ** (32 - _CELL_BITS)
_FLOAT_ERROR = 1e-10  # in deviations. The arithmetic here, and `ndtri`, err by less than 1e-11


def inverse_normal(first: NDArray[np.uint32], rest: NDArray[np.uint64]) -> Floats:
    """Standard normal draws. The usual uniform number of 53 bits would leave gaps in the tails.

    The top bit of `first` is set for a negative draw. The uniform number has its other 31 bits,
    then the top 33 of `rest[0]`, and then `rest[1]`.
    """
    from scipy.special import ndtri  # slow to import, and an auditor draws nothing

    high = first.astype(np.uint64) << 33 | rest[0] >> 31
    tail = (high + (rest[1] + 0.5) * 2.0**-64) * 2.0**-65
    draws: Floats = ndtri(tail) * (2.0 * (first >> 31) - 1)
    return draws


def exactly(
    centres: Floats, deviation: float, first: NDArray[np.uint32], rest: NDArray[np.uint64]
) -> Floats:
    """Each centre plus its noise, rounded."""
    return np.rint(centres + deviation * inverse_normal(first, rest))


def roughly(
    centres: Floats, deviation: float, first: NDArray[np.uint32]
) -> tuple[Floats, NDArray[np.intp]]:
    """What `exactly` gives for any `rest`, except at the returned places."""
    table = _table(deviation)
    cells = (first >> (32 - _CELL_BITS)).astype(np.intp)
    lines = table.lines.take(cells, mode="wrap")  # the quickest mode. No cell is out of range
    noised = first.astype(np.float64)
    noised *= lines.imag
    noised += lines.real
    noised += centres
    rounded = np.rint(noised)
    noised -= rounded
    is_settled = np.abs(noised, out=noised) < 0.5 - table.error  # false for NaN
    return rounded, np.flatnonzero(~is_settled)


@dataclass(frozen=True)
class _Table:
    """For each cell, the noise in steps as a straight line in the first word.

    A line's intercept and slope are the two parts of a complex number, so that one look-up gets
    both. It is off by less than `error`, or else it is NaN.
    """

    lines: NDArray[np.complex128]
    error: float


@lru_cache(maxsize=32)
def _table(deviation: float) -> _Table:
    """The table that leaves the fewest draws unsettled.

    Those are the draws in a cell without a line, and those within the error of a half.
    """
    lines, errors = _chords()
    errors = deviation * errors
    candidates = np.sort(errors)
    unsettled = np.linspace(1, 0, len(candidates)) + 2 * candidates
    error = float(candidates[unsettled.argmin()])
    return _Table(np.where(errors <= error, deviation * lines, np.nan), error)


@cache
def _chords() -> tuple[NDArray[np.complex128], Floats]:
    """Each cell's chord of the inverse CDF, and a bound on its error in deviations.

    The inverse CDF x has the slope 1/φ(x) and the curvature x/φ(x)², and both are largest at a
    cell's outer edge. A chord over a width h errs by at most h²/8 times the curvature. The unknown
    bits add half a word's width times the slope.
    """
    from scipy.special import ndtri

    starts = np.arange(0, 2**31 + 1, _CELL_WORDS, dtype=np.float64)
    edges = -ndtri(starts.clip(1) * 2.0**-32)
    slopes = np.diff(edges) / _CELL_WORDS
    intercepts = edges[:-1] - slopes * (starts[:-1] - 0.5)
    steepest = math.sqrt(2 * math.pi) * np.exp(edges[:-1] ** 2 / 2) * 2.0**-32  # for each word
    errors = edges[:-1] * (steepest * _CELL_WORDS) ** 2 / 8 + steepest / 2 + _FLOAT_ERROR
    errors[0] = np.inf  # the outermost cell has no edge
    positive = intercepts + 1j * slopes
    negative = slopes * 2**31 - positive  # its words begin at 2^31
    return np.concatenate([positive, negative]), np.tile(errors, 2)
