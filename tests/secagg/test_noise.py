import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fairsum_secagg import rounded_normal
from fairsum_secagg.noise import COARSEST_DEVIATION, FINEST_DEVIATION, Noised, Source
from fairsum_secagg.rounded_normal import exactly, inverse_normal, roughly

# These draws cannot be seeded, so each bound is one that a sound source misses once in a billion.


def summed(encoding, parts):
    total = np.zeros(len(parts[0]), f"<u{encoding.bits // 8}")
    for part in parts:
        words = np.zeros_like(total)
        assert vars(encoding.encode(part, words)) == {"saturated": 0, "non_finite": 0}
        total += words
    return encoding.decode(total)


def draws_of(count):
    return Source().rounded_normal(np.zeros(count), COARSEST_DEVIATION) / COARSEST_DEVIATION


def test_draws_are_standard_normal_and_never_the_same_twice():
    draws = draws_of(200_001)
    assert stats.kstest(draws, "norm").pvalue > 1e-9
    assert abs(np.corrcoef(np.sign(draws), np.abs(draws))[0, 1]) < 0.015
    assert (draws_of(100) == draws[:100]).sum() < 3


def test_the_low_half_of_the_uniform_fills_the_far_tails():
    words = np.array([[0] * 4, [0, 1, 2**40, 2**64 - 1]], np.uint64)
    far = inverse_normal(np.zeros(4, np.uint32), words)
    assert far == pytest.approx(stats.norm.isf((words[1] + 0.5) * 2.0**-129))
    assert far[0] > 13 > 9 < far[-1]  # a 53-bit uniform ends at 8.3
    assert (inverse_normal(np.full(4, 2**31, np.uint32), words) == -far).all()


def test_the_uniform_has_128_bits_in_a_row():
    first = np.array([1, 0, 0], np.uint32)
    rest = np.array([[0, 2**63, 2**31], [0, 0, 0]], np.uint64)
    expected = stats.norm.isf(np.array([2.0**-31, 2.0**-32, 2.0**-64]) / 2)
    assert inverse_normal(first, rest) == pytest.approx(expected)


DEVIATIONS = [FINEST_DEVIATION, 33.3, 2147.0, 1e5, COARSEST_DEVIATION]


def first_words(rng):
    """In every cell of the table: its two ends, its middle, and a word at random."""
    width = rounded_normal._CELL_WORDS
    starts = np.arange(0, 2**32, width)
    within = [0, width // 2, width - 1, rng.integers(width, size=len(starts))]
    return np.concatenate([starts + each for each in within]).astype(np.uint32)


@pytest.mark.parametrize("deviation", DEVIATIONS)
@pytest.mark.parametrize("rest", [0, 2**64 - 1])
def test_the_table_changes_no_rounded_draw(deviation, rest):
    """The centres put each draw next to a half, where an error would change its rounding."""
    rng = np.random.default_rng(0)
    first = first_words(rng)
    rests = np.full((2, len(first)), rest, np.uint64)
    noise = deviation * inverse_normal(first, rests)
    error = rounded_normal._table(deviation).error
    for offset in (1e-6 * error, -1e-6 * error, rng.uniform(-3 * error, 3 * error, len(first))):
        centres = (0.5 + offset - noise) % 1
        rounded, unsettled = roughly(centres, deviation, first)
        expected = exactly(centres, deviation, first, rests)
        assert (np.delete(rounded, unsettled) == np.delete(expected, unsettled)).all()
    assert len(unsettled) < len(first) / 2


def test_a_draw_in_the_outermost_cell_is_never_taken_from_the_table():
    first = np.array([0, 5, 2**31, 2**31 + 5], np.uint32)
    assert roughly(np.zeros(4), FINEST_DEVIATION, first)[1].tolist() == [0, 1, 2, 3]


def test_a_sample_takes_each_record_by_itself():
    sizes = [len(Source().sample(400, 0.25)) for _ in range(2000)]
    assert np.mean(sizes) == pytest.approx(100, abs=1.3)
    assert np.var(sizes) == pytest.approx(75, rel=0.2)  # a fixed batch would have none


@pytest.mark.parametrize("compact", [True, False])
def test_a_sum_at_its_limit_neither_wraps_nor_loses_its_noise(compact):
    encoding = Noised.fitting(3.0, 1e6, sites=5, compact=compact)
    assert encoding.bits == (32 if compact else 64)
    values = np.repeat([2e5, -2e5, 0.123], 40_000)
    for errors in (summed(encoding, [values] * 5) - 5 * values).reshape(3, -1):
        assert errors.mean() == pytest.approx(0, abs=0.21)
        assert errors.var() == pytest.approx(45, rel=0.045)


def test_a_site_beyond_the_limit_wraps_and_the_sum_is_still_right():
    encoding = Noised.fitting(1.0, 100.0, sites=3, compact=True)
    parts = [np.array([1e5]), np.array([-1e5]), np.array([7.0])]
    assert summed(encoding, parts) == pytest.approx(7, abs=11)


@given(st.floats(1e-3, 1e9), st.floats(1, 1e11), st.integers(1, 100), st.booleans())
def test_the_scaled_deviation_stays_where_the_rounding_argument_holds(noise, most, sites, compact):
    encoding = Noised.fitting(noise, most, sites, compact=compact)
    assert FINEST_DEVIATION <= encoding.deviation <= COARSEST_DEVIATION * (1 + 1e-12)
    assert encoding.deviation == pytest.approx(noise * encoding.scale)
    assert encoding.scale * (most + 10 * noise * math.sqrt(sites)) + sites <= 2 ** (
        encoding.bits - 1
    )


def distance_between_splits(deviation):
    """Total variation between two sites' rounded totals, for two splits of the same sum."""
    reach = int(22 * deviation) + 2
    steps = range(-reach, reach + 1)

    def rounded(fraction):
        edges = [mpmath.ncdf(k - 0.5, fraction, deviation) for k in (*steps, reach + 1)]
        return np.diff(np.array(edges, object))

    with mpmath.workdps(100):
        one, other = np.convolve(rounded(0.5), rounded(0.5)), np.convolve(rounded(0), rounded(1))
        return float(np.abs(one - other).sum() / 2)


@pytest.mark.parametrize("deviation", [0.5, 1, 2, FINEST_DEVIATION])
def test_the_rounded_total_depends_on_the_sum_alone_up_to_the_stated_bound(deviation):
    assert 0 < distance_between_splits(deviation) < math.exp(-((math.pi * deviation) ** 2))
