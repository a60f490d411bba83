"""`fairsum predict`: a run's model on the rows of a file."""

import csv
from pathlib import Path
from typing import TextIO

from fairness.learner import Learner
from fairsum.runs import open_run
from fairsum.spreadsheets import spreadsheet_text
from federation.errors import RunError
from federation.observer import Observer
from participant.encoding import read_inputs


def predict(run_folder: Path, file: Path, out: TextIO, observer: Observer) -> None:
    run = open_run(run_folder)
    plan, model = run.proposal.plan, run.model()
    if model is None:
        why = "evaluated a score, and has no" if plan.score else "stopped before it had a"
        raise RunError(f"The run in {run_folder} {why} model.")
    if run.status == "stopped":
        observer.notice("This run stopped early. Using its last good model.")
    elif run.status == "unfinished":
        observer.notice("The sites have not co-signed the end of this run, or this model.")
    probabilities = Learner(plan.problem, read_inputs(file, plan, observer)).probabilities(model)
    classes = plan.data.label_axis.values
    names = [spreadsheet_text(name) for name in classes]
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["prediction", *(f"probability_{name}" for name in classes)])
    for best, row in zip(probabilities.argmax(axis=1), probabilities, strict=True):
        writer.writerow([names[best], *(f"{probability:.8g}" for probability in row.tolist())])
