"""`simulate` of boosted trees on ACS income, beside LightGBM's trees on the pooled rows.

    python benchmarks/trees.py DATA/acs-income/acs-income.csv.gz

It needs `pip install lightgbm`. Four fifths of the rows train, and the rest give the AUC. The two
take turns on one thread, and reading the file is left out of both. Each time includes the binning.
The simulation also pays for its keys, masks, log, checkpoints, evidence and final evaluation.
"""

import argparse
import json
import statistics
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

import fairsum
from fairsum.simulation import in_process
from fairsum.threads import use_threads
from fairsum_federation.observer import Observer
from fairsum_federation.plan.plan import Plan

PLAN = Path(__file__).with_name("acs-income-trees.toml")
LABEL = "PINCP"


@dataclass
class Turn:
    """One training: its seconds by the clock and on the processor, and its test AUC."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    auc: float = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        clock = time.perf_counter()
        cpu = time.process_time()
        yield
        self.seconds = time.perf_counter() - clock
        self.cpu_seconds = time.process_time() - cpu


def train_and_test(file: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = pd.read_csv(file)
    test = rows.sample(frac=0.2, random_state=0)
    return rows.drop(test.index), test


def simulated(tables: dict[str, Any], folder: Path, test: pd.DataFrame, sites: int) -> Turn:
    """Fairsum, on the files train.csv and test.csv in `folder`."""
    plan = Plan.model_validate(tables)
    files = [folder / "train.csv"]
    data = in_process.load_sites(plan, files, folder / "test.csv", sites, None, Observer())
    turn = Turn()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        with turn.timed():
            in_process.simulate(plan, data, out, Observer())
        turn.auc = roc_auc_score(test[LABEL], fairsum.load_run(out).predict_proba(test)[1])
    return turn


def pooled(tables: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame) -> Turn:
    """LightGBM, with the plan's depth, rate, number of trees and categories."""
    import lightgbm

    features = tables["data"]["features"]
    categories = [name for name, each in features.items() if "values" in each]
    settings = {
        "objective": "binary",
        "max_depth": tables["model"]["depth"],
        "num_leaves": 2 ** tables["model"]["depth"],
        "learning_rate": tables["method"]["learning_rate"],
        "num_threads": 1,
        "verbose": -1,
    }
    inputs = train[list(features)]
    turn = Turn()
    with turn.timed():
        table = lightgbm.Dataset(inputs, train[LABEL], categorical_feature=categories)
        model = lightgbm.train(settings, table, tables["method"]["rounds"])
    turn.auc = roc_auc_score(test[LABEL], model.predict(test[list(features)], num_threads=1))
    return turn


def medians(turns: list[Turn]) -> dict[str, float]:
    return {name: statistics.median(vars(t)[name] for t in turns) for name in vars(Turn())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="acs-income.csv.gz")
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--rounds", type=int, help="the number of trees, if not the plan's")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    use_threads(1)
    tables = tomllib.loads(PLAN.read_text())
    if options.rounds:
        tables["method"]["rounds"] = options.rounds
    train, test = train_and_test(options.file)
    our_turns = []
    their_turns = []
    with tempfile.TemporaryDirectory() as scratch:
        train.to_csv(Path(scratch, "train.csv"), index=False)
        test.to_csv(Path(scratch, "test.csv"), index=False)
        for _ in range(options.repeats):
            our_turns.append(simulated(tables, Path(scratch), test, options.sites))
            their_turns.append(pooled(tables, train, test))
    ours = medians(our_turns)
    theirs = medians(their_turns)
    figures = ours | {f"lightgbm_{name}": value for name, value in theirs.items()}
    figures["ratio"] = ours["seconds"] / theirs["seconds"]
    figures["cpu_ratio"] = ours["cpu_seconds"] / theirs["cpu_seconds"]
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
