"""Everything that a real coordinator receives from three real agents, over gRPC."""

import numpy as np
import pytest
from scipy import stats

from fairsum_coordinator.machine import Coordinator
from fairsum_fairness.computation import Query
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_federation.wire.queries import decode_arguments, read_query
from fairsum_participant.governance.home import Home
from tests.support import study
from tests.support.deployment import Deployment, succeeds

PLAN = study.PLAN.replace("hidden = [5]", "hidden = [400]")


def test_a_site_has_no_field_for_a_value_of_its_own():
    fields = {
        kind.name: {field.name for field in kind.message_type.fields}
        for kind in pb.SiteMessage.DESCRIPTOR.fields
    }
    assert fields == {
        "hello": {"protocol_version", "proposal_digest", "epoch", "log_length"},
        "nonce": {"attempt", "nonce"},
        "key_offer": {"epoch", "public_key", "signature", "capsules"},
        "contribution": {
            "epoch",
            "counter",
            "masked",
            "signature",
            "log_head",
            "salt",
            "replay_signature",
            "steps_before",
        },
        "refusal": {"reason"},
        "dealing": {"epoch", "counter", "public_key", "commitment", "sealed", "abstains", "escrow"},
        "consent": {"epoch", "counter", "signature"},
        "shares": {"epoch", "counter", "shares", "next"},
        "chunk": {"total", "data"},
        "receipt": set(),
        "co_signature": {"signature"},
    }


def spellings(values, vector):
    """Byte strings that would show a site's values: plain in any width, or encoded unmasked."""
    for array in values.values():
        flat = array.ravel()
        for dtype in ("<i8", "<f8", ">f8") if flat.dtype.kind in "ib" else ("<f8", ">f8"):
            yield from (value.tobytes() for value in flat[flat > 1].astype(dtype).reshape(-1, 1))
        singles = flat.astype("<f4")
        yield from (
            singles[n : n + 2].tobytes() for n in np.flatnonzero(singles[:-1] * singles[1:])[:50]
        )
    yield from (word.tobytes() for word in vector.wide[vector.wide > 1])


def looks_uniform(data):
    """A true mask fails this once in a billion runs."""
    return stats.chisquare(np.bincount(np.frombuffer(data, np.uint8), minlength=256)).pvalue > 1e-9


@pytest.mark.parametrize("method", ["fedminmax", "fedavg"])
def test_no_count_risk_or_gradient_of_a_site_reaches_the_coordinator(
    fairsum, tmp_path, monkeypatch, method
):
    received, queries, receive = {0: [], 1: [], 2: []}, {}, Coordinator.receive

    def tapped(self, site, data):
        received[site].append(data)
        deliveries = receive(self, site, data)
        for delivery in deliveries:
            broadcast = pb.CoordinatorMessage.FromString(delivery.data or b"").broadcast
            if broadcast.query or broadcast.epoch:
                queries[broadcast.counter] = pb.Query.FromString(broadcast.query)
        return deliveries

    monkeypatch.setattr(Coordinator, "receive", tapped)
    with Deployment(fairsum, tmp_path, PLAN.replace("fedminmax", method)) as real:
        real.approve_all()
        agents = [real.start_site(site) for site in range(3)]
        assert (
            fairsum("coordinator", "run", real.hub, real.proposal_file, "--out", real.run).code == 0
        )
        for agent in agents:
            succeeds(agent)

    schedule, sizes = real.proposal.schedule, set()
    masked_total, plain_total = {}, {}
    for site, raw in received.items():
        home = Home(real.homes[site])
        data = home.approved_data(*home.approved(None))
        answered = home.run_folder(real.proposal.digest).last_answer()
        messages = [pb.SiteMessage.FromString(each) for each in raw]
        kinds = [message.WhichOneof("body") for message in messages]
        assert kinds == [
            "hello",
            "nonce",
            "key_offer",
            *["contribution"] * 8,
            "co_signature",
            "receipt",
        ]
        assert set(messages[2].key_offer.capsules) == set(range(site + 1, 3))
        sizes.add(tuple(map(len, raw[:2] + raw[3:])))  # an offer's size follows the site's place
        everything, rounds, plain_rounds = b"".join(raw), [], []
        for contribution in (message.contribution for message in messages[3:-2]):
            query = queries[contribution.counter]
            step = schedule[query.step]
            asked, population = read_query(query.SerializeToString()), answered.population
            arguments = decode_arguments(step.phase.arguments, asked, step)
            values = step.phase.site_step(data, Query(step.round, 3, arguments, population))
            plain = step.layout.encode(values)
            masked = step.layout.view(np.frombuffer(contribution.masked, np.uint8))
            assert not any(spelling in everything for spelling in spellings(values, plain))
            assert (masked.wide != plain.wide).all()
            masked_total[step.index] = masked_total.get(step.index, 0) + masked.wide
            plain_total[step.index] = plain_total.get(step.index, 0) + plain.wide
            if len(masked.narrow):
                assert any(
                    spelling in plain.buffer.tobytes() for spelling in spellings(values, plain)
                )
                rounds.append(masked.narrow)
                plain_rounds.append(plain.narrow)
        assert looks_uniform(np.concatenate(rounds).tobytes())
        assert looks_uniform(np.diff(rounds, axis=0).tobytes())  # so no mask is used twice
        assert not looks_uniform(np.concatenate(plain_rounds).tobytes())
    assert len(sizes) == 1, "message sizes must not depend on a site's data"
    # The values searched for above are the ones that the agents really masked.
    for step in (0, 1):
        assert np.array_equal(masked_total[step], plain_total[step])
