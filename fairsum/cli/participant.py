"""`fairsum participant`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fairsum.cli.arguments import AsJson, Device, HomeFolder, ProposalFile
from federation.errors import RunError

app = typer.Typer(no_args_is_help=True, help="Take part as a site.")


@app.command()
def init(
    home: HomeFolder,
    name: Annotated[str, typer.Option(metavar="SITE", help="The name that all parties see.")],
) -> None:
    """Make this site's keys and card."""
    from fairsum.terminal import result
    from federation.identity import CARD_FILE
    from participant.home import init_site

    card = init_site(home, name)
    result(f"Card: {home / CARD_FILE} (send it to the coordinator)")
    result(f"Fingerprint: {card.fingerprint}")


def _confirmed() -> bool:
    try:
        return typer.confirm("\nDo the fingerprints match, and do you approve?", err=True)
    except typer.Abort:
        return False


@app.command()
def approve(
    home: HomeFolder,
    proposal_file: ProposalFile,
    data: Annotated[Path, typer.Option(metavar="FILE", help="This site's rows.")],
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Test rows, in place of a hold-out.")
    ] = None,
    dataset: Annotated[
        str, typer.Option(metavar="NAME", help="The policy's data set that is charged.")
    ] = "default",
    yes: Annotated[bool, typer.Option("--yes", help="Approve without asking.")] = False,
) -> None:
    """Read what a proposal would release, and agree to it."""
    from fairsum.progress import Notices
    from fairsum.terminal import result
    from federation.proposal import load_proposal
    from participant.briefing import briefing
    from participant.home import Home

    site, proposal = Home(home), load_proposal(proposal_file)
    loaded = site.load_data(proposal, data, test, Notices())
    site.check(proposal, loaded, dataset)
    result(briefing(proposal, site, loaded, dataset))
    if not yes and not _confirmed():
        raise RunError("Not approved. To approve without the question, add --yes.")
    site.approve(proposal, data, test, loaded, dataset)
    result("\nApproved. Take part with `fairsum participant run`.")


@app.command("list")
def list_studies(home: HomeFolder, as_json: AsJson = False) -> None:
    """Show the approved proposals, their state and their run folders."""
    from fairsum.studies import print_studies, studies
    from participant.home import Home

    found = studies(Home(home))
    if as_json:
        print(json.dumps({"format": 1, "studies": [vars(each) for each in found]}, indent=2))
    else:
        print_studies(found)


@app.command()
def withdraw(
    home: HomeFolder,
    proposal: Annotated[
        str, typer.Argument(metavar="PROPOSAL", help="Its file, or the start of its fingerprint.")
    ],
) -> None:
    """Take an approval back, so that this site answers no more of that study."""
    from fairsum.studies import find_approval
    from fairsum.terminal import result
    from participant.home import Home

    site = Home(home)
    approval = find_approval(site, proposal)
    site.withdraw(approval)
    result(
        f"Withdrawn from {approval.plan}. What was sent stays in its sums, and no privacy budget "
        "is refunded.\nTell the coordinator: it only sees that this site is absent."
    )


@app.command()
def ledger(home: HomeFolder, as_json: AsJson = False) -> None:
    """Show the privacy that each data set has spent, and what remains."""
    from fairsum.ledger_view import ledger_summary, print_ledger
    from participant.home import Home

    if as_json:
        print(json.dumps(ledger_summary(Home(home)), indent=2))
    else:
        print_ledger(Home(home))


@app.command()
def run(
    home: HomeFolder,
    proposal_file: Annotated[
        Path | None, typer.Argument(metavar="[PROPOSAL]", help="Default: the one approved last.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Answer the coordinator until an approved run is complete."""
    from fairsum.conclusion import conclude
    from fairsum.progress import progress
    from federation.proposal import load_proposal
    from participant.home import Home
    from participant.service import participate

    site = Home(home)
    proposal, _ = site.approved(load_proposal(proposal_file) if proposal_file else None)
    with progress(proposal.plan) as display:
        participate(site, proposal, device, display)
    conclude(site.run_folder(proposal.digest).path, tables=False)
