"""Homes and runs as a release leaves them on disk, for later releases to open.

`python -m tests.support.stored ARCHIVE` writes today's. Its keys protect only made-up rows. There
are enough of those for every figure to be published, so a changed figure fails verification.
"""

import contextlib
import io
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from fairsum import cli
from fairsum.simulation.memory_transport import MemoryTransport
from fairsum_coordinator.machine import Coordinator
from fairsum_coordinator.run import Run
from fairsum_federation.consent.identity import load_identity
from fairsum_federation.consent.proposal import load_proposal
from fairsum_federation.files.run_folder import RunFolder
from fairsum_federation.observer import Observer
from fairsum_participant.governance.approvals import Approvals
from fairsum_participant.governance.home import Home
from fairsum_participant.protocol.machine import Site
from tests.support import plugins, study

SITES = "abcd"
DAYS = ("--days", "36500")
ROWS = 1500

_PRIVACY = "\n[privacy]\nepsilon = 20\ndelta = 1e-5\n"
_THRESHOLD = "\n[aggregation]\nthreshold = 3\n"
_BY_AGE = (  # few young people are ill, so this plan alone has figures that are withheld
    study.PLAN.replace("rounds = 4", "rounds = 12\nlearning_rate = 0.1")
    + "\n[evaluation]\nholdout = 0.5\n"
)
_BY_SEX = _BY_AGE.replace("attributes.age.edges = [50]\n", "")
_PLAIN = _BY_AGE.replace("age.edges = [50]", 'ward.values = ["north", "south", "east"]')
_WFDS = _BY_SEX.replace('"fedminmax"\ngroups = ["sex"]', '"wfds"\nattribute = "sex"')
_ILL = 'label.ill.values = ["no", "yes"]'
_COST = "label.cost.range = [0, 1000]"
_EVENT = 'label.ill = { values = ["no", "yes"], time = "days", edges = [0, 30, 100] }'
_GLM = study.PLAN.replace('"mlp"\nhidden = [5]', '"linear"').replace(
    '"fedminmax"\ngroups = ["sex"]\nrounds = 4', '"glm"'
)
_PEOPLE = _BY_SEX.replace("[data]\n", '[data]\nid = "person"\n')

# The plans that train. Each has a finished run, and one that is paused in its second round.
TRAINING = {
    "plain": _PLAIN,
    "private": _PLAIN + _PRIVACY,
    "small-cells": _BY_AGE,
    "dropouts": _BY_SEX + _PRIVACY + _THRESHOLD,
    "sampled": _BY_SEX + "\n[privacy]\nepsilon = 8\ndelta = 1e-12\nsampling_rate = 0.3\n",
    "multi-class": _BY_SEX.replace(
        'label.ill.values = ["no", "yes"]', 'label.stage.values = ["early", "middle", "late"]'
    ),
    "private-wfds": _WFDS + _PRIVACY + _THRESHOLD,
    "plug-in": _BY_SEX.replace('"mlp"\nhidden = [5]', '"gated"\nwidth = 3').replace(
        '"fedminmax"', '"parity"'
    ),
    "people": _PEOPLE + '[decision]\nrule = "top"\nshare = 0.4\n',
    "trees": _BY_SEX.replace('"mlp"\nhidden = [5]', '"trees"').replace("rounds = 12", "rounds = 4")
    + '[calibration]\nkind = "isotonic"\nby = "sex"\n',
    "candidates": _BY_SEX
    + _PRIVACY
    + '[validation]\nevery = 4\ncandidates = [{}, { "model.kind" = "additive" }]\n'
    + '[calibration]\nkind = "platt"\n'
    + '[decision]\nrule = "equal_opportunity"\nattribute = "sex"\n',
    "start": _BY_SEX.replace("hidden = [5]", 'hidden = [5]\nstart = "dropouts"') + _PRIVACY,
    "number": _BY_SEX.replace(_ILL, f"{_COST}\nweight.weight.range = [0, 5]\nmerge_rare = true"),
    "event": _BY_SEX.replace(_ILL, _EVENT) + _PRIVACY + "[description]\n",
    "glm": _GLM.replace(_ILL, _EVENT).replace("attributes.age.edges = [50]\n", ""),
    "newton": _BY_SEX.replace('"mlp"\nhidden = [5]', '"linear"').replace(
        "learning_rate = 0.1", 'recipe = "newton"'
    ),
    "inferred": _BY_SEX.replace("rounds = 12", 'rounds = 4\nunknown = "infer"')
    .replace("attributes.sex.values", "attributes.told.values")
    .replace('["sex"]', '["told"]'),
}
EVALUATING = {
    "score": """
format = 1
name = "a score"
method = { name = "evaluate", score = "score", score_range = [0, 1], threshold = 0.5 }
data.label.ill.values = ["no", "yes"]
data.attributes.sex.values = ["F", "M"]
""",
    "bands": """
format = 1
name = "a score without a label"
data.attributes.sex.values = ["F", "M"]

[method]
name = "evaluate"
score = "score"
score_range = [0, 1]
threshold = "median"
bands = { low = 0, high = 0.6 }
""",
    "description": f"""
format = 1
name = "a description"
method.name = "describe"
data.{_EVENT}
data.attributes.sex.values = ["F", "M"]
data.features.dose.range = [0, 50]
data.features.ward.values = ["north", "south", "east"]
""",
    "trained": 'format = 1\nname = "a model"\nmethod = { name = "evaluate", run = "people" }\n',
}
# Masked vectors do not compress, so these runs lose their replay evidence, as a user's may.
_WITHOUT_REPLAY = {"plain", "small-cells", "people", "plug-in", "glm", "score"}


def parties(name):
    """The state machines on the files of the working folder."""
    proposal, sites = load_proposal(Path(f"{name}.json")), []
    for home in (Home(Path(site)) for site in SITES):
        data = home.approved_data(*home.approved(proposal))
        folder = home.run_folder(proposal.digest)
        sites.append(Site(proposal, home.identity.key, data, folder, Observer()))
    Path(name).mkdir(exist_ok=True)
    key = load_identity(Path("hub"), "coordinator").key
    earlier = proposal.plan.earlier_model
    kept = earlier and Path("hub", "models", f"{earlier.model_file_sha256}.safetensors")
    run = Run(RunFolder(Path(name)), proposal, key, Observer(), kept and kept.read_bytes())
    return MemoryTransport(Coordinator(run, Observer()), sites)


def _records(seed):
    """People have two rows each. Some ids differ only in case, or in leading zeros."""
    rows = study.records(ROWS, seed)
    for number, row in enumerate(rows):
        level = (int(row["age"]) - 20) / 60 + (row["ill"] == "yes") + float(row["dose"]) % 1
        spellings = ["P{}", "P{}", "p{}", "p{}", "{}", "0{}"]
        row["person"] = spellings[number % 6].format(number // 6)
        row["stage"] = ["early", "middle", "late"][min(int(level), 2)]
        row["score"] = f"{level / 3:.3f}"
        row["cost"] = f"{100 * level + number % 50:.0f}"
        row["days"] = str(1 + number * 37 % 150)
        row["weight"] = str(1 + number % 3)
        row["told"] = "" if number % 2 else row["sex"]
    return rows


def _fairsum(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            cli.run(list(arguments))
        except SystemExit as stop:
            if stop.code:
                raise
    return printed.getvalue()


def _approve(name, plan):
    Path("plan.toml").write_text(plan)
    cards = [part for site in SITES for part in ("--card", f"{site}/card.json")]
    where = ["--address", "127.0.0.1:8443", "--out", f"{name}.json"]
    _fairsum("coordinator", "propose", "hub", "plan.toml", *cards, *where)
    for site in SITES:
        _fairsum("participant", "approve", site, f"{name}.json", "--data", f"{site}.csv", "--yes")


def pause(name):
    """In the second round, which only the first site has answered."""
    transport = parties(name)
    for site in range(len(SITES)):
        transport.connect(site)
    releases = Path("a/releases.jsonl")
    while '"type":"round"' not in Path(name, "audit.jsonl").read_text():
        assert transport.deliver_one()
    before = releases.read_text()
    while releases.read_text() == before:
        assert transport.deliver_one()


def _finish(name, plan):
    _approve(name, plan)
    parties(name).run()
    if name in _WITHOUT_REPLAY:
        shutil.rmtree(Path(name, "evidence/replay"))
    Path(f"{name}.show").write_text(_fairsum("audit", "show", name, "--json"))
    if Path(name, "model.safetensors").exists() or name == "trained":
        Path(f"{name}.predictions").write_text(_fairsum("predict", name, "new.csv"))


def _write():
    _fairsum("coordinator", "init", "hub", "--host", "127.0.0.1", *DAYS)
    study.write_csv(Path("new.csv"), study.records(40, 9) + study.records(2, dose="?", ward=""))
    for seed, site in enumerate(SITES):
        study.write_csv(Path(f"{site}.csv"), _records(seed))
        _fairsum("participant", "init", site, "--name", f"site {site}", *DAYS)
        policy = "format = 1\nmax_epsilon = 300.0\nallow_dropouts_without_privacy = true\n"
        Path(site, "policy.toml").write_text(policy)
    for name, plan in TRAINING.items():
        _approve(f"{name}-paused", plan)
        pause(f"{name}-paused")
        _finish(name, plan)
    for name, plan in EVALUATING.items():
        _finish(name, plan)
    Path("a.ledger").write_text(_fairsum("participant", "ledger", "a", "--json"))
    for file in Path().glob("*/approvals/*.json"):  # so that the folder can be anywhere
        approval = Approvals(file.parent).read(file.stem)
        moved = approval.model_copy(update={"data": Path(approval.data).name})
        Approvals(file.parent).save(moved)


def _install_the_example_plug_in(folder):
    plugins.install(folder, plugins.example_project())
    sys.path += [str(folder), str(plugins.EXAMPLE)]
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path[-2:])


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as packages, tempfile.TemporaryDirectory() as scratch:
        _install_the_example_plug_in(Path(packages))
        with contextlib.chdir(scratch):
            _write()
            with tarfile.open(archive, "x:xz") as tar:
                tar.add(".")
