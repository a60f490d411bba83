"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

PlanFile = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan, a TOML file.")]
ProposalFile = Annotated[
    Path, typer.Argument(metavar="PROPOSAL", help="The file that `coordinator propose` wrote.")
]
HomeFolder = Annotated[Path, typer.Argument(metavar="HOME", help="This party's folder of keys.")]
Device = Annotated[
    str,
    typer.Option(metavar="NAME", envvar="FAIRSUM_DEVICE", help="Where torch computes, as in cuda."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
