"""Evaluations as terminal tables."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.table import Table

from fairness.figures import Figures, GroupFigures
from fairsum.runs import OpenedRun
from fairsum.terminal import console, plain, remark, result
from federation.plan import group_name

_RATES = {
    "risk": "risk",
    "accuracy": "accuracy",
    "tail_share": "of tail",
    "selection_rate": "selected",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
    "auc": "AUC",
    "calibration_error": "ECE",
}
_FOR_ANY_CLASSES = 3
_GAPS = {
    "balanced_accuracy": "balanced accuracy",
    "subgroup_accuracy_gap": "subgroup gap",
    "parity_gap": "parity gap",
    "odds_gap": "odds gap",
}


def _cell(figure: float | None, style: str = ".3f") -> str:
    return "-" if figure is None else format(figure, style)


def new_table(headings: Sequence[str], first: str = "group") -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _print_gaps(figures: Figures) -> None:
    if figures.gaps:
        table = new_table(list(_GAPS.values()), "attribute")
        for gaps in figures.gaps:
            table.add_row(plain(gaps.attribute), *(_cell(getattr(gaps, name)) for name in _GAPS))
        console().print(table)


def print_evaluation(run: OpenedRun, *, intersections: bool) -> None:
    plan, evaluation = run.proposal.plan, run.evaluation()
    figures, shown = (
        evaluation.figures,
        list(_RATES)[: None if plan.problem.classes == 2 else _FOR_ANY_CLASSES],
    )
    sections: dict[tuple[str, ...], dict[str, GroupFigures]] = {}
    others = [row for row in figures.groups if intersections or len(row.group) == 1]
    for row in (figures.overall, *figures.training_groups, *others):
        sections.setdefault(tuple(row.group), {}).setdefault(group_name(row.group), row)
    table = new_table(["count", *(_RATES[name] for name in shown)])
    for rows in sections.values():
        for name, row in rows.items():
            rates = [_cell(getattr(row, rate)) for rate in shown]
            table.add_row(plain(name), _cell(row.count, ","), *rates)
        table.add_section()
    result(f"{plan.name}: {plan.method.name} after round {evaluation.round}, on test records")
    console().print(table)
    _print_gaps(figures)
    result(
        f"Risk is the mean {plan.method.loss.replace('_', ' ')}. A dash is withheld to protect "
        "a small count, or has no denominator."
    )
    guarantee = run.proposal.guarantee
    noise = "Every figure has noise, and each loss is capped."
    result(f"{guarantee.statement} {noise}" if guarantee else "No differential privacy.")
    if (worst := run.summary()["worst_group_risk"]) is not None:
        result(f"Worst training group's risk: {worst:.4f}")
    if figures.cvar is not None:
        result(f"Risk of the tail, the worst {figures.tail:.3g} of records (CVaR): {figures.cvar}")
    for warning in run.warnings():
        remark(f"Warning: {warning}")


def print_comparison(runs: Mapping[str, OpenedRun]) -> None:
    """The training groups of runs that were evaluated on the same records, side by side."""
    columns = [
        [*figures.training_groups, figures.overall]
        for figures in (run.evaluation().figures for run in runs.values())
    ]
    table = new_table(["count", *(f"{name}\n{what}" for what in ("risk", "TPR") for name in runs)])
    for rows in zip(*columns, strict=True):
        risks = [_cell(row.risk) for row in rows]
        rates = [_cell(row.true_positive_rate) for row in rows]
        table.add_row(plain(group_name(rows[0].group)), _cell(rows[0].count, ","), *risks, *rates)
    console().print(table)
