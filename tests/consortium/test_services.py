"""Studies on a standing consortium, with its services as threads on real TLS."""

import csv
import json
import shutil
import sys
import threading
import time
import tomllib
from contextlib import suppress

import grpc
import pytest

import fairsum as api
from fairsum.consortium.services import verify_and_report
from fairsum_coordinator.consortium.studies import Studies
from fairsum_federation.consent import master_key
from fairsum_federation.consent.identity import load_identity, new_site
from fairsum_federation.consent.proposal import load_proposal
from fairsum_federation.files.storage import is_locked
from fairsum_federation.wire import codec, link
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_participant.network.channel import dial, open_channel
from fairsum_participant.network.consortium import Connection
from fairsum_participant.protocol.machine import Site
from fairsum_secagg import masks
from fairsum_secagg.errors import ProtocolError
from tests.support import study
from tests.support.consortium import Members
from tests.support.deployment import wait_until


@pytest.fixture
def three(fairsum, tmp_path):
    with Members(fairsum, tmp_path) as members:
        yield members


@pytest.fixture
def four(fairsum, tmp_path):
    with Members(fairsum, tmp_path, "abcd") as members:
        yield members


def named(name, plan=study.PLAN):
    return plan.replace('"small"', json.dumps(name))


class Gate:
    """Holds up every site that gets a query of the study with this name, until it is opened."""

    def __init__(self, monkeypatch, name):
        self.reached = threading.Event()
        self.opened = threading.Event()
        answer = Site._answer

        def held(site, *arguments):
            if site._proposal.plan.name == name:
                self.reached.set()
                assert self.opened.wait(90)
            return answer(site, *arguments)

        monkeypatch.setattr(Site, "_answer", held)


def test_the_coordinator_sees_who_has_answered_and_an_open_study_holds_up_no_other(three):
    three.serve_hub(slots=1)
    three.serve("abc")
    undecided, refused, wanted = (three.submit(named(name)) for name in ("one", "two", "three"))
    three.approve("ab", undecided)
    three.wait_for_arrival("c", refused)
    assert three.site("decline", "c", refused.id[:8]).code == 0
    three.approve("abc", wanted)

    assert wanted.wait(90).status == "complete"
    with pytest.raises(api.RunError, match="c declined it"):
        refused.wait(90)
    with pytest.raises(TimeoutError):
        undecided.wait(0)
    shown = json.loads(three.ok("coordinator", "studies", three.hub, "--json").out)["studies"]
    assert [each["state"] for each in shown] == ["waiting", "declined", "complete"]
    assert undecided.answers == {"a": "approved", "b": "approved", "c": "not answered"}
    assert "not answered: c" in three.ok("coordinator", "studies", three.hub).out
    assert list(three.inbox("c")) == [undecided.id]

    three.ok("coordinator", "cancel", three.hub, undecided.id)
    assert three.fairsum("coordinator", "wait", three.hub, undecided.id).code == 1
    wait_until(lambda: not three.inbox("c"))
    assert three.site("check", "a").code == 0


def test_a_site_answers_no_query_of_a_study_that_it_has_not_approved(three, monkeypatch):
    # This coordinator calls every site to every study, whatever they have answered.
    monkeypatch.setattr("fairsum_coordinator.consortium.scheduling.has_its_sites", lambda *_: True)
    three.serve_hub()
    three.serve("abc")
    unapproved, approved = three.submit(), three.submit(named("other"))
    three.approve("ab", unapproved)
    wait_until(lambda: unapproved.state == "running")
    three.approve("abc", approved)
    approved.wait(90)

    assert not (three.folder / "c" / "runs" / unapproved.id).exists()
    for site in "abc":
        assert unapproved.id not in (three.folder / site / "releases.jsonl").read_text()
    assert '"epoch"' not in (three.folder / "run-1" / "audit.jsonl").read_text()


def test_a_stalled_study_makes_way_for_a_queued_one_and_then_resumes(three, monkeypatch):
    gate = Gate(monkeypatch, "slow")
    three.serve_hub(slots=1, stall_seconds=1)
    three.serve("abc")
    slow = three.submit(named("slow"))
    three.approve("abc", slow, "--series", 1)
    assert gate.reached.wait(90)
    quick = three.submit()
    model = quick.wait(90).path / "model.safetensors"
    assert three.notes["hub"].said("has stalled")
    gate.opened.set()
    assert (slow.wait(90).path / "model.safetensors").read_bytes() == model.read_bytes()


def test_studies_beyond_a_site_s_limit_queue_and_a_running_one_can_be_cancelled(three, monkeypatch):
    gate = Gate(monkeypatch, "slow")
    three.serve_hub()
    three.serve("ab")
    three.serve("c", capacity=1)
    slow = three.submit(named("slow"))
    three.approve("abc", slow, "--series", 1)
    assert gate.reached.wait(90)
    queued = three.submit()
    wait_until(lambda: set(queued.answers.values()) == {"approved"})
    assert (slow.state, queued.state) == ("running", "queued")
    slow.cancel()
    wait_until(lambda: '"end"' in (three.folder / "run-1" / "audit.jsonl").read_text())
    gate.opened.set()
    with pytest.raises(api.RunError, match="operator cancelled it"):
        slow.wait(90)
    assert api.load_run(three.folder / "run-1").status == "stopped"
    queued.wait(90)


def test_a_site_that_refused_the_coordinator_goes_on_only_with_new_consent(three, monkeypatch):
    answer = Site._answer
    key = load_identity(three.folder / "b", "site").key.public_key()

    def refuse_at_b(site, *arguments):
        if site._key.public_key() == key:
            raise ProtocolError("its query is out of bounds")
        return answer(site, *arguments)

    monkeypatch.setattr(Site, "_answer", refuse_at_b)
    three.serve_hub()
    three.serve("abc")
    submitted = three.submit()
    three.approve("abc", submitted)
    wait_until(lambda: three.notes["b"].said("has halted"))
    wait_until(lambda: submitted.answers["b"] == "not answered")
    assert "out of bounds" in three.inbox("b")[submitted.id]["halted"]
    assert not three.notes["hub"].said("out of bounds")

    monkeypatch.undo()
    assert three.site("approve", "b", submitted.id, "--yes").code == 0
    submitted.wait(90)


def test_a_study_that_fails_at_the_coordinator_can_be_retried(three, monkeypatch):
    monkeypatch.setattr("fairsum_coordinator.consortium.dispatcher._ATTEMPTS", 1)
    three.serve_hub(slots=1)
    three.serve("abc")
    failing = three.submit()
    (stray := three.folder / "run-1" / "notes.txt").write_text("in the way")
    three.approve("abc", failing, "--series", 1)
    with pytest.raises(api.RunError, match=r"holds something other.*coordinator retry"):
        failing.wait(90)
    three.submit().wait(90)
    stray.unlink()
    three.ok("coordinator", "retry", three.hub, failing.id)
    failing.wait(90)


def test_a_lost_site_is_left_out_and_then_replaced_without_losing_the_model(four):
    four.serve_hub()
    four.serve("abcd")
    first = four.submit()
    four.approve("abcd", first)
    start = first.wait(90).path
    four.stop("d")
    plan = study.PLAN.replace("hidden = [5]", f"hidden = [5]\nstart = {json.dumps(str(start))}")
    stranded, without = four.submit(), four.submit(plan, without=["d"])
    told = four.approve("abc", without).out
    assert "The site 'd' is removed." in told
    assert "model.start is added: the run of proposal" in told
    without.wait(90)

    four.init("e", name="d")
    enrolled = four.enrol("abce")
    assert f"{stranded.id[:8]} (small) needs d" in enrolled.err
    assert "last good model" not in enrolled.err
    replaced = four.submit(plan)
    wait_until(lambda: replaced.answers["a"] == "cannot use it")
    assert replaced.id not in four.inbox("a")
    for site in "abc":
        assert "CHANGED KEY: The site 'd'" in four.join(site).out
    four.join("e")
    four.serve("e")
    told = " ".join(four.approve("abce", replaced).out.split())
    assert "did not co-sign" in told
    assert "A site of this name took part from another home" in told
    assert replaced.wait(90).summary()["sites"] == 4
    assert four.fairsum("audit", "verify", four.folder / "run-4", "--replay").code == 0


def test_a_study_outlasts_new_certificates_of_the_coordinator_and_a_site(three):
    three.serve_hub()
    three.serve("ab")
    submitted = three.submit()
    three.approve("ab", submitted)
    three.ok("coordinator", "renew", three.hub)
    assert "can approve no new study" in three.site("renew", "a").out
    three.serve("c")
    three.wait_for_arrival("c", submitted)
    three.stop("c")
    three.approve("c", submitted)
    three.enrol("abc")
    for site in "abc":
        assert "The coordinator has a new certificate" in three.join(site).out
    three.serve("c")
    submitted.wait(90)


def test_a_site_that_was_away_at_the_end_gets_the_log_when_it_returns(four):
    four.serve_hub()
    four.serve("abcd")
    for site in "abcd":
        policy = "format = 1\nallow_dropouts_without_privacy = true\n"
        (four.folder / site / "policy.toml").write_text(policy)
    dropouts = "[aggregation]\nthreshold = 3\naccept_differencing = true\npatience_seconds = 1\n"
    submitted = four.submit(study.PLAN + dropouts)
    four.approve("d", submitted)
    wait_until(lambda: submitted.answers["d"] == "approved")
    four.stop("d")
    four.approve("abc", submitted)
    log = submitted.wait(90).path / "audit.jsonl"
    four.serve("d")
    wait_until(lambda: not Studies(four.hub).open())
    assert (
        four.folder / "d" / "runs" / submitted.id / "audit.jsonl"
    ).read_text() == log.read_text()


def test_the_operator_s_command_gets_a_hostile_name_as_text(three):
    told = three.folder / "told.json"
    script = "import sys, pathlib; pathlib.Path(sys.argv[1]).write_text(sys.stdin.read())"
    name = f"$(touch {three.folder}/owned); `id` \"'"
    three.serve_hub()
    three.serve("a", notify_command=[sys.executable, "-c", script, str(told)])
    submitted = three.submit(named(name))
    wait_until((three.folder / "a" / "inbox" / f"{submitted.id}.told").exists)
    expected = {"format": 1, "event": "waiting", "id": submitted.id, "plan": name}
    assert json.loads(told.read_text()) == expected
    assert not (three.folder / "owned").exists()
    assert three.site("serve", "b", "--notify", "no-such-program now").code == 2


def test_only_a_study_s_own_sites_can_fetch_it_or_answer_for_it(four):
    submitted = four.submit(without=["d"])
    four.serve_hub()
    proposal = load_proposal(Studies(four.hub).proposal_file(submitted.id))

    def calls_of(identity):
        options = link.consortium_options()
        with dial(identity, proposal.coordinator, proposal.address, options) as channel:
            connection = Connection(channel)
            replied = connection.reply({proposal.digest: pb.Answers.ANSWER_APPROVED})
            return connection.fetch(proposal.digest), replied

    assert calls_of(new_site("b")) == (None, False)
    assert calls_of(load_identity(four.folder / "d", "site")) == (None, True)
    assert calls_of(load_identity(four.folder / "a", "site")) == (proposal.file, True)
    wait_until(lambda: submitted.answers["a"] == "approved")
    assert submitted.answers == {"a": "approved", "b": "not answered", "c": "not answered"}


def test_a_sweep_runs_on_one_approval_and_submits_nothing_twice(three):
    three.serve_hub()
    three.serve("abc")
    first = three.submit()
    three.approve("abc", first, "--series", 2)
    (plan := three.folder / "plan.toml").write_text(study.PLAN)
    out = three.folder / "sweep"
    command = ["sweep", plan, "--consortium", three.hub, "--out", out]
    for _ in range(2):
        three.ok(*command, "--set", "method.learning_rate=0.01,0.1")
    with (out / "results.csv").open() as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["complete"] * 2
    assert len(three.client.studies()) == 3
    assert three.fairsum(*command, "--data", three.data("a")).code == 2


def test_submit_refuses_a_bad_plan_a_used_folder_and_too_few_sites(three):
    three.serve_hub()
    (plan := three.folder / "plan.toml").write_text(study.PLAN.replace("rounds", "rouds"))
    command = ["coordinator", "submit", three.hub, plan, "--out", three.folder / "run"]
    refused = three.fairsum(*command)
    assert (refused.code, f"the plan {plan}" in refused.err) == (2, True)
    plan.write_text(study.PLAN)
    assert "at least 3 sites" in three.fairsum(*command, "--without", "a").err
    study_id = three.ok(*command).out.strip()
    assert f"{study_id[:8]} (small) will write to" in three.fairsum(*command).err
    assert [each.id for each in three.client.studies()] == [study_id]
    assert not list((three.hub / "requests").iterdir())
    assert tomllib.loads(study.PLAN)["name"] in repr(three.client.study(study_id[:6]))


def test_a_site_that_leaves_its_calls_open_holds_up_no_other(three):
    submitted = three.submit()
    three.serve_hub()
    assert "Not connected: a, b, c." in three.ok("coordinator", "studies", three.hub).out
    proposal = load_proposal(Studies(three.hub).proposal_file(submitted.id))
    done = threading.Event()

    def channel_of(site):
        identity = load_identity(three.folder / site, "site")
        return dial(identity, proposal.coordinator, proposal.address, link.consortium_options())

    with channel_of("a") as greedy, channel_of("b") as honest:
        check = greedy.stream_unary("/grpc.health.v1.Health/Check")
        calls = []
        for _ in range(50):  # more than the server has threads. None sends its request
            calls.append(check.future(iter(done.wait, True)))
            time.sleep(0.01)
        wait_until(calls[-1].done)
        fetched = Connection(honest).fetch(proposal.digest)
        done.set()
    assert fetched == proposal.file


def test_a_site_leaves_at_once_although_the_coordinator_holds_up_its_answers(three, monkeypatch):
    three.serve_hub()
    three.serve("abc")
    submitted = three.submit()
    three.approve("bc", submitted)
    three.stop("c")  # so the study, once it is called, waits for ever
    monkeypatch.setattr("fairsum_coordinator.consortium.scheduling.has_its_sites", lambda *_: True)
    three.approve("a", submitted)
    wait_until(lambda: is_locked(three.folder / "a" / "runs" / submitted.id))
    three.stop("b")

    is_held = threading.Event()
    released = threading.Event()
    monkeypatch.setattr(Connection, "reply", lambda *_: is_held.set() or released.wait(60))
    monkeypatch.setattr("fairsum_participant.consortium.decisions._LETTING_GO_SECONDS", 10)
    three.submit()
    assert is_held.wait(60)
    declined = three.site("decline", "a", submitted.id)
    released.set()
    assert declined.code == 0


def test_like_studies_that_run_at_once_on_encrypted_keys_share_no_mask(three, monkeypatch):
    monkeypatch.setattr(master_key, "_LOG2_COST", 10)
    (passphrase := three.folder / "passphrase").write_text("correct horse")
    three.ok("coordinator", "passphrase", three.hub, "--new", passphrase)
    for site in "abc":
        assert three.site("passphrase", site, "--new", passphrase).code == 0
    monkeypatch.setattr(master_key, "_unlocked", {})
    monkeypatch.setenv("FAIRSUM_PASSPHRASE_FILE", str(passphrase))
    add_masks = masks.add_masks
    keys = []
    all_have_begun = threading.Barrier(6)

    def noting_keys(vector, given):
        keys.extend(given)
        if len(keys) <= 12:
            all_have_begun.wait(60)
        add_masks(vector, given)

    monkeypatch.setattr(masks, "add_masks", noting_keys)
    three.serve_hub()
    three.serve("abc")
    both = [three.submit(), three.submit()]
    three.approve("abc", both[0], "--series", 1)
    first, second = ((each.wait(90).path / "model.safetensors").read_bytes() for each in both)
    assert first == second
    # Two studies of eight sums and three pairs. Each key is added once and subtracted once.
    assert (len(keys), len(set(keys)), len(dict(keys))) == (96, 96, 48)


def test_a_study_rests_if_a_site_keeps_interrupting_it(three, monkeypatch):
    monkeypatch.setattr("fairsum_coordinator.consortium.scheduling.has_its_sites", lambda *_: True)
    monkeypatch.setattr("fairsum_coordinator.consortium.dispatcher._IDLE_RECORDS_PER_SITE", 1)
    proposal = load_proposal(Studies(three.hub).proposal_file(three.submit().id))
    three.serve_hub()
    hello = pb.Hello(protocol_version=codec.PROTOCOL_VERSION, proposal_digest=proposal.digest)
    identity = load_identity(three.folder / "a", "site")

    def interrupt():
        with suppress(grpc.RpcError):
            list(join(iter([pb.SiteMessage(hello=hello).SerializeToString()])))
        return three.notes["hub"].said("interrupted again and again")

    with open_channel(identity, proposal) as channel:
        join = channel.stream_stream(f"/{codec.SERVICE}/{codec.METHOD}")
        wait_until(interrupt)
    wait_until(lambda: three.client.studies()[0].state != "running")


def test_a_site_that_was_stopped_before_its_report_writes_it_when_it_starts_again(three):
    three.serve_hub()
    three.serve("abc")
    submitted = three.submit()
    three.approve("abc", submitted)
    assert submitted.wait(90).status == "complete"
    run = three.folder / "a" / "runs" / submitted.id
    wait_until(lambda: b'"seal"' in (run / "audit.jsonl").read_bytes())
    three.stop("a")
    damaged = shutil.copytree(run, run.with_name("0" * 40))
    (damaged / "model.safetensors").write_bytes(b"")
    three.serve("a", conclude=verify_and_report)
    wait_until((run / "report.html").exists)
    assert three.notes["a"].said(f"the report of {damaged} cannot be written")
