import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.audit_log import AuditLog
from federation.errors import VerificationError
from federation.log_records import Entry
from federation.verifier import verify_log
from tests.support.federation import Federation


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    federation = Federation(tmp_path_factory.mktemp("run"))
    federation.complete()
    return federation


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.folder.path, tmp_path / "copy")


def test_an_untouched_run_verifies(fairsum, finished, run):
    outcome = fairsum("audit", "verify", run, "--proposal", finished.folder.proposal_file)
    assert outcome.code == 0
    assert "signed all 8 records" in outcome.out
    assert "Not proved" in outcome.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda x: [*x[:3], x[3].replace(b'"risks":[0.', b'"risks":[1.'), *x[4:]],
            "record 3 (line 4) was changed",
        ),
        (lambda x: x[:3] + x[4:], "record 3 (line 4) does not follow"),
        (lambda x: [*x[:2], x[3], x[2], *x[4:]], "record 2 (line 3) does not follow"),
        (lambda x: [*x, x[-1]], "record 8 (line 9) does not follow"),
        (lambda x: [*x[:-1], x[-1][:50]], "record 7 (line 8) is not a signed record"),
        (lambda x: x[:-1], "unfinished, or its log was cut short"),
        (lambda x: [], "unfinished, or its log was cut short"),
    ],
)
def test_verification_names_the_first_bad_record(fairsum, run, change, message):
    log = run / "audit.jsonl"
    log.write_bytes(b"".join(change(log.read_bytes().splitlines(keepends=True))))
    outcome = fairsum("audit", "verify", run)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_a_swapped_or_missing_model_fails(fairsum, files, run):
    model = run / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-4] + bytes(4))
    for outcome in (fairsum("audit", "verify", run), fairsum("predict", run, files[1])):
        assert outcome.code == 1
        assert "not the one that the log names" in outcome.err
    model.unlink()
    assert "model file is missing" in fairsum("audit", "verify", run).err


def test_a_run_of_another_proposal_fails(fairsum, run, tmp_path):
    other = Federation(tmp_path / "other").folder.proposal_file
    outcome = fairsum("audit", "verify", run, "--proposal", other)
    assert outcome.code == 1
    assert "another proposal" in outcome.err


@pytest.mark.parametrize(
    ("left_out", "message"),
    [(0, "one start record"), (3, "where the plan has round 2"), (6, "ends the run before")],
)
def test_the_coordinator_cannot_sign_a_log_with_a_gap(finished, left_out, message):
    entries = [json.loads(line) for line in finished.folder.log_lines()]
    records = [Entry.model_validate({k: e[k] for k in Entry.model_fields}).record for e in entries]
    del records[left_out]
    log = AuditLog(finished.proposal)
    with pytest.raises(VerificationError, match=message):
        [log.write(record, finished.hub.key) for record in records]


@given(st.data())
def test_any_changed_byte_fails(finished, data):
    text = bytearray(finished.folder.log_file.read_bytes().rstrip())
    text[data.draw(st.integers(0, len(text) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(VerificationError):
        verify_log(finished.proposal, bytes(text).split(b"\n"))
