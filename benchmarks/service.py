"""A round of the real service, beside a bare gRPC exchange of the same bytes.

Both have a process for each party, on loopback under mutual TLS. The service also trains on a few
rows, masks, signs its log and syncs every file. A third run, `essential`, adds to the bare exchange
only the hashes, signatures, masks and synced writes that a round must have. They take turns, and
each gives its median. With `--no-replay`, neither keeps the evidence for a replay.
"""

import argparse
import json
import queue
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import grpc
import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fairsum.results.runs import open_run
from fairsum_federation.consent.addresses import Address
from fairsum_federation.consent.identity import create_home, load_identity, new_coordinator
from fairsum_federation.consent.proposal import load_proposal, propose
from fairsum_federation.files.run_folder import RunFolder
from fairsum_federation.files.state_file import StateFile
from fairsum_federation.files.storage import sync_file
from fairsum_federation.observer import Observer
from fairsum_federation.plan.plan import Plan
from fairsum_participant.governance.home import Home, init_site
from fairsum_participant.network.channel import open_channel
from fairsum_secagg.fixed_point import Reals
from fairsum_secagg.framing import sha256
from fairsum_secagg.layout import Layout, Slot
from fairsum_secagg.masks import add_masks

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.deployment import free_port

INPUTS, ROWS, LINE = 100, 40, b"x" * 400


def prepare(folder: Path, sites: int, dim: int, rounds: int, **aggregation: int) -> Plan:
    plan = Plan.model_validate(
        {
            "format": 1,
            "name": "speed",
            "aggregation": aggregation,
            "method": {"name": "fedminmax", "groups": ["y"], "rounds": rounds},
            "model": {"kind": "mlp", "hidden": [-(-dim // (INPUTS + 3))]},
            "data": {
                "label": {"y": {"values": [0, 1]}},
                "features": {"x": {"shape": [INPUTS], "range": [0, 1]}},
            },
        }
    )
    hub, homes = new_coordinator("127.0.0.1"), [folder / f"site-{n}" for n in range(sites)]
    create_home(folder / "hub", hub)
    cards = [init_site(home, home.name) for home in homes]
    proposal = propose(hub, plan, cards, Address("127.0.0.1", free_port()))
    (folder / "proposal.json").write_bytes(proposal.file)
    for n, home in enumerate(map(Home, homes)):
        file, rng = home.path / "rows.npz", np.random.default_rng(n)
        np.savez(file, x=rng.random((ROWS, INPUTS)), y=np.arange(ROWS) % 2)
        home.approve(proposal, file, file, home.load_data(proposal, file, file, Observer()))
    return plan


def together(folder: Path, first: list[str], others: list[list[str]]) -> str:
    """What the first process wrote to stderr."""
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL}
    sites = [subprocess.Popen(each, **quiet, stderr=subprocess.DEVNULL) for each in others]
    try:
        done = subprocess.run(first, **quiet, stderr=subprocess.PIPE, text=True, timeout=1800)
        assert done.returncode == 0, done.stderr
        assert [site.wait(60) for site in sites] == [0] * len(sites)
    finally:
        for site in sites:
            site.kill()
    return done.stderr


def service(folder: Path, sites: int, *options: str) -> float:
    """The coordinator logs every tenth of the rounds. The first tenth warms up."""
    fairsum = [sys.executable, "-m", "fairsum"]
    hub = [*fairsum, "coordinator", "run", "hub", "proposal.json", "--out", "run", *options]
    agents = [[*fairsum, "participant", "run", f"site-{n}"] for n in range(sites)]
    lines = map(json.loads, together(folder, [*hub, "--log-format", "json"], agents).splitlines())
    _, first, *_, last = (line for line in lines if line.get("event") == "round")
    assert open_run(folder / "run").status == "complete"
    took = datetime.fromisoformat(last["time"]) - datetime.fromisoformat(first["time"])
    return took.total_seconds() / (last["round"] - first["round"])


def essential(folder: Path, sites: int) -> float:
    return bare(folder, sites, "--essential")


class Essentials:
    """What no implementation of this protocol could leave out of a round."""

    def __init__(self, home: Path, sites: int, payload: bytes, *, replay: bool) -> None:
        self.evidence = home / "evidence" if replay else None
        self.state, self.log = StateFile(home / "state"), RunFolder(home)
        self.releases = RunFolder(Path(tempfile.mkdtemp(dir=home)))
        self.key, self.payload = Ed25519PrivateKey.generate(), payload
        self.signature, self.masks = self.key.sign(LINE), [(bytes(32), True)] * (sites - 1)
        slot = Slot("update", (len(payload) // 4,), Reals.compact(1, sites))
        self.vector = Layout([slot], sites).zeros()

    def at_a_site(self) -> None:
        sha256(self.payload)
        self.key.public_key().verify(self.signature, LINE)
        self.log.append_log([LINE])
        self.state.write(LINE, self.payload)
        self.releases.append_log([LINE])
        add_masks(self.vector, self.masks)
        if self.evidence:
            self.key.sign(sha256(self.payload))

    def on_arrival(self) -> None:
        """At the coordinator, for each site's vector."""
        if self.evidence:
            sha256(self.payload)
            self.key.public_key().verify(self.signature, LINE)
            with self.evidence.open("ab") as file:
                file.write(self.payload)

    def at_the_coordinator(self) -> None:
        sha256(self.payload)
        if self.evidence:
            with self.evidence.open("ab") as file:
                file.write(self.payload)  # the query
                file.flush()
                sync_file(file.fileno())
        self.key.sign(LINE)
        self.state.write(*[self.payload] * 4)  # the model, Adam's moments and the last good model
        self.log.append_log([LINE])


def bare(folder: Path, sites: int, *options: str) -> float:
    part = [sys.executable, __file__, *options, "--bare"]
    return float(together(folder, [*part, "hub"], [[*part, f"site-{n}"] for n in range(sites)]))


def bare_party(home: Path, *, with_essentials: bool) -> None:
    """The model goes down and a vector comes up. A round ends when all have come."""
    proposal = load_proposal(Path("proposal.json"))
    rounds, sites = proposal.plan.method.rounds, len(proposal.sites)
    payload = np.random.default_rng(0).bytes(4 * proposal.plan.problem.parameters)
    work = Essentials(home, sites, payload, replay=proposal.keeps_replay)
    if home.name != "hub":
        replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with open_channel(load_identity(home, "site"), proposal) as channel:
            call = channel.stream_stream("/bare/Join")
            for _ in call(iter(replies.get, None), wait_for_ready=True):
                if with_essentials:
                    work.at_a_site()
                replies.put(payload)
        return
    ends, finished = [], threading.Semaphore(0)

    def end_round() -> None:
        if with_essentials:
            work.at_the_coordinator()
        ends.append(time.perf_counter())

    barrier = threading.Barrier(sites, end_round)

    def join(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        context.add_callback(finished.release)
        for _ in range(rounds):
            yield payload
            next(requests)
            if with_essentials:
                work.on_arrival()
            barrier.wait()

    hub = load_identity(home, "coordinator")
    handlers = {"Join": grpc.stream_stream_rpc_method_handler(join)}
    server = grpc.server(
        ThreadPoolExecutor(sites), [grpc.method_handlers_generic_handler("bare", handlers)]
    )
    roster = b"".join(card.trust_root for card in proposal.sites)
    credentials = grpc.ssl_server_credentials([(hub.tls_key, hub.card.trust_root)], roster, True)
    server.add_secure_port(str(proposal.address), credentials)
    server.start()
    for _ in range(sites):
        finished.acquire()
    server.stop(1).wait()
    print((ends[-1] - ends[rounds // 10]) / (rounds - 1 - rounds // 10), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=5)
    parser.add_argument("--dim", type=int, default=50_000, help="at most a million")
    parser.add_argument("--rounds", type=int, default=1000, help="at least 20")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--replay", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--bare", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--essential", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare:
        bare_party(options.bare, with_essentials=options.essential)
        return
    if options.dim > 1_000_000 or options.rounds < 20:
        parser.error("the bare exchange has no chunks, and a tenth of the rounds warms up")
    seconds: dict[str, list[float]] = {"service": [], "bare": [], "essential": []}
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as scratch:
            size = options.sites, options.dim, options.rounds
            plan = prepare(Path(scratch), *size, max_replay_mib=2**20 if options.replay else 0)
            for kind in (bare, essential, service):
                seconds[kind.__name__].append(round(kind(Path(scratch), options.sites), 6))
    ours, theirs, least = map(statistics.median, seconds.values())
    figures = {"seconds_per_round": ours, "bare_seconds_per_round": theirs}
    figures["essential_seconds_per_round"] = least
    figures["ratio"] = round(ours / theirs, 2)
    figures["ratio_to_essential"] = round(ours / least, 2)
    given = {"sites": options.sites, "dim": plan.problem.parameters, "rounds": options.rounds}
    print(json.dumps({**given, **figures, "each": seconds}))


if __name__ == "__main__":
    main()
