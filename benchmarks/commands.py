"""The whole `simulate` command on Adult, with 10 sites, beside another release's.

ADULT is the folder that `fairsum data adult` wrote. `--against` names the `fairsum` command of the
other release's environment. The two take turns on one core, and each figure is a median.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import pin_to_one_core

HERE = Path(__file__).parent
PLANS = [
    HERE.parent / "tests" / "plans" / "adult-fedminmax.toml",
    HERE / "adult-fedminmax-private.toml",
    HERE / "adult-wfds.toml",
]


def seconds(fairsum: list[str], plan: Path, adult: Path) -> float:
    files = ["--data", adult / "train.csv", "--test", adult / "test.csv"]
    with tempfile.TemporaryDirectory() as scratch:
        command = [*fairsum, "simulate", plan, *files, "--sites", "10", "--out", "run"]
        start = time.perf_counter()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adult", type=Path)
    parser.add_argument("--against", type=Path, required=True, metavar="FAIRSUM")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pin_to_one_core()
    os.environ["OMP_NUM_THREADS"] = "1"
    commands = {"ours": [sys.executable, "-m", "fairsum"], "other": [options.against.absolute()]}
    for plan in PLANS:
        each: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(options.repeats):
            for name, command in commands.items():
                each[name].append(
                    round(seconds(command, plan.resolve(), options.adult.resolve()), 2)
                )
        ours, other = map(statistics.median, each.values())
        figures = {"seconds": ours, "other_seconds": other, "ratio": round(other / ours, 2)}
        print(json.dumps({"plan": plan.stem, **figures, "each": each}), flush=True)


if __name__ == "__main__":
    main()
