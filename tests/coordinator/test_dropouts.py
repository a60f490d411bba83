import json
import random
from dataclasses import replace

import numpy as np
import pytest

from fairsum_fairness.methods import METHODS
from fairsum_fairness.methods.base import ByAttribute
from fairsum_fairness.private.methods import PRIVATE_METHODS
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_secagg.errors import ProtocolError
from tests.support import dropouts, private, study
from tests.support.deployment import Deployment
from tests.support.dropouts import PHASES, Flaky
from tests.support.federation import Federation, altering
from tests.support.programs import noise_of

TEN = [study.records(20 + 3 * site, site) for site in range(10)]
FIVE = [study.records(60 + 7 * site, site) for site in range(5)]


def logged(federation, kind):
    records = [json.loads(line)["record"] for line in federation.folder.log_lines()]
    return [record for record in records if record["type"] == kind]


def mixed_phases(seed):
    rng = random.Random(seed)
    return {site: rng.choice(PHASES) for site in rng.sample(range(10), 3)}


@pytest.mark.parametrize(
    "phases", [*(dict.fromkeys((0, 4, 9), phase) for phase in PHASES), *map(mixed_phases, range(6))]
)
def test_three_of_ten_dropping_at_any_phase_leave_exactly_the_accepted_sum(
    fairsum, tmp_path, phases
):
    leaves = {site: (2 if phase in PHASES[3:] else 0, phase) for site, phase in phases.items()}
    federation = Flaky(tmp_path, dropouts.plan(7, rounds=2), TEN, leaves).play()
    accepted = [site for site in range(10) if phases.get(site, "consent") in PHASES[4:]]
    sums = federation.seen[2][1].arrays
    expected = sum(np.bincount(federation.data[site].train.groups) for site in accepted)
    assert sums["group_count"].tolist() == expected.tolist()
    assert [record["cohort"] for record in logged(federation, "round")] == [
        [f"site-{site}" for site in sites] for sites in (accepted, sorted({*range(10)} - {*phases}))
    ]
    assert "At least 7 of the 10 sites signed" in fairsum("audit", "verify", tmp_path).out


@pytest.mark.parametrize("phase", PHASES[3:])
def test_four_of_ten_dropping_stop_the_round_with_nothing_revealed(tmp_path, phase):
    federation = Flaky(tmp_path, dropouts.plan(7), TEN, dict.fromkeys((1, 5, 8, 9), (2, phase)))
    federation.play()
    assert (len(federation.seen), logged(federation, "round")) == (2, [])
    assert federation.coordinator.waiting_for() == ["site-1", "site-5", "site-8", "site-9"]
    assert logged(federation, "interruption")[-1]["cause"] == "too few sites"
    revealed = [m for _, m in federation.upward if m.HasField("shares") and m.shares.counter == 2]
    assert len(revealed) == (6 if phase == "shares" else 0)
    federation.come_back()
    federation.transport.drain()
    assert federation.opened().status == "complete"


@pytest.mark.parametrize("phase", PHASES[:2])
def test_a_handshake_needs_the_threshold(tmp_path, phase):
    federation = Flaky(tmp_path, dropouts.plan(4), FIVE, dict.fromkeys((1, 2), (0, phase))).play()
    assert logged(federation, "epoch") == federation.seen == []


def test_too_few_dealers_stop_the_first_sum_before_anything_is_computed(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(4), FIVE, dict.fromkeys((1, 2), (0, "dealing")))
    assert "contribution" not in replies_of(federation.play(), 0)


def test_a_coordinator_that_tells_sites_different_survivors_gets_no_shares(tmp_path, monkeypatch):
    federation = Flaky(tmp_path, dropouts.plan(7), TEN)
    federation.transport.downward = altering("survivors", lambda told: told.sites.pop(), range(5))
    monkeypatch.setattr("fairsum_coordinator.summing.is_consent", lambda *_: True)
    federation.connect()
    for _ in range(10):
        with pytest.raises(ProtocolError, match="too few sites signed the survivors"):
            federation.transport.drain()
    assert not [message for _, message in federation.upward if message.HasField("shares")]


def replies_of(federation, site):
    return [message.WhichOneof("body") for sender, message in federation.upward if sender == site]


def test_after_the_first_sum_of_an_epoch_each_takes_three_round_trips(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE).play()
    sums = ["contribution", "consent", "shares"] * len(federation.proposal.schedule)
    opening, closing = ["hello", "nonce", "key_offer", "dealing"], ["co_signature", "receipt"]
    assert replies_of(federation, 0) == opening + sums + closing


def test_if_one_site_does_not_deal_early_the_others_send_the_same_dealings_again(tmp_path):
    """Other shares under the same sealing keys would break the encryption."""
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)
    withhold = altering("shares", lambda shares: shares.ClearField("next"), (4,), pb.SiteMessage)
    watch = federation.transport.upward
    federation.transport.upward = lambda site, data: watch(site, *withhold(site, data))
    assert federation.play().opened().status == "complete"
    own = [message for site, message in federation.upward if site == 0]
    early = [message.shares.next for message in own if message.HasField("shares")]
    asked = [message.dealing for message in own if message.HasField("dealing")]
    assert asked[1:] == early[:-1] != []


def test_a_bad_early_dealing_costs_only_its_own_site(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)
    spoil = altering("shares", lambda each: each.next.ClearField("escrow"), (0,), pb.SiteMessage)
    federation.transport.upward = spoil
    federation.transport.downward = lambda site, data: (
        [data] * (site in federation.coordinator._connected)
    )
    assert federation.play().opened().status == "complete"
    assert logged(federation, "interruption")[0]["site"] == "site-0"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda dealings: [dealings.dealt.pop(site) for site in (2, 3, 4)], "fewer dealers"),
        (lambda dealings: dealings.dealt[1].ClearField("commitment"), "did not deal these"),
        (lambda dealings: setattr(dealings, "counter", 9), "belongs to no sum"),
        (lambda dealings: setattr(dealings, "counter", dealings.counter - 1), "out of order"),
    ],
)
def test_a_site_checks_early_dealings_before_it_computes(tmp_path, change, complaint):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)
    federation.advance_to(3)
    federation.transport.downward = altering("dealings", change, (0,))
    with pytest.raises(ProtocolError, match=complaint):
        federation.transport.drain()
    assert federation.stores[0].last.step == 2


def test_a_site_that_dealt_early_answers_one_broadcast_with_that_counter(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)
    federation.advance_to(3)
    message, site = broadcast_after_dealings(federation), federation.sites[0]
    first = site.receive(message.SerializeToString())
    assert pb.SiteMessage.FromString(first).HasField("contribution")
    assert site.receive(message.SerializeToString()) == first
    message.broadcast.log_head = bytes(32)
    with pytest.raises(ProtocolError, match="does not rise above"):
        site.receive(message.SerializeToString())


def broadcast_after_dealings(federation):
    """Give the first site the dealings that are on their way, and return its broadcast."""
    dealings, broadcast = (data for site, data in federation.transport._pending if site == 0)
    assert federation.sites[0].receive(dealings) is None
    return pb.CoordinatorMessage.FromString(broadcast)


def test_a_site_that_is_away_from_the_start_or_for_long_rejoins(fairsum, tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(3, rounds=40), FIVE, {1: (3, "contribution")})
    for site in range(4):
        federation.transport.connect(site)
    assert federation.coordinator.waiting_for() == ["site-4"]
    federation.transport.post(federation.coordinator.go_on())
    federation.until(35)
    federation.gone.add(4)
    federation.come_back()
    federation.transport.drain()
    sizes = [len(record["cohort"]) for record in logged(federation, "round")]
    assert sizes == [4, *[3] * 33, *[5] * 6]
    assert federation.opened().evaluation().figures.overall.count == sum(map(len, FIVE))
    assert all(store.lines == list(federation.folder.log_lines()) for store in federation.stores)
    assert fairsum("audit", "report", tmp_path).code == 0
    assert "The census lacks site-4" in " ".join(federation.opened().warnings())
    assert "6 of 40" in (tmp_path / "report.html").read_text()


def test_a_slow_site_is_left_behind_and_still_gets_the_outcome(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(4), FIVE)
    federation.advance_to(3)
    assert not federation.coordinator.go_on()  # nobody has answered yet
    federation.transport.downward = lambda site, data: [] if site == 2 else [data]
    federation.transport.drain()
    federation.transport.post(federation.coordinator.go_on())
    federation.transport.drain()
    assert logged(federation, "interruption") == [
        {"type": "interruption", "cause": "site was too slow", "site": "site-2"}
    ]
    assert "lacks the records of site-2" in " ".join(federation.opened().warnings())
    federation.transport.downward = lambda site, data: [data]
    federation.transport.connect(2)
    federation.transport.drain()
    assert federation.stores[2].model_file == federation.folder.model_bytes()


def test_one_hung_member_does_not_keep_out_the_sites_that_wait_to_join(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE, dict.fromkeys((3, 4), (2, "dealing")))
    federation.advance_to(3)
    federation.transport.downward = lambda site, data: [] if site == 0 else [data]
    federation.come_back()
    federation.transport.drain()
    federation.transport.post(federation.coordinator.go_on())
    federation.transport.drain()
    assert federation.opened().log.last_round.cohort == ["site-1", "site-2", "site-3", "site-4"]


def test_a_holder_that_drops_out_of_the_count_is_waited_for(tmp_path):
    plan = study.plan(aggregation={"threshold": 3, "accept_differencing": True})
    parts = [*FIVE[:3], study.records(60, sex="M")]
    federation = Flaky(tmp_path, plan, parts, {0: (0, "contribution")}).play()
    assert logged(federation, "interruption")[-1]["cause"].startswith("too few holders")
    federation.come_back()
    federation.transport.drain()
    assert federation.opened().status == "complete"


@pytest.mark.parametrize(
    ("asked", "cohort", "complaint"),
    [
        (False, range(5), "which it missed"),
        (True, range(4), "other survivors than this site signed"),
    ],
)
def test_a_site_refuses_a_log_with_an_invented_round_or_cohort(tmp_path, asked, cohort, complaint):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)
    run, names = federation.run, federation.proposal.names(cohort)
    finish = run.finish_step

    def lying(finished, relayed):
        if run.step.index != 2:
            return finish(finished, relayed)
        finish(replace(finished, cohort=names), relayed)
        return None if asked else finish(replace(finished, cohort=names), relayed)

    run.finish_step = lying
    with pytest.raises(ProtocolError, match=complaint):
        federation.play()


@pytest.mark.parametrize(
    "change",
    [{"public_key": bytes(31)}, {"escrow": b"short"}, {"abstains": True, "public_key": b""}],
)
def test_a_bad_dealing_costs_only_its_own_site_the_sum(tmp_path, change):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)

    def spoil(dealing):
        for key, value in change.items():
            setattr(dealing, key, value)

    federation.transport.upward = altering("dealing", spoil, (0,), pb.SiteMessage)
    federation.transport.downward = lambda site, data: (
        [data] * (site in federation.coordinator._connected)
    )
    assert federation.play().opened().status == "complete"
    assert logged(federation, "interruption")[0]["site"] == "site-0"


def evaluated_without_one(folder):
    return Flaky(folder, dropouts.plan(4), FIVE, {3: (6, "contribution")}).play()


def test_an_evaluation_with_a_dropout_is_recomputed_from_its_evidence(fairsum, tmp_path):
    federation = evaluated_without_one(tmp_path)
    assert federation.opened().evaluation().figures.overall.count == sum(map(len, FIVE)) - 81
    assert "follows from the sum" in fairsum("audit", "verify", tmp_path).out


@pytest.mark.parametrize(
    ("site", "key"), [(0, "secret"), (3, "secret"), (0, "commitment"), (3, "public_key")]
)
def test_the_evidence_pins_every_seed_and_key(fairsum, tmp_path, site, key):
    file = evaluated_without_one(tmp_path).folder.evidence.path / "round-3" / "unmasking.json"
    stored = json.loads(file.read_text())
    stored["dealers"][site][key] = "11" * 32
    file.write_text(json.dumps(stored))
    assert fairsum("audit", "verify", tmp_path).code == 1


def method_keys(name):
    by_attribute = issubclass(METHODS[name].settings_type, ByAttribute)
    return {"name": name, **({"attribute": "sex"} if by_attribute else {})}


@pytest.mark.parametrize("name", METHODS)
def test_every_method_normalises_by_its_survivors(tmp_path, name):
    """With five equal sites, losing two must change no step."""
    keys = method_keys(name) | {"rounds": 4, "batch_size": 4096}
    keys |= {"smoothing": "none"} if name == "wfds" else {}
    equal, models = [study.records(120)] * 5, []
    for leaves in ({}, dict.fromkeys((0, 3), (2, "contribution"))):
        federation = Flaky(tmp_path / str(len(leaves)), dropouts.plan(3, **keys), equal, leaves)
        for data in federation.data:
            object.__setattr__(data, "batch_seed", 0)
        models.append(federation.play().opened().model().parameters)
    assert logged(federation, "round")[0]["cohort"] == ["site-1", "site-2", "site-4"]
    assert models[1] == pytest.approx(models[0], abs=1e-3)


def test_with_everyone_there_dropout_mode_trains_the_fixed_cohort_s_model(tmp_path):
    fixed = study.plan(method={"rounds": 3})
    expected = Federation(tmp_path / "fixed", fixed, study.sites_of(fixed, FIVE)).complete().model()
    found = Flaky(tmp_path / "flaky", dropouts.plan(3), FIVE).play().opened().model()
    assert found.parameters == pytest.approx(expected.parameters, abs=1e-5)


@pytest.mark.parametrize("name", METHODS)
def test_a_group_with_no_survivor_in_a_round_is_handled(tmp_path, name):
    parts = [*(study.records(60, n, sex="M") for n in range(3)), study.records(90, sex="F")]
    plan = dropouts.plan(3, **method_keys(name), rounds=6)
    first = 3 if name == "wfds" else 2
    federation = Flaky(tmp_path, plan, parts, {3: (first + 1, "dealing")})
    federation.connect()
    federation.until(first + 3)
    federation.come_back()
    federation.transport.drain()
    women = [record["risks"][0] is not None for record in logged(federation, "round")]
    assert women == [True, False, False, False, True, True]
    assert federation.opened().status == "complete"


def noised(name="fedminmax", threshold=4, keys=None, **privacy):
    return private.plan(name, keys, aggregation={"threshold": threshold}, **privacy)


@pytest.mark.parametrize("name", PRIVATE_METHODS)
def test_a_private_method_scales_its_survivors_up_to_the_population(fairsum, tmp_path, name):
    parts, risks = [study.records(500)] * 5, []
    for leaves in ({}, dict.fromkeys((0, 3), (1, "contribution"))):
        folder, plan = tmp_path / str(len(leaves)), noised(name, 3, epsilon=1000)
        risks.append(logged(Flaky(folder, plan, parts, leaves).play(), "round")[0]["risks"])
    assert risks[1] == pytest.approx(risks[0], abs=0.05)
    assert fairsum("audit", "verify", folder).code == 0


def test_a_private_retry_has_fresh_noise_and_is_charged_until_none_is_left(tmp_path):
    federation = Flaky(tmp_path, noised(retries=2), FIVE, dict.fromkeys((3, 4), (2, "shares")))
    released, account = [], federation.stores[0].account
    layout = federation.proposal.schedule[2].layout
    encode = layout.encode
    layout.encode = lambda sums: released.append(encode(sums).buffer.tobytes()) or encode(sums)
    federation.play()
    for _ in range(2):
        federation.leaves = dict.fromkeys((3, 4), (2, "shares"))
        federation.come_back()
        federation.transport.drain()
    assert (account.charge.repeats, account.charge.releases_made) == ({"round": 2}, 5)
    assert len(set(released)) == len(released) == 5 * 4
    federation.come_back()
    federation.transport.drain()
    assert "higher privacy.retries" in federation.opened().log.end.stopped
    assert (len(released), account.charge.releases_made) == (20, 5)


def test_without_retries_no_site_computes_before_enough_others_have_answered(tmp_path):
    federation = Flaky(tmp_path, noised(retries=0), FIVE, dict.fromkeys((3, 4), (2, "dealing")))
    assert federation.play().stores[0].account.charge.last_step == 1
    federation.come_back()
    federation.transport.drain()
    assert federation.opened().status == "complete"


def test_retries_are_paid_for_and_honest_sites_follow_the_threshold():
    plain, retried = (noise_of(noised(threshold=7, retries=n), 10) for n in (0, 4))
    ratios = {stage: retried.multipliers[stage] / z for stage, z in plain.multipliers.items()}
    assert ratios == pytest.approx(dict.fromkeys(ratios, 2**0.5), rel=1e-4)  # 4 rounds, and 4 more
    colluding = private.plan(aggregation={"threshold": 7, "colluders": 3})
    assert (plain.honest_sites, noise_of(colluding, 10).honest_sites) == (6, 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("[aggregation]\nthreshold = 5", "must be from 6 to 10, not 5"),
        ("[aggregation]\nthreshold = 11", "must be from 6 to 10"),
        ("[aggregation]\nthreshold = 6\ncolluders = 2", "must be from 7 to 10"),
        ("[aggregation]\nthreshold = 10\ncolluders = 9", "must be from 11 to 10"),
        ("honest_sites = 6\n[aggregation]\nthreshold = 7\ncolluders = 2", "can be at most 5"),
    ],
)
def test_an_unsafe_threshold_is_refused(fairsum, files, keys, message):
    files[0].write_text(private.PLAN + keys)
    options = ["--data", files[1], "--out", files[0].parent / "run"]
    for command in (["plan", "check"], ["simulate", *options]):
        outcome = fairsum(*command, files[0], "--sites", 10)
        assert (outcome.code, message in outcome.err) == (2, True)


def test_a_site_takes_dropouts_without_noise_only_if_its_policy_says_so(fairsum, tmp_path):
    plan = study.PLAN + "[aggregation]\nthreshold = 3\naccept_differencing = true\n"
    sites = Deployment(fairsum, tmp_path, plan)
    assert "allow_dropouts_without_privacy is not set" in sites.approve(0).err
    (sites.homes[0] / "policy.toml").write_text("allow_dropouts_without_privacy = true\n")
    assert "sums over two sets of sites can be subtracted" in " ".join(sites.approve(0).out.split())


def test_a_site_answers_no_earlier_step_and_no_other_model_in_a_repeat(tmp_path):
    federation = Flaky(tmp_path, dropouts.plan(3), FIVE)
    federation.advance_to(3)
    message = broadcast_after_dealings(federation)
    for step, complaint in (
        (1, "it went back to the census"),
        (2, "second query"),
        (7, "more sums"),
    ):
        message.broadcast.query = pb.Query(step=step).SerializeToString()
        with pytest.raises(ProtocolError, match=complaint):
            federation.sites[0].receive(message.SerializeToString())
