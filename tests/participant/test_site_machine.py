"""A site against a coordinator that departs from the protocol."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairsum_fairness.phases.holders import HolderCount
from fairsum_federation.audit.records import Interruption
from fairsum_federation.audit.verifier import verify_log
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_federation.wire.queries import ArrayHashes
from fairsum_participant.protocol.machine import Site
from fairsum_participant.protocol.store import MemoryStore
from fairsum_secagg.errors import ProtocolError
from fairsum_secagg.framing import sha256
from tests.support import study
from tests.support.federation import Federation, altering, array, change_model, recording


@pytest.fixture
def federation(tmp_path):
    return Federation(tmp_path)


def send(federation, message):
    return federation.sites[0].receive(message.SerializeToString())


def with_query(broadcast, change):
    query = pb.Query.FromString(broadcast.query)
    change(query)
    broadcast.query = query.SerializeToString()


def test_site_refuses_a_substituted_key(federation):
    def substitute(offers):
        offers.offers[1].public_key = offers.offers[0].public_key

    federation.transport.downward = altering("key_offers", substitute)
    with pytest.raises(ProtocolError, match="not signed by it for this epoch"):
        federation.complete()
    assert federation.stores[0].last_answer() is None


def test_restarted_site_refuses_a_replayed_handshake(federation):
    seen = []
    federation.transport.downward = recording(seen)
    federation.advance_to(2)
    invitation, nonces = [data for site, data in seen if site == 0][:2]
    federation.restart_site(0)
    federation.sites[0].receive(invitation)
    with pytest.raises(ProtocolError, match="replay"):
        federation.sites[0].receive(nonces)


def test_site_refuses_a_counter_it_has_answered(federation):
    federation.advance_to(3)
    message = federation.intercept()
    message.broadcast.counter -= 1
    with pytest.raises(ProtocolError, match="counter 2 does not rise"):
        send(federation, message)


def test_site_resends_the_same_bytes_for_the_same_broadcast_only(federation):
    federation.advance_to(3)
    message = federation.intercept()
    assert send(federation, message) == send(federation, message)
    change_model(message.broadcast)
    with pytest.raises(ProtocolError, match="counter 3 does not rise"):
        send(federation, message)


def test_site_refuses_a_second_answer_to_a_round_under_a_new_counter(federation):
    federation.advance_to(3)
    message = federation.intercept()
    send(federation, message)
    message.broadcast.counter += 1
    with pytest.raises(ProtocolError, match="second query for round 2"):
        send(federation, message)


def test_a_restart_earns_the_coordinator_no_second_question(federation):
    federation.advance_to(3)
    federation.transport.deliver_one()
    federation.transport.downward = altering("broadcast", change_model)
    federation.restart_site(0)
    with pytest.raises(ProtocolError, match="second query for round 2"):
        federation.transport.drain()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda query: setattr(query, "step", 6),
            "after round 4, and this site has no record of round 2",
        ),
        (
            lambda query: setattr(query, "step", 1),
            "back to the census, and the next sum is round 2",
        ),
        (lambda query: query.arrays.add(name="row_filter"), "arrays that the plan allows"),
        (lambda query: query.arrays.add(name="weights"), "two arrays of one name"),
        (lambda query: setattr(array(query, "parameters"), "data", bytes(8)), "wrong size"),
        (
            lambda query: setattr(array(query, "weights"), "data", np.full(2, np.nan).tobytes()),
            "finite",
        ),
    ],
)
def test_site_answers_only_the_query_that_the_plan_has_next(federation, change, message):
    federation.advance_to(3)
    sent = federation.intercept()
    with_query(sent.broadcast, change)
    with pytest.raises(ProtocolError, match=message):
        send(federation, sent)


@pytest.mark.parametrize("weights", [[0, 0], [1, 0], [0.9, 0.9]])
def test_site_refuses_weights_that_would_single_out_a_group(federation, weights):
    federation.advance_to(3)
    sent, data = federation.intercept(), np.array(weights, float).tobytes()
    with_query(sent.broadcast, lambda query: setattr(array(query, "weights"), "data", data))
    with pytest.raises(ProtocolError, match="weights do not sum to 1, or one is below"):
        send(federation, sent)


def test_site_refuses_the_outcome_of_a_run_that_it_had_no_part_in(federation):
    federation.complete()
    federation.stores[0] = MemoryStore.approving(federation.proposal)
    federation.restart_site(0)
    with pytest.raises(ProtocolError, match="never asked for"):
        federation.transport.drain()


def test_site_refuses_more_sums_than_the_plan_allows(federation):
    federation.advance_to(7)
    message = federation.intercept()
    send(federation, message)
    message.broadcast.counter += 1
    with_query(message.broadcast, lambda query: setattr(query, "step", 8))
    with pytest.raises(ProtocolError, match="more sums than the plan allows"):
        send(federation, message)


def test_site_refuses_a_round_that_the_log_does_not_lead_up_to(federation):
    federation.advance_to(3)
    message = federation.intercept()
    del message.broadcast.log.lines[:]
    with pytest.raises(ProtocolError, match="log differs"):
        send(federation, message)
    message.broadcast.log_head = federation.sites[0].log.head
    with pytest.raises(ProtocolError, match="does not lead up to round 2"):
        send(federation, message)


def test_site_evaluates_only_the_model_that_the_log_names(federation):
    federation.advance_to(6)
    federation.transport.downward = altering("broadcast", change_model, sites=(0, 1, 2))
    with pytest.raises(ProtocolError, match="another model than its log names"):
        federation.transport.drain()
    assert federation.stores[0].model_file is None


def thin_federation(folder, **tables):
    plan = study.plan(**tables)
    parts = [study.records(50), study.records(50, 1), study.records(50, 2, sex="M")]
    return Federation(folder, plan, study.sites_of(plan, parts))


def test_training_stops_when_too_few_sites_hold_a_group(tmp_path):
    federation = thin_federation(tmp_path)
    run = federation.complete()
    assert "fewer than 3 sites hold the training group (sex: Female)" in run.log.end.stopped
    assert [store.last_answer().step for store in federation.stores] == [0, 0, 0]


def test_a_plan_may_lower_min_holders(tmp_path):
    assert thin_federation(tmp_path, aggregation={"min_holders": 2}).complete().status == "complete"


def test_site_makes_the_holder_check_itself(tmp_path, monkeypatch):
    federation = thin_federation(tmp_path)
    with monkeypatch.context() as careless_coordinator:
        careless_coordinator.setattr(HolderCount, "_fault", lambda *_: None)
        federation.advance_to(1)
    with pytest.raises(ProtocolError, match="went on although fewer than 3 sites"):
        federation.transport.drain()


def forge_indicator(broadcast):
    words = np.frombuffer(broadcast.relayed[1].masked, np.uint64).copy()
    words[3:] += 1
    broadcast.relayed[1].masked = words.tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [(forge_indicator, "not signed by it"), (lambda b: b.relayed.pop(), "did not relay")],
)
@pytest.mark.parametrize("step", [1, 2])
def test_site_refuses_a_forged_holder_count_or_census(federation, change, message, step):
    federation.advance_to(step)
    federation.transport.downward = altering("broadcast", change)
    with pytest.raises(ProtocolError, match=message):
        federation.transport.drain()


def test_a_refusal_carries_nothing_of_the_error():
    assert Site.refusal(ValueError("patient 4711")) == Site.refusal(OSError("other"))
    assert len(Site.refusal(ValueError("patient 4711"))) == 4


def test_an_interruption_in_the_log_does_not_disturb_a_site(federation):
    federation.advance_to(3)
    federation.run.record(Interruption(cause="site disconnected", site="site-1"))
    federation.transport.drain()
    assert federation.stores[2].lines == list(federation.folder.log_lines())


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    return Federation(tmp_path_factory.mktemp("idle"))


@given(st.sampled_from([b"", b"\x12", b"\x1a", b"\x22", b"\x2a"]), st.binary(max_size=40))
def test_arbitrary_bytes_are_a_protocol_error(idle, tag, body):
    site = idle._site(0)
    with pytest.raises(ProtocolError):
        site.receive(tag + bytes([len(body)]) + body if tag else b"\xff" + body + b"\xff")


def until_the_end(federation):
    """Stop when the log has its end record, and no site has seen that yet."""
    federation.connect()
    while not federation.coordinator.ended:
        federation.transport.deliver_one()


def test_a_run_is_unfinished_until_every_site_has_co_signed(tmp_path):
    federation = Federation(tmp_path)
    until_the_end(federation)
    federation.intercept()
    federation.transport.drain()
    assert (federation.opened().status, federation.coordinator.waiting_for()) == (
        "unfinished",
        ["site-0"],
    )
    federation.sites[1] = federation._site(1)
    federation.restart_coordinator()
    federation.transport.drain()
    assert federation.opened().status == "complete"
    assert all(site.log.head == federation.run.log.head for site in federation.sites)
    assert all(store.model_file == federation.folder.model_bytes() for store in federation.stores)


def test_site_co_signs_one_end_only_even_if_it_loses_its_log(tmp_path):
    federation = Federation(tmp_path)
    until_the_end(federation)
    lines = list(federation.folder.log_lines())
    federation.transport.deliver_one()
    other = verify_log(federation.proposal, lines[:-1])
    ending = federation.run.log.end.model_copy(update={"stopped": "another story"})
    log = pb.LogExcerpt(lines=[*lines[:-1], other.write(ending, federation.hub.key)])
    outcome = pb.Outcome(log=log, model_file=federation.folder.model_bytes())
    federation.stores[0].lines = []
    with pytest.raises(ProtocolError, match="co-sign another log"):
        federation._site(0).receive(pb.CoordinatorMessage(outcome=outcome).SerializeToString())


def test_site_checks_the_other_sites_signatures_on_an_evaluation(tmp_path, monkeypatch):
    federation = Federation(tmp_path)
    forge = altering(
        "contribution", lambda c: setattr(c, "signature", bytes(64)), (1,), pb.SiteMessage
    )
    federation.advance_to(6)
    federation.transport.upward = forge
    with monkeypatch.context() as lax:
        lax.setattr("fairsum_federation.audit.attestation.is_signed", lambda *_: True)
        while not federation.coordinator.ended:
            federation.transport.deliver_one()
    with pytest.raises(ProtocolError, match="lacks the signature of 'site-1'"):
        federation.transport.deliver_one()


def test_site_refuses_a_round_on_another_model_than_the_log_names(tmp_path):
    federation = Federation(tmp_path)
    federation.advance_to(3)
    federation.transport.downward = altering("broadcast", change_model, (0, 1, 2))
    with pytest.raises(ProtocolError, match="for round 2 it sent another model"):
        federation.transport.drain()


def test_a_wrong_co_signature_is_turned_away(tmp_path):
    federation = Federation(tmp_path)
    until_the_end(federation)
    wrong = pb.SiteMessage(co_signature=pb.CoSignature(signature=bytes(64))).SerializeToString()
    (delivery,) = federation.coordinator.receive(0, wrong)
    assert delivery.closes
    assert "site-0" in federation.coordinator.waiting_for()


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["parameters", "model.edges", "model.gains"]),
            st.sampled_from([b"", b"a", b"ab", b"ac", b"abc"]),
        )
    )
)
def test_a_remembered_hash_is_that_of_the_array_in_this_query(queries):
    known = ArrayHashes()
    for arrays in queries:
        buffers = {name: bytearray(data) for name, data in arrays.items()}
        found = known.of({name: memoryview(each) for name, each in buffers.items()})
        assert found == {name: sha256(data) for name, data in arrays.items()}
        for each in buffers.values():
            each[:] = b"abc"[: len(each)]  # a message's buffer is used again
