"""Times reading a million rows, beside pandas and any other checkout of Fairsum.

    python benchmarks/loading.py ADULT_CSV ADULT_PLAN [--also FILE PLAN] [--against CHECKOUT]

The files are Adult's rows drawn again, and the same with numbers that hardly ever repeat in five
columns. Each is saved as CSV and as Parquet, and the first also as CSV with its text in quotes.

    whole process   `fairsum plan check --data`, and a process that only reads the file with pandas
    reading alone   from the file to checked and encoded rows, and the call of pandas; no imports
    as a site       reading as a site and `simulate` do, with a key for each row, and the hold-out

A figure is the least CPU time over the repeats, and a ratio is to pandas. Python's bytecode is
cached, as in an installed package.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
NUMBERS = ["age", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
MEASURES = ["whole process", "reading alone", "as a site"]

# Each of these prints the CPU time of its reading.
PANDAS = """
import sys, time, pandas
read = pandas.read_csv
if sys.argv[1].endswith(".parquet"):
    import pyarrow.parquet
    read = pandas.read_parquet
start = time.process_time()
table = read(sys.argv[1])
print(time.process_time() - start)
"""
FAIRSUM = """
import sys, time, pyarrow.compute, pyarrow.parquet
from pathlib import Path
from fairsum.plans import read_plan
from fairsum_federation.observer import Observer
from fairsum_participant.data.encoding import read_records
from fairsum_participant.data.local_data import site_data
plan = read_plan(Path(sys.argv[2])).plan
as_a_site = sys.argv[3:] == ["site"]
start = time.process_time()
records = read_records(Path(sys.argv[1]), plan, Observer(), units=as_a_site)
if as_a_site:
    data = site_data(plan, records.rows, None, b"key", records.units)
print(time.process_time() - start)
"""


def write_files(adult: Path, rows: int, folder: Path) -> list[Path]:
    generator = np.random.default_rng(0)
    table = pd.read_csv(adult).sample(rows, replace=True, random_state=0)
    names = ["adult.csv", "quoted.csv", "adult.parquet", "distinct.csv", "distinct.parquet"]
    files = [folder / name for name in names]
    table.to_csv(files[0], index=False)
    table.to_csv(files[1], index=False, quoting=csv.QUOTE_NONNUMERIC)
    table.to_parquet(files[2], index=False)
    table[NUMBERS] += generator.random((rows, len(NUMBERS))).round(7)
    table.to_csv(files[3], index=False)
    table.to_parquet(files[4], index=False)
    return files


def run(arguments: list[object], checkout: Path, scratch: Path) -> tuple[float, str]:
    """Run Python with Fairsum from this checkout. Return its CPU time and what it printed."""
    folders = [checkout, *(each.parents[1] for each in checkout.glob("*/fairsum_*/__init__.py"))]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "OMP_NUM_THREADS": "1",
    }
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, cwd=checkout, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, done.stdout.decode()


def time_pandas(file: Path, scratch: Path) -> list[float]:
    """The seconds for each of `MEASURES`."""
    whole, reading = run(["-c", PANDAS, file], THIS_CHECKOUT, scratch)
    return [whole, float(reading), float(reading)]


def time_fairsum(file: Path, plan: Path, checkout: Path, scratch: Path) -> list[float]:
    """The seconds for each of `MEASURES`."""
    whole, _ = run(["-m", "fairsum", "plan", "check", plan, "--data", file], checkout, scratch)
    _, reading = run(["-c", FAIRSUM, file, plan], checkout, scratch)
    _, as_a_site = run(["-c", FAIRSUM, file, plan, "site"], checkout, scratch)
    return [whole, float(reading), float(as_a_site)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("adult", type=Path)
    parser.add_argument("plan", type=Path)
    parser.add_argument(
        "--also", type=Path, nargs=2, action="append", default=[], metavar=("FILE", "PLAN")
    )
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    checkouts = {"this checkout": THIS_CHECKOUT}
    if options.against:
        checkouts["the other"] = options.against.resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def turn(file: Path, plan: Path) -> list[list[float]]:
            paths = file.resolve(), plan.resolve()
            ours = [time_fairsum(*paths, each, scratch) for each in checkouts.values()]
            return [time_pandas(paths[0], scratch), *ours]

        turn(options.adult, options.plan)  # which writes the bytecode
        files = write_files(options.adult, options.rows, scratch)
        for file, plan in [*((file, options.plan) for file in files), *options.also]:
            least = np.min([turn(file, plan) for _ in range(options.repeats)], axis=0)
            print(file.name)
            for measure, (pandas, *ours) in zip(MEASURES, least.T, strict=True):
                figures = (
                    f"{name} {each:.2f} s ({each / pandas:.1f} times)"
                    for name, each in zip(checkouts, ours, strict=True)
                )
                print(f"  {measure}: pandas {pandas:.2f} s, {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
