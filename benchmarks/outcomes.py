"""Measures `glm`, times to an event and numbers against tools that have the pooled rows.

    python benchmarks/outcomes.py DATA [stroke] [meps]

DATA holds stroke/stroke.csv and meps/meps.csv. It needs `pip install lightgbm`.
"""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import statsmodels.api as sm

import fairsum

PLANS = Path(__file__).parents[1] / "tests/plans"
SEEDS = range(3)


def concordance(times: np.ndarray, events: np.ndarray, scores: np.ndarray) -> float:
    """Harrell's, from every pair."""
    concordant = pairs = 0.0
    for time, score in zip(times[events], scores[events], strict=True):
        later = scores[(times > time) | ((times == time) & ~events)]
        concordant += (later < score).sum() + (later == score).sum() / 2
        pairs += len(later)
    return concordant / pairs


def _gaps(name: str, run: fairsum.Run, estimates: Any, errors: Any) -> None:
    ours = run.coefficients()
    of_estimates = (abs(ours.estimate.to_numpy() - estimates) / errors).max()
    of_errors = abs(ours.standard_error.to_numpy() / errors - 1).max()
    print(
        f"{name}: {run.summary()['sums']} sums; estimates within {of_estimates:.5f} standard "
        f"errors, and those within {of_errors:.5f}"
    )


def stroke(data: Path) -> None:
    rows = pd.read_csv(data / "stroke/stroke.csv").dropna(subset="TD")
    plan = tomllib.loads((PLANS / "stroke-survival.toml").read_text())
    inputs = pd.get_dummies(rows[[*plan["data"]["features"]]], drop_first=True, dtype=float)

    def fitted(document: dict[str, Any], **options: Any) -> fairsum.Run:
        return fairsum.simulate(document, rows, split="column:COUNTRY", **options)

    for name, label, family, loss in (
        ("logistic", {"values": [0, 1]}, sm.families.Binomial(), "cross_entropy"),
        ("linear", {"range": [0, 2000]}, sm.families.Gaussian(), "squared"),
        ("poisson", {"range": [0, 2000]}, sm.families.Poisson(), "poisson"),
    ):
        column = "DIED" if name == "logistic" else "TD"
        errors = "HC0" if name == "poisson" else "nonrobust"  # days vary far more than counts do
        theirs = sm.GLM(rows[column], sm.add_constant(inputs), family).fit(cov_type=errors)
        tables = {"data": plan["data"] | {"label": {column: label}}}
        run = fitted(plan | tables | {"method": {"name": "glm", "loss": loss}})
        _gaps(name, run, theirs.params.to_numpy(), theirs.bse.to_numpy())

    times = rows.TD.clip(1e-3, 180).to_numpy()
    events = (rows.DIED.eq(1) & (rows.TD <= 180)).to_numpy()
    cox = sm.PHReg(times, inputs, events, ties="efron").fit()
    run = fitted(plan)
    _gaps("proportional hazards, against Cox", run, cox.params, cox.bse)
    pooled = concordance(times, events, inputs.to_numpy() @ cox.params)
    print(f"concordance {run.summary()['overall']['concordance']:.4f}, Cox {pooled:.4f}")

    test = rows.sample(frac=0.2, random_state=0)
    for kind, privacy in (("trees", None), ("additive", None), ("additive", 1)):
        tables = {"model": {"kind": kind}, "method": {"name": "fedavg", "rounds": 100}}
        tables |= (
            {"privacy": {"epsilon": privacy, "delta": 1e-5}} if privacy else {"validation": {}}
        )
        run = fairsum.simulate(plan | tables, rows.drop(test.index), sites=10, test=test)
        held_out = rows.index.isin(test.index)
        exact = concordance(
            times[held_out], events[held_out], run.predict(rows[held_out]).to_numpy()
        )
        overall = run.summary()["overall"]
        print(
            f"{kind}, epsilon {privacy}: test concordance {exact:.4f}, published as "
            f"{overall['concordance']}, {overall['intervals'].get('concordance')}; "
            f"observed to expected {overall['observed_to_expected']}"
        )


def _lightgbm_rmse(train: pd.DataFrame, test: pd.DataFrame, features: list[str]) -> float:
    judged = train.sample(frac=0.2, random_state=0)
    fit, stop = (
        lightgbm.Dataset(each[features], np.log1p(each.exp_tot))
        for each in (train.drop(judged.index), judged)
    )
    settings = {"num_threads": 1, "verbose": -1, "learning_rate": 0.05, "num_leaves": 16}
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    model = lightgbm.train(settings, fit, 2_000, valid_sets=[stop], callbacks=stopping)
    return float(np.sqrt(np.mean((model.predict(test[features]) - np.log1p(test.exp_tot)) ** 2)))


def meps(data: Path) -> None:
    rows = pd.read_csv(data / "meps/meps.csv")
    plan = tomllib.loads((PLANS / "meps-cost.toml").read_text())
    found = []
    for seed in SEEDS:
        test = rows.sample(frac=0.2, random_state=seed)
        train = rows.drop(test.index)
        found.append(
            {"model": "LightGBM", "rmse": _lightgbm_rmse(train, test, [*plan["data"]["features"]])}
        )
        for method in ("fedavg", "fedminmax"):
            document = plan | {"method": plan["method"] | {"name": method}}
            run = fairsum.simulate(document, train, split="column:region", test=test, seed=seed)
            errors = np.log1p(run.predict(train)) - np.log1p(train.exp_tot)
            summary = run.summary()
            figures = {
                "rmse": summary["overall"]["rmse"],
                "worst group, training": (errors**2)
                .groupby([train.race_bl, train.female])
                .mean()
                .max()
                ** 0.5,
                "worst group, test": max(row["rmse"] for row in summary["training_groups"]),
                "mean error": summary["overall"]["mean_error"],
            }
            found.append({"model": method, **figures})
    print(pd.DataFrame(found).round(4).to_string())
    print(pd.DataFrame(found).groupby("model").mean().round(4).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=["stroke", "meps"])
    options = parser.parse_args()
    for name in options.studies:
        {"stroke": stroke, "meps": meps}[name](options.data)


if __name__ == "__main__":
    main()
