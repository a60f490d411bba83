"""What an earlier release stored still opens. Never remake an archive: add one for a new format."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from fairsum.runs import open_run
from tests.support import stored


@pytest.fixture(
    autouse=True,
    params=sorted(Path(__file__).with_name("stored").iterdir()),
    ids=lambda archive: archive.name,
)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_holds(now, then):
    """A later release may add keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("kind", stored.PLANS)
def test_a_finished_run_verifies_and_gives_the_same_figures_and_predictions(fairsum, kind):
    verified = fairsum("audit", "verify", kind, "--evidence", f"{kind}/evidence")
    assert verified.code == 0, verified.err
    (shown, show), (predicted, predict) = stored.views(kind).items()
    assert_holds(json.loads(fairsum(*show).out), json.loads(Path(shown).read_text()))
    now = pd.read_csv(io.StringIO(fairsum(*predict).out))
    pd.testing.assert_frame_equal(now, pd.read_csv(predicted), atol=1e-5)


def test_a_ledger_shows_the_same_charges(fairsum):
    now = json.loads(fairsum("participant", "ledger", "a", "--json").out)
    assert_holds(now, json.loads(Path("a.ledger").read_text()))


@pytest.mark.parametrize("kind", stored.PLANS)
def test_a_paused_run_goes_on_to_its_end(fairsum, kind):
    paused = Path(f"{kind}-paused")
    assert open_run(paused).status == "unfinished"
    begun = (paused / "audit.jsonl").read_bytes()
    stored.parties(paused.name).run()
    assert open_run(paused).status == "complete"
    assert (paused / "audit.jsonl").read_bytes().startswith(begun)
    assert fairsum("audit", "verify", paused).code == 0
    if kind == "plain":
        resumed = load_file(paused / "model.safetensors")
        for name, undisturbed in load_file("plain/model.safetensors").items():
            np.testing.assert_allclose(resumed[name], undisturbed, atol=1e-5)
