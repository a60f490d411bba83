"""Writing CSV. A name from a plan stays text when a spreadsheet opens it."""

import csv
import re
from typing import TextIO

from fairsum.entries import COLUMNS, entry, rows_of
from fairsum.runs import OpenedRun

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # the last four are full-width
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
# Where semicolons separate cells, a spreadsheet starts a new one here, whatever the quotes.
_AFTER_A_SEMICOLON = re.compile(rf';(?=["\s]*{_FORMULA.pattern})')


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    text = _AFTER_A_SEMICOLON.sub(";'", text)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def write_evaluation(run: OpenedRun, out: TextIO) -> None:
    """A row for each group. A missing figure is an empty cell, and `notes` says why."""
    plan, writer = run.proposal.plan, csv.writer(out, lineterminator="\n")
    ends = [f"{name}{end}" for name in COLUMNS for end in ("", "_low", "_high")]
    rows = list(rows_of(run.evaluation().figures))
    writer.writerow(["attribute", "group", *ends, "notes"])
    for row in rows:
        entries = [entry(plan, row, name) for name in COLUMNS]
        names = [" x ".join(each) or "all" for each in (row.group, row.group.values())]
        numbers = [number for each in entries for number in (each.value, each.low, each.high)]
        absent = [each for each in entries if each.absence in ("withheld", "not estimable")]
        notes = "; ".join(f"{each.column.name}: {each.absence}" for each in absent)
        writer.writerow([*map(spreadsheet_text, names), *numbers, notes])
