"""report.html: one self-contained page, without scripts, about one run or several."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairsum.report.differences import differences_between
from fairsum.report.grids import grids
from fairsum.report.subjects import MOST_RUNS, differences, subjects
from fairsum.report.terms import meanings
from fairsum.results.runs import OpenedRun
from fairsum_federation.errors import InputError
from fairsum_federation.files.storage import write_file
from fairsum_federation.release import RELEASE

_MARK = b'<meta name="generator" content="Fairsum'


def filled(template: str, **values: object) -> str:
    """Render an HTML template with these values, which are escaped."""
    templates = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # that takes longer than it saves on one page
    )
    return templates.get_template(template).render(version=RELEASE, **values)


def render(runs: Sequence[OpenedRun]) -> str:
    """The report on these runs, as HTML. Each finished run's model file is verified first."""
    if len(runs) > MOST_RUNS:
        raise InputError(f"A report compares at most {MOST_RUNS} runs, not {len(runs)}.")
    for run in runs:
        if run.log.end is not None:
            run.model()
    shown = subjects(runs)
    return filled(
        "page.html",
        runs=shown,
        grids=grids(shown),
        meanings=meanings([each.plan for each in shown]),
        differences=differences(shown),
        changes=[[], *(differences_between(runs[0], run) for run in runs[1:])],
    )


def render_summary(run: OpenedRun) -> str:
    """The public summary of a run, as a page of its own."""
    run.evaluation()
    (shown,) = subjects([run])
    if not shown.public_tables:
        raise InputError(
            "A public summary has selection rates by group, so it needs a plan with attributes, "
            "and a score or a label of two values. Leave out --summary for the whole report."
        )
    return filled("summary.html", each=shown)


def write_report(runs: Sequence[OpenedRun], out: Path) -> None:
    """Write the report to `out`. Refuses to overwrite a file that is not a Fairsum report."""
    write_page(render(runs), out, is_ours=out in [run.folder.report_file for run in runs])


def write_page(page: str, out: Path, *, is_ours: bool = False) -> None:
    """Write a page to `out`. A file there must be one of Fairsum's pages, unless it `is_ours`."""
    if out.exists() and not is_ours:
        with out.open("rb") as file:
            if (start := file.read(1000)) and _MARK not in start:
                raise InputError(f"{out} exists and is not a Fairsum report. Name another file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_file(out, page.encode())
