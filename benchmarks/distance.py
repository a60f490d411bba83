"""A study of real processes on Adult, through a relay that delays every byte.

ADULT is the folder that `fairsum data adult` wrote. Five sites dial the relay on loopback, under
mutual TLS. A study is timed from starting the processes until all have verified the run and ended.
A round is timed by the coordinator's log. The relay loses nothing, and has no limit on its rate.
"""

import argparse
import json
import queue
import socket
import statistics
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import replay
import service

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.deployment import free_port
from tests.support.relay import Relay

ROUNDS = 50
MODES = {"fixed cohort": {}, "dropout mode": {"threshold": 3, "accept_differencing": True}}


class DistantRelay(Relay):
    """Each byte arrives half a round trip after it was sent, in either direction."""

    def __init__(self, port: int, target: int, round_trip: float) -> None:
        self._delay = round_trip / 2
        super().__init__(port, target)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        on_the_way: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()

        def deliver() -> None:
            with suppress(OSError):
                for due, data in iter(on_the_way.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=deliver, daemon=True).start()
        with suppress(OSError):
            while data := source.recv(2**20):
                on_the_way.put((time.monotonic() + self._delay, data))
        on_the_way.put(None)


def study(adult: Path, aggregation: dict[str, Any], round_trip: float) -> tuple[float, float]:
    """The seconds of the whole study, and those of a round."""
    with tempfile.TemporaryDirectory() as scratch:
        public, behind = free_port(), free_port()
        replay.prepare_adult(Path(scratch), adult / "train.csv", ROUNDS, public, aggregation)
        with DistantRelay(public, behind, round_trip):
            start = time.perf_counter()
            listen = "--listen", f"127.0.0.1:{behind}"
            each_round = service.service(Path(scratch), replay.SITES, *listen)
            return time.perf_counter() - start, each_round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adult", type=Path)
    parser.add_argument("--round-trip-ms", type=float, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for mode, aggregation in MODES.items():
        for ms in (0, options.round_trip_ms):
            turns = [study(options.adult, aggregation, ms / 1000) for _ in range(options.repeats)]
            whole, each_round = map(statistics.median, zip(*turns, strict=True))
            figures = {"seconds": round(whole, 1), "ms_per_round": round(1000 * each_round)}
            print(json.dumps({"mode": mode, "round_trip_ms": ms, **figures}), flush=True)


if __name__ == "__main__":
    main()
