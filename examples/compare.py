"""FedAvg beside FedMinMax, through the Python API.

fairsum data screening --out screening
python examples/compare.py screening
"""

import sys
import tomllib
from pathlib import Path

import pandas as pd

import fairsum

folder = Path(sys.argv[1])
patients = pd.read_csv(folder / "patients.csv")
test = patients.sample(frac=0.25, random_state=0)
hospitals = [rows for _, rows in patients.drop(test.index).groupby("hospital")]
plan = tomllib.loads((folder / "plan.toml").read_text())

for method in ("fedavg", "fedminmax"):
    plan["method"]["name"] = method
    run = fairsum.simulate(plan, hospitals, test=test)
    groups = run.evaluations().query("attribute == 'haemoglobin' and count > 0")
    print(f"\n{method}: accuracy {(run.predict(test) == test['diabetes']).mean():.3f}")
    print(groups[["group", "count", "risk", "true_positive_rate"]].to_string(index=False))
