"""Evaluations as terminal tables."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.table import Table

from fairness.metrics import GroupFigures
from fairsum.runs import OpenedRun
from fairsum.terminal import console, plain, result
from federation.plan import group_name

_RATES = {
    "risk": "risk",
    "accuracy": "accuracy",
    "selection_rate": "selected",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
}


def _cell(figure: float | None, style: str = ".3f") -> str:
    return "-" if figure is None else format(figure, style)


def _table(headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("group", overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def print_evaluation(run: OpenedRun, *, intersections: bool) -> None:
    plan, evaluation = run.proposal.plan, run.evaluation()
    figures, shown = evaluation.figures, list(_RATES)[: None if plan.problem.classes == 2 else 2]
    sections: dict[tuple[str, ...], dict[str, GroupFigures]] = {}
    others = [row for row in figures.groups if intersections or len(row.group) == 1]
    for row in (figures.overall, *figures.training_groups, *others):
        sections.setdefault(tuple(row.group), {}).setdefault(group_name(row.group), row)
    table = _table(["count", *(_RATES[name] for name in shown)])
    for rows in sections.values():
        for name, row in rows.items():
            rates = [_cell(getattr(row, rate)) for rate in shown]
            table.add_row(plain(name), _cell(row.count, ","), *rates)
        table.add_section()
    result(f"{plan.name}: {plan.method.name} after round {evaluation.round}, on test records")
    console().print(table)
    result(
        f"Risk is the mean {plan.method.loss.replace('_', ' ')}. A dash is withheld to protect "
        "a small count, or has no denominator. No differential privacy."
    )
    if (worst := run.summary()["worst_group_risk"]) is not None:
        result(f"Worst training group's risk: {worst:.4f}")
    if run.log.saturated:
        result(f"Warning: {run.log.saturated:,} values were clipped to their bounds in this run.")


def print_comparison(runs: Mapping[str, OpenedRun]) -> None:
    """The training groups of runs that were evaluated on the same records, side by side."""
    columns = [
        [*figures.training_groups, figures.overall]
        for figures in (run.evaluation().figures for run in runs.values())
    ]
    table = _table(["count", *(f"{name}\n{what}" for what in ("risk", "TPR") for name in runs)])
    for rows in zip(*columns, strict=True):
        risks = [_cell(row.risk) for row in rows]
        rates = [_cell(row.true_positive_rate) for row in rows]
        table.add_row(plain(group_name(rows[0].group)), _cell(rows[0].count, ","), *risks, *rates)
    console().print(table)
