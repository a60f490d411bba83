"""What `plan check` and `approve` say about a plan: its models, its validation and its rule."""

import math

from fairsum_fairness.decisions.settings import DecisionSettings
from fairsum_fairness.features import KNOTS
from fairsum_fairness.site_data import Lack, SiteData
from fairsum_federation.consent.cards import fingerprint
from fairsum_federation.plan.plan import Plan
from fairsum_participant.governance.prose import listed, paragraph

_CALIBRATIONS = {"platt": "Platt scaling", "isotonic": "isotonic regression"}


def describe_model(plan: Plan) -> str:
    """The kind and size of the plan's model, in a few words."""
    model = plan.model
    assert model is not None
    if plan.method.name == "glm":
        return "a regression"
    if model.kind == "trees":
        return f"boosted trees of depth {model.depth}"
    if model.kind == "additive":
        return f"an additive model ({plan.problem.parameters:,} parameters)"
    layers = f" with hidden layers of {model.hidden}" if model.hidden else ""
    return f"a model ({model.kind}{layers}, {plan.problem.parameters:,} parameters)"


def _predicted(plan: Plan) -> str:
    for name, label in plan.data.label.items():
        if label.edges:
            return (
                f"the time ({label.time}) to {name} = {label.names[1]}, up to {label.edges[-1]:g}"
            )
        return f"log(1 + {name})" if label.transform else name
    return ""


def describe_task(plan: Plan) -> str:
    """A short description of what the plan trains or evaluates."""
    label = _predicted(plan)
    if plan.only_describes:
        return "The records are described, column by column. Nothing is trained."
    if plan.score and not plan.problem.predicts_classes:
        return f"The predictions in {plan.score.column} are checked against {label}."
    if score := plan.score:
        check = f"is checked against {label}" if label else "is compared between groups"
        return (
            f"The score {score.column} ({score.shown(score.low)} to {score.shown(score.high)}, "
            f"where {score.flagged} counts as positive) {check}. Nothing is trained."
        )
    if plan.trained:
        origin = fingerprint(bytes.fromhex(plan.trained.proposal))
        model = describe_model(plan)
        return f"It checks {model} from the run of proposal {origin} against {label}."
    if len(plan.candidates) > 1:
        return (
            f"{len(plan.candidates)} candidates are trained in turn to predict {label}, in at most "
            f"{plan.rounds} rounds in all. The best one is kept."
        )
    return f"{_training(plan.candidates[0], plan)} to predict {label}."


def _training(candidate: Plan, study: Plan) -> str:
    may_end_early = study.validation or study.method.name == "glm" or study.takes_newton_steps
    rounds = f"At most {candidate.rounds}" if may_end_early else candidate.rounds
    return f"{rounds} rounds of {candidate.method.name} train {describe_model(candidate)}"


def _settings(table: dict[str, object]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in table.items())


def _method_settings(candidate: Plan) -> dict[str, object]:
    described = {"name", "rounds", "groups", "plugin"}
    if any(label.time for label in candidate.data.label.values()):
        described.add("loss")  # a time to an event has only one
    return candidate.method.model_dump(exclude=described, exclude_none=True)


def _model_details(candidate: Plan) -> list[str]:
    model = candidate.model
    assert model is not None
    if model.kind == "additive":
        return [
            f"The model adds up a curve through {KNOTS} points for each numeric feature, and a "
            "term for each category."
        ]
    if model.min_leaf is None:
        return []
    trees = "one tree" if candidate.problem.forest.trees == 1 else "a tree for each class"
    fewest = max(model.min_leaf, candidate.evaluation.min_cell)
    return [f"A round adds {trees}, with at least {fewest} records in a leaf and l2 = {model.l2}."]


def _models(plan: Plan) -> list[str]:
    """The paragraphs on what is trained, and with which settings."""
    limits = plan.aggregation.model_dump(include={"min_holders", "update_bound"})
    if plan.privacy:
        limits = {}
    if len(plan.candidates) == 1:
        (only,) = plan.candidates
        settings = f"Settings: {_settings(_method_settings(only) | limits)}."
        return [paragraph(each) for each in (*_model_details(only), settings)]
    lines = []
    for number, each in enumerate(plan.candidates, 1):
        sentences = [f"Candidate {number}: {_training(each, plan)}.", *_model_details(each)]
        sentences.append(f"Settings: {_settings(_method_settings(each))}.")
        lines.append(paragraph(" ".join(sentences), "  - "))
    if limits:
        lines.append(paragraph(f"Settings of all candidates: {_settings(limits)}."))
    return lines


def _early_stopping(plan: Plan, candidate: Plan) -> str:
    validation = plan.validation
    assert validation is not None
    private = plan.privacy is not None
    every = validation.rounds_between(candidate.rounds, private=private)
    patience = validation.validations_without_gain(candidate.rounds, private=private)
    checked = "after each round" if every == 1 else f"every {every} rounds"
    if patience >= math.ceil(candidate.rounds / every) - 1:
        return f"The model is validated {checked}, and training does not stop early."
    rounds = "a round" if patience * every == 1 else f"{patience * every} rounds"
    return (
        f"The model is validated {checked}, and training stops early after {rounds} without a gain."
    )


def _validation(plan: Plan) -> list[str]:
    if plan.validation is None:
        return []
    share = f"{100 * plan.validation.share:g}%"
    if not plan.trains:
        return [f"Validation: about {share} of the rows fit the rule, and are not evaluated."]
    choice = "the candidate and the round" if len(plan.candidates) > 1 else "the round"
    lines = [
        f"Validation: about {share} of the training rows are set aside, and not trained on. They "
        f"choose {choice} to keep, by the objective of {plan.method.name}. Test rows play no part "
        "in that."
    ]
    numbers: dict[str, list[int]] = {}
    for number, candidate in enumerate(plan.candidates, 1):
        numbers.setdefault(_early_stopping(plan, candidate), []).append(number)
    if len(numbers) == 1:
        return [*lines, *numbers]
    return lines + [
        f"Candidate{'s' if own[1:] else ''} {listed(own)}: {words}"
        for words, own in numbers.items()
    ]


def _decision(decision: DecisionSettings) -> str:
    if decision.value is not None:
        return f"a record is selected if its probability is {decision.value:g} or more."
    if decision.share is not None:
        return (
            f"one threshold selects the {100 * decision.share:g}% of validation records with the "
            "highest probabilities."
        )
    rates = "true positive rates" if decision.rule == "equal_opportunity" else "selection rates"
    return (
        f"{decision.rule.replace('_', ' ')}. Each value of {decision.attribute} gets its own "
        f"threshold, so that the {rates} on the validation rows differ by at most "
        f"{decision.tolerance:g}."
    )


def _rule(plan: Plan) -> list[str]:
    lines = []
    given = plan.given_rule
    used = given.attributes
    if calibration := plan.calibration:
        by = f", for each value of {calibration.by}" if calibration.by else ""
        lines.append(
            f"Calibration: {_CALIBRATIONS[calibration.kind]}, fitted on the validation rows{by}."
        )
        used += filter(None, [calibration.by])
    elif given.curves:
        lines.append("Calibration: that of the earlier run.")
    if decision := plan.decision:
        lines.append(f"Decision rule: {_decision(decision)}")
    elif given.thresholds:
        lines.append("Decision rule: the thresholds of the earlier run.")
    decides_by = [decision.attribute] if decision and decision.attribute else []
    if decision or given.thresholds:
        decides_by = list(dict.fromkeys([*decides_by, *used]))
    if decides_by:
        lines.append(
            f"This rule uses a person's {listed(decides_by)} when it decides, so two people with "
            "the same score can get different decisions. Some laws forbid that."
        )
    elif used:
        lines.append(
            f"The calibration uses a person's {listed(used)}, so two people with the same score "
            "can get different probabilities. Some laws forbid that."
        )
    return lines


def _selection(plan: Plan) -> list[str]:
    """What counts as being selected, and which groups are compared."""
    label = plan.data.label_axis
    score = plan.score
    lines: list[str] = []
    if plan.only_describes or not plan.problem.predicts_classes:
        return lines
    if score and not plan.data.has_label:
        side = score.unflagged if plan.favours_below else score.flagged
        lines.append(f"There is no label. A record is selected if its score is {side}.")
    elif len(label.values) == 2:
        side = "not to have" if plan.favours_below else "to have"
        lines.append(
            f"The positive class is {label.name} = {label.values[1]}, the label's second value. A "
            f"record is selected if it is predicted {side} it."
        )
    if score and score.bands:
        bands = [n if score.holds_names else f"{n} from {low:g}" for n, low in score.bands.items()]
        lines.append(f"Bands of the score: {', '.join(bands)}.")
    if share := plan.evaluation.min_group_share:
        lines.append(f"Groups with under {100 * share:g}% of the records get no impact ratio.")
    return lines


def unknown_groups_in_words(plan: Plan) -> str | None:
    """What becomes of training records that lack an attribute of the groups, if not as usual."""
    names = " or ".join(name for name in plan.group_columns if name in plan.data.attributes)
    if plan.unknown == "skip":
        return f"Records without {names} are not trained on."
    if plan.unknown == "infer":
        return (
            f"This study infers a sensitive fact. Where {names} is not recorded, a helper model "
            "guesses it from the features and the label, to weigh the record in training. The "
            "guesses stay at the site, but the coordinator and every site see the helper, and "
            "could apply it to anyone. It assumes that the people with a record of it are like the "
            "others. The evaluation uses recorded attributes only."
        )
    return None


def describe_plan(plan: Plan) -> list[str]:
    """The briefing's section on the study: its task, columns, settings, rule and plug-ins."""
    data = plan.data
    lines = [f"{plan.name}: {describe_task(plan)}"]
    lines += _selection(plan)
    if plan.start:
        earlier = fingerprint(bytes.fromhex(plan.start.proposal))
        lines.append(f"Training starts from the model of the run of proposal {earlier}.")
    if plan.describes:
        described = ", ".join([*data.features, *data.label])
        lines.append(f"Described, in all and by each attribute: {described}.")
    lines += [f"Each record is weighted by {name}." for name in data.weight or ()]
    if plan.model:
        lines.append(f"Model inputs: {', '.join(data.features)}.")
    lines.append(f"Sensitive attributes: {', '.join(data.attributes) or 'none'}.")
    if plan.model:
        both = [name for name in data.attributes if name in data.features]
        lines.append(f"Of these, model inputs: {', '.join(both) or 'none'}.")
    if data.id:
        lines.append(f"The column {data.id} names the person. It is read, and never leaves a site.")
    if plan.trains:
        lines.append(f"Training groups: {' x '.join(plan.group_columns) or 'none'}.")
    lines += filter(None, [unknown_groups_in_words(plan)])
    stated = plan.about.statements() if plan.about else {}
    lines += [f"{title}, as the plan states: {text}" for title, text in stated.items() if text]
    closing = [*_validation(plan), *_rule(plan)]
    for role, (name, pin) in plan.plugins.items():
        options = ", ".join(f"{key} = {value!r}" for key, value in pin.options.items())
        closing.append(
            f"The {role} {name} is a plug-in from {pin}, with {options or 'no options'}."
        )
    models = _models(plan) if plan.trains else []
    return ["The study", *map(paragraph, lines), *models, *map(paragraph, closing)]


def describe_rows(plan: Plan, data: SiteData) -> str:
    """How many of a site's rows have each use, in words."""
    sentences = [_usable_rows(plan, data)]
    for lack in Lack:
        if count := len(data.lacking(lack)):
            is_used = lack is Lack.LABEL and plan.counts_unlabelled
            use = "are counted as selected or not" if is_used else "are only counted"
            sentences.append(f"Another {count:,} have no {lack.name.lower()}, and {use}.")
    return " ".join(sentences)


def _usable_rows(plan: Plan, data: SiteData) -> str:
    test = len(data.test)
    if plan.only_describes:
        return f"{test:,} rows, all of which are described."
    if data.test is data.train:
        return f"{test:,} rows, which are all fitted and then evaluated."
    if data.validation is None:
        if not plan.trains:
            return f"{test:,} rows, all of which are evaluated."
        return f"{len(data.train):,} rows for training and {test:,} for testing."
    validation = len(data.validation)
    if not plan.trains:
        return f"{validation:,} rows for validation, and {test:,} that are evaluated."
    return (
        f"{len(data.train):,} rows for training, {validation:,} for validation and {test:,} for "
        "testing."
    )
