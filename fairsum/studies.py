"""The studies of one site's home, for `participant list` and `participant withdraw`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairsum.tables import new_table
from fairsum.terminal import console, plain, result
from federation.cards import fingerprint
from federation.errors import FairsumError, InputError
from federation.proposal import load_proposal
from federation.storage import is_locked
from federation.verifier import verify_log
from participant.home import Approval, Home

_SHORTEST_FINGERPRINT = 4


@dataclass(frozen=True)
class Study:
    plan: str
    fingerprint: str
    state: str
    rounds_done: int | None
    rounds: int | None
    run: str


def _study(home: Home, approval: Approval) -> Study:
    digest = bytes.fromhex(approval.proposal)
    folder, done, rounds = home.run_folder(digest), None, None
    try:
        proposal = folder.proposal()
        log = verify_log(proposal, folder.log_lines(whole_only=True))
    except FairsumError:
        state = "run folder missing or damaged"
    else:
        done, rounds = log.rounds, proposal.plan.method.rounds
        if log.status != "unfinished":
            state = log.status
        elif is_locked(folder.path):
            state = "running"
        else:
            state = "unfinished" if log.length else "approved"
    if approval.withdrawn and state not in ("complete", "stopped"):
        state = "withdrawn"
    return Study(approval.plan, fingerprint(digest), state, done, rounds, str(folder.path))


def studies(home: Home) -> list[Study]:
    return [_study(home, approval) for approval in home.approvals()]


def print_studies(found: Sequence[Study]) -> None:
    if not found:
        result("This site has approved no proposal.")
        return
    table = new_table(["proposal", "state", "rounds", "run folder"], "study")
    for each in found:
        rounds = f"{each.rounds_done} of {each.rounds}" if each.rounds else ""
        table.add_row(plain(each.plan), each.fingerprint[:9], each.state, rounds, plain(each.run))
    console().print(table)


def find_approval(home: Home, named: str) -> Approval:
    start = named.replace(" ", "").lower()
    if Path(named).is_file():
        start = load_proposal(Path(named)).digest.hex()
    found = [each for each in home.approvals() if each.proposal.startswith(start)]
    if len(found) != 1 or len(start) < _SHORTEST_FINGERPRINT:
        raise InputError(
            f"{named!r} is not the file or the fingerprint of one proposal that this site "
            "approved. `fairsum participant list` shows them."
        )
    return found[0]
