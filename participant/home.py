"""A site's home: its keys, policy and privacy ledger, what it approved, and its run folders."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from fairness.settings import Settings
from fairness.site_data import SiteData
from federation import budget, documents
from federation.cards import FINGERPRINT_BYTES, Card
from federation.defaults import CERTIFICATE_DAYS, DATASET
from federation.documents import Hex32, Name
from federation.errors import InputError, RunError
from federation.identity import Identity, create_home, identity_for, load_identity, new_site
from federation.observer import Observer
from federation.plugins import require_plugins
from federation.proposal import FEWEST_SITES, Proposal
from federation.state_file import StateFile
from federation.storage import locked, make_folder, read_file, write_file
from participant.encoding import read_records
from participant.ledger import Charge, Ledger
from participant.local_data import data_digest, refuse_test_file, site_data
from participant.policy import Policy, PolicyFile
from participant.store import SiteFolder

_POLICY_FILE = "policy.toml"
_SAMPLING_KEY_FILE = "sampling.key"
_LEDGER_PATIENCE = 30.0


class Approval(Settings):
    """Kept apart from the run folder, which a site may hand to an auditor."""

    format: Literal[1] = 1
    proposal: Hex32
    number: int
    plan: Name
    roster: list[Hex32]
    data: str
    test: str | None
    data_digest: Hex32
    withdrawn: bool = False


def init_site(path: Path, name: str, days: int = CERTIFICATE_DAYS) -> Card:
    identity = new_site(name, days)
    create_home(path, identity)
    write_file(path / _SAMPLING_KEY_FILE, os.urandom(32), secret=True)
    write_file(path / _POLICY_FILE, Policy().as_toml().encode())
    return identity.card


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = load_identity(path, "site")
        self._approvals = path / "approvals"
        self.ledger = Ledger(path / "ledger")

    def policy(self) -> PolicyFile:
        return PolicyFile(self.path / _POLICY_FILE)

    def run_folder(self, proposal_digest: bytes) -> SiteFolder:
        name = proposal_digest[:FINGERPRINT_BYTES].hex()
        answered = StateFile(self._approvals / f"{name}.answered")
        return SiteFolder(
            self.path / "runs" / name,
            answered,
            self.ledger.account(proposal_digest),
            self.path / "releases.jsonl",
        )

    def sampling_key(self) -> bytes:
        return read_file(self.path / _SAMPLING_KEY_FILE, "key")

    def identity_in(self, proposal: Proposal) -> Identity:
        """A card from before a renewal serves only the studies that were approved with it."""
        found, name = (
            identity_for(self.path, self.identity, proposal.sites),
            self.identity.card.name,
        )
        current = found is not None and found.card.digest == self.identity.card.digest
        if found is None or not (current or proposal.digest.hex() in self._all_approvals()):
            raise InputError(
                f"The proposal does not list the {'present ' * bool(found)}card of {name!r}. Send "
                f"{self.path / 'card.json'} to the coordinator, and ask for a new proposal."
            )
        return found

    def load_data(
        self, proposal: Proposal, data: Path, test: Path | None, observer: Observer
    ) -> SiteData:
        """This site's rows for a proposal, if it is on the roster."""
        proposal.real_address()
        self.identity_in(proposal)
        plan, key = proposal.plan, self.sampling_key()
        refuse_test_file(plan, test)
        train, tested = read_records(data, plan, observer), None
        if test:
            tested = read_records(test, plan, observer)
            if (
                train.people is not None
                and tested.people is not None
                and np.isin(tested.people, train.people).any()
            ):
                observer.notice(
                    f"Some people of {test} are in {data} too. That flatters the model."
                )
        return site_data(plan, train.rows, tested.rows if tested else None, key, train.people)

    def check(self, proposal: Proposal, loaded: SiteData, dataset: str) -> None:
        """Raise unless the policy allows the study, and its noise gives what it claims."""
        self._enforce_policy(proposal, loaded, dataset)
        if proposal.noise is not None:
            budget.check(proposal.plan, proposal.noise)

    def _enforce_policy(self, proposal: Proposal, loaded: SiteData, dataset: str) -> None:
        policy = self.policy()
        policy.check_study(proposal)
        policy.check_rows(proposal.plan, loaded)
        self.check_budget(proposal, dataset)
        require_plugins(proposal.plan)  # only now that the policy allows importing them

    def dataset_of(self, proposal: Proposal) -> str:
        """The data set that a study is charged to, or would be by default."""
        account = self.ledger.account(proposal.digest)
        return account.charge().dataset if account.path.exists() else DATASET

    def check_budget(self, proposal: Proposal, dataset: str) -> None:
        for approval in self._all_approvals().values():
            if not (file := self.ledger.account(bytes.fromhex(approval.proposal)).path).exists():
                raise InputError(
                    f"The ledger has no charge for the approved study {approval.plan!r}, so it "
                    f"cannot tell what remains. Restore {file}."
                )
        self.policy().check_budget(proposal, self.ledger.balance(dataset, without=proposal))

    @contextmanager
    def holding(self, proposal_digest: bytes) -> Iterator[SiteFolder]:
        """A study's run folder and its charge, locked. The folder alone could be moved away."""
        folder = self.run_folder(proposal_digest)
        with locked(folder.path), locked(self.ledger.folder, name=f".{folder.path.name}.lock"):
            yield folder

    def approve(
        self,
        proposal: Proposal,
        data: Path,
        test: Path | None,
        loaded: SiteData,
        dataset: str = DATASET,
    ) -> None:
        """Charge the whole study to `dataset`. Approving it again costs nothing more."""
        approvals = self._all_approvals()
        approval = Approval(
            proposal=proposal.digest.hex(),
            number=1 + max((each.number for each in approvals.values()), default=0),
            plan=proposal.plan.name,
            roster=[card.identity_key for card in proposal.sites],
            data=str(data.absolute()),
            test=str(test.absolute()) if test else None,
            data_digest=data_digest(loaded),
        )
        with self.holding(proposal.digest) as folder, locked(self.ledger.folder, _LEDGER_PATIENCE):
            self.check(proposal, loaded, dataset)
            self.check_unchanged(proposal, loaded)
            self._charge(proposal, folder, dataset)
            folder.open_for(proposal)
            make_folder(self._approvals)
            documents.save(self._approvals / f"{folder.path.name}.json", approval)

    def check_unchanged(self, proposal: Proposal, loaded: SiteData) -> None:
        """Two sums that differ only in this site's rows would show those rows."""
        earlier = self._all_approvals().get(proposal.digest.hex())
        begun = self.run_folder(proposal.digest).answered()
        if begun and not (earlier and earlier.data_digest == data_digest(loaded)):
            raise InputError(
                "This run has begun with other data, and a site's data cannot change during "
                "a run. Use the first files, or ask for a new proposal."
            )

    def _charge(self, proposal: Proposal, folder: SiteFolder, dataset: str) -> None:
        if folder.account.path.exists() or folder.answered():
            if (charged := folder.account.read()[0].dataset) != dataset:
                raise InputError(f"This study is charged to {charged!r}. Give that as --dataset.")
        else:
            folder.account.write(Charge.of(proposal, dataset), b"")

    def approvals(self) -> list[Approval]:
        """Oldest first."""
        return sorted(self._all_approvals().values(), key=lambda each: each.number)

    def withdraw(self, approval: Approval) -> None:
        """The approval stays on file, since what was released and charged still counts."""
        with self.holding(bytes.fromhex(approval.proposal)) as folder:
            withdrawn = approval.model_copy(update={"withdrawn": True})
            documents.save(self._approvals / f"{folder.path.name}.json", withdrawn)

    def similar_rosters(self, proposal: Proposal) -> list[str]:
        """Earlier studies whose sums, less this one's, would be those of one or two sites."""
        roster = {card.identity_key for card in proposal.sites}
        return [
            approval.plan
            for approval in self._all_approvals().values()
            if 0 < len(roster.symmetric_difference(approval.roster)) < FEWEST_SITES
        ]

    def has_approved(self, proposal: Proposal) -> bool:
        approval = self._all_approvals().get(proposal.digest.hex())
        return approval is not None and not approval.withdrawn

    def approved(self, wanted: Proposal | None) -> tuple[Proposal, Approval]:
        """The given proposal if it is approved; without one, the one approved last."""
        approvals = {key: a for key, a in self._all_approvals().items() if not a.withdrawn}
        if wanted is None:
            approval = max(approvals.values(), key=lambda each: each.number, default=None)
        else:
            approval = approvals.get(wanted.digest.hex())
        if approval is not None:
            proposal = wanted or self.run_folder(bytes.fromhex(approval.proposal)).proposal()
            if proposal.digest.hex() == approval.proposal:
                return proposal, approval
        raise RunError(
            f"This site has not approved {'this' if wanted else 'a'} proposal, or has withdrawn. "
            "Review it with `fairsum participant approve` first."
        )

    def approved_data(self, proposal: Proposal, approval: Approval) -> SiteData:
        """The approved rows, if today's policy still allows the study."""
        loaded = self.pinned_data(proposal, approval)
        charge, _ = self.ledger.account(proposal.digest).read()
        self._enforce_policy(proposal, loaded, charge.dataset)
        return loaded

    def pinned_data(self, proposal: Proposal, approval: Approval) -> SiteData:
        proposal.real_address()
        self.identity_in(proposal)  # so that neither of these is taken for a fault of the data
        advice = "Restore the data, or run `fairsum participant approve` again."
        test = Path(approval.test) if approval.test else None
        try:
            loaded = self.load_data(proposal, Path(approval.data), test, Observer())
        except InputError:
            # The faults quote cells, and a service's output often goes to a log collector.
            raise InputError(
                f"The approved data ({approval.data}) can no longer be used. {advice}"
            ) from None
        if data_digest(loaded) != approval.data_digest:
            raise InputError(f"The data ({approval.data}) changed after it was approved. {advice}")
        return loaded

    def _all_approvals(self) -> dict[str, Approval]:
        found = (documents.load(Approval, p, "approval") for p in self._approvals.glob("*.json"))
        return {approval.proposal: approval for approval in found}
