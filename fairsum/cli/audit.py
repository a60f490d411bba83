"""`fairsum audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fairsum.cli.arguments import AsJson, RunArgument

app = typer.Typer(no_args_is_help=True, help="Check and read a run's log.")


@app.command()
def verify(
    run: RunArgument,
    proposal: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own copy of the proposal, as the trust root."),
    ] = None,
) -> None:
    """Check a run's signatures, hash chain, completeness and model."""
    from fairsum.runs import open_run, require_complete
    from fairsum.terminal import result
    from federation.proposal import load_proposal

    opened = open_run(run, load_proposal(proposal) if proposal else None)
    opened.model()
    require_complete(opened.log, run)
    lines = [
        f"Verified: {opened.proposal.plan.name}, proposal {opened.proposal.fingerprint}",
        f"  1. The proposal's coordinator signed all {opened.log.length:,} records.",
        "  2. They form one hash chain that starts from the proposal.",
        f"  3. All {opened.log.rounds:,} rounds and every evaluation of the plan are there.",
        f"  4. The run is complete. The head of its log is {opened.log.head.hex()}.",
        "  5. The model file is the model that was trained and evaluated last.",
        "Not proved: that the figures are the true sums, or the sites' data true. Only the",
        "coordinator signs this log. Compare the head with that of a site's own copy.",
    ]
    if proposal is None:
        lines.append("The proposal came from the folder itself. Bring your own with --proposal.")
    if opened.proposal.address is None:
        lines.append("This run is a simulation: one process held every site's rows and keys.")
    result("\n".join(lines))


@app.command()
def show(
    run: RunArgument,
    as_json: AsJson = False,
) -> None:
    """Print the last evaluation, by group."""
    from fairsum.runs import open_run
    from fairsum.tables import print_evaluation
    from fairsum.terminal import remark

    opened = open_run(run)
    if as_json:
        print(json.dumps(opened.summary(), indent=2))
    else:
        print_evaluation(opened, intersections=True)
    if opened.status != "complete":
        remark(f"Warning: this run is {opened.status} after round {opened.log.rounds}.")
