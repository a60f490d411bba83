import itertools
import math
import os
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from sympy import nextprime

from fairsum_secagg import escrow, shamir
from fairsum_secagg.errors import MasksDidNotCancelError, ProtocolError
from fairsum_secagg.fixed_point import Counts
from fairsum_secagg.handshake import Cohort, Handshake
from fairsum_secagg.layout import Layout, Slot
from fairsum_secagg.masks import add_masks
from fairsum_secagg.sharing import Dealer, Sharing, SumAttempt
from fairsum_secagg.summation import Summation
from fairsum_secagg.unmasking import recover

SITES, THRESHOLD = 5, 3
LAYOUT = Layout([Slot("n", (4,), Counts(SITES))], SITES)


@given(st.binary(min_size=32, max_size=32), st.integers(2, 7), st.permutations(range(100)))
def test_any_threshold_of_shares_gives_the_secret_and_one_fewer_does_not(secret, threshold, order):
    shares = shamir.split(secret, threshold, order[:7])
    assert shamir.combine(dict(list(shares.items())[-threshold:])) == secret
    assert shamir.combine(dict(list(shares.items())[: threshold - 1])) != secret


@given(st.lists(st.integers(0, shamir.PRIME - 1), min_size=1, max_size=9))
def test_a_share_is_the_value_of_the_polynomial(coefficients):
    for holder, share in shamir.shares_of(coefficients, [99, 0, 3]).items():
        terms = (c * math.comb(holder + 1, k) for k, c in enumerate(reversed(coefficients)))
        assert int.from_bytes(share) == sum(terms) % shamir.PRIME


def test_the_field_is_that_of_the_first_prime_above_the_secrets():
    assert nextprime(2**256) == shamir.PRIME


class Round:
    """Five sites that have dealt, with the coordinator's part in the test's hands."""

    def __init__(self, is_hybrid=True, broadcast=bytes(32)):
        keys = [Ed25519PrivateKey.generate() for _ in range(SITES)]
        cohort = Cohort(bytes(32), tuple(key.public_key() for key in keys), THRESHOLD, is_hybrid)
        shakes = [Handshake(cohort, key) for key in keys]
        offers = [shake.offer([each.nonce for each in shakes]) for shake in shakes]
        self.attempt = SumAttempt(shakes[0].epoch, 0, broadcast)
        pairs = zip(keys, shakes, strict=True)
        self.sites = [
            Sharing(cohort, key, shake.finish(offers), self.attempt) for key, shake in pairs
        ]
        self.sealed = [site.deal() for site in self.sites]
        self.dealers = {n: site.dealer for n, site in enumerate(self.sites)}

    def take(self, site, dealers=None):
        dealers = dealers or self.dealers
        self.sites[site].take(dealers, {n: self.sealed[n].get(site, b"") for n in dealers})

    def mask(self, site, dealers=None):
        self.take(site, dealers)
        return self.sites[site].mask(LAYOUT.encode({"n": np.full(4, 10**site)})).data

    def unmask(self, survivors):
        consents = {n: self.sites[n].consent(survivors) for n in survivors}
        return {n: self.sites[n].reveal(consents) for n in survivors}

    def recover(self, shares):
        escrows = {n: site.escrow for n, site in enumerate(self.sites) if site.escrow}
        return recover(self.attempt, self.dealers, shares.keys(), shares, THRESHOLD, escrows)


@pytest.mark.parametrize("survivors", [*itertools.combinations(range(5), 3), range(5)])
@pytest.mark.parametrize("is_hybrid", [True, False])
def test_the_sum_is_exactly_the_survivors(survivors, is_hybrid):
    this, summation = Round(is_hybrid), Summation(LAYOUT)
    for site in survivors:
        summation.add(site, this.mask(site))
    total = summation.aggregate(this.recover(this.unmask(list(survivors))))
    assert total.arrays["n"].tolist() == [sum(10**site for site in survivors)] * 4


def test_recovery_opens_only_the_masks_of_the_sites_that_dropped_out():
    this = Round()
    for site in range(4):
        this.mask(site)
    unmasking = this.recover(this.unmask([0, 1, 2, 3]))
    opened = set(escrow.unlock(unmasking.secrets[4], unmasking.escrows[4]))
    assert opened == {bytes(32), *(site._pair_seeds[4] for site in this.sites[:4])}
    assert unmasking.escrows.keys() == {4}
    for secret in unmasking.secrets.values():
        assert escrow.unlock(secret, this.sites[0].escrow) == []
    assert unmasking.has_right_escrows([0, 1, 2, 3], is_hybrid=True)
    assert not unmasking.has_right_escrows([0, 1, 2, 3], is_hybrid=False)
    assert not replace(unmasking, escrows={}).has_right_escrows([0, 1, 2, 3], is_hybrid=True)


def test_another_escrow_under_the_recovered_key_is_refused():
    this = Round()
    for site in range(4):
        this.mask(site)
    unmasking = this.recover(this.unmask([0, 1, 2, 3]))
    other = escrow.lock(unmasking.secrets[4], {0: os.urandom(32)}, SITES)
    for escrows in ({4: other}, {}):
        with pytest.raises(MasksDidNotCancelError, match="site 5"):
            replace(unmasking, escrows=escrows).masks([0, 1, 2, 3])


def test_a_vector_that_comes_too_late_stays_hidden_by_its_self_mask():
    this, summation = Round(), Summation(LAYOUT)
    for site in range(5):
        summation.add(site, this.mask(site))
    unmasking = this.recover(this.unmask([0, 1, 2, 3]))  # it has site 4's key, and no seed
    with pytest.raises(MasksDidNotCancelError, match="site 5"):
        summation.aggregate(unmasking)


def test_a_site_that_dealt_early_and_is_shown_another_broadcast_stays_hidden():
    """The others do not know, and give up its seed. Its pair masks with them do not cancel."""
    this, summation = Round(broadcast=b""), Summation(LAYOUT)
    this.attempt = replace(this.attempt, broadcast_digest=bytes(32))
    for site in range(5):
        this.sites[site].bind(b"another" if site == 4 else bytes(32))
        summation.add(site, this.mask(site))
    everyone = list(range(5))
    consents = {n: this.sites[n].consent(everyone) for n in everyone}
    agreed = {n: consents[n] for n in range(4)}
    shares = {n: this.sites[n].reveal(agreed) for n in range(4)}
    secrets = recover(this.attempt, this.dealers, everyone, shares, THRESHOLD).secrets
    self_masks = [(this.sites[n].attempt.self_mask(secrets[n]), False) for n in everyone]
    add_masks(summation._total, self_masks)
    with pytest.raises(MasksDidNotCancelError):
        summation.aggregate()
    with pytest.raises(ProtocolError, match="too few sites signed"):
        this.sites[4].reveal(consents)


def test_an_early_dealing_serves_one_broadcast_and_needs_hybrid_keys():
    this = Round(broadcast=b"")
    with pytest.raises(ProtocolError, match="before it sent the broadcast"):
        this.mask(0)
    this.sites[1].bind(b"one")
    with pytest.raises(ProtocolError, match="two broadcasts"):
        this.sites[1].bind(b"another")
    with pytest.raises(ValueError, match="only a site with hybrid keys"):
        Round(is_hybrid=False, broadcast=b"")


def test_sites_that_are_told_different_survivors_reveal_nothing():
    this = Round()
    for site in range(5):
        this.mask(site)
    told = {0: [0, 1, 2, 3, 4], 1: [0, 1, 2, 3, 4], 2: [0, 1, 2, 3], 3: [0, 1, 2, 3], 4: [0, 1, 4]}
    consents = {site: this.sites[site].consent(survivors) for site, survivors in told.items()}
    for site in range(5):
        with pytest.raises(ProtocolError, match="too few sites signed"):
            this.sites[site].reveal({n: consents[n] for n in told[site]})


def test_one_site_s_signature_does_not_count_for_others():
    this = Round()
    this.mask(0)
    own = this.sites[0].consent([0, 1, 2])
    with pytest.raises(ProtocolError, match="too few sites signed"):
        this.sites[0].reveal(dict.fromkeys(range(3), own))


def test_a_site_consents_once_and_reveals_once():
    this = Round()
    for site in range(5):
        this.mask(site)
    this.unmask([0, 1, 2])
    this.sites[3].consent([0, 1, 3])
    for again in (lambda: this.sites[0].reveal({}), lambda: this.sites[3].consent([0, 2, 3])):
        with pytest.raises(ProtocolError, match="twice, or out of order"):
            again()


@pytest.mark.parametrize(
    "survivors", [[0, 1], [1, 2, 3], [0, 1, 1], [2, 1, 0], [0, 1, 4], [0, 1, 9]]
)
def test_a_site_consents_only_to_enough_dealers_with_itself(survivors):
    this = Round()
    this.mask(0, {n: this.dealers[n] for n in range(4)})
    with pytest.raises(ProtocolError, match="survivors"):
        this.sites[0].consent(survivors)


def test_a_site_masks_only_with_enough_keys_that_their_owners_vouch_for():
    this = Round()
    with pytest.raises(ProtocolError, match="fewer dealers than the threshold"):
        this.take(0, {n: this.dealers[n] for n in range(2)})
    with pytest.raises(ProtocolError, match="site 3 in the roster did not deal"):
        this.take(1, this.dealers | {2: Dealer(os.urandom(32), this.dealers[2].commitment)})
    with pytest.raises(ProtocolError, match="leaves out this site"):
        this.take(2, {n: this.dealers[n] for n in (0, 1, 3)})


def test_a_wrong_share_discards_the_sum_unless_there_is_a_spare():
    this, summation = Round(), Summation(LAYOUT)
    for site in range(4):
        summation.add(site, this.mask(site))
    shares = this.unmask([0, 1, 2, 3])
    shares[1][4] = os.urandom(33)
    assert summation.aggregate(this.recover(shares)).arrays["n"][0] == 1111
    shares[2][0] = os.urandom(33)
    with pytest.raises(MasksDidNotCancelError):
        this.recover(shares)
