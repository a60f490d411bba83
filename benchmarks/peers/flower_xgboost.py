"""Flower's federated XGBoost on ACS income, with the rows and the tree sizes of ../trees.py.

    python benchmarks/peers/flower_xgboost.py DATA/acs-income/acs-income.csv.gz

It needs an environment of its own, with `pip install flwr==1.42.0 xgboost-cpu pandas scikit-learn`.
Flower's own strategies run in this process, on one thread and with no network. Reading the file is
left out of the time, and binning is not. Each strategy prints one JSON line.

Neither strategy sums histograms or sends masks. A site grows a whole tree from its own rows alone,
and the server reads that tree. With `bagging`, every site adds one in each round. With `cyclic`,
the sites take turns. Either way, each tree sees only one site's share of the rows.

Bagged trees of one round all correct the same errors, and are added up. At the plan's rate they
overshoot, so their rate is 1 / sites unless --rate gives another. A site loads the whole
model from each message, so XGBoost scores its rows with all earlier trees in every round.
"""

import os

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import argparse
import json
import logging
import time
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flwr
import numpy as np
import pandas as pd
import xgboost
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedXgbBagging, FedXgbCyclic
from flwr.supercore.task_identity import TaskIdentity
from sklearn.metrics import roc_auc_score

PLAN = tomllib.loads((Path(__file__).parents[1] / "acs-income-trees.toml").read_text())
FEATURES = PLAN["data"]["features"]
LABEL = "PINCP"
STRATEGIES = {"bagging": FedXgbBagging, "cyclic": FedXgbCyclic}


def matrix(rows: pd.DataFrame) -> xgboost.DMatrix:
    """The rows, with the plan's categories as categories."""
    inputs = rows[list(FEATURES)].astype(
        {name: pd.CategoricalDtype(f["values"]) for name, f in FEATURES.items() if "values" in f}
    )
    return xgboost.DMatrix(inputs, rows[LABEL], enable_categorical=True, nthread=1)


def as_record(model: bytes | bytearray) -> ArrayRecord:
    return ArrayRecord([np.frombuffer(model, np.uint8)])


def as_booster(record: ArrayRecord, settings: dict[str, Any]) -> xgboost.Booster | None:
    """The model in a record, which is empty before the first round."""
    model = bytearray(record["0"].numpy().tobytes())
    return xgboost.Booster(settings, model_file=model) if model else None


class Sites:
    """Stands in for Flower's grid, and answers each message at once. A site keeps its matrix."""

    def __init__(self, parts: list[pd.DataFrame], settings: dict[str, Any], bagging: bool) -> None:
        self._matrices = {node: matrix(part) for node, part in enumerate(parts, 100)}
        self._settings = settings
        self._bagging = bagging

    def get_node_ids(self) -> list[int]:
        return list(self._matrices)

    def send_and_receive(self, messages: Iterable[Message], timeout: float) -> list[Message]:
        return [self._train(each) for each in messages if each.metadata.message_type == "train"]

    def _train(self, message: Message) -> Message:
        rows = self._matrices[message.metadata.dst_node_id]
        model = as_booster(message.content["arrays"], self._settings)
        if model is None:
            model = xgboost.train(self._settings, rows, 1)
        else:
            model.update(rows, model.num_boosted_rounds())
        if self._bagging:  # the server appends each site's new tree
            model = model[model.num_boosted_rounds() - 1 :]
        metrics = MetricRecord({"num-examples": rows.num_row()})
        content = RecordDict({"arrays": as_record(model.save_raw("json")), "metrics": metrics})
        return Message(content, reply_to=message)


def measure(
    name: str, parts: list[pd.DataFrame], test: pd.DataFrame, trees: int, rate: float | None
) -> dict[str, Any]:
    bagging = name == "bagging"
    rounds = trees // len(parts) if bagging else trees
    rate = rate or (1 / len(parts) if bagging else PLAN["method"]["learning_rate"])
    settings = {
        "objective": "binary:logistic",
        "tree_method": "hist",
        "max_depth": PLAN["model"]["depth"],
        "eta": rate,
        "lambda": 20,  # Fairsum's default l2
        "nthread": 1,
    }
    clock = time.perf_counter()
    cpu = time.process_time()
    strategy = STRATEGIES[name](fraction_evaluate=0.0)
    result = strategy.start(Sites(parts, settings, bagging), as_record(b""), rounds)
    seconds = time.perf_counter() - clock
    cpu_seconds = time.process_time() - cpu
    model = as_booster(result.arrays, settings)
    return {
        "peer": f"flwr {flwr.__version__}, xgboost {xgboost.__version__}",
        "strategy": name,
        "rounds": rounds,
        "trees": model.num_boosted_rounds(),
        "rate": rate,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu_seconds, 1),
        "auc": round(roc_auc_score(test[LABEL], model.predict(matrix(test))), 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="acs-income.csv.gz")
    parser.add_argument("--strategy", choices=STRATEGIES, help="by default, both")
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--trees", type=int, default=PLAN["method"]["rounds"], help="in all")
    parser.add_argument("--rate", type=float, help="shrinks each tree")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    # A Message needs these, which Flower's runtime would otherwise set.
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    rows = pd.read_csv(options.file)
    test = rows.sample(frac=0.2, random_state=0)
    shuffled = rows.drop(test.index).sample(frac=1, random_state=0)
    parts = [shuffled[site :: options.sites] for site in range(options.sites)]
    for name in [options.strategy] if options.strategy else STRATEGIES:
        print(json.dumps(measure(name, parts, test, options.trees, options.rate)), flush=True)


if __name__ == "__main__":
    main()
