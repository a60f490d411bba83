"""`fairsum predict`: a run's model on the rows of a file."""

import csv
import re
from pathlib import Path
from typing import TextIO

from fairness.learner import Learner
from fairsum.runs import open_run
from federation.errors import RunError
from federation.observer import Observer
from participant.encoding import read_inputs

_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def predict(run_folder: Path, file: Path, out: TextIO, observer: Observer) -> None:
    run = open_run(run_folder)
    plan, model = run.proposal.plan, run.model()
    if model is None:
        raise RunError(f"The run in {run_folder} stopped before it had a model.")
    if run.status != "complete":
        observer.notice("This run stopped early. Using its last good model.")
    probabilities = Learner(plan.problem, read_inputs(file, plan, observer)).probabilities(model)
    classes = plan.data.label_axis.values
    names = [spreadsheet_text(name) for name in classes]
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["prediction", *(f"probability_{name}" for name in classes)])
    for best, row in zip(probabilities.argmax(axis=1), probabilities, strict=True):
        writer.writerow([names[best], *(f"{probability:.8g}" for probability in row.tolist())])
