"""`fairsum participant serve`: stays connected to the coordinator, until the process is stopped.

One thread follows the agenda, one takes in proposals, one sends the answers, one notifies the
operator, and each running study has its own. So the main thread, which starts and stops studies,
never waits for the coordinator.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fairsum_federation.background import in_background
from fairsum_federation.consent.identity import exposed_keys, identity_for
from fairsum_federation.consent.proposal import Proposal
from fairsum_federation.defaults import STUDIES_AT_ONCE
from fairsum_federation.errors import InputError
from fairsum_federation.files.storage import locked, make_folder
from fairsum_federation.files.watching import Watcher
from fairsum_federation.observer import ServiceObserver
from fairsum_federation.wire.generated import wire_pb2 as pb
from fairsum_participant.consortium.attendance import Attendance
from fairsum_participant.consortium.decisions import Decisions
from fairsum_participant.consortium.failures import for_the_log
from fairsum_participant.consortium.intake import Intake
from fairsum_participant.consortium.late_reports import without_report, write_late
from fairsum_participant.consortium.membership import MEMBERSHIP_FILE, read_membership
from fairsum_participant.consortium.notifier import Notifier
from fairsum_participant.consortium.participation import Workshop
from fairsum_participant.governance.home import Home
from fairsum_participant.network.consortium import Agenda, AgendaWatch

_STOPPING_SECONDS = 10.0


@dataclass
class SiteService:
    """Serves a home's consortium. `conclude` writes the report of a run folder."""

    home: Path
    observer: ServiceObserver
    conclude: Callable[[Path], None]
    capacity: int = STUDIES_AT_ONCE
    device: str = "cpu"
    notify_command: Sequence[str] = ()
    stop: threading.Event = field(default_factory=threading.Event)

    def serve(self) -> None:
        """Serve until `stop` is set. After another `join`, start afresh: every study resumes."""
        read_membership(Home(self.home))
        with locked(self.home):
            while not self.stop.is_set():
                _Term(self).serve()


class _Term:
    """The service for as long as one membership lasts."""

    def __init__(self, service: SiteService) -> None:
        self._service = service
        self._observer = service.observer
        self._membership_file = service.home / MEMBERSHIP_FILE
        self._stored_membership = self._membership_file.read_bytes()
        self._is_over = threading.Event()
        self._home = home = Home(service.home)
        decisions = Decisions(home)
        self._roster = roster = decisions.membership.roster
        identity = identity_for(home.path, home.identity, roster.sites)
        if identity is None:
            raise InputError("The roster does not list this site. Run `fairsum participant join`.")
        make_folder(home.records.approvals.folder)
        self._changes = Watcher(home.path, decisions.inbox.folder, home.records.approvals.folder)
        self._intake_changes = Watcher(decisions.series.folder)
        self._answers: dict[bytes, pb.Answers.Answer] = {}
        self._answers_changes = Watcher()
        self._watch = AgendaWatch(identity, roster, service.capacity, self._observer, self._wake)
        self._notifier = Notifier(service.notify_command, decisions.inbox, self._observer)
        workshop = Workshop(
            decisions, identity, service.device, self._observer, self._conclude, self._changes.wake
        )
        self._attendance = Attendance(workshop, self._notifier, service.capacity)
        self._intake = Intake(decisions, self._notifier, self._observer, self._attendance.keep_rows)

    def _wake(self) -> None:
        self._changes.wake()
        self._intake_changes.wake()
        self._answers_changes.wake()

    def _conclude(self, proposal: Proposal) -> None:
        self._service.conclude(self._home.run_folder(proposal.digest).path)

    def serve(self) -> None:
        roster = self._roster
        expiries = (card.invalidity or card.expiry_notice for card in roster.cards)
        for warning in filter(None, [exposed_keys(self._home.path), *expiries]):
            self._observer.notice(f"Warning: {warning}")
        self._observer.notice(f"Serving the roster {roster.fingerprint}.")
        notifying = partial(self._notifier.run, self._is_over)
        # They are listed before any study starts, so that no report gets two writers.
        owed = without_report(self._home.path / "runs")
        reporting = partial(write_late, owed, self._service.conclude, self._observer)
        works = (self._watch.run, self._take_in, self._reply, notifying, reporting)
        threads = [in_background(work) for work in works]
        try:
            self._attend()
        finally:
            self._is_over.set()
            self._watch.hang_up()
            self._wake()
            self._attendance.stop()
            for thread in threads:
                thread.join(_STOPPING_SECONDS)

    def _goes_on(self) -> bool:
        is_current = self._membership_file.read_bytes() == self._stored_membership
        return is_current and not self._service.stop.is_set()

    def _attend(self) -> None:
        agenda: Agenda = {}
        while self._goes_on():
            # Without a connection the last agenda stands, so running studies keep their rows.
            connection = self._watch.connection
            agenda = connection.agenda if connection else agenda
            answers = self._attendance.step(agenda)
            for digest in answers.keys() & self._intake.unusable:
                answers[digest] = pb.Answers.ANSWER_UNUSABLE
            self._answers = answers
            self._answers_changes.wake()
            self._changes.wait()

    def _reply(self) -> None:
        sent: object = None
        while not self._is_over.is_set():
            connection = self._watch.connection
            answers = self._answers
            if connection and (connection, answers) != sent and connection.reply(answers):
                sent = (connection, answers)
            self._answers_changes.wait()

    def _take_in(self) -> None:
        reported = None
        while not self._is_over.is_set():
            failure = None
            try:
                if connection := self._watch.connection:
                    self._intake.step(connection.agenda, connection.fetch)
            except Exception as error:  # noqa: BLE001 - the running studies must go on
                failure = for_the_log(error)
            if failure and failure != reported:
                self._observer.notice(f"Warning: this site cannot take in proposals: {failure}")
            reported = failure
            self._intake_changes.wait()
