"""`aggregate.py` beside other programs that take its flags and print its line of JSON.

All are pinned to one core and take turns. A ratio is the other's median time over Fairsum's.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

AGGREGATE = [sys.executable, str(Path(__file__).with_name("aggregate.py"))]


def measure(command: list[str], sites: int, dim: int, rounds: int) -> dict[str, float]:
    flags = ["--sites", str(sites), "--dim", str(dim), "--rounds", str(rounds)]
    return json.loads(subprocess.check_output([*command, *flags], text=True).splitlines()[-1])


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, required=True)
    parser.add_argument("--dim", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    options = parser.parse_args()
    commands = {"fairsum": AGGREGATE}
    for flag in ("--dp", "--dropout", "--masks-only"):
        commands[f"fairsum {flag}"] = [*AGGREGATE, flag]
    for name, _, command in (peer.partition("=") for peer in options.peer):
        if not command:
            parser.error("give a peer as NAME=COMMAND")
        commands[name] = shlex.split(command)
    pin_to_one_core()
    size = options.sites, options.dim, options.rounds
    turns = [
        {name: measure(command, *size) for name, command in commands.items()}
        for _ in range(options.repeats)
    ]
    each = {name: [turn[name]["seconds_per_round"] for turn in turns] for name in commands}
    for name, seconds in each.items():
        median, last = statistics.median(seconds), turns[-1][name]
        line = {
            "peer": name,
            "seconds_per_round": median,
            "ratio": round(median / statistics.median(each["fairsum"]), 3),
            **{key: last.get(key) for key in ("upload_bytes_per_site", "max_abs_error")},
            "each": seconds,
        }
        print(json.dumps(line))


if __name__ == "__main__":
    main()
