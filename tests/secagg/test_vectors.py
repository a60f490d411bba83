"""The test vectors of docs/protocol.md, read from that page."""

import hashlib
import hmac
import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fairsum_secagg import escrow, framing, kem, shamir
from fairsum_secagg.fixed_point import Counts, Reals
from fairsum_secagg.framing import digest, frame
from fairsum_secagg.handshake import Cohort, Handshake
from fairsum_secagg.layout import Layout, Slot
from fairsum_secagg.masks import derive, mask_keys
from fairsum_secagg.sharing import Dealer, Sharing, SumAttempt, seed_commitment
from tests.support import outsider


def test_digests_of_many_rows_equal_the_digest_of_each(monkeypatch):
    monkeypatch.setattr(framing, "_BLOCK_BYTES", 30)
    values, numbers = np.arange(21, dtype=np.float32).reshape(7, 3), np.arange(7) * 2**40
    found = framing.digests("example", [b"key"], values, numbers)
    rows = zip(values, numbers.tolist(), strict=True)
    expected = [framing.digest("example", b"key", row.tobytes(), number) for row, number in rows]
    assert [row.tobytes() for row in found] == expected


def of(byte):
    return bytes([byte]) * 32


KEYS = [X25519PrivateKey.from_private_bytes(of(n)) for n in (0x21, 0x22, 0x23)]
PUBLIC = [key.public_key().public_bytes_raw() for key in KEYS]
CIPHERTEXT = bytes([0x51]) * 1088


def offered(is_hybrid):
    identities = [Ed25519PrivateKey.from_private_bytes(of(n)) for n in (1, 2, 3)]
    cohort = Cohort(of(0xAA), tuple(each.public_key() for each in identities), None, is_hybrid)
    shakes = [Handshake(cohort, identity) for identity in identities]
    for n, shake in enumerate(shakes):
        shake._key, shake.nonce = KEYS[n], of(0x11 + n)
        if is_hybrid:
            shake._kem_key = MLKEM768PrivateKey.from_seed_bytes(2 * of(0x41 + n))
            shake.nonce += shake._kem_key.public_key().public_bytes_raw()
    return shakes, [shake.offer([each.nonce for each in shakes]) for shake in shakes]


def computed_with_hybrid_keys():
    with patch.object(kem, "encapsulate", lambda _: (of(0), CIPHERTEXT)):
        shakes, offers = offered(is_hybrid=True)
    kem_secret = shakes[1]._kem_key.decapsulate(CIPHERTEXT)
    masker = shakes[1].finish(offers)
    attempt = SumAttempt(masker.epoch, 7, of(0xBB))
    seed = Sharing(shakes[1]._cohort, shakes[1]._identity, masker, attempt)._pair_seeds[0]
    locked = escrow.lock(of(0x22), {0: seed}, 3)
    return {
        "Hybrid epoch id": masker.epoch,
        "Capsule's signature": offers[0].capsules[1][1088:],
        "ML-KEM secret": kem_secret,
        "Hybrid pair secret": masker.pairs[0].secret,
        "Pair seed": seed,
        "Hybrid pair mask key": attempt.hybrid_pair_masks(1, {0: seed})[0][0],
        "Escrow": locked,
        "Escrow commitment": escrow.commitment(of(0x22), locked),
    }


def computed():
    keys, public = KEYS, PUBLIC
    shakes, offers = offered(is_hybrid=False)
    masker = shakes[0].finish(offers)
    epoch, pairs = masker.epoch, masker.pairs
    layout = Layout([Slot("n", (1,), Counts(3)), Slot("x", (2,), Reals.compact(16, 3))], 3)
    vector = layout.encode({"n": np.array([5]), "x": np.array([0.5, -1.25])})
    attempt = SumAttempt(epoch, 7, of(0xBB))
    dealers = {n: Dealer(public[n], seed_commitment(of(0x31 + n))) for n in range(3)}
    return {
        "Frame": frame("example", "é", 7),
        "Hash": digest("example", "é", 7),
        "Epoch id": epoch,
        "Key offer": offers[0].signature,
        "Pair secret": pairs[1].secret,
        "Mask key": mask_keys([pairs[1].secret], epoch, 7, of(0xBB))[0],
        "Vector": vector.buffer.tobytes(),
        "Masked vector": masker.mask(vector, 7, of(0xBB)).data,
        "Seed commitment": seed_commitment(of(0x31)),
        "Self-mask key": attempt.self_mask(of(0x31)),
        "Pair mask key": attempt.pair_mask(0, keys[0], 1, dealers[1])[0],
        "Sealing key": derive(pairs[1].secret, "share-key", epoch, 7, 0),
        "Dealers digest": attempt.dealers_digest(dealers),
        "Share": shamir.shares_of([2**256, int.from_bytes(of(0x31))], [2])[2],
    }


def documented():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    rows = re.findall(
        r"^\| ([^|]+) \|[^|]+\| `([0-9a-f]+)` \|$", page.split("## Test vectors")[1], re.M
    )
    return {name: bytes.fromhex(value) for name, value in rows}


def test_the_code_gives_the_documented_vectors():
    assert computed() | computed_with_hybrid_keys() == documented()


def hkdf(secret, *info):
    extracted = hmac.digest(bytes(32), secret, "sha256")
    return hmac.digest(extracted, outsider.frame(*info) + b"\x01", "sha256")


def test_the_documented_hybrid_derivations_hold_without_the_code():
    known = documented()
    epoch = known["Hybrid epoch id"]
    # FIPS 203's implicit rejection, from the second half of the seed.
    assert hashlib.shake_256(of(0x42) + CIPHERTEXT).digest(32) == known["ML-KEM secret"]
    both = known["ML-KEM secret"] + KEYS[0].exchange(KEYS[1].public_key())
    secret = hkdf(both, "hybrid-pair", 0, 1, epoch, *PUBLIC[:2], CIPHERTEXT)
    assert secret == known["Hybrid pair secret"]
    seed = hkdf(secret, "pair-seed", epoch, 7)
    assert seed == known["Pair seed"]
    mask_key = hkdf(seed, "hybrid-pair-mask", epoch, 7, of(0xBB))
    assert mask_key == known["Hybrid pair mask key"]
    opened = AESGCM(hkdf(of(0x22), "escrow-key")).decrypt(bytes(12), known["Escrow"], None)
    assert opened == seed + bytes(64)
    committed = outsider.frame("escrow", of(0x22), known["Escrow"])
    assert hashlib.sha256(committed).digest() == known["Escrow commitment"]
    signer = Ed25519PrivateKey.from_private_bytes(of(1)).public_key()
    signer.verify(known["Capsule's signature"], outsider.frame("capsule", epoch, 1, CIPHERTEXT))


def test_the_documented_derivations_hold_without_the_code():
    known = documented()
    first, second = (X25519PrivateKey.from_private_bytes(of(n)) for n in (0x21, 0x22))
    shared, epoch = first.exchange(second.public_key()), known["Epoch id"]
    assert hkdf(shared, "pair", 0, 1, epoch) == known["Pair secret"]
    assert hkdf(known["Pair secret"], "mask", epoch, 7, of(0xBB)) == known["Mask key"]
    assert hkdf(shared, "pair-mask", 0, 1, epoch, 7, of(0xBB)) == known["Pair mask key"]
    assert hashlib.sha256(known["Frame"]).digest() == known["Hash"]
    assert outsider.frame("example", "é".encode(), 7) == known["Frame"]
    assert np.frombuffer(known["Vector"], "<u8", 4).tolist() == [1, 0, 0, 5]
    assert (np.frombuffer(known["Vector"][32:], "<i4") / 2**25).tolist() == [0.5, -1.25]
    assert int.from_bytes(known["Share"]) == (3 * 2**256 + int.from_bytes(of(0x31))) % (
        2**256 + 297
    )
