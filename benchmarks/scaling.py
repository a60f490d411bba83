"""What ten times the values, and ten times the rows, cost in time and in peak memory.

Values: `aggregate.py`. Rows: the whole `fairsum simulate` command on copies of Adult's training
rows. Each has 10 sites and one core.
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

from compare import AGGREGATE, measure, pin_to_one_core


def of_values(dim: int) -> tuple[float, float]:
    line = measure(AGGREGATE, 10, dim, 9)
    return line["seconds_per_round"], line["peak_rss_mb"]


def of_rows(adult: Path, copies: int) -> tuple[float, float]:
    header, _, rows = (adult / "train.csv").read_text().partition("\n")
    with tempfile.TemporaryDirectory() as scratch:
        with (data := Path(scratch, "rows.csv")).open("w") as file:
            file.writelines([header, "\n", *[rows] * copies])
        command = [sys.executable, "-m", "fairsum", "simulate", adult / "plan.toml", "--data", data]
        command += ["--sites", "10", "--out", Path(scratch, "run")]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            _, status, usage = os.wait4(run.pid, 0)
        assert status == 0, command
        return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adult", type=Path, help="the folder that `fairsum data adult` wrote")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pin_to_one_core()
    for what, cost, small in (
        ("values", of_values, 100_000),
        ("values", of_values, 1_100_000),
        ("copies of the rows", lambda copies: of_rows(options.adult, copies), 3),
    ):
        turns = [(*cost(small), *cost(10 * small)) for _ in range(options.repeats)]
        seconds, mb, more_seconds, more_mb = map(statistics.median, zip(*turns, strict=True))
        line = {
            what: [small, 10 * small],
            "seconds": [round(seconds, 4), round(more_seconds, 4)],
            "peak_rss_mb": [round(mb), round(more_mb)],
            "time_ratio": round(more_seconds / seconds, 2),
            "memory_ratio": round(more_mb / mb, 2),
        }
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
