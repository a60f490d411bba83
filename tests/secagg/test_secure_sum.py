import os

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fairsum_secagg import masks
from fairsum_secagg.errors import MasksDidNotCancelError, ProtocolError
from fairsum_secagg.fixed_point import Counts, EncodingFaults, Reals
from fairsum_secagg.framing import digest, frame, sha256
from fairsum_secagg.layout import Layout, Slot
from fairsum_secagg.masks import Masker, Pair, mask_keys
from fairsum_secagg.summation import Summation

EPOCH, BROADCAST = b"e" * 32, b"b" * 32


def maskers(sites):
    secrets = {(a, b): os.urandom(32) for a in range(sites) for b in range(a + 1, sites)}
    return [
        Masker(
            EPOCH,
            {
                sum(pair) - site: Pair(key, pair[0] == site)
                for pair, key in secrets.items()
                if site in pair
            },
        )
        for site in range(sites)
    ]


def mask_key(secret, *bound):
    return mask_keys([secret], *bound)[0]


def secure_sum(layout, values, broadcasts=None):
    summation = Summation(layout)
    for site, masker in enumerate(maskers(len(values))):
        shown = broadcasts[site] if broadcasts else BROADCAST
        summation.add(site, masker.mask(layout.encode(values[site]), 0, shown).data)
    return summation.aggregate()


shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)


@given(st.data(), st.integers(3, 12), shapes, shapes, shapes, st.floats(1e-3, 1e6))
def test_masked_sum_equals_plain_sum(data, sites, count_shape, wide_shape, update_shape, bound):
    wide, update = Reals.in_ring(64, 2.0**30, sites), Reals.compact(bound, sites)
    layout = Layout(
        [
            Slot("update", update_shape, update),
            Slot("count", count_shape, Counts(sites)),
            Slot("wide", wide_shape, wide),
        ],
        sites,
    )
    site = st.fixed_dictionaries(
        {
            "update": arrays.arrays(float, update_shape, elements=st.floats(-bound, bound)),
            "count": arrays.arrays(int, count_shape, elements=st.integers(0, (2**63 - 1) // sites)),
            "wide": arrays.arrays(float, wide_shape, elements=st.floats(-(2**30), 2**30)),
        }
    )
    values = data.draw(st.lists(site, min_size=sites, max_size=sites))
    total = secure_sum(layout, values)
    assert total.faults == EncodingFaults(0, 0)
    assert np.array_equal(total.arrays["count"], sum(each["count"] for each in values))
    for name, encoding in (("update", update), ("wide", wide)):
        plain = sum(each[name].astype(np.longdouble) for each in values)
        assert total.arrays[name].shape == np.shape(plain)
        allowed = sites * encoding.step / 2 + sites * encoding.bound * 2**-52
        assert np.all(np.abs(total.arrays[name] - plain) <= allowed)


@given(
    st.integers(1, 100), st.floats(1e-6, 1e9), st.sampled_from([32, 64]), st.sampled_from([-1, 1])
)
def test_sum_cannot_wrap_with_every_site_at_the_bound(sites, bound, bits, sign):
    encoding = Reals.in_ring(bits, bound, sites)
    words = np.zeros(1, f"<u{bits // 8}")
    encoding.encode(np.array([sign * bound * 10]), words)
    assert encoding.decode(words * sites)[0] == pytest.approx(sign * bound * sites, rel=1e-6)


def test_hundred_sites_and_a_vector_of_many_blocks():
    layout = Layout([Slot("x", (70_001,), Reals.compact(16, 100))], 100)
    values = np.random.default_rng(0).normal(size=(100, 70_001))
    total = secure_sum(layout, [{"x": row} for row in values])
    assert np.abs(total.arrays["x"] - values.sum(axis=0)).max() < 2e-5


def test_updates_take_four_bytes_and_eight_where_that_is_too_coarse():
    assert Reals.compact(16, 100).bits == 32
    assert Reals.compact(1000, 100).bits == 64


def test_saturated_values_are_clipped_and_counted():
    layout = Layout([Slot("x", (3,), Reals.compact(1, 3))], 3)
    rows = [[5, 0, 0.5], [0, 0.25, -1e300], [1, 0, 0]]
    total = secure_sum(layout, [{"x": np.array(row)} for row in rows])
    assert total.faults == EncodingFaults(saturated=2, non_finite=0)
    assert total.arrays["x"].tolist() == [2, 0.25, -0.5]


def test_overflow_at_all_sites_but_one_does_not_expose_that_site():
    layout = Layout([Slot("x", (50,), Reals.compact(1, 3))], 3)
    values = [{"x": np.full(50, value)} for value in (np.nan, -np.inf, 0.5)]
    total = secure_sum(layout, values)
    assert total.faults == EncodingFaults(saturated=0, non_finite=100)
    assert len(set(total.arrays["x"])) > 45


@pytest.mark.parametrize("value", [[-1], [2**62], [0.5]])
def test_a_count_that_does_not_fit_is_an_error_and_never_clipped(value):
    with pytest.raises(ValueError, match="counts must"):
        Layout([Slot("n", (1,), Counts(3))], 3).encode({"n": np.array(value)})


def test_an_undeclared_array_cannot_be_sent():
    layout = Layout([Slot("n", (1,), Counts(3))], 3)
    with pytest.raises(ValueError, match="not the declared ones"):
        layout.encode({"n": np.array([1]), "rows": np.array([7])})


@given(
    st.lists(st.floats(width=32), min_size=1, max_size=20),
    st.floats(1e-6, 1e9),
    st.sampled_from([32, 64]),
)
def test_float32_is_encoded_to_the_words_of_float64(values, bound, bits):
    encoding, found = Reals.in_ring(bits, bound, 7), []
    for kind in (np.float32, np.float64):
        words = np.empty(len(values), f"<u{bits // 8}")
        found.append((encoding.encode(np.array(values, kind), words), words.tolist()))
    assert found[0] == found[1]


def test_a_site_shown_another_broadcast_breaks_the_sum():
    layout = Layout([Slot("n", (1,), Counts(3))], 3)
    with pytest.raises(MasksDidNotCancelError):
        secure_sum(layout, [{"n": np.array([1])}] * 3, [BROADCAST, BROADCAST, b"x" * 32])


def documented_stream(key, size):
    """Each counter block is written out, and encrypted alone."""
    segment, place = np.divmod(np.arange(size // 16 + 1), 2**17)
    counters = np.stack([0 * place, 0 * place, segment, place + 2], axis=1).astype(">u4")
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters.tobytes())[:size]


@pytest.mark.parametrize(
    ("wide", "narrow"), [(1, 2), (20_000, 70_000), (0, 2**19 - 6), (300_002, 1_100_001)]
)
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("through_gcm", [False, True])
def test_masks_equal_the_documented_stream(monkeypatch, wide, narrow, threads, through_gcm):
    monkeypatch.setattr("fairsum_secagg.masks._threads", threads)
    monkeypatch.setattr("fairsum_secagg.masks.gcm_is_faster", lambda: through_gcm)
    layout = Layout([Slot("n", (wide,), Counts(3)), Slot("x", (narrow,), Reals.compact(1, 3))], 3)
    pairs = [Pair(b"1" * 32, adds=True), Pair(b"2" * 32, adds=False)]
    expected = layout.zeros()
    for pair in pairs:
        key = mask_key(pair.secret, EPOCH, 7, BROADCAST)
        stream = layout.copy_of(documented_stream(key, layout.nbytes))
        for lane, mask in ((expected.wide, stream.wide), (expected.narrow, stream.narrow)):
            lane += mask if pair.adds else -mask
    assert (
        Masker(EPOCH, dict(enumerate(pairs))).mask(layout.zeros(), 7, BROADCAST).data
        == expected.buffer.tobytes()
    )


def test_mask_key_depends_on_each_of_its_inputs():
    base = (b"s" * 32, EPOCH, 1, BROADCAST)
    others = (b"t" * 32, b"f" * 32, 2, b"c" * 32)
    keys = {mask_key(*base[:n], other, *base[n + 1 :]) for n, other in enumerate(others)}
    assert len(keys | {mask_key(*base)}) == 5


@pytest.mark.parametrize("counter", [5, 4])
def test_masker_refuses_a_counter_that_does_not_rise(counter):
    layout, masker = Layout([], 3), maskers(3)[0]
    masker.mask(layout.zeros(), 5, BROADCAST)
    with pytest.raises(ProtocolError, match="does not rise"):
        masker.mask(layout.zeros(), counter, b"x" * 32)


def test_summation_takes_each_site_once_and_decodes_no_partial_sum():
    summation = Summation(Layout([], 3))
    summation.add(0, bytes(24))
    with pytest.raises(ProtocolError, match="twice"):
        summation.add(0, bytes(24))
    with pytest.raises(ProtocolError, match="23 bytes"):
        summation.add(1, bytes(23))
    with pytest.raises(ValueError, match="2 sites have not"):
        summation.aggregate()


def test_framing_separates_purposes_and_parts():
    assert frame("p", b"ab", 1) == b"".join(
        len(part).to_bytes(8) + part for part in (b"fairsum/v1/p", b"ab", (1).to_bytes(8))
    )
    assert digest("p", b"ab", 1) == sha256(frame("p", b"ab", 1))
    assert len({digest("p", b"ab", b"c"), digest("p", b"a", b"bc"), digest("pa", b"b", b"c")}) == 3


@pytest.mark.parametrize("signs", [[], [True], [False, False], [True, False, True]])
@pytest.mark.parametrize("narrow", [0, 1, 7])
def test_a_small_vector_gets_the_masks_that_the_stream_cipher_gives(signs, narrow, monkeypatch):
    layout = Layout([Slot("n", (2,), Counts(3)), Slot("x", (narrow,), Reals.compact(16, 3))], 3)
    given = [(bytes([n]) * 32, adds) for n, adds in enumerate(signs)]
    small, streamed = layout.zeros(), layout.zeros()
    masks.add_masks(small, given)
    monkeypatch.setattr(masks, "_SMALL_BYTES", 0)
    masks.add_masks(streamed, given)
    assert small.buffer.tobytes() == streamed.buffer.tobytes()
    assert small.buffer.any() == bool(signs)
