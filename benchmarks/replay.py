"""Replay beside a simulation of the same plan, and a service round with and without its evidence.

The service has a process for each party. Its rounds are timed on the Adult plan, and on the plan of
service.py, where sites compute almost nothing and the evidence weighs most.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import service

from fairsum.plans import read_plan
from fairsum_federation.consent.addresses import Address
from fairsum_federation.consent.identity import create_home, new_coordinator
from fairsum_federation.consent.proposal import propose
from fairsum_federation.observer import Observer
from fairsum_federation.plan.plan import Plan
from fairsum_federation.program import replay_size
from fairsum_participant.governance.home import Home, init_site

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.deployment import free_port

PLAN = Path(__file__).parents[1] / "tests" / "plans" / "adult-fedminmax.toml"
SITES = 5
FEW_ROUNDS = 30  # a short run, whose CPU time is mostly that of starting


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def timed(*arguments: object) -> dict[str, float]:
    """The wall and CPU seconds of a whole command."""
    command = [sys.executable, "-m", "fairsum", *map(str, arguments)]
    wall = time.perf_counter()
    cpu = cpu_seconds()
    subprocess.run(command, check=True, capture_output=True)
    return {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}


def medians(figures: list[dict[str, float]]) -> dict[str, float]:
    return {key: round(statistics.median(each[key] for each in figures), 4) for key in figures[0]}


def beside_a_simulation(data: Path, repeats: int) -> dict[str, object]:
    times: dict[str, list[dict[str, float]]] = {"simulate": [], "verify": [], "replay": []}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch) / "run"
            options = ["--data", data, "--sites", SITES, "--out", run]
            times["simulate"].append(timed("simulate", PLAN, *options))
            times["verify"].append(timed("audit", "verify", run))
            times["replay"].append(timed("audit", "verify", run, "--replay"))
            size = (run / "evidence" / "replay" / "sums.bin").stat().st_size
    return {name: medians(each) for name, each in times.items()} | {"bytes": size}


def prepare_adult(
    folder: Path, data: Path, rounds: int, port: int = 0, aggregation: dict | None = None
) -> None:
    document = read_plan(PLAN).plan.model_dump(exclude_none=True)
    document["method"]["rounds"] = rounds
    document["aggregation"] = aggregation or {}
    hub = new_coordinator("127.0.0.1")
    create_home(folder / "hub", hub)
    homes = [folder / f"site-{n}" for n in range(SITES)]
    cards = [init_site(home, home.name) for home in homes]
    address = Address("127.0.0.1", port or free_port())
    proposal = propose(hub, Plan.model_validate(document), cards, address)
    (folder / "proposal.json").write_bytes(proposal.file)
    header, *rows = data.read_text().splitlines(keepends=True)
    for n, home in enumerate(map(Home, homes)):
        (home.path / "policy.toml").write_text("allow_dropouts_without_privacy = true\n")
        file = home.path / "rows.csv"
        file.write_text("".join([header, *rows[n::SITES]]))
        home.approve(proposal, file, None, home.load_data(proposal, file, None, Observer()))


def one_run(prepare: Callable[[Path, int], object], rounds: int, limit: int) -> tuple[float, float]:
    """The wall seconds of a round, and the CPU seconds of all parties in the whole run."""
    with tempfile.TemporaryDirectory() as scratch:
        with patch.object(replay_size, "DEFAULT_LIMIT_MIB", limit):
            prepare(Path(scratch), rounds)
        cpu = cpu_seconds()
        wall = service.service(Path(scratch), SITES)
        assert (Path(scratch) / "run" / "evidence" / "replay").exists() == bool(limit)
        return wall, cpu_seconds() - cpu


def service_round(
    prepare: Callable[[Path, int], object], rounds: int, repeats: int
) -> dict[str, object]:
    starting = one_run(prepare, FEW_ROUNDS, 0)[1]
    times: dict[str, list[dict[str, float]]] = {"without": [], "with": []}
    for _ in range(repeats):
        for name, limit in (("without", 0), ("with", 2**20)):
            wall, cpu = one_run(prepare, rounds, limit)
            times[name].append({"wall": wall, "cpu": (cpu - starting) / (rounds - FEW_ROUNDS)})
    without, kept = map(medians, times.values())
    ratios = {key: round(kept[key] / without[key], 2) for key in kept}
    return {"without": without, "with": kept, "ratio": ratios, "load": round(os.getloadavg()[0], 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Adult's train.csv")
    parser.add_argument("--rounds", type=int, default=500, help="of the service")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["replay", "adult", "synthetic"])
    options = parser.parse_args()
    if options.rounds <= 2 * FEW_ROUNDS:
        parser.error(f"give more than {2 * FEW_ROUNDS} rounds")
    sizes = options.rounds, options.repeats
    parts = {
        "replay": lambda: beside_a_simulation(options.data, options.repeats),
        "adult": lambda: service_round(lambda at, n: prepare_adult(at, options.data, n), *sizes),
        "synthetic": lambda: service_round(
            lambda at, n: service.prepare(at, SITES, 50_000, n), *sizes
        ),
    }
    for name, measure in parts.items():
        if options.only in (None, name):
            print(json.dumps({name: measure()}), flush=True)


if __name__ == "__main__":
    main()
