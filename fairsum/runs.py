"""Opening a run folder. Nothing in it is used before it has been verified."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairness.problem import Model
from federation.audit_log import AuditLog
from federation.documents import FORMAT
from federation.errors import RunError, VerificationError
from federation.log_records import Evaluated
from federation.plan import group_name
from federation.proposal import Proposal
from federation.run_folder import RunFolder
from federation.verifier import verify_log, verify_model

_NEAR_UNIFORM = 0.07


@dataclass(frozen=True)
class OpenedRun:
    folder: RunFolder
    proposal: Proposal
    log: AuditLog

    @property
    def status(self) -> str:
        if self.log.end is None:
            return "unfinished"
        return "complete" if self.log.end.stopped is None else "stopped"

    def model(self) -> Model | None:
        return verify_model(self.proposal, self.log, self.folder.model_bytes())

    def evaluation(self) -> Evaluated:
        if self.log.last_evaluation is None:
            raise RunError(
                f"The run in {self.folder.path} has no evaluation: it is {self.status} after "
                f"round {self.log.rounds}."
            )
        return self.log.last_evaluation

    def warnings(self) -> list[str]:
        risk, found = self.evaluation().figures.overall.risk, []
        uniform = self.proposal.plan.problem.uniform_loss
        if risk is not None and abs(risk / uniform - 1) < _NEAR_UNIFORM:
            found.append(
                f"The mean loss, {risk:.3f}, is near the {uniform:.3f} of giving every class the "
                "same probability. The model may have collapsed to that, and accuracy would not "
                "show it. Raise rho or mean_weight if the method has them, or train for longer."
            )
        last = self.log.last_round
        if self.proposal.guarantee and last and None in last.risks:
            lost = [
                g for g, r in zip(self.proposal.plan.groups, last.risks, strict=True) if r is None
            ]
            found.append(
                "These training groups are empty, or too small to see through the noise, so they "
                f"got no weight of their own: {'; '.join(map(group_name, lost))}. Raise epsilon, "
                "add records, or use broader groups."
            )
        if self.log.saturated:
            found.append(f"{self.log.saturated:,} values were clipped to their bounds in this run.")
        return found

    def summary(self) -> dict[str, Any]:
        """What `audit show --json` prints."""
        plan, evaluation = self.proposal.plan, self.evaluation()
        guarantee = self.proposal.guarantee
        risks = [row.risk for row in evaluation.figures.training_groups if row.count != 0]
        published = [risk for risk in risks if risk is not None]
        return {
            "format": FORMAT,
            "plan": plan.name,
            "method": plan.method.name,
            "loss": plan.method.loss,
            "status": self.status,
            "sites": len(self.proposal.sites),
            "rounds": evaluation.round,
            "privacy": guarantee and guarantee.model_dump(),
            "saturated": self.log.saturated,
            "worst_group_risk": max(published) if published and published == risks else None,
            "warnings": self.warnings(),
            **evaluation.figures.model_dump(),
        }


def open_run(path: Path, trusted: Proposal | None = None) -> OpenedRun:
    """`trusted` is a proposal that the reader got elsewhere; without it, the folder's counts."""
    folder = RunFolder(path)
    proposal = folder.proposal()
    if trusted is not None and trusted.digest != proposal.digest:
        raise VerificationError("the run belongs to another proposal than the one given")
    return OpenedRun(folder, proposal, verify_log(proposal, folder.log_lines()))


def require_complete(log: AuditLog, folder: Path) -> None:
    """Raises if the run has ended early."""
    if log.end is not None and log.end.stopped is not None:
        kept = f" The last good model is in {folder}." if log.end.model else ""
        raise RunError(f"The run stopped after {log.rounds} rounds: {log.end.stopped}.{kept}")
