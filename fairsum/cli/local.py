"""Commands for one machine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fairsum.cli.arguments import Device, PlanFile, RunArgument


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. [default: fairsum-demo]")
    ] = None,
) -> None:
    """Compare FedAvg with FedMinMax across four agents, on synthetic data."""
    from fairsum.demo import demo as run_demo

    run_demo(out)


def simulate(
    plan_file: PlanFile,
    data: Annotated[
        list[Path], typer.Option(metavar="FILE", help="A data file to split, or one for each site.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    sites: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="3 to 100, or 1 for no federation.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            metavar="HOW", help="iid (the default), esg, psg, ssg, dirichlet:ALPHA or column:NAME."
        ),
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Test rows, in place of a hold-out.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="S", min=0, help="Overrides the plan's seed.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Run a plan in one process, with real masks."""
    from fairsum import simulation
    from fairsum.conclusion import conclude
    from fairsum.plans import read_plan
    from fairsum.progress import Notices, progress
    from fairsum.splits import Split
    from participant.local_data import on_device

    loaded = read_plan(plan_file, seed)
    plan, how = loaded.plan, None if split is None else Split.parse(split)
    site_data = simulation.load_sites(plan, data, test, sites, how, Notices())
    site_data = [on_device(each, device) for each in site_data]
    with progress(plan) as display:
        simulation.simulate(plan, site_data, out, display, loaded.model_file)
    conclude(out)


def predict(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A data file with the features.")],
) -> None:
    """Write a run's predictions for a file, as CSV."""
    from fairsum import prediction
    from fairsum.progress import Notices

    prediction.predict(run, file, sys.stdout, Notices())
