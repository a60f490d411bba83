"""Real coordinators and agents on loopback: killed in turn, many, large and long. Linux only."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from experiments import run

from fairsum.results.runs import open_run, own_evidence
from fairsum_federation.consent.addresses import Address
from fairsum_federation.consent.identity import create_home, new_coordinator
from fairsum_federation.consent.proposal import propose
from fairsum_federation.observer import Observer
from fairsum_federation.plan.plan import Plan
from fairsum_participant.governance.home import Home, init_site
from fairsum_participant.service import participate

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.deployment import free_port, wait_until
from tests.support.relay import Relay

PATIENCE = 1800


class Study:
    """Adult's first `rows`, dealt to the sites. `tables` replace those of its plan."""

    def __init__(self, adult: Path, sites: int, rows: int | None = None, **tables: object) -> None:
        self.folder, self.port = Path(tempfile.mkdtemp(dir=adult.parent)), free_port()
        plan = Plan.model_validate(tomllib.loads((adult / "plan.toml").read_text()) | tables)
        hub, self.homes = new_coordinator("127.0.0.1"), [self.folder / str(n) for n in range(sites)]
        create_home(self.folder / "hub", hub)
        cards = [init_site(home, home.name) for home in self.homes]
        self.proposal = propose(hub, plan, cards, Address("127.0.0.1", self.port))
        (self.folder / "proposal.json").write_bytes(self.proposal.file)
        for name in ("train", "test"):
            header, *lines = (adult / f"{name}.csv").read_text().splitlines(keepends=True)
            for number, home in enumerate(self.homes):
                (home / f"{name}.csv").write_text("".join([header, *lines[number:rows:sites]]))
        for home in map(Home, self.homes):
            files = home.path / "train.csv", home.path / "test.csv"
            home.approve(self.proposal, *files, home.load_data(self.proposal, *files, Observer()))

    def start(self, party: Path | None, *options: str) -> subprocess.Popen[bytes]:
        """A site's agent, or without one the coordinator."""
        hub = ["coordinator", "run", "hub", "proposal.json", "--out", "run", *options]
        command = [
            sys.executable,
            "-m",
            "fairsum",
            *(["participant", "run", party] if party else hub),
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.folder, **quiet)

    def wait_for_round(self, number: int) -> None:
        log, mark = (
            self.folder / "run" / "audit.jsonl",
            f'"type":"round","round":{number},'.encode(),
        )
        wait_until(lambda: time.sleep(0.1) or (log.exists() and mark in log.read_bytes()), PATIENCE)

    def verified(self) -> dict[str, object]:
        done = open_run(self.folder / "run", self.proposal, own_evidence(self.folder / "run"))
        assert done.status == "complete"
        assert done.model() is not None
        interruptions = sum(each.count for each in done.history.interruptions.values())
        return {
            "model": done.log.model[:16],
            "epochs": done.history.epochs,
            "interruptions": interruptions,
        }


def finish(processes: list[subprocess.Popen[bytes]]) -> None:
    assert [process.wait(PATIENCE) for process in processes] == [0] * len(processes)


def megabytes(process: subprocess.Popen[bytes], key: str) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{key}:\s+(\d+)", status)[1]) // 1024


def show(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def faults(adult: Path) -> None:
    method = {"name": "fedminmax", "groups": ["sex", "income"], "rounds": 300}
    private = {"privacy": {"epsilon": 1, "delta": 1e-5}}
    for fault, tables in (("none", {}), ("SIGKILL", {}), ("relay", {}), ("SIGKILL", private)):
        study = Study(adult, 3, method=method, network={"keepalive_seconds": 2}, **tables)
        parties, behind = [None, *study.homes], free_port()
        listen = ["--listen", f"127.0.0.1:{behind}"]
        with Relay(study.port, behind) as relay:
            running = [study.start(party, *listen) for party in parties]
            for turn, party in enumerate(parties):
                study.wait_for_round(50 * (turn + 1))
                if fault == "SIGKILL":
                    running[turn].kill()
                    running[turn].wait()
                    running[turn] = study.start(party, *listen)
                elif fault == "relay":
                    (relay.stall if turn % 2 else relay.cut)()
            finish(running)
        digest = study.proposal.digest
        charges = [Home(home).ledger.account(digest).read() for home in study.homes if tables]
        spent = [
            f"{c.releases_made} of {c.releases_allowed}, epsilon {c.cost.epsilon}" for c in charges
        ]
        show(fault=fault, **study.verified(), releases=spent)


def _with_agents_in_threads(study: Study) -> None:
    """So many agents, each with its own torch, would not fit one small machine."""
    start, coordinator, peak = time.monotonic(), study.start(None), 0
    with ThreadPoolExecutor(len(study.homes)) as pool:
        agents = [
            pool.submit(participate, Home(h), study.proposal, "cpu", Observer())
            for h in study.homes
        ]
        while not any(agent.done() for agent in agents):
            peak = max(peak, megabytes(coordinator, "VmHWM"))
            time.sleep(0.1)
        assert all(agent.result().sealed for agent in agents)
    finish([coordinator])
    plan = study.proposal.plan
    show(
        sites=len(study.homes),
        threshold=plan.aggregation.threshold,
        parameters=plan.problem.parameters,
        rounds=plan.method.rounds,
        seconds=round(time.monotonic() - start),
        coordinator_peak_megabytes=peak,
        **study.verified(),
    )


def many(adult: Path) -> None:
    _with_agents_in_threads(Study(adult, 100))
    method = {"name": "fedminmax", "groups": ["sex", "income"], "rounds": 5}
    aggregation = {"threshold": 67, "patience_seconds": 300}
    privacy = {"epsilon": 1, "delta": 1e-5}
    _with_agents_in_threads(
        Study(adult, 100, method=method, aggregation=aggregation, privacy=privacy)
    )


def large(adult: Path) -> None:
    model, method = (
        {"kind": "mlp", "hidden": [3260, 3260]},
        {"name": "fedminmax", "groups": ["sex"]},
    )
    for sites in (5, 15):
        _with_agents_in_threads(
            Study(adult, sites, 600, model=model, method=method | {"rounds": 1})
        )


def long(adult: Path) -> None:
    study = Study(adult, 3, 600, method={"name": "fedminmax", "groups": ["sex"], "rounds": 5200})
    running = [study.start(party) for party in (None, *study.homes)]
    for number in (500, 2500, 5000):
        study.wait_for_round(number)
        coordinator, agent = (megabytes(process, "VmRSS") for process in running[:2])
        show(round=number, coordinator_megabytes=coordinator, agent_megabytes=agent)
    finish(running)
    show(**study.verified())


def main() -> None:
    tables = {table.__name__: table for table in (faults, many, large, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=tables, help="default: all of them")
    parser.add_argument("--adult", metavar="DIR", help="if already downloaded")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # the parties share this machine's cores
    with tempfile.TemporaryDirectory() as scratch:
        adult, source = Path(scratch) / "adult", ["--from", options.adult] * bool(options.adult)
        run("fairsum", "data", "adult", "--out", adult, *source)
        for name in options.table or tables:
            print(f"\n{name}", flush=True)
            tables[name](adult)


if __name__ == "__main__":
    main()
