"""What `approve` tells a site's operator, written from the same declarations that run."""

from collections.abc import Sequence

from fairness.site_data import SiteData
from federation.cards import Card
from federation.plan import Plan
from federation.proposal import FEWEST_SITES, Proposal
from federation.schedule import Stage
from participant.home import Home
from participant.ledger import Charge
from participant.privacy_briefing import describe_cost, describe_guarantee
from participant.prose import paragraph, sections


def describe_plan(plan: Plan) -> list[str]:
    data, method = plan.data, plan.method
    layers = f" with hidden layers of {plan.model.hidden}" if plan.model.hidden else ""
    settings = method.model_dump(exclude={"name", "rounds", "groups"}, exclude_none=True)
    if plan.privacy is None:
        settings |= plan.aggregation.model_dump()
    both = [name for name in data.attributes if name in data.features]
    return [
        "The study",
        paragraph(
            f"{plan.name}: {method.rounds} rounds of {method.name} train a model ({plan.model.kind}"
            f"{layers}, {plan.problem.parameters:,} parameters) to predict {data.label_axis.name}."
        ),
        paragraph(f"Model inputs: {', '.join(data.features)}."),
        paragraph(f"Sensitive attributes: {', '.join(data.attributes) or 'none'}."),
        paragraph(f"Of these, model inputs: {', '.join(both) or 'none'}."),
        paragraph(f"Training groups: {' x '.join(plan.group_columns) or 'none'}."),
        paragraph(f"Settings: {', '.join(f'{k} = {v}' for k, v in settings.items())}."),
    ]


def _releases(proposal: Proposal) -> list[str]:
    schedule = proposal.schedule
    occasions = {
        Stage.HOLDERS: "Once, first",
        Stage.CENSUS: "Once, before training",
        Stage.PREPARATION: "Once, for this method",
        Stage.ROUND: f"In each of {proposal.plan.method.rounds} rounds",
        Stage.EVALUATION: (
            f"In each of {proposal.plan.evaluations} evaluations"
            if proposal.plan.evaluations > 1
            else "Once, after training"
        ),
    }
    private = proposal.plan.privacy is not None
    lines = [
        "What leaves this site",
        paragraph(
            f"No row leaves. These values do, {'with noise and ' * private}under masks. The "
            f"coordinator learns only their sums over all {len(proposal.sites)} sites. The sites "
            f"learn the first {'sum' if private else 'two sums'} too, and get the models and the "
            "log."
        ),
    ]
    for stage, computation in schedule.computations.items():
        lines.append(f"  {occasions[stage]}:")
        lines += [paragraph(field.meaning, "    - ") for field in computation.fields]
    if not private:
        lines.append("  With each: how many of its values were out of range, or not finite.")
    return lines


def _without_noise(proposal: Proposal, similar: Sequence[str]) -> list[str]:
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
    return warnings


def _warnings(proposal: Proposal, data: SiteData, similar: Sequence[str]) -> list[str]:
    plan = proposal.plan
    warnings = [] if plan.privacy else _without_noise(proposal, similar)
    if plan.privacy and plan.privacy.delta * (len(data.train) + len(data.test)) >= 1:
        warnings.append(
            "Delta is not below one over this site's number of records. A guarantee that weak "
            "does not rule out that whole records are revealed."
        )
    if proposal.noise and proposal.noise.honest_sites > len(proposal.sites) // 2 + 1:
        warnings.append("The guarantee assumes that more than a bare majority of sites is honest.")
    usual = type(plan.evaluation)().min_cell
    if plan.evaluation.min_cell < usual:
        warnings.append(
            f"The plan lowers min_cell from {usual}: the log may publish counts as small as "
            f"{plan.evaluation.min_cell}."
        )
    return ["Warnings", *(paragraph(each, "  - ") for each in warnings)] if warnings else []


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


def _privacy(proposal: Proposal, home: Home, dataset: str) -> list[list[str]]:
    cost = Charge.of(proposal, dataset).cost
    if proposal.noise is None or cost is None:
        return []
    others = home.ledger.balance(dataset, without=proposal)
    return [
        describe_guarantee(proposal.plan, proposal.noise, len(proposal.sites)),
        describe_cost(cost, others, home.policy().cap(dataset)),
    ]


def briefing(proposal: Proposal, home: Home, data: SiteData, dataset: str) -> str:
    rows = f"  {len(data.train):,} rows for training and {len(data.test):,} for testing."
    return sections(
        [
            describe_plan(proposal.plan),
            ["This site's data", rows],
            _releases(proposal),
            *_privacy(proposal, home, dataset),
            _warnings(proposal, data, home.similar_rosters(proposal)),
            fingerprints(proposal, home.identity.card),
        ]
    )
