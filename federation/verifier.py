"""Checking a run offline. It does no I/O, and takes its trust root as an argument."""

from collections.abc import Iterable

from fairness.problem import Model
from federation.audit_log import AuditLog
from federation.errors import VerificationError
from federation.model_file import decode_model
from federation.proposal import Proposal


def verify_log(proposal: Proposal, lines: Iterable[bytes]) -> AuditLog:
    """Check a log as far as it goes.

    1. The proposal's coordinator signed every record.
    2. Each record holds the hash of the one before, and the first that of the proposal.
    3. Rounds and evaluations stand in the plan's order, none missing and none added.
    """
    log = AuditLog(proposal)
    for line in lines:
        log.read(line)
    return log


def verify_model(proposal: Proposal, log: AuditLog, model_file: bytes | None) -> Model | None:
    """Check the end of a run. A run that stopped early may have no model.

    4. The log has an end record, so it was not cut short.
    5. The model file is the one that the end record names.
    """
    if log.end is None:
        raise VerificationError(
            f"the run is unfinished, or its log was cut short: it ends after round {log.rounds} "
            f"of {proposal.plan.method.rounds}"
        )
    if log.end.model is None:
        return None
    if model_file is None:
        raise VerificationError("the model file is missing")
    return decode_model(proposal.plan.problem, model_file, log.end)
