"""Homes and runs as a release leaves them on disk, for later releases to open.

`python -m tests.support.stored ARCHIVE` writes today's. Its keys protect only made-up rows.
"""

import contextlib
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from coordinator.machine import Coordinator
from coordinator.run import Run
from fairsum.memory_transport import MemoryTransport
from federation.identity import load_identity
from federation.observer import Observer
from federation.proposal import load_proposal
from federation.run_folder import RunFolder
from participant.home import Home
from participant.machine import Site
from tests.support import private, study

SITES = "abcd"
PLANS = {
    "plain": study.PLAN,
    "private": private.PLAN,
    "dropouts": private.PLAN + "\n[aggregation]\nthreshold = 3\n",
}
DAYS = ("--days", "36500")


def parties(name):
    """The state machines on the files of the working folder."""
    proposal, sites = load_proposal(Path(f"{name}.json")), []
    for home in (Home(Path(site)) for site in SITES):
        data = home.approved_data(*home.approved(proposal))
        folder = home.run_folder(proposal.digest)
        sites.append(Site(proposal, home.identity.key, data, folder, Observer()))
    Path(name).mkdir(exist_ok=True)
    key = load_identity(Path("hub"), "coordinator").key
    run = Run(RunFolder(Path(name)), proposal, key, Observer())
    return MemoryTransport(Coordinator(run, Observer()), sites)


def views(name):
    """Commands, by the file that holds what they printed."""
    return {
        f"{name}.show": ("audit", "show", name, "--json"),
        f"{name}.predictions": ("predict", name, "a.csv"),
    }


def _fairsum(*arguments):
    return subprocess.check_output([sys.executable, "-m", "fairsum", *arguments], text=True)


def _approve(name, plan):
    Path("plan.toml").write_text(plan)
    cards = [part for site in SITES for part in ("--card", f"{site}/card.json")]
    where = ["--address", "127.0.0.1:8443", "--out", f"{name}.json"]
    _fairsum("coordinator", "propose", "hub", "plan.toml", *cards, *where)
    for site in SITES:
        _fairsum("participant", "approve", site, f"{name}.json", "--data", f"{site}.csv", "--yes")


def _pause(name):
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


def _write():
    _fairsum("coordinator", "init", "hub", "--host", "127.0.0.1", *DAYS)
    for seed, site in enumerate(SITES):
        study.write_csv(Path(f"{site}.csv"), study.records(120, seed))
        _fairsum("participant", "init", site, "--name", f"site {site}", *DAYS)
        Path(site, "policy.toml").write_text("format = 1\nmax_epsilon = 30.0\n")
    for kind, plan in PLANS.items():
        _approve(f"{kind}-paused", plan)
        _pause(f"{kind}-paused")
        _approve(kind, plan)
        parties(kind).run()
        for file, command in views(kind).items():
            Path(file).write_text(_fairsum(*command))
    Path("a.ledger").write_text(_fairsum("participant", "ledger", "a", "--json"))
    for file in Path().glob("*/approvals/*.json"):  # so that the folder can be anywhere
        approval = json.loads(file.read_text())
        file.write_text(json.dumps(approval | {"data": Path(approval["data"]).name}))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _write()
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(".")
