"""Measure the figures of docs/results.md with the `fairsum` command, and print them."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SEEDS = range(5)
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def summary(folder: Path) -> Any:
    return json.loads(run("fairsum", "audit", "show", folder, "--json"))


def variant(data: Path, name: str, old: str, new: str) -> Path:
    plan = data / f"{name}.toml"
    plan.write_text((data / "plan.toml").read_text().replace(old, new))
    return plan


def simulate(plan: Path, sites: int, split: str, seed: int) -> Any:
    data = plan.parent
    out = data / f"{plan.stem}-{sites}-{split}-{seed}"
    files = ["--data", data / "train.csv", "--test", data / "test.csv"]
    options = ["--sites", sites, "--split", split, "--seed", seed, "--out", out]
    run("fairsum", "simulate", plan, *files, *options)
    return summary(out)


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"


def report(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def adult(data: Path) -> None:
    printed = 'rounds = 1000\nrecipe = "printed"'
    plan = data / "plan.toml"
    for name, each, sites, split in (
        ("FedMinMax", plan, 1, "iid"),
        ("FedMinMax", plan, 40, "esg"),
        ("FedMinMax", plan, 40, "psg"),
        ("FedMinMax", plan, 40, "ssg"),
        ("FedMinMax as printed", variant(data, "printed", "rounds = 50", printed), 3, "iid"),
        ("FedAvg", variant(data, "fedavg", '"fedminmax"', '"fedavg"'), 10, "iid"),
    ):
        runs = [simulate(each, sites, split, seed) for seed in SEEDS]
        worst = spread([one["worst_group_risk"] for one in runs])
        accuracy = statistics.mean(one["overall"]["accuracy"] for one in runs)
        report(name, runs[0]["rounds"], f"{sites}, {split}", worst, f"{accuracy:.3f}")
    script, start = Path(__file__).parents[1] / "deploy" / "three-sites.sh", time.monotonic()
    run(script, plan, data / "train.csv", data / "test.csv", data / "processes")
    seconds, result = time.monotonic() - start, summary(data / "processes" / "run")
    report("3 agents over gRPC", f"{result['worst_group_risk']:.4f}", f"{seconds:.0f} s")


def synthetic(data: Path) -> None:
    fixed = variant(data, "fixed", "rounds = 300", "rounds = 300\nadversary_rate = 0")
    for name, plan in (("FedMinMax", data / "plan.toml"), ("Fixed equal weights", fixed)):
        runs = [simulate(plan, 6, "ssg", seed)["training_groups"] for seed in SEEDS]
        report(name, *(spread([groups[group]["risk"] for groups in runs]) for group in (0, 1)))


def demo(out: Path) -> None:
    start = time.monotonic()
    print(run("fairsum", "demo", "--out", out))
    print(f"The demo took {time.monotonic() - start:.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", metavar="DIR", help="adult.data and adult.test, if downloaded")
    source = parser.parse_args().adult
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run(
            "fairsum",
            "data",
            "adult",
            "--out",
            folder / "adult",
            *(["--from", source] if source else []),
        )
        run("fairsum", "data", "synthetic", "--out", folder / "synthetic")
        adult(folder / "adult")
        synthetic(folder / "synthetic")
        demo(folder / "demo")


if __name__ == "__main__":
    main()
