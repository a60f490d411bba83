"""The progress display, on stderr: live bars in a terminal, occasional lines elsewhere."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from fairsum.terminal.output import console, logs_json, plain, remark
from fairsum_federation.audit.records import (
    Epoch,
    Interruption,
    Kept,
    PhaseEnded,
    Record,
    Round,
    Validated,
)
from fairsum_federation.observer import Observer
from fairsum_federation.plan.plan import Plan, group_name

_GROUPS_SHOWN = 12
_LINES_PER_RUN = 10


class Notices(Observer):
    """An observer that prints notices, and nothing else."""

    def notice(self, text: str) -> None:
        remark(text)


class Progress(Notices):
    """Shows a run's progress as log lines or, if `is_live`, as a display that rich redraws."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._names = [group_name(group) for group in plan.groups]
        self._round: Round | None = None
        self._validated: Validated | None = None
        self._skipped = 0  # the rounds that early stops have left out
        self._waiting: Sequence[str] = ()
        self._since = ""
        self._warned = False
        self.is_live = False

    def recorded(self, record: Record) -> None:
        self._waiting = ()
        match record:
            case Epoch() if len(record.sites) > 1:
                remark(f"Keys agreed. Sites: {len(record.sites)}.", event="epoch")
            case Interruption():
                who = f" ({record.site})" if record.site else ""
                remark(
                    f"Interruption: {record.cause}{who}.", event="interruption", cause=record.cause
                )
            case Round():
                self._round = record
                self._report(record)
            case Validated():
                self._validated = record
            case PhaseEnded() if self._validated:
                self._report_early_stop(record, self._validated)
            case Kept():
                several = len(self._plan.candidates) > 1
                best = f"round {record.round}"
                if several:
                    best = f"candidate {record.candidate + 1}, from the study's {best}"
                remark(
                    f"Training has ended. Keeping the model of {best}.",
                    event="kept",
                    candidate=record.candidate,
                    round=record.round,
                )

    @property
    def _most_rounds(self) -> int:
        return self._plan.rounds - self._skipped

    def _report_early_stop(self, ended: PhaseEnded, last: Validated) -> None:
        candidates = self._plan.candidates
        self._skipped = sum(each.rounds for each in candidates[: last.candidate + 1]) - last.round
        who = f"Candidate {last.candidate + 1}" if len(candidates) > 1 else "Training"
        why = "the validation objective no longer falls"
        remark(
            f"{who} stops early: {why if ended.is_by_validation else 'its steps have settled'}.",
            event="early-stop",
            candidate=last.candidate,
            round=last.round,
        )

    def waiting(self, sites: Sequence[str], since: str) -> None:
        if sites != self._waiting and not self.is_live:
            remark(f"Waiting for {', '.join(sites)} {since}.", event="waiting", sites=list(sites))
        self._waiting = sites
        self._since = since

    def _report(self, record: Round) -> None:
        if record.saturated and not self._warned:
            self._warned = True
            self.notice(
                f"Warning: {record.saturated:,} values were clipped in round {record.round}. "
                "Raise aggregation.update_bound, or lower method.learning_rate."
            )
        rounds = self._most_rounds
        due = record.round in (1, rounds) or record.round % max(rounds // _LINES_PER_RUN, 1) == 0
        if due and not self.is_live:
            risks = "; ".join(f"{self._names[g]} {risk:.3f}" for g, risk in _worst(record))
            text = f"Round {record.round}/{rounds}, training risk: {risks}"
            remark(text, event="round", round=record.round, rounds=rounds)

    def __rich__(self) -> Group:
        record = self._round
        rounds = self._most_rounds
        done = record.round if record else 0
        head = Table.grid(padding=(0, 2))
        head.add_row(
            plain(self._plan.name, "bold"), ProgressBar(rounds, done, 30), f"round {done}/{rounds}"
        )
        table = Table("group", "training risk", "", box=None, padding=(0, 2, 0, 0))
        if record:
            shown = _worst(record)
            top = max([1.0, *(risk for _, risk in shown)])
            if record.weights:
                table.add_column("weight")
            for group, risk in shown:
                weight = [f"{record.weights[group]:.3f}"] if record.weights else []
                bar = ProgressBar(top, risk, 24)
                table.add_row(plain(self._names[group]), f"{risk:.3f}", bar, *weight)
        waiting = f"Waiting for {', '.join(self._waiting)} {self._since}" if self._waiting else ""
        last = self._validated
        validated = [f"validation objective {last.objective:.4f}"] if last else []
        return Group(head, table if record else "", *validated, plain(waiting, "yellow"))


def _worst(record: Round) -> list[tuple[int, float]]:
    """The groups with the highest published risks, in the plan's order."""
    risks = [(group, risk) for group, risk in enumerate(record.risks) if risk is not None]
    return sorted(sorted(risks, key=lambda pair: -pair[1])[:_GROUPS_SHOWN])


@contextmanager
def progress(plan: Plan) -> Iterator[Progress]:
    """Yield a progress observer. It is live if the plan trains and stderr is a terminal."""
    display = Progress(plan)
    screen = console(stderr=True)
    if not screen.is_interactive or not plan.trains or logs_json.get():
        yield display
        return
    display.is_live = True
    with Live(display, console=screen, refresh_per_second=8, redirect_stdout=False):
        yield display
