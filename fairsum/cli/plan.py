"""`fairsum plan`."""

from pathlib import Path
from typing import Annotated

import typer

from fairsum.cli.arguments import PlanFile

app = typer.Typer(no_args_is_help=True, help="Work with plans.")


@app.command()
def check(
    plan_file: PlanFile,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also read this file by the plan.")
    ] = None,
) -> None:
    """Validate a plan, and say what it would train."""
    from fairsum.progress import Notices
    from fairsum.terminal import result
    from federation.plan import load_plan
    from participant.briefing import describe_plan
    from participant.encoding import read_rows

    plan = load_plan(plan_file)
    lines = describe_plan(plan)
    if data is not None:
        lines.append(f"{data} has {len(read_rows(data, plan, Notices())):,} usable rows.")
    result("\n".join([*lines, "The plan is valid."]))
