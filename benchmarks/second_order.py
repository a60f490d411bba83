"""Counts the secure sums that a linear FedMinMax needs to come near its optimum, by recipe.

    python benchmarks/second_order.py DATA [adult] [compas] [stroke] [meps]

The optimum is the worst group's training risk at the minimum of the objective. scipy finds it on
the pooled rows, from inputs that this script makes itself. Each recipe then runs in `simulate` with
more and more rounds, until the model that it delivers is within 0.003 of that risk.
"""

import argparse
import logging
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from tables import TABLES

import fairsum
from fairsum_fairness.fields import Array

ADULT_PLAN = Path(__file__).parents[1] / "tests/plans/adult-fedminmax.toml"
SITES = 10
NEAR = 0.003
DECAYS = (0.001, 0.0)  # the default, and none
# Adam's rate decays over the rounds, so each number of them is a run of its own.
_ADAM_ROUNDS = (10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500)
TRIALS: dict[str, tuple[dict[str, Any], Iterable[int]]] = {
    "adam": ({}, _ADAM_ROUNDS),
    "adam at ten times its rate": ({"learning_rate": 0.2}, _ADAM_ROUNDS),
    "newton": ({"recipe": "newton"}, range(2, 31)),
}


@dataclass(frozen=True)
class Case:
    """Training rows, the plan's `[data]` for them, and the columns that make the groups."""

    rows: pd.DataFrame
    data: dict[str, Any]
    groups: list[str]

    @property
    def label(self) -> str:
        return str(next(iter(self.data["label"])))

    @property
    def is_a_number(self) -> bool:
        return "range" in self.data["label"][self.label]

    def targets(self) -> Array:
        """Whether each label is the second value, or else log(1 + label)."""
        labels = self.rows[self.label]
        if self.is_a_number:
            return np.log1p(labels.to_numpy(float))
        return (labels.astype(str) == self.data["label"][self.label]["values"][1]).to_numpy(float)

    def means(self) -> Array:
        """The matrix that takes each group's mean of a value of the records."""
        codes = self.rows.groupby(self.groups).ngroup()
        members = pd.get_dummies(codes).to_numpy(float).T
        means: Array = members / members.sum(axis=1, keepdims=True)
        return means

    def design(self) -> Array:
        """A 1, each standardised number, each category, and a flag for each missing cell."""
        columns: list[Any] = [np.ones(len(self.rows))]
        for name, feature in self.data["features"].items():
            values = self.rows[name]
            if "range" in feature:
                columns.append(((values - values.mean()) / values.std(ddof=0)).fillna(0))
            else:
                columns.append(pd.get_dummies(values))
            columns.append(values.isna())
        return np.column_stack(columns).astype(float)


def optimum(case: Case, decay: float) -> float:
    """The worst risk where t + the penalty is least, with every group's risk at most t."""
    design = case.design()
    means = case.means()
    targets = case.targets()
    if case.is_a_number:
        targets = (targets - targets.mean()) / targets.std()
    else:
        decay /= 2  # the model's two logits have half of each coefficient each

    def risks(point: Array) -> Array:
        scores = design @ point[1:]
        if case.is_a_number:
            return np.asarray(means @ (scores - targets) ** 2)
        return np.asarray(means @ (np.logaddexp(0, scores) - targets * scores))

    def jacobian(point: Array) -> Array:
        scores = design @ point[1:]
        slopes = 2 * (scores - targets) if case.is_a_number else expit(scores) - targets
        return np.column_stack([np.ones(len(means)), -(means * slopes) @ design])

    found = minimize(
        lambda point: point[0] + decay / 2 * point[1:] @ point[1:],
        np.append(2.0, np.zeros(design.shape[1])),
        jac=lambda point: np.append(1.0, decay * point[1:]),
        constraints={"type": "ineq", "fun": lambda point: point[0] - risks(point), "jac": jacobian},
        method="SLSQP",
        options={"maxiter": 5000, "ftol": 1e-9},
    )
    if not found.success:
        raise SystemExit(f"scipy has not found the optimum: {found.message}")
    return float(risks(found.x).max())


@dataclass(frozen=True)
class Result:
    """What a run took, and the worst group's training risk under the model that it delivered."""

    rounds: int
    sums: int
    risk: float


def simulated(case: Case, **keys: Any) -> Result:
    """Train on all rows. The evaluation gets some of them again, and is not used."""
    method = {"name": "fedminmax", "groups": case.groups, **keys}
    plan = {"format": 1, "name": "second-order", "model": {"kind": "linear"}, "method": method}
    run = fairsum.simulate(plan | {"data": case.data}, case.rows, sites=SITES, test=case.rows[:999])
    targets = case.targets()
    if case.is_a_number:
        losses = (np.log1p(run.predict(case.rows).to_numpy()) - targets) ** 2 / targets.var()
    else:
        chances = run.predict_proba(case.rows).to_numpy()
        losses = -np.log(chances[np.arange(len(targets)), targets.astype(int)])
    rounds = int(run.rounds()["round"].max())
    return Result(rounds, run.summary()["sums"], float((case.means() @ losses).max()))


def first_near(results: Iterable[Result], best: float) -> str:
    """The first of the results that is near the optimum, in words."""
    for result in results:
        if result.risk <= best + NEAR:
            return f"{result.sums} sums ({result.rounds} rounds)"
    return f"not in {result.sums} sums ({result.risk - best:+.4f})"


def cases(folder: Path) -> Iterator[tuple[str, Case]]:
    data = tomllib.loads(ADULT_PLAN.read_text())["data"]
    rows = pd.read_csv(folder / "adult/train.csv", na_values="?")
    yield "adult", Case(rows, data, ["sex", "income"])
    for name in ("compas", "stroke"):
        table = TABLES[name](folder)
        yield name, Case(table.rows, table.data(), [table.attribute, table.label])
    table = TABLES["meps"](folder)
    rows = table.rows.assign(cost=pd.read_csv(folder / "meps/meps.csv").exp_tot)
    data = table.data() | {
        "label": {"cost": {"range": [0, 500_000], "transform": "log1p"}},
        "attributes": {name: {"values": [0, 1]} for name in ("race_bl", "female")},
    }
    yield "meps", Case(rows, data, ["race_bl", "female"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*")
    options = parser.parse_args()
    logging.getLogger("fairsum").setLevel(logging.ERROR)  # every run would repeat its notices
    for name, case in cases(options.data):
        if options.tables and name not in options.tables:
            continue
        for decay in DECAYS:
            best = optimum(case, decay)
            print(f"{name}, weight_decay {decay:g}: the optimum is {best:.4f}", flush=True)
            for trial, (keys, ladder) in TRIALS.items():
                runs = (simulated(case, **keys, weight_decay=decay, rounds=n) for n in ladder)
                print(f"  {trial} is within {NEAR}: {first_near(runs, best)}", flush=True)
            last = simulated(case, recipe="newton", weight_decay=decay)
            print(
                f"  newton ends by itself: {last.sums} sums ({last.risk - best:+.4f})", flush=True
            )


if __name__ == "__main__":
    main()
