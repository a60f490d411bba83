"""What `approve` says about the values that leave a site, and about who learns their sums."""

import re
from collections.abc import Sequence

from fairsum_fairness.phases.base import Phase
from fairsum_fairness.phases.input_counts import CensusWithInputs, InputCounts
from fairsum_fairness.phases.trainer import Trainer
from fairsum_fairness.phases.validating import Validating
from fairsum_fairness.self_checks.phase import SelfCheckCount
from fairsum_federation.consent.proposal import Proposal
from fairsum_federation.plan.plan import Plan
from fairsum_federation.program.program import Program
from fairsum_participant.governance.prose import listed, paragraph

_NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?)")

_SITES_LEARN_FROM_DESCENT = (
    "Every other site learns the gradient sums too, with no cheating. If one record alone has a "
    "category, those sums can give away its label and all its other categories."
)
_SITES_LEARN_FROM_NEWTON = (
    "Every other site sees each Newton step. If one record alone has a category, the steps of its "
    "weight can give away that record's label, and more."
)
_EXTREMES = (
    "The published figures hide small counts and extremes, but the sums behind them do not. The "
    "coordinator, and whoever is given the evidence, can read from them a minimum, a maximum, the "
    "value of a record that is alone in its group, or one person's time of an event."
)
_HISTOGRAMS = (
    "Histograms for trees show more of single records than gradients do. The coordinator sees "
    "every bin's count, however small. A record that is alone in a bin shows its label and its "
    "path through each tree, and so much about its other features. min_leaf and min_cell limit "
    "only the trees that an honest coordinator builds."
)
_SITES_LEARN_FROM_TREES = (
    "Other sites do not get the trees' histograms, but they do get the trees. A leaf's value shows "
    "roughly how the labels of its records are divided, and the side to which a split sends a rare "
    "category can give away the label of the few records that have it."
)


def _grows_trees(plan: Plan) -> bool:
    return plan.trains and any(each.problem.is_forest for each in plan.candidates)


def _descends(plan: Plan) -> bool:
    return plan.trains and any(
        not (each.problem.is_forest or each.takes_newton_steps) for each in plan.candidates
    )


def _takes_newton_steps(plan: Plan) -> bool:
    return any(each.takes_newton_steps for each in plan.candidates)


def what_sums_reveal(plan: Plan) -> list[str]:
    """The warnings on what the sums of a study without noise show, and to whom."""
    descent = [_SITES_LEARN_FROM_DESCENT] if _descends(plan) else []
    if _takes_newton_steps(plan):
        descent.append(_SITES_LEARN_FROM_NEWTON)
    extremes = [_EXTREMES] if plan.describes or not plan.problem.predicts_classes else []
    if not _grows_trees(plan):
        return [*descent, *extremes]
    others = [f"For the candidates that are not trees: {each}" for each in descent]
    return [_HISTOGRAMS, _SITES_LEARN_FROM_TREES, *others, *extremes]


def _census(program: Program) -> str:
    if SelfCheckCount.name in program.phases and program.plan.problem.features:
        return "the census with its count of each category and of each number's bins"
    for phase in program.sums:
        if isinstance(phase, CensusWithInputs) and any(
            isinstance(part, InputCounts) for part in phase.parts
        ):
            if program.summing.relays(phase):
                return "the census with its count of each category"
            return "the census with the shares of the categories"
    return "the census"


def _sites_learn(program: Program) -> str:
    plan = program.plan
    if not plan.trains:
        has_median = plan.score and plan.score.threshold is None
        return f"The sites get the log{', which has the median score' if has_median else ''}."
    sentences = [f"Every site gets {_census(program)}, each round's model and the log."]
    if _descends(plan):
        models = "the models that are not trees" if _grows_trees(plan) else "the models"
        sentences.append(
            f"From {models} it can work out each round's summed gradient or update, as the "
            "coordinator has it."
        )
    if _takes_newton_steps(plan):
        sentences.append(
            "Of the Newton rounds it gets the steps and the groups' weights, which follow from "
            "the sums, but not the sums themselves."
        )
    if _grows_trees(plan):
        sentences.append(
            "Of the trees it gets the bins' edges, the splits, the leaves' values, each feature's "
            "gain, and which side of a split has fewer records."
        )
    if plan.validation:
        sentences.append("The log has the validation risk of each group that is large enough.")
    return " ".join(sentences)


def _merged(texts: Sequence[str]) -> str:
    """One text for several that differ only in numbers, with the range of each such number."""
    pieces = []
    for versions in zip(*map(_NUMBER.split, texts), strict=True):
        if len(set(versions)) == 1:
            pieces.append(versions[0])
        else:
            ordered = sorted(versions, key=lambda number: float(number.replace(",", "")))
            pieces.append(f"{ordered[0]} to {ordered[-1]}")
    return "".join(pieces)


def _heading_and_fields(phase: Phase, sums: int) -> list[str]:
    """A phase's heading without the name of its candidate, and then the meaning of each field."""
    heading = phase.when(sums)
    if isinstance(phase, Trainer | Validating):
        heading = heading.removesuffix(phase.candidate.heading(""))
    return [heading, *(field.meaning for field in phase.fields)]


def _whose(phases: Sequence[Phase], candidates: int) -> str:
    numbers = {p.candidate.number + 1 for p in phases if isinstance(p, Trainer | Validating)}
    if candidates == 1 or not numbers:
        return ""
    if len(numbers) == candidates:
        return ", for each candidate"
    return f", for candidate{'s' if len(numbers) > 1 else ''} {listed(sorted(numbers))}"


def _fields(program: Program) -> list[str]:
    """Every field of every phase. Levels and candidates that send the same share one entry."""
    alike: dict[tuple[str, ...], dict[Phase, list[str]]] = {}
    for phase, sums in program.sums.items():
        texts = _heading_and_fields(phase, sums)
        wording = (phase.kind, *(_NUMBER.sub("#", text) for text in texts))
        alike.setdefault(wording, {})[phase] = texts
    lines = []
    for phases in alike.values():
        heading, *meanings = map(_merged, zip(*phases.values(), strict=True))
        heading = re.sub(r"level (?=\d+ to )", "levels ", heading)
        whose = _whose(list(phases), len(program.plan.candidates))
        lines.append(paragraph(f"{heading}{whose}:"))
        lines += [paragraph(meaning, "    - ") for meaning in meanings]
    return lines


def describe_releases(proposal: Proposal) -> list[str]:
    """The briefing's section on what leaves the site."""
    private = proposal.plan.privacy is not None
    threshold = proposal.plan.aggregation.threshold
    among = f"at least {threshold} of the" if threshold else "all"
    protection = "with noise and under masks" if private else "under masks"
    evidence = "the description's sums" if proposal.plan.only_describes else "the evaluations' sums"
    if proposal.plan.description:
        evidence += " and the description's"
    if proposal.plan.method.name == "glm":
        evidence += " and those of the coefficients"
    if proposal.plan.fits_a_rule:
        evidence += " and the histogram of the validation scores"
    if proposal.plan.score and proposal.plan.score.threshold is None:
        evidence += " and those of the search for the median"
    more = " The replay evidence, below, shows more." if proposal.keeps_replay else ""
    lines = [
        "What leaves this site",
        paragraph(
            f"No row leaves. These values do, {protection}. The coordinator learns only their sums "
            f"over {among} {len(proposal.sites)} sites. {_sites_learn(proposal.program)} Whoever "
            f"is given the run's evidence learns {evidence}.{more}"
        ),
        *_fields(proposal.program),
    ]
    if not private:
        lines.append("  With each: how many of its values were out of range, or not finite.")
    return lines
