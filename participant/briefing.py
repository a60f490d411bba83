"""What `approve` tells a site's operator, written from the same declarations that run."""

import textwrap
from collections.abc import Sequence

from fairness.site_data import SiteData
from federation.cards import Card
from federation.plan import Plan
from federation.proposal import FEWEST_SITES, Proposal
from federation.schedule import Schedule, Stage

_WIDTH = 96


def _paragraph(text: str, indent: str = "  ") -> str:
    following = " " * len(indent)
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent=following, break_on_hyphens=False
    )


def describe_plan(plan: Plan) -> list[str]:
    data, method = plan.data, plan.method
    layers = f" with hidden layers of {plan.model.hidden}" if plan.model.hidden else ""
    settings = method.model_dump(exclude={"name", "rounds", "groups"}, exclude_none=True)
    settings |= plan.aggregation.model_dump()
    both = [name for name in data.attributes if name in data.features]
    return [
        "The study",
        _paragraph(
            f"{plan.name}: {method.rounds} rounds of {method.name} train a model ({plan.model.kind}"
            f"{layers}, {plan.problem.parameters:,} parameters) to predict {data.label_axis.name}."
        ),
        _paragraph(f"Model inputs: {', '.join(data.features)}."),
        _paragraph(f"Sensitive attributes: {', '.join(data.attributes) or 'none'}."),
        _paragraph(f"Of these, model inputs: {', '.join(both) or 'none'}."),
        _paragraph(f"Training groups: {' x '.join(plan.group_columns) or 'none'}."),
        _paragraph(f"Settings: {', '.join(f'{k} = {v}' for k, v in settings.items())}."),
    ]


def _releases(proposal: Proposal) -> list[str]:
    schedule = Schedule(proposal.plan, len(proposal.sites))
    occasions = {
        Stage.HOLDERS: "Once, first",
        Stage.CENSUS: "Once, before training",
        Stage.PREPARATION: "Once, for this method",
        Stage.ROUND: f"In each of {proposal.plan.method.rounds} rounds",
        Stage.EVALUATION: (
            f"In each of {schedule.evaluations} evaluations"
            if schedule.evaluations > 1
            else "Once, after training"
        ),
    }
    lines = [
        "What leaves this site",
        _paragraph(
            "No row leaves. These values do, under masks. The coordinator learns only their "
            f"sums over all {len(proposal.sites)} sites. The sites learn the first two sums too, "
            "and get the models and the log."
        ),
    ]
    for stage, computation in schedule.computations.items():
        lines.append(f"  {occasions[stage]}:")
        lines += [_paragraph(field.meaning, "    - ") for field in computation.fields]
    lines.append("  With each: how many of its values were out of range, or not finite.")
    return lines


def _warnings(proposal: Proposal, similar: Sequence[str]) -> list[str]:
    plan = proposal.plan
    warnings = [
        "This study has no differential privacy. Sums can reveal much, including records: a "
        "malicious coordinator can choose models that extract records or single out a site, and "
        "the final model and the log carry no formal guarantee.",
        "A sum can be mostly this site's: an evaluation cell or a category that only it holds, "
        "records that lack an attribute, or the few records of a group in a mini-batch.",
        "If the coordinator and all other sites collude, they can read this site's values.",
    ]
    if plan.method.caution:
        warnings.append(plan.method.caution)
    if plan.aggregation.min_holders < FEWEST_SITES:
        warnings.append(
            f"The plan lowers min_holders to {plan.aggregation.min_holders}. The count, risk and "
            "gradient of a group that so few sites hold are not hidden."
        )
    if similar:
        warnings.append(
            f"This site approved {', '.join(similar)} with a roster that differs by one or two "
            "sites. If the data is the same, subtracting the sums shows those sites' values."
        )
    usual = type(plan.evaluation)().min_cell
    if plan.evaluation.min_cell < usual:
        warnings.append(
            f"The plan lowers min_cell from {usual}: the log may publish counts as small as "
            f"{plan.evaluation.min_cell}."
        )
    return ["Warnings", *(_paragraph(warning, "  - ") for warning in warnings)]


def fingerprints(proposal: Proposal, own: Card | None = None) -> list[str]:
    lines = [
        "Fingerprints: compare each with its owner by phone, not by the way the file came",
        f"  {proposal.fingerprint}  the proposal",
        f"  {proposal.coordinator.fingerprint}  the coordinator, at {proposal.address}",
    ]
    for card in proposal.sites:
        ours = own is not None and card.digest == own.digest
        lines.append(f"  {card.fingerprint}  {'this site' if ours else 'site'}: {card.name}")
    return lines


def briefing(proposal: Proposal, own: Card, data: SiteData, similar: Sequence[str]) -> str:
    rows = f"  {len(data.train):,} rows for training and {len(data.test):,} for testing."
    sections = [
        describe_plan(proposal.plan),
        ["This site's data", rows],
        _releases(proposal),
        _warnings(proposal, similar),
        fingerprints(proposal, own),
    ]
    return "\n\n".join("\n".join(section) for section in sections)
