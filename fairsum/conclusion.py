"""What every command that ends a run does last."""

from pathlib import Path

from fairsum.report import write_report
from fairsum.runs import OpenedRun, open_run
from fairsum.tables import print_evaluation
from fairsum.terminal import result


def finish(run: OpenedRun) -> None:
    """Write its report. Raises if it has ended early."""
    write_report([run], run.folder.report_file)
    run.require_complete()


def conclude(folder: Path, *, tables: bool = True) -> None:
    finish(run := open_run(folder))
    if tables:
        print_evaluation(run, full=False)
    result(f"Report: {run.folder.report_file}\nRun: {folder}")
