"""What a plan's tables must agree on. Each check raises a `ValueError` that says what to do."""

from collections import Counter

from pydantic import ValidationError

from fairsum_fairness.inference import grouping
from fairsum_fairness.methods.base import ByAttribute
from fairsum_fairness.outcome_evaluation.measures import MOST_CELL_INTERVALS
from fairsum_fairness.settings import suggestion
from fairsum_federation.files.documents import describe
from fairsum_federation.plan.columns import Categories, column_key
from fairsum_federation.plan.contents import PlanContents
from fairsum_federation.plan.method_tables import USE_ADDITIVE
from fairsum_federation.plan.outcomes import check_loss

MOST_PARAMETERS = 50_000_000
MOST_CELLS = 2_048  # at worst, deciding what to withhold grows with the cube of this
MOST_GROUPS = 1_000
MOST_NUMERIC_INPUTS = 100_000  # every site gets every other's census of them

_WEIGHING_METHODS = ("fedavg", "fedminmax", "fedsrcvar", "fedrcvar", "glm", "evaluate", "describe")


def check_agreement(plan: PlanContents) -> None:
    """Run the checks. The order matters: a later one relies on those before it."""
    _has_a_model_or_a_score(plan)
    _its_figures_can_be_made(plan)
    _the_method_names_its_columns(plan)
    _it_suits_its_label(plan)
    _its_weights_can_be_used(plan)
    _glm_and_descriptions_can_run(plan)
    _newton_steps_can_run(plan)
    _dropouts_have_noise_or_consent(plan)
    _the_model_can_be_trained(plan)
    _unknown_groups_can_be_handled(plan)
    _candidates_are_comparable(plan)
    _the_rule_can_be_made(plan)
    _a_private_run_has_a_private_start(plan)


def _has_a_model_or_a_score(plan: PlanContents) -> None:
    data = plan.data
    score = plan.score and column_key(plan.score.column)
    if plan.only_describes:
        if plan.model or plan.description or plan.validation:
            raise ValueError(
                "describe trains nothing: remove [model], [description] and [validation]. To "
                "describe and then train, name a method that trains, and add [description]"
            )
        if not (data.features or data.label):
            raise ValueError("data.features: list the columns to describe")
    elif score is None:
        for key, table in {
            "data.label": data.label,
            "model": plan.model,
            "data.features": data.features,
        }.items():
            if not table:
                raise ValueError(f"{key}: this key is required")
    elif plan.model or data.features:
        raise ValueError("a score is evaluated as it is: remove [model] and [data.features]")
    elif len(data.label_axis.values) != 2 and not data.label_is_a_number:
        raise ValueError("data.label: a score needs two values, the positive one second")
    elif score in ("", column_key(data.label_axis.name), column_key(data.id or "")):
        raise ValueError("method.score: name a column other than the label and the id")
    elif score in [column_key(name) for name in data.time_and_weight]:
        raise ValueError("method.score: name a column other than the time and the weight")
    if not plan.trains and plan.privacy and plan.privacy.sampling_rate < 1:
        raise ValueError(
            f"privacy.sampling_rate: {plan.method.name} takes all rows. Remove the key"
        )


def _its_figures_can_be_made(plan: PlanContents) -> None:
    if plan.evaluation.max_risk and not plan.data.has_label:
        raise ValueError("evaluation.max_risk: a risk needs [data.label]. Add that, or remove this")
    if len(plan.data.label_axis.values) > 2 and (
        plan.favourable or plan.evaluation.min_group_share
    ):
        raise ValueError(
            "method.favourable and evaluation.min_group_share are about selection rates, which "
            "need a label of two values. Remove them"
        )
    if plan.score and plan.score.bands:
        try:
            Categories.model_validate({"values": list(plan.score.bands)})
        except ValidationError as error:
            raise ValueError(f"method.bands: {describe(error)[0]}") from error


def _it_suits_its_label(plan: PlanContents) -> None:
    if plan.only_describes:
        return
    check_loss(plan.data, plan.method.loss)
    if plan.problem.predicts_classes:
        return
    limits = plan.evaluation
    for_classes = {
        f"the method {plan.method.name}": isinstance(plan.method, ByAttribute),
        "a plug-in": plan.plugins,
        "[calibration]": plan.calibration,
        "[decision]": plan.decision,
        "evaluation.min_impact_ratio": limits.min_impact_ratio,
        "evaluation.min_group_share": limits.min_group_share,
        "the label in method.groups": plan.data.label_axis.name in plan.group_columns,
    }
    if used := next((name for name, is_used in for_classes.items() if is_used), None):
        raise ValueError(
            f"{used} needs a label of classes, and this one is a number or a time to an event"
        )
    if plan.score and limits.max_risk:
        raise ValueError("evaluation.max_risk: such predictions have no risk. Remove the key")
    if (size := plan.problem.cells * plan.problem.outcome.outputs) > MOST_CELL_INTERVALS:
        raise ValueError(
            f"data.attributes: their cells times the label's intervals make {size:,}; the most "
            f"is {MOST_CELL_INTERVALS:,}. Use fewer edges or fewer attributes"
        )


def _its_weights_can_be_used(plan: PlanContents) -> None:
    if not plan.data.weight:
        return
    if plan.privacy:
        raise ValueError(
            "data.weight cannot go with [privacy]: the noise would have to hide the heaviest "
            "record that the range allows, and would drown the others. Remove one of the two"
        )
    if plan.method.name not in _WEIGHING_METHODS:
        raise ValueError(f"data.weight needs one of these methods: {', '.join(_WEIGHING_METHODS)}")
    if plan.fits_a_rule or (plan.score and plan.score.threshold is None):
        raise ValueError(
            "data.weight: a calibration, a fitted decision rule and a median count every "
            "record alike. Remove them, or remove the weights"
        )


def _glm_and_descriptions_can_run(plan: PlanContents) -> None:
    if plan.method.name == "glm":
        if plan.validation or plan.start or plan.evaluation.every:
            raise ValueError(
                "glm finds the one best fit: remove [validation], [calibration], a fitted "
                "[decision], model.start and evaluation.every"
            )
        if plan.aggregation.threshold:
            raise ValueError(
                "glm needs the same records in every step: remove aggregation.threshold"
            )
    if any(each.method.name == "glm" for each in plan.listed_candidates):
        raise ValueError("validation.candidates: glm cannot be one. Run it as its own study")
    if plan.description and not plan.trains:
        raise ValueError('[description] goes with training. Use method.name = "describe"')
    if plan.describes:
        if plan.data.array_shapes:
            raise ValueError("a description needs a table's columns, not an array")
        plan.description_layout.check()


def _newton_steps_can_run(plan: PlanContents) -> None:
    if not any(each.takes_newton_steps for each in plan.candidates):
        return
    if plan.aggregation.threshold:
        raise ValueError(
            'recipe = "newton" compares each round with the one before, so it needs the same '
            "records in all. Remove aggregation.threshold, or remove the recipe"
        )
    if plan.validation and plan.validation.every not in (None, 1):
        raise ValueError(
            'validation.every: recipe = "newton" may end after any round, so each must be '
            "validated. Remove the key"
        )


def _dropouts_have_noise_or_consent(plan: PlanContents) -> None:
    aggregation = plan.aggregation
    if aggregation.threshold and not (plan.privacy or aggregation.accept_differencing):
        raise ValueError(
            "aggregation.threshold: sums over two sets of sites can be subtracted, which shows "
            "the absent site's counts exactly and its update nearly. Add a [privacy] table, "
            "or say that you accept this with aggregation.accept_differencing = true"
        )


def _the_method_names_its_columns(plan: PlanContents) -> None:
    if isinstance(plan.method, ByAttribute) and plan.method.attribute not in plan.data.attributes:
        advice = suggestion(plan.method.attribute, plan.data.attributes)
        raise ValueError(f"method.attribute: this should be in data.attributes. {advice}")
    if isinstance(plan.method, ByAttribute) and plan.method.compares_two_values:
        attribute = plan.data.attributes[plan.method.attribute]
        if len(attribute.values or attribute.names) != 2:
            needs = "needs two classes, and an attribute with two values"
            raise ValueError(f"method: {plan.method.name} {needs}")
    for name, count in Counter(plan.group_columns).items():
        if name not in plan.axes:
            raise ValueError(
                f"method.groups: {name!r} is neither an attribute nor the label. "
                + suggestion(name, plan.axes)
            )
        if count > 1:
            raise ValueError(f"method.groups: {name!r} is listed twice")


def _the_model_can_be_trained(plan: PlanContents) -> None:
    problem = plan.problem
    if problem.encoding != "one-hot" and problem.features is None:
        raise ValueError("model: this kind takes a table's columns, not an array. Use an mlp")
    if problem.is_forest and plan.trains and plan.aggregation.threshold:
        raise ValueError(
            "model: trees cannot run with aggregation.threshold, since they subtract one sum "
            f"from another, which would expose an absent site. {USE_ADDITIVE}"
        )
    try:
        if problem.is_forest:
            problem.forest.check()
        if plan.model:
            plan.model.check_input(problem.input_shape)
    except ValueError as error:
        raise ValueError(f"model: {error}") from error
    bands = len(plan.score.bands) if plan.score else 0
    cells = problem.cells * (problem.classes if plan.data.has_label else 1) * max(bands, 1)
    for key, size, most, what in (
        ("model.hidden", problem.parameters, MOST_PARAMETERS, "parameters"),
        ("data.features", problem.numeric, MOST_NUMERIC_INPUTS, "standardised inputs"),
        ("method.groups", problem.groups, MOST_GROUPS, "groups"),
        ("data.attributes", max(cells, 2 * problem.cells), MOST_CELLS, "evaluation cells"),
    ):
        if size > most:
            shown = f"{size:,}" if size < 10**18 else "countless"
            raise ValueError(f"{key}: this makes {shown} {what}; the most is {most:,}")
    try:
        if plan.training:
            plan.training.check(problem)
    except ValueError as error:
        raise ValueError(f"method: {error}") from error


def _unknown_groups_can_be_handled(plan: PlanContents) -> None:
    if any(each.unknown != plan.unknown for each in plan.listed_candidates):
        raise ValueError(
            "validation.candidates: with method.unknown, all must be fedminmax and share it"
        )
    if plan.unknown != "infer":
        return
    if not plan.data.attributes.keys() & plan.group_columns:
        raise ValueError("method.unknown: method.groups has no attribute to infer")
    if plan.data.weight or plan.problem.groups > grouping.MOST_GROUPS:
        raise ValueError(
            f'method.unknown: "infer" takes at most {grouping.MOST_GROUPS} groups, and no '
            'data.weight. Use "skip"'
        )


def _candidates_are_comparable(plan: PlanContents) -> None:
    if not plan.has_candidates:
        return
    plans = [plan, *plan.listed_candidates]
    for each in plans:
        if not each.trains or each.plugins or each.start or plan.evaluation.every:
            raise ValueError(
                "validation.candidates: they go with none of evaluate, a plug-in, model.start "
                "and evaluation.every. Remove one or the other"
            )
        if (each.group_columns, each.method.loss) != (plan.group_columns, plan.method.loss):
            raise ValueError(
                "validation.candidates: all need the plan's training groups and its loss, so "
                "that they can be compared"
            )


def _the_rule_can_be_made(plan: PlanContents) -> None:
    named = {
        "calibration.by": plan.calibration.by if plan.calibration else None,
        "decision.attribute": plan.decision.attribute if plan.decision else None,
    }
    for key, name in named.items():
        if name is not None and name not in plan.data.attributes:
            advice = suggestion(name, plan.data.attributes)
            raise ValueError(f"{key}: this should be in data.attributes. {advice}")
    if (plan.calibration or plan.decision) and (plan.score or plan.problem.classes != 2):
        raise ValueError("[calibration] and [decision] need a model, and a label of two values")
    if plan.validation and not (plan.trains or plan.fits_a_rule):
        raise ValueError("validation: this plan neither trains nor fits a rule. Remove it")
    inherited = plan.trained and plan.trained.rule
    if inherited and inherited.thresholds and plan.calibration and not plan.decision:
        raise ValueError(
            "calibration: the run's thresholds go with its own calibration. Add a [decision]"
        )
    try:
        plan.given_rule.check(plan.tables)
    except ValueError as error:
        needed = " and ".join(plan.given_rule.attributes)
        raise ValueError(f"data.attributes: the run's rule needs {needed} as it was") from error


def _a_private_run_has_a_private_start(plan: PlanContents) -> None:
    if plan.start and plan.privacy and not plan.start.privacy:
        raise ValueError(
            "model.start: that run had no [privacy], so no model that starts from it can be "
            "private. Remove model.start, or remove [privacy]"
        )
