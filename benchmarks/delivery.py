"""Measures trees, curves, validation and rules on Adult and ACS income, with real masks.

    python benchmarks/delivery.py DATA [STUDY ...]

DATA holds adult/train.csv and adult/test.csv, as `fairsum data adult` writes them. The study `acs`
also needs acs-income/acs-income.csv.gz, and `pip install lightgbm`.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import trees
from sklearn.metrics import roc_auc_score

import fairsum

ADULT = tomllib.loads((Path(__file__).parents[1] / "tests/plans/adult-fedminmax.toml").read_text())

FAIR = {"name": "fedminmax", "groups": ["sex", "income"]}
TREES = {"model": {"kind": "trees"}, "validation": {"share": 0.2}}
PLAIN_TREES = TREES | {"method": {"name": "fedavg", "rounds": 300}}
FAIR_TREES = TREES | {"method": FAIR | {"rounds": 300}}
PRIVATE = {
    "model": {"kind": "additive"},
    "privacy": {"epsilon": 1.0, "delta": 1e-5, "honest_sites": 6},
}
SEEDS = [{"seed": seed} for seed in range(3)]


def decided_by(rule: str) -> dict[str, Any]:
    return PLAIN_TREES | {"decision": {"rule": rule, "attribute": "sex", "tolerance": 0.01}}


# Each study's tables, which replace those of the plan, and the options of each of its runs.
STUDIES: dict[str, tuple[dict[str, Any], list[dict[str, Any]]]] = {
    "fair-trees": (FAIR_TREES, [{}]),
    "splits": (FAIR_TREES, [{"sites": 12, "split": split} for split in ("iid", "ssg")]),
    "plain-trees": (PLAIN_TREES, [{}]),
    "opportunity": (decided_by("equal_opportunity"), SEEDS),
    "parity": (decided_by("demographic_parity"), SEEDS),
    "private": (PRIVATE | {"method": {"name": "fedavg", "rounds": 200}}, SEEDS),
    "private-fair": (PRIVATE | {"method": FAIR | {"rounds": 200}}, SEEDS),
    "calibrated": ({"validation": {"share": 0.2}, "calibration": {"kind": "platt"}}, [{}]),
    # Both classes weigh the same throughout, and sex plays no part.
    "rebalanced": (
        {"method": {"name": "fedminmax", "groups": ["income"], "adversary_rate": 0, "rounds": 50}},
        [{}],
    ),
}


def scored(run: fairsum.Run, test: pd.DataFrame) -> dict[str, float]:
    """True test figures from the predictions, since a private run's log has noisy ones."""
    score = run.predict_proba(test)[">50K"]
    positive = test["income"] == ">50K"
    selected = run.predict(test) == ">50K"
    losses = -np.log(score.where(positive, 1 - score))
    return {
        "worst group": losses.groupby([test["sex"], positive]).mean().max(),
        "accuracy": (selected == positive).mean(),
        "AUC": roc_auc_score(positive, score),
        "TPR gap": np.ptp(selected[positive].groupby(test["sex"]).mean()),
        "parity gap": np.ptp(selected.groupby(test["sex"]).mean()),
        "calibration error": run.summary()["overall"]["calibration_error"] or np.nan,
    }


def adult(data: Path, name: str) -> None:
    tables, runs = STUDIES[name]
    train, test = data / "adult/train.csv", data / "adult/test.csv"
    for options in runs:
        run = fairsum.simulate(ADULT | tables, train, test=test, **{"sites": 10, **options})
        figures = scored(run, pd.read_csv(test))
        print(name, options, *(f"{key} {value:.4f};" for key, value in figures.items()), flush=True)


def small(data: Path) -> None:
    """An MLP on 600 rows: the kept model against the best and the last round, on the test file."""
    rows = pd.read_csv(data / "adult/train.csv").sample(600, random_state=0)
    test = pd.read_csv(data / "adult/test.csv")[:4000]
    tables = {"validation": {"patience": 100}, "evaluation": {"every": 1}}
    tables["aggregation"] = {"min_holders": 1}  # so few women earn more that a site may have none
    for method in ({"name": "fedavg", "local_epochs": 5}, FAIR):
        for options in SEEDS:
            plan = ADULT | tables | {"method": method | {"rounds": 100}}
            run = fairsum.simulate(plan, rows, test=test, sites=3, **options)
            *rounds, kept = run.evaluations().query("attribute == 'all'")["risk"]
            found = f"kept {kept:.4f}; best {min(rounds):.4f}; last {rounds[-1]:.4f}"
            print("small", method["name"], options, found, flush=True)


def acs(data: Path) -> None:
    """The whole command on four fifths of the rows, split by state, beside LightGBM."""
    train, test = trees.train_and_test(data / "acs-income/acs-income.csv.gz")
    with tempfile.TemporaryDirectory() as scratch:
        train.to_csv(Path(scratch, "train.csv"), index=False)
        test.to_csv(Path(scratch, "test.csv"), index=False)
        command = [sys.executable, "-m", "fairsum", "simulate", trees.PLAN.resolve()]
        files = ["--data", "train.csv", "--test", "test.csv", "--out", "run"]
        subprocess.run([*command, *files, "--split", "column:state"], check=True, cwd=scratch)
        scores = fairsum.load_run(Path(scratch, "run")).predict_proba(test)[1]
    ours = roc_auc_score(test[trees.LABEL], scores)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"Fairsum: AUC {ours:.4f}; {used.ru_utime:.0f} s; {used.ru_maxrss / 2**20:.2f} GB")
    peer = trees.pooled(tomllib.loads(trees.PLAN.read_text()), train, test)
    print(f"LightGBM: AUC {peer.auc:.4f}; {peer.cpu_seconds:.0f} s")


def main() -> None:
    others = {"small": small, "acs": acs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=[*STUDIES, *others])
    options = parser.parse_args()
    for name in options.studies:
        if name in others:
            others[name](options.data)
        else:
            adult(options.data, name)


if __name__ == "__main__":
    main()
