"""Time `fairsum audit verify` on the logs of real simulations, and measure its peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments import run

ROUNDS = (100, 10_000)


def measure(folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "fairsum", "audit", "verify", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run did not verify.")
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "peak_megabytes": round(usage.ru_maxrss / 1024, 1),
        "log_megabytes": round((folder / "audit.jsonl").stat().st_size / 2**20, 2),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "data"
        run("fairsum", "data", "synthetic", "--out", data)
        rows = (data / "train.csv").read_text().splitlines(keepends=True)
        (data / "few.csv").write_text("".join([rows[0], *rows[1 :: len(rows) // 600]]))
        plan = (data / "plan.toml").read_text()
        for rounds in ROUNDS:
            (data / "long.toml").write_text(plan.replace("rounds = 300", f"rounds = {rounds}"))
            out, options = Path(scratch) / str(rounds), ["--data", data / "few.csv", "--sites", 3]
            run("fairsum", "simulate", data / "long.toml", *options, "--out", out, threads=1)
            with (out / "audit.jsonl").open() as log:
                logged = sum('"type":"round"' in line for line in log)
            print(json.dumps({"rounds": logged, **measure(out)}), flush=True)


if __name__ == "__main__":
    main()
