"""A standing consortium made by the documented commands. Its services are threads, on real TLS."""

import json
import tomllib

from fairsum import Consortium
from fairsum.consortium.services import serve_coordinator
from fairsum_coordinator.consortium.dispatcher import Limits
from fairsum_coordinator.consortium.service import CoordinatorService
from fairsum_coordinator.consortium.studies import Studies
from fairsum_federation.observer import ServiceObserver
from fairsum_participant.consortium.service import SiteService
from tests.support import study
from tests.support.deployment import free_port, in_thread, wait_until

PRIVACY = "[privacy]\nepsilon = 4.0\ndelta = 1e-5\n"


class Notes(ServiceObserver):
    def __init__(self):
        self.lines = []

    def notice(self, text):
        self.lines.append(text)

    def said(self, words):
        return any(words in line for line in list(self.lines))


def no_report(folder):
    """Reports are slow, and the test with real processes covers them."""


class Members:
    """The homes of a coordinator and its sites, enrolled and joined. Sites go by their letter."""

    def __init__(self, fairsum, folder, sites="abc"):
        self.fairsum = fairsum
        self.folder = folder
        self.hub = folder / "hub"
        self.roster = folder / "consortium.json"
        self.address = f"127.0.0.1:{free_port()}"
        self.notes = {}
        self._services = {}
        self._runs = 0
        self.ok("coordinator", "init", self.hub, "--host", "127.0.0.1")
        for site in sites:
            self.init(site)
        self.enrol(sites)
        for site in sites:
            self.join(site)
        self.client = Consortium(self.hub)

    def ok(self, *arguments):
        outcome = self.fairsum(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome

    def site(self, command, site, *arguments):
        return self.fairsum("participant", command, self.folder / site, *arguments)

    def data(self, site):
        return self.folder / f"{site}.csv"

    def init(self, site, name=None):
        self.ok("participant", "init", self.folder / site, "--name", name or site)
        study.write_csv(self.data(site), study.records(120, seed=ord(site)))

    def enrol(self, sites):
        cards = [word for site in sites for word in ("--card", self.folder / site / "card.json")]
        options = ["--address", self.address, "--out", self.roster]
        return self.ok("coordinator", "enrol", self.hub, *cards, *options)

    def join(self, site):
        options = ["--data", self.data(site), "--yes"]
        return self.ok("participant", "join", self.folder / site, self.roster, *options)

    def submit(self, plan=study.PLAN, **options):
        self._runs += 1
        return self.client.submit(tomllib.loads(plan), self.folder / f"run-{self._runs}", **options)

    def inbox(self, site):
        return {
            each["id"]: each
            for each in json.loads(self.site("inbox", site, "--json").out)["studies"]
        }

    def wait_for_arrival(self, site, submitted):
        wait_until((self.folder / site / "inbox" / f"{submitted.id}.proposal").exists)

    def approve(self, sites, submitted, *options):
        for site in sites:
            self.wait_for_arrival(site, submitted)
            outcome = self.ok(
                "participant", "approve", self.folder / site, submitted.id, "--yes", *options
            )
        return outcome

    def serve_hub(self, slots=3, stall_seconds=600.0, conclude=no_report):
        notes = self.notes["hub"] = Notes()
        limits = Limits(slots, stall_seconds)
        service = CoordinatorService(Studies(self.hub), None, limits, notes, conclude)
        self._services["hub"] = service, in_thread(serve_coordinator, service)
        wait_until(lambda: notes.said("Listening") or self._services["hub"][1].done())

    def serve(self, sites, conclude=no_report, **options):
        for site in sites:
            notes = self.notes[site] = Notes()
            service = SiteService(self.folder / site, notes, conclude, **options)
            self._services[site] = service, in_thread(service.serve)

    def stop(self, *parties):
        stopping = [self._services.pop(party) for party in parties]
        for service, _ in stopping:
            service.stop.set()
        for party in parties:
            (self.folder / party / "wake").unlink(missing_ok=True)
            (self.folder / party / "wake").touch()  # a service looks up when its home changes
        for _, thread in stopping:
            thread.result(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(*self._services)
