"""A party whose code would sum otherwise than the proposal says refuses, and says who upgrades."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fairsum_fairness.phases.census import Census
from fairsum_federation.consent import first_format, identity, proposal
from fairsum_federation.program import compiler, manifest
from fairsum_federation.release import RELEASE
from fairsum_secagg.noise import Source
from tests.support import private
from tests.support.deployment import Deployment
from tests.support.federation import Federation


def another_scale(patch):
    patch.setattr("fairsum_federation.program.encodings.STATISTIC_BOUND", 2.0**28)


def another_shape(patch):
    usual = Census.fields.fget

    def fields(census):
        first, *rest = usual(census)
        return replace(first, shape=(2,)), *rest

    patch.setattr(Census, "fields", property(fields))


def at_release(patch, release):
    for module in (manifest, proposal):
        patch.setattr(module, "RELEASE", release)


@pytest.mark.parametrize(
    ("change", "key"), [(another_scale, "total.scale"), (another_shape, "records.shape")]
)
@pytest.mark.parametrize(
    ("release", "advice"),
    [
        ("0.1.9", "This machine must upgrade"),
        ("99.0.0", "The coordinator must upgrade"),
        (RELEASE, "one of the two installations was changed"),
    ],
)
def test_a_site_that_derives_otherwise_refuses_at_approve_and_at_run(
    fairsum, tmp_path, monkeypatch, change, key, release, advice
):
    sites = Deployment(fairsum, tmp_path)
    assert sites.approve(0).code == 0
    change(monkeypatch)
    at_release(monkeypatch, release)
    home = sites.homes[0]
    for outcome in (
        sites.approve(1),
        fairsum("participant", "run", home),
        fairsum("participant", "run", home, sites.proposal_file),
    ):
        said = " ".join(outcome.err.split())
        assert (outcome.code, key in said, advice in said) == (2, True, True), said
    assert not list(sites.homes[1].glob("ledger/*.charge"))


def test_another_release_that_derives_the_same_takes_part(fairsum, tmp_path, monkeypatch):
    sites = Deployment(fairsum, tmp_path, private.PLAN)
    at_release(monkeypatch, "99.0.0")
    assert sites.approve(0).code == 0


def test_the_manifest_is_signed(fairsum, tmp_path):
    sites = Deployment(fairsum, tmp_path)
    document = json.loads(sites.proposal_file.read_text())
    document["manifest"]["phases"]["census"]["fields"]["total"]["scale"] *= 4
    sites.proposal_file.write_text(json.dumps(document))
    assert "changed after the coordinator signed it" in sites.approve(0).err


def test_a_key_from_a_newer_release_is_explained_by_that(fairsum, tmp_path):
    sites = Deployment(fairsum, tmp_path)
    document = json.loads(sites.proposal_file.read_text())
    document["manifest"]["release"] = "99.0.0"
    document["plan"]["later"] = {}
    sites.proposal_file.write_text(json.dumps(document))
    assert "This machine must upgrade" in " ".join(sites.approve(0).err.split())


@pytest.fixture
def old_cards(fairsum, tmp_path, monkeypatch):
    """Their certificates have another extension in place of the release's."""
    unknown = identity.x509.UnrecognizedExtension(identity.x509.ObjectIdentifier("2.25.1"), b"")
    with monkeypatch.context() as patch:
        patch.setattr(identity, "release_extension", lambda: unknown)
        return Deployment(fairsum, tmp_path)


def test_a_card_without_a_release_gets_format_1_and_both_sides_are_told(old_cards, tmp_path):
    assert json.loads(old_cards.proposal_file.read_text())["format"] == 1
    for outcome in (old_cards.propose(tmp_path / "again.json"), old_cards.approve(0)):
        said = " ".join((outcome.out + outcome.err).split())
        assert "cards from Fairsum 0.1: site a, site b, site c. It has no manifest" in said


def test_a_policy_can_refuse_format_1_and_renewed_cards_get_format_2(old_cards, fairsum, tmp_path):
    (old_cards.homes[0] / "policy.toml").write_text("format = 1\nrequire_manifest = true\n")
    assert "require_manifest is set" in " ".join(old_cards.approve(0).err.split())
    for home in old_cards.homes:
        assert fairsum("participant", "renew", home).code == 0
    old_cards.propose(tmp_path / "new.json")
    assert old_cards.approve(0, tmp_path / "new.json").code == 0


def test_wfds_s_public_term_gives_the_same_model_from_the_server_as_from_the_sites(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(Source, "rounded_normal", lambda _, centres, __: np.rint(centres))
    plan = private.plan("wfds", {"strength": 50}, epsilon=500)

    def trained(name, **versions):
        with monkeypatch.context() as patch:
            chosen = first_format.VERSIONS | versions
            patch.setattr(proposal, "compile_plan", lambda *_: compiler.compile_plan(plan, chosen))
            return Federation(tmp_path / name, plan).complete().model().parameters

    by_server = trained("server", rounds=2)
    assert by_server == pytest.approx(trained("sites", rounds=1), abs=1e-3)
    monkeypatch.setattr("fairsum_fairness.private.wfds.PrivateWfds.public_terms", lambda *_: {})
    assert by_server != pytest.approx(trained("neither", rounds=2), abs=1e-2)


def test_approve_warns_of_a_phase_in_an_older_version(fairsum, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        older = [each for each in compiler.PHASES if (each.kind, each.version) != ("rounds", 2)]
        patch.setattr(compiler, "PHASES", older)
        sites = Deployment(fairsum, tmp_path)
    assert "than this site knows: rounds." in " ".join(sites.approve(0).out.split())
